//! JSON to Avro, in the bytes that Java's encoder writes, so that keys keep their partitions.

use super::{Avro, Field, Id, Type};
use crate::schema::frame::put_long;
use crate::schema::json::{Json, Property, TREE_BYTES, VALUE_BYTES, too_many};
use crate::schema::mismatch::{Checked, SchemaMismatch, deeper, mismatch};
use crate::schema::number::{self, ExcessDigits};

/// How JSON spells what it has no type for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    /// Bytes in base64, and decimals in digits.
    Plain,
    /// Avro's own JSON encoding: bytes and decimals as a character for each byte, and unions under a branch's name.
    /// It is the REST Proxy's, which also gives a Protobuf field its JSON name.
    Avro,
    /// A default in a schema, which is Avro's encoding without the names.
    Default,
}

impl Dialect {
    /// Confluent's REST Proxy rounds, as Java does a schema's defaults. Its clients mostly have only doubles to print.
    pub fn excess(self) -> ExcessDigits {
        if self == Self::Plain { ExcessDigits::Refuse } else { ExcessDigits::Round }
    }
}

impl Avro {
    pub fn write(&self, json: &Json, dialect: Dialect, out: &mut Vec<u8>) -> Checked {
        Writer { avro: self, dialect, excess: dialect.excess(), out, room: TREE_BYTES }.value(self.root, json, 0)
    }
}

struct Writer<'a> {
    avro: &'a Avro,
    dialect: Dialect,
    excess: ExcessDigits,
    out: &'a mut Vec<u8>,
    /// For defaults, which can hold defaults, so that a little JSON could stand for any amount of work.
    room: usize,
}

impl Writer<'_> {
    fn value(&mut self, id: Id, json: &Json, depth: usize) -> Checked {
        match &self.avro.nodes[id].kind {
            Type::Array(item) => self.block(json.items()?, |writer, index, json| {
                writer.value(*item, json, deeper(depth)?).map_err(|it| it.in_item(index))
            }),
            Type::Map(value) => self.block(json.members()?, |writer, _, (key, json)| {
                writer.bytes(key.as_bytes(), None)?;
                writer.value(*value, json, deeper(depth)?).map_err(|it| it.in_field(key))
            }),
            Type::Record(fields) => self.record(fields, json.members()?, deeper(depth)?),
            Type::Union(branches) => self.union(branches, json, depth),
            scalar => self.scalar(scalar, json),
        }
    }

    fn scalar(&mut self, kind: &Type, json: &Json) -> Checked {
        match kind {
            Type::Boolean => self.out.push(json.boolean()?.into()),
            Type::Int => put_long(number::integer::<i32>(json)?.into(), self.out),
            Type::Long => put_long(number::integer(json)?, self.out),
            Type::Float => self.out.extend(number::float::<f32>(json, self.excess)?.to_le_bytes()),
            Type::Double => self.out.extend(number::float::<f64>(json, self.excess)?.to_le_bytes()),
            Type::Uuid if json.text()?.parse::<uuid::fmt::Hyphenated>().is_err() => return mismatch("is not a UUID"),
            Type::String | Type::Uuid => self.bytes(json.text()?.as_bytes(), None)?,
            Type::Bytes(size) => self.bytes(&self.binary(json)?, *size)?,
            Type::Decimal { size, precision, scale } => self.decimal(json, *size, *precision, *scale)?,
            Type::Enum(symbols) => {
                let given = json.text()?;
                let Some(index) = symbols.iter().position(|symbol| symbol == given) else {
                    return mismatch(format!("expected one of {}", symbols.join(", ")));
                };
                put_long(index as i64, self.out);
            }
            _ if matches!(json, Json::Null) => {}
            _ => return json.expected("null"),
        }
        Ok(())
    }

    fn decimal(&mut self, json: &Json, size: Option<usize>, precision: usize, scale: usize) -> Checked {
        let mut bytes = match json {
            Json::String(_) if self.dialect != Dialect::Plain => self.binary(json)?,
            _ => number::unscaled(json, scale)?,
        };
        if number::scaled(&bytes, scale)?.digits() > precision as u64 {
            return mismatch(format!("has more than {} digits before the point", precision - scale));
        }
        let sign = if bytes[0] >= 0x80 { 0xff } else { 0 };
        bytes.splice(..0, vec![sign; size.unwrap_or(0).saturating_sub(bytes.len())]);
        self.bytes(&bytes, size)
    }

    fn binary(&self, json: &Json) -> Checked<Vec<u8>> {
        if self.dialect == Dialect::Plain {
            return json.base64();
        }
        let bytes: Result<_, _> = json.text()?.chars().map(u8::try_from).collect();
        bytes.or_else(|_| mismatch(r"expected bytes, as characters from \u0000 to \u00ff"))
    }

    fn bytes(&mut self, bytes: &[u8], size: Option<usize>) -> Checked {
        match size {
            Some(size) if size != bytes.len() => {
                return mismatch(format!("expected {size} bytes, not {}", bytes.len()));
            }
            Some(_) => {}
            None if self.avro.bare => {}
            None => put_long(bytes.len() as i64, self.out),
        }
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn block<T>(&mut self, items: &[T], write: impl Fn(&mut Self, usize, &T) -> Checked) -> Checked {
        if !items.is_empty() {
            put_long(items.len() as i64, self.out);
        }
        items.iter().enumerate().try_for_each(|(index, item)| write(self, index, item))?;
        self.out.push(0);
        Ok(())
    }

    fn record(&mut self, fields: &[Field], members: &[Property], depth: usize) -> Checked {
        // Members mostly come in the schema's order, so each search starts where the last one ended.
        let (mut given, mut next) = (vec![None; fields.len()], 0);
        for (name, json) in members {
            let found = (next..fields.len()).chain(0..next).find(|&index| fields[index].name == *name);
            let index = found.ok_or_else(|| SchemaMismatch::new("is not a field of the schema").in_field(name))?;
            (given[index], next) = (Some(json), index + 1);
        }
        fields.iter().zip(given).try_for_each(|(field, json)| {
            let written = match (json, &field.default) {
                (Some(json), _) => self.value(field.id, json, depth),
                (None, Some(default)) => self.default(field.id, default, depth),
                (None, None) => mismatch("is missing, and has no default"),
            };
            written.map_err(|it| it.in_field(&field.name))
        })
    }

    fn default(&mut self, id: Id, default: &str, depth: usize) -> Checked {
        self.room = self.room.checked_sub(VALUE_BYTES + default.len()).ok_or_else(too_many)?;
        let (json, outer) = (Json::parse(default)?, (self.dialect, self.excess));
        (self.dialect, self.excess) = (Dialect::Default, Dialect::Default.excess());
        let written = self.value(id, &json, depth);
        (self.dialect, self.excess) = outer;
        written
    }

    /// A branch is chosen by a glance at the JSON, since trying each in full takes exponential time.
    fn union(&mut self, branches: &[Id], json: &Json, depth: usize) -> Checked {
        let (nodes, sole) = (&self.avro.nodes, self.avro.sole(branches));
        let write = |writer: &mut Self, index: usize, json: &Json, depth| {
            put_long(index as i64, writer.out);
            writer.value(branches[index], json, depth)
        };
        let takes_objects = sole.is_some_and(|id| matches!(nodes[id].kind, Type::Record(_) | Type::Map(_)));
        if (self.dialect == Dialect::Avro || (self.dialect == Dialect::Plain && !takes_objects))
            && let Json::Object(members) = json
            && let [(name, inner)] = &members[..]
            && let Some(index) = branches.iter().position(|&id| nodes[id].name == *name)
        {
            return write(self, index, inner, deeper(depth)?).map_err(|it| it.in_field(name));
        }
        let is_candidate = |&index: &usize| match sole {
            Some(sole) if !matches!(json, Json::Null) => branches[index] == sole,
            _ => resembles(&nodes[branches[index]].kind, json),
        };
        let mut candidates = (0..branches.len()).filter(is_candidate);
        match (candidates.next(), candidates.clone().next()) {
            (Some(index), None) => return write(self, index, json, depth),
            (Some(index), _) if self.dialect == Dialect::Default => return write(self, index, json, depth),
            // A number is the same number in whichever branch holds all of it.
            (Some(first), _) if matches!(json, Json::Number(_)) => {
                let (start, excess) = (self.out.len(), std::mem::replace(&mut self.excess, ExcessDigits::Refuse));
                let is_written = [first].into_iter().chain(candidates).any(|index| {
                    self.out.truncate(start);
                    write(self, index, json, depth).is_ok()
                });
                self.excess = excess;
                if is_written {
                    return Ok(());
                }
            }
            _ => {}
        }
        let names: Vec<_> = branches.iter().map(|&id| nodes[id].name.as_str()).collect();
        mismatch(format!(r#"does not fit exactly one of {}; name its type, as in {{"NAME": ...}}"#, names.join(", ")))
    }
}

fn resembles(kind: &Type, json: &Json) -> bool {
    match (kind, json) {
        (Type::Null, Json::Null) | (Type::Boolean, Json::Bool(_)) => true,
        (Type::Array(_), Json::Array(_)) | (Type::Map(_), Json::Object(_)) => true,
        (Type::Int | Type::Long | Type::Float | Type::Double | Type::Decimal { .. }, Json::Number(_)) => true,
        (Type::Enum(symbols), Json::String(text)) => symbols.iter().any(|symbol| symbol == text),
        (Type::Record(fields), Json::Object(members)) => {
            let is_given = |field: &Field| members.iter().any(|(name, _)| field.name == *name);
            members.iter().all(|(name, _)| fields.iter().any(|field| field.name == *name))
                && fields.iter().all(|field| field.default.is_some() || is_given(field))
        }
        (kind, json) => kind.is_text() && matches!(json, Json::String(_)),
    }
}
