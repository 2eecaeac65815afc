//! `[schema_registry]` and `[serializers.NAME]`.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::producer::check_topics;
use super::traces::is_endpoint;
use super::{Config, TopicGlob, units};

/// Not `Debug`, since it may hold a password.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RegistryConfig {
    /// One or more. The one that last answered is tried first.
    pub url: Vec<String>,
    pub username: Option<String>,
    pub password: Option<String>,
    /// Read for every request, as `token_file` is, so that a rotated secret needs no restart.
    pub password_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    /// Confluent Cloud needs both beside a token: the registry's `lsrc-...` and the identity pool's `pool-...`.
    pub logical_cluster: Option<String>,
    pub identity_pool_id: Option<String>,
    /// In place of the system's authorities.
    pub ca_file: Option<PathBuf>,
    /// For one request to one address. A record whose schema is not cached holds its batch up for this long at most.
    #[serde(deserialize_with = "units::duration")]
    pub timeout: Duration,
    /// How often a subject's latest version is asked for again. No record waits for that.
    #[serde(deserialize_with = "units::duration")]
    pub refresh: Duration,
    /// How long consumed records wait for a schema that the registry says it lacks, which is also what a missing ACL or
    /// a follower that is behind looks like. A record whose id is nonsense holds up its key for as long.
    #[serde(deserialize_with = "units::duration")]
    pub missing_schema_wait: Duration,
    /// Answers that are kept. A large schema counts once for each 8 KiB of its text.
    pub cache_entries: usize,
    pub register: Register,
}

impl Default for RegistryConfig {
    fn default() -> Self {
        Self {
            url: Vec::new(),
            username: None,
            password: None,
            password_file: None,
            token_file: None,
            logical_cluster: None,
            identity_pool_id: None,
            ca_file: None,
            timeout: Duration::from_secs(5),
            refresh: Duration::from_secs(60),
            missing_schema_wait: Duration::from_secs(120),
            cache_entries: 1_000,
            register: Register::Topic,
        }
    }
}

/// Where a schema that comes with a request may be registered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Register {
    Never,
    /// Under subjects named after the request's topic, so that the right to write one topic changes no other's schema.
    Topic,
    Any,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SerializerConfig {
    pub topics: Vec<TopicGlob>,
    pub key: Option<SchemaConfig>,
    pub value: Option<SchemaConfig>,
}

/// The schema of a topic's keys, or of its values.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SchemaConfig {
    pub format: SchemaFormat,
    /// In place of the one that `strategy` gives.
    pub subject: Option<String>,
    pub strategy: Option<SubjectStrategy>,
    /// The version that records are written with. `None` is the latest, which a key may not follow.
    pub version: Option<i32>,
    /// The full name of the Avro record or Protobuf message, or the title of the JSON Schema.
    pub record: Option<String>,
    /// A header that gives that name, on a topic with several kinds of record.
    pub record_header: Option<String>,
    /// A schema of the gateway's own. The registry is then not used, and records carry no schema id.
    pub file: Option<PathBuf>,
    /// Where a `.proto` file's imports are. The default is its own folder.
    #[serde(default)]
    pub include: Vec<PathBuf>,
    /// Lets Protobuf fields that the schema lacks be left out of the JSON, where they would be a `decode_error`.
    #[serde(default)]
    pub ignore_unknown_fields: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaFormat {
    Avro,
    Protobuf,
    #[serde(rename = "json_schema", alias = "json")]
    Json,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[expect(clippy::enum_variant_names, reason = "these are the names of Confluent's strategies, which users type")]
pub enum SubjectStrategy {
    #[default]
    TopicName,
    RecordName,
    TopicRecordName,
}

impl Config {
    pub(super) fn check_schemas(&self, faults: &mut Vec<String>) {
        self.schema_registry.check(faults);
        let named = self.serializers.iter().map(|(name, serializer)| (format!("serializers.{name}"), serializer));
        check_topics(named.clone().map(|(path, serializer)| (path, &serializer.topics[..])), faults);
        for (path, SerializerConfig { key, value, .. }) in named {
            if key.is_none() && value.is_none() {
                faults.push(format!("{path} needs a key or a value, such as value = {{ format = \"avro\" }}"));
            }
            if key.as_ref().is_some_and(|key| key.file.is_none() && key.version.is_none()) {
                faults.push(format!(
                    "{path}.key needs a version, such as version = 1: a key's bytes hold its schema's id, \
                     so following the latest would move keys to other partitions"
                ));
            }
            for (part, schema) in [("key", key), ("value", value)] {
                let broken = schema.iter().flat_map(|schema| schema.faults(!self.schema_registry.url.is_empty()));
                faults.extend(broken.map(|fault| format!("{path}.{part} {fault}")));
            }
        }
    }
}

impl RegistryConfig {
    fn check(&self, faults: &mut Vec<String>) {
        let is_address = |url: &String| is_endpoint(url) && !url.contains('?');
        let is_id = |id: &Option<String>| id.iter().all(|id| !id.is_empty() && http::HeaderValue::try_from(id).is_ok());
        let passwords = usize::from(self.password.is_some()) + usize::from(self.password_file.is_some());
        let rules = [
            (self.url.iter().all(is_address), "url must be http:// or https://, with no password or query in it"),
            (passwords == usize::from(self.username.is_some()), "username goes with one of password and password_file"),
            (self.username.is_none() || self.token_file.is_none(), "set username or token_file, not both"),
            (is_id(&self.logical_cluster), "logical_cluster must be an id, such as lsrc-a1b2c3"),
            (is_id(&self.identity_pool_id), "identity_pool_id must be an id, such as pool-a1B2"),
            ((100..=60_000).contains(&self.timeout.as_millis()), "timeout must be between 100ms and 1m"),
            (self.refresh >= Duration::from_secs(1), "refresh must be at least 1s"),
            (self.cache_entries >= 16, "cache_entries must be at least 16"),
        ];
        faults.extend(rules.iter().filter(|(holds, _)| !holds).map(|(_, fault)| format!("[schema_registry] {fault}")));
    }
}

impl SchemaConfig {
    fn faults(&self, has_registry: bool) -> impl Iterator<Item = &'static str> {
        let (local, protobuf) = (self.file.is_some(), self.format == SchemaFormat::Protobuf);
        let by_record = self.strategy.is_some_and(|strategy| strategy != SubjectStrategy::TopicName);
        let registered = self.subject.is_some() || self.strategy.is_some() || self.version.is_some();
        let rules = [
            (local || has_registry, "needs a file, or a url under [schema_registry]"),
            (!local || !registered, "has a file, so it takes no subject, strategy or version"),
            (!local || self.record_header.is_none(), "has a file, whose records cannot say which kind they are"),
            (self.subject.is_none() || self.strategy.is_none(), "may have a subject or a strategy, not both"),
            (
                !by_record || self.record.is_some() || self.record_header.is_some(),
                "needs a record or a record_header for that strategy",
            ),
            (self.version.is_none_or(|version| version >= 1), "has a version below 1"),
            (self.include.is_empty() || (local && protobuf), "has include, which is only for a .proto file"),
            (protobuf || !self.ignore_unknown_fields, "has ignore_unknown_fields, which is only for Protobuf"),
        ];
        rules.into_iter().filter(|(holds, _)| !holds).map(|(_, fault)| fault)
    }
}
