//! Which topics a group consumes: those of its settings, or else those that its receivers ask for.

use super::Group;
use crate::config::{GroupConfig, TopicPattern};
use crate::consume::machine::Command;
use crate::consume::task::Mailbox;
use crate::error::{Error, Reason, Result};
use crate::record::TopicName;

impl Group {
    /// Makes sure that the group has topics, that they exist, and that they are the ones asked for.
    pub(in crate::consume) async fn use_topics(&self, asked: &[TopicName]) -> Result<()> {
        let config = self.config();
        let (declared, has_pattern) = (self.has_declared_topics(), self.pattern.lock().is_some());
        let same = |asked: &[TopicName]| asked.is_empty() || !has_pattern && *self.topics.lock() == asked;
        if self.is_running() && same(asked) {
            return Ok(());
        }
        self.shared.refuse_if_stopping()?;
        let asked = sorted(asked.to_vec());
        let changing = !same(&asked);
        if changing && declared {
            return Err(self.conflict("its topics are set in the configuration"));
        }
        if has_pattern && !changing {
            return Ok(());
        }
        let topics = if changing { asked } else { self.topics() };
        if topics.is_empty() && !declared {
            return Err(Error::invalid("topics is required, since this group has none yet"));
        }
        if topics.len() > self.shared.config.limits.topics {
            return Err(Error::new(Reason::RequestTooLarge, "topics has more entries than limits.topics"));
        }
        if config.topic_pattern.is_none() && (changing || !self.is_running()) {
            if let Some(topic) = config.dead_letter_topic.as_ref().filter(|topic| topics.contains(topic)) {
                return Err(Error::invalid(format!(
                    "{topic} is this group's dead-letter topic: read it with another group"
                )));
            }
            for topic in &topics {
                self.shared.topics.ensure(topic).await?;
            }
        }
        if changing { self.change_topics(topics, None).await } else { Ok(()) }
    }

    /// Makes sure that the group follows that pattern.
    pub(in crate::consume) async fn use_pattern(&self, pattern: &TopicPattern) -> Result<()> {
        if self.config().topic_pattern.as_ref() == Some(pattern) {
            return Ok(());
        }
        if self.has_declared_topics() {
            return Err(self.conflict("its topics are set in the configuration"));
        }
        self.change_topics(Vec::new(), Some(pattern)).await
    }

    /// The pattern that a caller chose for it.
    pub fn chosen_pattern(&self) -> Option<TopicPattern> {
        self.pattern.lock().clone()
    }

    /// The settings with what callers have chosen, for a member that is starting.
    pub(in crate::consume) fn member_config(&self) -> GroupConfig {
        let mut config = self.config().clone();
        config.topic_pattern = config.topic_pattern.or_else(|| self.chosen_pattern());
        config.start = self.start.lock().unwrap_or(config.start);
        config
    }

    fn has_declared_topics(&self) -> bool {
        !self.config().topics.is_empty() || self.config().topic_pattern.is_some()
    }

    async fn change_topics(&self, topics: Vec<TopicName>, pattern: Option<&TopicPattern>) -> Result<()> {
        let is_so = || {
            let chosen = self.chosen_pattern();
            chosen.as_ref() == pattern && (pattern.is_some() || self.topics() == topics)
        };
        loop {
            {
                let mailbox = self.mailbox.lock();
                if is_so() {
                    return Ok(());
                }
                if mailbox.as_ref().is_none_or(Mailbox::is_closed) {
                    *self.pattern.lock() = pattern.cloned();
                    *self.topics.lock() = topics;
                    return Ok(());
                }
            }
            if self.ask(Command::LeaveIfUnused).await == Some(Ok(false)) && !is_so() {
                return Err(self.conflict("it has receivers; wait for them to finish, or call leave"));
            }
        }
    }

    fn conflict(&self, cause: &str) -> Error {
        let topics: Vec<_> = self.topics().iter().map(TopicName::to_string).collect();
        let detail = format!("group {:?} consumes [{}], and {cause}", self.name.as_str(), topics.join(", "));
        Error::new(Reason::TopicsConflict, detail)
    }
}

pub(super) fn sorted(mut topics: Vec<TopicName>) -> Vec<TopicName> {
    topics.sort_unstable();
    topics.dedup();
    topics
}
