//! The headers and the body that a batch is sent as, in each `push.format`.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, percent_encode};

use crate::api::cloudevents::{self, ESCAPED, Event, is_attribute_header, names_json};
use crate::api::json::{Encoding, Writer};
use crate::api::rest::JSON;
use crate::config::{Config, Push, PushFormat, TopicGlob};
use crate::consume::Delivery;
use crate::record::{Decoded, Fetched};

// A server that refused a request's head would refuse it for ever, and many take only 8 KiB in all.
const KEY_BYTES: usize = 1 << 10;
const HEADERS_BYTES: usize = 2 << 10;
const MEDIA_TYPE_BYTES: usize = 256;
const CAUSE_BYTES: usize = 200;

/// So that a parser of query strings reads `postern-headers`.
const ESCAPED_IN_LIST: &AsciiSet = &ESCAPED.add(b'&').add(b'=').add(b'+').add(b';');

/// Adds to `headers`, which has those of the settings and the trace, and returns the body.
pub fn encode(config: &Config, settings: &Push, records: &[Delivery], headers: &mut HeaderMap) -> Bytes {
    let lone = if let [lone] = records { Some(lone).filter(|_| settings.max_records == 1) } else { None };
    let writer = || Writer::for_records(records.iter().map(|delivery| &delivery.record));
    let (media_type, body) = match (settings.format, lone) {
        (PushFormat::Raw, Some(lone)) => return raw(config, lone, headers),
        (PushFormat::CloudEvents, Some(lone)) => {
            describe(lone, headers, |name| !is_attribute_header(name));
            let event = Event::of(&lone.record, media_type(config, &lone.record));
            let Some(pubsub) = &settings.dapr_pubsub else { return event.to_http(headers) };
            (cloudevents::STRUCTURED, event.for_dapr(pubsub, headers))
        }
        (PushFormat::CloudEvents, None) => {
            let mut json = writer();
            json.list(records, |json, it| Event::of(&it.record, media_type(config, &it.record)).write_json(json));
            (cloudevents::BATCH, json.finish().into())
        }
        (_, Some(lone)) => {
            let mut json = writer();
            json.delivery(lone, Encoding::Json);
            (JSON, json.finish().into())
        }
        (_, None) => {
            let mut json = writer();
            json.raw(r#"{"records":"#).list(records, |json, it| json.delivery(it, Encoding::Json)).raw("}");
            (JSON, json.finish().into())
        }
    };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    body
}

fn raw(config: &Config, delivery: &Delivery, headers: &mut HeaderMap) -> Bytes {
    describe(delivery, headers, |_| true);
    let payload = &delivery.record.payload;
    let Some(value) = payload.value() else { return Bytes::new() };
    headers.entry(CONTENT_TYPE).or_insert_with(|| {
        printable(media_type(config, &delivery.record).unwrap_or_else(|| cloudevents::guess(value)).to_owned())
    });
    payload.share(value)
}

/// What a record says that its value is. It is printable ASCII.
fn media_type<'a>(config: &Config, record: &'a Fetched) -> Option<&'a str> {
    let payload = &record.payload;
    let stored = payload.header(cloudevents::CONTENT_TYPE).or_else(|| payload.header("ce_datacontenttype"))?;
    let usable = |text: &&str| text.len() <= MEDIA_TYPE_BYTES && text.bytes().all(|byte| matches!(byte, b' '..=b'~'));
    let stored = str::from_utf8(stored).ok().filter(usable).map(str::trim).filter(|text| !text.is_empty())?;
    // It speaks of the stored bytes, which a serializer has turned into JSON.
    let serializer = TopicGlob::best(&record.topic, config.serializers.values().map(|it| (&it.topics[..], it)));
    let decoded = serializer.is_some_and(|it| it.value.is_some()) && !matches!(record.decoded, Decoded::Failed(_));
    Some(if decoded && !names_json(stored) { JSON } else { stored })
}

/// All that the body leaves out. Every name is fixed and every value escaped, so a record can add no header.
fn describe(delivery: &Delivery, headers: &mut HeaderMap, listed: impl Fn(&[u8]) -> bool) {
    let Fetched { topic, partition, offset, payload, decoded } = &delivery.record;
    headers.insert("postern-topic", printable(topic.to_string()));
    headers.insert("postern-partition", (*partition).into());
    headers.insert("postern-offset", (*offset).into());
    headers.insert("postern-attempt", delivery.attempt.into());
    if let Some(time_ms) = payload.timestamp_ms() {
        headers.insert("postern-timestamp", time_ms.into());
    }
    if payload.value().is_none() {
        headers.insert("postern-tombstone", HeaderValue::from_static("true"));
    }
    if let Decoded::Failed(cause) = decoded {
        let cause = &cause[..cause.floor_char_boundary(CAUSE_BYTES)];
        headers.insert("postern-decode-error", printable(percent_encode(cause.as_bytes(), ESCAPED).to_string()));
    }
    let key = payload.key().map(|key| joined(percent_encode(key, ESCAPED), KEY_BYTES));
    let pairs = payload.headers().filter(|(name, _)| listed(name)).enumerate().flat_map(|(at, (name, value))| {
        let value = value.map(|value| ["="].into_iter().chain(percent_encode(value, ESCAPED_IN_LIST)));
        (at > 0)
            .then_some("&")
            .into_iter()
            .chain(percent_encode(name, ESCAPED_IN_LIST))
            .chain(value.into_iter().flatten())
    });
    let list = Some(joined(pairs, HEADERS_BYTES)).filter(|list| list.as_deref() != Some(""));
    for (name, text) in [("postern-key", key), ("postern-headers", list)] {
        match text {
            Some(Some(text)) => _ = headers.insert(name, printable(text)),
            Some(None) => _ = headers.append("postern-omitted", HeaderValue::from_static(name)),
            None => {}
        }
    }
}

/// `None` where that is longer than `limit`.
fn joined<'a>(mut parts: impl Iterator<Item = &'a str>, limit: usize) -> Option<String> {
    parts.try_fold(String::new(), |text, part| (text.len() + part.len() <= limit).then(|| text + part))
}

fn printable(text: String) -> HeaderValue {
    HeaderValue::try_from(text).expect("the text was escaped, or checked to be printable")
}
