//! The versions that are negotiated with the oldest broker that is supported, and with the newest.

use super::*;

#[tokio::test]
async fn a_topic_is_created_with_the_brokers_defaults_in_the_versions_of_kafka_2_1() {
    let (proxy, topic) = (Proxy::kafka(Kafka::shared().brokers()), Kafka::shared().adopt(&unique("topic")));
    let too_new = proxy.pass_for_kafka_2_1();
    let gateway = Gateway::builder().brokers(proxy.address()).config("producer.create_topics = true").start().await;
    write(&gateway, &topic, json!({"value": 7})).await.ok();
    assert_eq!((topic.partitions().await, stored(&topic).await), (1, vec![7]));
    assert_eq!(*too_new.lock(), []);
}

#[tokio::test]
async fn all_but_a_transaction_with_receipts_works_in_the_versions_of_kafka_2_1() {
    let (proxy, topic) = (Proxy::kafka(Kafka::shared().brokers()), Kafka::shared().topic(1).await);
    let too_new = proxy.pass_for_kafka_2_1();
    let config = format!("[producer]\ncompression = 'zstd'\n{}", group_table(&topic));
    let gateway = Gateway::builder().brokers(proxy.address()).config(config).start().await;

    for value in 0..3 {
        assert_eq!(write(&gateway, &topic, json!({"value": value})).await.ok()["results"][0]["offset"], value);
    }
    for value in 3..5 {
        transact(&gateway, &topic, value, json!({})).await.ok();
    }
    topic.read_at_least(5).await;
    assert_eq!(stored(&topic).await, span(0..5));
    assert_eq!(values(&read(&gateway, &topic).await), span(0..5));
    let (found, _) = try_read(&gateway, &topic, json!({"from": "2026-01-01T00:00:00Z"})).await;
    assert_eq!(values(&found), span(0..5));

    assert_eq!(list(&gateway.get(&format!("/v1/topics/{topic}")).await.ok()["partitions"]).len(), 1);
    assert!(gateway.get("/v1/topics").await.ok().to_string().contains(topic.name()));
    assert_eq!(gateway.get(&format!("/topics/{topic}")).await.ok()["configs"]["cleanup.policy"], "delete");
    assert!(gateway.get("/v3/clusters").await.ok()["data"][0]["cluster_id"].is_string());

    let group = group(&gateway, &topic);
    assert_eq!(values(&group.consume(5).await), span(0..5));
    topic.fully_committed(&topic).await;
    let other = Member::join(&topic, &topic, &[]);
    eventually("the other member", async || list(&group.describe().await["members"]).len() == 1).await;
    other.leave().await;
    group.holds(1).await;
    write(&gateway, &topic, json!({"value": 5})).await.ok();
    let taken = group.take(1).await;

    // Without the member's generation in TxnOffsetCommit, a gateway that has been replaced could still commit.
    let refusal = transact(&gateway, &topic, 6, json!({"group": topic, "ack": receipts(&taken)})).await;
    let problem = refusal.problem(409, "UNSUPPORTED");
    assert_eq!((&problem["outcome"], &problem["retriable"]), (&json!("not_written"), &json!(false)));
    assert!(["Kafka 2.5", "TxnOffsetCommit"].iter().any(|cause| text(&problem["detail"]).contains(cause)), "{problem}");
    assert_eq!(proxy.requests(ApiKey::TXN_OFFSET_COMMIT), 0);
    group.ack(&taken).await;
    topic.fully_committed(&topic).await;
    assert_eq!(stored(&topic).await, span(0..6));
    assert_eq!(*too_new.lock(), []);
}

#[tokio::test]
async fn transactions_follow_kip_890_where_the_broker_has_it() {
    let ((scene, proxy), output) = tokio::join!(Scene::proxied(1, ""), Kafka::shared().topic(1));
    let (rule, requests) = noting(|request| Some((request.api, request.version)));
    proxy.on_request(rule);
    scene.topic.produce(dealt(0..4, 1)).await;
    let mut producer_ids = Vec::new();
    for record in scene.group.take(4).await {
        let acking = json!({"group": scene.group.name, "ack": [record["receipt"]]});
        transact(&scene.gateway, &output, record["value"].as_i64().unwrap(), acking).await.ok();
        producer_ids.push(proxy.requests(ApiKey::INIT_PRODUCER_ID));
    }
    output.read_at_least(4).await;
    assert_eq!((stored(&output).await, scene.committed().await), (span(0..4), vec![4]));
    assert_eq!(producer_ids[0], producer_ids[3], "the epoch that EndTxn gave was not taken up");

    let has_kip_890 = !older_than("4.0");
    for (api, since) in [(ApiKey::PRODUCE, 12), (ApiKey::TXN_OFFSET_COMMIT, 5), (ApiKey::END_TXN, 5)] {
        let versions: Vec<_> = requests.lock().iter().filter(|it| it.0 == api).map(|it| it.1).collect();
        let right = versions.len() >= 4 && versions.iter().all(|&version| (version >= since) == has_kip_890);
        assert!(right, "{api:?} in versions {versions:?}");
    }
    for api in [ApiKey::ADD_PARTITIONS_TO_TXN, ApiKey::ADD_OFFSETS_TO_TXN] {
        assert_eq!(proxy.requests(api) == 0, has_kip_890, "{api:?}");
    }
}

#[tokio::test]
async fn under_kip_890_a_write_waits_for_the_last_commits_markers_unless_the_coordinator_will_not_say() {
    const DESCRIBE_TRANSACTIONS: ApiKey = ApiKey(65);
    // Each after its length.
    const ENDED: &[u8] = b"\x0fCompleteCommit";
    const ENDING: &[u8] = b"\x0ePrepareCommit";
    let (proxy, output) = (Proxy::kafka(Kafka::shared().brokers()), Kafka::shared().topic(1).await);
    let gateway = Gateway::builder().brokers(proxy.address()).start().await;
    let (rule, requests) = noting(|request| Some(request.api).filter(|&it| it == ApiKey::PRODUCE));
    proxy.on_request(rule);
    // The coordinator is made to say three times that it is not done, with the number of writes so far.
    let (told, has_kip_890) = (Arc::new(Mutex::new(Vec::new())), !older_than("4.0"));
    let (telling, writes) = (told.clone(), requests.clone());
    proxy.on_reply(move |reply| {
        let ended = reply.bytes.windows(ENDED.len()).position(|it| it == ENDED);
        match ended.filter(|_| reply.api == DESCRIBE_TRANSACTIONS) {
            None => {}
            Some(_) if telling.lock().len() == 3 => return Verdict::Cut,
            Some(at) => {
                reply.bytes.splice(at..at + ENDED.len(), ENDING.iter().copied());
                telling.lock().push(writes.lock().len());
            }
        }
        Verdict::Pass
    });
    let mut count = 0;
    eventually("a transaction that closely follows another", async || {
        for _ in 0..2 {
            transact(&gateway, &output, count, json!({})).await.ok();
            count += 1;
        }
        !has_kip_890 || !told.lock().is_empty()
    })
    .await;

    let told = told.lock().clone();
    assert_eq!(proxy.requests(DESCRIBE_TRANSACTIONS) > 3, has_kip_890);
    assert!(told.iter().all(|&writes| writes == told[0]), "it wrote meanwhile: {told:?}");
    output.read_at_least(count as usize).await;
    assert_eq!(stored(&output).await, span(0..count));
}
