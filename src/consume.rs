//! Managed consumer groups, and reading without a group.

mod calls;
mod command_log;
mod dead_letter;
mod decode;
mod group;
mod instance;
mod letters;
mod machine;
mod metrics;
mod offsets;
mod operate;
mod predecessor;
mod read;
mod redrive_log;
mod seek;
mod start;
pub mod state_topic;
mod subscription;
mod task;
mod topic_id_tag;
mod transact;
mod whole_group;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::{AbortOnDropHandle, LocalPoolHandle};

pub use calls::{BatchSize, GroupState, GroupStatus, LONGEST_POLL, Receive, Received, Seek, StreamEvent, Subscribe};
pub use command_log::Pause;
pub use group::{Authorize, Group};
pub use instance::{Assigned, Interest, Offsets, PollSize, Subscribed};
pub use letters::{Letter, LetterId, LetterPage, LetterSource, ListLetters, Passed, Selection};
pub use operate::Skipped;
pub use read::{Page, Read};
pub use subscription::{Settler, Subscription, revoked};
pub use whole_group::{Operator, Scope, WholeGroup, WholeMember, WholePartition};

use crate::config::Config;
use crate::error::{Error, Reason, Result};
use crate::kafka::{Cluster, Topics};
pub use crate::ledger::{
    Batch, Delivery, Extend, Idle, PartitionState, PartitionStatus, Receipt, Reject, Release, Retry, Settled,
    Settlement, Shortened, Stale, StaleReason, Stuck, Waiting,
};
use crate::memory::Memory;
use crate::postgres::Database;
use crate::produce::Producer;
use crate::record::{GroupName, TopicName};

/// What every group and reader works with.
struct Shared {
    config: Arc<Config>,
    cluster: Arc<Cluster>,
    topics: Arc<Topics>,
    producer: Arc<Producer>,
    database: Arc<Database>,
    dead_letter_topics: dead_letter::Missing,
    /// Notified when this gateway has written or handled dead letters.
    letters_changed: tokio::sync::Notify,
    watch: Arc<command_log::Watch>,
    /// A permit for each group command that a caller waits for.
    exchanges: Arc<Semaphore>,
    memory: Memory,
    /// Where groups run, from when the first one starts.
    threads: OnceLock<LocalPoolHandle>,
    /// Where groups run what would hold up those threads.
    runtime: tokio::runtime::Handle,
    stopping: AtomicBool,
    /// Whether a group gave up on a commit during the stop.
    left_uncommitted: AtomicBool,
}

impl Shared {
    fn refuse_if_stopping(&self) -> Result<()> {
        if self.stopping.load(Ordering::Acquire) { Err(shutting_down()) } else { Ok(()) }
    }
}

fn shutting_down() -> Error {
    Error::new(Reason::ShuttingDown, "the gateway is stopping and delivers no more records")
}

pub struct Consumers {
    shared: Arc<Shared>,
    groups: Arc<Mutex<BTreeMap<GroupName, Arc<Group>>>>,
    readers: Arc<read::Readers>,
    ungrouped: tokio::sync::mpsc::UnboundedSender<transact::Call>,
    _watching: [AbortOnDropHandle<()>; 3],
}

/// A group that is forgotten again unless the call has made it known. Its gauges would pass for an abandoned group's.
pub struct Borrowed<'a> {
    /// `None` only as it is dropped.
    group: Option<Arc<Group>>,
    groups: &'a Mutex<BTreeMap<GroupName, Arc<Group>>>,
}

impl std::ops::Deref for Borrowed<'_> {
    type Target = Arc<Group>;

    fn deref(&self) -> &Arc<Group> {
        self.group.as_ref().expect("it is not being dropped")
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        let mut groups = self.groups.lock();
        // It goes under the lock, or it could take a successor's series with it.
        if let Some(group) = self.group.take().filter(|group| Arc::strong_count(group) == 2 && !group.is_known()) {
            groups.remove(group.name());
        }
    }
}

impl Consumers {
    pub fn new(
        config: &Arc<Config>,
        cluster: &Arc<Cluster>,
        topics: &Arc<Topics>,
        producer: &Arc<Producer>,
        memory: &Memory,
    ) -> Result<Self> {
        let shared = Arc::new(Shared {
            config: config.clone(),
            cluster: cluster.clone(),
            topics: topics.clone(),
            producer: producer.clone(),
            database: Database::new(&config.postgres),
            dead_letter_topics: dead_letter::Missing::default(),
            letters_changed: tokio::sync::Notify::new(),
            watch: Arc::default(),
            exchanges: Arc::new(Semaphore::new(whole_group::MOST_EXCHANGES)),
            memory: memory.clone(),
            threads: OnceLock::new(),
            runtime: tokio::runtime::Handle::current(),
            stopping: AtomicBool::new(false),
            left_uncommitted: AtomicBool::new(false),
        });
        let declared = config.groups.keys().map(|name| (name.clone(), Group::new(&shared, name))).collect();
        let ungrouped = transact::spawn_ungrouped(&shared)?;
        let (readers, groups) = (Arc::new(read::Readers::new(&shared)), Arc::new(Mutex::new(declared)));
        let dead_letter_topics = tokio::spawn(dead_letter::watch_topics(shared.clone()));
        let state_topics = tokio::spawn(shared.watch.clone().run(topics.clone()));
        let letters = tokio::spawn(letters::watch(shared.clone(), readers.clone(), groups.clone()));
        let _watching = [dead_letter_topics, state_topics, letters].map(AbortOnDropHandle::new);
        Ok(Self { shared, groups, readers, ungrouped, _watching })
    }

    /// A group that is declared or has been used.
    pub fn find(&self, name: &GroupName) -> Result<Arc<Group>> {
        self.groups.lock().get(name).filter(|group| group.is_known()).cloned().ok_or_else(|| {
            Error::new(Reason::UnknownGroup, format!("group {:?} has not been used on this gateway", name.as_str()))
        })
    }

    /// Creates the group on first use. At the limit, an undeclared group that has left makes way.
    pub fn open(&self, name: &GroupName) -> Result<Arc<Group>> {
        let mut groups = self.groups.lock();
        if let Some(group) = groups.get(name) {
            return Ok(group.clone());
        }
        let config = &self.shared.config;
        if groups.len() >= config.limits.groups {
            // A running group's task holds it too, as does any call in progress.
            let unused =
                |(name, group): &(_, &Arc<_>)| Arc::strong_count(group) == 1 && !config.groups.contains_key(*name);
            let Some(name) = groups.iter().find(unused).map(|(name, _)| name.clone()) else {
                let detail = format!("{} groups are in use, which is limits.groups; leave one", groups.len());
                return Err(Error::new(Reason::LimitReached, detail));
            };
            groups.remove(&name);
        }
        Ok(groups.entry(name.clone()).or_insert_with(|| Group::new(&self.shared, name)).clone())
    }

    pub fn all(&self) -> Vec<Arc<Group>> {
        self.groups.lock().values().filter(|group| group.is_known()).cloned().collect()
    }

    /// For a call about the whole group, which this gateway need not know.
    pub fn borrow(&self, name: &GroupName) -> Result<Borrowed<'_>> {
        Ok(Borrowed { group: Some(self.open(name)?), groups: &self.groups })
    }

    pub async fn read(&self, topic: &TopicName, request: Read) -> Result<Page> {
        let raw = request.raw;
        let page = self.readers.read(topic, request).await?;
        if raw { Ok(page) } else { decode::page(self.shared.producer.serializers(), topic, page).await }
    }

    /// Every group drains, commits and leaves. Returns whether all those commits were stored.
    pub async fn stop(&self) -> bool {
        self.shared.stopping.store(true, Ordering::Release);
        let groups: Vec<_> = self.groups.lock().values().cloned().collect();
        // A redrive ends with its page, whose progress must be stored.
        join_all(groups.iter().map(|group| async { drop(tokio::join!(group.leave(), group.redriving.lock())) })).await;
        !self.shared.left_uncommitted.load(Ordering::Acquire)
    }

    pub fn abandon_leases(&self) {
        for group in self.all() {
            group.send(machine::Command::Abandon);
        }
    }
}
