//! `[consumer]` and `[groups.NAME]`.

mod backoff;
mod filter;
mod push;

use std::time::Duration;

use serde::Deserialize;

pub use self::backoff::Backoff;
pub use self::filter::Filter;
pub use self::push::{Push, PushFormat};
use super::{Config, units};
use crate::record::{GroupName, Position, TopicName};

/// Which records may be in callers' hands at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ordering {
    Key,
    Partition,
    None,
}

/// When a record counts as settled, and when that reaches the offset store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CommitPolicy {
    Auto,
    Async,
    Sync,
    AtMostOnce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    Classic,
    /// KIP-848.
    Consumer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Assignor {
    #[serde(alias = "sticky", alias = "cooperative-sticky")]
    CooperativeSticky,
    Range,
    #[serde(alias = "roundrobin", alias = "round-robin")]
    RoundRobin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OffsetStore {
    Kafka,
    Postgres,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Dedup {
    pub header: String,
    /// How many offsets back to look. Each costs about 60 bytes for every partition held.
    pub window: u32,
}

impl Default for Dedup {
    fn default() -> Self {
        Self { header: "message-id".into(), window: 10_000 }
    }
}

/// A regular expression that must match a whole topic name, as Java's consumer has it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct TopicPattern(regex::bytes::Regex);

impl PartialEq for TopicPattern {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl TryFrom<String> for TopicPattern {
    type Error = regex::Error;

    fn try_from(pattern: String) -> Result<Self, regex::Error> {
        regex::Regex::new(&pattern)?;
        regex::bytes::Regex::new(&format!("^(?:{pattern})$")).map(Self)
    }
}

impl TopicPattern {
    /// The most that a caller's pattern holds: its automaton in each direction, and their cache.
    pub const BOUNDED_BYTES: usize = 96 << 10;

    /// For a caller's pattern. Topic names are ASCII, and without Unicode a class such as `\w` is small.
    pub fn bounded(pattern: &str) -> Result<Self, regex::Error> {
        let build = |pattern: &str| {
            let (mut builder, limit) = (regex::bytes::RegexBuilder::new(pattern), Self::BOUNDED_BYTES / 3);
            builder.unicode(false).size_limit(limit).dfa_size_limit(limit).build()
        };
        build(pattern)?;
        build(&format!("^(?:{pattern})$")).map(Self)
    }

    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    pub fn matches(&self, topic: &TopicName) -> bool {
        self.0.is_match(topic.as_str().as_bytes())
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GroupConfig {
    pub topics: Vec<TopicName>,
    pub topic_pattern: Option<TopicPattern>,
    pub commit: CommitPolicy,
    /// Under `auto`, a crash repeats up to this much finished work.
    #[serde(deserialize_with = "units::duration")]
    pub commit_interval: Duration,
    pub ordering: Option<Ordering>,
    /// Where a group with no commit at all begins.
    #[serde(deserialize_with = "units::parsed")]
    pub start: Position,
    /// How long a receiver may hold a batch before it is given to another.
    #[serde(deserialize_with = "units::duration")]
    pub lease: Duration,
    pub backoff: Backoff,
    /// Deliveries a second for the whole group, retries included. None by default.
    pub rate_limit: Option<f64>,
    /// Records that do not pass are settled undelivered.
    pub filter: Filter,
    /// Whether a checkpoint that outgrows its commit may go to a topic. Without one, a partition stops once some
    /// thousands of its records wait.
    pub state_topic: bool,
    /// How long a revoke waits for leased records; by default, until their leases end. Less speeds up a rebalance,
    /// and lets the next owner repeat a record that a receiver is still working on.
    #[serde(deserialize_with = "some_duration")]
    pub drain_timeout: Option<Duration>,
    /// How long the group keeps its partitions with no receiver, so that a dead application frees them.
    #[serde(deserialize_with = "units::duration")]
    pub idle_timeout: Duration,
    pub protocol: Protocol,
    pub assignor: Option<Assignor>,
    #[serde(deserialize_with = "some_duration")]
    pub session_timeout: Option<Duration>,
    #[serde(deserialize_with = "some_duration")]
    pub heartbeat_interval: Option<Duration>,
    /// How long the coordinator waits for this member during a rebalance.
    #[serde(deserialize_with = "units::duration")]
    pub max_poll_interval: Duration,
    /// Static membership: a restart within the session timeout causes no rebalance.
    pub instance_id: Option<String>,
    pub offsets: OffsetStore,
    pub dead_letter_topic: Option<TopicName>,
    /// 20 by default, which the default backoff spreads over six minutes, so that a short outage makes no dead letters.
    /// With a schedule, one more than its steps.
    pub max_attempts: Option<u32>,
    /// How many records are given up while no other succeeds, before the cause is taken to be an outage.
    pub dead_letter_burst: u32,
    pub dedup: Option<Dedup>,
    pub push: Option<Push>,
}

fn some_duration<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    units::duration(deserializer).map(Some)
}

impl Default for GroupConfig {
    fn default() -> Self {
        Self {
            topics: Vec::new(),
            topic_pattern: None,
            commit: CommitPolicy::Auto,
            commit_interval: Duration::from_secs(1),
            ordering: None,
            start: Position::Earliest,
            lease: Duration::from_secs(30),
            backoff: Backoff::default(),
            rate_limit: None,
            filter: Filter::default(),
            state_topic: true,
            drain_timeout: None,
            idle_timeout: Duration::from_secs(60),
            protocol: Protocol::Classic,
            assignor: None,
            session_timeout: None,
            heartbeat_interval: None,
            max_poll_interval: Duration::from_secs(300),
            instance_id: None,
            offsets: OffsetStore::Kafka,
            dead_letter_topic: None,
            max_attempts: None,
            dead_letter_burst: 10,
            dedup: None,
            push: None,
        }
    }
}

/// The longest lease, delay or timeout. Anything longer is a mistake, and could overflow a clock.
pub const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

impl GroupConfig {
    pub fn ordering(&self) -> Ordering {
        self.ordering.unwrap_or(match self.offsets {
            OffsetStore::Kafka => Ordering::Key,
            OffsetStore::Postgres => Ordering::Partition,
        })
    }

    pub fn session_timeout(&self) -> Duration {
        self.session_timeout.unwrap_or(Duration::from_secs(45))
    }

    pub fn heartbeat_interval(&self) -> Duration {
        self.heartbeat_interval.unwrap_or(Duration::from_secs(3).min(self.session_timeout() / 3))
    }

    /// `None` without a dead-letter topic: records are then retried for ever.
    pub fn max_attempts(&self) -> Option<u32> {
        let default = self.backoff.steps().map_or(20, |steps| steps + 1);
        self.dead_letter_topic.as_ref().map(|_| self.max_attempts.unwrap_or(default))
    }

    /// The longest that a revoke waits. The coordinator's clock starts up to a heartbeat before the member hears of
    /// it, and the last commit needs time too.
    pub fn longest_drain(&self) -> Duration {
        self.drain_timeout.unwrap_or((self.max_poll_interval * 9 / 10).saturating_sub(self.heartbeat_interval()))
    }

    /// Whether the group would consume that topic. A pattern skips Kafka's own topics and the group's dead letters.
    pub fn covers(&self, topic: &TopicName) -> bool {
        let eligible = !topic.as_str().starts_with("__") && self.dead_letter_topic.as_ref() != Some(topic);
        self.topics.contains(topic) || eligible && self.topic_pattern.as_ref().is_some_and(|it| it.matches(topic))
    }

    fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        let mut refuse = |broken: bool, fault: &str| faults.extend(broken.then(|| fault.to_owned()));
        for (key, value) in [
            ("commit_interval", self.commit_interval),
            ("lease", self.lease),
            ("drain_timeout", self.drain_timeout.unwrap_or(LONGEST_WAIT)),
            ("idle_timeout", self.idle_timeout),
            ("session_timeout", self.session_timeout()),
            ("heartbeat_interval", self.heartbeat_interval()),
            ("max_poll_interval", self.max_poll_interval),
        ] {
            refuse(value.as_millis() == 0 || value > LONGEST_WAIT, &format!("{key} must be between 1ms and 24h"));
        }
        if let Some(fault) = self.backoff.fault() {
            refuse(true, fault);
        }
        refuse(
            self.backoff.steps().is_some() && self.commit == CommitPolicy::AtMostOnce,
            "a backoff schedule has no effect under commit = \"at_most_once\", which never retries",
        );
        refuse(
            self.rate_limit.is_some_and(|rate| !(0.001..=1e9).contains(&rate)),
            "rate_limit must be between 0.001 and 1000000000 deliveries a second; leave it out for no limit",
        );
        refuse(self.filter.headers.contains_key(""), "filter.headers must name each header");
        refuse(!self.topics.is_empty() && self.topic_pattern.is_some(), "set topics or topic_pattern, not both");
        if self.protocol == Protocol::Consumer {
            for (key, set) in [
                ("assignor", self.assignor.is_some()),
                ("session_timeout", self.session_timeout.is_some()),
                ("heartbeat_interval", self.heartbeat_interval.is_some()),
            ] {
                refuse(set, &format!("{key} is the broker's to set under protocol = \"consumer\"; remove it"));
            }
        } else {
            refuse(self.session_timeout().as_secs() > 3600, "session_timeout must not be above 1h");
            refuse(
                self.heartbeat_interval() >= self.session_timeout(),
                "heartbeat_interval must be below session_timeout, best a third of it",
            );
            refuse(
                self.max_poll_interval < self.session_timeout(),
                "max_poll_interval must not be below session_timeout",
            );
        }
        refuse(
            self.drain_timeout.is_some_and(|timeout| timeout >= self.max_poll_interval),
            "drain_timeout must be below max_poll_interval, or the coordinator drops a member that is draining",
        );
        refuse(self.instance_id.as_deref().is_some_and(|id| TopicName::new(id).is_err()), INSTANCE_ID_FAULT);
        let dead_letters = self.dead_letter_topic.as_ref();
        refuse(
            self.max_attempts.is_some() && dead_letters.is_none(),
            "max_attempts needs a dead_letter_topic, since records are never dropped",
        );
        refuse(self.max_attempts == Some(0), "max_attempts must be at least 1");
        refuse(self.dead_letter_burst == 0, "dead_letter_burst must be at least 1");
        refuse(
            dead_letters.is_some_and(|topic| self.topics.contains(topic)),
            "dead_letter_topic must not be in topics",
        );
        refuse(
            dead_letters.is_some() && self.commit == CommitPolicy::AtMostOnce,
            "dead_letter_topic has no effect under commit = \"at_most_once\", which never retries",
        );
        refuse(
            self.offsets == OffsetStore::Postgres && self.ordering() != Ordering::Partition,
            "offsets = \"postgres\" keeps one offset a partition, so it needs ordering = \"partition\"",
        );
        if let Some(dedup) = &self.dedup {
            refuse(dedup.header.is_empty(), "dedup.header must name a header");
            refuse(!(1..=1_000_000).contains(&dedup.window), "dedup.window must be between 1 and 1000000");
        }
        if let Some(push) = &self.push {
            push.check(self, &mut refuse);
        }
        faults
    }
}

const INSTANCE_ID_FAULT: &str = "instance_id must be 1 to 249 ASCII letters, digits, dots, underscores and hyphens";

impl Config {
    /// The settings of a group, declared or not.
    pub fn group(&self, name: &GroupName) -> &GroupConfig {
        self.groups.get(name).unwrap_or(&self.consumer)
    }

    pub(super) fn check_groups(&self, faults: &mut Vec<String>) {
        let shared = self.consumer.faults();
        faults.extend(shared.iter().map(|fault| format!("[consumer] {fault}")));
        if self.consumer.push.is_some() {
            faults.push("[consumer] push belongs in a [groups.NAME] table".into());
        }
        for (name, group) in &self.groups {
            let own = group.faults().into_iter().filter(|fault| !shared.contains(fault));
            faults.extend(own.map(|fault| format!("[groups.{name}] {fault}")));
        }
        if self.groups.len() > self.limits.groups {
            faults.push(format!(
                "{} groups are declared, but limits.groups is {}",
                self.groups.len(),
                self.limits.groups
            ));
        }
    }
}
