//! Real requests and answers, checked against the document that the same server gives.

use super::*;

struct Checked {
    gateway: Gateway,
    document: Value,
    topic: Topic,
    group: String,
}

impl Checked {
    async fn start() -> (Self, Topic) {
        let (topic, dead) = (Kafka::shared().topic(1).await, Kafka::shared().topic(1).await);
        let gateway = Gateway::start(&format!("consumer.dead_letter_topic = '{dead}'")).await;
        let document = gateway.get("/openapi.json").await.ok();
        (Self { gateway, document, topic, group: unique("group") }, dead)
    }

    /// A null `body` is none.
    async fn call(&self, template: &str, body: Value) -> Response {
        let path = template.replace("{topic}", self.topic.name()).replace("{group}", &self.group);
        let operations = self.document["paths"][template].as_object().unwrap();
        let method = if body.is_null() && operations.contains_key("get") { "get" } else { "post" };
        let operation = &operations[method];
        let answer = match (method, &body) {
            ("get", _) => self.gateway.get(&path).await,
            (_, Value::Null) => self.gateway.post(&path, "").await,
            _ => {
                self.validate(&operation["requestBody"]["content"]["application/json"]["schema"], &body);
                self.gateway.post(&path, &body).await
            }
        };
        let declared = &operation["responses"][if answer.status == 200 { "200" } else { "default" }];
        self.validate(&declared["content"][answer.header("content-type").unwrap()]["schema"], &answer.json);
        answer
    }

    fn validate(&self, schema: &Value, instance: &Value) {
        assert!(schema.is_object(), "nothing is declared for {instance}");
        let mut components = self.document["components"].clone();
        // An answer may gain fields, so the document leaves it open; here an undeclared one must fail.
        for schema in components["schemas"].as_object_mut().unwrap().values_mut().filter(|it| it["type"] == "object") {
            schema["additionalProperties"] = false.into();
        }
        let outcome = jsonschema::validate(&json!({"allOf": [schema], "components": components}), instance);
        assert!(outcome.is_ok(), "{instance}: {outcome:?}");
    }
}

#[tokio::test]
async fn rest_calls_and_their_answers_match_the_openapi_document() {
    let (api, dead) = Checked::start().await;
    let topic = api.topic.name();
    let record = json!({"key": "/w==", "key_encoding": "base64", "value": {"a": 1}, "headers": {"h": "v"}});
    api.call("/v1/topics/{topic}/records", record).await.ok();
    api.call("/v1/topics/{topic}/records", json!({"records": [{"value": null}]})).await.ok();
    api.call("/v1/topics/{topic}/raw", Value::Null).await.ok();
    assert_ne!(api.call("/v1/topics/{topic}/records", json!({"value": 1, "partition": 9})).await.status, 200);
    api.call("/v1/topics", Value::Null).await.ok();
    let new = Kafka::shared().adopt(&unique("topic"));
    api.call("/v1/topics", json!({"name": new, "partitions": 1, "config": {"retention.ms": 60_000}})).await.ok();
    api.call("/v1/topics/{topic}", Value::Null).await.ok();
    api.call("/v1/topics/{topic}/read", json!({"from": "earliest", "wait_ms": 60_000})).await.ok();

    api.call("/v1/groups/{group}", Value::Null).await.problem(404, "UNKNOWN_GROUP");
    let request = json!({"topics": [topic], "max_records": 1, "wait_ms": 60_000});
    let batch = api.call("/v1/groups/{group}/receive", request).await.ok();
    let receipt = &batch["records"][0]["receipt"];
    let retry = json!({"retry": [{"receipt": receipt, "delay_ms": 3_600_000.0, "reason": "no funds"}]});
    api.call("/v1/groups/{group}/settle", retry).await.ok();
    let stuck = &api.call("/v1/groups/{group}", Value::Null).await.ok()["stuck"][0];
    assert_eq!((&stuck["key"], &stuck["last_reason"]), (&json!("/w=="), &json!("no funds")));
    assert_eq!(api.call("/v1/groups", Value::Null).await.ok()["groups"][0]["name"], api.group);

    let held = json!({"scope": "gateway", "partitions": [{"topic": topic, "partition": 0}]});
    assert_eq!(api.call("/v1/groups/{group}/pause", Value::Null).await.ok(), held);
    let idle = api.call("/v1/groups/{group}/receive", json!({"wait_ms": 0, "ack": [receipt]})).await.ok();
    assert_eq!((&idle["idle"], &idle["stale"][0]["receipt"]), (&json!("paused"), receipt));
    assert_eq!(api.call("/v1/groups/{group}/resume", Value::Null).await.ok(), held);

    api.call("/v1/groups/{group}/pause", json!({"scope": "group"})).await.ok();
    let whole = api.gateway.get(&format!("/v1/groups/{}?scope=group", api.group)).await.ok();
    api.validate(&json!({"$ref": "#/components/schemas/Group"}), &whole);
    api.call("/v1/groups/{group}/resume", json!({"scope": "group"})).await.ok();

    let first = json!({"topic": topic, "partition": 0, "offset": 0});
    assert_eq!(api.call("/v1/groups/{group}/skip", first).await.ok()["dead_lettered"], true);
    dead.read_at_least(1).await;
    assert_eq!(api.call("/v1/groups/{group}/dead-letters", Value::Null).await.ok()["letters"][0]["key"], "/w==");
    let selection = json!({"ids": ["0:0"], "since": "-1h", "until": 9_000_000_000_000_u64, "dry_run": true});
    assert_eq!(api.call("/v1/groups/{group}/discard", selection).await.ok()["discarded"], 1);
    assert_eq!(api.call("/v1/groups/{group}/redrive", Value::Null).await.ok()["redriven"], 1);
    assert_eq!(api.call("/v1/groups/{group}/seek", json!({"to": "latest"})).await.ok()["partitions"][0]["offset"], 3);
    api.call("/v1/groups/{group}/leave", Value::Null).await.ok();
    assert_eq!(api.topic.committed(&api.group).await, [3]);
}

#[tokio::test]
async fn a_transaction_works_on_each_api_and_matches_the_document() {
    let (api, out) = Checked::start().await;
    api.topic.produce(Record::numbered(2, 2)).await;
    let inputs = Api::Rest.receive(&api.gateway, &api.group, &api.topic, 2).await;

    let writes = json!([{"topic": out.name(), "records": [{"value": "rest"}]}]);
    let request = json!({"writes": writes, "group": api.group, "ack": [inputs[0].receipt]});
    api.call("/v1/transactions", request.clone()).await.ok();
    assert_eq!(api.call("/v1/transactions", request).await.problem(409, "STALE_RECEIPT")["outcome"], "not_written");

    let writes = vec![proto::Write { topic: out.to_string(), records: vec![record("k", "grpc")] }];
    let (group, ack) = (api.group.clone(), vec![inputs[1].receipt.clone()]);
    api.gateway.producer().transact(proto::TransactRequest { writes, group, ack, ..Default::default() }).await.unwrap();
    assert_eq!(out.read_at_least(2).await.iter().map(Record::text).collect::<Vec<_>>(), ["\"rest\"", "grpc"]);
    api.topic.fully_committed(&api.group).await;
}
