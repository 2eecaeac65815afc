//! The faults, and the order that a seed gives them. A seed fixes the order, the victims and the lengths, but not how
//! the processes interleave.

mod brokers;
mod operator;
mod pods;
mod reassign;
mod records;
mod requests;

use std::time::Duration;

use fastrand::Rng;

pub use brokers::Brokers;
pub use operator::Operator;
pub use pods::{GATEWAYS, Pods, Shared};
pub use records::Records;

use crate::mode::mode;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    Kafka(KafkaFault),
    Pod(PodFault),
    Record(RecordFault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KafkaFault {
    BrokerKilled,
    BrokerFrozen,
    CoordinatorKilled,
    CoordinatorFrozen,
    LeadersMoved,
    TooFewInSync,
    PartitionAdded,
    TopicRecreated,
    UncleanElection,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodFault {
    ConnectionsCut,
    ConnectionsDelayed,
    ConnectionsBlackHoled,
    GatewayStopped,
    GatewayKilled,
    GatewayFrozen,
    CallersVanished,
    PostgresRestarted,
    OneKindAnsweredSlowly,
    OneKindNeverAnswered,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordFault {
    CarelessCaller,
    ScatteredFailures,
    HighlyCompressed,
    BatchCorrupted,
    StateTopicDeleted,
}

const KAFKA_FAULTS: [KafkaFault; 9] = {
    use KafkaFault::*;
    [
        BrokerKilled,
        BrokerFrozen,
        CoordinatorKilled,
        CoordinatorFrozen,
        LeadersMoved,
        TooFewInSync,
        PartitionAdded,
        TopicRecreated,
        UncleanElection,
    ]
};

const POD_FAULTS: [PodFault; 10] = {
    use PodFault::*;
    [
        ConnectionsCut,
        ConnectionsDelayed,
        ConnectionsBlackHoled,
        GatewayStopped,
        GatewayKilled,
        GatewayFrozen,
        CallersVanished,
        PostgresRestarted,
        OneKindAnsweredSlowly,
        OneKindNeverAnswered,
    ]
};

const RECORD_FAULTS: [RecordFault; 5] = {
    use RecordFault::*;
    [CarelessCaller, ScatteredFailures, HighlyCompressed, BatchCorrupted, StateTopicDeleted]
};

impl Fault {
    pub fn all() -> impl Iterator<Item = Self> {
        KAFKA_FAULTS
            .map(Self::Kafka)
            .into_iter()
            .chain(POD_FAULTS.map(Self::Pod))
            .chain(RECORD_FAULTS.map(Self::Record))
    }
}

/// What strikes at one time.
#[derive(Clone, Copy, Default)]
pub struct Step {
    pub kafka: Option<KafkaFault>,
    pub pod: Option<PodFault>,
    pub record: Option<RecordFault>,
}

impl Step {
    pub fn faults(self) -> Vec<Fault> {
        let faults = [self.kafka.map(Fault::Kafka), self.pod.map(Fault::Pod), self.record.map(Fault::Record)];
        faults.into_iter().flatten().collect()
    }
}

/// The steps that it takes for every fault to have struck once.
pub const FIRST_ROUND: usize = POD_FAULTS.len();

/// Rounds of every fault. In two rounds of three, Kafka's strike together with the pods'. Those of records always join in.
pub fn schedule(mut random: Rng) -> impl Iterator<Item = Step> {
    (0..).flat_map(move |round| {
        let apart = if round % 3 == 1 { KAFKA_FAULTS.len() } else { 0 };
        let mut steps = vec![Step::default(); FIRST_ROUND + apart];
        for (step, fault) in steps[apart..].iter_mut().zip(POD_FAULTS) {
            step.pod = Some(fault);
        }
        random.shuffle(&mut steps[apart..]);
        for (step, fault) in steps.iter_mut().zip(KAFKA_FAULTS) {
            step.kafka = Some(fault);
        }
        random.shuffle(&mut steps);
        for (step, fault) in steps.iter_mut().zip(RECORD_FAULTS) {
            step.record = Some(fault);
        }
        random.shuffle(&mut steps);
        steps
    })
}

/// A seeded time within these seconds. At the default settings one in four is five times that, to outlast their timeouts.
fn length(random: &mut Rng, seconds: std::ops::Range<u64>) -> Duration {
    let stretch = if random.u8(..4) == 0 { mode().pick(1, 5) } else { 1 };
    Duration::from_millis(random.u64(seconds.start * 1000..seconds.end * 1000) * stretch)
}

async fn hold(random: &mut Rng, seconds: std::ops::Range<u64>) {
    tokio::time::sleep(length(random, seconds)).await;
}
