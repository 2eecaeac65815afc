use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fastrand::Rng;

use super::*;
use crate::ledger::checkpoint::{History, Progress, fits, list_entry_bytes};
use crate::ledger::slot::Failures;

fn progress(high: i64, unsettled: &[i64], failures: &[(i64, u32, u32)]) -> Progress {
    let failures = failures
        .iter()
        .map(|&(offset, attempts, counted_attempts)| (offset, failed(Failures { attempts, counted_attempts })));
    Progress { base: 100, high, unsettled: unsettled.into(), histories: failures.collect(), ..Progress::default() }
}

fn failed(failures: Failures) -> History {
    History { failures, ..History::default() }
}

fn encode(progress: &Progress) -> Checkpoint {
    progress.format1(MAX_METADATA_CHARS, |_| true).seal(&at(0))
}

fn decode(at: &TopicPartition, checkpoint: &Checkpoint) -> Progress {
    Progress::decode(at, checkpoint).map_or(Progress::at(checkpoint.offset), |(progress, _)| progress)
}

/// Brokers hold these strings, so a change that breaks one needs a new prefix.
#[test]
fn the_stored_format_does_not_change() {
    for (progress, metadata) in [
        (progress(100, &[], &[]), ""),
        // A bitmap, a list, attempts alone, and a bitmap with attempts.
        (progress(110, &[100, 102, 103, 108], &[]), "postern1:ZAoADQE55jDG"),
        (progress(5_100, &[100, 300], &[]), "postern1:ZIgnAwDHAciYQaE"),
        (progress(100, &[], &[(100, 3, 2), (107, 200, 0)]), "postern1:ZAAAAAMCBsgBAJOKgz8"),
        (progress(102, &[100], &[(100, 1, 1)]), "postern1:ZAIAAQABATP7PUg"),
    ] {
        let checkpoint = Checkpoint { offset: 100, metadata: metadata.into(), leader_epoch: None };
        assert_eq!(encode(&progress), checkpoint);
        assert_eq!(decode(&at(0), &checkpoint), progress);
    }
}

#[test]
fn foreign_moved_and_damaged_metadata_is_ignored() {
    let good = encode(&progress(110, &[100, 102], &[]));
    let ignored = |partition, offset, metadata: &str| {
        let read = decode(&at(partition), &Checkpoint { offset, metadata: metadata.into(), leader_epoch: None });
        read == Progress { base: offset, high: offset, ..Progress::default() }
    };
    assert!(!ignored(0, 100, &good.metadata));
    assert!(ignored(1, 100, &good.metadata), "another partition");
    assert!(ignored(0, 101, &good.metadata), "an offset that a tool has moved");
    assert!(ignored(0, 100, &good.metadata.replace("postern1", "postern3")));
    assert!(ignored(0, 100, "{\"host\":\"ünïcode\"}"));
    for end in 0..good.metadata.len() {
        assert!(ignored(0, 100, &good.metadata[..end]));
        assert!(ignored(0, 100, &format!("{}~{}", &good.metadata[..end], &good.metadata[end + 1..])));
    }
}

/// Any window that admission allows, up to one that fills the checkpoint, with any part of it settled.
pub fn any_progress(rng: &mut Rng) -> Progress {
    let base = rng.i64(0..1 << 62) >> rng.u32(..62);
    let (max_gap, records) = (1 << rng.choice([0, 0, 2, 8, 20, 48]).unwrap(), 1 << rng.u32(..16));
    let (mut window, mut list_bytes) = (vec![base], 1);
    while let last = window[window.len() - 1]
        && let next = last + rng.i64(1..=max_gap)
        && window.len() < records
        && fits(next + 1 - base, list_bytes + list_entry_bytes(last, next), MAX_METADATA_CHARS)
    {
        list_bytes += list_entry_bytes(last, next);
        window.push(next);
    }
    let (settling, failing) = (rng.f32().powi(3), rng.f32().powi(3));
    let high = window.pop().unwrap() + 1;
    window.retain(|_| rng.f32() >= settling);
    let mut failures = Vec::new();
    for &offset in &window {
        let counts = Failures { attempts: (rng.u32(..) >> rng.u32(..32)).max(1), counted_attempts: rng.u32(..9) };
        failures.extend((rng.f32() < failing).then_some((offset, failed(counts))));
    }
    Progress {
        base: window.first().copied().unwrap_or(high),
        high,
        has_transacted: rng.bool() && !window.is_empty(),
        unsettled: window,
        histories: failures,
        ..Progress::default()
    }
}

#[test]
fn every_ack_survives_within_the_limit_and_only_attempts_are_cut() {
    let (mut longest, mut cut) = (0, false);
    for seed in 0..500 {
        let written = any_progress(&mut Rng::with_seed(seed));
        let checkpoint = encode(&written);
        let read = decode(&at(0), &checkpoint);
        assert_eq!((read.base, read.high, &read.unsettled), (written.base, written.high, &written.unsettled), "{seed}");
        assert!(written.histories.starts_with(&read.histories), "seed {seed}");
        if read.histories.len() < written.histories.len() {
            assert!(checkpoint.metadata.len() > 3_950, "seed {seed} cuts attempts that had room");
            cut = true;
        }
        longest = longest.max(checkpoint.metadata.len());
    }
    assert!(cut && (3_973..=3_983).contains(&longest), "the longest had {longest} characters");
}

#[test]
fn padding_fills_the_limit_and_adds_only_records_that_never_failed() {
    for seed in 0..200 {
        let written = any_progress(&mut Rng::with_seed(seed));
        let plain = decode(&at(0), &encode(&written));
        let mut encoded = written.format1(MAX_METADATA_CHARS, |_| true);
        encoded.pad(MAX_METADATA_CHARS);
        let checkpoint = encoded.seal(&at(0));
        let padded = decode(&at(0), &checkpoint);
        assert_eq!(padded, plain, "seed {seed}");
        assert!((3_978..=3_981).contains(&checkpoint.metadata.len()), "seed {seed}");
    }
}

#[test]
fn the_next_owner_delivers_exactly_what_was_not_acked() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let max_gap = 1 << rng.u32(..12);
        let log: Vec<i64> = (0..rng.i64(1..60)).map(|index| index * max_gap + rng.i64(0..max_gap)).collect();
        let (mut unacked, mut checkpoint) = (BTreeSet::from_iter(log.clone()), Checkpoint::default());
        for _ in 0..4 {
            let mut rig = Rig::new(GroupConfig::default());
            let assignment = rig.own(0, &checkpoint);
            let fetched = log[..rng.usize(..=log.len())].iter().filter(|&&offset| offset >= checkpoint.offset);
            let expected: Vec<i64> = fetched.clone().copied().filter(|offset| unacked.contains(offset)).collect();
            for &offset in fetched {
                rig.ledger.handle_fetched(assignment, offset, payload(None, 1), rig.now);
            }
            let records = rig.lease(100).map(|batch| batch.records).unwrap_or_default();
            assert_eq!(Vec::from_iter(records.iter().map(|it| it.record.offset)), expected, "seed {seed}");
            for delivery in records.iter().filter(|_| rng.bool()) {
                rig.ack(delivery.receipt);
                unacked.remove(&delivery.record.offset);
            }
            checkpoint = rig.commit().unwrap_or(checkpoint);
        }
    }
}

#[test]
fn any_bytes_under_a_valid_checksum_leave_the_ledger_working() {
    let mut accepted = 0;
    for seed in 0..4_000 {
        let mut rng = Rng::with_seed(seed);
        let base = rng.choice([0, 100, 100, i64::MAX - 9, i64::MAX]).unwrap();
        let mut bytes = Vec::new();
        prost::encoding::encode_varint(base as u64, &mut bytes);
        if seed % 2 == 0 {
            for _ in 0..rng.usize(..12) {
                let number = rng.choice([0, 1, 2, 3, 9, u32::MAX.into(), i64::MAX as u64 - 101, u64::MAX]).unwrap();
                prost::encoding::encode_varint(number, &mut bytes);
            }
        } else {
            bytes.extend([16, 0, 0b101, 0b1, 0, 3, 2, 1, 1, 1]);
            for _ in 0..rng.usize(1..3) {
                let index = rng.usize(..bytes.len());
                bytes.splice(index..index + rng.usize(..2), vec![rng.u8(..); rng.usize(..3)]);
            }
        }
        bytes.extend(crc32fast::hash(&[b"orders/0", &bytes[..]].concat()).to_be_bytes());
        let checkpoint = Checkpoint {
            offset: base,
            metadata: format!("postern1:{}", URL_SAFE_NO_PAD.encode(bytes)),
            leader_epoch: None,
        };
        accepted += usize::from(decode(&at(0), &checkpoint).high > base);

        let mut rig = Rig::new(GroupConfig::default());
        let assignment = rig.own(0, &checkpoint);
        for offset in (0..20).map(|step| base.saturating_add(step)) {
            rig.ledger.handle_fetched(assignment, offset, payload(None, 1), rig.now);
        }
        for delivery in rig.lease(100).into_iter().flat_map(|batch| batch.records) {
            drop(if rng.bool() { rig.ack(delivery.receipt) } else { rig.retry(delivery.receipt) });
        }
        rig.ledger.partition_status();
        assert!(rig.commit().is_none_or(|next| next.offset >= base && next.metadata.len() <= MAX_METADATA_CHARS));
    }
    assert!(accepted > 200, "only {accepted} inputs got past the parser");
}

#[test]
fn a_full_checkpoint_pauses_its_partition_until_the_stuck_records_go() {
    let mut rig = Rig::new(GroupConfig::default());
    let assignment = rig.own(0, &0.into());
    for index in 0..4_000 {
        rig.ledger.handle_fetched(assignment, index * 10, payload(None, 1), rig.now);
    }
    let batch = rig.lease(10_000).unwrap();
    assert_eq!((batch.records.len(), rig.ledger.partition_status()[0].state), (2_951, PartitionState::CheckpointFull));
    rig.ack(batch.receipt);
    assert_eq!(
        (rig.lease(10_000).unwrap().records.len(), rig.ledger.partition_status()[0].state),
        (1_049, PartitionState::Active)
    );
}
