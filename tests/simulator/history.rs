//! What an observer outside the gateways knows of each record, by the documented rules alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::log::Log;
use crate::ledger::StreamId;
use crate::record::Position;

/// A record, as one tenure knows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim {
    pub tenure: usize,
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Undelivered,
    /// That batch's receipts can settle it.
    Held(usize),
    /// `recalled` once an earlier record of its key queue has been given back.
    Transacting {
        batch: usize,
        recalled: bool,
    },
    Returned,
    Settled,
}

/// One gateway's spell of holding one partition, which a seek or a reload ends too.
#[derive(Default)]
pub struct Tenure {
    pub partition: usize,
    pub era: u32,
    pub began: Option<Instant>,
    pub over: bool,
    pub fetched: bool,
    /// Its commits have stopped waiting for word of the members.
    pub uninformed: bool,
    pub lost_snapshot: bool,
    pub drain_began: Option<Instant>,
    /// Once it drains: until when it must honour each batch that it had out.
    pub drain: Option<BTreeMap<usize, Instant>>,
    /// Something happened that excuses its drain from storing every ack.
    pub troubled: bool,
    pub failed_commits: u32,
    pub states: Vec<State>,
    pub key_queues: BTreeMap<u8, KeyQueue>,
    /// Records that the gateway has said are settled, until they are known to be stored.
    pub accepted: BTreeSet<usize>,
    /// Of the records that were given back with a delay, until they come again.
    pub due_times: BTreeMap<usize, Instant>,
    /// The least `attempt` that each record may come with next.
    pub attempts: BTreeMap<usize, u32>,
}

#[derive(Default)]
pub struct KeyQueue {
    /// Delivered and not settled.
    pub open: BTreeSet<usize>,
    pub newest: Option<usize>,
}

pub struct BatchFacts {
    pub claims: Vec<Claim>,
    pub stream_id: Option<StreamId>,
    /// The lease lasts at least until then.
    pub deadline: Instant,
}

#[derive(Clone, Default)]
pub struct RecordFacts {
    /// Someone has processed it, or given it up on purpose.
    pub finished: bool,
    /// It is promised never to come again.
    pub durable: bool,
    /// A transaction has written its result.
    pub transacted: bool,
    pub has_letter: bool,
    /// The other facts are then about its redelivery.
    pub redriven: bool,
    /// It is promised not to come before then, whoever owns it.
    pub due: Option<Instant>,
}

#[derive(Default)]
pub struct History {
    pub records: Vec<Vec<RecordFacts>>,
    /// By partition, how often the promises made until then were withdrawn, by a seek or with a lost snapshot.
    pub eras: Vec<u32>,
    pub tenures: Vec<Tenure>,
    pub batches: Vec<BatchFacts>,
    /// From the gateways' tallies.
    pub leased: u64,
    pub acked: u64,
    pub requests: u64,
}

impl History {
    pub fn new(logs: &[Log], start: Position) -> Self {
        let facts = |index| RecordFacts {
            finished: matches!(start, Position::Time(time) if (index as i64) < time),
            ..RecordFacts::default()
        };
        let records = logs.iter().map(|log| (0..log.entries.len()).map(facts).collect()).collect();
        Self { records, eras: vec![0; logs.len()], ..Self::default() }
    }

    pub fn begin_tenure(&mut self, partition: usize, now: Instant) -> usize {
        let states = vec![State::Undelivered; self.records[partition].len()];
        self.tenures.push(Tenure {
            partition,
            era: self.eras[partition],
            began: Some(now),
            states,
            ..Tenure::default()
        });
        self.tenures.len() - 1
    }

    /// Called again, the earlier limit counts.
    pub fn begin_drain(&mut self, tenure: usize, now: Instant, longest: Duration) {
        let Tenure { states, drain, drain_began, .. } = &mut self.tenures[tenure];
        drain_began.get_or_insert(now);
        let lease = |state: &State| match *state {
            State::Held(batch) => Some((batch, self.batches[batch].deadline)),
            _ => None,
        };
        for deadline in drain.get_or_insert_with(|| states.iter().filter_map(lease).collect()).values_mut() {
            *deadline = (now + longest).min(*deadline);
        }
    }

    /// Whether the batch's receipts must work for the record.
    pub fn is_protected(&self, batch: usize, claim: Claim, now: Instant) -> bool {
        let drain = self.tenures[claim.tenure].drain.as_ref();
        let in_time = |&deadline: &Instant| now < deadline.min(self.batches[batch].deadline);
        self.holds(batch, claim) && drain.is_none_or(|leases| leases.get(&batch).is_some_and(in_time))
    }

    pub fn unstored(&self, tenure: usize) -> Vec<Claim> {
        self.tenures[tenure].accepted.iter().map(|&index| Claim { tenure, index }).collect()
    }

    pub fn due_times(&self, tenure: usize) -> Vec<(Claim, Instant)> {
        self.tenures[tenure].due_times.iter().map(|(&index, &due)| (Claim { tenure, index }, due)).collect()
    }

    pub fn promise_due_times(&mut self, due_times: &[(Claim, Instant)]) {
        for &(claim, due) in due_times {
            if let Some(facts) = self.promises(claim) {
                facts.due = Some(due);
            }
        }
    }

    pub fn pass_over(&mut self, partition: usize, records: usize) {
        for facts in &mut self.records[partition][..records] {
            facts.finished = true;
        }
    }

    pub fn seek(&mut self, partition: usize, index: usize) {
        self.pass_over(partition, index);
        self.withdraw_promises(partition);
    }

    /// Finished work may come again, but what waits does not come early.
    pub fn lose_snapshot(&mut self, partition: usize) {
        let due_times: Vec<_> = self.records[partition].iter().map(|it| it.due.filter(|_| !it.finished)).collect();
        self.withdraw_promises(partition);
        for (facts, due) in self.records[partition].iter_mut().zip(due_times) {
            facts.due = due;
        }
    }

    fn withdraw_promises(&mut self, partition: usize) {
        self.eras[partition] += 1;
        for facts in &mut self.records[partition] {
            *facts = RecordFacts { finished: facts.finished, ..RecordFacts::default() };
        }
    }

    /// It is on its way to the dead-letter topic.
    pub fn take_back(&mut self, claim: Claim) {
        if let State::Held(_) = self.state(claim) {
            self.set(claim, State::Returned);
        }
    }

    pub fn state(&self, claim: Claim) -> State {
        self.tenures[claim.tenure].states[claim.index]
    }

    pub fn set(&mut self, claim: Claim, state: State) {
        self.tenures[claim.tenure].states[claim.index] = state;
    }

    pub fn facts(&mut self, claim: Claim) -> &mut RecordFacts {
        &mut self.records[self.tenures[claim.tenure].partition][claim.index]
    }

    /// `None` where promises have been withdrawn since the tenure began.
    pub fn promises(&mut self, claim: Claim) -> Option<&mut RecordFacts> {
        let tenure = &self.tenures[claim.tenure];
        (tenure.era == self.eras[tenure.partition]).then(|| self.facts(claim))
    }

    /// A record that comes again takes the later ones of its key queue from the batch that had them.
    pub fn deliver(&mut self, logs: &[Log], facts: BatchFacts) {
        for &claim in &facts.claims {
            if let State::Held(earlier) = self.state(claim) {
                self.release_followers(logs, earlier, &[claim]);
            }
            let tenure = &mut self.tenures[claim.tenure];
            if let Some(key) = logs[tenure.partition].entries[claim.index].queue {
                let queue = tenure.key_queues.entry(key).or_default();
                queue.open.insert(claim.index);
                queue.newest = queue.newest.max(Some(claim.index));
            }
            tenure.due_times.remove(&claim.index);
            tenure.states[claim.index] = State::Held(self.batches.len());
        }
        self.batches.push(facts);
    }

    pub fn holds(&self, batch: usize, claim: Claim) -> bool {
        !self.tenures[claim.tenure].over && self.state(claim) == State::Held(batch)
    }

    /// The records that a batch's receipt covers.
    pub fn covered(&self, batch: usize) -> Vec<Claim> {
        self.batches[batch].claims.iter().copied().filter(|&claim| self.holds(batch, claim)).collect()
    }

    /// Not `certain` where the gateway's answer leaves open whether it took this record.
    pub fn settle(&mut self, logs: &[Log], claim: Claim, certain: bool) {
        self.facts(claim).finished = true;
        self.set(claim, State::Settled);
        let tenure = &mut self.tenures[claim.tenure];
        tenure.accepted.extend(certain.then_some(claim.index));
        if let Some(queue) = logs[tenure.partition].entries[claim.index].queue {
            tenure.key_queues.entry(queue).or_default().open.remove(&claim.index);
        }
    }

    /// Giving a record back also gives back the later ones of its key queue in that batch.
    pub fn release_followers(&mut self, logs: &[Log], batch: usize, returned: &[Claim]) {
        let mut firsts = BTreeMap::new();
        for claim in returned {
            let queue = logs[self.tenures[claim.tenure].partition].entries[claim.index].queue;
            if let Some(first) = queue.map(|queue| firsts.entry((claim.tenure, queue)).or_insert(claim.index)) {
                *first = claim.index.min(*first);
            }
        }
        for ((tenure, queue), first) in firsts {
            let Tenure { states, key_queues, .. } = &mut self.tenures[tenure];
            for &index in key_queues[&queue].open.range(first + 1..) {
                match &mut states[index] {
                    State::Transacting { recalled, .. } => *recalled = true,
                    state if *state == State::Held(batch) => *state = State::Returned,
                    _ => {}
                }
            }
        }
    }
}
