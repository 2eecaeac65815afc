//! The settings, each section in a file of its own with its defaults and its checks.

mod access;
mod consumer;
mod kafka_auth;
mod load;
mod outbox;
mod postgres;
mod process;
mod producer;
mod schema;
#[cfg(test)]
mod tests;
mod topics;
mod traces;
mod units;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;

pub use access::*;
pub use consumer::*;
pub use kafka_auth::*;
pub use load::{Faults, Sources};
pub use outbox::*;
pub use postgres::*;
pub use process::*;
pub use producer::*;
pub use schema::*;
pub use topics::*;
pub use traces::*;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub brokers: String,
    /// Runs on an in-process mock cluster that keeps nothing.
    pub demo: bool,
    pub http: Address,
    pub grpc: Address,
    /// Probes and metrics. They reveal no record, so any address will do.
    pub ops: Address,
    /// Threads that serve calls. `None` is half of the CPU limit, from 1 to 4: groups' threads need the rest.
    pub threads: Option<usize>,
    pub log: Log,
    pub traces: Traces,
    #[serde(deserialize_with = "units::size")]
    pub memory_budget: usize,
    #[serde(deserialize_with = "units::duration")]
    pub shutdown_timeout: Duration,
    /// Loading makes it `plain` in a Kubernetes pod, which is safe wherever the container is placed.
    pub sidecar: Sidecar,
    pub limits: Limits,
    /// Properties of the connections to Kafka, under librdkafka's names.
    pub kafka: BTreeMap<String, String>,
    pub kafka_auth: KafkaAuth,
    pub listeners: Listeners,
    /// With any, every call must come from one of them.
    pub callers: BTreeMap<String, CallerConfig>,
    /// Created at the start where they are missing.
    pub topics: BTreeMap<crate::record::TopicName, TopicConfig>,
    pub producer: ProducerConfig,
    pub transactions: TransactionsConfig,
    pub postgres: PostgresConfig,
    pub outbox: Option<OutboxConfig>,
    pub schema_registry: RegistryConfig,
    pub serializers: BTreeMap<String, SerializerConfig>,
    /// For every group, declared or not.
    pub consumer: GroupConfig,
    /// Declared groups. Loading lays each table over `[consumer]`, so these are complete.
    pub groups: BTreeMap<crate::record::GroupName, GroupConfig>,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            brokers: String::new(),
            demo: false,
            http: Address::loopback(8082),
            grpc: Address::loopback(8083),
            ops: Address::loopback(8084),
            threads: None,
            log: Log::default(),
            traces: Traces::default(),
            memory_budget: 64 << 20,
            shutdown_timeout: Duration::from_secs(25),
            sidecar: Sidecar::None,
            limits: Limits::default(),
            kafka: BTreeMap::new(),
            kafka_auth: KafkaAuth::default(),
            listeners: Listeners::default(),
            callers: BTreeMap::new(),
            topics: BTreeMap::new(),
            producer: ProducerConfig::default(),
            transactions: TransactionsConfig::default(),
            postgres: PostgresConfig::default(),
            outbox: None,
            schema_registry: RegistryConfig::default(),
            serializers: BTreeMap::new(),
            consumer: GroupConfig::default(),
            groups: BTreeMap::new(),
        }
    }
}

impl Config {
    /// Every contradiction in the settings, each naming its keys.
    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        self.check_process(&mut faults);
        self.check_access(&mut faults);
        self.check_kafka_auth(&mut faults);
        self.traces.check(&mut faults);
        self.check_declared_topics(&mut faults);
        self.producer.check(&mut faults);
        self.transactions.check(&mut faults);
        self.check_groups(&mut faults);
        self.check_postgres(&mut faults);
        self.check_outbox(&mut faults);
        self.check_schemas(&mut faults);
        faults
    }
}
