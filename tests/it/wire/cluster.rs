//! What takes three brokers. They are slow to start, so the cases share them, and those that do harm come last.

use super::sending::beside_a_careless_caller;
use super::*;
use crate::producing::load::Load;

/// Far below the time that a request waits for its reply, which no call may have to wait out.
const AFTER_AN_ELECTION: Duration = Duration::from_secs(10);

#[tokio::test]
async fn three_brokers_serve_racks_and_a_hundred_groups_and_their_leaders_may_freeze_or_die() {
    let selector = "org.apache.kafka.common.replica.RackAwareReplicaSelector";
    let (cluster, cases) =
        (Cluster::builder(3).property("replica.selector.class", selector).start().await, Cases::default());
    cases.run("a rack's follower", a_group_fetches_from_the_follower_in_its_rack(&cluster)).await;
    cases.run("a hundred groups", a_hundred_groups_that_are_behind_stay_within_the_memory_limit(&cluster)).await;

    let topic = cluster.topic(3).await;
    let leader = cluster.leaders(&topic).await[0];
    cases
        .run("a frozen leader", writes_and_fetches_leave_a_frozen_leader_once_it_is_replaced(&cluster, &topic, leader))
        .await;
    cluster.node(leader as usize).thaw();
    eventually("the frozen node to catch up", async || in_sync(&cluster, &topic).await == 3).await;
    cases.run("a dead leader", beside_a_careless_caller_a_leaders_death_fails_no_other_call(&cluster)).await;
    cases.assert_passed();
}

/// The fewest replicas that are in sync for any of the topic's partitions.
async fn in_sync(kafka: &Kafka, topic: &str) -> usize {
    use rdkafka::consumer::{BaseConsumer, Consumer};
    let (client, topic) = (kafka.client_config(&[]).create::<BaseConsumer>().unwrap(), topic.to_owned());
    let Ok(metadata) = blocking(move || client.fetch_metadata(Some(&topic), Duration::from_secs(10))).await else {
        return 0;
    };
    metadata.topics()[0].partitions().iter().map(|partition| partition.isr().len()).min().unwrap_or(0)
}

async fn a_group_fetches_from_the_follower_in_its_rack(cluster: &Cluster) {
    let (topic, proxy) = (cluster.topic(1).await, Proxy::kafka(cluster.brokers()));
    let follower = cluster.leaders(&topic).await[0] as usize % 3 + 1;
    let (rule, sources) = noting(|reply| reply.batches().pop().map(|_| reply.path.node));
    proxy.on_reply(rule);
    let config = format!("[kafka]\n'client.rack' = 'rack-{follower}'\n{}", group_table(&topic));
    let gateway = Gateway::builder().brokers(proxy.address()).config(config).start().await;

    // The leader names a follower only once that has caught up.
    let mut next = 0;
    eventually("three fetches in a row from the follower", async || {
        write(&gateway, &topic, json!({"value": next})).await.ok();
        assert_eq!(values(&group(&gateway, &topic).consume(1).await), [next]);
        next += 1;
        let sources = sources.lock().clone();
        if sources.ends_with(&[follower; 3]) { Ok(()) } else { Err(sources) }
    })
    .await;
}

async fn a_hundred_groups_that_are_behind_stay_within_the_memory_limit(cluster: &Cluster) {
    /// As in `deploy/`.
    const LIMIT: u64 = 192 << 20;
    let topic = cluster.topic(3).await;
    let backlog = dealt(0..12_000, 3).map(|record| record.with_header("bulk", [b'x'; 1_000]));
    topic.produce_with(&[("batch.size", "100000")], backlog).await;
    let gateway = Gateway::builder().brokers(cluster.brokers()).config("consumer.lease = '10m'").start().await;

    let groups = [(); 100].map(|()| group(&gateway, &unique("group")));
    let consume = async |group: &Group| {
        let request = json!({"topics": [topic], "max_records": 100, "wait_ms": 10_000});
        for _ in 0..3 {
            let batch = eventually("a batch", async || {
                Some(group.call("receive", request.clone()).await).filter(|batch| !records(batch).is_empty())
            })
            .await;
            group.settle(json!({"ack": [batch["batch_receipt"]]})).await;
        }
    };
    join_all(groups.iter().map(consume)).await;
    let usage = gateway.usage();
    assert!(usage.peak_rss_bytes < LIMIT, "{} MiB at the peak: {usage:?}", usage.peak_rss_bytes >> 20);
}

async fn writes_and_fetches_leave_a_frozen_leader_once_it_is_replaced(cluster: &Cluster, topic: &Topic, leader: i32) {
    let gateway = Gateway::builder().brokers(cluster.brokers()).config(group_table(topic)).start().await;
    let group = group(&gateway, topic);
    let round_trip = async |value: i64| {
        write(&gateway, topic, json!({"partition": 0, "key": value.to_string(), "value": value})).await.ok();
        assert_eq!(values(&group.take(1).await), [value]);
    };
    round_trip(0).await;

    cluster.node(leader as usize).freeze();
    let survivor = cluster.brokers().split(',').nth(leader as usize % 3).unwrap();
    let deadline = async {
        // A new client each time, which has heard of no other broker and so cannot ask the frozen one.
        let replaced = async || ![leader, -1].contains(&Kafka::at(survivor, &[]).leaders(topic).await[0]);
        eventually("the election", replaced).await;
        tokio::time::sleep(AFTER_AN_ELECTION).await;
    };
    tokio::select! {
        () = round_trip(1) => {}
        () = deadline => panic!("no record had been written and fetched {AFTER_AN_ELECTION:?} after the election"),
    }
    cluster.node(leader as usize).thaw();
    // For a moment the thawed broker takes itself for the leader, and tells the witness of a shorter log.
    let both = eventually("the new leader's log", async || Some(stored(topic).await).filter(|it| it.len() > 1)).await;
    assert_eq!(both, [0, 1]);
}

async fn beside_a_careless_caller_a_leaders_death_fails_no_other_call(cluster: &Cluster) {
    let (topic, compacted) = tokio::join!(cluster.topic(3), cluster.topic_with(3, &[("cleanup.policy", "compact")]));
    let config = "producer.delivery_timeout = '100s'\nproducer.keyless = 'round_robin'";
    let gateway = Gateway::builder().brokers(cluster.brokers()).config(config).start().await;
    let load = Load::start(&gateway, &topic, 4, 20, u64::MAX);
    let death = async {
        load.progress(1_000).await;
        cluster.node(cluster.leaders(&topic).await[0] as usize).kill();
        load.progress(1_000).await;
    };
    beside_a_careless_caller(&gateway, &compacted, death).await;
    let told = load.stop().await;
    assert_eq!(told.count("written"), told.0.len());
    told.check(&topic.read().await);
}
