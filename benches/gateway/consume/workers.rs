//! The application's side of one consuming run.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::receiver::Receiver;
use super::stage::{Stage, Timetable};
use super::{Load, Tally};
use crate::contender::{Api, Entrant, Who};
use crate::data::{self, Content, Shape};
use crate::sample::{Latencies, Sample};
use crate::wire::{Connection, Endpoint};

/// What the workers of one run share, whether they pull or are pushed to.
pub struct Shift {
    load: Load,
    shape: Shape,
    base64: bool,
    timetable: Option<Timetable>,
    tally: Mutex<Tally>,
    /// Of transactions, or from when each record was due.
    latencies: Mutex<Latencies>,
    complete: Notify,
}

impl Shift {
    pub fn new(pid: u32, entrant: Entrant<'_>, shape: Shape, load: &Load, stage: &Stage) -> Arc<Self> {
        Arc::new(Self {
            load: *load,
            shape,
            base64: entrant.who == Who::Dapr || (shape.content == Content::Binary && entrant.api == Api::Rest),
            timetable: stage.timetable,
            tally: Mutex::new(Tally::new(pid, shape.keys, load.groups, stage.records)),
            latencies: Mutex::default(),
            complete: Notify::new(),
        })
    }

    /// Does a worker's job on one batch, and returns how many records it held.
    pub async fn handle(&self, group: usize, batch: &[u8]) -> usize {
        if let Some(timetable) = &self.timetable {
            let (now, mut latencies) = (SystemTime::UNIX_EPOCH.elapsed().unwrap(), self.latencies.lock());
            for number in data::numbers(batch, self.base64) {
                match now.checked_sub(Duration::from_millis(timetable.due_ms(number) as u64)) {
                    Some(late) => latencies.record(late),
                    None => self.tally.lock().count_early(),
                }
            }
        }
        if self.load.handler > Duration::ZERO {
            tokio::time::sleep(self.load.handler).await;
        }
        let mut tally = self.tally.lock();
        let records = tally.count(group, batch, self.base64);
        if tally.is_complete() {
            self.complete.notify_one();
        }
        records
    }

    pub async fn completed(&self) {
        self.complete.notified().await;
    }

    /// The figures of a run that must have been right so far.
    pub fn sample(&self) -> Sample {
        let mut sample = self.tally.lock().sample();
        sample.extend(self.latencies.lock().sample());
        sample
    }

    /// Workers that ask for records, until they are dropped. With an `output`, they write to it in transactions.
    pub async fn pull(&self, endpoint: &Endpoint, api: Api, stage: &Stage, output: Option<&str>) {
        let Stage { topic, groups, .. } = stage;
        let worker = async |(index, connection): (usize, Connection)| {
            let group = index % groups.len();
            let mut receiver = Receiver::open(connection, api, &groups[group], topic, self.load.batch).await;
            loop {
                let records = self.handle(group, &receiver.next().await).await;
                if let Some(output) = output {
                    let started = Instant::now();
                    receiver.transact(output, &self.shape, records).await;
                    self.latencies.lock().record(started.elapsed());
                }
            }
        };
        let connections = Connection::open_many(endpoint, api, self.load.workers * groups.len()).await;
        let workers: FuturesUnordered<_> = connections.into_iter().enumerate().map(worker).collect();
        workers.count().await;
    }
}
