//! One member of a consumer group, as a machine that does no I/O and is handed the time.
//!
//! Each part owns its state, and works on the ledger through the `Context`. This file only routes events to them.

mod assignment_check;
mod cleanups;
mod commands;
mod commits;
mod confirmations;
mod context;
mod dead_letters;
mod events;
mod fetches;
mod group_commands;
mod membership;
mod metadata;
mod offset_fetch;
mod receivers;
mod redrives;
#[cfg(test)]
#[path = "../../tests/simulator/mod.rs"]
mod simulator;
mod snapshots;
mod spill;
mod status;
mod steps;
mod storage;
#[cfg(test)]
mod tests;
mod trouble;

use std::time::{Duration, Instant};

pub use self::commands::Command;
use self::context::Context;
pub use self::context::Setup;
pub use self::events::{Action, Commit, Conditions, Event, PartitionCommit, Readings, Request, Response};
pub use self::receivers::{Reply, Waiter};
pub use self::redrives::{FoundRedrives, RedriveRequest, RedriveResponse};
use super::StreamEvent;
use super::state_topic::StateResponse;
use crate::kafka::{Arrival, Membership};
use crate::ledger::{self, Assignment, SweepId, Tally, Time};
use crate::record::TopicName;

/// How often `Event::Tick` is due.
pub const TICK: Duration = Duration::from_millis(250);

/// In each turn: `handle` an `Event::Time` and then whatever else has happened, and carry out what `poll_action`
/// returns until that is `None`. Begin another turn no later than `poll_timeout`. Once it `has_left`, `finish` it.
///
/// Callers are answered on the channels that their commands bring.
pub struct Machine {
    context: Context,
    membership: membership::State,
    assignment_check: assignment_check::AssignmentCheck,
    offset_fetch: offset_fetch::OffsetFetch,
    metadata: metadata::Metadata,
    fetches: fetches::Fetches,
    receivers: receivers::Receivers,
    commits: commits::Commits,
    dead_letters: dead_letters::DeadLetters,
    group_commands: group_commands::GroupCommands,
    redrives: redrives::Redrives,
    storage: storage::StorageCheck,
    snapshots: snapshots::Snapshots,
    cleanups: cleanups::Cleanups,
}

impl Machine {
    /// `topics` are sorted, and empty under a pattern.
    pub fn new(setup: Setup, topics: Vec<TopicName>) -> Self {
        Self {
            context: Context::new(setup),
            membership: membership::State::new(topics),
            assignment_check: Default::default(),
            offset_fetch: Default::default(),
            metadata: Default::default(),
            fetches: Default::default(),
            receivers: Default::default(),
            commits: Default::default(),
            dead_letters: Default::default(),
            group_commands: Default::default(),
            redrives: Default::default(),
            storage: Default::default(),
            snapshots: Default::default(),
            cleanups: Default::default(),
        }
    }

    pub fn handle(&mut self, event: Event) {
        self.context.is_unpacking &= matches!(event, Event::BufferEmpty);
        match event {
            Event::Time(now, conditions) => self.context.begin_turn(now, conditions),
            Event::Tick(readings) => self.tick(readings),
            Event::Command(command) => self.handle_command(command),
            Event::Transaction { id, ack } => {
                self.receivers.note_use(&self.context);
                if let Err(stale) = self.context.ledger.handle_transaction(id, &ack, self.context.now) {
                    self.context.act(Action::RefuseTransaction { id, stale });
                }
            }
            Event::Commands(news) => self.group_commands.handle_news(&mut self.context, news),
            Event::Membership(event) => self.handle_membership(event),
            Event::Response(response) => self.handle_response(response),
            Event::BufferEmpty => self.context.buffer_empty = true,
            Event::BufferExpiring => self.context.buffer_expiring = true,
        }
        self.follow_ledger();
    }

    /// What `Action::Unpack` finds. It is apart from `Event`, which is large to move for every record.
    pub fn handle_arrival(&mut self, assignment: Assignment, arrival: Arrival) {
        self.fetches.handle_arrival(&mut self.context, assignment, arrival);
        if self.context.ledger.has_actions() {
            self.follow_ledger();
        }
    }

    /// What `Action::Refetch` finds.
    pub fn handle_refetched(&mut self, sweep: SweepId, arrival: Arrival) {
        self.fetches.handle_refetched(&mut self.context, sweep, arrival);
        if self.context.ledger.has_actions() {
            self.follow_ledger();
        }
    }

    pub fn poll_action(&mut self) -> Option<Action> {
        while self.context.actions.is_empty() && self.advance() {}
        self.context.actions.pop_front()
    }

    pub fn poll_timeout(&self) -> Option<Instant> {
        let context = &self.context;
        let due = [
            context.ledger.poll_timeout().map(|due| due.max(self.storage.next_look(context.now))),
            self.receivers.due(context.now),
            self.offset_fetch.due(),
            self.fetches.due(),
        ];
        due.into_iter().flatten().min().map(|due: Time| context.origin + due)
    }

    pub fn poll_tally(&mut self) -> Tally {
        self.context.ledger.poll_tally()
    }

    pub fn has_left(&self) -> bool {
        self.membership.has_left(&self.context)
    }

    /// Answers everyone who still waits, and the commands that came too late. Call it once the coordinator has been
    /// told and the next member can start, since those callers will ask for one.
    pub fn finish(mut self, late: impl Iterator<Item = Command>) {
        self.context.confirmations.fail_all();
        self.resume_confirmed();
        self.receivers.dismiss(&mut self.context, self.membership.failure());
        self.membership.finish(late);
    }

    /// Does the next thing that the state allows. Returns whether more may follow from it.
    fn advance(&mut self) -> bool {
        if !std::mem::take(&mut self.context.is_unpacking) {
            self.context.ledger.handle_time(self.context.now);
        }
        self.follow_ledger();
        self.resume_confirmed();
        if self.apply_commands().is_break() {
            return true;
        }
        // Before the commit, so that one covers every batch that waits for it.
        if self.receivers.serve(&mut self.context).is_break() {
            return true;
        }
        if self.receivers.is_overdue(&self.context) {
            let idle = self.idle();
            self.receivers.answer_overdue(&mut self.context, idle);
        }
        self.follow_ledger();
        let context = &mut self.context;
        self.membership.answer_revoke(context, self.offset_fetch.is_running());
        self.storage.start(context, self.membership.is_rebalancing() || self.membership.is_leaving());
        if !self.storage.holds_commits() {
            self.commits.start(context, &self.metadata, &self.group_commands);
        }
        self.snapshots.start(context);
        self.offset_fetch.start(context, &self.membership.subscribed);
        self.fetches.find_bounds(context);
        self.dead_letters.start(context);
        self.redrives.start(context);
        context.ledger.has_actions() || context.confirmations.has_ended(&context.ledger)
    }

    /// Passes on what the ledger asks for, which also keeps `Context::held` true.
    fn follow_ledger(&mut self) {
        let (context, mut released) = (&mut self.context, Vec::new());
        while let Some(action) = context.ledger.poll_action() {
            match action {
                ledger::Action::Load { assignment, at } => {
                    self.commits.bases.take(&at, context.now);
                    self.group_commands.await_load(context, &at);
                    self.offset_fetch.queue(context, assignment, at);
                }
                ledger::Action::Fetch { assignment, at, offset } => {
                    self.fetches.start(context, &self.metadata, assignment, at, offset);
                }
                ledger::Action::Halt { at } => self.fetches.stop(context, at),
                ledger::Action::Refetch { sweep, at, offset } => {
                    self.fetches.refetch(context, &self.metadata, sweep, at, offset)
                }
                ledger::Action::EndRefetch { at } => context.act(Action::EndRefetch(at)),
                ledger::Action::Deleted { at, records, first_offset } => {
                    self.fetches.log_deleted(context.now, &at, records, first_offset)
                }
                ledger::Action::BadDeliverAt { at, offset, held } => {
                    self.fetches.log_bad_deliver_at(context.now, &at, offset, held)
                }
                ledger::Action::Released { at } => {
                    context.held.remove(&at);
                    self.commits.bases.take(&at, context.now);
                    self.group_commands.forget(&at);
                    context.act(Action::Forget(at.clone()));
                    released.push(at);
                }
                ledger::Action::Abandoned { at, records, first_offset } => tracing::warn!(
                    partition = %at,
                    records,
                    first_offset,
                    "records were abandoned in receivers' hands, and may run twice at once"
                ),
                ledger::Action::DeadLetter(letter) => self.dead_letters.queue(letter),
                ledger::Action::Transacted { id, result } => context.act(Action::EndTransaction { id, result }),
                ledger::Action::Unconfirmed => {
                    context.confirmations.fail_all();
                    self.membership.note_uncommitted(context);
                    if context.conditions.stopping && context.trouble.of(trouble::Source::Commit).is_some() {
                        context.act(Action::FailStop);
                    }
                }
            }
        }
        if !released.is_empty() {
            let assignment_epoch = context.next_epoch();
            self.receivers.broadcast(|| StreamEvent::Revoked { partitions: released.clone(), assignment_epoch });
        }
    }

    fn tick(&mut self, readings: Readings) {
        let context = &mut self.context;
        context.ledger.handle_capacity(readings.capacity_bytes, context.now);
        context.set_wall_clock(readings.unix_ms);
        context.trouble.expire(context.now);
        context.confirmations.time_out(context.now, &context.trouble);
        self.commits.repeat_if_in_doubt(context);
        self.commits.bases.expire(context.now);
        self.assignment_check.start(context, readings.heartbeat_timed_out);
        self.dead_letters.report_held_back(context);
        self.redrives.tick(context);
        self.metadata.start(context, &self.membership.subscribed);
        self.storage.report(context);
        self.snapshots.report(context);
        self.cleanups.start(context, &self.metadata, &self.membership.subscribed);
        if readings.unheard {
            self.membership.explain_silence(context);
        }
        if self.receivers.has_been_unused(context) && !self.membership.is_leaving() {
            tracing::info!("no receiver for idle_timeout");
            self.leave(None);
        } else if readings.old_certificates && !self.membership.is_leaving() {
            // Receivers that are still there bring the next member.
            tracing::info!("joining again with the new certificates");
            self.leave(None);
        }
        self.report_gauges();
    }

    fn handle_membership(&mut self, event: Membership) {
        if matches!(event, Membership::Assigned(_) | Membership::Revoked { .. }) {
            self.storage.note_rebalance(&self.context);
            self.group_commands.note_rebalance();
            self.commits.note_rebalance(&mut self.context);
            // First, since the rebalance may hand the same partitions back.
            self.membership.lose_overtaken_revoke(&mut self.context);
            self.follow_ledger();
        }
        if matches!(event, Membership::Revoked { lost: false, .. }) {
            self.prepare_drain();
        }
        self.membership.handle(&mut self.context, &self.receivers, event);
    }

    fn prepare_drain(&mut self) {
        self.commits.repeat_if_in_doubt(&mut self.context);
        self.storage.begin_drain(&mut self.context);
    }

    fn handle_response(&mut self, response: Response) {
        let context = &mut self.context;
        match response {
            Response::Starts(mut starts) => {
                for (at, start) in self.offset_fetch.found(context, &mut starts) {
                    self.group_commands.inherit(context, &at, &mut start.checkpoint);
                }
                self.offset_fetch.end(context, &mut self.metadata, &mut self.snapshots, starts);
                self.follow_ledger();
                for command in self.offset_fetch.take_deferred() {
                    self.handle_command(command);
                }
            }
            Response::Bounds(bounds) => self.fetches.end_bounds(context, &mut self.metadata, bounds),
            Response::Metadata { topics, ends, listed } => {
                if let Some(matching) = self.metadata.end(context, topics, ends, listed) {
                    self.membership.subscribe(context, &self.receivers, matching);
                    self.metadata.forget_unused(context, &self.membership.subscribed);
                }
            }
            Response::OwnMember(member) => self.assignment_check.end(context, &self.membership, member),
            Response::Saved(saved) => {
                if !self.commits.end_save(context, saved) {
                    self.membership.note_uncommitted(context);
                }
            }
            Response::Transacted { outcome, failure } => self.commits.end_transaction(context, outcome, failure),
            Response::DeadLetters(written) => self.dead_letters.end(context, written),
            Response::Redrive(response) => self.redrives.end(context, response),
            Response::State(StateResponse::OldMember(found)) => self.storage.end_describe(context, found),
            Response::State(StateResponse::Open(opened)) => self.storage.end_open(context, opened),
            Response::State(StateResponse::Write(written)) => {
                self.commits.end_spill(context, &mut self.storage, written);
            }
            Response::State(StateResponse::Read(read)) => self.snapshots.end(context, &mut self.storage, read),
            Response::State(StateResponse::Cleanup(outcome)) => self.cleanups.end(context, outcome),
        }
    }
}
