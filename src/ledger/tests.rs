//! The ledger's rules, one at a time. `tests/simulator` holds its promises over whole histories.

mod checkpoint;
mod continuation;
mod drain;
mod eviction;
mod failure;
mod format2;
mod gateway;
mod gathering;
mod histories;
mod memory;
mod metadata_limit;
mod old_members;
mod outage;
mod ownership;
mod pace;
mod receipts;
mod redrives;
mod schedule;
mod settlement;

use super::*;
use crate::record::{Checkpoint, Payload, TopicName};

const LEASE: Duration = Duration::from_secs(30);

struct Rig {
    ledger: Ledger,
    now: Time,
}

fn at(partition: i32) -> TopicPartition {
    TopicPartition { topic: TopicName::new("orders").unwrap(), partition }
}

fn payload(key: Option<u8>, size: usize) -> Payload {
    Payload::new(key.as_ref().map(std::slice::from_ref), Some(&vec![0; size]), &[], None)
}

fn request(max_records: usize) -> LeaseRequest {
    LeaseRequest {
        max_records,
        max_bytes: usize::MAX,
        max_per_key: usize::MAX,
        lease: LEASE,
        window: None,
        continues: None,
    }
}

fn offsets(batch: &Batch) -> Vec<i64> {
    batch.records.iter().map(|delivery| delivery.record.offset).collect()
}

fn retry(receipt: Receipt) -> Retry {
    Retry { receipt, delay: None, reason: None }
}

fn dead_lettering(max_attempts: u32) -> GroupConfig {
    let dead_letter_topic = TopicName::new("dead").ok();
    GroupConfig { dead_letter_topic, max_attempts: Some(max_attempts), ..GroupConfig::default() }
}

impl Rig {
    /// Its broker is known to take the longest checkpoint.
    fn new(config: GroupConfig) -> Self {
        let mut rig = Self::on_unknown_broker(config);
        rig.ledger.metadata_limit.accepted_chars = MAX_METADATA_CHARS;
        rig
    }

    fn on_unknown_broker(config: GroupConfig) -> Self {
        Self { ledger: Ledger::new(GroupName::new("billing").unwrap(), config, 7, 32 << 20), now: Time::ZERO }
    }

    /// One partition, with a record for each letter as its key.
    fn with_keys(config: GroupConfig, keys: &str) -> (Self, Assignment) {
        let mut rig = Self::new(config);
        let assignment = rig.own(0, &0.into());
        for (offset, key) in (0..).zip(keys.bytes()) {
            rig.ledger.handle_fetched(assignment, offset, payload(Some(key), 9), rig.now);
        }
        (rig, assignment)
    }

    fn own(&mut self, partition: i32, checkpoint: &Checkpoint) -> Assignment {
        self.ledger.handle_assigned(at(partition), self.now);
        let Some(Action::Load { assignment, .. }) = self.actions().pop() else { panic!("no lookup") };
        self.ledger.handle_loaded(assignment, checkpoint, None, self.now);
        self.actions();
        assignment
    }

    fn actions(&mut self) -> Vec<Action> {
        std::iter::from_fn(|| self.ledger.poll_action()).collect()
    }

    fn dead_letters(&mut self) -> Vec<DeadLetter> {
        let letter = |action| if let Action::DeadLetter(letter) = action { Some(letter) } else { None };
        self.actions().into_iter().filter_map(letter).collect()
    }

    fn pass(&mut self, duration: Duration) {
        self.now += duration;
        self.ledger.handle_time(self.now);
    }

    fn lease(&mut self, max_records: usize) -> Option<Batch> {
        self.ledger.lease(&request(max_records), self.now)
    }

    /// The offsets of the next batch, however large.
    fn next(&mut self) -> Vec<i64> {
        self.lease(100).as_ref().map(offsets).unwrap_or_default()
    }

    fn settle(&mut self, settlement: Settlement) -> Vec<StaleReason> {
        self.ledger.handle_settlement(&settlement, self.now).stale.iter().map(|stale| stale.reason).collect()
    }

    fn ack(&mut self, receipt: Receipt) -> Vec<StaleReason> {
        self.settle(Settlement { ack: vec![receipt], ..Settlement::default() })
    }

    fn retry(&mut self, receipt: Receipt) -> Vec<StaleReason> {
        self.settle(Settlement { retry: vec![retry(receipt)], ..Settlement::default() })
    }

    /// Waits out the commit interval, and stores whatever has changed.
    fn commit(&mut self) -> Option<Checkpoint> {
        self.pass(Duration::from_secs(1));
        let mut commit = self.ledger.poll_commit(self.now)?;
        self.ledger.handle_commit(CommitOutcome::Stored, self.now);
        commit.partitions.pop().map(|saved| saved.checkpoint)
    }
}
