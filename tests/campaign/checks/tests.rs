//! A small history that keeps every promise, and for each checker the changes that it must notice.

use super::producing::murmur2;
use super::{Harm, Run};
use crate::content::{self, Found};
use crate::evidence::{Commit, Evidence, Loss};
use crate::faults::{Fault, GATEWAYS};
use crate::history::{Ack, Api, Caller, Delivery, Group, History, Outcome, Write};
use crate::mode::mode;

struct Case {
    history: History,
    evidence: Evidence,
}

impl Case {
    /// Two records of one key, the first of them poison. Each group gets them at 10 and 20, and settles each 2 later.
    fn sound() -> Self {
        let log: Vec<_> =
            (0..2).map(|id| Found { id, key: 0, partition: 0, offset: id as i64, intact: true }).collect();
        let mut history = History::default();
        for &record in &log {
            let outcome = Outcome::Written { partition: 0, offset: Some(record.offset) };
            history.writes.push(Write { key: 0, sent: 1, outcome, settled_by: 0 });
            for group in Group::OF_ORDERS {
                let (received, batch) = (10 * (record.id as u64 + 1), history.deliveries.len());
                let ack = Some(Ack { sent: received + 2, life: 0, accepted: Some(received + 3) });
                history.deliveries.push(Delivery {
                    group,
                    record,
                    gateway: 0,
                    life: 0,
                    batch,
                    asked: 5,
                    received,
                    ack,
                    released: None,
                });
            }
        }
        history.faults.extend(Fault::all().map(|fault| (fault, 0..2)));
        for caller in Api::ALL.map(Caller::Writer).into_iter().chain(Group::OF_ORDERS.map(Caller::Receiver)) {
            history.successes.extend((0..GATEWAYS).map(|gateway| (3, caller, gateway)));
        }
        let evidence = Evidence {
            copies: log.iter().map(Found::place).collect(),
            entries: log.iter().map(Found::place).collect(),
            log,
            partition_counts: vec![1],
            commits: vec![Commit { group: Group::Rest, place: (0, 2), time: 30 }],
            dead_letters: vec![0],
            outbox: crate::outbox::Evidence { paid: vec![1], published: vec![("a".into(), 1)] },
            redrives: crate::redrives::Evidence { records: [((0, 0), (1, 1))].into(), copies: 0 },
            ..Evidence::default()
        };
        Self { history, evidence }
    }

    fn delivery(&mut self, group: Group, id: usize) -> &mut Delivery {
        self.history.deliveries.iter_mut().find(|it| (it.group, it.record.id) == (group, id)).unwrap()
    }

    /// Gives the second record out once more, asked for at that time.
    fn redeliver(&mut self, group: Group, gateway: usize, asked: u64, ack: Option<Ack>) {
        let again = Delivery { gateway, asked, received: asked, ack, ..self.delivery(group, 1).clone() };
        self.history.deliveries.push(again);
    }

    /// Each breach, by the place of its checker, which for a promise is its number.
    fn breaches(change: impl FnOnce(&mut Self)) -> Vec<(usize, Harm)> {
        let mut case = Self::sound();
        change(&mut case);
        let verdicts = Run::new(&case.history, &History::default(), &case.evidence).judge();
        (1..).zip(verdicts).flat_map(|(number, (_, all))| all.into_iter().map(move |it| (number, it.0))).collect()
    }
}

#[track_caller]
fn breaks(promise: usize, harm: Harm, change: impl FnOnce(&mut Case)) {
    let breaches = Case::breaches(change);
    assert!(breaches.contains(&(promise, harm)), "{breaches:?}");
}

#[test]
fn what_the_promises_allow_is_no_breach() {
    assert_eq!(Case::breaches(|_| {}), []);
    assert_eq!(Case::breaches(|case| case.history.writes[0].outcome = Outcome::Unknown), []);
    assert_eq!(Case::breaches(|case| case.redeliver(Group::Grpc, 1, 40, None)), []);
}

#[test]
fn a_success_that_is_missing_doubled_or_elsewhere_and_a_false_refusal_are_noticed() {
    breaks(1, Harm::Lost, |case| case.evidence.log.truncate(1));
    breaks(1, Harm::Duplicated, |case| case.evidence.log.push(Found { offset: 2, ..case.evidence.log[1] }));
    breaks(1, Harm::Other, |case| case.evidence.log[1].offset = 7);
    breaks(1, Harm::Duplicated, |case| case.history.writes[0].outcome = Outcome::NotWritten);
}

#[test]
fn changed_bytes_and_a_wrong_partition_are_noticed() {
    let mut record = content::record(3, 0);
    assert!(Found::from(&record).intact);
    record.value = Some(record.text().replace("1.10", "1.1").into());
    assert!(!Found::from(&record).intact);
    // A value from Kafka's own tests of the hash.
    assert_eq!(murmur2(b"foobar") as i32, -790_332_482);

    breaks(2, Harm::Other, |case| case.evidence.log[0].intact = false);
    breaks(2, Harm::Other, |case| case.delivery(Group::Push, 0).record.intact = false);
    breaks(2, Harm::Other, |case| case.evidence.partition_counts = vec![1000]);
}

#[test]
fn a_record_out_of_turn_and_a_second_valid_lease_are_noticed() {
    breaks(3, Harm::Reordered, |case| (case.evidence.log[0].id, case.evidence.log[1].id) = (1, 0));
    breaks(3, Harm::Reordered, |case| case.delivery(Group::Grpc, 1).received = 11);
    breaks(3, Harm::Reordered, |case| case.evidence.entries.reverse());
    breaks(3, Harm::Other, |case| case.redeliver(Group::Grpc, 0, 21, None));
}

#[test]
fn a_second_gateway_that_gives_a_leased_record_out_is_noticed_unless_the_first_has_lost_it() {
    breaks(12, Harm::Duplicated, |case| case.redeliver(Group::Grpc, 1, 21, None));
    let after_a_loss = |case: &mut Case| {
        case.redeliver(Group::Grpc, 1, 21, None);
        case.evidence.losses.push(Loss { gateway: 0, group: Some("grpc".into()), time: 30 });
    };
    assert_eq!(Case::breaches(after_a_loss), []);
}

#[test]
fn an_early_commit_and_a_record_that_was_never_finished_are_noticed() {
    breaks(4, Harm::Other, |case| case.evidence.commits[0].time = 21);
    breaks(4, Harm::Lost, |case| case.delivery(Group::Push, 1).ack = None);
    breaks(4, Harm::Lost, |case| case.evidence.dead_letters.clear());
    breaks(4, Harm::Lost, |case| case.evidence.copies.truncate(1));
}

#[test]
fn a_repeat_after_a_confirmation_or_a_drain_is_noticed() {
    breaks(5, Harm::Duplicated, |case| case.redeliver(Group::Rest, 1, 40, None));
    breaks(5, Harm::Duplicated, |case| case.evidence.copies.push((0, 1)));
    breaks(5, Harm::Duplicated, |case| {
        case.history.drains.push((0, 20..30));
        case.redeliver(Group::Grpc, 1, 40, None);
    });
}

#[test]
fn an_ack_or_a_commit_from_the_past_is_noticed() {
    breaks(6, Harm::Other, |case| case.delivery(Group::Grpc, 0).ack.as_mut().unwrap().life = 1);
    breaks(6, Harm::Other, |case| {
        case.redeliver(Group::Rest, 1, 21, Some(Ack { sent: 22, life: 0, accepted: Some(24) }))
    });
    breaks(6, Harm::Other, |case| {
        case.delivery(Group::Rest, 1).gateway = 1;
        case.evidence.commits.push(Commit { group: Group::Rest, place: (0, 1), time: 31 });
    });
}

#[test]
fn too_much_memory_a_lasting_refusal_and_a_panic_are_noticed() {
    breaks(7, Harm::Other, |case| case.evidence.peak_rss_bytes = mode().memory_cap() + 1);
    breaks(8, Harm::Other, |case| case.history.failed(Caller::Writer(Api::Rest), "UNKNOWN_TOPIC", ""));
    breaks(8, Harm::Other, |case| case.evidence.panics.push("panicked".into()));
}

#[test]
fn a_fault_that_never_struck_met_no_load_or_silenced_an_api_fails_the_run() {
    breaks(13, Harm::Other, |case| case.history.stopped = Some("a group".into()));
    breaks(11, Harm::Other, |case| case.history.faults.truncate(1));
    breaks(11, Harm::Other, |case| case.history.faults[0].1 = 2..2);
    breaks(11, Harm::Other, |case| {
        case.history.successes.retain(|it| (it.1, it.2) != (Caller::Writer(Api::Stream), 2))
    });
}
