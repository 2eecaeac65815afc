//! The topics of `[topics]`: creating those that are missing, once, and never altering one.

use std::collections::BTreeMap;
use std::time::Duration;

use parking_lot::Mutex;

use super::{TopicInfo, Topics};
use crate::config::TopicConfig;
use crate::error::{Error, Reason, Result};
use crate::kafka::Backoff;
use crate::record::TopicName;

/// A refusal is tried again too: someone may grant the ACL, add a broker or create the topic.
const BACKOFF: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(3) };

pub struct Declared {
    topics: BTreeMap<TopicName, TopicConfig>,
    /// Those not yet seen to exist, each with what last stood in its way.
    pending: Mutex<BTreeMap<TopicName, Option<Error>>>,
}

impl Declared {
    pub fn new(topics: &BTreeMap<TopicName, TopicConfig>) -> Self {
        Self { topics: topics.clone(), pending: Mutex::new(topics.keys().map(|name| (name.clone(), None)).collect()) }
    }

    pub fn get(&self, name: &TopicName) -> Option<&TopicConfig> {
        self.topics.get(name)
    }

    pub fn is_pending(&self, name: &TopicName) -> bool {
        self.pending.lock().contains_key(name)
    }

    fn handle_failure(&self, name: &TopicName, error: &Error) {
        let detail = format!("[topics.{name}] {error}");
        let earlier = self.pending.lock().insert(name.clone(), Some(Error::new(error.reason, detail))).flatten();
        // An outage is logged where it is found.
        if !error.reason.retriable() && earlier.is_none_or(|earlier| earlier.reason != error.reason) {
            let reason = error.reason.name();
            tracing::error!(topic = %name, reason, %error, "the gateway is not ready until this declared topic exists");
        }
    }
}

impl Topics {
    /// Returns once each has been seen to exist, however long Kafka is away or refuses.
    pub async fn create_declared(&self) {
        let mut failures = 0;
        loop {
            let names: Vec<_> = self.declared.pending.lock().keys().cloned().collect();
            if names.is_empty() {
                return;
            }
            for (name, found) in names.iter().zip(self.describe(&names).await) {
                match self.create_if_missing(name, found).await {
                    Ok(()) => drop(self.declared.pending.lock().remove(name)),
                    Err(error) => self.declared.handle_failure(name, &error),
                }
            }
            if self.declared_trouble().is_some() {
                failures += 1;
                tokio::time::sleep(BACKOFF.after(failures)).await;
            }
        }
    }

    /// Why a declared topic does not exist yet. A refusal says more than an outage that may be over.
    pub fn declared_trouble(&self) -> Option<Error> {
        self.declared.pending.lock().values().flatten().min_by_key(|error| error.reason.retriable()).cloned()
    }

    async fn create_if_missing(&self, name: &TopicName, found: Result<TopicInfo>) -> Result<()> {
        match found {
            Ok(info) => {
                if let Some(difference) = self.difference(&info).await {
                    tracing::warn!(topic = %name, "{difference}");
                }
                Ok(())
            }
            Err(error) if error.reason == Reason::UnknownTopic => {
                match self.create_new(name, &self.declared.topics[name]).await {
                    // Another gateway, or an early call, was quicker. The refusal that the cache holds must go.
                    Err(error) if error.reason == Reason::TopicExists => self.await_creation(name).await.map(drop),
                    created => created.map(drop),
                }
            }
            Err(error) => Err(error),
        }
    }

    /// How a topic differs from its declaration, as far as Kafka shows.
    pub async fn difference(&self, info: &TopicInfo) -> Option<String> {
        let declared = self.declared.get(&info.name)?;
        let replicas = info.partitions.first().filter(|_| !self.cluster.is_demo()).map(|it| it.replicas.len());
        let mut differences = Vec::new();
        for (key, wanted, found) in [
            ("partitions", declared.partitions, Some(info.partitions.len())),
            ("replicas", declared.replicas, replicas),
        ] {
            if let Some((wanted, found)) = wanted.zip(found).filter(|&(wanted, found)| wanted as usize != found) {
                differences.push(format!("{key} is {found}, not {wanted}"));
            }
        }
        if !declared.config.is_empty() {
            let settings = self.settings(&info.name).await.unwrap_or_default();
            for (key, wanted) in &declared.config {
                if let Some(found) = settings.get(key).filter(|found| *found != wanted) {
                    differences.push(format!("{key} is {found:?}, not {wanted:?}"));
                }
            }
        }
        let text =
            || format!("it differs from [topics.{}], and is left as it is: {}", info.name, differences.join("; "));
        (!differences.is_empty()).then(text)
    }
}
