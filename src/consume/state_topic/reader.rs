//! Reading the state topic in order, with one response in memory. Anyone may have written to it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use prometheus::IntCounter;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::{Key, StateTopic};
use crate::error::{Error, Reason, Result};
use crate::kafka::{Arrival, Fetcher};
use crate::record::TopicPartition;

/// How long `next_before` waits for a record that is known to be there.
pub const STALL: Duration = Duration::from_secs(10);
const ARRIVALS_AT_ONCE: usize = 256;

#[derive(Debug)]
pub struct Entry {
    pub offset: i64,
    pub key: Key,
    /// `None` is a tombstone.
    pub value: Option<Bytes>,
    pub timestamp_ms: Option<i64>,
}

pub struct Reader {
    at: TopicPartition,
    topic_id: u128,
    fetcher: Fetcher<()>,
    wake: Arc<Notify>,
    arrived: VecDeque<Arrival>,
    position: i64,
    ignored: Option<IntCounter>,
}

impl Reader {
    /// `StateTopic::extent` has the id and the offsets to choose from.
    pub fn at(topic: &StateTopic, topic_id: u128, offset: i64) -> Self {
        let wake = Arc::new(Notify::new());
        let mut fetcher = Fetcher::new(&topic.topics, &topic.prefetch, wake.clone());
        fetcher.start(&topic.at, topic_id, offset, ());
        Self {
            at: topic.at.clone(),
            topic_id,
            fetcher,
            wake,
            arrived: VecDeque::new(),
            position: offset,
            ignored: None,
        }
    }

    /// For the one reader of a member that sees every record, so that each foreign one is counted once.
    pub fn counting(topic: &StateTopic, topic_id: u128, offset: i64) -> Self {
        Self { ignored: Some(topic.ignored.clone()), ..Self::at(topic, topic_id, offset) }
    }

    fn count_ignored(&self) {
        if let Some(ignored) = &self.ignored {
            ignored.inc();
        }
    }

    /// Everything below this has been returned or passed over.
    pub fn position(&self) -> i64 {
        self.position
    }

    /// Follows the topic: waits for the next entry, or returns `None` where only `position` has moved. It is safe to
    /// cancel. After an error the log may be another one, so begin again with the topic's `extent`.
    pub async fn next(&mut self) -> Result<Option<Entry>> {
        match self.arrival().await {
            Arrival::Record { offset, payload } => {
                self.position = offset.saturating_add(1);
                let Some(key) = payload.key().and_then(Key::parse) else {
                    self.count_ignored();
                    return Ok(None);
                };
                let value = payload.value().map(|value| payload.share(value));
                return Ok(Some(Entry { offset, key, value, timestamp_ms: payload.timestamp_ms() }));
            }
            Arrival::End { offset } => self.position = self.position.max(offset),
            Arrival::Unreadable(batch) => {
                self.count_ignored();
                self.position = self.position.max(batch.last).saturating_add(1);
                self.arrived.clear();
                self.fetcher.start(&self.at, self.topic_id, self.position, ());
            }
            Arrival::Failed(error) => return Err(error),
            Arrival::OutOfRange | Arrival::Truncated { .. } | Arrival::Recreated => {
                return Err(Error::new(Reason::KafkaUnavailable, "its log was replaced while it was being read"));
            }
        }
        Ok(None)
    }

    /// The next entry below `end`, an offset that the log has reached. A replica that lags is waited for, and then
    /// it is an error. After `None`, `position` may be past an entry at or above `end`.
    pub async fn next_before(&mut self, end: i64) -> Result<Option<Entry>> {
        while self.position < end {
            let stalled = |_| Error::new(Reason::KafkaUnavailable, format!("no broker serves it up to offset {end}"));
            if let Some(entry) = timeout(STALL, self.next()).await.map_err(stalled)?? {
                return Ok(Some(entry).filter(|entry| entry.offset < end));
            }
        }
        Ok(None)
    }

    async fn arrival(&mut self) -> Arrival {
        loop {
            if let Some(arrival) = self.arrived.pop_front() {
                return arrival;
            }
            self.fetcher.serve(Instant::now());
            let more = self.fetcher.poll(ARRIVALS_AT_ONCE, Instant::now(), |(), it| self.arrived.push_back(it));
            let due = self.fetcher.serve(Instant::now());
            if self.arrived.is_empty() && !more {
                let wait = due.map_or(STALL, |due| due.saturating_duration_since(Instant::now()));
                timeout(wait, self.wake.notified()).await.ok();
            }
        }
    }
}
