//! Choosing the records of a batch, and handing them out under a lease.

use std::iter::successors;
use std::time::Duration;

use super::lowest_first::LowestFirst;
use super::receipt::LeaseId;
use super::slot::SlotId;
use super::{Ledger, Receipt, StaleReason, StreamId, Time};
use crate::config::{CommitPolicy, Ordering};
use crate::record::Fetched;

/// The most that a stream may hold unsettled.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub stream_id: StreamId,
    pub records: usize,
    pub bytes: usize,
    pub batches: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct LeaseRequest {
    pub max_records: usize,
    /// The first record is delivered however large it is.
    pub max_bytes: usize,
    pub max_per_key: usize,
    pub lease: Duration,
    pub window: Option<Window>,
    /// A batch that the receiver still holds. Later records of its keys may come, and the new lease takes it over.
    pub continues: Option<Receipt>,
}

#[derive(Clone, Debug)]
pub struct Batch {
    pub receipt: Receipt,
    pub lease: Duration,
    pub records: Vec<Delivery>,
}

#[derive(Clone, Debug)]
pub struct Delivery {
    pub record: Fetched,
    /// From 1.
    pub attempt: u32,
    pub receipt: Receipt,
}

impl Ledger {
    /// How many records this request could take now, were they ready.
    pub fn demand(&self, request: &LeaseRequest) -> usize {
        let max_records = request.max_records.min(self.allowance());
        let Some(window) = request.window else { return max_records };
        let Some(load) = self.leases.loads.get(&window.stream_id) else {
            return max_records.min(window.records);
        };
        let limit = load.capped.keys().next().map_or(window.records, |&limit| window.records.min(limit as usize));
        if load.bytes >= window.bytes || load.batches >= window.batches {
            0
        } else {
            max_records.min(limit.saturating_sub(load.records))
        }
    }

    /// Whether the records that seem deliverable are as many as the request could take. Counting those behind the
    /// heads of key queues keeps a partition with few keys from being read far ahead, and out of the CPU's caches.
    pub fn can_fill(&self, request: &LeaseRequest) -> bool {
        let demand = self.demand(request);
        // A batch that is ordered by partition has only one of the queues.
        let per_key = if self.config.ordering() == Ordering::Key { request.max_per_key } else { 1 };
        let heads = self.ready.iter().filter_map(|record| self.find(record));
        let queue = |head| successors(Some(head), |&id| self.deliverable_follower(id)).take(per_key);
        self.ready.len() >= demand || heads.flat_map(queue).take(demand).count() == demand
    }

    /// The oldest deliverable records. Under `at_most_once` they are settled already: hold them back until the
    /// `ticket` taken after this call is confirmed.
    pub fn lease(&mut self, request: &LeaseRequest, now: Time) -> Option<Batch> {
        self.rate_limit.advance(now);
        let held = request.continues.map(|batch| self.leased(batch)).unwrap_or_default();
        let slots = self.choose(request, &held);
        if slots.is_empty() {
            return None;
        }
        let lease = self.leases.next_id();
        let stream_id = request.window.map(|window| window.stream_id);
        let records = slots.iter().map(|&id| self.deliver(id, lease, stream_id, now)).collect();
        self.tally.delivered += slots.len() as u64;
        self.intake.replaced_at = self.intake.sequence + slots.len() as u64;
        self.use_allowance(slots.len(), now);
        if self.config.commit == CommitPolicy::AtMostOnce {
            self.tally.acked += slots.len() as u64;
            for id in slots {
                self.mark_settled(id);
            }
            self.follow_up(now);
        } else {
            let slots = self.take_over(held, lease, slots);
            self.open_lease(lease, slots, stream_id, now + request.lease);
        }
        Some(Batch { receipt: Receipt::of_batch(self.session, lease), lease: request.lease, records })
    }

    /// Merges the heads of free key queues with the followers of those taken, so that a batch is in order of arrival.
    fn choose(&mut self, request: &LeaseRequest, held: &[SlotId]) -> Vec<SlotId> {
        let load = request.window.and_then(|window| self.leases.loads.get(&window.stream_id));
        let (held_records, held_bytes) = load.map_or((0, 0), |load| (load.records, load.bytes));
        let window_bytes = request.window.map_or(usize::MAX, |window| window.bytes.saturating_sub(held_bytes));
        let ordering = self.config.ordering();
        let max_per_key = if ordering == Ordering::Key { request.max_per_key } else { usize::MAX };
        let (mut max_records, mut bytes) = (self.demand(request), 0);
        let mut chosen = Vec::with_capacity(max_records.min(self.slots.len()));
        let mut followers = LowestFirst::new();
        for id in self.next_after(held) {
            followers.push((self.record_id(id), 2));
        }
        while chosen.len() < max_records {
            let head = if ordering == Ordering::Partition && !chosen.is_empty() { None } else { self.peek_ready() };
            let (record, depth) = match (head.map(|id| (self.record_id(id), 1)), followers.peek()) {
                (Some(head), Some(follower)) => head.min(follower),
                (Some(only), None) | (None, Some(only)) => only,
                (None, None) => break,
            };
            let slot = &self.slots[record.slot];
            if let Some(batch_cap) = slot.batch_cap {
                let already_held = if batch_cap.whole_stream { held_records } else { 0 };
                max_records = max_records.min((batch_cap.records as usize).saturating_sub(already_held));
            }
            bytes += slot.payload.size();
            if chosen.len() >= max_records || !chosen.is_empty() && bytes > request.max_bytes.min(window_bytes) {
                break;
            }
            if depth == 1 {
                self.take_ready();
            } else {
                followers.pop();
            }
            chosen.push(record.slot);
            if depth < max_per_key
                && let Some(next) = self.deliverable_follower(record.slot)
            {
                followers.push((self.record_id(next), depth + 1));
            }
        }
        chosen
    }

    fn deliver(&mut self, id: SlotId, lease: LeaseId, stream_id: Option<StreamId>, now: Time) -> Delivery {
        if self.slots[id].claimed {
            self.end_claim(id, Some(StaleReason::Redelivered));
            // Another lease has the key queue now, so a late ack of what follows would finish it ahead of this record.
            self.release_followers(id, self.slots[id].lease);
        }
        self.mark_leased(id);
        let slot = &mut self.slots[id];
        (slot.lease, slot.claimed, slot.has_failed) = (lease, true, false);
        if slot.first_lease == 0 {
            slot.first_lease = lease;
            // One that has failed was first delivered before its eviction, or by an earlier owner.
            if slot.failures.attempts == 0 {
                slot.acks_before = self.guard.acks;
                // Its wait for the rate limit was on purpose.
                if self.config.rate_limit.is_some() {
                    slot.since = now;
                }
            }
        }
        if let Some(stream_id) = stream_id {
            self.leases.take_window(stream_id, slot);
        }
        Delivery {
            attempt: slot.failures.attempts.saturating_add(1),
            receipt: Receipt::of_record(self.session, lease, slot.assignment, id),
            record: self.fetched(id),
        }
    }

    pub(super) fn fetched(&self, id: SlotId) -> Fetched {
        let (slot, at) = (&self.slots[id], &self.partition_of(id).at);
        Fetched {
            topic: at.topic.clone(),
            partition: at.partition,
            offset: slot.offset,
            payload: slot.payload.clone(),
            decoded: Default::default(),
        }
    }
}
