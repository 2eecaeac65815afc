//! Creating topics: by a call, from the command line, and by declaring them.

use std::sync::Arc;
use std::sync::atomic::{AtomicI16, Ordering};

use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;
use serde_json::json;
use tonic::Code;

use crate::support::*;

fn missing() -> Topic {
    Kafka::shared().adopt(&unique("topic"))
}

/// Its partitions and its `retention.ms`, as librdkafka sees them.
async fn layout(topic: &Topic) -> (i32, String) {
    let admin: AdminClient<DefaultClientContext> = topic.kafka().client_config(&[]).create().unwrap();
    let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
    let settings =
        admin.describe_configs(&[ResourceSpecifier::Topic(topic)], &options).await.unwrap().remove(0).unwrap();
    (topic.partitions().await, settings.get("retention.ms").unwrap().value.clone().unwrap())
}

#[track_caller]
fn assert_says(text: impl ToString, part: &str) {
    assert!(text.to_string().contains(part), "{part:?} is not in: {}", text.to_string());
}

#[tokio::test]
async fn each_api_creates_a_topic_once_and_says_why_kafka_refuses_one() {
    let (proxy, code) = (Proxy::kafka(Kafka::shared().brokers()), Arc::new(AtomicI16::new(0)));
    let injected = code.clone();
    proxy.on_reply(move |reply| {
        if reply.api == ApiKey::CREATE_TOPICS && injected.load(Ordering::SeqCst) != 0 {
            reply.set_error(injected.load(Ordering::SeqCst));
        }
        Verdict::Pass
    });
    let gateway = Gateway::builder().brokers(proxy.address()).start().await;
    let (rest, grpc, cli, refused) = (missing(), missing(), missing(), missing());

    let request = json!({"name": rest, "partitions": 3, "replicas": 1, "config": {"retention.ms": 7_200_000}});
    assert_eq!(gateway.post("/v1/topics", request).await.ok(), json!({"name": rest, "partition_count": 3}));
    gateway.post(&format!("/v1/topics/{rest}/records"), json!({"partition": 2, "value": 1})).await.ok();
    gateway.post("/v1/topics", json!({"name": rest, "partitions": 5})).await.problem(409, "TOPIC_EXISTS");

    let config = [("retention.ms".into(), "7200000".into())].into();
    let request = proto::CreateTopicRequest { name: grpc.to_string(), partitions: Some(3), replicas: None, config };
    assert_eq!(gateway.topics().create_topic(request.clone()).await.unwrap().into_inner().partition_count, Some(3));
    assert_eq!(gateway.topics().create_topic(request).await.unwrap_err().code(), Code::AlreadyExists);

    let create = async |flags: &str| {
        let url = gateway.addresses().http;
        run(postern().args(["topic", "create", &cli, "--url", &url]).args(flags.split(' ')), "").await
    };
    let printed = create("--partitions 3 --replicas 1 --config retention.ms=7200000").await.ok();
    assert_eq!(printed, format!("Created {cli} with 3 partitions.\n"));
    let again = create("--partitions 5").await;
    assert!(again.status.code() == Some(1) && again.stderr.contains("TOPIC_EXISTS"), "{again:?}");
    assert_eq!(create("--if-not-exists").await.ok(), format!("{cli} exists already.\n"));
    for topic in [&rest, &grpc, &cli] {
        assert_eq!(layout(topic).await, (3, "7200000".into()));
    }

    for (request, status, reason, cause) in [
        (json!({"name": refused, "replicas": 9}), 422, "TOPIC_REFUSED", "Kafka refuses its replicas"),
        (json!({"name": refused, "config": {"retention.years": 1}}), 422, "TOPIC_REFUSED", "retention.years"),
        (json!({"name": refused, "partitions": 0}), 400, "INVALID_REQUEST", "partitions must be between"),
        (json!({"name": refused, "config": {"a": null}}), 400, "INVALID_REQUEST", "config.a"),
        (json!({"name": "a b"}), 400, "INVALID_TOPIC", "not a topic name"),
        (json!({"name": format!("__postern.{refused}")}), 400, "INVALID_TOPIC", "reserved"),
        (json!({"name": format!("__postern_{refused}")}), 400, "INVALID_TOPIC", "reserved"),
        (json!({"name": "__consumer_offsets"}), 400, "INVALID_TOPIC", "reserved"),
    ] {
        assert_says(gateway.post("/v1/topics", request).await.problem(status, reason), cause);
    }
    assert!(!Kafka::shared().has_topic(&refused).await);
    // The shared broker has no policy, so the proxy answers for one.
    code.store(44, Ordering::SeqCst);
    assert_says(
        gateway.post("/v1/topics", json!({"name": rest})).await.problem(422, "TOPIC_REFUSED"),
        "policy forbids",
    );
    assert_eq!(gateway.metric("postern_requests_total", &[("call", "create_topic"), ("outcome", "ok")]).await, 3.0);
}

#[tokio::test]
async fn a_declaration_outlasts_an_outage_and_a_refusal_and_alters_no_topic() {
    let (new, impossible, old) =
        (missing(), missing(), Kafka::shared().topic_with(1, &[("retention.ms", "3600000")]).await);
    let wanted = "partitions = 2\nconfig.retention.ms = 7200000";
    let config = format!("[topics.{new}]\n{wanted}\n[topics.{old}]\n{wanted}\n[topics.{impossible}]\nreplicas = 9");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &config).unwrap();
    let checked =
        run(postern().args(["check", "--brokers", Kafka::shared().brokers(), "--config"]).arg(file.path()), "").await;
    for line in [
        format!("ok    declared topic {new}: missing"),
        format!("warn  declared topic {old}"),
        format!("FAIL  declared topic {impossible}"),
    ] {
        assert_says(&checked.stdout, &line);
    }
    assert!(!Kafka::shared().has_topic(&new).await);

    let proxy = Proxy::kafka(Kafka::shared().brokers());
    proxy.refuse();
    let gateway = Gateway::builder().brokers(proxy.address()).config(config).start_unready().await;
    gateway.post("/v1/topics", json!({"name": new})).await.problem(503, "KAFKA_UNAVAILABLE");
    proxy.heal();
    assert_says(gateway.logged("not ready until this declared topic exists").await, "TOPIC_REFUSED");
    let unready = gateway.ops("/readyz").await.problem(503, "KAFKA_UNAVAILABLE");
    assert_says(&unready, &format!("[topics.{impossible}] creating topic {impossible}: Kafka refuses its replicas"));

    impossible.recreate(1).await;
    gateway.ready().await;
    assert_eq!([layout(&new).await, layout(&old).await], [(2, "7200000".into()), (1, "3600000".into())]);
    assert_says(gateway.log(), r#"partitions is 1, not 2; retention.ms is \"3600000\", not \"7200000\""#);
}

#[tokio::test]
async fn the_demo_creates_what_is_declared_and_what_a_caller_with_the_right_asks_for() {
    let (file, token) = (tempfile::NamedTempFile::new().unwrap(), "app-0123456789abcdef");
    std::fs::write(&file, token).unwrap();
    let config = format!(
        "[topics.orders]\npartitions = 7\nreplicas = 3\nconfig = {{ 'cleanup.policy' = 'compact' }}\n\
         [callers.app]\ntoken_file = {:?}\nread = ['*']\nwrite = ['*']\ncreate = ['own.*']",
        file.path()
    );
    let (gateway, bearer) = (Gateway::builder().demo().config(config).start().await, format!("Bearer {token}"));
    let create = async |name: &str, partitions: i32| {
        let request = json!({"name": name, "partitions": partitions}).to_string();
        gateway.post_with("/v1/topics", &[("authorization", &bearer)], request).await
    };
    create("own.a", 2).await.ok();
    create("own.a", 3).await.problem(409, "TOPIC_EXISTS");
    assert_says(create("other", 1).await.problem(403, "FORBIDDEN"), "see `create` in [callers.app]");
    gateway.post("/v1/topics", json!({"name": "own.b"})).await.problem(401, "UNAUTHENTICATED");
    let mut request = tonic::Request::new(proto::CreateTopicRequest { name: "other".into(), ..Default::default() });
    request.metadata_mut().insert("authorization", bearer.parse().unwrap());
    assert_eq!(gateway.topics().create_topic(request).await.unwrap_err().code(), Code::PermissionDenied);

    let listed = Response::of(gateway.request(http::Method::GET, "/v1/topics").bearer_auth(token)).await.ok();
    assert_eq!(
        listed["topics"],
        json!([{"name": "orders", "partition_count": 7}, {"name": "own.a", "partition_count": 2}])
    );
    assert_says(gateway.log(), "the demo keeps one replica, and ignores a topic's config");
}

#[tokio::test]
async fn a_declaration_that_cannot_work_is_refused_at_the_start() {
    let config = "[topics.'__postern.g']\n[topics.a]\npartitions = 0\n[topics.'b c']\n[topics.d]\nconfig = { x = [1] }";
    let said = Gateway::builder().config(config).refusal().await.stderr;
    for cause in
        ["__postern.g is reserved", "[topics.a] partitions must be between 1", "not a topic name", "text with commas"]
    {
        assert_says(&said, cause);
    }
}
