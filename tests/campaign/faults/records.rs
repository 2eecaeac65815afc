//! What can befall a group's records and its state, and the caller who writes bad ones.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::brokers::delete_topic;
use super::{RecordFault, hold};
use crate::callers::{Seat, careless};
use crate::events::{self, Event, GROUP, PARTITIONS, TOPIC};
use crate::history::Group;
use crate::mode::mode;
use crate::support::{Proxy, Record, Section, Topic, eventually, eventually_within, now_ms};

const ONE_BATCH: [(&str, &str); 3] =
    [("linger.ms", "60000"), ("batch.size", "100000000"), ("enable.idempotence", "false")];

pub struct Records {
    pub events: Arc<Topic>,
    pub seats: Vec<Seat>,
    pub proxies: Vec<Arc<Proxy>>,
    pub metadata_limit: usize,
    pub random: Rng,
}

impl Records {
    /// Returns once the fault is over.
    pub async fn strike(&mut self, fault: RecordFault) {
        match fault {
            RecordFault::CarelessCaller => tokio::select! {
                () = hold(&mut self.random, 6..13) => {}
                _ = join_all(self.seats.iter().map(careless::blunder)) => {}
            },
            RecordFault::ScatteredFailures => {
                let event = |number| Event { fails: number % 50 == 0, ..Event::default() };
                self.flood(mode().pick(5_000, 200_000), json!({}), event).await;
            }
            RecordFault::HighlyCompressed => {
                let count = mode().pick(200, 700);
                self.write_batch(count, &" ".repeat(100_000), "zstd").await;
            }
            RecordFault::BatchCorrupted => self.corrupt_a_batch().await,
            RecordFault::StateTopicDeleted => self.delete_state_topics().await,
        }
        hold(&mut self.random, 1..2).await;
    }

    /// Keyless records, through every gateway.
    async fn flood(&self, count: usize, place: Value, event: impl Fn(usize) -> Event) {
        let write = async |seat: &Seat| {
            for _ in 0..count.div_ceil(1000 * self.seats.len()) {
                events::write(seat, (0..1000).map(&event), |_| place.clone()).await;
            }
        };
        join_all(self.seats.iter().map(write)).await;
    }

    /// Returns the ids of its events.
    async fn write_batch(&mut self, count: usize, text: &str, codec: &str) -> Vec<usize> {
        let enter = |_| self.seats[0].events.lock().enter(Event { text: text.to_owned(), ..Event::default() }, true);
        let (events, partition) = (Vec::from_iter((0..count).map(enter)), self.random.i32(0..PARTITIONS));
        let ids = events.iter().map(|event| event.id).collect();
        let records = events.into_iter().map(move |it| Record::keyless(json!(it).to_string()).on_partition(partition));
        self.events.produce_with(&[&ONE_BATCH[..], &[("compression.type", codec)]].concat(), records).await;
        ids
    }

    /// Either the damage passes, as when another replica takes over, or an operator skips the batch.
    async fn corrupt_a_batch(&mut self) {
        // With its first byte's bit 6 flipped, it begins with a digit.
        let text = format!("r{:x}", self.random.u64(..));
        for proxy in &self.proxies {
            proxy.damage(Some((&text, 0x40)));
        }
        let ids = self.write_batch(20, &text, "none").await;
        hold(&mut self.random, 3..7).await;
        if self.random.bool() {
            self.seats[0].events.lock().skipped.extend(ids);
            let ends = self.events.end_offsets().await;
            eventually_within(mode().patience(), "the corrupt batch to be skipped", async || {
                self.skip_what_is_corrupt().await;
                crate::recovery::has_committed(&self.events, GROUP, &ends).await
            })
            .await;
        }
        for proxy in &self.proxies {
            proxy.damage(None);
        }
    }

    /// Each gateway is asked what is stuck there, and its neighbour to skip it.
    async fn skip_what_is_corrupt(&self) {
        for (owner, other) in self.seats.iter().zip(self.seats.iter().cycle().skip(1)) {
            let request = owner.client.request(http::Method::GET, &format!("/v1/groups/{GROUP}"));
            let Ok(described) = crate::support::Response::try_of(request).await else { continue };
            let stuck = described.json["stuck"].as_array().into_iter().flatten();
            for batch in stuck.filter(|it| it["last_reason"].as_str().is_some_and(|it| it.contains("corrupt"))) {
                let place = json!({"topic": TOPIC, "partition": batch["partition"], "offset": batch["offset"]});
                other.call(&format!("groups/{GROUP}/skip"), &place).await.ok();
            }
        }
    }

    /// Only of groups that are not held to finishing a record once. For `events`, a commit points into it if the other
    /// faults let one be made in time.
    async fn delete_state_topics(&mut self) {
        let due_ms = |number: usize| number.is_multiple_of(2).then(|| now_ms() + fastrand::i64(14_000..16_000));
        // A record takes one bit of a checkpoint, and a character of metadata holds six.
        let (count, place) = (8 * self.metadata_limit, json!({"partition": self.random.i32(0..PARTITIONS)}));
        self.flood(count, place, |number| Event { due_ms: due_ms(number), ..Event::default() }).await;
        let points = async || self.events.commits(GROUP).await.iter().flatten().any(|it| it.has(Section::Pointer));
        let in_use = timeout(Duration::from_secs(12), eventually("a snapshot", points)).await.is_ok();
        println!("  a commit points to a snapshot: {in_use}");
        for group in [GROUP.to_owned(), Group::Push.name()] {
            delete_topic(self.events.kafka(), &format!("__postern.{group}")).await;
        }
    }
}
