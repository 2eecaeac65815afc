//! Where a group's dead letters are, by this gateway's settings or else by those of the group's members.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::{GroupConfig, OffsetStore};
use crate::consume::{Group, Operator};
use crate::error::{Error, Reason, Result};
use crate::record::TopicName;

/// What a member tells a gateway that does not have the group's settings.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LetterSettings {
    topic: String,
    in_postgres: bool,
}

impl LetterSettings {
    pub fn of(config: &GroupConfig) -> Option<Self> {
        let topic = config.dead_letter_topic.as_ref()?.to_string();
        Some(Self { topic, in_postgres: config.offsets == OffsetStore::Postgres })
    }
}

#[derive(Clone)]
pub struct LetterSource {
    pub(super) group: Arc<Group>,
    pub topic: TopicName,
    pub(super) in_postgres: bool,
    /// The group's topics, where its members were asked.
    told_topics: Option<Vec<TopicName>>,
}

impl LetterSource {
    pub(super) fn own(group: &Arc<Group>) -> Option<Self> {
        Self::new(group, LetterSettings::of(group.config())?, None)
    }

    fn new(group: &Arc<Group>, settings: LetterSettings, told_topics: Option<Vec<TopicName>>) -> Option<Self> {
        let topic = TopicName::new(&settings.topic).ok()?;
        Some(Self { group: group.clone(), topic, in_postgres: settings.in_postgres, told_topics })
    }

    pub async fn find(group: &Arc<Group>, operator: &Operator<'_>) -> Result<Self> {
        let none = |detail: &str| Error::new(Reason::NoDeadLetterTopic, detail);
        if group.is_known() || group.config().dead_letter_topic.is_some() {
            return Self::own(group).ok_or_else(|| none("the group has no dead_letter_topic"));
        }
        let told = match group.describe_whole(operator).await {
            Err(error) if matches!(error.reason, Reason::UnknownGroup | Reason::Unsupported) => None,
            whole => whole.map(|it| Self::new(group, it.letters?, Some(it.status.topics)))?,
        };
        told.ok_or_else(|| none("no dead_letter_topic is set for the group here, and no running member names one"))
    }

    /// Where the settings name no topics, receivers choose them, and may choose others tomorrow.
    pub(super) fn may_consume(&self, topic: &TopicName) -> bool {
        let config = self.group.config();
        self.topic != *topic
            && match (&self.told_topics, &config.topic_pattern) {
                (Some(topics), _) => topics.contains(topic),
                (None, Some(pattern)) => pattern.matches(topic),
                (None, None) => config.topics.is_empty() || config.topics.contains(topic),
            }
    }
}
