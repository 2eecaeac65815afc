//! Writers at a fixed rate, with bursts. Each has keys of its own, and sends their records in the order of their ids.

use std::collections::VecDeque;
use std::iter::repeat;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use prost::Message;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::Status;
use tonic::transport::Channel;
use tonic_types::StatusExt;

use super::Seat;
use crate::content;
use crate::history::{Api, Caller, Outcome, Write, now};
use crate::support::proto::{self, producer_service_client::ProducerServiceClient};
use crate::support::{Record, Response, unique};

const PERIOD: Duration = Duration::from_millis(500);
const RECORDS: usize = 6;
/// The most that a writer has. It uses fewer than a call has records, so that their order within a call is at stake.
const KEYS: usize = 100;
/// The messages that a stream sends before it reads an answer.
const PIPELINED: usize = 3;

struct Writer {
    seat: Seat,
    api: Api,
    stub: ProducerServiceClient<Channel>,
    /// How many its next call has.
    records: usize,
}

/// Records that are in the history, as unknown, from the id `first` on.
struct Call {
    first: usize,
    records: Vec<Record>,
}

impl Call {
    fn json(&self) -> String {
        format!("[{}]", self.records.iter().map(content::to_json).collect::<Vec<_>>().join(","))
    }

    fn grpc(&self) -> Vec<proto::Record> {
        self.records.iter().map(content::to_grpc).collect()
    }
}

pub async fn write(seat: Seat, api: Api, writing: Arc<AtomicBool>) {
    let mut writer = Writer { stub: seat.client.producer(), seat, api, records: RECORDS };
    let (mut pace, mut bursts) = (interval(PERIOD), writer.seat.bursts.share());
    pace.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while writing.load(Ordering::Relaxed) {
        writer.records = tokio::select! {
            _ = pace.tick() => RECORDS,
            records = bursts.next() => records,
        };
        match api {
            Api::Rest => {
                writer.with_retries(&format!("/v1/topics/{}/records", writer.seat.topic), "{\"records\":", "}").await
            }
            Api::Transaction => {
                let opening = format!(r#"{{"writes":[{{"topic":"{}","records":"#, writer.seat.topic);
                writer.with_retries("/v1/transactions", &opening, "}]}").await;
            }
            Api::Grpc => writer.unary().await,
            Api::Stream => writer.stream().await,
            Api::Confluent => writer.confluent().await,
        }
    }
}

impl Writer {
    fn begin(&self, records: usize) -> Call {
        let mut history = self.seat.history.lock();
        let (first, keys) = (history.writes.len(), (self.records * 2 / 3).clamp(1, KEYS));
        let record = |id| {
            let key = (self.seat.gateway * Api::ALL.len() + self.api as usize) * KEYS + id % keys;
            history.writes.push(Write { key, sent: now(), outcome: Outcome::Unknown, settled_by: 0 });
            content::record(id, key)
        };
        Call { first, records: (first..first + records).map(record).collect() }
    }

    fn finish(&self, call: &Call, outcomes: impl IntoIterator<Item = Outcome>) {
        let mut history = self.seat.history.lock();
        let writes = &mut history.writes[call.first..][..call.records.len()];
        writes.iter_mut().zip(outcomes).for_each(|(write, outcome)| write.outcome = outcome);
        if writes.iter().all(|write| matches!(write.outcome, Outcome::Written { .. })) {
            history.succeeded(Caller::Writer(self.api), self.seat.gateway);
        }
    }

    /// Calls again under an idempotency key while that is advised, and believes the last answer.
    async fn with_retries(&self, path: &str, opening: &str, closing: &str) {
        let (call, key, life) = (self.begin(self.records), unique("call"), self.seat.life());
        for _ in 0..3 {
            let request = self.seat.client.request(http::Method::POST, path).header("idempotency-key", &key);
            let request = request.body(format!("{opening}{}{closing}", call.json()));
            let Some(answer) = self.seat.send(Caller::Writer(self.api), request).await else { break };
            if self.seat.life() != life {
                // Another process does not know the key.
                break;
            }
            self.finish(&call, outcomes_of(&answer, self.records));
            if answer.json["retriable"] != true {
                return;
            }
            tokio::time::sleep(PERIOD).await;
            self.finish(&call, repeat(Outcome::Unknown));
        }
        self.finish(&call, repeat(Outcome::Unknown));
    }

    async fn unary(&mut self) {
        let call = self.begin(self.records);
        let request =
            proto::ProduceRequest { topic: self.seat.topic.into(), records: call.grpc(), ..Default::default() };
        match self.stub.produce(request).await {
            Ok(answer) => self.finish(&call, answer.get_ref().results.iter().map(outcome_of_result)),
            Err(status) => {
                self.seat.note(Caller::Writer(self.api), &status);
                self.finish(&call, outcomes_of_status(&status, self.records));
            }
        }
    }

    async fn stream(&mut self) {
        let (messages, outgoing) = mpsc::unbounded_channel();
        let mut calls: VecDeque<_> = (0..PIPELINED).map(|_| self.begin(self.records.div_ceil(PIPELINED))).collect();
        for call in &calls {
            let topic = self.seat.topic.into();
            messages.send(proto::ProduceStreamRequest { topic, records: call.grpc(), ..Default::default() }).unwrap();
        }
        drop(messages);
        let ended: Result<(), Status> = async {
            let mut answers = self.stub.produce_stream(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
            while let Some(answer) = answers.message().await? {
                self.finish(&calls.pop_front().unwrap(), answer.results.iter().map(outcome_of_result));
            }
            Ok(())
        }
        .await;
        ended.unwrap_or_else(|status| self.seat.note(Caller::Writer(self.api), &status));
    }

    /// This format has no way to say that a record is certainly not written.
    async fn confluent(&self) {
        let call = self.begin(self.records);
        let body = json!({"records": Value::from_iter(call.records.iter().map(content::to_confluent))});
        let request = self.seat.client.request(http::Method::POST, &format!("/topics/{}", self.seat.topic));
        let request = request.header("content-type", "application/vnd.kafka.binary.v2+json").body(body.to_string());
        if let Some(answer) = self.seat.send(Caller::Writer(self.api), request).await {
            self.finish(&call, answer.json["offsets"].as_array().into_iter().flatten().map(outcome_of_json));
        }
    }
}

fn outcomes_of(answer: &Response, records: usize) -> Vec<Outcome> {
    match answer.json["results"].as_array() {
        Some(results) => results.iter().map(outcome_of_json).collect(),
        None => vec![failure(answer.json["outcome"] == "not_written"); records],
    }
}

fn outcome_of_json(result: &Value) -> Outcome {
    match result["partition"].as_i64() {
        Some(partition) => Outcome::Written { partition: partition as i32, offset: result["offset"].as_i64() },
        None => failure(result["error"]["outcome"] == "not_written"),
    }
}

fn outcome_of_result(result: &proto::RecordResult) -> Outcome {
    match &result.error {
        None => Outcome::Written { partition: result.partition, offset: result.offset },
        Some(error) => failure(error.outcome() == proto::Outcome::NotWritten),
    }
}

fn outcomes_of_status(status: &Status, records: usize) -> Vec<Outcome> {
    let details = tonic_types::pb::Status::decode(status.details()).unwrap().details;
    let Some(found) = details.iter().find(|any| any.type_url.ends_with("ProduceFailure")) else {
        let outcome = status.get_details_error_info().and_then(|mut info| info.metadata.remove("outcome"));
        return vec![failure(outcome.as_deref() == Some("not_written")); records];
    };
    let bitmaps = proto::ProduceFailure::decode(&*found.value).unwrap();
    let outcome =
        |index: usize| match [&bitmaps.not_written, &bitmaps.unknown].map(|bits| bits[index / 8] >> (index % 8) & 1) {
            [0, 0] => Outcome::Written { partition: -1, offset: None },
            [not_written, _] => failure(not_written == 1),
        };
    (0..records).map(outcome).collect()
}

fn failure(certain: bool) -> Outcome {
    if certain { Outcome::NotWritten } else { Outcome::Unknown }
}
