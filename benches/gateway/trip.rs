//! A record's way from the start of a produce call to a receiver that is waiting for it.

use std::time::{Duration, Instant};

use crate::consume::Receiver;
use crate::contender::{Api, Entrant, Server};
use crate::data;
use crate::produce::requests;
use crate::rows::Row;
use crate::sample::{Latencies, Sample};
use crate::site::Site;
use crate::support::{Topic, unique};
use crate::trial::{Bench, Line, Trial};
use crate::wire::Connection;

/// Long enough for the receiver to be waiting again and for everything to go quiet.
const PAUSE: Duration = Duration::from_millis(3);

pub async fn measure(bench: &Bench, row: &Row, site: &Site) -> Vec<Line> {
    let prepare = async |Entrant { api, variant, .. }| {
        let topic = site.kafka.topic(row.shape.partitions).await;
        let server = site.start(&bench.options, row, variant, "").await;
        let connect = async || Connection::open(&server.endpoint(api), api).await;
        let receiver = Receiver::open(connect().await, api, &unique("bench"), &topic, 1).await;
        let api = if api == Api::Stream { Api::Grpc } else { api };
        Trips { row, api, producer: connect().await, receiver, sent: 0, _server: server, topic }
    };
    bench.compare(row, row.entrants(), prepare).await
}

struct Trips<'a> {
    row: &'a Row,
    /// The producer's.
    api: Api,
    producer: Connection,
    receiver: Receiver,
    sent: usize,
    _server: Server<'a>,
    topic: Topic,
}

impl Trial for Trips<'_> {
    async fn run(&mut self, duration: Duration) -> Sample {
        let (mut latencies, ends) = (Latencies::default(), Instant::now() + duration);
        while Instant::now() < ends {
            let request = requests::postern(self.api, &self.topic, &self.row.shape, self.sent..self.sent + 1);
            let producing = async {
                tokio::time::sleep(PAUSE).await;
                let started = Instant::now();
                self.producer.call(&request).await;
                started
            };
            let receiving = async { (self.receiver.next().await, Instant::now()) };
            let (started, (batch, arrived)) = tokio::join!(producing, receiving);
            assert!(data::numbers(&batch, false).eq([self.sent]), "another record arrived than was sent");
            latencies.record(arrived - started);
            self.sent += 1;
        }
        latencies.sample()
    }
}
