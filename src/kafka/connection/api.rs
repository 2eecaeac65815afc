//! The requests that Postern sends, and the versions of each that it and a broker have in common.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};

use crate::error::{Error, Reason, Result};

/// `kafka-protocol` pairs requests with responses only where its broker's half is compiled too.
pub trait Api: Encodable + HeaderVersion + Send + Sync {
    type Response: Decodable + HeaderVersion + Send;
    const KEY: i16;
    const NAME: &str;
    const OLDEST: i16;
    const NEWEST: i16;

    fn throttle_ms(_response: &Self::Response) -> i32 {
        0
    }
}

macro_rules! apis {
    ($($name:ident: $request:ident -> $response:ident $oldest:literal..=$newest:literal $($throttle:ident)?;)+) => {$(
        impl Api for $request {
            type Response = $response;
            const KEY: i16 = ApiKey::$name as i16;
            const NAME: &str = stringify!($name);
            const OLDEST: i16 = $oldest;
            const NEWEST: i16 = $newest;

            $(fn throttle_ms(response: &Self::Response) -> i32 {
                response.$throttle
            })?
        }
    )+};
}

// Kafka 2.1 has a version of each, but for `ConsumerGroupDescribe`, `DescribeTransactions`, `LeaveGroup`,
// `OffsetForLeaderEpoch` and `TxnOffsetCommit`.
apis! {
    ApiVersions: ApiVersionsRequest -> ApiVersionsResponse 0..=3;
    SaslHandshake: SaslHandshakeRequest -> SaslHandshakeResponse 1..=1;
    SaslAuthenticate: SaslAuthenticateRequest -> SaslAuthenticateResponse 0..=2;
    // Before 4, asking about a topic could create it.
    Metadata: MetadataRequest -> MetadataResponse 4..=13 throttle_time_ms;
    CreateTopics: CreateTopicsRequest -> CreateTopicsResponse 2..=7 throttle_time_ms;
    DescribeConfigs: DescribeConfigsRequest -> DescribeConfigsResponse 1..=4 throttle_time_ms;
    Produce: ProduceRequest -> ProduceResponse 3..=12 throttle_time_ms;
    InitProducerId: InitProducerIdRequest -> InitProducerIdResponse 0..=5 throttle_time_ms;
    AddPartitionsToTxn: AddPartitionsToTxnRequest -> AddPartitionsToTxnResponse 0..=3 throttle_time_ms;
    AddOffsetsToTxn: AddOffsetsToTxnRequest -> AddOffsetsToTxnResponse 0..=3 throttle_time_ms;
    // Before 3 it has no generation, so a member that was replaced could still commit.
    TxnOffsetCommit: TxnOffsetCommitRequest -> TxnOffsetCommitResponse 3..=5 throttle_time_ms;
    EndTxn: EndTxnRequest -> EndTxnResponse 0..=5 throttle_time_ms;
    DescribeTransactions: DescribeTransactionsRequest -> DescribeTransactionsResponse 0..=0 throttle_time_ms;
    Fetch: FetchRequest -> FetchResponse 4..=16 throttle_time_ms;
    // Before 2 it has no `read_committed`.
    ListOffsets: ListOffsetsRequest -> ListOffsetsResponse 2..=7 throttle_time_ms;
    // Before 3 it is for brokers alone.
    OffsetForLeaderEpoch: OffsetForLeaderEpochRequest -> OffsetForLeaderEpochResponse 3..=4 throttle_time_ms;
    FindCoordinator: FindCoordinatorRequest -> FindCoordinatorResponse 1..=3 throttle_time_ms;
    OffsetCommit: OffsetCommitRequest -> OffsetCommitResponse 2..=9 throttle_time_ms;
    OffsetFetch: OffsetFetchRequest -> OffsetFetchResponse 2..=7 throttle_time_ms;
    // Before 3 a member can only leave by itself.
    LeaveGroup: LeaveGroupRequest -> LeaveGroupResponse 3..=5 throttle_time_ms;
    DescribeGroups: DescribeGroupsRequest -> DescribeGroupsResponse 0..=5 throttle_time_ms;
    ConsumerGroupDescribe: ConsumerGroupDescribeRequest -> ConsumerGroupDescribeResponse 0..=1 throttle_time_ms;
}

/// What a broker says that it speaks.
#[derive(Default)]
pub struct Versions {
    /// Each request's key, with its oldest and newest version.
    ranges: Vec<(i16, i16, i16)>,
    /// Whether the cluster's transactions follow KIP-890.
    pub transactions_v2: bool,
}

impl Versions {
    pub(super) fn new(response: &ApiVersionsResponse) -> Self {
        let mut features = response.finalized_features.iter();
        Self {
            ranges: response.api_keys.iter().map(|it| (it.api_key, it.min_version, it.max_version)).collect(),
            transactions_v2: features.any(|it| it.name == *"transaction.version" && it.max_version_level >= 2),
        }
    }

    pub fn newest<R: Api>(&self) -> Result<i16> {
        self.newest_up_to::<R>(R::NEWEST)
    }

    pub fn newest_up_to<R: Api>(&self, limit: i16) -> Result<i16> {
        let range = self.ranges.iter().find(|(key, ..)| *key == R::KEY);
        let common = range.map(|&(_, oldest, newest)| oldest.max(R::OLDEST)..=newest.min(limit));
        common.and_then(Iterator::last).ok_or_else(|| {
            let (name, oldest) = (R::NAME, R::OLDEST);
            let has = range.map_or("none".into(), |(_, oldest, newest)| format!("{oldest} to {newest}"));
            let detail = format!("this needs a version of {name} from {oldest} to {limit}, and the broker has {has}");
            Error::new(Reason::Unsupported, detail)
        })
    }
}
