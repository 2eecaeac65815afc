//! Checkpoints that pass through version 0.1.0. `tests/upgrade` runs that version itself.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use fastrand::Rng;
use prost::encoding::{decode_varint, encode_varint};

use super::checkpoint::any_progress;
use super::gateway::*;
use super::*;
use crate::ledger::checkpoint::{Format, History, Progress, StoredRedrives, chars_for_acks, fits};

/// A checkpoint as 0.1.0 reads it.
struct Old {
    set: Progress,
    /// Each one's offset and counts.
    failures: Vec<(i64, u32, u32)>,
}

impl Old {
    fn read(checkpoint: &Checkpoint) -> Self {
        if checkpoint.metadata.is_empty() {
            return Self { set: Progress::at(checkpoint.offset), failures: Vec::new() };
        }
        assert!(checkpoint.metadata.len() <= MAX_METADATA_CHARS);
        let Progress { base, high, unsettled, has_transacted, .. } = Progress::decode(&at(0), checkpoint).unwrap().0;
        let set = Progress { base, high, unsettled, ..Progress::default() };
        let all = fields(checkpoint);
        // It passes over the mark of transactions, and does not write it again.
        let marked = set_fields(&Progress { has_transacted, ..set.clone() });
        let (mut rest, mut next) = (all.strip_prefix(&marked[..]).unwrap(), base);
        let mut failures = Vec::new();
        while !rest.is_empty() {
            let [gap, attempts, counted] = [(); 3].map(|()| decode_varint(&mut rest).unwrap());
            next += i64::try_from(gap).unwrap() + 1;
            failures.push((next - 1, attempts.try_into().unwrap(), counted.try_into().unwrap()));
        }
        Self { set, failures }
    }

    fn write(&self) -> Checkpoint {
        let (mut bytes, mut next) = (set_fields(&self.set), self.set.base);
        for &(offset, attempts, counted) in &self.failures {
            for number in [(offset - std::mem::replace(&mut next, offset + 1)) as u64, attempts.into(), counted.into()]
            {
                encode_varint(number, &mut bytes);
            }
        }
        bytes.extend(crc32fast::hash(&[b"orders/0", &bytes[..]].concat()).to_be_bytes());
        Checkpoint { metadata: format!("postern1:{}", URL_SAFE_NO_PAD.encode(bytes)), ..self.set.base.into() }
    }

    /// The failures that it would ever apply.
    fn attempts(&self) -> Vec<(i64, u32)> {
        let near = self.failures.iter().filter(|it| (it.1, it.2) != (0, 0) && it.0 - self.set.high < 1 << 40);
        near.map(|it| (it.0, it.1)).collect()
    }
}

fn fields(checkpoint: &Checkpoint) -> Vec<u8> {
    let bytes = URL_SAFE_NO_PAD.decode(checkpoint.metadata.strip_prefix("postern1:").unwrap()).unwrap();
    bytes[..bytes.len() - 4].into()
}

fn set_fields(set: &Progress) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_varint(set.base as u64, &mut bytes);
    let checkpoint = set.format1(MAX_METADATA_CHARS, |_| true).seal(&at(0));
    if checkpoint.metadata.is_empty() { [bytes, vec![0, 0]].concat() } else { fields(&checkpoint) }
}

fn waiting(due_ms: i64) -> History {
    History { due_ms: Some(due_ms), ..History::default() }
}

#[test]
fn it_reads_every_ack_and_no_false_attempt_beside_due_times_marks_a_pointer_and_padding() {
    let mut attached = 0;
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let mut written = any_progress(&mut rng);
        for (_, history) in &mut written.histories {
            (history.due_ms, history.reason) = (Some(START_MS + rng.i64(0..1 << 27)), Some("é€".into()));
        }
        let has_pointer = rng.bool();
        let encoded =
            if has_pointer { written.before_pointer(MAX_METADATA_CHARS) } else { written.format2(MAX_METADATA_CHARS) };
        let Some(mut encoded) = encoded else { continue };
        let has_attempts = encoded.has_attempts;
        if !has_pointer && rng.u8(..4) == 0 {
            encoded.pad(MAX_METADATA_CHARS);
        }
        let mut checkpoint = encoded.seal(&at(0));
        let (before, pointer) = (Progress::decode(&at(0), &checkpoint), [rng.u8(..); MAX_POINTER_BYTES]);
        if has_pointer && before.is_some() {
            assert!(Attachment::Pointer.put_on(&at(0), &mut checkpoint, &pointer, 4_000), "seed {seed}");
            assert_eq!(Attachment::Pointer.of(&at(0), &checkpoint).unwrap(), pointer);
        }
        let is_marked = Attachment::Marks.put_on(&at(0), &mut checkpoint, &[0xff; 56], 4_000);
        assert_eq!(Attachment::Marks.of(&at(0), &checkpoint), is_marked.then(|| vec![0xff; 56]), "seed {seed}");
        assert_eq!(Progress::decode(&at(0), &checkpoint), before, "seed {seed}");
        attached += usize::from(is_marked);

        let old = Old::read(&checkpoint);
        assert_eq!((old.set.high, &old.set.unsettled), (written.high, &written.unsettled), "seed {seed}");
        let attempts = Vec::from_iter(written.histories.iter().map(|(offset, it)| (*offset, it.failures.attempts)));
        assert!(attempts.starts_with(&old.attempts()), "seed {seed}");
        assert_eq!(has_attempts, attempts == old.attempts(), "seed {seed}");
    }
    assert!(attached > 150, "only {attached} had room for marks");
}

#[test]
fn once_it_has_settled_a_record_only_marks_and_redrives_still_count() {
    let redrives = StoredRedrives { cursor: RedriveCursor { topic_id: 9, offset: 21 }, pending: Vec::new() };
    let histories = vec![(100, waiting(START_MS)), (103, waiting(START_MS))];
    let written =
        Progress { high: 110, unsettled: vec![100, 103], histories, redrives: Some(redrives), ..Progress::at(100) };
    let mut checkpoint = written.format2(MAX_METADATA_CHARS).unwrap().seal(&at(0));
    for attachment in [Attachment::Pointer, Attachment::Marks] {
        assert!(attachment.put_on(&at(0), &mut checkpoint, &[7; 8], 4_000));
    }
    let mut old = Old::read(&checkpoint);
    assert_eq!(old.write(), checkpoint);

    (old.set.base, old.set.unsettled) = (103, vec![103]);
    let found = |old: &Old| {
        let attached = [Attachment::Pointer, Attachment::Marks].map(|it| it.of(&at(0), &old.write()));
        (Progress::decode(&at(0), &old.write()).unwrap(), attached)
    };
    let expected = Progress { redrives: written.redrives, ..old.set.clone() };
    assert_eq!(found(&old), ((expected, Format::One), [None, Some(vec![7; 8])]));
    old.failures.truncate(old.failures.len() - 2);
    assert_eq!(found(&old), ((old.set.clone(), Format::One), [None, None]), "it has cut the trailer short");
}

#[test]
fn a_commit_with_a_snapshot_has_the_acks_too_unless_they_have_outgrown_it() {
    for (records, has_acks) in [(20_000, true), (30_000, false)] {
        let mut gateway = Gateway::new(hourly(), 1 << 20, (0..records).map(|index| record(index % 5, 1)));
        gateway.work(|offset| offset % 5 > 0);
        gateway.log.extend((0..1_000).map(|key| Some(record(key + 5, 1))));
        gateway.work(|_| false);
        gateway.store();
        let (old, listed) = (Old::read(&gateway.stored.0), (0..records.into()).step_by(5));
        assert!(gateway.stored.1.is_some());
        assert_eq!(old.set.unsettled.iter().copied().eq(listed), has_acks);
        assert_eq!(old.attempts().first(), has_acks.then_some(&(0, 1)));
    }
}

#[test]
fn a_due_time_that_only_it_has_stored_is_a_whole_backoff_away() {
    let mut gateway = Gateway::new(hourly(), 1 << 20, [record(0, 1)]);
    gateway.stored.0 = Old { set: Progress::at(0), failures: vec![(0, 1, 1)] }.write();
    gateway.crash();
    gateway.pass(HOUR - Duration::from_secs(5));
    assert_eq!(gateway.work(|_| true), [0; 0]);
    gateway.pass(Duration::from_secs(5));
    assert_eq!(gateway.work(|_| true), [0]);
}

#[test]
fn no_delay_is_cut_short_in_a_full_checkpoint_at_any_offset() {
    for (base_bits, gap) in (0..62).flat_map(|bits| [1, 9, 100, 10_000, 1 << 20, 1 << 34].map(|gap| (bits, gap))) {
        let (base, mut unsettled) = (1 << base_bits, Vec::new());
        let entry_bytes = prost::encoding::encoded_len_varint(gap as u64 - 1);
        while let span = (unsettled.len() as i64 + 1) * gap
            && let max_chars = chars_for_acks(base, span, MAX_METADATA_CHARS)
            && fits(span, (unsettled.len() + 1) * entry_bytes, max_chars)
        {
            assert!(
                max_chars == MAX_METADATA_CHARS || base >= 1 << 35 || span >= 1 << 28,
                "0.1.0 may have filled it further"
            );
            unsettled.push(base + span - gap);
        }
        let (last, high) = (unsettled[unsettled.len() - 1], unsettled[unsettled.len() - 1] + gap);
        let written = Progress { high, unsettled, histories: vec![(last, waiting(START_MS))], ..Progress::at(base) };
        let checkpoint = written.format1(MAX_METADATA_CHARS, |_| false).seal(&at(0));
        let overflow = Progress::decode(&at(0), &checkpoint).unwrap().0.overflow;
        assert!(overflow.is_some_and(|it| it.to > last && it.until_ms >= START_MS), "2^{base_bits} by {gap}");
    }
}
