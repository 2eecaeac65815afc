//! A commit that waits for its snapshots to be written.

use std::time::Duration;

use super::context::Context;
use super::{Commit, PartitionCommit, Request};
use crate::consume::state_topic::{Bases, Draft, Pointer, StateRequest, Written};
use crate::ledger::{Overflow, Time};

/// After this, as when the process has stood still, a cleanup may be about to take the snapshots for orphans.
const POINTER_LIFE: Duration = Duration::from_secs(30);

pub struct Spill {
    pub commit: Commit,
    /// Which of its partitions have a snapshot.
    spilled: Vec<(usize, Option<Overflow>)>,
    /// Empty until the snapshots are written.
    pub written: Vec<Written>,
    started_at: Time,
}

impl Spill {
    /// Gives the commit back if it has no snapshot.
    pub fn start(context: &mut Context, bases: &mut Bases, mut commit: Commit) -> Result<Self, Commit> {
        let (now, mut spilled, mut drafts) = (context.now, Vec::new(), Vec::new());
        for (index, PartitionCommit { saved, .. }) in commit.partitions.iter_mut().enumerate() {
            let base = bases.take(&saved.at, now);
            if let Some(snapshot) = saved.snapshot.take() {
                spilled.push((index, snapshot.overflow));
                drafts.push(Draft { at: saved.at.clone(), plain: snapshot.bytes, base, now });
            }
        }
        if spilled.is_empty() {
            return Err(commit);
        }
        context.request(Request::State(StateRequest::Write(drafts)));
        Ok(Self { commit, spilled, written: Vec::new(), started_at: now })
    }

    /// Whether the commit may still be sent. It would go under the generation of that moment, and a partition that was
    /// lost meanwhile may be another member's in that.
    pub fn is_valid(&self, context: &Context) -> bool {
        context.now < self.started_at + POINTER_LIFE
            && self.commit.partitions.iter().all(|it| context.held.get(&it.saved.at) == it.assignment)
    }

    pub fn finish(mut self, bases: &mut Bases, no_repeats: bool) -> Commit {
        assert_eq!(self.written.len(), self.spilled.len());
        for ((index, overflow), Written { base, delta }) in self.spilled.into_iter().zip(self.written) {
            let saved = &mut self.commit.partitions[index].saved;
            let pointer = Pointer { base: base.frame, delta, overflow, no_repeats };
            bases.put(&saved.at, base, self.started_at);
            pointer.put_on(&saved.at, &mut saved.checkpoint);
        }
        self.commit
    }
}
