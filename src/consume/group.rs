//! A group as callers see it. It outlives the task that is its member, which starts with the first receiver.

mod topics;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::Shared;
use super::calls::{GroupState, GroupStatus, Receive, Received, Subscribe, check_settlement};
use super::letters::Count;
use super::machine::{Command, Reply, Waiter};
use super::metrics::Metrics;
use super::state_topic::StateTopic;
use super::subscription::{self, Settling, Subscription};
use super::task::{self, Mailbox, Message};
use crate::config::{GroupConfig, TopicPattern};
use crate::error::{Error, Reason, Result};
use crate::ledger::{Idle, Settlement, StreamId};
use crate::record::{GroupName, Position, TopicName};
use crate::schema::Decoder;

/// Says whether a receiver may have records of a group's topics. It is asked when they can no longer change.
pub type Authorize<'a> = &'a (dyn Fn(&[TopicName]) -> Result<()> + Sync);

pub struct Group {
    pub(super) shared: Arc<Shared>,
    pub(super) name: GroupName,
    pub(super) metrics: Metrics,
    pub(super) state_topic: Arc<StateTopic>,
    /// Sorted. Under a pattern, the topics that matched last.
    pub(super) topics: Mutex<Vec<TopicName>>,
    /// One that a caller chose, where the settings name no topics. It changes only as `topics` may.
    pattern: Mutex<Option<TopicPattern>>,
    /// In place of the settings' `start`, from the call that brought the member.
    start: Mutex<Option<Position>>,
    pub(super) paused: AtomicBool,
    pub(super) may_have_predecessor: tokio::sync::Mutex<bool>,
    pub(super) assignment_epoch: AtomicU64,
    /// Closed while the group has no task.
    mailbox: Mutex<Option<Mailbox>>,
    streams: AtomicU64,
    pub(super) redriving: Arc<tokio::sync::Mutex<()>>,
    pub(super) letters: Count,
}

impl Group {
    pub(super) fn new(shared: &Arc<Shared>, name: &GroupName) -> Arc<Self> {
        let metrics = Metrics::new(name);
        let ignored = metrics.ignored_state_records.clone();
        Arc::new(Self {
            shared: shared.clone(),
            name: name.clone(),
            metrics,
            state_topic: Arc::new(StateTopic::new(name, &shared.topics, &shared.memory.prefetch, ignored)),
            topics: Mutex::new(topics::sorted(shared.config.group(name).topics.clone())),
            pattern: Mutex::new(None),
            start: Mutex::new(None),
            paused: AtomicBool::new(false),
            may_have_predecessor: true.into(),
            // From the clock, so that it also changes when the gateway restarts.
            assignment_epoch: AtomicU64::new(jiff::Timestamp::now().as_millisecond().unsigned_abs()),
            mailbox: Mutex::new(None),
            streams: AtomicU64::new(0),
            redriving: Arc::default(),
            letters: Count::default(),
        })
    }

    pub fn name(&self) -> &GroupName {
        &self.name
    }

    pub fn config(&self) -> &GroupConfig {
        self.shared.config.group(&self.name)
    }

    /// The topics that it consumes now, or did last.
    pub fn topics(&self) -> Vec<TopicName> {
        self.topics.lock().clone()
    }

    pub fn authorize(&self, authorize: Authorize<'_>) -> Result<()> {
        authorize(&self.topics.lock())
    }

    /// Dropping the future gives back any records that it was about to return.
    pub async fn receive(self: &Arc<Self>, request: Receive, authorize: Authorize<'_>) -> Result<Received> {
        let (lease, wait) = request.lease_request(self.config(), &self.shared.config.limits)?;
        let (deadline, mut ack, mut stale) = (Instant::now() + wait, request.ack, Vec::new());
        let (decodes, mut trouble) = (!request.raw && !self.serializers().is_empty(), None);
        loop {
            self.use_topics(&request.topics).await?;
            let (reply, answer) = oneshot::channel();
            let waiter = Waiter { request: lease, deadline, stale: std::mem::take(&mut stale), reply };
            self.start_at(request.start, Command::Receive { ack: std::mem::take(&mut ack), waiter }, authorize)?;
            let mut pending = Pending { group: self, answer };
            let mut received = match (&mut pending.answer).await.map_err(|_| stopped())? {
                Reply::Done(received) => received?,
                Reply::Again(so_far) => {
                    stale = so_far;
                    continue;
                }
            };
            if decodes && let Ok(batch) = received.batch {
                match Box::pin(self.clone().decode(batch, lease.max_bytes)).await {
                    Ok(batch) => return Ok(Received { batch: Ok(batch), ..received }),
                    Err(error) => (received.batch, trouble) = (Err(Idle::Unavailable), Some(error)),
                }
                // Records with other schemas may be next.
                if Instant::now() < deadline + Decoder::RETRY_AFTER {
                    stale = received.stale;
                    continue;
                }
            }
            // An error has no room for stale receipts, so it waits for the next call.
            return trouble.filter(|_| received.stale.is_empty()).map_or(Ok(received), Err);
        }
    }

    /// Queues the settlement at once. The answer may be awaited, or dropped.
    pub fn settle(&self, settlement: Settlement) -> Result<Settling> {
        check_settlement(&settlement, self.config(), &self.shared.config.limits)?;
        let (reply, answer) = oneshot::channel();
        self.send(Command::Settle { settlement, reply });
        Ok(Settling(answer))
    }

    pub async fn subscribe(self: &Arc<Self>, request: Subscribe, authorize: Authorize<'_>) -> Result<Subscription> {
        let stream_id = StreamId(self.streams.fetch_add(1, Ordering::Relaxed));
        let lease = request.lease_request(stream_id, self.config(), &self.shared.config.limits)?;
        loop {
            self.use_topics(&request.topics).await?;
            let (outlet, subscription) =
                subscription::channel(self, stream_id, (!request.raw).then_some(lease.max_bytes));
            let (reply, accepted) = oneshot::channel();
            self.start_and_send(Command::Subscribe { request: lease, outlet, reply }, authorize)?;
            // A member that is leaving lets go of the reply once it has left.
            if accepted.await.is_ok() {
                return Ok(subscription);
            }
        }
    }

    /// Drains, commits and leaves. The next receiver joins again. An error means that it left without that commit.
    pub async fn leave(&self) -> Result<()> {
        self.ask(Command::Leave).await.transpose().map(drop)
    }

    pub async fn status(&self) -> GroupStatus {
        let status = self.ask(Command::Status).await.unwrap_or_else(|| {
            let state = if self.paused.load(Ordering::Relaxed) { GroupState::Paused } else { GroupState::Inactive };
            GroupStatus::empty(self.name.clone(), state, self.assignment_epoch.load(Ordering::Relaxed))
        });
        let missing =
            self.config().dead_letter_topic.as_ref().and_then(|it| self.shared.dead_letter_topics.trouble(it));
        let trouble = status.trouble.or(missing.map(|error| error.detail));
        GroupStatus { trouble, topics: self.topics(), dead_letters: self.letters.last(), ..status }
    }

    pub(super) fn is_declared(&self) -> bool {
        self.shared.config.groups.contains_key(&self.name)
    }

    /// A first call that was refused leaves a group with no topics, which callers should not see.
    pub(super) fn is_known(&self) -> bool {
        self.is_declared() || self.is_running() || !self.topics.lock().is_empty()
    }

    pub(super) fn is_running(&self) -> bool {
        self.mailbox.lock().as_ref().is_some_and(|mailbox| !mailbox.is_closed())
    }

    /// Where the group has no task, the message is refused.
    pub(super) fn send_message(&self, message: Message) {
        let refused = deliver(&self.mailbox.lock(), message);
        if let Some(message) = refused {
            message.refuse();
        }
    }

    pub(super) fn send(&self, command: Command) {
        self.send_message(Message::Command(command));
    }

    /// `None` where the group has no task, or it ended first.
    pub(super) async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.send(command(reply));
        answer.await.ok()
    }

    pub(super) fn start_and_send(self: &Arc<Self>, command: Command, authorize: Authorize<'_>) -> Result<()> {
        self.start_at(None, command, authorize)
    }

    fn start_at(self: &Arc<Self>, start: Option<Position>, command: Command, authorize: Authorize<'_>) -> Result<()> {
        let mut mailbox = self.mailbox.lock();
        // Callers change the topics only under this lock, and only while the group has no task.
        authorize(&self.topics.lock())?;
        let Some(message) = deliver(&mailbox, Message::Command(command)) else { return Ok(()) };
        // Checked under the lock, so that `Consumers::stop` finds every task that is ever started.
        self.shared.refuse_if_stopping()?;
        *self.start.lock() = start;
        mailbox.insert(task::spawn(self.clone())).send(message).map_err(|_| stopped())
    }
}

/// Hands the message back where the group has no task.
fn deliver(mailbox: &Option<Mailbox>, message: Message) -> Option<Message> {
    match mailbox {
        Some(mailbox) => mailbox.send(message).err().map(|refused| refused.0),
        None => Some(message),
    }
}

pub(super) fn stopped() -> Error {
    Error::new(Reason::KafkaUnavailable, "the group's member stopped before it could answer; call again")
}

/// A receive's answer, which gives back its batch if the caller goes away just as that arrives.
struct Pending<'a> {
    group: &'a Group,
    answer: oneshot::Receiver<Reply>,
}

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.answer.close();
        if let Ok(Reply::Done(Ok(Received { batch: Ok(batch), .. }))) = self.answer.try_recv() {
            drop(self.group.settle(Settlement::unseen(batch.receipt)));
        }
    }
}
