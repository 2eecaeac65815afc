//! Rows and topics that Kafka does not take, and all that goes on beside them.

use super::*;

const NOT_ENOUGH_REPLICAS: i16 = 19;
const TOPIC_AUTHORIZATION_FAILED: i16 = 29;

#[tokio::test]
async fn a_row_that_kafka_will_never_take_holds_back_only_its_key_until_it_is_mended_or_deleted() {
    let scene = Scene::new().await;
    let settings = [("cleanup.policy", "compact"), ("max.message.bytes", "2000")];
    let topic = Kafka::shared().topic_with(1, &settings).await;
    let gateway = scene.gateway().await;
    let idle_bytes = gateway.usage().peak_rss_bytes;
    let noise = "(SELECT string_agg(sha256(int4send(n)), '') FROM generate_series(1, 200) AS n)";
    scene
        .run(&format!(
            r"INSERT INTO postern_outbox (topic, key, value, headers) VALUES
                ('{topic}', 'large', 'before', NULL),
                ('{topic}', 'large', {noise}, NULL),
                ('{topic}', 'large', 'after large', NULL),
                ('{topic}', 'huge', convert_to(repeat('x', 60000000), 'UTF8'), NULL),
                ('{topic}', 'huge', 'after huge', NULL),
                ('{topic}', NULL, 'no key to compact by', NULL),
                ('{topic}', 'many', '', array_fill('a'::bytea, ARRAY[2002])),
                ('{topic}', 'binary', '', ARRAY['\xff'::bytea, 'v']),
                ('not a topic', 'large', '', NULL),
                ('__postern.group', 'large', '', NULL),
                ('{topic}', 'free', 'free', '{{{{a,1}},{{b,2}}}}');
            INSERT INTO postern_outbox (id, topic, key, value, headers) OVERRIDING SYSTEM VALUE
                VALUES (42, '{topic}', 'odd', 'mended', '{{name}}');
            ALTER TABLE postern_outbox ALTER id RESTART 43;
            INSERT INTO postern_outbox (topic, key, value)
                SELECT '{topic}', 'odd', convert_to(n::text, 'UTF8') FROM generate_series(1, 4500) AS n"
        ))
        .await;
    scene.shows("SELECT count(*)::text FROM postern_outbox WHERE NOT held", &["0"]).await;
    let errors = scene.texts("SELECT error FROM postern_outbox WHERE error IS NOT NULL ORDER BY id").await;
    let causes = [
        "RECORD_TOO_LARGE: writing to",
        "RECORD_TOO_LARGE: the record has 60000004 bytes",
        "INVALID_RECORD: writing to",
        "INVALID_RECORD: the record has 1001 headers",
        "INVALID_RECORD: a header's name must be UTF-8",
        r#"INVALID_TOPIC: "not a topic" is not a topic name"#,
        "INVALID_TOPIC: __postern.group is a group's state topic",
        "INVALID_RECORD: headers must hold a name and a value",
    ];
    assert!(errors.len() == 8 && errors.iter().zip(causes).all(|(it, cause)| it.starts_with(cause)), "{errors:#?}");
    insert(&scene.database, &topic, "large", "later still").await;
    insert(&scene.database, &topic, "free", "free again").await;
    assert_eq!(values(&topic, 3).await, ["before", "free", "free again"]);
    assert_eq!(topic.read().await[1].header("b"), Some("2"));

    eventually("the rows to be counted", async || {
        gateway.metric("postern_outbox_set_aside_rows", &[]).await == 8.0
            && gateway.metric("postern_outbox_oldest_row_age_seconds", &[]).await > 0.0
    })
    .await;
    assert!(status_page(&gateway).await.contains("Outbox: rows set aside"));

    scene.run("DELETE FROM postern_outbox WHERE id = 2").await;
    assert_eq!(values(&topic, 5).await[3..], ["after large", "later still"]);
    scene.run(&outbox_sql(2)).await;
    insert(&scene.database, &topic, "odd", "4501").await;
    let expected: Vec<_> = ["mended".to_owned()].into_iter().chain((1..=4501).map(|n| n.to_string())).collect();
    assert_eq!(values(&topic, 4507).await[5..], expected);
    scene
        .shows("SELECT id::text FROM postern_outbox ORDER BY postern_outbox.id", &["4", "5", "6", "7", "8", "9", "10"])
        .await;
    assert!(gateway.usage().peak_rss_bytes < idle_bytes + 60_000_000, "the huge row was read");
}

#[tokio::test]
async fn a_topic_that_is_missing_stuck_or_denied_stops_no_other_and_nor_does_a_row_larger_than_a_batch() {
    let (scene, kafka) = (Scene::new().await, Kafka::shared());
    let (stuck, denied, well) = tokio::join!(kafka.topic(1), kafka.topic(1), kafka.topic(1));
    let missing = kafka.adopt(&unique("missing"));
    // A batch has a sixteenth of the budget, and this transaction's timeout outlasts the test.
    let config = format!("memory_budget = '8MiB'\ntransactions.timeout = '5m'\n{}", scene.config());
    let gateway = Gateway::builder().brokers(scene.proxy.address()).config(config).start().await;

    let name = denied.to_string();
    scene.proxy.refuse_writes(TOPIC_AUTHORIZATION_FAILED, move |batch| batch.topic == name);
    insert(&scene.database, &denied, "k", "denied").await;
    let waits = format!("Outbox: rows for {denied} wait");
    eventually("the page to name the denied topic", async || status_page(&gateway).await.contains(&waits)).await;
    assert_eq!(denied.read().await, []);

    // The grant is all that it takes.
    let name = stuck.to_string();
    scene.proxy.refuse_writes(NOT_ENOUGH_REPLICAS, move |batch| batch.topic == name);
    scene.emptied().await;
    insert(&scene.database, &stuck, "k", "stuck").await;
    insert(&scene.database, &missing, "k", "missing").await;
    scene.shows("SELECT topic FROM postern_outbox_batches WHERE claimed <> published", &[&stuck]).await;
    let large = "x".repeat(900_000);
    for value in ["small", &large, &large, "small"] {
        insert(&scene.database, &well, "k", value).await;
    }
    assert!(values(&well, 4).await == ["small", &large, &large, "small"]);
    let waits = format!("Outbox: rows for {missing} wait: topic {missing} does not exist");
    eventually("the page to name the topic", async || status_page(&gateway).await.contains(&waits)).await;
    assert_eq!(stuck.read().await, []);

    // Unlike `heal`, this still answers for a write that is on its way.
    scene.proxy.refuse_writes(NOT_ENOUGH_REPLICAS, |_| false);
    missing.recreate(1).await;
    scene.emptied().await;
    for (topic, value) in [(&stuck, "stuck"), (&denied, "denied"), (&missing, "missing")] {
        assert_eq!(values(topic, 1).await, [value]);
    }
}
