//! Consumer instances.

mod assigned;
mod formats;
mod rules;
mod subscribed;

use http::Method;
use serde_json::{Value, json};

use super::fault;
use crate::support::*;

/// Called at its `base_uri`.
#[derive(Clone)]
struct Instance {
    client: Client,
    path: String,
}

impl Instance {
    async fn create(gateway: &Gateway, group: &str, settings: Value) -> Self {
        let created = gateway.post(&format!("/consumers/{group}"), settings).await.ok();
        let path = created["base_uri"].as_str().unwrap().strip_prefix(&gateway.url("")).unwrap().into();
        Self { client: gateway.client(), path }
    }

    async fn subscribed(gateway: &Gateway, group: &str, topic: &Topic, settings: Value) -> Self {
        let instance = Self::create(gateway, group, settings).await;
        instance.tell("/subscription", json!({"topics": [topic]})).await;
        instance
    }

    async fn assigned(gateway: &Gateway, group: &str, topic: &Topic, settings: Value) -> Self {
        let instance = Self::create(gateway, group, settings).await;
        instance.tell("/assignments", partitions(topic, &[0])).await;
        instance
    }

    async fn call(&self, method: Method, path: &str, body: Value) -> Response {
        let request = self.client.request(method, &format!("{}{path}", self.path));
        Response::of(request.header("content-type", "application/vnd.kafka.v2+json").body(body.to_string())).await
    }

    async fn get(&self, path: &str) -> Response {
        self.client.get(&format!("{}{path}", self.path)).await
    }

    async fn post(&self, path: &str, body: Value) -> Response {
        self.call(Method::POST, path, body).await
    }

    async fn tell(&self, path: &str, body: Value) {
        let response = self.post(path, body).await;
        assert_eq!(response.status, 204, "{path}: {response:?}");
    }

    async fn delete(&self) {
        let response = self.call(Method::DELETE, "", Value::Null).await;
        assert_eq!(response.status, 204, "{response:?}");
    }

    /// The next answer that is not an empty list.
    async fn answer(&self, query: &str) -> Response {
        let poll = async || Some(self.get(&format!("/records?{query}")).await).filter(|it| it.json != json!([]));
        eventually("records", poll).await
    }

    /// Polls until it has that many records, or more.
    async fn records(&self, count: usize, query: &str) -> Vec<Value> {
        let mut records = Vec::new();
        while records.len() < count {
            records.extend_from_slice(self.answer(query).await.ok().as_array().unwrap());
        }
        records
    }

    async fn offsets(&self, count: usize) -> Vec<i64> {
        offsets(&self.records(count, "").await)
    }

    /// The same with a poll for each record.
    async fn offsets_singly(&self, count: usize) -> Vec<i64> {
        offsets(&self.records(count, "max_bytes=1").await)
    }
}

fn offsets(records: &[Value]) -> Vec<i64> {
    records.iter().map(|record| record["offset"].as_i64().unwrap()).collect()
}

fn partitions(topic: &Topic, numbers: &[i32]) -> Value {
    json!({"partitions": Vec::from_iter(numbers.iter().map(|number| json!({"topic": topic, "partition": number})))})
}

fn at(topic: &Topic, offset: i64) -> Value {
    json!({"offsets": [{"topic": topic, "partition": 0, "offset": offset}]})
}

/// One partition, in which every record has the same key.
async fn topic_of(count: usize) -> Topic {
    let topic = Kafka::shared().topic(1).await;
    topic.produce(Record::numbered(count, 1)).await;
    topic
}
