//! The model state topic, which can be unreachable, refused or deleted, and an old member of the group.

use std::time::{Duration, Instant};

use bytes::Bytes;

use super::broker::timeout;
use super::log::place;
use super::world::{Fault, World};
use crate::config::CommitPolicy;
use crate::consume::state_topic::{
    Assembly, Chunk, Draft, Pointer, Snapshot, StateRequest, StateResponse, Written, unpack,
};
use crate::error::{Error, Reason, Result};
use crate::record::Checkpoint;

/// How long a commit waits to hear who the members are.
const LONGEST_HOLD: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct StateTopic {
    /// By offset.
    log: Vec<(Chunk, Bytes)>,
    /// Every one that was ever written, by the id of its last frame, and after how many deletions.
    snapshots: Vec<(Bytes, u64)>,
    deletions: u64,
    /// Since when a member that reads only format 1 has been in the group. It is never given a partition.
    pub old_member: Option<Instant>,
}

impl StateTopic {
    pub fn delete(&mut self) {
        self.log.clear();
        self.deletions += 1;
    }

    fn write(&mut self, draft: Draft) -> Written {
        let (id, offset) = (self.snapshots.len() as u64, self.log.len() as i64);
        self.snapshots.push((draft.plain.clone(), self.deletions));
        let packed = draft.pack(id, self.deletions + 1).unwrap();
        self.log.extend(packed.chunks.iter().cloned());
        packed.confirm(offset).unwrap()
    }

    fn written(&self, pointer: &Pointer) -> &(Bytes, u64) {
        &self.snapshots[pointer.delta.unwrap_or(pointer.base).id as usize]
    }

    fn read(&self, partition: usize, pointer: &Pointer) -> Option<Bytes> {
        let at = place(partition);
        let find = |frame| {
            let mut assembly = Assembly::new(&at, frame);
            self.log.get(frame.offset as usize..)?.iter().find_map(|(chunk, value)| assembly.add(chunk, value))
        };
        let found = pointer.frames().map(find).collect::<Option<_>>().and_then(|stored| unpack(pointer, stored));
        let (written, deletions) = self.written(pointer);
        let expected = (*deletions == self.deletions).then_some(written);
        assert_eq!(found.as_ref(), expected, "promise 5: a snapshot does not read back as it was written");
        found
    }

    /// The snapshot that a commit points to, even if it has gone since.
    pub fn snapshot_of(&self, partition: usize, checkpoint: &Checkpoint) -> Option<&Bytes> {
        Pointer::decode(&place(partition), checkpoint).map(|pointer| &self.written(&pointer).0)
    }
}

impl World<'_> {
    pub fn answer_state_request(&mut self, gateway: usize, request: StateRequest) -> StateResponse {
        match request {
            StateRequest::OldMember => StateResponse::OldMember(Ok(self.state_topic.old_member.map(|_| "old".into()))),
            StateRequest::Open => StateResponse::Open(self.reach_topic().map(|()| self.state_topic.deletions + 1)),
            StateRequest::Write(drafts) => StateResponse::Write(
                self.reach_topic().map(|()| drafts.into_iter().map(|draft| self.state_topic.write(draft)).collect()),
            ),
            StateRequest::Read(at, pointer) => {
                let reached = self.reach_topic().inspect_err(|_| self.run.reach("snapshot unreachable"));
                StateResponse::Read(reached.map(|()| self.read_snapshot(gateway, at.partition as usize, pointer)))
            }
            StateRequest::Cleanup => StateResponse::Cleanup(Ok(())),
        }
    }

    fn reach_topic(&mut self) -> Result<()> {
        assert!(self.scenario.config.state_topic, "the state topic is used though it is switched off");
        if self.scenario.state_topic_denied || self.fault(Fault::StateTopicDenied, 12) {
            self.run.reach("state topic refused");
            return Err(Error::new(Reason::KafkaDenied, "no ACL"));
        }
        if self.fault(Fault::StateTopicAway, 4) { Err(timeout()) } else { Ok(()) }
    }

    fn read_snapshot(&mut self, gateway: usize, partition: usize, pointer: Pointer) -> Snapshot {
        if let Some(snapshot) = self.state_topic.read(partition, &pointer) {
            self.run.reach(if pointer.delta.is_some() { "delta read" } else { "snapshot read" });
            return Snapshot::Found(snapshot);
        }
        self.run.reach("snapshot gone");
        let may_repeat = !pointer.no_repeats && self.scenario.config.commit != CommitPolicy::AtMostOnce;
        if may_repeat {
            self.history.lose_snapshot(partition);
        }
        if let Some((_, tenure)) = self.gateways[gateway].held[partition] {
            let tenure = &mut self.history.tenures[tenure];
            tenure.lost_snapshot = true;
            // One that has started already is not the one that asked.
            if !tenure.fetched {
                tenure.era = self.history.eras[partition];
            }
        }
        Snapshot::Gone
    }

    /// An operator seeks each partition that has stopped for its snapshot to its committed offset.
    pub fn restart_stopped(&mut self, gateway: usize) {
        for partition in 0..self.logs.len() {
            let (process, log) = (&self.gateways[gateway], &self.logs[partition]);
            if let Some((assignment, tenure)) = process.held[partition]
                && self.history.tenures[tenure].lost_snapshot
                && process.ledger().is_loading(assignment)
                && (self.scenario.transacts || self.scenario.config.commit == CommitPolicy::AtMostOnce)
            {
                let index = log.index_of(log.stored.as_ref().unwrap().offset).min(log.published - 1);
                self.run.reach("stopped for its snapshot");
                self.seek(gateway, partition, index);
            }
        }
    }

    pub fn toggle_old_member(&mut self) {
        self.state_topic.old_member = self.state_topic.old_member.xor(Some(self.run.now));
        self.run.trace(format_args!("an old member is in the group: {}", self.state_topic.old_member.is_some()));
        self.pass_time(1);
        self.rebalance();
    }

    pub fn note_slow_description(&mut self, gateway: usize) {
        if self.gateways[gateway].describing.is_some_and(|since| self.run.now >= since + LONGEST_HOLD) {
            for tenure in self.gateways[gateway].tenures() {
                self.history.tenures[tenure].uninformed = true;
            }
        }
    }

    /// An old member that has joined may be the next owner. Only acks that have outgrown a commit stay in a snapshot.
    pub fn check_handover(&mut self, tenure: usize) {
        let tenure = &self.history.tenures[tenure];
        if let Some((joined, began)) = self.state_topic.old_member.zip(tenure.drain_began)
            && joined < began
            && tenure.fetched
            && !tenure.uninformed
        {
            let stored = self.read_stored(tenure.partition);
            let readable = !stored.is_snapshot || stored.high - stored.base > 1_000;
            assert!(
                readable,
                "promise 5: an old member is left a checkpoint of partition {} that it ignores",
                tenure.partition
            );
            self.run.reach("handed to an old member");
        }
    }
}
