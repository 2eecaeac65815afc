//! The stored forms of a partition's progress. `docs/encodings.md` specifies them.
//!
//! Format 1 is the set of unsettled offsets, and then attempt counts. Format 2 adds sections: in a commit's metadata as
//! a trailer that 0.1.0 passes over, and in a snapshot in place of the counts.

mod failures;
mod inline;
mod notes;
mod redrives;
mod runs;
mod sections;
mod trailer;

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::encoding::{decode_varint, encode_varint, encoded_len_varint};

use self::failures::End;
pub(super) use self::failures::chars_for_acks;
pub use self::inline::MAX_POINTER_BYTES;
pub(super) use self::inline::MOST_POINTER_CHARS;
pub(super) use self::redrives::StoredRedrives;
pub use self::sections::{MAX_SNAPSHOT_BYTES, is_sound_snapshot};
pub use self::trailer::Attachment;
use self::trailer::Trailer;
use super::slot::{Failures, Wait};
use crate::record::{Checkpoint, TopicPartition};

/// With the topic id tag that is 4,000, below the broker's default `offset.metadata.max.bytes` of 4,096.
pub const MAX_METADATA_CHARS: usize = 3_983;

/// The most unsettled records that a checkpoint may list, which bounds the memory that reading one takes.
pub(super) const MAX_RECORDS: usize = 1 << 20;

const PREFIX: &str = "postern1:";
const CHECKSUM_BYTES: usize = 4;
const MAX_HEADER_BYTES: usize = 24;

/// A gap and two counts.
const LEAST_FAILURE_BYTES: usize = 3;

const BITMAP: u64 = 0;

/// Everything below `base` is settled, and so is everything below `high` that is not in `unsettled`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Progress {
    pub base: i64,
    pub high: i64,
    /// Ascending, within `base..high`.
    pub unsettled: Vec<i64>,
    /// Ascending by offset, from `base`.
    pub histories: Vec<(i64, History)>,
    pub overflow: Option<Overflow>,
    pub redrives: Option<StoredRedrives>,
    /// Whether its acks may be transactions'. A bare offset does not say, and has none above it that could repeat.
    pub has_transacted: bool,
}

/// What has happened to an unsettled record.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct History {
    pub failures: Failures,
    /// Since the epoch.
    pub due_ms: Option<i64>,
    pub wait: Wait,
    pub reason: Option<Arc<str>>,
}

impl History {
    /// A scheduled record has its time in its header.
    pub fn needs_storing(&self) -> bool {
        self.wait != Wait::Scheduled && (self.failures.attempts > 0 || self.due_ms.is_some())
    }
}

/// Stands for the due times that had no room: the records below `to` that have none wait until the last of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Overflow {
    pub to: i64,
    pub until_ms: i64,
}

impl Overflow {
    pub(super) fn of((offset, history): &(i64, History)) -> Option<Self> {
        history.due_ms.map(|until_ms| Self { to: offset + 1, until_ms })
    }

    pub(super) fn widen(self, other: Self) -> Self {
        Self { to: self.to.max(other.to), until_ms: self.until_ms.max(other.until_ms) }
    }

    fn until_seconds(self) -> u64 {
        (self.until_ms as u64).div_ceil(1_000)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    One,
    Two,
}

/// A checkpoint for a commit's metadata, before its checksum.
pub(super) struct Encoded {
    base: i64,
    fields: Vec<u8>,
    /// Whether the offset says it all.
    is_bare: bool,
    /// The due times that were left out. It stands for them, unless even that had no room.
    pub overflow: Option<Overflow>,
    /// Whether nothing was left out.
    pub is_whole: bool,
    /// Whether 0.1.0 finds every attempt count in it.
    pub has_attempts: bool,
}

/// What the list spends on an offset, given the one before it.
pub(super) fn list_entry_bytes(previous: i64, offset: i64) -> usize {
    encoded_len_varint((offset - previous - 1) as u64)
}

/// The most that the list can spend on this many offsets within a span. Few gaps can be long.
pub(super) fn most_list_bytes(records: usize, span: i64) -> usize {
    (0..9).map(|extra_bytes| records.min((span >> (7 * extra_bytes)) as usize)).sum()
}

/// Whether a set of unsettled offsets fits in `max_chars`. Neither form grows when an offset leaves the set.
pub(super) fn fits(span: i64, list_bytes: usize, max_chars: usize) -> bool {
    bitmap_bytes(span).min(list_bytes) <= field_bytes(max_chars) - MAX_HEADER_BYTES
}

/// The room for all that comes before the checksum.
pub(super) fn field_bytes(max_chars: usize) -> usize {
    (max_chars - PREFIX.len()) / 4 * 3 - CHECKSUM_BYTES
}

fn bitmap_bytes(span: i64) -> usize {
    usize::try_from((span as u64).div_ceil(8)).unwrap_or(usize::MAX)
}

impl Progress {
    pub fn at(offset: i64) -> Self {
        Self { base: offset, high: offset, ..Self::default() }
    }

    fn list_bytes(&self) -> usize {
        let previous = std::iter::once(self.base - 1).chain(self.unsettled.iter().copied());
        previous.zip(&self.unsettled).map(|(previous, &offset)| list_entry_bytes(previous, offset)).sum()
    }

    /// Whether the acks fit. They are never cut.
    pub fn fits(&self, max_chars: usize) -> bool {
        fits(self.high - self.base, self.list_bytes(), max_chars)
    }

    fn write_set(&self) -> Vec<u8> {
        let span = self.high - self.base;
        let mut bytes = Vec::new();
        encode_varint(self.base as u64, &mut bytes);
        encode_varint(span as u64, &mut bytes);
        if bitmap_bytes(span) <= self.list_bytes() {
            self.write_form(BITMAP, &mut bytes);
            let start = bytes.len();
            bytes.resize(start + bitmap_bytes(span), 0);
            for bit in self.unsettled.iter().map(|offset| (offset - self.base) as usize) {
                bytes[start + bit / 8] |= 1 << (bit % 8);
            }
        } else {
            self.write_form(self.unsettled.len() as u64 + 1, &mut bytes);
            let mut gaps = Gaps(self.base);
            for &offset in &self.unsettled {
                gaps.encode(offset, &mut bytes);
            }
        }
        bytes
    }

    /// Format 1 has no field for `has_transacted`, and a full checkpoint has room only in its header. So the mark is a
    /// needless last byte in this number, which every reader of the format accepts.
    fn write_form(&self, form: u64, bytes: &mut Vec<u8>) {
        encode_varint(form, bytes);
        if let Some(last) = bytes.last_mut().filter(|_| self.has_transacted) {
            *last |= 0x80;
            bytes.push(0);
        }
    }

    /// `None` for foreign, damaged or mismatched metadata. Ignoring it at worst repeats finished work.
    pub fn decode(at: &TopicPartition, checkpoint: &Checkpoint) -> Option<(Self, Format)> {
        let fields = unseal(at, checkpoint)?;
        let (mut progress, end) = Self::read_format1(checkpoint.offset, &fields)?;
        let format = Trailer::read(&fields, &end).map_or(Format::One, |trailer| progress.read_trailer(&trailer));
        Some((progress, format))
    }

    fn read_format1(base: i64, mut rest: &[u8]) -> Option<(Self, End)> {
        let mut progress = Self::read_set(base, &mut rest).filter(|it| it.fits(MAX_METADATA_CHARS))?;
        let end = progress.read_failures(rest)?;
        Some((progress, end))
    }

    fn read_set(base: i64, rest: &mut &[u8]) -> Option<Self> {
        number::<i64>(rest).filter(|&stored| stored == base)?;
        let span = number(rest)?;
        let high = base.checked_add(span)?;
        let (before, form) = (rest.len(), number(rest)?);
        let has_transacted = before - rest.len() > encoded_len_varint(form);
        let unsettled: Vec<i64> = match form {
            BITMAP => {
                let bitmap = rest.split_off(..bitmap_bytes(span))?;
                let bits = (0..span).filter(|bit| bitmap[(bit / 8) as usize] >> (bit % 8) & 1 == 1);
                bits.map(|bit| base + bit).take(MAX_RECORDS + 1).collect()
            }
            count => {
                let mut gaps = Gaps(base);
                let offsets = (1..count).map(|_| gaps.decode(rest).filter(|&offset| offset < high));
                offsets.take(MAX_RECORDS + 1).collect::<Option<_>>()?
            }
        };
        (unsettled.len() <= MAX_RECORDS).then_some(Self { base, high, unsettled, has_transacted, ..Self::default() })
    }
}

impl Encoded {
    /// Lengthens it to the most that any checkpoint could have. The padding is records that have failed no times.
    pub fn pad(&mut self, max_chars: usize) {
        self.is_bare = false;
        let padding = field_bytes(max_chars).saturating_sub(self.fields.len());
        if padding >= LEAST_FAILURE_BYTES {
            // Continuation bytes lengthen the first gap, and leave it zero.
            self.fields.extend(std::iter::repeat_n(0x80, padding % LEAST_FAILURE_BYTES));
            self.fields.resize(field_bytes(max_chars), 0);
        }
    }

    pub fn seal(self, at: &TopicPartition) -> Checkpoint {
        if self.is_bare {
            return self.base.into();
        }
        Checkpoint { offset: self.base, metadata: seal(at, self.fields), leader_epoch: None }
    }
}

fn seal(at: &TopicPartition, mut fields: Vec<u8>) -> String {
    fields.extend(checksum(at, &fields));
    format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(fields))
}

/// The fields in a commit's metadata, if their checksum is right. Whatever follows an `@` is not the ledger's.
fn unseal(at: &TopicPartition, checkpoint: &Checkpoint) -> Option<Vec<u8>> {
    let metadata = checkpoint.metadata.split('@').next().filter(|it| it.len() <= MAX_METADATA_CHARS)?;
    let bytes = URL_SAFE_NO_PAD.decode(metadata.strip_prefix(PREFIX)?).ok()?;
    checked(at, &bytes).map(Vec::from)
}

/// Ascending offsets, each as the number of offsets skipped since the last. Holds the lowest that can come next.
struct Gaps(i64);

impl Gaps {
    fn encode(&mut self, offset: i64, bytes: &mut Vec<u8>) {
        encode_varint((offset - self.0) as u64, bytes);
        self.0 = offset + 1;
    }

    fn decode(&mut self, rest: &mut &[u8]) -> Option<i64> {
        let offset = self.0.checked_add(number(rest)?)?;
        self.0 = offset.checked_add(1)?;
        Some(offset)
    }
}

fn number<N: TryFrom<u64>>(rest: &mut &[u8]) -> Option<N> {
    decode_varint(rest).ok()?.try_into().ok()
}

/// What comes before the checksum, if that is right.
fn checked<'a>(at: &TopicPartition, bytes: &'a [u8]) -> Option<&'a [u8]> {
    let (fields, sum) = bytes.split_last_chunk()?;
    (*sum == checksum(at, fields)).then_some(fields)
}

/// Covers the partition's name too, so that metadata which a tool copied to another partition is ignored.
fn checksum(at: &TopicPartition, bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(at.to_string().as_bytes());
    hasher.update(bytes);
    hasher.finalize().to_be_bytes()
}
