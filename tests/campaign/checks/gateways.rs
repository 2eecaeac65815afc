//! How the gateways bore the faults.

use super::{Breach, Harm, Run};
use crate::faults::{Fault, GATEWAYS};
use crate::history::{Api, Caller, Group, History, Time};
use crate::mode::mode;

/// The reasons of failures that pass, and the statuses that the Confluent API gives them.
const PASSING: [&str; 12] = [
    "KAFKA_UNAVAILABLE",
    "TIMEOUT",
    "OVERLOADED",
    "SHUTTING_DOWN",
    "COMMIT_FAILED",
    "TRANSACTION_ABORTED",
    // These three end one call, since repeating it would break another promise.
    "OUTCOME_UNKNOWN",
    "OVERTAKEN",
    "STALE_RECEIPT",
    "HTTP 429",
    "HTTP 503",
    "HTTP 504",
];

pub fn memory_is_bounded(run: &Run) -> Vec<Breach> {
    let peak = run.evidence.peak_rss_bytes;
    Vec::from_iter((peak > mode().memory_cap()).then(|| (Harm::Other, format!("a gateway held {peak} bytes"))))
}

/// Only the callers of the deleted topic may be refused for good. The careless one notes only the calls that succeed.
pub fn trouble_stays_local(run: &Run) -> Vec<Breach> {
    let of_scratch = run.scratch.failures.iter().filter(|((_, reason), _)| reason != "UNKNOWN_TOPIC");
    let failures = run.orders.failures.iter().chain(of_scratch);
    let lasting = failures.filter(|((_, reason), _)| !PASSING.contains(&reason.as_str())).map(|it| format!("{it:?}"));
    lasting.chain(run.evidence.panics.iter().cloned()).map(|text| (Harm::Other, text)).collect()
}

pub fn every_fault_was_survived(run: &Run) -> Vec<Breach> {
    let history = run.orders;
    let mut breaches = Vec::new();
    for fault in Fault::all().filter(|fault| history.faults.iter().all(|(struck, _)| struck != fault)) {
        breaches.push(format!("{fault:?} never struck"));
    }
    for (fault, during) in &history.faults {
        if !history.writes.iter().any(|write| during.contains(&write.sent)) {
            breaches.push(format!("{fault:?} met no load"));
        }
        breaches
            .extend(history.silent_since(during.end).map(|caller| format!("{caller:?} did nothing after {fault:?}")));
    }
    breaches.into_iter().map(|text| (Harm::Other, text)).collect()
}

impl History {
    /// An API of some gateway, or a group, that has had no success since then.
    pub fn silent_since(&self, since: Time) -> Option<(Caller, Option<usize>)> {
        let writers = (0..GATEWAYS).flat_map(|gateway| Api::ALL.map(|api| (Caller::Writer(api), Some(gateway))));
        let receivers = Group::OF_ORDERS.map(|group| (Caller::Receiver(group), None));
        writers.chain(receivers).find(|&(caller, gateway)| !self.has_succeeded(caller, gateway, since))
    }
}
