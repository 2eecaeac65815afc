//! Sections that follow format 1's failures, in a form that 0.1.0 takes for more failures: bytes below 128, by threes.
//!
//! That version keeps them in its own commits, while it changes what comes before them and may cut them short. So one
//! checksum tells whether they are whole, and another whether they still describe their checkpoint.

use prost::encoding::encode_varint;

use super::failures::End;
use super::sections::{MARKS, POINTER, next_section, write_section};
use super::{CHECKSUM_BYTES, LEAST_FAILURE_BYTES, MAX_METADATA_CHARS, Progress, field_bytes, number, seal, unseal};
use crate::ledger::metadata_limit::TOPIC_TAG_CHARS;
use crate::record::{Checkpoint, TopicPartition};

/// The length and both checksums.
const HEADER_BYTES: usize = 2 + 2 * CHECKSUM_BYTES;

pub(super) struct Trailer {
    pub sections: Vec<u8>,
    /// Whether the fields before it are those that it was written for.
    pub is_current: bool,
}

impl Trailer {
    /// The most that one with these sections takes.
    pub const fn bytes(section_bytes: usize) -> usize {
        ((HEADER_BYTES + section_bytes) * 8).div_ceil(7).next_multiple_of(LEAST_FAILURE_BYTES)
    }

    /// How many bytes of sections fit in that room.
    pub fn capacity(room: usize) -> Option<usize> {
        ((room - room % LEAST_FAILURE_BYTES) * 7 / 8).checked_sub(HEADER_BYTES)
    }

    /// The failures in `fields` must have their end.
    pub fn write(sections: &[u8], fields: &mut Vec<u8>) {
        let content = [&crc32fast::hash(fields).to_be_bytes(), sections].concat();
        let mut bytes = Vec::new();
        encode_varint(content.len() as u64, &mut bytes);
        bytes.extend(&content);
        bytes.extend(crc32fast::hash(&content).to_be_bytes());
        let mut narrow = regroup(&bytes, 8, 7);
        narrow.resize(narrow.len().next_multiple_of(LEAST_FAILURE_BYTES), 0);
        fields.extend(narrow);
    }

    pub fn read(fields: &[u8], end: &End) -> Option<Self> {
        let End::Marked { trailer_bytes } = end else { return None };
        let (before, narrow) = fields.split_at(fields.len() - trailer_bytes);
        let bytes = regroup(narrow, 7, 8);
        let mut rest = &bytes[..];
        let length = number::<usize>(&mut rest)?;
        let content = rest.split_off(..length).filter(|it| rest.starts_with(&crc32fast::hash(it).to_be_bytes()))?;
        let (sum, sections) = content.split_first_chunk()?;
        Some(Self { sections: sections.into(), is_current: *sum == crc32fast::hash(before).to_be_bytes() })
    }

    pub fn section(&self, tag: u64) -> Option<&[u8]> {
        let mut rest = &self.sections[..];
        std::iter::from_fn(|| next_section(&mut rest)).find(|(found, _)| *found == tag).map(|(_, content)| content)
    }
}

/// The same bits in groups of another width, the lowest first.
fn regroup(groups: &[u8], from_bits: u32, to_bits: u32) -> Vec<u8> {
    let (mut regrouped, mut held, mut bits) = (Vec::new(), 0u32, 0);
    for &group in groups {
        (held, bits) = (held | u32::from(group) << bits, bits + from_bits);
        while bits >= to_bits {
            regrouped.push((held & ((1 << to_bits) - 1)) as u8);
            (held, bits) = (held >> to_bits, bits - to_bits);
        }
    }
    regrouped.extend((bits > 0).then_some(held as u8));
    regrouped
}

/// What is added to a finished checkpoint, so that every version still reads its acks.
#[derive(Clone, Copy, PartialEq)]
pub enum Attachment {
    Marks,
    Pointer,
}

impl Attachment {
    fn tag(self) -> u64 {
        match self {
            Self::Marks => MARKS,
            Self::Pointer => POINTER,
        }
    }

    /// Returns false, and changes nothing, where the checkpoint is not in format 1 or would outgrow the broker's limit.
    pub fn put_on(self, at: &TopicPartition, checkpoint: &mut Checkpoint, content: &[u8], limit_bytes: usize) -> bool {
        let room = field_bytes(MAX_METADATA_CHARS.min(limit_bytes - TOPIC_TAG_CHARS));
        let Some(mut fields) = unseal(at, checkpoint) else { return false };
        let Some((progress, end)) = Progress::read_format1(checkpoint.offset, &fields) else { return false };
        let (before, trailer) = (fields.len(), Trailer::read(&fields, &end));
        let is_ended = match end {
            End::Open(mut gaps) => gaps.write_end(progress.high, 0, room, &mut fields),
            End::Marked { trailer_bytes } => {
                fields.truncate(before - trailer_bytes);
                true
            }
        };
        let mut sections = trailer.map(|it| it.sections).unwrap_or_default();
        write_section(self.tag(), &[content], &mut sections);
        Trailer::write(&sections, &mut fields);
        // One that was padded to learn the broker's limit must stay as long as it is.
        let fits = is_ended && (before..=room).contains(&fields.len());
        if fits {
            checkpoint.metadata = seal(at, fields);
        }
        fits
    }

    /// A mark stays true whatever 0.1.0 has settled since. A snapshot does not.
    pub fn of(self, at: &TopicPartition, checkpoint: &Checkpoint) -> Option<Vec<u8>> {
        let fields = unseal(at, checkpoint)?;
        let trailer = Trailer::read(&fields, &Progress::read_format1(checkpoint.offset, &fields)?.1)?;
        trailer.section(self.tag()).filter(|_| trailer.is_current || self == Self::Marks).map(Vec::from)
    }
}
