//! The method, the same for every row: prepare, warm up, take turns, verify.

use std::cell::RefCell;
use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use crate::consume::DaprApp;
use crate::contender::{Api, Entrant, Peer, Variant, Who};
use crate::options::Options;
use crate::rows::{Row, Work};
use crate::sample::{Measure, Sample};
use crate::support::TIMEOUT;

const JVM_WARM_UP: Duration = Duration::from_secs(40);
const JVM_PLATEAU: Duration = Duration::from_secs(6);

/// One entrant's part in one row. Any of it may panic, which fails that entrant alone.
pub trait Trial {
    /// Not if a run is of a fixed size, and leaves nothing warmer for the next.
    fn needs_unmeasured_run(&self) -> bool {
        true
    }

    async fn run(&mut self, duration: Duration) -> Sample;

    /// Checks, after the last run, what the runs could not.
    async fn verify(&mut self) {}
}

/// One entrant's results on one row.
pub struct Line {
    pub who: Who,
    pub api: Api,
    pub variant: Variant,
    pub samples: Vec<Sample>,
    pub failure: Option<String>,
}

impl Line {
    pub fn new(Entrant { who, api, variant, .. }: Entrant<'_>) -> Self {
        Self { who, api, variant, samples: Vec::new(), failure: None }
    }

    pub fn name(&self) -> String {
        let name = format!("{} {}", self.who, self.api);
        match self.variant {
            Variant::Plain => name.trim_end().to_owned(),
            Variant::Keyed => format!("{name}, keyed"),
            Variant::Threads(count) => format!("{name}, threads = {count}"),
        }
    }

    pub fn median(&self, measure: Measure) -> Option<f64> {
        let values = self.sorted(measure);
        Some((values.get(values.len() / 2)? + values[(values.len() - 1) / 2]) / 2.0)
    }

    /// Half the range of the runs, as a share of their median.
    pub fn spread(&self, measure: Measure) -> Option<f64> {
        match self.sorted(measure)[..] {
            [least, .., most] => Some((most - least) / 2.0 / self.median(measure)?),
            _ => None,
        }
    }

    /// The least and the most that the median is likely to be: the range of the runs, less one run at each end for
    /// every four beyond the first.
    pub fn bounds(&self, measure: Measure) -> Option<(f64, f64)> {
        let values = self.sorted(measure);
        let last = values.len().checked_sub(1)?;
        Some((values[last / 4], values[last - last / 4]))
    }

    /// Work that failed has no figures.
    fn sorted(&self, measure: Measure) -> Vec<f64> {
        let samples = self.samples.iter().filter(|_| self.failure.is_none());
        let mut values: Vec<_> = samples.filter_map(|sample| sample.get(&measure).copied()).collect();
        values.sort_by(f64::total_cmp);
        values
    }

    /// Does one step unless an earlier one failed, and keeps the cause if this one does.
    pub async fn attempt<T>(&mut self, limit: Duration, step: impl Future<Output = T>) -> Option<T> {
        if self.failure.is_some() {
            return None;
        }
        self.failure = Some(match tokio::time::timeout(limit, AssertUnwindSafe(step).catch_unwind()).await {
            Ok(Ok(value)) => return Some(value),
            Ok(Err(panic)) => match panic.downcast::<String>() {
                Ok(message) => *message,
                Err(panic) => panic.downcast_ref::<&str>().copied().unwrap_or_default().to_owned(),
            },
            Err(_) => format!("not finished after {limit:?}"),
        });
        None
    }
}

/// What lasts from row to row.
pub struct Bench {
    pub options: Options,
    pub dapr_app: Option<DaprApp>,
    /// Each JVM that has been warmed, with the kind of work.
    warmed: RefCell<HashSet<(u32, Discriminant<Work>)>>,
}

impl Bench {
    pub async fn new(options: Options) -> Self {
        let dapr_app = match options.peers.iter().find_map(|peer| peer.app.as_ref()) {
            Some(address) => Some(DaprApp::listen(address).await),
            None => None,
        };
        Self { options, dapr_app, warmed: RefCell::default() }
    }

    /// The peers that are on this row's broker.
    pub fn peers(&self, row: &Row) -> impl Iterator<Item = &Peer> {
        self.options.peers.iter().filter(|peer| row.with_peers && peer.broker == row.broker)
    }

    pub async fn compare<'a, T: Trial>(
        &self,
        row: &Row,
        entrants: Vec<Entrant<'a>>,
        prepare: impl AsyncFn(Entrant<'a>) -> T,
    ) -> Vec<Line> {
        let duration = self.options.duration();
        let limit = TIMEOUT + duration * 4;
        let (mut trials, mut lines) = (Vec::new(), Vec::new());
        for entrant in entrants {
            let mut line = Line::new(entrant);
            let warmed = line.attempt(limit + JVM_WARM_UP, async {
                let mut trial = prepare(entrant).await;
                if trial.needs_unmeasured_run() {
                    trial.run(duration / 3).await;
                }
                if self.is_cold_jvm(row, entrant) {
                    warm_up(&mut trial).await;
                }
                trial
            });
            trials.push(warmed.await);
            lines.push(line);
        }
        let (count, runs) = (lines.len(), self.options.runs());
        for round in 0..runs + self.options.extra_runs {
            let undecided: Vec<_> = row.targets.iter().flat_map(|target| target.judge(&lines).too_close).collect();
            // Each round starts one entrant later, so that nobody always follows the same neighbour's leftovers.
            for turn in (round..round + count).map(|turn| turn % count) {
                if let Some(trial) = &mut trials[turn]
                    && (round < runs || undecided.contains(&turn))
                {
                    let sample = lines[turn].attempt(limit, trial.run(duration)).await;
                    lines[turn].samples.extend(sample);
                }
            }
        }
        for (trial, line) in trials.iter_mut().zip(&mut lines) {
            if let Some(trial) = trial {
                line.attempt(limit, trial.verify()).await;
            }
        }
        lines
    }

    /// True once for each JVM and kind of work.
    fn is_cold_jvm(&self, row: &Row, entrant: Entrant<'_>) -> bool {
        let jvm = entrant.peer.filter(|peer| peer.who == Who::Strimzi && !self.options.quick);
        jvm.is_some_and(|peer| self.warmed.borrow_mut().insert((peer.pid, discriminant(&row.work))))
    }
}

/// Works a JVM until its compiler has stopped making it faster.
async fn warm_up(trial: &mut impl Trial) {
    let (started, mut improved, mut best) = (Instant::now(), Instant::now(), 0.0);
    while improved.elapsed() < JVM_PLATEAU && started.elapsed() < JVM_WARM_UP {
        let rate = trial.run(Duration::from_secs(2)).await[&Measure::Rate];
        if rate > best * 1.05 {
            (improved, best) = (Instant::now(), rate);
        }
    }
}
