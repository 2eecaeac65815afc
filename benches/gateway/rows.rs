//! The benchmark's rows: each is some work, the APIs that do it, and Postern's targets.

mod features;
mod serializers;
mod targeted;
mod threads;
mod untuned;

use bytesize::ByteSize;

use crate::contender::{Api, Entrant, Variant, Who};
use crate::data::{Content, Shape};
use crate::footprint::Situation;
use crate::sample::Measure;
use crate::site::Broker;
use crate::target::{Base, Target};
use crate::{behind, consume, outbox, produce, waiting};

#[derive(Clone, Copy)]
pub enum Work {
    Produce(produce::Load),
    Consume(consume::Load),
    /// Consuming in a group in which many other records wait.
    PastWaiting,
    /// A record's way from a produce call to a waiting receiver.
    Trip,
    /// Many groups that start at once, each far behind.
    Behind,
    /// Reading so many records without a group.
    Read(usize),
    Outbox(outbox::Load),
    Footprint(Situation),
}

pub struct Row {
    pub name: String,
    pub work: Work,
    pub apis: &'static [Api],
    /// Each takes part through each API.
    pub variants: Vec<Variant>,
    pub shape: Shape,
    pub broker: Broker,
    /// What Postern writes with, or what a backlog is written with.
    pub codec: Option<&'static str>,
    pub listener_tls: bool,
    pub with_peers: bool,
    pub with_floor: bool,
    pub targets: Vec<Target>,
}

impl Row {
    pub fn new(name: impl Into<String>, work: Work, apis: &'static [Api]) -> Self {
        let produces = matches!(work, Work::Produce(_));
        let row = Self {
            name: name.into(),
            work,
            apis,
            variants: vec![Variant::Plain],
            shape: Shape::USUAL,
            broker: Broker::Near,
            codec: None,
            listener_tls: false,
            with_peers: true,
            with_floor: produces,
            targets: Vec::new(),
        };
        row.target(if produces { apis } else { &[] }, Measure::Cpu, 1.5, Base::Floor)
    }

    /// Postern's lines.
    pub fn entrants(&self) -> Vec<Entrant<'static>> {
        let through =
            |&api| self.variants.iter().map(move |&variant| Entrant { variant, ..Entrant::own(Who::Postern, api) });
        self.apis.iter().flat_map(through).collect()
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

    /// For work that neither the floor nor the peers do.
    fn alone(self) -> Self {
        Self { with_floor: false, targets: Vec::new(), ..self.without_peers() }
    }

    /// Adds a line with idempotency keys for each API.
    fn also_keyed(mut self) -> Self {
        self.variants.push(Variant::Keyed);
        let apis = self.apis;
        self.target(apis, Measure::Rate, 0.85, Base::Unkeyed)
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
            Work::Behind => format!("{} new groups consume and ack a backlog at once", behind::GROUPS),
            Work::Read(records) => format!("Read {records} records without a group"),
            Work::Outbox(load) => load.describe(),
            Work::Footprint(situation) => situation.describe().to_owned(),
        };
        let Shape { topics, partitions, keys, value_bytes, content, headers, event, delayed, serializer } = self.shape;
        let content = match content {
            Content::Json => "JSON",
            Content::NonAscii => "non-ASCII JSON",
            Content::Binary => "binary",
        };
        let notes = [
            serializer.map(|format| format!(", stored as {format:?}")),
            (headers > 0).then(|| format!(", {headers} headers")),
            event.then(|| ", as CloudEvents".to_owned()),
            delayed.then(|| ", delayed".to_owned()),
            self.codec.map(|codec| format!(", codec {codec}")),
        ];
        let notes: String = notes.into_iter().flatten().collect();
        let topics = if topics > 1 { format!(" in each of {topics} topics") } else { String::new() };
        let way = match self.broker {
            Broker::Near if self.listener_tls => ", TLS on the listeners",
            Broker::Near => "",
            Broker::Far => ", broker 4 ms away",
            Broker::Tls => ", TLS to the broker",
            Broker::Three => ", three brokers with three replicas",
        };
        let size = ByteSize(value_bytes as u64).display().si();
        format!("{work}. Values: {size} of {content}{notes}. Keys: {keys}. Partitions: {partitions}{topics}{way}.")
    }
}

pub fn all() -> Vec<Row> {
    let sets = [targeted::rows(), threads::rows(), serializers::rows(), features::rows(), untuned::rows()];
    sets.into_iter().flatten().collect()
}

/// The rows whose names start with one of `prefixes` and none of `skipped`, or else the prefix that fits no row.
pub fn select<'a>(prefixes: &'a [String], skipped: &'a [String]) -> Result<Vec<Row>, &'a String> {
    let mut rows = all();
    if let Some(unknown) = prefixes.iter().chain(skipped).find(|&it| !rows.iter().any(|row| row.name.starts_with(it))) {
        return Err(unknown);
    }
    let among = |row: &Row, prefixes: &[String]| prefixes.iter().any(|prefix| row.name.starts_with(prefix));
    rows.retain(|row| among(row, prefixes));
    if prefixes.is_empty() {
        rows = targeted::rows();
    }
    rows.retain(|row| !among(row, skipped));
    // Rows that share brokers of their own go together, so that those start once.
    rows.sort_by_key(|row| (row.broker == Broker::Three, row.broker == Broker::Tls));
    Ok(rows)
}
