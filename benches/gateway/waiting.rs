//! How much records that wait slow the others. Each run reads one backlog twice: with a group that starts at it, and with
//! one that starts earlier, at records that will wait throughout. Half of those are delayed, and half are behind a retry.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::json;

use crate::consume::{Receiver, Tally};
use crate::contender::{Api, Variant};
use crate::rows::Row;
use crate::sample::{Measure, Sample};
use crate::site::Site;
use crate::support::{Client, Record, Topic, now_ms, unique, until};
use crate::trial::{Bench, Line, Trial};
use crate::wire::Connection;

pub const WAITING: usize = 250_000;
const BACKLOG: usize = 3_000_000;
const FAILING_KEYS: usize = 1000;
const BATCH: usize = 1000;
const WAIT_MS: i64 = 20 * 3_600_000;

pub async fn measure(bench: &Bench, row: &Row, site: &Site) -> Vec<Line> {
    let [waiting, backlog] = [WAITING, BACKLOG].map(|count| bench.options.full_or_quick(count, count / 10));
    let topic = site.kafka.topic(row.shape.partitions).await;
    // These values carry no number, so that a tally passes over them.
    let (value, due_ms) = (format!("{:?}", "-".repeat(row.shape.value_bytes - 2)), now_ms() + WAIT_MS);
    let record = move |number: usize| match number % 2 {
        0 => Record::new(format!("failing-{}", number / 2 % FAILING_KEYS), &value),
        _ => Record::new(format!("delayed-{number}"), &value).due_at(due_ms),
    };
    topic.produce((0..waiting).map(record)).await;
    let backlog_starts = topic.end_offsets().await;
    topic.produce(row.shape.records(backlog)).await;
    let setting = Setting { bench, row, site, topic, backlog_starts, waiting, backlog };
    bench.compare(row, row.entrants(), async |_| Pair { setting: &setting, usual_first: true }).await
}

struct Setting<'a> {
    bench: &'a Bench,
    row: &'a Row,
    site: &'a Site,
    topic: Topic,
    backlog_starts: Vec<i64>,
    waiting: usize,
    backlog: usize,
}

impl Setting<'_> {
    async fn read_backlog(&self, past_waiting: bool) -> Sample {
        let (Self { bench, row, site, topic, .. }, api) = (self, Api::Rest);
        let group = unique("bench");
        let _state_topic = site.kafka.adopt(&format!("__postern.{group}"));
        if !past_waiting {
            topic.commit_all(&group, &self.backlog_starts).await;
        }
        let server = site.start(&bench.options, row, Variant::Plain, "").await;
        let client = server.client().unwrap();
        let connection = Connection::open(&server.endpoint(api), api).await;
        let mut receiver = Receiver::open(connection, api, &group, topic, BATCH).await;
        let (mut tally, mut failed) = (Tally::new(server.pid(), row.shape.keys, 1, self.backlog), HashSet::new());
        while !tally.is_complete() {
            let batch = receiver.next().await;
            tally.count(0, &batch, false);
            if past_waiting && failed.len() < FAILING_KEYS {
                retry_failing(&client, &group, &batch, &mut failed).await;
            }
        }
        let unsettled = if past_waiting { self.waiting } else { 0 };
        let held = until("all but the records that wait to be settled", || async {
            let found = client.get(&format!("/v1/groups/{group}")).await.ok();
            let count = |field: &str| found[field].as_u64().map(|count| count as usize);
            let left = count("backlog").zip(count("waiting")).zip(count("in_flight"));
            let left = left.map(|((backlog, waiting), in_flight)| backlog + waiting - in_flight);
            if left == Some(unsettled) { Ok(()) } else { Err(left) }
        });
        tokio::select! {
            () = held => tally.sample(),
            // It acks the last batch.
            _ = receiver.next() => panic!("a record came before its time"),
        }
    }
}

/// Puts off the first record of each failing key in a batch, and with it the rest of that key.
async fn retry_failing(client: &Client, group: &str, batch: &[u8], failed: &mut HashSet<String>) {
    if memchr::memmem::find(batch, b"failing-").is_none() {
        return;
    }
    let (batch, mut retry): (serde_json::Value, _) = (serde_json::from_slice(batch).unwrap(), Vec::new());
    for record in batch["records"].as_array().unwrap() {
        let key = record["key"].as_str().unwrap();
        if key.starts_with("failing-") && failed.insert(key.to_owned()) {
            retry.push(json!({"receipt": record["receipt"], "delay_ms": WAIT_MS, "reason": "the database is down"}));
        }
    }
    client.post(&format!("/v1/groups/{group}/settle"), json!({"retry": retry})).await.ok();
}

struct Pair<'a> {
    setting: &'a Setting<'a>,
    /// They take turns, so that neither always has the other's leftovers.
    usual_first: bool,
}

impl Trial for Pair<'_> {
    fn needs_unmeasured_run(&self) -> bool {
        false
    }

    async fn run(&mut self, _: Duration) -> Sample {
        self.usual_first = !self.usual_first;
        let first = self.setting.read_backlog(!self.usual_first).await;
        let second = self.setting.read_backlog(self.usual_first).await;
        let (usual, mut sample) = if self.usual_first { (first, second) } else { (second, first) };
        sample.insert(Measure::OfUsualRate, sample[&Measure::Rate] / usual[&Measure::Rate]);
        sample
    }
}
