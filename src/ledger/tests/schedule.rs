use super::gateway::*;
use super::*;
use crate::config::OffsetStore;
use crate::record::{DELIVER_AT, LONGEST_DELAY};

const MILLISECOND: Duration = Duration::from_millis(1);

fn next(gateway: &mut Gateway) -> Vec<i64> {
    gateway.receive(100).iter().map(|delivery| delivery.record.offset).collect()
}

#[test]
fn a_scheduled_record_holds_back_nothing_and_takes_its_place_when_due() {
    let mut gateway = Gateway::new(GroupConfig::default(), 1 << 20, [scheduled(0, 1, HOUR), record(0, 1)]);
    assert_eq!(gateway.work(|_| true), [1]);
    let (ledger, now, status) = (&gateway.rig.ledger, gateway.rig.now, gateway.status());
    assert_eq!((ledger.idle(now), status.waiting, status.backlog), (Idle::Scheduled, 1, 0));
    assert_eq!((ledger.stuck(9, now).len(), ledger.oldest_unsettled(now)), (0, Duration::ZERO));
    gateway.restart();
    gateway.pass(HOUR - gateway.age() - MILLISECOND);
    assert_eq!(next(&mut gateway), [0; 0]);
    gateway.log.push(Some(record(0, 1)));
    gateway.read(9);
    gateway.pass(MILLISECOND);
    assert_eq!(next(&mut gateway), [0, 2]);
}

#[test]
fn an_evicted_one_is_fetched_again_before_it_is_due() {
    let log = (0..200).map(|index| scheduled(index % 3, 5_000, HOUR * (1 + index / 2)));
    let mut gateway = Gateway::new(GroupConfig::default(), 200_000, log);
    assert_eq!((gateway.work(|_| true).len(), gateway.status().waiting, gateway.refetched), (0, 200, 0));
    gateway.pass(HOUR - gateway.age() - Duration::from_secs(1));
    assert_eq!((next(&mut gateway).len(), gateway.refetched), (0, 2));
    gateway.pass(Duration::from_secs(1));
    assert_eq!(gateway.rig.next(), [0, 1]);
}

#[test]
fn one_that_cuts_into_a_batch_lets_no_record_of_that_batch_overtake_another() {
    let log = [record(0, 1), scheduled(0, 1, MILLISECOND), record(0, 1)];
    let mut gateway = Gateway::new(GroupConfig::default(), 1 << 20, log);
    let batch = gateway.receive(9);
    gateway.pass(MILLISECOND);
    gateway.rig.retry(batch[0].receipt);
    assert_eq!(gateway.rig.ack(batch[1].receipt), [StaleReason::Released]);
    assert_eq!(gateway.work(|_| true), [0, 1, 2]);
}

#[test]
fn it_goes_by_the_wall_clock_when_that_is_set() {
    let mut gateway = Gateway::new(GroupConfig::default(), 1 << 20, [scheduled(0, 1, HOUR)]);
    gateway.read(9);
    gateway.rig.ledger.handle_clock(START_MS - 5_000, gateway.rig.now);
    gateway.pass(HOUR);
    assert_eq!(next(&mut gateway), [0; 0]);
    gateway.rig.ledger.handle_clock(START_MS, gateway.rig.now);
    assert_eq!(next(&mut gateway), [0]);
}

#[test]
fn a_malformed_time_is_counted_and_one_too_far_ahead_is_stuck() {
    let malformed = ["soon", "", "1800000000", "99999999999999999999"].map(|it| with_header(0, 1, DELIVER_AT, it));
    let far = [scheduled(0, 1, LONGEST_DELAY * 2), with_header(0, 1, DELIVER_AT, &i64::MAX.to_string())];
    let mut gateway = Gateway::new(GroupConfig::default(), 1 << 20, malformed.into_iter().chain(far));
    assert_eq!(gateway.work(|_| true), [0, 1, 2, 3]);
    let (ledger, now) = (&mut gateway.rig.ledger, gateway.rig.now);
    assert_eq!(Vec::from_iter(ledger.stuck(9, now).iter().map(|it| it.offset)), [4, 5]);
    assert!(ledger.poll_tally().bad_deliver_at == 6 && ledger.oldest_unsettled(now) > Duration::ZERO);
    assert_eq!([4, 5].map(|offset| ledger.handle_skip(&at(0), offset, now)), [Some(Skipped::Discarded); 2]);
    gateway.store();
    assert_eq!(gateway.stored.0, 6.into());
}

#[test]
fn with_offsets_in_postgres_it_holds_back_its_partition_and_is_stuck() {
    let config = GroupConfig { offsets: OffsetStore::Postgres, ..GroupConfig::default() };
    let mut gateway = Gateway::new(config, 1 << 20, [record(0, 1), scheduled(1, 1, HOUR), record(2, 1)]);
    assert_eq!(gateway.work(|_| true), [0]);
    assert_eq!(gateway.rig.ledger.stuck(9, gateway.rig.now)[0].offset, 1);
    gateway.restart();
    gateway.pass(HOUR);
    assert_eq!(gateway.work(|_| true), [1, 2]);
}

#[test]
fn a_new_owner_jumps_over_what_was_settled_behind_it() {
    let log = [scheduled(0, 1, HOUR)].into_iter().chain(std::iter::repeat_n(record(1, 10_000), 2_000));
    let mut gateway = Gateway::new(GroupConfig::default(), DEFAULT_CAPACITY, log);
    assert_eq!(gateway.work(|_| true).len(), 2_000);
    gateway.restart();
    gateway.pass(HOUR);
    assert_eq!((gateway.work(|_| true), gateway.fetched), (vec![0], 2));
}
