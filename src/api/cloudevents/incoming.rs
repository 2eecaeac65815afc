//! Turns the events of an HTTP message into records. One that an SDK could not read back is refused.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, header};
use percent_encoding::percent_decode;
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::{
    BATCH, CONTENT_TYPE, Envelope, HTTP_PREFIX, KAFKA_PREFIX, REQUIRED, STRUCTURED, essence, is_attribute, starts_with,
};
use crate::api::args::within;
use crate::api::json;
use crate::api::limits::Tally;
use crate::config::Limits;
use crate::error::{Error, Reason, Result};
use crate::record::{Header, Record};

/// How an HTTP message holds its events.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Binary,
    Structured,
    Batch,
}

impl Mode {
    /// `None` where the message is no event.
    pub fn of(headers: &HeaderMap) -> Option<Self> {
        Self::of_media_type(headers.get(header::CONTENT_TYPE).map_or(&[], HeaderValue::as_bytes))
            .or_else(|| headers.keys().any(|name| name.as_str().starts_with(HTTP_PREFIX)).then_some(Self::Binary))
    }

    pub(super) fn of_media_type(media_type: &[u8]) -> Option<Self> {
        if !starts_with(media_type, "application/cloudevents") {
            return None;
        }
        Some(if starts_with(media_type, "application/cloudevents-batch") { Self::Batch } else { Self::Structured })
    }

    /// Each has a value and headers, and its `partitionkey` as its key.
    pub fn records(self, headers: &HeaderMap, body: &Bytes, limits: &Limits) -> Result<Vec<Record>> {
        let media_type = headers.get(header::CONTENT_TYPE).map(HeaderValue::to_str).transpose();
        let media_type = media_type.map_err(|_| invalid("Content-Type must be printable ASCII"))?;
        let (media_type, mut tally) = (media_type.unwrap_or_default(), Tally::new(limits));
        let mut counted = |record: Record| {
            tally.record()?;
            record.headers.iter().try_for_each(|_| tally.header()).map(|()| record)
        };
        match self {
            Self::Binary => Ok(vec![counted(binary(headers, media_type, body)?)?]),
            Self::Structured if essence(media_type) == STRUCTURED => {
                Ok(vec![structured(body, json::text(body)?, media_type.to_owned().into())?])
            }
            // The bindings let a format that is not understood be passed on as it is.
            Self::Structured => Ok(vec![with_format(body.clone(), media_type.to_owned().into())]),
            // Kafka's binding has no batches, so each event becomes a structured record.
            Self::Batch if essence(media_type) == BATCH => {
                batch(json::text(body)?, |event| counted(structured(body, event, STRUCTURED.into())?))
            }
            Self::Batch => Err(Error::new(Reason::UnsupportedMediaType, format!("send a batch of events as {BATCH}"))),
        }
    }
}

fn invalid(cause: impl fmt::Display) -> Error {
    Error::new(Reason::InvalidRecord, format!("not a valid CloudEvent: {cause}"))
}

fn check(required: [Option<&str>; 4], time: Option<&str>) -> Result<()> {
    if let Some((name, _)) = REQUIRED.iter().zip(required).find(|(_, value)| value.is_none_or(str::is_empty)) {
        return Err(invalid(format_args!("it has no {name}; every event needs specversion, id, source and type")));
    }
    if !matches!(required[0], Some("1.0" | "0.3")) {
        return Err(invalid("specversion must be 1.0 or 0.3"));
    }
    if time.is_some_and(|time| time.parse::<jiff::Timestamp>().is_err()) {
        return Err(invalid("time must be in RFC 3339, such as 2027-01-31T09:30:00Z"));
    }
    Ok(())
}

fn binary(headers: &HeaderMap, media_type: &str, body: &Bytes) -> Result<Record> {
    // Sorted, so that a retry under an idempotency key is the same record in whatever order its headers come.
    let mut attributes = BTreeMap::new();
    for (header, value) in headers {
        let Some(name) = header.as_str().strip_prefix(HTTP_PREFIX) else { continue };
        let header = header.as_str();
        if !is_attribute(name) {
            return Err(invalid(format_args!("{header:.60} must name an attribute, in letters and digits only")));
        }
        let text = percent_decode(&unquoted(value.as_bytes())).decode_utf8().map(Cow::into_owned);
        let text = text.map_err(|_| invalid(format_args!("{header:.60} must be UTF-8, percent-encoded")))?;
        if attributes.insert(name, text).is_some() {
            return Err(invalid(format_args!("{header:.60} is given twice")));
        }
    }
    if attributes.remove("datacontenttype").is_some_and(|own| own != media_type) {
        return Err(invalid("give datacontenttype as Content-Type, not as ce-datacontenttype"));
    }
    let attribute = |name| attributes.get(name).map(String::as_str);
    check(REQUIRED.map(attribute), attribute("time"))?;
    let key = attribute("partitionkey").filter(|key| !key.is_empty()).map(|key| key.to_owned().into());
    let headers = attributes.into_iter().map(|(name, value)| Header::new([KAFKA_PREFIX, name].concat(), value));
    let content_type = (!media_type.is_empty()).then(|| Header::new(CONTENT_TYPE, media_type.to_owned()));
    // An event without data is a record without a value.
    let value = (!body.is_empty()).then(|| body.clone());
    Ok(Record { key, value, headers: headers.chain(content_type).collect(), ..Record::default() })
}

/// Senders that follow an earlier binding put a value in quotes. One that only has quotes in it is left alone.
fn unquoted(value: &[u8]) -> Cow<'_, [u8]> {
    let unescaped = || {
        let (mut inside, mut plain) = (value.strip_prefix(b"\"")?.strip_suffix(b"\"")?.iter(), Vec::new());
        while let Some(&byte) = inside.next() {
            plain.push(match byte {
                b'"' => return None,
                b'\\' => *inside.next()?,
                byte => byte,
            });
        }
        Some(plain)
    };
    unescaped().map_or(value.into(), Cow::Owned)
}

/// `event` is a part of `body`.
fn structured(body: &Bytes, event: &str, media_type: Bytes) -> Result<Record> {
    let envelope: Envelope = json::parse(event.as_bytes())
        .map_err(|error| if error.reason == Reason::InvalidRequest { invalid(error) } else { error })?;
    check(envelope.required(), envelope.time.as_deref())?;
    // A number has the key that it would have in binary mode.
    let text = |key: &RawValue| serde_json::from_str(key.get()).unwrap_or_else(|_| key.get().to_owned());
    let key = envelope.partitionkey.map(text).filter(|key: &String| !key.is_empty()).map(Bytes::from);
    Ok(Record { key, ..with_format(body.slice_ref(event.as_bytes()), media_type) })
}

fn with_format(event: Bytes, media_type: Bytes) -> Record {
    Record { value: Some(event), headers: vec![Header::new(CONTENT_TYPE, media_type)], ..Record::default() }
}

/// Stops at the first event that is refused, so a list past the limits is never built.
fn batch(text: &str, read: impl FnMut(&str) -> Result<Record>) -> Result<Vec<Record>> {
    struct Events<'a, F> {
        read: F,
        /// serde's errors have no room for a reason.
        fault: &'a mut Option<Error>,
    }

    impl<'de, F: FnMut(&str) -> Result<Record>> Visitor<'de> for Events<'_, F> {
        type Value = Vec<Record>;

        fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
            formatter.write_str("a list of events")
        }

        fn visit_seq<A: SeqAccess<'de>>(mut self, mut events: A) -> Result<Self::Value, A::Error> {
            let mut records = Vec::new();
            while let Some(event) = events.next_element::<&RawValue>()? {
                match (self.read)(event.get()) {
                    Ok(record) => records.push(record),
                    Err(error) => {
                        *self.fault = Some(within(format_args!("events[{}]", records.len()))(error));
                        return Err(de::Error::custom("refused"));
                    }
                }
            }
            Ok(records)
        }
    }

    let (mut parser, mut fault) = (serde_json::Deserializer::from_str(text), None);
    let records = parser.deserialize_seq(Events { read, fault: &mut fault });
    let records = records.and_then(|records| parser.end().map(|()| records));
    records.map_err(|error| fault.unwrap_or_else(|| json::translate(&error)))
}
