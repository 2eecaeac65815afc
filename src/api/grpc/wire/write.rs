//! Writes the answers that carry records. prost encodes an answer's other fields, and its records are appended,
//! since protobuf reads fields in any order. The numbers are the fields' in the `.proto` files.
//!
//! Measured in a release build, on batches of 500 values of 100 bytes: a record takes 63 ns here and 157 ns through
//! prost's generated types, or about 150 and 350 ns with two headers. Consuming it takes about 630 ns in all.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encoded_len_varint};

use crate::api::grpc::codec::Encoded;
use crate::api::grpc::proto;
use crate::consume::{Batch, Delivery, Page};
use crate::record::{Decoded, Fetched};

/// A field's number and length, at their longest.
const OPENING_BYTES: usize = 11;
/// A record's numbers, lengths and receipt.
const RECORD_OVERHEAD: usize = 96;

/// A `ConsumeResponse` that holds a batch.
pub fn batch_event(batch: &Batch) -> Encoded {
    let head =
        proto::Batch { batch_receipt: batch.receipt.to_string(), lease_ms: lease_ms(batch), records: Vec::new() };
    encode(Some(1), &head, 3, deliveries(&batch.records))
}

/// A `ReceiveResponse`, of which `head` has all but the batch.
pub fn received(mut head: proto::ReceiveResponse, batch: Option<&Batch>) -> Encoded {
    if let Some(batch) = batch {
        (head.batch_receipt, head.lease_ms) = (batch.receipt.to_string(), lease_ms(batch));
    }
    encode(None, &head, 3, deliveries(batch.map_or(&[], |batch| &batch.records)))
}

/// A `ReadResponse`.
pub fn page(page: &Page) -> Encoded {
    let (cursor, reset) = (page.cursor.clone(), page.reset.clone());
    let head = proto::ReadResponse { records: Vec::new(), cursor, caught_up: page.caught_up, reset };
    encode(None, &head, 1, page.records.iter().map(|record| (record, None)))
}

fn lease_ms(batch: &Batch) -> u32 {
    batch.lease.as_millis().try_into().unwrap_or(u32::MAX)
}

type Item<'a> = (&'a Fetched, Option<&'a Delivery>);

fn deliveries(records: &[Delivery]) -> impl Iterator<Item = Item<'_>> + Clone {
    records.iter().map(|delivery| (&delivery.record, Some(delivery)))
}

/// `head` with `records` as its field `number`, and all that as the field `within` of an outer message, if any.
fn encode<'a>(
    within: Option<u32>,
    head: &impl Message,
    number: u32,
    records: impl Iterator<Item = Item<'a>> + Clone,
) -> Encoded {
    let size = |(record, _): Item| record.payload.size() + record.topic.as_str().len() + RECORD_OVERHEAD;
    let mut out = Vec::with_capacity(OPENING_BYTES + head.encoded_len() + records.clone().map(size).sum::<usize>());
    out.resize(OPENING_BYTES, 0);
    head.encode_raw(&mut out);
    // A message's length comes before it, so all but a record's value is written here first.
    let mut fields = Vec::with_capacity(256);
    for item @ (record, _) in records {
        all_but_value(&mut fields, item);
        open(&mut out, number, fields.len() + length(record.payload.value()));
        out.append(&mut fields);
        bytes(&mut out, 2, record.payload.value());
    }
    if let Some(within) = within {
        open(&mut fields, within, out.len() - OPENING_BYTES);
    }
    let start = OPENING_BYTES - fields.len();
    out[start..OPENING_BYTES].copy_from_slice(&fields);
    Encoded(Bytes::from(out).slice(start..))
}

/// Of a `ConsumedRecord`.
fn all_but_value(out: &mut Vec<u8>, (record, delivery): Item) {
    let payload = &record.payload;
    bytes(out, 1, payload.key());
    integer(out, 3, payload.value().is_none().then_some(1));
    for (key, value) in payload.headers() {
        open(out, 4, length(Some(key)) + length(value));
        bytes(out, 1, Some(key));
        bytes(out, 2, value);
    }
    integer(out, 5, payload.timestamp_ms());
    integer(out, 6, Some(record.partition.into()));
    bytes(out, 8, Some(record.topic.as_str().as_bytes()));
    integer(out, 9, Some(record.offset));
    if let Some(delivery) = delivery {
        integer(out, 10, Some(delivery.attempt.into()));
        bytes(out, 11, Some(&delivery.receipt.to_ascii()));
    }
    if let Decoded::Failed(cause) = &record.decoded {
        bytes(out, 12, Some(cause.as_bytes()));
    }
}

#[inline]
fn integer(out: &mut Vec<u8>, number: u32, value: Option<i64>) {
    if let Some(value) = value {
        key(out, number, WireType::Varint);
        varint(out, value.cast_unsigned());
    }
}

/// Begins a field whose `length` bytes follow.
#[inline]
fn open(out: &mut Vec<u8>, number: u32, length: usize) {
    key(out, number, WireType::LengthDelimited);
    varint(out, length as u64);
}

#[inline]
fn key(out: &mut Vec<u8>, number: u32, kind: WireType) {
    varint(out, u64::from(number) << 3 | kind as u64);
}

/// prost's is a call that writes each byte as a slice, and a small record has over a dozen of these.
#[inline]
fn varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
fn bytes(out: &mut Vec<u8>, number: u32, bytes: Option<&[u8]>) {
    if let Some(bytes) = bytes {
        open(out, number, bytes.len());
        out.extend_from_slice(bytes);
    }
}

/// What [`bytes`] writes for a field whose number is below 16.
fn length(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(0, |bytes| 1 + encoded_len_varint(bytes.len() as u64) + bytes.len())
}
