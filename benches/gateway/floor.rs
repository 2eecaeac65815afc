//! The floor: the least that a REST gateway can do for a write. It is axum on one thread, with one idempotent connection
//! to each broker, and no validation, retries, limits or metrics. It shares no code with Postern.

mod batch;
mod connection;
mod producer;

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, Path, State};
use axum::serve::ListenerExt;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::contender::Server;
use crate::site::{Broker, Site};
use crate::support::{Process, Topic};
use producer::Producer;

#[derive(Serialize, Deserialize)]
pub struct Settings {
    broker: String,
    topics: Vec<String>,
    /// Unanswered requests on a connection.
    in_flight: usize,
}

/// Unlike the gateway, the floor is told its topics and how far away the broker is. It is this program again, in a
/// process of its own, so that its CPU and memory are its own.
pub async fn start(site: &Site, topics: &[Topic]) -> Server<'static> {
    let settings = Settings {
        broker: site.brokers.split(',').next().unwrap().to_owned(),
        topics: topics.iter().map(Topic::to_string).collect(),
        in_flight: if site.broker == Broker::Far { 5 } else { 2 },
    };
    let mut command = std::process::Command::new(std::env::current_exe().unwrap());
    command.arg("floor").arg(serde_json::to_string(&settings).unwrap());
    let process = Process::spawn("the floor", &command);
    let address = process.line_with("listening").await.split_whitespace().last().unwrap().to_owned();
    Server::Floor { process, address }
}

pub async fn serve(settings: Settings) {
    let (producer, mut tasks) = Producer::start(&settings).await;
    let router = axum::Router::new()
        .route("/v1/topics/{topic}/records", axum::routing::post(produce))
        .layer(DefaultBodyLimit::disable())
        .with_state(producer);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("listening on {}", listener.local_addr().unwrap());
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    tasks.spawn(async { axum::serve(listener, router).await.unwrap() });
    // Any failure ends the process, and with it the calls that wait.
    tasks.join_next().await.unwrap().unwrap();
}

#[derive(Deserialize)]
struct Body<'a> {
    #[serde(borrow)]
    records: Vec<Record<'a>>,
}

#[derive(Deserialize)]
struct Record<'a> {
    key: &'a str,
    value: &'a RawValue,
    value_encoding: Option<&'a str>,
    #[serde(default)]
    headers: BTreeMap<&'a str, &'a str>,
}

async fn produce(State(producer): State<Arc<Producer>>, Path(topic): Path<String>, body: Bytes) -> String {
    let Body { records } = serde_json::from_slice(&body).unwrap();
    let mut call = producer.call(&topic, records.len());
    let mut reply = String::with_capacity(16 + 40 * records.len());
    for record in records {
        let text = record.value.get();
        let decoded = record.value_encoding.map(|_| BASE64_STANDARD.decode(text.trim_matches('"')).unwrap());
        call.append(record.key.as_bytes(), decoded.as_deref().unwrap_or(text.as_bytes()), &record.headers);
    }
    let mut digits = itoa::Buffer::new();
    reply += r#"{"results":["#;
    for (partition, offset) in call.written().await {
        reply += r#"{"partition":"#;
        reply += digits.format(partition);
        reply += r#","offset":"#;
        reply += digits.format(offset);
        reply += "},";
    }
    reply.pop();
    reply + "]}"
}
