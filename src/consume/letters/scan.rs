//! Finding a group's letters in its dead-letter topic, which other groups may share.

use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::handled::Handled;
use super::progress::keeper;
use super::{Letter, LetterId, LetterSource, Selection};
use crate::consume::Group;
use crate::consume::read::{Cursor, Reader, Readers};
use crate::consume::redrive_log::MOST_LETTERS;
use crate::error::{Error, Reason, Result};
use crate::record::{GroupName, TopicName, TopicPartition};

const REST_INTERVAL: Duration = Duration::from_millis(50);

/// A group's dead-letter topic at one moment. The lists have an item for each partition.
pub struct Letters {
    pub group: Arc<Group>,
    pub topic: TopicName,
    pub topic_id: u128,
    pub in_postgres: bool,
    pub ends: Vec<i64>,
    /// With what retention has removed.
    pub handled: Vec<Handled>,
    /// Whether any of that is stored.
    pub has_progress: bool,
}

impl Letters {
    pub async fn find(source: &LetterSource) -> Result<Self> {
        let (group, shared, topic) = (&source.group, &source.group.shared, source.topic.clone());
        let (topic_id, partitions) = match shared.topics.refresh(&topic).await {
            Err(error) if error.reason == Reason::UnknownTopic && shared.topics.is_created_on_use(&topic) => (0, 0),
            info => info.map(|info| (info.id, info.partitions.len()))?,
        };
        let (ends, handled) = (vec![0; partitions], vec![Handled::default(); partitions]);
        let mut letters = Self {
            group: group.clone(),
            topic,
            topic_id,
            in_postgres: source.in_postgres,
            ends,
            handled,
            has_progress: false,
        };
        let partitions = letters.partitions();
        for (index, bounds) in shared.topics.bounds(&partitions).await.into_iter().enumerate() {
            let (earliest, latest) = bounds?;
            letters.handled[index].insert(0..earliest);
            letters.ends[index] = latest;
        }
        // A gateway whose group has never had a letter needs no right to its progress.
        if letters.ends.iter().any(|&end| end > 0) {
            let stored = shared.cluster.committed(&keeper(&group.name)?, &partitions).await?;
            letters.has_progress = stored.iter().any(Option::is_some);
            for (handled, stored) in letters.handled.iter_mut().zip(stored) {
                handled.merge(&stored.as_ref().map(Handled::decode).unwrap_or_default());
            }
        }
        // A broker that is behind only changes what is shown, since whoever takes the turn looks again.
        if letters.has_unsettled()
            && let Ok(extent) = group.state_topic.extent().await
        {
            for handled in &mut letters.handled {
                handled.follow(extent.map_or(0, |it| it.topic_id));
            }
        }
        Ok(letters)
    }

    pub fn partitions(&self) -> Vec<TopicPartition> {
        self.cursor(self.ends.clone()).partitions()
    }

    pub fn cursor(&self, offsets: Vec<i64>) -> Cursor {
        Cursor { topic: self.topic.clone(), topic_id: self.topic_id, only: None, offsets, leader_epochs: Vec::new() }
    }

    pub fn has_unsettled(&self) -> bool {
        self.handled.iter().any(Handled::has_unsettled)
    }

    pub fn waits(&self, id: LetterId) -> bool {
        !self.handled[id.partition as usize].contains(id.offset)
    }

    /// Where selected letters can wait.
    pub fn spans(&self, selection: &Selection) -> Vec<Range<i64>> {
        let span = |(partition, (handled, &end)): (i32, (&Handled, &i64))| {
            let Some(ids) = &selection.ids else { return handled.base()..end };
            let named = ids.range(LetterId { partition, offset: 0 }..LetterId { partition, offset: i64::MAX });
            let mut waiting = named.map(|id| id.offset).filter(|&offset| offset < end && !handled.contains(offset));
            waiting.next().map_or(end..end, |first| first..waiting.next_back().unwrap_or(first) + 1)
        };
        (0..).zip(self.handled.iter().zip(&self.ends)).map(span).collect()
    }
}

/// One page of a scan.
pub struct Found {
    /// In order within each partition, handled or not.
    pub letters: Vec<Letter>,
    /// The offsets of each partition that hold no other letter of the group.
    pub covered: Vec<Range<i64>>,
}

pub struct Scan {
    group: GroupName,
    readers: Arc<Readers>,
    start: Cursor,
    /// What is left to read.
    spans: Vec<Range<i64>>,
    reader: Option<Reader>,
}

impl Scan {
    pub fn new(letters: &Letters, readers: &Arc<Readers>, spans: Vec<Range<i64>>) -> Self {
        let start = |(span, &end): (&Range<i64>, _)| if span.is_empty() { end } else { span.start };
        let start = letters.cursor(spans.iter().zip(&letters.ends).map(start).collect());
        Self { group: letters.group.name.clone(), readers: readers.clone(), start, spans, reader: None }
    }

    pub async fn next(&mut self) -> Result<Option<Found>> {
        if self.spans.iter().all(Range::is_empty) {
            self.reader = None;
            return Ok(None);
        }
        let reader = match self.reader.take() {
            Some(reader) => self.reader.insert(reader),
            None => self.reader.insert(self.readers.take(self.start.clone())?),
        };
        let before = reader.cursor.offsets.clone();
        let records = reader.page(MOST_LETTERS, Duration::ZERO).await?.records;
        let Cursor { topic_id, offsets, .. } = &reader.cursor;
        if *topic_id != self.start.topic_id || offsets.len() < self.spans.len() || *offsets == before {
            return Err(Error::new(Reason::KafkaUnavailable, "the dead-letter topic cannot be read; call again"));
        }
        let advance = |(span, &offset): (&mut Range<i64>, &i64)| {
            let reached = offset.min(span.end).max(span.start);
            std::mem::replace(&mut span.start, reached)..reached
        };
        let covered: Vec<_> = self.spans.iter_mut().zip(offsets).map(advance).collect();
        let is_new = |id: LetterId| covered.get(id.partition as usize).is_some_and(|it| it.contains(&id.offset));
        let letters = records.into_iter().filter_map(|it| Letter::of(&self.group, it)).filter(|it| is_new(it.id));
        Ok(Some(Found { letters: letters.collect(), covered }))
    }

    /// Waits for `step`, while the reader gives what it has fetched ahead back to fetchers that need the room.
    pub async fn resting<T>(&mut self, step: impl Future<Output = T>) -> T {
        let mut step = pin!(step);
        loop {
            if let Ok(done) = timeout(REST_INTERVAL, &mut step).await {
                return done;
            }
            if let Some(reader) = &mut self.reader {
                reader.rest();
            }
        }
    }
}
