//! Consuming rows. A backlog is written once; each run is a new group that reads its last part to the end, so that a
//! slow contender and a fast one both finish in about the same time, and every run ends fully committed.

mod dapr;
mod handler;
pub mod instance;
mod receiver;
mod stage;
mod tally;
mod workers;

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

pub use dapr::DaprApp;
use futures_util::future::LocalBoxFuture;
pub use receiver::Receiver;
pub use tally::Tally;

use crate::contender::{Api, Entrant, Server, Who};
use crate::rows::Row;
use crate::sample::{Measure, Sample};
use crate::site::Site;
use crate::support::{Client, now_ms, proto, until};
use crate::trial::{Bench, Line, Trial};
use handler::{Handler, Mode};
use stage::{Backlog, FILTER_PASSES_ONE_IN, Stage, Timetable};
use workers::Shift;

#[derive(Clone, Copy, PartialEq)]
pub enum Feature {
    None,
    Filter,
    /// Each record is due this long after the one before.
    Delay {
        interval: Duration,
    },
    /// The records are dead letters, and the run redrives them all.
    Redrive,
}

#[derive(Clone, Copy)]
pub struct Load {
    pub groups: usize,
    /// In each group.
    pub workers: usize,
    /// The most records that a worker takes at once.
    pub batch: usize,
    /// How long a worker needs for a batch.
    pub handler: Duration,
    /// Each batch is acked in a transaction that writes as many records.
    pub transact: bool,
    pub feature: Feature,
    pub backlog: usize,
}

impl Load {
    pub const fn batches(batch: usize, backlog: usize) -> Self {
        Self { groups: 1, workers: 1, batch, handler: Duration::ZERO, transact: false, feature: Feature::None, backlog }
    }

    pub const fn singles(workers: usize, backlog: usize) -> Self {
        Self { workers, ..Self::batches(1, backlog) }
    }
}

impl fmt::Display for Load {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let work = if self.transact { "Receive, then write and ack in a transaction" } else { "Consume and ack" };
        write!(formatter, "{work}, workers × records a batch: {} × {}", self.workers, self.batch)?;
        if self.groups > 1 {
            write!(formatter, " in each of {} groups", self.groups)?;
        }
        if !self.handler.is_zero() {
            write!(formatter, ", each taking {:?}", self.handler)?;
        }
        let count = self.backlog;
        match self.feature {
            Feature::None => Ok(()),
            Feature::Filter => {
                write!(formatter, ". A filter passes one record in {FILTER_PASSES_ONE_IN}, and only those count")
            }
            Feature::Delay { interval } => {
                write!(formatter, ". {count} records come due {interval:?} apart, and latency is how late they are")
            }
            Feature::Redrive => write!(formatter, ". {count} dead letters are redriven, and latency is from that call"),
        }
    }
}

pub async fn measure(bench: &Bench, row: &Row, site: &Site, load: &Load) -> Vec<Line> {
    let mut entrants = row.entrants();
    entrants.extend(bench.peers(row).filter_map(|peer| match peer.who {
        // It cannot share a partition among workers.
        Who::Strimzi if load.workers == 1 => Some(Entrant::peer(peer, Api::Compat)),
        Who::Dapr if peer.app.is_some() => Some(Entrant::peer(peer, Api::Push)),
        _ => None,
    }));
    let backlog = Backlog::write(site, row, load, bench.options.full_or_quick(load.backlog, load.backlog / 4)).await;
    let setting = Setting { bench, row, site, load, backlog };
    bench.compare(row, entrants, async |entrant| Consuming { setting: &setting, entrant, rate: None, rest: None }).await
}

struct Setting<'a> {
    bench: &'a Bench,
    row: &'a Row,
    site: &'a Site,
    load: &'a Load,
    backlog: Backlog,
}

impl<'a> Setting<'a> {
    /// The figures, and the rest of the run: the wait for its commits, and the checks that need them.
    async fn run(&'a self, entrant: Entrant<'a>, wanted: usize) -> (Sample, LocalBoxFuture<'a, ()>) {
        let Self { bench, row, site, load, .. } = self;
        let (handler, mut stage) = match (entrant.who, &bench.dapr_app) {
            (Who::Dapr, Some(app)) => app.stage(row.shape, load, wanted).await,
            _ => (Rc::new(Handler::listen("127.0.0.1:0").await), self.backlog.stage(wanted).await),
        };
        let server = match entrant.peer {
            Some(peer) => Server::Peer(peer),
            None => site.start(&bench.options, row, entrant.variant, &self.table(entrant.api, &stage, &handler)).await,
        };
        let output = if load.transact { Some(Rc::new(site.kafka.topic(row.shape.partitions).await)) } else { None };
        let redriver = server.client().filter(|_| load.feature == Feature::Redrive);
        if redriver.is_some() {
            stage.timetable = Some(Timetable { first_ms: now_ms(), interval: Duration::ZERO });
        }
        let (shift, stage) = (Shift::new(server.pid(), entrant, row.shape, load, &stage), Rc::new(stage));
        handler.set(Mode::Handle(shift.clone()));

        let mut work = Box::pin({
            let (shift, stage, output, api) = (shift.clone(), stage.clone(), output.clone(), entrant.api);
            let endpoint = server.endpoint(api);
            async move {
                let consuming = async {
                    match api.push_format() {
                        Some(_) => std::future::pending().await,
                        None => shift.pull(&endpoint, api, &stage, output.as_ref().map(|topic| topic.name())).await,
                    }
                };
                tokio::join!(consuming, redrive(redriver, api, &stage.groups[0]))
            }
        });
        tokio::select! { () = shift.completed() => {}, _ = &mut work => unreachable!("workers never stop") }
        let sample = shift.sample();
        let rest = async move {
            tokio::select! { () = stage.committed() => {}, _ = work => unreachable!("workers never stop") }
            // A record may have come again meanwhile.
            shift.sample();
            if let Some(output) = output {
                assert_eq!(
                    output.read_at_least(stage.records).await.len(),
                    stage.records,
                    "a transaction was repeated"
                );
            }
            if entrant.who == Who::Strimzi {
                instance::delete(&server.endpoint(entrant.api), &stage.groups[0]).await;
            }
            drop((server, handler));
            if load.feature != Feature::None {
                drop(site.kafka.adopt(&format!("__postern.{}", stage.groups[0])));
            }
        };
        (sample, Box::pin(rest))
    }

    /// The group's settings, if it needs any.
    fn table(&self, api: Api, stage: &Stage, handler: &Handler) -> String {
        let (Load { workers, batch, .. }, address) = (self.load, &handler.address);
        let push = api.push_format().map(|format| {
            let sizes = format!("concurrency = {workers}, max_records = {batch}");
            format!("push = {{ url = 'http://{address}/', {sizes}, format = '{format}' }}")
        });
        if push.is_none() && stage.settings.is_empty() {
            return String::new();
        }
        let Stage { groups, topic, settings, .. } = stage;
        format!("[groups.{}]\ntopics = ['{topic}']\n{settings}\n{}", groups[0], push.unwrap_or_default())
    }
}

/// Does nothing without a client. A call that meets the group while it is joining may fail, and is repeated.
async fn redrive(client: Option<Client>, api: Api, group: &str) {
    let Some(client) = client else { return };
    until("the redrive", || async {
        if api.is_grpc() {
            let request = proto::RedriveRequest { group: group.to_owned(), ..Default::default() };
            return client.consumer().redrive(request).await.map(drop).map_err(|status| status.to_string());
        }
        let response = client.post(&format!("/v1/groups/{group}/redrive"), "{}").await;
        if response.status == 200 { Ok(()) } else { Err(response.text()) }
    })
    .await
}

struct Consuming<'a> {
    setting: &'a Setting<'a>,
    entrant: Entrant<'a>,
    /// Of the last run, to size the next.
    rate: Option<f64>,
    /// Of the last run. Its commit comes by a timer, so the others take their turns meanwhile.
    rest: Option<LocalBoxFuture<'a, ()>>,
}

impl Trial for Consuming<'_> {
    fn needs_unmeasured_run(&self) -> bool {
        self.setting.load.feature == Feature::None
    }

    async fn run(&mut self, duration: Duration) -> Sample {
        self.verify().await;
        let (load, backlog) = (self.setting.load, self.setting.backlog.records);
        let for_duration = |rate| rate * duration.as_secs_f64() / tally::MEASURED_SHARE / load.groups as f64;
        let wanted = self.rate.map_or(0, |rate| for_duration(rate) as usize);
        let at_least = (backlog / 200).max(load.batch * 20).max(100);
        let (sample, rest) = self.setting.run(self.entrant, wanted.max(at_least).min(backlog)).await;
        (self.rate, self.rest) = (Some(sample[&Measure::Rate]), Some(rest));
        // So many groups take CPU from the next contender even while they are idle.
        if load.groups > 10 {
            self.verify().await;
        }
        sample
    }

    async fn verify(&mut self) {
        if let Some(rest) = self.rest.take() {
            rest.await;
        }
    }
}
