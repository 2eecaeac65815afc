//! The cluster and its topics, and what can befall them.

use std::time::Duration;

use fastrand::Rng;
use rdkafka::admin::{AdminClient, AdminOptions, AlterConfig, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;

use super::reassign::reassign;
use super::{KafkaFault, hold};
use crate::callers::{COPIES, DEAD_LETTERS, ORDERS, SCRATCH};
use crate::history::{Time, now};
use crate::support::{Cluster, Topic, blocking, eventually};
use crate::{outbox, redrives};

const NODES: usize = 3;
const FIRST_PARTITIONS: i32 = 6;
/// Their leaders are the coordinators of groups and of transactions.
const COORDINATED: [&str; 2] = ["__consumer_offsets", "__transaction_state"];

pub struct Brokers {
    pub orders: Topic,
    pub copies: Topic,
    pub dead_letters: Topic,
    pub claims: redrives::Topics,
    pub payments: Topic,
    scratch: Topic,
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
    in_sync: usize,
}

impl Brokers {
    pub async fn start(random: Rng) -> Self {
        // Leadership goes back to a partition's first replica soon after each fault.
        let cluster = Cluster::builder(NODES).property("leader.imbalance.check.interval.seconds", 2);
        // librdkafka drops the connection when a KIP-848 heartbeat takes longer than this.
        let cluster = cluster.property("group.consumer.heartbeat.interval.ms", 2000).start().await;
        let topic = |name, partitions| cluster.topic_named(name, partitions, &[]);
        let (orders, copies, dead_letters, scratch) =
            tokio::join!(topic(ORDERS, FIRST_PARTITIONS), topic(COPIES, 2), topic(DEAD_LETTERS, 1), topic(SCRATCH, 2));
        let partition_counts = vec![FIRST_PARTITIONS];
        let (claims, payments) = tokio::join!(redrives::Topics::create(&cluster), topic(outbox::TOPIC, 3));
        Self {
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
            let all = self.partitions(&[ORDERS, COPIES, COORDINATED[0], COORDINATED[1]]).await;
            if all.iter().all(|it| it.in_sync == NODES) { Ok(()) } else { Err(all) }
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
        self.require_in_sync("3").await;
        self.cluster.node(victim).freeze();
        let too_few = async || self.partitions(&[ORDERS]).await.iter().all(|it| it.in_sync < NODES);
        eventually("the replica to fall out of sync", too_few).await;
        hold(&mut self.random, 2..7).await;
        self.cluster.node(victim).thaw();
        self.require_in_sync("2").await;
    }

    async fn require_in_sync(&self, replicas: &str) {
        eventually("the topic's setting to change", async || {
            let change = AlterConfig::new(ResourceSpecifier::Topic(ORDERS)).set("min.insync.replicas", replicas);
            let options = AdminOptions::new().request_timeout(Some(Duration::from_secs(10)));
            let results = self.admin().alter_configs([&change], &options).await;
            results.is_ok_and(|results| results[0].is_ok())
        })
        .await
    }

    /// A new client each time, since an old one would go on asking a frozen broker.
    fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.cluster.client_config(&[]).create().unwrap()
    }

    async fn led_partitions(&self, topics: &[&str]) -> Vec<Partition> {
        eventually("every partition to have a leader", async || {
            Some(self.partitions(topics).await).filter(|all| !all.is_empty() && all.iter().all(|it| it.leader > 0))
        })
        .await
    }

    async fn partitions(&self, topics: &[&str]) -> Vec<Partition> {
        let metadata = eventually("the cluster's metadata", async || {
            let admin = self.admin();
            blocking(move || admin.inner().fetch_metadata(None, Duration::from_secs(2))).await
        });
        let mut all = Vec::new();
        for topic in metadata.await.topics().iter().filter(|topic| topics.contains(&topic.name())) {
            all.extend(topic.partitions().iter().map(|it| Partition {
                topic: topic.name().to_owned(),
                id: it.id(),
                leader: it.leader(),
                in_sync: it.isr().len(),
            }));
        }
        all.sort_by_key(|it| (it.topic.clone(), it.id));
        all
    }
}
