//! Each feature through each API that has it, on small and on large records. They have no targets: a feature's cost is
//! the difference from the `feature-plain` rows.

use std::time::Duration;

use super::targeted::{CALLS, CALLS_AND_STREAM, RECEIVING};
use super::{Row, Work};
use crate::consume::{self, Feature};
use crate::contender::Api::{self, Compat, EventPush, Events, Grpc, Push, Raw, RawPush, Rest, Stream, V3, V3Stream};
use crate::data::Shape;
use crate::site::Broker;
use crate::{outbox, produce};

struct Size {
    name: &'static str,
    value_bytes: usize,
    /// Records in a produce call.
    call: usize,
    /// Records in a delivered batch.
    batch: usize,
    backlog: usize,
}

const SIZES: [Size; 2] = [
    Size { name: "100b", value_bytes: 100, call: 100, batch: 1000, backlog: 400_000 },
    Size { name: "10kb", value_bytes: 10_000, call: 10, batch: 100, backlog: 12_000 },
];

pub fn rows() -> Vec<Row> {
    let interval = Duration::from_micros(500);
    let steady = consume::Load { feature: Feature::Delay { interval }, ..consume::Load::batches(1000, 2000) };
    let mut rows: Vec<_> = SIZES.iter().flat_map(Size::rows).collect();
    rows.push(Row::new("feature-delay-steady", Work::Consume(steady), RECEIVING));
    // `outbox-backlog` has many small rows.
    for (name, count, value_bytes) in [("few", 1000, 100), ("10kb", 10_000, 10_000)] {
        let row = Row::new(format!("feature-outbox-{name}"), Work::Outbox(outbox::Load::Backlog(count)), &[Api::None]);
        rows.push(row.shape(Shape { value_bytes, ..Shape::USUAL }));
    }
    rows.into_iter().map(Row::alone).collect()
}

impl Size {
    fn rows(&self) -> Vec<Row> {
        let shape = Shape { value_bytes: self.value_bytes, ..Shape::USUAL };
        let row = |name: &str, work, apis| Row::new(format!("feature-{name}-{}", self.name), work, apis).shape(shape);
        let singles = Work::Produce(produce::Load::singles(64));
        let producing = Work::Produce(produce::Load { batch: self.call, ..produce::Load::BATCHES });
        let receiving = consume::Load::batches(self.batch, self.backlog);
        let consuming = Work::Consume(receiving);
        let with = |feature, backlog| Work::Consume(consume::Load { feature, backlog, ..receiving });
        let pushing = Work::Consume(consume::Load::singles(16, self.backlog.min(60_000)));
        let event = Shape { event: true, ..shape };

        let mut rows = vec![
            row("plain-single", singles, &[Rest, Grpc, Stream, Raw, Events, Compat, V3]),
            row("plain-produce", producing, &[Rest, Grpc, Stream, Events, Compat, V3, V3Stream]),
            row("plain-consume", consuming, RECEIVING),
            row("push-formats", pushing, &[Push, RawPush, EventPush]),
            row("push-events", pushing, &[EventPush]).shape(event),
            row("push-event-batches", consuming, &[EventPush]).shape(event),
            row("read", Work::Read(self.backlog * 2), CALLS),
            row("filter", with(Feature::Filter, self.backlog * 2), RECEIVING),
            row("redrive", with(Feature::Redrive, self.batch * 20), RECEIVING),
            row("delay-produce", producing, CALLS).shape(Shape { delayed: true, ..shape }),
            row("delay-consume", with(Feature::Delay { interval: Duration::ZERO }, self.batch * 80), RECEIVING),
            row("tls-broker-produce", producing, CALLS).broker(Broker::Tls),
            row("tls-broker-consume", consuming, CALLS).broker(Broker::Tls),
        ];
        let listeners = [
            row("tls-listener-single", singles, CALLS),
            row("tls-listener-produce", producing, CALLS),
            row("tls-listener-consume", consuming, CALLS_AND_STREAM),
        ];
        rows.extend(listeners.map(|row| Row { listener_tls: true, ..row }));
        // A codec works below the APIs, so one of them stands for all. The plain rows write lz4, and read no codec.
        let codecs = [
            ("produce", producing, ["none", "gzip", "snappy", "zstd"]),
            ("consume", consuming, ["lz4", "gzip", "snappy", "zstd"]),
        ];
        for (name, work, codecs) in codecs {
            let coded = |codec| Row { codec: Some(codec), ..row(&format!("codec-{codec}-{name}"), work, &[Rest]) };
            rows.extend(codecs.map(coded));
        }
        rows
    }
}
