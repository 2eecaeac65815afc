//! Loads the built binary against real Kafka, beside bare librdkafka, a floor built on it, and any running peers.
//!
//! `scripts/bench` runs it, `rows` lists the work and the targets, and `docs/performance.md` has the method.

// A benchmark that cannot go on says why by panicking.
#![allow(clippy::unwrap_used)]

mod bare;
mod consume;
mod contender;
mod data;
mod floor;
mod footprint;
mod options;
mod outbox;
mod produce;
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

use clap::Parser;

use options::{Options, Role};
use rows::{Row, Work};
use site::Site;
use trial::{Bench, Line};

/// The gateway's allocator, so that the floor and bare librdkafka have it too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

// The load shares the machine with what it measures, so it gets one thread.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let mut options = Options::parse();
    match options.role.take() {
        None => return run(options).await,
        Some(Role::List) => rows::all().iter().for_each(|row| println!("{:<33}{}", row.name, row.describe())),
        Some(Role::Delay) => site::serve_delay().await,
        Some(Role::Floor { settings }) => floor::serve(serde_json::from_str(&settings).unwrap()).await,
        Some(Role::Bare { job }) => bare::work(&serde_json::from_str(&job).unwrap()),
    }
    ExitCode::SUCCESS
}

async fn run(options: Options) -> ExitCode {
    let rows = match rows::select(&options.rows) {
        Ok(rows) => rows,
        Err(unknown) => {
            eprintln!("No row's name starts with {unknown:?}; `scripts/bench list` shows them.");
            return ExitCode::from(2);
        }
    };
    let bench = Bench::new(options).await;
    report::print_heading(&bench.options);
    if !bench.options.quick {
        measure(&bench, &rows::broker_warm_up()).await;
    }
    let (mut verdicts, mut leads, mut failed) = (Vec::new(), Vec::new(), false);
    for row in &rows {
        let lines = measure(&bench, row).await;
        report::print_row(row, &lines);
        failed |= lines.iter().any(|line| line.failure.is_some());
        verdicts.extend(row.targets.iter().map(|target| (row.name, target.judge(&lines))));
        leads.extend(row.lead_targets().iter().map(|target| (row.name, target.judge(&lines))));
    }
    report::print_verdicts("Targets", &verdicts);
    report::print_verdicts("Ahead of the best peer", &leads);
    // Deletions are not awaited, and the last row's topic may be gigabytes.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    // A missed target is a result. Work that could not be done or verified is not.
    if failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

async fn measure(bench: &Bench, row: &Row) -> Vec<Line> {
    let site = Site::open(row.broker).await;
    match &row.work {
        Work::Produce(load) => produce::measure(bench, row, &site, load).await,
        Work::Consume(load) => consume::measure(bench, row, &site, load).await,
        Work::PastWaiting => waiting::measure(bench, row, &site).await,
        Work::Outbox(load) => outbox::measure(bench, row, &site, *load).await,
        Work::Trip => trip::measure(bench, row, &site).await,
        Work::Footprint(situation) => footprint::measure(bench, row, &site, *situation).await,
    }
}
