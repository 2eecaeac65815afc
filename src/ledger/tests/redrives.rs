use super::*;
use crate::ledger::checkpoint::Progress;

const CURSOR: RedriveCursor = RedriveCursor { topic_id: 9, offset: 21 };

fn redrive(listed_at: i64, origin_offset: i64) -> Redrive {
    let topic = LetterTopic { name: TopicName::new("dead").unwrap(), id: 7 };
    Redrive { listed_at, topic, place: LetterPlace { origin_offset, partition: 1, offset: origin_offset + 50 } }
}

impl Rig {
    /// At offset 100, with the letters of offsets 3 and 4 listed.
    fn redriving() -> (Self, Assignment) {
        let mut rig = Self::new(dead_lettering(5));
        let assignment = rig.own(0, &100.into());
        rig.ledger.handle_redrives(assignment, vec![redrive(10, 3), redrive(20, 4)], CURSOR);
        assert!(rig.ledger.redrives_to_read().0.is_empty() && rig.ledger.wants_storage() == Storage::StateTopic);
        (rig, assignment)
    }

    /// Every letter has the key `a`.
    fn read_letters(&mut self) {
        self.ledger.handle_storage(Storage::StateTopic, self.now);
        for (assignment, _, redrive) in self.ledger.redrives_to_read().0 {
            self.ledger.handle_redriven(assignment, &redrive, Some(payload(Some(b'a'), 9)), self.now);
        }
    }

    fn settled_to(&self) -> Vec<i64> {
        self.ledger.redrives_to_report().iter().map(|(_, cursor)| cursor.offset).collect()
    }
}

#[test]
fn a_redriven_record_waits_for_its_keys_lease_and_then_goes_first() {
    let (mut rig, assignment) = Rig::redriving();
    for offset in [100, 101] {
        rig.ledger.handle_fetched(assignment, offset, payload(Some(b'a'), 9), rig.now);
    }
    let leased = rig.lease(1).unwrap();
    rig.read_letters();
    assert_eq!(rig.next(), [0; 0]);
    rig.ack(leased.receipt);
    assert_eq!(rig.next(), [3, 4, 101]);
    assert_eq!(rig.commit().unwrap().offset, 101);
}

#[test]
fn a_redriven_record_does_not_overtake_an_earlier_one_that_is_yet_to_be_fetched() {
    let mut rig = Rig::new(dead_lettering(5));
    let assignment = rig.own(0, &2.into());
    rig.ledger.handle_redrives(assignment, vec![redrive(10, 3)], CURSOR);
    rig.read_letters();
    assert_eq!(rig.next(), [0; 0]);
    rig.ledger.handle_fetched(assignment, 2, payload(Some(b'a'), 9), rig.now);
    rig.read_letters();
    assert_eq!(rig.next(), [2, 3]);
}

#[test]
fn the_checkpoint_lists_letters_until_they_are_settled_and_reported() {
    let (mut rig, _) = Rig::redriving();
    rig.read_letters();
    let batch = rig.lease(2).unwrap();
    rig.ack(batch.records[0].receipt);
    rig.retry(batch.records[1].receipt);
    assert_eq!(rig.settled_to(), [20]);

    let (checkpoint, mut next) = (rig.commit().unwrap(), Rig::new(dead_lettering(5)));
    let assignment = next.own(0, &checkpoint);
    assert_eq!(next.ledger.redrives_wanted(), [(assignment, Some(CURSOR))]);
    next.read_letters();
    next.pass(Duration::from_secs(60));
    let batch = next.lease(2).unwrap();
    assert_eq!((offsets(&batch), batch.records[0].attempt), (vec![4], 2));
    next.ack(batch.receipt);
    assert!(Progress::decode(&at(0), &next.commit().unwrap()).unwrap().0.redrives.is_some());
    assert_eq!(next.settled_to(), [21]);
    next.ledger.handle_redrives_reported(assignment, CURSOR);
    assert_eq!((next.commit(), next.ledger.wants_storage()), (Some(100.into()), Storage::Format1));
}

#[test]
fn letters_that_outgrow_the_metadata_go_into_a_snapshot() {
    let (mut rig, assignment) = Rig::redriving();
    let many: Vec<_> = (0..1_000).map(|index| redrive(21, 1_000_000 * index)).collect();
    rig.ledger.handle_redrives(assignment, many.clone(), RedriveCursor { offset: 22, ..CURSOR });
    rig.read_letters();
    let saved = rig.ledger.poll_commit(rig.now + Duration::from_secs(1)).unwrap().partitions.remove(0);
    let snapshot = saved.snapshot.unwrap().bytes;
    let progress = Progress::read_snapshot(&at(0), 100, &snapshot, crate::config::Ordering::Key, |_, _, _| {}).unwrap();
    assert_eq!((saved.checkpoint.offset, progress.high), (100, 100));
    assert!(progress.redrives.unwrap().pending[2..].iter().map(|(redrive, _)| redrive).eq(&many));
}

#[test]
fn a_seek_keeps_the_letters_but_for_one_that_a_transaction_settles_meanwhile() {
    for (outcome, expected) in [(CommitOutcome::Stored, &[4][..]), (CommitOutcome::Failed, &[3, 4])] {
        let (mut rig, assignment) = Rig::redriving();
        rig.read_letters();
        let batch = rig.lease(1).unwrap();
        rig.ledger.handle_transaction(TransactionId(1), &[batch.receipt], rig.now).unwrap();
        rig.ledger.poll_commit(rig.now).unwrap();
        rig.ledger.handle_seek(assignment, 200, rig.now);
        rig.ledger.handle_commit(outcome, rig.now);
        rig.read_letters();
        assert_eq!(rig.next(), expected);
    }
}
