//! Sending the ledger's commits, plain or in a transaction, and telling it how they ended.

use std::time::Duration;

use super::context::Context;
use super::group_commands::GroupCommands;
use super::metadata::Metadata;
use super::spill::Spill;
use super::storage::StorageCheck;
use super::trouble::Source;
use super::{Action, Commit, PartitionCommit, Request};
use crate::config::OffsetStore;
use crate::consume::metrics::Observation;
use crate::consume::offsets::{Unsaved, is_too_long};
use crate::consume::state_topic::{Bases, Written};
use crate::error::{Error, Reason, Result};
use crate::kafka::is_unknown_member;
use crate::ledger::{CommitOutcome, Saved, Time};

/// A commit that took this long may have been sent again on a new connection. The broker can then store the copy on
/// the old one after later commits, since it fences nothing within a generation.
const SLOW_COMMIT: Duration = Duration::from_secs(1);

/// How long after a slow commit the offsets are stored again at every tick and drain, changed or not.
const DOUBT: Duration = Duration::from_secs(30);

/// The `offset.metadata.max.bytes` that the ledger takes for granted.
const LEAST_LIMIT_BYTES: usize = 256;

#[derive(Default)]
pub struct Commits {
    /// Once the group has transacted, so does every commit, since a plain one could overtake a transaction's.
    transacting: bool,
    spill: Option<Spill>,
    pub bases: Bases,
    started_at: Time,
    doubt_until: Time,
    /// A rebalance has come since the last commit was sent, so its answer may be about an earlier member id.
    is_overtaken: bool,
    /// The broker has refused a commit whose checkpoints could be no shorter, so it was their marks that had no room.
    lacks_room_for_marks: bool,
}

impl Commits {
    pub fn start(&mut self, context: &mut Context, metadata: &Metadata, commands: &GroupCommands) {
        if let Some(spill) = self.spill.take_if(|spill| !spill.written.is_empty()) {
            return self.commit_spill(context, spill);
        }
        let Some(commit) = context.ledger.poll_commit(context.now) else { return };
        self.started_at = context.now;
        let place = |saved: Saved| PartitionCommit {
            topic_id: metadata.topic_id(&saved.at.topic),
            assignment: context.held.get(&saved.at),
            marks: commands.marks(&saved.at),
            saved,
        };
        let partitions = commit.partitions.into_iter().map(place).collect();
        let transactions = Some(commit.transactions).filter(|calls| self.transacting || !calls.is_empty());
        match Spill::start(context, &mut self.bases, Commit { partitions, transactions }) {
            Ok(spill) => self.spill = Some(spill),
            Err(commit) => self.send(context, commit),
        }
    }

    /// The commit is sent by `start`, once the turn's other events have shown whether its partitions are still held.
    pub fn end_spill(&mut self, context: &mut Context, storage: &mut StorageCheck, written: Result<Vec<Written>>) {
        let mut spill = self.spill.take().expect("a response answers a request");
        match written {
            Ok(written) => {
                spill.written = written;
                self.spill = Some(spill);
            }
            Err(error) => {
                self.fail_spill(context, spill, error.clone());
                if !error.reason.retriable() {
                    storage.refuse(context, error);
                }
            }
        }
    }

    fn commit_spill(&mut self, context: &mut Context, spill: Spill) {
        if !spill.is_valid(context) {
            let error = Error::new(Reason::CommitFailed, "the commit was overtaken while its snapshots were written");
            return self.fail_spill(context, spill, error);
        }
        self.started_at = context.now;
        let commit = spill.finish(&mut self.bases, context.ledger.has_transacted());
        self.send(context, commit);
    }

    fn send(&mut self, context: &mut Context, mut commit: Commit) {
        self.is_overtaken = false;
        let limit_bytes =
            if self.lacks_room_for_marks { LEAST_LIMIT_BYTES } else { context.ledger.metadata_limit_bytes() };
        for PartitionCommit { saved, marks, .. } in &mut commit.partitions {
            marks.put_on(&saved.at, &mut saved.checkpoint, limit_bytes);
        }
        context.request(Request::Commit(commit));
    }

    fn fail_spill(&mut self, context: &mut Context, spill: Spill, error: Error) {
        if let Some(ids) = spill.commit.transactions {
            let error = Error { reason: Reason::TransactionAborted, ..error.clone() };
            context.act(Action::AbortTransaction { ids, error });
        }
        // Nothing was sent that could land late.
        self.started_at = context.now;
        self.end(context, CommitOutcome::Failed, Some(error));
    }

    /// Returns false where the commit counts as stored though it left partitions out. It does, or one partition would
    /// hold up every later commit.
    pub fn end_save(&mut self, context: &mut Context, saved: Result<Vec<Unsaved>>) -> bool {
        let unsaved = match saved {
            Ok(unsaved) => unsaved,
            Err(error) => {
                let outcome = if is_too_long(&error) { CommitOutcome::TooLong } else { CommitOutcome::Failed };
                self.end(context, outcome, Some(error));
                return true;
            }
        };
        for unsaved in &unsaved {
            if let Unsaved::Void(at, error) = unsaved
                && let Some(assignment) = context.held.get(at)
            {
                tracing::warn!(partition = %at, "starting again from the stored offset: {error}");
                context.ledger.handle_reload(assignment, context.now);
            }
        }
        let failure = unsaved.first().map(|(Unsaved::Late(error) | Unsaved::Void(_, error))| error);
        self.end(context, CommitOutcome::Stored, failure.cloned());
        if let Some(error) = failure {
            context.confirmations.fail_confirmed(&context.ledger, error);
        }
        failure.is_none()
    }

    pub fn end_transaction(&mut self, context: &mut Context, outcome: CommitOutcome, failure: Option<Error>) {
        // One that Kafka will never run, for want of a right or a version, must not keep acks from being committed.
        self.transacting |= !matches!(outcome, CommitOutcome::Refused | CommitOutcome::TooLong);
        self.end(context, outcome, failure);
    }

    fn end(&mut self, context: &mut Context, outcome: CommitOutcome, failure: Option<Error>) {
        let (took, limit_before) = (context.now - self.started_at, context.ledger.metadata_limit_bytes());
        context.observe(Observation::CommitTook(took));
        context.ledger.handle_commit(outcome, context.now);
        context.is_dropped &= outcome != CommitOutcome::Stored;
        context.is_dropped |= !self.is_overtaken && failure.as_ref().is_some_and(is_unknown_member);
        self.bases.end_commit(outcome == CommitOutcome::Stored);
        self.lacks_room_for_marks |=
            outcome == CommitOutcome::TooLong && context.ledger.metadata_limit_bytes() == limit_before;
        if context.config().offsets == OffsetStore::Kafka && !self.transacting && took >= SLOW_COMMIT {
            self.doubt_until = context.now + DOUBT;
        }
        if let bytes = context.ledger.metadata_limit_bytes()
            && bytes < limit_before
        {
            tracing::info!(bytes, "the broker limits a commit's metadata, so checkpoints are kept shorter");
        } else if outcome != CommitOutcome::Refused {
            // A refusal is its caller's trouble, and not the group's.
            context.observe(Observation::Commit { stored: failure.is_none() });
            context.note(Source::Commit, failure);
        }
    }

    pub fn note_rebalance(&mut self, context: &mut Context) {
        (self.is_overtaken, context.is_dropped) = (true, false);
    }

    pub fn repeat_if_in_doubt(&self, context: &mut Context) {
        if context.now < self.doubt_until {
            context.ledger.handle_doubt();
        }
    }
}
