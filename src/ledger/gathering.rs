//! How long a transaction waits for the callers of the last one.
//!
//! A transaction costs about the same however many calls share it. Callers that repeat would otherwise split into two
//! sets, each of which waits out the other's transaction before its own.

use std::time::Duration;

use super::Time;

/// Bounds the wait after a transaction that was slow.
const LONGEST_WAIT: Duration = Duration::from_millis(50);

/// While waiting is in vain, it is tried once in two to the power of this many transactions.
const MOST_DOUBT: u32 = 6;

#[derive(Default)]
pub(super) struct Gathering {
    awaited: Option<Awaited>,
    doubt: u32,
    /// How many more transactions begin without a wait.
    unawaited: u32,
}

struct Awaited {
    /// Those that were queued when the last transaction ended, and as many as it answered.
    calls: usize,
    /// With fewer, the callers were not ones that repeat at once.
    enough: usize,
    /// What the last transaction took, which is what a call loses by missing the next.
    wait: Duration,
    since: Time,
}

impl Gathering {
    pub fn handle_committed(&mut self, answered: usize, queued: usize, took: Duration, now: Time) {
        if let Some(fewer) = self.unawaited.checked_sub(1) {
            self.unawaited = fewer;
            return;
        }
        let calls = queued + answered;
        self.awaited = Some(Awaited { calls, enough: calls - answered / 4, wait: took.min(LONGEST_WAIT), since: now });
    }

    /// When a transaction begins for that many calls, of which the first came at `first_at`.
    pub fn due(&self, queued: usize, first_at: Time) -> Time {
        let awaited = self.awaited.as_ref().filter(|awaited| queued < awaited.calls);
        awaited.map_or(Time::ZERO, |awaited| awaited.since.max(first_at) + awaited.wait)
    }

    pub fn handle_begun(&mut self, queued: usize) {
        match self.awaited.take() {
            Some(awaited) if queued < awaited.enough => {
                self.doubt = MOST_DOUBT.min(self.doubt + 2);
                self.unawaited = 1 << self.doubt;
            }
            // A lone call is never waited for, and so shows nothing.
            Some(awaited) if awaited.calls > 1 => self.doubt = self.doubt.saturating_sub(1),
            _ => {}
        }
    }
}
