//! `[topics.NAME]`, and what any topic that is to be created must be.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use toml::{Table, Value};

use super::Config;
use crate::error::{Error, Reason, Result};
use crate::record::{MAX_NAME_BYTES, STATE_TOPIC_PREFIX, TopicName};

/// The most that Kafka's controller creates in one request.
pub const MAX_PARTITIONS: i32 = 10_000;
pub const MAX_REPLICAS: i32 = i16::MAX as i32;
/// Kafka has about forty.
pub const MAX_TOPIC_SETTINGS: usize = 200;
/// So that any text fits in the protocol's 32 KiB.
pub const MAX_SETTING_CHARACTERS: usize = 8_000;

/// Kafka creates these when it first needs them, and would adopt one with the wrong settings.
const KAFKAS_OWN: [&str; 4] =
    ["__consumer_offsets", "__transaction_state", "__share_group_state", "__cluster_metadata"];

/// What is left out is the broker's default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TopicConfig {
    pub partitions: Option<i32>,
    pub replicas: Option<i32>,
    /// Under Kafka's names, such as `retention.ms`.
    #[serde(deserialize_with = "settings")]
    pub config: BTreeMap<String, String>,
}

/// Without quotes, `retention.ms` is a table in TOML. A variable spells it with an underscore, which Kafka never does.
fn settings<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeMap<String, String>, D::Error> {
    fn flatten(prefix: &str, table: Table, flat: &mut BTreeMap<String, String>) -> Result<(), String> {
        for (key, value) in table {
            let key = format!("{prefix}{}", key.replace('_', "."));
            match value {
                Value::Table(inner) => flatten(&format!("{key}."), inner, flat)?,
                Value::Array(_) => return Err(format!("{key}: write a list as text with commas")),
                Value::String(text) => drop(flat.insert(key, text)),
                scalar => drop(flat.insert(key, scalar.to_string())),
            }
        }
        Ok(())
    }
    let mut flat = BTreeMap::new();
    flatten("", Table::deserialize(deserializer)?, &mut flat).map_err(D::Error::custom)?;
    Ok(flat)
}

impl TopicConfig {
    /// What can be told without Kafka.
    pub fn check(&self, name: &TopicName) -> Result<()> {
        check_unreserved(name)?;
        let counts = [("partitions", self.partitions, MAX_PARTITIONS), ("replicas", self.replicas, MAX_REPLICAS)];
        for (key, count, most) in counts {
            if count.is_some_and(|count| !(1..=most).contains(&count)) {
                let detail = format!("{key} must be between 1 and {most}; leave it out for the broker's default");
                return Err(Error::invalid(detail));
            }
        }
        let fits = |(key, value): (&String, &String)| {
            (1..=MAX_NAME_BYTES).contains(&key.chars().count()) && value.chars().count() <= MAX_SETTING_CHARACTERS
        };
        if self.config.len() > MAX_TOPIC_SETTINGS || !self.config.iter().all(fits) {
            return Err(Error::invalid(format!(
                "config may have {MAX_TOPIC_SETTINGS} settings, with names of 1 to {MAX_NAME_BYTES} characters and \
                 values of up to {MAX_SETTING_CHARACTERS}"
            )));
        }
        Ok(())
    }
}

/// Kafka refuses a name that differs from another only in dots and underscores, so a near miss would take the place.
fn check_unreserved(name: &TopicName) -> Result<()> {
    let folded = name.as_str().replace('.', "_");
    let owner = if folded.starts_with(&STATE_TOPIC_PREFIX.replace('.', "_")) {
        "the state topics of groups"
    } else if KAFKAS_OWN.contains(&folded.as_str()) {
        "Kafka itself"
    } else {
        return Ok(());
    };
    Err(Error::new(Reason::InvalidTopic, format!("{name} is reserved for {owner}; choose another name")))
}

impl Config {
    pub(super) fn check_declared_topics(&self, faults: &mut Vec<String>) {
        for (name, topic) in &self.topics {
            faults.extend(topic.check(name).err().map(|error| format!("[topics.{name}] {error}")));
        }
        if self.topics.len() > self.limits.topics {
            let (declared, limit) = (self.topics.len(), self.limits.topics);
            faults.push(format!("{declared} topics are declared, but limits.topics is {limit}"));
        }
    }
}
