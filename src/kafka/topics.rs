//! What the cluster says of its topics, behind a bounded cache.

mod append;
mod cache;
mod create;
mod declared;
mod describe;
mod info;
mod offsets;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::MetadataResponse;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::AbortOnDropHandle;

use self::cache::{Cache, Cached, Lookup};
use self::declared::Declared;
pub use self::describe::ClusterInfo;
pub use self::info::{PartitionInfo, TopicInfo};
#[cfg(test)]
pub use self::offsets::{OffsetResponse, find_offsets};
use super::Cluster;
use super::errors::{Fault, during, left_out};
use crate::config::{Config, TopicConfig};
use crate::error::{Error, Reason, Result};
use crate::record::TopicName;

/// How long a call waits for news of a topic that it could do without.
const STALE_WAIT: Duration = Duration::from_secs(1);

pub struct Topics {
    pub cluster: Arc<Cluster>,
    shared: Arc<Shared>,
    create: bool,
    declared: Declared,
    /// A listing of a large cluster takes much memory, so there is one at a time.
    listing: tokio::sync::Mutex<()>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    cache: Mutex<Cache>,
    refresh_due: Notify,
}

impl Topics {
    /// Also starts the probe that tells whether Kafka is up.
    pub fn start(cluster: &Arc<Cluster>, config: &Config) -> Arc<Self> {
        let shared =
            Arc::new(Shared { cache: Mutex::new(Cache::new(config.limits.topics)), refresh_due: Notify::new() });
        let task = tokio::spawn({
            let (cluster, shared) = (cluster.clone(), shared.clone());
            async move {
                tokio::join!(cluster.probe(), shared.serve_lookups(&cluster));
            }
        });
        Arc::new(Self {
            cluster: cluster.clone(),
            shared,
            create: config.producer.create_topics.unwrap_or(config.demo),
            declared: Declared::new(&config.topics),
            listing: tokio::sync::Mutex::default(),
            _task: AbortOnDropHandle::new(task),
        })
    }

    /// At most a few seconds old, unless Kafka has fallen silent. Never creates the topic.
    pub async fn info(&self, name: &TopicName) -> Result<Arc<TopicInfo>> {
        let cached = self.shared.cache.lock().get(name, Instant::now());
        match cached {
            Cached::Fresh(found) => found,
            Cached::Ageing(info) | Cached::Stale(info) if !self.cluster.is_up() => Ok(info),
            Cached::Ageing(info) => self.shared.look_up(name).map(|_| info),
            // The futures are boxed to keep the usual, cached call small.
            Cached::Stale(info) => match Box::pin(tokio::time::timeout(STALE_WAIT, self.refresh(name))).await {
                Ok(Err(error)) if error.reason.retriable() => Ok(info),
                Ok(found) => found,
                Err(_) => Ok(info),
            },
            Cached::Nothing => Box::pin(self.refresh(name)).await,
        }
    }

    /// Asks Kafka after this call began, whatever the cache holds. Calls for one topic share a lookup.
    pub async fn refresh(&self, name: &TopicName) -> Result<Arc<TopicInfo>> {
        let mut lookup = self.shared.look_up(name)?;
        let found = lookup.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
        found.unwrap_or_else(|| Err(Error::new(Reason::ShuttingDown, "the gateway is stopping")))
    }

    /// As `info`, but creates a missing topic that [`Self::is_created_on_use`].
    pub async fn ensure(&self, name: &TopicName) -> Result<Arc<TopicInfo>> {
        match self.info(name).await {
            Err(error) if error.reason == Reason::UnknownTopic && self.is_created_on_use(name) => {
                Box::pin(async { self.create(name, self.declared.get(name).unwrap_or(&TopicConfig::default())).await })
                    .await
            }
            found => found,
        }
    }

    /// Any topic under `create_topics`. Else only a declared one that a call needs before the start has got to it.
    pub fn is_created_on_use(&self, name: &TopicName) -> bool {
        self.create || self.declared.is_pending(name)
    }

    /// A broker that has lost partitions has named their new leaders and epochs (KIP-951).
    pub(super) fn handle_leader_hints(&self, name: &TopicName, leaders: &[(i32, i32, i32)]) -> Option<Arc<TopicInfo>> {
        self.shared.cache.lock().handle_leader_hints(name, leaders)
    }

    async fn metadata(&self, topics: Option<&[TopicName]>, rights: bool) -> Result<MetadataResponse> {
        self.cluster.unless_down(self.cluster.metadata(topics, rights)).await
    }
}

impl Shared {
    fn look_up(&self, name: &TopicName) -> Result<Lookup> {
        let lookup = self.cache.lock().look_up(name)?;
        self.refresh_due.notify_one();
        Ok(lookup)
    }

    /// One request at a time, for all the names that are wanted by then.
    async fn serve_lookups(&self, cluster: &Cluster) -> Infallible {
        loop {
            self.refresh_due.notified().await;
            let names = self.cache.lock().begin_lookups();
            if names.is_empty() {
                continue;
            }
            let found = look_up(cluster, &names).await;
            let (mut cache, now) = (self.cache.lock(), Instant::now());
            for (name, found) in names.iter().zip(found) {
                cache.handle_metadata(name, found, now);
            }
        }
    }
}

async fn look_up(cluster: &Cluster, names: &[TopicName]) -> Vec<Result<TopicInfo>> {
    let ask = async { cluster.metadata(Some(names), false).await.map_err(during("looking up topics")) };
    let metadata = cluster.unless_down(ask).await.map_err(|error| {
        cluster.health.request_probe();
        // Whatever failed the whole request says nothing about any one topic.
        if error.reason.retriable() { error } else { Error { reason: Reason::KafkaUnavailable, ..error } }
    });
    let listed = metadata.iter().flat_map(|metadata| &metadata.topics);
    let listed: HashMap<_, _> = listed.filter_map(|topic| Some((topic.name.as_ref()?.as_str(), topic))).collect();
    let read = |name: &TopicName| match (&metadata, listed.get(name.as_str())) {
        (Err(error), _) => Err(error.clone()),
        (Ok(_), Some(topic)) => TopicInfo::read(name, topic),
        (Ok(_), None) => Err(left_out(format_args!("looking up topic {name}"))),
    };
    names.iter().map(read).collect()
}

fn refusal(name: &TopicName, fault: &Fault) -> Error {
    let mut error = fault.translate(format_args!("looking up topic {name}"));
    if error.reason == Reason::UnknownTopic {
        error.detail = format!("topic {name} does not exist: check the name, or create the topic first");
    }
    error
}
