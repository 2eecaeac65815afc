//! The benchmark's rows: each is some work, the APIs that do it, and Postern's targets.

mod serializers;
mod targeted;
mod untuned;

use bytesize::ByteSize;

use crate::contender::Api;
use crate::data::{Content, Shape};
use crate::footprint::Situation;
use crate::sample::Measure;
use crate::site::Broker;
use crate::target::{Base, Target};
use crate::{consume, outbox, produce, waiting};

pub enum Work {
    Produce(produce::Load),
    Consume(consume::Load),
    /// Consuming in a group in which many other records wait.
    PastWaiting,
    /// A record's way from a produce call to a waiting receiver.
    Trip,
    Outbox(outbox::Load),
    Footprint(Situation),
}

pub struct Row {
    pub name: &'static str,
    pub work: Work,
    pub apis: &'static [Api],
    pub shape: Shape,
    pub broker: Broker,
    pub with_peers: bool,
    pub targets: Vec<Target>,
}

impl Row {
    fn new(name: &'static str, work: Work, apis: &'static [Api]) -> Self {
        let produces = matches!(work, Work::Produce(_));
        let shape = Shape::USUAL;
        let row = Self { name, work, apis, shape, broker: Broker::Near, with_peers: true, targets: Vec::new() };
        row.target(if produces { apis } else { &[] }, Measure::Cpu, 1.35, Base::Floor)
    }

    fn shape(self, shape: Shape) -> Self {
        Self { shape, ..self }
    }

    fn broker(self, broker: Broker) -> Self {
        Self { broker, ..self }
    }

    fn without_peers(self) -> Self {
        Self { with_peers: false, ..self }
    }

    fn target(mut self, apis: &[Api], measure: Measure, bound: f64, base: Base) -> Self {
        self.targets.extend(apis.iter().map(|&api| Target { api, measure, bound, base }));
        self
    }

    /// That each API is ahead of every peer on any protocol, for a producing row that has peers.
    pub fn lead_targets(&self) -> Vec<Target> {
        let measure = match &self.work {
            // Everyone who keeps to the timetable has the same rate.
            Work::Produce(load) if self.with_peers && load.calls_per_second.is_some() => Measure::P50,
            Work::Produce(_) if self.with_peers => Measure::Rate,
            _ => return Vec::new(),
        };
        self.apis.iter().map(|&api| Target { api, measure, bound: 1.0, base: Base::AnyPeer }).collect()
    }

    pub fn describe(&self) -> String {
        let work = match &self.work {
            Work::Produce(load) => load.to_string(),
            Work::Consume(load) => load.to_string(),
            Work::PastWaiting => format!("Consume and ack while {} other records of the group wait", waiting::WAITING),
            Work::Trip => "From a produce call to a waiting receiver, otherwise idle".to_owned(),
            Work::Outbox(load) => load.describe().to_owned(),
            Work::Footprint(situation) => situation.describe().to_owned(),
        };
        let Shape { partitions, keys, value_bytes, content, headers, serializer } = self.shape;
        let content = match content {
            Content::Json => "JSON",
            Content::NonAscii => "non-ASCII JSON",
            Content::Binary => "binary",
        };
        let headers = if headers > 0 { format!(", {headers} headers") } else { String::new() };
        let stored = serializer.map(|format| format!(", stored as {format:?}")).unwrap_or_default();
        let broker = match self.broker {
            Broker::Near => "",
            Broker::Far => ", broker 4 ms away",
            Broker::Tls => ", TLS to the broker",
        };
        let size = ByteSize(value_bytes as u64).display().si();
        format!("{work}. Values: {size} of {content}{stored}{headers}. Keys: {keys}. Partitions: {partitions}{broker}.")
    }
}

/// Unreported work that makes many small requests, since the broker is a JVM too.
pub fn broker_warm_up() -> Row {
    Row::new("", Work::Produce(produce::Load::singles(64)), targeted::CALLS).without_peers()
}

pub fn all() -> Vec<Row> {
    targeted::rows().into_iter().chain(untuned::rows()).chain(serializers::rows()).collect()
}

/// The rows whose names start with one of `prefixes`, or else the prefix that fits no row.
pub fn select(prefixes: &[String]) -> Result<Vec<Row>, &String> {
    if prefixes.is_empty() {
        return Ok(targeted::rows());
    }
    let mut rows = all();
    rows.retain(|row| prefixes.iter().any(|prefix| row.name.starts_with(prefix)));
    prefixes.iter().find(|&prefix| !rows.iter().any(|row| row.name.starts_with(prefix))).map_or(Ok(rows), Err)
}
