//! A partition's life in the ledger: assigned, loaded, perhaps restarted, released.

use super::checkpoint::{Overflow, Progress};
use super::partition::{Partition, Phase};
use super::progress::Start;
use super::slot::{SlotId, State};
use super::{Action, Assignment, Ledger, StaleReason, Time, Timer, set_timer};
use crate::record::{Checkpoint, TopicPartition};

/// What a fetch that fell outside the log turned out to mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reset {
    /// Retention deleted records before they were fetched.
    Retention,
    /// The log is shorter than it was, so it is another log.
    Truncated,
}

impl Ledger {
    /// The partition must not be held already.
    pub fn handle_assigned(&mut self, at: TopicPartition, now: Time) {
        let assignment = self.open(at.clone(), now);
        self.actions.push_back(Action::Load { assignment, at });
    }

    fn open(&mut self, at: TopicPartition, now: Time) -> Assignment {
        self.assignments = self.assignments.wrapping_add(1);
        let mut partition = Partition::new(at, now);
        partition.premature = self.commits.is_orphaned();
        self.partitions.insert(Assignment(self.assignments), partition);
        Assignment(self.assignments)
    }

    /// The store must hold this checkpoint, even where it was worked out for want of one. `snapshot` is the one that
    /// it points to, if any.
    pub fn handle_loaded(
        &mut self,
        assignment: Assignment,
        checkpoint: &Checkpoint,
        snapshot: Option<&[u8]>,
        now: Time,
    ) {
        if self.end_loading(assignment, checkpoint) {
            let start = self.read_start(&self.partitions[assignment].at, checkpoint, snapshot, now);
            self.start(assignment, start, now);
        }
    }

    /// In place of `handle_loaded`. What was settled above the committed offset comes again, but nothing comes early.
    pub fn handle_snapshot_gone(
        &mut self,
        assignment: Assignment,
        checkpoint: &Checkpoint,
        overflow: Option<Overflow>,
        now: Time,
    ) {
        if self.end_loading(assignment, checkpoint) {
            self.start(assignment, Progress { overflow, ..Progress::at(checkpoint.offset) }.into(), now);
            // So that no later owner looks for it.
            self.commits.touch(&mut self.partitions[assignment]);
        }
    }

    /// Returns whether the partition is to start from that commit.
    fn end_loading(&mut self, assignment: Assignment, checkpoint: &Checkpoint) -> bool {
        let loading = self.partitions.get_mut(&assignment).filter(|it| it.phase == Phase::Loading && !it.premature);
        let Some(partition) = loading else { return false };
        (partition.committed, partition.inherited_epoch) = (Some(checkpoint.offset), checkpoint.leader_epoch);
        true
    }

    /// A lookup that raced a commit may have missed it, and would repeat even a transaction's records.
    pub(super) fn repeat_premature_loads(&mut self, now: Time) {
        let premature = self.partitions.iter().filter(|(_, it)| it.phase == Phase::Loading && it.premature);
        let premature: Vec<Assignment> = premature.map(|(&assignment, _)| assignment).collect();
        for assignment in premature {
            self.reload(assignment, now);
        }
    }

    pub(super) fn look_back(&self) -> i64 {
        self.config.dedup.as_ref().map_or(0, |dedup| dedup.window.into())
    }

    fn start(&mut self, assignment: Assignment, Start { progress, evicted, storage }: Start, now: Time) {
        let look_back = self.look_back();
        let partition = &mut self.partitions[assignment];
        partition.phase = Phase::Active;
        self.has_transacted |= progress.has_transacted;
        self.memory.evicted_bytes += evicted.bytes();
        partition.inherit(progress, evicted, look_back);
        self.inherit_storage(assignment, storage);
        self.redrive_news = true;
        // First, since a sweep checks the log against the leader epoch that the fetch has inherited.
        self.fetch(assignment, now);
        if !self.partitions[assignment].evicted.is_empty() {
            self.release_due(assignment, now);
            self.review(assignment, now);
        }
    }

    /// Forgets the partition's records and receipts, and starts it again at that offset, which is committed at once.
    /// Returns false where it is on its way out.
    pub fn handle_seek(&mut self, assignment: Assignment, offset: i64, now: Time) -> bool {
        let staying = self.restart_from(assignment, Progress::at(offset), now);
        self.follow_up(now);
        staying
    }

    pub(super) fn restart_from(&mut self, assignment: Assignment, progress: Progress, now: Time) -> bool {
        if !self.is_staying(assignment) {
            return false;
        }
        let redrives = self.detach_redrives(assignment);
        let old = self.discard(assignment).expect("a partition that is staying is held");
        let assignment = self.open(old.at, now);
        self.start(assignment, progress.into(), now);
        let partition = &mut self.partitions[assignment];
        (partition.committed, partition.rewound, partition.redrives) = (old.committed, true, redrives);
        self.commits.touch(partition);
        self.commits.hurry();
        true
    }

    /// The broker refused the fetch's offset, and these are the log's bounds. Whichever way, no record is passed over.
    pub fn handle_out_of_range(
        &mut self,
        assignment: Assignment,
        earliest: i64,
        latest: i64,
        now: Time,
    ) -> Option<Reset> {
        let partition = self.partitions.get_mut(&assignment).filter(|partition| partition.fetching)?;
        if partition.position.max(partition.high) > latest {
            self.handle_seek(assignment, earliest, now);
            return Some(Reset::Truncated);
        }
        let missed = earliest > partition.position.max(partition.floor);
        partition.position = partition.position.max(earliest);
        self.commits.touch(partition);
        self.fetch(assignment, now);
        missed.then_some(Reset::Retention)
    }

    /// Another member may own it already, so there is no wait and no commit.
    pub fn handle_lost(&mut self, assignment: Assignment, now: Time) {
        self.abandon_leases(assignment);
        self.release(assignment);
        self.follow_up(now);
    }

    /// After a transaction with an unknown outcome, only the store knows what is settled.
    pub(super) fn reload_all(&mut self, now: Time) {
        let held: Vec<Assignment> = self.partitions.iter().map(|(&assignment, _)| assignment).collect();
        for assignment in held {
            self.reload(assignment, now);
        }
    }

    /// Forgets the partition's records and receipts, and starts again from what the store holds.
    pub fn handle_reload(&mut self, assignment: Assignment, now: Time) {
        self.reload(assignment, now);
        self.follow_up(now);
    }

    fn reload(&mut self, assignment: Assignment, now: Time) {
        self.abandon_leases(assignment);
        if !self.is_staying(assignment) {
            self.release(assignment);
        } else if let Some(partition) = self.discard(assignment) {
            self.handle_assigned(partition.at, now);
        }
    }

    fn is_staying(&self, assignment: Assignment) -> bool {
        self.partitions.get(&assignment).is_some_and(|it| matches!(it.phase, Phase::Loading | Phase::Active))
    }

    /// Whether the partition is loaded, and not on its way out.
    pub fn is_active(&self, assignment: Assignment) -> bool {
        self.partitions.get(&assignment).is_some_and(|partition| partition.phase == Phase::Active)
    }

    /// Whether the partition waits for `handle_loaded`.
    pub fn is_loading(&self, assignment: Assignment) -> bool {
        self.partitions.get(&assignment).is_some_and(|partition| partition.phase == Phase::Loading)
    }

    pub(super) fn release(&mut self, assignment: Assignment) {
        if let Some(partition) = self.discard(assignment) {
            self.actions.push_back(Action::Released { at: partition.at });
        }
    }

    pub(super) fn void_receipts(&mut self, assignment: Assignment) -> Vec<SlotId> {
        let slots: Vec<SlotId> = self.partitions[assignment].unsettled.iter(&self.slots).map(|(id, _)| id).collect();
        for &id in &slots {
            self.end_claim(id, Some(StaleReason::Revoked));
            // One that waits keeps its due time for the last commit.
            if self.slots[id].state.is_out() {
                self.set_state(id, State::Waiting);
            }
        }
        self.partitions[assignment].skipped.clear();
        self.end_sweep(assignment);
        slots
    }

    fn discard(&mut self, assignment: Assignment) -> Option<Partition> {
        self.halt(assignment);
        let has_changes = self.partitions.get(&assignment)?.has_changes;
        if self.commits.orphan(assignment) || has_changes {
            self.abandon_changes();
        }
        for id in self.void_receipts(assignment).into_iter().rev() {
            self.forget(id);
        }
        self.prune_ready();
        let mut partition = self.partitions.remove(&assignment)?;
        self.memory.evicted_bytes -= partition.evicted.bytes();
        self.refetches.stalled.remove(&assignment);
        set_timer(&mut self.timers, Timer::Review(assignment), &mut partition.review.timer, None);
        set_timer(&mut self.timers, Timer::Schedule(assignment), &mut partition.schedule_timer, None);
        Some(partition)
    }
}
