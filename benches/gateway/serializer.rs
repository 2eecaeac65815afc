//! The serializer rows' schemas, and their records as Kafka must hold them, written without Postern's code.

use prost::encoding::{encode_varint, string};
use serde::Deserialize;

use crate::support::Registry;

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Avro,
    Protobuf,
    JsonSchema,
}

/// A name in the settings, a type in the registry and a schema for each `Format`, whose id is its position from 1.
const SCHEMAS: [(&str, &str, &str); 3] = [
    (
        "avro",
        "AVRO",
        r#"{"type":"record","name":"Note","fields":[{"name":"id","type":"string"},{"name":"text","type":"string"}]}"#,
    ),
    ("protobuf", "PROTOBUF", r#"syntax = "proto3"; message Note { string id = 1; string text = 2; }"#),
    ("json_schema", "JSON", r#"{"type":"object","required":["id","text"],"additionalProperties":{"type":"string"}}"#),
];

pub async fn registry() -> Registry {
    let registry = Registry::start().await;
    for (subject, kind, text) in SCHEMAS {
        registry.register(subject, kind, text);
    }
    registry
}

impl Format {
    /// Postern's settings for every topic to be in this format.
    pub fn tables(self, registry: &Registry) -> String {
        let (url, name) = (registry.url(), SCHEMAS[self as usize].0);
        format!(
            "[schema_registry]\nurl = '{url}'\n\
             [serializers.all]\ntopics = ['*']\nvalue = {{ format = '{name}', subject = '{name}' }}\n"
        )
    }

    pub fn stored(self, json: &[u8]) -> Vec<u8> {
        #[derive(Deserialize)]
        struct Note {
            id: String,
            text: String,
        }
        let Note { id, text } = serde_json::from_slice(json).unwrap();
        let mut bytes = vec![0, 0, 0, 0, self as u8 + 1];
        match self {
            Self::Avro => [id, text].iter().for_each(|field| {
                encode_varint(2 * field.len() as u64, &mut bytes);
                bytes.extend(field.as_bytes());
            }),
            Self::Protobuf => {
                bytes.push(0);
                string::encode(1, &id, &mut bytes);
                string::encode(2, &text, &mut bytes);
            }
            Self::JsonSchema => bytes.extend(json),
        }
        bytes
    }
}
