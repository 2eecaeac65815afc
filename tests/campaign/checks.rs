//! A checker for each promise of `docs/guarantees.md`, and some for the run itself. None of them assumes anything about
//! how long things take.

mod consuming;
mod gateways;
mod leases;
mod producing;
mod tests;

use std::collections::HashMap;
use std::ops::Range;

use crate::events::checks as events;
use crate::evidence::{Evidence, Place};
use crate::faults::{Fault, KafkaFault};
use crate::history::{Delivery, Group, History, Time};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Harm {
    Lost,
    Duplicated,
    Reordered,
    Other,
}

pub type Breach = (Harm, String);

/// What the checkers judge.
pub struct Run<'a> {
    pub orders: &'a History,
    pub scratch: &'a History,
    pub evidence: &'a Evidence,
    /// Each record's deliveries to each group, in the order that they arrived.
    pub deliveries: HashMap<(Group, Place), Vec<&'a Delivery>>,
}

type Checker = fn(&Run) -> Vec<Breach>;

const CHECKERS: [(&str, Checker); 17] = [
    ("1. A success is a write", producing::a_success_is_a_write),
    ("2. Bytes are untouched", producing::bytes_are_untouched),
    ("3. Order holds", |run| [producing::writes_keep_their_order(run), consuming::keys_go_out_in_turn(run)].concat()),
    ("4. No commit passes an unsettled record", consuming::no_commit_passes_an_unsettled_record),
    ("5. Finished work stays finished", consuming::finished_work_stays_finished),
    ("6. The past cannot write", consuming::the_past_cannot_write),
    ("7. Memory is bounded", gateways::memory_is_bounded),
    ("8. Trouble stays local", gateways::trouble_stays_local),
    ("A letter is redriven once", |run| crate::redrives::each_letter_is_redriven_once(&run.evidence.redrives)),
    ("An outbox row is published once", |run| crate::outbox::each_row_is_published_once(&run.evidence.outbox)),
    ("Every fault met load, and every API outlived it", gateways::every_fault_was_survived),
    ("A key has one lease at a time", leases::no_lease_is_cut_short),
    ("No group stops", |run| Vec::from_iter(run.orders.stopped.clone().map(|waiting| (Harm::Other, waiting)))),
    ("New groups, reads and seeks are given all", |run| {
        crate::errands::each_is_given_its_records(&run.evidence.errands)
    }),
    ("What Kafka holds was given to its group", |run| events::what_kafka_holds_was_given(&run.evidence.events)),
    ("Only an unclean election loses a write", |run| {
        events::writes_are_kept_once(&run.evidence.events, &run.unclean())
    }),
    ("Nothing comes early", |run| events::nothing_comes_early(&run.evidence.events)),
];

impl<'a> Run<'a> {
    pub fn new(orders: &'a History, scratch: &'a History, evidence: &'a Evidence) -> Self {
        let mut deliveries = HashMap::<_, Vec<_>>::new();
        for delivery in &orders.deliveries {
            deliveries.entry((delivery.group, delivery.record.place())).or_default().push(delivery);
        }
        Self { orders, scratch, evidence, deliveries }
    }

    pub fn judge(&self) -> Vec<(&'static str, Vec<Breach>)> {
        CHECKERS.iter().map(|(promise, checker)| (*promise, checker(self))).collect()
    }

    fn unclean(&self) -> Vec<Range<Time>> {
        let elections = self.orders.faults.iter().filter(|it| it.0 == Fault::Kafka(KafkaFault::UncleanElection));
        elections.map(|(_, during)| during.clone()).collect()
    }

    fn deliveries_of(&self, group: Group, place: Place) -> &[&'a Delivery] {
        self.deliveries.get(&(group, place)).map_or(&[], Vec::as_slice)
    }

    /// When a receiver first set out to settle the record; never is the end of time.
    fn first_settled(&self, group: Group, place: Place) -> u64 {
        self.deliveries_of(group, place).iter().filter_map(|it| Some(it.ack?.sent)).min().unwrap_or(u64::MAX)
    }
}
