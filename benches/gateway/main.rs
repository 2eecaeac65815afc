//! Loads the built binary against real Kafka, beside a floor and any running peers.
//!
//! `scripts/bench` runs it, `rows` lists the work and the targets, and `docs/performance.md` has the method.

// A benchmark that cannot go on says why by panicking.
#![allow(clippy::unwrap_used)]

mod behind;
mod consume;
mod contender;
mod data;
mod floor;
mod footprint;
mod options;
mod outbox;
mod produce;
mod read;
mod report;
mod rows;
mod sample;
mod serializer;
mod site;
#[path = "../../tests/it/support/mod.rs"]
mod support;
mod target;
mod trial;
mod trip;
mod waiting;
mod wire;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;

use options::{Options, Role};
use rows::{Row, Work};
use site::{Broker, Site};
use trial::{Bench, Line};

/// The gateway's allocator, so that the floor has it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// The load shares the machine with what it measures, so it gets one thread.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut options = Options::parse();
    match options.role.take() {
        None => return run(options).await,
        Some(Role::List) => {
            for row in rows::all() {
                println!("{:<36}{}", row.name, row.describe());
            }
        }
        Some(Role::Delay) => site::serve_delay().await,
        Some(Role::Cluster) => site::serve_cluster().await,
        Some(Role::Floor { settings }) => floor::serve(serde_json::from_str(&settings).unwrap()).await,
    }
    ExitCode::SUCCESS
}

async fn run(options: Options) -> ExitCode {
    let rows = match rows::select(&options.rows, &options.skip) {
        Ok(rows) => rows,
        Err(unknown) => {
            eprintln!("No row's name starts with {unknown:?}; `scripts/bench list` shows them.");
            return ExitCode::from(2);
        }
    };
    let bench = Bench::new(options).await;
    report::print_heading(&bench.options);
    let (mut verdicts, mut leads, mut failed, mut shared_is_warm) = (Vec::new(), Vec::new(), false, false);
    for rows in rows.chunk_by(|one, next| one.broker == next.broker) {
        let site = Site::open(&bench.options, rows[0].broker).await;
        let shared = matches!(site.broker, Broker::Near | Broker::Far);
        if !(bench.options.quick || shared && shared_is_warm) {
            produce::warm_brokers(&bench, &site).await;
            shared_is_warm |= shared;
        }
        for row in rows {
            let started = Instant::now();
            let lines = measure(&bench, row, &site).await;
            report::print_row(row, &lines, started.elapsed());
            failed |= lines.iter().any(|line| line.failure.is_some());
            verdicts.extend(row.targets.iter().map(|target| (&*row.name, target.judge(&lines))));
            leads.extend(row.lead_targets().iter().map(|target| (&*row.name, target.judge(&lines))));
        }
    }
    report::print_verdicts("Targets", &verdicts);
    report::print_verdicts("Ahead of the best peer", &leads);
    // Deletions are not awaited, and the last row's topic may be gigabytes.
    tokio::time::sleep(Duration::from_secs(1)).await;
    // A missed target is a result. Work that could not be done or verified is not.
    if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

async fn measure(bench: &Bench, row: &Row, site: &Site) -> Vec<Line> {
    match &row.work {
        Work::Produce(load) => produce::measure(bench, row, site, load).await,
        Work::Consume(load) => consume::measure(bench, row, site, load).await,
        Work::PastWaiting => waiting::measure(bench, row, site).await,
        Work::Outbox(load) => outbox::measure(bench, row, site, *load).await,
        Work::Behind => behind::measure(bench, row, site).await,
        Work::Read(records) => read::measure(bench, row, site, *records).await,
        Work::Trip => trip::measure(bench, row, site).await,
        Work::Footprint(situation) => footprint::measure(bench, row, site, *situation).await,
    }
}
