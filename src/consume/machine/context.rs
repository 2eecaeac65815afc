//! What every part of a group's machine works on: the ledger, the time, and the way out for actions.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::Display;
use std::ops::ControlFlow;
use std::time::Instant;

use super::confirmations::{AfterCommit, Confirmations};
use super::trouble::{Source, Trouble};
use super::{Action, Conditions, Request, TICK};
use crate::config::GroupConfig;
use crate::consume::Pause;
use crate::consume::metrics::{Observation, ResetReason};
use crate::error::Error;
use crate::ledger::{Assignment, Ledger, Time};
use crate::record::{GroupName, TopicName, TopicPartition};

/// Fewer would cost more in turns of the machine than they save in memory.
const LEAST_UNPACKED: usize = 64;

pub struct Setup {
    pub name: GroupName,
    pub config: GroupConfig,
    /// The most topics that a pattern may match.
    pub max_topics: usize,
    pub shutdown_timeout: std::time::Duration,
    pub transaction_timeout: std::time::Duration,
    /// Random, so that no earlier member's receipts match.
    pub session: u64,
    pub capacity_bytes: usize,
    /// The last that an earlier member of this gateway announced.
    pub assignment_epoch: u64,
    pub now: Instant,
    pub unix_ms: i64,
}

pub struct Context {
    pub setup: Setup,
    pub ledger: Ledger,
    pub held: Held,
    pub confirmations: Confirmations,
    pub trouble: Trouble,
    pub actions: VecDeque<Action>,
    /// The ledger's time counts from here.
    pub origin: Instant,
    origin_unix_ms: i64,
    pub now: Time,
    pub conditions: Conditions,
    pub group_pause: Option<Pause>,
    /// Until the standing commands have been read, the group may be paused.
    pub commands_unread: bool,
    /// The coordinator no longer knows the member, and librdkafka has yet to notice. While a join goes unanswered, that
    /// takes it `max_poll_interval`, and others own the partitions meanwhile.
    pub is_dropped: bool,
    pub assignment_epoch: u64,
    /// Whether the machine has broken off for `Action::Unpack`, and nothing else has happened since.
    pub is_unpacking: bool,
    /// These two last for one turn.
    pub buffer_empty: bool,
    pub buffer_expiring: bool,
}

impl Context {
    pub fn new(setup: Setup) -> Self {
        let mut ledger = Ledger::new(setup.name.clone(), setup.config.clone(), setup.session, setup.capacity_bytes);
        ledger.handle_clock(setup.unix_ms, Time::ZERO);
        Self {
            ledger,
            held: Held::default(),
            confirmations: Confirmations::default(),
            trouble: Trouble::default(),
            actions: VecDeque::new(),
            origin: setup.now,
            origin_unix_ms: setup.unix_ms,
            now: Time::ZERO,
            conditions: Conditions::default(),
            group_pause: None,
            commands_unread: false,
            is_dropped: false,
            assignment_epoch: setup.assignment_epoch,
            is_unpacking: false,
            buffer_empty: false,
            buffer_expiring: false,
            setup,
        }
    }

    pub fn config(&self) -> &GroupConfig {
        &self.setup.config
    }

    pub fn is_paused(&self) -> bool {
        self.conditions.paused || self.group_pause.is_some()
    }

    pub fn begin_turn(&mut self, now: Instant, conditions: Conditions) {
        let before = std::mem::replace(&mut self.now, now.saturating_duration_since(self.origin));
        (self.conditions, self.buffer_empty, self.buffer_expiring) = (conditions, false, false);
        // After a freeze, librdkafka may not know yet that its session is over, and mid-rebalance it never says so.
        if self.now.saturating_sub(before) > self.config().session_timeout() + TICK {
            tracing::warn!("the process stood still for longer than its session; every receipt is void");
            self.reload_all();
        }
    }

    pub fn set_wall_clock(&mut self, unix_ms: i64) {
        // Rounded down, so that no scheduled record is early.
        self.origin_unix_ms = unix_ms - self.now.as_nanos().div_ceil(1_000_000) as i64;
        self.ledger.handle_clock(self.origin_unix_ms, self.now);
    }

    pub fn unix_ms(&self, time: Time) -> i64 {
        self.origin_unix_ms + time.as_millis() as i64
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn request(&mut self, request: Request) {
        self.act(Action::Request(request));
    }

    pub fn observe(&mut self, observation: Observation) {
        self.act(Action::Observe(observation));
    }

    pub fn note(&mut self, source: Source, failure: Option<Error>) {
        self.trouble.note(source, failure, self.now);
    }

    /// Goes on with `after` once every change made so far is stored, or is known not to be.
    pub fn when_committed(&mut self, after: AfterCommit) {
        self.confirmations.wait(self.ledger.ticket(), after, self.now);
    }

    /// Breaks where the ledger is to get more records before `demand` of them are asked of it.
    pub fn top_up(&mut self, demand: usize) -> ControlFlow<()> {
        self.unpack(demand, demand)
    }

    /// As `top_up`, but it only makes up for the last batch. That batch may hold every key of the records that come
    /// next, and reading on until others turn up would keep its ack waiting.
    pub fn read_ahead(&mut self, demand: usize) -> ControlFlow<()> {
        match self.ledger.unreplaced() {
            0 => self.top_up(0),
            most => self.unpack(demand, most),
        }
    }

    fn unpack(&mut self, demand: usize, most: usize) -> ControlFlow<()> {
        let (demand, most) = if self.buffer_expiring { (usize::MAX, usize::MAX) } else { (demand, most) };
        if self.buffer_empty || !self.ledger.wants_records(demand) {
            return ControlFlow::Continue(());
        }
        self.act(Action::Unpack { most: most.max(LEAST_UNPACKED) });
        self.is_unpacking = true;
        ControlFlow::Break(())
    }

    pub fn next_epoch(&mut self) -> u64 {
        self.assignment_epoch += 1;
        self.assignment_epoch
    }

    pub fn reload_all(&mut self) {
        for (_, assignment) in self.held.iter() {
            self.ledger.handle_reload(assignment, self.now);
        }
    }

    /// `what` is a partition, or a whole topic.
    pub fn count_reset(&mut self, what: &impl Display, reason: ResetReason) {
        tracing::warn!(of = %what, reason = reason.name(), "starting at the earliest record");
        self.observe(Observation::Reset(reason));
    }
}

/// Every partition that the ledger holds, with its current assignment.
#[derive(Default)]
pub struct Held {
    assignments: BTreeMap<TopicPartition, Assignment>,
    partitions: BTreeMap<Assignment, TopicPartition>,
}

impl Held {
    /// Returns whether the assignment is new.
    pub fn insert(&mut self, at: &TopicPartition, assignment: Assignment) -> bool {
        let is_new = self.get(at) != Some(assignment);
        if is_new {
            self.remove(at);
            self.assignments.insert(at.clone(), assignment);
            self.partitions.insert(assignment, at.clone());
        }
        is_new
    }

    pub fn remove(&mut self, at: &TopicPartition) {
        if let Some(assignment) = self.assignments.remove(at) {
            self.partitions.remove(&assignment);
        }
    }

    pub fn get(&self, at: &TopicPartition) -> Option<Assignment> {
        self.assignments.get(at).copied()
    }

    /// `None` once the assignment is over.
    pub fn partition(&self, assignment: Assignment) -> Option<&TopicPartition> {
        self.partitions.get(&assignment)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&TopicPartition, Assignment)> {
        self.assignments.iter().map(|(at, &assignment)| (at, assignment))
    }

    pub fn of_topic(&self, topic: &TopicName) -> impl Iterator<Item = Assignment> + use<'_> {
        let at = |partition| TopicPartition { topic: topic.clone(), partition };
        self.assignments.range(at(0)..=at(i32::MAX)).map(|(_, &assignment)| assignment)
    }

    /// Sorted.
    pub fn partitions(&self) -> Vec<TopicPartition> {
        self.assignments.keys().cloned().collect()
    }

    pub fn len(&self) -> usize {
        self.assignments.len()
    }

    pub fn is_empty(&self) -> bool {
        self.assignments.is_empty()
    }
}
