//! Commits, committed offsets and positions.

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Partitions, Reply, done, fault, open, turn, whole};
use crate::api::args;
use crate::api::rest::{Call, reply};
use crate::api::rest_proxy::decode::Object;
use crate::api::rest_proxy::fault::Fault;
use crate::api::rest_proxy::{V2, coerce};
use crate::error::Error;
use crate::gateway::instances::{Proxy, Target};
use crate::record::Position;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Offset {
    topic: String,
    #[serde(deserialize_with = "whole")]
    partition: i32,
    #[serde(deserialize_with = "whole")]
    offset: i64,
    metadata: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Commit {
    offsets: Option<Vec<Object<Offset>>>,
}

pub async fn commit(mut call: Call) -> Reply {
    let (Commit { offsets }, id) = open(&mut call).await?;
    let read = |Object(it): Object<Offset>| match it.metadata.as_deref() {
        None | Some("") => Ok((args::partition(&it.topic, it.partition)?, it.offset)),
        Some(_) => Err(Error::invalid("metadata cannot be stored, since the gateway keeps its own there")),
    };
    let offsets = offsets.map(|all| args::each("offsets", all, read)).transpose().map_err(Fault::unprocessable)?;
    let mut turn = turn(&call, &id).await?;
    let committed = done(turn.commit(offsets.map(FromIterator::from_iter)).await)?;
    // Clients insist on their own proxy's status.
    Ok(if turn.settings().proxy == Some(Proxy::Strimzi) { committed } else { reply(V2, "[]") })
}

pub async fn committed(mut call: Call) -> Reply {
    let (partitions, id) = open::<Partitions>(&mut call).await?;
    let partitions = partitions.read()?;
    let offsets = turn(&call, &id).await?.committed(&partitions).await.map_err(fault)?;
    let offsets = offsets
        .iter()
        .map(|(at, offset)| json!({"topic": at.topic, "partition": at.partition, "offset": offset, "metadata": ""}));
    Ok(reply(V2, json!({"offsets": Vec::from_iter(offsets)}).to_string()))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Timestamp {
    topic: String,
    #[serde(deserialize_with = "whole")]
    partition: i32,
    timestamp: Value,
    /// The proxy makes nothing of it in a seek.
    #[serde(rename = "metadata")]
    _metadata: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Seek {
    offsets: Option<Vec<Object<Offset>>>,
    timestamps: Option<Vec<Object<Timestamp>>>,
}

pub async fn seek(mut call: Call) -> Reply {
    let (Seek { offsets, timestamps }, id) = open(&mut call).await?;
    let offsets = args::each("offsets", offsets.unwrap_or_default(), |Object(it)| {
        Ok((args::partition(&it.topic, it.partition)?, Target::Offset(it.offset)))
    })?;
    let times = args::each("timestamps", timestamps.unwrap_or_default(), |Object(it)| {
        let time = Position::Time(coerce::instant_ms(&it.timestamp.to_string())?);
        Ok((args::partition(&it.topic, it.partition)?, Target::Position(time)))
    })?;
    done(turn(&call, &id).await?.seek(offsets.into_iter().chain(times).collect()).await)
}

pub async fn seek_to(mut call: Call, position: Position) -> Reply {
    let (partitions, id) = open::<Partitions>(&mut call).await?;
    let (mut partitions, mut turn) = (partitions.read()?, turn(&call, &id).await?);
    // As in Kafka's consumer.
    if partitions.is_empty() {
        partitions = turn.partitions().await;
    }
    done(turn.seek(partitions.into_iter().map(|at| (at, Target::Position(position))).collect()).await)
}
