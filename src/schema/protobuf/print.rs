//! A decoded message in Protobuf's JSON mapping.
//!
//! prost-reflect's own printer fails the whole message over an `Any` that is empty, or of a type that the schema does
//! not import. It is left the well-known types, which hold no `Any`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use prost_reflect::{DynamicMessage, Kind, MapKey, ReflectMessage, Value};
use serde::ser::{Error, Serialize, SerializeMap, Serializer};

use super::{Form, OPAQUE, form, packed};
use crate::schema::avro::Dialect;

pub struct Printed<'a>(pub &'a DynamicMessage, pub Dialect);

impl Serialize for Printed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let members = match form(&self.0.descriptor()) {
            Form::Object => fields,
            Form::Any => any,
            Form::Text | Form::Wrapper | Form::Value => return self.0.serialize(serializer),
        };
        let mut object = serializer.serialize_map(None)?;
        members(self.0, self.1, &mut object)?;
        object.end()
    }
}

fn fields<M: SerializeMap>(message: &DynamicMessage, dialect: Dialect, object: &mut M) -> Result<(), M::Error> {
    for field in message.descriptor().fields() {
        if !field.supports_presence() || message.has_field(&field) {
            let name = if dialect == Dialect::Plain { field.name() } else { field.json_name() };
            object.serialize_entry(name, &Typed(&message.get_field(&field), &field.kind(), dialect))?;
        }
    }
    for (extension, value) in message.extensions() {
        object.serialize_entry(extension.json_name(), &Typed(value, &extension.kind(), dialect))?;
    }
    Ok(())
}

fn any<M: SerializeMap>(message: &DynamicMessage, dialect: Dialect, object: &mut M) -> Result<(), M::Error> {
    let prost_types::Any { type_url, value } = message.transcode_to().map_err(Error::custom)?;
    if type_url.is_empty() && value.is_empty() {
        return Ok(());
    }
    object.serialize_entry("@type", &type_url)?;
    let Some(descriptor) = packed(&message.descriptor(), &type_url) else {
        return object.serialize_entry(OPAQUE, &BASE64_STANDARD.encode(value));
    };
    let inner = DynamicMessage::decode(descriptor, &value[..]).map_err(Error::custom)?;
    match form(&inner.descriptor()) {
        Form::Object => fields(&inner, dialect, object),
        _ => object.serialize_entry("value", &Printed(&inner, dialect)),
    }
}

/// A value, and the kind of its field.
struct Typed<'a>(&'a Value, &'a Kind, Dialect);

impl Serialize for Typed<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(value, kind, dialect) = *self;
        match value {
            Value::Bool(flag) => flag.serialize(serializer),
            Value::I32(number) => number.serialize(serializer),
            Value::U32(number) => number.serialize(serializer),
            Value::I64(number) => serializer.collect_str(number),
            Value::U64(number) => serializer.collect_str(number),
            Value::F32(number) => float(*number, serializer),
            Value::F64(number) => float(*number, serializer),
            Value::String(text) => text.serialize(serializer),
            Value::Bytes(bytes) => BASE64_STANDARD.encode(bytes).serialize(serializer),
            Value::EnumNumber(number) => match kind.as_enum() {
                Some(choices) if choices.full_name() == "google.protobuf.NullValue" => serializer.serialize_none(),
                choices => match choices.and_then(|choices| choices.get_value(*number)) {
                    Some(choice) => choice.name().serialize(serializer),
                    None => number.serialize(serializer),
                },
            },
            Value::Message(message) => Printed(message, dialect).serialize(serializer),
            Value::List(items) => serializer.collect_seq(items.iter().map(|item| Typed(item, kind, dialect))),
            Value::Map(entries) => {
                let entry = kind.as_message().ok_or_else(|| Error::custom("is a map with no entry type"))?;
                let kind = entry.map_entry_value_field().kind();
                serializer.collect_map(entries.iter().map(|(key, value)| (Key(key), Typed(value, &kind, dialect))))
            }
        }
    }
}

fn float<S: Serializer>(number: impl Serialize + Into<f64> + Copy, serializer: S) -> Result<S::Ok, S::Error> {
    match crate::schema::number::name(number.into()) {
        Some(name) => name.serialize(serializer),
        None => number.serialize(serializer),
    }
}

struct Key<'a>(&'a MapKey);

impl Serialize for Key<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            MapKey::Bool(flag) => serializer.collect_str(flag),
            MapKey::I32(number) => serializer.collect_str(number),
            MapKey::I64(number) => serializer.collect_str(number),
            MapKey::U32(number) => serializer.collect_str(number),
            MapKey::U64(number) => serializer.collect_str(number),
            MapKey::String(text) => text.serialize(serializer),
        }
    }
}
