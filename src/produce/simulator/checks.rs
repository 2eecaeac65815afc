//! What callers were told, against what the logs hold after the last request has arrived.

use std::collections::BTreeMap;
use std::time::Duration;

use super::book::{Kind, Sent};
use super::scenario::{Kafka, Shape};
use super::sender::Surroundings;
use super::writer::Call;
use crate::error::Reason;
use crate::produce::{Failure, Outcome, TransactionError};
use crate::simulation::Run;

pub const SUCCESS: &str = "a success is in the log at its offset";
pub const NOT_WRITTEN: &str = "not_written is not in the log";
pub const ONCE: &str = "no record is in the log twice";
pub const ORDER: &str = "a key's records keep their order";
pub const ONE_RESULT: &str = "a record has exactly one result";
pub const BLAME: &str = "only a bad record is called bad";
pub const DEADLINE: &str = "a caller hears within the delivery timeout";
pub const PROGRESS: &str = "good records are written once faults end";
pub const ATOMIC: &str = "a transaction is all or nothing";
pub const OUTCOME: &str = "a transaction's outcome is true";
pub const UNHELD: &str = "in a calm, no write meets the last transaction's markers";

/// Deadlines are looked at ten times a second.
const DEADLINE_SLACK: Duration = Duration::from_millis(101);

/// Where a reader of committed records finds one.
#[derive(Clone, Copy, Debug)]
struct Location {
    partition: usize,
    offset: i64,
    producer_id: i64,
}

/// By the number of the record.
fn locations(around: &Surroundings) -> Vec<Vec<Location>> {
    let mut locations = vec![Vec::new(); around.book.records.len()];
    let logs = around.cluster.partitions.iter().map(|it| &it.log).chain([&around.cluster.offsets]);
    for (partition, log) in logs.enumerate() {
        for (_, batch) in log.batches.iter().enumerate().filter(|(index, _)| log.is_visible(*index) == Some(true)) {
            for (&id, offset) in batch.ids().iter().zip(batch.offset..) {
                locations[id].push(Location { partition, offset, producer_id: batch.producer.id });
            }
        }
    }
    locations
}

pub fn records(run: &mut Run, around: &Surroundings) {
    let (locations, timeout) = (locations(around), around.scenario.policy.tuning.delivery_timeout);
    for (id, (sent, locations)) in around.book.records.iter().zip(&locations).enumerate() {
        let story = format_args!("record {id} ({:?}) has {:?}, and is at {locations:?}", sent.kind, sent.results);
        run.check(ONE_RESULT, sent.results.len() == 1, story);
        run.check(DEADLINE, sent.answered.is_some_and(|at| at <= sent.admitted + timeout + DEADLINE_SLACK), story);
        match sent.results.first() {
            Some(Ok(_)) => {
                run.check(SUCCESS, is_where_reported(around, sent, locations), story);
                if sent.kind == Kind::Copy {
                    run.reach("copy under another codec");
                }
            }
            Some(Err(Failure { outcome: Outcome::NotWritten, error })) => {
                run.check(NOT_WRITTEN, locations.is_empty(), story);
                run.check(BLAME, error.reason != Reason::InvalidRecord || sent.kind == Kind::Invalid, story);
                run.check(BLAME, error.reason != Reason::RecordTooLarge || sent.kind == Kind::Oversized, story);
                if error.detail.contains("delivery_timeout") {
                    run.reach("expired");
                }
            }
            _ => run.reach(if locations.is_empty() { "unknown and not written" } else { "unknown and written" }),
        }
        if around.scenario.shape == Shape::Patient {
            run.check(PROGRESS, matches!(sent.results.first(), Some(Ok(_))), story);
        } else if sent.in_calm {
            let fine = match sent.results.first() {
                // Records are not resent behind later ones, which only a broker without producer state takes.
                Some(Err(Failure { outcome: Outcome::NotWritten, error })) => {
                    matches!(sent.kind, Kind::Invalid | Kind::Oversized) || error.reason == Reason::Overtaken
                }
                result => matches!(result, Some(Ok(_))),
            };
            run.check(PROGRESS, fine, story);
        }
    }
    if around.scenario.shape != Shape::Plain {
        once_and_in_order(run, around, &locations);
    }
}

fn is_where_reported(around: &Surroundings, sent: &Sent, locations: &[Location]) -> bool {
    let Some(Ok(written)) = sent.results.first() else { return false };
    written.partition == around.cluster.partitions[sent.partition].at.partition
        && locations
            .iter()
            .any(|location| location.partition == sent.partition && Some(location.offset) == written.offset)
}

fn once_and_in_order(run: &mut Run, around: &Surroundings, locations: &[Vec<Location>]) {
    let mut earlier = BTreeMap::<_, Vec<(usize, Location)>>::new();
    let records = around.book.records.iter().zip(locations).enumerate();
    // A group's offsets may be committed again, to no effect.
    for (id, (sent, locations)) in records.filter(|(_, (sent, _))| sent.partition < around.scenario.partitions) {
        run.check(ONCE, locations.len() <= 1, format_args!("record {id} is at {locations:?}"));
        let (Some(key), Some(&location)) = (sent.key, locations.first()) else { continue };
        let earlier = earlier.entry((sent.partition, key)).or_default();
        for &(other, its) in earlier.iter().filter(|(_, its)| its.offset > location.offset) {
            // Once epochs have run out, nothing fences a batch of the old id that was given up as unknown.
            let unfenced = its.producer_id != location.producer_id && around.book.records[other].results[0].is_err();
            run.check(ORDER, unfenced, format_args!("record {other} is at {its:?}, and record {id} at {location:?}"));
        }
        earlier.push((id, location));
    }
}

pub fn transactions(run: &mut Run, around: &Surroundings, calls: &[Call]) {
    let (locations, records) = (locations(around), &around.book.records);
    for (number, call) in calls.iter().enumerate() {
        let ids: Vec<_> = call.records.iter().chain(&call.offsets).copied().collect();
        let visible = ids.iter().filter(|&&id| !locations[id].is_empty()).count();
        let story = format_args!("transaction {number} has {:?}, and {visible} of {ids:?} are visible", call.result);
        run.check(ATOMIC, visible == 0 || visible == ids.len(), story);
        match &call.result {
            Some(Ok(())) => {
                run.check(OUTCOME, visible == ids.len(), story);
                let placed = call.records.iter().all(|&id| is_where_reported(around, &records[id], &locations[id]));
                run.check(SUCCESS, placed, story);
                let kip_890 = around.scenario.kafka == Kafka::V4_0;
                run.reach(if kip_890 { "committed under KIP-890" } else { "committed before KIP-890" });
            }
            Some(Err(TransactionError::Aborted(_))) => {
                run.check(OUTCOME, visible == 0, story);
                if call.records.iter().any(|&id| matches!(records[id].results.first(), Some(Ok(_)))) {
                    run.reach("aborted after a write");
                }
            }
            _ => run.reach(if visible == 0 { "unknown and aborted" } else { "unknown and committed" }),
        }
        run.check(ONE_RESULT, ids.iter().all(|&id| records[id].results.len() <= 1), story);
    }
    for (number, call) in calls.iter().enumerate().filter(|(_, call)| call.in_calm) {
        let is_good = call.records.iter().all(|&id| records[id].kind == Kind::Good);
        let fine = !is_good || matches!(call.result, Some(Ok(())));
        run.check(PROGRESS, fine, format_args!("transaction {number} has {:?}", call.result));
    }
    for (partition, log) in around.cluster.partitions.iter().map(|it| &it.log).enumerate() {
        let closed = (0..log.batches.len()).all(|index| log.is_visible(index).is_some());
        run.check(ATOMIC, closed, format_args!("a transaction hangs on partition {partition}"));
    }
    once_and_in_order(run, around, &locations);
}
