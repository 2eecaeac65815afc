//! Serializers: callers send and receive JSON, and Kafka holds Avro, Protobuf or JSON that fits a schema.
//!
//! JSON is read with its digits as written, and whatever a schema cannot hold exactly is refused.

mod avro;
mod codec;
mod decoder;
mod embedded;
mod encoder;
mod frame;
mod json;
mod json_schema;
mod mismatch;
mod missing;
mod number;
mod protobuf;
mod registry;
mod selector;
mod serializer;
#[cfg(test)]
mod testing;

use std::sync::Arc;

pub use self::decoder::Decoder;
pub use self::embedded::Embedded;
pub use self::encoder::Encoder;
use self::missing::Missing;
use self::registry::Registry;
pub use self::selector::{Schema, SchemaSelector};
use self::serializer::Serializer;
use crate::config::{Config, TopicGlob};
pub use crate::config::{SchemaFormat as Kind, SubjectStrategy as Strategy};
use crate::error::{Error, Reason, Result};
use crate::record::TopicName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Part {
    Key,
    Value,
}

impl Part {
    fn name(self) -> &'static str {
        match self {
            Self::Key => "key",
            Self::Value => "value",
        }
    }
}

/// Every topic's serializer, and the registry that they share.
pub struct Serializers {
    registry: Option<Arc<Registry>>,
    serializers: Vec<Serializer>,
    missing: Missing,
    /// The most bytes that one request or record may turn into.
    request_bytes: usize,
}

impl Serializers {
    /// Reads and compiles local files, and asks the registry for nothing.
    pub fn new(config: &Config) -> Result<Self> {
        Self::build(config).map_err(|faults| Error::invalid(faults.join("; ")))
    }

    /// What keeps the files that the settings name from being used.
    pub fn faults(config: &Config) -> Vec<String> {
        Self::build(config).err().unwrap_or_default()
    }

    fn build(config: &Config) -> Result<Self, Vec<String>> {
        let mut faults = Vec::new();
        let registry = (!config.schema_registry.url.is_empty()).then(|| Registry::new(&config.schema_registry));
        let registry = registry.and_then(|made| made.map_err(|it| faults.push(format!("[schema_registry] {it}"))).ok());
        let serializers = config.serializers.iter().map(|(name, it)| Serializer::new(name, it, &mut faults)).collect();
        let missing = Missing::new(config.schema_registry.missing_schema_wait);
        let built = Self { registry, serializers, missing, request_bytes: config.limits.request_bytes };
        if faults.is_empty() { Ok(built) } else { Err(faults) }
    }

    pub fn is_empty(&self) -> bool {
        self.serializers.is_empty()
    }

    fn of(&self, topic: &TopicName) -> Option<&Serializer> {
        TopicGlob::best(topic, self.serializers.iter().map(|serializer| (&serializer.topics[..], serializer)))
    }

    fn registry(&self) -> Result<&Arc<Registry>> {
        self.registry.as_ref().ok_or_else(|| unusable("this needs a schema registry; set url under [schema_registry]"))
    }
}

fn unusable(detail: impl Into<String>) -> Error {
    Error::new(Reason::InvalidSchema, detail)
}
