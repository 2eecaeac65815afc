//! What a group's machine asks of its state topic.

use super::{Draft, Pointer, Snapshot, StateTopic, Written, members};
use crate::error::Result;
use crate::record::TopicPartition;

/// Each is answered by the `StateResponse` of its name. At most one of each kind is under way.
#[derive(Debug)]
pub enum StateRequest {
    OldMember,
    Open,
    Write(Vec<Draft>),
    Read(TopicPartition, Pointer),
    Cleanup,
}

/// An error that is not retriable is a refusal, which only an operator can end.
#[derive(Debug)]
pub enum StateResponse {
    /// One of the members that read only format 1, if there are any.
    OldMember(Result<Option<String>>),
    /// From 1 on. It changes whenever what was written before may be gone.
    Open(Result<u64>),
    /// One for each draft, in the same order.
    Write(Result<Vec<Written>>),
    Read(Result<Snapshot>),
    Cleanup(Result<()>),
}

impl StateTopic {
    pub async fn answer(&self, request: StateRequest) -> StateResponse {
        match request {
            StateRequest::OldMember => StateResponse::OldMember(members::old_member(&self.topics, &self.group).await),
            StateRequest::Open => StateResponse::Open(self.open().await),
            StateRequest::Write(drafts) => StateResponse::Write(self.write_snapshots(drafts).await),
            StateRequest::Read(at, pointer) => StateResponse::Read(self.read_snapshot(&at, &pointer).await),
            StateRequest::Cleanup => StateResponse::Cleanup(self.clean_up().await),
        }
    }
}
