//! A receiver that asks for more before it has settled what it holds, as Kafka's own consumers do.
//!
//! A key still has one lease at a time: the new lease takes over the records of the old, whose receipts go stale.

use super::partition::Phase;
use super::receipt::LeaseId;
use super::slot::{SlotId, State};
use super::{Ledger, Receipt, StaleReason};
use crate::record::TopicPartition;

/// A record that a batch's receiver can still settle.
#[derive(Clone, Debug)]
pub struct Claim {
    pub at: TopicPartition,
    pub offset: i64,
    pub receipt: Receipt,
    /// Its partition is being given up, and waits for it.
    pub draining: bool,
}

impl Ledger {
    /// In the order delivered.
    pub fn claims_of(&self, batch: Receipt) -> Vec<Claim> {
        let claim = |id: SlotId| {
            let (slot, partition) = (&self.slots[id], self.partition_of(id));
            Claim {
                at: partition.at.clone(),
                offset: slot.offset,
                receipt: Receipt::of_record(self.session, batch.lease, slot.assignment, id),
                draining: partition.phase != Phase::Active,
            }
        };
        self.covered_by_batch(batch).into_iter().map(claim).collect()
    }

    /// The records that a batch holds. One whose lease has lapsed holds none.
    pub(super) fn leased(&self, batch: Receipt) -> Vec<SlotId> {
        let mut slots = self.covered_by_batch(batch);
        slots.retain(|&id| self.slots[id].state == State::Leased);
        slots
    }

    /// The first record of each key that waits only for those.
    pub(super) fn next_after(&self, held: &[SlotId]) -> impl Iterator<Item = SlotId> {
        let followers = held.iter().filter_map(|&id| self.deliverable_follower(id));
        followers.filter(|&id| self.partition_of(id).phase == Phase::Active)
    }

    /// Moves `held` to the lease that `fresh` has just been delivered under, and returns all of its records.
    pub(super) fn take_over(&mut self, mut held: Vec<SlotId>, lease: LeaseId, fresh: Vec<SlotId>) -> Vec<SlotId> {
        if held.is_empty() {
            return fresh;
        }
        for &id in &held {
            self.end_claim(id, Some(StaleReason::Redelivered));
            let slot = &mut self.slots[id];
            (slot.lease, slot.claimed) = (lease, true);
        }
        held.extend(fresh);
        held
    }
}
