//! Applying a settlement: finding what each receipt still covers, and in what order the verbs take effect.

use std::collections::HashSet;
use std::time::Duration;

use super::failure::{Blame, reason_text};
use super::partition::Phase;
use super::receipt::LeaseId;
use super::slot::{SlotId, State, Wait};
use super::{Extend, Ledger, Receipt, Settled, Settlement, Shortened, Stale, StaleReason, Time};

/// The ways of not finishing a record.
#[derive(Clone, Copy)]
enum Verb<'a> {
    Reject(Option<&'a str>),
    Retry(Option<Duration>, Option<&'a str>),
    Release(Duration),
}

impl Ledger {
    /// Under `sync`, answer once the `ticket` taken afterwards is confirmed.
    pub fn handle_settlement(&mut self, settlement: &Settlement, now: Time) -> Settled {
        let Settlement { ack, retry, reject, release, extend } = settlement;
        let mut shortened = Vec::new();
        let mut stale: Vec<Stale> = extend.iter().filter_map(|it| self.extend(it, &mut shortened, now).err()).collect();

        let rejects = reject.iter().map(|it| (it.receipt, Verb::Reject(it.reason.as_deref())));
        let retries = retry.iter().map(|it| (it.receipt, Verb::Retry(it.delay, it.reason.as_deref())));
        let releases = release.iter().map(|it| (it.receipt, Verb::Release(it.delay)));
        let mut verbs: Vec<_> = rejects.chain(retries).chain(releases).collect();
        verbs.sort_by_key(|(receipt, _)| receipt.record().is_none());

        // A batch is judged as the call found it, so that settling its last record by name does not make it stale.
        let named = verbs.iter().map(|(receipt, _)| receipt).chain(ack);
        stale.extend(named.filter(|it| it.record().is_none()).filter_map(|&it| self.check_batch(it).err()));

        if !verbs.is_empty() {
            self.give_back(&verbs, ack, &mut stale, now);
        }
        let (records, batches): (Vec<Receipt>, _) = ack.iter().partition(|receipt| receipt.record().is_some());
        for receipt in records {
            match self.check_record(receipt) {
                Ok(id) => self.ack(id),
                Err(reason) => stale.push(reason),
            }
        }
        // Naming a large batch again and again must not cost a pass over it each time.
        let mut seen = HashSet::new();
        for receipt in batches.into_iter().filter(|&receipt| seen.insert(receipt)) {
            for id in self.covered_by_batch(receipt) {
                self.ack(id);
            }
        }
        self.follow_up(now);
        Settled { stale, shortened }
    }

    pub(super) fn ack(&mut self, id: SlotId) {
        self.tally.acked += 1;
        self.note_success();
        self.mark_settled(id);
    }

    fn give_back(&mut self, verbs: &[(Receipt, Verb)], acks: &[Receipt], stale: &mut Vec<Stale>, now: Time) {
        let acked: HashSet<SlotId> = acks.iter().filter_map(|&receipt| self.check_record(receipt).ok()).collect();
        let (mut returning, mut seen) = (Vec::new(), HashSet::new());
        for &(receipt, verb) in verbs.iter().filter(|(it, _)| it.record().is_some() || seen.insert(*it)) {
            let slots = match receipt.record() {
                Some(_) => self.check_record(receipt).map_err(|reason| stale.push(reason)).into_iter().collect(),
                None => self.covered_by_batch(receipt).into_iter().filter(|id| !acked.contains(id)).collect::<Vec<_>>(),
            };
            let batch_size = slots.len();
            for id in slots {
                // An expired lease has counted this attempt already.
                let counted = self.slots[id].has_failed;
                self.end_claim(id, None);
                match verb {
                    Verb::Reject(reason) => self.reject(id, reason_text(reason, "rejected"), counted),
                    Verb::Retry(delay, reason) => {
                        self.tally.retried += 1;
                        let blame =
                            if counted { Blame::Counted } else { Blame::Among { batch_size, whole_stream: false } };
                        self.fail(id, blame, reason_text(reason, "retried"), delay, now);
                    }
                    Verb::Release(delay) => {
                        self.tally.released += 1;
                        // A short one may be repeated for ever, as while a push endpoint is down.
                        let wait = if delay > self.config.lease { Wait::Planned } else { Wait::Unplanned };
                        self.wait_for(id, delay, wait, now);
                    }
                }
                if !matches!(verb, Verb::Reject(_)) {
                    returning.push((id, receipt.lease));
                }
            }
        }
        for (id, lease) in returning {
            self.release_followers(id, lease);
        }
    }

    /// Later records of the key queue must not finish before this one, so its batch loses them too.
    pub(super) fn release_followers(&mut self, id: SlotId, lease: LeaseId) {
        let mut follower = self.next_of_key(id);
        // One that was given back by name releases its own followers, so stopping there keeps this linear.
        while let Some(id) = follower
            && let slot = &self.slots[id]
            && let is_of_batch = (slot.lease == lease && (slot.claimed || slot.dead_letter_pending))
            && (is_of_batch || slot.cut_in && slot.lease != lease)
        {
            if is_of_batch && matches!(slot.state, State::Transacting { .. }) {
                self.slots[id].recalled = true;
            } else if is_of_batch && slot.claimed {
                self.tally.released += u64::from(slot.state == State::Leased);
                self.end_claim(id, None);
                self.set_state(id, State::Waiting);
            }
            follower = self.next_of_key(id);
        }
    }

    fn extend(
        &mut self,
        &Extend { receipt, lease }: &Extend,
        shortened: &mut Vec<Shortened>,
        now: Time,
    ) -> Result<(), Stale> {
        let checked = match receipt.record() {
            Some(_) => self.check_claim(receipt).map(drop),
            None => self.check_batch(receipt),
        };
        let open = self.leases.open.get(&receipt.lease).filter(|_| receipt.session == self.session);
        let Some(current) = open.and_then(|lease| lease.deadline) else {
            return checked.and(Err(Stale { receipt, reason: StaleReason::Released }));
        };
        let asked = now + lease.unwrap_or(self.config.lease);
        match receipt.record() {
            // A batch has one deadline, which one record must not bring forward for the others.
            Some(_) if checked.is_ok() && self.claims_left(receipt.lease) > 1 => {
                self.set_deadline(receipt.lease, Some(asked.max(current)));
            }
            Some(_) if checked.is_err() => return checked,
            _ => self.set_deadline(receipt.lease, Some(asked)),
        }
        let granted = self.extend_drains(receipt, asked, now);
        shortened.extend((granted < asked).then(|| Shortened { receipt, lease: granted.saturating_sub(now) }));
        checked
    }

    /// The record that a record's receipt can settle now.
    pub(super) fn check_record(&self, receipt: Receipt) -> Result<SlotId, Stale> {
        let id = self.check_claim(receipt)?;
        match self.slots[id].state {
            State::Transacting { .. } => Err(Stale { receipt, reason: StaleReason::AlreadySettled }),
            _ => Ok(id),
        }
    }

    fn check_claim(&self, receipt: Receipt) -> Result<SlotId, Stale> {
        let stale = |reason| Err(Stale { receipt, reason });
        let owned = receipt.record().filter(|(assignment, _)| {
            let phase = self.partitions.get(assignment).map(|partition| partition.phase);
            receipt.session == self.session && matches!(phase, Some(Phase::Active | Phase::Draining { .. }))
        });
        let Some((assignment, id)) = owned else { return stale(StaleReason::Revoked) };
        // A record that took over the slot was first delivered after this receipt's was.
        let slot = self.slots.get(id.0 as usize);
        match slot.filter(|slot| slot.assignment == assignment && (1..=receipt.lease).contains(&slot.first_lease)) {
            // An evicted record has no slot either. Where that cannot be told, this is the answer that loses nothing.
            None if receipt.lease <= self.partitions[assignment].evicted_lease => stale(StaleReason::Released),
            None => stale(StaleReason::AlreadySettled),
            Some(slot) if slot.lease != receipt.lease => stale(StaleReason::Redelivered),
            Some(slot) if !slot.claimed => stale(StaleReason::Released),
            Some(_) => Ok(id),
        }
    }

    /// An error where any of the batch's records was taken from it, or none is left.
    pub(super) fn check_batch(&self, receipt: Receipt) -> Result<(), Stale> {
        let reason = match self.leases.open.get(&receipt.lease) {
            _ if receipt.session != self.session => Some(StaleReason::Revoked),
            Some(lease) => lease.spoiled,
            None => Some(self.leases.stale_reason(receipt.lease)),
        };
        reason.map_or(Ok(()), |reason| Err(Stale { receipt, reason }))
    }

    pub(super) fn covered_by_batch(&self, receipt: Receipt) -> Vec<SlotId> {
        let mut slots = if receipt.session == self.session { self.claims(receipt.lease) } else { Vec::new() };
        slots.retain(|&id| !matches!(self.slots[id].state, State::Transacting { .. }));
        slots
    }
}
