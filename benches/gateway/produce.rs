//! Producing rows: who takes part, and the check that what they confirmed is in the topic.

mod callers;
pub mod requests;
mod topics;

use std::fmt;
use std::time::Duration;

use crate::contender::{Api, Entrant, Server, Variant, Who};
use crate::floor;
use crate::rows::{Row, Work};
use crate::sample::Sample;
use crate::site::Site;
use crate::trial::{Bench, Line, Trial};
use crate::wire::{Connection, Request};
use topics::{Topics, Written};

/// A gateway's first keys each fault in a page of its index, which at 1 GiB has 32,768. That is over within seconds of
/// a start, but would be most of a short run.
const EARLIER_KEYS: usize = 120_000;

#[derive(Clone, Copy)]
pub struct Load {
    pub callers: usize,
    /// Records in a call.
    pub batch: usize,
    /// Calls are due at this fixed rate; without it, each caller calls again as soon as it is answered.
    pub calls_per_second: Option<u32>,
    /// Each call opens a connection.
    pub reconnect: bool,
}

impl Load {
    pub const BATCHES: Self = Self { batch: 100, ..Self::singles(16) };

    pub const fn singles(callers: usize) -> Self {
        Self { callers, batch: 1, calls_per_second: None, reconnect: false }
    }
}

impl fmt::Display for Load {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Produce, callers × records a call: {} × {}", self.callers, self.batch)?;
        if let Some(rate) = self.calls_per_second {
            write!(formatter, ", at {rate} calls/s")?;
        }
        formatter.write_str(if self.reconnect { ", a new connection each" } else { "" })
    }
}

pub async fn measure(bench: &Bench, row: &Row, site: &Site, load: &Load) -> Vec<Line> {
    let mut entrants = row.entrants();
    entrants.extend((row.with_floor && !bench.options.no_floor).then(|| Entrant::own(Who::Floor, Api::Rest)));
    // Pixy takes one record a call.
    for peer in bench.peers(row).filter(|peer| peer.who != Who::Pixy || load.batch == 1) {
        entrants.push(Entrant::peer(peer, Api::Rest));
        if peer.grpc.is_some() && row.apis.contains(&Api::Grpc) {
            entrants.push(Entrant::peer(peer, Api::Grpc));
        }
    }
    let topics = Topics::create(&site.kafka, row.shape).await;
    let prepare = async |entrant| Producing::prepare(bench, row, site, load, &topics, entrant).await;
    bench.compare(row, entrants, prepare).await
}

/// Unreported work that makes many small requests and some large ones, since a broker is a JVM too.
pub async fn warm_brokers(bench: &Bench, site: &Site) {
    for (load, seconds) in [(Load::singles(64), 4), (Load::BATCHES, 2)] {
        let row = Row::new("", Work::Produce(load), &[Api::Rest]);
        let topics = Topics::create(&site.kafka, row.shape).await;
        let mut producing = Producing::prepare(bench, &row, site, &load, &topics, row.entrants()[0]).await;
        producing.run(Duration::from_secs(seconds)).await;
    }
}

struct Producing<'a> {
    load: &'a Load,
    entrant: Entrant<'a>,
    server: Server<'a>,
    /// Strimzi starts a Kafka producer for each connection, which would be much of a short run.
    kept: Option<Vec<Connection>>,
    requests: Vec<Request>,
    topics: &'a Topics,
    last_run: Written,
}

impl<'a> Producing<'a> {
    async fn prepare(
        bench: &Bench,
        row: &Row,
        site: &Site,
        load: &'a Load,
        topics: &'a Topics,
        entrant: Entrant<'a>,
    ) -> Self {
        let server = match (entrant.peer, entrant.who) {
            (Some(peer), _) => Server::Peer(peer),
            (_, Who::Floor) => floor::start(site, &topics.all).await,
            _ => site.start(&bench.options, row, entrant.variant, "").await,
        };
        let requests = requests::all(entrant, &topics.all, &row.shape, load.batch);
        // The first write to a topic may wait for metadata or a producer id, for longer than a short run lasts.
        let first = &requests[..topics.all.len()];
        let writing = async {
            if entrant.who == Who::Strimzi {
                let kept = callers::used_connections(&server, entrant.api, load, first).await;
                return (Some(kept), load.callers * first.len() * load.batch);
            }
            callers::call_each(&server, entrant.api, first).await;
            (None, first.len() * load.batch)
        };
        let (kept, last_run) = topics.witness(writing).await;
        if entrant.variant == Variant::Keyed {
            use_keys(&server, topics, row, bench.options.full_or_quick(EARLIER_KEYS, EARLIER_KEYS / 10)).await;
        }
        Self { load, entrant, server, kept, requests, topics, last_run }
    }
}

/// Makes at least `count` keyed calls, in the quickest way.
async fn use_keys(server: &Server<'_>, topics: &Topics, row: &Row, count: usize) {
    let requests = requests::all(Entrant::own(Who::Postern, Api::Stream), &topics.all, &row.shape, 1);
    let (load, mut made) = (Load::singles(1), 0);
    while made < count {
        made += callers::run(server, Api::Stream, true, None, &requests, &load, Duration::from_millis(200)).await.1;
    }
}

impl Trial for Producing<'_> {
    async fn run(&mut self, duration: Duration) -> Sample {
        let (api, keyed) = (self.entrant.api, self.entrant.variant == Variant::Keyed);
        let calling = callers::run(&self.server, api, keyed, self.kept.as_mut(), &self.requests, self.load, duration);
        let (sample, written) = self.topics.witness(calling).await;
        self.last_run = written;
        sample
    }

    async fn verify(&mut self) {
        self.topics.check(std::mem::take(&mut self.last_run)).await;
    }
}
