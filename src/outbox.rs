//! The outbox: rows that an application inserts in its own transactions are published to Kafka, and then deleted.
//!
//! Each topic's rows are relayed apart, under a transactional id of their own. Kafka can neither commit nor abort a
//! transaction while one of its partitions is offline, so under a shared id one topic would stop all.
//!
//! # The protocol
//!
//! A *session* for a topic takes these steps. Each one in PostgreSQL is a single statement with no session state, and
//! any failure ends the session.
//!
//! 1. **Begin a term**: write a random id into the topic's row of the table of batches. Every later statement checks
//!    it.
//! 2. **Take the transactional id**, which ends every earlier transaction under it, one way or the other.
//! 3. **Settle.** The *marker* names the last batch that Kafka committed. If that is the claimed batch, delete its
//!    rows. If it is the one before, drop the claim.
//! 4. **Read** the first rows by id, and **claim** them: store their ids under a random batch id.
//! 5. **Publish** the rows and the new marker in one transaction, under the epoch of step 2 and no other.
//! 6. **Delete** the rows, and the claim with them. Go on at 4.
//!
//! # Why a row is published once
//!
//! Rows are deleted only when their batch is known to be committed, so none is lost. To repeat one, a session would
//! have to read it after an earlier session's batch with it had committed, or could still commit. Take two sessions,
//! and call the one with the earlier term *old*. Its claims all precede the new term, and it takes its epoch before it
//! claims. So if it has claimed anything, its epoch is older than the new session's, whose step 2 decides that batch
//! for good, before step 3 reads the marker and acts on it. An old session that wakes later can take the id back, but
//! then claims nothing. That aborts a batch of the new one, which begins another session.
//!
//! No clock is part of that. The lease only keeps gateways from ending each other's sessions all the time.
//!
//! # Why a key keeps its order
//!
//! There is no cursor: each read starts at the lowest id that is left, so a row that commits late is still found. A row
//! that is inserted after another has committed, or later in the same transaction, has a higher id, and no read sees it
//! without the other. Batches follow each other. A row is published only if its read saw no earlier held row of its
//! key, so it does not matter when held rows are released.
//!
//! # When the two sides disagree
//!
//! Rows that may be in Kafka are set aside for a person. They are neither deleted nor repeated.
//!
//! - **The marker is gone**, as when no gateway has renewed it for a week. Step 3 writes it anew, so its absence never
//!   means "not committed". Only the rows of a claim are in doubt.
//! - **The marker names an unknown batch**: the database was restored, or a standby that lagged was promoted. The
//!   marker has the latest `created_at` of any published row, and rows up to that are in doubt. Ids would not do, since
//!   the sequence has gone back too. A running session notices because each statement also checks the last batch.
//! - **Another database has a table of that name.** The transactional id is made from a random id that is stored beside
//!   the table, and from the names of its database and schema. A copy under another name settles, and moves to its own.

mod batch;
mod marker;
mod relay;
mod session;
mod status;
mod upkeep;

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

pub use self::marker::check as check_markers;
pub use self::status::Attention;
use self::status::Status;
use crate::config::Config;
use crate::error::{Reason, Result};
use crate::kafka::{Topics, host_name};
use crate::memory::{Memory, Pool};
use crate::postgres::OutboxTable;
use crate::produce::Producer;

/// How long rows wait when the relaying gateway dies, with up to one `RENEWAL` more.
const LEASE: Duration = Duration::from_secs(5);
const RENEWAL: Duration = Duration::from_secs(1);

/// How long a stop waits for the batches under way. A successor settles those that take longer.
const LAST_BATCHES: Duration = Duration::from_secs(2);

/// How long a start waits to hear whether the table is fit.
const FIRST_LOOK: Duration = Duration::from_secs(3);

pub struct Outbox {
    config: Arc<Config>,
    poll_interval: Duration,
    table: OutboxTable,
    topics: Arc<Topics>,
    producer: Arc<Producer>,
    pool: Arc<Pool>,
    status: Status,
    stopping: CancellationToken,
    tasks: TaskTracker,
}

impl Outbox {
    /// `None` without `[outbox]`. It contacts nothing before `start`.
    pub fn new(
        config: &Arc<Config>,
        topics: &Arc<Topics>,
        producer: &Arc<Producer>,
        memory: &Memory,
    ) -> Option<Arc<Self>> {
        let outbox = config.outbox.as_ref()?;
        Some(Arc::new(Self {
            config: config.clone(),
            poll_interval: outbox.poll_interval,
            table: OutboxTable::new(&config.postgres, outbox),
            topics: topics.clone(),
            producer: producer.clone(),
            pool: memory.for_outbox(),
            status: Status::new(&outbox.table),
            stopping: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }))
    }

    /// Refuses a table that cannot work. One that is missing or out of reach is waited for, since a sidecar starts
    /// before the application that creates it.
    pub async fn check_table(&self) -> Result<()> {
        match timeout(FIRST_LOOK, self.table.relaying_gateway()).await {
            Ok(Err(error)) if error.reason == Reason::Unsupported => Err(error),
            _ => Ok(()),
        }
    }

    /// `address` tells this gateway from others on its host.
    pub fn start(self: &Arc<Self>, address: &str) {
        let name = format!("{}/{address}", host_name().unwrap_or_default());
        self.tasks.spawn(self.stopping.clone().run_until_cancelled_owned(self.clone().keep_lease(name)));
    }

    /// Hands the table over, so that the next gateway need not wait for the lease to end.
    pub async fn stop(&self) {
        self.stopping.cancel();
        self.tasks.close();
        let _ = timeout(LAST_BATCHES, self.tasks.wait()).await;
        if self.status.is_relaying() {
            let _ = timeout(RENEWAL, self.table.end_lease()).await;
        }
    }

    pub fn attention(&self) -> Vec<Attention> {
        self.status.attention()
    }

    async fn keep_lease(self: Arc<Self>, name: String) {
        let mut relay: Option<DropGuard> = None;
        let _ = timeout(RENEWAL, self.producer.ready()).await;
        loop {
            // A gateway that cannot reach Kafka leaves the table to one that can.
            let lease = self.table.lease(&name, self.topics.cluster.is_up().then_some(LEASE)).await;
            self.status.handle_lease(&lease, Instant::now());
            if !self.status.is_relaying() {
                relay = None;
            } else if relay.is_none() {
                let ended = CancellationToken::new();
                self.tasks.spawn(ended.clone().run_until_cancelled_owned(relay::run(self.clone(), ended.clone())));
                self.tasks.spawn(ended.clone().run_until_cancelled_owned(upkeep::release_rows(self.clone())));
                self.tasks.spawn(ended.clone().run_until_cancelled_owned(upkeep::renew_markers(self.clone())));
                relay = Some(ended.drop_guard());
            }
            tokio::time::sleep(RENEWAL).await;
        }
    }
}
