//! The floor's producer. Whatever has come for a broker while its connection was full leaves in one request.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    ApiKey, InitProducerIdRequest, InitProducerIdResponse, MetadataRequest, MetadataResponse, ProduceRequest,
    ProduceResponse, TopicName,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SetOnce, mpsc};
use tokio::task::JoinSet;

use super::Settings;
use super::batch::{Batch, Compressor, Stamp};
use super::connection::{self, Requests, Responses};

const METADATA_VERSION: i16 = 12;
const PRODUCER_ID_VERSION: i16 = 4;
const PRODUCE_VERSION: i16 = 9;
/// Under the broker's default limit.
const BATCH_BYTES: usize = 1_000_000;

/// Each batch's first offset, by its index in `Producer::partitions`, once the request is answered.
type Answer = Arc<SetOnce<HashMap<usize, i64>>>;

pub struct Producer {
    identity: InitProducerIdResponse,
    /// Every topic's, with those of one topic together.
    partitions: Vec<Partition>,
    topics: HashMap<String, Range<usize>>,
    brokers: Vec<Broker>,
}

struct Partition {
    topic: TopicName,
    number: i32,
    /// An index in `Producer::brokers`.
    leader: usize,
}

struct Broker {
    unsent: Mutex<VecDeque<Unsent>>,
    arrived: Notify,
    room: Semaphore,
}

/// A request holds one batch for a partition.
#[derive(Default)]
struct Unsent {
    batches: HashMap<usize, Batch>,
    answer: Answer,
}

impl Producer {
    /// The tasks end only by failing.
    pub async fn start(settings: &Settings) -> (Arc<Self>, JoinSet<()>) {
        let (metadata, identity) = bootstrap(settings).await;
        let (mut partitions, mut topics) = (Vec::new(), HashMap::default());
        for topic in metadata.topics {
            let (name, first) = (topic.name.unwrap(), partitions.len());
            partitions.extend(topic.partitions.iter().map(|partition| Partition {
                topic: name.clone(),
                number: partition.partition_index,
                leader: metadata.brokers.iter().position(|broker| broker.node_id == partition.leader_id).unwrap(),
            }));
            partitions[first..].sort_by_key(|partition| partition.number);
            topics.insert(name.to_string(), first..partitions.len());
        }
        let broker =
            |_| Broker { unsent: Mutex::default(), arrived: Notify::new(), room: Semaphore::new(settings.in_flight) };
        let brokers = metadata.brokers.iter().map(broker).collect();
        let (producer, mut tasks) = (Arc::new(Self { identity, partitions, topics, brokers }), JoinSet::new());
        for (index, broker) in metadata.brokers.iter().enumerate() {
            let (requests, responses) = connection::open(&format!("{}:{}", broker.host, broker.port)).await;
            let (sent, awaited) = mpsc::unbounded_channel();
            tasks.spawn(producer.clone().send(index, requests, sent));
            tasks.spawn(producer.clone().receive(index, responses, awaited));
        }
        (producer, tasks)
    }

    pub fn call(&self, topic: &str, records: usize) -> Call<'_> {
        let partitions = self.topics[topic].clone();
        Call { producer: self, partitions, answers: Vec::new(), places: Vec::with_capacity(records) }
    }

    async fn send(self: Arc<Self>, broker: usize, mut requests: Requests, sent: mpsc::UnboundedSender<Answer>) {
        let (broker, mut compressor) = (&self.brokers[broker], Compressor::new());
        let (producer_id, epoch) = (self.identity.producer_id.0, self.identity.producer_epoch);
        let mut sequences = vec![0; self.partitions.len()];
        loop {
            broker.room.acquire().await.unwrap().forget();
            while broker.unsent.lock().is_empty() {
                broker.arrived.notified().await;
            }
            // Calls that have already reached their sockets get into this request.
            tokio::task::yield_now().await;
            let Unsent { batches, answer } = broker.unsent.lock().pop_front().unwrap();
            let mut batches: Vec<_> = batches.into_iter().collect();
            batches.sort_unstable_by_key(|(index, _)| *index);
            let mut request = ProduceRequest::default().with_acks(-1).with_timeout_ms(30_000);
            for (index, batch) in batches {
                let (Partition { topic, number, .. }, sequence) = (&self.partitions[index], sequences[index]);
                sequences[index] += batch.count;
                if request.topic_data.last().is_none_or(|last| last.name != *topic) {
                    request.topic_data.push(TopicProduceData::default().with_name(topic.clone()));
                }
                let records = batch.seal(Stamp { producer_id, epoch, sequence }, &mut compressor);
                let data = PartitionProduceData::default().with_index(*number).with_records(Some(records));
                request.topic_data.last_mut().unwrap().partition_data.push(data);
            }
            sent.send(answer).unwrap();
            requests.send(ApiKey::Produce, PRODUCE_VERSION, request).await;
        }
    }

    async fn receive(
        self: Arc<Self>,
        broker: usize,
        mut responses: Responses,
        mut awaited: mpsc::UnboundedReceiver<Answer>,
    ) {
        loop {
            let mut offsets = HashMap::default();
            for topic in responses.next::<ProduceResponse>(PRODUCE_VERSION).await.responses {
                let first = self.topics[topic.name.as_str()].start;
                for partition in topic.partition_responses {
                    assert_eq!(partition.error_code, 0, "the broker refused a batch");
                    offsets.insert(first + partition.index as usize, partition.base_offset);
                }
            }
            awaited.try_recv().unwrap().set(offsets).unwrap();
            self.brokers[broker].room.add_permits(1);
        }
    }
}

async fn bootstrap(settings: &Settings) -> (MetadataResponse, InitProducerIdResponse) {
    let (mut requests, mut responses) = connection::open(&settings.broker).await;
    let topic = |name: &String| MetadataRequestTopic::default().with_name(Some(TopicName(name.clone().into())));
    let topics = settings.topics.iter().map(topic).collect();
    requests.send(ApiKey::Metadata, METADATA_VERSION, MetadataRequest::default().with_topics(Some(topics))).await;
    let metadata = responses.next(METADATA_VERSION).await;
    // A new broker has no ids to give until the controller has sent it a block of them.
    loop {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        requests.send(ApiKey::InitProducerId, PRODUCER_ID_VERSION, request).await;
        let identity: InitProducerIdResponse = responses.next(PRODUCER_ID_VERSION).await;
        if identity.error_code == 0 {
            return (metadata, identity);
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// One call's records, on their way.
pub struct Call<'a> {
    producer: &'a Producer,
    partitions: Range<usize>,
    answers: Vec<Answer>,
    places: Vec<Place>,
}

struct Place {
    /// An index in `Call::answers`.
    answer: usize,
    partition: usize,
    in_batch: i32,
}

impl Call<'_> {
    pub fn append(&mut self, key: &[u8], value: &[u8], headers: &BTreeMap<&str, &str>) {
        let partition = self.partitions.start + crc32fast::hash(key) as usize % self.partitions.len();
        let broker = &self.producer.brokers[self.producer.partitions[partition].leader];
        let mut unsent = broker.unsent.lock();
        let full = |batch: &Batch| batch.size() + value.len() > BATCH_BYTES;
        if unsent.back().is_none_or(|last| last.batches.get(&partition).is_some_and(full)) {
            unsent.push_back(Unsent::default());
            broker.arrived.notify_one();
        }
        let request = unsent.back_mut().unwrap();
        let answer = self.answers.iter().position(|known| Arc::ptr_eq(known, &request.answer)).unwrap_or_else(|| {
            self.answers.push(request.answer.clone());
            self.answers.len() - 1
        });
        let batch = request.batches.entry(partition).or_insert_with(Batch::new);
        self.places.push(Place { answer, partition, in_batch: batch.count });
        batch.append(key, value, headers);
    }

    /// Each record's partition and offset.
    pub async fn written(&self) -> impl Iterator<Item = (usize, i64)> {
        for answer in &self.answers {
            answer.wait().await;
        }
        self.places.iter().map(|place| {
            let first = self.answers[place.answer].get().unwrap()[&place.partition];
            (place.partition - self.partitions.start, first + i64::from(place.in_batch))
        })
    }
}
