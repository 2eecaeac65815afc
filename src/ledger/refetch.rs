//! Fetching evicted records again. A sweep reads a partition upwards, beside its ordinary fetch, and takes the records
//! that a review has picked. It stops when there is no room, and goes on from there later.

use std::collections::{BTreeSet, VecDeque};

use super::evicted::{Entry, NO_KEY};
use super::eviction::Pressure;
use super::intake::is_worth_a_jump;
use super::partition::Partition;
use super::review::HORIZON;
use super::slot::{self, SlotId, State, Wait};
use super::{Action, Assignment, Ledger, Reset, Time};
use crate::record::Payload;

/// One unbroken read. Only within one does a missing offset mean that its record is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SweepId {
    pub assignment: Assignment,
    number: u64,
}

pub(super) struct Sweep {
    /// `None` while it waits for room.
    reading: Option<SweepId>,
    /// By offset, as they were when picked.
    wanted: VecDeque<Entry>,
    /// The cost of the record that it last had no room for.
    kept_out_bytes: usize,
}

impl Sweep {
    pub fn is_reading(&self) -> bool {
        self.reading.is_some()
    }
}

#[derive(Default)]
pub(super) struct Refetches {
    reads: u64,
    /// The partitions that would fetch more if there were room.
    pub stalled: BTreeSet<Assignment>,
}

impl Ledger {
    /// Every record from the sweep's offset on, in order.
    pub fn handle_refetched(&mut self, id: SweepId, offset: i64, payload: Payload, now: Time) {
        if !self.is_sweeping(id) {
            return;
        }
        let (assignment, cost) = (id.assignment, slot::cost(&payload));
        let mut moved = self.pass_deleted(assignment, offset);
        if let Some(wanted) = self.sweep(assignment).wanted.pop_front_if(|wanted| wanted.offset == offset) {
            if !self.take_refetched(assignment, &wanted, payload, now) {
                let sweep = self.sweep(assignment);
                sweep.wanted.push_front(wanted);
                sweep.kept_out_bytes = cost;
                return self.stall(assignment);
            }
            moved = true;
        }
        if moved && !self.drop_unwanted(assignment, now) {
            return self.follow_up(now);
        }
        if is_worth_a_jump(self.sweep(assignment).wanted[0].offset - offset, cost) {
            self.read(assignment, now);
        }
    }

    /// The log has no further record below this offset: the sweep is at its end, or retention has passed it.
    pub fn handle_refetch_reached(&mut self, id: SweepId, offset: i64, now: Time) {
        if self.is_sweeping(id) && self.pass_deleted(id.assignment, offset) {
            if self.drop_unwanted(id.assignment, now) {
                self.read(id.assignment, now);
            }
            self.follow_up(now);
        }
    }

    /// As `handle_out_of_range`, for a sweep. What retention has deleted is counted record by record, and is no reset.
    pub fn handle_refetch_out_of_range(&mut self, id: SweepId, earliest: i64, latest: i64, now: Time) -> Option<Reset> {
        if self.is_sweeping(id) && self.sweep(id.assignment).wanted[0].offset >= latest {
            return self.handle_seek(id.assignment, earliest, now).then_some(Reset::Truncated);
        }
        self.handle_refetch_reached(id, earliest, now);
        if self.is_sweeping(id) {
            self.read(id.assignment, now);
        }
        None
    }

    /// How far the partition has been read, by this ledger or an earlier one.
    pub fn read_to(&self, assignment: Assignment) -> Option<i64> {
        self.partitions.get(&assignment).map(|partition| partition.position.max(partition.high))
    }

    pub fn is_sweeping(&self, id: SweepId) -> bool {
        self.partitions.get(&id.assignment).and_then(|it| it.sweep.as_ref()?.reading) == Some(id)
    }

    fn sweep(&mut self, assignment: Assignment) -> &mut Sweep {
        self.partitions[assignment].sweep.as_mut().expect("a sweep is under way")
    }

    /// Looks for those records, and before all for any that an operator's skip waits for.
    pub(super) fn begin_sweep(&mut self, assignment: Assignment, mut wanted: Vec<Entry>, now: Time) {
        let partition = &mut self.partitions[assignment];
        if !partition.skipped.is_empty() {
            wanted = partition.skipped.keys().map(|&offset| Entry { offset, ..Entry::default() }).collect();
        }
        if !wanted.is_empty() {
            partition.sweep = Some(Sweep { reading: None, wanted: wanted.into(), kept_out_bytes: 0 });
            self.read(assignment, now);
        }
    }

    pub(super) fn end_sweep(&mut self, assignment: Assignment) {
        let partition = &mut self.partitions[assignment];
        if let Some(sweep) = partition.sweep.take() {
            self.actions.extend(sweep.reading.map(|_| Action::EndRefetch { at: partition.at.clone() }));
            self.ask_for_review(assignment);
        }
    }

    /// Reads from the next record that is wanted.
    fn read(&mut self, assignment: Assignment, now: Time) {
        let kept_out_bytes = self.sweep(assignment).kept_out_bytes;
        let has_room = |ledger: &Self| ledger.memory.has_room_to_refetch(kept_out_bytes);
        let is_for_skip = !self.partitions[assignment].skipped.is_empty();
        if !(is_for_skip || has_room(self) || self.relieve(Pressure::Ahead, now) && has_room(self)) {
            return self.stall(assignment);
        }
        self.refetches.reads += 1;
        let (id, at) = (SweepId { assignment, number: self.refetches.reads }, self.partitions[assignment].at.clone());
        let sweep = self.sweep(assignment);
        sweep.reading = Some(id);
        let offset = sweep.wanted[0].offset;
        self.actions.push_back(Action::Refetch { sweep: id, at, offset });
    }

    fn stall(&mut self, assignment: Assignment) {
        if self.sweep(assignment).reading.take().is_some() {
            self.actions.push_back(Action::EndRefetch { at: self.partitions[assignment].at.clone() });
        }
        self.refetches.stalled.insert(assignment);
    }

    pub(super) fn resume_sweeps(&mut self, now: Time) {
        for assignment in std::mem::take(&mut self.refetches.stalled) {
            match self.partitions[assignment].sweep.as_ref().map(Sweep::is_reading) {
                None => self.ask_for_review(assignment),
                Some(false) if self.drop_unwanted(assignment, now) => self.read(assignment, now),
                Some(_) => {}
            }
        }
    }

    /// Whether more of a key may be fetched ahead of its turn, `slack` times over. No key takes all of the room.
    pub(super) fn has_room_for_followers(&self, partition: &Partition, key: u64, slack: usize) -> bool {
        partition.key_queues[&key].refetched_bytes * slack <= self.memory.refetch_limit() / 2
            && self.memory.has_room_for_followers(slack)
    }

    /// The record's entry, unless its key has failed again or has taken its fill since the review.
    fn still_wanted(&self, partition: &Partition, wanted: &Entry, now: Time) -> Option<Entry> {
        partition.evicted.find(wanted).filter(|entry| {
            entry.wait == Wait::Scheduled
                || entry.key == NO_KEY
                || partition.evicted.barrier(entry.key) == entry.offset
                    && self.resident_head(partition, entry.key).is_none_or(|head| {
                        !head.holds_up(entry.attempts.into(), now + HORIZON)
                            && self.has_room_for_followers(partition, entry.key, 1)
                    })
        })
    }

    /// Returns false where that ends the sweep.
    fn drop_unwanted(&mut self, assignment: Assignment, now: Time) -> bool {
        while let partition = &self.partitions[assignment]
            && let Some(wanted) = partition.sweep.as_ref().and_then(|sweep| sweep.wanted.front())
        {
            if partition.skipped.contains_key(&wanted.offset) || self.still_wanted(partition, wanted, now).is_some() {
                return true;
            }
            self.sweep(assignment).wanted.pop_front();
        }
        self.end_sweep(assignment);
        false
    }

    /// Returns false where there is no room for it.
    fn take_refetched(&mut self, assignment: Assignment, wanted: &Entry, payload: Payload, now: Time) -> bool {
        if let Some(id) = self.partitions[assignment].skipped.remove(&wanted.offset) {
            self.write_skipped(id, payload);
        } else if let Some(entry) = self.still_wanted(&self.partitions[assignment], wanted, now) {
            if !self.memory.has_room_to_refetch(slot::cost(&payload)) {
                return false;
            }
            self.restore(assignment, &entry, payload, now);
        }
        true
    }

    fn write_skipped(&mut self, id: SlotId, payload: Payload) {
        let slot = &mut self.slots[id];
        assert_eq!(slot.state, State::DeadLettering);
        self.memory.admitted_bytes += payload.size();
        self.partitions[slot.assignment].bytes += payload.size();
        slot.payload = payload;
        self.dead_letter(id);
    }

    /// Settles the wanted records below this offset, which the log no longer has. Returns whether any was wanted.
    fn pass_deleted(&mut self, assignment: Assignment, offset: i64) -> bool {
        let mut any = false;
        while let Some(wanted) = self.sweep(assignment).wanted.pop_front_if(|wanted| wanted.offset < offset) {
            any = true;
            let partition = &mut self.partitions[assignment];
            if let Some(id) = partition.skipped.remove(&wanted.offset) {
                self.mark_settled(id);
            } else if let Some(entry) = partition.evicted.find(&wanted) {
                self.settle_entry(assignment, &entry);
            } else {
                continue;
            }
            self.report_deleted(assignment, wanted.offset, 1);
        }
        any
    }

    pub(super) fn settle_entry(&mut self, assignment: Assignment, entry: &Entry) {
        self.remove_entry(assignment, entry);
        let partition = &mut self.partitions[assignment];
        partition.high = partition.high.max(entry.offset + 1);
        self.commits.touch(partition);
        if let Some(head) = partition.key_queues.get(&entry.key).and_then(|queue| queue.free_head(&self.slots)) {
            self.offer(head);
        }
    }

    pub(super) fn report_deleted(&mut self, assignment: Assignment, first_offset: i64, count: usize) {
        self.tally.deleted += count as u64;
        let partition = &self.partitions[assignment];
        match self.actions.back_mut() {
            Some(Action::Deleted { at, records, .. }) if *at == partition.at => *records += count,
            _ => self.actions.push_back(Action::Deleted { at: partition.at.clone(), records: count, first_offset }),
        }
    }
}
