//! Format 2 in a commit's metadata: format 1, with sections in its trailer.

use super::failures::end_bytes;
use super::notes::Writer;
use super::sections::{REDRIVES, RUNS, write_section};
use super::trailer::Trailer;
use super::{Encoded, Format, Overflow, Progress, StoredRedrives, field_bytes};
use crate::ledger::evicted::NO_KEY;

/// What a commit with a snapshot leaves room for.
pub const MAX_POINTER_BYTES: usize = 77;

/// The tag and the length of a section that fits in metadata.
const SECTION_HEADER_BYTES: usize = 3;
const MOST_OVERFLOW_BYTES: usize = 20;
const MOST_MARKS_BYTES: usize = 58;
const POINTER_SECTION_BYTES: usize = SECTION_HEADER_BYTES + MAX_POINTER_BYTES;

/// The most that a pointer adds to the metadata.
pub(in crate::ledger) const MOST_POINTER_CHARS: usize = (Trailer::bytes(POINTER_SECTION_BYTES) + 12) * 4 / 3;

/// What due times are rounded up to where they have no room, in the order tried.
const UNITS_MS: [i64; 2] = [1_000, 60_000];

/// Marks are attached afterwards, so whatever can be cut leaves them room.
fn marks_bytes(room: usize) -> usize {
    MOST_MARKS_BYTES.min(room / 16)
}

impl Progress {
    /// What does not fit in `max_chars` is left out: the attempts that format 1 repeats for 0.1.0, then reasons, then
    /// the precision of due times, and then the last histories, whose due times become the overflow. `None` where even
    /// that has no room.
    pub fn format2(&self, max_chars: usize) -> Option<Encoded> {
        let (mut fields, room) = (self.write_set(), field_bytes(max_chars));
        let rest = room.checked_sub(end_bytes(self.high - self.base))?;
        let capacity = Trailer::capacity(rest.checked_sub(fields.len())?)?;
        let mut sections = Vec::new();
        self.write_redrives(&mut sections);
        let spare = capacity.saturating_sub(sections.len() + SECTION_HEADER_BYTES + marks_bytes(room));
        let (histories, is_exact) = self.write_fitting_histories(spare, &mut sections);
        let overflow = self.histories[histories..].iter().filter_map(Overflow::of).reduce(Overflow::widen);
        sections.extend(self.write_overflow(overflow));
        if sections.len() > capacity {
            return None;
        }
        let failures_room = rest.saturating_sub(Trailer::bytes(sections.len() + marks_bytes(room)));
        let (mut gaps, kept) = self.write_failures(failures_room, &mut fields);
        gaps.write_end(self.high, 0, room, &mut fields).then_some(())?;
        Trailer::write(&sections, &mut fields);
        let (is_whole, has_attempts) = (is_exact && histories == self.histories.len(), kept == self.histories.len());
        Some(Encoded { base: self.base, fields, is_bare: false, overflow, is_whole, has_attempts })
    }

    /// Returns how many it wrote, and whether those are exact.
    fn write_fitting_histories(&self, room: usize, sections: &mut Vec<u8>) -> (usize, bool) {
        let notes_room = room.saturating_sub(self.write_overflow(None).len());
        let mut plain = Writer::new(self.base, 0);
        let notes_fit = self.histories.iter().all(|(offset, history)| {
            plain.push(*offset, NO_KEY, history);
            plain.bytes.len() <= notes_room
        });
        if notes_fit {
            return (self.histories.len(), self.write_histories(notes_room - plain.bytes.len(), sections));
        }
        let [fine, coarse] = UNITS_MS.map(|unit_ms| self.write_runs(unit_ms, room.saturating_sub(MOST_OVERFLOW_BYTES)));
        let runs = if fine.histories == self.histories.len() { fine } else { coarse };
        if runs.histories > 0 {
            write_section(RUNS, &[&runs.bytes], sections);
        }
        (runs.histories, runs.is_exact)
    }

    /// The acks and attempts alone, for 0.1.0 to find in a commit that points to a snapshot.
    pub fn before_pointer(&self, max_chars: usize) -> Option<Encoded> {
        let room = field_bytes(max_chars);
        let rest = |more| room.saturating_sub(end_bytes(self.high - self.base) + Trailer::bytes(more));
        let mut fields = Some(self).filter(|it| it.fits(max_chars))?.write_set();
        let set_bytes = Some(fields.len()).filter(|&bytes| bytes <= rest(POINTER_SECTION_BYTES))?;
        let (_, kept) = self.write_failures(rest(POINTER_SECTION_BYTES + marks_bytes(room)), &mut fields);
        let (is_bare, has_attempts) =
            (self.high == self.base && fields.len() == set_bytes, kept == self.histories.len());
        Some(Encoded { base: self.base, fields, is_bare, overflow: None, is_whole: false, has_attempts })
    }

    /// Adds what the trailer has to what was read as format 1.
    pub(super) fn read_trailer(&mut self, trailer: &Trailer) -> Format {
        if !trailer.is_current {
            // Version 0.1.0 has had the partition. It leaves redrives alone, and knows no due time.
            self.redrives = trailer.section(REDRIVES).and_then(StoredRedrives::read);
            return Format::One;
        }
        let mut noted = Self { unsettled: self.unsettled.clone(), high: self.high, ..Self::at(self.base) };
        // Only a snapshot has records with their keys.
        let is_sound = noted.read_sections(&trailer.sections, |_, _, _, _| None).is_some();
        if !is_sound || noted.histories.is_empty() && noted.overflow.is_none() && noted.redrives.is_none() {
            return Format::One;
        }
        *self = Self { has_transacted: self.has_transacted, ..noted };
        Format::Two
    }
}
