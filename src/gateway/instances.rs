//! The consumer instances of REST Proxy clients: whose they are, how long they last, and one call at a time on each.

mod partitions;
mod polling;
mod positions;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

pub use self::polling::Poll;
pub use self::positions::Target;
use super::access::Permit;
use super::admission::Answer;
use super::{Caller, Gateway};
use crate::config::Limits;
use crate::consume::{Assigned, Interest, Subscribed};
use crate::error::{Error, Reason, Result};
use crate::memory::{Pool, Reservation};
use crate::record::{GroupName, Position};
use crate::schema::Embedded;

/// An instance without its topics: mostly the receipts of its last poll.
const INSTANCE_BYTES: usize = 16 << 10;
/// What each instance that the limit allows adds to their pool.
const SHARE_BYTES: usize = 2 * INSTANCE_BYTES;
const LEAST_POOL_BYTES: usize = 1 << 20;

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct InstanceId {
    pub group: GroupName,
    pub name: String,
}

#[derive(Clone, Copy)]
pub struct Settings {
    pub format: Embedded,
    /// In place of the group's `start`.
    pub start: Option<Position>,
    pub auto_commit: bool,
    /// The longest that a poll waits.
    pub wait: Option<Duration>,
    /// `None` where its settings do not tell.
    pub proxy: Option<Proxy>,
}

/// Which proxy a client was written for. Confluent's commits name the last record done, and Strimzi's the next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Proxy {
    Confluent,
    Strimzi,
}

/// Each caller has names of its own, so that none can poll or commit for another.
type Key = (Option<String>, InstanceId);

pub(super) struct Instances {
    all: Mutex<HashMap<Key, Arc<Instance>>>,
    pool: Arc<Pool>,
    timeout: Duration,
}

struct Instance {
    settings: Settings,
    /// Apart from the state, so that other instances can see it during a poll.
    interest: Mutex<Option<Arc<Interest>>>,
    used_at: Mutex<Instant>,
    /// The latest call's. The next one cancels it, since a poll may wait for a caller that has given it up.
    overtaken: Mutex<CancellationToken>,
    polls: AtomicU64,
    state: Arc<tokio::sync::Mutex<State>>,
}

struct State {
    source: Source,
    /// That of the last poll. `None` where it ended without one.
    answer: Option<Arc<Answer>>,
    memory: Reservation,
    has_warned: bool,
    is_deleted: bool,
}

enum Source {
    None,
    Subscribed(Subscribed),
    Assigned(Assigned),
}

impl Source {
    fn take_back(&mut self, first: usize, failure: Option<&Error>) {
        match self {
            Self::None => {}
            Self::Subscribed(subscribed) => subscribed.take_back(first, failure),
            Self::Assigned(assigned) => assigned.take_back(first),
        }
    }
}

/// One call's hold on an instance.
pub struct Turn<'a> {
    gateway: &'a Gateway,
    caller: &'a Caller,
    permit: Permit<'a>,
    id: &'a InstanceId,
    instance: Arc<Instance>,
    state: OwnedMutexGuard<State>,
    overtaken: CancellationToken,
    /// How many polls had come by the time of this call.
    polls: u64,
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *self.instance.used_at.lock() = Instant::now();
    }
}

impl Instances {
    pub fn new(limits: &Limits, process: &Arc<Pool>) -> Self {
        let pool = process.child(limits.consumer_instances.saturating_mul(SHARE_BYTES).max(LEAST_POOL_BYTES));
        Self { all: Mutex::default(), pool: Arc::new(pool), timeout: limits.consumer_instance_timeout }
    }

    /// Those that have not expired. No timer is needed: the lease of one that has runs out by itself.
    fn live(&self) -> parking_lot::MutexGuard<'_, HashMap<Key, Arc<Instance>>> {
        let (mut all, now) = (self.all.lock(), Instant::now());
        all.retain(|(_, id), instance| {
            let lives = Arc::strong_count(instance) > 1 || now < *instance.used_at.lock() + self.timeout;
            if !lives {
                tracing::info!(group = id.group.as_str(), instance = id.name, "a consumer instance has expired");
            }
            lives
        });
        all
    }
}

impl Gateway {
    /// Returns false where the caller has one of that name already.
    pub fn create_instance(&self, caller: &Caller, id: &InstanceId, settings: Settings) -> Result<bool> {
        self.permit(caller)?.use_group(&id.group)?;
        self.producer.serializers().embedder(settings.format)?;
        let (mut all, key, limit) = (self.instances.live(), key(caller, id), self.config.limits.consumer_instances);
        if all.contains_key(&key) {
            return Ok(false);
        }
        if all.len() >= limit {
            let detail = format!("{limit} consumer instances exist, which is limits.consumer_instances; delete one");
            return Err(Error::new(Reason::LimitReached, detail));
        }
        let memory = self.instances.pool.try_reserve(INSTANCE_BYTES).ok_or_else(full)?;
        let state = State { source: Source::None, answer: None, memory, has_warned: false, is_deleted: false };
        let instance = Instance {
            settings,
            interest: Mutex::default(),
            used_at: Instant::now().into(),
            overtaken: Mutex::default(),
            polls: AtomicU64::default(),
            state: Arc::new(state.into()),
        };
        all.insert(key, Arc::new(instance));
        Ok(true)
    }

    /// Ends a poll that waits, and takes back the last one's records if they did not reach the caller.
    pub async fn instance<'a>(&'a self, caller: &'a Caller, id: &'a InstanceId, polls: bool) -> Result<Turn<'a>> {
        let permit = self.permit(caller)?;
        permit.use_group(&id.group)?;
        let instance = self.instances.live().get(&key(caller, id)).cloned().ok_or_else(unknown)?;
        let polls = instance.polls.fetch_add(polls.into(), Ordering::SeqCst) + u64::from(polls);
        let overtaken = CancellationToken::new();
        std::mem::replace(&mut *instance.overtaken.lock(), overtaken.clone()).cancel();
        let mut state = instance.state.clone().lock_owned().await;
        if state.is_deleted {
            return Err(unknown());
        }
        let is_lost = match &state.answer {
            Some(answer) => answer.is_lost().await,
            None => true,
        };
        if is_lost {
            state.answer = None;
            state.source.take_back(0, None);
        }
        Ok(Turn { gateway: self, caller, permit, id, instance, state, overtaken, polls })
    }
}

impl Turn<'_> {
    pub fn settings(&self) -> Settings {
        self.instance.settings
    }

    /// It is gone even after an error, which says that its last commit failed.
    pub async fn delete(mut self) -> Result<()> {
        self.state.is_deleted = true;
        self.gateway.instances.all.lock().remove(&key(self.caller, self.id));
        self.unsubscribe().await
    }

    /// For what the instance holds of its topics or partitions.
    fn reserve(&mut self, bytes: usize) -> Result<()> {
        let memory = &mut self.state.memory;
        let bytes = INSTANCE_BYTES + bytes;
        if bytes <= memory.pool().limit() && memory.try_grow_to(bytes) { Ok(()) } else { Err(full()) }
    }
}

fn key(caller: &Caller, id: &InstanceId) -> Key {
    (caller.name().map(str::to_owned), id.clone())
}

fn unknown() -> Error {
    let detail = "no such consumer instance on this gateway; it may have expired (limits.consumer_instance_timeout)";
    Error::new(Reason::NotFound, detail)
}

fn full() -> Error {
    let detail = "consumer instances and their topics fill their memory, which grows with limits.consumer_instances";
    Error::new(Reason::LimitReached, detail)
}

/// The call cannot be made on the instance as it is now.
fn illegal_state(detail: impl Into<String>) -> Error {
    Error::new(Reason::Unsupported, detail)
}
