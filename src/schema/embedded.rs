//! The REST Proxy's embedded formats, in which a consumer asks for every key and value, whatever the topic's serializer.

use serde::de::IgnoredAny;

use super::frame::header_name;
use super::serializer::{Deserializer, Origin};
use super::{Kind, Part, Serializers};
use crate::error::{Error, Reason, Result};
use crate::record::{Fetched, Payload};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Embedded {
    Binary,
    Text,
    Json,
    Schema(Kind),
}

/// Puts the records of one batch in a format.
pub struct Embedder<'a> {
    format: Embedded,
    deserializer: Deserializer<'a>,
}

impl Serializers {
    pub fn embedder(&self, format: Embedded) -> Result<Embedder<'_>> {
        if let Embedded::Schema(_) = format {
            self.registry()?;
        }
        Ok(Embedder { format, deserializer: Deserializer::new(self, Origin::Kafka) })
    }
}

impl Embedder<'_> {
    /// Leaves the key and the value as UTF-8 for `Text`, and as one JSON value for `Json` and `Schema`.
    pub async fn embed(&mut self, record: &mut Fetched) -> Result<()> {
        let (stored, mut decoded) = (&record.payload, [None, None]);
        for (part, bytes) in [(Part::Key, stored.key()), (Part::Value, stored.value())] {
            let Some(bytes) = bytes else { continue };
            let is_not = |what| Error::new(Reason::SchemaMismatch, format!("the {} is not {what}", part.name()));
            let text = || str::from_utf8(bytes).map_err(|_| is_not("UTF-8"));
            match self.format {
                Embedded::Binary => {}
                Embedded::Text => text().map(drop)?,
                Embedded::Json => serde_json::from_str::<IgnoredAny>(text()?).map(drop).map_err(|_| is_not("JSON"))?,
                Embedded::Schema(kind) => {
                    tokio::task::coop::consume_budget().await;
                    let opening =
                        self.deserializer.open_as(kind, (&record.topic, part), bytes, stored.header(header_name(part)));
                    decoded[part as usize] = Some(opening.await?);
                }
            }
        }
        if let Embedded::Schema(_) = self.format {
            let headers: Vec<_> = stored.headers().collect();
            record.payload =
                Payload::new(decoded[0].as_deref(), decoded[1].as_deref(), &headers, stored.timestamp_ms());
        }
        Ok(())
    }
}
