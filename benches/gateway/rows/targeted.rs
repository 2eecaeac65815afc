//! The rows that Postern's targets are set on.

use std::time::Duration;

use super::{Row, Work};
use crate::contender::Api::{self, Compat, Grpc, Push, Rest, Stream};
use crate::data::Shape;
use crate::footprint::Situation;
use crate::sample::Measure::{Cpu, FirstRecord, Load, Memory, OfUsualRate, P50, P99, Rate};
use crate::site::Broker;
use crate::target::Base::{Absolute, AnyPeer, Peer};
use crate::{consume, outbox, produce};

pub const CALLS: &[Api] = &[Rest, Grpc];
pub const CALLS_AND_STREAM: &[Api] = &[Rest, Grpc, Stream];
/// Every API that delivers a group's records.
pub const RECEIVING: &[Api] = &[Rest, Grpc, Stream, Compat, Push];
const KILOBYTE: Shape = Shape { value_bytes: 1000, ..Shape::USUAL };

pub fn rows() -> Vec<Row> {
    producing().into_iter().chain(consuming()).chain(outboxes()).chain(footprints()).chain(three_brokers()).collect()
}

fn producing() -> Vec<Row> {
    let row = |name, load, apis| Row::new(name, Work::Produce(load), apis);
    let singles = produce::Load::singles;
    let partitions = |partitions| Shape { partitions, ..Shape::USUAL };
    let batched = |name, rest_rate, grpc_rate| {
        row(name, produce::Load::BATCHES, CALLS).target(&[Rest], Rate, rest_rate, Peer).target(
            &[Grpc],
            Rate,
            grpc_rate,
            Peer,
        )
    };
    let cheap_batches = |row: Row| row.target(&[Rest], Cpu, 1.0 / 5.0, Peer).target(&[Grpc], Cpu, 1.0 / 3.0, Peer);
    let single = |name, apis| {
        row(name, singles(64), apis)
            .target(&[Rest], Rate, 2.0, Peer)
            .target(&[Rest], Cpu, 0.4, Peer)
            .target(&[Grpc], Rate, 1.5, Peer)
            .target(&[Grpc], Cpu, 0.6, Peer)
    };
    let sooner = |row: Row, p50| row.target(CALLS, P50, p50, Peer).target(CALLS, P99, 1.0, Peer);
    let cheaper = |row: Row| row.target(&[Rest], Cpu, 1.0, Peer);
    let far_batches = |name| {
        row(name, produce::Load::BATCHES, CALLS)
            .broker(Broker::Far)
            .target(CALLS, P50, 1.0, AnyPeer)
            .target(CALLS, Cpu, 0.5, AnyPeer)
    };
    let many_topics = |name, load| {
        row(name, load, CALLS).shape(Shape { topics: 100, ..Shape::USUAL }).target(CALLS, Rate, 2.0, AnyPeer)
    };
    vec![
        cheap_batches(batched("produce-batch-100b", 7.0, 5.0)).target(CALLS, Cpu, 3.0, Absolute).also_keyed(),
        cheap_batches(batched("produce-batch-1kb", 3.0, 2.0)).shape(KILOBYTE),
        sooner(single("produce-single", CALLS_AND_STREAM), 1.0).target(&[Stream], Rate, 5.0, AnyPeer).also_keyed(),
        sooner(row("produce-lone", singles(1), CALLS), 0.75).target(CALLS, Cpu, 0.5, Peer),
        sooner(row("produce-paced", produce::Load { calls_per_second: Some(2000), ..singles(64) }, CALLS), 1.0),
        cheaper(row("produce-100kb", singles(8), &[Rest]).shape(Shape { value_bytes: 100_000, ..Shape::USUAL })),
        cheaper(row("produce-reconnect", produce::Load { reconnect: true, ..singles(16) }, &[Rest])),
        row("produce-compat", produce::Load::BATCHES, &[Rest, Compat]).target(&[Compat], Rate, 3.0, AnyPeer).target(
            &[Compat],
            Cpu,
            1.0 / 5.0,
            AnyPeer,
        ),
        row("produce-far-single", singles(64), CALLS).broker(Broker::Far).target(CALLS, Rate, 1.7, AnyPeer),
        far_batches("produce-far-12").target(CALLS, Rate, 2.7, AnyPeer),
        far_batches("produce-far-48").shape(partitions(48)),
        far_batches("produce-far-100").shape(partitions(100)).target(CALLS, Rate, 2.7, AnyPeer),
        single("produce-100-partitions-single", CALLS).shape(partitions(100)),
        batched("produce-100-partitions-batch", 6.0, 4.0).shape(partitions(100)),
        // Last, since the broker is busy for a while with deleting their topics.
        many_topics("produce-100-topics-single", singles(64)),
        many_topics("produce-100-topics-batch", produce::Load::BATCHES),
        batched("produce-1000-partitions-batch", 2.5, 2.0).shape(partitions(1000)),
    ]
}

fn consuming() -> Vec<Row> {
    let row = |name, load, apis| Row::new(name, Work::Consume(load), apis);
    let batched = |name, backlog| {
        row(name, consume::Load::batches(1000, backlog), RECEIVING)
            .target(RECEIVING, Rate, 4.0, AnyPeer)
            .target(RECEIVING, Cpu, 0.3, AnyPeer)
    };
    let singles = consume::Load::singles;
    let slow = consume::Load { handler: Duration::from_millis(10), ..singles(256, 60_000) };
    let transacting = |workers, backlog| consume::Load { batch: 10, transact: true, ..singles(workers, backlog) };
    vec![
        batched("consume-batch-100b", 3_000_000).target(CALLS_AND_STREAM, Cpu, 2.0, Absolute),
        batched("consume-batch-1kb", 600_000).shape(KILOBYTE),
        row("consume-push", singles(16, 200_000), &[Push]).target(&[Push], Rate, 2.0, Peer).target(
            &[Push],
            Cpu,
            1.0 / 3.0,
            Peer,
        ),
        row("consume-slow-handler", slow, &[Rest, Stream, Push]).shape(Shape { partitions: 3, ..Shape::USUAL }).target(
            &[Rest, Stream, Push],
            Rate,
            20_000.0,
            Absolute,
        ),
        Row::new("consume-past-waiting", Work::PastWaiting, &[Rest]).target(&[Rest], OfUsualRate, 0.8, Absolute),
        row("transact-shared", transacting(64, 200_000), CALLS)
            .without_peers()
            .target(CALLS, Rate, 100_000.0, Absolute),
        row("transact-lone", transacting(1, 20_000), CALLS).without_peers().target(CALLS, P50, 15.0, Absolute),
        Row::new("trip", Work::Trip, CALLS_AND_STREAM).target(CALLS_AND_STREAM, P50, 1.5, Absolute).target(
            CALLS_AND_STREAM,
            P99,
            5.0,
            Absolute,
        ),
    ]
}

fn three_brokers() -> [Row; 3] {
    let producing = |name, load| Row::new(name, Work::Produce(load), CALLS).target(CALLS, Rate, 2.0, AnyPeer);
    const RECEIVERS: &[Api] = &[Rest, Stream];
    let behind = Row::new("three-brokers-100-groups", Work::Behind, RECEIVERS).shape(KILOBYTE);
    [
        producing("three-brokers-single", produce::Load::singles(64)),
        producing("three-brokers-batch", produce::Load::BATCHES),
        behind.target(RECEIVERS, Memory, 192.0, Absolute).target(RECEIVERS, FirstRecord, 5.0, Absolute),
    ]
    .map(|row| row.broker(Broker::Three))
}

fn outboxes() -> Vec<Row> {
    const NO_API: &[Api] = &[Api::None];
    let row = |name, load| Row::new(name, Work::Outbox(load), NO_API).without_peers();
    vec![
        row("outbox-backlog", outbox::Load::Backlog(200_000)).target(NO_API, Rate, 20_000.0, Absolute),
        row("outbox-idle", outbox::Load::Idle).target(NO_API, P99, 50.0, Absolute),
    ]
}

fn footprints() -> Vec<Row> {
    let row = |name, situation, measure, bound| {
        Row::new(name, Work::Footprint(situation), &[Rest]).target(&[Rest], measure, bound, Absolute)
    };
    vec![
        row("start", Situation::Start, P50, 100.0),
        row("idle-group", Situation::IdleGroup, Load, 0.5),
        row("memory-rest", Situation::Rest, Memory, 15.0),
        row("memory-partitions", Situation::Busy, Memory, 128.0).shape(Shape { partitions: 1000, ..KILOBYTE }),
        row("memory-outage", Situation::Outage, Memory, 128.0).shape(KILOBYTE),
        row("memory-backlog", Situation::Backlog, Memory, 128.0).shape(KILOBYTE),
    ]
}
