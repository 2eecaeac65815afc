//! The bases that a member's next snapshots may be written against, for as long as no cleanup can have removed them.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;

use super::Frame;
use crate::ledger::Time;
use crate::record::TopicPartition;

/// A commit may fail, or be overwritten by a late one, and a cleanup then takes its base for an orphan. With the time
/// that a snapshot has to be committed in, this is less than lies between two cleanups.
const UNCONFIRMED_LIFE: Duration = Duration::from_secs(60);

/// A cleanup removes a chunk that is a day old as soon as it is replaced, when a late commit could still name it.
const LIFE: Duration = Duration::from_hours(1);

#[derive(Debug)]
pub struct Base {
    pub frame: Frame,
    pub(super) plain: Bytes,
    /// What `StateTopic::open` returned when it was written.
    pub(super) opened: u64,
    /// Of all the deltas against it.
    pub(super) delta_bytes: usize,
    /// Where it or its latest delta was written.
    pub(super) last_offset: Option<i64>,
    written_at: Time,
    /// When the latest stored commit that names it was begun.
    confirmed_at: Time,
}

impl Base {
    pub(super) fn new(frame: Frame, plain: Bytes, opened: u64, now: Time) -> Self {
        Self { frame, plain, opened, delta_bytes: 0, last_offset: None, written_at: now, confirmed_at: now }
    }

    fn is_usable(&self, now: Time) -> bool {
        now < (self.confirmed_at + UNCONFIRMED_LIFE).min(self.written_at + LIFE)
    }
}

/// A base that is not put back is never named again, which is what a cleanup goes by. So `take` a partition's for each
/// of its commits, with a snapshot or without, and when another member may have committed it.
#[derive(Default)]
pub struct Bases {
    kept: BTreeMap<TopicPartition, Base>,
    /// The partitions of the commit in flight that name one, and when that was begun.
    committing: Vec<(TopicPartition, Time)>,
}

impl Bases {
    pub fn take(&mut self, at: &TopicPartition, now: Time) -> Option<Base> {
        self.kept.remove(at).filter(|base| base.is_usable(now))
    }

    /// A commit that names it is being sent.
    pub fn put(&mut self, at: &TopicPartition, base: Base, begun_at: Time) {
        self.kept.insert(at.clone(), base);
        self.committing.push((at.clone(), begun_at));
    }

    pub fn end_commit(&mut self, stored: bool) {
        for (at, begun_at) in self.committing.drain(..) {
            if let Some(base) = self.kept.get_mut(&at).filter(|_| stored) {
                base.confirmed_at = begun_at;
            }
        }
    }

    /// Gives back the memory of partitions that stand still.
    pub fn expire(&mut self, now: Time) {
        self.kept.retain(|_, base| base.is_usable(now));
    }
}
