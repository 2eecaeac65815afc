//! The waiting calls and open streams of a group, and sharing its records among them in turn.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use tokio::sync::oneshot::Sender;

use super::confirmations::AfterCommit;
use super::context::Context;
use crate::config::CommitPolicy;
use crate::consume::subscription::Outlet;
use crate::consume::{Received, StreamEvent, shutting_down};
use crate::error::{Error, Result};
use crate::ledger::{Batch, CloseReason, Idle, LeaseRequest, Receipt, Settlement, Stale, StreamId, Time, Window};

/// How long past its wait a receive stays for a join, so that a first call does not come back empty.
const JOIN_GRACE: Duration = Duration::from_secs(10);

/// A `receive` that has no records yet.
pub struct Waiter {
    pub request: LeaseRequest,
    pub deadline: Instant,
    pub stale: Vec<Stale>,
    pub reply: Sender<Reply>,
}

pub enum Reply {
    Done(Result<Received>),
    /// The member left before it could serve this call, whose acks had this result. Ask the next member.
    Again(Vec<Stale>),
}

struct Stream {
    request: LeaseRequest,
    window: Window,
    outlet: Outlet,
}

#[derive(Default)]
pub struct Receivers {
    waiters: VecDeque<Waiter>,
    /// No waiter's time is up before this.
    earliest_deadline: Option<Time>,
    /// Whether a waiter has ever continued a batch. Other groups are spared the search for one.
    any_continues: bool,
    streams: VecDeque<Stream>,
    /// The size of the last batch asked for, which is read ahead while its receiver works.
    prefetch_hint: usize,
    /// When to tell the ledger again that receivers go without.
    starved_due: Option<Time>,
    used_at: Time,
}

impl Receivers {
    pub fn count(&self) -> usize {
        self.streams.len() + self.waiters.iter().filter(|waiter| !waiter.reply.is_closed()).count()
    }

    /// A waiter that outstays its deadline for a join is looked at in every turn, and calls for none.
    pub fn due(&self, now: Time) -> Option<Time> {
        self.starved_due.into_iter().chain(self.earliest_deadline.filter(|&due| due > now)).min()
    }

    pub fn broadcast(&self, event: impl Fn() -> StreamEvent) {
        for stream in &self.streams {
            stream.outlet.send(Ok(event()));
        }
    }

    pub fn note_use(&mut self, context: &Context) {
        self.used_at = context.now;
    }

    pub fn is_in_use(&mut self, context: &Context) -> bool {
        self.waiters.retain(|waiter| !waiter.reply.is_closed());
        self.count() > 0 || context.ledger.has_live_leases()
    }

    pub fn has_been_unused(&mut self, context: &Context) -> bool {
        if self.is_in_use(context) {
            self.note_use(context);
            return false;
        }
        context.now >= self.used_at + context.config().idle_timeout
    }

    pub fn add_waiter(&mut self, context: &Context, waiter: Waiter) {
        let deadline = waiter.deadline.saturating_duration_since(context.origin);
        self.earliest_deadline = Some(self.earliest_deadline.map_or(deadline, |earliest| earliest.min(deadline)));
        self.any_continues |= waiter.request.continues.is_some();
        self.waiters.push_back(waiter);
    }

    pub fn add_stream(&mut self, request: LeaseRequest, outlet: Outlet) {
        let window = request.window.expect("a stream has a window");
        self.streams.push_back(Stream { request, window, outlet });
    }

    pub fn remove_stream(&mut self, context: &mut Context, id: StreamId, reason: CloseReason, unseen: Vec<Receipt>) {
        self.streams.retain(|stream| stream.window.stream_id != id);
        for receipt in unseen {
            take_back(context, receipt);
        }
        context.ledger.handle_stream_end(id, reason, context.now);
    }

    /// Breaks where the ledger needs records first. Each receiver keeps its turn until the next call.
    pub fn serve(&mut self, context: &mut Context) -> ControlFlow<()> {
        let mut starved = false;
        if !context.is_paused() && !context.commands_unread && !context.is_dropped {
            while self.serve_waiter(context)? | self.serve_streams(context, &mut starved)? {}
            starved |= !self.waiters.is_empty();
        }
        if starved {
            context.top_up(self.prefetch_hint)?
        } else {
            context.read_ahead(self.prefetch_hint)?
        }
        self.starved_due = if starved { context.ledger.handle_starved(context.now) } else { None };
        ControlFlow::Continue(())
    }

    fn lease(&mut self, context: &mut Context, request: LeaseRequest) -> ControlFlow<(), Option<Batch>> {
        self.prefetch_hint = request.max_records;
        if !context.ledger.can_fill(&request) {
            context.top_up(context.ledger.demand(&request))?;
        }
        ControlFlow::Continue(context.ledger.lease(&request, context.now))
    }

    fn serve_waiter(&mut self, context: &mut Context) -> ControlFlow<(), bool> {
        while self.waiters.pop_front_if(|waiter| waiter.reply.is_closed()).is_some() {}
        let mut turn = 0;
        let batch = loop {
            let Some(waiter) = self.waiters.get(turn) else { return ControlFlow::Continue(false) };
            if let Some(batch) = self.lease(context, waiter.request)? {
                break batch;
            }
            if !self.any_continues {
                return ControlFlow::Continue(false);
            }
            // One that continues a batch may take records that no other can.
            let continues = |waiter: &Waiter| waiter.request.continues.is_some() && !waiter.reply.is_closed();
            turn += 1;
            turn += self.waiters.range(turn..).position(continues).unwrap_or(self.waiters.len());
        };
        let waiter = self.waiters.remove(turn).expect("the waiter that asked");
        if context.config().commit == CommitPolicy::AtMostOnce {
            context.when_committed(AfterCommit::Batch(waiter, batch));
        } else {
            self.answer(context, waiter, Ok(Ok(batch)));
        }
        ControlFlow::Continue(true)
    }

    /// One batch for each stream that has room, in turn, until the records run out.
    fn serve_streams(&mut self, context: &mut Context, starved: &mut bool) -> ControlFlow<(), bool> {
        let mut served = false;
        *starved = false;
        for _ in 0..self.streams.len() {
            let Stream { request, window, ref outlet } = self.streams[0];
            if context.ledger.demand(&request) > 0 && outlet.has_room(window) {
                if let Some(batch) = self.lease(context, request)? {
                    let outlet = &self.streams[0].outlet;
                    outlet.reserve(&batch);
                    if context.config().commit == CommitPolicy::AtMostOnce {
                        context.when_committed(AfterCommit::StreamBatch(outlet.clone(), batch));
                    } else {
                        send(context, outlet, batch);
                    }
                    served = true;
                } else if !context.ledger.has_deliverable() {
                    *starved = true;
                    break;
                }
            }
            self.streams.rotate_left(1);
        }
        ControlFlow::Continue(served)
    }

    pub fn answer(&mut self, context: &mut Context, waiter: Waiter, batch: Result<Result<Batch, Idle>>) {
        self.note_use(context);
        let assignment_epoch = context.assignment_epoch;
        let received = batch.map(|batch| Received { batch, stale: waiter.stale, assignment_epoch });
        if let Err(Reply::Done(Ok(Received { batch: Ok(batch), .. }))) = waiter.reply.send(Reply::Done(received)) {
            take_back(context, batch.receipt);
        }
    }

    pub fn is_overdue(&self, context: &Context) -> bool {
        self.earliest_deadline.is_some_and(|earliest| earliest <= context.now)
    }

    pub fn answer_overdue(&mut self, context: &mut Context, idle: Idle) {
        let (now, grace) =
            (context.origin + context.now, if idle == Idle::Joining { JOIN_GRACE } else { Duration::ZERO });
        for waiter in std::mem::take(&mut self.waiters) {
            if waiter.deadline + grace <= now {
                self.answer(context, waiter, Ok(Err(idle)));
            } else {
                self.waiters.push_back(waiter);
            }
        }
        let earliest = self.waiters.iter().map(|waiter| waiter.deadline).min();
        self.earliest_deadline = earliest.map(|it| it.saturating_duration_since(context.origin));
    }

    /// Ends every call and stream, as the member leaves.
    pub fn dismiss(&mut self, context: &mut Context, failure: Option<&Error>) {
        let stopping = context.conditions.stopping;
        let idle = if stopping { Idle::Unavailable } else { Idle::NoPartitions };
        for waiter in std::mem::take(&mut self.waiters) {
            self.answer(context, waiter, failure.cloned().map_or(Ok(Err(idle)), Err));
        }
        for stream in self.streams.drain(..) {
            if let Some(error) = failure.cloned().or_else(|| stopping.then(shutting_down)) {
                stream.outlet.send(Err(error));
            }
        }
    }
}

pub fn send(context: &mut Context, outlet: &Outlet, batch: Batch) {
    if let Some(StreamEvent::Batch(batch)) = outlet.send(Ok(StreamEvent::Batch(batch))) {
        take_back(context, batch.receipt);
    }
}

fn take_back(context: &mut Context, unseen: Receipt) {
    context.ledger.handle_settlement(&Settlement::unseen(unseen), context.now);
}
