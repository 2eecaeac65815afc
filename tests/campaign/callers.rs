//! The applications: on each gateway a writer for every API and a receiver in every group.

mod bank;
mod bursts;
pub mod careless;
mod push;
mod receivers;
mod writers;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::task::JoinSet;
use tonic_types::StatusExt;

pub use bank::SCHEMA;
pub use bursts::Bursts;
pub use push::serve_pushes;
pub use receivers::{Held, work_slowly};

use crate::history::{Api, Caller, Group, History};
use crate::support::{Client, Response};
use crate::{events, outbox, redrives};

pub const ORDERS: &str = "orders";
pub const COPIES: &str = "copies";
pub const DEAD_LETTERS: &str = "dead";
pub const SCRATCH: &str = "scratch";

/// One gateway and one topic, as a caller has them.
#[derive(Clone)]
pub struct Seat {
    pub gateway: usize,
    pub client: Client,
    /// How many of the gateway's processes have ended. It is raised before the next one starts.
    pub life: Arc<AtomicU32>,
    pub topic: &'static str,
    pub history: Arc<Mutex<History>>,
    pub events: events::Shared,
    pub bursts: Bursts,
}

impl Seat {
    pub fn life(&self) -> u32 {
        self.life.load(Ordering::SeqCst)
    }

    /// Posts to a path under `/v1`, and keeps out of the history. Gives the JSON of a 200, or else what went wrong.
    pub async fn call(&self, path: &str, body: &Value) -> Result<Value, String> {
        match self.client.try_post(&format!("/v1/{path}"), body).await {
            Ok(answer) if answer.status == 200 => Ok(answer.json),
            failure => Err(format!("{failure:?}")),
        }
    }

    /// The answer, if there was one. A problem is noted.
    async fn send(&self, caller: Caller, request: reqwest::RequestBuilder) -> Option<Response> {
        let answer = Response::try_of(request).await.ok()?;
        if answer.status != 200 {
            let reason =
                answer.json["reason"].as_str().map_or_else(|| format!("HTTP {}", answer.status), str::to_owned);
            self.history.lock().failed(caller, &reason, &answer.text());
        }
        Some(answer)
    }

    /// The body of a 200.
    async fn post(&self, caller: Caller, path: &str, body: Value) -> Option<Response> {
        let request = self.client.request(http::Method::POST, path).json(&body);
        self.send(caller, request).await.filter(|answer| answer.status == 200)
    }

    /// A status without a reason is the connection's, not the gateway's.
    fn note(&self, caller: Caller, status: &tonic::Status) {
        if let Some(info) = status.get_details_error_info() {
            self.history.lock().failed(caller, &info.reason, status.message());
        }
    }
}

/// The callers of one gateway. Dropping them makes them vanish in the middle of their calls.
pub struct Callers {
    writers: JoinSet<()>,
    receivers: JoinSet<()>,
    writing: Arc<AtomicBool>,
}

impl Callers {
    pub fn start(orders: &Seat, scratch: &Seat, database: &str) -> Self {
        let (mut writers, mut receivers, writing) = (JoinSet::new(), JoinSet::new(), Arc::new(AtomicBool::new(true)));
        for (seat, api) in Api::ALL.map(|api| (orders, api)).into_iter().chain([(scratch, Api::Grpc)]) {
            writers.spawn(writers::write(seat.clone(), api, writing.clone()));
        }
        for (seat, group) in [(orders, Group::Rest), (scratch, Group::Scratch)] {
            receivers.spawn(receivers::over_rest(seat.clone(), group));
        }
        receivers.spawn(receivers::over_grpc(orders.clone()));
        receivers.spawn(receivers::over_a_stream(orders.clone()));
        receivers.spawn(receivers::relay(orders.clone()));
        receivers.spawn(bank::keep_books(orders.clone(), database.to_owned()));
        writers.spawn(outbox::pay(database.to_owned(), writing.clone()));
        let (seat, is_writing) = (orders.clone(), writing.clone());
        writers.spawn(async move {
            while is_writing.load(Ordering::Relaxed) {
                redrives::write(&seat).await;
            }
        });
        let (seat, is_writing) = (orders.clone(), writing.clone());
        writers.spawn(async move {
            while is_writing.load(Ordering::Relaxed) {
                events::trickle(&seat).await;
            }
        });
        receivers.spawn(redrives::receive(orders.clone()));
        receivers.spawn(redrives::redrive(orders.clone()));
        receivers.spawn(events::receive(orders.clone()));
        Self { writers, receivers, writing }
    }

    /// Lets each writer finish its call.
    pub async fn stop_writing(&mut self) {
        self.writing.store(false, Ordering::Relaxed);
        std::mem::take(&mut self.writers).join_all().await;
    }

    /// Returns once none of them runs. One that has panicked fails the run.
    pub async fn vanish(&mut self) {
        for tasks in [&mut self.writers, &mut self.receivers] {
            tasks.abort_all();
            while let Some(ended) = tasks.join_next().await {
                assert!(!ended.is_err_and(|error| error.is_panic()), "a caller panicked");
            }
        }
    }
}
