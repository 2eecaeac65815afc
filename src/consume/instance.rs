//! Consuming by offsets and with no receipts, as a REST Proxy's consumer instance does: in a group where it subscribes,
//! and by `read` where it assigns itself partitions.
//!
//! Each kind remembers its last poll, so that records which never reached the caller can be taken back.

mod assigned;
mod subscribed;

use std::collections::BTreeMap;
use std::time::Duration;

pub use self::assigned::Assigned;
pub use self::subscribed::{Interest, Subscribed};
use super::Consumers;
use crate::error::Result;
use crate::record::{GroupName, TopicPartition};

/// For each partition, the offset of the next record to consume.
pub type Offsets = BTreeMap<TopicPartition, i64>;

#[derive(Clone, Copy)]
pub struct PollSize {
    pub max_records: usize,
    pub max_bytes: usize,
    pub wait: Duration,
}

impl Consumers {
    /// Leaves out the partitions for which the group has no commit.
    pub async fn committed(&self, group: &GroupName, partitions: &[TopicPartition]) -> Result<Offsets> {
        let stored = self.shared.cluster.committed(group, partitions).await?;
        Ok(partitions.iter().zip(stored).filter_map(|(at, it)| Some((at.clone(), it?.offset))).collect())
    }
}
