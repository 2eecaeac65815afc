use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::*;

#[tokio::test]
async fn polls_go_on_in_order_without_a_commit_and_each_proxys_offsets_mean_what_they_did() {
    let (topic, gateway) = (topic_of(8).await, Gateway::start("").await);
    let check = async |settings: Value, status, committed: i64| {
        let group = unique("group");
        let instance = Instance::subscribed(&gateway, &group, &topic, settings.clone()).await;
        fault(&instance.post("/offsets", at(&topic, 5)).await, 40903);
        assert_eq!(instance.offsets_singly(4).await, [0, 1, 2, 3]);
        assert_eq!(instance.get("/assignments").await.ok(), partitions(&topic, &[0]));
        assert_eq!(topic.committed(&group).await, [0]);

        assert_eq!(instance.post("/offsets", at(&topic, 2)).await.status, status);
        assert_eq!(topic.committed(&group).await, [committed]);
        let stored = instance.call(Method::GET, "/offsets", partitions(&topic, &[0])).await.ok();
        assert_eq!(stored, json!({"offsets": [{"topic": topic, "partition": 0, "offset": committed, "metadata": ""}]}));

        // Its successor gets what it had not committed, and no offset commits what was never polled.
        let next = Instance::subscribed(&gateway, &group, &topic, settings).await;
        fault(&instance.post("/positions/end", partitions(&topic, &[0])).await, 40903);
        instance.delete().await;
        assert_eq!(next.offsets_singly(2).await, [committed, committed + 1]);
        assert_eq!(next.post("/offsets", at(&topic, 7)).await.status, status);
        assert_eq!(topic.committed(&group).await, [committed + 2]);

        next.tell("/positions", at(&topic, 6)).await;
        assert_eq!(next.offsets(2).await, [6, 7]);
        next.tell("/positions/beginning", partitions(&topic, &[0])).await;
        assert_eq!(next.offsets(8).await, Vec::from_iter(0..8));
        assert_eq!(next.post("/offsets", Value::Null).await.status, status);
        assert_eq!(topic.committed(&group).await, [8]);
        next.delete().await;
        eventually("the leave", async || Kafka::shared().group_members(&group).await == 0).await;
    };
    tokio::join!(
        check(json!({"auto.commit.enable": "false"}), 200, 3),
        check(json!({"enable.auto.commit": false}), 204, 2)
    );
}

/// Sends a poll whose answer nobody reads.
async fn unread_poll(instance: &Instance, query: &str) -> TcpStream {
    let mut stream = TcpStream::connect(instance.client.addresses().http).await.unwrap();
    let request = format!("GET {}/records?timeout=100000&{query} HTTP/1.1\r\nHost: localhost\r\n\r\n", instance.path);
    stream.write_all(request.as_bytes()).await.unwrap();
    stream
}

async fn arrived(stream: &TcpStream, text: &str) {
    let mut bytes = [0; 4096];
    let has_come =
        async || stream.peek(&mut bytes).await.is_ok_and(|it| String::from_utf8_lossy(&bytes[..it]).contains(text));
    eventually(text, has_come).await;
}

async fn hang_up(gateway: &Gateway, stream: TcpStream) {
    let open = async || gateway.metric("postern_open_connections", &[("listener", "http")]).await;
    let before = open().await;
    drop(stream);
    eventually("the close", async || open().await < before).await;
}

#[tokio::test]
async fn automatic_commits_cover_only_the_answers_that_were_read() {
    let gateway = Gateway::start("[consumer]\ncommit = 'sync'").await;
    for subscribes in [true, false] {
        let (topic, group) = (topic_of(3).await, unique("group"));
        let instance = match subscribes {
            true => Instance::subscribed(&gateway, &group, &topic, json!({})).await,
            false => Instance::assigned(&gateway, &group, &topic, json!({})).await,
        };
        assert_eq!(instance.offsets_singly(1).await, [0]);
        assert_eq!(topic.committed(&group).await, [0]);

        let unread = unread_poll(&instance, "max_bytes=1").await;
        arrived(&unread, r#""offset":1"#).await;
        hang_up(&gateway, unread).await;
        assert_eq!(instance.offsets_singly(1).await, [1]);
        assert_eq!(topic.committed(&group).await, [1]);
        assert_eq!(instance.offsets(1).await, [2]);

        // A caller gives up on a poll that waits, and its connection stays open.
        let forgotten = unread_poll(&instance, "").await;
        topic.fully_committed(&group).await;
        let (later, ()) = tokio::join!(instance.offsets(1), async {
            arrived(&forgotten, "40903").await;
            topic.produce(Record::numbered(1, 1)).await;
        });
        assert_eq!(later, [3]);
        assert_eq!(topic.committed(&group).await, [3]);
        instance.delete().await;
        assert_eq!(topic.committed(&group).await, [4]);
    }
    assert!(gateway.metric("postern_requests_total", &[("call", "poll"), ("outcome", "ok")]).await >= 8.0);
}

#[tokio::test]
async fn an_abandoned_instance_expires_makes_room_and_loses_nothing() {
    let gateway = Gateway::start("[limits]\nconsumer_instances = 1\nconsumer_instance_timeout = '2s'").await;
    let (topic, group) = (topic_of(2).await, unique("group"));
    let create = async |name| gateway.post(&format!("/consumers/{group}"), json!({"name": name})).await;
    let named = |name| Instance { client: gateway.client(), path: format!("/consumers/{group}/instances/{name}") };
    // On a slow machine, an instance may expire between any two calls.
    let first_record = async |name| {
        let attempt = async || {
            create(name).await;
            named(name).post("/subscription", json!({"topics": [topic]})).await;
            named(name).get("/records?max_bytes=1").await.json[0]["offset"].as_i64()
        };
        eventually("a record", attempt).await
    };
    assert_eq!(first_record("abandoned").await, 0);
    assert_eq!(first_record("next").await, 0);
    fault(&named("abandoned").get("/records").await, 40403);
    let refused = eventually("the limit", async || {
        create("next").await;
        Some(create("third").await).filter(|it| it.status == 429)
    });
    assert!(fault(&refused.await, 429).contains("limits.consumer_instances"));
}

#[tokio::test]
async fn an_instance_that_never_commits_is_bounded_and_gives_partitions_up_when_it_polls() {
    let (topic, group) = (topic_of(5).await, unique("group"));
    let gateway = Gateway::start("[limits]\nrequest_records = 3").await;
    let instance = Instance::subscribed(&gateway, &group, &topic, json!({"auto.commit.enable": false})).await;
    assert_eq!(instance.offsets(3).await, [0, 1, 2]);
    assert_eq!(instance.get("/records?timeout=1").await.ok(), json!([]));
    gateway.logged("until it commits").await;
    instance.post("/offsets", at(&topic, 0)).await.ok();
    assert_eq!(instance.offsets(1).await, [3]);

    // A leave waits for the instance's lease, as a rebalance does.
    let (leave, path) = (format!("/v1/groups/{group}/leave"), format!("/v1/groups/{group}"));
    let (left, again) = tokio::join!(gateway.post(&leave, ""), async {
        eventually("the drain", async || gateway.get(&path).await.json["state"] == "leaving").await;
        instance.offsets(3).await
    });
    assert_eq!((left.status, again), (200, vec![1, 2, 3]));

    gateway.post(&format!("{path}/seek"), at(&topic, 2)).await.ok();
    assert!(fault(&instance.post("/offsets", at(&topic, 3)).await, 503).contains("will come again"));
    assert_eq!(topic.committed(&group).await, [2]);
}

#[tokio::test]
async fn a_pattern_finds_its_topics_and_a_new_group_starts_where_the_instance_says() {
    let (prefix, gateway) = (unique("pattern"), Gateway::start("").await);
    let named = async |suffix| Kafka::shared().topic_named(&format!("{prefix}-{suffix}"), 1, &[]).await;
    let (a, b, other) = tokio::join!(named("a"), named("b"), named("ab"));
    for topic in [&a, &b, &other] {
        topic.produce([Record::keyless("old")]).await;
    }
    let group = unique("group");
    let instance = Instance::create(&gateway, &group, json!({"format": "text", "auto.offset.reset": "latest"})).await;
    instance.tell("/subscription", json!({"topic_pattern": format!(r"{prefix}-\w")})).await;
    eventually("the start", async || {
        assert_eq!(instance.get("/records?timeout=50").await.ok(), json!([]));
        a.committed(&group).await == [1]
    })
    .await;
    let expected = json!({"topics": [a, b], "partitions": [{a.name(): [0]}, {b.name(): [0]}]});
    assert_eq!(instance.get("/subscription").await.ok(), expected);
    for topic in [&other, &a, &b] {
        topic.produce([Record::keyless("new")]).await;
    }
    let records = instance.records(2, "").await;
    assert!(records.iter().all(|it| it["value"] == "new" && it["topic"] != other.name()), "{records:?}");

    let second = Instance::create(&gateway, &group, json!({})).await;
    fault(&second.post("/subscription", json!({"topics": [other]})).await, 40901);
    assert_eq!(instance.call(Method::DELETE, "/subscription", Value::Null).await.status, 204);
    assert_eq!((a.committed(&group).await, b.committed(&group).await), (vec![2], vec![2]));
    second.tell("/subscription", json!({"topics": [other]})).await;
    assert_eq!(second.offsets(2).await, [0, 1]);
}
