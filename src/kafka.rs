//! The Kafka client, and the only module that names its wire types or librdkafka.
//!
//! Records, offsets and metadata travel on Postern's own connections. librdkafka keeps a group's membership.

mod auth;
pub(crate) mod batch;
mod cluster;
mod connection;
mod demo;
mod dispose;
mod errors;
mod fetch;
mod ffi;
mod groups;
mod lookups;
mod member;
mod produce;
mod properties;
mod round_trips;
mod settings;
mod tasks;
mod topics;
mod transactions;

pub(crate) use cluster::Cluster;
pub(crate) use errors::is_unknown_member;
pub(crate) use fetch::{Arrival, Fetcher, Unreadable};
pub(crate) use groups::{FORMAT, GroupMember, GroupOffsets, host_name, names};
pub(crate) use lookups::Lookups;
pub(crate) use member::{Member, Membership};
pub(crate) use produce::{Ack, PartitionBatch, ProduceConnection, ProduceOptions, ProduceResponse, SequenceFault};
pub(crate) use round_trips::Broker;
pub(crate) use settings::Backoff;
pub(crate) use topics::{ClusterInfo, Topics};
#[cfg(test)]
pub(crate) use topics::{OffsetResponse, find_offsets};
pub use topics::{PartitionInfo, TopicInfo};
pub(crate) use transactions::{TransactionCoordinator, TransactionFault};

#[cfg(test)]
pub(crate) use self::errors::Code;
use crate::record::{TopicName, TopicPartition};

fn wire_name(name: &TopicName) -> kafka_protocol::messages::TopicName {
    kafka_protocol::messages::TopicName(name.to_string().into())
}

/// Requests list partitions under their topics. Only neighbours are put together, so the order stays.
fn by_topic<T>(items: &[T], at: impl Fn(&T) -> &TopicPartition + Copy) -> impl Iterator<Item = (&TopicName, &[T])> {
    items.chunk_by(move |a, b| at(a).topic == at(b).topic).map(move |run| (&at(&run[0]).topic, run))
}

/// `None` for a name that no topic of Postern's has.
fn topic_partition(topic: &str, partition: i32) -> Option<TopicPartition> {
    Some(TopicPartition { topic: TopicName::new(topic).ok()?, partition })
}
