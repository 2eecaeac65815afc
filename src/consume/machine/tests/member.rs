//! A member whose requests are all answered at once, by a Kafka that is up or down and has none of the snapshots that
//! earlier members wrote.

use std::ops::Range;

use super::*;
use crate::consume::state_topic::{Draft, Snapshot, StateRequest};
use crate::ledger::{Delivery, Retry};
use crate::record::{Checkpoint, DELIVER_AT};

const START_MS: i64 = 1_800_000_000_000;

pub struct Member {
    pub rig: Rig,
    pub conditions: Conditions,
    pub is_down: bool,
    pub has_failed_stop: bool,
    pub stored: Checkpoint,
    /// How many bytes each snapshot added to the state topic.
    pub written: Vec<usize>,
    assignment: Option<Assignment>,
    ticks: i64,
}

pub fn state(response: StateResponse) -> Event {
    Event::Response(Response::State(response))
}

impl Default for Member {
    fn default() -> Self {
        Self {
            rig: Rig::with(GroupConfig { idle_timeout: Duration::from_hours(24), ..GroupConfig::default() }),
            conditions: Conditions::default(),
            is_down: false,
            has_failed_stop: false,
            stored: 0.into(),
            written: Vec::new(),
            assignment: None,
            ticks: 0,
        }
    }
}

impl Member {
    pub fn starting_at(stored: Checkpoint) -> Self {
        let Event::Response(Response::Starts(mut starts)) = start(0) else { unreachable!() };
        starts[0].as_mut().unwrap().checkpoint = stored.clone();
        let mut member = Self { stored, ..Self::default() };
        member.turn(Event::Response(Response::Starts(starts)));
        member.pass(1);
        member
    }

    pub fn write(&mut self, drafts: Vec<Draft>) -> Event {
        let write = |draft: Draft| {
            let (offset, packed) = (self.written.len() as i64, draft.pack(self.written.len() as u64, 1).unwrap());
            self.written.push(packed.chunks.iter().map(|(_, value)| value.len()).sum());
            packed.confirm(offset).unwrap()
        };
        state(StateResponse::Write(Ok(drafts.into_iter().map(write).collect())))
    }

    /// No time passes.
    pub fn turn(&mut self, event: Event) {
        self.rig.machine.handle(Event::Time(self.rig.now, self.conditions.clone()));
        self.rig.machine.handle(event);
        self.rig.machine.handle(Event::BufferEmpty);
        while let Some(action) = self.rig.machine.poll_action() {
            match action {
                Action::Fetch { assignment, .. } => self.assignment = Some(assignment),
                Action::FailStop => self.has_failed_stop = true,
                Action::Request(request) => {
                    if let Some(event) = self.answer(request) {
                        self.rig.machine.handle(event);
                    }
                }
                _ => {}
            }
        }
    }

    fn answer(&mut self, request: Request) -> Option<Event> {
        let down = Error::new(Reason::KafkaUnavailable, "no broker answers");
        Some(match request {
            Request::State(StateRequest::OldMember) if self.is_down => state(StateResponse::OldMember(Err(down))),
            Request::Commit(_) if self.is_down => Event::Response(Response::Saved(Err(down))),
            Request::State(StateRequest::OldMember) => state(StateResponse::OldMember(Ok(None))),
            Request::State(StateRequest::Open) => state(StateResponse::Open(Ok(1))),
            Request::State(StateRequest::Read(..)) => state(StateResponse::Read(Ok(Snapshot::Gone))),
            Request::State(StateRequest::Write(drafts)) => self.write(drafts),
            Request::Commit(mut commit) => {
                self.stored = commit.partitions.remove(0).saved.checkpoint;
                let transacted = Response::Transacted { outcome: CommitOutcome::Stored, failure: None };
                if commit.transactions.is_some() { Event::Response(transacted) } else { saved() }
            }
            _ => return None,
        })
    }

    /// The wall clock wavers against the other by a millisecond, as its readings do.
    pub fn pass(&mut self, seconds: u64) {
        for _ in 0..seconds {
            (self.rig.now, self.ticks) = (self.rig.now + Duration::from_secs(1), self.ticks + 1);
            let unix_ms = START_MS + (self.rig.now - self.rig.machine.context.origin).as_millis() as i64;
            let (unix_ms, capacity_bytes) = (unix_ms - self.ticks % 2, 4 << 20);
            self.turn(Event::Tick(Readings { unix_ms, capacity_bytes, ..Readings::default() }));
        }
    }

    /// Each record has a key of its own.
    pub fn fetch(&mut self, offsets: Range<i64>) {
        for offset in offsets {
            self.arrive(offset, &[]);
        }
    }

    /// It is due that many seconds after the member began.
    pub fn fetch_scheduled(&mut self, offset: i64, seconds: i64) {
        self.arrive(offset, &[(DELIVER_AT.as_bytes(), Some((START_MS + seconds * 1_000).to_string().as_bytes()))]);
    }

    fn arrive(&mut self, offset: i64, headers: &[(&[u8], Option<&[u8]>)]) {
        let payload = Payload::new(Some(&offset.to_be_bytes()), None, headers, None);
        self.rig.machine.handle_arrival(self.assignment.unwrap(), Arrival::Record { offset, payload });
    }

    pub fn receive(&mut self) -> Vec<Delivery> {
        // The commits that make room in the checkpoint come first.
        self.turn(Event::Command(Command::Wake));
        let (lease, (reply, mut answer)) = (Duration::from_secs(30), oneshot::channel());
        let request = LeaseRequest {
            max_records: 2_000,
            max_bytes: 1 << 20,
            max_per_key: 1,
            lease,
            window: None,
            continues: None,
        };
        let waiter = Waiter { request, deadline: self.rig.now, stale: Vec::new(), reply };
        self.turn(Event::Command(Command::Receive { ack: Vec::new(), waiter }));
        batch(&mut answer).map(|batch| batch.records).unwrap_or_default()
    }

    /// Takes a batch, retries those that have a `delay` and acks the rest, and waits for the commit. A retry's reason
    /// is its delay in whole days. Returns the batch's offsets.
    pub fn settle(&mut self, mut delay: impl FnMut(i64) -> Option<Duration>) -> Vec<i64> {
        let (records, mut settlement) = (self.receive(), Settlement::default());
        for &Delivery { ref record, receipt, .. } in &records {
            match delay(record.offset) {
                None => settlement.ack.push(receipt),
                Some(delay) => {
                    let reason = Some(format!("{} days", delay.as_secs() / 86_400));
                    settlement.retry.push(Retry { receipt, delay: Some(delay), reason });
                }
            }
        }
        self.turn(Event::Command(Command::Settle { settlement, reply: oneshot::channel().0 }));
        self.pass(1);
        records.iter().map(|it| it.record.offset).collect()
    }
}
