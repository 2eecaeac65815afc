//! A key has one lease at a time in the whole group. Two leases of a key both begin with its oldest unsettled record, so
//! it is enough to look at each record's deliveries.

use super::{Breach, Harm, Run};
use crate::history::{Delivery, Time};
use crate::mode::mode;

pub fn no_lease_is_cut_short(run: &Run) -> Vec<Breach> {
    let mut breaches = Vec::new();
    for pair in run.deliveries.values().flat_map(|all| all.windows(2)) {
        let [first, second] = [pair[0], pair[1]];
        if second.received < held_until(first) && !was_void(run, first, second) {
            breaches.push((Harm::Duplicated, format!("{second:?} came during the lease of {first:?}")));
        }
    }
    breaches
}

/// The lease certainly lasted until then.
fn held_until(delivery: &Delivery) -> Time {
    let ends = [delivery.ack.map(|ack| ack.sent), delivery.released];
    ends.into_iter().flatten().fold(delivery.asked + mode().lease().as_micros() as Time, Time::min)
}

/// Whether the first one's gateway ended, or said that Kafka had taken its partitions away. It may learn that long after
/// the next owner has begun, but before the next faults strike.
fn was_void(run: &Run, first: &Delivery, second: &Delivery) -> bool {
    let next_faults = run.orders.faults.iter().map(|(_, during)| during.start).filter(|&start| start > second.received);
    let during = first.asked..next_faults.min().unwrap_or(Time::MAX);
    let mut losses =
        run.evidence.losses.iter().filter(|loss| loss.gateway == first.gateway && during.contains(&loss.time));
    losses.any(|loss| loss.group.as_ref().is_none_or(|group| *group == first.group.name()))
}
