//! When to commit, and what. One commit is in flight at a time, and each is built from the current state.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::checkpoint::{MOST_POINTER_CHARS, Overflow};
use super::partition::{Partition, Phase};
use super::transactions::{Transaction, TransactionId};
use super::{Action, Assignment, Ledger, Time};
use crate::config::CommitPolicy;
use crate::record::{Checkpoint, TopicPartition};

const FIRST_RETRY: Duration = Duration::from_millis(25);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);

/// Under `async`, commits follow each other at once. Snapshots are built at this rate, or that would be all
/// that is done.
const SNAPSHOT_BYTES_PER_MS: usize = 4 << 10;

/// Store all of this as one, and answer with `handle_commit`.
#[derive(Debug)]
pub struct Commit {
    pub partitions: Vec<Saved>,
    /// The calls whose records must be written in the same Kafka transaction.
    pub transactions: Vec<TransactionId>,
}

#[derive(Clone, Debug)]
pub struct Saved {
    pub at: TopicPartition,
    pub checkpoint: Checkpoint,
    /// The checkpoint of a partition that has outgrown the metadata, which then has only its acks, or nothing. The store
    /// writes it, and points to it in the metadata.
    pub snapshot: Option<Spilled>,
    /// One past the highest offset that the checkpoint has as settled.
    pub high: i64,
    /// After a seek or a reset: a store that only moves forward must take this one anyway.
    pub rewound: bool,
}

#[derive(Clone, Debug)]
pub struct Spilled {
    pub bytes: Bytes,
    /// Stands for its due times, in `handle_snapshot_gone`.
    pub overflow: Option<Overflow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitOutcome {
    Stored,
    /// For a passing cause, such as a rebalance. A transaction wrote nothing; plain offsets may have been stored.
    Failed,
    /// A transaction wrote nothing because of what was in it.
    Refused,
    /// As `Failed`, because a checkpoint is longer than the broker allows.
    TooLong,
    /// A transaction may or may not have committed.
    Unknown,
}

/// Stands for every change made before it was taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// A partition in a commit.
struct Carried {
    offset: i64,
    rewound: bool,
    has_changes: bool,
}

struct InFlight {
    ticket: Ticket,
    partitions: BTreeMap<Assignment, Carried>,
    transactions: Vec<Transaction>,
    /// Whether it carries a partition that the ledger has since forgotten.
    orphaned: bool,
    /// The length that one of its checkpoints was padded to.
    padded_chars: Option<usize>,
    longest_chars: usize,
}

#[derive(Default)]
pub(super) struct Commits {
    pub dirty: bool,
    urgent: bool,
    in_flight: Option<InFlight>,
    started: Ticket,
    confirmed: Ticket,
    started_at: Time,
    /// What the last commit spilled.
    snapshot_bytes: usize,
    failures: u32,
    retry_at: Time,
}

impl Commits {
    pub fn touch(&mut self, partition: &mut Partition) {
        partition.has_changes = true;
        self.rewrite(partition);
    }

    fn rewrite(&mut self, partition: &mut Partition) {
        (partition.dirty, self.dirty) = (true, true);
    }

    /// The next commit does not wait for `commit_interval`.
    pub fn hurry(&mut self) {
        self.urgent = true;
    }

    pub fn carries(&self, assignment: Assignment) -> bool {
        self.in_flight.as_ref().is_some_and(|commit| commit.partitions.contains_key(&assignment))
    }

    /// The partition is being forgotten. Returns whether the commit in flight carries changes to it.
    pub fn orphan(&mut self, assignment: Assignment) -> bool {
        let Some(commit) = &mut self.in_flight else { return false };
        let carried = commit.partitions.get(&assignment);
        commit.orphaned |= carried.is_some();
        carried.is_some_and(|it| it.has_changes)
    }

    pub fn is_orphaned(&self) -> bool {
        self.in_flight.as_ref().is_some_and(|commit| commit.orphaned)
    }
}

impl Ledger {
    pub fn ticket(&self) -> Ticket {
        Ticket(self.commits.started.0 + u64::from(self.commits.dirty))
    }

    /// A caller waits for the next commit, which therefore does not wait for `commit_interval`.
    pub fn hurry_commit(&mut self) {
        self.commits.urgent |= self.commits.dirty;
    }

    /// An older commit may have been stored over the last one, so every active partition is committed again.
    pub fn handle_doubt(&mut self) {
        let active = self.partitions.values_mut().filter(|partition| partition.phase == Phase::Active);
        for partition in active {
            self.commits.touch(partition);
        }
    }

    /// Every active partition is committed again, though what is stored has all of it. So nothing is lost if that fails.
    pub fn handle_rewrite(&mut self) {
        for partition in self.partitions.values_mut().filter(|partition| partition.phase == Phase::Active) {
            self.commits.rewrite(partition);
        }
    }

    /// What is stored beside the partition's checkpoint has changed, so it is committed at once.
    pub fn handle_marked(&mut self, assignment: Assignment) {
        if let Some(partition) = self.partitions.get_mut(&assignment).filter(|it| it.phase == Phase::Active) {
            self.commits.touch(partition);
            self.commits.hurry();
        }
    }

    /// Whether the ticket's changes are stored, unless an `Action::Unconfirmed` has come since it was taken.
    pub fn is_confirmed(&self, ticket: Ticket) -> bool {
        ticket <= self.commits.confirmed
    }

    /// A rebalance must not be answered meanwhile, or the commit could land in the next owner's generation.
    pub fn is_committing(&self) -> bool {
        self.commits.in_flight.is_some()
    }

    pub(super) fn commit_due(&self) -> Option<Time> {
        let commits = &self.commits;
        if commits.in_flight.is_some() {
            return None;
        }
        let pause = match self.config.commit {
            _ if commits.urgent => Duration::ZERO,
            CommitPolicy::Auto => self.config.commit_interval,
            CommitPolicy::Async => Duration::from_millis((commits.snapshot_bytes / SNAPSHOT_BYTES_PER_MS) as u64),
            CommitPolicy::Sync | CommitPolicy::AtMostOnce => Duration::ZERO,
        };
        let changes_due = commits.dirty.then(|| commits.started_at + pause.min(self.config.commit_interval));
        let due = changes_due.into_iter().chain(self.transactions_due()).min()?;
        Some(due.max(commits.started_at).max(commits.retry_at))
    }

    pub fn poll_commit(&mut self, now: Time) -> Option<Commit> {
        self.commit_due().filter(|&due| due <= now)?;
        let transactions = self.begin_transactions();
        // A transaction that was dropped just now may be all that a drain was waiting for.
        self.follow_up(now);
        let (mut saved, mut partitions) = (Vec::new(), BTreeMap::new());
        let mut padded_chars = None;
        let dirty = self.partitions.iter().filter(|(_, partition)| partition.dirty);
        for assignment in dirty.map(|(&assignment, _)| assignment).collect::<Vec<_>>() {
            let pad = padded_chars.is_none() && self.metadata_limit.is_probing();
            let (partition, is_padded) = self.save(assignment, pad, now);
            padded_chars = padded_chars.or(is_padded.then_some(self.metadata_limit.unrefused_chars));
            let (offset, rewound) = (partition.checkpoint.offset, partition.rewound);
            let has_changes = std::mem::take(&mut self.partitions[assignment].has_changes);
            partitions.insert(assignment, Carried { offset, rewound, has_changes });
            saved.push(partition);
        }
        self.recount_storage();
        let commits = &mut self.commits;
        commits.started.0 += 1;
        (commits.dirty, commits.urgent, commits.started_at) = (false, false, now);
        if saved.is_empty() && transactions.is_empty() {
            commits.confirmed = commits.started;
            return None;
        }
        commits.snapshot_bytes = saved.iter().flat_map(|it| &it.snapshot).map(|it| it.bytes.len()).sum();
        let chars = |it: &Saved| it.checkpoint.metadata.len() + it.snapshot.as_ref().map_or(0, |_| MOST_POINTER_CHARS);
        let longest_chars = saved.iter().map(chars).max().unwrap_or(0).min(self.metadata_limit.unrefused_chars);
        let commit = Commit { partitions: saved, transactions: transactions.iter().map(|it| it.id).collect() };
        commits.in_flight = Some(InFlight {
            ticket: commits.started,
            partitions,
            transactions,
            orphaned: false,
            padded_chars,
            longest_chars,
        });
        Some(commit)
    }

    pub fn handle_commit(&mut self, outcome: CommitOutcome, now: Time) {
        let commit = self.commits.in_flight.take().expect("an outcome answers the commit in flight");
        // With no call to blame, or nothing to shorten, a refusal would be tried again at once and for ever.
        let outcome = match outcome {
            CommitOutcome::Refused if commit.transactions.is_empty() => CommitOutcome::Failed,
            CommitOutcome::TooLong if !self.metadata_limit.refuse(commit.longest_chars) => CommitOutcome::Failed,
            outcome => outcome,
        };
        let stored = outcome == CommitOutcome::Stored;
        for (assignment, Carried { offset, rewound, has_changes }) in commit.partitions {
            let Some(partition) = self.partitions.get_mut(&assignment) else { continue };
            if stored {
                partition.committed = Some(offset);
                // Padding is not left for Kafka's tools to show.
                if commit.padded_chars.is_some() {
                    self.commits.touch(partition);
                }
                continue;
            }
            partition.rewound |= rewound;
            partition.has_changes |= has_changes;
            self.commits.rewrite(partition);
            if let (Phase::Closing { failed_commits }, CommitOutcome::Failed) = (&mut partition.phase, outcome) {
                *failed_commits += 1;
            }
        }
        let commits = &mut self.commits;
        if stored {
            (commits.confirmed, commits.failures) = (commit.ticket, 0);
            if let Some(chars) = commit.padded_chars {
                self.metadata_limit.accepted_chars = chars;
            }
        } else {
            (commits.dirty, commits.urgent) = (true, true);
        }
        if outcome == CommitOutcome::Failed {
            commits.retry_at = now + SLOWEST_RETRY.min(FIRST_RETRY * (1 << commits.failures.min(8)));
            commits.failures = commits.failures.saturating_add(1);
        }
        if commit.orphaned {
            self.end_committing_redrives(stored);
        }
        if stored && !commit.transactions.is_empty() {
            let took = now.saturating_sub(self.commits.started_at);
            self.gathering.handle_committed(commit.transactions.len(), self.transactions.len(), took, now);
        }
        self.end_transactions(commit.transactions, outcome);
        if outcome == CommitOutcome::Unknown {
            self.reload_all(now);
        } else if commit.orphaned {
            self.repeat_premature_loads(now);
        }
        self.follow_up(now);
    }

    /// Changes are being thrown away before they were stored.
    pub(super) fn abandon_changes(&mut self) {
        self.leases.doubt_all();
        self.actions.push_back(Action::Unconfirmed);
    }
}
