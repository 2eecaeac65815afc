//! An instance that chose its own partitions. It joins no group: it keeps a cursor of `read` for each, and commits
//! plain offsets under the group's name.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Offsets, PollSize};
use crate::config::OffsetStore;
use crate::consume::read::{Cursor, Readers};
use crate::consume::topic_id_tag::TopicIdTag;
use crate::consume::{Consumers, Read, Shared};
use crate::error::{Error, Reason, Result};
use crate::kafka::Backoff;
use crate::record::{Checkpoint, Fetched, GroupName, Position, TopicPartition};

/// Between looks at partitions that had nothing. There are too few readers for every idle instance to wait in one.
const LOOK_BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_millis(500) };

pub struct Assigned {
    shared: Arc<Shared>,
    readers: Arc<Readers>,
    group: GroupName,
    places: BTreeMap<TopicPartition, Place>,
    /// The partition that was read last, with the offsets that it gave.
    last_poll: Option<(TopicPartition, Vec<i64>)>,
    idle: Option<Idle>,
}

/// It lasts from one poll to the next, so that a caller's polls add no looks.
#[derive(Clone, Copy)]
struct Idle {
    empty_looks: u32,
    look_at: Instant,
}

#[derive(Clone)]
struct Place {
    cursor: Cursor,
    /// Where it stood at its last commit. One that has not moved since is left out of the next.
    committed: Option<i64>,
}

impl Place {
    fn offset(&self) -> i64 {
        self.cursor.offsets[0]
    }

    fn move_to(&mut self, offset: i64) {
        (self.cursor.offsets[0], self.cursor.leader_epochs) = (offset, Vec::new());
    }
}

impl Assigned {
    pub fn new(consumers: &Consumers, group: &GroupName) -> Result<Self> {
        let (shared, readers) = (consumers.shared.clone(), consumers.readers.clone());
        if shared.config.group(group).offsets == OffsetStore::Postgres {
            let detail = "the group keeps its offsets in PostgreSQL, where only its members commit; subscribe instead";
            return Err(Error::new(Reason::Unsupported, detail));
        }
        Ok(Self { shared, readers, group: group.clone(), places: BTreeMap::new(), last_poll: None, idle: None })
    }

    pub fn partitions(&self) -> Vec<TopicPartition> {
        self.places.keys().cloned().collect()
    }

    /// A partition that it has already keeps its place. Another begins at the group's commit, or else at `start`.
    pub async fn assign(&mut self, partitions: &[TopicPartition], start: Option<Position>) -> Result<()> {
        let start = start.unwrap_or(self.shared.config.group(&self.group).start);
        let mut ids = Vec::new();
        for at in partitions {
            ids.push(self.topic_id(at).await?);
        }
        let stored = self.shared.cluster.committed(&self.group, partitions).await?;
        let starts = self.shared.topics.offsets(partitions, start).await;
        let mut places = BTreeMap::new();
        for (((at, topic_id), mut stored), start) in partitions.iter().zip(ids).zip(stored).zip(starts) {
            let tags = stored.as_mut().and_then(TopicIdTag::take_off).zip(self.tag(topic_id));
            let is_void = tags.is_some_and(|(stored, current)| stored.is_of_predecessor(current));
            let committed = stored.map(|it| if is_void { 0 } else { it.offset });
            let (topic, offsets) = (at.topic.clone(), vec![committed.map_or(start, Ok)?]);
            let cursor = Cursor { topic, topic_id, only: Some(at.partition), offsets, leader_epochs: Vec::new() };
            places.insert(at.clone(), self.places.get(at).cloned().unwrap_or(Place { cursor, committed }));
        }
        self.last_poll.take_if(|(at, _)| !places.contains_key(at));
        (self.places, self.idle) = (places, None);
        Ok(())
    }

    async fn topic_id(&self, at: &TopicPartition) -> Result<u128> {
        let info = self.shared.topics.ensure(&at.topic).await?;
        info.leader(at.partition).map(|_| info.id)
    }

    fn tag(&self, topic_id: u128) -> Option<TopicIdTag> {
        TopicIdTag::new(self.shared.cluster.id().as_deref(), topic_id)
    }

    /// Records of one partition. Those that have any take turns.
    pub async fn poll(&mut self, size: PollSize) -> Result<Vec<Fetched>> {
        let (deadline, mut partitions) = (Instant::now() + size.wait, self.partitions());
        if let Some((last, offsets)) = &mut self.last_poll {
            offsets.clear();
            let served = partitions.partition_point(|at| at <= last);
            partitions.rotate_left(served);
        }
        // A poll that is too short for the next look has one of its own.
        if let Some(Idle { look_at, .. }) = self.idle.filter(|idle| idle.look_at <= deadline) {
            sleep_until(look_at).await;
        }
        loop {
            let (ends, mut failure) = (self.shared.topics.offsets(&partitions, Position::Latest).await, None);
            for (at, end) in partitions.iter().zip(ends) {
                let records = match end {
                    Ok(end) if end == self.places[at].offset() => continue,
                    Ok(_) => self.read(at, PollSize { wait: Duration::ZERO, ..size }).await,
                    Err(error) => Err(error),
                };
                match records {
                    Ok(records) if records.is_empty() => {}
                    Ok(records) => {
                        self.idle = None;
                        return Ok(records);
                    }
                    Err(error) => failure = Some(error),
                }
            }
            let empty_looks = self.idle.map_or(1, |idle| idle.empty_looks.saturating_add(1));
            let look_at = Instant::now() + LOOK_BACKOFF.after(empty_looks);
            self.idle = Some(Idle { empty_looks, look_at });
            sleep_until(deadline.min(look_at)).await;
            if deadline < look_at {
                return failure.map_or(Ok(Vec::new()), Err);
            }
        }
    }

    async fn read(&mut self, at: &TopicPartition, size: PollSize) -> Result<Vec<Fetched>> {
        let place = self.places.get_mut(at).expect("only assigned partitions are read");
        let (cursor, max_records, wait) = (Some(place.cursor.encode()), Some(size.max_records), Some(size.wait));
        let page = self.readers.read(&at.topic, Read { cursor, max_records, wait, ..Read::default() }).await?;
        place.cursor = Cursor::decode(&at.topic, &page.cursor)?;
        self.last_poll = Some((at.clone(), page.records.iter().map(|record| record.offset).collect()));
        Ok(page.records)
    }

    /// Goes back to that record of the last poll.
    pub fn take_back(&mut self, first: usize) {
        if let Some((at, offsets)) = &mut self.last_poll
            && let Some((place, &offset)) = self.places.get_mut(at).zip(offsets.get(first))
        {
            place.move_to(offset);
            offsets.truncate(first);
        }
    }

    /// For partitions that it has. Nothing is committed.
    pub fn seek(&mut self, offsets: &Offsets) {
        self.last_poll.take_if(|(at, _)| offsets.contains_key(at));
        self.idle = None;
        for (at, &offset) in offsets {
            self.places.get_mut(at).expect("only assigned partitions are moved").move_to(offset);
        }
    }

    /// Stores those offsets, or else the places that have moved.
    pub async fn commit(&mut self, offsets: Option<&Offsets>) -> Result<()> {
        let moved = self.places.iter().filter(|(_, place)| place.committed != Some(place.offset()));
        let offsets = offsets.cloned().unwrap_or_else(|| moved.map(|(at, it)| (at.clone(), it.offset())).collect());
        if offsets.is_empty() {
            return Ok(());
        }
        self.refuse_overwriting(&offsets).await?;
        let mut checkpoints = BTreeMap::new();
        for (at, &offset) in &offsets {
            let topic_id = match self.places.get(at) {
                Some(place) => place.cursor.topic_id,
                None => self.topic_id(at).await?,
            };
            let checkpoint = checkpoints.entry(at.clone()).or_insert(Checkpoint::from(offset));
            if let Some(tag) = self.tag(topic_id) {
                tag.put_on(checkpoint);
            }
        }
        self.shared.cluster.commit_unjoined(&self.group, checkpoints).await?;
        for (at, offset) in offsets {
            if let Some(place) = self.places.get_mut(&at) {
                place.committed = Some(offset);
            }
        }
        Ok(())
    }

    /// A plain offset would erase what the group's members have stored beside theirs.
    async fn refuse_overwriting(&self, offsets: &Offsets) -> Result<()> {
        let partitions: Vec<_> = offsets.keys().cloned().collect();
        let stored = self.shared.cluster.committed(&self.group, &partitions).await?;
        let has_more =
            |stored: &Option<Checkpoint>| stored.as_ref().is_some_and(|it| it.metadata.starts_with("postern"));
        let Some((at, _)) = partitions.iter().zip(&stored).find(|(_, stored)| has_more(stored)) else { return Ok(()) };
        let detail =
            format!("the group's members have stored acks or retries for {at}; subscribe, or use another group");
        Err(Error::new(Reason::GroupActive, detail))
    }
}
