//! Taking in fetched records, as far as memory and the checkpoint allow.

use std::collections::BTreeSet;
use std::time::Duration;

use super::checkpoint::History;
use super::eviction::Pressure;
use super::failure::redriven_for;
use super::key_queues::order_key_of;
use super::partition::{Partition, Phase};
use super::slot::{self, SlotId, State, Wait};
use super::{Action, Assignment, Ledger, Time};
use crate::record::Payload;

/// Reading this far ahead of any demand finds the end of a quiet partition, so that its commit passes trailing holes.
const READ_AHEAD_BYTES: usize = 128 << 10;

/// How long receivers go without before the partitions in their way are paused. Pausing costs a fetch, and a
/// healthy partition clears sooner.
const CLOG_TIMEOUT: Duration = Duration::from_millis(200);

/// A paused partition resumes only when its window could double, so that it does not flap.
const RESUME_SLACK: usize = 2;

#[derive(Default)]
pub(super) struct Intake {
    /// Partitions with records that are not admitted, and those paused for it.
    pub blocked: BTreeSet<Assignment>,
    /// The blocked partition that last got room, and so is offered it last.
    last_served: Option<Assignment>,
    clogged_since: Option<Time>,
    pub sequence: u64,
    /// The sequence at which as many records will have been admitted since the last batch as it had.
    pub replaced_at: u64,
}

/// Whether to fetch anew rather than read through `gap` offsets, where records cost about this much. A new fetch throws
/// away what has been fetched ahead.
pub(super) fn is_worth_a_jump(gap: i64, cost: usize) -> bool {
    gap.saturating_mul(cost as i64) > 4 << 20
}

impl Ledger {
    /// Whether to hand over more records, when receivers could take `demand` of them.
    pub fn wants_records(&self, demand: usize) -> bool {
        // Records that were fetched again must not keep fresh ones from their turn.
        let is_short = self.ready.len() < demand || self.memory.refetched_bytes > 0;
        !self.memory.is_clogged() && (is_short || self.used_bytes() < READ_AHEAD_BYTES)
    }

    /// How many more records would make up for the last batch.
    pub fn unreplaced(&self) -> usize {
        self.intake.replaced_at.saturating_sub(self.intake.sequence) as usize
    }

    /// An offset that has been seen before is ignored.
    pub fn handle_fetched(&mut self, assignment: Assignment, offset: i64, payload: Payload, now: Time) {
        let Some(partition) = self.partitions.get_mut(&assignment) else { return };
        if !partition.fetching || offset < partition.position || offset == i64::MAX {
            return;
        }
        (partition.position, partition.at_end, partition.heard_at) = (offset + 1, false, now);
        self.memory.arrived_bytes += slot::cost(&payload);
        partition.arrived.push_back((offset, payload));
        if partition.arrived.len() == 1 && !self.admit(assignment, now) {
            self.intake.blocked.insert(assignment);
        }
    }

    /// The fetch has reached the partition's end, past any markers or aborted records that came last.
    /// Returns false where the checkpoint reaches beyond that end, which calls for `handle_out_of_range`.
    pub fn handle_end(&mut self, assignment: Assignment, offset: i64, now: Time) -> bool {
        let Some(partition) = self.partitions.get_mut(&assignment).filter(|partition| partition.fetching) else {
            return true;
        };
        (partition.end, partition.at_end, partition.heard_at) = (Some(offset), true, now);
        if offset > partition.position {
            partition.position = offset;
            self.commits.touch(partition);
        }
        let (frontier, is_sound) = (partition.frontier(), offset >= partition.high);
        if is_sound && let Some((first_offset, records)) = partition.pass_inherited(frontier) {
            self.report_deleted(assignment, first_offset, records);
        }
        is_sound
    }

    /// The partition's latest offset, which only the backlog depends on.
    pub fn handle_latest(&mut self, assignment: Assignment, offset: i64) {
        if let Some(partition) = self.partitions.get_mut(&assignment) {
            partition.end = Some(offset);
        }
    }

    /// A receiver asked and got nothing. Returns when it should ask again, if blocked partitions are in its way.
    pub fn handle_starved(&mut self, now: Time) -> Option<Time> {
        if self.allowance() == 0 {
            return None;
        }
        let lacks_memory =
            self.intake.blocked.iter().filter_map(|it| self.partitions.get(it)).any(|it| self.lacks_memory(it));
        if lacks_memory && self.relieve(Pressure::Starved, now) {
            self.follow_up(now);
            return Some(now);
        }
        if self.memory.is_clogged() {
            self.intake.clogged_since.get_or_insert(now);
        }
        let due = self.intake.clogged_since? + CLOG_TIMEOUT;
        if now < due {
            return Some(due);
        }
        for assignment in self.intake.blocked.clone() {
            self.halt(assignment);
        }
        self.intake.clogged_since = None;
        None
    }

    /// Whether memory, rather than the checkpoint, is what keeps a partition's records out.
    pub(super) fn lacks_memory(&self, partition: &Partition) -> bool {
        self.checkpoint_has_room(partition, partition.frontier(), 1) && !self.has_memory_to_resume(partition)
    }

    fn has_memory_to_resume(&self, partition: &Partition) -> bool {
        self.has_memory(partition, partition.kept_out_bytes, self.resume_slack())
    }

    /// The outage guard makes room for one record at a time, and that one must be tried.
    fn resume_slack(&self) -> usize {
        if self.guard.holding { 1 } else { RESUME_SLACK }
    }

    pub(super) fn fetch(&mut self, assignment: Assignment, now: Time) {
        let partition = &mut self.partitions[assignment];
        (partition.fetching, partition.at_end, partition.heard_at) = (true, false, now);
        self.actions.push_back(Action::Fetch { assignment, at: partition.at.clone(), offset: partition.position });
    }

    pub(super) fn halt(&mut self, assignment: Assignment) {
        let Some(partition) = self.partitions.get_mut(&assignment) else { return };
        for (offset, payload) in std::mem::take(&mut partition.arrived) {
            (partition.position, partition.at_end) = (partition.position.min(offset), false);
            self.memory.arrived_bytes -= slot::cost(&payload);
        }
        if std::mem::take(&mut partition.fetching) {
            self.actions.push_back(Action::Halt { at: partition.at.clone() });
        }
    }

    /// Gives blocked partitions whatever room has come free, in turn.
    pub(super) fn admit_waiting(&mut self, now: Time) {
        let mut turns: Vec<Assignment> = self.intake.blocked.iter().copied().collect();
        let served = turns.partition_point(|&it| Some(it) <= self.intake.last_served);
        turns.rotate_left(served);
        for assignment in turns {
            let before = self.intake.sequence;
            if self.unblock(assignment, now) {
                self.intake.blocked.remove(&assignment);
            }
            if self.intake.sequence > before {
                self.intake.last_served = Some(assignment);
            }
        }
        if self.memory.is_clear() {
            self.intake.clogged_since = None;
        }
    }

    /// Returns whether the partition waits for room no longer.
    fn unblock(&mut self, assignment: Assignment, now: Time) -> bool {
        let Some(partition) = self.partitions.get(&assignment).filter(|it| it.phase == Phase::Active) else {
            return true;
        };
        if partition.fetching {
            return self.admit(assignment, now);
        }
        let has_memory = |ledger: &Self| ledger.has_memory_to_resume(&ledger.partitions[assignment]);
        if !(has_memory(self) || self.relieve(Pressure::KeptOut, now) && has_memory(self)) {
            return false;
        }
        let partition = &self.partitions[assignment];
        let room = self.checkpoint_has_room(partition, partition.frontier(), self.resume_slack());
        if room {
            self.partitions[assignment].has_outgrown = false;
            self.fetch(assignment, now);
        } else {
            self.outgrow(assignment);
        }
        room
    }

    /// Returns whether everything that had arrived was let in.
    fn admit(&mut self, assignment: Assignment, now: Time) -> bool {
        while let partition = &self.partitions[assignment]
            && let Some(&(offset, ref payload)) = partition.arrived.front()
        {
            let (settled, bytes) = (partition.was_settled(offset), slot::cost(payload));
            if !settled {
                let fits = self.checkpoint_has_room(partition, offset, 1);
                let has_memory = |ledger: &Self| ledger.has_memory(&ledger.partitions[assignment], bytes, 1);
                if !(fits && (has_memory(self) || self.relieve(Pressure::KeptOut, now) && has_memory(self))) {
                    self.partitions[assignment].kept_out_bytes = bytes;
                    if !fits {
                        self.outgrow(assignment);
                    }
                    return false;
                }
            }
            self.memory.arrived_bytes -= bytes;
            self.take_arrived(assignment, settled, now);
        }
        true
    }

    /// Admits the first record that has arrived, or passes over it.
    fn take_arrived(&mut self, assignment: Assignment, settled: bool, now: Time) {
        let partition = &mut self.partitions[assignment];
        let (offset, payload) = partition.arrived.pop_front().expect("a record has arrived");
        let deleted = partition.pass_inherited(offset);
        let inherited = partition.take_inherited(offset);
        partition.has_outgrown = false;
        let passes = self.config.filter.passes(&payload);
        let repeated = self.config.dedup.as_ref().filter(|_| passes).is_some_and(|dedup| {
            let id = payload.header(&dedup.header).filter(|id| !id.is_empty());
            id.is_some_and(|id| partition.seen.repeats(id, offset, dedup.window))
        });
        let has_passed_before =
            offset < partition.high || inherited.as_ref().is_some_and(|it| it.failures.attempts > 0);
        let undelivered = match redriven_for(&payload, &partition.at.topic) {
            _ if has_passed_before => None,
            Some(group) => (group != self.group.as_str().as_bytes()).then_some(&mut self.tally.skipped),
            None if !passes => Some(&mut self.tally.filtered),
            None => repeated.then_some(&mut self.tally.duplicates),
        };
        if settled {
            // Dedup's look-back moves no checkpoint.
            if offset >= partition.floor {
                self.commits.touch(partition);
            }
            self.jump_over_settled(assignment, slot::cost(&payload), now);
        } else if let Some(count) = undelivered {
            *count += 1;
            partition.high = partition.high.max(offset + 1);
            self.commits.touch(partition);
        } else {
            self.give_slot(assignment, offset, payload, inherited, now);
        }
        if let Some((first_offset, records)) = deleted {
            self.report_deleted(assignment, first_offset, records);
        }
    }

    /// One record that waits can keep the committed offset days behind.
    fn jump_over_settled(&mut self, assignment: Assignment, cost: usize, now: Time) {
        let look_back = self.look_back();
        let partition = &mut self.partitions[assignment];
        let target = partition.next_unsettled() - look_back;
        if partition.arrived.is_empty() && is_worth_a_jump(target.saturating_sub(partition.position), cost) {
            partition.position = target;
            self.fetch(assignment, now);
        }
    }

    pub(super) fn give_slot(
        &mut self,
        assignment: Assignment,
        offset: i64,
        payload: Payload,
        history: Option<History>,
        now: Time,
    ) -> SlotId {
        let mut slot = self.new_slot(assignment, offset, payload, now);
        slot.order_key = order_key_of(&slot.payload, self.config.ordering());
        if let Some(History { failures, due_ms, wait, reason }) = history {
            let until = due_ms.map_or(now, |due_ms| self.clock.time_of(due_ms));
            (slot.failures, slot.last_reason) = (failures, reason);
            if until > now {
                slot.state = State::BackingOff { until };
            }
            if wait == Wait::Planned {
                (slot.wait, slot.since) = (wait, until.max(now));
            }
        }
        self.apply_deliver_at(&mut slot, now);
        self.insert(slot)
    }
}
