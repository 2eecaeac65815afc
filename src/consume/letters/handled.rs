//! The offsets of one partition of a dead-letter topic at which no letter of the group waits, and their stored form.
//!
//! Until a redriven letter is settled, only the state topic says that it is still to be delivered. So those letters are
//! also listed apart, with that topic's id, and wait again if it is deleted.

use std::ops::Range;

use super::offset_set::OffsetSet;
use crate::ledger::MAX_METADATA_CHARS;
use crate::record::Checkpoint;

/// May follow the stored form any number of times.
pub const PADDING: char = '.';
const SEPARATOR: char = '~';

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handled {
    all: OffsetSet,
    /// Part of `all`. It may have letters that were settled since the state topic was last read.
    unsettled: OffsetSet,
    /// Zero while nothing is unsettled.
    state_topic_id: u128,
}

impl Handled {
    /// Everything below it is handled.
    pub fn base(&self) -> i64 {
        self.all.base()
    }

    pub fn contains(&self, offset: i64) -> bool {
        self.all.contains(offset)
    }

    pub fn has_unsettled(&self) -> bool {
        !self.unsettled.is_empty()
    }

    pub fn insert(&mut self, offsets: Range<i64>) {
        self.all.insert(offsets);
    }

    /// For a letter that a record of that state topic redrives.
    pub fn insert_redriven(&mut self, offset: i64, state_topic_id: u128) {
        self.follow(state_topic_id);
        if !self.all.contains(offset) {
            self.all.insert(offset..offset + 1);
            self.unsettled.insert(offset..offset + 1);
            self.state_topic_id = state_topic_id;
        }
    }

    /// Adds offsets that hold no letter of the group, where they follow a handled one. That starts no run.
    pub fn pass(&mut self, gap: Range<i64>) {
        if gap.start > 0 && self.unsettled.contains(gap.start - 1) {
            self.unsettled.insert(gap.clone());
        }
        if self.all.contains(gap.start - 1) {
            self.all.insert(gap);
        }
    }

    /// Has the unsettled letters wait again, unless their redrives are in the state topic of that id.
    pub fn follow(&mut self, state_topic_id: u128) {
        if self.state_topic_id != state_topic_id {
            for offsets in std::mem::take(&mut self.unsettled).ranges() {
                self.all.remove(offsets);
            }
            self.state_topic_id = 0;
        }
    }

    pub fn settle_below(&mut self, offset: i64) {
        self.unsettled.remove(0..offset);
        if self.unsettled.is_empty() {
            self.state_topic_id = 0;
        }
    }

    /// What is stored has the last word on which letters are unsettled.
    pub fn merge(&mut self, stored: &Self) {
        self.follow(0);
        for offsets in stored.all.ranges() {
            self.all.insert(offsets);
        }
        (self.unsettled, self.state_topic_id) = (stored.unsettled.clone(), stored.state_topic_id);
    }

    /// A full commit goes without the unsettled letters, since redriving is how an operator makes room in it.
    pub fn encode(&self) -> Checkpoint {
        let mut checkpoint = self.all.encode();
        if self.has_unsettled() {
            let Checkpoint { offset, metadata, .. } = self.unsettled.encode();
            let unsettled = format!("{SEPARATOR}{:032x}{SEPARATOR}{offset}{SEPARATOR}{metadata}", self.state_topic_id);
            if checkpoint.metadata.len() + unsettled.len() <= MAX_METADATA_CHARS {
                checkpoint.metadata.push_str(&unsettled);
            }
        }
        checkpoint
    }

    pub fn decode(checkpoint: &Checkpoint) -> Self {
        let mut parts = checkpoint.metadata.trim_end_matches(PADDING).split(SEPARATOR);
        let all = OffsetSet::decode(checkpoint.offset, parts.next().unwrap_or_default());
        let mut unsettled = || {
            let id = u128::from_str_radix(parts.next()?, 16).ok().filter(|&id| id != 0)?;
            Some((OffsetSet::decode(parts.next()?.parse::<u64>().ok()?.try_into().ok()?, parts.next()?), id))
        };
        let (unsettled, state_topic_id) = unsettled().unwrap_or_default();
        Self { all, unsettled, state_topic_id }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn redriving() -> Handled {
        let mut handled = Handled::default();
        handled.insert(0..5);
        handled.insert(8..9);
        for offset in [5, 7, 8, 9] {
            handled.insert_redriven(offset, 0xab);
        }
        handled.pass(6..7);
        handled
    }

    fn waiting(handled: &Handled) -> Vec<i64> {
        (0..11).filter(|&offset| !handled.contains(offset)).collect()
    }

    #[test]
    fn it_has_its_stored_form() {
        let mut stored = redriving().encode();
        assert_eq!((stored.offset, &*stored.metadata), (10, "~000000000000000000000000000000ab~0~letters1:AAUBFw"));
        stored.metadata.extend([PADDING; 3]);
        assert_eq!(Handled::decode(&stored), redriving());
    }

    #[test]
    fn only_unsettled_letters_wait_again_and_only_under_another_state_topic() {
        for (settled_below, state_topic_id, expected) in
            [(0, 0xab, vec![10]), (0, 0xcd, vec![5, 6, 7, 9, 10]), (7, 0xcd, vec![7, 9, 10]), (10, 0xcd, vec![10])]
        {
            let mut handled = redriving();
            handled.settle_below(settled_below);
            handled.follow(state_topic_id);
            assert_eq!(waiting(&handled), expected);
        }
    }
}
