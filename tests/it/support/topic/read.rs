//! Reading a topic's records, and a group's commits on it.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, KafkaResult};
use rdkafka::message::BorrowedMessage;
use rdkafka::{Offset, TopicPartitionList};

use super::super::kafka::{ATTEMPT, Commit};
use super::super::record::Record;
use super::super::wait::{TIMEOUT, blocking, until};
use super::Topic;

impl Topic {
    /// What a `read_committed` consumer sees now, by partition and then offset.
    pub async fn read(&self) -> Vec<Record> {
        self.collect("read_committed", Offset::Beginning).await
    }

    /// The same with the records of open and aborted transactions.
    pub async fn read_uncommitted(&self) -> Vec<Record> {
        self.collect("read_uncommitted", Offset::Beginning).await
    }

    /// The same for only the last `count` offsets of each partition.
    pub async fn read_last(&self, count: i64) -> Vec<Record> {
        self.collect("read_uncommitted", Offset::OffsetTail(count)).await
    }

    /// Waits until `read` has at least `count` records.
    pub async fn read_at_least(&self, count: usize) -> Vec<Record> {
        until(&format!("{count} records in {self}"), || async {
            let records = self.read().await;
            if records.len() >= count { Ok(records) } else { Err(records.len()) }
        })
        .await
    }

    async fn collect(&self, isolation: &str, from: Offset) -> Vec<Record> {
        let keep = |records: &mut Vec<Record>, message: &BorrowedMessage<'_>| records.push(message.into());
        let mut records = self.fold(isolation, from, Vec::new(), keep).await;
        records.sort_by_key(|record| (record.partition, record.offset));
        records
    }

    /// Visits every record without keeping it, for topics too large to hold.
    pub async fn fold<T: Send + 'static>(
        &self,
        isolation: &str,
        from: Offset,
        mut state: T,
        visit: impl Fn(&mut T, &BorrowedMessage<'_>) + Send + 'static,
    ) -> T {
        let config = self.kafka.client_config(&[
            ("group.id", "witness"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("auto.offset.reset", "earliest"),
            ("isolation.level", isolation),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "1"),
            // It also limits what a batch may unpack to.
            ("receive.message.max.bytes", "1000000000"),
        ]);
        let partitions = self.every_partition(self.partitions().await, from);
        assert!(partitions.count() > 0, "there is no topic {self}");
        blocking(move || {
            let consumer: BaseConsumer = config.create().unwrap();
            consumer.assign(&partitions).unwrap();
            let (mut finished, mut progress) = (HashSet::new(), Instant::now());
            while finished.len() < partitions.count() {
                match consumer.poll(Duration::from_millis(100)) {
                    Some(Ok(message)) => {
                        visit(&mut state, &message);
                        progress = Instant::now();
                    }
                    Some(Err(KafkaError::PartitionEOF(partition))) => drop(finished.insert(partition)),
                    other => assert!(progress.elapsed() < TIMEOUT, "cannot read to the end: {other:?}"),
                }
            }
            state
        })
        .await
    }

    /// Each partition's next offset, open transactions included.
    pub async fn end_offsets(&self) -> Vec<i64> {
        let config = self.kafka.client_config(&[("isolation.level", "read_uncommitted")]);
        until("the topic's end offsets", || async {
            let (config, ends) = (config.clone(), self.every_partition(self.partitions().await, Offset::End));
            blocking(move || {
                let ends = config.create::<BaseConsumer>()?.offsets_for_times(ends, ATTEMPT)?;
                let offsets =
                    ends.elements().into_iter().map(|end| end.error().map(|()| end.offset().to_raw().unwrap()));
                offsets.collect::<KafkaResult<Vec<_>>>()
            })
            .await
        })
        .await
    }

    /// A group's committed offset on each partition; 0 where it has none.
    pub async fn committed(&self, group: &str) -> Vec<i64> {
        self.commits(group).await.iter().map(|commit| commit.as_ref().map_or(0, |commit| commit.offset)).collect()
    }

    /// Waits until a group has committed the end of every partition.
    pub async fn fully_committed(&self, group: &str) {
        until(&format!("{group} to commit all of {self}"), || async {
            let (committed, ends) = (self.committed(group).await, self.end_offsets().await);
            if committed == ends { Ok(()) } else { Err(format!("{committed:?} of {ends:?}")) }
        })
        .await
    }

    /// A group's commit on each partition, with its metadata, once no open transaction has a later one.
    pub async fn commits(&self, group: &str) -> Vec<Option<Commit>> {
        self.commits_under("read_committed", group).await
    }

    /// The same at once, for a group that is nearly always in a transaction. No open one's offsets are given.
    pub async fn commits_so_far(&self, group: &str) -> Vec<Option<Commit>> {
        self.commits_under("read_uncommitted", group).await
    }

    async fn commits_under(&self, isolation: &str, group: &str) -> Vec<Option<Commit>> {
        let config = self.kafka.client_config(&[("group.id", group), ("isolation.level", isolation)]);
        until("the group's commits", || async {
            let (config, list) = (config.clone(), self.every_partition(self.partitions().await, Offset::Invalid));
            blocking(move || {
                let list = config.create::<BaseConsumer>()?.committed_offsets(list, ATTEMPT)?;
                let commits = list.elements().into_iter().map(|found| {
                    found.error().map(|()| match found.offset() {
                        Offset::Offset(offset) => Some(Commit { offset, metadata: found.metadata().to_owned() }),
                        _ => None,
                    })
                });
                commits.collect::<KafkaResult<Vec<_>>>()
            })
            .await
        })
        .await
    }

    /// Commits for a group that has no members, as an operator's tool would.
    pub async fn commit(&self, group: &str, partition: i32, offset: i64, metadata: &str) {
        let mut list = TopicPartitionList::new();
        let mut entry = list.add_partition(&self.name, partition);
        entry.set_offset(Offset::Offset(offset)).unwrap();
        entry.set_metadata(metadata);
        self.commit_list(group, list).await;
    }

    /// The same for every partition at once, without metadata.
    pub async fn commit_all(&self, group: &str, offsets: &[i64]) {
        let list = self.every_partition(offsets.len() as i32, Offset::Invalid);
        for (mut entry, &offset) in list.elements().into_iter().zip(offsets) {
            entry.set_offset(Offset::Offset(offset)).unwrap();
        }
        self.commit_list(group, list).await;
    }

    async fn commit_list(&self, group: &str, list: TopicPartitionList) {
        let config = self.kafka.client_config(&[("group.id", group)]);
        until("the commit to be accepted", || async {
            let (config, list) = (config.clone(), list.clone());
            blocking(move || config.create::<BaseConsumer>()?.commit(&list, CommitMode::Sync)).await
        })
        .await
    }
}
