//! How the gateway is doing, as far as a caller may know.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::{Caller, Gateway};
use crate::consume::GroupStatus;
use crate::error::{Error, Result};
use crate::kafka::{Broker, host_name};
use crate::record::TopicName;
use crate::telemetry::{MEMORY_LIMIT, MEMORY_USED, memory_shares, process};

/// The shortest time that rates are taken over.
const WINDOW: Duration = Duration::from_secs(2);

pub struct Overview {
    /// In Kubernetes, the name of the pod.
    pub host: Option<&'static str>,
    pub uptime: Duration,
    pub kafka_up: bool,
    pub outage: Option<Error>,
    pub brokers: Vec<Broker>,
    pub topics: Vec<Produced>,
    /// The time that the rates are over.
    pub window: Duration,
    pub shares: Vec<ShareUse>,
    pub resident_bytes: Option<u64>,
    pub groups: Vec<GroupStatus>,
    /// What is wrong with the outbox.
    pub outbox: Vec<String>,
}

/// Records of one topic, by what their callers were told.
pub struct Produced {
    pub topic: String,
    pub written_per_second: f64,
    pub failed_per_second: f64,
    pub written: u64,
    pub not_written: u64,
    pub unknown: u64,
}

pub struct ShareUse {
    pub name: String,
    pub used_bytes: u64,
    pub limit_bytes: u64,
}

#[derive(Clone)]
struct Sample {
    at: Instant,
    /// By topic: written, not written and unknown.
    counts: BTreeMap<String, [u64; 3]>,
}

/// The last two samples. They are taken when somebody looks, so a gateway that nobody watches does no work for this.
pub(super) struct Rates(Mutex<[Sample; 2]>);

impl Rates {
    pub fn new() -> Self {
        Self(Mutex::new(std::array::from_fn(|_| Sample { at: *process::STARTED, counts: BTreeMap::new() })))
    }

    fn before(&self, now: &Sample) -> Sample {
        let [older, newer] = &mut *self.0.lock();
        if now.at.duration_since(newer.at) >= WINDOW {
            *older = std::mem::replace(newer, now.clone());
        }
        older.clone()
    }
}

impl Gateway {
    /// It has only the topics and groups that the caller may see.
    pub async fn overview(&self, caller: &Caller) -> Result<Overview> {
        let (permit, groups) = (self.permit(caller)?, self.groups(caller).await?);
        let now = Sample { at: Instant::now(), counts: self.producer.totals() };
        let before = self.rates.before(&now);
        let window = now.at.duration_since(before.at);
        // The one label that is no topic's name counts what went to unknown topics, and names none of them.
        let visible = |topic: &str| TopicName::new(topic).ok().is_none_or(|topic| permit.see(&topic).is_ok());
        let produced = |(topic, counts): (String, [u64; 3])| {
            let earlier = before.counts.get(&topic).unwrap_or(&[0; 3]);
            let rate =
                |index: usize| counts[index].saturating_sub(earlier[index]) as f64 / window.as_secs_f64().max(0.001);
            let [written, not_written, unknown] = counts;
            let (written_per_second, failed_per_second) = (rate(0), rate(1) + rate(2));
            Produced { topic, written_per_second, failed_per_second, written, not_written, unknown }
        };
        let topics = now.counts.into_iter().filter(|(topic, counts)| *counts != [0; 3] && visible(topic));

        let shares = memory_shares().into_iter().map(|name| ShareUse {
            used_bytes: MEMORY_USED.with_label_values(&[&name]).get() as u64,
            limit_bytes: MEMORY_LIMIT.with_label_values(&[&name]).get() as u64,
            name,
        });
        let outbox = self.outbox.iter().flat_map(|outbox| outbox.attention());
        let outbox = outbox.filter(|it| it.topic.as_ref().is_none_or(|topic| permit.see(topic).is_ok()));
        Ok(Overview {
            host: host_name(),
            uptime: process::STARTED.elapsed(),
            kafka_up: self.cluster.is_up(),
            outage: self.cluster.outage(),
            brokers: Broker::all(),
            topics: topics.map(produced).collect(),
            window,
            shares: shares.collect(),
            resident_bytes: process::resident_bytes(),
            groups,
            outbox: outbox.map(|it| it.text).collect(),
        })
    }
}
