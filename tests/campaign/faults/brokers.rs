//! The cluster and its topics, and what can befall them.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::client::DefaultClientContext;
use rdkafka::error::RDKafkaErrorCode;

use super::reassign::reassign;
use super::{KafkaFault, hold};
use crate::callers::{COPIES, DEAD_LETTERS, ORDERS, SCRATCH, careless};
use crate::errands::Archive;
use crate::history::{Time, now};
use crate::mode::mode;
use crate::support::{Cluster, Kafka, Topic, blocking, eventually};
use crate::{events, outbox, redrives};

const NODES: usize = 3;
const FIRST_PARTITIONS: i32 = 6;
/// Their leaders are the coordinators of groups and of transactions.
const COORDINATED: [&str; 2] = ["__consumer_offsets", "__transaction_state"];

const ONE_IN_SYNC: (&str, &str) = ("min.insync.replicas", "1");

pub struct Brokers {
    pub orders: Topic,
    pub copies: Topic,
    pub dead_letters: Topic,
    pub claims: redrives::Topics,
    pub payments: Topic,
    pub events: Arc<Topic>,
    pub event_letters: Topic,
    pub archive: Arc<Archive>,
    scratch: Topic,
    _strict: Topic,
    /// Every number of partitions that `orders` has had.
    pub partition_counts: Vec<i32>,
    pub scratch_created: Time,
    pub cluster: Cluster,
    random: Rng,
}

#[derive(Debug)]
struct Partition {
    topic: String,
    id: i32,
    leader: i32,
    replicas: Vec<i32>,
    in_sync: usize,
}

impl Brokers {
    pub async fn start(metadata_limit: usize, random: Rng) -> Self {
        // Leadership goes back to a partition's first replica soon after each fault.
        let cluster = Cluster::builder(NODES).property("leader.imbalance.check.interval.seconds", 2);
        // librdkafka drops the connection when a KIP-848 heartbeat takes longer than this.
        let cluster = cluster
            .property("group.consumer.heartbeat.interval.ms", mode().pick(2000, 5000))
            .property("group.consumer.session.timeout.ms", mode().pick(6000, 45_000))
            .property("unclean.leader.election.interval.ms", 1000)
            .property("offset.metadata.max.bytes", metadata_limit);
        let cluster = cluster.start().await;
        let topic = |name, partitions| cluster.topic_named(name, partitions, &[]);
        let (orders, copies, dead_letters, scratch) =
            tokio::join!(topic(ORDERS, FIRST_PARTITIONS), topic(COPIES, 2), topic(DEAD_LETTERS, 1), topic(SCRATCH, 2));
        let partition_counts = vec![FIRST_PARTITIONS];
        let (claims, payments) = tokio::join!(redrives::Topics::create(&cluster), topic(outbox::TOPIC, 3));
        let (events, event_letters, archive, _strict) = tokio::join!(
            two_replicas(&cluster, events::TOPIC, events::PARTITIONS),
            topic(events::DEAD_LETTERS, 1),
            Archive::create(&cluster),
            cluster.topic_named(careless::TOPIC, 2, &careless::TOPIC_SETTINGS),
        );
        Self {
            events: events.into(),
            event_letters,
            archive: archive.into(),
            _strict,
            orders,
            copies,
            dead_letters,
            claims,
            payments,
            scratch,
            partition_counts,
            scratch_created: now(),
            cluster,
            random,
        }
    }

    /// Returns once the fault is over.
    pub async fn strike(&mut self, fault: KafkaFault) {
        let led: &[_] = match fault {
            KafkaFault::CoordinatorKilled | KafkaFault::CoordinatorFrozen => &COORDINATED[..1],
            _ => &[ORDERS, COORDINATED[1]],
        };
        let leaders = self.led_partitions(led).await;
        let victim = leaders[self.random.usize(..leaders.len())].leader as usize;
        match fault {
            KafkaFault::BrokerKilled | KafkaFault::CoordinatorKilled => {
                self.cluster.node(victim).kill();
                hold(&mut self.random, 0..4).await;
                self.cluster.restart(victim).await;
            }
            KafkaFault::BrokerFrozen | KafkaFault::CoordinatorFrozen => {
                self.cluster.node(victim).freeze();
                hold(&mut self.random, 3..13).await;
                self.cluster.node(victim).thaw();
            }
            KafkaFault::LeadersMoved => self.move_leaders().await,
            KafkaFault::TooFewInSync => self.starve_of_replicas(victim).await,
            KafkaFault::UncleanElection => self.elect_uncleanly().await,
            KafkaFault::PartitionAdded => {
                let count = self.partition_counts.last().unwrap() + 1;
                self.partition_counts.push(count);
                self.orders.grow_to(count).await;
                hold(&mut self.random, 2..4).await;
            }
            KafkaFault::TopicRecreated => {
                self.scratch.delete().await;
                hold(&mut self.random, 2..5).await;
                self.scratch.recreate(self.random.i32(1..4)).await;
                self.scratch_created = now();
            }
        }
    }

    pub async fn all_in_sync(&self) {
        eventually("every replica to be in sync", async || {
            let all = self.partitions(&[ORDERS, COPIES, events::TOPIC, COORDINATED[0], COORDINATED[1]]).await;
            if all.iter().all(|it| it.in_sync == it.replicas.len()) { Ok(()) } else { Err(all) }
        })
        .await
    }

    async fn move_leaders(&mut self) {
        let topics = [ORDERS, COPIES, COORDINATED[0], COORDINATED[1]];
        let before = self.led_partitions(&topics).await;
        let rotated = |it: &Partition| [0, 1, 2].map(|step| (it.leader + step) % NODES as i32 + 1);
        let plan: Vec<_> = before.iter().map(|it| (it.topic.as_str(), it.id, rotated(it))).collect();
        eventually("every leader to move", async || {
            // Asking again does no harm, and covers a request that met a change of controller.
            reassign(self.cluster.brokers().split(',').next().unwrap(), &plan).await?;
            hold(&mut self.random, 2..3).await;
            let after = self.partitions(&topics).await;
            let moved = after.iter().zip(&before).all(|(after, before)| after.leader != before.leader);
            if moved { Ok(()) } else { Err(std::io::Error::other(format!("{after:?}"))) }
        })
        .await
    }

    /// Losing two of the nodes would lose the controllers' quorum too, and then no replica would be declared out of
    /// sync. So one is lost while the topic asks for all three.
    async fn starve_of_replicas(&mut self, victim: usize) {
        self.set(ORDERS, &[("min.insync.replicas", "3")]).await;
        self.cluster.node(victim).freeze();
        let too_few = async || self.partitions(&[ORDERS]).await.iter().all(|it| it.in_sync < NODES);
        eventually("the replica to fall out of sync", too_few).await;
        hold(&mut self.random, 2..7).await;
        self.cluster.node(victim).thaw();
        self.set(ORDERS, &[]).await;
    }

    /// A leader goes on alone, dies, and is replaced by the replica that it had left behind. So the log is cut back, past
    /// records that were confirmed, delivered and committed.
    async fn elect_uncleanly(&mut self) {
        self.set(events::TOPIC, &[ONE_IN_SYNC, ("unclean.leader.election.enable", "true")]).await;
        let mut partitions = self.led_partitions(&[events::TOPIC]).await;
        let Partition { id, leader, replicas, .. } = partitions.swap_remove(self.random.usize(..partitions.len()));
        let follower = replicas.into_iter().find(|&replica| replica != leader).unwrap();
        let partition = async |this: &Self| this.partitions(&[events::TOPIC]).await.into_iter().find(|it| it.id == id);
        self.cluster.node(follower as usize).freeze();
        eventually("the follower to fall out of sync", async || partition(self).await.filter(|it| it.in_sync == 1))
            .await;
        hold(&mut self.random, 3..6).await;
        self.cluster.node(leader as usize).kill();
        self.cluster.node(follower as usize).thaw();
        eventually("the follower to lead", async || partition(self).await.filter(|it| it.leader == follower)).await;
        self.cluster.restart(leader as usize).await;
        self.set(events::TOPIC, &[ONE_IN_SYNC]).await;
    }

    /// Replaces all of a topic's own settings.
    async fn set(&self, topic: &str, settings: &[(&str, &str)]) {
        eventually("the topic's settings to change", async || {
            let mut change = AlterConfig::new(ResourceSpecifier::Topic(topic));
            change.entries.extend(settings.iter().copied());
            let results = admin(&self.cluster).alter_configs([&change], &options()).await;
            results.is_ok_and(|results| results[0].is_ok())
        })
        .await
    }

    async fn led_partitions(&self, topics: &[&str]) -> Vec<Partition> {
        eventually("every partition to have a leader", async || {
            Some(self.partitions(topics).await).filter(|all| !all.is_empty() && all.iter().all(|it| it.leader > 0))
        })
        .await
    }

    async fn partitions(&self, topics: &[&str]) -> Vec<Partition> {
        let metadata = eventually("the cluster's metadata", async || {
            let admin = admin(&self.cluster);
            blocking(move || admin.inner().fetch_metadata(None, Duration::from_secs(2))).await
        });
        let mut all = Vec::new();
        for topic in metadata.await.topics().iter().filter(|topic| topics.contains(&topic.name())) {
            all.extend(topic.partitions().iter().map(|it| Partition {
                topic: topic.name().to_owned(),
                id: it.id(),
                leader: it.leader(),
                replicas: it.replicas().to_vec(),
                in_sync: it.isr().len(),
            }));
        }
        all.sort_by_key(|it| (it.topic.clone(), it.id));
        all
    }
}

/// A new client each time, since an old one would go on asking a frozen broker.
fn admin(kafka: &Kafka) -> AdminClient<DefaultClientContext> {
    kafka.client_config(&[]).create().unwrap()
}

fn options() -> AdminOptions {
    AdminOptions::new().request_timeout(Some(Duration::from_secs(10)))
}

/// Both can be lost in turn, while the third node keeps the controllers' quorum.
async fn two_replicas(kafka: &Kafka, name: &str, partitions: i32) -> Topic {
    let new = NewTopic::new(name, partitions, TopicReplication::Fixed(2)).set(ONE_IN_SYNC.0, ONE_IN_SYNC.1);
    admin(kafka).create_topics([&new], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
    eventually("the topic", async || kafka.has_topic(name).await).await;
    kafka.adopt(name)
}

/// Does not wait for it to be gone, since a gateway may create it again at once.
pub async fn delete_topic(kafka: &Kafka, name: &str) {
    eventually("the topic's deletion", async || {
        let results = admin(kafka).delete_topics(&[name], &options()).await;
        matches!(results.as_deref(), Ok([Ok(_) | Err((_, RDKafkaErrorCode::UnknownTopicOrPartition))]))
    })
    .await
}
