//! `[outbox]`: a table in the database of `[postgres]`, whose rows the gateway publishes.

use std::time::Duration;

use serde::Deserialize;

use super::{Config, units};

/// PostgreSQL cuts a name short at 63 bytes, and the gateway's own tables add up to eight to the outbox's.
const LONGEST_SCHEMA_BYTES: usize = 63;
const LONGEST_TABLE_BYTES: usize = 55;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OutboxConfig {
    /// `NAME` or `SCHEMA.NAME`, spelled as PostgreSQL stores them, without quotes.
    pub table: String,
    /// How often the relaying gateway looks for new rows. It adds to their delay, and each look is one statement.
    #[serde(deserialize_with = "units::duration")]
    pub poll_interval: Duration,
}

impl Default for OutboxConfig {
    fn default() -> Self {
        Self { table: "postern_outbox".into(), poll_interval: Duration::from_millis(10) }
    }
}

impl OutboxConfig {
    pub fn schema_and_name(&self) -> (Option<&str>, &str) {
        self.table.split_once('.').map_or((None, &self.table), |(schema, name)| (Some(schema), name))
    }

    fn is_well_named(&self) -> bool {
        let fits = |part: &str, longest| {
            (1..=longest).contains(&part.len()) && !part.contains(|it: char| it == '.' || it.is_control())
        };
        let (schema, name) = self.schema_and_name();
        schema.is_none_or(|schema| fits(schema, LONGEST_SCHEMA_BYTES)) && fits(name, LONGEST_TABLE_BYTES)
    }
}

impl Config {
    pub(super) fn check_outbox(&self, faults: &mut Vec<String>) {
        let Some(outbox) = &self.outbox else { return };
        let mut refuse = |broken: bool, fault: &str| faults.extend(broken.then(|| format!("[outbox] {fault}")));
        refuse(!self.postgres.is_set(), "needs url or url_file in [postgres]");
        refuse(self.demo, "needs real Kafka: the demo keeps nothing, and published rows are deleted");
        refuse(
            !outbox.is_well_named(),
            &format!("table must be NAME or SCHEMA.NAME, with a NAME of 1 to {LONGEST_TABLE_BYTES} printable bytes"),
        );
        refuse(!(1..=60_000).contains(&outbox.poll_interval.as_millis()), "poll_interval must be between 1ms and 1m");
    }
}
