//! A set of offsets that is mostly runs, and its form as a commit.

use std::collections::BTreeMap;
use std::ops::Range;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::encoding::{decode_varint, encode_varint};

use crate::record::Checkpoint;

const PREFIX: &str = "letters1:";

const RUNS: u8 = 0;
const BITMAP: u8 = 1;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetSet {
    /// Everything below it is in the set.
    base: i64,
    /// Starts and ends above `base`. No two touch.
    runs: BTreeMap<i64, i64>,
}

impl OffsetSet {
    pub fn base(&self) -> i64 {
        self.base
    }

    pub fn is_empty(&self) -> bool {
        self.base <= 0 && self.runs.is_empty()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<i64>> {
        std::iter::once(0..self.base).chain(self.runs.iter().map(|(&start, &end)| start..end))
    }

    pub fn contains(&self, offset: i64) -> bool {
        offset < self.base || self.runs.range(..=offset).next_back().is_some_and(|(_, &end)| offset < end)
    }

    pub fn insert(&mut self, Range { mut start, mut end }: Range<i64>) {
        if start >= end {
            return;
        }
        while let Some((&other, &other_end)) = self.runs.range(..=end).next_back().filter(|run| *run.1 >= start) {
            self.runs.remove(&other);
            (start, end) = (start.min(other), end.max(other_end));
        }
        if start <= self.base {
            self.base = self.base.max(end);
        } else {
            self.runs.insert(start, end);
        }
    }

    pub fn remove(&mut self, Range { start, end }: Range<i64>) {
        if start >= end {
            return;
        }
        if start < self.base {
            self.runs.insert(start, std::mem::replace(&mut self.base, start));
        }
        while let Some((&other, &other_end)) = self.runs.range(..end).next_back().filter(|run| *run.1 > start) {
            self.runs.remove(&other);
            self.runs.extend([(other, start), (end, other_end)].into_iter().filter(|(start, end)| start < end));
        }
    }

    /// The shorter of two forms: the lengths of gaps and runs in turn, or a bit for each offset from the first run on.
    pub fn encode(&self) -> Checkpoint {
        let Some(((&first, _), (_, &high))) = self.runs.first_key_value().zip(self.runs.last_key_value()) else {
            return self.base.into();
        };
        let (mut runs, mut previous) = (Vec::new(), first);
        for bound in self.runs.iter().flat_map(|(&start, &end)| [start, end]).skip(1) {
            encode_varint((bound - std::mem::replace(&mut previous, bound)) as u64, &mut runs);
        }
        let mut bytes = Vec::new();
        encode_varint(self.base as u64, &mut bytes);
        encode_varint((first - self.base) as u64, &mut bytes);
        let bitmap_bytes = ((high - first) as u64).div_ceil(8);
        if runs.len() as u64 <= bitmap_bytes {
            bytes.push(RUNS);
            bytes.extend(runs);
        } else {
            let mut bitmap = vec![0; bitmap_bytes as usize];
            for bit in self.runs.iter().flat_map(|(&start, &end)| start - first..end - first) {
                bitmap[bit as usize / 8] |= 1 << (bit % 8);
            }
            bytes.push(BITMAP);
            bytes.extend(bitmap);
        }
        Checkpoint { metadata: format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes)), ..self.base.into() }
    }

    /// Metadata that is not its own, or is of another offset, adds nothing above the offset.
    pub fn decode(offset: i64, metadata: &str) -> Self {
        Self::parse(offset, metadata).unwrap_or_else(|| Self { base: offset, runs: BTreeMap::new() })
    }

    fn parse(offset: i64, metadata: &str) -> Option<Self> {
        let bytes = URL_SAFE_NO_PAD.decode(metadata.strip_prefix(PREFIX)?).ok()?;
        let mut rest = &bytes[..];
        let step = |from: i64, rest: &mut &[u8]| from.checked_add_unsigned(decode_varint(rest).ok()?);
        let base = step(0, &mut rest).filter(|&base| base == offset)?;
        let (mut set, mut start) = (Self { base, runs: BTreeMap::new() }, step(base, &mut rest)?);
        match *rest.split_off_first()? {
            RUNS => loop {
                let end = step(start, &mut rest)?;
                set.insert(start..end);
                if rest.is_empty() {
                    break;
                }
                start = step(end, &mut rest)?;
            },
            BITMAP => {
                for bit in (0..rest.len() * 8).filter(|bit| rest[bit / 8] >> (bit % 8) & 1 == 1) {
                    let end = start.checked_add(bit as i64 + 1)?;
                    set.insert(end - 1..end);
                }
            }
            _ => return None,
        }
        Some(set)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn it_agrees_with_a_set_and_comes_back_whole_from_its_stored_form() {
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut set, mut model, longest) = (OffsetSet::default(), BTreeSet::new(), random.i64(2..40));
            for _ in 0..random.usize(..120) {
                let start = random.i64(0..400);
                let range = start..start + random.i64(0..longest);
                if random.u8(..5) == 0 {
                    model.retain(|offset| !range.contains(offset));
                    set.remove(range);
                } else {
                    model.extend(range.clone());
                    set.insert(range);
                }
            }
            assert!((0..450).all(|it| set.contains(it) == model.contains(&it)), "seed {seed}");
            let stored = set.encode();
            assert_eq!(Some(stored.offset), (0..).find(|it| !model.contains(it)), "seed {seed}");
            assert_eq!(OffsetSet::decode(stored.offset, &stored.metadata), set, "seed {seed}");
        }
    }

    #[test]
    fn it_has_its_stored_form_and_any_other_metadata_counts_for_nothing() {
        let mut set = OffsetSet::default();
        set.insert(0..5);
        assert_eq!(set.encode(), 5.into());
        set.insert(7..8);
        set.insert(100..102);
        let stored = set.encode();
        assert_eq!((stored.offset, &*stored.metadata), (5, "letters1:BQIAAVwC"));
        assert_eq!(OffsetSet::decode(2, &stored.metadata).encode(), 2.into());

        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bytes: Vec<u8> = [5, 1, random.u8(..3)].into_iter().chain((0..12).map(|_| random.u8(..))).collect();
            let metadata = format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes));
            assert_eq!(OffsetSet::decode(5, &metadata).base(), 5);
        }
    }
}
