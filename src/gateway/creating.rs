//! Creating topics: for a caller, and those that the settings declare.

use super::{Caller, Gateway};
use crate::config::TopicConfig;
use crate::error::{Error, Result};
use crate::record::TopicName;

impl Gateway {
    /// Returns the new topic's count of partitions, unless the gateway cannot look it up.
    pub async fn create_topic(&self, caller: &Caller, name: &TopicName, topic: &TopicConfig) -> Result<Option<usize>> {
        self.permit(caller)?.create(name)?;
        // First, since Kafka creates it though the caller hangs up.
        let call = "create_topic";
        tracing::info!(target: "postern::audit", caller = caller.name(), topic = %name, call, "a caller asked for a topic");
        Ok(self.topics.create_new(name, topic).await?.map(|info| info.partitions.len()))
    }

    /// Returns once every topic of `[topics]` exists.
    pub async fn create_declared_topics(&self) {
        self.topics.create_declared().await;
    }

    /// Why one does not yet.
    pub fn declared_topics_trouble(&self) -> Option<Error> {
        self.topics.declared_trouble()
    }
}
