//! Order: the records of a key form a queue, which one batch at a time holds and takes from the head.
//!
//! Every change of a record's state passes through here, so that the counts and the ready queue follow it.

use slab::Slab;

use super::evicted::NO_KEY;
use super::lowest_first::LowestFirst;
use super::partition::Phase;
use super::slot::{self, IN_KEY_QUEUE, List, Slot, SlotId, State};
use super::{Ledger, Timer};
use crate::config::Ordering;
use crate::record::Payload;

/// The records of a key that have slots. It lasts as long as there are any.
pub(super) struct KeyQueue {
    records: List<IN_KEY_QUEUE>,
    out: usize,
    /// The offset of the key's first evicted record, which none may pass; `i64::MAX` without one.
    pub barrier: i64,
    pub refetched_bytes: usize,
}

impl KeyQueue {
    pub fn head(&self) -> Option<SlotId> {
        self.records.head
    }

    /// Its head, unless a batch holds the queue or an evicted record comes first.
    pub fn free_head(&self, slots: &Slab<Slot>) -> Option<SlotId> {
        self.records.head.filter(|&head| self.out == 0 && slots[head].offset < self.barrier)
    }
}

/// What a record is ordered with in its partition; `None` is nothing. Two keys with one hash share a queue, which
/// costs parallelism and breaks no order. Snapshots store the hash, so it must never change.
pub fn order_key_of(payload: &Payload, ordering: Ordering) -> Option<u64> {
    match ordering {
        Ordering::Key => payload.key().map(|key| crc_fast::crc64_nvme(key).max(NO_KEY + 1)),
        Ordering::Partition => Some(NO_KEY + 1),
        Ordering::None => None,
    }
}

impl Ledger {
    pub(super) fn insert(&mut self, slot: Slot) -> SlotId {
        let (partition, state) = (&mut self.partitions[slot.assignment], slot.state);
        self.memory.admitted_bytes += slot::cost(&slot.payload);
        let id = SlotId(self.slots.insert(slot) as u32);
        partition.link(&mut self.slots, id);
        self.recount(id, None, Some(state));
        id
    }

    pub(super) fn set_state(&mut self, id: SlotId, state: State) {
        self.recount(id, Some(self.slots[id].state), Some(state));
    }

    /// A copy of `set_state` that is compiled for the change which every record makes.
    pub(super) fn mark_leased(&mut self, id: SlotId) {
        self.recount(id, Some(self.slots[id].state), Some(State::Leased));
    }

    /// The record is done with, and the next commit will say so.
    pub(super) fn mark_settled(&mut self, id: SlotId) {
        self.leases.note_settled(&self.slots[id]);
        self.end_claim(id, None);
        let slot = &self.slots[id];
        let partition = &mut self.partitions[slot.assignment];
        if slot.redriven {
            partition.redrives.settle(id);
            self.redrive_news = true;
        } else {
            partition.high = partition.high.max(slot.offset + 1);
        }
        self.commits.touch(partition);
        self.forget(id);
    }

    /// Takes a record that no receipt claims out of the ledger.
    pub(super) fn forget(&mut self, id: SlotId) {
        self.recount(id, Some(self.slots[id].state), None);
    }

    /// Moves a record between states, where `None` is outside the ledger, and offers whatever that leaves at the head of
    /// a free key queue. Each caller gets a copy, from which most branches fall away.
    #[inline(always)]
    fn recount(&mut self, id: SlotId, old: Option<State>, new: Option<State>) {
        let slot = &mut self.slots[id];
        let (assignment, offset, order_key) = (slot.assignment, slot.offset, slot.order_key);
        let partition = &mut self.partitions[assignment];
        let shift = |count: &mut usize, counted: fn(State) -> bool| {
            *count = *count + usize::from(new.is_some_and(counted)) - usize::from(old.is_some_and(counted));
        };
        shift(&mut partition.out, State::is_out);
        shift(&mut partition.transacting, |state| matches!(state, State::Transacting { .. }));
        shift(&mut partition.backing_off, |state| matches!(state, State::BackingOff { .. }));
        match old {
            Some(State::BackingOff { until }) => drop(self.timers.remove(&(until, Timer::Backoff(id)))),
            Some(State::Scheduled { due_ms }) => drop(partition.scheduled.remove(&(due_ms, offset, id))),
            _ => {}
        }
        match new {
            Some(State::BackingOff { until }) => drop(self.timers.insert((until, Timer::Backoff(id)))),
            Some(State::Scheduled { due_ms }) => drop(partition.scheduled.insert((due_ms, offset, id))),
            _ => {}
        }
        if !matches!(new, Some(State::Leased | State::Transacting { .. })) {
            self.leases.free_window(slot);
        }
        slot.state = new.unwrap_or(slot.state);

        let refetched_bytes = |slot: &Slot| if slot.refetched { slot::cost(&slot.payload) } else { 0 };
        let refetched_before = old.map_or(0, |_| refetched_bytes(slot));
        slot.refetched &= new.is_some_and(|state| !state.is_out());
        let refetched_after = refetched_bytes(slot);
        self.memory.refetched_bytes = self.memory.refetched_bytes + refetched_after - refetched_before;

        let [was_queued, is_queued] = [old, new].map(|it| it.is_some_and(|it| !matches!(it, State::Scheduled { .. })));
        let (mut head, mut has_evicted) = (is_queued.then_some(id), false);
        if let Some(key) = order_key.filter(|_| was_queued || is_queued) {
            let queue = partition.key_queues.entry(key).or_insert_with(|| {
                assert!(!was_queued, "a key queue lasts as long as its records");
                KeyQueue {
                    records: List::default(),
                    out: 0,
                    barrier: partition.evicted.barrier(key),
                    refetched_bytes: 0,
                }
            });
            shift(&mut queue.out, State::is_out);
            queue.refetched_bytes =
                queue.refetched_bytes + refetched_after - refetched_before * usize::from(was_queued);
            if !was_queued {
                queue.records.insert(&mut self.slots, id);
                let next = self.slots[id].links[IN_KEY_QUEUE].next.map(|next| &self.slots[next]);
                self.slots[id].cut_in =
                    next.is_some_and(|next| next.claimed || next.dead_letter_pending || next.cut_in);
            } else if !is_queued {
                queue.records.remove(&mut self.slots, id);
            }
            (head, has_evicted) = (queue.free_head(&self.slots), queue.barrier < i64::MAX);
            if queue.records.head.is_none() {
                partition.key_queues.remove(&key);
            }
        }
        if new.is_none() {
            partition.unlink(&mut self.slots, id);
            self.memory.free(id, slot::cost(&self.slots.remove(id.0 as usize).payload));
        }
        if let Some(head) = head {
            self.offer(head);
        }
        if has_evicted {
            self.ask_for_review(assignment);
        }
        if matches!(new, Some(State::Scheduled { .. })) {
            self.set_schedule_timer(assignment);
        }
    }

    pub(super) fn offer(&mut self, id: SlotId) {
        let slot = &mut self.slots[id];
        if slot.state == State::Waiting && !slot.queued {
            slot.queued = true;
            let record = self.record_id(id);
            if self.is_held_back(&self.slots[id]) {
                self.guard.ready.push_back(record);
            } else {
                self.ready.push(record);
            }
        }
    }

    /// The oldest record that heads a free key queue, or else the next that the outage guard holds back.
    /// It stays queued until `take_ready`.
    pub(super) fn peek_ready(&mut self) -> Option<SlotId> {
        while let Some(entry) = self.ready.peek().or(self.guard.ready.front().copied()) {
            if let Some(id) = self.find(entry) {
                let (slot, partition) = (&self.slots[id], self.partition_of(id));
                let queue = slot.queue_key().map(|key| &partition.key_queues[&key]);
                let free = queue.is_none_or(|queue| queue.free_head(&self.slots) == Some(id));
                if free && slot.state == State::Waiting && partition.phase == Phase::Active {
                    return Some(id);
                }
            }
            self.take_ready();
        }
        None
    }

    pub(super) fn take_ready(&mut self) {
        let entry = self.ready.pop().or_else(|| self.guard.ready.pop_front());
        if let Some(id) = entry.and_then(|entry| self.find(entry)) {
            self.slots[id].queued = false;
        }
    }

    /// After records have left in bulk, since their entries would be counted as deliverable.
    pub(super) fn prune_ready(&mut self) {
        if self.ready.len() > 2 * self.slots.len() {
            let mut ready = std::mem::replace(&mut self.ready, LowestFirst::new());
            ready.retain(|entry| self.find(entry).is_some());
            self.ready = ready;
        }
    }

    /// The next record of its key, if that could join it in a batch.
    pub(super) fn deliverable_follower(&self, id: SlotId) -> Option<SlotId> {
        let next = self.next_of_key(id).filter(|&next| self.slots[next].state == State::Waiting)?;
        (self.memory.evicted_bytes == 0 || self.slots[next].offset < self.barrier(id)).then_some(next)
    }

    pub(super) fn barrier(&self, id: SlotId) -> i64 {
        self.slots[id].queue_key().map_or(i64::MAX, |key| self.partition_of(id).key_queues[&key].barrier)
    }

    pub(super) fn next_of_key(&self, id: SlotId) -> Option<SlotId> {
        self.slots[id].links[IN_KEY_QUEUE].next
    }
}
