//! What a consumer gets from Kafka: records, and where to start reading them.

use super::{Payload, TopicName};

/// A record that came from Kafka.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fetched {
    pub topic: TopicName,
    pub partition: i32,
    pub offset: i64,
    pub payload: Payload,
    pub decoded: Decoded,
}

/// What its topic's serializer made of a record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Decoded {
    /// There is none, or nothing to say.
    #[default]
    Plain,
    /// The key is JSON, where keys are otherwise text.
    JsonKey,
    /// The key and the value are as stored, for this cause.
    Failed(std::sync::Arc<String>),
}

/// What an offset store holds for a partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Checkpoint {
    /// The lowest unsettled offset, which is all that other Kafka tools read.
    pub offset: i64,
    pub metadata: String,
    /// No record that it covers is of a later leader epoch, which lets the next owner tell that the log was truncated.
    pub leader_epoch: Option<i32>,
}

impl From<i64> for Checkpoint {
    fn from(offset: i64) -> Self {
        Self { offset, ..Self::default() }
    }
}
