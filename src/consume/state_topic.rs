//! A group's state topic: one compacted partition for what does not fit in a commit. Its name, keys and pointers are
//! stored formats, which `docs/encodings.md` specifies.
//!
//! It is written past the producer, so no interceptor, serializer, route or full budget applies to it.

mod bases;
mod cleanup;
mod frames;
mod key;
mod members;
mod name;
mod pointer;
mod reader;
mod requests;
mod rights;
mod snapshots;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use prometheus::IntCounter;

pub use self::bases::Bases;
#[cfg(test)]
pub use self::frames::{Assembly, unpack};
pub use self::frames::{Draft, Frame, Written};
#[cfg(test)]
pub use self::key::Chunk;
pub use self::key::Key;
pub use self::members::{is_old, old_member, remove_old_listing};
pub use self::name::name_of;
pub use self::pointer::Pointer;
pub use self::reader::{Entry, Reader, STALL};
pub use self::requests::{StateRequest, StateResponse};
pub use self::rights::{check, switched_off};
pub use self::snapshots::{MISSING_FOR, Snapshot};
use crate::error::{Error, Reason, Result};
use crate::kafka::Topics;
use crate::memory::Pool;
use crate::record::{GroupName, Record, TopicName, TopicPartition};

/// An eighth of Kafka's default `max.message.bytes`, for clusters that have lowered it.
const BATCH_BYTES: usize = 128 << 10;

pub struct StateTopic {
    group: GroupName,
    at: TopicPartition,
    topics: Arc<Topics>,
    prefetch: Arc<Pool>,
    ignored: IntCounter,
    opened: Mutex<Opened>,
    missing: Mutex<snapshots::Missing>,
    cleanup: tokio::sync::Mutex<cleanup::Cleanup>,
}

#[derive(Default)]
struct Opened {
    /// The topic that was last found fit, until a write to it is refused.
    topic_id: Option<u128>,
    times: u64,
}

/// The offsets that the topic of that id holds.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    pub topic_id: u128,
    pub start: i64,
    pub end: i64,
}

impl StateTopic {
    /// Contacts nothing. `ignored` counts the malformed and foreign records that its readers pass over.
    pub fn new(group: &GroupName, topics: &Arc<Topics>, prefetch: &Arc<Pool>, ignored: IntCounter) -> Self {
        Self {
            group: group.clone(),
            at: TopicPartition { topic: name_of(group), partition: 0 },
            topics: topics.clone(),
            prefetch: prefetch.clone(),
            ignored,
            opened: Mutex::default(),
            missing: Mutex::default(),
            cleanup: tokio::sync::Mutex::default(),
        }
    }

    pub fn name(&self) -> &TopicName {
        &self.at.topic
    }

    /// Creates the topic if it is missing, and makes sure that it can be written and read. That is cheap once it has
    /// succeeded. The number changes whenever what was written before may be gone.
    ///
    /// An error that is not retriable says that the group must do without the topic, and what to do about that.
    pub async fn open(&self) -> Result<u64> {
        self.find_or_create().await.map_err(|error| self.explain(error))
    }

    async fn find_or_create(&self) -> Result<u64> {
        rights::refuse_demo(&self.topics)?;
        let info = match self.topics.info(self.name()).await {
            Err(error) if error.reason == Reason::UnknownTopic => {
                self.opened.lock().topic_id = None;
                rights::create(&self.topics, self.name()).await?
            }
            found => found?,
        };
        if self.opened.lock().topic_id != Some(info.id) {
            rights::check_settings(&self.topics, self.name()).await?;
            // Not every broker tells what its ACLs allow, and a snapshot that nobody may read would stop its partition.
            let offset = self.append(&[record(&Key::Probe, None)]).await?;
            Reader::at(self, info.id, offset).next_before(offset + 1).await?;
            self.missing.lock().end();
            let mut opened = self.opened.lock();
            *opened = Opened { topic_id: Some(info.id), times: opened.times + 1 };
        }
        Ok(self.opened.lock().times)
    }

    /// Opens the topic, writes the records in order, and returns each one's offset once all replicas in sync have it.
    /// No value is a tombstone. After an error any of them may be written, and after a success some may be there twice.
    pub async fn write(&self, entries: impl IntoIterator<Item = (Key, Option<Bytes>)>) -> Result<Vec<i64>> {
        let records: Vec<Record> = entries.into_iter().map(|(key, value)| record(&key, value)).collect();
        self.open().await?;
        let mut offsets = Vec::with_capacity(records.len());
        while offsets.len() < records.len() {
            let (rest, mut bytes) = (&records[offsets.len()..], 0);
            let fits = |record: &&Record| {
                bytes += record.size();
                bytes <= BATCH_BYTES
            };
            let batch = &rest[..rest.iter().take_while(fits).count().max(1)];
            let first = self.append(batch).await.map_err(|error| self.explain(error))?;
            offsets.extend(first..first + batch.len() as i64);
        }
        Ok(offsets)
    }

    /// For a record whose offset is its identity. It is sent once, so after an error it may yet be written.
    pub async fn write_once(&self, key: Key, value: Bytes) -> Result<i64> {
        self.open().await?;
        let appended = self.topics.append_once(&self.at, &[record(&key, Some(value))]).await;
        appended.map_err(|error| self.explain(error))
    }

    async fn append(&self, records: &[Record]) -> Result<i64> {
        let appended = self.topics.append(&self.at, records).await;
        if appended.as_ref().is_err_and(|error| !error.reason.retriable()) {
            self.opened.lock().topic_id = None;
        }
        appended
    }

    /// Asks Kafka, never a cache. `None` where there is no such topic.
    pub async fn extent(&self) -> Result<Option<Extent>> {
        let topic_id = match self.topics.refresh(self.name()).await {
            Err(error) if error.reason == Reason::UnknownTopic => return Ok(None),
            found => found?.id,
        };
        let (start, end) = self.topics.bounds(std::slice::from_ref(&self.at)).await.remove(0)?;
        Ok(Some(Extent { topic_id, start, end }))
    }

    /// For a record whose key is known, and whose value is not sound.
    pub fn count_ignored(&self) {
        self.ignored.inc();
    }

    /// Names the topic, and what to do.
    pub fn explain(&self, error: Error) -> Error {
        rights::explain(self.name(), error)
    }
}

fn record(key: &Key, value: Option<Bytes>) -> Record {
    Record { key: Some(key.to_string().into()), value, ..Record::default() }
}
