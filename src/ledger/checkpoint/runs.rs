//! Histories that have no room as notes. Their due times are rounded up, so that neighbours share one run.

use prost::encoding::{decode_varint, encode_varint};

use super::{History, Progress, number};
use crate::ledger::slot::{Failures, Wait};

const SKIP: u64 = 1;
const FAILURES: u64 = 1 << 1;
const DUE: u64 = 1 << 2;
const PLANNED: u64 = 1 << 3;
const FLAG_BITS: u32 = 4;

/// More than a checkpoint without a snapshot can list. It bounds the memory that reading takes.
const MOST_HISTORIES: usize = 1 << 15;

pub(super) struct Runs {
    pub bytes: Vec<u8>,
    /// How many of the histories it has, from the first.
    pub histories: usize,
    pub is_exact: bool,
}

/// What the records of a run share.
#[derive(Clone, Copy, Default, PartialEq)]
struct Shared {
    failures: Failures,
    /// In units after the origin.
    due: Option<i64>,
    is_planned: bool,
}

impl Progress {
    /// Its place among the unsettled offsets, which are all from `high` on.
    fn place_of(&self, offset: i64) -> Option<i64> {
        if offset >= self.high {
            return Some(offset - self.high + self.unsettled.len() as i64);
        }
        self.unsettled.binary_search(&offset).ok().map(|place| place as i64)
    }

    fn offset_at(&self, place: i64) -> Option<i64> {
        match self.unsettled.get(usize::try_from(place).ok()?) {
            Some(&offset) => Some(offset),
            None => self.high.checked_add(place - self.unsettled.len() as i64).filter(|&offset| offset < i64::MAX),
        }
    }

    /// Writes as many as fit in `room`. Times count from the first, so that one which an earlier owner has rounded is
    /// seldom put off again.
    pub(super) fn write_runs(&self, unit_ms: i64, room: usize) -> Runs {
        let origin_ms = self.histories.iter().find_map(|(_, history)| history.due_ms).unwrap_or(0);
        let units = |due_ms: i64| -(origin_ms - due_ms).div_euclid(unit_ms);
        let describe = |(offset, history): &(i64, History)| {
            let (due, is_planned) = (history.due_ms.map(units), history.wait != Wait::Unplanned);
            (self.place_of(*offset), Shared { failures: history.failures, due, is_planned })
        };
        let (mut bytes, mut histories) = (Vec::new(), 0);
        encode_varint(unit_ms as u64, &mut bytes);
        encode_varint(origin_ms as u64, &mut bytes);
        let (mut next, mut failures, mut due) = (0, Failures::default(), 0);
        let mut rest = self.histories.iter().take(MOST_HISTORIES).map(describe).peekable();
        while let Some((place, shared)) = rest.next() {
            let (before, mut length) = (bytes.len(), 1);
            // A record that is settled needs no history.
            if let Some(place) = place {
                while rest.next_if_eq(&(place.checked_add(length), shared)).is_some() {
                    length += 1;
                }
                let skipped = place - std::mem::replace(&mut next, place + length);
                let has_other_failures = std::mem::replace(&mut failures, shared.failures) != shared.failures;
                let flags = [(skipped > 0, SKIP), (has_other_failures, FAILURES), (shared.due.is_some(), DUE)];
                let flags = flags.into_iter().chain([(shared.is_planned, PLANNED)]).filter(|(is_set, _)| *is_set);
                encode_varint(((length as u64 - 1) << FLAG_BITS) + flags.map(|it| it.1).sum::<u64>(), &mut bytes);
                if skipped > 0 {
                    encode_varint(skipped as u64, &mut bytes);
                }
                if has_other_failures {
                    encode_varint(failures.attempts.into(), &mut bytes);
                    encode_varint(failures.counted_attempts.into(), &mut bytes);
                }
                if let Some(step) = shared.due.map(|own| own - std::mem::replace(&mut due, own)) {
                    encode_varint(((step << 1) ^ (step >> 63)) as u64, &mut bytes);
                }
            }
            if bytes.len() > room {
                bytes.truncate(before);
                break;
            }
            histories += length as usize;
        }
        let is_exact = |(_, it): &(i64, History)| {
            it.reason.is_none() && it.due_ms.is_none_or(|due_ms| (due_ms - origin_ms) % unit_ms == 0)
        };
        Runs { bytes, histories, is_exact: self.histories[..histories].iter().all(is_exact) }
    }

    pub(super) fn read_runs(&mut self, mut rest: &[u8]) -> Option<()> {
        let (unit_ms, origin_ms): (i64, i64) = (number(&mut rest)?, number(&mut rest)?);
        let (mut place, mut failures, mut due) = (0i64, Failures::default(), 0i64);
        self.histories.clear();
        while !rest.is_empty() {
            let head = decode_varint(&mut rest).ok()?;
            if head & SKIP != 0 {
                place = place.checked_add(number(&mut rest)?)?;
            }
            if head & FAILURES != 0 {
                failures = Failures { attempts: number(&mut rest)?, counted_attempts: number(&mut rest)? };
            }
            let wait = if head & PLANNED != 0 { Wait::Planned } else { Wait::Unplanned };
            let mut history = History { failures, wait, ..History::default() };
            if head & DUE != 0 {
                let zigzag = decode_varint(&mut rest).ok()?;
                due = due.checked_add((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))?;
                history.due_ms = Some(origin_ms.checked_add(due.checked_mul(unit_ms)?).filter(|&it| it >= 0)?);
            }
            for _ in 0..=head >> FLAG_BITS {
                let offset = self.offset_at(place).filter(|_| self.histories.len() < MOST_HISTORIES)?;
                self.histories.push((offset, history.clone()));
                place += 1;
            }
        }
        Some(())
    }
}
