//! The marker: which batch of a topic Kafka committed last. It is a stored format.
//!
//! It is the metadata of an offset that is committed in the batch's transaction, for a group that has no members. An
//! offset needs a partition, so all outboxes share one topic, which stays empty.

use std::time::{Duration, SystemTime};

use uuid::Uuid;

use crate::config::TopicConfig;
use crate::error::{Error, Reason, Result};
use crate::kafka::{Cluster, GroupOffsets, Topics};
use crate::postgres::{Batches, Doubt};
use crate::record::{Checkpoint, GroupName, TopicName, TopicPartition};

/// No group's state topic has a second dot.
const TOPIC: &str = "__postern.outbox.markers";
const PREFIX: &str = "postern-outbox1:";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub batch: Uuid,
    /// No row that was created later is in this batch or an earlier one.
    pub newest: SystemTime,
}

impl Marker {
    fn encode(self) -> String {
        let micros = self.newest.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros();
        format!("{PREFIX}{}:{micros}", self.batch)
    }

    /// `None` for what another tool has left there.
    fn decode(text: &str) -> Option<Self> {
        let (batch, micros) = text.strip_prefix(PREFIX)?.split_once(':')?;
        let newest = SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(micros.parse().ok()?))?;
        Some(Self { batch: batch.parse().ok()?, newest })
    }
}

/// What became of the batches that PostgreSQL does not know to be published.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Unpublished,
    Published,
    Unknown(Doubt),
}

pub fn judge(batches: &Batches, marker: Option<Marker>) -> Verdict {
    match marker {
        Some(marker) if marker.batch == batches.published => Verdict::Unpublished,
        Some(marker) if marker.batch == batches.claimed => Verdict::Published,
        Some(marker) => Verdict::Unknown(Doubt::CreatedUntil(marker.newest)),
        None if batches.claimed == batches.published => Verdict::Unpublished,
        None => Verdict::Unknown(Doubt::Claimed),
    }
}

/// Where one topic's marker is kept.
pub struct Place {
    pub group: GroupName,
    pub partition: TopicPartition,
}

impl Place {
    pub async fn read(&self, cluster: &Cluster) -> Result<Option<Marker>> {
        cluster.require_stable_offsets(&self.group).await?;
        let found = cluster.committed(&self.group, std::slice::from_ref(&self.partition)).await?;
        Ok(found.into_iter().flatten().find_map(|checkpoint| Marker::decode(&checkpoint.metadata)))
    }

    /// The offset is the empty topic's end, so that lag tools see nothing to report.
    pub fn offsets(&self, marker: Marker) -> GroupOffsets {
        let checkpoint = Checkpoint { offset: 0, metadata: marker.encode(), leader_epoch: None };
        GroupOffsets::without_members(self.group.clone(), self.partition.clone(), checkpoint)
    }
}

/// Creates the topic if it is missing.
pub async fn partition(topics: &Topics) -> Result<TopicPartition> {
    let topic = TopicName::new(TOPIC)?;
    let found = match topics.info(&topic).await {
        Err(error) if error.reason == Reason::UnknownTopic => topics.create(&topic, &layout()).await,
        found => found,
    };
    found.map(|_| TopicPartition { topic, partition: 0 })
}

fn layout() -> TopicConfig {
    TopicConfig { partitions: Some(1), ..TopicConfig::default() }
}

/// For `postern check`, so it creates and writes nothing. The ids that it tries are no outbox's.
pub async fn check(topics: &Topics) -> Result<String> {
    let (topic, id) = (TopicName::new(TOPIC)?, GroupName::new("postern-outbox-check")?);
    topics.cluster.require_stable_offsets(&id).await?;
    topics.cluster.find_transactional_id(id.as_str()).await?;
    match topics.rights(&topic).await {
        Err(error) if error.reason == Reason::UnknownTopic => {
            topics.may_create(&topic, &layout()).await.map(|()| format!("{TOPIC} will be created"))
        }
        Ok(Some(rights)) if !rights.read => {
            Err(Error::new(Reason::KafkaDenied, format!("grant the gateway's Kafka principal the Read ACL on {TOPIC}")))
        }
        found => found.map(|_| format!("kept on {TOPIC}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_has_its_stored_form_and_nothing_else_passes_for_one() {
        let newest = SystemTime::UNIX_EPOCH + Duration::from_micros(1_800_000_000_000_001);
        let marker = Marker { batch: Uuid::from_u128(7), newest };
        let text = "postern-outbox1:00000000-0000-0000-0000-000000000007:1800000000000001";
        assert_eq!((marker.encode().as_str(), Marker::decode(text)), (text, Some(marker)));
        for other in ["", "postern1:", &text[..52], &text.replace(":18", ":-18"), &text.replace("x1", "x2")] {
            assert_eq!(Marker::decode(other), None, "{other}");
        }
    }
}
