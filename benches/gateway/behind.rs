//! Many groups that start at once, each far behind: how long the last waits for its first record, and the memory.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use crate::consume::{Receiver, Tally, instance};
use crate::contender::{Api, Entrant, Server, Who};
use crate::rows::Row;
use crate::sample::{Measure, Meter, Sample};
use crate::site::Site;
use crate::support::{TIMEOUT, Topic, unique};
use crate::trial::{Bench, Line};
use crate::wire::Connection;

pub const GROUPS: usize = 100;
const BACKLOG: usize = 100_000;
const LONGEST_RUN: Duration = Duration::from_secs(45);
const BATCH: usize = 1000;

pub async fn measure(bench: &Bench, row: &Row, site: &Site) -> Vec<Line> {
    let topic = site.kafka.topic(row.shape.partitions).await;
    topic.produce_with(&[("compression.type", "lz4")], row.shape.records(BACKLOG)).await;
    // A new cluster creates its topic for commits when a group first asks.
    topic.committed(&unique("bench")).await;
    let mut entrants = row.entrants();
    // The other peers take their groups from their settings.
    let bridges = bench.peers(row).filter(|peer| peer.who == Who::Strimzi);
    entrants.extend(bridges.map(|peer| Entrant::peer(peer, Api::Compat)));
    let mut lines = Vec::new();
    for entrant in entrants {
        let mut line = Line::new(entrant);
        let sample = line.attempt(TIMEOUT, run(bench, row, site, &topic, entrant)).await;
        line.samples.extend(sample);
        lines.push(line);
    }
    lines
}

async fn run(bench: &Bench, row: &Row, site: &Site, topic: &Topic, entrant: Entrant<'_>) -> Sample {
    let server = match entrant.peer {
        Some(peer) => Server::Peer(peer),
        None => site.start(&bench.options, row, entrant.variant, "").await,
    };
    let (api, endpoint) = (entrant.api, server.endpoint(entrant.api));
    let groups: Vec<_> = (0..GROUPS).map(|_| unique("bench")).collect();
    let connections = Connection::open_many(&endpoint, api, GROUPS).await;
    let tally = RefCell::new(Tally::unmetered(row.shape.keys, GROUPS));
    let (meter, started) = (Meter::start(server.pid()), Instant::now());
    // All go on for a while after the last has begun, so that the memory is that of all of them at work.
    let period = Duration::from_secs(bench.options.full_or_quick(3, 1));
    let (begun, longest_wait) = (Cell::new(0), Cell::new(Duration::ZERO));
    let worker = async |(group, connection): (usize, Connection)| {
        let (mut receiver, mut received) = (Receiver::open(connection, api, &groups[group], topic, BATCH).await, 0);
        while received < BACKLOG && (begun.get() < GROUPS || started.elapsed() < longest_wait.get() + period) {
            let batch = receiver.next().await;
            if received == 0 {
                begun.set(begun.get() + 1);
                longest_wait.set(started.elapsed());
            }
            received += tally.borrow_mut().count(group, &batch, false);
        }
        received
    };
    let working = tokio::time::timeout(LONGEST_RUN, join_all(connections.into_iter().enumerate().map(worker)));
    let received = working.await.unwrap_or_else(|_| panic!("{} groups had a record in {LONGEST_RUN:?}", begun.get()));
    let mut sample = meter.stop(received.iter().sum());
    sample.insert(Measure::FirstRecord, longest_wait.get().as_secs_f64());

    if entrant.who == Who::Strimzi {
        join_all(groups.iter().map(|group| instance::delete(&endpoint, group))).await;
    }
    drop(server);
    tally.borrow().check_order();
    for (commits, received) in join_all(groups.iter().map(|group| topic.committed(group))).await.iter().zip(received) {
        assert!(commits.iter().sum::<i64>() <= received as i64, "a commit passed records that were not delivered");
    }
    sample
}
