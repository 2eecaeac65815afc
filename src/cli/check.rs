//! `postern check`: tries what a configuration names, and says what to fix.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use futures_util::future::join_all;

use super::BAD_SETTINGS;
use super::settings::Settings;
use crate::config::{Config, OffsetStore, TopicConfig};
use crate::consume::state_topic;
use crate::error::{Error, Reason, Result};
use crate::kafka::{Cluster, Topics};
use crate::outbox::check_markers;
use crate::postgres::{Database, OutboxTable};
use crate::record::{GroupName, TopicName};

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    settings: Settings,
    /// Another topic to try, beside those that the settings name
    #[arg(long = "topic", value_name = "NAME", value_parser = TopicName::new)]
    topics: Vec<TopicName>,
    /// Check only the settings and the files that they name, and contact nothing
    #[arg(long, conflicts_with = "topics")]
    offline: bool,
}

/// What was tried, and what is good about it or what to fix.
type Finding = (String, Outcome);

enum Outcome {
    Good(String),
    /// The gateway works without it, so it leaves the exit code alone.
    Lacking(Error),
    Failed(Error),
}

impl From<Result<String>> for Outcome {
    fn from(result: Result<String>) -> Self {
        result.map_or_else(Self::Failed, Self::Good)
    }
}

pub fn run(check: Check) -> ExitCode {
    let config = match check.settings.load() {
        Ok(config) => config,
        Err(faults) => {
            for fault in faults.0 {
                print(&("settings".into(), Outcome::Failed(Error::invalid(fault))));
            }
            return ExitCode::from(BAD_SETTINGS);
        }
    };
    print(&("settings".into(), Outcome::Good("valid".into())));
    if check.offline {
        return ExitCode::SUCCESS;
    }
    let findings = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let (kafka, postgres, outbox) = runtime
                .block_on(async { tokio::join!(kafka(&config, check.topics), postgres(&config), outbox(&config)) });
            // Dropping it would wait for calls to a broker that is away.
            runtime.shutdown_background();
            kafka.into_iter().chain(postgres).chain(outbox).collect()
        }
        Err(error) => vec![("runtime".into(), Outcome::Failed(Error::new(Reason::Internal, error.to_string())))],
    };
    for finding in &findings {
        print(finding);
    }
    if findings.iter().any(|(_, it)| matches!(it, Outcome::Failed(_))) { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

fn print((subject, outcome): &Finding) {
    // A closed standard output leaves the exit code to speak.
    let _ = match outcome {
        Outcome::Good(detail) => writeln!(io::stdout(), "ok    {subject}: {detail}"),
        Outcome::Lacking(error) => writeln!(io::stdout(), "warn  {subject}: {error}"),
        Outcome::Failed(error) => writeln!(io::stdout(), "FAIL  {subject}: {error}"),
    };
}

async fn kafka(config: &Config, asked: Vec<TopicName>) -> Vec<Finding> {
    let topics = match connect(config).await {
        Ok(topics) => topics,
        Err(error) => return vec![("brokers".into(), Outcome::Failed(error))],
    };
    let mut findings = vec![("brokers".into(), Outcome::Good("connected".into()))];
    let named = named_topics(config, asked);
    findings.extend(join_all(named.iter().map(|(name, needs)| topic(&topics, name, *needs))).await);
    findings.extend(join_all(config.topics.iter().map(|(name, topic)| declared(&topics, name, topic))).await);
    findings.extend(join_all(config.groups.keys().map(|name| group(config, &topics, name))).await);
    let in_kafka = config.groups.iter().filter(|(_, group)| group.offsets == OffsetStore::Kafka);
    findings.extend(join_all(in_kafka.map(|(name, group)| state(&topics, name, group.state_topic))).await);
    if config.outbox.is_some() {
        findings.push(("outbox markers".into(), check_markers(&topics).await.into()));
    }
    findings
}

/// Within some ten seconds, the cluster is either up or has an outage that says why not.
async fn connect(config: &Config) -> Result<Arc<Topics>> {
    let cluster = Cluster::new(config)?;
    let topics = Topics::start(&cluster, config);
    while !cluster.is_up() {
        cluster.outage().map_or(Ok(()), Err)?;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(topics)
}

/// What the settings say will be done with a topic.
#[derive(Clone, Copy, Default)]
struct Needs {
    read: bool,
    write: bool,
}

fn named_topics(config: &Config, asked: Vec<TopicName>) -> BTreeMap<TopicName, Needs> {
    let (groups, callers) = (config.groups.values().chain([&config.consumer]), config.callers.values());
    let producer = &config.producer;
    let tuned =
        producer.profiles.values().flat_map(|it| &it.topics).chain(producer.routes.iter().flat_map(|it| &it.topics));
    let read = groups.clone().flat_map(|group| &group.topics).map(TopicName::as_str);
    let replies = config.groups.values().filter_map(|group| group.push.as_ref()?.reply_topic.as_ref());
    let written = groups.filter_map(|group| group.dead_letter_topic.as_ref()).chain(replies).map(TopicName::as_str);
    let read = read.chain(callers.clone().flat_map(|caller| caller.read.whole()));
    let written = written.chain(callers.flat_map(|caller| caller.write.whole())).chain(tuned.map(|it| it.as_str()));

    let mut named: BTreeMap<_, Needs> = asked.into_iter().map(|name| (name, Needs::default())).collect();
    // What has a `*` is no topic's name.
    for name in read.filter_map(|name| TopicName::new(name).ok()) {
        named.entry(name).or_default().read = true;
    }
    for name in written.filter_map(|name| TopicName::new(name).ok()) {
        named.entry(name).or_default().write = true;
    }
    named
}

async fn topic(topics: &Topics, name: &TopicName, needs: Needs) -> Finding {
    let outcome = async {
        let info = match topics.refresh(name).await {
            Err(error) if error.reason == Reason::UnknownTopic && topics.is_created_on_use(name) => {
                return Ok("missing, and will be created on first use".into());
            }
            found => found?,
        };
        if let Some(offline) = info.partitions.iter().position(|partition| partition.leader.is_none()) {
            let detail = format!("partition {offline} has no leader; bring back a broker that holds it");
            return Err(Error::new(Reason::KafkaUnavailable, detail));
        }
        let mut detail = format!("{} partitions", info.partitions.len());
        let Some(rights) = topics.rights(name).await? else { return Ok(detail) };
        for (needed, granted, operation) in [(needs.read, rights.read, "Read"), (needs.write, rights.write, "Write")] {
            if needed && !granted {
                let detail = format!("the gateway's Kafka principal lacks the {operation} ACL on it; grant that");
                return Err(Error::new(Reason::KafkaDenied, detail));
            }
            detail.push_str(&format!(", {operation} {}", if granted { "allowed" } else { "denied" }));
        }
        Ok(detail)
    };
    (format!("topic {name}"), outcome.await.into())
}

async fn declared(topics: &Topics, name: &TopicName, topic: &TopicConfig) -> Finding {
    let outcome = match topics.refresh(name).await {
        Ok(info) => match topics.difference(&info).await {
            Some(difference) => Outcome::Lacking(Error::invalid(difference)),
            None => Outcome::Good("exists".into()),
        },
        Err(error) if error.reason == Reason::UnknownTopic => {
            topics.may_create(name, topic).await.map(|()| "missing, and will be created at the start".into()).into()
        }
        Err(error) => Outcome::Failed(error),
    };
    (format!("declared topic {name}"), outcome)
}

async fn group(config: &Config, topics: &Topics, name: &GroupName) -> Finding {
    let outcome = async {
        let mut detail = format!("{} members", topics.members(name).await?.len());
        if config.group(name).topic_pattern.is_some() {
            let matching = topics.list().await?.iter().filter(|topic| config.group(name).covers(&topic.name)).count();
            detail.push_str(&format!(", {matching} topics match its pattern"));
        }
        Ok(detail)
    };
    (format!("group {}", name.as_str()), outcome.await.into())
}

async fn state(topics: &Topics, group: &GroupName, enabled: bool) -> Finding {
    let checked = if enabled { state_topic::check(topics, group).await } else { Err(state_topic::switched_off(group)) };
    (format!("state of group {}", group.as_str()), checked.map_or_else(Outcome::Lacking, Outcome::Good))
}

async fn postgres(config: &Config) -> Option<Finding> {
    let is_for_offsets = config.outbox.is_none() || config.has_offsets_in_postgres();
    let database = (config.postgres.is_set() && is_for_offsets).then(|| Database::new(&config.postgres))?;
    let outcome = async { database.read(&GroupName::new("postern")?, &[]).await };
    Some((
        "postgres".into(),
        outcome.await.map(|_| "connected, and the table of offsets can be read".to_owned()).into(),
    ))
}

async fn outbox(config: &Config) -> Option<Finding> {
    let relaying = OutboxTable::new(&config.postgres, config.outbox.as_ref()?).relaying_gateway().await;
    let describe = |gateway: Option<String>| {
        format!("the table is fit, and {} relays it", gateway.as_deref().unwrap_or("no gateway").escape_debug())
    };
    Some(("outbox".into(), relaying.map(describe).into()))
}
