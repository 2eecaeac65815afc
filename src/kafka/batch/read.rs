//! Unpacking a batch one record at a time, within the memory that its reader allows.

use bytes::{Buf, Bytes};
use prost::encoding::decode_varint;

use super::decompress::Decompressor;
use super::{APPEND_TIME, CODEC_BITS, CODECS, HEADER_BYTES, Header};
use crate::config::Compression;
use crate::record::Payload;

/// How much is unpacked at a time, unless a record is larger.
const CHUNK_BYTES: usize = 32 << 10;
const LONGEST_VARINT: usize = 10;

/// A header takes two bytes of a batch and forty of memory, so a record with more has one in their place.
const MOST_HEADERS: i64 = 100_000;
const UNREADABLE_HEADERS: &[u8] = b"postern-unreadable-headers";

pub enum Step {
    Record {
        offset: i64,
        payload: Payload,
    },
    /// It cannot go on until it is allowed this much memory.
    Needs(usize),
    Done,
}

pub struct Unpacker {
    pub header: Header,
    source: Source,
    records_left: i32,
    /// The lowest offset delta that the next record can have.
    next_delta: i64,
    max_record_bytes: usize,
}

enum Source {
    Plain(Bytes),
    Compressed(Box<Stream>),
}

struct Stream {
    decompressor: Decompressor,
    buffer: Vec<u8>,
    /// Where the next record begins in the buffer.
    start: usize,
    unpacked_bytes: usize,
}

impl Unpacker {
    /// `batch` is one that `NextBatch::of` has passed, with its header. Every error says what is wrong with the batch.
    pub fn new(header: Header, mut batch: Bytes, max_record_bytes: usize) -> Result<Self, String> {
        batch.advance(HEADER_BYTES);
        let source = match CODECS.get((header.attributes & CODEC_BITS) as usize) {
            _ if batch.is_empty() => Source::Plain(batch),
            Some(Compression::None) => Source::Plain(batch),
            Some(&codec) => {
                let decompressor = Decompressor::new(codec, batch).map_err(|error| error.to_string())?;
                Source::Compressed(Box::new(Stream { decompressor, buffer: Vec::new(), start: 0, unpacked_bytes: 0 }))
            }
            None => return Err("its compression is of no known kind".into()),
        };
        Ok(Self { header, source, records_left: header.records, next_delta: 0, max_record_bytes })
    }

    /// The next record at or after `from`. Beside the batch itself, it holds no more than `allowed_bytes`.
    pub fn next(&mut self, from: i64, allowed_bytes: usize) -> Result<Step, String> {
        const CUT_SHORT: &str = "it ends before its last record does";
        while self.records_left > 0 {
            let unread = match &self.source {
                Source::Plain(bytes) => &bytes[..],
                Source::Compressed(stream) => &stream.buffer[stream.start..],
            };
            let mut rest = unread;
            let length = match varint(&mut rest).map(usize::try_from) {
                Some(Ok(length)) if length <= self.max_record_bytes => Some(length),
                Some(Ok(length)) => {
                    return Err(format!("a record has {length} bytes, above receive.message.max.bytes"));
                }
                None if unread.len() < LONGEST_VARINT => None,
                _ => return Err("a record's length is not one".into()),
            };
            let Some(body) = length.and_then(|length| rest.get(..length)) else {
                let missing = length.map_or(1, |length| length - rest.len());
                let Source::Compressed(stream) = &mut self.source else { return Err(CUT_SHORT.into()) };
                match stream.fill(missing, allowed_bytes)? {
                    Ok(0) => return Err(CUT_SHORT.into()),
                    Ok(_) => continue,
                    Err(needed) => return Ok(Step::Needs(needed)),
                }
            };
            let taken = unread.len() - rest.len() + body.len();
            let record = read_record(&self.header, body, &mut self.next_delta, from).ok_or("a record is malformed")?;
            match &mut self.source {
                Source::Plain(bytes) => bytes.advance(taken),
                Source::Compressed(stream) => stream.start += taken,
            }
            self.records_left -= 1;
            if let Some((offset, payload)) = record {
                return Ok(Step::Record { offset, payload });
            }
        }
        // Records beyond its count would be passed over in silence.
        let surplus = match &mut self.source {
            Source::Plain(bytes) => !bytes.is_empty(),
            Source::Compressed(stream) if stream.start < stream.buffer.len() => true,
            Source::Compressed(stream) => match stream.fill(1, allowed_bytes)? {
                Ok(read) => read > 0,
                Err(needed) => return Ok(Step::Needs(needed)),
            },
        };
        if surplus { Err("it holds more records than it says".into()) } else { Ok(Step::Done) }
    }
}

impl Stream {
    /// Returns how many bytes came, or else the memory that reading them needs.
    fn fill(&mut self, missing: usize, allowed_bytes: usize) -> Result<Result<usize, usize>, String> {
        if self.decompressor.has_ended {
            return Ok(Ok(0));
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        // The buffer at most doubles, so a length that lies costs no more than the bytes that are there.
        let read_bytes = missing.min(self.buffer.len()).max(CHUNK_BYTES);
        let capacity = self.buffer.len() + read_bytes;
        let needed = capacity.max(self.buffer.capacity()) + self.decompressor.memory(self.unpacked_bytes + read_bytes);
        if needed > allowed_bytes {
            return Ok(Err(needed));
        }
        self.buffer.reserve_exact(read_bytes);
        let read = self
            .decompressor
            .read(read_bytes, &mut self.buffer)
            .map_err(|error| format!("it cannot be unpacked: {error}"))?;
        self.unpacked_bytes += read;
        Ok(Ok(read))
    }
}

/// `None` if it is malformed, and `Some(None)` if it is below `from`.
fn read_record(header: &Header, mut body: &[u8], next_delta: &mut i64, from: i64) -> Option<Option<(i64, Payload)>> {
    let _attributes = body.split_off_first()?;
    let time_delta_ms = varint(&mut body)?;
    let delta = varint(&mut body).filter(|delta| (*next_delta..=header.last_offset_delta.into()).contains(delta))?;
    *next_delta = delta + 1;
    let offset = header.base_offset.checked_add(delta)?;
    if offset < from {
        return Some(None);
    }
    let (key, value) = (field(&mut body)?, field(&mut body)?);
    let headers = read_headers(body).unwrap_or_else(|| vec![(UNREADABLE_HEADERS, None)]);
    let appended = header.attributes & APPEND_TIME != 0;
    let time_ms =
        if appended { header.max_timestamp_ms } else { header.first_timestamp_ms.wrapping_add(time_delta_ms) };
    Some(Some((offset, Payload::new(key, value, &headers, Some(time_ms)))))
}

type Headers<'a> = Vec<(&'a [u8], Option<&'a [u8]>)>;

fn read_headers(mut bytes: &[u8]) -> Option<Headers<'_>> {
    let count = varint(&mut bytes).filter(|count| (0..=MOST_HEADERS).contains(count))?;
    let mut headers = Vec::new();
    for _ in 0..count {
        headers.push((field(&mut bytes)??, field(&mut bytes)?));
    }
    Some(headers)
}

/// `Some(None)` is null.
#[inline]
fn field<'a>(bytes: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    match varint(bytes)? {
        -1 => Some(None),
        length => bytes.split_off(..usize::try_from(length).ok()?).map(Some),
    }
}

/// Most of a record's numbers have one or two bytes, and prost takes a call for the second.
#[inline(always)]
fn varint(bytes: &mut &[u8]) -> Option<i64> {
    let zigzag;
    (zigzag, *bytes) = match **bytes {
        [only @ ..0x80, ref rest @ ..] => (u64::from(only), rest),
        [low, high @ ..0x80, ref rest @ ..] => (u64::from(low & 0x7f) | u64::from(high) << 7, rest),
        _ => (decode_varint(bytes).ok()?, *bytes),
    };
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
