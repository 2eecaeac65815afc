//! What the callers did and were told. It is written down as it happens, and judged afterwards.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{SystemTime, UNIX_EPOCH};

use crate::content::Found;
use crate::faults::Fault;

/// Microseconds by the wall clock, which the brokers' timestamps share.
pub type Time = u64;

pub fn now() -> Time {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as Time
}

/// A way to write. Each gateway has a writer for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Api {
    Rest,
    Grpc,
    Stream,
    Transaction,
    Confluent,
}

impl Api {
    pub const ALL: [Self; 5] = [Self::Rest, Self::Grpc, Self::Stream, Self::Transaction, Self::Confluent];
}

/// A way to consume. Each is a consumer group with a receiver on every gateway.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Group {
    Rest,
    Grpc,
    Stream,
    Push,
    /// Copies each record to another topic, in the transaction that acks it.
    Relay,
    /// Books each record in PostgreSQL, where its offsets are.
    Bank,
    /// Alone on the topic that is deleted.
    Scratch,
}

impl Group {
    pub const OF_ORDERS: [Self; 6] = [Self::Rest, Self::Grpc, Self::Stream, Self::Push, Self::Relay, Self::Bank];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether an ack is stored by the time that it is accepted.
    pub fn confirms(self) -> bool {
        matches!(self, Self::Rest | Self::Stream | Self::Relay)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Caller {
    Writer(Api),
    Receiver(Group),
    Careless,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Written {
        partition: i32,
        offset: Option<i64>,
    },
    NotWritten,
    /// Also a call that was never answered.
    Unknown,
}

/// One record. Its id is its place in the history.
#[derive(Clone, Debug)]
pub struct Write {
    pub key: usize,
    pub sent: Time,
    pub outcome: Outcome,
    /// A bit for each group that has sent an ack or a reject for it.
    pub settled_by: u8,
}

/// One record of one batch.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub group: Group,
    pub record: Found,
    pub gateway: usize,
    /// How many of the gateway's processes had ended by `received`.
    pub life: u32,
    /// The place in the history of the batch's first record.
    pub batch: usize,
    /// The gateway gave the record out between these two.
    pub asked: Time,
    pub received: Time,
    pub ack: Option<Ack>,
    /// When its receiver set out to give it back.
    pub released: Option<Time>,
}

/// An ack or a reject.
#[derive(Clone, Copy, Debug)]
pub struct Ack {
    pub sent: Time,
    /// How many of the gateway's processes had ended by `sent`.
    pub life: u32,
    /// When the gateway answered that an ack was not stale.
    pub accepted: Option<Time>,
}

#[derive(Default)]
pub struct History {
    pub writes: Vec<Write>,
    pub deliveries: Vec<Delivery>,
    /// Each call that wrote or settled something, and its gateway, in order of time.
    pub successes: Vec<(Time, Caller, usize)>,
    /// How often each reason was given, and its first detail.
    pub failures: BTreeMap<(Caller, String), (usize, String)>,
    pub faults: Vec<(Fault, Range<Time>)>,
    /// The orderly stops during which a gateway warned of nothing.
    pub drains: Vec<(usize, Range<Time>)>,
    /// What had not recovered from the last faults.
    pub stopped: Option<String>,
}

impl History {
    pub fn succeeded(&mut self, caller: Caller, gateway: usize) {
        self.successes.push((now(), caller, gateway));
    }

    pub fn failed(&mut self, caller: Caller, reason: &str, detail: &str) {
        self.failures.entry((caller, reason.to_owned())).or_insert_with(|| (0, detail.to_owned())).0 += 1;
    }

    pub fn has_succeeded(&self, caller: Caller, gateway: Option<usize>, since: Time) -> bool {
        let mut recent = self.successes.iter().rev().take_while(|(time, ..)| *time > since);
        recent.any(|&(_, by, on)| by == caller && gateway.is_none_or(|gateway| gateway == on))
    }

    /// The first record that was sent in that time and written, and that the group has not settled.
    pub fn first_unsettled(&self, group: Group, sent: Range<Time>) -> Option<&Write> {
        let [first, end] = [sent.start, sent.end].map(|time| self.writes.partition_point(|write| write.sent < time));
        let written = |write: &&Write| matches!(write.outcome, Outcome::Written { .. });
        self.writes[first..end].iter().filter(written).find(|write| write.settled_by & 1 << group as u8 == 0)
    }
}
