use super::StaleReason::*;
use super::*;
use crate::config::CommitPolicy;

fn leased(keys: &str) -> (Rig, Batch) {
    let (mut rig, _) = Rig::with_keys(dead_lettering(9), keys);
    let batch = rig.lease(100).unwrap();
    (rig, batch)
}

#[test]
fn settling_twice_does_no_harm() {
    let (mut rig, batch) = leased("ab");
    assert_eq!(rig.ack(batch.receipt), []);
    assert_eq!(rig.ack(batch.receipt), [AlreadySettled]);
    assert_eq!(rig.retry(batch.records[0].receipt), [AlreadySettled]);
    assert_eq!((rig.commit(), rig.next()), (Some(2.into()), vec![]));
}

#[test]
fn a_late_ack_counts_until_the_record_is_redelivered() {
    let (mut rig, batch) = leased("ab");
    rig.pass(LEASE);
    assert_eq!(rig.next(), [0]);
    assert_eq!(rig.ack(batch.records[0].receipt), [Redelivered]);
    assert_eq!(rig.ack(batch.records[1].receipt), []);
    assert_eq!(rig.ack(batch.receipt), [Redelivered]);
    assert_eq!(rig.next(), [0; 0]);
}

#[test]
fn a_late_ack_cannot_finish_a_record_ahead_of_a_redelivered_one_of_its_key() {
    let (mut rig, batch) = leased("aa");
    rig.pass(LEASE);
    let again = rig.lease(1).unwrap();
    assert_eq!(rig.ack(batch.records[1].receipt), [Released]);
    rig.ack(again.receipt);
    assert_eq!(rig.next(), [1]);
}

#[test]
fn a_batch_ack_covers_only_what_the_call_does_not_give_back() {
    let (mut rig, batch) = leased("abcd");
    let stale = rig.settle(Settlement {
        ack: vec![batch.receipt],
        retry: vec![retry(batch.records[0].receipt)],
        release: vec![Release { receipt: batch.records[1].receipt, delay: Duration::ZERO }],
        reject: vec![Reject { receipt: batch.records[2].receipt, reason: None }],
        extend: Vec::new(),
    });
    assert_eq!((stale, rig.ledger.poll_tally().acked, rig.dead_letters()[0].record.offset), (vec![], 1, 2));
    rig.pass(Duration::from_secs(1));
    let attempts = rig.lease(9).unwrap().records.into_iter().map(|it| (it.record.offset, it.attempt));
    assert_eq!(Vec::from_iter(attempts), [(0, 2), (1, 1)], "a retry counts an attempt, and a release does not");
}

#[test]
fn a_batch_retry_spares_the_records_acked_by_name() {
    let (mut rig, batch) = leased("ab");
    let (ack, retry) = (vec![batch.records[1].receipt], vec![retry(batch.receipt)]);
    assert_eq!(rig.settle(Settlement { ack, retry, ..Settlement::default() }), []);
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.next(), [0]);
}

#[test]
fn giving_a_record_back_releases_the_later_ones_of_its_key() {
    let (mut rig, batch) = leased("aaba");
    let (ack, retry) = (vec![batch.records[3].receipt, batch.receipt], vec![retry(batch.records[1].receipt)]);
    assert_eq!(rig.settle(Settlement { ack, retry, ..Settlement::default() }), [Released]);
    assert_eq!(rig.next(), [0; 0], "the key waits out its first record's backoff");
    rig.pass(Duration::from_secs(1));
    assert_eq!(rig.next(), [1, 3]);
}

#[test]
fn a_batch_that_was_given_back_is_not_called_settled() {
    let (mut rig, batch) = leased("ab");
    rig.settle(Settlement::unseen(batch.receipt));
    assert_eq!(rig.ack(batch.receipt), [Released]);
}

#[test]
fn an_extension_counts_from_now() {
    let (mut rig, batch) = leased("a");
    let extension = |seconds| Settlement {
        extend: vec![Extend { receipt: batch.receipt, lease: Some(Duration::from_secs(seconds)) }],
        ..Settlement::default()
    };
    rig.pass(Duration::from_secs(20));
    assert_eq!(rig.settle(extension(60)), []);
    rig.pass(Duration::from_secs(59));
    assert_eq!(rig.next(), [0; 0]);
    rig.pass(Duration::from_secs(1));
    assert_eq!((rig.settle(extension(60)), rig.next()), (vec![Released], vec![0]));
}

#[test]
fn a_batch_keeps_to_its_limits_but_always_has_one_record() {
    let (mut rig, _) = Rig::with_keys(GroupConfig::default(), "aabcdd");
    let mut take = |request: LeaseRequest| offsets(&rig.ledger.lease(&request, Time::ZERO).unwrap());
    assert_eq!(take(LeaseRequest { max_per_key: 1, ..request(2) }), [0, 2]);
    assert_eq!(take(LeaseRequest { max_bytes: 1, ..request(9) }), [3]);
    assert_eq!(take(request(9)), [4, 5]);
}

#[test]
fn a_transaction_with_a_settled_receipt_holds_nothing() {
    let (mut rig, batch) = leased("ab");
    let receipts = [batch.records[0].receipt, batch.records[1].receipt];
    rig.ack(receipts[1]);
    assert_eq!(rig.ledger.handle_transaction(TransactionId(1), &receipts, rig.now).unwrap_err().receipt, receipts[1]);
    assert_eq!(rig.ack(receipts[0]), []);
}

#[test]
fn an_aborted_transaction_cannot_be_repeated_ahead_of_a_record_that_was_given_back() {
    let (mut rig, batch) = leased("aaa");
    for index in [2, 1] {
        rig.ledger.handle_transaction(TransactionId(index as u64), &[batch.records[index].receipt], rig.now).unwrap();
    }
    rig.retry(batch.records[0].receipt);
    while rig.ledger.poll_commit(rig.now).is_some() {
        rig.ledger.handle_commit(CommitOutcome::Refused, rig.now);
    }
    assert_eq!(rig.ack(batch.records[2].receipt), [Released]);
}

#[test]
fn acks_that_come_during_a_commit_share_the_next() {
    let (mut rig, _) = Rig::with_keys(GroupConfig { commit: CommitPolicy::Sync, ..GroupConfig::default() }, "abc");
    let records = rig.lease(3).unwrap().records;
    let ack = |delivery: &Delivery| {
        rig.ack(delivery.receipt);
        (rig.ledger.ticket(), rig.ledger.poll_commit(rig.now).is_some())
    };
    let (tickets, started): (Vec<_>, Vec<_>) = records.iter().map(ack).unzip();
    assert_eq!(started, [true, false, false]);
    rig.ledger.handle_commit(CommitOutcome::Stored, rig.now);
    assert!(rig.ledger.is_confirmed(tickets[0]) && !rig.ledger.is_confirmed(tickets[1]));
    assert_eq!(rig.commit(), Some(3.into()));
    assert!(rig.ledger.is_confirmed(tickets[2]));
}
