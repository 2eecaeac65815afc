//! Which calls share a transaction, and how long they wait for it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::*;

const TRANSACTION: Duration = Duration::from_millis(10);

/// Runs 5 s of calls, which come at `arrivals`, and again `pause` after each answer. Returns their mean latency, in
/// transactions.
fn latency(arrivals: impl Iterator<Item = Time>, mut pause: impl FnMut() -> Option<Duration>) -> f64 {
    let mut ledger = Rig::new(GroupConfig::default()).ledger;
    let mut arrivals: BinaryHeap<_> = arrivals.map(Reverse).collect();
    let (mut came, mut latencies, mut ends_at, mut now) = (Vec::new(), Vec::new(), None, Time::ZERO);
    while now < Duration::from_secs(5) {
        let next = [arrivals.peek().map(|it| it.0), ends_at, ledger.poll_timeout()];
        now = now.max(next.into_iter().flatten().min().expect("a call waits for nothing"));
        if ends_at.take_if(|at| *at <= now).is_some() {
            ledger.handle_commit(CommitOutcome::Stored, now);
        }
        while let Some(Action::Transacted { id, .. }) = ledger.poll_action() {
            latencies.push(now - came[id.0 as usize]);
            arrivals.extend(pause().map(|pause| Reverse(now + pause)));
        }
        while arrivals.peek().is_some_and(|it| it.0 <= now) {
            ledger.handle_transaction(TransactionId(came.len() as u64), &[], now).unwrap();
            came.extend(arrivals.pop().map(|it| it.0));
        }
        if ledger.poll_commit(now).is_some() {
            ends_at = Some(now + TRANSACTION);
        }
    }
    latencies.iter().sum::<Duration>().div_duration_f64(TRANSACTION) / latencies.len() as f64
}

fn repeating(callers: u32, pauses_us: std::ops::Range<u64>) -> f64 {
    let mut random = fastrand::Rng::with_seed(callers.into());
    let arrivals = (0..callers).map(|caller| TRANSACTION * caller / callers);
    latency(arrivals, || Some(Duration::from_micros(random.u64(pauses_us.clone()))))
}

#[test]
fn a_lone_caller_never_waits() {
    assert_eq!(repeating(1, 0..30_000), 1.0);
}

/// In two sets that take turns, a call would last 1.8 transactions.
#[test]
fn callers_that_repeat_at_once_all_share_each_transaction() {
    for callers in [2, 5, 64] {
        let latency = repeating(callers, 1_000..3_000);
        assert!(latency < 1.15, "{callers} callers: {latency}");
    }
}

/// Without any wait, a call lasts up to 1.5 transactions: the rest of the one that runs, and its own.
#[test]
fn callers_that_do_not_repeat_at_once_are_seldom_waited_for() {
    for mean_gap_us in [200, 2_000, 5_000, 10_000, 20_000, 100_000] {
        let mut random = fastrand::Rng::with_seed(mean_gap_us);
        let arrivals = (0..10_000_000 / mean_gap_us).scan(Time::ZERO, |at, _| {
            *at += Duration::from_micros(mean_gap_us).mul_f64(-(1.0 - random.f64()).ln());
            Some(*at)
        });
        let latency = latency(arrivals, || None);
        assert!(latency < 1.6, "a call every {mean_gap_us} µs: {latency}");
    }
    let latency = repeating(64, 50_000..150_000);
    assert!(latency < 1.6, "slow callers: {latency}");
}

#[test]
fn a_caller_that_waits_for_its_acks_commit_ends_the_wait_for_others() {
    let (mut rig, _) = Rig::with_keys(GroupConfig::default(), "a");
    let batch = rig.lease(1).unwrap();
    for id in 0..2 {
        rig.ledger.handle_transaction(TransactionId(id), &[], rig.now).unwrap();
    }
    rig.ledger.poll_commit(rig.now).unwrap();
    rig.now += TRANSACTION;
    rig.ledger.handle_commit(CommitOutcome::Stored, rig.now);
    rig.ledger.handle_transaction(TransactionId(2), &[], rig.now).unwrap();
    rig.ack(batch.receipt);
    assert!(rig.ledger.poll_commit(rig.now).is_none());
    rig.ledger.hurry_commit();
    assert_eq!(rig.ledger.poll_commit(rig.now).unwrap().transactions, [TransactionId(2)]);
}
