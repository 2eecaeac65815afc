//! The I/O of a member's redrives, in the state topic and the dead-letter topic.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::{Mutex, MutexGuard};

use crate::consume::machine::{FoundRedrives, RedriveRequest, RedriveResponse};
use crate::consume::read::{self, Cursor};
use crate::consume::redrive_log::{RedriveLog, RedriveRecord};
use crate::consume::state_topic::{Key, Reader};
use crate::consume::{Group, Letter, dead_letter};
use crate::error::{Error, Reason, Result};
use crate::ledger::{Assignment, REDRIVE_WINDOW, Redrive, RedriveCursor};
use crate::record::{Fetched, Payload, TopicPartition};

/// Beyond this many offsets, a new reader is quicker than reading on.
const LONGEST_GAP: i64 = 2_000;
/// The state topic's records can be large.
const LONGEST_STATE_GAP: i64 = 200;
const PAGE_RECORDS: usize = 500;

/// Each renewal interrupts a redrive that another gateway is making, so one serves many reports.
const RENEWAL_DELAY: Duration = Duration::from_secs(5);

type Unread = (Assignment, TopicPartition, Redrive);
type Records = Vec<(Assignment, Redrive, Option<Payload>)>;

pub struct Redrives {
    group: Arc<Group>,
    log: Mutex<RedriveLog>,
    renewal_waits: Arc<AtomicBool>,
}

impl Redrives {
    pub fn new(group: &Arc<Group>) -> Self {
        Self { group: group.clone(), log: Mutex::default(), renewal_waits: Arc::default() }
    }

    pub async fn answer(&self, request: RedriveRequest) -> RedriveResponse {
        match request {
            RedriveRequest::Find(wanted) => RedriveResponse::Found(self.find(wanted).await),
            RedriveRequest::Report(reports) => RedriveResponse::Reported(self.report(reports).await),
            RedriveRequest::Read { mut letters, mut max_bytes } => {
                let source = |(_, _, it): &Unread| (it.topic.id, it.topic.name.clone(), it.place.partition);
                letters.sort_by_key(|letter| (source(letter), letter.2.place.offset));
                let (mut records, mut failure) = (Vec::new(), None);
                for run in letters.chunk_by(|a, b| source(a) == source(b)) {
                    if let Err(error) = self.read(run, &mut max_bytes, &mut records).await {
                        let detail = format!("the dead-letter topic {} cannot be read: {error}", run[0].2.topic.name);
                        failure = Some(Error { detail, ..error });
                    }
                }
                RedriveResponse::Read { records, failure }
            }
        }
    }

    /// A broker that is behind may deny that there is a state topic, so only one with another id counts as new.
    async fn caught_up(&self) -> Result<MutexGuard<'_, RedriveLog>> {
        let (topic, mut log) = (&self.group.state_topic, self.log.lock().await);
        topic.open().await?;
        log.catch_up(topic, |_, _| {}).await.map_err(|error| topic.explain(error))?;
        if log.position() == 0 {
            return Err(topic.explain(Error::new(Reason::UnknownTopic, "")));
        }
        Ok(log)
    }

    async fn find(
        &self,
        wanted: Vec<(Assignment, TopicPartition, Option<RedriveCursor>)>,
    ) -> Result<Vec<FoundRedrives>> {
        let (topic, log) = (&self.group.state_topic, self.caught_up().await?);
        let (topic_id, mut found) = (log.topic_id(), Vec::new());
        // Which of `wanted` each record has letters of.
        let mut listings = BTreeMap::<i64, Vec<usize>>::new();
        for (index, (assignment, at, cursor)) in wanted.iter().enumerate() {
            if cursor.is_some_and(|it| it.topic_id != topic_id) {
                tracing::warn!(partition = %at, "the state topic was deleted during a redrive, whose letters wait again");
            }
            let offset = cursor.filter(|it| it.topic_id == topic_id).map_or(0, |it| it.offset).max(log.settled_to(at));
            for listed_at in log.unsettled(at, offset).take(REDRIVE_WINDOW) {
                listings.entry(listed_at).or_default().push(index);
            }
            let cursor = RedriveCursor { topic_id, offset };
            found.push(FoundRedrives { assignment: *assignment, redrives: Vec::new(), cursor, is_last: false });
        }
        let mut reader: Option<Reader> = None;
        for (listed_at, mut indexes) in listings {
            indexes.retain(|&index| found[index].redrives.len() < REDRIVE_WINDOW);
            if indexes.is_empty() {
                continue;
            }
            reader.take_if(|it| !(0..=LONGEST_STATE_GAP).contains(&(listed_at - it.position())));
            let record = read_record(reader.get_or_insert_with(|| Reader::at(topic, topic_id, listed_at)), listed_at);
            let record = record.await.map_err(|error| topic.explain(error))?;
            for index in indexes {
                found[index].cursor.offset = listed_at + 1;
                let Some(record) = &record else { continue };
                let redrive = |&place| Redrive { listed_at, topic: record.topic.clone(), place };
                found[index].redrives.extend(record.letters_of(&wanted[index].1).iter().map(redrive));
            }
        }
        for (found, (_, at, _)) in found.iter_mut().zip(&wanted) {
            // Without letters the ledger keeps no cursor, and would be given the same removed records again.
            found.is_last = found.redrives.is_empty() || log.unsettled(at, found.cursor.offset).next().is_none();
        }
        Ok(found)
    }

    async fn report(
        &self,
        reports: Vec<(Assignment, TopicPartition, RedriveCursor)>,
    ) -> Result<Vec<(Assignment, RedriveCursor)>> {
        let (topic, log) = (&self.group.state_topic, self.caught_up().await?);
        let mut entries = Vec::new();
        for (_, at, cursor) in reports.iter().filter(|(.., cursor)| cursor.topic_id == log.topic_id()) {
            // The offset is in the key, so that a report which lands late replaces no further one.
            let key = |to| Key::Redriven { at: at.clone(), to };
            entries.push((key(cursor.offset), Some(Bytes::new())));
            entries.extend(log.reports_below(at, cursor.offset).into_iter().map(|to| (key(to), None)));
        }
        if !entries.is_empty() {
            topic.write(entries).await?;
            self.renew_progress();
        }
        Ok(reports.into_iter().map(|(assignment, _, cursor)| (assignment, cursor)).collect())
    }

    /// Until the progress has the reports, their letters would wait again if the state topic were deleted.
    fn renew_progress(&self) {
        if !self.renewal_waits.swap(true, Ordering::AcqRel) {
            let (group, waits) = (self.group.clone(), self.renewal_waits.clone());
            drop(self.group.shared.runtime.spawn(async move {
                tokio::time::sleep(RENEWAL_DELAY).await;
                waits.store(false, Ordering::Release);
                group.renew_redrive_progress().await
            }));
        }
    }

    /// `letters` are of one partition, in order.
    async fn read(&self, mut letters: &[Unread], room_bytes: &mut usize, records: &mut Records) -> Result<()> {
        let mut reader: Option<read::Reader> = None;
        while let Some((_, _, Redrive { topic, place, .. })) = letters.first().filter(|_| *room_bytes > 0) {
            reader.take_if(|it| place.offset - it.cursor.offsets[0] > LONGEST_GAP);
            let reader = reader.get_or_insert_with(|| {
                let (only, offsets, leader_epochs) = (Some(place.partition), vec![place.offset], Vec::new());
                let cursor = Cursor { topic: topic.name.clone(), topic_id: topic.id, only, offsets, leader_epochs };
                read::Reader::new(&self.group.shared, cursor, None)
            });
            let before = reader.cursor.offsets[0];
            let page = reader.page(PAGE_RECORDS, Duration::ZERO).await?.records;
            let is_recreated = reader.cursor.topic_id != topic.id;
            if !is_recreated && reader.cursor.offsets[0] <= before {
                let detail = format!("no broker serves offset {before} of its partition {}", place.partition);
                return Err(Error::new(Reason::KafkaUnavailable, detail));
            }
            while let Some(((assignment, at, redrive), rest)) = letters.split_first().filter(|_| *room_bytes > 0)
                && (is_recreated || redrive.place.offset < reader.cursor.offsets[0])
            {
                let index = page.binary_search_by_key(&redrive.place.offset, |it| it.offset).ok();
                let letter = index.filter(|_| !is_recreated).map(|index| page[index].clone());
                let payload = letter.and_then(|letter| self.record_of(letter, at, redrive));
                *room_bytes = room_bytes.saturating_sub(payload.as_ref().map_or(0, Payload::size));
                records.push((*assignment, redrive.clone(), payload));
                letters = rest;
            }
        }
        Ok(())
    }

    /// `None` unless it is the letter that was redriven, which an election can have replaced.
    fn record_of(&self, letter: Fetched, at: &TopicPartition, redrive: &Redrive) -> Option<Payload> {
        let (name, origin) = (&self.group.name, (at.clone(), redrive.place.origin_offset));
        let letter = Letter::of(name, letter).filter(|it| it.origin.as_ref() == Some(&origin))?;
        Some(dead_letter::redelivery_of(&letter.payload, name, &at.topic))
    }
}

/// `None` where someone has removed it.
async fn read_record(reader: &mut Reader, offset: i64) -> Result<Option<RedriveRecord>> {
    while let Some(entry) = reader.next_before(offset + 1).await? {
        if entry.offset == offset {
            return Ok(entry.value.and_then(|value| RedriveRecord::decode(&value)));
        }
    }
    Ok(None)
}
