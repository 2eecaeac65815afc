//! Records and the names of the places they live in. No module here does I/O.

mod delay;
mod fetched;
mod name;
mod payload;
mod time;

use bytes::Bytes;

pub use delay::Delay;
pub(crate) use delay::{DELIVER_AT, LONGEST_DELAY, parse_deliver_at};
pub(crate) use fetched::{Checkpoint, Decoded, Fetched};
pub use name::TopicName;
pub(crate) use name::{GroupName, MAX_NAME_BYTES, STATE_TOPIC_PREFIX, TopicPartition};
pub(crate) use payload::Payload;
pub(crate) use time::{EARLIEST_PLAUSIBLE_MS, Position, parse_time_ms, plausible_time_ms};

/// A record on its way to Kafka. Its bytes are usually slices of the request body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub key: Option<Bytes>,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    pub headers: Vec<Header>,
    pub partition: Option<i32>,
    /// Hashed in place of the key, and not stored.
    pub partition_key: Option<Bytes>,
    /// Milliseconds since the epoch; `None` is now.
    pub timestamp_ms: Option<i64>,
    /// Becomes the header [`DELIVER_AT`] once the interceptors have run.
    pub delay: Option<Delay>,
}

impl Record {
    /// The bytes of its key, value and headers.
    pub fn size(&self) -> usize {
        let length = |part: &Option<Bytes>| part.as_ref().map_or(0, Bytes::len);
        let headers: usize = self.headers.iter().map(|header| header.key.len() + length(&header.value)).sum();
        length(&self.key) + length(&self.value) + headers
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Header {
    pub key: Bytes,
    pub value: Option<Bytes>,
}

impl Header {
    pub fn new(key: impl Into<Bytes>, value: impl Into<Bytes>) -> Self {
        Self { key: key.into(), value: Some(value.into()) }
    }
}
