//! A poll, which is the one GET that changes state.

use std::time::Duration;

use http::header::{ACCEPT, CACHE_CONTROL, USER_AGENT};
use http::request::Parts;
use http::{HeaderValue, Method};

use super::{Ignored, Names, Reply, fault, open};
use crate::api::json::Writer;
use crate::api::rest::{Call, reply};
use crate::api::rest_proxy::fault::Fault;
use crate::error::{Error, Reason, Result};
use crate::gateway::instances::Poll;
use crate::record::{Fetched, TopicName};
use crate::schema::{Embedded, Kind};

pub const FORMATS: [(&str, Embedded, &str); 6] = [
    ("binary", Embedded::Binary, "application/vnd.kafka.binary.v2+json"),
    ("json", Embedded::Json, "application/vnd.kafka.json.v2+json"),
    ("text", Embedded::Text, "application/vnd.kafka.text.v2+json"),
    ("avro", Embedded::Schema(Kind::Avro), "application/vnd.kafka.avro.v2+json"),
    ("jsonschema", Embedded::Schema(Kind::Json), "application/vnd.kafka.jsonschema.v2+json"),
    ("protobuf", Embedded::Schema(Kind::Protobuf), "application/vnd.kafka.protobuf.v2+json"),
];

pub async fn poll(mut call: Call) -> Reply {
    let (Ignored {}, id) = open(&mut call).await?;
    refuse_bystanders(call.head())?;
    let Names { topic, .. } = call.path(Reason::InvalidTopic).await?;
    let topic = topic.map(TopicName::try_from).transpose()?;
    let poll = Poll {
        wait: parameter(call.query(), "timeout")?.map(Duration::from_millis),
        max_bytes: parameter(call.query(), "max_bytes")?.map(|bytes| bytes.try_into().unwrap_or(usize::MAX)),
        answer: call.follow_answer(),
    };
    let (apis, accept) = (&call.apis, call.head().headers.get(ACCEPT));
    let mut turn = apis.gateway.instance(&call.caller, &id, true).await.map_err(fault)?;
    let format = turn.settings().format;
    let (name, _, media_type) = FORMATS.iter().find(|it| it.1 == format).expect("every format has a name");
    if !accepts(accept.and_then(|it| it.to_str().ok()).unwrap_or_default(), name) {
        let detail = format!("the instance's format is {name}, so Accept must be {media_type}");
        return Err(Fault::coded(40601, Error::invalid(detail)));
    }
    let polling = apis.until_closing(async {
        if let Some(topic) = topic {
            turn.keep_to(topic).await?;
        }
        apis.gateway.callers().responses.room().await;
        turn.poll(poll).await
    });
    let records = polling.await.map_err(fault)?;
    let mut json = Writer::for_records(&records);
    json.list(&records, |json, it| record(json, it, format));
    let mut response = reply(media_type, json.finish());
    response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(response)
}

/// Refuses whoever would take records and never process them. A page's image or link sends a GET with no `Origin`.
fn refuse_bystanders(head: &Parts) -> Result<()> {
    // The router hands a HEAD to the GET's handler.
    if head.method != Method::GET {
        return Err(Error::new(Reason::MethodNotAllowed, "a poll must be a GET, since its records are in the body"));
    }
    // Browsers send `Sec-Fetch-Site` only to loopback and over TLS. Elsewhere, a page cannot hide its browser's engine.
    let agent = head.headers.get(USER_AGENT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    if head.headers.contains_key("sec-fetch-site") || ["AppleWebKit/", "Gecko/"].iter().any(|it| agent.contains(it)) {
        return Err(Error::new(Reason::Forbidden, "a poll takes records from the group, so browsers may not make one"));
    }
    Ok(())
}

/// To the proxy, one that is not above 0 is not given.
fn parameter(query: &str, name: &str) -> Result<Option<u64>> {
    let Some(text) = query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('=')) else {
        return Ok(None);
    };
    let number: i64 = text.parse().map_err(|_| Error::invalid(format!("{name} must be a whole number")))?;
    Ok(number.try_into().ok().filter(|&number| number > 0))
}

/// False only where the header names formats, of v1 or v2, and that is none of them.
fn accepts(header: &str, format: &str) -> bool {
    let header = header.to_ascii_lowercase();
    let types = header.split(',').filter_map(|it| it.trim().strip_prefix("application/vnd.kafka."));
    let named: Vec<_> = types.filter_map(|it| Some(it.split_once(".v")?.0)).collect();
    named.is_empty() || named.contains(&format)
}

/// With Strimzi's `timestamp` and `headers`.
fn record<'w>(json: &'w mut Writer, record: &Fetched, format: Embedded) -> &'w mut Writer {
    let payload = &record.payload;
    json.raw(r#"{"topic":"#).value(&record.topic);
    embed(json.raw(r#","key":"#), payload.key(), format);
    embed(json.raw(r#","value":"#), payload.value(), format);
    json.raw(r#","partition":"#).number(record.partition).raw(r#","offset":"#).number(record.offset);
    json.raw(r#","timestamp":"#).number(payload.timestamp_ms().unwrap_or(-1));
    if payload.headers().next().is_some() {
        json.raw(r#","headers":"#).list(payload.headers(), |json, (key, value)| {
            json.raw(r#"{"key":"#).value(&String::from_utf8_lossy(key));
            embed(json.raw(r#","value":"#), value, Embedded::Binary).raw("}")
        });
    }
    json.raw("}")
}

/// The gateway has checked that the bytes are in that format.
fn embed<'w>(json: &'w mut Writer, bytes: Option<&[u8]>, format: Embedded) -> &'w mut Writer {
    match (bytes, format) {
        (None, _) => json.raw("null"),
        (Some(bytes), Embedded::Binary) => json.base64(bytes),
        (Some(bytes), Embedded::Text) => json.value(&String::from_utf8_lossy(bytes)),
        (Some(bytes), Embedded::Json | Embedded::Schema(_)) => json.put(bytes),
    }
}
