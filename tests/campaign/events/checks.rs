//! What the group of `events` was given, against what Kafka holds there in the end.

use std::collections::{HashMap, HashSet};
use std::ops::Range;

use super::Evidence;
use crate::checks::{Breach, Harm};
use crate::history::Time;

/// A record counts as given only at the place where it is now, since an offset that was cut off is used again.
pub fn what_kafka_holds_was_given(Evidence { journal, log, letters }: &Evidence) -> Vec<Breach> {
    let given: HashSet<_> = journal.deliveries.iter().map(|it| (it.place, it.id)).collect();
    let mut breaches = Vec::new();
    for &(place, id) in log.iter().filter(|(_, id)| !journal.skipped.contains(id)) {
        let write = &journal.writes[id];
        if !given.contains(&(place, id)) {
            breaches.push((Harm::Lost, format!("event {id} at {place:?} was never given out: {write:?}")));
        }
        match (write.fails, letters.contains(&id)) {
            (true, false) => breaches.push((Harm::Lost, format!("event {id} has no letter"))),
            (false, true) => breaches.push((Harm::Other, format!("event {id} never failed, and has a letter"))),
            _ => {}
        }
    }
    let damaged = journal.deliveries.iter().filter(|it| !it.intact);
    breaches.extend(damaged.map(|it| (Harm::Other, format!("{it:?} was given out damaged"))));
    breaches
}

/// Kafka itself may lose a write during an unclean election.
pub fn writes_are_kept_once(Evidence { journal, log, .. }: &Evidence, unclean: &[Range<Time>]) -> Vec<Breach> {
    let mut places = vec![Vec::new(); journal.writes.len()];
    for &(place, id) in log {
        places[id].push(place);
    }
    let mut breaches = Vec::new();
    for (write, places) in journal.writes.iter().zip(places).filter(|(write, _)| !write.foreign) {
        let at_risk = |confirmed| unclean.iter().any(|during| write.sent < during.end && confirmed > during.start);
        let harm = match (write.confirmed, &places[..]) {
            (_, [_, _, ..]) => Harm::Duplicated,
            (Some((place, _)), [only]) if place != *only => Harm::Other,
            (Some((_, confirmed)), []) if !at_risk(confirmed) => Harm::Lost,
            _ => continue,
        };
        breaches.push((harm, format!("the event of {write:?} is in Kafka at {places:?}")));
    }
    breaches
}

/// A record's own time holds for every owner. A retry's may be lost with a commit, so it holds for one assignment.
pub fn nothing_comes_early(Evidence { journal, .. }: &Evidence) -> Vec<Breach> {
    let (mut breaches, mut retries) = (Vec::new(), HashMap::new());
    for delivery in &journal.deliveries {
        let scheduled = journal.writes[delivery.id].due_ms.map(|due_ms| due_ms as Time * 1000);
        let record = (delivery.id, delivery.place, delivery.owner);
        if let Some(due) = scheduled.max(retries.remove(&record)).filter(|&due| delivery.received < due) {
            breaches.push((Harm::Other, format!("{delivery:?} came {} µs early", due - delivery.received)));
        }
        retries.extend(delivery.not_before.map(|due| (record, due)));
    }
    breaches
}

#[cfg(test)]
mod tests {
    use super::super::{Delivery, Journal, Write};
    use super::*;

    /// A delayed event, and one that fails twice and has a letter. An unclean election lasts from 100 to 200.
    fn harms(change: impl FnOnce(&mut Evidence)) -> Vec<Harm> {
        let write = |offset| Write { sent: 1, confirmed: Some(((0, offset), 2)), ..Write::default() };
        let given =
            |id, received| Delivery { id, place: (0, id as i64), intact: true, received, ..Delivery::default() };
        let journal = Journal {
            writes: vec![Write { due_ms: Some(1), ..write(0) }, Write { fails: true, ..write(1) }],
            deliveries: vec![given(0, 1000), Delivery { not_before: Some(20), ..given(1, 10) }, given(1, 20)],
            skipped: HashSet::new(),
        };
        let mut evidence = Evidence { journal, log: vec![((0, 0), 0), ((0, 1), 1)], letters: [1].into() };
        change(&mut evidence);
        let breaches = [
            what_kafka_holds_was_given(&evidence),
            writes_are_kept_once(&evidence, std::slice::from_ref(&(100..200))),
            nothing_comes_early(&evidence),
        ];
        breaches.concat().into_iter().map(|it| it.0).collect()
    }

    #[test]
    fn a_record_that_was_passed_over_damaged_or_wrongly_given_up_is_noticed() {
        assert_eq!(harms(|_| {}), []);
        assert_eq!(harms(|it| it.journal.deliveries[0].place = (0, 9)), [Harm::Lost]);
        assert_eq!(harms(|it| it.letters.clear()), [Harm::Lost]);
        assert_eq!(harms(|it| it.letters.extend([0])), [Harm::Other]);
        assert_eq!(harms(|it| it.journal.deliveries[0].intact = false), [Harm::Other]);
    }

    #[test]
    fn a_write_may_be_lost_only_in_an_unclean_election() {
        assert_eq!(harms(|it| it.log.truncate(1)), [Harm::Lost]);
        let cut_off = |it: &mut Evidence| {
            it.log.truncate(1);
            it.journal.writes[1].confirmed = Some(((0, 1), 150));
        };
        assert_eq!(harms(cut_off), []);
        assert_eq!(harms(|it| it.log.push(((0, 1), 1))), [Harm::Duplicated]);
    }

    #[test]
    fn a_delay_or_a_retry_that_ends_early_is_noticed() {
        assert_eq!(harms(|it| it.journal.deliveries[0].received = 999), [Harm::Other]);
        assert_eq!(harms(|it| it.journal.deliveries[2].received = 19), [Harm::Other]);
    }
}
