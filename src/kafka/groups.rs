//! What a group's coordinator keeps: its members and its offsets.

mod describe;
mod identity;
mod remove;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI16, Ordering};
use std::time::Duration;

use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::{
    GroupId, OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
};

pub use self::describe::{FORMAT, GroupMember};
pub use self::identity::{host_name, names};
use super::cluster::{Coordinator, TIMEOUT};
use super::errors::{Code, Fault, during, left_out};
use super::{Cluster, by_topic, topic_partition, wire_name};
use crate::error::{Error, Reason, Result};
use crate::record::{Checkpoint, GroupName, TopicPartition};

const COMMIT: &str = "committing offsets";
const LOOKUP: &str = "looking up the group's offsets";
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(5);
/// The first version of `OffsetFetch` that can (KIP-447).
const WAITS_FOR_TRANSACTIONS: i16 = 7;

/// A group's checkpoints, and the membership under which they were built.
#[derive(Clone)]
pub struct GroupOffsets {
    pub(super) group: GroupName,
    pub(super) generation: Generation,
    /// Sorted by partition.
    pub(super) checkpoints: Vec<(TopicPartition, Checkpoint)>,
}

impl GroupOffsets {
    /// For a group that nobody joins, so only a transactional id's epoch can refuse them.
    pub fn without_members(group: GroupName, at: TopicPartition, checkpoint: Checkpoint) -> Self {
        let generation = Generation { member_id: String::new(), instance_id: None, number: -1 };
        Self { group, generation, checkpoints: vec![(at, checkpoint)] }
    }

    pub fn is_empty(&self) -> bool {
        self.checkpoints.is_empty()
    }
}

/// What the coordinator refuses the offsets of a replaced member by.
#[derive(Clone)]
pub(super) struct Generation {
    pub member_id: String,
    pub instance_id: Option<String>,
    /// Under KIP-848, the member's epoch.
    pub number: i32,
}

pub(super) fn wire_id(group: &GroupName) -> GroupId {
    GroupId(group.to_string().into())
}

/// The outcome of a commit, from each partition's code. A response that leaves one out has confirmed nothing.
pub(super) fn check_all(codes: impl Iterator<Item = i16>, expected: usize) -> Result<(), Fault> {
    let codes: Vec<_> = codes.collect();
    codes.iter().try_for_each(|&code| Fault::check(code))?;
    let short = || Fault { code: Code::UnknownServerError, message: "the response leaves a partition out".into() };
    if codes.len() == expected { Ok(()) } else { Err(short()) }
}

impl Cluster {
    /// Waits for any transaction that is still committing those offsets.
    pub async fn committed(&self, group: &GroupName, partitions: &[TopicPartition]) -> Result<Vec<Option<Checkpoint>>> {
        if partitions.is_empty() {
            return Ok(Vec::new());
        }
        let mut sorted = partitions.to_vec();
        sorted.sort_unstable();
        let found = self.fetch_offsets(group, Some(&sorted)).await?;
        let unanswered = |at| left_out(format_args!("{LOOKUP} of {at}"));
        partitions.iter().map(|at| found.get(at).cloned().ok_or_else(|| unanswered(at))).collect()
    }

    /// Fails where the group's coordinator is too old for `committed` to wait for a transaction.
    pub async fn require_stable_offsets(&self, group: &GroupName) -> Result<()> {
        let read = |response: OffsetFetchResponse| Fault::check(response.error_code);
        let version = AtomicI16::new(0);
        let build = |used| {
            version.store(used, Ordering::Relaxed);
            OffsetFetchRequest::default().with_group_id(wire_id(group))
        };
        let found = self.ask_coordinator(&Coordinator::Group(group.to_string()), LOOKUP_TIMEOUT, build, read).await;
        found.map_err(during(LOOKUP))?.map_err(|fault| fault.translate(LOOKUP))?;
        if version.into_inner() < WAITS_FOR_TRANSACTIONS {
            return Err(Error::new(
                Reason::Unsupported,
                "this needs Kafka 2.5, to read offsets that a transaction wrote",
            ));
        }
        Ok(())
    }

    /// Those of `sorted` once no transaction is committing them, or else all of the group's as they are.
    pub(super) async fn fetch_offsets(
        &self,
        group: &GroupName,
        sorted: Option<&[TopicPartition]>,
    ) -> Result<BTreeMap<TopicPartition, Option<Checkpoint>>> {
        let build = |version| {
            let topic = |(topic, run): (_, &[TopicPartition])| {
                let indexes = run.iter().map(|at| at.partition).collect();
                OffsetFetchRequestTopic::default().with_name(wire_name(topic)).with_partition_indexes(indexes)
            };
            let topics = sorted.map(|sorted| by_topic(sorted, |at| at).map(topic).collect());
            let request = OffsetFetchRequest::default().with_group_id(wire_id(group));
            request.with_topics(topics).with_require_stable(version >= WAITS_FOR_TRANSACTIONS && sorted.is_some())
        };
        let read = |response: OffsetFetchResponse| {
            Fault::check(response.error_code)?;
            let mut found = BTreeMap::new();
            for topic in &response.topics {
                for stored in &topic.partitions {
                    Fault::check(stored.error_code)?;
                    let checkpoint = (stored.committed_offset >= 0).then(|| Checkpoint {
                        offset: stored.committed_offset,
                        metadata: stored.metadata.as_deref().unwrap_or_default().into(),
                        leader_epoch: Some(stored.committed_leader_epoch).filter(|&epoch| epoch >= 0),
                    });
                    found.extend(topic_partition(&topic.name, stored.partition_index).map(|at| (at, checkpoint)));
                }
            }
            Ok(found)
        };
        let found = self.ask_coordinator(&Coordinator::Group(group.to_string()), LOOKUP_TIMEOUT, build, read).await;
        found.map_err(during(LOOKUP))?.map_err(|fault| fault.translate(LOOKUP))
    }

    /// After an error, any of the checkpoints may be stored, now or later.
    pub async fn commit(&self, offsets: &GroupOffsets) -> Result<()> {
        self.send_commit(offsets).await?.map_err(|fault| fault.translate(COMMIT))
    }

    /// For a consumer that chose its own partitions. Kafka allows that only while the group has no member.
    pub async fn commit_unjoined(
        &self,
        group: &GroupName,
        checkpoints: BTreeMap<TopicPartition, Checkpoint>,
    ) -> Result<()> {
        let generation = Generation { member_id: String::new(), instance_id: None, number: -1 };
        let offsets = GroupOffsets { group: group.clone(), generation, checkpoints: checkpoints.into_iter().collect() };
        self.send_commit(&offsets).await?.map_err(|fault| match fault.code {
            Code::UnknownMemberId | Code::IllegalGeneration | Code::RebalanceInProgress => {
                let detail = "the group has members, so only they may commit: subscribe, or use another group";
                Error::new(Reason::GroupActive, detail)
            }
            _ => fault.translate(COMMIT),
        })
    }

    async fn send_commit(&self, offsets: &GroupOffsets) -> Result<Result<(), Fault>> {
        let GroupOffsets { group, generation, checkpoints } = offsets;
        let build = |version| {
            let topics = by_topic(checkpoints, |(at, _)| at).map(|(topic, run)| {
                let partitions = run.iter().map(|(at, checkpoint)| {
                    OffsetCommitRequestPartition::default()
                        .with_partition_index(at.partition)
                        .with_committed_offset(checkpoint.offset)
                        .with_committed_leader_epoch(checkpoint.leader_epoch.unwrap_or(-1))
                        .with_committed_metadata(Some(checkpoint.metadata.clone().into()))
                });
                OffsetCommitRequestTopic::default().with_name(wire_name(topic)).with_partitions(partitions.collect())
            });
            OffsetCommitRequest::default()
                .with_group_id(wire_id(group))
                .with_generation_id_or_member_epoch(generation.number)
                .with_member_id(generation.member_id.clone().into())
                .with_group_instance_id(generation.instance_id.clone().filter(|_| version >= 7).map(Into::into))
                .with_topics(topics.collect())
        };
        let read = |response: OffsetCommitResponse| {
            check_all(response.topics.iter().flat_map(|it| &it.partitions).map(|it| it.error_code), checkpoints.len())
        };
        let stored = self.ask_coordinator(&Coordinator::Group(group.to_string()), TIMEOUT, build, read).await;
        stored.map_err(during(COMMIT))
    }
}
