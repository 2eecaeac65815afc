//! Commits and transactions at the model broker, and what may be promised once they are there.

use std::collections::BTreeSet;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::broker::{Link, timeout};
use super::coordinator::MemberId;
use super::history::{Claim, State};
use super::log::place;
use super::world::{Fault, World};
use crate::consume::machine::{Commit, Response};
use crate::consume::offsets::StartOffset;
use crate::consume::state_topic::{Pointer, StateResponse};
use crate::error::{Error, Reason, Result};
use crate::ledger::{CommitOutcome, Stale, Transacted, TransactionId};
use crate::record::{Checkpoint, Position};

/// A caller's transaction.
#[derive(Default)]
pub struct Call {
    pub claims: Vec<Claim>,
    /// The broker refuses one of its records.
    pub bad: bool,
    pub refusal: Option<Stale>,
    met_failure: bool,
    written: bool,
}

/// What a gateway had accepted when it built a commit.
#[derive(Debug, Default)]
pub struct Promises {
    acks: Vec<Claim>,
    due_times: Vec<(Claim, Instant)>,
    /// Of group commands, each with its partition.
    steps: Vec<(usize, usize)>,
}

#[derive(Debug, Default)]
struct Sent {
    gateway: usize,
    member: MemberId,
    checkpoints: Vec<(usize, Checkpoint)>,
    calls: Option<Vec<TransactionId>>,
    promises: Promises,
    transacted: Vec<Claim>,
    bad: bool,
}

fn plain(outcome: CommitOutcome) -> Result<()> {
    match outcome {
        CommitOutcome::Stored => Ok(()),
        CommitOutcome::TooLong => Err(Error::new(Reason::RequestTooLarge, "the metadata is too long")),
        _ => Err(timeout()),
    }
}

impl World<'_> {
    pub fn promises_of(&self, gateway: usize) -> Promises {
        let tenures = self.gateways[gateway].tenures().into_iter();
        Promises {
            acks: tenures.clone().flat_map(|tenure| self.history.unstored(tenure)).collect(),
            steps: self.gateways[gateway].follower.taken.clone(),
            due_times: tenures.flat_map(|tenure| self.history.due_times(tenure)).collect(),
        }
    }

    pub fn send_commit(&mut self, gateway: usize, link: &Link, commit: Commit) -> BoxFuture<'static, Response> {
        let spilled = commit.partitions.iter().any(|it| Pointer::decode(&it.saved.at, &it.saved.checkpoint).is_some());
        let promises =
            if spilled { std::mem::take(&mut self.gateways[gateway].spilled) } else { self.promises_of(gateway) };
        let process = &self.gateways[gateway];
        let calls = commit.transactions.iter().flatten().map(|id| &process.calls[id]);
        let saved = commit.partitions.into_iter().map(|it| it.saved);
        let sent = Sent {
            gateway,
            member: *process.member.id.lock(),
            checkpoints: saved.map(|saved| (saved.at.partition as usize, saved.checkpoint)).collect(),
            promises,
            transacted: calls.clone().flat_map(|call| call.claims.clone()).collect(),
            bad: calls.clone().any(|call| call.bad),
            calls: commit.transactions,
        };
        self.run.trace(format_args!("{sent:?}"));
        let respond = move |world: &mut World| {
            let (outcome, stored) = world.judge_commit(&sent);
            if stored {
                world.store(&sent);
            }
            match sent.calls {
                Some(_) => Response::Transacted { outcome, failure: plain(outcome).err() },
                None => Response::Saved(plain(outcome).map(|()| Vec::new())),
            }
        };
        link.ask(respond).boxed()
    }

    pub fn store_starts(&mut self, gateway: usize, member: MemberId, starts: Vec<StartOffset>) -> Result<()> {
        let checkpoints = starts.into_iter().map(|it| (it.at.partition as usize, it.offset.into())).collect();
        let sent = Sent { gateway, member, checkpoints, ..Sent::default() };
        self.run.trace(format_args!("starts: {sent:?}"));
        let (outcome, stored) = self.judge_commit(&sent);
        if stored && self.scenario.config.start == Position::Latest && self.logs.iter().all(|it| it.stored.is_none()) {
            self.run.reach("founded");
            for (partition, log) in self.logs.iter().enumerate() {
                self.history.pass_over(partition, log.published);
            }
        }
        if stored {
            self.store(&sent);
        }
        plain(outcome)
    }

    /// What its sender will hear, and whether it is stored.
    fn judge_commit(&mut self, sent: &Sent) -> (CommitOutcome, bool) {
        let shared = sent.calls.as_ref().is_some_and(|calls| calls.len() > 1);
        let (outcome, stored, situation) = if self.coordinator.members[sent.gateway] != Some(sent.member) {
            (CommitOutcome::Failed, false, "fenced")
        } else if sent.checkpoints.iter().any(|(_, it)| it.metadata.len() > self.scenario.metadata_chars) {
            (CommitOutcome::TooLong, false, "metadata too long")
        } else if sent.bad {
            (CommitOutcome::Refused, false, if shared { "shared transaction refused" } else { "refused" })
        } else if self.fault(Fault::LostRequest, 4) {
            (CommitOutcome::Failed, false, "failed")
        } else if !self.fault(Fault::LostAnswer, 6) {
            (CommitOutcome::Stored, true, "stored")
        } else if sent.calls.is_none() {
            (CommitOutcome::Failed, true, "failed and stored")
        } else if self.run.rng.bool() {
            (CommitOutcome::Unknown, true, "unknown and committed")
        } else {
            (CommitOutcome::Unknown, false, "unknown and aborted")
        };
        self.run.trace(format_args!("a commit of gateway {} lands", sent.gateway));
        self.run.reach(situation);
        (outcome, stored)
    }

    fn store(&mut self, sent: &Sent) {
        for &claim in &sent.transacted {
            self.history.facts(claim).finished = true;
            let again = self.history.promises(claim).is_some_and(|it| std::mem::replace(&mut it.transacted, true));
            assert!(!again, "promise 5: a second transaction commits a result for {claim:?}");
        }
        for id in sent.calls.iter().flatten() {
            self.gateways[sent.gateway].calls.entry(*id).and_modify(|call| call.written = true);
        }
        for (partition, checkpoint) in &sent.checkpoints {
            self.logs[*partition].stored = Some(checkpoint.clone());
            self.logs[*partition].commits += 1;
            for &(id, _) in sent.promises.steps.iter().filter(|(_, of)| of == partition) {
                self.commands.note_stored(id);
            }
            let unmarked = Pointer::decode(&place(*partition), checkpoint).is_some_and(|it| !it.no_repeats);
            let above = &self.history.records[*partition][self.logs[*partition].index_of(checkpoint.offset)..];
            assert!(
                !unmarked || sent.calls.is_none() && !above.iter().any(|facts| facts.transacted),
                "promise 5: the loss of a transaction's snapshot would go unnoticed"
            );
            self.check_commit(*partition);
        }
        let saved = sent.checkpoints.iter().map(|&(partition, _)| partition).collect();
        self.promise(&[&sent.promises.acks[..], &sent.transacted[..]].concat(), saved);
        self.history.promise_due_times(&sent.promises.due_times);
    }

    /// These records must never come again, so the store must show them, as it must all else on these partitions.
    pub fn promise(&mut self, claims: &[Claim], mut partitions: BTreeSet<usize>) {
        for &claim in claims {
            if self.history.promises(claim).is_some_and(|facts| !std::mem::replace(&mut facts.durable, true)) {
                partitions.insert(self.history.tenures[claim.tenure].partition);
            }
            self.history.tenures[claim.tenure].accepted.remove(&claim.index);
        }
        for partition in partitions {
            self.check_acks_are_stored(partition);
        }
    }

    pub fn note_failed_commit(&mut self, gateway: usize, response: &Response) {
        match response {
            Response::Transacted { outcome: CommitOutcome::Unknown, .. } => self.excuse(gateway),
            Response::Transacted { outcome: CommitOutcome::Failed, .. }
            | Response::Saved(Err(_))
            | Response::State(StateResponse::Write(Err(_))) => {}
            _ => return,
        }
        for tenure in self.gateways[gateway].tenures() {
            let tenure = &mut self.history.tenures[tenure];
            tenure.failed_commits += u32::from(tenure.drain.is_some());
            tenure.troubled |= tenure.failed_commits >= 10;
        }
        self.note_failed_calls(gateway);
    }

    pub fn note_failed_calls(&mut self, gateway: usize) {
        for call in self.gateways[gateway].calls.values_mut() {
            call.met_failure = true;
        }
    }

    /// It is not `released` where a seek or a reload ends it.
    pub fn end_tenure(&mut self, tenure: usize, released: bool) {
        if released && !self.history.tenures[tenure].troubled {
            self.check_leases_are_over(tenure);
            self.promise(&self.history.unstored(tenure), BTreeSet::new());
            self.history.promise_due_times(&self.history.due_times(tenure));
            self.check_handover(tenure);
            self.run.reach("clean drain");
        }
        self.history.tenures[tenure].over = true;
    }

    pub fn end_call(&mut self, gateway: usize, id: TransactionId, result: Transacted) {
        self.run.trace(format_args!("{id:?} ends as {result:?}"));
        let call = self.gateways[gateway].calls.remove(&id).expect("a transaction is answered once");
        let truthful = match result {
            Transacted::Committed => call.written,
            Transacted::Aborted => !call.written && (call.bad || call.met_failure),
            Transacted::Revoked => !call.written,
            Transacted::Unknown => true,
        };
        assert!(truthful, "transactions: {id:?} is answered with {result:?}, which is not what befell it");
        for claim in call.claims {
            match self.history.state(claim) {
                _ if result == Transacted::Committed => self.history.settle(&self.logs, claim, false),
                State::Transacting { batch, recalled: false } => self.history.set(claim, State::Held(batch)),
                _ => self.history.set(claim, State::Returned),
            }
        }
    }
}
