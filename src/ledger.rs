//! The ledger of one consumer group: which records are waiting, who holds them, and what may be committed.
//!
//! It does no I/O and reads no clock, so that a seeded simulator can drive it through any history.

mod batches;
mod census;
mod checkpoint;
mod commit;
mod continuation;
mod dedup;
mod drain;
mod evicted;
mod eviction;
mod failure;
mod gathering;
mod intake;
mod key_queues;
mod leases;
mod lowest_first;
mod memory;
mod metadata_limit;
mod outage;
mod ownership;
mod partition;
mod partitions;
mod progress;
mod rate_limit;
mod receipt;
mod redrives;
mod refetch;
mod review;
mod schedule;
mod settle;
mod settlement;
mod slot;
mod sorted;
mod status;
mod storage;
#[cfg(test)]
mod tests;
mod transactions;
mod truncation;

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use slab::Slab;

pub use batches::{Batch, Delivery, LeaseRequest, Window};
pub use census::{Stuck, Waiting};
pub use checkpoint::{
    Attachment, MAX_METADATA_CHARS, MAX_POINTER_BYTES, MAX_SNAPSHOT_BYTES, Overflow, is_sound_snapshot,
};
pub use commit::{CommitOutcome, Saved, Ticket};
pub use continuation::Claim;
pub use failure::{DeadLetter, MAX_REASON_BYTES, REDRIVE_GROUP, REDRIVE_TOPIC, Skipped, redriven_for};
pub use key_queues::order_key_of;
pub use leases::{CloseReason, StreamId};
pub use ownership::Reset;
pub use receipt::Receipt;
pub use redrives::{LetterPlace, LetterTopic, REDRIVE_WINDOW, Redrive, RedriveCursor};
pub use refetch::SweepId;
pub use settlement::{Extend, Reject, Release, Retry, Settled, Settlement, Shortened, Stale, StaleReason};
pub use slot::RecordId;
pub use status::{Idle, PartitionState, PartitionStatus, Tally};
pub use storage::Storage;
pub use transactions::{Transacted, TransactionId};

use crate::config::GroupConfig;
use crate::record::{GroupName, TopicPartition};
use lowest_first::LowestFirst;
use partitions::Partitions;
use receipt::LeaseId;
use slot::{Slot, SlotId};

/// The time since any fixed moment.
pub type Time = Duration;

/// A fixed hasher, so that a simulator's seed replays exactly.
type Map<K, V> = std::collections::HashMap<K, V, foldhash::fast::FixedState>;

/// One spell of owning one partition. A seek or a reload begins a new one, which voids the old one's receipts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Assignment(u32);

/// What the ledger needs done.
#[derive(Debug)]
pub enum Action {
    /// Look up where the partition starts, and answer with `handle_loaded`.
    Load {
        assignment: Assignment,
        at: TopicPartition,
    },
    /// Fetch from this offset, forgetting whatever was prefetched.
    Fetch {
        assignment: Assignment,
        at: TopicPartition,
        offset: i64,
    },
    /// Stop fetching.
    Halt {
        at: TopicPartition,
    },
    /// Beside the partition's fetch, read from this offset for `handle_refetched`. It replaces the partition's last.
    Refetch {
        sweep: SweepId,
        at: TopicPartition,
        offset: i64,
    },
    EndRefetch {
        at: TopicPartition,
    },
    /// Retention or compaction removed `records` while they waited, so they are settled undelivered.
    Deleted {
        at: TopicPartition,
        records: usize,
        first_offset: i64,
    },
    /// The record's `postern-deliver-at` is too far ahead and it is `held`, or is malformed and counts for nothing.
    BadDeliverAt {
        at: TopicPartition,
        offset: i64,
        held: bool,
    },
    /// The ledger no longer holds the partition.
    Released {
        at: TopicPartition,
    },
    /// The partition is going while receivers hold live leases on `records` of it, from `first_offset` on.
    Abandoned {
        at: TopicPartition,
        records: usize,
        first_offset: i64,
    },
    /// Write the copy, and answer with `handle_dead_letter`.
    DeadLetter(DeadLetter),
    Transacted {
        id: TransactionId,
        result: Transacted,
    },
    /// Changes were given up before they were stored, so no ticket issued until now counts as confirmed.
    Unconfirmed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Lease(LeaseId),
    Backoff(SlotId),
    Drain(Assignment),
    Schedule(Assignment),
    Review(Assignment),
}

/// Moves a timer that is set at `current`.
fn set_timer(timers: &mut BTreeSet<(Time, Timer)>, timer: Timer, current: &mut Option<Time>, due: Option<Time>) {
    if let Some(old) = std::mem::replace(current, due) {
        timers.remove(&(old, timer));
    }
    if let Some(due) = due {
        timers.insert((due, timer));
    }
}

/// Inputs are `handle_*` and `lease`; outputs are `poll_*`.
///
/// After any input, call `poll_commit`, then `poll_action` until it returns `None`, and carry out every `Fetch`
/// and `Halt` before handing over another record. Call `handle_time` no later than `poll_timeout` says.
/// A `Load` replaces any earlier one for its partition, and so does a `Fetch` with a new assignment.
pub struct Ledger {
    group: GroupName,
    config: GroupConfig,
    /// Random for each ledger, so that an earlier process's receipts match nothing.
    session: u64,
    partitions: Partitions,
    assignments: u32,
    draining: Vec<Assignment>,
    truncations: Vec<Assignment>,
    slots: Slab<Slot>,
    /// Records at the head of a free key queue, oldest first. Entries are checked when taken, not when they go stale.
    ready: LowestFirst<RecordId>,
    timers: BTreeSet<(Time, Timer)>,
    actions: VecDeque<Action>,
    memory: memory::Memory,
    intake: intake::Intake,
    leases: leases::Leases,
    commits: commit::Commits,
    transactions: VecDeque<transactions::Transaction>,
    gathering: gathering::Gathering,
    /// Whether some of the group's acks are known to be transactions', here or at an earlier owner.
    has_transacted: bool,
    metadata_limit: metadata_limit::MetadataLimit,
    storing: storage::Storing,
    refetches: refetch::Refetches,
    redrive_news: bool,
    rate_limit: rate_limit::RateLimit,
    clock: schedule::Clock,
    /// The last time that it was handed.
    latest: Time,
    guard: outage::Guard,
    tally: Tally,
}

impl Ledger {
    pub fn new(group: GroupName, config: GroupConfig, session: u64, capacity_bytes: usize) -> Self {
        Self {
            group,
            metadata_limit: metadata_limit::MetadataLimit::new(config.offsets),
            config,
            session,
            partitions: Partitions::default(),
            assignments: 0,
            draining: Vec::new(),
            truncations: Vec::new(),
            slots: Slab::new(),
            ready: LowestFirst::new(),
            timers: BTreeSet::new(),
            actions: VecDeque::new(),
            memory: memory::Memory::new(capacity_bytes),
            intake: intake::Intake::default(),
            leases: leases::Leases::default(),
            commits: commit::Commits::default(),
            transactions: VecDeque::new(),
            gathering: Default::default(),
            has_transacted: false,
            storing: Default::default(),
            refetches: Default::default(),
            redrive_news: false,
            rate_limit: Default::default(),
            clock: Default::default(),
            latest: Time::ZERO,
            guard: outage::Guard::default(),
            tally: Tally::default(),
        }
    }

    pub fn handle_time(&mut self, now: Time) {
        while let Some(&(due, timer)) = self.timers.first()
            && due <= now
        {
            self.timers.pop_first();
            match timer {
                Timer::Lease(lease) => self.expire(lease, now),
                Timer::Backoff(slot) => self.end_backoff(slot),
                Timer::Drain(assignment) => self.end_wait_for_leases(assignment),
                Timer::Schedule(assignment) => self.release_due(assignment, now),
                Timer::Review(assignment) => self.review(assignment, now),
            }
        }
        self.rate_limit.advance(now);
        self.follow_up(now);
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    pub fn has_actions(&self) -> bool {
        !self.actions.is_empty()
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        [self.timers.first().map(|&(due, _)| due), self.commit_due(), self.allowance_due()].into_iter().flatten().min()
    }

    /// What any change may have made possible: the end of a drain, and then room for more records.
    fn follow_up(&mut self, now: Time) {
        self.latest = now;
        self.apply_truncations(now);
        self.advance_drains();
        if !self.refetches.stalled.is_empty() && self.memory.has_room_for_followers(2) {
            self.resume_sweeps(now);
        }
        self.admit_waiting(now);
    }
}
