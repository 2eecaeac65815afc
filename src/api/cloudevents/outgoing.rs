//! Turns a record into an event for HTTP. Whoever wrote the record chose its bytes, so none goes out unescaped.

use std::borrow::Cow;
use std::collections::BTreeMap;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use memchr::memmem;
use percent_encoding::utf8_percent_encode;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{
    ESCAPED, Envelope, HTTP_PREFIX, KAFKA_PREFIX, Mode, REQUIRED, STRUCTURED, essence, is_attribute, is_json,
    names_json,
};
use crate::api::json::{self, Writer};
use crate::record::Fetched;

/// Servers refuse a head of more than 8 KiB or 100 headers, so an event with more than this goes in structured mode.
const BINARY_ATTRIBUTES: usize = 40;
const BINARY_ATTRIBUTE_BYTES: usize = 3 << 10;

/// The `type` of an event that is made of a record.
const RECORD_TYPE: &str = "postern.record";

type Attributes<'a> = BTreeMap<&'a str, Cow<'a, str>>;

pub struct Event<'a> {
    record: &'a Fetched,
    /// The record's, where it names one.
    media_type: Option<&'a str>,
    form: Form<'a>,
}

enum Form<'a> {
    Binary(Attributes<'a>),
    /// A JSON object.
    Structured(&'a str),
    /// Structured, in another format than JSON.
    Opaque,
    NoEvent,
}

fn attribute_name(header: &[u8]) -> Option<&str> {
    str::from_utf8(header).ok()?.strip_prefix(KAFKA_PREFIX).filter(|name| is_attribute(name))
}

pub fn is_attribute_header(name: &[u8]) -> bool {
    attribute_name(name).is_some()
}

/// The value, if it is an event in JSON.
fn envelope(value: &[u8]) -> Option<&str> {
    memmem::find(value, br#""specversion""#)?;
    let envelope: Envelope = json::parse(value).ok()?;
    envelope.required().iter().all(Option::is_some).then(|| json::text(value).ok())?
}

impl<'a> Event<'a> {
    /// `media_type` is printable ASCII.
    pub fn of(record: &'a Fetched, media_type: Option<&'a str>) -> Self {
        let value = record.payload.value();
        let format = media_type.filter(|it| Mode::of_media_type(it.as_bytes()) == Some(Mode::Structured));
        let binary = || {
            let attribute =
                |(name, value): (_, Option<_>)| Some((attribute_name(name)?, String::from_utf8_lossy(value?)));
            let mut attributes: Attributes = record.payload.headers().filter_map(attribute).collect();
            attributes.remove("datacontenttype");
            REQUIRED.iter().all(|name| attributes.contains_key(name)).then_some(Form::Binary(attributes))
        };
        let structured = || value.and_then(envelope).map(Form::Structured);
        let form = match format {
            Some(format) if value.is_some() && !names_json(format) => Some(Form::Opaque),
            Some(_) => structured().or_else(binary),
            // Dapr and some SDKs write a structured event with no header that says so.
            None => binary().or_else(structured),
        };
        Self { record, media_type, form: form.unwrap_or(Form::NoEvent) }
    }

    /// Adds the event's headers, and returns its body. It has the mode that it was stored in, where that can be.
    pub fn to_http(&self, headers: &mut HeaderMap) -> Bytes {
        let payload = &self.record.payload;
        let format = self.media_type.filter(|it| Mode::of_media_type(it.as_bytes()).is_some());
        let value = || payload.value().map(|value| payload.share(value)).unwrap_or_default();
        let (media_type, body) = match &self.form {
            Form::Opaque => (format, value()),
            Form::Structured(event) => {
                let own = format.filter(|format| essence(format) == STRUCTURED);
                (own.or(Some(STRUCTURED)), payload.share(event.as_bytes()))
            }
            Form::Binary(attributes) if format.is_none() && add_attributes(attributes, headers) => {
                (self.media_type, value())
            }
            Form::Binary(_) | Form::NoEvent => {
                let mut json = Writer::for_records([self.record]);
                self.write(&mut json, None);
                (Some(STRUCTURED), json.finish().into())
            }
        };
        if let Some(media_type) = media_type.and_then(|text| HeaderValue::from_str(text).ok()) {
            headers.insert(header::CONTENT_TYPE, media_type);
        }
        body
    }

    /// In JSON, with the attributes that Dapr adds to each event, where it lacks them. `headers` has the call's trace.
    pub fn for_dapr(&self, pubsub: &str, headers: &HeaderMap) -> Bytes {
        let header = |name| headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let (parent, state) = (header("traceparent"), header("tracestate"));
        let topic = self.record.topic.as_str();
        let added = [
            ("pubsubname", pubsub),
            ("topic", topic),
            ("traceid", parent),
            ("traceparent", parent),
            ("tracestate", state),
        ];
        let mut json = Writer::for_records([self.record]);
        self.write(&mut json, Some(added));
        json.finish().into()
    }

    pub fn write_json<'w>(&self, json: &'w mut Writer) -> &'w mut Writer {
        self.write(json, None)
    }

    fn write<'w>(&self, json: &'w mut Writer, dapr: Option<[(&str, &str); 5]>) -> &'w mut Writer {
        let value = self.record.payload.value();
        let (mut attributes, data, media_type): (Attributes, _, _) = match (&self.form, dapr) {
            (Form::Structured(event), None) => return json.put(event.as_bytes()),
            (Form::Structured(event), Some(added)) => return write_with(json, event, added),
            // SDKs write an event without data with an empty value as often as with none.
            (Form::Binary(attributes), _) => (attributes.clone(), value.filter(|it| !it.is_empty()), self.media_type),
            (Form::Opaque | Form::NoEvent, _) => (self.made(), value, self.media_type.or(value.map(guess))),
        };
        attributes.extend(media_type.map(|media_type| ("datacontenttype", media_type.into())));
        for (name, value) in dapr.into_iter().flatten() {
            attributes.entry(name).or_insert(value.into());
        }
        for (at, (name, value)) in attributes.iter().enumerate() {
            json.raw(if at == 0 { "{" } else { "," }).value(name).raw(":").value(value);
        }
        if let Some(data) = data {
            match str::from_utf8(data) {
                Ok(_) if media_type.is_none_or(names_json) && is_json(data) => json.raw(r#","data":"#).put(data),
                Ok(text) if media_type.is_some_and(names_text) => json.raw(r#","data":"#).value(text),
                _ => json.raw(r#","data_base64":"#).base64(data),
            };
        }
        json.raw("}")
    }

    /// `source` and `id` are the record's place, so each delivery of it is the same event.
    fn made(&self) -> Attributes<'a> {
        let Fetched { topic, partition, offset, payload, .. } = self.record;
        let time = payload.timestamp_ms().and_then(|time_ms| jiff::Timestamp::from_millisecond(time_ms).ok());
        let key = payload.key().and_then(|key| str::from_utf8(key).ok());
        let key = key.filter(|key| !key.is_empty() && !key.contains(char::is_control));
        let mut attributes = Attributes::from([
            ("specversion", "1.0".into()),
            ("id", format!("{partition}-{offset}").into()),
            ("source", format!("/topics/{topic}").into()),
            ("type", RECORD_TYPE.into()),
        ]);
        attributes.extend(time.map(|time| ("time", time.to_string().into())));
        attributes.extend(key.map(|key| ("partitionkey", key.into())));
        attributes
    }
}

/// Adds all of them, or none where they are too much for a request's head.
fn add_attributes(attributes: &Attributes, headers: &mut HeaderMap) -> bool {
    let escaped_bytes = |value| utf8_percent_encode(value, ESCAPED).map(str::len).sum::<usize>();
    let bytes: usize = attributes.iter().map(|(name, value)| name.len() + escaped_bytes(value)).sum();
    if attributes.len() > BINARY_ATTRIBUTES || bytes > BINARY_ATTRIBUTE_BYTES {
        return false;
    }
    for (name, value) in attributes {
        let name = HeaderName::try_from([HTTP_PREFIX, name].concat()).expect("a short name of letters and digits");
        let value = HeaderValue::try_from(utf8_percent_encode(value, ESCAPED).to_string());
        headers.insert(name, value.expect("escaped text is printable"));
    }
    true
}

/// Appends to the event as it is written, so that its data keeps every digit.
fn write_with<'w>(json: &'w mut Writer, event: &str, added: [(&str, &str); 5]) -> &'w mut Writer {
    #[derive(Default, Deserialize)]
    struct Present {
        pubsubname: Option<IgnoredAny>,
        topic: Option<IgnoredAny>,
        traceid: Option<IgnoredAny>,
        traceparent: Option<IgnoredAny>,
        tracestate: Option<IgnoredAny>,
    }
    let Present { pubsubname, topic, traceid, traceparent, tracestate } =
        serde_json::from_str(event).unwrap_or_default();
    let open = event.trim_ascii_end().strip_suffix('}').expect("an envelope was read as an object");
    json.put(open.as_bytes());
    for ((name, value), present) in added.into_iter().zip([pubsubname, topic, traceid, traceparent, tracestate]) {
        if present.is_none() {
            json.raw(",").value(name).raw(":").value(value);
        }
    }
    json.raw("}")
}

fn names_text(media_type: &str) -> bool {
    let essence = essence(media_type);
    !names_json(media_type) && (essence.starts_with("text/") || essence.ends_with("/xml") || essence.ends_with("+xml"))
}

/// The media type of a value whose record names none.
pub fn guess(value: &[u8]) -> &'static str {
    match str::from_utf8(value) {
        Ok(_) if is_json(value) => "application/json",
        Ok(_) => "text/plain; charset=utf-8",
        Err(_) => "application/octet-stream",
    }
}
