//! The requests and answers of a group's calls, with their defaults and limits.

use std::time::Duration;

use super::Pause;
use crate::config::{GroupConfig, LONGEST_WAIT, Limits};
use crate::error::{Error, Reason, Result};
use crate::kafka::GroupMember;
use crate::ledger::{
    Batch, Idle, LeaseRequest, PartitionStatus, Receipt, Settlement, Stale, StreamId, Stuck, Waiting, Window,
};
use crate::record::{GroupName, Position, TopicName, TopicPartition};

const DEFAULT_RECORDS: usize = 10;
pub(super) const DEFAULT_BYTES: usize = 1 << 20;
const DEFAULT_WINDOW_RECORDS: usize = 100;
const DEFAULT_WINDOW_BYTES: usize = 4 << 20;
const DEFAULT_WAIT: Duration = Duration::from_secs(5);
pub const LONGEST_POLL: Duration = Duration::from_secs(300);

/// The size of a batch as a caller gave it. The defaults are 10 records, 1 MiB, and any number for a key.
#[derive(Clone, Copy, Debug, Default)]
pub struct BatchSize {
    pub max_records: Option<usize>,
    pub max_bytes: Option<usize>,
    pub max_per_key: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Receive {
    pub topics: Vec<TopicName>,
    pub size: BatchSize,
    /// `None` is 5 s.
    pub wait: Option<Duration>,
    pub ack: Vec<Receipt>,
    /// In place of the group's `start`, if this call makes the gateway join.
    pub start: Option<Position>,
    /// In place of the group's lease.
    pub lease: Option<Duration>,
    /// A batch that is still held, whose records join the new one's lease.
    pub continues: Option<Receipt>,
    /// The bytes as stored, whatever serializer the topic has.
    pub raw: bool,
}

#[derive(Debug)]
pub struct Received {
    pub batch: Result<Batch, Idle>,
    pub stale: Vec<Stale>,
    pub assignment_epoch: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Subscribe {
    pub topics: Vec<TopicName>,
    pub size: BatchSize,
    /// The most unsettled records that the stream may hold. `None` is 100, or one batch if that is more.
    pub window_records: Option<usize>,
    /// `None` is 4 MiB.
    pub window_bytes: Option<usize>,
    /// The most unsettled batches. `None` is any number.
    pub window_batches: Option<usize>,
    /// In place of the group's lease; push derives it from its timeout.
    pub lease: Option<Duration>,
    /// The bytes as stored, whatever serializer the topic has.
    pub raw: bool,
}

#[derive(Debug)]
pub enum StreamEvent {
    Batch(Batch),
    Assigned {
        partitions: Vec<TopicPartition>,
        assignment_epoch: u64,
    },
    /// Live leases on these partitions are honoured until `deadline_ms`, in milliseconds since the epoch.
    Revoking {
        partitions: Vec<TopicPartition>,
        deadline_ms: i64,
    },
    Revoked {
        partitions: Vec<TopicPartition>,
        assignment_epoch: u64,
    },
}

#[derive(Clone, Debug)]
pub enum Seek {
    To(Position),
    Offsets(Vec<(TopicPartition, i64)>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupState {
    Inactive,
    Joining,
    Active,
    Rebalancing,
    Paused,
    Leaving,
    Unavailable,
}

impl GroupState {
    pub fn name(self) -> &'static str {
        ["inactive", "joining", "active", "rebalancing", "paused", "leaving", "unavailable"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct GroupStatus {
    pub name: GroupName,
    pub state: GroupState,
    /// What keeps the group from working, such as an offset store that is away.
    pub trouble: Option<String>,
    /// As far as this gateway knows, which is only while it is a member.
    pub group_pause: Option<Pause>,
    pub topics: Vec<TopicName>,
    pub assignment_epoch: u64,
    /// Open streams, waiting receives, and received batches whose leases are live.
    pub receivers: usize,
    /// Of this gateway's partitions. `None` where it is not a member, or Kafka has not said where they end.
    pub backlog: Option<u64>,
    /// The records that wait on purpose, which are not in the backlog.
    pub waiting: u64,
    pub in_flight: usize,
    pub partitions: Vec<PartitionStatus>,
    /// The oldest hundred.
    pub stuck: Vec<Stuck>,
    /// The hundred waiting records that are due soonest.
    pub next_due: Vec<Waiting>,
    /// The other members. Empty in a listing, and where the coordinator does not answer.
    pub members: Vec<GroupMember>,
    /// The coordinator was asked for them, and did not answer.
    pub members_unknown: bool,
    /// Those that wait in the whole group, once they have been counted.
    pub dead_letters: Option<u64>,
}

impl GroupStatus {
    pub const MOST_STUCK: usize = 100;
    pub const MOST_NEXT_DUE: usize = 100;

    pub(super) fn empty(name: GroupName, state: GroupState, assignment_epoch: u64) -> Self {
        Self {
            name,
            state,
            trouble: None,
            group_pause: None,
            topics: Vec::new(),
            assignment_epoch,
            receivers: 0,
            backlog: None,
            in_flight: 0,
            partitions: Vec::new(),
            stuck: Vec::new(),
            waiting: 0,
            next_due: Vec::new(),
            members: Vec::new(),
            members_unknown: false,
            dead_letters: None,
        }
    }
}

/// A count that must be at least 1, and at most the limit that `limit_name` sets.
pub(super) fn count(
    field: &str,
    given: Option<usize>,
    default: usize,
    limit: usize,
    limit_name: &str,
) -> Result<usize> {
    match given {
        None => Ok(default.min(limit)),
        Some(0) => Err(Error::invalid(format!("{field} must be at least 1"))),
        Some(given) if given > limit => {
            Err(Error::invalid(format!("{field} must not be above {limit} ({limit_name})")))
        }
        Some(given) => Ok(given),
    }
}

pub(super) fn wait(given: Option<Duration>, default: Duration) -> Result<Duration> {
    Some(given.unwrap_or(default))
        .filter(|&wait| wait <= LONGEST_POLL)
        .ok_or_else(|| Error::invalid(format!("wait_ms must not be above {}", LONGEST_POLL.as_millis())))
}

impl BatchSize {
    fn lease_request(self, lease: Duration, limits: &Limits) -> Result<LeaseRequest> {
        let (records, bytes) = (limits.request_records, limits.request_bytes);
        Ok(LeaseRequest {
            max_records: count("max_records", self.max_records, DEFAULT_RECORDS, records, "limits.request_records")?,
            max_bytes: count("max_bytes", self.max_bytes, DEFAULT_BYTES, bytes, "limits.request_bytes")?,
            max_per_key: count("max_per_key", self.max_per_key, records, records, "limits.request_records")?,
            lease,
            window: None,
            continues: None,
        })
    }
}

impl Receive {
    pub(super) fn lease_request(&self, config: &GroupConfig, limits: &Limits) -> Result<(LeaseRequest, Duration)> {
        check_receipts(self.ack.len(), limits)?;
        let request = self.size.lease_request(self.lease.unwrap_or(config.lease), limits)?;
        Ok((LeaseRequest { continues: self.continues, ..request }, wait(self.wait, DEFAULT_WAIT)?))
    }
}

impl Subscribe {
    /// A window is a ceiling that memory may keep a stream from reaching, so a huge one is not an error.
    pub(super) fn lease_request(
        &self,
        stream_id: StreamId,
        config: &GroupConfig,
        limits: &Limits,
    ) -> Result<LeaseRequest> {
        let request = self.size.lease_request(self.lease.unwrap_or(config.lease), limits)?;
        let default = DEFAULT_WINDOW_RECORDS.max(request.max_records);
        let records = count("window_records", self.window_records, default, usize::MAX, "")?;
        let bytes = count("window_bytes", self.window_bytes, DEFAULT_WINDOW_BYTES, usize::MAX, "")?;
        let batches = self.window_batches.unwrap_or(usize::MAX);
        Ok(LeaseRequest {
            window: Some(Window { stream_id, records, bytes: bytes.min(limits.request_bytes), batches }),
            ..request
        })
    }
}

pub(super) fn check_receipts(receipts: usize, limits: &Limits) -> Result<()> {
    // A full batch's records, each by name, and the batch itself.
    if receipts > limits.request_records + 1 {
        let detail = format!("{receipts} receipts are more than limits.request_records, {}", limits.request_records);
        return Err(Error::new(Reason::RequestTooLarge, detail));
    }
    Ok(())
}

pub(super) fn check_settlement(settlement: &Settlement, config: &GroupConfig, limits: &Limits) -> Result<()> {
    check_receipts(settlement.receipts().count(), limits)?;
    if !settlement.reject.is_empty() && config.dead_letter_topic.is_none() {
        let detail = "reject needs a dead_letter_topic for this group; nothing was settled. Use retry or ack instead";
        return Err(Error::new(Reason::NoDeadLetterTopic, detail));
    }
    let mut delays =
        (settlement.retry.iter().filter_map(|it| it.delay)).chain(settlement.release.iter().map(|it| it.delay));
    if delays.any(|delay| delay > LONGEST_WAIT) {
        return Err(Error::invalid(format!("delay_ms must not be above {}", LONGEST_WAIT.as_millis())));
    }
    if settlement.extend.iter().filter_map(|it| it.lease).any(|lease| lease.is_zero() || lease > LONGEST_WAIT) {
        return Err(Error::invalid(format!("lease_ms must be between 1 and {}", LONGEST_WAIT.as_millis())));
    }
    Ok(())
}
