//! What `raw` stores of an event, and what it refuses.

use super::*;

const BATCH: (&str, &str) = ("content-type", "application/cloudevents-batch+json");

fn with<'a>(more: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    [&BINARY, more].concat()
}

#[tokio::test]
async fn raw_stores_valid_events_whole_and_refuses_the_rest_with_the_cause() {
    let (topic, gateway) = tokio::join!(Kafka::shared().topic(1), Gateway::start("limits.request_records = 2"));
    let (path, good) = (raw_path(&topic), envelope("1", json!(1)));
    let invalid = (400, "INVALID_RECORD");
    for (headers, body, (status, reason), cause) in [
        (BINARY[..3].to_vec(), "1".into(), invalid, "it has no type"),
        (with(&[("ce-id", "2")]), "1".into(), invalid, "ce-id is given twice"),
        (with(&[("ce-my_name", "2")]), "1".into(), invalid, "ce-my_name"),
        (with(&[("ce-subject", "%C0%A0")]), "1".into(), invalid, "ce-subject must be UTF-8"),
        (with(&[("ce-time", "yesterday")]), "1".into(), invalid, "RFC 3339"),
        (with(&[("ce-datacontenttype", "text/xml")]), "1".into(), invalid, "as Content-Type"),
        (with(&[]), "1".repeat(1 << 20), (413, "RECORD_TOO_LARGE"), "max_record_size"),
        (vec![STRUCTURED], "{".into(), (400, "MALFORMED_JSON"), "not JSON"),
        (vec![STRUCTURED], good.to_string().replace("1.0", "2.0"), invalid, "specversion must be"),
        (vec![STRUCTURED], r#"{"id":1}"#.into(), invalid, "id: invalid type"),
        (vec![BATCH], json!([good, {}]).to_string(), invalid, "events[1]"),
        (vec![BATCH], good.to_string(), (400, "INVALID_REQUEST"), "a list of events"),
        (vec![BATCH], json!([good, good, good]).to_string(), (413, "REQUEST_TOO_LARGE"), "limits.request_records"),
        (
            vec![("content-type", "application/cloudevents-batch+avro")],
            "".into(),
            (415, "UNSUPPORTED_MEDIA_TYPE"),
            "json",
        ),
    ] {
        let problem = gateway.post_with(&path, &headers, body).await.problem(status, reason);
        assert!(
            problem["detail"].as_str().unwrap().contains(cause) && problem["outcome"] == "not_written",
            "{problem}"
        );
    }

    let mut keyed = with(&[("ce-partitionkey", "alice"), ("idempotency-key", "once")]);
    for _retry in 0..2 {
        gateway.post_with(&format!("{path}?key=bob"), &keyed, "").await.ok();
        keyed.reverse();
    }
    let exact = r#"{"specversion":"1.0","id":"2","source":"/s","type":"t","partitionkey":7, "data":1.10}"#;
    gateway.post_with(&path, &[BATCH], format!("[{exact}, {good}]")).await.ok();
    gateway.post_with(&path, &[("content-type", "Application/CloudEvents+avro")], &b"\xff"[..]).await.ok();
    gateway.post_with(&path, &[("content-type", "text/plain")], "").await.ok();

    let stored = topic.read().await;
    let [tombstone, first, second, avro, plain] = &stored[..] else { panic!("{stored:?}") };
    assert_eq!(
        (tombstone.key_text(), &tombstone.value, tombstone.header("ce_partitionkey")),
        ("bob", &None, Some("alice"))
    );
    assert_eq!((first.key_text(), first.text(), first.header("content-type")), ("7", exact, Some(STRUCTURED.1)));
    assert_eq!((&second.key, second.json()), (&None, good));
    assert_eq!(
        (avro.value.as_deref(), avro.header("content-type")),
        (Some(&b"\xff"[..]), Some("Application/CloudEvents+avro"))
    );
    assert_eq!((plain.text(), plain.headers.len()), ("", 0));
}
