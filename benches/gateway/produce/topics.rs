//! A producing row's topics, which its contenders write to in turn, and the witness's view of who wrote what.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::admin::{AdminClient, AdminOptions, NewTopic, TopicReplication};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::data::Shape;
use crate::support::{Kafka, Record, TIMEOUT, Topic, blocking, unique, until};

/// The offsets that a run filled, by topic and partition.
pub type Written = HashMap<(String, i32), Range<i64>>;

pub struct Topics {
    pub all: Vec<Topic>,
    shape: Shape,
    watcher: Arc<BaseConsumer>,
}

impl Topics {
    pub async fn create(kafka: &Kafka, shape: Shape) -> Self {
        let all: Vec<_> = (0..shape.topics).map(|_| kafka.adopt(&unique("topic"))).collect();
        let new: Vec<_> =
            all.iter().map(|it| NewTopic::new(it, shape.partitions, TopicReplication::Fixed(-1))).collect();
        let admin: AdminClient<_> = kafka.client_config(&[]).create().unwrap();
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT)).operation_timeout(Some(TIMEOUT / 2));
        for created in admin.create_topics(&new, &options).await.unwrap() {
            created.unwrap();
        }
        // A client that asks for a topic too soon remembers for a while that there is none.
        let last = &all[all.len() - 1];
        until("the topics", || async { last.partitions().await == shape.partitions }).await;
        last.end_offsets().await;
        let watcher = Arc::new(kafka.client_config(&[("isolation.level", "read_uncommitted")]).create().unwrap());
        Self { all, shape, watcher }
    }

    /// Runs `work`, which says how many records were confirmed to it, and checks that the topics grew by as many.
    pub async fn witness<T>(&self, work: impl Future<Output = (T, usize)>) -> (T, Written) {
        let before = self.ends().await;
        let (outcome, confirmed) = work.await;
        let written: Written =
            self.ends().await.into_iter().map(|(key, end)| (key.clone(), before[&key]..end)).collect();
        let count: i64 = written.values().map(|offsets| offsets.end - offsets.start).sum();
        assert_eq!(count, confirmed as i64, "the records in the topic are not those confirmed");
        (outcome, written)
    }

    /// Reads back the last records that a run wrote to each partition.
    pub async fn check(&self, mut written: Written) {
        written.retain(|_, offsets| !offsets.is_empty());
        let (shape, mut starts) = (self.shape, TopicPartitionList::new());
        let each = (shape.repertoire() / written.len()).max(1) as i64;
        for ((topic, partition), offsets) in &written {
            let start = Offset::Offset(offsets.start.max(offsets.end - each));
            starts.add_partition_offset(topic, *partition, start).unwrap();
        }
        let config = self.all[0].kafka().client_config(&[
            ("group.id", "witness"),
            ("enable.auto.commit", "false"),
            ("fetch.wait.max.ms", "10"),
            ("fetch.queue.backoff.ms", "1"),
            // Other contenders' records follow, and are not wanted.
            ("max.partition.fetch.bytes", "65536"),
        ]);
        blocking(move || {
            let reader: BaseConsumer = config.create().unwrap();
            reader.assign(&starts).unwrap();
            while !written.is_empty() {
                let message = reader.poll(TIMEOUT).expect("a confirmed record cannot be read").unwrap();
                let key = (message.topic().to_owned(), message.partition());
                let Some(offsets) = written.get(&key) else { continue };
                shape.check(&Record::from(&message));
                if message.offset() + 1 == offsets.end {
                    written.remove(&key);
                    let mut finished = TopicPartitionList::new();
                    finished.add_partition(&key.0, key.1);
                    reader.pause(&finished).unwrap();
                }
            }
        })
        .await
    }

    async fn ends(&self) -> HashMap<(String, i32), i64> {
        until("the topics' end offsets", || {
            let (watcher, mut wanted) = (self.watcher.clone(), TopicPartitionList::new());
            for topic in &self.all {
                wanted.add_partition_range(topic, 0, self.shape.partitions - 1);
            }
            wanted.set_all_offsets(Offset::End).unwrap();
            blocking(move || {
                let ends = watcher.offsets_for_times(wanted, Duration::from_secs(10))?;
                let ends = ends.elements().into_iter().map(|end| {
                    end.error().map(|()| ((end.topic().to_owned(), end.partition()), end.offset().to_raw().unwrap()))
                });
                ends.collect::<KafkaResult<_>>()
            })
        })
        .await
    }
}
