//! Creating a topic.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_protocol::messages::CreateTopicsRequest;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};

use super::describe::{BROKER, settings_request};
use super::{TopicInfo, Topics};
use crate::config::TopicConfig;
use crate::error::{Error, Reason, Result};
use crate::kafka::cluster::TIMEOUT;
use crate::kafka::connection::Connection;
use crate::kafka::errors::{Code, Fault, during, explain, left_out, reason};
use crate::kafka::wire_name;
use crate::record::TopicName;

const CREATION_PAUSE: Duration = Duration::from_millis(20);
/// From this version on, -1 stands for the broker's default (KIP-464).
const TAKES_DEFAULTS: i16 = 4;

/// What the controller made of a request that reached it.
type Answer = Result<(), Fault>;

impl Topics {
    /// For a topic that the gateway needs. One that exists already is left as it is.
    pub async fn create(&self, name: &TopicName, topic: &TopicConfig) -> Result<Arc<TopicInfo>> {
        unless_refused(name, self.ask_controller(name, topic, false).await?)?;
        self.await_creation(name).await
    }

    /// Fails where `create` would, and creates nothing.
    pub async fn may_create(&self, name: &TopicName, topic: &TopicConfig) -> Result<()> {
        unless_refused(name, self.ask_controller(name, topic, true).await?)
    }

    /// For a topic that a user asks for, which must be new. `None` means that it was created, but cannot be looked up:
    /// the right to create does not include the right to describe.
    pub async fn create_new(&self, name: &TopicName, topic: &TopicConfig) -> Result<Option<Arc<TopicInfo>>> {
        topic.check(name)?;
        // This may be the first call, and the controller not yet known.
        self.metadata(Some(&[]), false).await.map_err(during(format!("creating topic {name}")))?;
        self.ask_controller(name, topic, false).await?.map_err(|fault| refusal(name, &fault))?;
        Ok(self.await_creation(name).await.ok())
    }

    /// Brokers hear of a new topic a moment after the controller has answered.
    pub(super) async fn await_creation(&self, name: &TopicName) -> Result<Arc<TopicInfo>> {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            match self.refresh(name).await {
                Err(error) if error.reason == Reason::UnknownTopic && Instant::now() < deadline => {
                    tokio::time::sleep(CREATION_PAUSE).await;
                }
                found => return found,
            }
        }
    }

    async fn ask_controller(&self, name: &TopicName, topic: &TopicConfig, validate_only: bool) -> Result<Answer> {
        self.shared.cache.lock().make_room(Instant::now())?;
        match &self.cluster.demo {
            Some(_) if validate_only => Ok(Ok(())),
            Some(demo) => demo.create_topic(name, topic),
            None => {
                let controller = self.cluster.brokers.controller()?;
                let ask = |connection| create(connection, name, topic, validate_only);
                let answer = self.cluster.unless_down(self.cluster.exchange(&controller, TIMEOUT, ask)).await;
                answer.map_err(during(format!("creating topic {name}")))
            }
        }
    }
}

fn unless_refused(name: &TopicName, answer: Answer) -> Result<()> {
    match answer {
        Err(fault) if fault.code != Code::TopicAlreadyExists => {
            Err(fault.translate(format_args!("creating topic {name}: the controller refuses")))
        }
        _ => Ok(()),
    }
}

/// What the user chose is the user's to change, so none of it is a fault of Kafka's.
fn refusal(name: &TopicName, fault: &Fault) -> Error {
    let (reason, what) = match fault.code {
        Code::TopicAlreadyExists => {
            return Error::new(Reason::TopicExists, format!("topic {name} exists already, and is left as it is"));
        }
        Code::PolicyViolation => (Reason::TopicRefused, "the cluster's policy forbids it"),
        Code::InvalidReplicationFactor => (Reason::TopicRefused, "Kafka refuses its replicas"),
        Code::InvalidPartitions => (Reason::TopicRefused, "Kafka refuses its partitions"),
        Code::InvalidConfig | Code::InvalidRequest => (Reason::TopicRefused, "Kafka refuses its config"),
        Code::TopicAuthorizationFailed | Code::ClusterAuthorizationFailed => {
            (Reason::KafkaDenied, "that needs the Create ACL on it")
        }
        Code::RequestTimedOut => (Reason::Timeout, "the controller is slow, and may yet create it"),
        other => (reason(other), "the controller refuses"),
    };
    explain(reason, format_args!("creating topic {name}: {what}"), fault)
}

async fn create(
    mut connection: Connection,
    name: &TopicName,
    topic: &TopicConfig,
    validate_only: bool,
) -> Result<(Connection, Answer)> {
    let takes_defaults = connection.versions.newest::<CreateTopicsRequest>()? >= TAKES_DEFAULTS;
    let (partitions, replicas) = match topic.partitions.zip(topic.replicas) {
        None if !takes_defaults => defaults(&mut connection).await?,
        _ => (-1, -1),
    };
    let partitions = topic.partitions.unwrap_or(partitions);
    let replicas = topic.replicas.map_or(replicas, |count| count.try_into().unwrap_or(i16::MAX));
    let settings = topic.config.iter().map(|(key, value)| {
        CreatableTopicConfig::default().with_name(key.clone().into()).with_value(Some(value.clone().into()))
    });
    let topic = CreatableTopic::default().with_name(wire_name(name)).with_configs(settings.collect());
    let topics = vec![topic.with_num_partitions(partitions).with_replication_factor(replicas)];
    let request = CreateTopicsRequest::default().with_topics(topics).with_timeout_ms(TIMEOUT.as_millis() as i32 / 2);
    let response = connection.call(|_| request.with_validate_only(validate_only), TIMEOUT).await?;
    let result = response.topics.first().ok_or_else(|| left_out("the topic"))?;
    let answer = Fault::check_with(result.error_code, &result.error_message);
    if answer.is_ok() && !validate_only {
        tracing::info!(topic = %name, "created a topic");
    }
    Ok((connection, answer))
}

async fn defaults(connection: &mut Connection) -> Result<(i32, i16)> {
    let id = connection.node.id.unwrap_or_default().to_string();
    let response = connection.call(|_| settings_request(BROKER, &id), TIMEOUT).await?;
    let settings = || response.results.iter().flat_map(|result| &result.configs);
    let setting = |key: &str| settings().find(|it| it.name == *key)?.value.as_deref();
    let found =
        || Some((setting("num.partitions")?.parse().ok()?, setting("default.replication.factor")?.parse().ok()?));
    let hidden = "this broker does not tell its default partitions and replicas; create the topic with both given";
    found().ok_or_else(|| Error::new(Reason::Unsupported, hidden))
}
