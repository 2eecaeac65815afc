//! How far ahead of its receivers a member unpacks records.

use super::*;

const BATCH: usize = 200;
const KEYS: i64 = 20;

/// A member whose fetcher never runs out of records.
struct Reader {
    rig: Rig,
    assignment: Assignment,
    unpacked: i64,
}

impl Reader {
    fn new() -> Self {
        let mut rig = Rig::assigned(CommitPolicy::Auto);
        let (assignment, _) = fetched(&rig.turn(start(0))).unwrap();
        rig.turn(Event::Tick(Readings { capacity_bytes: 8 << 20, ..Readings::default() }));
        Self { rig, assignment, unpacked: 0 }
    }

    fn receive(&mut self, ack: Option<Batch>, max_per_key: usize) -> Option<Batch> {
        let (lease, (reply, mut answer)) = (Duration::from_secs(30), oneshot::channel());
        let request =
            LeaseRequest { max_records: BATCH, max_bytes: 1 << 20, max_per_key, lease, window: None, continues: None };
        let waiter = Waiter { request, deadline: self.rig.now + lease, stale: Vec::new(), reply };
        let (machine, ack) = (&mut self.rig.machine, ack.iter().map(|batch| batch.receipt).collect());
        machine.handle(Event::Time(self.rig.now, Conditions::default()));
        machine.handle(Event::Command(Command::Receive { ack, waiter }));
        while let Some(action) = machine.poll_action() {
            let Action::Unpack { most } = action else { continue };
            for offset in self.unpacked..self.unpacked + most as i64 {
                // Other keys begin after four batches.
                let key = if offset < 4 * BATCH as i64 { offset % KEYS } else { offset };
                let payload = Payload::new(Some(&key.to_be_bytes()), Some(&[0; 500]), &[], None);
                machine.handle_arrival(self.assignment, Arrival::Record { offset, payload });
            }
            self.unpacked += most as i64;
        }
        batch(&mut answer)
    }
}

#[test]
fn a_receiver_that_holds_every_key_gets_full_batches_with_one_more_unpacked() {
    let (mut reader, mut held) = (Reader::new(), None);
    for received in 1..=6 {
        held = reader.receive(held, usize::MAX);
        assert_eq!(held.as_ref().unwrap().records.len(), BATCH);
        assert_eq!(reader.unpacked, (received + 1) * BATCH as i64);
    }
}

#[test]
fn records_that_a_receiver_cannot_have_do_not_make_its_batch_short() {
    let mut reader = Reader::new();
    reader.receive(None, usize::MAX).unwrap();
    let beside_a_lease = reader.receive(None, usize::MAX).unwrap().records;
    assert_eq!((beside_a_lease.len(), beside_a_lease[0].record.offset), (BATCH, 4 * BATCH as i64));

    assert_eq!(Reader::new().receive(None, 1).unwrap().records.len(), BATCH);
}
