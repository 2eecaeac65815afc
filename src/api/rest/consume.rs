//! Receiving and settling.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::answer;
use super::call::Call;
use crate::api::args::{self, each, millis};
use crate::api::json::{Encoding, Writer, integer, schema};
use crate::consume::{self, Receive, Settlement};
use crate::error::Result;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"topics": ["orders"], "wait_ms": 100})))]
struct ReceiveRequest {
    /// May be left out once the group has topics.
    topics: Option<Vec<String>>,
    /// 10 by default.
    #[serde(default, deserialize_with = "integer")]
    max_records: Option<u32>,
    /// 1 MiB by default. A larger record comes alone.
    #[serde(default, deserialize_with = "integer")]
    max_bytes: Option<u32>,
    /// The most records of one key in the batch; any number by default.
    #[serde(default, deserialize_with = "integer")]
    max_per_key: Option<u32>,
    /// How long to wait for a record; 5000 by default. A join may add up to 10 s.
    #[serde(default, deserialize_with = "integer")]
    wait_ms: Option<u32>,
    format: Option<Encoding>,
    /// Applied first, which saves a call to `settle`.
    ack: Option<Vec<String>>,
}

#[derive(Serialize, ToSchema)]
struct ReceiveResponse {
    /// Covers every record here that is not settled otherwise. Absent where there are none.
    #[serde(skip_serializing_if = "Option::is_none")]
    batch_receipt: Option<String>,
    /// How long the records may be held before they go to another receiver.
    #[serde(skip_serializing_if = "Option::is_none")]
    lease_ms: Option<u64>,
    #[schema(value_type = Vec<schema::ConsumedRecord>)]
    records: [(); 0],
    /// Why there are no records: `caught_up`, `joining`, `no_partitions`, `in_flight`, `backing_off`, `blocked`,
    /// `paused` or `unavailable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    idle: Option<&'static str>,
    /// Present where a receipt in `ack` changed nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    stale: Option<Vec<Stale>>,
    /// Changes whenever the partitions that this gateway holds do.
    assignment_epoch: u64,
}

/// Receive a batch
///
/// Creates the group on first use, waits out a join, and returns as soon as there is one record.
#[utoipa::path(
    post, path = "/v1/groups/{group}/receive", tag = "consume",
    request_body = Option<ReceiveRequest>,
    responses((status = 200, description = "A batch, or why there is none.", body = ReceiveResponse)),
)]
pub async fn receive(mut call: Call) -> Result<Writer> {
    let body: ReceiveRequest = call.json().await?;
    let (group, format) = (call.group().await?, body.format.unwrap_or_default());
    let request = Receive {
        topics: args::topics(body.topics.unwrap_or_default())?,
        size: args::batch_size(body.max_records, body.max_bytes, body.max_per_key),
        wait: body.wait_ms.map(millis),
        raw: format == Encoding::Base64,
        ack: args::acks(body.ack.unwrap_or_default())?,
        ..Receive::default()
    };
    let received = call.gateway().receive(&call.caller, &group, request).await?;

    let batch = received.batch.as_ref().ok();
    let answer = ReceiveResponse {
        batch_receipt: batch.map(|batch| batch.receipt.to_string()),
        lease_ms: batch.map(|batch| batch.lease.as_millis() as u64),
        records: [],
        idle: received.batch.as_ref().err().map(|idle| idle.name()),
        stale: (!received.stale.is_empty()).then(|| stale(&received.stale)),
        assignment_epoch: received.assignment_epoch,
    };
    let records = batch.map_or(&[][..], |batch| &batch.records);
    let mut json = Writer::for_records(records.iter().map(|it| &it.record));
    json.with_records(&answer, records, |json, record| json.delivery(record, format));
    Ok(json)
}

/// Acks apply last, so a batch receipt in `ack` covers only the records that nothing else here names.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct SettleRequest {
    ack: Option<Vec<String>>,
    retry: Option<Vec<Retry>>,
    reject: Option<Vec<Reject>>,
    release: Option<Vec<Release>>,
    extend: Option<Vec<Extend>>,
}

/// Counts an attempt, and releases the later unsettled records of the same key queue in that batch.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"receipt":"..."}"#)]
struct Retry {
    receipt: String,
    /// The group's backoff by default.
    #[serde(default, deserialize_with = "integer")]
    delay_ms: Option<u32>,
    reason: Option<String>,
}

/// Dead-letters at once. Refused if the group has no dead-letter topic.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"receipt":"..."}"#)]
struct Reject {
    receipt: String,
    reason: Option<String>,
}

/// As a retry, but counts no attempt.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"receipt":"..."}"#)]
struct Release {
    receipt: String,
    #[serde(default, deserialize_with = "integer")]
    delay_ms: Option<u32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = r#"an object such as {"receipt":"..."}"#)]
struct Extend {
    receipt: String,
    /// Counted from now; the group's lease by default.
    #[serde(default, deserialize_with = "integer")]
    lease_ms: Option<u32>,
}

#[derive(Serialize, ToSchema)]
struct SettleResponse {
    stale: Vec<Stale>,
    /// Present where an extension got less than it asked for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    shortened: Vec<Shortened>,
}

/// An extension that was cut short, because a partition of its records is being given up.
#[derive(Serialize, ToSchema)]
struct Shortened {
    receipt: String,
    /// How long the records may still be held.
    lease_ms: u64,
}

/// A receipt that changed nothing.
#[derive(Serialize, ToSchema)]
struct Stale {
    receipt: String,
    /// `REVOKED`, `ALREADY_SETTLED`, `REDELIVERED` or `RELEASED`.
    reason: &'static str,
}

/// Ack, retry, reject, release or extend
///
/// Settling a receipt twice does no harm.
#[utoipa::path(
    post, path = "/v1/groups/{group}/settle", tag = "consume",
    request_body = Option<SettleRequest>,
    responses((status = 200, description = "Every receipt was applied, but for those listed.", body = SettleResponse)),
)]
pub async fn settle(mut call: Call) -> Result<Writer> {
    let body: SettleRequest = call.json().await?;
    let settlement = Settlement {
        ack: args::acks(body.ack.unwrap_or_default())?,
        retry: each("retry", body.retry.unwrap_or_default(), |it| {
            Ok(consume::Retry { receipt: it.receipt.parse()?, delay: it.delay_ms.map(millis), reason: it.reason })
        })?,
        reject: each("reject", body.reject.unwrap_or_default(), |it| {
            Ok(consume::Reject { receipt: it.receipt.parse()?, reason: it.reason })
        })?,
        release: each("release", body.release.unwrap_or_default(), |it| {
            Ok(consume::Release { receipt: it.receipt.parse()?, delay: millis(it.delay_ms.unwrap_or(0)) })
        })?,
        extend: each("extend", body.extend.unwrap_or_default(), |it| {
            Ok(consume::Extend { receipt: it.receipt.parse()?, lease: it.lease_ms.map(millis) })
        })?,
    };
    let group = call.group().await?;
    let settled = call.gateway().settle(&call.caller, &group, settlement).await?;
    let shortened = settled.shortened.iter();
    let shortened =
        shortened.map(|it| Shortened { receipt: it.receipt.to_string(), lease_ms: it.lease.as_millis() as u64 });
    Ok(answer(&SettleResponse { stale: stale(&settled.stale), shortened: shortened.collect() }))
}

fn stale(stale: &[consume::Stale]) -> Vec<Stale> {
    stale.iter().map(|stale| Stale { receipt: stale.receipt.to_string(), reason: stale.reason.name() }).collect()
}
