//! Watching that the dead-letter topics exist, so that nobody learns otherwise from the first bad record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

use crate::consume::Shared;
use crate::error::{Error, Reason};
use crate::record::TopicName;

const INTERVAL_WHILE_PRESENT: Duration = Duration::from_secs(60);
const INTERVAL_OTHERWISE: Duration = Duration::from_secs(2);

/// The dead-letter topics that do not exist, or that the gateway may not see.
#[derive(Default)]
pub struct Missing(Mutex<BTreeMap<TopicName, Error>>);

impl Missing {
    pub fn trouble(&self, topic: &TopicName) -> Option<Error> {
        self.0.lock().get(topic).cloned()
    }

    pub fn found(&self, topic: &TopicName) {
        if self.0.lock().remove(topic).is_some() {
            tracing::info!(topic = topic.as_str(), "the dead-letter topic exists now");
        }
    }

    fn lost(&self, topic: &TopicName, cause: &Error) {
        let error = Error::new(cause.reason, format!("the dead-letter topic cannot be written: {cause}"));
        if self.0.lock().insert(topic.clone(), error.clone()).is_none() {
            tracing::warn!(topic = topic.as_str(), reason = error.reason.name(), "{error}");
        }
    }
}

pub async fn watch_topics(shared: Arc<Shared>) {
    let groups = shared.config.groups.values().chain([&shared.config.consumer]);
    let topics: BTreeSet<&TopicName> = groups.filter_map(|group| group.dead_letter_topic.as_ref()).collect();
    join_all(topics.into_iter().map(|topic| watch(&shared, topic))).await;
}

async fn watch(shared: &Shared, topic: &TopicName) {
    loop {
        let mut interval = INTERVAL_OTHERWISE;
        match shared.topics.refresh(topic).await {
            Err(error) if error.reason.retriable() => {}
            Err(error) if error.reason != Reason::UnknownTopic || !shared.topics.is_created_on_use(topic) => {
                shared.dead_letter_topics.lost(topic, &error);
            }
            _ => {
                shared.dead_letter_topics.found(topic);
                interval = INTERVAL_WHILE_PRESENT;
            }
        }
        tokio::time::sleep(interval).await;
    }
}
