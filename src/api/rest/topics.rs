//! Creating and describing topics, and reading them without a group.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::answer;
use super::call::{Call, PositionField};
use crate::api::args;
use crate::api::json::{Encoding, Writer, integer, schema};
use crate::config::TopicConfig;
use crate::consume::Read;
use crate::error::Result;
use crate::record::TopicName;

#[derive(Serialize, ToSchema)]
struct Topics {
    topics: Vec<TopicSummary>,
}

#[derive(Serialize, ToSchema)]
struct TopicSummary {
    name: String,
    partition_count: usize,
}

/// List the topics
#[utoipa::path(
    get, path = "/v1/topics", tag = "topics",
    responses((status = 200, description = "Every topic but Kafka's own, sorted by name.", body = Topics)),
)]
pub async fn list_topics(call: Call) -> Result<Writer> {
    let topics = call.gateway().topics(&call.caller).await?;
    let topics =
        topics.iter().map(|it| TopicSummary { name: it.name.to_string(), partition_count: it.partitions.len() });
    Ok(answer(&Topics { topics: topics.collect() }))
}

/// What is left out is the broker's default.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct CreateTopicRequest {
    name: String,
    #[serde(default, deserialize_with = "integer")]
    partitions: Option<i32>,
    #[serde(default, deserialize_with = "integer")]
    replicas: Option<i32>,
    /// Under Kafka's names, such as `retention.ms`.
    #[serde(default)]
    config: BTreeMap<String, TopicSetting>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a string, a number, true or false")]
enum TopicSetting {
    Text(String),
    #[schema(value_type = f64)]
    Number(serde_json::Number),
    Flag(bool),
}

impl From<TopicSetting> for String {
    fn from(setting: TopicSetting) -> Self {
        match setting {
            TopicSetting::Text(text) => text,
            TopicSetting::Number(number) => number.to_string(),
            TopicSetting::Flag(flag) => flag.to_string(),
        }
    }
}

#[derive(Serialize, ToSchema)]
struct CreatedTopic {
    name: String,
    /// Null where the gateway could create the topic, but not look it up.
    partition_count: Option<usize>,
}

/// Create a topic
///
/// Fails with `TOPIC_EXISTS`, and changes nothing, where the topic exists.
#[utoipa::path(
    post, path = "/v1/topics", tag = "topics",
    request_body = CreateTopicRequest,
    responses((status = 200, description = "The topic was created.", body = CreatedTopic)),
)]
pub async fn create_topic(mut call: Call) -> Result<Writer> {
    let CreateTopicRequest { name, partitions, replicas, config } = call.json().await?;
    let config = config.into_iter().map(|(key, setting)| (key, setting.into())).collect();
    let topic = TopicConfig { partitions, replicas, config };
    let partition_count = call.gateway().create_topic(&call.caller, &TopicName::new(&name)?, &topic).await?;
    Ok(answer(&CreatedTopic { name, partition_count }))
}

#[derive(Serialize, ToSchema)]
struct Topic {
    name: String,
    partitions: Vec<Partition>,
}

#[derive(Serialize, ToSchema)]
struct Partition {
    partition: i32,
    /// A broker's id; null while the partition is offline.
    leader: Option<i32>,
    replicas: Vec<i32>,
    in_sync: Vec<i32>,
    /// The first offset that is kept. Null, as `latest` is, where the leader did not answer.
    earliest: Option<i64>,
    /// The offset that the next record will get.
    latest: Option<i64>,
}

/// Describe a topic
#[utoipa::path(
    get, path = "/v1/topics/{topic}", tag = "topics",
    responses((status = 200, description = "The topic's partitions and their offsets.", body = Topic)),
)]
pub async fn describe_topic(mut call: Call) -> Result<Writer> {
    let name = call.topic().await?;
    let (topic, offsets) = call.gateway().topic(&call.caller, &name).await?;
    let partitions = topic.partitions.iter().zip(offsets).zip(0..).map(|((info, offsets), partition)| {
        let (earliest, latest) = offsets.unzip();
        let (replicas, in_sync) = (info.replicas.clone(), info.in_sync.clone());
        Partition { partition, leader: info.leader, replicas, in_sync, earliest, latest }
    });
    Ok(answer(&Topic { name: name.to_string(), partitions: partitions.collect() }))
}

/// Has at most one of `from` and `cursor`; neither is `earliest`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ReadRequest {
    from: Option<PositionField>,
    /// From an earlier answer, on either API.
    cursor: Option<String>,
    /// Reads this partition alone.
    #[serde(default, deserialize_with = "integer")]
    partition: Option<i32>,
    /// 1000 by default.
    #[serde(default, deserialize_with = "integer")]
    max_records: Option<u32>,
    /// How long to wait for a record once caught up; 0 by default.
    #[serde(default, deserialize_with = "integer")]
    wait_ms: Option<u32>,
    format: Option<Encoding>,
}

#[derive(Serialize, ToSchema)]
struct ReadResponse {
    #[schema(value_type = Vec<schema::ConsumedRecord>)]
    records: [(); 0],
    /// Resumes after these records.
    cursor: String,
    /// Whether every partition has been read to its end.
    caught_up: bool,
    /// Present where partitions started again at their earliest record, since their place no longer exists.
    #[serde(skip_serializing_if = "Option::is_none")]
    reset: Option<Vec<i32>>,
}

/// Read a topic without a group
///
/// Covers every partition, new ones too. Nothing is committed: keep the cursor to go on.
#[utoipa::path(
    post, path = "/v1/topics/{topic}/read", tag = "topics",
    request_body = Option<ReadRequest>,
    responses((status = 200, description = "A page of records.", body = ReadResponse)),
)]
pub async fn read(mut call: Call) -> Result<Writer> {
    let (body, topic): (ReadRequest, _) = (call.json().await?, call.topic().await?);
    let request = Read {
        from: args::position("from", body.from.map(String::from))?,
        cursor: body.cursor,
        partition: body.partition,
        max_records: args::count(body.max_records),
        wait: body.wait_ms.map(args::millis),
        raw: body.format == Some(Encoding::Base64),
    };
    let page = call.apis.read(&call.caller, &topic, request).await?;

    let (mut json, format) = (Writer::for_records(&page.records), body.format.unwrap_or_default());
    let reset = Some(page.reset).filter(|reset| !reset.is_empty());
    let answer = ReadResponse { records: [], cursor: page.cursor, caught_up: page.caught_up, reset };
    json.with_records(&answer, &page.records, |json, record| json.record(record, format));
    Ok(json)
}
