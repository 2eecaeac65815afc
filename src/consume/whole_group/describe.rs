//! A whole group's description: what its members report, and what Kafka knows of the partitions that nobody reports.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::time::timeout;

use super::exchange::{Exchange, detached};
use super::{Listing, Operator};
use crate::consume::command_log::{Log, Operation, PartitionReport, Pause, Reply, Report};
use crate::consume::letters::LetterSettings;
use crate::consume::state_topic::{Key, Reader, is_old};
use crate::consume::{Group, GroupState, GroupStatus, Stuck, Waiting};
use crate::error::{Error, Reason, Result};
use crate::kafka::{GroupMember, names};
use crate::record::{Position, TopicPartition};

const REPORT_TIMEOUT: Duration = Duration::from_secs(5);

/// The state of a member that has not reported, and of its partitions.
const SILENT: &str = "silent";
const UNASSIGNED: &str = "unassigned";

pub struct WholeGroup {
    /// With the figures of all members together. Its own `partitions` and `members` are empty.
    pub status: GroupStatus,
    pub partitions: Vec<WholePartition>,
    pub members: Vec<WholeMember>,
    pub(in crate::consume) letters: Option<LetterSettings>,
}

pub struct WholePartition {
    pub at: TopicPartition,
    pub owner: Option<String>,
    pub report: PartitionReport,
}

pub struct WholeMember {
    pub name: String,
    pub state: String,
    pub listing: GroupMember,
}

impl Group {
    /// Without the state topic it has what the coordinator knows, and its `trouble` says so.
    pub async fn describe_whole(self: &Arc<Self>, operator: &Operator<'_>) -> Result<WholeGroup> {
        if self.shared.cluster.is_demo() {
            let detail =
                "the demo lists no members; describe the group without a scope, since this gateway has all of it";
            return Err(Error::new(Reason::Unsupported, detail));
        }
        let mut listing = self.listing(operator).await?;
        let (mut troubles, mut replies) = (Vec::new(), vec![None::<Reply>; listing.members.len()]);
        match self.ask_for_reports(&listing.members, operator).await {
            Ok(Some(gathered)) => (listing.members, replies) = gathered.into_iter().unzip(),
            Ok(None) => {}
            Err(error) => troubles.push(format!("the members could not be asked: {error}")),
        }
        let names = names(&listing.members, |index| replies[index].as_ref().and_then(|it| it.host.as_deref()));
        let reports: Vec<Option<Report>> = replies.into_iter().map(|reply| reply?.report).collect();

        // Members may have come with other topics since the caller was let in.
        let mut topics: BTreeSet<_> = listing.topics.drain(..).chain(super::subscribed(&listing.members)).collect();
        topics.extend(reports.iter().flatten().flat_map(|report| report.partitions.keys().map(|at| at.topic.clone())));
        listing.topics.extend(topics);
        (operator.authorize)(&listing.topics)?;

        let group_pause = match reports.iter().flatten().next() {
            Some(report) => report.pause.clone(),
            None => self.read_pause().await.unwrap_or_else(|error| {
                troubles.push(format!("it is not known whether the group is paused: {error}"));
                None
            }),
        };
        let letters = reports.iter().flatten().find_map(|report| report.letters.clone());
        let partitions = self.whole_partitions(&listing, &names, &reports).await?;
        let mut status = GroupStatus::empty(self.name.clone(), GroupState::Active, 0);
        let mut members = Vec::new();
        for ((name, member), report) in names.into_iter().zip(listing.members).zip(reports) {
            let Some(report) = report else {
                let cause =
                    if is_old(&member) { "is an older Postern or another consumer" } else { "has not reported" };
                troubles.push(format!("{name} {cause}"));
                members.push(WholeMember { name, state: SILENT.into(), listing: member });
                continue;
            };
            troubles.extend(report.trouble.map(|trouble| format!("{name}: {trouble}")));
            status.receivers += report.receivers as usize;
            let stuck = report.stuck.into_iter().map(Stuck::from);
            status.stuck.extend(stuck.filter(|it| report.partitions.contains_key(&it.at)));
            let waiting = report.next_due.into_iter().map(Waiting::from);
            status.next_due.extend(waiting.filter(|it| report.partitions.contains_key(&it.at)));
            members.push(WholeMember { name, state: report.state, listing: member });
        }
        members.sort_by(|a, b| a.name.cmp(&b.name));
        status.stuck.sort_by_key(|stuck| std::cmp::Reverse(stuck.age));
        status.stuck.truncate(GroupStatus::MOST_STUCK);
        status.next_due.sort_by_key(|waiting| waiting.due_ms);
        status.next_due.truncate(GroupStatus::MOST_NEXT_DUE);
        let status = GroupStatus {
            state: state(group_pause.is_some(), &members, &partitions),
            trouble: Some(troubles.join("; ")).filter(|it| !it.is_empty()),
            topics: listing.topics,
            backlog: partitions.iter().try_fold(0, |sum: u64, it| Some(sum.saturating_add(it.report.backlog?))),
            waiting: partitions.iter().fold(0, |sum: u64, it| sum.saturating_add(it.report.waiting)),
            in_flight: partitions.iter().map(|it| it.report.in_flight as usize).sum(),
            group_pause,
            ..status
        };
        Ok(WholeGroup { status, partitions, members, letters })
    }

    /// `None` where no member could answer, so that looking at such a group writes nothing.
    async fn ask_for_reports(
        self: &Arc<Self>,
        members: &[GroupMember],
        operator: &Operator<'_>,
    ) -> Result<Option<Vec<(GroupMember, Option<Reply>)>>> {
        if members.iter().all(is_old) {
            return Ok(None);
        }
        self.refuse_without_state_topic()?;
        let (group, by, members) = (self.clone(), operator.name.clone(), members.to_vec());
        detached(async move {
            let mut exchange = Exchange::begin(&group, by, Operation::Describe, None).await?;
            let gathered = exchange.gather(members, REPORT_TIMEOUT).await;
            exchange.withdraw().await;
            Ok(Some(gathered))
        })
        .await
    }

    async fn read_pause(&self) -> Result<Option<Pause>> {
        if !self.config().state_topic {
            return Ok(None);
        }
        let topic = &self.state_topic;
        let read = async {
            let Some(extent) = topic.extent().await? else { return Ok(None) };
            let (mut reader, mut log) = (Reader::at(topic, extent.topic_id, extent.start), Log::default());
            while let Some(entry) = reader.next_before(extent.end).await? {
                if entry.key == Key::Pause && !log.handle(entry.key, entry.value.as_deref(), Instant::now()) {
                    topic.count_ignored();
                }
            }
            Result::<_>::Ok(log.pause)
        };
        let late = |_| Error::new(Reason::Timeout, "it was not read in time");
        timeout(REPORT_TIMEOUT, read).await.map_err(late).flatten().map_err(|error| topic.explain(error))
    }

    async fn whole_partitions(
        &self,
        listing: &Listing,
        names: &[String],
        reports: &[Option<Report>],
    ) -> Result<Vec<WholePartition>> {
        let every = self.partitions_of(&listing.topics).await?;
        let ends = self.shared.topics.offsets(&every, Position::Latest).await;
        let (mut reported, mut silent) = (BTreeMap::new(), BTreeMap::new());
        for ((name, member), report) in names.iter().zip(&listing.members).zip(reports) {
            match report {
                Some(report) => reported.extend(report.partitions.iter().map(|(at, it)| (at, (name, it)))),
                None => silent.extend(member.partitions.iter().map(|at| (at, name))),
            }
        }
        let describe = |(at, end): (TopicPartition, Result<i64>)| {
            let (owner, report) = match (reported.get(&at), silent.get(&at)) {
                (Some(&(owner, report)), _) => (Some(owner), report.clone()),
                (None, owner) => {
                    let committed = listing.commits.get(&at).map(|it| it.offset);
                    let state = if owner.is_some() { SILENT } else { UNASSIGNED }.into();
                    let backlog = committed.map(|_| 0);
                    (
                        owner.copied(),
                        PartitionReport { state, committed, end: committed, backlog, ..Default::default() },
                    )
                }
            };
            WholePartition { report: up_to(report, end.ok()), owner: owner.cloned(), at }
        };
        Ok(every.into_iter().zip(ends).map(describe).collect())
    }
}

/// Counts what lies between the end that the report knows and the log's.
fn up_to(report: PartitionReport, end: Option<i64>) -> PartitionReport {
    let beyond = end.zip(report.end).map(|(end, known)| end.saturating_sub(known).max(0) as u64);
    let backlog = report.backlog.zip(beyond).map(|(backlog, beyond)| backlog.saturating_add(beyond));
    PartitionReport { backlog, end, ..report }
}

fn state(paused: bool, members: &[WholeMember], partitions: &[WholePartition]) -> GroupState {
    let any = |states: &[&str]| members.iter().any(|member| states.contains(&member.state.as_str()));
    let moving = [GroupState::Joining, GroupState::Rebalancing, GroupState::Leaving].map(GroupState::name);
    if paused {
        GroupState::Paused
    } else if members.is_empty() {
        GroupState::Inactive
    } else if any(&[SILENT, GroupState::Unavailable.name()]) {
        GroupState::Unavailable
    } else if any(&moving) || partitions.iter().any(|partition| partition.owner.is_none()) {
        GroupState::Rebalancing
    } else {
        GroupState::Active
    }
}
