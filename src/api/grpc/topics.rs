//! `TopicService`.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use tonic::{Request, Response, Status};

use super::answers::{self, Placeholder};
use super::codec::Encoded;
use super::stubs::topic_service_server::TopicService;
use super::{Reply, Service, given, open, proto, wire};
use crate::api::{Apis, args};
use crate::config::TopicConfig;
use crate::consume::Read;
use crate::gateway::Caller;
use crate::gateway::admission::WaitingCall;
use crate::record::TopicName;

/// How long each of a following stream's calls waits for a record.
const FOLLOW_WAIT: Duration = Duration::from_secs(20);

#[tonic::async_trait]
impl TopicService for Service {
    async fn list_topics(&self, request: Request<proto::ListTopicsRequest>) -> Reply<proto::ListTopicsResponse> {
        let topics = self.0.gateway.topics(&open(request)?.0).await?;
        let topics = topics.iter().map(|topic| proto::TopicSummary {
            name: topic.name.to_string(),
            partition_count: topic.partitions.len() as u32,
        });
        Ok(Response::new(proto::ListTopicsResponse { topics: topics.collect() }))
    }

    async fn describe_topic(
        &self,
        request: Request<proto::DescribeTopicRequest>,
    ) -> Reply<proto::DescribeTopicResponse> {
        let (caller, message) = open(request)?;
        let (topic, offsets) = self.0.gateway.topic(&caller, &TopicName::new(&message.topic)?).await?;
        let partitions = topic.partitions.iter().zip(offsets).zip(0..).map(|((info, offsets), partition)| {
            let (earliest, latest) = offsets.unzip();
            let (replicas, in_sync) = (info.replicas.clone(), info.in_sync.clone());
            proto::Partition { partition, leader: info.leader, replicas, in_sync, earliest, latest }
        });
        Ok(Response::new(proto::DescribeTopicResponse { name: message.topic, partitions: partitions.collect() }))
    }

    async fn create_topic(&self, request: Request<proto::CreateTopicRequest>) -> Reply<proto::CreateTopicResponse> {
        let (caller, proto::CreateTopicRequest { name, partitions, replicas, config }) = open(request)?;
        let topic = TopicConfig { partitions, replicas, config: config.into_iter().collect() };
        let count = self.0.gateway.create_topic(&caller, &TopicName::new(&name)?, &topic).await?;
        Ok(Response::new(proto::CreateTopicResponse { name, partition_count: count.map(|count| count as u32) }))
    }

    type ReadStream = Placeholder<Encoded>;

    async fn read(&self, request: Request<proto::ReadRequest>) -> Reply<Self::ReadStream> {
        let (caller, message) = open(request)?;
        let request = Read {
            from: args::position("from", given(message.from))?,
            cursor: given(message.cursor),
            partition: message.partition,
            max_records: args::count(message.max_records),
            wait: None,
            raw: message.raw,
        };
        let (topic, follow) = (TopicName::new(&message.topic)?, !message.until_caught_up);
        let _waiting = self.0.gateway.admit_waiting_call(&caller)?;
        let reader = Reader { apis: self.0.clone(), caller, topic, request, follow, caught_up: false, _waiting };
        Ok(answers::divert(stream::try_unfold(reader, Reader::next)))
    }
}

/// Fetches a page only when the transport asks for one, so a slow caller holds no more than that.
struct Reader {
    apis: Arc<Apis>,
    caller: Caller,
    topic: TopicName,
    request: Read,
    follow: bool,
    caught_up: bool,
    _waiting: WaitingCall,
}

impl Reader {
    async fn next(mut self) -> Result<Option<(Encoded, Self)>, Status> {
        while self.follow || !self.caught_up {
            let request = Read { wait: self.caught_up.then_some(FOLLOW_WAIT), ..self.request.clone() };
            let page = self.apis.read(&self.caller, &self.topic, request).await?;
            let news = !page.records.is_empty() || !page.reset.is_empty() || page.caught_up != self.caught_up;
            (self.request.from, self.request.cursor, self.caught_up) =
                (None, Some(page.cursor.clone()), page.caught_up);
            if news {
                return Ok(Some((wire::page(&page), self)));
            }
        }
        Ok(None)
    }
}
