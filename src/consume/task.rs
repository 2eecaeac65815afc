//! The task that does a group's I/O. It decides nothing: it tells the machine what has happened, and does as told.

mod redrives;
mod refetcher;
mod requests;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio::sync::{Notify, mpsc};
use tokio_util::task::LocalPoolHandle;
use tracing::Instrument;

use self::refetcher::Refetcher;
use self::requests::Requests;
use super::Group;
use super::command_log::{Following, Reply};
use super::machine::{Action, Command, Conditions, Event, Machine, Readings, Setup, TICK};
use super::metrics::{Gauges, Observation};
use super::state_topic::remove_old_listing;
use super::transact::Call;
use crate::error::Result;
use crate::kafka::{Fetcher, Member, Membership, host_name};
use crate::ledger::Assignment;
use crate::memory::Reservation;
use crate::produce::TransactionError;
use crate::record::TopicName;

const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);

/// How long a member waits to have told the coordinator that it is leaving.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(3);

/// How often redrive progress is renewed: far below `offsets.retention.minutes`, which is a week by default.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(3600);

/// The machine acts between such steps, so receivers that wait already are served. New calls wait for the next turn.
const REFETCHED_AT_ONCE: usize = 1_024;

/// Groups share these. The allocator keeps about half a megabyte for each thread, which 100 groups cannot afford.
const THREADS: usize = 4;

pub(super) type Mailbox = mpsc::UnboundedSender<Message>;

pub(super) enum Message {
    Command(Command),
    /// Its records stay with the task, and the machine hears only of its acks.
    Transact(Call),
}

impl Message {
    /// Answers one that came when the group had no member.
    pub fn refuse(self) {
        if let Some(command) = self.refuse_transaction() {
            command.refuse();
        }
    }

    fn refuse_transaction(self) -> Option<Command> {
        match self {
            Self::Command(command) => return Some(command),
            Self::Transact(call) => call.refuse(),
        }
        None
    }
}

struct Task {
    group: Arc<Group>,
    machine: Machine,
    member: Arc<Member>,
    fetcher: Fetcher<Assignment>,
    refetcher: Option<Refetcher>,
    requests: Requests,
    following: Following,
    memory: Reservation,
    wake: Arc<Notify>,
    tick_at: Instant,
    renew_at: Instant,
}

pub(super) fn spawn(group: Arc<Group>) -> Mailbox {
    let (mailbox, messages) = mpsc::unbounded_channel();
    let (shared, span) =
        (group.shared.clone(), tracing::info_span!(parent: None, "group", group = group.name.as_str()));
    let threads = shared.threads.get_or_init(|| LocalPoolHandle::new(THREADS));
    drop(threads.spawn_pinned(move || run(group, messages).instrument(span)));
    mailbox
}

async fn run(group: Arc<Group>, mut messages: mpsc::UnboundedReceiver<Message>) {
    // On the main runtime, since the connection that it opens outlives this thread.
    let own = group.clone();
    let removal = async move {
        remove_old_listing(&own.shared.topics, &own.name, own.config()).await;
        own.remove_predecessor(true).await;
    };
    group.shared.runtime.spawn(removal).await.ok();
    let machine = match Task::new(group) {
        Ok(task) => Ok(task.run(&mut messages).await),
        Err(error) => Err(error),
    };
    // This makes way for the next member.
    messages.close();
    let late = std::iter::from_fn(|| messages.try_recv().ok()).filter_map(Message::refuse_transaction);
    match machine {
        Ok(machine) => machine.finish(late),
        Err(error) => late.for_each(|command| command.fail(&error)),
    }
}

/// What the wall clock read at that moment, or a little less. More would make scheduled records early.
fn unix_ms_at(moment: Instant) -> i64 {
    (jiff::Timestamp::now() - moment.elapsed()).as_millisecond()
}

impl Task {
    fn new(group: Arc<Group>) -> Result<Self> {
        let (shared, config, wake) = (&group.shared, group.member_config(), Arc::new(Notify::new()));
        let member = Arc::new(Member::new(&shared.cluster, &group.name, &config, wake.clone())?);
        let topics = if config.topic_pattern.is_some() { Vec::new() } else { group.topics() };
        member.subscribe(&topics)?;
        let (memory, now) = (shared.memory.for_group(), Instant::now());
        let setup = Setup {
            name: group.name.clone(),
            config,
            max_topics: shared.config.limits.topics,
            shutdown_timeout: shared.config.shutdown_timeout,
            transaction_timeout: shared.config.transactions.timeout,
            session: uuid::Uuid::new_v4().as_u64_pair().1,
            capacity_bytes: memory.pool().limit(),
            assignment_epoch: group.assignment_epoch.load(Ordering::Relaxed),
            now,
            unix_ms: unix_ms_at(now),
        };
        Ok(Self {
            machine: Machine::new(setup, topics),
            fetcher: Fetcher::new(&shared.topics, &shared.memory.prefetch, wake.clone()),
            refetcher: None,
            requests: Requests::new(&group, &member),
            following: Following::start(&group, wake.clone()),
            member,
            memory,
            wake,
            tick_at: now,
            renew_at: now,
            group,
        })
    }

    /// Returns once the member has left.
    async fn run(mut self, messages: &mut mpsc::UnboundedReceiver<Message>) -> Machine {
        let mut inbox = Vec::new();
        let mut alarm = std::pin::pin!(tokio::time::sleep(Duration::ZERO));
        while !self.machine.has_left() {
            let mut answered = None;
            tokio::select! {
                biased;
                Some(event) = self.requests.next() => answered = Some(event),
                _ = messages.recv_many(&mut inbox, 1024) => {}
                () = self.wake.notified() => {}
                () = &mut alarm => {}
            }
            let now = Instant::now();
            let due = self.turn(now, answered, inbox.drain(..)).into();
            // Waking early is harmless, and cheaper than moving the timer in every turn.
            if due < alarm.deadline() || alarm.deadline().into_std() <= now {
                alarm.as_mut().reset(due);
            }
        }
        tokio::time::timeout(FLUSH_TIMEOUT, self.requests.flush()).await.ok();
        let member = self.member.clone();
        tokio::task::spawn_blocking(move || member.close(Instant::now() + LEAVE_TIMEOUT)).await.ok();
        tracing::info!("left");
        self.group.metrics.observe(Observation::Gauges(Gauges::default()));
        self.group.assignment_epoch.store(self.machine.assignment_epoch(), Ordering::Relaxed);
        self.machine
    }

    /// Returns when the next turn is due.
    fn turn(&mut self, now: Instant, answered: Option<Event>, inbox: impl Iterator<Item = Message>) -> Instant {
        let shared = &self.group.shared;
        let conditions = Conditions {
            paused: self.group.paused.load(Ordering::Relaxed),
            stopping: shared.stopping.load(Ordering::Acquire),
            outage: shared.cluster.outage(),
        };
        self.machine.handle(Event::Time(now, conditions));
        if let Some(event) = answered {
            self.machine.handle(event);
        }
        if let Some(news) = self.following.take_news() {
            self.machine.handle(Event::Commands(news));
        }
        if self.following.take_redriven() {
            self.machine.handle(Event::Command(Command::Redriven));
        }
        for message in inbox {
            self.machine.handle(match message {
                Message::Command(command) => Event::Command(command),
                Message::Transact(call) => {
                    let (id, ack) = self.requests.calls.submit(call);
                    Event::Transaction { id, ack }
                }
            });
        }
        if self.member.take_signal() || now >= self.tick_at {
            for event in self.member.poll() {
                self.machine.handle(Event::Membership(event));
            }
        }
        if now >= self.tick_at {
            self.tick(now);
        }
        self.fetcher.serve(now);
        self.take_refetched(now);
        self.carry_out_actions(now);
        if self.fetcher.give_back_due(now).is_some_and(|due| due <= now) {
            self.machine.handle(Event::BufferExpiring);
            self.carry_out_actions(now);
            if self.fetcher.give_back_due(now).is_some() {
                self.fetcher.give_back();
            }
        }
        self.group.metrics.count(self.machine.poll_tally());
        let refetcher_due = self.refetcher.as_mut().and_then(|it| it.fetcher.serve(now));
        let due =
            [self.fetcher.serve(now), refetcher_due, self.fetcher.give_back_due(now), self.machine.poll_timeout()];
        due.into_iter().flatten().fold(self.tick_at, Instant::min)
    }

    /// Takes all that has come: the ledger ends a sweep when it has no room, which drops the rest.
    fn take_refetched(&mut self, now: Instant) {
        if let Some(refetcher) = &mut self.refetcher {
            refetcher.fetcher.serve(now);
        }
        while let Some(Refetcher { fetcher, .. }) = &mut self.refetcher
            && fetcher.poll(REFETCHED_AT_ONCE, now, |sweep, arrival| self.machine.handle_refetched(sweep, arrival))
        {
            self.carry_out_actions(now);
        }
    }

    fn tick(&mut self, now: Instant) {
        self.tick_at = now + TICK;
        self.refetcher.take_if(|refetcher| refetcher.is_idle(now));
        self.machine.handle(Event::Tick(Readings {
            unix_ms: unix_ms_at(now),
            capacity_bytes: self.memory.pool().limit(),
            heartbeat_timed_out: self.member.take_heartbeat_timeout(),
            unheard: self.member.awaits_first_heartbeat(),
            old_certificates: self.member.has_old_certificates(),
        }));
        self.memory.resize(self.machine.used_bytes());
        if now >= self.renew_at {
            self.renew_at = now + RENEWAL_INTERVAL;
            // Not a request, which would be cut off as the group leaves. A gateway need not have the right to redrive.
            drop(self.group.shared.runtime.spawn(self.group.clone().renew_redrive_progress()));
        }
    }

    fn carry_out_actions(&mut self, now: Instant) {
        while let Some(action) = self.machine.poll_action() {
            match action {
                Action::Request(request) => self.requests.send(request, &self.fetcher),
                Action::Fetch { at, assignment, topic_id, offset, inherited: (high, leader_epoch) } => {
                    self.fetcher.inherit(&at, assignment, high, leader_epoch);
                    self.fetcher.start(&at, topic_id, offset, assignment);
                }
                Action::StopFetching(at) => self.fetcher.stop(&at),
                Action::Refetch { at, sweep, topic_id, offset, read_to } => {
                    let shared = &self.group.shared;
                    let new = || {
                        Refetcher::new(Fetcher::new(&shared.topics, &shared.memory.prefetch, self.wake.clone()), now)
                    };
                    let refetcher = self.refetcher.get_or_insert_with(new);
                    let leader_epoch = self.fetcher.leader_epoch(&at, sweep.assignment, read_to);
                    refetcher.fetcher.inherit(&at, sweep, read_to, leader_epoch);
                    refetcher.start(at, topic_id, offset, sweep);
                }
                Action::EndRefetch(at) => {
                    if let Some(refetcher) = &mut self.refetcher {
                        refetcher.end(&at, now);
                    }
                }
                Action::Forget(at) => self.fetcher.forget(&at),
                Action::Unpack { most } => {
                    if !self.fetcher.poll(most, now, |it, arrival| self.machine.handle_arrival(it, arrival)) {
                        self.machine.handle(Event::BufferEmpty);
                    }
                }
                Action::Subscribe(topics) => {
                    self.subscribe(&topics);
                    *self.group.topics.lock() = topics;
                }
                Action::Rejoin(topics) => {
                    self.subscribe(&[]);
                    self.subscribe(&topics);
                }
                Action::AnswerRevoke => self.member.release(),
                Action::TellStatus(reply, status) => drop(reply.send(*status)),
                Action::TellMemberId(reply) => drop(reply.send(self.member.id())),
                Action::EndTransaction { id, result } => self.requests.calls.finish(id, result),
                Action::AbortTransaction { ids, error } => {
                    self.requests.calls.ran(&ids, Err(TransactionError::Aborted(error)));
                }
                Action::RefuseTransaction { id, stale } => self.requests.calls.refuse(id, stale),
                Action::ReadCommands => self.following.ask(),
                Action::Reply(id, reply) => {
                    let (member_id, host) = (self.member.id().unwrap_or_default(), host_name().map(String::from));
                    self.following.reply(id, &Reply { member_id, host, ..*reply });
                }
                Action::FailStop => self.group.shared.left_uncommitted.store(true, Ordering::Release),
                Action::Observe(observation) => self.group.metrics.observe(observation),
            }
        }
    }

    fn subscribe(&mut self, topics: &[TopicName]) {
        if let Err(error) = self.member.subscribe(topics) {
            self.machine.handle(Event::Membership(Membership::Fatal(error)));
        }
    }
}
