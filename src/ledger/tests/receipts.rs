use fastrand::Rng;

use super::*;
use crate::error::Reason;

#[test]
fn a_receipt_reads_back_from_text_that_needs_no_escaping() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2_000 {
        let (session, lease, slot) = (rng.u64(..), rng.u64(..), SlotId(rng.u32(..u32::MAX)));
        for receipt in
            [Receipt::of_batch(session, lease), Receipt::of_record(session, lease, Assignment(rng.u32(..)), slot)]
        {
            let text = receipt.to_string();
            assert!(text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)), "{text}");
            assert_eq!(text.parse::<Receipt>().unwrap(), receipt);
        }
    }
}

#[test]
fn other_text_is_refused_as_no_receipt() {
    let good = Receipt::of_batch(1, 1).to_string();
    for text in ["", &good[1..], &format!("{good}A"), &format!("{}==", &good[2..]), &"é".repeat(16), &"€".repeat(999)]
    {
        let error = text.parse::<Receipt>().unwrap_err();
        assert!(error.reason == Reason::InvalidReceipt && error.detail.len() < 200, "{text}");
    }
}

#[test]
fn a_receipt_that_was_never_issued_is_stale_and_settles_nothing() {
    let (mut rig, _) = Rig::with_keys(dead_lettering(1), "abcdef");
    let batches = [rig.lease(2).unwrap(), rig.lease(2).unwrap()];
    let issued =
        Vec::from_iter(batches.iter().flat_map(|it| it.records.iter().map(|it| it.receipt).chain([it.receipt])));
    let mut rng = Rng::with_seed(2);
    for _ in 0..2_000 {
        let (session, lease) = (rng.u64(7..9), rng.choice([0, 1, 2, 3, u64::MAX]).unwrap());
        let slot = SlotId(rng.choice([0, 1, 2, 3, 4, 9, u32::MAX]).unwrap());
        let text = Receipt::of_record(session, lease, Assignment(rng.u32(..3)), slot).to_string();
        let Some(receipt) = text.parse().ok().filter(|receipt| !issued.contains(receipt)) else { continue };
        let settlement = Settlement {
            ack: vec![receipt],
            retry: vec![retry(receipt)],
            reject: vec![Reject { receipt, reason: None }],
            release: vec![Release { receipt, delay: Duration::ZERO }],
            extend: vec![Extend { receipt, lease: None }],
        };
        assert_eq!(rig.settle(settlement).len(), 5, "{receipt:?}");
        assert!(rig.ledger.handle_transaction(TransactionId(1), &[receipt], rig.now).is_err(), "{receipt:?}");
    }
    assert_eq!(rig.ledger.poll_tally(), Tally { delivered: 4, ..Tally::default() });
}

#[test]
fn a_receipt_does_not_settle_the_record_that_took_over_its_slot() {
    let (mut rig, assignment) = Rig::with_keys(GroupConfig::default(), "a");
    let receipt = rig.lease(1).unwrap().records[0].receipt;
    rig.ack(receipt);
    rig.ledger.handle_fetched(assignment, 1, payload(None, 1), rig.now);
    assert_eq!(rig.ack(receipt), [StaleReason::AlreadySettled]);
    assert_eq!(rig.next(), [1]);
    assert_eq!(rig.ack(receipt), [StaleReason::AlreadySettled]);
    assert_eq!(rig.commit(), Some(1.into()));
}
