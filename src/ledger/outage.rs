//! The outage guard: it keeps a receiver that fails everything from emptying its topic into the dead-letter topic.
//!
//! Only a success tells a bad record from an outage, so the guard must never keep out the record that would succeed.
//! What it holds back is delivered after everything else, and is given up when it is in the way of fresh records.

use std::collections::VecDeque;

use super::slot::{Slot, SlotId};
use super::{Ledger, RecordId, Time};

#[derive(Default)]
pub(super) struct Guard {
    pub acks: u64,
    /// Records given up since the last ack, with no success to show that the fault was theirs.
    burst: u32,
    /// Whether a record has been held back since the last ack.
    pub holding: bool,
    /// When a record last failed for the first time, or room was made for one.
    pub tried_fresh_at: Time,
    /// Records that are held back and due, in turn. Entries are checked as those of `Ledger::ready` are.
    pub ready: VecDeque<RecordId>,
}

impl Ledger {
    pub(super) fn note_success(&mut self) {
        let guard = &mut self.guard;
        (guard.acks, guard.burst, guard.holding) = (guard.acks + 1, 0, false);
        while let Some(record) = guard.ready.pop_front() {
            self.ready.push(record);
        }
    }

    pub(super) fn has_used_attempts(&self, slot: &Slot) -> bool {
        self.config.max_attempts().is_some_and(|max| slot.failures.counted_attempts >= max)
    }

    /// Decides on a record that has used its attempts, and has just failed again.
    pub(super) fn gives_up_on(&mut self, id: SlotId, now: Time) -> bool {
        if self.slots[id].acks_before < self.guard.acks {
            return true;
        }
        if self.guard.burst < self.config.dead_letter_burst {
            self.guard.burst += 1;
            return true;
        }
        self.guard.holding = true;
        let make_room = now >= self.guard.tried_fresh_at + self.config.backoff.last() && self.is_in_the_way(id);
        if make_room {
            self.guard.tried_fresh_at = now;
        }
        make_room
    }

    /// Of a partition's records, only the oldest is sure to free both memory and room in the checkpoint.
    fn is_in_the_way(&self, id: SlotId) -> bool {
        let is_oldest = self.partition_of(id).unsettled.head == Some(id);
        self.next_of_key(id).is_some() || self.barrier(id) < i64::MAX || is_oldest && !self.intake.blocked.is_empty()
    }

    pub(super) fn is_held_back(&self, slot: &Slot) -> bool {
        self.guard.holding
            && slot.acks_before == self.guard.acks
            && !slot.dead_letter_pending
            && self.has_used_attempts(slot)
    }

    /// How many records have used their attempts, and are still retried because nothing succeeds.
    pub fn held_back(&self) -> usize {
        let Some(max_attempts) = self.config.max_attempts().filter(|_| self.guard.holding) else { return 0 };
        let evicted = self.partitions.values().flat_map(|partition| partition.evicted.queued.iter());
        let evicted = evicted
            .filter(|it| it.acks_before == self.guard.acks as u32 && u32::from(it.counted_attempts) >= max_attempts);
        evicted.count() + self.slots.iter().filter(|(_, slot)| self.is_held_back(slot)).count()
    }
}
