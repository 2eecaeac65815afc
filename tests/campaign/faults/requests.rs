//! One kind of request that Kafka answers slowly, or never, while it answers all the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::support::{ApiKey, Frame, Proxy, Verdict};

/// What a gateway sends to this cluster in its daily work.
const KINDS: [(&str, ApiKey); 20] = [
    ("ApiVersions", ApiKey::API_VERSIONS),
    ("ConsumerGroupHeartbeat", ApiKey::CONSUMER_GROUP_HEARTBEAT),
    ("CreateTopics", ApiKey::CREATE_TOPICS),
    ("DescribeGroups", ApiKey::DESCRIBE_GROUPS),
    ("DescribeTransactions", ApiKey::DESCRIBE_TRANSACTIONS),
    ("EndTxn", ApiKey::END_TXN),
    ("Fetch", ApiKey::FETCH),
    ("FindCoordinator", ApiKey::FIND_COORDINATOR),
    ("Heartbeat", ApiKey::HEARTBEAT),
    ("InitProducerId", ApiKey::INIT_PRODUCER_ID),
    ("JoinGroup", ApiKey::JOIN_GROUP),
    ("LeaveGroup", ApiKey::LEAVE_GROUP),
    ("ListOffsets", ApiKey::LIST_OFFSETS),
    ("Metadata", ApiKey::METADATA),
    ("OffsetCommit", ApiKey::OFFSET_COMMIT),
    ("OffsetFetch", ApiKey::OFFSET_FETCH),
    ("OffsetForLeaderEpoch", ApiKey::OFFSET_FOR_LEADER_EPOCH),
    ("Produce", ApiKey::PRODUCE),
    ("SyncGroup", ApiKey::SYNC_GROUP),
    ("TxnOffsetCommit", ApiKey::TXN_OFFSET_COMMIT),
];

/// Longer than any run. Its connection stays open and silent, after the fault too.
pub const NEVER: Duration = Duration::from_secs(7 * 86_400);

/// Deals the kinds out, so that each has its turn before any has a second.
#[derive(Default)]
pub struct Requests {
    left: Vec<(&'static str, ApiKey)>,
    /// How many of each kind were held.
    pub held: Arc<Mutex<BTreeMap<&'static str, usize>>>,
}

impl Requests {
    /// Holds the next kind, either before the broker has done the work or after.
    pub fn hold_next(&mut self, proxy: &Proxy, time: Duration, random: &mut Rng) {
        if self.left.is_empty() {
            self.left = KINDS.into();
            random.shuffle(&mut self.left);
        }
        let ((name, kind), held, before) = (self.left.pop().unwrap(), self.held.clone(), random.bool());
        println!("  {name} {} are held for {time:.1?}", if before { "requests" } else { "replies" });
        let rule = move |frame: &mut Frame| {
            if frame.api != kind {
                return Verdict::Pass;
            }
            *held.lock().entry(name).or_default() += 1;
            Verdict::Hold(time)
        };
        if before {
            proxy.on_request(rule)
        } else {
            proxy.on_reply(rule)
        }
        // Some kinds are sent only after a connection has failed.
        if random.bool() {
            proxy.cut();
        }
    }
}
