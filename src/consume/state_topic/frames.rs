//! A snapshot as it is stored: a base, and perhaps a delta against that. Each is one zstd frame, in chunks.
//!
//! A delta is of the bytes, so the ledger knows nothing of it, and its checksum covers what a reader puts together.

use std::collections::BTreeMap;

use bytes::Bytes;
use zstd::zstd_safe::{CParameter, DCtx};

use super::bases::Base;
use super::key::Chunk;
use super::{BATCH_BYTES, Pointer};
use crate::error::{Error, Reason, Result};
use crate::ledger::{MAX_SNAPSHOT_BYTES, Time};
use crate::record::TopicPartition;

const CHUNK_BYTES: usize = BATCH_BYTES;

/// No pointer makes a reader allocate more than this at once.
const MOST_BYTES: usize = MAX_SNAPSHOT_BYTES;

const LEVEL: i32 = 1;

/// Reaches from the end of the longest snapshot to the start of its base. zstd takes no more memory than they need.
const WINDOW_LOG: u32 = (2 * MOST_BYTES).next_power_of_two().ilog2();

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Frame {
    pub id: u64,
    /// Where its first chunk was written.
    pub offset: i64,
    /// Of its chunks together, which are compressed.
    pub stored_bytes: u32,
    pub plain_bytes: u32,
    /// The CRC-32 of its chunks together.
    pub checksum: u32,
}

/// A snapshot that is to be written.
#[derive(Debug)]
pub struct Draft {
    pub at: TopicPartition,
    pub plain: Bytes,
    pub base: Option<Base>,
    pub now: Time,
}

/// A snapshot whose chunks are ready.
pub struct Packed {
    pub chunks: Vec<(Chunk, Bytes)>,
    /// The new frame lacks its `offset`.
    written: Written,
}

#[derive(Debug)]
pub struct Written {
    pub base: Base,
    pub delta: Option<Frame>,
}

impl Draft {
    /// `id` is random, and `opened` is what `StateTopic::open` has returned.
    ///
    /// Deltas grow with all that has changed since their base. Renewing it once they have cost as much as it did comes
    /// to the least in all where change is steady. A snapshot that has shrunk does not keep a long base in memory.
    pub fn pack(self, id: u64, opened: u64) -> Result<Packed> {
        let Self { at, plain, base, now } = self;
        if let Some(mut base) = base.filter(|base| base.opened == opened && base.plain.len() <= 2 * plain.len()) {
            let (delta, chunks) = split(&at, id, &plain, Some(&base.plain))?;
            base.delta_bytes += delta.stored_bytes as usize;
            if base.delta_bytes < base.frame.stored_bytes as usize {
                return Ok(Packed { chunks, written: Written { base, delta: Some(delta) } });
            }
        }
        let (frame, chunks) = split(&at, id, &plain, None)?;
        Ok(Packed { chunks, written: Written { base: Base::new(frame, plain, opened, now), delta: None } })
    }
}

impl Packed {
    /// Its first chunk is at that offset. `None` where the log has gone back, and may have lost the base.
    pub fn confirm(self, offset: i64) -> Option<Written> {
        let Written { mut base, mut delta } = self.written;
        delta.as_mut().unwrap_or(&mut base.frame).offset = offset;
        let last = base.last_offset.replace(offset);
        (last < Some(offset)).then_some(Written { base, delta })
    }
}

fn split(at: &TopicPartition, id: u64, plain: &[u8], base: Option<&[u8]>) -> Result<(Frame, Vec<(Chunk, Bytes)>)> {
    let refused = |cause: String| Error::new(Reason::Unsupported, cause);
    let stored = Bytes::from(compress(plain, base).map_err(|error| refused(error.to_string()))?);
    if plain.len().max(stored.len()) > MOST_BYTES {
        return Err(refused(format!("a snapshot would have more than {} MiB", MOST_BYTES >> 20)));
    }
    let (stored_bytes, plain_bytes) = (stored.len() as u32, plain.len() as u32);
    let frame = Frame { id, offset: 0, stored_bytes, plain_bytes, checksum: crc32fast::hash(&stored) };
    let chunk = |(value, index)| (Chunk { at: at.clone(), frame: id, index }, stored.slice_ref(value));
    Ok((frame, stored.chunks(CHUNK_BYTES).zip(0..).map(chunk).collect()))
}

fn compress(plain: &[u8], base: Option<&[u8]>) -> std::io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(LEVEL)?;
    let Some(base) = base else { return compressor.compress(plain) };
    compressor.set_parameter(CParameter::WindowLog(WINDOW_LOG))?;
    compressor.set_parameter(CParameter::EnableLongDistanceMatching(true))?;
    compressor.compress_with_prefix(plain, base)
}

/// The chunks of one frame. They come in any order, since compaction keeps the last copy of one that was resent.
pub struct Assembly<'a> {
    at: &'a TopicPartition,
    frame: &'a Frame,
    chunks: BTreeMap<u32, Bytes>,
}

impl<'a> Assembly<'a> {
    pub fn new(at: &'a TopicPartition, frame: &'a Frame) -> Self {
        Self { at, frame, chunks: BTreeMap::new() }
    }

    /// Returns the frame's bytes if that chunk makes them whole and sound.
    pub fn add(&mut self, chunk: &Chunk, value: &[u8]) -> Option<Vec<u8>> {
        let stored_bytes = self.frame.stored_bytes as usize;
        let expected = stored_bytes.saturating_sub((chunk.index as usize).saturating_mul(CHUNK_BYTES)).min(CHUNK_BYTES);
        let is_own = chunk.frame == self.frame.id && chunk.at == *self.at;
        if !is_own || value.is_empty() || value.len() != expected || stored_bytes > MOST_BYTES {
            return None;
        }
        // A slice would keep its whole record, which can have any amount of headers.
        self.chunks.insert(chunk.index, Bytes::copy_from_slice(value));
        if self.chunks.len() < stored_bytes.div_ceil(CHUNK_BYTES) {
            return None;
        }
        let stored = self.chunks.values().map(|chunk| &chunk[..]).collect::<Vec<_>>().concat();
        (crc32fast::hash(&stored) == self.frame.checksum).then_some(stored)
    }
}

/// The snapshot, from the bytes of each of the pointer's frames.
pub fn unpack(pointer: &Pointer, stored: Vec<Vec<u8>>) -> Option<Bytes> {
    assert_eq!(stored.len(), pointer.frames().count());
    let mut plain = Vec::new();
    for (frame, stored) in pointer.frames().zip(stored) {
        let length = Some(frame.plain_bytes as usize).filter(|&length| length <= MOST_BYTES)?;
        let base = std::mem::replace(&mut plain, Vec::with_capacity(length));
        let mut decompressor = DCtx::create();
        decompressor.ref_prefix(&base).ok()?;
        decompressor.decompress(&mut plain, &stored).ok().filter(|&found| found == length)?;
    }
    Some(plain.into())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::TopicName;

    fn at() -> TopicPartition {
        TopicPartition { topic: TopicName::new("orders").unwrap(), partition: 0 }
    }

    fn noise(length: usize) -> Vec<u8> {
        let mut random = fastrand::Rng::with_seed(length as u64);
        std::iter::repeat_with(|| random.u8(..)).take(length).collect()
    }

    fn pack(plain: &[u8], base: Option<Base>, id: u64, opened: u64) -> Packed {
        Draft { at: at(), plain: plain.to_vec().into(), base, now: Time::ZERO }.pack(id, opened).unwrap()
    }

    fn write(plain: &[u8], base: Option<Base>, log: &mut Vec<(Chunk, Bytes)>) -> (Pointer, Base) {
        let (offset, packed) = (log.len() as i64, pack(plain, base, log.len() as u64, 1));
        log.extend(packed.chunks.clone());
        let Written { base, delta } = packed.confirm(offset).unwrap();
        (Pointer { base: base.frame, delta, ..Pointer::default() }, base)
    }

    fn read(pointer: &Pointer, log: &[(Chunk, Bytes)]) -> Option<Bytes> {
        let at = at();
        let find = |frame| {
            let mut assembly = Assembly::new(&at, frame);
            log.iter().find_map(|(chunk, value)| assembly.add(chunk, value))
        };
        unpack(pointer, pointer.frames().map(find).collect::<Option<_>>()?)
    }

    #[test]
    fn chunks_make_their_snapshot_in_any_order_among_strays() {
        for length in [0, 1, CHUNK_BYTES, 3 * CHUNK_BYTES + 7] {
            let (plain, mut log) = (noise(length), Vec::new());
            let (pointer, _) = write(&plain, None, &mut log);
            let (first, value) = log[0].clone();
            let strays = [(0, value.clone()), (0, "stray".into()), (u32::MAX, Bytes::new()), (9, value)];
            log.extend(strays.map(|(index, value)| (Chunk { index, ..first.clone() }, value)));
            fastrand::Rng::with_seed(7).shuffle(&mut log);
            assert_eq!(read(&pointer, &log), Some(plain.into()));
        }
    }

    #[test]
    fn a_missing_or_changed_chunk_or_a_wrong_length_makes_nothing() {
        let (plain, mut log) = (noise(2 * CHUNK_BYTES), Vec::new());
        let (_, base) = write(&plain, None, &mut log);
        let (pointer, _) = write(&plain[9..], Some(base), &mut log);
        assert_eq!((read(&pointer, &log).unwrap(), log.len()), (plain[9..].to_vec().into(), 4));
        for index in 0..log.len() {
            let mut log = log.clone();
            log[index].1 = vec![7; log[index].1.len()].into();
            assert_eq!(read(&pointer, &log), None);
            log.remove(index);
            assert_eq!(read(&pointer, &log), None);
        }
        let delta = pointer.delta.unwrap();
        for plain_bytes in [delta.plain_bytes - 1, delta.plain_bytes + 1, u32::MAX] {
            assert_eq!(read(&Pointer { delta: Some(Frame { plain_bytes, ..delta }), ..pointer }, &log), None);
        }
    }

    #[test]
    fn a_base_is_renewed_once_its_deltas_have_cost_as_much_and_every_snapshot_reads_back() {
        let (mut plain, mut log, mut base) = (noise(100_000), Vec::new(), None);
        let (mut random, mut bases, mut delta_bytes) = (fastrand::Rng::with_seed(1), 0, 0);
        for _ in 0..300 {
            let place = random.usize(..plain.len() - 20);
            plain.splice(place..place + random.usize(..20), random.u64(..).to_be_bytes());
            let (pointer, next) = write(&plain, base.take(), &mut log);
            assert!(read(&pointer, &log).unwrap() == plain);
            (base, bases) = (Some(next), bases + u32::from(pointer.delta.is_none()));
            delta_bytes += pointer.delta.map_or(0, |delta| delta.stored_bytes);
        }
        assert!((2..=6).contains(&bases) && delta_bytes < bases * 100_000, "{bases} bases, {delta_bytes} bytes");
    }

    #[test]
    fn no_delta_is_stored_against_a_base_that_may_be_gone_or_is_far_longer() {
        let plain = noise(1_000);
        let base = || pack(&plain, None, 1, 1).confirm(5).map(|written| written.base);
        let is_delta = |plain, opened, offset| Some(pack(plain, base(), 2, opened).confirm(offset)?.delta.is_some());
        assert_eq!(is_delta(&plain, 1, 6), Some(true));
        assert_eq!(is_delta(&plain, 1, 5), None);
        assert_eq!(is_delta(&plain, 2, 0), Some(false));
        assert_eq!(is_delta(&plain[..499], 1, 6), Some(false));
    }
}
