//! An instance that is one of its group's receivers. All that it has polled and not committed is under one lease, and
//! a commit acks the part of that which it names. So no offset that a caller makes up can pass another's record.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Offsets, PollSize};
use crate::config::{CommitPolicy, TopicPattern};
use crate::consume::group::stopped;
use crate::consume::machine::Command;
use crate::consume::{Authorize, BatchSize, Extend, Group, Receipt, Receive, Release, Retry, Settlement};
use crate::error::{Error, Reason, Result};
use crate::ledger::Claim;
use crate::record::{Fetched, Position, TopicName, TopicPartition};
use crate::schema::Decoder;

#[derive(Clone, PartialEq)]
pub enum Interest {
    Topics(BTreeSet<TopicName>),
    Pattern(TopicPattern),
}

impl Interest {
    /// None for a pattern.
    pub fn topics(&self) -> Vec<TopicName> {
        if let Self::Topics(topics) = self { topics.iter().cloned().collect() } else { Vec::new() }
    }

    async fn apply(&self, group: &Group) -> Result<()> {
        match self {
            Self::Topics(_) => group.use_topics(&self.topics()).await,
            Self::Pattern(pattern) => group.use_pattern(pattern).await,
        }
    }
}

pub struct Subscribed {
    pub group: Arc<Group>,
    pub interest: Arc<Interest>,
    start: Option<Position>,
    batch: Option<Receipt>,
    /// How many records the caller takes that batch to have. Fewer means that some were taken from it.
    expected: usize,
    last_poll: Vec<Receipt>,
    /// Those that it has ever had records of.
    polled: BTreeSet<TopicPartition>,
    has_warned: bool,
}

impl Subscribed {
    /// The group is joined by the first poll.
    pub async fn new(group: Arc<Group>, interest: Arc<Interest>, start: Option<Position>) -> Result<Self> {
        if group.config().commit == CommitPolicy::AtMostOnce {
            let detail = r#"the group has commit = "at_most_once", under which a poll's records cannot be held"#;
            return Err(Error::new(Reason::Unsupported, detail));
        }
        interest.apply(&group).await?;
        let (last_poll, polled) = Default::default();
        Ok(Self { group, interest, start, batch: None, expected: 0, last_poll, polled, has_warned: false })
    }

    pub async fn poll(&mut self, size: PollSize, authorize: Authorize<'_>) -> Result<Vec<Fetched>> {
        let limits = &self.group.shared.config.limits;
        let (lease, most) = (limits.consumer_instance_timeout, limits.request_records);
        self.last_poll.clear();
        self.renew(lease).await?;
        let room = most.saturating_sub(self.expected);
        if room == 0 {
            // Not an error, since a caller that commits on a timer will go on by itself.
            if !std::mem::replace(&mut self.has_warned, true) {
                let group = self.group.name().as_str();
                tracing::warn!(group, "an instance gets no more until it commits: it holds limits.request_records");
            }
            tokio::time::sleep(size.wait).await;
            return Ok(Vec::new());
        }
        if let Interest::Pattern(pattern) = &*self.interest {
            self.group.use_pattern(pattern).await?;
        }
        let request = Receive {
            topics: self.interest.topics(),
            size: BatchSize {
                max_records: Some(size.max_records.min(room)),
                max_bytes: Some(size.max_bytes),
                max_per_key: None,
            },
            wait: Some(size.wait),
            ack: Vec::new(),
            start: self.start,
            lease: Some(lease),
            continues: self.batch,
            raw: true,
        };
        let Ok(batch) = self.group.receive(request, authorize).await?.batch else { return Ok(Vec::new()) };
        (self.batch, self.expected) = (Some(batch.receipt), self.expected + batch.records.len());
        self.last_poll = batch.records.iter().map(|it| it.receipt).collect();
        let records: Vec<_> = batch.records.into_iter().map(|it| it.record).collect();
        self.polled
            .extend(records.iter().map(|it| TopicPartition { topic: it.topic.clone(), partition: it.partition }));
        Ok(records)
    }

    /// As in Kafka, a poll shows that the consumer lives, and is where it gives up partitions in a rebalance.
    async fn renew(&mut self, lease: Duration) -> Result<()> {
        let (draining, kept): (Vec<_>, Vec<_>) = self.claims().await.into_iter().partition(|it| it.draining);
        self.expected = kept.len();
        if let Some(receipt) = self.batch {
            let (release, extend) =
                (released(draining.iter().map(|it| it.receipt)), vec![Extend { receipt, lease: Some(lease) }]);
            drop(self.group.settle(Settlement { release, extend, ..Settlement::default() })?);
        }
        self.batch = self.batch.filter(|_| !kept.is_empty());
        Ok(())
    }

    async fn claims(&self) -> Vec<Claim> {
        let Some(batch) = self.batch else { return Vec::new() };
        self.group.ask(|reply| Command::Claims(batch, reply)).await.unwrap_or_default()
    }

    /// Gives back the last poll's records from that one on. With a `failure`, it holds up only the rest of its key.
    pub fn take_back(&mut self, first: usize, failure: Option<&Error>) {
        let unseen = self.last_poll.split_off(first.min(self.last_poll.len()));
        let Some(&receipt) = unseen.first() else { return };
        self.expected = self.expected.saturating_sub(unseen.len());
        let mut settlement = Settlement { release: released(unseen), ..Settlement::default() };
        match failure {
            // The record may well be sound, so this is no attempt.
            Some(error) if error.reason.retriable() => settlement.release[0].delay = Decoder::RETRY_AFTER,
            Some(error) => {
                settlement.release.remove(0);
                settlement.retry.push(Retry { receipt, delay: None, reason: Some(error.detail.clone()) });
            }
            None => {}
        }
        drop(self.group.settle(settlement));
    }

    /// Acks all that it holds, which the group then commits as its policy says.
    pub async fn ack(&mut self) -> Result<()> {
        let Some(batch) = self.batch.take() else { return Ok(()) };
        (self.expected, self.last_poll) = (0, Vec::new());
        self.group.settle(Settlement { ack: vec![batch], ..Settlement::default() })?.await.map(drop)
    }

    /// Answers once the records before those offsets, or else all that it holds, are stored as settled.
    pub async fn commit(&mut self, offsets: Option<&Offsets>) -> Result<()> {
        let claims = self.claims().await;
        let is_named = |it: &&Claim| offsets.is_none_or(|all| all.get(&it.at).is_some_and(|&next| it.offset < next));
        let ack: Vec<_> = claims.iter().filter(is_named).map(|it| it.receipt).collect();
        let has_lost_some = claims.len() < std::mem::replace(&mut self.expected, claims.len() - ack.len());
        let settlement = Settlement { ack, ..Settlement::default() };
        let settled = self.group.ask(|reply| Command::Commit { settlement, reply }).await.ok_or_else(stopped)??;
        if has_lost_some || !settled.stale.is_empty() {
            let detail = "some polled records are not committed, and will come again: since the last poll, a \
                          rebalance, a seek or limits.consumer_instance_timeout has taken them from this instance";
            return Err(Error::new(Reason::CommitFailed, detail));
        }
        match offsets {
            Some(offsets) => self.refuse_leaps(offsets).await,
            None => Ok(()),
        }
    }

    /// A commit that is meant to move a partition must not pass for done. Clients also repeat old ones, which is fine.
    async fn refuse_leaps(&self, offsets: &Offsets) -> Result<()> {
        let unpolled: Vec<_> = offsets.keys().filter(|at| !self.polled.contains(at)).cloned().collect();
        let stored = self.group.shared.cluster.committed(self.group.name(), &unpolled).await?;
        match unpolled.iter().zip(stored).find(|(at, it)| it.as_ref().map_or(0, |it| it.offset) < offsets[*at]) {
            Some((at, _)) => {
                let detail = format!("the instance has polled nothing of {at} to commit; use positions to move it");
                Err(Error::new(Reason::Unsupported, detail))
            }
            None => Ok(()),
        }
    }

    /// Call it after the instance's own seek, whose dropped records no commit should complain of.
    pub async fn recount(&mut self) {
        self.expected = self.claims().await.len();
    }

    /// This gateway's, which its instances share.
    pub async fn partitions(&self) -> Vec<TopicPartition> {
        self.group.held().await
    }

    /// Under a pattern, those that have matched since the first poll.
    pub fn topics(&self) -> Vec<TopicName> {
        match &*self.interest {
            Interest::Topics(_) => self.interest.topics(),
            Interest::Pattern(pattern) => self.group.topics().into_iter().filter(|it| pattern.matches(it)).collect(),
        }
    }

    /// Gives back what it holds. The `last` one lets the group go, so that other members need not wait for it to idle.
    pub async fn close(self, last: bool) -> Result<()> {
        if let Some(batch) = self.batch {
            drop(self.group.settle(Settlement::unseen(batch))?);
        }
        if last {
            self.group.ask(Command::LeaveIfUnused).await.transpose()?;
        }
        Ok(())
    }
}

fn released(receipts: impl IntoIterator<Item = Receipt>) -> Vec<Release> {
    receipts.into_iter().map(|receipt| Release { receipt, delay: Duration::ZERO }).collect()
}
