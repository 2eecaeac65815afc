//! A pass over a partition's evicted records, which counts them and picks those to fetch again.
//!
//! An index by due time would cost as much memory as the entries do. So every change asks for a pass, and passes are
//! spaced by their length.

use std::collections::BinaryHeap;
use std::time::Duration;

use super::census::Census;
use super::evicted::{Entry, NO_KEY};
use super::partition::{Partition, Phase};
use super::slot::{Slot, State, Wait};
use super::{Assignment, Ledger, Time, Timer, set_timer};

/// A record is fetched again at least this long before it is due.
const LEAD: Duration = Duration::from_secs(1);
/// A sweep also takes what is due this soon, so that records share sweeps.
pub(super) const HORIZON: Duration = LEAD.saturating_mul(2);

/// The most records that sweeps look for at once, over all partitions and of one key.
const SWEEP_RECORDS: usize = 16_384;
const KEY_RECORDS: usize = 4_096;

/// The pause after a pass is some tens of times what it took.
const LEAST_PAUSE: Duration = Duration::from_millis(2);
const PAUSE_PER_ENTRY: Duration = Duration::from_nanos(100);
const PAUSE_PER_KEY: Duration = Duration::from_micros(1);

/// A record that has failed this often is taken to fail again.
pub(super) const STUCK_ATTEMPTS: u32 = 3;

#[derive(Default)]
pub(super) struct Review {
    pub timer: Option<Time>,
    not_before: Time,
    /// Where the last sweep had to stop. Keys that begin below it wait for those that have not had their turn.
    cursor: i64,
    /// As of the last pass.
    pub census: Census,
}

/// The earliest unsettled record of a key, evicted or not.
#[derive(Clone, Copy)]
pub(super) struct Head {
    pub offset: i64,
    pub due: Time,
    pub wait: Wait,
    is_stuck: bool,
}

impl Head {
    pub fn of(entry: &Entry) -> Self {
        let is_stuck = u32::from(entry.attempts) >= STUCK_ATTEMPTS;
        Self { offset: entry.offset, due: entry.due(), wait: entry.wait, is_stuck }
    }

    pub fn of_slot(slot: &Slot) -> Self {
        let due = if let State::BackingOff { until } = slot.state { until } else { Time::ZERO };
        let is_stuck = slot.failures.attempts >= STUCK_ATTEMPTS || slot.dead_letter_pending;
        Self { offset: slot.offset, due, wait: slot.wait, is_stuck }
    }

    /// Whether a later record of its key has no prospect of delivery by `horizon`. One that has failed too was in its
    /// batch, and may be again.
    pub fn holds_up(self, attempts: u32, horizon: Time) -> bool {
        self.due > horizon || self.is_stuck && attempts == 0
    }
}

/// The least `most` of what it is given.
pub(super) struct Least<T> {
    most: usize,
    items: BinaryHeap<T>,
}

impl<T: Ord> Least<T> {
    pub fn new(most: usize) -> Self {
        Self { most, items: BinaryHeap::new() }
    }

    pub fn push(&mut self, item: T) {
        if self.items.len() < self.most {
            self.items.push(item);
        } else if let Some(mut greatest) = self.items.peek_mut().filter(|greatest| item < **greatest) {
            *greatest = item;
        }
    }

    pub fn into_sorted(self) -> Vec<T> {
        self.items.into_sorted_vec()
    }
}

impl Ledger {
    pub(super) fn head_of(&self, partition: &Partition, key: u64) -> Option<Head> {
        self.resident_head(partition, key).or_else(|| partition.evicted.first_of(key).map(Head::of))
    }

    /// The key's head, unless that is evicted.
    pub(super) fn resident_head(&self, partition: &Partition, key: u64) -> Option<Head> {
        let queue = partition.key_queues.get(&key)?;
        let slot = Some(&self.slots[queue.head()?]).filter(|slot| slot.offset < queue.barrier)?;
        Some(Head::of_slot(slot))
    }

    pub(super) fn ask_for_review(&mut self, assignment: Assignment) {
        let review = &mut self.partitions[assignment].review;
        if review.timer.is_none_or(|due| due > review.not_before) {
            set_timer(&mut self.timers, Timer::Review(assignment), &mut review.timer, Some(review.not_before));
        }
    }

    pub(super) fn review(&mut self, assignment: Assignment, now: Time) {
        let partition = &self.partitions[assignment];
        let may_sweep = partition.sweep.is_none() && partition.phase == Phase::Active;
        let (horizon, most) = (now + HORIZON, (SWEEP_RECORDS / self.partitions.len()).max(256));
        let (mut wanted, mut census, mut next_due) = (Least::new(most), Census::default(), Time::MAX);
        let (mut lowest, mut keys, mut lacks_room) = (i64::MAX, 0, false);

        // The key in hand: its head, whether it has had its turn, and how many more of its records may be wanted.
        let (mut key, mut head, mut had_turn, mut places) = (NO_KEY, Head::of(&Entry::default()), false, 0);
        for entry in partition.evicted.queued.iter() {
            if entry.key != key || key == NO_KEY {
                let resident = self.resident_head(partition, entry.key);
                let has_room = resident.is_none() || self.has_room_for_followers(partition, entry.key, 2);
                lacks_room |= !has_room && !self.memory.has_room_for_followers(2);
                (key, head, keys) = (entry.key, resident.unwrap_or(Head::of(entry)), keys + 1);
                had_turn = entry.offset < partition.review.cursor;
                places = if may_sweep && has_room { KEY_RECORDS } else { 0 };
            }
            lowest = lowest.min(entry.offset);
            census.count(Head::of(entry), head, entry.since(), now);
            if places == 0 {
                continue;
            }
            if entry.due() > horizon {
                (next_due, places) = (next_due.min(entry.due()), 0);
            } else if head.offset < entry.offset && head.holds_up(entry.attempts.into(), horizon) {
                places = 0;
            } else {
                wanted.push((had_turn, *entry));
                places -= 1;
            }
        }
        let (horizon_ms, mut places) = (self.clock.now_ms(horizon), if may_sweep { most } else { 0 });
        for entry in partition.evicted.scheduled.iter() {
            lowest = lowest.min(entry.offset);
            let due_ms = entry.due_ms as i64;
            census.count_scheduled(self.clock.is_too_far(due_ms, now), entry.since());
            if places > 0 && due_ms <= horizon_ms {
                wanted.push((false, *entry));
                places -= 1;
            } else if places > 0 {
                (next_due, places) = (next_due.min(self.clock.time_of(due_ms)), 0);
            }
        }

        let pause = LEAST_PAUSE + PAUSE_PER_ENTRY * partition.evicted.len() as u32 + PAUSE_PER_KEY * keys;
        let mut wanted = wanted.into_sorted();
        let cut_at = wanted.get(most - 1).map(|(_, entry)| entry.offset);
        let first_turn = wanted.first().map(|&(had_turn, _)| had_turn);
        wanted.retain(|&(had_turn, _)| Some(had_turn) == first_turn);

        let partition = &mut self.partitions[assignment];
        partition.evicted.lowest = (lowest < i64::MAX).then_some(lowest);
        let review = &mut partition.review;
        (review.census, review.not_before) = (census, now + pause);
        let again = (next_due < Time::MAX).then(|| (next_due - LEAD).max(review.not_before));
        set_timer(&mut self.timers, Timer::Review(assignment), &mut review.timer, again);
        if may_sweep {
            review.cursor = cut_at.filter(|_| wanted.len() == most).unwrap_or(0);
        }
        if lacks_room {
            self.refetches.stalled.insert(assignment);
        }
        if partition.sweep.is_none() {
            self.begin_sweep(assignment, wanted.into_iter().map(|(_, entry)| entry).collect(), now);
        }
    }
}
