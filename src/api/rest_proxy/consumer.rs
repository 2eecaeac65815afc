//! The calls on a consumer instance.

mod create;
mod offsets;
mod records;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, delete, get, post};
use futures_util::TryFutureExt;
use http::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;

use super::decode::{Object, object};
use super::fault::Fault;
use super::{V2, reply};
use crate::api::limits::Size;
use crate::api::rest::Call;
use crate::api::{Apis, args, json};
use crate::error::{Error, Reason, Result};
use crate::gateway::instances::{InstanceId, Proxy, Turn};
use crate::record::{Position, TopicPartition};

type Reply = Result<Response, Fault>;

pub fn routes() -> [(&'static str, MethodRouter<Arc<Apis>>); 10] {
    [
        ("/consumers/{group}", post(create::create)),
        ("/consumers/{group}/instances/{name}", delete(remove)),
        ("/consumers/{group}/instances/{name}/subscription", get(subscription).post(subscribe).delete(unsubscribe)),
        ("/consumers/{group}/instances/{name}/assignments", get(assignment).post(assign)),
        ("/consumers/{group}/instances/{name}/records", get(records::poll)),
        ("/consumers/{group}/instances/{name}/topics/{topic}", get(records::poll)),
        ("/consumers/{group}/instances/{name}/offsets", get(offsets::committed).post(offsets::commit)),
        ("/consumers/{group}/instances/{name}/positions", post(offsets::seek)),
        (
            "/consumers/{group}/instances/{name}/positions/beginning",
            post(|call: Call| offsets::seek_to(call, Position::Earliest)),
        ),
        (
            "/consumers/{group}/instances/{name}/positions/end",
            post(|call: Call| offsets::seek_to(call, Position::Latest)),
        ),
    ]
}

/// With the codes that these reasons have on a consumer's paths.
fn fault(error: Error) -> Fault {
    match error.reason {
        Reason::NotFound => Fault::coded(40403, error),
        Reason::TopicsConflict => Fault::coded(40901, error),
        Reason::Unsupported | Reason::GroupActive => Fault::coded(40903, error),
        _ => error.into(),
    }
}

/// Whatever its content type says. An empty one, or `null`, stands for `{}`.
async fn body<T: DeserializeOwned>(call: &mut Call) -> Result<T, Fault> {
    let bytes = call.bytes(Size::Control).await?;
    object(if matches!(bytes.trim_ascii(), b"" | b"null") { &b"{}"[..] } else { &bytes[..] })
}

#[derive(Deserialize)]
struct Names {
    group: String,
    name: String,
    /// Only in a poll of v1.
    topic: Option<String>,
}

/// The body, and the instance that the path names.
async fn open<T: DeserializeOwned>(call: &mut Call) -> Result<(T, InstanceId), Fault> {
    let body = body(call).await?;
    let Names { group, name, .. } = call.path(Reason::InvalidRequest).await?;
    Ok((body, InstanceId { group: group.try_into()?, name }))
}

fn turn<'a>(call: &'a Call, id: &'a InstanceId) -> impl Future<Output = Result<Turn<'a>, Fault>> + Send {
    call.gateway().instance(&call.caller, id, false).map_err(fault)
}

fn done(result: Result<()>) -> Reply {
    result.map(|()| StatusCode::NO_CONTENT.into_response()).map_err(fault)
}

/// Some clients send a body with every call.
#[derive(Deserialize)]
struct Ignored {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Partitions {
    partitions: Vec<Object<Partition>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Partition {
    topic: String,
    #[serde(deserialize_with = "whole")]
    partition: i32,
}

impl Partitions {
    fn read(self) -> Result<Vec<TopicPartition>> {
        args::each("partitions", self.partitions, |Object(it)| args::partition(&it.topic, it.partition))
    }
}

/// A number, which may be in quotes.
fn whole<'de, D: serde::Deserializer<'de>, T: DeserializeOwned>(deserializer: D) -> Result<T, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    let unquoted = value.as_str().and_then(|text| text.trim().parse::<i64>().ok());
    json::integer(unquoted.map_or(value, Into::into)).map_err(serde::de::Error::custom)
}

async fn remove(mut call: Call) -> Reply {
    let (Ignored {}, id) = open(&mut call).await?;
    done(turn(&call, &id).await?.delete().await)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Subscription {
    topics: Option<Vec<String>>,
    topic_pattern: Option<String>,
}

async fn subscribe(mut call: Call) -> Reply {
    let (Subscription { topics, topic_pattern }, id) = open(&mut call).await?;
    let mut turn = turn(&call, &id).await?;
    done(match (topics, topic_pattern) {
        (Some(topics), None) => turn.subscribe(args::topics(topics)?.into_iter().collect()).await,
        (None, Some(pattern)) => turn.subscribe_to_pattern(&pattern).await,
        (Some(_), Some(_)) => Err(Error::new(Reason::Unsupported, "give topics or topic_pattern, not both")),
        (None, None) => return Err(Fault::unprocessable(Error::invalid("give topics or topic_pattern"))),
    })
}

async fn unsubscribe(mut call: Call) -> Reply {
    let (Ignored {}, id) = open(&mut call).await?;
    done(turn(&call, &id).await?.unsubscribe().await)
}

async fn subscription(mut call: Call) -> Reply {
    let (Ignored {}, id) = open(&mut call).await?;
    let turn = turn(&call, &id).await?;
    let mut answer = json!({"topics": turn.topics()});
    if turn.settings().proxy != Some(Proxy::Confluent) {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for at in turn.partitions().await {
            by_topic.entry(at.topic).or_default().push(at.partition);
        }
        answer["partitions"] = by_topic.iter().map(|(topic, numbers)| json!({topic.as_str(): numbers})).collect();
    }
    Ok(reply(V2, answer.to_string()))
}

async fn assign(mut call: Call) -> Reply {
    let (partitions, id) = open::<Partitions>(&mut call).await?;
    done(turn(&call, &id).await?.assign(partitions.read()?.into_iter().collect()).await)
}

async fn assignment(mut call: Call) -> Reply {
    let (Ignored {}, id) = open(&mut call).await?;
    let partitions = turn(&call, &id).await?.partitions().await;
    let partitions: Vec<_> =
        partitions.iter().map(|at| json!({"topic": at.topic, "partition": at.partition})).collect();
    Ok(reply(V2, json!({"partitions": partitions}).to_string()))
}
