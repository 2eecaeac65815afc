//! What a running group says of itself: to receivers, in its description and in its gauges.

use std::time::Duration;

use super::Machine;
use super::trouble::Source;
use crate::consume::command_log::Report;
use crate::consume::letters::LetterSettings;
use crate::consume::metrics::{Gauges, Observation};
use crate::consume::{GroupState, GroupStatus};
use crate::ledger::{Idle, PartitionStatus, Stuck};

impl Machine {
    /// Why a receiver gets no records.
    pub(super) fn idle(&self) -> Idle {
        let (context, conditions) = (&self.context, &self.context.conditions);
        match context.ledger.idle(context.now) {
            _ if context.is_paused() => Idle::Paused,
            _ if conditions.stopping => Idle::Unavailable,
            _ if context.is_dropped => Idle::Joining,
            idle @ (Idle::InFlight | Idle::BackingOff | Idle::Blocked | Idle::RateLimited) => idle,
            _ if conditions.outage.is_some() => Idle::Unavailable,
            Idle::Joining if self.offset_fetch.has_been_failing(context.now) => Idle::Unavailable,
            Idle::Joining if self.snapshots.is_failing(context) => Idle::Unavailable,
            _ if context.trouble.of(Source::Commands).is_some() => Idle::Unavailable,
            _ if context.commands_unread => Idle::Joining,
            Idle::NoPartitions if !self.membership.is_joined() => Idle::Joining,
            Idle::CaughtUp | Idle::Scheduled if self.redrives.is_behind(context) => {
                if context.trouble.first().is_some() { Idle::Unavailable } else { Idle::Joining }
            }
            idle => idle,
        }
    }

    fn state(&self) -> GroupState {
        let context = &self.context;
        if self.membership.is_leaving() {
            GroupState::Leaving
        } else if context.is_paused() {
            GroupState::Paused
        } else if context.conditions.outage.is_some() || self.offset_fetch.has_been_failing(context.now) {
            GroupState::Unavailable
        } else if self.membership.is_joined() && !self.membership.is_rebalancing() {
            GroupState::Active
        } else if context.held.is_empty() {
            GroupState::Joining
        } else {
            GroupState::Rebalancing
        }
    }

    /// What keeps whole partitions from being read.
    fn obstacles(&self) -> impl Iterator<Item = Stuck> {
        self.snapshots.stuck(&self.context).chain(self.fetches.stuck(&self.context))
    }

    pub(super) fn status(&self) -> GroupStatus {
        let (context, outage) = (&self.context, self.context.conditions.outage.as_ref());
        let partitions = context.ledger.partition_status();
        // With no assignment there is nothing to add up, and in an outage the ends of the logs are old news.
        let is_known = outage.is_none() && (self.membership.is_joined() || !partitions.is_empty());
        let stuck = self.obstacles().chain(context.ledger.stuck(GroupStatus::MOST_STUCK, context.now));
        GroupStatus {
            trouble: outage.or(context.trouble.first()).map(|error| error.detail.clone()),
            group_pause: context.group_pause.clone(),
            receivers: self.receivers.count() + context.ledger.received_batches(),
            backlog: partitions.iter().map(PartitionStatus::known_backlog).sum::<Option<u64>>().filter(|_| is_known),
            waiting: partitions.iter().map(|partition| partition.waiting).sum(),
            in_flight: partitions.iter().map(|partition| partition.in_flight).sum(),
            partitions,
            stuck: stuck.take(GroupStatus::MOST_STUCK).collect(),
            next_due: context.ledger.waiting(GroupStatus::MOST_NEXT_DUE, context.now),
            ..GroupStatus::empty(context.setup.name.clone(), self.state(), context.assignment_epoch)
        }
    }

    /// This member's part of the whole group's description.
    pub(super) fn report(&self) -> Report {
        let status = self.status();
        Report {
            state: status.state.name().into(),
            trouble: status.trouble,
            pause: status.group_pause,
            receivers: status.receivers as u32,
            partitions: status.partitions.iter().map(|it| (it.at.clone(), it.into())).collect(),
            stuck: status.stuck.into_iter().map(Into::into).collect(),
            next_due: status.next_due.into_iter().map(Into::into).collect(),
            letters: LetterSettings::of(self.context.config()),
        }
    }

    pub(super) fn report_gauges(&mut self) {
        let (context, partitions) = (&self.context, self.context.ledger.partition_status());
        let sum = |of: fn(&PartitionStatus) -> u64| partitions.iter().map(of).sum();
        let obstacle_ages = self.obstacles().map(|it| it.age);
        let gauges = Gauges {
            partitions: sum(|_| 1),
            backlog: sum(|partition| partition.backlog),
            waiting: sum(|partition| partition.waiting),
            evicted: sum(|partition| partition.evicted),
            in_flight: sum(|partition| partition.in_flight as u64),
            full_partitions: sum(|partition| partition.state.is_full().into()),
            group_paused: context.group_pause.is_some(),
            oldest_unsettled: obstacle_ages.fold(context.ledger.oldest_unsettled(context.now), Duration::max),
        };
        self.context.observe(Observation::Gauges(gauges));
    }

    pub fn used_bytes(&self) -> usize {
        self.context.ledger.used_bytes()
    }

    pub fn assignment_epoch(&self) -> u64 {
        self.context.assignment_epoch
    }
}
