//! What one run yields, and the instruments that take it.

use std::collections::BTreeMap;
use std::fs;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use crate::support::Usage;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Measure {
    Rate,
    /// The rate, as a share of that without the row's handicap in the same run.
    OfUsualRate,
    Cpu,
    P50,
    P99,
    /// The longest that any group waited for its first record.
    FirstRecord,
    Memory,
    /// The share of one core.
    Load,
}

impl Measure {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rate => "records/s",
            Self::OfUsualRate => "× usual rate",
            Self::Cpu => "CPU µs/record",
            Self::P50 => "p50 ms",
            Self::P99 => "p99 ms",
            Self::FirstRecord => "first record s",
            Self::Memory => "peak MiB",
            Self::Load => "CPU %",
        }
    }

    pub fn more_is_better(self) -> bool {
        matches!(self, Self::Rate | Self::OfUsualRate)
    }
}

pub type Sample = BTreeMap<Measure, f64>;

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// Charges one process for what it uses from `start` to `stop`.
pub struct Meter {
    pid: u32,
    started: Instant,
    cpu: Duration,
    threads_cpu: Duration,
}

impl Meter {
    pub fn start(pid: u32) -> Self {
        // This restarts the kernel's record of the peak. For another user's process, the lifetime's peak stands.
        let _ = fs::write(format!("/proc/{pid}/clear_refs"), "5");
        Self { pid, cpu: Usage::of(pid).cpu, threads_cpu: threads_cpu(pid), started: Instant::now() }
    }

    pub fn stop(&self, records: usize) -> Sample {
        assert!(records > 0, "no record was handled during the run");
        let (seconds, cpu_seconds) = self.elapsed();
        Sample::from([
            (Measure::Rate, records as f64 / seconds),
            (Measure::Cpu, cpu_seconds * 1e6 / records as f64),
            (Measure::Memory, mebibytes(Usage::of(self.pid).peak_rss_bytes)),
        ])
    }

    pub fn stop_without_records(&self) -> Sample {
        let (seconds, cpu_seconds) = self.elapsed();
        let memory = mebibytes(Usage::of(self.pid).peak_rss_bytes);
        Sample::from([(Measure::Load, cpu_seconds * 100.0 / seconds), (Measure::Memory, memory)])
    }

    /// Seconds by the clock and of CPU. The threads' own counters are exact, but forget threads that have ended; the
    /// process's counter forgets nothing, but may be out by two steps of 10 ms.
    fn elapsed(&self) -> (f64, f64) {
        let seconds = self.started.elapsed().as_secs_f64();
        let at_least = (Usage::of(self.pid).cpu - self.cpu).saturating_sub(Duration::from_millis(20));
        (seconds, threads_cpu(self.pid).saturating_sub(self.threads_cpu).max(at_least).as_secs_f64())
    }
}

fn threads_cpu(pid: u32) -> Duration {
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let counters = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_nanos(counters.filter_map(|line| line.split(' ').next()?.parse::<u64>().ok()).sum())
}

pub struct Latencies(Histogram<u64>);

impl Default for Latencies {
    fn default() -> Self {
        Self(Histogram::new(3).unwrap())
    }
}

impl Latencies {
    pub fn record(&mut self, latency: Duration) {
        self.0.record(latency.as_micros() as u64).unwrap();
    }

    /// Empty if nothing was recorded.
    pub fn sample(&self) -> Sample {
        let quantiles = [(Measure::P50, 0.5), (Measure::P99, 0.99)].into_iter().filter(|_| !self.0.is_empty());
        quantiles.map(|(measure, quantile)| (measure, self.0.value_at_quantile(quantile) as f64 / 1e3)).collect()
    }
}
