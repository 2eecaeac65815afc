//! `[postgres]`: the database of groups with `offsets = "postgres"`, and of the outbox.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::{Config, OffsetStore, units};

/// Not `Debug`, since the URL holds a password.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PostgresConfig {
    pub url: Option<String>,
    /// Read again for every new connection, so that a rotated password needs no restart.
    pub url_file: Option<PathBuf>,
    /// The longest that a statement may take, connecting included. A connection that is slower is replaced.
    #[serde(deserialize_with = "units::duration")]
    pub timeout: Duration,
}

impl Default for PostgresConfig {
    fn default() -> Self {
        Self { url: None, url_file: None, timeout: Duration::from_secs(10) }
    }
}

impl PostgresConfig {
    pub fn is_set(&self) -> bool {
        self.url.is_some() || self.url_file.is_some()
    }
}

impl Config {
    pub fn has_offsets_in_postgres(&self) -> bool {
        self.groups.values().chain([&self.consumer]).any(|group| group.offsets == OffsetStore::Postgres)
    }

    pub(super) fn check_postgres(&self, faults: &mut Vec<String>) {
        let (postgres, needed) = (&self.postgres, self.has_offsets_in_postgres());
        let mut refuse = |broken: bool, fault: &str| faults.extend(broken.then(|| format!("[postgres] {fault}")));
        refuse(postgres.url.is_some() && postgres.url_file.is_some(), "set url or url_file, not both");
        refuse(needed && !postgres.is_set(), "offsets = \"postgres\" needs url or url_file");
        refuse(!(100..=60_000).contains(&postgres.timeout.as_millis()), "timeout must be between 100ms and 1m");
    }
}
