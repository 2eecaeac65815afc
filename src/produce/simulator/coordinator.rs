//! One transactional id at its coordinator, after Kafka's `TransactionCoordinator`.

use std::collections::BTreeSet;
use std::time::Instant;

use super::scenario::{Kafka, Scenario};
use crate::kafka::Code;
use crate::kafka::batch::Producer;
use crate::simulation::Run;

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Empty,
    Ongoing { until: Instant },
    Prepare { commit: bool, markers_at: Instant },
    Complete { commit: bool },
}

pub struct Coordinator {
    scenario: Scenario,
    state: State,
    producer: Producer,
    /// Whose commit under KIP-890 led to `producer`.
    previous: Option<Producer>,
    /// By the index of their logs.
    partitions: BTreeSet<usize>,
}

impl Coordinator {
    pub fn new(scenario: Scenario) -> Self {
        let producer = Producer { id: 0, epoch: scenario.first_epoch };
        Self { scenario, state: State::Empty, producer, previous: None, partitions: BTreeSet::new() }
    }

    pub fn initialise(&mut self, run: &mut Run) -> Result<Producer, Code> {
        match self.state {
            State::Prepare { .. } => Err(Code::ConcurrentTransactions),
            State::Ongoing { .. } => {
                self.fence(run);
                Err(Code::ConcurrentTransactions)
            }
            State::Empty | State::Complete { .. } => {
                (self.producer.epoch, self.state) = (self.producer.epoch.saturating_add(1), State::Empty);
                self.replace_exhausted(run);
                Ok(self.producer)
            }
        }
    }

    /// The last epoch is kept for markers.
    fn replace_exhausted(&mut self, run: &mut Run) {
        if self.producer.epoch == i16::MAX {
            run.reach("epochs exhausted");
            self.producer = Producer { id: self.producer.id + 1, epoch: self.scenario.first_epoch };
        }
    }

    fn fence(&mut self, run: &mut Run) {
        self.producer.epoch += 1;
        self.state = State::Prepare { commit: false, markers_at: run.after(0..20) };
    }

    pub fn check_markers(&self) -> Result<(), Code> {
        match self.state {
            State::Prepare { commit: true, .. } => Err(Code::ConcurrentTransactions),
            _ => Ok(()),
        }
    }

    pub fn add(&mut self, producer: Producer, partitions: &[usize], now: Instant) -> Result<(), Code> {
        match self.state {
            State::Prepare { .. } => return Err(Code::ConcurrentTransactions),
            _ if producer != self.producer => return Err(Code::InvalidProducerEpoch),
            State::Ongoing { .. } => {}
            _ => self.state = State::Ongoing { until: now + self.scenario.policy.tuning.delivery_timeout },
        }
        self.partitions.extend(partitions);
        Ok(())
    }

    /// What a leader asks before it appends a transactional batch.
    pub fn admit(&mut self, producer: Producer, partition: usize, now: Instant) -> Result<(), Code> {
        match (self.scenario.kafka, self.state) {
            (Kafka::V2_1 | Kafka::V2_5, _) => Ok(()),
            (Kafka::V4_0, _) => self.add(producer, &[partition], now),
            _ if producer != self.producer => Err(Code::InvalidProducerEpoch),
            (_, State::Prepare { .. }) => Err(Code::NotEnoughReplicas),
            _ if self.partitions.contains(&partition) => Ok(()),
            _ => Err(Code::InvalidTxnState),
        }
    }

    /// Returns who writes the next transaction.
    pub fn commit(&mut self, run: &mut Run, producer: Producer) -> Result<Producer, Code> {
        let kip_890 = self.scenario.kafka == Kafka::V4_0;
        let repeats = if kip_890 { self.previous == Some(producer) } else { producer == self.producer };
        match self.state {
            State::Ongoing { .. } if producer == self.producer => {
                self.state = State::Prepare { commit: true, markers_at: run.after(0..20) };
                self.previous = Some(producer);
                self.producer.epoch += i16::from(kip_890);
                let successor = Producer { id: producer.id + 1, epoch: self.scenario.first_epoch };
                Ok(if self.producer.epoch == i16::MAX { successor } else { self.producer })
            }
            State::Prepare { commit: true, .. } if repeats => Err(Code::ConcurrentTransactions),
            State::Complete { commit: true } if repeats => {
                run.reach("commit repeated");
                Ok(self.producer)
            }
            _ if producer == self.producer => Err(Code::InvalidTxnState),
            _ => Err(Code::InvalidProducerEpoch),
        }
    }

    pub fn due(&self) -> Option<Instant> {
        match self.state {
            State::Ongoing { until: at } | State::Prepare { markers_at: at, .. } => Some(at),
            State::Empty | State::Complete { .. } => None,
        }
    }

    /// Returns the markers to write: whose they are, whether they commit, and where they go.
    pub fn advance(&mut self, run: &mut Run) -> Option<(Producer, bool, BTreeSet<usize>)> {
        self.due().filter(|&due| due <= run.now)?;
        let State::Prepare { commit, .. } = self.state else {
            run.reach("transaction timed out");
            self.fence(run);
            return None;
        };
        let markers = (self.producer, commit, std::mem::take(&mut self.partitions));
        self.state = State::Complete { commit };
        if commit {
            self.replace_exhausted(run);
        }
        Some(markers)
    }
}
