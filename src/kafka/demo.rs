//! The cluster that `--demo` runs on. Past a fixed size it would drop a partition's oldest records in silence, so what
//! it cannot hold is refused.

use foldhash::HashMap;
use parking_lot::Mutex;

use super::dispose::Disposable;
use super::errors::{Code, Fault};
use super::ffi::mock::Mock;
use crate::config::TopicConfig;
use crate::error::{Error, Reason, Result};
use crate::record::{Record, TopicName};

/// librdkafka's mock has no setting for this. Its other limit, of 100,000 batches, cannot be reached first.
const PARTITION_BYTES: usize = 5 << 20;

const DEFAULT_PARTITIONS: i32 = 4;
/// In all topics. They live in this process, and none is ever deleted.
const MAX_PARTITIONS: i32 = 20_000;

// Upper bounds on what is stored beside the content, where a record is a batch of its own and its codec gains nothing.
const RECORD_FRAMING: usize = 160;
const HEADER_FRAMING: usize = 10;
const CONTENT_PER_CODEC_BYTE: usize = 256;

pub struct Demo {
    mock: Disposable<Mock>,
    partitions: Mutex<i32>,
    /// The most that each partition may hold by now.
    used_bytes: Mutex<HashMap<(TopicName, i32), usize>>,
}

impl Demo {
    pub(super) fn start() -> Result<Self> {
        let mock =
            Mock::start().map_err(|error| Error::new(Reason::Internal, format!("starting the demo: {error}")))?;
        Ok(Self { mock: Disposable::new(mock), partitions: Mutex::default(), used_bytes: Mutex::default() })
    }

    pub(super) fn address(&self) -> String {
        self.mock.address()
    }

    /// The mock has one broker and no settings. Both are let pass, so that one file serves the demo and real Kafka.
    pub(super) fn create_topic(&self, name: &TopicName, topic: &TopicConfig) -> Result<Result<(), Fault>> {
        let (mut total, partitions) = (self.partitions.lock(), topic.partitions.unwrap_or(DEFAULT_PARTITIONS));
        if *total + partitions > MAX_PARTITIONS {
            let detail = format!("the demo holds {MAX_PARTITIONS} partitions in all; restart it, or use real Kafka");
            return Err(Error::new(Reason::Unsupported, detail));
        }
        if !self.mock.create_topic(name, partitions) {
            return Ok(Err(Code::TopicAlreadyExists.into()));
        }
        *total += partitions;
        if topic.replicas.is_some_and(|replicas| replicas > 1) || !topic.config.is_empty() {
            tracing::warn!(topic = %name, "the demo keeps one replica, and ignores a topic's config");
        }
        Ok(Ok(()))
    }

    /// Counts all of the records, or none. Each has its `partition`.
    pub fn reserve(&self, topic: &TopicName, records: &[Record]) -> Result<()> {
        let mut used = self.used_bytes.lock();
        let mut after = HashMap::default();
        for record in records {
            let partition = record.partition.unwrap_or_default();
            let bytes = after
                .entry((topic.clone(), partition))
                .or_insert_with_key(|key| used.get(key).copied().unwrap_or_default());
            let content = record.size() + record.headers.len() * HEADER_FRAMING;
            *bytes += content + content / CONTENT_PER_CODEC_BYTE + RECORD_FRAMING;
            if *bytes > PARTITION_BYTES {
                let detail = format!(
                    "{topic}/{partition} is full: the demo holds {} MiB in each partition; \
                     use another topic, restart the demo, or use real Kafka",
                    PARTITION_BYTES >> 20
                );
                return Err(Error::new(Reason::Unsupported, detail));
            }
        }
        used.extend(after);
        Ok(())
    }
}
