//! All that happens to a request before it is admitted: interceptors, serializer, checks and the choice of partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use uuid::Uuid;

use super::accumulator::Entry;
use super::check::{check, check_not_empty, numbered};
use super::destination::Destination;
use super::intercept::Chain;
use super::{Failure, Outcome, Producer, Report, WaitingWrite, Write, partition, schedule};
use crate::error::{Error, Reason, Result};
use crate::kafka::TopicInfo;
use crate::memory::{Account, Pool};
use crate::record::{Record, STATE_TOPIC_PREFIX, TopicName};

// What the gateway holds for each, beside its bytes.
pub const REQUEST_OVERHEAD: usize = 512;
pub const RECORD_OVERHEAD: usize = 448;
pub const HEADER_OVERHEAD: usize = 128;

/// A valid request for a topic that exists. Each record gets one result, at the latest when this is dropped.
pub struct Prepared {
    pub topic: Arc<TopicInfo>,
    /// Each has its `partition`.
    pub records: Vec<Record>,
    /// The memory that it holds until it ends.
    pub cost: usize,
    /// Its partitions as the budget knows them, sorted.
    pub accounts: Vec<Account>,
    pub(super) destination: Arc<Destination>,
    pub(super) profile: usize,
    /// Its records are ones that Kafka has taken once already.
    pub(super) is_copy: bool,
    /// Whether its records may have left.
    pub(super) admitted: bool,
    answered: AtomicBool,
    interceptors: Option<Arc<Chain>>,
}

impl Prepared {
    /// `pool` is the one that it will draw on.
    fn new(
        topic: Arc<TopicInfo>,
        destination: Arc<Destination>,
        mut records: Vec<Record>,
        body_bytes: usize,
        pool: &Pool,
    ) -> Self {
        partition::spread_unplaced(&mut records, &topic, &destination, pool);
        let mut accounts: Vec<_> =
            records.iter().filter_map(|record| Some(destination.account(record.partition?))).collect();
        accounts.sort_unstable();
        accounts.dedup();
        let bytes: usize = records.iter().map(Record::size).sum();
        let headers: usize = records.iter().map(|record| record.headers.len()).sum();
        let cost =
            body_bytes.max(bytes) + REQUEST_OVERHEAD + records.len() * RECORD_OVERHEAD + headers * HEADER_OVERHEAD;
        Self {
            topic,
            records,
            cost,
            accounts,
            profile: destination.profile,
            is_copy: false,
            destination,
            admitted: false,
            answered: AtomicBool::new(false),
            interceptors: None,
        }
    }

    /// Each record with its partition, for the accumulator, which is to know this as that `request`.
    pub(super) fn entries(&self, request: usize) -> impl Iterator<Item = (i32, Entry)> {
        let entry = move |(index, record): (_, &Record)| {
            (record.partition.unwrap_or_default(), Entry::new(request, index, record))
        };
        self.records.iter().enumerate().map(entry)
    }

    /// Tells interceptors and metrics what the caller is told. Call this or `refused` once.
    pub fn answered(&self, report: &Report) {
        self.answered.store(true, Ordering::Relaxed);
        self.destination.metrics.count(&report.results);
        if let Some(chain) = &self.interceptors {
            for (record, result) in self.records.iter().zip(&report.results) {
                chain.on_result(&self.topic.name, record, result);
            }
        }
    }

    pub fn refused(&self, error: &Error) {
        self.answered(&Report { results: vec![Err(Failure::not_written(error.clone())); self.records.len()] });
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        match (*self.answered.get_mut(), self.admitted) {
            (true, _) => {}
            (false, true) => self.answered(&Report::abandoned(self.records.len())),
            (false, false) => self.refused(&cancelled()),
        }
    }
}

fn cancelled() -> Error {
    Error::new(Reason::Cancelled, "the call was given up before its records were admitted")
}

/// Records that the interceptors have seen. Those that are still here when it is dropped get their result.
struct Intercepted<'a> {
    producer: &'a Producer,
    write: Write,
    refusal: Option<Error>,
}

impl Drop for Intercepted<'_> {
    fn drop(&mut self) {
        let Write { topic, records } = &self.write;
        if !records.is_empty() {
            self.producer.count_failed(topic, records.len(), Outcome::NotWritten);
            let result = Err(Failure::not_written(self.refusal.take().unwrap_or_else(cancelled)));
            for record in records {
                self.producer.interceptors.on_result(topic, record, &result);
            }
        }
    }
}

impl Producer {
    /// Counts records that fail before they are prepared.
    pub fn count_failed(&self, topic: &TopicName, records: usize, outcome: Outcome) {
        let known = self.destinations.find(topic);
        known.as_ref().map_or(&self.destinations.other, |known| &known.metrics).failed(outcome).inc_by(records as u64);
    }

    pub fn max_record_size(&self, topic: &TopicName) -> usize {
        self.destinations.profile(topic).1.max_record_size
    }

    /// One bad record refuses them all. `body_bytes` is the size of the body that they borrow from.
    ///
    /// `ids` is empty, or has the message id that each record has in every attempt.
    pub async fn prepare(
        &self,
        write: Write,
        ids: &[Uuid],
        body_bytes: usize,
        waiting: WaitingWrite<'_>,
    ) -> Result<Prepared> {
        check_not_empty(write.records.len())?;
        let mut intercepted = Intercepted { producer: self, write, refusal: None };
        let Write { topic: name, records } = &mut intercepted.write;
        for (at, record) in records.iter_mut().enumerate() {
            self.interceptors.on_send(name, record, ids.get(at).copied());
        }
        let placed = waiting.during(self.place(name, records)).await;
        let (topic, destination, copied_bytes) =
            placed.inspect_err(|error| intercepted.refusal = Some(error.clone()))?;
        // `dedup` sees one partition, so a record that may go anywhere must go where its other attempts do.
        for (record, id) in records.iter_mut().zip(ids) {
            record.partition.get_or_insert_with(|| partition::key_partition(id.as_bytes(), topic.partitions.len()));
        }
        let mut prepared =
            Prepared::new(topic, destination, std::mem::take(records), body_bytes + copied_bytes, &self.pool);
        prepared.interceptors = (!self.interceptors.is_empty()).then(|| self.interceptors.clone());
        Ok(prepared)
    }

    /// Serializes and checks the records, and gives a partition to those that need a certain one. Also returns how many
    /// bytes that has copied.
    async fn place(
        &self,
        name: &TopicName,
        records: &mut [Record],
    ) -> Result<(Arc<TopicInfo>, Arc<Destination>, usize)> {
        refuse_state_topic(name)?;
        let known = self.destinations.find(name);
        let plain = match self.serializers.encoder(name) {
            // Boxed, so that other topics do not carry its state.
            Some(encoder) => Box::pin(self.serialize(encoder, records)).await?,
            None => Vec::new(),
        };
        // Before the topic is looked up, so that a bad request creates none.
        let limit = known
            .as_ref()
            .map_or_else(|| self.destinations.profile(name).1, |destination| destination.tuning)
            .max_record_size;
        let (now_ms, mut any_waits) = (schedule::clock(), false);
        each(records, |record| {
            any_waits |= schedule::stamp(record, &now_ms)?;
            check(record, limit)
        })?;
        let mut topic = self.topics.ensure(name).await?;
        if records.iter().any(|record| record.partition.is_some_and(|named| named as usize >= topic.partitions.len())) {
            // It may have been added since the cache last heard.
            topic = Box::pin(self.topics.refresh(name)).await?;
        }
        let destination = known.unwrap_or_else(|| self.destinations.make(name));
        if any_waits {
            Box::pin(destination.retention.check(&self.topics, name, records, now_ms())).await?;
        }
        // Serialized records are copies, and the body may still be held for their headers.
        let copied: usize = records.iter().take(plain.len()).map(Record::size).sum();
        let mut plain = plain.into_iter();
        each(records, |record| {
            self.choose_partition(&destination, &topic, record, plain.next()).map(|chosen| record.partition = chosen)
        })?;
        Ok((topic, destination, copied))
    }

    /// For records that Kafka has already taken once, which no limit of the gateway's may strand.
    pub(super) async fn prepare_copy(&self, write: Write) -> Result<Prepared> {
        let Write { topic: name, mut records } = write;
        refuse_state_topic(&name)?;
        let topic = self.topics.ensure(&name).await?;
        each(&mut records, |record| {
            record.partition =
                partition::named(&topic, record)?.or_else(|| partition::hashed(&topic, record.key.as_ref()));
            Ok(())
        })?;
        let mut prepared = Prepared::new(topic, self.destinations.make(&name), records, 0, &self.dead_letters);
        // Profile 0 is always idempotent.
        (prepared.profile, prepared.is_copy) = (0, true);
        Ok(prepared)
    }
}

/// A caller's record there could remove a group's snapshot.
pub fn refuse_state_topic(name: &TopicName) -> Result<()> {
    if name.as_str().starts_with(STATE_TOPIC_PREFIX) {
        return Err(Error::new(
            Reason::InvalidTopic,
            format!("{name} is a group's state topic, which only the group writes"),
        ));
    }
    Ok(())
}

fn each(records: &mut [Record], mut step: impl FnMut(&mut Record) -> Result<()>) -> Result<()> {
    let count = records.len();
    records.iter_mut().enumerate().try_for_each(|(at, record)| step(record).map_err(numbered(at, count)))
}
