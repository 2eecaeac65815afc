//! The way of a record to Kafka: interceptors, serializer, partitioner, budget, accumulator, sender.
//!
//! A request is prepared and admitted whole, on its caller's task. Only then is it sent, by its profile's driver.

mod accumulator;
mod check;
mod destination;
mod driver;
mod extensions;
mod intercept;
mod job;
mod metrics;
mod order;
mod partition;
mod prepare;
mod report;
mod schedule;
mod sender;
mod serialize;
#[cfg(test)]
mod simulator;
mod transact;
mod transaction;
mod transactor;
mod waiting;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;

use self::accumulator::Policy;
pub(crate) use self::check::{MAX_HEADERS, check_not_empty, check_size};
use self::destination::Destinations;
use self::driver::Driver;
pub use self::extensions::{BoxError, Extensions, Interceptor, Partitioner};
use self::intercept::Chain;
pub(crate) use self::job::CompletionHooks;
use self::job::Job;
pub(crate) use self::order::{StreamPosition, overtaken};
pub use self::partition::key_partition;
pub(crate) use self::prepare::{HEADER_OVERHEAD, Prepared, RECORD_OVERHEAD, REQUEST_OVERHEAD, refuse_state_topic};
pub use self::report::{Failure, Outcome, Written};
pub(crate) use self::report::{Report, Sending, Verdict};
pub(crate) use self::transact::Writes;
pub(crate) use self::transaction::TransactionError;
pub(crate) use self::transactor::{SharedId, Transactor, Unconfirmed};
pub(crate) use self::waiting::WaitingWrite;
use crate::config::Config;
use crate::error::{Error, Reason, Result};
use crate::kafka::{Cluster, Topics};
use crate::memory::{Full, Memory, Pool, Reservation};
use crate::record::{Record, TopicName};
use crate::schema::Serializers;

/// Records for one topic.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub topic: TopicName,
    pub records: Vec<Record>,
}

/// What a request does when its pool is full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WhenFull {
    Refuse,
    Wait,
}

/// A request whose memory is counted, and which a stop waits for.
pub(crate) struct Admitted {
    pub prepared: Prepared,
    reservation: Reservation,
}

pub(crate) struct Producer {
    cluster: Arc<Cluster>,
    topics: Arc<Topics>,
    request_bytes: usize,
    destinations: Destinations,
    interceptors: Arc<Chain>,
    serializers: Serializers,
    partitioners: Vec<Box<dyn Partitioner>>,
    pool: Arc<Pool>,
    dead_letters: Arc<Pool>,
    /// That of `[producer]`, then one for each profile.
    drivers: Vec<Driver>,
    stopping: AtomicBool,
}

impl Producer {
    pub fn start(
        config: &Config,
        cluster: &Arc<Cluster>,
        topics: &Arc<Topics>,
        memory: &Memory,
        extensions: Extensions,
    ) -> Result<Arc<Self>> {
        let profiles = config.producer.profiles.iter().map(|(name, profile)| (name.as_str(), Some(profile)));
        let drivers = std::iter::once((metrics::NO_PROFILE, None)).chain(profiles);
        let drivers = drivers.map(|(name, profile)| {
            Driver::start(name, Policy::new(config.producer.tuning(profile), config, cluster), topics)
        });
        Ok(Arc::new(Self {
            cluster: cluster.clone(),
            topics: topics.clone(),
            request_bytes: config.limits.request_bytes,
            destinations: Destinations::new(config),
            interceptors: Arc::new(Chain::new(&config.producer.interceptors, extensions.interceptors)),
            serializers: Serializers::new(config)?,
            partitioners: extensions.partitioners,
            pool: memory.producing.clone(),
            dead_letters: memory.dead_letters.clone(),
            drivers: drivers.collect(),
            stopping: AtomicBool::new(false),
        }))
    }

    /// Whether `prepare` has a use for message ids.
    pub fn adds_message_ids(&self) -> bool {
        self.interceptors.adds_message_ids()
    }

    /// Counts a request against the budget, whole or not at all.
    pub async fn admit(&self, prepared: Prepared, when_full: WhenFull) -> Result<Admitted> {
        self.admit_to(&self.pool, prepared, when_full).await
    }

    /// Records keep the order in which their requests came here.
    pub fn send(&self, admitted: Admitted, hooks: CompletionHooks) -> Sending {
        let (reply, report) = oneshot::channel();
        let sending = Sending { report, records: admitted.prepared.records.len() };
        let Prepared { topic, records, profile, .. } = &admitted.prepared;
        let (room, profile) = (self.cluster.demo.as_ref().map(|demo| demo.reserve(&topic.name, records)), *profile);
        let job = Job::new(admitted, hooks, reply);
        match room {
            Some(Err(error)) => job.refuse(error),
            _ => self.drivers[profile].submit(job),
        }
        sending
    }

    /// Writes a dead letter or a redriven record exactly as given, always idempotent and against the dead letters'
    /// pool, for which it waits. No interceptor, serializer or route applies, and any codec that makes it fit will do.
    pub async fn copy(&self, write: Write) -> Result<Report> {
        if write.records.is_empty() {
            return Ok(Report::default());
        }
        let prepared = self.prepare_copy(write).await?;
        let admitted = self.admit_to(&self.dead_letters, prepared, WhenFull::Wait).await?;
        Ok(self.send(admitted, CompletionHooks::default()).await)
    }

    /// Resolves once Kafka has first answered and a write would not wait for a producer id.
    pub async fn ready(&self) {
        for driver in &self.drivers {
            driver.ready().await;
        }
    }

    /// Refuses new records, and waits for those that were admitted.
    pub async fn stop(&self) {
        self.stopping.store(true, Ordering::SeqCst);
        for driver in &self.drivers {
            driver.begin_shutdown();
        }
        for pool in [&self.pool, &self.dead_letters] {
            pool.until(|| (pool.used() == 0).then_some(())).await;
        }
    }

    async fn admit_to(&self, pool: &Arc<Pool>, mut prepared: Prepared, when_full: WhenFull) -> Result<Admitted> {
        let attempt = || pool.try_reserve_for(prepared.cost, &prepared.accounts);
        let reservation = match when_full {
            WhenFull::Wait => Ok(pool.until(|| attempt().ok()).await),
            WhenFull::Refuse => attempt(),
        };
        // After the reservation is made, so that `stop` either waits for this request or is seen by it.
        let error = match reservation {
            _ if self.stopping.load(Ordering::SeqCst) => {
                Error::new(Reason::ShuttingDown, "the gateway is stopping, and takes no more records")
            }
            Ok(reservation) => {
                prepared.admitted = true;
                return Ok(Admitted { prepared, reservation });
            }
            Err(full) => self.cluster.outage().unwrap_or_else(|| overloaded(full, &prepared.topic.name)),
        };
        prepared.refused(&error);
        Err(error)
    }
}

fn overloaded(full: Full, topic: &TopicName) -> Error {
    let waiting = match full {
        Full::Pool => "Kafka".into(),
        Full::Account(account) => format!("{topic}/{}", destination::partition_of(account)),
    };
    let detail = format!("records that wait for {waiting} fill their share of memory_budget; slow down and try again");
    Error::new(Reason::Overloaded, detail)
}
