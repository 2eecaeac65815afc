//! A consumer instance of REST Proxy's v2 API, on Postern or Strimzi Bridge. Its commits are automatic.

use serde_json::json;

use crate::contender::Api;
use crate::wire::{Connection, Endpoint, Request, http};

fn request(method: &str, path: &str, body: &str) -> Request {
    Request::Http(http::request(method, path, "content-type: application/vnd.kafka.v2+json", body))
}

fn path(group: &str) -> String {
    format!("/consumers/{group}/instances/{group}")
}

pub async fn create(connection: &mut Connection, group: &str, topic: &str) {
    let settings =
        json!({"name": group, "format": "text", "auto.offset.reset": "earliest", "enable.auto.commit": true});
    connection.call(&request("POST", &format!("/consumers/{group}"), &settings.to_string())).await;
    let subscription = json!({"topics": [topic]}).to_string();
    connection.call(&request("POST", &format!("{}/subscription", path(group)), &subscription)).await;
}

pub fn poll(group: &str) -> Request {
    let accept = "accept: application/vnd.kafka.text.v2+json";
    Request::Http(http::request("GET", &format!("{}/records?timeout=100", path(group)), accept, ""))
}

pub async fn delete(endpoint: &Endpoint, group: &str) {
    // The last poll may still be running, and an instance serves one call at a time.
    tokio::time::sleep(std::time::Duration::from_millis(200)).await;
    Connection::open(endpoint, Api::Compat).await.call(&request("DELETE", &path(group), "")).await;
}
