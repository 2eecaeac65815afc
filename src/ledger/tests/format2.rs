use fastrand::Rng;

use super::checkpoint::any_progress;
use super::gateway::*;
use super::*;
use crate::config::Ordering;
use crate::ledger::checkpoint::{Format, History, Overflow, Progress};
use crate::ledger::slot::{Failures, Wait};

fn example() -> Progress {
    let history = |attempts, due_ms, wait| History {
        failures: Failures { attempts, counted_attempts: 1 },
        due_ms: Some(due_ms),
        wait,
        reason: Some("no".into()),
    };
    Progress {
        base: 100,
        high: 110,
        unsettled: vec![100, 103],
        histories: vec![(100, history(2, START_MS, Wait::Planned)), (103, history(1, START_MS - 1, Wait::Unplanned))],
        overflow: Some(Overflow { to: 112, until_ms: START_MS }),
        ..Progress::default()
    }
}

fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc32fast::hash(&[b"orders/0", &bytes[..]].concat()).to_be_bytes());
    bytes
}

/// Brokers hold these bytes, so a change that breaks them needs a new format.
#[test]
fn the_stored_format_does_not_change() {
    use base64::Engine;
    // The set, two failures, and their end at 110 + 2^41.
    let format1 = [100, 10, 0, 0b1001, 0, 0, 2, 1, 2, 1, 1, 0x86, 0x80, 0x80, 0x80, 0x80, 0x40, 0, 0];
    let content = [
        &crc32fast::hash(&format1).to_be_bytes()[..],
        &[1, 20, 0x1e, 0, 2, 1, 0x80, 0xc0, 0xe2, 0x85, 0xe3, 0x68, 0, 2, b'n', b'o', 0x0e, 6, 1, 1, 1, 0],
        &[2, 6, 12, 0x80, 0xa4, 0xa7, 0xda, 6],
    ]
    .concat();
    let trailer = [&[34], &content[..], &crc32fast::hash(&content).to_be_bytes()].concat();
    let bits = Vec::from_iter(trailer.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1)));
    let narrow = bits.chunks(7).map(|bits| bits.iter().rfold(0, |byte, bit| byte << 1 | bit));
    let text =
        base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(seal(format1.into_iter().chain(narrow).collect()));
    let checkpoint = example().format2(MAX_METADATA_CHARS).unwrap().seal(&at(0));
    assert_eq!(checkpoint.metadata, format!("postern1:{text}"));
    assert_eq!(Progress::decode(&at(0), &checkpoint).unwrap().0, example());

    let key = order_key_of(&Payload::new(Some(b"123456789"), None, &[], None), Ordering::Key).unwrap();
    let records = [100, 103].map(|offset| (offset, key, History::default()));
    let snapshot = Progress { high: 110, ..Progress::at(100) }.snapshot(&at(0), Ordering::Key, records.into_iter());
    let fields = [2, 100, 10, 1, 3, 13, 0, 1, 0, 0xae, 0x8b, 0x14, 0x86, 0x0a, 0x79, 0x98, 0x88, 0, 6];
    assert_eq!(snapshot, seal(fields.into()));
    assert!(is_sound_snapshot(&at(0), 100, &seal([&fields[..], &[9, 2, 7, 7]].concat())), "a later version's section");
    assert!(!is_sound_snapshot(&at(0), 101, &snapshot) && !is_sound_snapshot(&at(1), 100, &snapshot));
}

#[test]
fn whatever_has_no_room_every_ack_is_kept_and_nothing_is_due_earlier() {
    let (mut cut, mut whole) = (0, 0);
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut written = any_progress(&mut rng);
        for (_, history) in &mut written.histories {
            history.due_ms = rng.bool().then(|| START_MS + rng.i64(0..1 << 27));
            history.reason = rng.bool().then(|| "é".repeat(rng.usize(..4) * 80).into());
        }
        let Some(mut encoded) = written.format2(MAX_METADATA_CHARS) else { continue };
        let is_whole = encoded.is_whole;
        if rng.bool() {
            encoded.pad(MAX_METADATA_CHARS);
        }
        let (read, _) = Progress::decode(&at(0), &encoded.seal(&at(0))).unwrap();
        assert_eq!((read.base, read.high, &read.unsettled), (written.base, written.high, &written.unsettled), "{seed}");
        assert_eq!(is_whole, read == written, "seed {seed}");
        for (index, (offset, history)) in written.histories.iter().enumerate() {
            let overflow = read.overflow.filter(|it| *offset < it.to).map(|it| it.until_ms);
            assert!(read.histories.get(index).map_or(overflow, |(_, it)| it.due_ms) >= history.due_ms, "seed {seed}");
            if let Some((other, it)) = read.histories.get(index) {
                assert_eq!((other, it.failures), (offset, history.failures), "seed {seed}");
                assert!(it.due_ms <= history.due_ms.map(|due_ms| due_ms + 60_000), "seed {seed}");
            }
        }
        (cut, whole) = (cut + usize::from(read.overflow.is_some()), whole + usize::from(is_whole));
    }
    assert!(cut > 10 && whole > 10, "{cut} were cut, and {whole} whole");
}

#[test]
fn any_snapshot_under_a_valid_checksum_leaves_the_ledger_working() {
    let log = (0..30).map(|index| if index % 7 == 0 { scheduled(0, 1, HOUR) } else { record(index % 4, 1) });
    let mut origin = Gateway::new(hourly(), 1 << 20, log);
    origin.work(|offset| offset % 4 == 1);
    let ledger = &origin.rig.ledger;
    let sound = ledger.snapshot(ledger.partitions.values().next().unwrap(), origin.rig.now).2.bytes;
    let mut accepted = 0;
    for seed in 0..1_000 {
        let (mut rng, mut bytes) = (Rng::with_seed(seed), sound[..sound.len() - 4].to_vec());
        for _ in 0..rng.usize(1..4) {
            let index = rng.usize(3..bytes.len());
            bytes[index] = rng.u8(..) >> rng.u8(..8);
        }
        let snapshot = seal(bytes);
        accepted += usize::from(is_sound_snapshot(&at(0), 0, &snapshot));
        origin.stored = (0.into(), Some(snapshot.into()));
        origin.crash();
        origin.pass(HOUR * 2);
        origin.work(|offset| offset % 3 > 0);
        origin.rig.ledger.stuck(9, origin.rig.now);
        origin.status();
        origin.store();
    }
    assert!(accepted > 200, "only {accepted} got past the parser");
}

#[test]
fn a_due_time_and_a_reason_pass_to_the_next_owner_in_the_least_form_that_holds_them() {
    for (records, storage) in [(0, Storage::Format1), (2, Storage::Metadata), (1_000, Storage::StateTopic)] {
        let config = GroupConfig::default();
        let mut gateway = Gateway::new(config, 1 << 20, (0..records + 2).map(|key| record(key, 1)));
        let delivered: Vec<_> = (0..3).flat_map(|_| gateway.receive(500)).collect();
        let retry = |it: &Delivery| Retry { receipt: it.receipt, delay: Some(HOUR), reason: Some("busy".into()) };
        let (retry, ack) = (delivered[2..].iter().map(retry).collect(), vec![delivered[1].receipt]);
        gateway.rig.settle(Settlement { retry, ack, ..Settlement::default() });
        gateway.store();
        let snapshot = &gateway.stored.1;
        let format = Progress::decode(&at(0), &gateway.stored.0).unwrap().1;
        let form = [format == Format::One && snapshot.is_none(), format == Format::Two, snapshot.is_some()];
        assert!(form[storage as usize] && gateway.rig.ledger.wants_storage() == storage);

        gateway.pass(HOUR - Duration::from_secs(5));
        gateway.crash();
        assert_eq!(gateway.work(|_| true), [0]);
        let stuck = gateway.rig.ledger.stuck(9_999, gateway.rig.now);
        assert!(stuck.len() == records as usize && stuck.iter().all(|it| it.last_reason.as_deref() == Some("busy")));
        gateway.pass(Duration::from_secs(5));
        assert_eq!(gateway.work(|_| true).len(), records as usize);
    }
}

#[test]
fn under_format_1_a_delay_beyond_the_backoff_is_not_cut_short() {
    let mut gateway = Gateway::with_storage(GroupConfig::default(), 1 << 20, Storage::Format1, [record(0, 1)]);
    let retry = vec![Retry { delay: Some(HOUR), ..retry(gateway.receive(1)[0].receipt) }];
    gateway.rig.settle(Settlement { retry, ..Settlement::default() });
    for _ in 0..2 {
        gateway.restart();
        assert!(gateway.stored.0.metadata.starts_with("postern1:") && gateway.work(|_| true).is_empty());
    }
    gateway.pass(HOUR - gateway.age() - Duration::from_millis(1));
    assert!(gateway.receive(1).is_empty());
    gateway.pass(Duration::from_secs(2));
    assert_eq!(gateway.receive(1)[0].attempt, 2);
}

/// Its records are all put off, for an hour and up to `spread` more, and then one more is written.
fn put_off(records: u32, spread: Duration, storage: Storage) -> Gateway {
    let mut gateway =
        Gateway::with_storage(GroupConfig::default(), 4 << 20, storage, (0..records).map(|it| record(it, 1)));
    let (delivered, mut rng) = ((0..3).flat_map(|_| gateway.receive(500)), Rng::with_seed(1));
    let release =
        delivered.map(|it| Release { receipt: it.receipt, delay: HOUR + spread.mul_f64(rng.f64()) }).collect();
    gateway.rig.settle(Settlement { release, ..Settlement::default() });
    gateway.store();
    gateway.log.push(Some(record(records, 1)));
    gateway
}

#[test]
fn under_format_1_a_long_delay_stops_no_other_key() {
    let mut gateway = put_off(1, Duration::ZERO, Storage::Format1);
    assert_eq!(gateway.work(|_| true), [1]);
    assert!(gateway.rig.ledger.stuck(9, gateway.rig.now).is_empty());
}

#[test]
fn long_delays_that_have_no_room_are_stuck_and_stop_intake_until_they_can_be_stored() {
    let mut gateway = put_off(1_500, HOUR, Storage::Metadata);
    assert_eq!((gateway.work(|_| true).len(), gateway.status().state), (0, PartitionState::CheckpointFull));
    let (ledger, now) = (&mut gateway.rig.ledger, gateway.rig.now);
    assert_eq!((ledger.stuck(9, now).len(), ledger.wants_storage()), (9, Storage::StateTopic));
    assert!(ledger.is_confined());
    ledger.handle_storage(Storage::StateTopic, now);
    gateway.store();
    assert_eq!((gateway.work(|_| true), gateway.rig.ledger.stuck(9, now).len()), (vec![1_500], 0));
    assert!(!gateway.rig.ledger.is_confined());
}

#[test]
fn without_a_state_topic_thousands_of_long_waits_stop_no_other_key_and_none_ends_early() {
    const WAITS: i64 = 2_800;
    let log = (0..WAITS as u32 * 10).map(|key| record(key, 1));
    let mut gateway = Gateway::with_storage(hourly(), 4 << 20, Storage::Metadata, log);
    let mut failed_at = Vec::new();
    while let records = gateway.receive(500)
        && !records.is_empty()
    {
        let (bad, good): (Vec<_>, Vec<_>) = records.iter().partition(|it| it.record.offset % 10 == 0);
        failed_at.extend(bad.iter().map(|_| gateway.age()));
        let (retry, ack) = (bad.iter().map(|it| retry(it.receipt)), good.iter().map(|it| it.receipt));
        gateway.rig.settle(Settlement { retry: retry.collect(), ack: ack.collect(), ..Settlement::default() });
        gateway.pass(Duration::from_secs(3));
        gateway.store();
    }
    assert_eq!((failed_at.len() as i64, gateway.rig.ledger.is_confined()), (WAITS, false));
    for _ in 0..3 {
        gateway.restart();
        assert!(gateway.receive(1).is_empty());
        gateway.rig.ledger.handle_doubt();
    }
    gateway.pass(HOUR - gateway.age() - Duration::from_secs(1));
    let mut delivered = 0;
    while gateway.age() < HOUR * 2 {
        for it in gateway.receive(500) {
            let waited = gateway.age() - failed_at[it.record.offset as usize / 10];
            assert!((HOUR..HOUR + Duration::from_secs(65)).contains(&waited) && it.attempt == 2, "{waited:?}");
            gateway.rig.ack(it.receipt);
            delivered += 1;
        }
        gateway.pass(Duration::from_secs(1));
    }
    assert_eq!(delivered, WAITS);
}

#[test]
fn a_new_owner_starts_its_fetch_before_its_first_sweep() {
    let mut rig = Rig::new(GroupConfig::default());
    let records = [(0, 1, History::default())].into_iter();
    let snapshot = Progress { high: 1, ..Progress::at(0) }.snapshot(&at(0), Ordering::Key, records);
    rig.ledger.handle_assigned(at(0), rig.now);
    let Some(Action::Load { assignment, .. }) = rig.actions().pop() else { panic!("no lookup") };
    rig.ledger.handle_loaded(assignment, &0.into(), Some(&snapshot), rig.now);
    assert!(matches!(rig.actions()[..], [Action::Fetch { .. }, Action::Refetch { .. }]));
}

#[test]
fn acks_that_have_outgrown_the_metadata_are_not_cut_when_an_old_member_joins() {
    let mut gateway = Gateway::new(hourly(), 1 << 20, (0..30_000).map(|index| record(index % 5, 1)));
    assert_eq!(gateway.work(|offset| offset % 5 > 0).len(), 24_000);
    gateway.storage = Storage::Format1;
    gateway.restart();
    gateway.restart();
    gateway.pass(HOUR);
    assert_eq!(gateway.work(|_| true), Vec::from_iter((0..30_000).step_by(5)));
}
