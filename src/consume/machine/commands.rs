//! What callers ask of a group's member, and how each call goes on once it has its commit.

use tokio::sync::oneshot::Sender;

use super::confirmations::AfterCommit;
use super::{Action, Machine, Reply, Waiter, metadata, receivers};
use crate::config::CommitPolicy;
use crate::consume::operate::unknown_record;
use crate::consume::subscription::Outlet;
use crate::consume::{GroupStatus, Skipped, StreamEvent};
use crate::error::{Error, Result};
use crate::ledger::{self, Claim, CloseReason, LeaseRequest, Receipt, Settled, Settlement, StreamId};
use crate::record::TopicPartition;

pub enum Command {
    Receive {
        ack: Vec<Receipt>,
        waiter: Waiter,
    },
    Settle {
        settlement: Settlement,
        reply: Sender<Result<Settled>>,
    },
    /// A settlement that is answered once it is stored, whatever the group's commit policy.
    Commit {
        settlement: Settlement,
        reply: Sender<Result<Settled>>,
    },
    /// The records that a batch's receipt still covers.
    Claims(Receipt, Sender<Vec<Claim>>),
    Subscribe {
        request: LeaseRequest,
        outlet: Outlet,
        reply: Sender<()>,
    },
    /// `unseen` are the batches that never left the channel.
    Unsubscribe {
        stream_id: StreamId,
        close_reason: CloseReason,
        unseen: Vec<Receipt>,
    },
    /// A stream has room again.
    Wake,
    /// The state topic may have a redrive that is new to the member.
    Redriven,
    /// Answered once the member has an assignment.
    Join(Sender<Result<()>>),
    /// Answered with true once it has left, or with an error if it left settlements uncommitted.
    Leave(Sender<Result<bool>>),
    /// A leave that waits for no lease, since the receivers are gone.
    Abandon,
    /// Answered with false, and no leave, where the group has receivers.
    LeaveIfUnused(Sender<Result<bool>>),
    Seek {
        offsets: Vec<(TopicPartition, i64)>,
        reply: Sender<Result<Vec<(TopicPartition, i64)>>>,
    },
    Skip {
        at: TopicPartition,
        offset: i64,
        reply: Sender<Result<Skipped>>,
    },
    Latest(Vec<(TopicPartition, i64)>),
    Status(Sender<GroupStatus>),
    MemberId(Sender<Option<String>>),
}

impl Command {
    /// Answers a command that came when the group had no member. Most take a dropped reply to mean that.
    pub fn refuse(self) {
        match self {
            Self::Settle { settlement, reply } | Self::Commit { settlement, reply } => {
                drop(reply.send(Ok(settlement.all_revoked())))
            }
            Self::Receive { ack, mut waiter } => {
                waiter.stale.extend(Settlement { ack, ..Settlement::default() }.all_revoked().stale);
                drop(waiter.reply.send(Reply::Again(waiter.stale)));
            }
            _ => {}
        }
    }

    /// Answers a command where trying again at once would not help.
    pub fn fail(self, error: &Error) {
        match self {
            Self::Receive { waiter, .. } => drop(waiter.reply.send(Reply::Done(Err(error.clone())))),
            Self::Join(reply) => drop(reply.send(Err(error.clone()))),
            Self::Subscribe { outlet, reply, .. } => {
                outlet.send(Err(error.clone()));
                reply.send(()).ok();
            }
            _ => self.refuse(),
        }
    }
}

impl Machine {
    pub(super) fn handle_command(&mut self, command: Command) {
        let context = &mut self.context;
        if let Command::Receive { .. } | Command::Settle { .. } | Command::Unsubscribe { .. } | Command::Join(_) =
            command
        {
            self.receivers.note_use(context);
        }
        match command {
            Command::Receive { ack, waiter } if ack.is_empty() => self.add_waiter(waiter),
            Command::Receive { ack, mut waiter } => {
                let settlement = Settlement { ack, ..Settlement::default() };
                waiter.stale.extend(context.ledger.handle_settlement(&settlement, context.now).stale);
                self.once_settled(&settlement, AfterCommit::Receive(waiter));
            }
            Command::Settle { settlement, reply } => {
                let settled = context.ledger.handle_settlement(&settlement, context.now);
                self.once_settled(&settlement, AfterCommit::Settled(reply, settled));
            }
            Command::Commit { settlement, reply } => {
                let settled = context.ledger.handle_settlement(&settlement, context.now);
                context.ledger.hurry_commit();
                context.when_committed(AfterCommit::Settled(reply, settled));
            }
            Command::Claims(batch, reply) => drop(reply.send(context.ledger.claims_of(batch))),
            Command::Subscribe { .. } | Command::Join(_) if self.membership.is_leaving() => {
                self.membership.defer_until_left(command);
            }
            Command::Subscribe { request, outlet, reply } => {
                if self.membership.is_joined() || !context.held.is_empty() {
                    let (partitions, assignment_epoch) = (context.held.partitions(), context.assignment_epoch);
                    outlet.send(Ok(StreamEvent::Assigned { partitions, assignment_epoch }));
                }
                self.receivers.add_stream(request, outlet);
                reply.send(()).ok();
            }
            Command::Unsubscribe { stream_id, close_reason, unseen } => {
                self.receivers.remove_stream(context, stream_id, close_reason, unseen);
            }
            Command::Wake => {}
            Command::Redriven => self.redrives.hear(context),
            Command::Join(reply) => self.membership.await_join(reply),
            Command::LeaveIfUnused(reply) if !self.membership.is_leaving() && self.receivers.is_in_use(context) => {
                drop(reply.send(Ok(false)));
            }
            Command::Leave(reply) | Command::LeaveIfUnused(reply) => self.leave(Some(reply)),
            Command::Abandon => {
                self.leave(None);
                let context = &mut self.context;
                for (_, assignment) in context.held.iter() {
                    context.ledger.handle_revoked(assignment, context.now, context.now);
                }
            }
            Command::Seek { .. } if self.offset_fetch.is_running() => self.offset_fetch.defer(command),
            Command::Seek { mut offsets, reply } => {
                offsets.retain(|(at, offset)| {
                    context.held.get(at).is_some_and(|it| context.ledger.handle_seek(it, *offset, context.now))
                });
                // What the seek itself gave up is no failure of the seek.
                self.follow_ledger();
                self.context.when_committed(AfterCommit::Sought(reply, offsets));
            }
            Command::Skip { at, offset, reply } if self.fetches.skip_unreadable(context, &at, offset) => {
                context.when_committed(AfterCommit::Skipped(reply, Skipped::Discarded));
            }
            Command::Skip { at, offset, reply } => match context.ledger.handle_skip(&at, offset, context.now) {
                None => drop(reply.send(Err(unknown_record(&at, offset)))),
                Some(ledger::Skipped::Discarded) => {
                    context.when_committed(AfterCommit::Skipped(reply, Skipped::Discarded));
                }
                Some(ledger::Skipped::DeadLettering(record)) => self.dead_letters.await_skip(record, reply),
            },
            Command::Latest(ends) => metadata::note_ends(context, ends),
            Command::Status(reply) => {
                self.report_gauges();
                let status = Box::new(self.status());
                // After the gauges, so that a caller who scrapes them next sees the same.
                self.context.act(Action::TellStatus(reply, status));
            }
            Command::MemberId(reply) => context.act(Action::TellMemberId(reply)),
        }
    }

    pub(super) fn leave(&mut self, reply: Option<Sender<Result<bool>>>) {
        self.prepare_drain();
        self.membership.leave(&mut self.context, &self.receivers, reply);
    }

    fn add_waiter(&mut self, waiter: Waiter) {
        if self.membership.is_leaving() && !self.context.conditions.stopping {
            self.membership.defer_until_left(Command::Receive { ack: Vec::new(), waiter });
        } else {
            self.receivers.add_waiter(&self.context, waiter);
        }
    }

    /// Under `sync` an ack waits for the commit, even one that an earlier call made and is waiting on too.
    fn once_settled(&mut self, settlement: &Settlement, after: AfterCommit) {
        if self.context.config().commit == CommitPolicy::Sync && !settlement.ack.is_empty() {
            self.context.when_committed(after);
        } else {
            self.resume(after, Ok(()));
        }
    }

    pub(super) fn resume_confirmed(&mut self) {
        while let Some((after, stored)) = self.context.confirmations.poll_ended(&self.context.ledger) {
            self.resume(after, stored);
            self.follow_ledger();
        }
    }

    fn resume(&mut self, after: AfterCommit, stored: Result<()>) {
        let context = &mut self.context;
        match (after, stored) {
            (AfterCommit::Settled(reply, settled), stored) => drop(reply.send(stored.map(|()| settled))),
            (AfterCommit::Sought(reply, offsets), stored) => drop(reply.send(stored.map(|()| offsets))),
            (AfterCommit::Skipped(reply, skipped), stored) => drop(reply.send(stored.map(|()| skipped))),
            (AfterCommit::Step(id, at, done), stored) => {
                self.group_commands.end_commit(context, id, at, done, stored.is_ok());
            }
            (AfterCommit::Receive(waiter), Ok(())) => self.add_waiter(waiter),
            (AfterCommit::Receive(waiter), Err(error)) => self.receivers.answer(context, waiter, Err(error)),
            (AfterCommit::Batch(waiter, batch), stored) => {
                self.receivers.answer(context, waiter, stored.map(|()| Ok(batch)));
            }
            (AfterCommit::StreamBatch(outlet, batch), Ok(())) => receivers::send(context, &outlet, batch),
            (AfterCommit::StreamBatch(outlet, batch), Err(_)) => outlet.cancel(&batch),
            (AfterCommit::Fetch(assignment, at), stored) => {
                self.fetches.start_withheld(context, &self.metadata, (assignment, at), stored.is_ok());
            }
        }
    }
}
