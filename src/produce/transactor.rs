//! A transactional id's I/O: it carries out the steps of one transaction at a time.

mod shared;

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;
use tokio::sync::Mutex;

pub use self::shared::{SharedId, Unconfirmed};
use super::accumulator::{Entry, Policy, Records};
use super::metrics::{NO_PROFILE, TRANSACTION_CALLS, TRANSACTIONS};
use super::sender::Sender;
use super::transaction::{Epoch, Next, Step, Transaction, TransactionError};
use super::{Failure, Outcome, Prepared, Report, Writes, Written};
use crate::config::{Config, Tuning};
use crate::error::{Error, Reason, Result};
use crate::kafka::{Backoff, GroupOffsets, Topics, TransactionCoordinator, TransactionFault};
use crate::record::{GroupName, Record, TopicPartition};

/// A write can be told to wait for the last transaction's markers, which takes a millisecond or two.
const RETRY_BACKOFF: Backoff = Backoff { first: Duration::from_millis(1), longest: Duration::from_millis(250) };

/// For a group, or for the calls that name none.
#[derive(Clone)]
pub struct Transactor(Arc<Mutex<Writer>>);

struct Writer {
    id: String,
    topics: Arc<Topics>,
    coordinator: TransactionCoordinator,
    policy: Policy,
    epoch: Option<Epoch>,
    /// Made for the first records, and again after any that failed.
    sender: Option<Sender>,
    initialisations: u64,
    /// Where it is wanted: each write that Kafka will never take, by its index. Writing then goes on past the first.
    refused: Option<Vec<(usize, Error)>>,
}

impl Transactor {
    /// Under `transactions.id`, it ends at once what an earlier process left open. All its work is on `runtime`.
    pub fn new(config: &Config, topics: &Arc<Topics>, group: Option<&GroupName>, runtime: &Handle) -> Self {
        LazyLock::force(&TRANSACTIONS);
        let own = config.transactions.id.clone().unwrap_or_else(|| format!("postern-{}", uuid::Uuid::new_v4()));
        // A slash cannot be in `transactions.id`, so no two pods' ids collide.
        let id = group.map_or(own.clone(), |group| format!("{own}/{group}"));
        let writer = Arc::new(Mutex::new(Writer::new(config, topics, id)));
        if config.transactions.id.is_some() && !topics.cluster.is_demo() {
            let writer = writer.clone();
            runtime.spawn(async move {
                if let Err(TransactionError::Aborted(error)) = writer.lock().await.run(&[], None).await {
                    tracing::warn!("{error}");
                }
            });
        }
        Self(writer)
    }

    /// A report for each call. Dropping the future cancels nothing.
    pub async fn run(
        &self,
        calls: Vec<Arc<Writes>>,
        offsets: Option<GroupOffsets>,
    ) -> Result<Vec<Report>, TransactionError> {
        TRANSACTION_CALLS.observe(calls.len() as f64);
        let writer = self.0.clone();
        let run = async move {
            let writes: Vec<_> = calls.iter().flat_map(|call| call.prepared()).collect();
            let offsets = offsets.as_ref().filter(|offsets| !offsets.is_empty());
            let mut results = writer.lock().await.run(&writes, offsets).await?.into_iter().map(Ok);
            Ok(calls.iter().map(|call| Report { results: results.by_ref().take(call.records()).collect() }).collect())
        };
        let panicked =
            |error: tokio::task::JoinError| TransactionError::Unknown(Error::new(Reason::Internal, error.to_string()));
        let result = tokio::spawn(run).await.map_err(panicked).flatten();
        count(&result);
        result
    }
}

fn count<T>(result: &Result<T, TransactionError>) {
    let outcome = match result {
        Ok(_) => "committed",
        Err(TransactionError::Aborted(_)) => "aborted",
        Err(TransactionError::Unknown(_)) => "unknown",
    };
    TRANSACTIONS.with_label_values(&[outcome]).inc();
}

impl Writer {
    fn new(config: &Config, topics: &Arc<Topics>, id: String) -> Self {
        let (cluster, timeout) = (&topics.cluster, config.transactions.timeout);
        let tuning = Tuning { linger: Duration::ZERO, delivery_timeout: timeout, ..config.producer.tuning(None) };
        let policy =
            Policy { transactional: true, retry_backoff: RETRY_BACKOFF, ..Policy::new(tuning, config, cluster) };
        let (coordinator, topics) = (TransactionCoordinator::new(cluster, id.clone(), timeout), topics.clone());
        Self { id, topics, coordinator, policy, epoch: None, sender: None, initialisations: 0, refused: None }
    }

    /// Returns where each record is, in order.
    async fn run(
        &mut self,
        writes: &[&Prepared],
        offsets: Option<&GroupOffsets>,
    ) -> Result<Vec<Written>, TransactionError> {
        check_topics(&self.topics, writes, false).await.map_err(TransactionError::Aborted)?;
        self.forget_idle();
        self.transact(writes, offsets).await
    }

    fn forget_idle(&mut self) {
        if let Some(sender) = &mut self.sender {
            sender.accumulator.forget_idle(Instant::now());
            // A partition whose sequence was forgotten can begin again only under a new epoch.
            if sender.accumulator.producer().is_none() {
                (self.epoch, self.sender) = (None, None);
            }
        }
    }

    /// It begins by taking an epoch only if it has none.
    async fn transact(
        &mut self,
        writes: &[&Prepared],
        offsets: Option<&GroupOffsets>,
    ) -> Result<Vec<Written>, TransactionError> {
        let (timeout, mut written) = (self.policy.tuning.delivery_timeout, Vec::new());
        let mut transaction =
            Transaction::new(self.epoch.take(), !writes.is_empty(), offsets.is_some(), timeout, Instant::now());
        // The deadline may cut a retry short, which must not hide why the step was retried.
        let mut cause = String::new();
        loop {
            let (step, at, deadline) = match transaction.poll() {
                Next::Attempt { step, at, deadline } => (step, at, deadline),
                Next::Done(result, epoch) => {
                    self.epoch = epoch;
                    return result.map(|()| written);
                }
            };
            if at > Instant::now() {
                tokio::time::sleep_until(at.into()).await;
            }
            let outcome = match self.topics.cluster.outage().filter(|_| !matches!(step, Step::Commit(_))) {
                Some(outage) => Ok(Err(TransactionFault::Refused(outage))),
                None => {
                    tokio::time::timeout_at(deadline.into(), self.attempt(step, writes, offsets, &mut written)).await
                }
            };
            let outcome = outcome.unwrap_or_else(|_| {
                let detail = format!("Kafka did not answer within transactions.timeout{cause}");
                Err(TransactionFault::Unanswered(Error::new(Reason::Timeout, detail)))
            });
            cause = match &outcome {
                Err(
                    TransactionFault::Busy(error)
                    | TransactionFault::Unavailable(error)
                    | TransactionFault::Unanswered(error),
                ) => format!(", after this: {error}"),
                _ => String::new(),
            };
            transaction.handle_outcome(outcome, Instant::now());
        }
    }

    async fn attempt(
        &mut self,
        step: Step,
        writes: &[&Prepared],
        offsets: Option<&GroupOffsets>,
        written: &mut Vec<Written>,
    ) -> Result<Option<Epoch>, TransactionFault> {
        let coordinator = &self.coordinator;
        match (step, offsets) {
            (Step::Initialise, _) => {
                tracing::debug!(id = self.id, "taking a new producer epoch for transactions");
                self.initialisations += 1;
                return coordinator.initialise().await.map(|(producer, kip_890)| Some(Epoch::new(producer, kip_890)));
            }
            (Step::AwaitMarkers, _) => coordinator.check_markers().await?,
            (Step::AddPartitions(epoch), _) => {
                match coordinator.add_partitions(epoch.producer, &partitions(writes)).await {
                    // The coordinator may be the last to hear of a new topic.
                    Err(TransactionFault::Refused(error)) if error.reason == Reason::UnknownTopic => {
                        check_topics(&self.topics, writes, true).await.map_err(TransactionFault::Refused)?;
                        return Err(TransactionFault::Unavailable(error));
                    }
                    added => added?,
                }
            }
            (Step::AddOffsets(epoch), Some(offsets)) => coordinator.add_offsets(epoch.producer, offsets).await?,
            (Step::CommitOffsets(epoch), Some(offsets)) => {
                coordinator.commit_offsets(epoch.producer, epoch.kip_890, offsets).await?;
            }
            (Step::AddOffsets(_) | Step::CommitOffsets(_), None) => unreachable!("it has no offsets"),
            (Step::Write(epoch), _) => *written = self.write(epoch, writes).await.map_err(TransactionFault::Refused)?,
            (Step::Commit(epoch), _) => {
                let producer = coordinator.commit(epoch.producer, epoch.kip_890).await?;
                return Ok(Some(Epoch::new(producer, epoch.kip_890)));
            }
        }
        Ok(None)
    }

    /// The sender is kept only after a success, since it would otherwise hold records of this transaction.
    async fn write(&mut self, epoch: Epoch, writes: &[&Prepared]) -> Result<Vec<Written>> {
        let new = || Sender::new(self.policy, &self.topics, NO_PROFILE, Arc::default());
        let (mut sender, now) = (self.sender.take().unwrap_or_else(new), Instant::now());
        let mut records = Outgoing::new(writes, self.refused.as_mut(), now);
        sender.options.transaction = Some((self.id.clone(), epoch.kip_890));
        if sender.accumulator.producer() != Some(epoch.producer) {
            sender.accumulator.handle_producer(&mut records, Ok(epoch.producer), now);
        }
        for (request, write) in writes.iter().enumerate() {
            sender.accumulator.push(&write.topic, write.entries(request), now);
        }
        while records.open > 0 && records.failure.is_none() && sender.accumulator.producer().is_some() {
            sender.turn(&mut records).await;
        }
        let lost = || Error::new(Reason::TransactionAborted, "a broker has lost track of the transaction's writes");
        let written = records.results.into_iter().flatten().collect::<Option<_>>();
        let written = written.ok_or_else(|| records.failure.map_or_else(lost, Arc::unwrap_or_clone))?;
        self.sender = Some(sender);
        Ok(written)
    }
}

/// A topic that is gone fails its transaction at once, since others wait behind that.
async fn check_topics(topics: &Topics, writes: &[&Prepared], afresh: bool) -> Result<()> {
    let names: BTreeSet<_> = writes.iter().map(|write| &write.topic.name).collect();
    for name in names {
        match if afresh { topics.refresh(name).await } else { topics.info(name).await } {
            Err(error) if !error.reason.retriable() => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

fn partitions(writes: &[&Prepared]) -> Vec<TopicPartition> {
    let places = writes.iter().flat_map(|write| write.entries(0).map(|(partition, _)| (&write.topic.name, partition)));
    let places: BTreeSet<_> = places.collect();
    places.into_iter().map(|(topic, partition)| TopicPartition { topic: topic.clone(), partition }).collect()
}

/// A transaction's records on their way.
struct Outgoing<'a> {
    writes: &'a [&'a Prepared],
    began: (Instant, i64),
    results: Vec<Vec<Option<Written>>>,
    open: usize,
    failure: Option<Arc<Error>>,
    refused: Option<&'a mut Vec<(usize, Error)>>,
}

impl<'a> Outgoing<'a> {
    fn new(writes: &'a [&'a Prepared], refused: Option<&'a mut Vec<(usize, Error)>>, now: Instant) -> Self {
        let results: Vec<_> = writes.iter().map(|write| vec![None; write.records.len()]).collect();
        let (open, began) = (results.iter().map(Vec::len).sum(), (now, jiff::Timestamp::now().as_millisecond()));
        Self { writes, began, results, open, failure: None, refused }
    }
}

impl Records for Outgoing<'_> {
    fn record(&self, entry: Entry) -> (&Record, i64) {
        let record = &self.writes[entry.request as usize].records[entry.record as usize];
        (record, record.timestamp_ms.unwrap_or(self.began.1))
    }

    fn admitted(&self, _: Entry) -> Instant {
        self.began.0
    }

    /// All of a partition's records, since none may be resent behind another.
    fn order(&self, _: Entry) -> Option<u64> {
        Some(0)
    }

    fn resolve(&mut self, entry: Entry, result: Result<Written, Failure>, _: Instant) {
        self.open -= 1;
        match result {
            Ok(written) => self.results[entry.request as usize][entry.record as usize] = Some(written),
            // It follows from another failure, or else from nothing that the caller did.
            Err(failure) if failure.error.reason == Reason::Overtaken => {}
            Err(Failure { error, outcome }) => match (&mut self.refused, error.reason) {
                (Some(refused), Reason::InvalidRecord | Reason::RecordTooLarge) if outcome == Outcome::NotWritten => {
                    refused.push((entry.request as usize, Error::clone(&error)));
                }
                _ => drop(self.failure.get_or_insert(error)),
            },
        }
    }
}
