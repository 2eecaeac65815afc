//! Acks that count only if a Kafka transaction commits. A transaction is its group's one commit in flight.

use super::partition::Phase;
use super::slot::{SlotId, State};
use super::{Action, CommitOutcome, Ledger, Receipt, RecordId, Stale, StaleReason, Time};

/// How often a transaction is run against passing failures before its caller hears of them.
const MAX_RUNS: u32 = 8;

/// The most calls that share a Kafka transaction, which bounds the reruns that one bad call causes.
const MAX_SHARING: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransactionId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transacted {
    Committed,
    /// Nothing was written, and the receipts are as good as before.
    Aborted,
    /// Nothing was written, because a record's partition went while the call waited.
    Revoked,
    /// The receipts are void. The records come again if it did not commit.
    Unknown,
}

pub(super) struct Transaction {
    pub id: TransactionId,
    records: Vec<RecordId>,
    /// It shared a transaction that was refused, and only running alone shows whose fault that was.
    alone: bool,
    runs: u32,
    came_at: Time,
}

impl Ledger {
    /// Holds the receipts' records until an `Action::Transacted`. With any stale receipt, nothing changes.
    pub fn handle_transaction(&mut self, id: TransactionId, receipts: &[Receipt], now: Time) -> Result<(), Stale> {
        let mut slots = Vec::new();
        let mut batches = std::collections::HashSet::new();
        for &receipt in receipts {
            let first = slots.len();
            match receipt.record() {
                Some(_) => slots.push(self.check_record(receipt)?),
                None if batches.insert(receipt) => {
                    self.check_batch(receipt)?;
                    slots.extend(self.claims(receipt.lease));
                }
                None => {}
            }
            for &slot in &slots[first..] {
                if matches!(self.slots[slot].state, State::Transacting { .. }) {
                    return Err(Stale { receipt, reason: StaleReason::AlreadySettled });
                }
                if self.partition_of(slot).phase == (Phase::Draining { overdue: true }) {
                    return Err(Stale { receipt, reason: StaleReason::Revoked });
                }
            }
        }
        let mut records: Vec<RecordId> = slots.into_iter().map(|slot| self.record_id(slot)).collect();
        records.sort_unstable();
        records.dedup();
        for record in &records {
            self.set_state(record.slot, State::Transacting { committing: false });
        }
        self.transactions.push_back(Transaction { id, records, alone: false, runs: 0, came_at: now });
        Ok(())
    }

    pub fn has_queued_transactions(&self) -> bool {
        !self.transactions.is_empty()
    }

    pub fn has_transacted(&self) -> bool {
        self.has_transacted
    }

    /// A pointer says so, whose snapshot may be gone.
    pub fn handle_transacted_before(&mut self) {
        self.has_transacted = true;
    }

    /// When the calls that are queued want their commit.
    pub(super) fn transactions_due(&self) -> Option<Time> {
        let (first, queued) = (self.transactions.front()?, self.transactions.len());
        let has_room = !first.alone && queued < MAX_SHARING;
        Some(if has_room && self.draining.is_empty() { self.gathering.due(queued, first.came_at) } else { Time::ZERO })
    }

    /// Takes the calls that go into the next commit, whose checkpoints then count their records as settled.
    pub(super) fn begin_transactions(&mut self) -> Vec<Transaction> {
        if !self.transactions.is_empty() {
            self.gathering.handle_begun(self.transactions.len());
        }
        let mut taken: Vec<Transaction> = Vec::new();
        while taken.len() < MAX_SHARING
            && let Some(next) =
                self.transactions.pop_front_if(|next| taken.first().is_none_or(|it| !it.alone && !next.alone))
        {
            if next.records.iter().any(|&record| self.find(record).is_none()) {
                self.finish(next, Transacted::Revoked);
                continue;
            }
            for record in &next.records {
                self.set_state(record.slot, State::Transacting { committing: true });
                self.commits.touch(&mut self.partitions[self.slots[record.slot].assignment]);
            }
            self.has_transacted = true;
            taken.push(next);
        }
        taken
    }

    pub(super) fn end_transactions(&mut self, transactions: Vec<Transaction>, outcome: CommitOutcome) {
        let shared = transactions.len() > 1;
        let mut again = Vec::new();
        for mut transaction in transactions {
            transaction.runs += 1;
            match outcome {
                CommitOutcome::Stored => self.finish(transaction, Transacted::Committed),
                CommitOutcome::Unknown => self.finish(transaction, Transacted::Unknown),
                CommitOutcome::Refused if shared => again.push(Transaction { alone: true, ..transaction }),
                CommitOutcome::TooLong => again.push(transaction),
                CommitOutcome::Failed if transaction.runs < MAX_RUNS => again.push(transaction),
                CommitOutcome::Refused | CommitOutcome::Failed => self.finish(transaction, Transacted::Aborted),
            }
        }
        for transaction in again.into_iter().rev() {
            for id in self.surviving(&transaction) {
                self.set_state(id, State::Transacting { committing: false });
            }
            self.transactions.push_front(transaction);
        }
    }

    fn surviving(&self, transaction: &Transaction) -> Vec<SlotId> {
        transaction.records.iter().filter_map(|&record| self.find(record)).collect()
    }

    fn finish(&mut self, transaction: Transaction, result: Transacted) {
        for id in self.surviving(&transaction) {
            match result {
                Transacted::Committed => self.ack_committed(id),
                _ => self.hand_back(id),
            }
        }
        self.actions.push_back(Action::Transacted { id: transaction.id, result });
    }

    /// The commit has stored this ack already, so it is no reason for another.
    fn ack_committed(&mut self, id: SlotId) {
        let assignment = self.slots[id].assignment;
        let was_dirty = (self.partition_of(id).dirty, self.partition_of(id).has_changes, self.commits.dirty);
        self.ack(id);
        let partition = &mut self.partitions[assignment];
        (partition.dirty, partition.has_changes, self.commits.dirty) = was_dirty;
    }

    /// Back to its receiver, unless the lease lapsed or an earlier record of its key queue was given back meanwhile.
    fn hand_back(&mut self, id: SlotId) {
        let overtaking = std::mem::take(&mut self.slots[id].recalled);
        let slot = &self.slots[id];
        let live = self.leases.open.get(&slot.lease).is_some_and(|lease| lease.deadline.is_some());
        if overtaking {
            self.end_claim(id, None);
        }
        self.set_state(id, if live && !overtaking { State::Leased } else { State::Waiting });
    }
}
