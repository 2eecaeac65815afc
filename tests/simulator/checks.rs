//! The promises of `docs/guarantees.md` that a group keeps, held against its deliveries, commits and memory.

use std::collections::BTreeSet;
use std::time::Duration;

use super::history::{Claim, State};
use super::scenario::Scenario;
use super::world::World;
use crate::config::{CommitPolicy, Ordering};
use crate::ledger::Window;
use crate::record::Payload;

impl World<'_> {
    /// Whether a consumer may pass this record by.
    pub fn is_dispensable(&self, partition: usize, index: usize) -> bool {
        let entry = &self.logs[partition].entries[index];
        let facts = &self.history.records[partition][index];
        facts.finished || facts.redriven || entry.gone || entry.filtered || entry.repeats.is_some()
    }

    /// Call it before the history notes the delivery.
    pub fn check_delivery(&mut self, gateway: usize, claims: &[Claim]) {
        // A gateway that has yet to learn of its expulsion can repeat what the next owner has finished.
        let zombie = !self.is_member(gateway);
        if zombie {
            self.run.reach("zombie delivery");
        }
        let mixed = claims.iter().any(|it| it.tenure != claims[0].tenure);
        assert!(
            !mixed || self.scenario.config.ordering() != Ordering::Partition,
            "promise 3: a batch mixes partitions"
        );
        let mut earlier = BTreeSet::new();
        for &claim in claims {
            let partition = self.history.tenures[claim.tenure].partition;
            let entries = &self.logs[partition].entries;
            assert_ne!(self.history.state(claim), State::Settled, "promise 5: {claim:?} comes again after its ack");
            let durable = self.history.records[partition][claim.index].durable;
            assert!(zombie || !durable, "promise 5: {claim:?} comes again after its ack was stored");
            let original = entries[claim.index].repeats.filter(|&original| !entries[original].gone);
            assert_eq!(original, None, "promise 5: {claim:?} is delivered though it repeats an id");
            assert!(!entries[claim.index].filtered, "{claim:?} is delivered though the filter does not pass it");
            self.check_time(claim, zombie);
            self.check_order(claim, |index| earlier.contains(&(claim.tenure, index)));
            earlier.insert((claim.tenure, claim.index));
        }
    }

    /// Nothing comes early.
    fn check_time(&mut self, claim: Claim, zombie: bool) {
        let (tenure, now) = (&self.history.tenures[claim.tenure], self.run.now);
        if let Some(due_ms) = self.logs[tenure.partition].entries[claim.index].deliver_at {
            assert!(self.run.unix_ms() >= due_ms, "promise 3: {claim:?} comes before its deliver_at");
            self.run.reach("scheduled");
        }
        let own = tenure.due_times.get(&claim.index);
        assert!(own.is_none_or(|&due| now >= due), "promise 5: {claim:?} comes before its delay is over");
        if let Some(due) = self.history.records[tenure.partition][claim.index].due.filter(|_| !zombie) {
            assert!(now >= due, "promise 5: {claim:?} comes {:?} before the due time that was stored", due - now);
            if !tenure.attempts.contains_key(&claim.index) && tenure.began.is_some_and(|began| began < due) {
                self.run.reach("due time inherited");
            }
        }
    }

    /// A gateway has its partitions' part of the rate limit.
    pub fn check_rate(&mut self, gateway: usize, records: usize) {
        let (Some(rate), process) = (self.scenario.config.rate_limit, &mut self.gateways[gateway]) else { return };
        process.deliveries.retain(|&at| self.run.now < at + Duration::from_secs(1));
        process.deliveries.extend(std::iter::repeat_n(self.run.now, records));
        let most = (rate * process.most_held as f64 / self.logs.len() as f64).ceil() as usize;
        assert!(process.deliveries.len() <= most, "a gateway delivers more than its {most} records in a second");
        if process.deliveries.len() == most {
            self.run.reach("rate limit reached");
        }
    }

    /// A key queue's records are delivered in offset order, and it has one valid lease at a time. A scheduled
    /// record takes its place when it is due.
    fn check_order(&self, claim: Claim, in_batch: impl Fn(usize) -> bool) {
        let tenure = &self.history.tenures[claim.tenure];
        let entries = &self.logs[tenure.partition].entries;
        let follower = entries[claim.index].follows.is_some_and(&in_batch);
        let queue = entries[claim.index].queue.and_then(|queue| tenure.key_queues.get(&queue));
        let newest = queue.and_then(|queue| queue.newest);
        if self.history.state(claim) == State::Undelivered {
            let cuts_in = entries[claim.index].deliver_at.is_some()
                || self.history.records[tenure.partition][claim.index].redriven;
            assert!(
                cuts_in || newest < Some(claim.index),
                "promise 3: {claim:?} first comes after a later record of its queue"
            );
            let before = std::iter::successors(entries[claim.index].follows, |&index| entries[index].follows);
            for index in before.take_while(|&index| Some(index) > newest && !in_batch(index)) {
                let passable = self.is_dispensable(tenure.partition, index) || entries[index].deliver_at.is_some();
                assert!(passable, "promise 3: {claim:?} overtakes record {index}, which was never delivered");
            }
        }
        // Under `at_most_once` a batch was chosen at some time before it is seen.
        let chosen_now = self.scenario.config.commit != CommitPolicy::AtMostOnce;
        for &index in self.logs[tenure.partition].scheduled.iter().take_while(|&&it| chosen_now && it < claim.index) {
            let is_due = entries[index].deliver_at <= Some(self.run.unix_ms());
            let is_ahead =
                is_due && entries[index].queue.is_some() && entries[index].queue == entries[claim.index].queue;
            let passable = !is_ahead || in_batch(index) || self.is_dispensable(tenure.partition, index);
            assert!(passable, "promise 3: {claim:?} overtakes record {index}, whose time has come");
        }
        // What holds for a key queue's first record in the batch holds for its direct followers.
        let rivals = queue.filter(|_| !follower).into_iter().flat_map(|queue| &queue.open).copied();
        for index in rivals.chain([claim.index]) {
            assert!(
                index >= claim.index || in_batch(index) || entries[index].gone,
                "promise 3: {claim:?} overtakes unsettled record {index}"
            );
            let leased = match tenure.states[index] {
                State::Held(batch) => self.run.now < self.history.batches[batch].deadline,
                state => matches!(state, State::Transacting { .. }),
            };
            assert!(!leased, "promise 3: {claim:?} is delivered while record {index} of its queue is leased");
        }
    }

    /// The partition is about to have another owner.
    pub fn check_leases_are_over(&self, tenure: usize) {
        for (index, state) in self.history.tenures[tenure].states.iter().enumerate() {
            let live = matches!(*state, State::Held(it) if self.history.is_protected(it, Claim { tenure, index }, self.run.now));
            assert!(!live, "promise 3: a drain gives up record {index} within the lease that it had before");
        }
    }

    /// No commit passes an unsettled record, by its offset or by its metadata.
    pub fn check_commit(&mut self, partition: usize) {
        let log = &self.logs[partition];
        let stored = self.read_stored(partition);
        if stored.format == 2 {
            self.run.reach(if stored.is_snapshot { "spilled" } else { "format 2" });
        }
        assert!(stored.high <= log.end(), "promise 4: partition {partition} is committed beyond its end");
        for (index, entry) in log.entries[..log.index_of(stored.high)].iter().enumerate() {
            if !self.is_dispensable(partition, index) && stored.settles(entry.offset) {
                // Under `at_most_once` a batch is seen only after its commit, so all that can be checked is the count.
                let leased = self.scenario.config.commit == CommitPolicy::AtMostOnce && self.history.leased > 0;
                assert!(
                    leased,
                    "promise 4: a commit passes unfinished offset {} of partition {partition}",
                    entry.offset
                );
                self.history.leased -= 1;
                self.history.records[partition][index].finished = true;
            }
        }
    }

    /// The store must show every record whose ack was committed, confirmed or drained.
    pub fn check_acks_are_stored(&self, partition: usize) {
        let log = &self.logs[partition];
        let stored = self.read_stored(partition);
        let from = log.index_of(stored.base);
        for (entry, facts) in log.entries[from..].iter().zip(&self.history.records[partition][from..]) {
            let kept = !facts.durable || stored.settles(entry.offset);
            assert!(kept, "promise 5: the store lacks the ack of offset {} of partition {partition}", entry.offset);
        }
    }

    /// A stream's window bounds what waits in its socket.
    pub fn check_window(&self, window: Window) {
        let (history, mut held) = (&self.history, 0);
        for (batch, facts) in history.batches.iter().enumerate() {
            if facts.stream_id == Some(window.stream_id) && self.run.now < facts.deadline {
                held += history.covered(batch).iter().filter(|it| history.tenures[it.tenure].drain.is_none()).count();
            }
        }
        assert!(held <= window.records, "promise 7: a stream holds {held} records against {window:?}");
    }
}

/// Counts the payloads that are really kept alive, and does not trust the ledger's own figure.
pub struct Pinned {
    /// A second reference to each payload handed over, which is the only one once the gateway lets go.
    payloads: Vec<Payload>,
    bytes: usize,
    largest_bytes: usize,
    /// The most that the ledger has been allowed: a smaller share cannot take back what receivers have seen.
    capacity_bytes: usize,
    spare_records: usize,
}

impl Pinned {
    /// Spare are a record admitted and one refetched past the limit, those unpacked past it, and batches that wait for their commit.
    pub fn new(scenario: &Scenario) -> Self {
        let withheld = if scenario.config.commit == CommitPolicy::AtMostOnce { 6 * scenario.max_batch } else { 0 };
        let (capacity_bytes, spare_records) = (scenario.capacity_bytes, 2 + scenario.unpacked_at_once + withheld);
        Self { payloads: Vec::new(), bytes: 0, largest_bytes: 0, capacity_bytes, spare_records }
    }

    pub fn watch(&mut self, payload: &Payload) {
        let value = payload.value().unwrap();
        (self.bytes, self.largest_bytes) = (self.bytes + value.len(), self.largest_bytes.max(value.len()));
        self.payloads.push(payload.clone());
    }

    pub fn forget_if(&mut self, excused: bool) {
        self.payloads.retain(|_| !excused);
    }

    pub fn check(&mut self) {
        let bound = self.capacity_bytes + self.spare_records * self.largest_bytes;
        assert!(
            self.bytes <= bound || self.recount() <= bound,
            "promise 7: {} bytes are held, not {bound}",
            self.bytes
        );
    }

    pub fn recount(&mut self) -> usize {
        self.payloads.retain(Payload::is_shared);
        self.bytes = self.payloads.iter().map(|payload| payload.value().unwrap().len()).sum();
        self.bytes
    }
}
