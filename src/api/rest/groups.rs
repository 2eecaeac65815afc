//! Looking at a group, and steering it.

mod status;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::answer;
use super::call::{Call, NoFields, PositionField};
use crate::api::args::{self, each};
use crate::api::json::{Writer, integer};
use crate::consume::{Scope, Skipped};
use crate::error::Result;
pub(super) use status::spell_key;
use status::{Group, TopicPartition};

#[derive(Serialize, ToSchema)]
struct Groups {
    groups: Vec<Group>,
}

/// This gateway's part of the group, or all of it.
#[derive(Clone, Copy, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = Scope)]
enum ScopeField {
    Gateway,
    Group,
}

impl From<ScopeField> for Scope {
    fn from(scope: ScopeField) -> Self {
        match scope {
            ScopeField::Gateway => Self::Gateway,
            ScopeField::Group => Self::Group,
        }
    }
}

/// List the groups that this gateway knows
#[utoipa::path(
    get, path = "/v1/groups", tag = "groups",
    responses((status = 200, description = "The groups, without their other members.", body = Groups)),
)]
pub async fn list_groups(call: Call) -> Result<Writer> {
    let groups = call.gateway().groups(&call.caller).await?;
    Ok(answer(&Groups { groups: groups.into_iter().map(Group::from).collect() }))
}

/// Describe a group
///
/// Its partitions, backlog and members, what waits, and what is stuck and why.
#[utoipa::path(
    get, path = "/v1/groups/{group}", tag = "groups",
    params(("scope" = Option<ScopeField>, Query, description = "With `group`, every member is asked for its part.")),
    responses((status = 200, description = "This gateway's part of the group, or all of it.", body = Group)),
)]
pub async fn describe_group(mut call: Call) -> Result<Writer> {
    let group = call.group().await?;
    let scope = args::scope(call.parameters(["scope"])?[0])?;
    Ok(answer(&match scope {
        Some(Scope::Group) => Group::from(call.gateway().describe_whole(&call.caller, &group).await?),
        _ => Group::from(call.gateway().group(&call.caller, &group).await?),
    }))
}

#[derive(Serialize, ToSchema)]
struct Left {}

/// Drain, commit and leave
///
/// `COMMIT_FAILED` means that it left without that commit.
#[utoipa::path(
    post, path = "/v1/groups/{group}/leave", tag = "groups",
    responses((status = 200, description = "This gateway has left the group.", body = Left)),
)]
pub async fn leave(mut call: Call) -> Result<Writer> {
    let (NoFields {}, group) = (call.json().await?, call.group().await?);
    call.gateway().leave(&call.caller, &group).await?;
    Ok(answer(&Left {}))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PauseRequest {
    /// `gateway` by default.
    scope: Option<ScopeField>,
}

#[derive(Serialize, ToSchema)]
struct Partitions {
    /// `gateway` or `group`.
    scope: &'static str,
    /// Those that this gateway holds, or all of the group's.
    partitions: Vec<TopicPartition>,
    /// Present while the whole group is paused, which resuming one gateway does not undo.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    group_paused: bool,
}

/// Stop delivery on this gateway, or in the whole group
///
/// Members keep their partitions. A pause of the whole group outlives restarts.
#[utoipa::path(
    post, path = "/v1/groups/{group}/pause", tag = "groups",
    request_body = Option<PauseRequest>,
    responses((status = 200, description = "Delivery is paused.", body = Partitions)),
)]
pub async fn pause(call: Call) -> Result<Writer> {
    set_paused(call, true).await
}

/// Undo a pause of the same scope
#[utoipa::path(
    post, path = "/v1/groups/{group}/resume", tag = "groups",
    request_body = Option<PauseRequest>,
    responses((status = 200, description = "That pause is over.", body = Partitions)),
)]
pub async fn resume(call: Call) -> Result<Writer> {
    set_paused(call, false).await
}

async fn set_paused(mut call: Call, paused: bool) -> Result<Writer> {
    let (PauseRequest { scope }, group) = (call.json().await?, call.group().await?);
    let scope = scope.map_or(Scope::Gateway, Scope::from);
    let (partitions, group_paused) = call.gateway().set_paused(&call.caller, &group, paused, scope).await?;
    let partitions = partitions.into_iter().map(TopicPartition::from).collect();
    Ok(answer(&Partitions { scope: scope.name(), partitions, group_paused }))
}

/// Has exactly one of `to` and `offsets`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(examples(json!({"to": "earliest"})))]
struct SeekRequest {
    /// Moves the whole group. It may also be a time ago, such as `-1h`.
    to: Option<PositionField>,
    offsets: Option<Vec<PartitionOffset>>,
    /// With `gateway`, the default, only those `offsets` move whose partitions this gateway holds.
    scope: Option<ScopeField>,
    /// For a group that has none yet.
    topics: Option<Vec<String>>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object with topic, partition and offset")]
struct PartitionOffset {
    topic: String,
    #[serde(deserialize_with = "integer")]
    partition: i32,
    #[serde(deserialize_with = "integer")]
    offset: i64,
}

#[derive(Serialize, ToSchema)]
struct SeekResponse {
    /// `gateway` or `group`.
    scope: &'static str,
    /// The partitions that moved, with their new offsets.
    partitions: Vec<PartitionOffset>,
}

/// Move the group's position
///
/// `COMMAND_INCOMPLETE` says which partitions have moved, where some owner has not answered.
#[utoipa::path(
    post, path = "/v1/groups/{group}/seek", tag = "groups",
    request_body = SeekRequest,
    responses((status = 200, description = "The group has moved.", body = SeekResponse)),
)]
pub async fn seek(mut call: Call) -> Result<Writer> {
    let (body, group): (SeekRequest, _) = (call.json().await?, call.group().await?);
    let offsets = body.offsets.unwrap_or_default();
    let offsets = each("offsets", offsets, |it| Ok((args::partition(&it.topic, it.partition)?, it.offset)))?;
    let (seek, scope) = args::seek(body.to.map(String::from), offsets, body.scope.map(Scope::from))?;
    let topics = args::topics(body.topics.unwrap_or_default())?;
    let moved = call.gateway().seek(&call.caller, &group, topics, (seek, scope)).await?.into_iter();
    let moved =
        moved.map(|(at, offset)| PartitionOffset { topic: at.topic.to_string(), partition: at.partition, offset });
    Ok(answer(&SeekResponse { scope: scope.name(), partitions: moved.collect() }))
}

#[derive(Serialize, ToSchema)]
struct SkipResponse {
    dead_lettered: bool,
    /// Present where the dead-letter topic refuses a copy, so that its letter only names the record.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    placeholder: bool,
}

/// Give up on one record
///
/// Any gateway will do. It is dead-lettered if the group has a dead-letter topic, and else discarded.
#[utoipa::path(
    post, path = "/v1/groups/{group}/skip", tag = "groups",
    request_body = PartitionOffset,
    responses((status = 200, description = "The record will not be delivered again.", body = SkipResponse)),
)]
pub async fn skip(mut call: Call) -> Result<Writer> {
    let (body, group): (PartitionOffset, _) = (call.json().await?, call.group().await?);
    let at = args::partition(&body.topic, body.partition)?;
    let skipped = call.gateway().skip(&call.caller, &group, at, body.offset).await?;
    Ok(answer(&SkipResponse {
        dead_lettered: skipped != Skipped::Discarded,
        placeholder: skipped == Skipped::Placeholder,
    }))
}
