//! Records that wait: retry schedules, delayed delivery, rate limits and filters, however a group is consumed.

mod app;
mod delays;
mod deleted;
mod filters;
mod fleet;
mod outage;
mod rate_limit;
mod schedules;
mod shown;

use serde_json::{Value, json};

use self::app::{App, Call, Way};
use self::fleet::{Fleet, record};
use crate::consuming::calls::*;
use crate::support::*;

const HOUR_MS: i64 = 3_600_000;

/// Waits until the group's description has these fields, and returns it.
async fn described(group: &Group, fields: Value) -> Value {
    until(&format!("{} to have {fields}", group.name), || async {
        let found = group.describe().await;
        let agrees = fields.as_object().unwrap().iter().all(|(name, value)| found[name] == *value);
        if agrees { Ok(found) } else { Err(found) }
    })
    .await
}
