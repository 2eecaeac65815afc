//! The requests of a transaction, to its own coordinator and to its group's. Each is one attempt.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, DescribeTransactionsRequest, EndTxnRequest,
    InitProducerIdRequest, ProducerId, TransactionalId, TxnOffsetCommitRequest,
};

use super::batch::Producer;
use super::cluster::Coordinator;
use super::connection::{Api, Connection, Versions};
use super::errors::{Code, Fault, during, explain, left_out};
use super::groups::{check_all, wire_id};
use super::{Cluster, GroupOffsets, by_topic, wire_name};
use crate::error::{Error, Reason};
use crate::record::TopicPartition;

/// Of `EndTxn` and `TxnOffsetCommit`. The next version tells the coordinator that the client follows KIP-890.
const LAST_BEFORE_KIP_890: i16 = 4;

/// Why a request of a transaction did not succeed.
#[derive(Clone, Debug)]
pub enum TransactionFault {
    /// It was not carried out, and may be in a moment: the last transaction is still ending.
    Busy(Error),
    /// It was not carried out, and may be later.
    Unavailable(Error),
    /// It may have been carried out, or may still be.
    Unanswered(Error),
    /// It was not carried out, and will not be in this transaction.
    Refused(Error),
}

type Attempt<T> = Result<T, TransactionFault>;

/// The way to one transactional id's coordinator.
pub struct TransactionCoordinator {
    cluster: Arc<Cluster>,
    id: TransactionalId,
    own: Coordinator,
    /// When Kafka aborts a transaction that is still open, and so the longest that any request is worth.
    timeout: Duration,
}

impl TransactionCoordinator {
    pub fn new(cluster: &Arc<Cluster>, id: String, timeout: Duration) -> Self {
        let own = Coordinator::Transaction(id.clone());
        Self { cluster: cluster.clone(), id: TransactionalId(id.into()), own, timeout }
    }

    /// Takes the id over, which aborts what was left open under it, and fences every earlier epoch. Returns also
    /// whether transactions follow KIP-890.
    pub async fn initialise(&self) -> Attempt<(Producer, bool)> {
        const SUBJECT: &str = "starting a transactional producer";
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(self.timeout.as_millis() as i32);
        let mut kip_890 = false;
        let version = |versions: &Versions| {
            kip_890 = versions.transactions_v2 && versions.newest::<EndTxnRequest>()? > LAST_BEFORE_KIP_890;
            versions.newest::<InitProducerIdRequest>()
        };
        let response = self.ask(&self.own, SUBJECT, &request, version).await?;
        self.classify(&self.own, SUBJECT, Fault::check(response.error_code))?;
        Ok((producer(response.producer_id, response.producer_epoch, SUBJECT)?, kip_890))
    }

    /// `Busy` while the markers of a commit are being written. The right to write under an id includes this.
    pub async fn check_markers(&self) -> Attempt<()> {
        const SUBJECT: &str = "asking whether the last transaction has ended";
        let request = DescribeTransactionsRequest::default().with_transactional_ids(vec![self.id.clone()]);
        let response = self.ask(&self.own, SUBJECT, &request, Versions::newest::<DescribeTransactionsRequest>).await?;
        let codes = response.transaction_states.iter().map(|it| match it.transaction_state.as_str() {
            "PrepareCommit" => Code::ConcurrentTransactions.code(),
            _ => it.error_code,
        });
        self.classify(&self.own, SUBJECT, check_all(codes, 1))
    }

    /// `partitions` are sorted.
    pub async fn add_partitions(&self, producer: Producer, partitions: &[TopicPartition]) -> Attempt<()> {
        const SUBJECT: &str = "adding partitions to the transaction";
        let topics = by_topic(partitions, |at| at).map(|(topic, run)| {
            let indexes = run.iter().map(|at| at.partition).collect();
            AddPartitionsToTxnTopic::default().with_name(wire_name(topic)).with_partitions(indexes)
        });
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(producer.id.into())
            .with_v3_and_below_producer_epoch(producer.epoch)
            .with_v3_and_below_topics(topics.collect());
        let response = self.ask(&self.own, SUBJECT, &request, Versions::newest::<AddPartitionsToTxnRequest>).await?;
        let results = response.results_by_topic_v3_and_below.iter().flat_map(|topic| &topic.results_by_partition);
        // The others of a request with one bad partition are not attempted, which says nothing of why.
        let mut codes: Vec<_> = results.map(|result| result.partition_error_code).collect();
        codes.sort_by_key(|&code| code == Code::OperationNotAttempted.code());
        self.classify(&self.own, SUBJECT, check_all(codes.into_iter(), partitions.len()))
    }

    pub async fn add_offsets(&self, producer: Producer, offsets: &GroupOffsets) -> Attempt<()> {
        const SUBJECT: &str = "adding the group's offsets to the transaction";
        let request = AddOffsetsToTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch)
            .with_group_id(wire_id(&offsets.group));
        let response = self.ask(&self.own, SUBJECT, &request, Versions::newest::<AddOffsetsToTxnRequest>).await?;
        self.classify(&self.own, SUBJECT, Fault::check(response.error_code))
    }

    pub async fn commit_offsets(&self, producer: Producer, kip_890: bool, offsets: &GroupOffsets) -> Attempt<()> {
        const SUBJECT: &str = "committing the group's offsets in the transaction";
        let GroupOffsets { group, generation, checkpoints } = offsets;
        let topics = by_topic(checkpoints, |(at, _)| at).map(|(topic, run)| {
            let partitions = run.iter().map(|(at, checkpoint)| {
                TxnOffsetCommitRequestPartition::default()
                    .with_partition_index(at.partition)
                    .with_committed_offset(checkpoint.offset)
                    .with_committed_leader_epoch(checkpoint.leader_epoch.unwrap_or(-1))
                    .with_committed_metadata(Some(checkpoint.metadata.clone().into()))
            });
            TxnOffsetCommitRequestTopic::default().with_name(wire_name(topic)).with_partitions(partitions.collect())
        });
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_group_id(wire_id(group))
            .with_producer_id(producer.id.into())
            .with_producer_epoch(producer.epoch)
            .with_generation_id_or_member_epoch(generation.number)
            .with_member_id(generation.member_id.clone().into())
            .with_group_instance_id(generation.instance_id.clone().map(Into::into))
            .with_topics(topics.collect());
        let coordinator = Coordinator::Group(group.to_string());
        let response = self.ask(&coordinator, SUBJECT, &request, newest_for::<TxnOffsetCommitRequest>(kip_890)).await?;
        let codes = response.topics.iter().flat_map(|topic| &topic.partitions).map(|it| it.error_code);
        self.classify(&coordinator, SUBJECT, check_all(codes, checkpoints.len()))
    }

    /// Returns who writes the next transaction. Under KIP-890, each has an epoch of its own.
    pub async fn commit(&self, writer: Producer, kip_890: bool) -> Attempt<Producer> {
        const SUBJECT: &str = "committing the transaction";
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(writer.id.into())
            .with_producer_epoch(writer.epoch)
            .with_committed(true);
        let response = self.ask(&self.own, SUBJECT, &request, newest_for::<EndTxnRequest>(kip_890)).await?;
        // A coordinator can begin to load after it has stored the decision.
        self.classify(&self.own, SUBJECT, Fault::check(response.error_code)).map_err(|fault| match fault {
            TransactionFault::Unavailable(error) => TransactionFault::Unanswered(error),
            fault => fault,
        })?;
        if kip_890 { producer(response.producer_id, response.producer_epoch, SUBJECT) } else { Ok(writer) }
    }

    async fn ask<R: Api>(
        &self,
        of: &Coordinator,
        subject: &str,
        request: &R,
        version: impl FnOnce(&Versions) -> Result<i16, Error>,
    ) -> Attempt<R::Response> {
        let mut sent = false;
        let exchange = |mut connection: Connection| {
            let version = version(&connection.versions).inspect(|_| sent = true);
            async move {
                let response = connection.call_as(request, version?, self.timeout).await?;
                Ok((connection, response))
            }
        };
        let attempt = async {
            let node = self.cluster.coordinator(of).await?;
            // If this is given up midway, the coordinator may be frozen, and is looked for again.
            self.cluster.forget_coordinator(of);
            let response = self.cluster.exchange(&node, self.timeout, exchange).await?;
            self.cluster.keep_coordinator(of, node);
            Ok(response)
        };
        let response = attempt.await.map_err(during(subject));
        response.map_err(|error| match (sent, error.reason.retriable()) {
            (true, _) => TransactionFault::Unanswered(error),
            (false, true) => TransactionFault::Unavailable(error),
            (false, false) => TransactionFault::Refused(error),
        })
    }

    fn classify(&self, of: &Coordinator, subject: &str, outcome: Result<(), Fault>) -> Attempt<()> {
        let Err(fault) = outcome else { return Ok(()) };
        let (error, aborted) = (fault.translate(subject), |cause| explain(Reason::TransactionAborted, cause, &fault));
        Err(match fault.code {
            Code::ConcurrentTransactions => TransactionFault::Busy(error),
            Code::CoordinatorLoadInProgress => TransactionFault::Unavailable(error),
            // A coordinator also says so when it has written the change and cannot tell whether that will last.
            code if Coordinator::has_moved(code) => {
                self.cluster.forget_coordinator(of);
                TransactionFault::Unanswered(error)
            }
            Code::IllegalGeneration | Code::UnknownMemberId | Code::RebalanceInProgress | Code::StaleMemberEpoch => {
                TransactionFault::Refused(aborted("the group is rebalancing"))
            }
            Code::ProducerFenced
            | Code::InvalidProducerEpoch
            | Code::InvalidProducerIdMapping
            | Code::InvalidTxnState
            | Code::TransactionAbortable => TransactionFault::Refused(aborted("Kafka has aborted the transaction")),
            Code::Unknown(_) | Code::UnknownServerError | Code::NetworkException => TransactionFault::Unanswered(error),
            _ => TransactionFault::Refused(error),
        })
    }
}

impl Cluster {
    /// Fails if the ACLs hide that id. It changes nothing.
    pub async fn find_transactional_id(&self, id: &str) -> Result<(), Error> {
        match self.coordinator(&Coordinator::Transaction(id.into())).await {
            // A cluster has no coordinator until a moment after it is first asked for one.
            Err(error) if error.reason == Reason::KafkaUnavailable => Ok(()),
            found => found.map(drop).map_err(during(format!("the transactional id {id}"))),
        }
    }
}

fn newest_for<R: Api>(kip_890: bool) -> impl FnOnce(&Versions) -> Result<i16, Error> {
    move |versions| versions.newest_up_to::<R>(if kip_890 { R::NEWEST } else { LAST_BEFORE_KIP_890 })
}

fn producer(id: ProducerId, epoch: i16, subject: &str) -> Attempt<Producer> {
    let valid = (id.0 >= 0 && epoch >= 0).then_some(Producer { id: id.0, epoch });
    valid.ok_or_else(|| TransactionFault::Unanswered(left_out(format_args!("{subject}: the producer id"))))
}
