//! Bursts, in which all writers together send 20,000 records a second more than usual.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::interval;

use crate::faults::GATEWAYS;
use crate::history::Api;

const RECORDS_A_SECOND: usize = 20_000;
const LENGTH: Duration = Duration::from_secs(3);
const TICKS_A_SECOND: usize = 10;
/// A writer that a fault has held up catches up in calls of this size.
const LARGEST_CALL: usize = 1500;

/// How many records of bursts have come due from each writer.
#[derive(Clone, Default)]
pub struct Bursts(watch::Sender<usize>);

impl Bursts {
    pub async fn run(&self) {
        let share = RECORDS_A_SECOND.div_ceil(TICKS_A_SECOND * GATEWAYS * Api::ALL.len());
        let mut ticks = interval(Duration::from_secs(1) / TICKS_A_SECOND as u32);
        for _ in 0..LENGTH.as_secs() as usize * TICKS_A_SECOND {
            ticks.tick().await;
            self.0.send_modify(|due| *due += share);
        }
    }

    pub fn share(&self) -> Share {
        Share { sent: *self.0.borrow(), due: self.0.subscribe() }
    }
}

/// One writer's part of them.
pub struct Share {
    due: watch::Receiver<usize>,
    sent: usize,
}

impl Share {
    /// Waits until records are due, and returns how many to send.
    pub async fn next(&mut self) -> usize {
        let due = *self.due.wait_for(|&due| due > self.sent).await.unwrap();
        let records = (due - self.sent).min(LARGEST_CALL);
        self.sent += records;
        records
    }
}
