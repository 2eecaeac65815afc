//! A ledger with one partition's log and its store, for tests that fetch, fetch again and restart.

use bytes::Bytes;

use super::*;
use crate::config::Backoff;
use crate::record::DELIVER_AT;

/// The wall clock when a test begins.
pub const START_MS: i64 = 1_800_000_000_000;
pub const HOUR: Duration = Duration::from_hours(1);

/// What a group has at the default `memory_budget`.
pub const DEFAULT_CAPACITY: usize = 20 << 20;

pub fn record(key: u32, size: usize) -> Payload {
    Payload::new(Some(&key.to_be_bytes()), Some(&vec![0; size]), &[], None)
}

pub fn with_header(key: u32, size: usize, name: &str, value: &str) -> Payload {
    Payload::new(Some(&key.to_be_bytes()), Some(&vec![0; size]), &[(name.as_bytes(), Some(value.as_bytes()))], None)
}

pub fn scheduled(key: u32, size: usize, after: Duration) -> Payload {
    with_header(key, size, DELIVER_AT, &(START_MS + after.as_millis() as i64).to_string())
}

pub fn hourly() -> GroupConfig {
    GroupConfig { backoff: Backoff::Schedule(vec![HOUR; 3]), ..GroupConfig::default() }
}

pub struct Gateway {
    pub rig: Rig,
    /// By offset; `None` once deleted.
    pub log: Vec<Option<Payload>>,
    pub stored: (Checkpoint, Option<Bytes>),
    pub letters: Vec<DeadLetter>,
    /// How many records the ordinary fetch has read, and how many sweeps have.
    pub fetched: usize,
    pub refetched: usize,
    pub capacity_bytes: usize,
    pub storage: Storage,
    pub metadata_chars: usize,
    config: GroupConfig,
    /// The time that had passed when this ledger began.
    started: Duration,
    fetch: Option<(Assignment, usize)>,
    sweep: Option<(SweepId, usize)>,
}

impl Gateway {
    pub fn new(config: GroupConfig, capacity_bytes: usize, log: impl IntoIterator<Item = Payload>) -> Self {
        Self::with_storage(config, capacity_bytes, Storage::StateTopic, log)
    }

    pub fn with_storage(
        config: GroupConfig,
        capacity_bytes: usize,
        storage: Storage,
        log: impl IntoIterator<Item = Payload>,
    ) -> Self {
        let mut gateway = Self {
            rig: Rig::new(config.clone()),
            log: log.into_iter().map(Some).collect(),
            stored: Default::default(),
            letters: Vec::new(),
            fetched: 0,
            refetched: 0,
            capacity_bytes,
            storage,
            metadata_chars: MAX_METADATA_CHARS,
            config,
            started: Duration::ZERO,
            fetch: None,
            sweep: None,
        };
        gateway.crash();
        gateway
    }

    /// Since the test began.
    pub fn age(&self) -> Duration {
        self.started + self.rig.now
    }

    /// Another ledger starts from what is stored.
    pub fn crash(&mut self) {
        self.started = self.age();
        self.rig = Rig::new(self.config.clone());
        (self.fetch, self.sweep, self.fetched, self.refetched) = (None, None, 0, 0);
        let ledger = &mut self.rig.ledger;
        ledger.metadata_limit.accepted_chars = self.metadata_chars;
        ledger.metadata_limit.unrefused_chars = self.metadata_chars;
        ledger.handle_clock(START_MS + self.started.as_millis() as i64, Time::ZERO);
        ledger.handle_capacity(self.capacity_bytes, Time::ZERO);
        ledger.handle_storage(self.storage, Time::ZERO);
        ledger.handle_assigned(at(0), Time::ZERO);
        self.act();
    }

    pub fn restart(&mut self) {
        self.store();
        self.crash();
    }

    pub fn store(&mut self) {
        self.rig.ledger.commits.hurry();
        while let Some(mut commit) = self.rig.ledger.poll_commit(self.rig.now) {
            if let Some(saved) = commit.partitions.pop() {
                assert!(saved.checkpoint.metadata.len() <= self.metadata_chars);
                self.stored = (saved.checkpoint, saved.snapshot.map(|it| it.bytes));
            }
            self.rig.ledger.handle_commit(CommitOutcome::Stored, self.rig.now);
        }
    }

    fn act(&mut self) {
        while let Some(action) = self.rig.ledger.poll_action() {
            match action {
                Action::Load { assignment, .. } => {
                    self.rig.ledger.handle_loaded(assignment, &self.stored.0, self.stored.1.as_deref(), self.rig.now);
                }
                Action::Fetch { assignment, offset, .. } => self.fetch = Some((assignment, offset as usize)),
                Action::Halt { .. } => self.fetch = None,
                Action::Refetch { sweep, offset, .. } => self.sweep = Some((sweep, offset as usize)),
                Action::EndRefetch { .. } => self.sweep = None,
                Action::DeadLetter(letter) => self.letters.push(letter),
                _ => {}
            }
        }
    }

    /// Hands over up to `most` offsets of the sweep and of the fetch, as far as the ledger wants them.
    pub fn read(&mut self, most: usize) {
        let (now, end) = (self.rig.now, self.log.len());
        self.rig.ledger.handle_time(now);
        self.act();
        for _ in 0..most {
            let Some((sweep, offset)) = self.sweep else { break };
            self.sweep = Some((sweep, end.min(offset + 1)));
            match self.log.get(offset) {
                Some(Some(payload)) => self.rig.ledger.handle_refetched(sweep, offset as i64, payload.clone(), now),
                Some(None) => {}
                None => self.rig.ledger.handle_refetch_reached(sweep, end as i64, now),
            }
            self.refetched += 1;
            self.act();
        }
        for _ in 0..most {
            let Some((assignment, offset)) = self.fetch.filter(|_| self.rig.ledger.wants_records(500)) else { break };
            let Some(payload) = self.log.get(offset) else {
                assert!(self.rig.ledger.handle_end(assignment, end as i64, now));
                break;
            };
            (self.fetch, self.fetched) = (Some((assignment, offset + 1)), self.fetched + 1);
            if let Some(payload) = payload {
                self.rig.ledger.handle_fetched(assignment, offset as i64, payload.clone(), now);
            }
            self.act();
        }
    }

    pub fn pass(&mut self, duration: Duration) {
        self.rig.pass(duration);
        self.rig.ledger.handle_capacity(self.capacity_bytes, self.rig.now);
    }

    pub fn receive(&mut self, max_records: usize) -> Vec<Delivery> {
        self.read(usize::MAX);
        let records = self.rig.lease(max_records).map(|batch| batch.records).unwrap_or_default();
        if records.is_empty() {
            self.rig.ledger.handle_starved(self.rig.now);
        }
        records
    }

    /// Acks what `succeeds` and retries the rest, until a second brings nothing. Returns the offsets that it acked.
    pub fn work(&mut self, succeeds: impl Fn(i64) -> bool) -> Vec<i64> {
        let (mut acked, mut quiet) = (Vec::new(), 0);
        while quiet < 4 {
            let before = (self.fetched, self.refetched);
            let records = self.receive(500);
            let (good, bad): (Vec<_>, Vec<_>) = records.iter().partition(|it| succeeds(it.record.offset));
            let retry = bad.iter().map(|it| Retry { reason: Some("declined".into()), ..retry(it.receipt) }).collect();
            let ack = good.iter().map(|it| it.receipt).collect();
            self.rig.settle(Settlement { ack, retry, ..Settlement::default() });
            acked.extend(good.iter().map(|it| it.record.offset));
            if records.is_empty() && before == (self.fetched, self.refetched) {
                quiet += 1;
                self.pass(Duration::from_millis(250));
            } else {
                quiet = 0;
            }
        }
        acked
    }

    pub fn status(&self) -> PartitionStatus {
        self.rig.ledger.partition_status().remove(0)
    }
}
