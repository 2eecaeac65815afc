use super::gateway::*;
use super::*;

/// Keys take turns, and share their payloads.
fn log(records: usize, keys: u32, size: usize) -> impl Iterator<Item = Payload> {
    Vec::from_iter((0..keys).map(|key| record(key, size))).into_iter().cycle().take(records)
}

fn is_in_key_order(offsets: &[i64], keys: i64) -> bool {
    (0..keys).all(|key| offsets.iter().filter(|&offset| offset % keys == key).is_sorted_by(|a, b| a < b))
}

/// Key 0 of 2 has failed, and most of its 200 records are evicted.
fn stuck_key(config: GroupConfig) -> Gateway {
    let mut gateway = Gateway::new(config, 200_000, log(400, 2, 2_000));
    assert_eq!(gateway.work(|offset| offset % 2 == 1).len(), 200);
    assert!(gateway.status().evicted > 150);
    gateway
}

#[test]
fn a_quarter_of_a_million_large_records_wait_within_the_default_budget_and_cost_a_new_owner_no_fetch() {
    let mut gateway = Gateway::new(hourly(), DEFAULT_CAPACITY, log(255_000, 51, 20_000));
    assert_eq!(gateway.work(|offset| offset % 51 == 0).len(), 5_000);
    assert!(gateway.rig.ledger.used_bytes() <= DEFAULT_CAPACITY);
    gateway.restart();
    assert!(gateway.stored.1.as_ref().is_some_and(|snapshot| snapshot.len() < 600_000));
    gateway.log.extend(log(51, 51, 9).map(Some));
    assert_eq!((gateway.work(|_| true), gateway.fetched, gateway.refetched), (vec![255_000], 51, 0));
    let status = gateway.status();
    assert_eq!((status.state, status.waiting, status.backlog), (PartitionState::Active, 250_050, 0));
}

#[test]
fn the_records_of_a_mended_key_come_in_order_once_each() {
    let mut gateway = Gateway::new(hourly(), 1 << 20, log(10_000, 10, 100));
    let mut acked = gateway.work(|offset| offset % 10 >= 3);
    assert_eq!(acked.len(), 7_000);
    gateway.restart();
    gateway.pass(HOUR);
    acked.extend(gateway.work(|_| true));
    gateway.store();
    assert!(acked.len() == 10_000 && is_in_key_order(&acked, 10));
    assert_eq!((gateway.rig.ledger.used_bytes(), gateway.stored), (0, (10_000.into(), None)));
}

#[test]
fn other_keys_get_past_a_hot_one() {
    let mut gateway = Gateway::new(GroupConfig::default(), 200_000, log(500, 1, 1_000).chain([record(7, 1)]));
    let held = gateway.receive(1);
    gateway.pass(Duration::from_secs(1));
    assert_eq!(gateway.work(|_| true), [500]);
    gateway.rig.ack(held[0].receipt);
    assert_eq!(gateway.work(|_| true), Vec::from_iter(1..500));
}

#[test]
fn keys_that_are_retried_often_and_fill_the_memory_keep_no_other_waiting() {
    let backoff = crate::config::Backoff::Doubling { min: Duration::from_millis(20), max: Duration::from_millis(500) };
    let mut gateway = Gateway::new(GroupConfig { backoff, ..GroupConfig::default() }, 200_000, log(300, 300, 2_000));
    let (mut attempts, mut acked) = ([0; 300], Vec::new());
    for _ in 0..600 {
        for delivery in gateway.receive(500) {
            attempts[delivery.record.offset as usize] = delivery.attempt;
            if delivery.record.offset < 200 {
                gateway.rig.retry(delivery.receipt);
            } else {
                gateway.rig.ack(delivery.receipt);
                acked.push(delivery.record.offset);
            }
        }
        gateway.pass(Duration::from_millis(100));
        assert!(gateway.rig.ledger.used_bytes() <= 200_000);
    }
    assert_eq!(acked, Vec::from_iter(200..300));
    assert!(attempts[..200].iter().all(|&attempt| attempt > 5), "each is still retried: {attempts:?}");
}

#[test]
fn a_capacity_that_shrinks_is_taken_back_from_a_stuck_key_and_loses_nothing() {
    let mut gateway = Gateway::new(GroupConfig::default(), DEFAULT_CAPACITY, log(1_000, 1, 1_000));
    let held = gateway.receive(1);
    gateway.capacity_bytes = 200_000;
    gateway.pass(Duration::ZERO);
    assert!(gateway.rig.ledger.used_bytes() < 160_000);
    gateway.rig.ack(held[0].receipt);
    assert_eq!(gateway.work(|_| true), Vec::from_iter(1..1_000));
}

#[test]
fn a_partition_stops_when_even_its_offsets_fill_the_capacity() {
    let mut gateway = Gateway::new(hourly(), 200_000, log(9_000, 2, 100));
    let mut acked = gateway.work(|offset| offset % 2 == 1);
    assert_eq!(gateway.status().state, PartitionState::MemoryFull);
    assert!(gateway.rig.ledger.used_bytes() <= 200_000);
    gateway.pass(HOUR);
    acked.extend(gateway.work(|_| true));
    assert!(acked.len() == 9_000 && is_in_key_order(&acked, 2));
}

#[test]
fn records_that_are_deleted_while_evicted_are_counted_and_hold_nothing_back() {
    let mut gateway = stuck_key(hourly());
    gateway.log[100..200].fill(None);
    gateway.pass(HOUR);
    assert_eq!(gateway.work(|_| true), Vec::from_iter((0..100).chain(200..400).step_by(2)));
    gateway.store();
    assert_eq!((gateway.rig.ledger.poll_tally().deleted, gateway.stored.0.offset), (50, 400));
}

#[test]
fn an_evicted_record_can_be_skipped_and_its_dead_letter_has_its_bytes() {
    for dead_letter_topic in [None, TopicName::new("dead").ok()] {
        let has_topic = dead_letter_topic.is_some();
        let mut gateway = stuck_key(GroupConfig { dead_letter_topic, ..hourly() });
        let skipped = gateway.rig.ledger.handle_skip(&at(0), 100, gateway.rig.now).unwrap();
        gateway.work(|_| true);
        assert_eq!((skipped != Skipped::Discarded, gateway.letters.len()), (has_topic, usize::from(has_topic)));
        if let Some(letter) = gateway.letters.pop() {
            assert_eq!((letter.record.offset, letter.record.payload), (100, record(0, 2_000)));
            gateway.rig.ledger.handle_dead_letter(letter.id, Ok(()), gateway.rig.now);
        }
        gateway.pass(HOUR);
        assert_eq!(gateway.work(|_| true), Vec::from_iter((0..400).step_by(2).filter(|&offset| offset != 100)));
    }
}

#[test]
fn evicted_records_keep_their_attempts_until_they_are_dead_letters() {
    let config = GroupConfig { dead_letter_topic: TopicName::new("dead").ok(), ..hourly() };
    let mut gateway = Gateway::new(config, 200_000, log(301, 301, 2_000));
    for _ in 0..4 {
        assert!(gateway.letters.is_empty());
        gateway.work(|offset| offset == 300);
        // Until they are written, they hold their memory.
        while !gateway.letters.is_empty() {
            for letter in std::mem::take(&mut gateway.letters) {
                assert_eq!((letter.attempts, &*letter.reason), (4, "declined"));
                gateway.rig.ledger.handle_dead_letter(letter.id, Ok(()), gateway.rig.now);
            }
            gateway.work(|_| false);
        }
        gateway.pass(HOUR);
    }
    assert_eq!(gateway.rig.ledger.poll_tally().dead_lettered, 300);
}

#[test]
fn a_schedule_is_no_trouble_until_it_is_used_up() {
    let mut gateway = stuck_key(hourly());
    for attempt in 2..=4 {
        let (ledger, now, status) = (&gateway.rig.ledger, gateway.rig.now, gateway.status());
        assert_eq!((status.waiting, status.backlog, ledger.oldest_unsettled(now)), (200, 0, Duration::ZERO));
        let first = ledger.waiting(1, now).remove(0);
        assert_eq!((first.offset, first.attempt, first.last_reason.as_deref()), (0, attempt, Some("declined")));
        assert!(ledger.stuck(9, now).is_empty());
        gateway.pass(HOUR);
        gateway.work(|_| false);
    }
    let (ledger, now) = (&gateway.rig.ledger, gateway.rig.now);
    assert!(ledger.stuck(999, now).iter().any(|it| (it.offset, it.attempt) == (0, 5)));
    assert!(gateway.status().backlog > 0 && ledger.oldest_unsettled(now) > Duration::ZERO);
}
