//! CloudEvents, between their HTTP binding and their Kafka binding.

mod incoming;
mod outgoing;
#[cfg(test)]
mod tests;

use percent_encoding::{AsciiSet, CONTROLS};
use serde::Deserialize;
use serde_json::value::RawValue;

pub use self::incoming::Mode;
pub use self::outgoing::{Event, guess, is_attribute_header};

pub const STRUCTURED: &str = "application/cloudevents+json";
pub const BATCH: &str = "application/cloudevents-batch+json";

/// The Kafka header that holds `datacontenttype`, or a structured event's format.
pub const CONTENT_TYPE: &str = "content-type";
const HTTP_PREFIX: &str = "ce-";
const KAFKA_PREFIX: &str = "ce_";

const REQUIRED: [&str; 4] = ["specversion", "id", "source", "type"];

/// What the HTTP binding escapes in a header's value. Bytes beyond ASCII always are.
pub const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'%');

/// The attributes of a structured event that the gateway looks at.
#[derive(Deserialize)]
#[serde(expecting = "an event as a JSON object")]
struct Envelope<'a> {
    specversion: Option<String>,
    id: Option<String>,
    source: Option<String>,
    r#type: Option<String>,
    time: Option<String>,
    #[serde(borrow)]
    partitionkey: Option<&'a RawValue>,
}

impl Envelope<'_> {
    /// In the order of [`REQUIRED`].
    fn required(&self) -> [Option<&str>; 4] {
        [&self.specversion, &self.id, &self.source, &self.r#type].map(Option::as_deref)
    }
}

fn is_attribute(name: &str) -> bool {
    !matches!(name, "" | "data") && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'))
}

fn starts_with(media_type: &[u8], start: &str) -> bool {
    media_type.get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start.as_bytes()))
}

/// Without its parameters, in small letters.
fn essence(media_type: &str) -> String {
    media_type.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

pub fn names_json(media_type: &str) -> bool {
    let essence = essence(media_type);
    essence.ends_with("/json") || essence.ends_with("+json")
}

fn is_json(bytes: &[u8]) -> bool {
    serde_json::from_slice::<&RawValue>(bytes).is_ok()
}
