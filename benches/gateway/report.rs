//! The results, as Markdown that also reads well in a terminal.

use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use crate::options::Options;
use crate::rows::Row;
use crate::sample::mebibytes;
use crate::site::Broker;
use crate::support::{Usage, postern};
use crate::target::Verdict;
use crate::trial::Line;

/// Debug assertions do not tell, since `scripts/bench` may optimise this crate alone, which turns them off.
pub fn is_release_build() -> bool {
    !env!("CARGO_BIN_EXE_postern").ends_with("/debug/postern")
}

pub fn print_heading(options: &Options) {
    let cpus = fs::read_to_string("/proc/cpuinfo").unwrap();
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let load = fs::read_to_string("/proc/loadavg").unwrap();
    println!(
        "{} cores of {}; load average {} at the start.",
        std::thread::available_parallelism().unwrap(),
        model.map_or("an unknown processor", |(_, name)| name),
        load.split(' ').next().unwrap(),
    );
    let (runs, duration, extra) = (options.runs(), options.duration(), options.extra_runs);
    println!(
        "Medians of {runs} × {duration:?}, ± half the range, with up to {extra} more runs where a target is close."
    );
    println!("Postern is {}.", postern().get_program().display());
    if !is_release_build() {
        println!("The benchmark is not a release build, so the load and the floor cost more than usual.");
    }
    for setting in &options.settings {
        println!("Postern has `{setting}`.");
    }
    for peer in &options.peers {
        let memory = figure(mebibytes(Usage::of(peer.pid).rss_bytes));
        let place = match peer.broker {
            Broker::Far => " (far)",
            Broker::Three => " (cluster)",
            _ => "",
        };
        println!("{}{place} holds {memory} MiB at the start.", peer.who);
    }
}

pub fn print_row(row: &Row, lines: &[Line], took: Duration) {
    println!("\n### {}\n\n{} The row took {} s.\n", row.name, row.describe(), took.as_secs());
    let samples = lines.iter().flat_map(|line| &line.samples);
    let measures: BTreeSet<_> = samples.flat_map(|sample| sample.keys().copied()).collect();
    let cell = |line: &Line, measure| match (line.median(measure), line.spread(measure)) {
        (Some(median), Some(spread)) => format!("{} ±{:.0}%", figure(median), spread * 100.0),
        (median, _) => median.map(figure).unwrap_or_default(),
    };
    let heading: Vec<_> = [""].into_iter().chain(measures.iter().map(|measure| measure.name())).collect();
    let cells =
        |line: &Line| [line.name()].into_iter().chain(measures.iter().map(|&measure| cell(line, measure))).collect();
    print_table(&heading, lines.iter().map(cells));
    for line in lines {
        if let Some(failure) = &line.failure {
            println!("\n**{} failed:** {failure:.500}", line.name());
        }
    }
}

pub fn print_verdicts(title: &str, verdicts: &[(&str, Verdict)]) {
    if verdicts.is_empty() {
        return;
    }
    let word = |verdict: &Verdict| match (verdict.met, verdict.too_close.is_empty()) {
        (Some(true), true) => "met",
        (Some(true), false) => "met, within the spread",
        (Some(false), true) => "MISSED",
        (Some(false), false) => "MISSED, within the spread",
        (None, _) => "not judged",
    };
    println!("\n## {title}\n");
    let cells = verdicts.iter().map(|(row, verdict)| {
        [row, &*verdict.api.to_string(), &verdict.wanted, &verdict.measured, word(verdict)].map(String::from).into()
    });
    print_table(&["Row", "API", "Target", "Measured", ""], cells);
    let count = |met| verdicts.iter().filter(|(_, verdict)| verdict.met == met).count();
    let (met, missed, unjudged) = (count(Some(true)), count(Some(false)), count(None));
    let close = verdicts.iter().filter(|(_, verdict)| !verdict.too_close.is_empty()).count();
    println!("\n{met} met, {missed} missed, {unjudged} not judged; {close} lie within the spread.");
}

/// About three significant digits.
pub fn figure(value: f64) -> String {
    let (value, suffix) = if value >= 10_000.0 { (value / 1000.0, "k") } else { (value, "") };
    let decimals = [10.0, 100.0].iter().filter(|&&step| value < step).count();
    format!("{}{suffix}", format!("{value:.decimals$}").parse::<f64>().unwrap())
}

fn print_table(heading: &[&str], body: impl Iterator<Item = Vec<String>>) {
    let mut lines: Vec<Vec<String>> = [heading.iter().map(|&cell| cell.to_owned()).collect()].into();
    lines.extend(body);
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap();
    let widths: Vec<_> = (0..heading.len()).map(width).collect();
    lines.insert(1, widths.iter().map(|&width| "-".repeat(width)).collect());
    for line in lines {
        let cells: Vec<_> = line.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}")).collect();
        println!("| {} |", cells.join(" | "));
    }
}
