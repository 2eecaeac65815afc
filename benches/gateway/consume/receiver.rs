//! One worker's calls to Postern, through any API that is asked for records.

use bytes::Bytes;
use prost::Message;

use super::instance;
use crate::contender::Api;
use crate::data::Shape;
use crate::produce::requests::{json_records, proto_records};
use crate::support::proto::{self, consume_request};
use crate::wire::grpc::{self, field};
use crate::wire::{Connection, Request, json_strings};

const WAIT_MS: u32 = 20_000;
/// Large enough that the count of records is what limits a batch.
const MAX_BYTES: u32 = 4 << 20;

pub struct Receiver {
    connection: Connection,
    stream: Option<grpc::Stream>,
    api: Api,
    group: String,
    topic: String,
    batch: u32,
    /// The last batch's receipt, until it is acked.
    unacked: Option<String>,
    written: usize,
}

impl Receiver {
    pub async fn open(mut connection: Connection, api: Api, group: &str, topic: &str, batch: usize) -> Self {
        let (group, topic, batch) = (group.to_owned(), topic.to_owned(), batch as u32);
        let mut stream = None;
        if api == Api::Compat {
            instance::create(&mut connection, &group, &topic).await;
        } else if api == Api::Stream {
            // Large batches are sent while the last is being handled. A worker on single records holds just one.
            let ahead = if batch > 1 { 3 } else { 1 };
            let open = consume_request::Request::Open(proto::Open {
                group: group.clone(),
                topics: vec![topic.clone()],
                max_records: Some(batch),
                max_bytes: Some(MAX_BYTES),
                window_records: Some(batch * ahead),
                window_bytes: Some(MAX_BYTES * ahead),
                ..Default::default()
            });
            let first = proto::ConsumeRequest { request: Some(open) };
            stream = Some(connection.stream(&Request::grpc("/postern.v1.ConsumerService/Consume", &first)).await);
        }
        Self { connection, stream, api, group, topic, batch, unacked: None, written: 0 }
    }

    /// Acks the last batch and waits for the next, which is returned undecoded.
    pub async fn next(&mut self) -> Bytes {
        while self.api == Api::Compat {
            let reply = self.connection.call(&instance::poll(&self.group)).await;
            if reply != "[]" {
                return reply;
            }
        }
        loop {
            let ack = self.unacked.take().into_iter().collect();
            let reply = match self.api {
                Api::Stream => self.next_on_stream(ack).await,
                _ => self.connection.call(&self.receive_request(ack)).await,
            };
            // `batch_receipt` is field 1 of a batch, and a batch is field 1 of a stream's message.
            let receipt = match self.api {
                Api::Stream => field(&reply, 1).and_then(|batch| field(batch, 1)),
                Api::Grpc => field(&reply, 1),
                _ => json_strings(&reply, "batch_receipt").next().map(str::as_bytes),
            };
            if let Some(receipt) = receipt {
                self.unacked = Some(String::from_utf8_lossy(receipt).into_owned());
                return reply;
            }
        }
    }

    /// Leaves the last batch unsettled.
    pub fn forget(&mut self) {
        self.unacked = None;
    }

    /// Acks the last batch in a transaction that writes `count` records.
    pub async fn transact(&mut self, topic: &str, shape: &Shape, count: usize) {
        let (group, receipt) = (self.group.clone(), self.unacked.take().unwrap());
        let numbers = self.written..self.written + count;
        self.written += count;
        let request = if self.api == Api::Rest {
            let write = format!(r#"{{"topic":"{topic}","records":{}}}"#, json_records(shape, numbers));
            Request::json(
                "/v1/transactions",
                &format!(r#"{{"writes":[{write}],"group":"{group}","ack":["{receipt}"]}}"#),
            )
        } else {
            let writes = vec![proto::Write { topic: topic.to_owned(), records: proto_records(shape, numbers) }];
            let request = proto::TransactRequest { writes, group, ack: vec![receipt], ..Default::default() };
            Request::grpc("/postern.v1.ProducerService/Transact", &request)
        };
        self.connection.call(&request).await;
    }

    async fn next_on_stream(&mut self, ack: Vec<String>) -> Bytes {
        let stream = self.stream.as_mut().unwrap();
        if !ack.is_empty() {
            let settle = consume_request::Request::Settle(proto::Settlement { ack, ..Default::default() });
            stream.send(grpc::frame(&proto::ConsumeRequest { request: Some(settle) }.encode_to_vec()));
        }
        stream.next().await
    }

    fn receive_request(&self, ack: Vec<String>) -> Request {
        let Self { group, topic, batch, .. } = self;
        if self.api == Api::Rest {
            let limits = format!(r#""max_records":{batch},"max_bytes":{MAX_BYTES},"wait_ms":{WAIT_MS}"#);
            let body = format!(r#"{{"topics":["{topic}"],{limits},"ack":{ack:?}}}"#);
            return Request::json(&format!("/v1/groups/{group}/receive"), &body);
        }
        let request = proto::ReceiveRequest {
            group: group.clone(),
            topics: vec![topic.clone()],
            max_records: Some(*batch),
            max_bytes: Some(MAX_BYTES),
            wait_ms: Some(WAIT_MS),
            ack,
            ..Default::default()
        };
        Request::grpc("/postern.v1.ConsumerService/Receive", &request)
    }
}
