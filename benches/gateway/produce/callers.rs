//! One run of producing load.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use tokio::sync::Semaphore;

use super::Load;
use crate::contender::{Api, Server};
use crate::sample::{Latencies, Meter, Sample};
use crate::wire::{Connection, Endpoint, Request};

/// The most messages that a stream keeps unanswered, and the most bytes.
const PIPELINE: usize = 1024;
const PIPELINE_BYTES: usize = 2 << 20;

pub async fn call_each(server: &Server<'_>, api: Api, requests: &[Request]) {
    let connections = Connection::open_many(&server.endpoint(api), api, requests.len()).await;
    let call = async |(mut connection, request): (Connection, &Request)| match api {
        Api::Stream => connection.stream(request).await.next().await,
        _ => connection.call(request).await,
    };
    join_all(connections.into_iter().zip(requests).map(call)).await;
}

/// A connection for each caller, which has made all these requests.
pub async fn used_connections(server: &Server<'_>, api: Api, load: &Load, requests: &[Request]) -> Vec<Connection> {
    let mut connections = Connection::open_many(&server.endpoint(api), api, load.callers).await;
    let call_all = async |connection: &mut Connection| {
        for request in requests {
            connection.call(request).await;
        }
    };
    join_all(connections.iter_mut().map(call_all)).await;
    connections
}

/// The figures, and how many records were confirmed, those before and after the measured time included.
/// Without `kept` connections, the run opens its own.
pub async fn run(
    server: &Server<'_>,
    api: Api,
    keyed: bool,
    kept: Option<&mut Vec<Connection>>,
    requests: &[Request],
    load: &Load,
    duration: Duration,
) -> (Sample, usize) {
    let (endpoint, lead_in) = (server.endpoint(api), duration / 10);
    let connections = match kept {
        Some(connections) => connections,
        None => &mut Connection::open_many(&endpoint, api, if api == Api::Stream { 1 } else { load.callers }).await,
    };
    let run = Run {
        endpoint,
        api,
        keyed,
        requests,
        load,
        pace: load.calls_per_second.map(Pace::start),
        sent: Cell::new(0),
        answered: Cell::new(0),
        latencies: RefCell::default(),
        ends: Instant::now() + lead_in + duration,
    };
    let callers: FuturesUnordered<_> = connections.iter_mut().map(|connection| run.caller(connection)).collect();
    let measuring = async {
        tokio::time::sleep(lead_in).await;
        run.latencies.take();
        let (meter, before) = (Meter::start(server.pid()), run.answered.get());
        tokio::time::sleep_until(run.ends.into()).await;
        while run.answered.get() == before && run.sent.get() > before {
            tokio::time::sleep(duration / 10).await;
        }
        meter.stop((run.answered.get() - before) * load.batch)
    };
    let (mut sample, _) = tokio::join!(measuring, callers.count());
    // Calls that were still waiting at the end count too, or a stall there would be hidden.
    sample.extend(run.latencies.take().sample());
    (sample, run.answered.get() * load.batch)
}

struct Run<'a> {
    endpoint: Endpoint,
    api: Api,
    keyed: bool,
    requests: &'a [Request],
    load: &'a Load,
    pace: Option<Pace>,
    sent: Cell<usize>,
    answered: Cell<usize>,
    latencies: RefCell<Latencies>,
    ends: Instant,
}

impl Run<'_> {
    async fn caller(&self, connection: &mut Connection) {
        if self.api == Api::Stream {
            return self.pipeline(connection).await;
        }
        loop {
            let due = match &self.pace {
                Some(pace) => pace.next().await,
                None => Instant::now(),
            };
            if due >= self.ends {
                if let Some(pace) = &self.pace {
                    pace.release_everyone();
                }
                return;
            }
            if self.load.reconnect {
                *connection = Connection::open(&self.endpoint, self.api).await;
            }
            connection.call(&self.next_request()).await;
            self.count_answer(due.elapsed());
        }
    }

    /// Answers come in order, and each makes room for another message.
    async fn pipeline(&self, connection: &mut Connection) {
        let mut unanswered = VecDeque::from([Instant::now()]);
        let mut stream = connection.stream(&self.next_request()).await;
        let Request::Grpc(typical) = &self.requests[0] else { unreachable!() };
        let depth = PIPELINE.min(PIPELINE_BYTES / typical.framed.len());
        while !unanswered.is_empty() {
            let mut answer = Some(stream.next().await);
            let now = Instant::now();
            while answer.is_some() {
                self.count_answer(now - unanswered.pop_front().unwrap());
                answer = stream.next_buffered();
            }
            let mut messages = Vec::new();
            while now < self.ends && unanswered.len() < depth {
                let Request::Grpc(request) = &*self.next_request() else { unreachable!() };
                messages.extend_from_slice(&request.framed);
                unanswered.push_back(now);
            }
            if !messages.is_empty() {
                stream.send(messages.into());
            }
        }
    }

    fn next_request(&self) -> Cow<'_, Request> {
        let request = &self.requests[self.sent.replace(self.sent.get() + 1) % self.requests.len()];
        if self.keyed { Cow::Owned(request.with_new_key()) } else { Cow::Borrowed(request) }
    }

    fn count_answer(&self, latency: Duration) {
        self.answered.set(self.answered.get() + 1);
        self.latencies.borrow_mut().record(latency);
    }
}

/// A fixed timetable of calls. Latency counts from when a call was due, even if every caller was busy then.
struct Pace {
    started: Instant,
    interval: Duration,
    due: Arc<Semaphore>,
    taken: Cell<u32>,
}

impl Pace {
    fn start(calls_per_second: u32) -> Self {
        let (started, interval) = (Instant::now(), Duration::from_secs(1) / calls_per_second);
        let due = Arc::new(Semaphore::new(0));
        let ticks = Arc::downgrade(&due);
        // A thread, since the runtime's timers are a whole millisecond coarse.
        std::thread::spawn(move || {
            for call in 0.. {
                std::thread::sleep((started + interval * call).saturating_duration_since(Instant::now()));
                let Some(due) = ticks.upgrade() else { return };
                due.add_permits(1);
            }
        });
        Self { started, interval, due, taken: Cell::new(0) }
    }

    async fn next(&self) -> Instant {
        if let Ok(permit) = self.due.acquire().await {
            permit.forget();
        }
        self.started + self.interval * self.taken.replace(self.taken.get() + 1)
    }

    fn release_everyone(&self) {
        self.due.close();
    }
}
