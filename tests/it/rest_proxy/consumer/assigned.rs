use super::*;

#[tokio::test]
async fn an_assignment_reads_seeks_and_commits_its_own_partitions_without_joining() {
    let (topic, group, gateway) = (Kafka::shared().topic(3).await, unique("group"), Gateway::start("").await);
    let began = now_ms() - 60_000;
    let record = move |index| Record::keyless("x").on_partition(index % 3).at_time(began + i64::from(index / 3) * 1000);
    topic.produce((0..12).map(record)).await;
    topic.commit(&group, 2, 3, "").await;
    let instance = Instance::create(&gateway, &group, json!({"auto.commit.enable": "false"})).await;
    fault(&instance.post("/assignments", partitions(&topic, &[3])).await, 40402);
    instance.tell("/assignments", partitions(&topic, &[0, 2])).await;
    assert_eq!(instance.get("/assignments").await.ok(), partitions(&topic, &[0, 2]));
    fault(&instance.post("/subscription", json!({"topics": [topic]})).await, 40903);

    let records = instance.records(5, "max_bytes=2").await;
    let places: Vec<_> = records.iter().map(|it| format!("{}/{}", it["partition"], it["offset"])).collect();
    assert_eq!(places, ["0/0", "0/1", "2/3", "0/2", "0/3"]);
    instance.post("/offsets", at(&topic, 1)).await.ok();
    assert_eq!(topic.committed(&group).await, [2, 0, 3]);
    instance.post("/offsets", json!({})).await.ok();
    assert_eq!((topic.committed(&group).await, Kafka::shared().group_members(&group).await), (vec![4, 0, 4], 0));

    instance.tell("/positions", at(&topic, 3)).await;
    assert_eq!(instance.offsets(1).await, [3]);
    let time = jiff::Timestamp::from_millisecond(began + 2000).unwrap().to_string();
    instance.tell("/positions", json!({"timestamps": [{"topic": topic, "partition": "0", "timestamp": time}]})).await;
    assert_eq!(instance.offsets(2).await, [2, 3]);
    instance.tell("/positions/beginning", partitions(&topic, &[0, 2])).await;
    instance.tell("/positions/end", partitions(&topic, &[0])).await;
    assert!(instance.records(4, "").await.iter().all(|record| record["partition"] == 2));
    assert!(fault(&instance.post("/positions", at(&topic, 5)).await, 400).contains("0 to 4"));
    fault(&instance.post("/positions/end", partitions(&topic, &[1])).await, 40903);

    topic.commit(&group, 0, 4, "postern1:BAA").await;
    assert!(fault(&instance.post("/offsets", at(&topic, 0)).await, 40903).contains("acks or retries"));
    topic.commit(&group, 0, 4, "").await;

    let member = Instance::subscribed(&gateway, &group, &topic, json!({})).await;
    member.offsets(1).await;
    assert!(fault(&instance.post("/offsets", at(&topic, 0)).await, 40903).contains("has members"));
}

#[tokio::test]
async fn an_idle_assignment_asks_kafka_twice_a_second_and_still_finds_a_new_record() {
    let (topic, proxy) = (Kafka::shared().topic(1).await, Proxy::kafka(Kafka::shared().brokers()));
    let gateway = Gateway::builder().brokers(proxy.address()).start().await;
    let instance = Instance::assigned(&gateway, &unique("group"), &topic, json!({})).await;
    let (began, before) = (std::time::Instant::now(), proxy.requests(ApiKey::LIST_OFFSETS));
    for _ in 0..2 {
        assert_eq!(instance.get("/records?timeout=900").await.ok(), json!([]));
    }
    // The first three pauses are shorter.
    let (looks, most) = (proxy.requests(ApiKey::LIST_OFFSETS) - before, 3 + began.elapsed().as_millis() / 500);
    assert!((2..=most as usize).contains(&looks), "{looks} looks in {:?}", began.elapsed());

    topic.produce(Record::numbered(1, 1)).await;
    assert_eq!(instance.offsets(1).await, [0]);
}
