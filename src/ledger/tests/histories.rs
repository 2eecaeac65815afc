//! Random histories of one partition with little memory, against a model that knows only what the receiver has seen.

use fastrand::Rng;

use super::gateway::*;
use super::*;
use crate::config::{Backoff, CommitPolicy, Dedup, Ordering};

#[derive(Clone, Default)]
struct Expected {
    key: u32,
    /// In the test's time.
    deliver_at: Option<Duration>,
    not_before: Duration,
    is_done: bool,
}

struct History {
    rng: Rng,
    config: GroupConfig,
    gateway: Gateway,
    records: Vec<Expected>,
    out: Vec<Vec<Delivery>>,
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let seconds = Duration::from_secs;
        let config = GroupConfig {
            ordering: rng.choice([Ordering::Key, Ordering::Key, Ordering::Partition, Ordering::None]),
            backoff: if rng.bool() { Backoff::default() } else { Backoff::Schedule(vec![seconds(1), seconds(90)]) },
            commit: if rng.u8(..8) == 0 { CommitPolicy::AtMostOnce } else { CommitPolicy::Auto },
            dedup: rng.bool().then(|| Dedup { header: "id".into(), window: 20 }),
            ..GroupConfig::default()
        };
        let (keys, largest) = (1 << rng.u32(..8), 1 << rng.u32(4..14));
        let records: Vec<Expected> = (0..rng.usize(1..300))
            .map(|_| Expected {
                key: rng.u32(..keys),
                deliver_at: (rng.u8(..5) == 0).then(|| seconds(rng.u64(..30) * 10)),
                ..Expected::default()
            })
            .collect();
        let storage = rng.choice([Storage::Format1, Storage::Metadata, Storage::StateTopic]).unwrap();
        let capacity_bytes = 10_000 << rng.u32(..5);
        let log = records.iter().enumerate().map(|(offset, it)| match it.deliver_at {
            Some(after) => scheduled(it.key, rng.usize(..largest), after),
            None => with_header(it.key, rng.usize(..largest), "id", &offset.to_string()),
        });
        let mut gateway = Gateway::with_storage(config.clone(), capacity_bytes, storage, log);
        if rng.u8(..4) > 0 {
            gateway.metadata_chars = 239;
            gateway.crash();
        }
        Self { rng, config, gateway, records, out: Vec::new() }
    }

    fn is_ordered(&self, a: usize, b: usize) -> bool {
        let ordering = self.config.ordering();
        ordering == Ordering::Partition || ordering == Ordering::Key && self.records[a].key == self.records[b].key
    }

    fn take(&mut self, batch: Vec<Delivery>) {
        let (now, mut earlier_in_batch) = (self.gateway.age(), Vec::new());
        for offset in batch.iter().map(|delivery| delivery.record.offset as usize) {
            let record = &self.records[offset];
            assert!(!record.is_done, "{offset} is repeated");
            assert!(now >= record.not_before.max(record.deliver_at.unwrap_or_default()), "{offset} is early");
            let mut held = self.out.iter().flatten().map(|it| it.record.offset as usize);
            assert!(!held.any(|other| self.is_ordered(other, offset)), "the key of {offset} has two leases");
            for (other, earlier) in self.records[..offset].iter().enumerate() {
                let is_due = !earlier.is_done && earlier.deliver_at.is_none_or(|due| due <= now);
                let is_passed = is_due && self.gateway.log[other].is_some() && !earlier_in_batch.contains(&other);
                assert!(!is_passed || !self.is_ordered(other, offset), "{offset} overtakes {other}");
            }
            earlier_in_batch.push(offset);
        }
        if self.config.commit == CommitPolicy::AtMostOnce {
            for offset in earlier_in_batch {
                self.records[offset].is_done = true;
            }
        } else if !batch.is_empty() {
            self.out.push(batch);
        }
    }

    /// Handles a batch in order, and stops each key at its first failure.
    fn settle(&mut self, failing_percent: u8) {
        let Some(index) = self.rng.choice(0..self.out.len()) else { return };
        let (mut settlement, mut failed) = (Settlement::default(), Vec::new());
        for delivery in self.out.swap_remove(index) {
            let offset = delivery.record.offset as usize;
            if failed.iter().any(|&other| self.is_ordered(other, offset)) {
                continue;
            }
            if self.rng.u8(..100) >= failing_percent {
                settlement.ack.push(delivery.receipt);
                self.records[offset].is_done = true;
                continue;
            }
            let delay = self.rng.bool().then(|| Duration::from_secs(self.rng.u64(..100)));
            let wait = delay.unwrap_or(self.config.backoff.after(delivery.attempt));
            self.records[offset].not_before = self.gateway.age() + wait;
            settlement.retry.push(Retry { delay, ..retry(delivery.receipt) });
            failed.push(offset);
        }
        if self.rng.u8(..4) == 0 && !settlement.ack.is_empty() {
            self.gateway
                .rig
                .settle(Settlement { retry: std::mem::take(&mut settlement.retry), ..Settlement::default() });
            self.gateway
                .rig
                .ledger
                .handle_transaction(TransactionId(0), &settlement.ack, self.gateway.rig.now)
                .unwrap();
            self.gateway.store();
        } else {
            assert_eq!(self.gateway.rig.settle(settlement), []);
        }
    }

    fn step(&mut self, failing_percent: u8) {
        let offset = self.rng.usize(..self.records.len());
        match self.rng.u8(..100) {
            0..30 => self.gateway.read(self.rng.usize(1..40)),
            30..60 => {
                let batch = self.gateway.rig.lease(self.rng.usize(1..9));
                if batch.is_none() {
                    self.gateway.rig.ledger.handle_starved(self.gateway.rig.now);
                }
                self.take(batch.map(|batch| batch.records).unwrap_or_default());
            }
            60..85 => self.settle(failing_percent),
            85..96 if self.out.is_empty() => self.gateway.pass(Duration::from_millis(1 << self.rng.u32(..16))),
            85..96 => self.gateway.pass(Duration::from_millis(self.rng.u64(..200))),
            96 if self.records[offset].key.is_multiple_of(4) => self.gateway.log[offset] = None,
            96 | 97 => self.gateway.store(),
            _ => {
                self.out.clear();
                self.gateway.restart();
            }
        }
        // One record may exceed each of the limits on what arrives, is admitted and is fetched again.
        assert!(self.gateway.rig.ledger.used_bytes() <= self.gateway.capacity_bytes * 5 / 4 + 3 * 9_000);
        self.gateway.status();
    }
}

#[test]
fn nothing_is_early_lost_repeated_or_out_of_order_through_evictions_and_restarts() {
    let (mut refetched, mut spilled) = (0, 0);
    for seed in 0..300 {
        println!("seed {seed}");
        let mut history = History::new(seed);
        let failing_percent = history.rng.u8(..90);
        for _ in 0..600 {
            history.step(failing_percent);
            spilled += usize::from(history.gateway.stored.1.is_some());
        }
        let end = history.records.len() as i64;
        for _ in 0..3_000 {
            while !history.out.is_empty() {
                history.settle(0);
            }
            let batch = history.gateway.receive(50);
            let pause = Duration::from_millis(if batch.is_empty() { 2_000 } else { 1 });
            history.take(batch);
            history.gateway.pass(pause);
            history.gateway.store();
            if history.gateway.stored.0.offset == end {
                break;
            }
        }
        let History { gateway, records, .. } = history;
        assert_eq!((gateway.stored.0.offset, gateway.rig.ledger.used_bytes()), (end, 0));
        assert!(records.iter().zip(&gateway.log).all(|(record, kept)| record.is_done || kept.is_none()));
        refetched += gateway.refetched;
    }
    assert!(refetched > 1_000 && spilled > 1_000, "{refetched} were fetched again, and {spilled} steps had spilled");
}
