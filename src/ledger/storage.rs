//! Which form a partition's checkpoint takes, and how many records that lets it admit.
//!
//! Acks are never cut, so records are admitted only as far as theirs would fit. A failure cannot be foreseen like that.
//! Where its due time has no room, the next owner waits longer instead; and where format 2 has no room for a long
//! wait, the partition takes in no more until it can be stored.

use std::time::Duration;

use super::checkpoint::{Encoded, History, MAX_RECORDS, Progress, chars_for_acks, field_bytes};
use super::partition::{Partition, Phase};
use super::progress::has_history;
use super::slot::Failures;
use super::{Assignment, Ledger, Saved, Time};
use crate::config::OffsetStore;
use crate::record::Checkpoint;

/// A shorter wait that is not stored stops no partition. It covers the default backoff.
pub(super) const UNSTORED_TOLERANCE: Duration = Duration::from_secs(60);

/// Without their keys, a new owner reads the unsettled records before any other. Beyond this many evicted ones, over
/// this many offsets, that takes long enough to be worth a snapshot.
const SCATTERED_RECORDS: usize = 256;
const SCATTERED_SPAN: i64 = 100_000;

/// A checkpoint's rounding of a due time.
const ROUNDING: Duration = Duration::from_millis(3);

/// The most that the group may use, in rising order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Storage {
    /// A member may know only format 1, so its attempt counts come before due times.
    #[default]
    Format1,
    /// Format 2, within the commit's metadata.
    Metadata,
    /// A checkpoint may spill to the group's state topic.
    StateTopic,
}

#[derive(Default)]
pub(super) struct Storing {
    allowed: Storage,
    /// Whether `allowed` is the group's word, rather than what earlier owners went by.
    is_known: bool,
    /// Whether acks may have outgrown the metadata, since the state topic was allowed or read at some time.
    has_spilled: bool,
    wanted: Storage,
}

impl Storing {
    pub fn want(&mut self, storage: Storage) {
        self.wanted = self.wanted.max(storage);
    }
}

impl Ledger {
    /// Call it whenever the group's members have been looked at, changed or not. Until the first call the ledger writes
    /// the forms that it has read.
    pub fn handle_storage(&mut self, storage: Storage, now: Time) {
        let storage = storage.min(self.most_storage());
        let before = std::mem::replace(&mut self.storing.allowed, storage);
        self.storing.is_known = true;
        self.storing.has_spilled |= storage == Storage::StateTopic;
        if storage != before {
            self.redrive_news = true;
            for partition in self.partitions.values_mut().filter(|it| it.needs > storage.min(before)) {
                self.commits.touch(partition);
                self.commits.hurry();
            }
            self.follow_up(now);
        }
    }

    /// The least that would hold all that the ledger has.
    pub fn wants_storage(&self) -> Storage {
        // With a schedule, even a first failure just before a drain must find format 2 ready.
        let least = if self.config.backoff.steps().is_some() { Storage::Metadata } else { Storage::Format1 };
        self.storing.wanted.max(least).min(self.most_storage())
    }

    pub(super) fn may_spill(&self) -> bool {
        self.storing.allowed == Storage::StateTopic
    }

    /// Whether too little storage leaves a long wait inexact, or stops a partition behind records that wait. A mere
    /// backlog can fill a checkpoint too, and clears by itself.
    pub fn is_confined(&self) -> bool {
        self.partitions.values().any(|it| {
            let waits = it.needs > Storage::Format1 || !it.scheduled.is_empty() || !it.evicted.scheduled.is_empty();
            it.unstored_until.is_some() || it.has_outgrown && it.phase == Phase::Active && waits
        })
    }

    /// An old member keeps to no wait, however few there are, so a pause would only stop every other key.
    pub(super) fn pauses_for_long_wait(&self, partition: &Partition) -> bool {
        partition.unstored_until.is_some() && self.storing.allowed > Storage::Format1
    }

    /// Under PostgreSQL a partition is one queue, so nothing is acked far above its row.
    fn most_storage(&self) -> Storage {
        if self.config.offsets == OffsetStore::Postgres { Storage::Metadata } else { Storage::StateTopic }
    }

    /// The partition has started from a checkpoint that took this much.
    pub(super) fn inherit_storage(&mut self, assignment: Assignment, storage: Storage) {
        let (storing, partition) = (&mut self.storing, &mut self.partitions[assignment]);
        partition.needs = storage;
        storing.want(if partition.redrives.is_empty() { storage } else { Storage::StateTopic });
        storing.has_spilled |= storage == Storage::StateTopic;
        if !storing.is_known {
            storing.allowed = storing.allowed.max(storage);
        } else if storage > storing.allowed {
            self.commits.touch(partition);
        }
    }

    /// Whether every way of settling the window with this offset in it could still be stored, `slack` times over.
    pub(super) fn checkpoint_has_room(&self, partition: &Partition, offset: i64, slack: usize) -> bool {
        // Below `high` the window is part of an inherited one, which fitted.
        offset < partition.high
            || !self.pauses_for_long_wait(partition)
                && match self.storing.allowed {
                    Storage::StateTopic => (partition.records + partition.evicted.len()) * slack < MAX_RECORDS,
                    _ => partition.acks_would_fit(&self.slots, offset, slack, self.metadata_limit.accepted_chars),
                }
    }

    /// The partition's checkpoint has no room for its next record.
    pub(super) fn outgrow(&mut self, assignment: Assignment) {
        let (partition, max_chars) = (&self.partitions[assignment], self.metadata_limit.unrefused_chars);
        if self.pauses_for_long_wait(partition) {
            return;
        }
        // Otherwise no answer would help, and a snapshot could not even ask.
        let could_fit = partition.acks_would_fit(&self.slots, partition.frontier(), 1, max_chars);
        if could_fit {
            self.probe_metadata_limit(assignment);
        }
        if !(could_fit && self.metadata_limit.is_probing()) {
            self.partitions[assignment].has_outgrown = true;
            self.storing.want(Storage::StateTopic);
        }
    }

    /// After every partition that had changed has been saved.
    pub(super) fn recount_storage(&mut self) {
        let needs = |it: &Partition| {
            if (it.has_outgrown || !it.redrives.is_empty()) && it.phase == Phase::Active {
                Storage::StateTopic
            } else {
                it.needs
            }
        };
        self.storing.wanted = self.partitions.values().map(needs).max().unwrap_or_default();
    }

    /// Builds the partition's checkpoint. Returns too whether it is padded, which a snapshot never is.
    pub(super) fn save(&mut self, assignment: Assignment, pad: bool, now: Time) -> (Saved, bool) {
        let (partition, max_chars) = (&self.partitions[assignment], self.metadata_limit.unrefused_chars);
        let (at, (needs, inline)) = (partition.at.clone(), self.encode(partition, max_chars, now));
        let is_padded = pad && inline.is_some();
        let (checkpoint, snapshot, high, unstored_until) = match inline {
            Some((progress, mut encoded)) => {
                let latest = encoded.overflow.map_or(now, |overflow| self.clock.time_of(overflow.until_ms));
                let unstored_until = latest.checked_sub(UNSTORED_TOLERANCE).filter(|&until| until > now);
                if pad {
                    encoded.pad(max_chars);
                }
                (encoded.seal(&at), None, progress.high, unstored_until)
            }
            None => {
                let (base, high, snapshot) = self.snapshot(partition, now);
                (self.acks_beside_snapshot(partition, base, now), Some(snapshot), high, None)
            }
        };
        let partition = &mut self.partitions[assignment];
        (partition.needs, partition.unstored_until, partition.dirty) = (needs, unstored_until, false);
        (Saved { at, checkpoint, snapshot, high, rewound: std::mem::take(&mut partition.rewound) }, is_padded)
    }

    /// The commit for a snapshot at that offset. It repeats the acks if they fit, since 0.1.0 may be the next owner.
    fn acks_beside_snapshot(&self, partition: &Partition, base: i64, now: Time) -> Checkpoint {
        let max_chars = self.metadata_limit.unrefused_chars;
        let room = field_bytes(max_chars);
        let mut listed = partition.evicted.iter().filter(|entry| entry.offset < partition.high);
        if partition.high - base > room as i64 * 8 && listed.nth(room).is_some() {
            return base.into();
        }
        // The attempts of many records would not fit anyway.
        let is_large = partition.records + partition.evicted.len() > room;
        let below = if is_large { base.saturating_add(room as i64) } else { i64::MAX };
        let progress = self.progress_with_histories(partition, below, now);
        assert_eq!(progress.base, base);
        progress.before_pointer(max_chars).map_or(base.into(), |acks| acks.seal(&partition.at))
    }

    /// What would hold the partition whole, and its checkpoint for the metadata unless it is to spill.
    fn encode(&self, partition: &Partition, max_chars: usize, now: Time) -> (Storage, Option<(Progress, Encoded)>) {
        let Storing { allowed, has_spilled, .. } = self.storing;
        let may_spill = allowed == Storage::StateTopic;
        // A count is enough to spare a large partition the sorting.
        let (mut listed, mut histories, room) = (0, 0, field_bytes(max_chars));
        let is_hopeless = partition.evicted.iter().any(|entry| {
            listed += usize::from(entry.offset < partition.high);
            histories += usize::from(has_history(entry, now));
            has_spilled && listed > room * 8 || may_spill && histories > room / 4
        });
        if is_hopeless {
            return (Storage::StateTopic, None);
        }
        let progress = self.progress(partition, now);
        if has_spilled && !progress.fits(chars_for_acks(progress.base, progress.high - progress.base, max_chars)) {
            return (Storage::StateTopic, None);
        }
        let format1 = progress.format1(max_chars, |history| self.is_implied(history, now));
        let format2 = if format1.is_whole { None } else { progress.format2(max_chars) };
        if format2.is_none() && partition.redrives.has_begun && allowed >= Storage::Metadata {
            return (Storage::StateTopic, None);
        }
        let is_scattered = partition.evicted.len() > SCATTERED_RECORDS
            && progress.high - progress.base > SCATTERED_SPAN
            && !(format1.is_whole && partition.evicted.scheduled.is_empty());
        let needs = match &format2 {
            _ if is_scattered => Storage::StateTopic,
            _ if format1.is_whole => Storage::Format1,
            Some(format2) if format2.is_whole => Storage::Metadata,
            _ => Storage::StateTopic,
        };
        let encoded = match format2 {
            Some(format2) if allowed >= Storage::Metadata => format2,
            // An old member counts on from the attempts that it finds, and keeps redrives, but reads no due time.
            Some(mut format2) if format2.has_attempts || progress.redrives.is_some() => {
                format2.overflow = format1.overflow;
                format2
            }
            _ => format1,
        };
        (needs, Some((progress, encoded)).filter(|_| !may_spill || needs < Storage::StateTopic))
    }

    /// What a record waits for after it is read from format 1. One that was only abandoned is not to blame.
    pub(super) fn implied_backoff(&self, failures: Failures) -> Duration {
        if failures.counted_attempts > 0 { self.config.backoff.after(failures.attempts) } else { Duration::ZERO }
    }

    /// Whether the next owner waits at least this long anyway, by starting the record's backoff again.
    fn is_implied(&self, history: &History, now: Time) -> bool {
        let backoff = self.implied_backoff(history.failures);
        history.due_ms.is_none_or(|due_ms| self.clock.time_of(due_ms) <= now + backoff + ROUNDING)
    }
}
