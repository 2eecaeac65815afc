//! Who is calling, and what the rules let them do. Every call of the gateway begins by asking for a [`Permit`].

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use super::Gateway;
use crate::config::{CallerConfig, Config, TopicPattern};
use crate::consume::{Group, GroupStatus, revoked};
use crate::error::{Error, Reason, Result};
use crate::kafka::host_name;
use crate::record::{GroupName, TopicName};
use crate::telemetry::trace::TraceContext;

/// Who is calling, as the listener established it. The default is nobody in particular, whom a gateway with
/// `[callers]` refuses: an API that forgets to pass its caller on fails, and opens nothing.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    identity: Identity,
    /// The trace that this call is part of.
    pub(super) trace: Option<Arc<TraceContext>>,
    /// Its connection holds too much memory, and this call was let in only for its acks.
    pub(super) acks_only: bool,
}

#[derive(Clone, Debug, Default)]
enum Identity {
    #[default]
    Anonymous,
    Trusted,
    Known(Arc<Known>),
}

#[derive(Debug)]
struct Known {
    name: String,
    rules: CallerConfig,
    revoked: CancellationToken,
}

impl Caller {
    /// The process itself, which no rule binds: push, or a program that embeds the gateway. Never for a request.
    pub fn trusted() -> Self {
        Self { identity: Identity::Trusted, ..Self::default() }
    }

    /// One of `[callers]`, for as long as the credential that it showed is not `revoked`.
    pub fn known(name: &str, rules: &CallerConfig, revoked: CancellationToken) -> Self {
        Self {
            identity: Identity::Known(Arc::new(Known { name: name.into(), rules: rules.clone(), revoked })),
            ..Self::default()
        }
    }

    /// Records that it writes will carry this context.
    pub fn in_trace(self, trace: Option<TraceContext>) -> Self {
        Self { trace: trace.map(Arc::new), ..self }
    }

    pub fn with_acks_only(self, acks_only: bool) -> Self {
        Self { acks_only, ..self }
    }

    pub(super) fn trace(&self) -> Option<&TraceContext> {
        self.trace.as_deref()
    }

    /// Who it is and where, for the logs of other gateways.
    pub(super) fn title(&self) -> String {
        let user = matches!(self.identity, Identity::Trusted).then(|| std::env::var("USER").ok()).flatten();
        let name = self.name().or(user.as_deref()).unwrap_or("anonymous");
        format!("{name:.200} on {}", host_name().unwrap_or("an unnamed host"))
    }

    pub fn name(&self) -> Option<&str> {
        if let Identity::Known(known) = &self.identity { Some(&known.name) } else { None }
    }
}

/// By name, so that a caller's idempotency keys outlast its token.
impl Hash for Caller {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.name().hash(hasher);
    }
}

/// A caller's rules. It holds none for a caller who may do anything.
#[derive(Clone, Copy)]
pub(super) struct Permit<'a> {
    known: Option<&'a Known>,
    config: &'a Config,
}

impl Gateway {
    pub(super) fn permit<'a>(&'a self, caller: &'a Caller) -> Result<Permit<'a>> {
        Permit::new(&self.config, caller)
    }
}

impl<'a> Permit<'a> {
    pub fn new(config: &'a Config, caller: &'a Caller) -> Result<Self> {
        let known = match &caller.identity {
            Identity::Anonymous if !config.callers.is_empty() => {
                return Err(Error::new(Reason::Unauthenticated, "the call was made with no credentials"));
            }
            Identity::Anonymous | Identity::Trusted => None,
            Identity::Known(known) if known.revoked.is_cancelled() => return Err(revoked()),
            Identity::Known(known) => Some(&**known),
        };
        Ok(Self { known, config })
    }

    pub fn write(self, topic: &TopicName) -> Result<()> {
        self.require(|rules| rules.write.has(topic.as_str()), "write", || format!("write to topic {topic}"))
    }

    pub fn read(self, topic: &TopicName) -> Result<()> {
        self.require(|rules| rules.read.has(topic.as_str()), "read", || format!("read topic {topic}"))
    }

    pub fn create(self, topic: &TopicName) -> Result<()> {
        self.require(|rules| rules.create.has(topic.as_str()), "create", || format!("create topic {topic}"))
    }

    pub fn see(self, topic: &TopicName) -> Result<()> {
        let either = |rules: &CallerConfig| rules.read.has(topic.as_str()) || rules.write.has(topic.as_str());
        self.require(either, "read", || format!("see topic {topic}"))
    }

    /// What can be told from the configuration: the group's name, and all that it is declared to consume.
    pub fn see_group(self, group: &GroupName) -> Result<()> {
        if self.known.is_none() {
            return Ok(());
        }
        self.require(|rules| rules.groups.has(group.as_str()), "groups", || format!("use group {:?}", group.as_str()))?;
        let config = self.config.group(group);
        self.pattern(group, config.topic_pattern.as_ref())?;
        self.group_topics(group, &config.topics)
    }

    /// Judged by what it could match, since records would flow as soon as a new topic did.
    pub fn pattern(self, group: &GroupName, pattern: Option<&TopicPattern>) -> Result<()> {
        let covered = |rules: &CallerConfig| pattern.is_none_or(|it| rules.read.covers(it));
        let action = || format!("read every topic that the topic_pattern of group {:?} can match", group.as_str());
        self.require(covered, "read", action)
    }

    /// The records of a group that has those topics now, and may have a pattern that another caller chose.
    pub fn receive(self, group: &Group, topics: &[TopicName]) -> Result<()> {
        self.pattern(group.name(), self.known.and_then(|_| group.chosen_pattern()).as_ref())?;
        self.group_topics(group.name(), topics)
    }

    /// Whoever fails a record, or only lets its lease run out, has it written to the dead-letter topic.
    pub fn use_group(self, group: &GroupName) -> Result<()> {
        self.see_group(group)?;
        let Some(topic) = self.known.and_then(|_| self.config.group(group).dead_letter_topic.as_ref()) else {
            return Ok(());
        };
        let action = || format!("write to {topic}, the dead-letter topic of group {:?}", group.as_str());
        self.require(|rules| rules.write.has(topic.as_str()), "write", action)
    }

    /// The topics that a group has now, whoever chose them. A refusal does not name them.
    pub fn group_topics(self, group: &GroupName, topics: &[TopicName]) -> Result<()> {
        let readable = |rules: &CallerConfig| topics.iter().all(|topic| rules.read.has(topic.as_str()));
        self.require(readable, "read", || format!("read a topic that group {:?} consumes", group.as_str()))
    }

    /// Members on other gateways may consume other topics, and those are left out.
    pub fn show(self, mut status: GroupStatus) -> Result<GroupStatus> {
        self.see_group(&status.name)?;
        self.group_topics(&status.name, &status.topics)?;
        for member in &mut status.members {
            member.partitions.retain(|at| self.see(&at.topic).is_ok());
        }
        Ok(status)
    }

    /// `None` for a caller who showed no credential.
    pub fn revocation(self) -> Option<&'a CancellationToken> {
        self.known.map(|known| &known.revoked)
    }

    /// Abandons a wait for records when the caller's credential is revoked.
    pub async fn while_valid<T>(self, wait: impl Future<Output = Result<T>>) -> Result<T> {
        match self.revocation() {
            None => wait.await,
            Some(token) => tokio::select! {
                biased;
                () = token.cancelled() => Err(revoked()),
                result = wait => result,
            },
        }
    }

    fn require(self, rule: impl Fn(&CallerConfig) -> bool, key: &str, action: impl Fn() -> String) -> Result<()> {
        match self.known {
            Some(Known { name, rules, .. }) if !rule(rules) => {
                let detail = format!("caller {name} may not {}; see `{key}` in [callers.{name}]", action());
                Err(Error::new(Reason::Forbidden, detail))
            }
            _ => Ok(()),
        }
    }
}
