//! Format 2's sections, and a snapshot of them. Each has a tag and a length, so a reader passes over those that a later
//! version has added.

use bytes::Bytes;
use prost::encoding::encode_varint;

use super::notes::{self, Writer};
use super::{History, MAX_RECORDS, Overflow, Progress, StoredRedrives, checked, checksum, number};
use crate::config::Ordering;
use crate::ledger::evicted::NO_KEY;
use crate::record::TopicPartition;

/// More than `MAX_RECORDS` notes can take, with their keys.
pub const MAX_SNAPSHOT_BYTES: usize = 48 << 20;

const SNAPSHOT_VERSION: u8 = 2;

const HISTORIES: u64 = 1;
const OVERFLOW: u64 = 2;
const KEYED_RECORDS: u64 = 3;
pub(super) const REDRIVES: u64 = 4;
pub(super) const RUNS: u64 = 5;
pub(super) const MARKS: u64 = 6;
pub(super) const POINTER: u64 = 7;

/// What the keys of a snapshot's records stand for.
fn ordering_code(ordering: Ordering) -> u8 {
    match ordering {
        Ordering::Key => 0,
        Ordering::Partition => 1,
        Ordering::None => 2,
    }
}

/// Whether the ledger can read it, for the commit of that offset.
pub fn is_sound_snapshot(at: &TopicPartition, offset: i64, snapshot: &[u8]) -> bool {
    Progress::read_snapshot(at, offset, snapshot, Ordering::Key, |_, _, _| {}).is_some()
}

impl Progress {
    pub(super) fn write_redrives(&self, bytes: &mut Vec<u8>) {
        if let Some(redrives) = &self.redrives {
            write_section(REDRIVES, &[&redrives.write()], bytes);
        }
    }

    /// Returns whether every reason had room.
    pub(super) fn write_histories(&self, reason_bytes: usize, bytes: &mut Vec<u8>) -> bool {
        let mut notes = Writer::new(self.base, reason_bytes);
        for (offset, history) in &self.histories {
            notes.push(*offset, NO_KEY, history);
        }
        if !self.histories.is_empty() {
            write_section(HISTORIES, &[&notes.bytes], bytes);
        }
        notes.has_all_reasons
    }

    /// The section for what was cut now and by earlier owners. It is empty if nothing was.
    pub(super) fn write_overflow(&self, cut: Option<Overflow>) -> Vec<u8> {
        let (mut content, mut section) = (Vec::new(), Vec::new());
        if let Some(overflow) = cut.into_iter().chain(self.overflow).reduce(Overflow::widen) {
            encode_varint((overflow.to - self.base) as u64, &mut content);
            encode_varint(overflow.until_seconds(), &mut content);
            write_section(OVERFLOW, &[&content], &mut section);
        }
        section
    }

    /// `records` are further unsettled ones, below all of `unsettled`, in any order. With their keys, the next owner
    /// need not read them to know which later records they hold back.
    pub fn snapshot(
        &self,
        at: &TopicPartition,
        ordering: Ordering,
        records: impl Iterator<Item = (i64, u64, History)>,
    ) -> Bytes {
        let mut notes = Writer::new(self.base, usize::MAX);
        for (offset, key, history) in records {
            notes.push(offset, key, &history);
        }
        let mut bytes = [vec![SNAPSHOT_VERSION], self.write_set()].concat();
        self.write_redrives(&mut bytes);
        self.write_histories(usize::MAX, &mut bytes);
        bytes.extend(self.write_overflow(None));
        bytes.reserve_exact(notes.bytes.len() + 16);
        write_section(KEYED_RECORDS, &[&[ordering_code(ordering)], &notes.bytes], &mut bytes);
        bytes.extend(checksum(at, &bytes));
        bytes.into()
    }

    /// Gives `each` the records that have keys, or no key at all, under this ordering. Those of another ordering are
    /// listed as unsettled, since their keys must be read again.
    pub fn read_snapshot(
        at: &TopicPartition,
        base: i64,
        snapshot: &[u8],
        ordering: Ordering,
        mut each: impl FnMut(i64, u64, History),
    ) -> Option<Self> {
        let fields = Some(snapshot).filter(|it| it.len() <= MAX_SNAPSHOT_BYTES).and_then(|it| checked(at, it))?;
        let mut rest = fields.strip_prefix(&[SNAPSHOT_VERSION])?;
        let mut progress = Self::read_set(base, &mut rest)?;
        let below = progress.unsettled.first().copied().unwrap_or(progress.high);
        let (mut records, mut unsettled, mut histories) = (progress.unsettled.len(), Vec::new(), Vec::new());
        progress.read_sections(rest, |code, offset, key, history| {
            records += 1;
            if records > MAX_RECORDS || !(base..below).contains(&offset) {
                return None;
            }
            if code == ordering_code(ordering) {
                each(offset, key, history);
            } else {
                unsettled.push(offset);
                histories.extend(Some((offset, history)).filter(|(_, it)| it.needs_storing()));
            }
            Some(())
        })?;
        if !unsettled.is_empty() {
            progress.unsettled.extend(unsettled);
            progress.unsettled.sort_unstable();
            progress.unsettled.dedup();
            progress.histories.extend(histories);
            progress.histories.sort_by_key(|&(offset, _)| offset);
            progress.histories.dedup_by_key(|&mut (offset, _)| offset);
        }
        Some(progress)
    }

    /// `keyed` is given each keyed record, after its ordering's code.
    pub(super) fn read_sections(
        &mut self,
        mut rest: &[u8],
        mut keyed: impl FnMut(u8, i64, u64, History) -> Option<()>,
    ) -> Option<()> {
        while !rest.is_empty() {
            let (tag, mut content) = next_section(&mut rest)?;
            match tag {
                HISTORIES => notes::read(self.base, content, |offset, _, history| {
                    let least = self.histories.last().map_or(self.base, |(last, _)| last + 1);
                    let is_sound = (least..i64::MAX).contains(&offset) && self.histories.len() < MAX_RECORDS;
                    is_sound.then(|| self.histories.push((offset, history)))
                })?,
                OVERFLOW => {
                    let to = self.base.checked_add(number(&mut content)?)?;
                    self.overflow = Some(Overflow { to, until_ms: number::<i64>(&mut content)?.saturating_mul(1_000) });
                }
                KEYED_RECORDS => {
                    let code = *content.split_off_first()?;
                    notes::read(self.base, content, |offset, key, history| keyed(code, offset, key, history))?;
                }
                REDRIVES => self.redrives = Some(StoredRedrives::read(content)?),
                RUNS => self.read_runs(content)?,
                _ => {}
            }
        }
        Some(())
    }
}

pub(super) fn next_section<'a>(rest: &mut &'a [u8]) -> Option<(u64, &'a [u8])> {
    let (tag, length): (u64, usize) = (number(rest)?, number(rest)?);
    Some((tag, rest.split_off(..length)?))
}

pub(super) fn write_section(tag: u64, parts: &[&[u8]], bytes: &mut Vec<u8>) {
    encode_varint(tag, bytes);
    encode_varint(parts.iter().map(|part| part.len() as u64).sum(), bytes);
    for part in parts {
        bytes.extend_from_slice(part);
    }
}
