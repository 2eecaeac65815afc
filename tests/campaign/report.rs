//! A run's figures.

use std::collections::{BTreeMap, HashMap, HashSet};

use crate::checks::{Breach, Harm, Run};
use crate::history::{Delivery, History, Outcome, Time};

/// How many of a promise's breaches are shown.
const SHOWN: usize = 8;

pub fn print(run: &Run, verdicts: &[(&str, Vec<Breach>)]) {
    let history = run.orders;
    let told = |wanted: fn(&Outcome) -> bool| history.writes.iter().filter(|write| wanted(&write.outcome)).count();
    let harmed = |harm| verdicts.iter().flat_map(|(_, breaches)| breaches).filter(|(it, _)| *it == harm).count();
    let settled = |all: &Vec<&Delivery>| all.iter().filter(|it| it.ack.is_some()).count();
    println!("records written     {}", told(|it| matches!(it, Outcome::Written { .. })));
    println!("  not_written       {}", told(|it| *it == Outcome::NotWritten));
    println!("  unknown           {}", told(|it| *it == Outcome::Unknown));
    println!("  in the best second {}", best_second(history));
    println!("records delivered   {}", history.deliveries.len());
    println!(
        "  handled again     {}",
        run.deliveries.values().map(|all| settled(all).saturating_sub(1)).sum::<usize>()
    );
    println!("lost                {}", harmed(Harm::Lost));
    println!("duplicated          {}", harmed(Harm::Duplicated));
    println!("reordered           {}", harmed(Harm::Reordered));
    println!("letters redriven    {}", run.evidence.redrives.records.values().map(|it| it.1).sum::<usize>());
    println!("outbox rows         {}", run.evidence.outbox.paid.len());
    let events = &run.evidence.events;
    let held: HashSet<_> = events.log.iter().map(|it| it.1).collect();
    let confirmed = (0..).zip(&events.journal.writes).filter(|(_, write)| write.confirmed.is_some());
    println!("events              {}", events.log.len());
    println!("  delayed           {}", events.journal.writes.iter().filter(|write| write.due_ms.is_some()).count());
    println!("  dead letters      {}", events.letters.len());
    println!("  cut off by Kafka  {}", confirmed.filter(|(id, _)| !held.contains(id)).count());
    println!("  skipped           {}", events.journal.skipped.len());
    println!("errands             {}", run.evidence.errands.len());
    println!("commits checked     {}", run.evidence.commits.len());
    println!("  stored late       {}", run.evidence.late_commits().count());
    println!("drains checked      {}", history.drains.len());
    println!("peak memory         {} MiB", run.evidence.peak_rss_bytes >> 20);
    if let Some((stall, caller)) = longest_stall(history) {
        println!("longest stall       {:.1} s, of {caller}", stall as f64 / 1e6);
    }

    let survived = history.faults.iter().filter(|(_, during)| history.silent_since(during.end).is_none());
    let mut faults = BTreeMap::<_, usize>::new();
    survived.for_each(|(fault, _)| *faults.entry(fault).or_default() += 1);
    println!("faults survived     {}", faults.values().sum::<usize>());
    faults.iter().for_each(|(fault, count)| println!("  {count:5} {fault:?}"));
    println!("failed calls");
    history.failures.iter().for_each(|((caller, reason), (count, _))| println!("  {count:5} {caller:?} {reason}"));

    for (promise, breaches) in verdicts {
        println!("{} {promise}", if breaches.is_empty() { "held  " } else { "BROKEN" });
        breaches.iter().take(SHOWN).for_each(|(_, text)| println!("         {text}"));
        if breaches.len() > SHOWN {
            println!("         and {} more", breaches.len() - SHOWN);
        }
    }
}

/// The most records that were sent within one second and written.
fn best_second(history: &History) -> usize {
    let written = history.writes.iter().filter(|write| matches!(write.outcome, Outcome::Written { .. }));
    let times: Vec<_> = written.map(|write| write.sent).collect();
    let within_a_second = |(first, time): (usize, &Time)| times[first..].partition_point(|&it| it < time + 1_000_000);
    times.iter().enumerate().map(within_a_second).max().unwrap_or(0)
}

/// The longest that an API or a group had no success on any gateway, the fault's own length included.
fn longest_stall(history: &History) -> Option<(Time, String)> {
    let mut latest = HashMap::new();
    let gaps =
        history.successes.iter().filter_map(|&(time, caller, _)| Some((time - latest.insert(caller, time)?, caller)));
    gaps.max().map(|(gap, caller)| (gap, format!("{caller:?}")))
}
