//! Acting on the commands that operators give to the whole group.
//!
//! A step is taken once, whoever comes to own its partition. Its mark is committed together with its change, and stays
//! until the command has left the log. And an owner takes no step before it has read the log as it was when the
//! partition was loaded, so it finds either the mark or no command.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use super::confirmations::AfterCommit;
use super::context::Context;
use super::steps::{Begun, Skipping};
use super::trouble::Source;
use super::{Action, Machine};
use crate::consume::command_log::{Done, GroupCommand, Marks, News, Operation, Outcome, Reply};
use crate::error::{Error, Result};
use crate::ledger::Time;
use crate::record::{Checkpoint, TopicPartition};

#[derive(Default)]
pub struct GroupCommands {
    live: Vec<Arc<GroupCommand>>,
    read_at: Option<Time>,
    /// When the member last went from no partitions to some.
    joined_at: Option<Time>,
    /// The commands to every member that this one has replied to.
    replied: BTreeSet<u64>,
    /// The partitions whose commits have been looked up.
    owned: BTreeMap<TopicPartition, Owned>,
    unsent: BTreeMap<u64, BTreeMap<TopicPartition, Outcome>>,
    /// Spares the usual turn a look at every partition.
    has_work: bool,
    /// For the simulator: each step that was begun, and whether that was for the first time.
    #[cfg(test)]
    pub begun: Vec<(u64, bool)>,
}

#[derive(PartialEq)]
enum Progress {
    /// Only news or a commit's end can bring any.
    Idle,
    Waiting,
    WantsRecords,
    Made,
}

struct Owned {
    since: Time,
    /// The offset that was committed then.
    start: i64,
    marks: Marks,
    /// The live commands whose steps have had their reply from this member.
    replied: Vec<u64>,
    busy: Option<(u64, Busy)>,
}

enum Busy {
    Skipping(Skipping),
    Committing,
}

impl GroupCommands {
    pub fn marks(&self, at: &TopicPartition) -> Marks {
        self.owned.get(at).map(|owned| owned.marks.clone()).unwrap_or_default()
    }

    /// The partition is about to be looked up. A member that has no other may have been out of the group when a pause
    /// was confirmed, so it reads on before it delivers.
    pub fn await_load(&mut self, context: &mut Context, at: &TopicPartition) {
        self.forget(at);
        if self.owned.is_empty() && context.config().state_topic {
            (self.joined_at, context.commands_unread) = (Some(context.now), true);
            context.act(Action::ReadCommands);
        }
    }

    /// Takes the marks off the checkpoint that the partition starts from.
    pub fn inherit(&mut self, context: &mut Context, at: &TopicPartition, checkpoint: &mut Checkpoint) {
        let (since, start, marks) = (context.now, checkpoint.offset, Marks::take_off(at, checkpoint));
        if !marks.is_empty() || !self.live.is_empty() {
            context.act(Action::ReadCommands);
        }
        self.owned.insert(at.clone(), Owned { since, start, marks, replied: Vec::new(), busy: None });
    }

    pub fn forget(&mut self, at: &TopicPartition) {
        self.owned.remove(at);
    }

    /// The member may have another id, or other partitions to report.
    pub fn note_rebalance(&mut self) {
        self.replied.clear();
    }

    pub fn handle_news(&mut self, context: &mut Context, news: Result<News>) {
        let News { as_of, pause, commands } = match news {
            Ok(news) => news,
            Err(error) => {
                let detail = format!("nothing is delivered until it is known whether the group is paused: {error}");
                let failure = context.commands_unread.then(|| Error::new(error.reason, detail));
                return context.note(Source::Commands, failure);
            }
        };
        context.note(Source::Commands, None);
        self.read_at = Some(as_of.saturating_duration_since(context.origin));
        context.commands_unread &= self.read_at < self.joined_at;
        match (&context.group_pause, &pause) {
            (None, Some(pause)) => tracing::info!(by = pause.by, "the whole group is paused"),
            (Some(_), None) => tracing::info!("the whole group is resumed"),
            _ => {}
        }
        (context.group_pause, self.live) = (pause, commands);
        let is_live = |id: u64| self.live.iter().any(|command| command.id == id);
        self.replied.retain(|&id| is_live(id));
        for (at, owned) in self.owned.iter_mut().filter(|(_, owned)| self.read_at >= Some(owned.since)) {
            owned.replied.retain(|&id| is_live(id));
            owned.busy.take_if(|(id, _)| !is_live(*id));
            // An older Postern cannot read a full checkpoint that has marks, so none is left in an idle partition's.
            if owned.marks.retain(is_live)
                && let Some(assignment) = context.held.get(at)
            {
                context.ledger.handle_marked(assignment);
            }
        }
        self.has_work |= !self.live.is_empty();
    }

    pub fn end_commit(&mut self, context: &mut Context, id: u64, at: TopicPartition, done: Done, stored: bool) {
        let waits = |owned: &&mut Owned| matches!(owned.busy, Some((busy, Busy::Committing)) if busy == id);
        match self.owned.get_mut(&at).filter(waits) {
            // The partition is still this member's, so the ledger is still trying.
            Some(_) if !stored => return context.when_committed(AfterCommit::Step(id, at, done)),
            None if !stored => return,
            Some(owned) => {
                owned.busy = None;
                owned.replied.push(id);
            }
            None => {}
        }
        self.unsent.entry(id).or_default().insert(at, Outcome::Done(done));
        self.has_work = true;
    }

    fn end_step(&mut self, id: u64, at: &TopicPartition, result: Result<Done>) {
        if let Some(owned) = self.owned.get_mut(at) {
            owned.replied.push(id);
        }
        self.unsent.entry(id).or_default().insert(at.clone(), result.into());
    }
}

impl Machine {
    /// Call it before a commit is built, so that a step's mark is in the same one as its change. Breaks where the
    /// ledger is to get records first.
    pub(super) fn apply_commands(&mut self) -> ControlFlow<()> {
        if !std::mem::take(&mut self.group_commands.has_work) {
            return ControlFlow::Continue(());
        }
        let (live, mut wants_records) = (self.group_commands.live.clone(), false);
        for at in self.group_commands.owned.keys().cloned().collect::<Vec<_>>() {
            let mut progress = Progress::Made;
            while progress == Progress::Made {
                progress = self.advance_partition(&at, &live);
            }
            self.group_commands.has_work |= progress != Progress::Idle;
            wants_records |= progress == Progress::WantsRecords;
        }
        for (id, outcomes) in std::mem::take(&mut self.group_commands.unsent) {
            self.context.act(Action::Reply(id, Box::new(Reply { outcomes, ..Reply::default() })));
        }
        for command in live.iter().filter(|command| command.steps().is_none()) {
            if self.group_commands.replied.insert(command.id) {
                let report = (command.operation == Operation::Describe).then(|| self.report());
                self.context.act(Action::Reply(command.id, Box::new(Reply { report, ..Reply::default() })));
            }
        }
        // No receiver may be asking for them.
        if wants_records { self.context.top_up(usize::MAX) } else { ControlFlow::Continue(()) }
    }

    /// Takes the partition's next step, in the log's order.
    fn advance_partition(&mut self, at: &TopicPartition, live: &[Arc<GroupCommand>]) -> Progress {
        let (context, commands) = (&mut self.context, &mut self.group_commands);
        let (Some(owned), Some(assignment)) = (commands.owned.get_mut(at), context.held.get(at)) else {
            return Progress::Idle;
        };
        match &mut owned.busy {
            Some((_, Busy::Committing)) => return Progress::Idle,
            Some((id, Busy::Skipping(skipping))) => {
                let id = *id;
                if !owned.marks.has(id) && skipping.is_settled(context, assignment) {
                    owned.marks.add(id);
                }
                let Some(answer) = skipping.poll() else { return Progress::Waiting };
                owned.busy = None;
                // A skip that is marked needs only its commit, and one that was overtaken can begin again.
                if let Some(result) = answer.filter(|result| result.is_ok() || !owned.marks.has(id)) {
                    commands.end_step(id, at, result);
                }
                return Progress::Made;
            }
            None => {}
        }
        let unix_ms = context.unix_ms(context.now);
        let is_open = |it: &&Arc<GroupCommand>| {
            !owned.replied.contains(&it.id) && (owned.marks.has(it.id) || it.may_run(unix_ms) && !owned.marks.is_full())
        };
        let next = live.iter().filter(is_open).find_map(|command| Some((command, command.steps()?.get(at)?)));
        let Some((command, step)) = next.filter(|_| commands.read_at >= Some(owned.since)) else {
            return Progress::Idle;
        };
        let (id, is_marked, loaded) = (command.id, owned.marks.has(command.id), (owned.since, owned.start));
        let begun = if is_marked {
            Begun::Done(step.done_earlier(context.config()))
        } else {
            self.begin_step(assignment, at, step, loaded)
        };
        // What a seek has given up is no failure of the seek.
        self.follow_ledger();
        let (context, commands) = (&mut self.context, &mut self.group_commands);
        let (Some(owned), Some(assignment)) = (commands.owned.get_mut(at), context.held.get(at)) else {
            return Progress::Idle;
        };
        if matches!(begun, Begun::Done(_) | Begun::Skipping(_)) {
            #[cfg(test)]
            commands.begun.push((id, !is_marked));
            if !is_marked {
                tracing::info!(partition = %at, ?step, by = command.by, "applying a group command");
            }
        }
        match begun {
            Begun::Later => return Progress::Waiting,
            Begun::Unfetched => return Progress::WantsRecords,
            Begun::Refused(error) => commands.end_step(id, at, Err(error)),
            Begun::Skipping(skipping) => owned.busy = Some((id, Busy::Skipping(skipping))),
            Begun::Done(done) => {
                if !is_marked {
                    owned.marks.add(id);
                }
                owned.busy = Some((id, Busy::Committing));
                context.ledger.handle_marked(assignment);
                context.when_committed(AfterCommit::Step(id, at.clone(), done));
            }
        }
        Progress::Made
    }
}
