//! Avro to JSON. No length or count in the data is trusted with memory: every item adds to a bounded output.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::{Avro, Dialect, Id, Type};
use crate::schema::frame::take_long;
use crate::schema::json::Output;
use crate::schema::mismatch::{Checked, SchemaMismatch, deeper, mismatch};
use crate::schema::number;

impl Avro {
    pub fn read(&self, data: &[u8], out: &mut Output) -> Checked {
        let mut reader = Reader { avro: self, rest: data, out };
        reader.value(self.root, 0)?;
        match reader.rest.len() {
            0 => Ok(()),
            extra => mismatch(format!("has {extra} bytes more than its schema accounts for")),
        }
    }
}

struct Reader<'a> {
    avro: &'a Avro,
    rest: &'a [u8],
    out: &'a mut Output,
}

impl<'a> Reader<'a> {
    fn value(&mut self, id: Id, depth: usize) -> Checked {
        let avro = self.avro;
        match &avro.nodes[id].kind {
            Type::Array(item) => {
                let depth = deeper(depth)?;
                self.blocks(["[", "]"], |reader, index| reader.value(*item, depth).map_err(|it| it.in_item(index)))
            }
            Type::Map(value) => {
                let depth = deeper(depth)?;
                self.blocks(["{", "}"], |reader, _| reader.text().and_then(|key| reader.property(key, *value, depth)))
            }
            Type::Record(fields) => {
                let depth = deeper(depth)?;
                self.out.raw("{")?;
                for (index, field) in fields.iter().enumerate() {
                    self.out.raw(if index > 0 { "," } else { "" })?;
                    self.property(&field.name, field.id, depth)?;
                }
                self.out.raw("}")
            }
            Type::Union(branches) => {
                let branch = *self.choice(branches)?;
                // Confluent's proxy prints a datum by its own type, so it names no branch at the top.
                let is_bare =
                    if self.out.dialect == Dialect::Avro { depth == 0 } else { avro.sole(branches).is_some() };
                if is_bare || matches!(avro.nodes[branch].kind, Type::Null) {
                    return self.value(branch, depth);
                }
                self.out.raw("{")?;
                self.property(&avro.nodes[branch].name, branch, deeper(depth)?)?;
                self.out.raw("}")
            }
            scalar => self.scalar(scalar),
        }
    }

    fn scalar(&mut self, kind: &'a Type) -> Checked {
        match kind {
            Type::Boolean => match self.array()? {
                [flag @ (0 | 1)] => self.out.value(&(flag == 1)),
                _ => mismatch("is neither true nor false"),
            },
            Type::Int => {
                let number = i32::try_from(take_long(&mut self.rest)?);
                self.out.value(&number.or_else(|_| mismatch("is too large for an int"))?)
            }
            Type::Long => self.out.value(&take_long(&mut self.rest)?),
            Type::Float => self.array().and_then(|bytes| self.float(f32::from_le_bytes(bytes))),
            Type::Double => self.array().and_then(|bytes| self.float(f64::from_le_bytes(bytes))),
            Type::String | Type::Uuid => self.text().and_then(|text| self.out.value(text)),
            Type::Bytes(size) | Type::Decimal { size, .. } if self.out.dialect == Dialect::Avro => {
                let characters: String = self.bytes(*size)?.iter().copied().map(char::from).collect();
                self.out.value(&characters)
            }
            Type::Bytes(size) => self.bytes(*size).and_then(|bytes| self.out.value(&BASE64_STANDARD.encode(bytes))),
            // A string, since most JSON parsers would read a number into a double.
            Type::Decimal { size, scale, .. } => {
                let number = number::scaled(self.bytes(*size)?, *scale)?;
                self.out.value(&number.to_plain_string())
            }
            Type::Enum(symbols) => self.choice(symbols).and_then(|symbol| self.out.value(symbol)),
            _ => self.out.raw("null"),
        }
    }

    fn property(&mut self, name: &str, id: Id, depth: usize) -> Checked {
        self.out.value(name)?;
        self.out.raw(":")?;
        self.value(id, depth).map_err(|it| it.in_field(name))
    }

    fn blocks(&mut self, [open, close]: [&str; 2], item: impl Fn(&mut Self, usize) -> Checked) -> Checked {
        self.out.raw(open)?;
        let mut index = 0;
        loop {
            let count = take_long(&mut self.rest)?;
            match count {
                0 => return self.out.raw(close),
                // A negative count is followed by the block's size, for readers that skip it.
                ..0 => drop(take_long(&mut self.rest)?),
                _ => {}
            }
            for _ in 0..count.unsigned_abs() {
                self.out.raw(if index > 0 { "," } else { "" })?;
                item(self, index)?;
                index += 1;
            }
        }
    }

    fn float(&mut self, number: impl Serialize + Into<f64> + Copy) -> Checked {
        match number::name(number.into()) {
            Some(name) => self.out.value(name),
            None => self.out.value(&number),
        }
    }

    fn choice<T>(&mut self, choices: &'a [T]) -> Checked<&'a T> {
        let index = usize::try_from(take_long(&mut self.rest)?).ok();
        index.and_then(|index| choices.get(index)).ok_or_else(|| SchemaMismatch::new("is none of its schema's choices"))
    }

    fn text(&mut self) -> Checked<&'a str> {
        str::from_utf8(self.bytes(None)?).or_else(|_| mismatch("is not UTF-8"))
    }

    fn bytes(&mut self, size: Option<usize>) -> Checked<&'a [u8]> {
        let size = match size {
            Some(size) => size,
            None if self.avro.bare => self.rest.len(),
            None => usize::try_from(take_long(&mut self.rest)?).or_else(|_| mismatch("has a negative length"))?,
        };
        self.rest.split_off(..size).ok_or_else(|| SchemaMismatch::new("is cut short"))
    }

    fn array<const N: usize>(&mut self) -> Checked<[u8; N]> {
        self.bytes(Some(N))?.try_into().or_else(|_| mismatch("is cut short"))
    }
}
