//! What `produce::transactor` does for one transaction after another, with requests that are lost, late or refused.

use std::time::Instant;

use super::checks;
use super::scenario::{Kafka, Plant};
use super::sender::{Sender, Surroundings, unavailable};
use crate::kafka::{Code, TransactionFault};
use crate::produce::transaction::{Epoch, Next, Step, Transaction, TransactionError};
use crate::simulation::Run;

type Outcome = Result<Option<Epoch>, TransactionFault>;

/// One transaction, by the numbers of its records. Its offsets have one too.
pub struct Call {
    pub records: Vec<usize>,
    pub offsets: Option<usize>,
    pub in_calm: bool,
    pub result: Option<Result<(), TransactionError>>,
}

/// A step that has begun. With no outcome by then, it ends unanswered.
struct Attempt {
    number: u64,
    step: Step,
    ends_at: Instant,
    outcome: Option<Outcome>,
}

struct Request {
    attempt: u64,
    call: usize,
    step: Step,
    arrives_at: Instant,
}

#[derive(Default)]
pub struct Writer {
    pub calls: Vec<Call>,
    transaction: Option<Transaction>,
    attempt: Option<Attempt>,
    attempts: u64,
    requests: Vec<Request>,
    epoch: Option<Epoch>,
    sender: Option<Sender>,
}

impl Writer {
    pub fn is_idle(&self) -> bool {
        self.transaction.is_none()
    }

    pub fn has_strays(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn is_writing(&self) -> bool {
        matches!(self.attempt, Some(Attempt { step: Step::Write(_), .. }))
    }

    pub fn begin(&mut self, run: &mut Run, around: &mut Surroundings, call: Call) {
        if let Some(sender) = &mut self.sender {
            sender.accumulator.forget_idle(run.now);
            if sender.accumulator.producer().is_none() {
                self.epoch = None;
                self.drop_sender(around);
            }
        }
        let (has_records, has_offsets) = (!call.records.is_empty(), call.offsets.is_some());
        let timeout = around.scenario.policy.tuning.delivery_timeout;
        self.transaction = Some(Transaction::new(self.epoch.take(), has_records, has_offsets, timeout, run.now));
        self.calls.push(call);
    }

    pub fn due(&self, around: &Surroundings) -> Option<Instant> {
        let own = match (&self.attempt, self.transaction.as_ref().map(Transaction::poll)) {
            (Some(attempt), _) => Some(attempt.ends_at),
            (None, Some(Next::Attempt { at, .. })) => Some(at),
            _ => None,
        };
        let sender = self.sender.as_ref().filter(|_| self.is_writing()).map(|sender| sender.due(&around.scenario));
        self.requests.iter().map(|request| request.arrives_at).chain(own).chain(sender).min()
    }

    pub fn turn(&mut self, run: &mut Run, around: &mut Surroundings) {
        let now = run.now;
        for request in self.requests.extract_if(.., |request| request.arrives_at <= now).collect::<Vec<_>>() {
            self.arrive(run, around, &request);
        }
        while let Some(next) = self.transaction.as_ref().map(Transaction::poll) {
            match next {
                _ if self.attempt.is_some() => {
                    let Some(outcome) = self.poll_attempt(run, around) else { return };
                    run.trace(format_args!("the step ends with {outcome:?}"));
                    self.transaction.as_mut().unwrap().handle_outcome(outcome, now);
                }
                Next::Attempt { at, .. } if now < at => return,
                Next::Attempt { step, deadline, .. } => self.start(run, around, step, deadline),
                Next::Done(result, epoch) => {
                    run.trace(format_args!("transaction {} ends with {result:?}", self.calls.len() - 1));
                    (self.calls.last_mut().unwrap().result, self.epoch, self.transaction) = (Some(result), epoch, None);
                }
            }
        }
    }

    fn start(&mut self, run: &mut Run, around: &mut Surroundings, step: Step, deadline: Instant) {
        run.trace(format_args!("{step:?}"));
        self.attempts += 1;
        let (call, round_trip) = (self.calls.len() - 1, around.scenario.round_trip);
        let attempt = self.attempt.insert(Attempt { number: self.attempts, step, ends_at: deadline, outcome: None });
        if let Step::Write(epoch) = step {
            let is_held = self.calls[call].in_calm && around.cluster.coordinator.check_markers().is_err();
            run.check(checks::UNHELD, !is_held, format_args!("transaction {call} writes while the last one ends"));
            let sender = self.sender.get_or_insert_with(|| Sender::new(&around.scenario, run.now));
            if sender.accumulator.producer() != Some(epoch.producer) {
                sender.accumulator.handle_producer(&mut around.book, Ok(epoch.producer), run.now);
            }
            for &id in &self.calls[call].records {
                (around.book.records[id].admitted, around.book.records[id].key) = (run.now, Some(0));
                sender.push(around, id, run.now);
            }
            return;
        }
        let mut fail = |fault: TransactionFault| {
            (attempt.ends_at, attempt.outcome) = (deadline.min(run.now + round_trip), Some(Err(fault)));
        };
        let (mut rng, mut arrives_at) = (run.rng.fork(), Some(run.now + round_trip / 2));
        let delay = |rng: &mut fastrand::Rng, most_ms| std::time::Duration::from_millis(rng.u64(..most_ms));
        match if around.stormy { rng.u64(..around.scenario.fault_gap_ms / 8 + 16) } else { u64::MAX } {
            0 => arrives_at = None,
            1 => arrives_at = Some(run.now + delay(&mut rng, 3_000)),
            2 => {
                fail(TransactionFault::Unavailable(unavailable()));
                arrives_at = None;
            }
            3 if matches!(step, Step::CommitOffsets(_) | Step::AwaitMarkers) => {
                fail(TransactionFault::Refused(unavailable()));
                arrives_at = None;
            }
            // A coordinator looks at the transaction again after it has stored the decision.
            3 if matches!(step, Step::Commit(_)) => fail(TransactionFault::Refused(unavailable())),
            4 | 5 => fail(silence(around)),
            6 | 7 => {
                fail(silence(around));
                arrives_at = Some(run.now + delay(&mut rng, 600));
            }
            _ => {}
        }
        self.requests.extend(arrives_at.map(|arrives_at| Request { attempt: self.attempts, call, step, arrives_at }));
    }

    fn poll_attempt(&mut self, run: &mut Run, around: &mut Surroundings) -> Option<Outcome> {
        let is_over = self.attempt.as_ref()?.ends_at <= run.now;
        if !self.is_writing() {
            let attempt = self.attempt.take_if(|_| is_over)?;
            return Some(attempt.outcome.unwrap_or_else(|| Err(silence(around))));
        }
        let sender = self.sender.as_mut()?;
        sender.turn(run, around);
        let results = || self.calls.last().unwrap().records.iter().map(|&id| around.book.records[id].results.first());
        let outcome = if results().all(|result| matches!(result, Some(Ok(_)))) {
            Ok(None)
        } else if results().any(|result| matches!(result, Some(Err(_)))) || sender.accumulator.producer().is_none() {
            Err(TransactionFault::Refused(unavailable()))
        } else if is_over {
            Err(TransactionFault::Unanswered(unavailable()))
        } else {
            return None;
        };
        self.attempt = None;
        if outcome.is_err() {
            self.drop_sender(around);
        }
        Some(if around.scenario.has(Plant::FailedWriteIgnored) { Ok(None) } else { outcome })
    }

    fn drop_sender(&mut self, around: &mut Surroundings) {
        self.sender = None;
        for connection in &mut around.connections {
            connection.held = false;
        }
    }

    fn arrive(&mut self, run: &mut Run, around: &mut Surroundings, request: &Request) {
        let (call, cluster, now) = (&self.calls[request.call], &mut around.cluster, run.now);
        let epoch = |producer| Some(Epoch::new(producer, around.scenario.kafka == Kafka::V4_0));
        let answer = match request.step {
            Step::Initialise => cluster.coordinator.initialise(run).map(epoch),
            Step::AwaitMarkers => {
                cluster.coordinator.check_markers().inspect_err(|_| run.reach("markers awaited")).map(|()| None)
            }
            Step::AddPartitions(Epoch { producer, .. }) => {
                let partitions: Vec<_> = call.records.iter().map(|&id| around.book.records[id].partition).collect();
                cluster.coordinator.add(producer, &partitions, now).map(|()| None)
            }
            Step::AddOffsets(Epoch { producer, .. }) => {
                cluster.coordinator.add(producer, &[cluster.partitions.len()], now).map(|()| None)
            }
            Step::CommitOffsets(it) => cluster.commit_offsets(it.producer, call.offsets.unwrap(), now).map(|()| None),
            Step::Commit(Epoch { producer, .. }) => cluster.coordinator.commit(run, producer).map(epoch),
            Step::Write(_) => unreachable!("records go through the sender"),
        };
        run.trace(format_args!("the coordinator answers {:?} with {answer:?}", request.step));
        let answered_at = now + around.scenario.round_trip / 2;
        let is_awaited = |it: &&mut Attempt| it.number == request.attempt && it.outcome.is_none();
        match self.attempt.as_mut().filter(is_awaited).filter(|it| answered_at < it.ends_at) {
            Some(attempt) => (attempt.ends_at, attempt.outcome) = (answered_at, Some(answer.map_err(judge))),
            None if answer == Err(Code::InvalidProducerEpoch) => run.reach("late request refused"),
            None => {}
        }
    }
}

fn silence(around: &Surroundings) -> TransactionFault {
    let planted = around.scenario.has(Plant::SilenceAsNotSent);
    (if planted { TransactionFault::Unavailable } else { TransactionFault::Unanswered })(unavailable())
}

/// As `kafka::transactions` reads each code.
fn judge(code: Code) -> TransactionFault {
    match code {
        Code::ConcurrentTransactions | Code::NotEnoughReplicas => TransactionFault::Busy(unavailable()),
        _ => TransactionFault::Refused(unavailable()),
    }
}
