//! What callers may hold, on any API: from a connection's first byte to its answers' last.

mod answer;
mod connections;
pub mod limits;
mod request_body;
mod response_buffer;
mod write_stream;

pub use answer::Answer;
pub use connections::{CallMemory, Callers, ConnectionMemory};
pub use request_body::{RequestBody, STREAM_WINDOW};
pub use response_buffer::{ResponseBody, ResponseBuffer};
use tokio::sync::OwnedSemaphorePermit;
pub use write_stream::{Requests, WriteStream};

use super::{Caller, Gateway};
use crate::error::{Error, Reason, Result};
use crate::produce::{WaitingWrite, check_not_empty};

/// A request or answer up to this size counts against its connection alone, and never waits for larger ones.
pub const SMALL: usize = 64 << 10;

/// One of `limits.waiting_calls`, given back on drop.
pub type WaitingCall = OwnedSemaphorePermit;

impl Gateway {
    pub fn callers(&self) -> &std::sync::Arc<Callers> {
        &self.callers
    }

    /// For a stream, or a receive that may wait.
    pub fn admit_waiting_call(&self, caller: &Caller) -> Result<WaitingCall> {
        if caller.acks_only {
            return Err(self.callers.crowded());
        }
        self.waiting_calls.clone().try_acquire_owned().map_err(|_| {
            let limit = self.config.limits.waiting_calls;
            Error::new(Reason::LimitReached, format!("{limit} receives and streams are open (limits.waiting_calls)"))
        })
    }

    /// Refuses a write with no records, or too many.
    pub(super) fn check_count(&self, records: usize) -> Result<()> {
        limits::check_records(records, &self.config.limits).and_then(|()| check_not_empty(records))
    }

    /// Counts a decoded write whenever it has to wait before it is admitted.
    pub fn waiting_write(&self, body_bytes: usize, records: usize) -> WaitingWrite<'_> {
        WaitingWrite::new(&self.memory.waiting_writes, body_bytes, records)
    }
}

pub fn shutting_down() -> Error {
    Error::new(Reason::ShuttingDown, "the gateway is stopping; call again once it is back")
}
