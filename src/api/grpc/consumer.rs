//! `ConsumerService`.

use futures_util::TryStreamExt;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Streaming};

use super::answers::{self, Placeholder};
use super::codec::Encoded;
use super::consume::{OUTGOING, Stream};
use super::groups::partitions;
use super::letters::selection;
use super::messages::Messages;
use super::settlement::{settlement, shortened, stale};
use super::stubs::consumer_service_server::ConsumerService;
use super::{Reply, Service, given, open, proto, wire};
use crate::api::args::{self, each};
use crate::consume::{Idle, ListLetters, Receive, Scope, Skipped};
use crate::error::{Error, Result};
use crate::record::{GroupName, TopicPartition};

#[tonic::async_trait]
impl ConsumerService for Service {
    type ConsumeStream = Placeholder<Encoded>;

    async fn consume(&self, request: Request<Streaming<proto::ConsumeRequest>>) -> Reply<Self::ConsumeStream> {
        let (caller, requests) = Messages::open(request)?;
        let waiting = self.0.gateway.admit_waiting_call(&caller)?;
        let (sender, events) = mpsc::channel(OUTGOING);
        // Answered before `open` is read, since some clients cannot send until they have the headers.
        tokio::spawn(Stream { apis: self.0.clone(), requests, sender }.run(caller, waiting));
        Ok(answers::divert(ReceiverStream::new(events).map_ok(|(message, _held)| message)))
    }

    async fn receive(&self, request: Request<proto::ReceiveRequest>) -> Reply<Encoded> {
        let (caller, message) = open(request)?;
        let request = Receive {
            topics: args::topics(message.topics)?,
            size: args::batch_size(message.max_records, message.max_bytes, message.max_per_key),
            wait: message.wait_ms.map(args::millis),
            raw: message.raw,
            ack: args::acks(message.ack)?,
            ..Receive::default()
        };
        let received = self.0.gateway.receive(&caller, &GroupName::new(&message.group)?, request).await?;
        let head = proto::ReceiveResponse {
            idle: received.batch.as_ref().err().map_or(proto::Idle::Unspecified, |&reason| idle(reason)).into(),
            stale: stale(&received.stale),
            assignment_epoch: received.assignment_epoch,
            ..Default::default()
        };
        Ok(Response::new(wire::received(head, received.batch.as_ref().ok())))
    }

    async fn settle(&self, request: Request<proto::SettleRequest>) -> Reply<proto::SettleResponse> {
        let (caller, proto::SettleRequest { group, ack, retry, reject, release, extend }) = open(request)?;
        let settlement = settlement(proto::Settlement { ack, retry, reject, release, extend, ..Default::default() })?;
        let settled = self.0.gateway.settle(&caller, &GroupName::new(&group)?, settlement).await?;
        Ok(Response::new(proto::SettleResponse {
            stale: stale(&settled.stale),
            shortened: shortened(&settled.shortened),
        }))
    }

    async fn list_groups(&self, request: Request<proto::ListGroupsRequest>) -> Reply<proto::ListGroupsResponse> {
        let groups = self.0.gateway.groups(&open(request)?.0).await?;
        Ok(Response::new(proto::ListGroupsResponse { groups: groups.into_iter().map(Into::into).collect() }))
    }

    async fn describe_group(
        &self,
        request: Request<proto::DescribeGroupRequest>,
    ) -> Reply<proto::DescribeGroupResponse> {
        let (caller, message) = open(request)?;
        let (gateway, name) = (&self.0.gateway, GroupName::new(&message.group)?);
        let group = match scope(message.scope)? {
            Some(Scope::Group) => gateway.describe_whole(&caller, &name).await?.into(),
            _ => gateway.group(&caller, &name).await?.into(),
        };
        Ok(Response::new(proto::DescribeGroupResponse { group: Some(group) }))
    }

    async fn leave(&self, request: Request<proto::LeaveRequest>) -> Reply<proto::LeaveResponse> {
        let (caller, message) = open(request)?;
        self.0.gateway.leave(&caller, &GroupName::new(&message.group)?).await?;
        Ok(Response::new(proto::LeaveResponse {}))
    }

    async fn pause(&self, request: Request<proto::PauseRequest>) -> Reply<proto::PauseResponse> {
        let (caller, message) = open(request)?;
        let (name, scope) = (GroupName::new(&message.group)?, scope(message.scope)?.unwrap_or(Scope::Gateway));
        let (held, group_paused) = self.0.gateway.set_paused(&caller, &name, true, scope).await?;
        Ok(Response::new(proto::PauseResponse {
            partitions: partitions(held),
            scope: scope.name().into(),
            group_paused,
        }))
    }

    async fn resume(&self, request: Request<proto::ResumeRequest>) -> Reply<proto::ResumeResponse> {
        let (caller, message) = open(request)?;
        let (name, scope) = (GroupName::new(&message.group)?, scope(message.scope)?.unwrap_or(Scope::Gateway));
        let (held, group_paused) = self.0.gateway.set_paused(&caller, &name, false, scope).await?;
        Ok(Response::new(proto::ResumeResponse {
            partitions: partitions(held),
            scope: scope.name().into(),
            group_paused,
        }))
    }

    async fn seek(&self, request: Request<proto::SeekRequest>) -> Reply<proto::SeekResponse> {
        let (caller, message) = open(request)?;
        let offsets = each("offsets", message.offsets, |it| place(&it.topic, it.partition, it.offset))?;
        let (seek, scope) = args::seek(given(message.to), offsets, scope(message.scope)?)?;
        let topics = args::topics(message.topics)?;
        let moved = self.0.gateway.seek(&caller, &GroupName::new(&message.group)?, topics, (seek, scope)).await?;
        let moved = moved.into_iter().map(|(at, offset)| proto::PartitionOffset {
            topic: at.topic.to_string(),
            partition: at.partition,
            offset: Some(offset),
        });
        Ok(Response::new(proto::SeekResponse { partitions: moved.collect(), scope: scope.name().into() }))
    }

    async fn skip(&self, request: Request<proto::SkipRequest>) -> Reply<proto::SkipResponse> {
        let (caller, message) = open(request)?;
        let (at, offset) = place(&message.topic, message.partition, message.offset)?;
        let skipped = self.0.gateway.skip(&caller, &GroupName::new(&message.group)?, at, offset).await?;
        Ok(Response::new(proto::SkipResponse {
            dead_lettered: skipped != Skipped::Discarded,
            placeholder: skipped == Skipped::Placeholder,
        }))
    }

    async fn list_dead_letters(
        &self,
        request: Request<proto::ListDeadLettersRequest>,
    ) -> Reply<proto::ListDeadLettersResponse> {
        let (caller, message) = open(request)?;
        let (cursor, max_letters) = (given(message.cursor), args::count(message.max_letters));
        let request = ListLetters { selection: selection(message.selection)?, cursor, max_letters };
        let page = self.0.gateway.dead_letters(&caller, &GroupName::new(&message.group)?, request).await?;
        let (letters, cursor) = (page.letters.into_iter().map(Into::into).collect(), page.cursor.unwrap_or_default());
        Ok(Response::new(proto::ListDeadLettersResponse { letters, cursor, waiting: page.waiting }))
    }

    async fn redrive(&self, request: Request<proto::RedriveRequest>) -> Reply<proto::RedriveResponse> {
        let (caller, message) = open(request)?;
        let (group, selection) = (GroupName::new(&message.group)?, selection(message.selection)?);
        let passed = self.0.gateway.redrive(&caller, &group, selection, message.dry_run).await?;
        let (redriven, undeliverable, copied) = (passed.letters, passed.undeliverable, passed.copied);
        Ok(Response::new(proto::RedriveResponse { redriven, undeliverable, copied }))
    }

    async fn discard(&self, request: Request<proto::DiscardRequest>) -> Reply<proto::DiscardResponse> {
        let (caller, message) = open(request)?;
        let (group, selection) = (GroupName::new(&message.group)?, selection(message.selection)?);
        let passed = self.0.gateway.discard(&caller, &group, selection, message.dry_run).await?;
        Ok(Response::new(proto::DiscardResponse { discarded: passed.letters }))
    }
}

fn scope(text: String) -> Result<Option<Scope>> {
    args::scope(given(text).as_deref())
}

fn place(topic: &str, partition: i32, offset: Option<i64>) -> Result<(TopicPartition, i64)> {
    Ok((args::partition(topic, partition)?, offset.ok_or_else(|| Error::invalid("offset is required"))?))
}

fn idle(idle: Idle) -> proto::Idle {
    match idle {
        Idle::CaughtUp => proto::Idle::CaughtUp,
        Idle::Joining => proto::Idle::Joining,
        Idle::NoPartitions => proto::Idle::NoPartitions,
        Idle::InFlight => proto::Idle::InFlight,
        Idle::BackingOff => proto::Idle::BackingOff,
        Idle::Blocked => proto::Idle::Blocked,
        Idle::Paused => proto::Idle::Paused,
        Idle::Scheduled => proto::Idle::Scheduled,
        Idle::RateLimited => proto::Idle::RateLimited,
        Idle::Unavailable => proto::Idle::Unavailable,
    }
}
