//! A record batch in Kafka's second format, with each record encoded straight into it.

use std::collections::BTreeMap;
use std::io::Write;

use bytes::{BufMut, Bytes};
use lz4_flex::frame::{BlockSize, FrameEncoder, FrameInfo};
use prost::encoding::{encode_varint, encoded_len_varint};

use crate::support::now_ms;

const HEADER_BYTES: usize = 61;
/// Where the part that the length counts begins, and the part that the checksum covers.
const AFTER_LENGTH: usize = 12;
const AFTER_CHECKSUM: usize = 21;
const COMPRESS_ABOVE_BYTES: usize = 512;
const LZ4: i16 = 3;

/// Who writes a batch, and its place in that producer's sequence.
pub struct Stamp {
    pub producer_id: i64,
    pub epoch: i16,
    pub sequence: i32,
}

pub struct Compressor(FrameEncoder<Vec<u8>>);

impl Compressor {
    pub fn new() -> Self {
        Self(FrameEncoder::with_frame_info(FrameInfo::new().block_size(BlockSize::Max64KB), Vec::new()))
    }

    fn compress(&mut self, batch: &[u8]) -> Vec<u8> {
        *self.0.get_mut() = with_room_for_header(batch.len());
        self.0.write_all(&batch[HEADER_BYTES..]).unwrap();
        self.0.try_finish().unwrap();
        std::mem::take(self.0.get_mut())
    }
}

pub struct Batch {
    bytes: Vec<u8>,
    pub count: i32,
}

impl Batch {
    pub fn new() -> Self {
        Self { bytes: with_room_for_header(1024), count: 0 }
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    pub fn append(&mut self, key: &[u8], value: &[u8], headers: &BTreeMap<&str, &str>) {
        let (place, bytes) = (self.count as usize, &mut self.bytes);
        let header_bytes: usize = headers.iter().map(|(name, value)| sized(name.len()) + sized(value.len())).sum();
        let length = 2 + width(place) + sized(key.len()) + sized(value.len()) + width(headers.len()) + header_bytes;
        bytes.reserve(width(length) + length);
        put_number(length, bytes);
        // No attributes, and the batch's own timestamp.
        bytes.extend_from_slice(&[0, 0]);
        put_number(place, bytes);
        put_sized(key, bytes);
        put_sized(value, bytes);
        put_number(headers.len(), bytes);
        for (name, value) in headers {
            put_sized(name.as_bytes(), bytes);
            put_sized(value.as_bytes(), bytes);
        }
        self.count += 1;
    }

    pub fn seal(self, stamp: Stamp, compressor: &mut Compressor) -> Bytes {
        let large = self.bytes.len() > COMPRESS_ABOVE_BYTES;
        let (mut bytes, attributes) = if large { (compressor.compress(&self.bytes), LZ4) } else { (self.bytes, 0) };
        let now = now_ms();
        let mut covered = &mut bytes[AFTER_CHECKSUM..HEADER_BYTES];
        covered.put_i16(attributes);
        covered.put_i32(self.count - 1);
        covered.put_i64(now);
        covered.put_i64(now);
        covered.put_i64(stamp.producer_id);
        covered.put_i16(stamp.epoch);
        covered.put_i32(stamp.sequence);
        covered.put_i32(self.count);

        let (length, checksum) = (bytes.len() - AFTER_LENGTH, crc_fast::crc32_iscsi(&bytes[AFTER_CHECKSUM..]));
        let (base_offset, leader_epoch, format) = (0, -1, 2);
        let mut front = &mut bytes[..AFTER_CHECKSUM];
        front.put_i64(base_offset);
        front.put_i32(length as i32);
        front.put_i32(leader_epoch);
        front.put_i8(format);
        front.put_u32(checksum);
        bytes.into()
    }
}

fn with_room_for_header(capacity: usize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(capacity);
    bytes.resize(HEADER_BYTES, 0);
    bytes
}

/// Numbers are zigzag varints, and none here is negative.
fn put_number(number: usize, bytes: &mut Vec<u8>) {
    encode_varint(2 * number as u64, bytes);
}

fn width(number: usize) -> usize {
    encoded_len_varint(2 * number as u64)
}

fn put_sized(field: &[u8], bytes: &mut Vec<u8>) {
    put_number(field.len(), bytes);
    bytes.extend_from_slice(field);
}

fn sized(length: usize) -> usize {
    width(length) + length
}
