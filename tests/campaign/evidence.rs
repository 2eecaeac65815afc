//! What Kafka, PostgreSQL and the kernel hold after a run, read without a gateway.

use std::collections::HashMap;

use bytes::Buf;
use rdkafka::Offset;

use crate::callers::ORDERS;
use crate::content::Found;
use crate::errands::Errand;
use crate::faults::{Brokers, Pods, Shared};
use crate::history::{Group, Time};
use crate::support::Record;
use crate::{events, outbox, redrives};

/// A partition of `orders`, and an offset in it.
pub type Place = (i32, i64);

#[derive(Clone, Copy, Debug)]
pub struct Commit {
    pub group: Group,
    pub place: Place,
    /// The end of the millisecond in which the coordinator took it.
    pub time: Time,
}

/// A gateway's leases became void, in one group or in all.
#[derive(Debug)]
pub struct Loss {
    pub gateway: usize,
    pub group: Option<String>,
    pub time: Time,
}

#[derive(Default)]
pub struct Evidence {
    /// `orders`, by partition and offset.
    pub log: Vec<Found>,
    pub partition_counts: Vec<i32>,
    /// Every commit on `orders` that Kafka stored, in its order.
    pub commits: Vec<Commit>,
    /// What the relay copied and what the bank booked, in their order.
    pub copies: Vec<Place>,
    pub entries: Vec<Place>,
    pub dead_letters: Vec<usize>,
    pub redrives: redrives::Evidence,
    pub outbox: outbox::Evidence,
    pub events: events::Evidence,
    pub errands: Vec<Errand>,
    pub losses: Vec<Loss>,
    pub peak_rss_bytes: u64,
    /// The lines that gateways logged for a panic.
    pub panics: Vec<String>,
}

impl Evidence {
    pub async fn gather(brokers: &Brokers, pods: &Pods, shared: &Shared, errands: Vec<Errand>) -> Self {
        let log = brokers.orders.fold("read_committed", Offset::Beginning, Vec::new(), |log, message| {
            log.push(Found::from(&Record::from(message)));
        });
        let mut log = log.await;
        log.sort_by_key(|found| (found.partition, found.offset));
        let entries = "SELECT partition_id, record_offset FROM entries ORDER BY line";
        let entries = pods.postgres.connect().await.query(entries, &[]).await.unwrap();
        let (offsets, letters) = (brokers.cluster.adopt("__consumer_offsets"), brokers.dead_letters.read().await);
        let logs: String = pods.all.iter().map(|pod| pod.gateway.log()).collect();
        Self {
            log,
            partition_counts: brokers.partition_counts.clone(),
            commits: offsets.read().await.iter().filter_map(commit).collect(),
            copies: brokers.copies.read().await.iter().map(|copy| serde_json::from_str(copy.text()).unwrap()).collect(),
            entries: entries.iter().map(|row| (row.get(0), row.get(1))).collect(),
            dead_letters: letters.iter().map(|letter| Found::from(letter).id).collect(),
            redrives: brokers.claims.gather().await,
            outbox: outbox::Evidence::gather(&pods.postgres, &brokers.payments).await,
            events: events::Evidence::gather(&shared.events, &brokers.events, &brokers.event_letters).await,
            errands,
            losses: losses(pods),
            peak_rss_bytes: pods.all.iter().map(|pod| pod.peak_rss_bytes).max().unwrap(),
            panics: logs.lines().filter(|line| line.contains("panicked")).map(str::to_owned).collect(),
        }
    }

    /// Each commit that moved an offset back, with the one before it. The bank's are only a copy, which may lag.
    pub fn late_commits(&self) -> impl Iterator<Item = (&Commit, &Commit)> {
        let mut latest = HashMap::new();
        self.commits.iter().filter(|commit| commit.group != Group::Bank).filter_map(move |commit| {
            Some((commit, latest.insert((commit.group, commit.place.0), commit).filter(|it| it.place > commit.place)?))
        })
    }
}

fn losses(pods: &Pods) -> Vec<Loss> {
    let mut losses = Vec::new();
    for (gateway, pod) in pods.all.iter().enumerate() {
        losses.extend(pod.ends.iter().map(|&time| Loss { gateway, group: None, time }));
        for line in pod.gateway.log().lines().filter_map(|line| line.parse::<serde_json::Value>().ok()) {
            let text = |pointer| line.pointer(pointer).and_then(|it| it.as_str()).unwrap_or_default();
            let group = match text("/message") {
                said if said.contains("assignment was lost") || said.contains("every receipt is void") => {
                    Some(text("/span/group").to_owned())
                }
                // The log has had too many such lines, and leaves the next ones out.
                said if said.contains("keeps repeating") && text("/from").ends_with("membership") => None,
                _ => continue,
            };
            let time = text("/timestamp").parse::<jiff::Timestamp>().unwrap().as_microsecond() as Time;
            losses.push(Loss { gateway, group, time });
        }
    }
    losses
}

/// A commit's key is the type 1, a group, a topic and a partition. Its value starts with a version and the offset.
fn commit(record: &Record) -> Option<Commit> {
    let (mut key, value) = (record.key.as_deref()?, record.value.as_deref()?);
    if key.get_i16() != 1 {
        return None;
    }
    let [group, topic] = [(); 2].map(|()| {
        let length = key.get_u16();
        key.copy_to_bytes(length.into())
    });
    let group = Group::OF_ORDERS.into_iter().find(|it| it.name() == group && topic == ORDERS)?;
    Some(Commit { group, place: (key.get_i32(), (&value[2..]).get_i64()), time: (record.timestamp as Time + 1) * 1000 })
}
