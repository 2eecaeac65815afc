//! Dropping the bytes of records that cannot be delivered soon, so that the partition reads on behind them.

use std::num::NonZeroU8;
use std::sync::Arc;
use std::time::Duration;

use super::evicted::{Entry, NO_KEY};
use super::partition::{Partition, Phase};
use super::review::{HORIZON, STUCK_ATTEMPTS};
use super::schedule::whole_ms;
use super::slot::{self, BatchSizeCap, IN_PARTITION, Slot, SlotId, State, Wait};
use super::{Assignment, Ledger, Map, Time};
use crate::config::Ordering;
use crate::record::Payload;

/// What is due sooner is kept. It is beyond `HORIZON`, so that no record is fetched only to be dropped again.
const KEEP: Duration = HORIZON.saturating_add(Duration::from_secs(1));

/// The pause after a pass that freed little, since a full partition asks for one at every ack.
const FRUITLESS_PAUSE: Duration = Duration::from_millis(100);

/// A key is hot once a partition's oldest record has waited this long while receivers go without. A faster key is not
/// worth reading twice.
const HOT_AFTER: Duration = Duration::from_secs(1);

/// Why memory is wanted. Each evicts what waits for long.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pressure {
    /// To have some in hand, or to fetch evicted records again.
    Ahead,
    /// A fresh record has no room. Records that keep failing make way too, however soon they are due.
    KeptOut,
    /// And receivers go without. What is far back in a key queue that moves slowly makes way too.
    Starved,
}

impl Ledger {
    /// Evicts in every partition. Returns whether it freed any memory.
    pub(super) fn relieve(&mut self, pressure: Pressure, now: Time) -> bool {
        if now < self.memory.relieve_at[pressure as usize] {
            return false;
        }
        let is_hot = |it: &Partition| it.unsettled.head.is_some_and(|id| self.slots[id].since + HOT_AFTER <= now);
        let active = self.partitions.iter().filter(|(_, it)| it.phase == Phase::Active);
        let chosen = active.filter(|(_, it)| if pressure == Pressure::Starved { is_hot(it) } else { it.has_waits() });
        let chosen: Vec<Assignment> = chosen.map(|(&assignment, _)| assignment).collect();
        let before = self.memory.admitted_bytes;
        let mut spared_bytes = self.memory.refetch_limit();
        for assignment in chosen {
            self.relieve_partition(assignment, pressure, &mut spared_bytes, now);
        }
        let freed_bytes = before - self.memory.admitted_bytes;
        if freed_bytes <= before / 8 {
            self.memory.relieve_at[pressure as usize] = now + FRUITLESS_PAUSE;
        }
        self.prune_ready();
        freed_bytes > 0
    }

    /// `spared_bytes` of failed records stay, so that a few stuck ones are listed with their keys and cost no fetch.
    fn relieve_partition(&mut self, assignment: Assignment, pressure: Pressure, spared_bytes: &mut usize, now: Time) {
        let hot_keys = pressure == Pressure::Starved && self.config.ordering() == Ordering::Key;
        let partition = &self.partitions[assignment];
        let key_bytes = self.memory.refetch_limit().min(partition.bytes / partition.key_queues.len().max(1)) / 2;
        let (mut next, mut ahead_bytes) = (partition.unsettled.head, Map::<u64, usize>::default());
        while let Some(id) = next {
            let slot = &self.slots[id];
            next = slot.links[IN_PARTITION].next;
            let cost = slot::cost(&slot.payload);
            let mut is_far_back = false;
            if let Some(key) = slot.queue_key().filter(|_| hot_keys) {
                let ahead = ahead_bytes.entry(key).or_default();
                is_far_back = *ahead > key_bytes && !slot.refetched;
                *ahead += cost;
            }
            if !slot.is_evictable() {
                continue;
            }
            let is_far_off = match slot.state {
                State::Scheduled { due_ms } => self.clock.time_of(due_ms) > now + KEEP,
                State::BackingOff { until }
                    if until > now + KEEP || pressure != Pressure::Ahead && self.must_make_way(slot) =>
                {
                    let spared = !slot.refetched && cost <= *spared_bytes;
                    *spared_bytes -= if spared { cost } else { 0 };
                    !spared
                }
                _ => false,
            };
            if is_far_off || is_far_back || self.is_held_up(slot, now) {
                self.evict(id);
            }
        }
    }

    /// Such records take turns in the room for refetching, so their retries come late while memory is short. Where the
    /// partition is one queue there is nothing to read on for, and the outage guard makes room in its own way.
    fn must_make_way(&self, slot: &Slot) -> bool {
        slot.failures.attempts >= STUCK_ATTEMPTS
            && !slot.refetched
            && self.config.ordering() != Ordering::Partition
            && !self.is_held_back(slot)
    }

    /// Whether an earlier record of its key will keep it waiting for long.
    fn is_held_up(&self, slot: &Slot, now: Time) -> bool {
        let (partition, Some(key)) = (&self.partitions[slot.assignment], slot.queue_key()) else { return false };
        if slot.offset > partition.key_queues[&key].barrier {
            return true;
        }
        // Where the partition is one queue, there is nothing to read on for.
        let head = self.head_of(partition, key).filter(|head| head.offset < slot.offset);
        (slot.refetched || self.config.ordering() == Ordering::Key)
            && head.is_some_and(|head| head.holds_up(slot.failures.attempts, now + KEEP))
    }

    /// Gives up a partition's newest records, deliverable or not, until a capacity that has shrunk has room again.
    pub(super) fn shed(&mut self, assignment: Assignment) {
        let mut previous = self.partitions[assignment].unsettled.tail;
        while let Some(id) = previous
            && let (slot, held_bytes) = (&self.slots[id], self.partitions[assignment].bytes)
            && self.memory.is_surplus(held_bytes - slot::cost(&slot.payload), self.partitions.len())
        {
            previous = slot.links[IN_PARTITION].previous;
            if slot.is_evictable() && !slot.refetched {
                self.evict(id);
                // What waits for room was fetched for the larger capacity too.
                if !self.partitions[assignment].arrived.is_empty() {
                    self.halt(assignment);
                }
            }
        }
    }

    fn evict(&mut self, id: SlotId) {
        let slot = &self.slots[id];
        let (wait, due_ms) = match slot.state {
            State::Scheduled { due_ms } => (Wait::Scheduled, due_ms as u64),
            State::BackingOff { until } => (slot.wait, whole_ms(until)),
            _ => (slot.wait, 0),
        };
        let entry = Entry {
            wait,
            due_ms,
            acks_before: slot.acks_before as u32,
            batch_cap: slot.batch_cap.and_then(|cap| NonZeroU8::new(u8::try_from(cap.records).unwrap_or(u8::MAX))),
            caps_whole_stream: slot.batch_cap.is_some_and(|cap| cap.whole_stream),
            ..Entry::new(slot.offset, slot.order_key.unwrap_or(NO_KEY), slot.failures, slot.since)
        };
        let (assignment, reason) = (slot.assignment, slot.last_reason.clone());
        let partition = &mut self.partitions[assignment];
        partition.evicted_lease = partition.evicted_lease.max(slot.lease);
        self.add_entry(assignment, entry, reason);
        self.forget(id);
    }

    pub(super) fn add_entry(&mut self, assignment: Assignment, entry: Entry, reason: Option<Arc<str>>) {
        let partition = &mut self.partitions[assignment];
        self.memory.evicted_bytes -= partition.evicted.bytes();
        partition.evicted.insert(entry, reason);
        self.memory.evicted_bytes += partition.evicted.bytes();
        if let Some(queue) = partition.key_queues.get_mut(&entry.key).filter(|_| entry.wait != Wait::Scheduled) {
            queue.barrier = queue.barrier.min(entry.offset);
        }
        self.ask_for_review(assignment);
    }

    /// Returns its reason. The caller sees to it that the head of its key queue is offered.
    pub(super) fn remove_entry(&mut self, assignment: Assignment, entry: &Entry) -> Option<Arc<str>> {
        let partition = &mut self.partitions[assignment];
        self.memory.evicted_bytes -= partition.evicted.bytes();
        let reason = partition.evicted.remove(entry);
        self.memory.evicted_bytes += partition.evicted.bytes();
        if let Some(queue) = partition.key_queues.get_mut(&entry.key) {
            queue.barrier = partition.evicted.barrier(entry.key);
        }
        self.ask_for_review(assignment);
        reason
    }

    /// Gives an evicted record a slot again, as it was. It has passed dedup and the filter before.
    pub(super) fn restore(&mut self, assignment: Assignment, entry: &Entry, payload: Payload, now: Time) -> SlotId {
        let (state, wait) = match entry.wait {
            Wait::Scheduled => (State::Scheduled { due_ms: entry.due_ms as i64 }, Wait::Unplanned),
            wait if entry.due() > now => (State::BackingOff { until: entry.due() }, wait),
            wait => (State::Waiting, wait),
        };
        let acks_since = (self.guard.acks as u32).wrapping_sub(entry.acks_before);
        let batch_cap =
            |records: NonZeroU8| BatchSizeCap { records: records.get().into(), whole_stream: entry.caps_whole_stream };
        let slot = Slot {
            state,
            wait,
            order_key: Some(entry.key).filter(|&key| key != NO_KEY),
            failures: entry.failures(),
            acks_before: self.guard.acks.saturating_sub(acks_since.into()),
            batch_cap: entry.batch_cap.map(batch_cap),
            last_reason: self.remove_entry(assignment, entry),
            refetched: true,
            ..self.new_slot(assignment, entry.offset, payload, entry.since())
        };
        self.insert(slot)
    }
}
