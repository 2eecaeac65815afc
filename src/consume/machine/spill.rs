//! A commit that waits for its snapshots to be written.

use std::time::Duration;

use super::context::Context;
use super::{Commit, Request};
use crate::consume::state_topic::{Pointer, StateRequest};
use crate::ledger::Time;

/// After this, as when the process has stood still, a cleanup may be about to take the snapshots for orphans.
const POINTER_LIFE: Duration = Duration::from_secs(30);

pub struct Spill {
    pub commit: Commit,
    /// Which of its partitions have a snapshot.
    spilled: Vec<usize>,
    /// Empty until the snapshots are written.
    pub pointers: Vec<Pointer>,
    started_at: Time,
}

impl Spill {
    /// Gives the commit back if it has no snapshot.
    pub fn start(context: &mut Context, mut commit: Commit) -> Result<Self, Commit> {
        let partitions = commit.partitions.iter_mut().enumerate();
        let taken = partitions.filter_map(|(index, it)| Some((index, (it.saved.snapshot.take()?, &it.saved.at))));
        let (spilled, snapshots): (Vec<_>, _) = taken.map(|(index, (bytes, at))| (index, (at.clone(), bytes))).unzip();
        if spilled.is_empty() {
            return Err(commit);
        }
        context.request(Request::State(StateRequest::Write(snapshots)));
        Ok(Self { commit, spilled, pointers: Vec::new(), started_at: context.now })
    }

    /// Whether the commit may still be sent. It would go under the generation of that moment, and a partition that was
    /// lost meanwhile may be another member's in that.
    pub fn is_valid(&self, context: &Context) -> bool {
        context.now < self.started_at + POINTER_LIFE
            && self.commit.partitions.iter().all(|it| context.held.get(&it.saved.at) == it.assignment)
    }

    pub fn finish(mut self, no_repeats: bool) -> Commit {
        assert_eq!(self.pointers.len(), self.spilled.len());
        for (index, pointer) in self.spilled.into_iter().zip(self.pointers) {
            let saved = &mut self.commit.partitions[index].saved;
            Pointer { no_repeats, ..pointer }.put_on(&saved.at, &mut saved.checkpoint);
        }
        self.commit
    }
}
