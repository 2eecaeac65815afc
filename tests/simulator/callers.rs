//! The calls and streams that wait for a gateway's answer, and what each answer promises.

use std::collections::BTreeSet;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot::{self, Receiver, error::TryRecvError};

use super::history::Claim;
use super::log::place;
use super::receivers::Expected;
use super::world::World;
use crate::config::CommitPolicy;
use crate::consume::machine::{Command, Event, Reply, Waiter};
use crate::consume::subscription::Outlet;
use crate::consume::{Received, Skipped, StreamEvent};
use crate::error::Result;
use crate::ledger::{CloseReason, LeaseRequest, Receipt, Settled, StreamId, Window};
use crate::record::TopicPartition;

pub enum Caller {
    Receive(Receiver<Reply>, Vec<Expected>),
    Settle(Receiver<Result<Settled>>, Vec<Expected>),
    /// With the partition's count of commits at the time.
    Seek(Receiver<Result<Vec<(TopicPartition, i64)>>>, usize),
    Skip(Receiver<Result<Skipped>>, Claim),
    /// With the tenures that it ends.
    Leave(Receiver<Result<bool>>, Vec<usize>),
}

pub struct Stream {
    window: Window,
    outlet: Outlet,
    events: UnboundedReceiver<Result<StreamEvent>>,
}

/// `None` while it waits, and `Some(None)` where the gateway has hung up.
fn poll<T>(answer: &mut Receiver<T>) -> Option<Option<T>> {
    let answer = answer.try_recv();
    (!matches!(answer, Err(TryRecvError::Empty))).then(|| answer.ok())
}

impl World<'_> {
    fn lease_request(&mut self, window: Option<Window>) -> LeaseRequest {
        LeaseRequest {
            continues: None,
            max_records: self.run.rng.usize(1..=self.scenario.max_batch),
            max_bytes: if self.run.percent(12) { 2_000 } else { usize::MAX },
            max_per_key: if self.run.percent(self.scenario.one_per_key_percent) { 1 } else { 50 },
            lease: self.scenario.config.lease,
            window,
        }
    }

    /// Returns whether it brought a batch at once.
    pub fn receive(&mut self, gateway: usize) -> bool {
        let (process, delivered) = (&self.gateways[gateway], self.history.batches.len());
        if self.scenario.streams && process.stream.is_none() {
            let (rng, batch) = (&mut self.run.rng, self.scenario.max_batch);
            let (records, bytes) = (rng.usize(batch / 2..=2 * batch), rng.usize(1..=2_000 * batch));
            let window = Window { stream_id: StreamId(rng.u64(..)), records, bytes, batches: rng.usize(1..6) };
            let ((outlet, events), request) = (Outlet::new(), self.lease_request(Some(window)));
            self.gateways[gateway].stream = Some(Stream { window, outlet: outlet.clone(), events });
            self.tell(gateway, Event::Command(Command::Subscribe { request, outlet, reply: oneshot::channel().0 }));
        } else if self.may_receive(gateway) {
            self.ack_and_receive(gateway, Vec::new(), Vec::new());
            self.maybe_end_turn(gateway);
        }
        self.history.batches.len() > delivered
    }

    pub fn may_receive(&self, gateway: usize) -> bool {
        self.gateways[gateway].callers.iter().filter(|caller| matches!(caller, Caller::Receive(..))).count() < 3
    }

    pub fn ack_and_receive(&mut self, gateway: usize, ack: Vec<Receipt>, expected: Vec<Expected>) {
        let ((reply, answer), deadline) =
            (oneshot::channel(), self.run.now + Duration::from_millis(self.run.pick(&[0, 200])));
        let waiter = Waiter { request: self.lease_request(None), deadline, stale: Vec::new(), reply };
        self.gateways[gateway].callers.push(Caller::Receive(answer, expected));
        self.handle(gateway, Event::Command(Command::Receive { ack, waiter }));
    }

    /// Its receiver may go on working, and settle through another API.
    pub fn end_stream(&mut self, gateway: usize) {
        let Some(Stream { window: Window { stream_id, .. }, .. }) = self.gateways[gateway].stream.take() else {
            return;
        };
        let close_reason = self.run.pick(&[CloseReason::Closed, CloseReason::Broken]);
        self.run.trace(format_args!("the stream of gateway {gateway} ends: {close_reason:?}"));
        for batch in self.history.batches.iter_mut().filter(|batch| batch.stream_id == Some(stream_id)) {
            batch.deadline = batch.deadline.min(self.run.now);
        }
        let unseen = self.take_unseen(stream_id).into_iter().collect();
        self.handle(gateway, Event::Command(Command::Unsubscribe { stream_id, close_reason, unseen }));
        self.end_turn(gateway);
    }

    /// One at a time, and not in a group that is still finding its start.
    pub fn seek(&mut self, gateway: usize, partition: usize, index: usize) {
        let (process, log, (reply, answer)) = (&mut self.gateways[gateway], &self.logs[partition], oneshot::channel());
        if log.stored.is_some() && !process.callers.iter().any(|caller| matches!(caller, Caller::Seek(..))) {
            let offsets = vec![(place(partition), log.entries[index].offset)];
            self.run.trace(format_args!("gateway {gateway} seeks {offsets:?}"));
            process.seeking = Some((partition, index));
            process.callers.push(Caller::Seek(answer, log.commits));
            self.tell(gateway, Event::Command(Command::Seek { offsets, reply }));
        }
    }

    pub fn skip(&mut self, gateway: usize, partition: usize, index: usize) {
        let Some((_, tenure)) = self.gateways[gateway].held[partition] else { return };
        let (claim, (reply, mut answer)) = (Claim { tenure, index }, oneshot::channel());
        let offset = self.logs[partition].entries[index].offset;
        self.handle(gateway, Event::Command(Command::Skip { at: place(partition), offset, reply }));
        if poll(&mut answer).is_none() {
            self.run.trace(format_args!("gateway {gateway} skips {claim:?}"));
            self.history.tenures[tenure].due_times.remove(&index);
            self.history.facts(claim).due = None;
            match self.scenario.config.dead_letter_topic {
                Some(_) => self.history.take_back(claim),
                None => self.history.settle(&self.logs, claim, true),
            }
            self.gateways[gateway].callers.push(Caller::Skip(answer, claim));
        }
        self.maybe_end_turn(gateway);
    }

    /// By a call or at a shutdown, which may find the receivers gone.
    pub fn leave(&mut self, gateway: usize) {
        self.end_turn(gateway);
        let (process, (reply, answer), all) = (&mut self.gateways[gateway], oneshot::channel(), 0..self.logs.len());
        process.stopping |= self.run.rng.bool();
        process.callers.push(Caller::Leave(answer, process.tenures()));
        self.run.trace(format_args!("gateway {gateway} leaves; stopping: {}", process.stopping));
        self.begin_drain(gateway, all.clone(), self.scenario.config.longest_drain());
        self.handle(gateway, Event::Command(Command::Leave(reply)));
        if self.run.percent(20) {
            self.begin_drain(gateway, all, Duration::ZERO);
            self.handle(gateway, Event::Command(Command::Abandon));
        }
        self.maybe_end_turn(gateway);
    }

    /// Returns whether the stream has made room.
    pub fn collect_answers(&mut self, gateway: usize) -> bool {
        let mut batches = Vec::new();
        if let Some(Stream { window, outlet, events }) = &mut self.gateways[gateway].stream {
            while let Ok(event) = events.try_recv() {
                if let Ok(StreamEvent::Batch(batch)) = event {
                    outlet.cancel(&batch);
                    batches.push((batch, Some(*window)));
                }
            }
        }
        let streamed = !batches.is_empty();
        let mut callers = std::mem::take(&mut self.gateways[gateway].callers);
        callers.retain_mut(|caller| {
            self.take_answer(caller, |received| batches.extend(received.batch.map(|it| (it, None)))).is_none()
        });
        self.gateways[gateway].callers = callers;
        // Receipts sort in the order of their leases.
        batches.sort_by_cached_key(|(batch, _)| URL_SAFE_NO_PAD.decode(batch.receipt.to_ascii()).unwrap());
        for (batch, window) in batches {
            self.take_batch(gateway, batch, window);
        }
        streamed
    }

    fn take_answer(&mut self, caller: &mut Caller, receive: impl FnOnce(Received)) -> Option<()> {
        let confirmed = self.scenario.config.commit == CommitPolicy::Sync;
        match caller {
            Caller::Receive(answer, expected) => match poll(answer)?.expect("liveness: a receive is dropped") {
                Reply::Done(Ok(received)) => {
                    self.judge_answer(expected, &received.stale, confirmed);
                    receive(received);
                }
                Reply::Again(stale) => self.judge_answer(expected, &stale, confirmed),
                Reply::Done(Err(_)) => {}
            },
            Caller::Settle(answer, expected) => {
                if let Ok(settled) = poll(answer)?.expect("liveness: a settlement is dropped") {
                    self.judge_answer(expected, &settled.stale, confirmed);
                }
            }
            Caller::Seek(answer, commits) => {
                for (at, _) in poll(answer)?.into_iter().flatten().flatten() {
                    assert!(self.logs[at.partition as usize].commits > *commits, "a seek is confirmed, and not stored");
                    self.run.reach("sought");
                }
            }
            Caller::Skip(answer, claim) => {
                if let Some(Ok(_)) = poll(answer)? {
                    self.run.reach("skipped");
                    self.promise(&[*claim], BTreeSet::new());
                }
            }
            Caller::Leave(answer, tenures) => {
                let committed = poll(answer)?.expect("liveness: a leave is dropped").is_ok();
                self.run.reach(if committed { "left" } else { "left uncommitted" });
                for &tenure in tenures.iter().filter(|_| committed) {
                    self.promise(&self.history.unstored(tenure), BTreeSet::new());
                }
            }
        }
        Some(())
    }
}
