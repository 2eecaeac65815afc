//! Finding out where checkpoints may go: whether every member reads format 2, and whether there is a state topic.
//!
//! Nothing is asked until the ledger has more than format 1 holds.

use std::time::Duration;

use super::context::Context;
use super::trouble::Source;
use super::{Request, TICK};
use crate::consume::state_topic::{StateRequest, switched_off};
use crate::error::{Error, Reason, Result};
use crate::ledger::{Storage, Time};

/// An old member can join without a rebalance here, and would inherit from this one after a crash.
const CHECK_INTERVAL: Duration = Duration::from_secs(2);

/// Brokers log every refusal, so a topic that no partition waits for is asked for seldom.
const REFUSED_INTERVAL: Duration = Duration::from_secs(60);

/// A commit waits for newer word of the members than this.
const MEMBERS_LIFE: Duration = Duration::from_secs(5);

/// How long a commit waits for one answer. After that it goes by the last.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
const HELD_TURN: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct StorageCheck {
    members: Members,
    describing: Poll,
    /// When the latest description that has been answered was asked for.
    described_at: Option<Time>,
    rebalanced_at: Time,
    topic: Topic,
    opening: Poll,
    /// Why the topic is out of reach just now.
    unreachable: Option<Error>,
    holds_commits: bool,
    /// `Ledger::is_confined`, as of the last tick.
    is_confined: bool,
}

enum Members {
    Unknown(Option<Error>),
    Old(String),
    New,
}

impl Default for Members {
    fn default() -> Self {
        Self::Unknown(None)
    }
}

#[derive(Default, PartialEq)]
enum Topic {
    #[default]
    Unknown,
    Open(u64),
    Refused(Error),
}

/// A request that is made again and again.
#[derive(Default)]
struct Poll {
    asked_at: Option<Time>,
    running: bool,
}

impl Poll {
    fn start(&mut self, context: &mut Context, interval: Duration, request: StateRequest) {
        if !self.running && self.asked_at.is_none_or(|at| at + interval <= context.now) {
            (self.running, self.asked_at) = (true, Some(context.now));
            context.request(Request::State(request));
        }
    }

    fn is_worth_waiting_for(&self, now: Time) -> bool {
        self.running && self.asked_at.is_some_and(|at| now < at + LONGEST_HOLD)
    }
}

impl StorageCheck {
    /// Whether the next commit must wait, because its format could be the wrong one.
    pub fn holds_commits(&self) -> bool {
        self.holds_commits
    }

    /// A commit that is held stays due, which must not keep the task turning.
    pub fn next_look(&self, now: Time) -> Time {
        if self.holds_commits { now + HELD_TURN } else { Time::ZERO }
    }

    pub fn start(&mut self, context: &mut Context, draining: bool) {
        let (wanted, now) = (context.ledger.wants_storage(), context.now);
        self.holds_commits = false;
        // A ledger that may write format 2 does so without asking, so that must not outlast a rebalance unchecked.
        let has_doubt =
            matches!(self.members, Members::New) && (draining || self.described_at < Some(self.rebalanced_at));
        if wanted == Storage::Format1 && !has_doubt {
            return;
        }
        let is_stale = self.described_at.is_none_or(|at| at < self.rebalanced_at || at + MEMBERS_LIFE <= now);
        // Whoever joins during a drain may be the one to read its last commit.
        let interval = if draining { TICK } else { CHECK_INTERVAL };
        self.describing.start(context, if is_stale { Duration::ZERO } else { interval }, StateRequest::OldMember);
        if wanted == Storage::StateTopic && matches!(self.members, Members::New) && context.config().state_topic {
            let can_wait = matches!(self.topic, Topic::Refused(_)) && !self.is_confined;
            self.opening.start(context, if can_wait { REFUSED_INTERVAL } else { CHECK_INTERVAL }, StateRequest::Open);
        }
        // A coordinator that has only ever failed to answer would hold up commits for as long as anything is retried.
        let expects_answer = draining || !matches!(self.members, Members::Unknown(Some(_)));
        self.holds_commits = is_stale && expects_answer && self.describing.is_worth_waiting_for(now)
            || draining && self.topic == Topic::Unknown && self.opening.is_worth_waiting_for(now);
    }

    pub fn note_rebalance(&mut self, context: &Context) {
        self.rebalanced_at = context.now;
    }

    /// Call it before the partitions are revoked. What is stored may be in a format that their next owner ignores, so
    /// they are not let go before a commit that has waited for the members.
    pub fn begin_drain(&mut self, context: &mut Context) {
        self.note_rebalance(context);
        if context.ledger.wants_storage() > Storage::Format1 {
            context.ledger.handle_rewrite();
        }
    }

    pub fn end_describe(&mut self, context: &mut Context, old_member: Result<Option<String>>) {
        (self.describing.running, self.described_at) = (false, self.describing.asked_at);
        match (old_member, &mut self.members) {
            (Ok(old_member), members) => *members = old_member.map_or(Members::New, Members::Old),
            (Err(error), Members::Unknown(cause)) => *cause = Some(error),
            (Err(_), _) => {}
        }
        self.tell_ledger(context);
    }

    pub fn end_open(&mut self, context: &mut Context, opened: Result<u64>) {
        (self.opening.running, self.unreachable) = (false, None);
        match opened {
            Ok(times) => {
                let before = std::mem::replace(&mut self.topic, Topic::Open(times));
                // The topic may be a new one, and a partition that stands still would never write its snapshot again.
                if before != self.topic && before != Topic::Unknown {
                    context.ledger.handle_doubt();
                }
                self.tell_ledger(context);
            }
            Err(error) if error.reason.retriable() => self.unreachable = Some(error),
            Err(error) => self.refuse(context, error),
        }
    }

    pub fn refuse(&mut self, context: &mut Context, error: Error) {
        self.topic = Topic::Refused(error);
        self.tell_ledger(context);
    }

    /// A snapshot has been read. Its successor must not be cut to fit in the metadata while the topic is being opened.
    pub fn inherit_topic(&mut self, context: &mut Context) {
        if self.topic == Topic::Unknown && context.config().state_topic {
            self.topic = Topic::Open(0);
            self.tell_ledger(context);
        }
    }

    fn tell_ledger(&self, context: &mut Context) {
        let storage = match (&self.members, &self.topic) {
            (Members::Unknown(_), _) => return,
            (Members::Old(_), _) => Storage::Format1,
            (Members::New, Topic::Open(_)) => Storage::StateTopic,
            (Members::New, Topic::Unknown | Topic::Refused(_)) => Storage::Metadata,
        };
        context.ledger.handle_storage(storage, context.now);
    }

    /// Losing a reason, or the exact end of a short wait, is no trouble.
    pub fn report(&mut self, context: &mut Context) {
        self.is_confined = context.ledger.is_confined();
        let has_schedule = context.config().backoff.steps().is_some();
        let confined = |error: &Error| {
            Error::new(error.reason, format!("a checkpoint has outgrown its commit's metadata, and {error}"))
        };
        let trouble = match (context.ledger.wants_storage(), &self.members, &self.topic) {
            (Storage::Format1, ..) => None,
            (_, Members::Old(member), _) if self.is_confined || has_schedule => {
                let detail = format!(
                    "the member {member} is an older Postern or another consumer; until it has gone, a record that \
                     waits may come early there or late here, and a partition with a full checkpoint takes in no more"
                );
                Some(Error::new(Reason::Unsupported, detail))
            }
            _ if !self.is_confined => None,
            (_, Members::Unknown(cause), _) => cause.clone(),
            (Storage::Metadata, ..) => None,
            _ if !context.config().state_topic => Some(confined(&switched_off(&context.setup.name))),
            (.., Topic::Refused(error)) => Some(confined(error)),
            _ => self.unreachable.as_ref().map(confined),
        };
        context.note(Source::Storage, trouble);
    }
}
