//! What Postern costs apart from its work: the time to start, CPU while idle, and memory under strain.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use crate::consume::Receiver;
use crate::contender::{Api, Entrant, Who};
use crate::data::Shape;
use crate::options::Options;
use crate::produce::requests;
use crate::rows::Row;
use crate::sample::{Measure, Meter, Sample};
use crate::site::Site;
use crate::support::{Gateway, Proxy, TIMEOUT, Topic, free_port, unique, within};
use crate::trial::{Bench, Line};
use crate::wire::{Connection, Endpoint, Request, http};

#[derive(Clone, Copy, PartialEq)]
pub enum Situation {
    Start,
    Rest,
    IdleGroup,
    Busy,
    Outage,
    Backlog,
}

impl Situation {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Start => "From starting the process to its first confirmed write",
            Self::Rest => "At rest, after one write",
            Self::IdleGroup => "One group with a waiting receiver and no records",
            Self::Busy => "16 callers produce batches of 100 while a receiver consumes them",
            Self::Outage => "256 callers keep sending batches of 1,000 while the broker is silent",
            Self::Backlog => "A receiver that never acks, then one that does, in front of a backlog",
        }
    }
}

pub async fn measure(bench: &Bench, row: &Row, site: &Site, situation: Situation) -> Vec<Line> {
    let options = &bench.options;
    let (shape, topic) = (row.shape, site.kafka.topic(row.shape.partitions).await);
    if situation == Situation::Backlog {
        println!("\nWriting a backlog of {}.", options.backlog().display().si());
        topic.produce(shape.records(options.backlog().0 as usize / shape.value_bytes)).await;
    }
    let period = Duration::from_secs(options.full_or_quick(5, 2));
    let scene = Scene { options, site, shape, topic, period };
    let mut line = Line::new(Entrant::own(Who::Postern, Api::Rest));
    for _ in 0..if situation == Situation::Start { options.runs() * 3 } else { 1 } {
        let sample = line.attempt(TIMEOUT, scene.play(situation)).await;
        line.samples.extend(sample);
    }
    vec![line]
}

struct Scene<'a> {
    options: &'a Options,
    site: &'a Site,
    shape: Shape,
    topic: Topic,
    /// How long a state is watched.
    period: Duration,
}

impl Scene<'_> {
    async fn play(&self, situation: Situation) -> Sample {
        if situation == Situation::Start {
            return self.start().await;
        }
        let proxy = Proxy::kafka(self.site.kafka.brokers());
        let builder = self.site.postern(self.options, "");
        let gateway = if situation == Situation::Outage { builder.brokers(proxy.address()) } else { builder };
        let gateway = gateway.start().await;
        connect(&gateway).await.call(&self.write(1)).await;
        let mut meter = Meter::start(gateway.process().pid());
        match situation {
            Situation::Start | Situation::Rest => sleep(self.period).await,
            Situation::IdleGroup => {
                let mut receiver = self.receiver(&gateway).await;
                let settled = async {
                    // The ack of the one record, and its commit, are not idleness.
                    sleep(Duration::from_secs(2)).await;
                    meter = Meter::start(gateway.process().pid());
                    sleep(self.period).await;
                };
                tokio::select! { () = settled => {}, _ = receiver.next() => panic!("a record came from nowhere") }
            }
            Situation::Busy => {
                let (receiver, batch) = (self.receiver(&gateway).await, self.write(100));
                let producing = join_all((0..16).map(|_| keep_sending(&gateway, &batch)));
                let _ = timeout(self.period, async { tokio::join!(producing, keep_receiving(receiver, true)) }).await;
                assert!(self.topic.end_offsets().await.iter().sum::<i64>() > 1600, "next to nothing was written");
            }
            Situation::Outage => {
                proxy.black_hole();
                let batch = self.write(1000);
                let _ = timeout(self.period, join_all((0..256).map(|_| keep_sending(&gateway, &batch)))).await;
            }
            Situation::Backlog => {
                for ack in [false, true] {
                    let _ = timeout(self.period, keep_receiving(self.receiver(&gateway).await, ack)).await;
                }
            }
        }
        gateway.process().assert_running();
        meter.stop_without_records()
    }

    /// Calls as an application would that started at the same moment: again and again until a write succeeds.
    async fn start(&self) -> Sample {
        let (address, directory) = (format!("127.0.0.1:{}", free_port()), tempfile::tempdir().unwrap());
        let (builder, request) = (self.site.postern(self.options, "").env("POSTERN_HTTP", &address), self.write(1));
        let started = Instant::now();
        let process = builder.spawn(directory.path());
        loop {
            if let Ok(connection) = http::Connection::open(&Endpoint::plain(&address)).await
                && Connection::Http(connection).try_call(&request).await.is_ok()
            {
                return Sample::from([(Measure::P50, started.elapsed().as_secs_f64() * 1e3)]);
            }
            process.assert_running();
            sleep(Duration::from_millis(1)).await;
        }
    }

    fn write(&self, records: usize) -> Request {
        requests::postern(Api::Rest, &self.topic, &self.shape, 0..records)
    }

    /// A receiver in a new group, which has had its first batch.
    async fn receiver(&self, gateway: &Gateway) -> Receiver {
        let mut receiver = Receiver::open(connect(gateway).await, Api::Rest, &unique("bench"), &self.topic, 1000).await;
        within("the first batch", receiver.next()).await;
        receiver
    }
}

async fn connect(gateway: &Gateway) -> Connection {
    Connection::open(&Endpoint::plain(&gateway.addresses().http), Api::Rest).await
}

/// Refusals are expected here, and may close the connection.
async fn keep_sending(gateway: &Gateway, request: &Request) {
    loop {
        let mut connection = connect(gateway).await;
        while connection.try_call(request).await.is_ok() {}
        sleep(Duration::from_millis(100)).await;
    }
}

async fn keep_receiving(mut receiver: Receiver, ack: bool) {
    loop {
        if !ack {
            receiver.forget();
        }
        receiver.next().await;
    }
}
