//! One partition's window of unsettled records, and the progress that it amounts to.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use slab::Slab;

use super::checkpoint::{self, History, Overflow, Progress, list_entry_bytes, most_list_bytes};
use super::dedup::Seen;
use super::drain::Drain;
use super::evicted::Evicted;
use super::key_queues::KeyQueue;
use super::receipt::LeaseId;
use super::redrives::Redrives;
use super::refetch::Sweep;
use super::review::Review;
use super::slot::{self, IN_PARTITION, List, Slot, SlotId};
use super::{Map, Storage, Time};
use crate::record::{Payload, TopicPartition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Its checkpoint is being looked up.
    Loading,
    Active,
    /// Delivers nothing, and waits for what is out. Once `overdue`, it waits only for transactions.
    Draining {
        overdue: bool,
    },
    /// Takes no more settlements, and waits for its last commit.
    Closing {
        failed_commits: u32,
    },
}

/// A record is *arrived* once fetched, and *admitted* once it has a slot. It may then be *evicted*, and get a slot again.
pub(super) struct Partition {
    pub at: TopicPartition,
    pub phase: Phase,
    /// `None` until it is revoked.
    pub drain: Option<Drain>,
    /// Its lookup began while a commit that may change the answer was in flight.
    pub premature: bool,
    pub fetching: bool,
    /// The next offset to fetch. Under dedup it starts below `floor`.
    pub position: i64,
    /// Fetched, but kept out for want of memory or of room in the checkpoint. These can be fetched again.
    pub arrived: VecDeque<(i64, Payload)>,
    /// The cost of the record that was last kept out, which a paused partition needs room for.
    pub kept_out_bytes: usize,
    /// Whether the last word from the broker was that there is nothing more.
    pub at_end: bool,
    /// When the broker last had a word to say, or was first asked for one.
    pub heard_at: Time,
    /// The latest offset known of.
    pub end: Option<i64>,

    pub unsettled: List<IN_PARTITION>,
    pub key_queues: Map<u64, KeyQueue>,
    pub records: usize,
    pub bytes: usize,
    pub out: usize,
    pub transacting: usize,
    pub backing_off: usize,
    /// What `unsettled` takes as a checkpoint's list.
    list_bytes: usize,
    /// The slots in `State::Scheduled`, by due time and offset.
    pub scheduled: BTreeSet<(i64, i64, SlotId)>,
    pub schedule_timer: Option<Time>,

    pub evicted: Evicted,
    /// The latest lease that an evicted record was delivered under.
    pub evicted_lease: LeaseId,
    pub review: Review,
    pub sweep: Option<Sweep>,
    /// Evicted records that an operator has skipped, by offset. Their dead letters wait for their bytes.
    pub skipped: BTreeMap<i64, SlotId>,
    pub redrives: Redrives,

    /// The offset that admission last started from.
    pub floor: i64,
    /// One past the highest settled offset, inherited or not.
    pub high: i64,
    /// What is unsettled below `high` and has not been admitted yet, and the histories of such records.
    inherited: VecDeque<i64>,
    inherited_histories: VecDeque<(i64, History)>,
    inherited_overflow: Option<Overflow>,
    pub seen: Seen,
    /// The leader epoch of the checkpoint that it started from.
    pub inherited_epoch: Option<i32>,
    /// Where the log was cut back to, until the ledger can follow.
    pub truncated_at: Option<i64>,

    /// Whether the next commit must have it.
    pub dirty: bool,
    /// Whether that is for more than a rewrite of what is stored.
    pub has_changes: bool,
    /// Whether the next commit must be stored even though it may be behind the last.
    pub rewound: bool,
    pub committed: Option<i64>,
    /// What would have held its last checkpoint whole.
    pub needs: Storage,
    /// Whether the metadata has no room for its next record.
    pub has_outgrown: bool,
    /// Until when a wait that its last checkpoint could not hold counts as long.
    pub unstored_until: Option<Time>,
}

impl Partition {
    pub fn new(at: TopicPartition, now: Time) -> Self {
        Self {
            at,
            phase: Phase::Loading,
            drain: None,
            premature: false,
            fetching: false,
            position: 0,
            arrived: VecDeque::new(),
            kept_out_bytes: 0,
            at_end: false,
            heard_at: now,
            end: None,
            unsettled: List::default(),
            key_queues: Map::default(),
            records: 0,
            bytes: 0,
            out: 0,
            transacting: 0,
            backing_off: 0,
            list_bytes: 0,
            scheduled: BTreeSet::new(),
            schedule_timer: None,
            evicted: Evicted::default(),
            evicted_lease: 0,
            review: Review::default(),
            sweep: None,
            skipped: BTreeMap::new(),
            redrives: Redrives::default(),
            floor: 0,
            high: 0,
            inherited: VecDeque::new(),
            inherited_histories: VecDeque::new(),
            inherited_overflow: None,
            seen: Seen::default(),
            inherited_epoch: None,
            truncated_at: None,
            dirty: false,
            has_changes: false,
            rewound: false,
            committed: None,
            needs: Storage::Format1,
            has_outgrown: false,
            unstored_until: None,
        }
    }

    /// Admits nothing below the first record that it must read, but reads from `look_back` before that to learn the ids.
    pub fn inherit(&mut self, progress: Progress, evicted: Evicted, look_back: i64) {
        self.floor = progress.unsettled.first().copied().unwrap_or(progress.high);
        self.position = self.floor.saturating_sub(look_back).max(0);
        (self.high, self.evicted, self.inherited_overflow) = (progress.high, evicted, progress.overflow);
        (self.inherited, self.inherited_histories) = (progress.unsettled.into(), progress.histories.into());
        self.redrives = progress.redrives.map(Redrives::from).unwrap_or_default();
    }

    /// Whether any record waits for a time, or is evicted.
    pub fn has_waits(&self) -> bool {
        self.backing_off > 0 || !self.scheduled.is_empty() || !self.evicted.is_empty()
    }

    /// The next offset that may be unsettled.
    pub fn next_unsettled(&self) -> i64 {
        self.inherited.front().copied().unwrap_or(self.high)
    }

    /// The lowest offset that has been neither admitted nor passed.
    pub fn frontier(&self) -> i64 {
        self.arrived.front().map_or(self.position, |&(offset, _)| offset).max(self.floor)
    }

    /// Whether this offset needs no slot, having been settled or admitted before it was fetched.
    pub fn was_settled(&self, offset: i64) -> bool {
        offset < self.floor || offset < self.high && self.inherited.binary_search(&offset).is_err()
    }

    /// Forgets the inherited records below this offset, which have gone from the log. Returns the first, and how many.
    pub fn pass_inherited(&mut self, offset: i64) -> Option<(i64, usize)> {
        let first = self.inherited.front().copied().filter(|&first| first < offset)?;
        let records = self.inherited.partition_point(|&inherited| inherited < offset);
        self.inherited.drain(..records);
        Some((first, records))
    }

    /// What earlier owners knew of the record that is being admitted, if they had admitted it.
    pub fn take_inherited(&mut self, offset: i64) -> Option<History> {
        let is_listed = self.inherited.pop_front_if(|inherited| *inherited == offset).is_some();
        while self.inherited_histories.pop_front_if(|(inherited, _)| *inherited < offset).is_some() {}
        if let Some((_, history)) = self.inherited_histories.pop_front_if(|(inherited, _)| *inherited == offset) {
            return Some(history);
        }
        let overflow = self.inherited_overflow.filter(|it| offset < it.to);
        let due_ms = overflow.map(|overflow| overflow.until_ms);
        (is_listed || due_ms.is_some()).then(|| History { due_ms, ..History::default() })
    }

    /// Whether every way of settling the window with this offset in it fits in `max_chars`, `slack` times over.
    pub fn acks_would_fit(&self, slots: &Slab<Slot>, offset: i64, slack: usize, max_chars: usize) -> bool {
        let head = self.unsettled.head.map(|head| slots[head].offset);
        let Some(lowest) = head.into_iter().chain(self.evicted.lowest).min() else { return true };
        let span = offset + 1 - lowest;
        let mut list_bytes = self.list_bytes;
        list_bytes += self.unsettled.tail.map_or(0, |tail| list_entry_bytes(slots[tail].offset, offset));
        if !self.evicted.is_empty() {
            // Their gaps are not known, and neither are those of the first slot and of this record.
            list_bytes += most_list_bytes(self.evicted.len() + 2, span);
        }
        let max_chars = checkpoint::chars_for_acks(lowest, span, max_chars);
        checkpoint::fits(span.saturating_mul(slack as i64), list_bytes * slack, max_chars)
    }

    pub fn link(&mut self, slots: &mut Slab<Slot>, id: SlotId) {
        self.unsettled.insert(slots, id);
        let links = slots[id].links[IN_PARTITION];
        self.list_bytes += entry_bytes(slots, links.previous, id);
        if let Some(next) = links.next {
            self.list_bytes += entry_bytes(slots, Some(id), next);
            self.list_bytes -= entry_bytes(slots, links.previous, next);
        }
        self.records += 1;
        self.bytes += slot::cost(&slots[id].payload);
    }

    pub fn unlink(&mut self, slots: &mut Slab<Slot>, id: SlotId) {
        let links = slots[id].links[IN_PARTITION];
        if let Some(next) = links.next {
            self.list_bytes += entry_bytes(slots, links.previous, next);
            self.list_bytes -= entry_bytes(slots, Some(id), next);
        }
        self.list_bytes -= entry_bytes(slots, links.previous, id);
        self.unsettled.remove(slots, id);
        self.records -= 1;
        self.bytes -= slot::cost(&slots[id].payload);
    }

    /// Adds what has not been admitted yet to the progress of what has, whose lowest unsettled offset is given.
    pub fn complete(&self, mut progress: Progress, lowest: Option<i64>) -> Progress {
        let frontier = self.frontier();
        progress.unsettled.extend(self.inherited.iter().filter(|&&offset| offset >= frontier));
        progress.histories.extend(self.inherited_histories.iter().filter(|(offset, _)| *offset >= frontier).cloned());
        progress.base = lowest.or(progress.unsettled.first().copied()).unwrap_or(frontier.max(progress.high));
        progress.high = progress.high.max(progress.base);
        progress.unsettled.retain(|&offset| offset < progress.high);
        progress.histories.retain(|&(offset, _)| offset >= progress.base);
        progress.overflow = self.inherited_overflow.filter(|overflow| overflow.to > frontier.max(progress.base));
        progress
    }

    /// The lag, less what is settled above the lowest unsettled record.
    pub fn unsettled_records(&self) -> u64 {
        if self.phase == Phase::Loading {
            return 0;
        }
        let frontier = self.frontier();
        let inherited = self.inherited.len() - self.inherited.partition_point(|&offset| offset < frontier);
        let beyond = self.end.unwrap_or(0).max(self.position) - frontier.max(self.high);
        (self.records + self.evicted.len() + self.redrives.unread().count() + inherited) as u64 + beyond.max(0) as u64
    }
}

fn entry_bytes(slots: &Slab<Slot>, previous: Option<SlotId>, id: SlotId) -> usize {
    previous.map_or(1, |previous| list_entry_bytes(slots[previous].offset, slots[id].offset))
}

impl super::Ledger {
    /// A slot's partition, which outlives it.
    pub(super) fn partition_of(&self, id: SlotId) -> &Partition {
        &self.partitions[self.slots[id].assignment]
    }
}
