//! One fetcher that follows a cursor from page to page.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio::time::{Instant, timeout_at};

use super::{Cursor, Page};
use crate::consume::Shared;
use crate::consume::calls::DEFAULT_BYTES;
use crate::error::{Error, Reason, Result};
use crate::kafka::{Arrival, Fetcher};
use crate::record::{Fetched, Position};

/// How long a page that has some records waits for more that are known to be there.
const FILL_TIMEOUT: Duration = Duration::from_millis(500);

/// How long an empty page waits for records that are known to be there, whatever `wait_ms` says.
const FETCH_TIMEOUT: Duration = Duration::from_secs(10);

/// How often a long wait looks for added partitions, and for the gateway's stop.
const RECHECK: Duration = Duration::from_secs(1);

pub struct Reader {
    shared: Arc<Shared>,
    pub cursor: Cursor,
    fetcher: Fetcher<usize>,
    wake: Arc<Notify>,
    /// How many of the cursor's partitions are being fetched.
    started: usize,
    /// Taken from the fetcher, but not yet on a page.
    spare: VecDeque<(usize, Arrival)>,
    /// Each partition's latest offset when last asked. One that did not answer can never be reached.
    ends: Vec<i64>,
    pub used_at: Instant,
    _permit: Option<OwnedSemaphorePermit>,
}

impl Reader {
    /// A group's own needs no permit, since callers' reads must not hold it up.
    pub fn new(shared: &Arc<Shared>, cursor: Cursor, permit: Option<OwnedSemaphorePermit>) -> Self {
        let wake = Arc::new(Notify::new());
        Self {
            shared: shared.clone(),
            cursor,
            fetcher: Fetcher::new(&shared.topics, &shared.memory.prefetch, wake.clone()),
            wake,
            started: 0,
            spare: VecDeque::new(),
            ends: Vec::new(),
            used_at: Instant::now(),
            _permit: permit,
        }
    }

    /// The page is caught up once it has everything that was written before this call.
    pub async fn page(&mut self, max_records: usize, wait: Duration) -> Result<Page> {
        let begun = Instant::now();
        let mut page = Page { records: Vec::new(), cursor: String::new(), caught_up: false, reset: Vec::new() };
        let (mut bytes, mut ends_are_fresh) = (0, false);
        loop {
            self.follow_topic(&mut page).await?;
            self.fetcher.serve(Instant::now().into());
            let full = self.fill(&mut page, max_records, &mut bytes).await?;
            let due = self.fetcher.serve(Instant::now().into());
            let doubtful = self.has_reached_ends() || self.ends.contains(&i64::MAX);
            if self.ends.len() != self.started || doubtful && !ends_are_fresh {
                // The cache may not know yet that the topic was created again, and these offsets are another log's.
                let (topics, topic) = (self.shared.topics.clone(), self.cursor.topic.clone());
                let (found, info) = tokio::join!(self.find_ends(), topics.refresh(&topic));
                if info.is_ok_and(|info| !self.cursor.is_of(&info)) {
                    continue;
                }
                found?;
                ends_are_fresh = true;
            }
            page.caught_up = self.has_reached_ends();
            let deadline = begun
                + match (page.records.is_empty() && page.reset.is_empty(), page.caught_up) {
                    (true, true) => wait,
                    (true, false) => wait.max(FETCH_TIMEOUT),
                    (false, true) => Duration::ZERO,
                    (false, false) => FILL_TIMEOUT,
                };
            self.used_at = Instant::now();
            if full || self.used_at >= deadline {
                self.note_leader_epochs();
                return Ok(Page { cursor: self.cursor.encode(), ..page });
            }
            self.shared.refuse_if_stopping()?;
            let recheck = due.map_or(deadline, |due| deadline.min(due.into())).min(self.used_at + RECHECK);
            timeout_at(recheck, self.wake.notified()).await.ok();
        }
    }

    /// Called now and then between pages, so that what it has fetched ahead keeps nobody waiting.
    pub fn rest(&mut self) {
        let now = Instant::now().into();
        self.fetcher.serve(now);
        if self.fetcher.give_back_due(now).is_some_and(|due| due <= now) {
            self.fetcher.give_back();
        }
    }

    fn note_leader_epochs(&mut self) {
        let offsets = self.cursor.offsets.iter().enumerate();
        let epochs =
            offsets.map(|(index, &offset)| self.fetcher.leader_epoch(&self.cursor.partition(index), index, offset));
        self.cursor.leader_epochs = epochs.collect();
    }

    fn has_reached_ends(&self) -> bool {
        self.cursor.offsets.iter().zip(&self.ends).all(|(at, end)| at >= end)
    }

    async fn find_ends(&mut self) -> Result<()> {
        let ends = self.shared.topics.offsets(&self.cursor.partitions(), Position::Latest).await;
        if let Some(Err(error)) = ends.first().filter(|_| ends.iter().all(Result::is_err)) {
            return Err(error.clone());
        }
        self.ends = ends.into_iter().map(|end| end.unwrap_or(i64::MAX)).collect();
        Ok(())
    }

    /// Starts the partitions that are not being fetched yet, and starts over on a topic that was created again.
    async fn follow_topic(&mut self, page: &mut Page) -> Result<()> {
        let count = |partitions: usize| self.cursor.only.map_or(partitions, |_| 1);
        let info = match self.shared.topics.info(&self.cursor.topic).await {
            Ok(info) if self.cursor.is_of(&info) && count(info.partitions.len()) >= self.cursor.offsets.len() => info,
            Err(error) if error.reason != Reason::UnknownTopic => return Err(error),
            // The cursor may be from a gateway whose cache was fresher than this one's, and a resting reader may have
            // looked while the topic was being created again.
            _ => self.shared.topics.refresh(&self.cursor.topic).await?,
        };
        let count = count(info.partitions.len());
        info.leader(self.cursor.only.unwrap_or(0))?;
        if !self.cursor.is_of(&info) || count < self.cursor.offsets.len() {
            self.fetcher = Fetcher::new(&self.shared.topics, &self.shared.memory.prefetch, self.wake.clone());
            page.reset = (0..count).map(|index| self.cursor.partition(index).partition).collect();
            page.records.clear();
            (self.cursor.topic_id, self.cursor.offsets, self.started) = (info.id, Vec::new(), 0);
            (self.spare, self.ends, self.cursor.leader_epochs) = Default::default();
        }
        let added: Vec<_> = (self.cursor.offsets.len()..count).map(|index| self.cursor.partition(index)).collect();
        if !added.is_empty() {
            for offset in self.shared.topics.offsets(&added, Position::Earliest).await {
                self.cursor.offsets.push(offset?);
            }
        }
        for index in std::mem::replace(&mut self.started, count)..count {
            self.start(index, self.cursor.leader_epoch(index));
        }
        Ok(())
    }

    fn start(&mut self, index: usize, leader_epoch: Option<i32>) {
        let at = self.cursor.partition(index);
        self.fetcher.forget(&at);
        self.fetcher.inherit(&at, index, self.cursor.offsets[index], leader_epoch);
        self.fetcher.start(&at, self.cursor.topic_id, self.cursor.offsets[index], index);
    }

    /// Returns whether the page is full.
    async fn fill(&mut self, page: &mut Page, max_records: usize, bytes: &mut usize) -> Result<bool> {
        loop {
            if self.spare.is_empty() {
                self.fetcher
                    .poll(max_records, Instant::now().into(), |index, arrival| self.spare.push_back((index, arrival)));
            }
            let full = page.records.len() >= max_records || *bytes >= DEFAULT_BYTES;
            let fits = |(_, arrival): &mut (usize, Arrival)| !(full && matches!(arrival, Arrival::Record { .. }));
            let Some((index, arrival)) = self.spare.pop_front_if(fits) else { return Ok(full) };
            let at = self.cursor.partition(index);
            match arrival {
                Arrival::Record { offset, payload } if offset >= self.cursor.offsets[index] => {
                    self.cursor.offsets[index] = offset.saturating_add(1);
                    *bytes += payload.size();
                    page.records.push(Fetched {
                        topic: at.topic,
                        partition: at.partition,
                        offset,
                        payload,
                        decoded: Default::default(),
                    });
                }
                Arrival::End { offset } => self.cursor.offsets[index] = self.cursor.offsets[index].max(offset),
                Arrival::Truncated { offset } if offset >= self.cursor.offsets[index] => self.start(index, None),
                // The cache has heard of the new topic, and so will the next `follow_topic`.
                Arrival::Recreated => self.start(index, None),
                // What the caller has made of the records that are gone cannot be taken back in part.
                Arrival::OutOfRange | Arrival::Truncated { .. } => {
                    let partitions = [at];
                    for earliest in self.shared.topics.offsets(&partitions, Position::Earliest).await {
                        self.cursor.offsets[index] = earliest?;
                    }
                    tracing::warn!(partition = %partitions[0], "a cursor is outside the log; reading from the earliest record");
                    page.reset.push(partitions[0].partition);
                    self.ends.clear();
                    self.start(index, None);
                }
                // The records before it are answered first.
                Arrival::Unreadable(batch) if !page.records.is_empty() => {
                    self.spare.push_front((index, Arrival::Unreadable(batch)));
                    return Ok(true);
                }
                Arrival::Unreadable(batch) => return Err(Error::new(Reason::KafkaError, format!("{at}: {batch}"))),
                Arrival::Failed(error) if !error.reason.retriable() => return Err(error),
                Arrival::Record { .. } | Arrival::Failed(_) => {}
            }
        }
    }
}
