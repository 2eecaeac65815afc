//! The three formats behind one face.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use prost_reflect::{FileDescriptor, MessageDescriptor};

use super::avro::{Avro, Dialect};
use super::frame::{self, Frame};
use super::json::{self, Json, Output};
use super::json_schema::JsonSchema;
use super::mismatch::{Checked, mismatch};
use super::{Kind, Part, protobuf};
use crate::config::SchemaConfig;

/// A compiled schema.
pub enum Codec {
    One(Shape),
    /// Its messages are each a shape.
    Protobuf(FileDescriptor),
}

/// One kind of record.
#[derive(Clone)]
pub enum Shape {
    Avro(Arc<Avro>),
    Protobuf(MessageDescriptor),
    Json(Arc<JsonSchema>),
}

impl Codec {
    /// A schema from the registry. `references` are names and texts, each after those that it uses.
    pub fn compile(kind: Kind, text: &str, references: &[(String, String)]) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}');
        let texts = references.iter().map(|(_, text)| text.as_str());
        let compile = AssertUnwindSafe(|| match kind {
            Kind::Avro => Ok(Self::One(Shape::Avro(Avro::compile(text, texts)?.registered().into()))),
            Kind::Json => Ok(Self::One(Shape::Json(JsonSchema::compile(text, references)?.into()))),
            Kind::Protobuf => protobuf::compile(text, references).map(Self::Protobuf),
        });
        catch_unwind(compile).unwrap_or_else(|_| Err("its compiler panicked".into()))
    }

    /// Refuses a schema that serves only for reading.
    pub fn check_writable(&self) -> Result<(), String> {
        if let Self::One(Shape::Json(schema)) = self { schema.validator().map(drop) } else { Ok(()) }
    }

    /// The record of that name, or else the first.
    pub fn shape(&self, name: Option<&str>) -> Result<Shape, String> {
        match (self, name) {
            (Self::Protobuf(file), _) => match protobuf::find(file, name)? {
                message if message.parent_file() == *file => Ok(Shape::Protobuf(message)),
                message => Err(format!("it only imports {}", message.full_name())),
            },
            (Self::One(shape), Some(name)) if shape.name() != name => {
                Err(format!("it describes {:?}, not {name:.200?}", shape.name()))
            }
            (Self::One(shape), _) => Ok(shape.clone()),
        }
    }

    /// The kind of record in a frame, which is then left with only its data.
    pub fn open(&self, frame: &mut Frame) -> Checked<Shape> {
        match self {
            Self::One(shape) => Ok(shape.clone()),
            Self::Protobuf(file) => protobuf::at(file, &frame.take_indexes()?).map(Shape::Protobuf),
        }
    }
}

impl Shape {
    pub fn load(path: &Path, config: &SchemaConfig) -> Result<Self, String> {
        if config.format == Kind::Protobuf {
            return protobuf::load(path, &config.include, config.record.as_deref()).map(Self::Protobuf);
        }
        let text = std::fs::read_to_string(path).map_err(|error| error.to_string())?;
        let codec = match config.format {
            Kind::Avro => {
                Codec::One(Self::Avro(Avro::compile(text.trim_start_matches('\u{feff}'), [].into_iter())?.into()))
            }
            kind => Codec::compile(kind, &text, &[])?,
        };
        codec.check_writable()?;
        codec.shape(config.record.as_deref())
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Avro(avro) => avro.name(),
            Self::Protobuf(message) => message.full_name(),
            Self::Json(schema) => &schema.title,
        }
    }

    /// Whether a key of this shape is given as a string's text, as keys are without a serializer, and not as JSON.
    pub fn is_text(&self) -> bool {
        match self {
            Self::Avro(avro) => avro.is_text(),
            Self::Protobuf(_) => false,
            Self::Json(schema) => schema.is_text,
        }
    }

    /// Checks what [`Self::read`] gave. Only JSON can be read without fitting its schema.
    pub fn check(&self, plain: &[u8], part: Part) -> Checked {
        let Self::Json(_) = self else { return Ok(()) };
        Writer::new(self.clone(), None).write(plain, part, Dialect::Plain).map(drop)
    }

    /// The JSON of stored data, in `limit` bytes at most.
    pub fn read(&self, data: &[u8], ignore_unknown: bool, limit: usize) -> Checked<Vec<u8>> {
        self.read_in(Dialect::Plain, data, ignore_unknown, limit)
    }

    pub fn read_in(&self, dialect: Dialect, data: &[u8], ignore_unknown: bool, limit: usize) -> Checked<Vec<u8>> {
        let mut out = Output { dialect, bytes: Vec::with_capacity(limit.min(64 + 2 * data.len())), limit };
        match self {
            Self::Avro(avro) => avro.read(data, &mut out)?,
            Self::Protobuf(message) => protobuf::read(message, data, ignore_unknown, &mut out)?,
            Self::Json(_) => out.raw(json::checked(data)?)?,
        }
        Ok(out.bytes)
    }
}

/// Turns JSON into what is stored.
#[derive(Clone)]
pub struct Writer {
    shape: Shape,
    prefix: Vec<u8>,
}

impl Writer {
    /// With no id, records are not framed.
    pub fn new(shape: Shape, id: Option<i32>) -> Self {
        let indexes = if let Shape::Protobuf(message) = &shape { protobuf::indexes(message) } else { Vec::new() };
        Self { prefix: id.map(|id| frame::prefix(id, &indexes)).unwrap_or_default(), shape }
    }

    pub fn write(&self, given: &[u8], part: Part, dialect: Dialect) -> Checked<Bytes> {
        let quoted;
        let text = if part == Part::Key && dialect == Dialect::Plain && self.shape.is_text() {
            quoted = serde_json::Value::from(str::from_utf8(given).or_else(|_| mismatch("is not UTF-8"))?).to_string();
            &quoted
        } else {
            json::checked(given)?
        };
        let json = Json::parse(text)?;
        let mut out = Vec::with_capacity(self.prefix.len() + text.len());
        out.extend(&self.prefix);
        match &self.shape {
            Shape::Avro(avro) => avro.write(&json, dialect, &mut out)?,
            Shape::Protobuf(message) => protobuf::write(message, &json, dialect.excess(), &mut out)?,
            Shape::Json(schema) => {
                schema.check(json)?;
                // A key's spacing must not choose its partition.
                if part == Part::Key { json::compact(text, &mut out) } else { out.extend(text.as_bytes()) }
            }
        }
        // Only its length is counted against the budget.
        Ok(out.into_boxed_slice().into())
    }
}

#[cfg(test)]
mod tests;
