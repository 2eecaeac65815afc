use bytes::Bytes;
use http::{HeaderMap, HeaderName};
use percent_encoding::utf8_percent_encode;
use serde_json::{Value, json};

use super::*;
use crate::api::json::Writer;
use crate::config::Limits;
use crate::record::{Decoded, Fetched, Payload, Record, TopicName};

fn stored(record: &Record) -> Fetched {
    let headers: Vec<_> = record.headers.iter().map(|it| (&it.key[..], it.value.as_deref())).collect();
    let payload = Payload::new(record.key.as_deref(), record.value.as_deref(), &headers, Some(1));
    Fetched { topic: TopicName::new("t").unwrap(), partition: 0, offset: 7, payload, decoded: Decoded::Plain }
}

fn binary(subject: &str) -> HeaderMap {
    let all = [("specversion", "1.0"), ("id", "1"), ("source", "/s"), ("type", "t"), ("subject", subject)];
    all.iter().map(|(name, value)| (format!("ce-{name}").parse().unwrap(), value.parse().unwrap())).collect()
}

fn read(headers: &HeaderMap, body: &Bytes) -> Record {
    Mode::of(headers).unwrap().records(headers, body, &Limits::default()).unwrap().remove(0)
}

fn text(random: &mut fastrand::Rng) -> String {
    let parts = ["a", " ", "%", "%41", "\"", "\\", "\r\n", "\0", "é", "😀", ":", "{", "}", "1", "\u{7f}"];
    (0..random.usize(..6)).map(|_| random.choice(parts).unwrap()).collect()
}

#[test]
fn a_header_is_unquoted_and_then_decoded_once() {
    for (sent, meant) in [
        ("Euro%20%e2%82%AC", "Euro €"),
        ("%2541", "%41"),
        ("100% a+b", "100% a+b"),
        (r#""a \"b\" %43""#, r#"a "b" C"#),
        (r#""a" and "b""#, r#""a" and "b""#),
        (r#""a\""#, r#""a\""#),
        ("\"", "\""),
    ] {
        assert_eq!(stored(&read(&binary(sent), &Bytes::new())).payload.header("ce_subject"), Some(meant.as_bytes()));
    }
}

#[test]
fn a_binary_event_comes_out_as_it_went_in() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..500 {
        let (subject, body) = (text(&mut random), Bytes::from(text(&mut random)));
        let sent = binary(&utf8_percent_encode(&subject, ESCAPED).to_string());
        let (record, mut pushed) = (stored(&read(&sent, &body)), HeaderMap::new());
        assert_eq!(record.payload.header("ce_subject"), Some(subject.as_bytes()));
        assert_eq!(record.payload.value().is_none(), body.is_empty());
        assert_eq!((Event::of(&record, None).to_http(&mut pushed), pushed), (body, sent));
    }
}

#[test]
fn any_record_gives_a_valid_event_and_no_header_but_its_attributes() {
    let mut random = fastrand::Rng::with_seed(2);
    let envelope = r#" {"specversion":"1.0","id":"1","source":"/s","type":"t","topic":"own","data":1.10} "#;
    for _ in 0..2000 {
        let mut record = if random.bool() { read(&binary("s"), &Bytes::new()) } else { Record::default() };
        let values = [None, Some(text(&mut random).into()), Some(envelope.into()), Some(Bytes::from_static(b"\xff"))];
        (record.key, record.value) = (Some(text(&mut random).into()), random.choice(values).unwrap());
        for _ in 0..random.choice([0, 3, 200]).unwrap() {
            let name = format!("ce_{}{}", text(&mut random), random.u8(..));
            record.headers.push(crate::record::Header::new(name, text(&mut random).repeat(random.usize(..300))));
        }
        let media = [STRUCTURED, BATCH, "application/json", "text/plain", "image/png"];
        let (record, media_type) = (stored(&record), random.choice(media).filter(|_| random.bool()));
        let (event, mut headers) = (Event::of(&record, media_type), HeaderMap::new());

        let body = event.to_http(&mut headers);
        let is_own = |name: &HeaderName| name.as_str().strip_prefix("ce-").map_or(name == CONTENT_TYPE, is_attribute);
        assert!(headers.keys().all(is_own) && headers.values().map(|it| it.len()).sum::<usize>() < 4096, "{headers:?}");
        read(&headers, &body);

        let mut json = Writer::default();
        event.write_json(&mut json);
        let plain: Value = serde_json::from_slice(&json.finish()).unwrap();
        let dapr: Value = serde_json::from_slice(&event.for_dapr("bus", &HeaderMap::new())).unwrap();
        assert!(plain.as_object().unwrap().iter().all(|(name, value)| dapr[name] == *value), "{plain} {dapr}");
        assert_eq!([&dapr["specversion"], &dapr["pubsubname"]], [&json!("1.0"), &json!("bus")]);
    }
}
