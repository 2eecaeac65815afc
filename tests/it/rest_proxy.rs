//! The API for clients of Confluent's REST Proxy and Strimzi Bridge.

mod clients;
mod consumer;
mod metadata;
mod schemas;
mod spellings;
mod v2;
mod v3;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

async fn post_v2(gateway: &Gateway, path: &str, format: &str, body: impl ToString) -> Response {
    let media_type = format!("application/vnd.kafka.{format}.v2+json");
    gateway.post_with(path, &[("content-type", &media_type)], body.to_string()).await
}

fn v3_path(topic: &str) -> String {
    format!("/v3/clusters/any/topics/{topic}/records")
}

/// The message of an error in Confluent's form.
#[track_caller]
fn fault(response: &Response, code: u64) -> &str {
    assert_eq!(response.json["error_code"], code, "{response:?}");
    assert!(code.to_string().starts_with(&response.status.to_string()), "{response:?}");
    response.json["message"].as_str().unwrap()
}

#[tokio::test]
async fn a_published_client_produces_and_hears_of_failures() {
    const PROGRAM: &str = r#"
import sys
from kafka_bridge_client import KafkaBridgeProducer
from kafka_bridge_client import exceptions

url, topic, compacted = sys.argv[1:]
producer = KafkaBridgeProducer(url, timeout=100)
assert producer.send(topic, {"key": None, "value": {"total": 42}})
assert producer.sends(topic, [{"key": "a", "value": "text"}, {"key": "b", "value": None}])
assert producer.send(topic, {"key": "c", "value": b"\xff\x00"}, binary=True)
for name, records in [(topic + "-typo", [{"value": 1}]), (topic, []), (compacted, [{"value": 1}])]:
    try:
        producer.sends(name, records)
    except Exception as error:
        print(type(error).__name__)
"#;
    let (topic, gateway) = (Kafka::shared().topic(1).await, Gateway::start("").await);
    let compacted = Kafka::shared().topic_with(1, &[("cleanup.policy", "compact")]).await;
    let mut python = Command::new("python3");
    python.args(["-c", PROGRAM, &gateway.url(""), &topic, &compacted]).env("no_proxy", "*");
    let raised = run(&python, "").await.ok();
    assert_eq!(raised, "KafkaBridgeTopicNotFoundError\nValidationError\nKafkaBridgeResourceException\n");

    let stored: Vec<_> = topic.read().await.into_iter().map(|record| (record.key, record.value)).collect();
    let some = |bytes: &[u8]| Some(bytes.to_vec());
    let expected = [
        (None, some(br#"{"total": 42}"#)),
        (some(br#""a""#), some(br#""text""#)),
        (some(br#""b""#), None),
        (some(b"c"), some(b"\xff\x00")),
    ];
    assert_eq!(stored, expected);
}

#[tokio::test]
async fn the_routers_own_errors_are_in_confluents_form() {
    let gateway = Gateway::builder().demo().start().await;
    fault(&gateway.post("/brokers", "").await, 405);
    fault(&gateway.get("/v3/clusters/any/acls").await, 404);
    fault(&gateway.post_with("/topics/orders", &[("origin", "https://example.com")], "").await, 40301);
    gateway.get("/v1/nothing").await.problem(404, "NOT_FOUND");
}

#[tokio::test]
async fn a_callers_rules_hold_on_every_path() {
    let (own, other) = (Kafka::shared().topic(1).await, Kafka::shared().topic(1).await);
    let (file, token) = (tempfile::NamedTempFile::new().unwrap(), unique("a-token-that-is-long-enough"));
    std::fs::write(&file, &token).unwrap();
    let gateway = Gateway::start(&format!("[callers.app]\ntoken_file = {:?}\nwrite = [\"{own}\"]", file.path())).await;
    let post = async |path: &str, body: &Value| {
        let request = gateway.request(http::Method::POST, path).bearer_auth(&token).body(body.to_string());
        Response::of(request.header("content-type", "application/vnd.kafka.json.v2+json")).await
    };
    let get = async |path: &str| Response::of(gateway.request(http::Method::GET, path).bearer_auth(&token)).await;
    let (v2, v3) = (json!({"records": [{"value": 1}]}), json!({"id": "a", "value": {"type": "JSON", "data": 1}}));

    fault(&post_v2(&gateway, &format!("/topics/{own}"), "json", &v2).await, 40101);
    fault(&gateway.get("/brokers").await, 40101);
    post(&format!("/topics/{own}"), &v2).await.ok();
    for path in ["", "?async=true", "/partitions/0"] {
        fault(&post(&format!("/topics/{other}{path}"), &v2).await, 40301);
    }
    fault(&post(&v3_path(&other), &v3).await, 40301);
    let batch = post(&format!("{}:batch", v3_path(&other)), &json!({"entries": [v3]})).await;
    assert_eq!(batch.json["failures"][0]["error_code"], 40301);
    for path in ["", "/partitions", "/partitions/0", "/partitions/0/offsets"] {
        fault(&get(&format!("/topics/{other}{path}")).await, 40301);
    }
    assert_eq!(get("/topics").await.ok(), json!([own]));
    assert_eq!((own.end_offsets().await, other.end_offsets().await), (vec![1], vec![0]));
}

#[tokio::test]
async fn the_guides_commands_work() {
    let (topic, gateway, group) = (Kafka::shared().topic(1).await, Gateway::start("").await, unique("group"));
    let guide = Page::read("docs/migrating.md");
    let script =
        guide.block("sh", "curl").replace("localhost:8082", &gateway.addresses().http).replace("orders", &topic);
    let printed =
        run(Command::new("sh").args(["-ec", &script.replace("billing", &group)]).env("no_proxy", "*"), "").await;
    assert!(printed.ok().contains(r#""key":"alice","value":1.10"#));
    assert_eq!(topic.committed(&group).await, [1]);
}
