use super::*;
use crate::config::Dedup;

#[test]
fn a_lookup_that_raced_a_transaction_is_repeated() {
    let (mut rig, assignment) = Rig::with_keys(GroupConfig::default(), "a");
    let batch = rig.lease(1).unwrap();
    rig.ledger.handle_transaction(TransactionId(1), &[batch.receipt], rig.now).unwrap();
    rig.ledger.poll_commit(rig.now).unwrap();
    rig.ledger.handle_reload(assignment, rig.now);
    let Some(Action::Load { assignment: early, .. }) = rig.actions().pop() else { panic!("no lookup") };
    rig.ledger.handle_loaded(early, &0.into(), None, rig.now);
    assert!(rig.actions().is_empty());
    rig.ledger.handle_commit(CommitOutcome::Stored, rig.now);
    assert!(matches!(rig.actions().pop(), Some(Action::Load { assignment, .. }) if assignment != early));
}

#[test]
fn a_seek_voids_receipts_and_is_stored_after_the_commit_in_flight() {
    let (mut rig, assignment) = Rig::with_keys(GroupConfig::default(), "abc");
    let (first, second) = (rig.lease(2).unwrap(), rig.lease(1).unwrap());
    rig.ack(first.receipt);
    rig.pass(Duration::from_secs(1));
    rig.ledger.poll_commit(rig.now).unwrap();
    assert!(rig.ledger.handle_seek(assignment, 1, rig.now));
    assert!(matches!(rig.actions()[..], [Action::Halt { .. }, Action::Unconfirmed, Action::Fetch { offset: 1, .. }]));
    assert_eq!((rig.ack(second.receipt), rig.next()), (vec![StaleReason::Revoked], vec![]));
    for outcome in [CommitOutcome::Stored, CommitOutcome::Failed] {
        rig.ledger.handle_commit(outcome, rig.now);
        rig.pass(Duration::from_millis(100));
        let saved = rig.ledger.poll_commit(rig.now).unwrap().partitions.remove(0);
        assert_eq!((saved.checkpoint, saved.rewound), (1.into(), true));
    }
}

#[test]
fn a_drain_takes_acks_until_its_earliest_deadline() {
    let (mut rig, assignment) = Rig::with_keys(GroupConfig::default(), "abc");
    let records = rig.lease(2).unwrap().records;
    rig.ledger.handle_revoked(assignment, Duration::from_secs(10), rig.now);
    assert_eq!((rig.next(), rig.ack(records[0].receipt)), (vec![], vec![]));
    rig.ledger.handle_revoked(assignment, Duration::from_millis(5), rig.now);
    rig.pass(Duration::from_millis(5));
    assert_eq!((rig.ack(records[1].receipt), rig.commit().unwrap().offset), (vec![StaleReason::Revoked], 1));
    assert!(matches!(rig.actions().pop(), Some(Action::Released { .. })));
}

#[test]
fn a_drain_ends_when_the_transaction_that_it_waits_for_is_dropped() {
    let (mut rig, draining) = Rig::with_keys(GroupConfig::default(), "a");
    let lost = rig.own(1, &0.into());
    rig.ledger.handle_fetched(lost, 0, payload(None, 1), rig.now);
    let batch = rig.lease(2).unwrap();
    rig.ledger.handle_transaction(TransactionId(1), &[batch.receipt], rig.now).unwrap();
    rig.ledger.handle_revoked(draining, rig.now, rig.now);
    rig.ledger.handle_lost(lost, rig.now);
    rig.pass(Duration::ZERO);
    assert_eq!(rig.ledger.poll_commit(rig.now).unwrap().transactions, []);
    rig.ledger.handle_commit(CommitOutcome::Stored, rig.now);
    assert!(matches!(
        rig.actions()[..],
        [.., Action::Transacted { result: Transacted::Revoked, .. }, Action::Abandoned { .. }, Action::Released { .. }]
    ));
}

#[test]
fn a_log_that_lost_its_start_or_its_end_is_read_from_its_earliest_record() {
    for (earliest, latest, reset) in [(70, 90, Reset::Retention), (3, 9, Reset::Truncated)] {
        let mut rig = Rig::new(GroupConfig::default());
        let assignment = rig.own(0, &50.into());
        assert_eq!(rig.ledger.handle_out_of_range(assignment, earliest, latest, rig.now), Some(reset));
        assert!(matches!(rig.actions().pop(), Some(Action::Fetch { offset, .. }) if offset == earliest));
        assert_eq!(rig.commit(), Some(earliest.into()));
    }
}

#[test]
fn a_partition_has_no_backlog_until_its_start_is_known() {
    let mut rig = Rig::new(GroupConfig::default());
    rig.ledger.handle_assigned(at(0), rig.now);
    let Some(Action::Load { assignment, .. }) = rig.actions().pop() else { panic!("no lookup") };
    rig.ledger.handle_latest(assignment, 1_000);
    assert_eq!(rig.ledger.partition_status()[0].known_backlog(), None);
    rig.ledger.handle_loaded(assignment, &990.into(), None, rig.now);
    assert_eq!(rig.ledger.partition_status()[0].known_backlog(), Some(10));
}

#[test]
fn dedup_looks_back_one_window_and_spares_retries_and_redriven_copies() {
    let dedup = Some(Dedup { header: "id".into(), window: 3 });
    let mut rig = Rig::new(GroupConfig { dedup, ..GroupConfig::default() });
    let assignment = rig.own(0, &10.into());
    let log = [(7, "a", ""), (8, "b", ""), (10, "a", ""), (12, "b", ""), (13, "b", "billing"), (14, "c", "audit")];
    for (offset, id, group) in log {
        let headers = [(&b"id"[..], Some(id.as_bytes())), (REDRIVE_GROUP.as_bytes(), Some(group.as_bytes()))];
        let payload = Payload::new(None, None, &headers[..1 + usize::from(!group.is_empty())], None);
        rig.ledger.handle_fetched(assignment, offset, payload, rig.now);
    }
    let batch = rig.lease(9).unwrap();
    rig.retry(batch.records[0].receipt);
    rig.pass(Duration::from_secs(1));
    let tally = rig.ledger.poll_tally();
    assert_eq!((offsets(&batch), rig.next(), tally.duplicates, tally.skipped), (vec![12, 13], vec![12], 1, 1));
}
