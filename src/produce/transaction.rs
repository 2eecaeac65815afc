//! The protocol of one transaction. It does no I/O and is handed the time.
//!
//! A transaction that fails is ended by taking a new epoch. That aborts it as a request to abort would, and also
//! fences its requests that are still on their way, which could otherwise land in the next one.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::error::{Error, Reason};
use crate::kafka::batch::Producer;
use crate::kafka::{Backoff, TransactionFault};

/// A transaction that follows another is told to wait until that one's markers are written.
const BUSY: Backoff = Backoff { first: Duration::from_millis(1), longest: Duration::from_millis(100) };
const UNAVAILABLE: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_millis(500) };

/// This long after a commit, its markers are taken as written, since asking costs a round trip.
const MARKERS_WRITTEN_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone, Debug)]
pub enum TransactionError {
    /// Certainly not committed.
    Aborted(Error),
    Unknown(Error),
}

/// A hold on a transactional id, which lasts from one transaction to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch {
    pub producer: Producer,
    /// Writes and offsets join the transaction by themselves, and each transaction has an epoch of its own.
    pub kip_890: bool,
    /// When the commit that gave it was answered, if one did.
    committed_at: Option<Instant>,
}

impl Epoch {
    pub fn new(producer: Producer, kip_890: bool) -> Self {
        Self { producer, kip_890, committed_at: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Its success gives an epoch.
    Initialise,
    /// It is `Busy` while the last transaction's markers are being written, and changes nothing.
    AwaitMarkers,
    AddPartitions(Epoch),
    AddOffsets(Epoch),
    CommitOffsets(Epoch),
    /// Write every record. It is tried once, since the accumulator has its own retries.
    Write(Epoch),
    /// Its success gives the next transaction's epoch.
    Commit(Epoch),
}

pub enum Next {
    /// No sooner than `at`. Answer with `handle_outcome`; an attempt that lasts until `deadline` is `Unanswered`.
    Attempt { step: Step, at: Instant, deadline: Instant },
    /// With the epoch for the next transaction, if there is one.
    Done(Result<(), TransactionError>, Option<Epoch>),
}

pub struct Transaction {
    has_records: bool,
    has_offsets: bool,
    timeout: Duration,
    steps: VecDeque<Step>,
    epoch: Option<Epoch>,
    /// Set once nothing is left but to take a new epoch.
    result: Option<Result<(), TransactionError>>,
    /// Some request got no answer, and may still arrive.
    has_strays: bool,
    /// A request to commit has reached the coordinator, or may have.
    may_commit: bool,
    failures: u32,
    retry_at: Instant,
    deadline: Instant,
}

impl Transaction {
    /// With neither records nor offsets, it only makes sure of an epoch.
    pub fn new(epoch: Option<Epoch>, has_records: bool, has_offsets: bool, timeout: Duration, now: Instant) -> Self {
        let mut transaction = Self {
            has_records,
            has_offsets,
            timeout,
            steps: [Step::Initialise].into(),
            epoch,
            result: None,
            has_strays: false,
            may_commit: false,
            failures: 0,
            retry_at: now,
            deadline: now + timeout,
        };
        if let Some(epoch) = epoch {
            transaction.begin(epoch, now);
        }
        transaction
    }

    fn begin(&mut self, epoch: Epoch, now: Instant) {
        // Under KIP-890, a leader holds a write that meets the last transaction's markers for 20 ms, by default, before
        // it tries again. Any other first step is told at once.
        let writes_first = epoch.kip_890 && self.has_records && !self.has_offsets;
        let follows_closely = epoch.committed_at.is_some_and(|at| now < at + MARKERS_WRITTEN_AFTER);
        // The offsets go first: a rebalance refuses them, and then no record was written in vain.
        let steps = [
            (Step::AwaitMarkers, writes_first && follows_closely),
            (Step::AddOffsets(epoch), self.has_offsets && !epoch.kip_890),
            (Step::CommitOffsets(epoch), self.has_offsets),
            (Step::AddPartitions(epoch), self.has_records && !epoch.kip_890),
            (Step::Write(epoch), self.has_records),
            (Step::Commit(epoch), self.has_records || self.has_offsets),
        ];
        self.steps = steps.into_iter().filter_map(|(step, needed)| needed.then_some(step)).collect();
    }

    pub fn poll(&self) -> Next {
        match self.steps.front() {
            Some(&step) => Next::Attempt { step, at: self.retry_at, deadline: self.deadline },
            None => Next::Done(self.result.clone().unwrap_or(Ok(())), self.epoch),
        }
    }

    pub fn handle_outcome(&mut self, outcome: Result<Option<Epoch>, TransactionFault>, now: Instant) {
        let Some(step) = self.steps.pop_front() else { return };
        match outcome {
            Ok(epoch) => self.advance(step, epoch, now),
            // It only saves time, so a coordinator that will not say holds up nothing.
            Err(fault)
                if step == Step::AwaitMarkers && !matches!(fault, TransactionFault::Busy(_)) && now < self.deadline =>
            {
                self.advance(step, None, now);
            }
            Err(fault) => self.retry(step, fault, now),
        }
    }

    fn advance(&mut self, done: Step, epoch: Option<Epoch>, now: Instant) {
        let committed_at = matches!(done, Step::Commit(_)).then_some(now);
        let epoch = epoch.map(|epoch| Epoch { committed_at, ..epoch });
        (self.failures, self.retry_at, self.epoch) = (0, now, epoch.or(self.epoch));
        match (done, epoch) {
            (Step::Initialise, Some(epoch)) if self.result.is_none() => {
                self.deadline = now + self.timeout;
                self.begin(epoch, now);
            }
            // Before KIP-890 the next transaction has the same epoch, and a stray request would pass for its own.
            (Step::Commit(epoch), _) if self.has_strays && !epoch.kip_890 => self.end(Ok(()), now),
            _ => {}
        }
        // A commit is worth waiting for, however late it began: the alternative is not to know.
        if matches!(self.steps.front(), Some(Step::Commit(_))) {
            self.deadline = now + self.timeout;
        }
    }

    fn retry(&mut self, step: Step, fault: TransactionFault, now: Instant) {
        self.has_strays |= matches!(fault, TransactionFault::Unanswered(_)) && step != Step::Initialise;
        // A coordinator checks a commit again after it has stored the decision, so not even a refusal proves anything.
        self.may_commit |= matches!(step, Step::Commit(_)) && !matches!(fault, TransactionFault::Unavailable(_));
        let (backoff, error) = match fault {
            TransactionFault::Busy(error) => (Some(BUSY), error),
            TransactionFault::Unavailable(error) | TransactionFault::Unanswered(error) => (Some(UNAVAILABLE), error),
            TransactionFault::Refused(error) => (None, error),
        };
        self.failures += 1;
        let backoff = backoff.filter(|_| !matches!(step, Step::Write(_)));
        // The markers usually take a millisecond or two, so the first pauses stay that short.
        match backoff.map(|it| now + it.after(self.failures.div_ceil(3))) {
            Some(at) if at < self.deadline => {
                self.retry_at = at;
                self.steps.push_front(step);
            }
            _ if step == Step::Initialise => drop(self.result.get_or_insert(Err(TransactionError::Aborted(error)))),
            _ => {
                let late = |error| Error::new(Reason::Timeout, format!("transactions.timeout has passed: {error}"));
                let error = if backoff.is_some() { late(error) } else { error };
                self.end(
                    Err(if self.may_commit { TransactionError::Unknown } else { TransactionError::Aborted }(error)),
                    now,
                );
            }
        }
    }

    /// The new epoch is taken now, since an open transaction holds up every reader of its partitions.
    fn end(&mut self, result: Result<(), TransactionError>, now: Instant) {
        (self.result, self.epoch, self.steps) = (Some(result), None, [Step::Initialise].into());
        (self.failures, self.retry_at, self.deadline) = (0, now, now + self.timeout);
    }
}
