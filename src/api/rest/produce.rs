//! The calls that write records.

use bytes::Bytes;
use percent_encoding::percent_decode_str;

use super::call::Call;
use crate::api::args::within;
use crate::api::cloudevents::Mode;
use crate::api::json::{Reader, TransactRequest, Writer, schema};
use crate::api::limits::Size;
use crate::api::produce_error::{self, ProduceError};
use crate::error::{Error, Result};
use crate::gateway::Produce;
use crate::produce::Report;
use crate::record::{Delay, Record, parse_time_ms};

/// Write records
///
/// Succeeds only if every record was written. Otherwise the problem has an `outcome`, and `results` for each record.
#[utoipa::path(
    post, path = "/v1/topics/{topic}/records", tag = "produce",
    request_body(content((schema::ProduceRequest = "application/json"), (String = "application/x-ndjson"))),
    responses((status = 200, description = "Every record was written.", body = schema::ProduceResponse)),
)]
pub async fn produce(mut call: Call) -> Result<Writer, ProduceError> {
    let read = call.json_bytes(Size::Records).await.and_then(|body| {
        let reader = Reader::new(&body, call.apis.limits());
        Ok((if call.is_ndjson() { reader.lines()? } else { reader.records()? }, body.len()))
    });
    write(call, read).await
}

/// Write the body as one record's value
///
/// A CloudEvent, in `ce-*` headers or as `application/cloudevents+json`, is stored as its Kafka binding says. Its
/// `partitionkey` is its key, unless `key` is given. Each event of `application/cloudevents-batch+json` is a record.
#[utoipa::path(
    post, path = "/v1/topics/{topic}/raw", tag = "produce",
    params(
        ("key" = Option<String>, Query, description = "Percent-encoded bytes."),
        ("partition" = Option<i32>, Query, minimum = 0, description = "Chooses the partition. Not with `partition_key`."),
        ("partition_key" = Option<String>, Query, description = "Hashed in place of the key, and not stored."),
        ("timestamp" = Option<String>, Query, description = "Milliseconds since the epoch, or RFC 3339."),
        ("deliver_at" = Option<String>, Query, description = "Groups hold the record until then. Written as `timestamp` is."),
        ("delay_ms" = Option<u64>, Query, description = "Groups hold the record for this long. Not with `deliver_at`."),
    ),
    request_body(content(("application/octet-stream"))),
    responses((status = 200, description = "The record was written.", body = schema::ProduceResponse)),
)]
pub async fn produce_raw(mut call: Call) -> Result<Writer, ProduceError> {
    let read = call.bytes(Size::Records).await.and_then(|body| {
        let (body_bytes, given) = (body.len(), from_query(&call)?);
        let Some(mode) = Mode::of(&call.head().headers) else {
            return Ok((vec![Record { value: Some(body), ..given }], body_bytes));
        };
        let events = mode.records(&call.head().headers, &body, call.apis.limits())?.into_iter();
        // Each event of a batch gets a copy.
        let key_bytes = given.key.as_ref().map_or(0, Bytes::len) * events.len().saturating_sub(1);
        Size::Records.check(body_bytes + key_bytes, call.apis.limits())?;
        let placed = events.map(|Record { key, value, headers, .. }| Record {
            key: given.key.clone().or(key),
            value,
            headers,
            ..given.clone()
        });
        Ok((placed.collect(), body_bytes))
    });
    write(call, read).await
}

/// Write records and ack receipts in one Kafka transaction
#[utoipa::path(
    post, path = "/v1/transactions", tag = "produce",
    request_body = TransactRequest,
    responses((status = 200, description = "The transaction was committed.", body = schema::ProduceResponse)),
)]
pub async fn transact(mut call: Call) -> Result<Writer, ProduceError> {
    let body = call.json_bytes(Size::Records).await;
    let request = body.and_then(|body| Reader::new(&body, call.apis.limits()).transaction(call.idempotency_key()?));
    let request = request.map_err(|error| call.refusal(None, error))?;
    Ok(results(&call.gateway().transact(&call.caller, request).await?))
}

/// `read` has the records and the size of their body.
async fn write(mut call: Call, read: Result<(Vec<Record>, usize)>) -> Result<Writer, ProduceError> {
    let topic = call.topic().await;
    let (records, body_bytes) = read.map_err(|error| call.refusal(topic.as_ref().ok(), error))?;
    let request = Produce { topic: topic?, records, idempotency_key: call.idempotency_key()?, body_bytes };
    Ok(results(&produce_error::produce(call.gateway(), &call.caller, request).await?))
}

fn results(report: &Report) -> Writer {
    let mut json = Writer::with_capacity(16 + 48 * report.results.len());
    let written = report.results.iter().map(|result| result.as_ref().expect("a report with a failure is a problem"));
    json.raw(r#"{"results":"#).list(written, Writer::written).raw("}");
    json
}

/// Decodes to bytes, where a form parser would replace those of a binary key that are not UTF-8.
fn from_query(call: &Call) -> Result<Record> {
    let [key, partition, partition_key, timestamp, deliver_at, delay_ms] =
        call.parameters(["key", "partition", "partition_key", "timestamp", "deliver_at", "delay_ms"])?;
    let bytes = |value: &str| percent_decode_str(&value.replace('+', " ")).collect();
    // A time's zone has a plus sign, which people do not escape.
    let text = |value| percent_decode_str(value).decode_utf8_lossy();
    let time_ms = |name, value: Option<_>| value.map(|it| parse_time_ms(&text(it)).map_err(within(name))).transpose();
    let partition = partition.map(|it| text(it).parse()).transpose();
    let delay_ms = delay_ms.map(|it| text(it).parse()).transpose();
    let delay_ms = delay_ms.map_err(|_| Error::invalid("delay_ms: expected a whole number from 0"))?;
    Ok(Record {
        key: key.map(bytes),
        partition: partition.map_err(|_| Error::invalid("partition: expected a whole number"))?,
        partition_key: partition_key.map(bytes),
        timestamp_ms: time_ms("timestamp", timestamp)?,
        delay: Delay::new(time_ms("deliver_at", deliver_at)?, delay_ms)?,
        ..Record::default()
    })
}
