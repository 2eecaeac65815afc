//! Every call that an API can make. Access, limits, idempotency keys and transactions are decided here, once.

mod access;
pub mod admission;
mod consuming;
mod creating;
mod describing;
mod idempotency;
pub mod instances;
mod letters;
mod overview;
mod producing;
mod refusal;
mod traces;
mod transact;

use std::sync::Arc;

use futures_util::future::OptionFuture;
use tokio::sync::Semaphore;

pub use access::Caller;
pub use idempotency::MAX_KEY_BYTES;
pub use overview::Overview;
pub use producing::{Pending, Produce, ProduceStream};
pub use transact::Transact;

use crate::config::{Address, Config};
use crate::consume::Consumers;
use crate::error::Result;
use crate::kafka::{Cluster, Topics};
use crate::memory::Memory;
use crate::outbox::Outbox;
use crate::produce::{Extensions, Producer};
use crate::telemetry::trace::Tracer;

pub struct Gateway {
    config: Arc<Config>,
    cluster: Arc<Cluster>,
    topics: Arc<Topics>,
    producer: Arc<Producer>,
    consumers: Consumers,
    instances: instances::Instances,
    outbox: Option<Arc<Outbox>>,
    keys: Arc<idempotency::Table>,
    memory: Memory,
    callers: Arc<admission::Callers>,
    waiting_calls: Arc<Semaphore>,
    tracer: Tracer,
    rates: overview::Rates,
}

impl Gateway {
    /// Waits for no broker. Call it inside a tokio runtime.
    pub fn start(config: Arc<Config>, extensions: Extensions) -> Result<Arc<Self>> {
        let (tracer, rates) = (Tracer::start(&config.traces)?, overview::Rates::new());
        let memory = Memory::new(config.memory_budget);
        let cluster = Cluster::new(&config)?;
        let topics = Topics::start(&cluster, &config);
        let producer = Producer::start(&config, &cluster, &topics, &memory, extensions)?;
        let consumers = Consumers::new(&config, &cluster, &topics, &producer, &memory)?;
        let outbox = Outbox::new(&config, &topics, &producer, &memory);
        let (ttl, key_bytes) = (config.producer.idempotency_ttl, config.producer.idempotency_memory);
        let keys = idempotency::Table::start(ttl, key_bytes, &memory.process);
        let callers = admission::Callers::new(&config, &memory.process);
        let instances = instances::Instances::new(&config.limits, &memory.process);
        let waiting_calls = Arc::new(Semaphore::new(config.limits.waiting_calls));
        Ok(Arc::new(Self {
            config,
            cluster,
            topics,
            producer,
            consumers,
            instances,
            outbox,
            keys,
            memory,
            callers,
            waiting_calls,
            tracer,
            rates,
        }))
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    pub fn tracer(&self) -> &Tracer {
        &self.tracer
    }

    /// Call it once REST is bound to that address, and before any call is served.
    pub fn listening_on(&self, address: &Address) {
        self.consumers.listening_on(match address {
            Address::Tcp(_) => address.to_string(),
            // Two gateways can have the same relative path.
            Address::Unix(path) => {
                Address::Unix(std::path::absolute(path).unwrap_or_else(|_| path.clone())).to_string()
            }
        });
    }

    pub async fn check_outbox(&self) -> Result<()> {
        OptionFuture::from(self.outbox.as_ref().map(|outbox| outbox.check_table())).await.unwrap_or(Ok(()))
    }

    /// For a gateway that serves, which a command that borrows its settings does not.
    pub fn relay_outbox(&self, address: &Address) {
        if let Some(outbox) = &self.outbox {
            outbox.start(&address.to_string());
        }
    }

    /// Resolves once Kafka has first answered and a write would not wait for a producer id.
    pub async fn ready(&self) {
        self.producer.ready().await;
    }

    /// The first half of a stop: every group drains, commits and leaves. Settling and producing still work.
    /// Returns whether all that was settled is committed.
    pub async fn drain(&self) -> bool {
        self.consumers.stop().await
    }

    /// Ends a drain's wait for records in callers' hands. What was settled is still committed.
    pub fn abandon_leases(&self) {
        self.consumers.abandon_leases();
    }

    /// The second half: refuses new records and waits for those that were admitted.
    pub async fn flush(&self) {
        tokio::join!(self.producer.stop(), OptionFuture::from(self.outbox.as_ref().map(|outbox| outbox.stop())));
    }
}
