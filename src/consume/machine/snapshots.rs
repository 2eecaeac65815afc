//! Reading the snapshots that loaded commits point to, one at a time, and doing without one that is gone.

use std::collections::VecDeque;
use std::time::Duration;

use humantime::format_duration;

use super::Request;
use super::context::Context;
use super::storage::StorageCheck;
use super::trouble::Source;
use crate::config::CommitPolicy;
use crate::consume::metrics::{Observation, ResetReason};
use crate::consume::state_topic::{Pointer, Snapshot, StateRequest, name_of};
use crate::error::{Error, Reason, Result};
use crate::ledger::{Assignment, Overflow, Stuck, Time, is_sound_snapshot};
use crate::record::{Checkpoint, TopicPartition};

const RETRY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Snapshots {
    queued: VecDeque<Load>,
    running: Option<Load>,
    /// Their snapshots are gone, and they wait for a seek.
    stopped: Vec<Load>,
}

struct Load {
    assignment: Assignment,
    at: TopicPartition,
    checkpoint: Checkpoint,
    pointer: Pointer,
    since: Time,
    retry_at: Time,
    failure: Option<Error>,
}

impl Snapshots {
    /// Hands the checkpoint to the ledger: at once, or with its snapshot.
    pub fn load(&mut self, context: &mut Context, assignment: Assignment, at: TopicPartition, checkpoint: Checkpoint) {
        let Some(pointer) = Pointer::decode(&at, &checkpoint) else {
            return context.ledger.handle_loaded(assignment, &checkpoint, None, context.now);
        };
        if pointer.no_repeats {
            context.ledger.handle_transacted_before();
        }
        let (since, retry_at) = (context.now, context.now);
        self.queued.push_back(Load { assignment, at, checkpoint, pointer, since, retry_at, failure: None });
    }

    pub fn start(&mut self, context: &mut Context) {
        if self.running.is_some() {
            return;
        }
        self.queued.retain(|load| context.ledger.is_loading(load.assignment));
        let due = self.queued.iter().position(|load| load.retry_at <= context.now);
        if let Some(load) = due.and_then(|index| self.queued.remove(index)) {
            context.request(Request::State(StateRequest::Read(load.at.clone(), load.pointer)));
            self.running = Some(load);
        }
    }

    pub fn end(&mut self, context: &mut Context, storage: &mut StorageCheck, read: Result<Snapshot>) {
        let load = self.running.take().expect("a response answers a request");
        let at = &load.at;
        match read {
            _ if !context.ledger.is_loading(load.assignment) => {}
            Ok(Snapshot::Found(bytes)) if is_sound_snapshot(at, load.checkpoint.offset, &bytes) => {
                storage.inherit_topic(context);
                context.ledger.handle_loaded(load.assignment, &load.checkpoint, Some(&bytes), context.now);
            }
            Ok(_) => self.do_without(context, load),
            Err(error) => {
                let failure = Some(Error::new(error.reason, format!("{at} waits for its snapshot: {error}")));
                self.queued.push_back(Load { retry_at: context.now + RETRY, failure, ..load });
            }
        }
        self.report(context);
    }

    fn do_without(&mut self, context: &mut Context, load: Load) {
        let (at, offset, topic) = (&load.at, load.checkpoint.offset, name_of(&context.setup.name));
        if context.ledger.has_transacted() || context.config().commit == CommitPolicy::AtMostOnce {
            let detail = format!(
                "{at} has stopped: its snapshot is gone from {topic}, and records from offset {offset} on that must \
                 not come twice may have been settled; seek it to the offset that it should go on from"
            );
            tracing::error!("{detail}");
            self.stopped.push(Load { failure: Some(Error::new(Reason::KafkaError, detail)), ..load });
            return;
        }
        let reason = ResetReason::SnapshotGone;
        let overflow = load.pointer.overflow.filter(|it| it.until_ms > context.unix_ms(context.now));
        let held = overflow.map(|Overflow { to, until_ms }| {
            let wait = Duration::from_secs(((until_ms - context.unix_ms(context.now)) as u64).div_ceil(1_000));
            format!("; so that no retry is early, records below {to} wait {}, or for a seek", format_duration(wait))
        });
        let held = held.unwrap_or_default();
        tracing::warn!(of = %at, reason = reason.name(), %topic, offset, "starting at the committed offset{held}");
        context.observe(Observation::Reset(reason));
        context.ledger.handle_snapshot_gone(load.assignment, &load.checkpoint, overflow, context.now);
    }

    fn failing<'a>(&'a self, context: &'a Context) -> impl Iterator<Item = (&'a Load, &'a Error)> {
        let loads = self.stopped.iter().chain(&self.queued).chain(&self.running);
        loads.filter(|it| context.ledger.is_loading(it.assignment)).filter_map(|it| Some((it, it.failure.as_ref()?)))
    }

    pub fn awaits_seek(&self, assignment: Assignment) -> bool {
        self.stopped.iter().any(|load| load.assignment == assignment)
    }

    pub fn is_failing(&self, context: &Context) -> bool {
        self.failing(context).next().is_some()
    }

    /// Each partition that waits is stuck at its committed offset.
    pub fn stuck<'a>(&'a self, context: &'a Context) -> impl Iterator<Item = Stuck> + 'a {
        self.failing(context).map(|(load, error)| Stuck {
            at: load.at.clone(),
            offset: load.checkpoint.offset,
            key: None,
            attempt: 1,
            last_reason: Some(error.detail.as_str().into()),
            age: context.now - load.since,
        })
    }

    pub fn report(&mut self, context: &mut Context) {
        self.stopped.retain(|load| context.ledger.is_loading(load.assignment));
        let failure = self.failing(context).next().map(|(_, error)| error.clone());
        context.note(Source::Snapshot, failure);
    }
}
