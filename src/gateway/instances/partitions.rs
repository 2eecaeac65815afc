//! What an instance consumes: a subscription, or partitions of its own choice.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{INSTANCE_BYTES, Source, Turn, illegal_state};
use crate::config::TopicPattern;
use crate::consume::{Assigned, Interest, Subscribed};
use crate::error::{Error, Reason, Result};
use crate::record::{TopicName, TopicPartition};

/// What a topic or a partition takes beside its name.
const ENTRY_BYTES: usize = 256;
const LONGEST_PATTERN: usize = 1_000;

impl Turn<'_> {
    /// None is to unsubscribe, as in Kafka.
    pub async fn subscribe(&mut self, topics: BTreeSet<TopicName>) -> Result<()> {
        if topics.is_empty() {
            return self.unsubscribe().await;
        }
        let bytes = topics.iter().map(entry_bytes).sum();
        self.subscribe_to(Interest::Topics(topics), bytes).await
    }

    pub async fn subscribe_to_pattern(&mut self, pattern: &str) -> Result<()> {
        if pattern.len() > LONGEST_PATTERN {
            return Err(Error::invalid(format!("topic_pattern must not be longer than {LONGEST_PATTERN} bytes")));
        }
        let pattern = TopicPattern::bounded(pattern).map_err(|it| Error::invalid(format!("topic_pattern: {it}")))?;
        self.permit.pattern(&self.id.group, Some(&pattern))?;
        self.subscribe_to(Interest::Pattern(pattern), TopicPattern::BOUNDED_BYTES).await
    }

    /// For a poll of the proxy's v1, which names its topic.
    pub async fn keep_to(&mut self, topic: TopicName) -> Result<()> {
        match &self.state.source {
            Source::Subscribed(it) if it.interest.topics() != std::slice::from_ref(&topic) => {
                Err(Error::new(Reason::TopicsConflict, "the instance consumes another topic; create one for each"))
            }
            _ => self.subscribe([topic].into()).await,
        }
    }

    async fn subscribe_to(&mut self, interest: Interest, bytes: usize) -> Result<()> {
        match &self.state.source {
            Source::Assigned(_) => return Err(exclusive()),
            Source::Subscribed(current) if *current.interest == interest => return Ok(()),
            _ => {}
        }
        let group = self.gateway.open_group(self.permit, &self.id.group, &interest.topics())?;
        // They share one member, which each poll would otherwise take to other topics.
        if self.others_interests().iter().any(|other| **other != interest) {
            let detail = "another instance of the group has another subscription; on one gateway, all need the same";
            return Err(Error::new(Reason::TopicsConflict, detail));
        }
        self.unsubscribe().await?;
        self.reserve(bytes)?;
        let subscribed = Subscribed::new(group, Arc::new(interest), self.settings().start).await?;
        *self.instance.interest.lock() = Some(subscribed.interest.clone());
        self.state.source = Source::Subscribed(subscribed);
        Ok(())
    }

    pub(super) fn others_interests(&self) -> Vec<Arc<Interest>> {
        let all = self.gateway.instances.live();
        let others = all.iter().filter(|((_, id), it)| id.group == self.id.group && !Arc::ptr_eq(it, &self.instance));
        others.filter_map(|(_, other)| other.interest.lock().clone()).collect()
    }

    /// Ends an assignment too. What is not committed, by now or automatically, comes again.
    pub async fn unsubscribe(&mut self) -> Result<()> {
        let committed = self.commit_automatically().await;
        *self.instance.interest.lock() = None;
        self.state.memory.resize(INSTANCE_BYTES);
        if let Source::Subscribed(subscribed) = std::mem::replace(&mut self.state.source, Source::None) {
            let last = self.others_interests().is_empty();
            subscribed.close(last).await?;
        }
        committed
    }

    /// In place of those that it has.
    pub async fn assign(&mut self, partitions: BTreeSet<TopicPartition>) -> Result<()> {
        if partitions.is_empty() {
            return self.unsubscribe().await;
        }
        partitions.iter().try_for_each(|at| self.permit.read(&at.topic))?;
        if let Source::Subscribed(_) = self.state.source {
            return Err(exclusive());
        }
        self.reserve(partitions.iter().map(|at| entry_bytes(&at.topic)).sum())?;
        self.commit_automatically().await?;
        let (partitions, start) = (Vec::from_iter(partitions), self.settings().start);
        if let Source::Assigned(assigned) = &mut self.state.source {
            return assigned.assign(&partitions, start).await;
        }
        let mut assigned = Assigned::new(&self.gateway.consumers, &self.id.group)?;
        assigned.assign(&partitions, start).await?;
        self.state.source = Source::Assigned(assigned);
        Ok(())
    }

    /// Those of its subscription.
    pub fn topics(&self) -> Vec<TopicName> {
        if let Source::Subscribed(subscribed) = &self.state.source { subscribed.topics() } else { Vec::new() }
    }

    /// Sorted.
    pub async fn partitions(&self) -> Vec<TopicPartition> {
        let mut partitions = match &self.state.source {
            Source::None => Vec::new(),
            Source::Subscribed(subscribed) => subscribed.partitions().await,
            Source::Assigned(assigned) => assigned.partitions(),
        };
        // Another caller may have given the group other topics meanwhile.
        partitions.retain(|at| self.permit.read(&at.topic).is_ok());
        partitions.sort_unstable();
        partitions
    }
}

fn entry_bytes(topic: &TopicName) -> usize {
    ENTRY_BYTES + topic.as_str().len()
}

fn exclusive() -> Error {
    illegal_state("an instance has a subscription or an assignment, not both; delete its subscription first")
}
