use super::*;

impl Rig {
    fn lease_on(&mut self, held: Option<Receipt>, max_records: usize) -> Option<Batch> {
        self.ledger.lease(&LeaseRequest { continues: held, ..request(max_records) }, self.now)
    }
}

#[test]
fn only_the_holder_of_a_key_gets_its_later_records_and_then_has_one_lease() {
    let (mut rig, _) = Rig::with_keys(GroupConfig::default(), "aaba");
    let first = rig.lease(1).unwrap();
    assert_eq!(rig.next(), [2]);
    let second = rig.lease_on(Some(first.receipt), 9).unwrap();
    assert_eq!(offsets(&second), [1, 3]);
    assert_eq!(rig.ack(first.records[0].receipt), [StaleReason::Redelivered]);
    rig.settle(Settlement::unseen(second.receipt));
    assert_eq!(rig.next(), [0, 1, 3]);
}

#[test]
fn a_lapsed_batch_is_delivered_again_and_a_draining_one_is_not_continued() {
    let (mut rig, assignment) = Rig::with_keys(GroupConfig::default(), "aaa");
    let lapsed = rig.lease(1).unwrap();
    rig.pass(LEASE);
    let again = rig.lease_on(Some(lapsed.receipt), 2).unwrap();
    assert_eq!(offsets(&again), [0, 1]);
    rig.ledger.handle_revoked(assignment, rig.now + LEASE, rig.now);
    assert!(rig.lease_on(Some(again.receipt), 9).is_none());
    assert_eq!(Vec::from_iter(rig.ledger.claims_of(again.receipt).iter().map(|it| it.draining)), [true, true]);
}

#[test]
fn a_lone_receiver_that_continues_sees_the_log_in_order_whatever_it_acks_or_gives_back() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let ordering = [crate::config::Ordering::Key, crate::config::Ordering::Partition][random.usize(..2)];
        let keys: String = (0..60).map(|_| random.char('a'..='d')).collect();
        let (mut rig, _) = Rig::with_keys(GroupConfig { ordering: Some(ordering), ..GroupConfig::default() }, &keys);
        let (mut held, mut committed, mut position) = (None, 0, 0);
        while let Some(batch) = rig.lease_on(held, random.usize(1..6)) {
            let end = position + batch.records.len() as i64;
            assert_eq!(offsets(&batch), Vec::from_iter(position..end), "seed {seed}");
            (held, position) = (Some(batch.receipt), end);
            let claims = rig.ledger.claims_of(batch.receipt);
            assert!(claims.iter().map(|it| it.offset).eq(committed..position), "seed {seed}");
            let (before, after) = claims.split_at(random.usize(..=claims.len()));
            match random.u8(..3) {
                0 => {
                    let ack = before.iter().map(|it| it.receipt).collect();
                    assert_eq!(rig.settle(Settlement { ack, ..Settlement::default() }), [], "seed {seed}");
                    committed += before.len() as i64;
                }
                1 => {
                    let release = after.iter().map(|it| Release { receipt: it.receipt, delay: Duration::ZERO });
                    rig.settle(Settlement { release: release.collect(), ..Settlement::default() });
                    position -= after.len() as i64;
                }
                _ => {}
            }
        }
        assert_eq!((position, rig.commit().map_or(0, |it| it.offset)), (60, committed), "seed {seed}");
    }
}
