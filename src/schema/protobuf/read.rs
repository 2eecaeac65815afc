//! Protobuf to JSON. prost-reflect decodes it, once a first pass has shown that this is safe and loses nothing.

use prost::Message;
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost_reflect::{DynamicMessage, Kind, MessageDescriptor};

use super::print::Printed;
use crate::schema::json::{OBJECT_BYTES, Output, TREE_BYTES, VALUE_BYTES, too_many};
use crate::schema::mismatch::{Checked, SchemaMismatch, deeper, mismatch};

pub fn read(message: &MessageDescriptor, data: &[u8], ignore_unknown: bool, out: &mut Output) -> Checked {
    Precheck { room: TREE_BYTES, ignore_unknown }.message(message, data, 0)?;
    let decoded = DynamicMessage::decode(message.clone(), data).map_err(malformed)?;
    out.value(&Printed(&decoded, out.dialect))
}

fn malformed(error: prost::DecodeError) -> SchemaMismatch {
    SchemaMismatch::new(error.to_string())
}

/// The library drops unknown fields, spends hundreds of bytes on an empty message, and follows `Any` to any depth.
struct Precheck {
    room: usize,
    ignore_unknown: bool,
}

impl Precheck {
    fn spend(&mut self, bytes: usize) -> Checked {
        self.room = self.room.checked_sub(bytes).ok_or_else(too_many)?;
        Ok(())
    }

    fn message(&mut self, message: &MessageDescriptor, mut data: &[u8], depth: usize) -> Checked {
        if message.full_name() != "google.protobuf.Any" {
            return self.fields(message, &mut data, depth);
        }
        self.spend(OBJECT_BYTES + 3 * data.len())?;
        let any = prost_types::Any::decode(data).map_err(malformed)?;
        super::packed(message, &any.type_url).map_or(Ok(()), |inner| self.message(&inner, &any.value, deeper(depth)?))
    }

    /// Up to the end of the data, or of the group.
    fn fields(&mut self, message: &MessageDescriptor, rest: &mut &[u8], depth: usize) -> Checked {
        let depth = deeper(depth)?;
        self.spend(OBJECT_BYTES)?;
        let mut holders = Vec::new();
        while !rest.is_empty() {
            let (number, wire) = decode_key(rest).map_err(malformed)?;
            if wire == WireType::EndGroup {
                break;
            }
            self.spend(VALUE_BYTES)?;
            let field = message.get_field(number);
            let known = field.as_ref().map(|it| (it.kind(), it.is_list() || it.is_map()));
            let known = known.or_else(|| message.get_extension(number).map(|it| (it.kind(), it.is_list())));
            let checked = match (known, wire) {
                (Some((Kind::Message(inner), repeats)), WireType::LengthDelimited | WireType::StartGroup) => {
                    // Parts of one message are merged, and no check of the parts shows what an `Any` then holds.
                    if !repeats && holders.contains(&number) && may_hold_any(&inner) {
                        return mismatch(format!("has field {number} in several parts"));
                    } else if !repeats && !holders.contains(&number) {
                        holders.push(number);
                    }
                    match wire {
                        WireType::StartGroup => self.fields(&inner, rest, depth),
                        _ => delimited(rest).and_then(|data| self.message(&inner, data, depth)),
                    }
                }
                (Some((Kind::String | Kind::Bytes, _)), WireType::LengthDelimited) => delimited(rest).map(drop),
                (Some((kind, _)), WireType::LengthDelimited) => {
                    delimited(rest).and_then(|packed| self.spend(packed.len() / least_bytes(&kind) * VALUE_BYTES))
                }
                (None, _) if !self.ignore_unknown => mismatch(format!(
                    "has field {number}, which {} lacks; update the schema, or set ignore_unknown_fields",
                    message.full_name()
                )),
                (_, _) => {
                    let before = rest.len();
                    skip_field(wire, number, rest, DecodeContext::default()).map_err(malformed)?;
                    self.spend(if wire == WireType::StartGroup { (before - rest.len()) * VALUE_BYTES } else { 0 })
                }
            };
            checked.map_err(|it| if let Some(field) = &field { it.in_field(field.name()) } else { it })?;
        }
        Ok(())
    }
}

fn may_hold_any(message: &MessageDescriptor) -> bool {
    message.parent_pool().get_message_by_name("google.protobuf.Any").is_some()
}

fn delimited<'a>(rest: &mut &'a [u8]) -> Checked<&'a [u8]> {
    let length = usize::try_from(decode_varint(rest).map_err(malformed)?).unwrap_or(usize::MAX);
    rest.split_off(..length).ok_or_else(|| SchemaMismatch::new("is cut short"))
}

fn least_bytes(kind: &Kind) -> usize {
    match kind.wire_type() {
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        _ => 1,
    }
}
