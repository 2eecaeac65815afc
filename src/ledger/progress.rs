//! What a partition's records amount to for a checkpoint, and what a checkpoint makes of a new partition.

use super::checkpoint::{Format, History, Overflow, Progress};
use super::commit::Spilled;
use super::evicted::{Entry, Evicted, NO_KEY};
use super::partition::Partition;
use super::schedule::whole_ms;
use super::slot::{Slot, State, Wait};
use super::{Ledger, Storage, Time};
use crate::record::{Checkpoint, TopicPartition};

/// Where a partition starts.
#[derive(Default)]
pub(super) struct Start {
    pub progress: Progress,
    /// The unsettled records below those of `progress`.
    pub evicted: Evicted,
    /// What the checkpoint took.
    pub storage: Storage,
}

impl From<Progress> for Start {
    fn from(progress: Progress) -> Self {
        Self { progress, ..Self::default() }
    }
}

/// Records of the transaction being committed count as settled.
fn is_committing(slot: &Slot) -> bool {
    slot.state == State::Transacting { committing: true }
}

impl Ledger {
    fn blank_progress(&self, partition: &Partition, high: i64) -> Progress {
        let redrives = self.stored_redrives(partition);
        Progress { high, redrives, has_transacted: self.has_transacted, ..Progress::default() }
    }

    /// One view for the offset and its metadata.
    pub(super) fn progress(&self, partition: &Partition, now: Time) -> Progress {
        self.progress_with_histories(partition, i64::MAX, now)
    }

    /// Leaves out the histories of records from `below` on.
    pub(super) fn progress_with_histories(&self, partition: &Partition, below: i64, now: Time) -> Progress {
        let mut progress = self.blank_progress(partition, partition.high);
        for (_, slot) in partition.unsettled.iter(&self.slots).filter(|(_, slot)| !slot.redriven) {
            if is_committing(slot) {
                progress.high = progress.high.max(slot.offset + 1);
                continue;
            }
            progress.unsettled.push(slot.offset);
            if slot.offset < below && (slot.failures.attempts > 0 || matches!(slot.state, State::BackingOff { .. })) {
                progress.histories.push((slot.offset, self.history_of_slot(slot)));
            }
        }
        let mut lowest = progress.unsettled.first().copied();
        for entry in partition.evicted.iter() {
            lowest = Some(lowest.map_or(entry.offset, |lowest| lowest.min(entry.offset)));
            progress.unsettled.extend(Some(entry.offset).filter(|&offset| offset < progress.high));
            if entry.offset < below && has_history(entry, now) {
                progress.histories.push((entry.offset, self.history_of_entry(partition, entry, now)));
            }
        }
        if !partition.evicted.is_empty() {
            progress.unsettled.sort_unstable();
            progress.unsettled.dedup();
            progress.histories.sort_by_key(|&(offset, _)| offset);
            progress.histories.dedup_by_key(|&mut (offset, _)| offset);
        }
        partition.complete(progress, lowest)
    }

    /// The same with each record's key. Returns its base and its high too.
    ///
    /// Records that stay as they are must keep their bytes, so that a delta leaves them out. So the evicted ones come
    /// first, where passing failures do not renumber their reasons; and times by the wall clock are kept apart from
    /// those by the ledger's, since the two drift.
    pub(super) fn snapshot(&self, partition: &Partition, now: Time) -> (i64, i64, Spilled) {
        let slots = || partition.unsettled.iter(&self.slots).map(|(_, slot)| slot).filter(|slot| !slot.redriven);
        // Records of one key share its eight bytes when they follow each other.
        let mut resident: Vec<&Slot> = slots().filter(|slot| !is_committing(slot)).collect();
        resident.sort_unstable_by_key(|it| (matches!(it.state, State::Scheduled { .. }), it.order_key, it.offset));
        let (mut lowest, mut high) = (None::<i64>, partition.high);
        for offset in resident.iter().map(|slot| slot.offset).chain(partition.evicted.iter().map(|it| it.offset)) {
            (lowest, high) = (Some(lowest.map_or(offset, |lowest| lowest.min(offset))), high.max(offset + 1));
        }
        let high = slots().last().map_or(high, |tail| high.max(tail.offset + 1));
        let progress = partition.complete(self.blank_progress(partition, high), lowest);
        let resident = resident.iter().map(|it| (it.offset, it.order_key.unwrap_or(NO_KEY), self.history_of_slot(it)));
        let evicted = partition.evicted.iter().map(|it| (it.offset, it.key, self.history_of_entry(partition, it, now)));
        let inherited = progress.histories.iter().filter_map(Overflow::of).chain(progress.overflow);
        let mut overflow = inherited.reduce(Overflow::widen);
        let records = evicted.chain(resident).map(|(offset, key, history)| {
            // A scheduled record has its time in its header.
            if let Some(until_ms) = history.due_ms.filter(|_| history.wait != Wait::Scheduled) {
                let own = Overflow { to: offset + 1, until_ms };
                overflow = Some(overflow.map_or(own, |earlier| earlier.widen(own)));
            }
            (offset, key, history)
        });
        let bytes = progress.snapshot(&partition.at, self.config.ordering(), records);
        (progress.base, progress.high, Spilled { bytes, overflow })
    }

    pub(super) fn history_of_slot(&self, slot: &Slot) -> History {
        let (wait, due_ms) = match slot.state {
            State::Scheduled { due_ms } => (Wait::Scheduled, Some(due_ms)),
            State::BackingOff { until } => (slot.wait, Some(self.clock.due_ms(until))),
            _ => (slot.wait, None),
        };
        History { failures: slot.failures, due_ms, wait, reason: slot.last_reason.clone() }
    }

    fn history_of_entry(&self, partition: &Partition, entry: &Entry, now: Time) -> History {
        let due_ms = match entry.wait {
            Wait::Scheduled => Some(entry.due_ms as i64),
            _ => (entry.due_ms > 0 && entry.due() > now).then(|| self.clock.due_ms(entry.due())),
        };
        History { failures: entry.failures(), due_ms, wait: entry.wait, reason: partition.evicted.reason(entry) }
    }

    /// What cannot be read is ignored, which at worst repeats finished work.
    pub(super) fn read_start(
        &self,
        at: &TopicPartition,
        checkpoint: &Checkpoint,
        snapshot: Option<&[u8]>,
        now: Time,
    ) -> Start {
        let start = match snapshot {
            Some(snapshot) => self.read_snapshot(at, checkpoint.offset, snapshot, now),
            None => Progress::decode(at, checkpoint).map(|(progress, format)| match format {
                Format::One => self.with_full_backoffs(progress, now).into(),
                Format::Two => Start { storage: Storage::Metadata, ..progress.into() },
            }),
        };
        start.unwrap_or_else(|| Progress::at(checkpoint.offset).into())
    }

    /// Format 1 does not say when a record failed, so it waits as if that were now.
    fn with_full_backoffs(&self, mut progress: Progress, now: Time) -> Progress {
        for (offset, history) in &mut progress.histories {
            let attempts = history.failures.attempts;
            let overflow_ms = progress.overflow.filter(|it| *offset < it.to).map(|it| it.until_ms);
            let backoff = Some(self.implied_backoff(history.failures)).filter(|backoff| !backoff.is_zero());
            history.due_ms = overflow_ms.max(backoff.map(|backoff| self.clock.due_ms(now + backoff)));
            history.wait = self.wait_after(attempts);
        }
        progress
    }

    fn read_snapshot(&self, at: &TopicPartition, base: i64, snapshot: &[u8], now: Time) -> Option<Start> {
        let mut evicted = Evicted::default();
        let progress = Progress::read_snapshot(at, base, snapshot, self.config.ordering(), |offset, key, history| {
            let due = self.clock.time_of(history.due_ms.unwrap_or(0));
            let (due_ms, since) = match history.wait {
                Wait::Scheduled => (history.due_ms.unwrap_or(0) as u64, now),
                Wait::Planned => (whole_ms(due), now.max(due)),
                Wait::Unplanned => (whole_ms(due), now),
            };
            let acks_before = self.guard.acks as u32;
            let entry = Entry::new(offset, key, history.failures, since);
            evicted.insert(Entry { due_ms, wait: history.wait, acks_before, ..entry }, history.reason);
        })?;
        Some(Start { progress, evicted, storage: Storage::StateTopic })
    }
}

pub(super) fn has_history(entry: &Entry, now: Time) -> bool {
    entry.wait != Wait::Scheduled && (entry.attempts > 0 || entry.due_ms > 0 && entry.due() > now)
}
