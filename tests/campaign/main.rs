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
mod evidence;
mod faults;
mod history;
mod outbox;
mod redrives;
mod report;
mod soak;
#[path = "../it/support/mod.rs"]
mod support;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use parking_lot::Mutex;

use checks::Run;
use evidence::Evidence;
use faults::{Brokers, FIRST_ROUND, Fault, Operator, Pods, Step};
use history::{Api, Caller, Group, History, now};
use support::{TIMEOUT, eventually_within};

fn duration() -> Duration {
    let parse = |text: String| humantime::parse_duration(&text).expect("a duration has a unit, as in 90s or 20m");
    std::env::var("POSTERN_CAMPAIGN_DURATION").map_or(Duration::ZERO, parse)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn promises_hold_through_every_fault() {
    let seed = std::env::var("POSTERN_CAMPAIGN_SEED").map_or(1, |text| text.parse().expect("a seed is a number"));
    println!("seed {seed}");
    let mut random = fastrand::Rng::with_seed(seed);
    let mut campaign = Campaign::start(&mut random).await;
    // A run that gets stuck still has a history worth judging.
    let finished = AssertUnwindSafe(campaign.run(random)).catch_unwind().await.is_ok();
    let finished = AssertUnwindSafe(campaign.wind_down()).catch_unwind().await.is_ok() && finished;
    campaign.pods.dismiss_callers().await;
    let evidence = Evidence::gather(&campaign.brokers, &campaign.pods).await;

    let (orders, scratch) =
        (std::mem::take(&mut *campaign.orders.lock()), std::mem::take(&mut *campaign.scratch.lock()));
    let run = Run::new(&orders, &scratch, &evidence);
    let verdicts = run.judge();
    report::print(&run, &verdicts);
    if !finished || verdicts.iter().any(|(_, breaches)| !breaches.is_empty()) {
        let kept = tempfile::Builder::new().prefix("postern-campaign-logs.").tempdir().unwrap().keep();
        for (number, pod) in campaign.pods.all.iter().enumerate() {
            std::fs::write(kept.join(format!("gateway-{number}.log")), pod.gateway.log()).unwrap();
        }
        panic!("the campaign with seed {seed} failed; the gateways' logs are in {}", kept.display());
    }
}

struct Campaign {
    pods: Pods,
    brokers: Brokers,
    /// A history for each topic that callers write.
    orders: Arc<Mutex<History>>,
    scratch: Arc<Mutex<History>>,
}

impl Campaign {
    async fn start(random: &mut fastrand::Rng) -> Self {
        let (brokers, orders, scratch) = (Brokers::start(random.fork()).await, Arc::default(), Arc::default());
        let pods = Pods::start(brokers.cluster.brokers(), [&orders, &scratch], random.fork()).await;
        Self { pods, brokers, orders, scratch }
    }

    async fn run(&mut self, random: fastrand::Rng) {
        self.recover().await;
        let operator = Operator::start(self.brokers.cluster.brokers(), random.clone().fork());
        let began = Instant::now();
        for (number, step) in faults::schedule(random).enumerate() {
            if number >= FIRST_ROUND && began.elapsed() >= duration() {
                break;
            }
            let faults: Vec<_> = step.0.map(Fault::Kafka).into_iter().chain(step.1.map(Fault::Pod)).collect();
            println!("{:.3} {faults:?}", jiff::Timestamp::now());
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
        self.brokers.claims.all_booked().await;
        outbox::emptied(&self.pods.postgres).await;
        self.pods.stop().await;
    }

    async fn strike(&mut self, (in_kafka, in_a_pod): Step) {
        let (began, history) = (now(), &self.orders);
        let struck = |fault| history.lock().faults.push((fault, began..now()));
        let in_kafka = async {
            if let Some(fault) = in_kafka {
                self.brokers.strike(fault).await;
                struck(Fault::Kafka(fault));
            }
        };
        let in_a_pod = async {
            if let Some(fault) = in_a_pod {
                self.pods.strike(fault).await;
                struck(Fault::Pod(fault));
            }
        };
        tokio::join!(in_kafka, in_a_pod);
    }

    /// Waits until every API works and every group has caught up, so that a later restart cannot hide a stuck one.
    async fn recover(&mut self) {
        let healed = now();
        eventually_within(TIMEOUT * 2, "every caller to recover", async || {
            self.pods.all.iter_mut().for_each(|pod| pod.measure());
            let (orders, scratch) = (self.orders.lock(), self.scratch.lock());
            let mut of_scratch = [Caller::Writer(Api::Grpc), Caller::Receiver(Group::Scratch)].into_iter();
            let silent_on_scratch = of_scratch.find(|&caller| !scratch.has_succeeded(caller, None, healed));
            let behind = Group::OF_ORDERS.into_iter().find_map(|it| Some((it, orders.first_unsettled(it, 0..healed)?)));
            let behind_on_scratch = scratch.first_unsettled(Group::Scratch, self.brokers.scratch_created..healed);
            match (orders.silent_since(healed), behind, silent_on_scratch, behind_on_scratch) {
                (None, None, None, None) => Ok(()),
                waiting => Err(format!("{waiting:?}")),
            }
        })
        .await;
        self.brokers.all_in_sync().await;
    }
}
