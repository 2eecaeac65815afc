//! Whether a group can have its state topic, and what to tell an operator if not.

use std::sync::Arc;

use super::name_of;
use crate::config::TopicConfig;
use crate::error::{Error, Reason, Result};
use crate::kafka::{TopicInfo, Topics};
use crate::record::{GroupName, TopicName};

const POLICY: (&str, &str) = ("cleanup.policy", "compact");

/// Kafka compacts only closed segments, which by default take a week or a gigabyte.
const SETTINGS: &[(&str, &str)] = &[
    POLICY,
    ("retention.ms", "-1"),
    ("segment.bytes", "16777216"),
    ("segment.ms", "600000"),
    ("min.cleanable.dirty.ratio", "0.1"),
    ("min.compaction.lag.ms", "0"),
    ("delete.retention.ms", "600000"),
];

const ACLS: &str = "the ACLs Create, Read and Write on it";

/// Why a group with `state_topic = false` has none.
pub fn switched_off(group: &GroupName) -> Error {
    explain(&name_of(group), Error::new(Reason::Unsupported, format!("state_topic is false; true needs {ACLS}")))
}

pub(super) fn refuse_demo(topics: &Topics) -> Result<()> {
    if topics.cluster.is_demo() {
        return Err(Error::new(Reason::Unsupported, format!("the demo compacts nothing; use real Kafka, with {ACLS}")));
    }
    Ok(())
}

/// Kafka's default is one replica, whose loss would stop the group. A small cluster refuses three, and a hosted one
/// refuses some settings by policy, of which only compaction is essential.
async fn with_settings<T, F>(attempt: impl Fn(TopicConfig) -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let layout = |replicas, settings: &[(&str, &str)]| {
        let config = settings.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        TopicConfig { partitions: Some(1), replicas, config }
    };
    for topic in [layout(Some(3), &[SETTINGS, &[("min.insync.replicas", "2")]].concat()), layout(None, SETTINGS)] {
        match attempt(topic).await {
            Err(error) if error.reason == Reason::KafkaError => {}
            outcome => return outcome,
        }
    }
    attempt(layout(None, &[POLICY])).await
}

pub(super) async fn create(topics: &Topics, name: &TopicName) -> Result<Arc<TopicInfo>> {
    with_settings(|topic| async move { topics.create(name, &topic).await }).await
}

/// For a topic that someone else made. Retention would delete the snapshot of a partition that stands still.
pub(super) async fn check_settings(topics: &Topics, name: &TopicName) -> Result<()> {
    match topics.settings(name).await?.get(POLICY.0) {
        Some(policy) if policy != POLICY.1 => {
            Err(Error::new(Reason::Unsupported, format!("its cleanup.policy is {policy:?}; set that to \"compact\"")))
        }
        _ => Ok(()),
    }
}

pub(super) fn explain(name: &TopicName, error: Error) -> Error {
    let (reason, cause) = match error.reason {
        Reason::KafkaDenied => (error.reason, format!("grant the gateway's Kafka principal {ACLS}")),
        // It is being deleted, or a broker has yet to hear of it.
        Reason::UnknownTopic => (Reason::KafkaUnavailable, "a broker does not know it yet".into()),
        _ => (error.reason, error.detail),
    };
    Error::new(reason, format!("the state topic {name} cannot be used: {cause}"))
}

/// For `postern check`, so it creates and writes nothing.
pub async fn check(topics: &Topics, group: &GroupName) -> Result<String> {
    let name = &name_of(group);
    let check = async {
        refuse_demo(topics)?;
        match topics.rights(name).await {
            Err(error) if error.reason == Reason::UnknownTopic => {
                with_settings(|topic| async move { topics.may_create(name, &topic).await }).await?;
                Ok(format!("{name} will be created when it is first needed"))
            }
            Ok(Some(rights)) if !(rights.read && rights.write) => Err(Error::new(Reason::KafkaDenied, "")),
            found => {
                found?;
                check_settings(topics, name).await?;
                Ok(format!("{name} exists"))
            }
        }
    };
    check.await.map_err(|error| explain(name, error))
}
