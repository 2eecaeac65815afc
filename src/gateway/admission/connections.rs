//! Bounds what connections and their calls hold beside records. Each connection has a pool, so that the one at fault
//! is the one that pays.
//!
//! Callers get the memory that records, groups and idempotency keys leave. As they fill it, streams are no longer
//! slowed but ended, then busy connections get no new calls but acks, and at the limit a connection is closed.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio_util::sync::DropGuard;

use super::{Answer, ResponseBuffer};
use crate::config::{Config, Limits};
use crate::error::{Error, Reason, Result};
use crate::memory::{GROUP_BYTES, Pool, Reservation, UNLIMITED};

/// A call's task and its state in the transport, with the first few kilobytes of its request.
const CALL_BYTES: usize = 8 << 10;
/// A connection's task and buffers.
const CONNECTION_BYTES: usize = 48 << 10;
/// What callers get however full the rest is.
const LEAST_BYTES: usize = 16 << 20;
/// For the ops port's calls, and again for its connections and its large answers.
const OPS_BYTES: usize = 4 << 20;

/// The connections of the data ports, or of the ops port.
pub struct Callers {
    pub responses: Arc<ResponseBuffer>,
    process: Arc<Pool>,
    calls: Arc<Pool>,
    buffers: Arc<Pool>,
    process_limit: usize,
    /// The most that calls ever get.
    pub calls_limit: usize,
    least_bytes: usize,
    open: Mutex<Vec<Weak<ConnectionMemory>>>,
    /// How many were ever opened, which serves as a clock.
    opened: AtomicUsize,
}

pub struct ConnectionMemory {
    callers: Arc<Callers>,
    pub(super) calls: Arc<Pool>,
    buffers: Mutex<Reservation>,
    /// What its buffers grow to once it has carried a large request.
    grown_bytes: usize,
    called_at: AtomicUsize,
    task: OnceLock<AbortHandle>,
    closed: AtomicBool,
    /// That of its latest call, if it is followed.
    pub(super) last_answer: Mutex<Option<Arc<Answer>>>,
}

/// A call's reservation, from its first byte until the last of its answer is written.
pub struct CallMemory {
    pub connection: Arc<ConnectionMemory>,
    head_bytes: usize,
    reservation: Mutex<Reservation>,
    /// Where it is followed, with what tells that the call has ended.
    pub(super) answer: OnceLock<(Arc<Answer>, DropGuard)>,
}

impl Callers {
    pub fn new(config: &Config, process: &Arc<Pool>) -> Arc<Self> {
        let (limits, defaults) = (&config.limits, Limits::default());
        // Long polls get half at most.
        let calls = config.memory_budget.max(limits.waiting_calls.saturating_mul(2 * CALL_BYTES)).max(LEAST_BYTES);
        // Whoever raises a limit past its default gets the memory for it.
        let connections = limits.connections.saturating_sub(defaults.connections).saturating_mul(4 * CONNECTION_BYTES);
        let groups = limits.groups.saturating_sub(defaults.groups).saturating_mul(GROUP_BYTES);
        let parts = [config.memory_budget, config.producer.idempotency_memory, calls / 2, connections, groups];
        let total = parts.into_iter().fold(0, usize::saturating_add);
        let responses = ResponseBuffer::new(process, limits.request_bytes, limits.body_timeout);
        Self::with_limits("calls", process, responses, [total, calls, (calls / 4).max(LEAST_BYTES)])
    }

    /// Anyone may call there, so it shares no memory.
    pub fn for_ops(limits: &Limits) -> Arc<Self> {
        let process = Arc::new(Pool::root());
        let responses = ResponseBuffer::new(&process, OPS_BYTES, limits.body_timeout);
        Self::with_limits("ops_calls", &process, responses, [0, OPS_BYTES, 2 * OPS_BYTES])
    }

    fn with_limits(name: &str, process: &Arc<Pool>, responses: Arc<ResponseBuffer>, limits: [usize; 3]) -> Arc<Self> {
        let ([process_limit, calls_limit, least_bytes], (open, opened)) = (limits, Default::default());
        let calls = Arc::new(process.child(UNLIMITED).named(name, calls_limit));
        let (buffers, process) = (Arc::new(process.child(UNLIMITED)), process.clone());
        Arc::new(Self { responses, process, calls, buffers, process_limit, calls_limit, least_bytes, open, opened })
    }

    pub fn open(self: &Arc<Self>, grown_bytes: usize) -> Arc<ConnectionMemory> {
        let connection = Arc::new(ConnectionMemory {
            callers: self.clone(),
            calls: Arc::new(self.calls.child(UNLIMITED)),
            buffers: Mutex::new(self.buffers.reserve(CONNECTION_BYTES)),
            grown_bytes: CONNECTION_BYTES + grown_bytes,
            called_at: self.opened.fetch_add(1, Relaxed).into(),
            task: OnceLock::new(),
            closed: false.into(),
            last_answer: Mutex::default(),
        });
        let mut open = self.open.lock();
        if open.len() == open.capacity() {
            open.retain(|connection| connection.strong_count() > 0);
        }
        open.push(Arc::downgrade(&connection));
        drop(open);
        self.enforce();
        connection
    }

    /// What connections and their calls may hold together just now.
    fn room(&self) -> usize {
        let others = self.process.used().saturating_sub(self.calls.used() + self.buffers.used());
        self.process_limit.saturating_sub(others).max(self.least_bytes)
    }

    /// What calls may hold just now. Idle connections make way for a quarter of the room.
    fn limit(&self) -> usize {
        let room = self.room();
        room.saturating_sub(self.buffers.used()).max(room / 4).min(self.calls_limit)
    }

    pub(super) fn enforce(&self) {
        let calls = self.calls.used();
        if calls > self.calls_limit || calls + self.buffers.used() > self.room() {
            self.close_some();
        }
    }

    #[cold]
    fn close_some(&self) {
        let open: Vec<_> = self.open.lock().iter().filter_map(Weak::upgrade).collect();
        // Those that were closed already are about to give their bytes back.
        let live = || open.iter().filter(|it| !it.closed.load(Relaxed) && it.task.get().is_some());
        let room = self.room();
        loop {
            let calls: usize = live().map(|it| it.calls.used()).sum();
            let buffers: usize = live().map(|it| it.buffers.lock().bytes()).sum();
            if calls <= self.calls_limit && calls + buffers <= room {
                return;
            }
            let idlest = live().filter(|it| it.calls.used() == 0).min_by_key(|it| it.called_at.load(Relaxed));
            let idlest = idlest.filter(|_| calls <= self.calls_limit && buffers > room / 2);
            // Of equals the oldest goes, so that a newcomer gets to ack.
            let Some(connection) = idlest.or_else(|| live().rev().max_by_key(|it| it.calls.used())) else { return };
            connection.closed.store(true, Relaxed);
            match connection.calls.used() {
                0 => tracing::warn!("closed an idle connection, since the memory for calls is full"),
                bytes => tracing::warn!(bytes, "closed the connection that held the most of the memory for calls"),
            }
            connection.task.get().expect("a live connection has a task").abort();
        }
    }

    pub(super) fn crowded(&self) -> Error {
        self.full("calls in progress and their unread answers", "make fewer at once")
    }

    fn full(&self, holders: &str, advice: &str) -> Error {
        let memory = format!("the memory for calls, which is {} MiB and grows with memory_budget", self.limit() >> 20);
        Error::new(Reason::Overloaded, format!("{holders} fill their part of {memory}; {advice}"))
    }
}

impl ConnectionMemory {
    /// Aborting that task closes the connection.
    pub fn served_by(&self, task: AbortHandle) {
        let _ = self.task.set(task);
    }

    /// For a call, before it is known whether it will be admitted. `head_bytes` are those of its path and headers.
    pub fn begin_call(self: &Arc<Self>, head_bytes: usize) -> Arc<CallMemory> {
        self.called_at.store(self.callers.opened.load(Relaxed), Relaxed);
        let head_bytes = CALL_BYTES + head_bytes;
        // A caller reads an answer before it uses the connection again.
        self.last_answer.lock().take();
        let reservation = self.reserve(head_bytes).into();
        Arc::new(CallMemory { connection: self.clone(), head_bytes, reservation, answer: OnceLock::new() })
    }

    /// A call that may carry acks is always admitted. Returns whether it is admitted for its acks alone.
    pub fn admit_call(&self, may_ack: impl FnOnce() -> bool) -> Result<bool> {
        let is_crowding = self.is_crowding();
        if is_crowding && !may_ack() { Err(self.callers.crowded()) } else { Ok(is_crowding) }
    }

    /// For bytes that are held already.
    pub fn reserve(&self, bytes: usize) -> Reservation {
        let reservation = self.calls.reserve(bytes);
        self.enforce();
        reservation
    }

    /// One above this size has records, which their leases bound, and it must not get its connection closed by itself.
    pub fn reserve_answer(&self, bytes: usize) -> Reservation {
        self.reserve(bytes.min(2 << 20))
    }

    /// For what a caller that is made to wait will hold meanwhile.
    pub(super) fn reserve_wait(&self, bytes: usize) -> Result<Reservation> {
        if bytes > 0 && self.callers.calls.used() + bytes > self.callers.limit() / 2 {
            return Err(self.callers.full("slowed streams and other calls", "send on fewer streams at once"));
        }
        Ok(self.reserve(bytes))
    }

    pub(super) fn has_room_for_request(&self, bytes: usize) -> bool {
        !self.is_crowding() && self.callers.calls.used() + bytes <= self.callers.limit() / 8 * 7
    }

    pub(super) fn note_large_request(&self) {
        self.buffers.lock().resize(self.grown_bytes);
    }

    /// Call it after growing a reservation in this connection.
    pub fn enforce(&self) {
        self.callers.enforce();
    }

    /// Whether memory is short, and this connection holds more than a little of it.
    fn is_crowding(&self) -> bool {
        let limit = self.callers.limit();
        self.callers.calls.used() > limit / 4 * 3 && self.calls.used() > limit / 64
    }
}

impl CallMemory {
    /// Counts that many bytes of its request, or of a stream's current one.
    pub(super) fn hold_request(&self, bytes: usize) {
        self.reservation.lock().resize(self.head_bytes + bytes);
        self.connection.enforce();
    }
}
