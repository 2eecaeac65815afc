//! How the group's capacity is shared among its partitions, so that stuck ones leave room for the rest.
//!
//! An eighth is for records that have arrived and wait for room. Of the remainder, a quarter is reserved in equal
//! parts, and the rest is a pool of which a partition may hold as much as is still free. The last record let in
//! may exceed a limit, so that a record of any size gets through. If that fills the capacity, the largest record is
//! the one that is taken to exceed it, so that it keeps out only others of its size.
//!
//! Evicted records come off the top, up to nine sixteenths. While there are any, an eighth of the rest is set aside for
//! fetching them again, so that they never wait for the records that wait for them.

use super::evicted::ENTRY_BYTES;
use super::eviction::Pressure;
use super::partition::{Partition, Phase};
use super::slot::{self, SlotId};
use super::{Ledger, Time};
use crate::config::Ordering;

#[derive(Default)]
pub(super) struct Memory {
    capacity_bytes: usize,
    pub admitted_bytes: usize,
    pub arrived_bytes: usize,
    pub evicted_bytes: usize,
    /// The part of `admitted_bytes` that was fetched again and has not been delivered since.
    pub refetched_bytes: usize,
    /// When eviction may next be tried, for each `Pressure`.
    pub relieve_at: [Time; 3],
    /// The largest record when the capacity was last found full, and its cost.
    largest: Option<(SlotId, usize)>,
}

impl Memory {
    pub fn new(capacity_bytes: usize) -> Self {
        Self { capacity_bytes, ..Self::default() }
    }

    /// What is left for records with their bytes. A new owner may inherit more evicted ones than it would have taken.
    fn resident_bytes(&self) -> usize {
        self.capacity_bytes.saturating_sub(self.evicted_bytes).max(self.capacity_bytes / 4)
    }

    pub fn refetch_limit(&self) -> usize {
        (self.resident_bytes() / 8).max(1)
    }

    fn arrived_limit(&self) -> usize {
        let set_aside = if self.evicted_bytes + self.refetched_bytes > 0 { self.resident_bytes() / 8 } else { 0 };
        ((self.resident_bytes() - set_aside) / 8).max(1)
    }

    fn admitted_limit(&self) -> usize {
        self.arrived_limit() * 7
    }

    fn pool_bytes(&self) -> usize {
        self.admitted_limit() / 4 * 3
    }

    fn reserved_bytes(&self, partitions: usize) -> usize {
        self.admitted_limit() / 4 / partitions.max(1)
    }

    fn is_full(&self) -> bool {
        self.admitted_bytes >= self.admitted_limit()
    }

    /// Whether one of `partitions`, which holds `held_bytes`, may admit a record of `next_bytes`.
    pub fn has_room(&self, held_bytes: usize, next_bytes: usize, partitions: usize) -> bool {
        held_bytes + self.admitted_bytes < self.pool_bytes()
            || held_bytes <= self.reserved_bytes(partitions)
                && self.bytes_in_the_way(next_bytes) < self.admitted_limit()
    }

    fn bytes_in_the_way(&self, next_bytes: usize) -> usize {
        self.admitted_bytes - self.largest.map_or(0, |(_, bytes)| bytes.saturating_sub(next_bytes))
    }

    pub fn has_room_to_refetch(&self, next_bytes: usize) -> bool {
        self.refetched_bytes < self.refetch_limit()
            && self.bytes_in_the_way(next_bytes) < self.admitted_limit() + self.refetch_limit()
    }

    /// What redriven records may take beyond the `held_bytes` that they do. They are never evicted, so it is little.
    pub fn redrive_room(&self, held_bytes: usize) -> usize {
        let spare = self.admitted_limit().saturating_sub(self.admitted_bytes);
        (self.refetch_limit() / 2).saturating_sub(held_bytes).min(spare).max(usize::from(held_bytes == 0))
    }

    /// For records that are fetched ahead of their turn. They leave a quarter to those whose turn it is.
    pub fn has_room_for_followers(&self, slack: usize) -> bool {
        self.refetched_bytes * slack <= self.refetch_limit() / 4 * 3
    }

    /// Whether a partition that holds this much must give some up, after the capacity has shrunk.
    pub fn is_surplus(&self, held_bytes: usize, partitions: usize) -> bool {
        self.admitted_bytes > self.pool_bytes() && held_bytes > self.reserved_bytes(partitions)
    }

    pub fn free(&mut self, id: SlotId, bytes: usize) {
        self.admitted_bytes -= bytes;
        self.largest.take_if(|(largest, _)| *largest == id);
    }

    /// Whether records that wait for room keep any more from being fetched.
    pub fn is_clogged(&self) -> bool {
        self.arrived_bytes >= self.arrived_limit()
    }

    pub fn is_clear(&self) -> bool {
        self.arrived_bytes <= self.arrived_limit() / 2
    }
}

impl Ledger {
    pub fn used_bytes(&self) -> usize {
        self.memory.admitted_bytes + self.memory.arrived_bytes + self.memory.evicted_bytes
    }

    /// Whether the partition may admit a record of `next_bytes`, were it to hold `slack` times what it does.
    pub(super) fn has_memory(&self, partition: &Partition, next_bytes: usize, slack: usize) -> bool {
        self.memory.has_room(partition.bytes * slack, next_bytes, self.partitions.len())
            && (partition.evicted.is_empty() || self.has_room_to_evict(partition, slack))
    }

    /// Every slot counts as an entry already, so that eviction itself is never refused. A sixteenth of the capacity is
    /// reserved in equal parts, so that one stuck partition stops no other.
    fn has_room_to_evict(&self, partition: &Partition, slack: usize) -> bool {
        let sixteenth = self.memory.capacity_bytes / 16;
        let limit = sixteenth * 9 - (slack - 1) * sixteenth / 4;
        let own_bytes = partition.evicted.bytes() + partition.records * ENTRY_BYTES;
        let is_held_up = self.config.ordering() == Ordering::Partition && !partition.evicted.queued.is_empty();
        !is_held_up
            && (self.memory.evicted_bytes + self.slots.len() * ENTRY_BYTES < limit
                || own_bytes * slack <= sixteenth / self.partitions.len())
    }

    /// The group's capacity changes as other groups come and go. Call it now and then even if it has not.
    pub fn handle_capacity(&mut self, capacity_bytes: usize, now: Time) {
        self.memory.capacity_bytes = capacity_bytes;
        if self.memory.admitted_bytes > self.memory.pool_bytes() / 2 || !self.refetches.stalled.is_empty() {
            self.relieve(Pressure::Ahead, now);
        }
        if self.memory.is_full() {
            let active = self.partitions.iter().filter(|(_, partition)| partition.phase == Phase::Active);
            let mut by_size: Vec<_> = active.map(|(&assignment, partition)| (partition.bytes, assignment)).collect();
            by_size.sort_unstable();
            for (_, assignment) in by_size.into_iter().rev() {
                self.shed(assignment);
            }
            self.prune_ready();
            let costs = self.slots.iter().map(|(id, slot)| (SlotId(id as u32), slot::cost(&slot.payload)));
            self.memory.largest = costs.max_by_key(|&(_, bytes)| bytes);
        }
        if self.slots.len() < self.slots.capacity() / 8 {
            self.slots.shrink_to_fit();
            self.ready.shrink_to_fit();
        }
        for partition in self.partitions.values_mut() {
            partition.key_queues.shrink_to(partition.key_queues.len() * 4);
            partition.arrived.shrink_to(partition.arrived.len() * 4);
            partition.unstored_until.take_if(|until| *until <= now);
        }
        self.resume_sweeps(now);
        self.follow_up(now);
    }
}
