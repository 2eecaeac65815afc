//! What follows the unsettled offsets in format 1, which every version reads.
//!
//! A failure with no attempts ends the real ones. Version 0.1.0 takes it and all that follows for failures too, so it
//! lies at an offset that no reader comes to.

use prost::encoding::{encode_varint, encoded_len_varint};

use super::{Encoded, Gaps, History, MAX_HEADER_BYTES, Overflow, Progress, field_bytes, number};
use crate::ledger::slot::Failures;

/// How far the end lies above the offsets that the checkpoint speaks of. A longer gap would not fit in the room that
/// 0.1.0 leaves in a full checkpoint.
const END_DISTANCE: i64 = 1 << 41;

/// No log is this long, and below it no sum of gaps overflows.
const HIGHEST_END: i64 = 1 << 62;

const OVERFLOW_BYTES: usize = 15;
const SECONDS_BYTES: usize = 5;
const FORM_BYTES: usize = 3;

/// What an end with no overflow takes, at most.
pub(super) fn end_bytes(span: i64) -> usize {
    encoded_len_varint(END_DISTANCE.saturating_add(span) as u64) + 2
}

/// How much of `max_chars` the acks may fill, so that an overflow has room after them. With a base below 2^35 and a
/// span below 2^28 that is all of it, as in 0.1.0.
pub(in crate::ledger) fn chars_for_acks(base: i64, span: i64, max_chars: usize) -> usize {
    let header_bytes = encoded_len_varint(base as u64) + encoded_len_varint(span as u64) + FORM_BYTES;
    let overflow_bytes = end_bytes(span) - 1 + SECONDS_BYTES;
    max_chars - (header_bytes + overflow_bytes).saturating_sub(MAX_HEADER_BYTES).div_ceil(3) * 4
}

/// How a checkpoint's failures end.
pub(super) enum End {
    /// With the checkpoint.
    Open(Gaps),
    /// With a failure that has no attempts, which this many bytes follow.
    Marked { trailer_bytes: usize },
}

impl Progress {
    /// Of the histories it holds only the attempts, and cuts those to fit in `max_chars`. `is_implied` says whether a
    /// reader that has the attempts will wait long enough without the due time.
    pub fn format1(&self, max_chars: usize, is_implied: impl Fn(&History) -> bool) -> Encoded {
        let mut fields = self.write_set();
        let (set_bytes, room) = (fields.len(), field_bytes(max_chars));
        let has_dues = self.overflow.is_some() || self.histories.iter().any(|(_, history)| history.due_ms.is_some());
        let (mut gaps, kept) = self.write_failures(room - if has_dues { OVERFLOW_BYTES } else { 0 }, &mut fields);
        let unimplied = self.histories[..kept].iter().filter(|(_, history)| !is_implied(history));
        let dues = unimplied.chain(&self.histories[kept..]).filter_map(Overflow::of);
        let overflow = dues.chain(self.overflow).reduce(Overflow::widen);
        if let Some(overflow) = overflow {
            let seconds = u32::try_from(overflow.until_seconds()).unwrap_or(u32::MAX);
            gaps.write_end(overflow.to, seconds, room, &mut fields);
        }
        let (is_bare, has_attempts) =
            (self.high == self.base && fields.len() == set_bytes, kept == self.histories.len());
        let was_only_abandoned =
            |(_, it): &(i64, History)| it.failures.counted_attempts == 0 && it.due_ms.is_none() && it.reason.is_none();
        let is_whole = has_attempts
            && overflow.is_none()
            && self.redrives.is_none()
            && self.histories.iter().all(was_only_abandoned);
        Encoded { base: self.base, fields, is_bare, overflow, is_whole, has_attempts }
    }

    /// Returns too how many histories come before the first whose attempts would take more than `room` in all.
    pub(super) fn write_failures(&self, room: usize, fields: &mut Vec<u8>) -> (Gaps, usize) {
        let mut gaps = Gaps(self.base);
        let is_cut = |(offset, History { failures, .. }): &(i64, History)| {
            failures.attempts > 0 && !gaps.write_failure(*offset, *failures, room, fields)
        };
        let kept = self.histories.iter().position(is_cut).unwrap_or(self.histories.len());
        (gaps, kept)
    }

    pub(super) fn read_failures(&mut self, mut rest: &[u8]) -> Option<End> {
        let mut gaps = Gaps(self.base);
        while !rest.is_empty() {
            let offset = gaps.decode(&mut rest)?;
            let failures = Failures { attempts: number(&mut rest)?, counted_attempts: number(&mut rest)? };
            if failures.attempts == 0 {
                let until_ms = i64::from(failures.counted_attempts) * 1_000;
                self.overflow = (until_ms > 0).then_some(Overflow { to: offset - END_DISTANCE, until_ms });
                return Some(End::Marked { trailer_bytes: rest.len() });
            }
            self.histories.push((offset, History { failures, ..History::default() }));
        }
        Some(End::Open(gaps))
    }
}

impl Gaps {
    /// Ends the failures. Unless `until_seconds` is 0, the records below `to` wait until then.
    pub(super) fn write_end(&mut self, to: i64, until_seconds: u32, room: usize, bytes: &mut Vec<u8>) -> bool {
        let (offset, counted_attempts) = (to.saturating_add(END_DISTANCE).max(self.0), until_seconds);
        offset < HIGHEST_END + END_DISTANCE
            && self.write_failure(offset, Failures { attempts: 0, counted_attempts }, room, bytes)
    }

    /// Returns false, and writes nothing, where that would take more than `room` in all.
    fn write_failure(&mut self, offset: i64, failures: Failures, room: usize, bytes: &mut Vec<u8>) -> bool {
        let before = (self.0, bytes.len());
        self.encode(offset, bytes);
        encode_varint(failures.attempts.into(), bytes);
        encode_varint(failures.counted_attempts.into(), bytes);
        let fits = bytes.len() <= room;
        if !fits {
            self.0 = before.0;
            bytes.truncate(before.1);
        }
        fits
    }
}
