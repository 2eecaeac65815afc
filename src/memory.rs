//! One tree of pools, so that trouble in one kind of work starves no other. It does no I/O and reads no clock.

mod pool;
mod reservation;

use std::sync::Arc;

pub use pool::{Account, Full, Pool, UNLIMITED};
pub use reservation::Reservation;

/// What a running group holds beside its records: mostly its member's threads and tables.
pub const GROUP_BYTES: usize = 512 << 10;

/// The pools of `memory_budget`.
#[derive(Clone)]
pub struct Memory {
    /// The root, which only adds up. Callers get what the other pools leave of it.
    pub process: Arc<Pool>,
    pub producing: Arc<Pool>,
    /// Large requests that are still arriving. Those without records have their own, so that no write holds up an ack.
    pub arriving_writes: Arc<Pool>,
    pub arriving_calls: Arc<Pool>,
    /// Writes that wait for their topic, a schema, or an earlier call with their key.
    pub waiting_writes: Arc<Pool>,
    pub dead_letters: Arc<Pool>,
    pub prefetch: Arc<Pool>,
    consuming: Arc<Pool>,
    writes: Arc<Pool>,
}

impl Memory {
    pub fn new(budget_bytes: usize) -> Self {
        let (process, sixteenth) = (Arc::new(Pool::root()), budget_bytes / 16);
        let writes = Arc::new(process.child(8 * sixteenth));
        let named = |parent: &Arc<Pool>, name, limit| Arc::new(parent.child(limit).named(name, limit));
        // An overflow of no bytes takes one request at a time. So a request of any size gets its turn, and requests
        // that each hold half of what they need cannot wait for each other for ever.
        let unadmitted = |parent: &Arc<Pool>, name, limit| {
            Arc::new(parent.child(limit).named(name, limit).with_overflow(process.child(0)))
        };
        Self {
            producing: named(&writes, "producing", 8 * sixteenth),
            arriving_writes: unadmitted(&writes, "arriving_writes", 2 * sixteenth),
            arriving_calls: unadmitted(&process, "arriving_calls", sixteenth),
            waiting_writes: unadmitted(&writes, "waiting_writes", 4 * sixteenth),
            dead_letters: named(&process, "dead_letters", sixteenth),
            consuming: named(&process, "consuming", 5 * sixteenth),
            prefetch: prefetch(&process, 2 * sixteenth),
            writes,
            process,
        }
    }

    /// For the outbox's batches, out of what producing may use. A row too large for it gets its turn in the overflow.
    pub fn for_outbox(&self) -> Arc<Pool> {
        let limit = self.writes.limit() / 2;
        Arc::new(self.writes.child(limit).named("outbox", limit).with_overflow(self.process.child(0)))
    }

    /// For a group's records, in a pool that is an even part of `consuming` for as long as this lives.
    pub fn for_group(&self) -> Reservation {
        Arc::new(self.consuming.even_child().with_overhead(self.process.reserve(GROUP_BYTES))).reserve(0)
    }
}

/// Each fetcher takes an even child of this. A broker sends a batch whole, however little was asked for, so half of
/// the memory is an overflow for responses that do not fit their fetcher's part.
pub fn prefetch(process: &Arc<Pool>, bytes: usize) -> Arc<Pool> {
    Arc::new(process.child(bytes / 2).named("prefetch", bytes).with_overflow(process.child(bytes / 2)))
}

#[cfg(test)]
mod tests;
