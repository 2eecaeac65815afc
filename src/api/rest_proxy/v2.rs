//! v2 produce, with Strimzi's text format, headers, timestamps and `?async=true`.

mod read;

use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::StatusCode;

use self::read::{Choice, Request};
use super::decode::Format;
use super::fault::{Fault, message};
use super::{V2, metadata, reply};
use crate::api::args::within;
use crate::api::json::{Encoding, Writer};
use crate::api::limits::Size;
use crate::api::rest::Call;
use crate::error::{Error, Reason, Result};
use crate::gateway::{Pending, Produce};
use crate::produce::{Failure, Verdict, Written};
use crate::record::{Record, TopicName};
use crate::schema::{Kind, Part, SchemaSelector};

/// All but the first six are those that the proxy took before its version 6, where one that names no format is binary.
const FORMATS: [(&str, Format); 14] = [
    ("application/vnd.kafka.json.v2+json", Format::Plain(Encoding::Json)),
    ("application/vnd.kafka.binary.v2+json", Format::Plain(Encoding::Base64)),
    ("application/vnd.kafka.text.v2+json", Format::Plain(Encoding::Text)),
    ("application/vnd.kafka.avro.v2+json", Format::Schema(Kind::Avro)),
    ("application/vnd.kafka.protobuf.v2+json", Format::Schema(Kind::Protobuf)),
    ("application/vnd.kafka.jsonschema.v2+json", Format::Schema(Kind::Json)),
    ("application/vnd.kafka.json.v1+json", Format::Plain(Encoding::Json)),
    ("application/vnd.kafka.avro.v1+json", Format::Schema(Kind::Avro)),
    ("application/vnd.kafka.binary.v1+json", Format::Plain(Encoding::Base64)),
    ("application/vnd.kafka.v2+json", Format::Plain(Encoding::Base64)),
    ("application/vnd.kafka.v1+json", Format::Plain(Encoding::Base64)),
    ("application/vnd.kafka+json", Format::Plain(Encoding::Base64)),
    ("application/json", Format::Plain(Encoding::Base64)),
    ("application/octet-stream", Format::Plain(Encoding::Base64)),
];

pub async fn to_topic(call: Call) -> Result<Response, Fault> {
    produce(call, false).await
}

pub async fn to_partition(call: Call) -> Result<Response, Fault> {
    produce(call, true).await
}

async fn produce(mut call: Call, names_partition: bool) -> Result<Response, Fault> {
    let body = call.bytes(Size::Records).await;
    let (topic, partition) = if names_partition {
        metadata::topic_and_partition(&mut call).await.map(|(topic, partition)| (topic, Some(partition)))?
    } else {
        (call.topic().await?, None)
    };
    let read = async { prepare(&mut call, body?, &topic, partition).await }.await;
    let (request, schema_ids) = read.map_err(|fault| fault.of_write(&call, &topic))?;
    let unawaited = call.query().split('&').any(|parameter| parameter.eq_ignore_ascii_case("async=true"));
    let keyed = request.idempotency_key.is_some();
    let pending = call.gateway().start_produce(&call.caller, request).await?;
    if unawaited && pending.is_sent() {
        tokio::spawn(log_failure(topic, pending));
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let report = pending.await;

    // Confluent's proxy says 200 here, and clients that read only the status lose their records.
    let fault = report.verdict(keyed).map(Fault::from);
    if unawaited && fault.is_none() {
        return Ok(StatusCode::NO_CONTENT.into_response());
    }
    let mut json = Writer::with_capacity(64 + 72 * report.results.len());
    json.raw(r#"{"offsets":"#).list(&report.results, result);
    json.raw(r#","key_schema_id":"#).value(&schema_ids[0]).raw(r#","value_schema_id":"#).value(&schema_ids[1]);
    if let Some(fault) = &fault {
        fault.write(json.raw(","));
    }
    json.raw("}");
    Ok(fault.iter().fold(reply(V2, json.finish()), |response, fault| fault.mark(response)))
}

/// Also returns the ids of the key's schema and the value's.
async fn prepare(
    call: &mut Call,
    body: Bytes,
    topic: &TopicName,
    partition: Option<i32>,
) -> Result<(Produce, [Option<i32>; 2]), Fault> {
    let format = format(call.media_type())?;
    let Request { mut records, key, value } = read::request(&body, format, partition, call.apis.limits())?;
    let (mut body_bytes, mut schema_ids) = (body.len(), [None; 2]);
    if let Format::Schema(kind) = format {
        let gateway = call.apis.gateway.clone();
        let waiting = gateway.waiting_write(body_bytes, records.len());
        for (id, (part, choice)) in schema_ids.iter_mut().zip([(Part::Key, key), (Part::Value, value)]) {
            // Boxed, so that the other formats do not carry its state.
            let encoding = Box::pin(encode(call, topic, (part, kind, choice), &mut records, &mut body_bytes));
            *id = waiting.during(async { Ok(encoding.await) }).await??;
        }
    }
    Ok((Produce { topic: topic.clone(), records, idempotency_key: call.idempotency_key()?, body_bytes }, schema_ids))
}

/// For a caller who has had its answer already.
async fn log_failure(topic: TopicName, pending: Pending) {
    if let Some(Verdict { error, outcome, .. }) = pending.await.verdict(false) {
        let (reason, outcome) = (error.reason.name(), outcome.name());
        tracing::error!(%topic, reason, outcome, cause = %error, "a produce with async=true failed after its 204");
    }
}

fn format(media_type: &str) -> Result<Format> {
    let known = FORMATS.iter().find(|(name, _)| media_type.eq_ignore_ascii_case(name));
    known.map(|(_, format)| *format).ok_or_else(|| {
        let detail = "Content-Type must be application/vnd.kafka.FORMAT.v2+json, \
                      where FORMAT is json, binary, text, avro, protobuf or jsonschema";
        Error::new(Reason::UnsupportedMediaType, detail)
    })
}

/// Replaces the JSON of each key, or of each value, with its serialized form. Returns the schema's id.
async fn encode(
    call: &mut Call,
    topic: &TopicName,
    (part, kind, Choice { id, text }): (Part, Kind, Choice),
    records: &mut [Record],
    held_bytes: &mut usize,
) -> Result<Option<i32>, Fault> {
    let select: fn(&mut Record) -> &mut Option<Bytes> =
        if part == Part::Key { |record| &mut record.key } else { |record| &mut record.value };
    if id.is_none() && text.is_none() {
        let (code, name) = if part == Part::Key { (42201, "key") } else { (42202, "value") };
        let missing = Error::invalid(format!("the request has {name}s, and no {name}_schema or {name}_schema_id"));
        return records
            .iter_mut()
            .find_map(|record| select(record).as_ref())
            .map_or(Ok(None), |_| Err(Fault::coded(code, missing)));
    }
    // Clients go on sending the text once they know its id.
    let selector =
        SchemaSelector { kind: Some(kind), id, text: text.filter(|_| id.is_none()), ..SchemaSelector::default() };
    let schema = call.gateway().schema(&call.caller, topic, part, selector).await?;
    for (at, record) in records.iter_mut().enumerate() {
        let bytes = select(record);
        tokio::task::coop::consume_budget().await;
        *bytes = schema.encode_optional(bytes.as_deref()).map_err(within(format_args!("records[{at}]")))?;
        // A schema's defaults can make a record far longer than its JSON.
        *held_bytes += bytes.as_ref().map_or(0, Bytes::len);
        if *held_bytes > 3 * call.apis.limits().request_bytes {
            return Err(within("once serialized")(Size::Records.exceeded(call.apis.limits())).into());
        }
    }
    Ok(Some(schema.id()))
}

fn result<'w>(json: &'w mut Writer, result: &Result<Written, Failure>) -> &'w mut Writer {
    match result {
        Ok(written) => {
            json.raw(r#"{"partition":"#).number(written.partition);
            json.raw(r#","offset":"#).number(written.offset.unwrap_or(-1)).raw(r#","error_code":null,"error":null}"#)
        }
        Err(failure @ Failure { error, outcome }) => {
            let code = match error.reason {
                Reason::KafkaAuthentication => 40101,
                Reason::KafkaDenied => 40301,
                // The proxy says so of a timeout too, and a client that then resends may write the record twice.
                _ if failure.is_retriable() => 50003,
                _ => 50002,
            };
            json.raw(r#"{"partition":null,"offset":null,"error_code":"#).number(code);
            json.raw(r#","error":"#).value(&message(error, *outcome)).raw("}")
        }
    }
}
