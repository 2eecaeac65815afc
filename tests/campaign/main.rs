//! The fault campaign: callers on every API of three gateways keep a history while seeded faults strike, and checkers
//! then hold it against the promises. With it is the soak. `scripts/campaign` runs either for a given time; without
//! one they are as short as they can be.
//!
//! It is a test binary of its own so that its three brokers do not run beside the other tests.

// Helpers outside `#[test]` functions may unwrap too.
#![allow(clippy::unwrap_used)]

mod callers;
mod checks;
mod content;
mod errands;
mod events;
mod evidence;
mod faults;
mod history;
mod mode;
mod outbox;
mod recovery;
mod redrives;
mod report;
mod soak;
#[path = "../it/support/mod.rs"]
mod support;

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::join_all;

use checks::Run;
use errands::Errand;
use evidence::Evidence;
use faults::{Brokers, FIRST_ROUND, Fault, Operator, Pods, Records, Shared, Step};
use history::{Group, Time, now};
use mode::{Mode, mode};

fn duration() -> Duration {
    let parse = |text: String| humantime::parse_duration(&text).expect("a duration has a unit, as in 90s or 20m");
    std::env::var("POSTERN_CAMPAIGN_DURATION").map_or(Duration::ZERO, parse)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn promises_hold_through_every_fault() {
    let seed: u64 = std::env::var("POSTERN_CAMPAIGN_SEED").map_or(1, |text| text.parse().expect("a seed is a number"));
    // Kafka's default, or that of Event Hubs.
    let metadata_limit = if seed.is_multiple_of(2) { 4096 } else { 1024 };
    println!("seed {seed}, mode {:?}, commit metadata up to {metadata_limit} bytes", mode());
    let mut random = fastrand::Rng::with_seed(seed);
    let mut campaign = Campaign::start(metadata_limit, &mut random).await;
    // A run that gets stuck still has a history worth judging.
    let finished = AssertUnwindSafe(campaign.run(random)).catch_unwind().await.is_ok();
    let finished = AssertUnwindSafe(campaign.wind_down()).catch_unwind().await.is_ok() && finished;
    campaign.pods.dismiss_callers().await;
    let Campaign { pods, brokers, shared, errands, .. } = campaign;
    let evidence = Evidence::gather(&brokers, &pods, &shared, errands).await;

    let (orders, scratch) = (std::mem::take(&mut *shared.orders.lock()), std::mem::take(&mut *shared.scratch.lock()));
    let run = Run::new(&orders, &scratch, &evidence);
    let verdicts = run.judge();
    println!("requests held       {:?}", pods.requests.held.lock());
    report::print(&run, &verdicts);
    if !finished || verdicts.iter().any(|(_, breaches)| !breaches.is_empty()) {
        let kept = tempfile::Builder::new().prefix("postern-campaign-logs.").tempdir().unwrap().keep();
        for (number, pod) in pods.all.iter().enumerate() {
            std::fs::write(kept.join(format!("gateway-{number}.log")), pod.gateway.log()).unwrap();
        }
        panic!("the campaign with seed {seed} failed; the gateways' logs are in {}", kept.display());
    }
}

struct Campaign {
    pods: Pods,
    brokers: Brokers,
    records: Records,
    shared: Shared,
    errands: Vec<Errand>,
    last_healed: Time,
    random: fastrand::Rng,
}

impl Campaign {
    async fn start(metadata_limit: usize, random: &mut fastrand::Rng) -> Self {
        let (brokers, shared) = (Brokers::start(metadata_limit, random.fork()).await, Shared::default());
        let pods = Pods::start(brokers.cluster.brokers(), &shared, random.fork()).await;
        let (seats, proxies) = pods.all.iter().map(|pod| (pod.orders.clone(), pod.to_kafka.clone())).unzip();
        let records = Records { events: brokers.events.clone(), seats, proxies, metadata_limit, random: random.fork() };
        Self { pods, brokers, records, shared, errands: Vec::new(), last_healed: 0, random: random.fork() }
    }

    async fn run(&mut self, random: fastrand::Rng) {
        self.recover().await;
        let operator = Operator::start(self.brokers.cluster.brokers(), random.clone().fork());
        let began = Instant::now();
        for (number, step) in faults::schedule(random).enumerate() {
            if number >= FIRST_ROUND && began.elapsed() >= duration() {
                break;
            }
            println!("{:.3} {:?}", jiff::Timestamp::now(), step.faults());
            self.strike(step).await;
            self.recover().await;
        }
        println!("under faults for    {} s", began.elapsed().as_secs());
        operator.stop().await;
        self.recover().await;
    }

    async fn wind_down(&mut self) {
        self.pods.stop_writing().await;
        for group in Group::OF_ORDERS {
            self.brokers.orders.fully_committed(&group.name()).await;
        }
        self.brokers.events.fully_committed(events::GROUP).await;
        self.brokers.claims.all_booked().await;
        outbox::emptied(&self.pods.postgres).await;
        self.pods.stop().await;
    }

    /// Returns once the faults are over, and so is the work that began with them.
    async fn strike(&mut self, step: Step) {
        let Self { pods, brokers, records, shared, random, .. } = self;
        let (seats, archive) = (records.seats.clone(), brokers.archive.clone());
        if mode() == Mode::Defaults {
            let bursts = shared.bursts.clone();
            tokio::spawn(async move { bursts.run().await });
            tokio::time::sleep(Duration::from_millis(random.u64(..2500))).await;
        }
        let began = now();
        let struck = |fault| shared.orders.lock().faults.push((fault, began..now()));
        let in_kafka = async {
            if let Some(fault) = step.kafka {
                brokers.strike(fault).await;
                struck(Fault::Kafka(fault));
            }
        };
        let in_a_pod = async {
            if let Some(fault) = step.pod {
                pods.strike(fault).await;
                struck(Fault::Pod(fault));
            }
        };
        let in_records = async {
            if let Some(fault) = step.record {
                records.strike(fault).await;
                struck(Fault::Record(fault));
            }
        };
        let slow_group = random.choice([Group::Rest, Group::Grpc, Group::Stream]).unwrap();
        let slow_work = join_all(seats.iter().map(|seat| callers::work_slowly(seat, slow_group)));
        let errands = join_all(seats.iter().map(|seat| archive.run_errands(seat, random.fork())));
        let (errands, ..) = tokio::join!(errands, slow_work, in_kafka, in_a_pod, in_records);
        self.errands.extend(errands.into_iter().flatten());
    }
}
