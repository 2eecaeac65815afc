//! The rules that lie between the machine's parts. The simulator has the long histories.

mod deltas;
mod member;
mod read_ahead;
mod retrying;
mod spilling;

use std::sync::Arc;

use tokio::sync::oneshot;

use super::*;
use crate::config::{CommitPolicy, GroupConfig};
use crate::consume::command_log::{GroupCommand, News, Operation, Step};
use crate::consume::start::Start;
use crate::error::{Error, Reason};
use crate::kafka::TopicInfo;
use crate::ledger::{Batch, CommitOutcome, LeaseRequest, Settlement, Transacted, TransactionId};
use crate::record::{GroupName, Payload, TopicPartition};

struct Rig {
    machine: Machine,
    now: Instant,
}

fn at() -> TopicPartition {
    TopicPartition { topic: TopicName::new("orders").unwrap(), partition: 0 }
}

fn start(offset: i64) -> Event {
    let topic = TopicInfo { name: at().topic, id: 1, partitions: Vec::new() }.into();
    let start = Start { checkpoint: offset.into(), from_scratch: false, of_predecessor: false, topic };
    Event::Response(Response::Starts(vec![Ok(start)]))
}

fn revoke() -> Event {
    Event::Membership(Membership::Revoked { partitions: vec![at()], lost: false })
}

fn saved() -> Event {
    Event::Response(Response::Saved(Ok(Vec::new())))
}

fn committed(actions: &[Action]) -> Option<i64> {
    actions.iter().find_map(|action| match action {
        Action::Request(Request::Commit(commit)) => Some(commit.partitions[0].saved.checkpoint.offset),
        _ => None,
    })
}

fn fetched(actions: &[Action]) -> Option<(Assignment, i64)> {
    actions.iter().find_map(|action| match *action {
        Action::Fetch { assignment, offset, .. } => Some((assignment, offset)),
        _ => None,
    })
}

fn looks_up(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::Request(Request::Starts(_))))
}

fn answers_revoke(actions: &[Action]) -> bool {
    actions.iter().any(|action| matches!(action, Action::AnswerRevoke))
}

impl Rig {
    /// With one partition, whose start is being looked up.
    fn assigned(commit: CommitPolicy) -> Self {
        Self::with(GroupConfig { commit, ..GroupConfig::default() })
    }

    fn with(config: GroupConfig) -> Self {
        let now = Instant::now();
        let setup = Setup {
            name: GroupName::new("billing").unwrap(),
            config,
            max_topics: 10,
            shutdown_timeout: Duration::from_secs(25),
            transaction_timeout: Duration::from_secs(10),
            session: 1,
            capacity_bytes: 1 << 20,
            assignment_epoch: 0,
            now,
            unix_ms: 1_800_000_000_000,
        };
        let mut rig = Self { machine: Machine::new(setup, vec![at().topic]), now };
        assert!(looks_up(&rig.turn(Event::Membership(Membership::Assigned(vec![at()])))));
        rig.hear(Vec::new());
        rig
    }

    fn hear(&mut self, commands: Vec<Arc<GroupCommand>>) -> Vec<Action> {
        self.turn(Event::Commands(Ok(News { as_of: self.now, pause: None, commands })))
    }

    /// A second later.
    fn turn(&mut self, event: Event) -> Vec<Action> {
        self.now += Duration::from_secs(1);
        self.machine.handle(Event::Time(self.now, Conditions::default()));
        self.machine.handle(event);
        self.machine.handle(Event::BufferEmpty);
        std::iter::from_fn(|| self.machine.poll_action()).collect()
    }

    /// Loads the partition at offset 7, and asks for the record there.
    fn receive(&mut self) -> (oneshot::Receiver<Reply>, Vec<Action>) {
        let (assignment, offset) = fetched(&self.turn(start(7))).unwrap();
        self.ask_for(assignment, offset)
    }

    fn ask_for(&mut self, assignment: Assignment, offset: i64) -> (oneshot::Receiver<Reply>, Vec<Action>) {
        self.machine
            .handle_arrival(assignment, Arrival::Record { offset, payload: Payload::new(None, None, &[], None) });
        let (lease, (reply, answer)) = (Duration::from_secs(30), oneshot::channel());
        let request =
            LeaseRequest { max_records: 1, max_bytes: 1, max_per_key: 1, lease, window: None, continues: None };
        let waiter = Waiter { request, deadline: self.now + lease, stale: Vec::new(), reply };
        (answer, self.turn(Event::Command(Command::Receive { ack: Vec::new(), waiter })))
    }
}

fn batch(answer: &mut oneshot::Receiver<Reply>) -> Option<Batch> {
    let Ok(Reply::Done(received)) = answer.try_recv() else { return None };
    received.unwrap().batch.ok()
}

#[test]
fn a_failed_lookup_fetches_and_commits_nothing_and_is_asked_again() {
    let mut rig = Rig::assigned(CommitPolicy::Auto);
    let failed = Response::Starts(vec![Err(Error::new(Reason::Timeout, "no answer"))]);
    assert!(rig.turn(Event::Response(failed)).is_empty());
    assert!(rig.machine.poll_timeout().is_some());
    assert!(looks_up(&rig.turn(Event::Command(Command::Wake))));
    assert_eq!(fetched(&rig.turn(start(7))).unwrap().1, 7);
}

#[test]
fn a_member_that_the_coordinator_has_dropped_delivers_nothing_until_its_next_assignment() {
    let assigned = || Event::Membership(Membership::Assigned(Vec::new()));
    let dropped = || {
        let error = Error::new(Reason::KafkaUnavailable, "committing offsets: UnknownMemberId (Kafka error 25)");
        Event::Response(Response::Saved(Err(error)))
    };
    for is_overtaken in [false, true] {
        let mut rig = Rig::assigned(CommitPolicy::Sync);
        let (mut answer, _) = rig.receive();
        let ack = vec![batch(&mut answer).unwrap().records.remove(0).receipt];
        let settlement = Settlement { ack, ..Settlement::default() };
        let actions = rig.turn(Event::Command(Command::Settle { settlement, reply: oneshot::channel().0 }));
        assert_eq!(committed(&actions), Some(8));
        if is_overtaken {
            rig.turn(assigned());
        }
        rig.turn(dropped());

        let (mut answer, _) = rig.ask_for(rig.machine.context.held.get(&at()).unwrap(), 8);
        if !is_overtaken {
            assert!(answer.try_recv().is_err());
            rig.turn(assigned());
        }
        assert_eq!(batch(&mut answer).unwrap().records.len(), 1);
    }
}

#[test]
fn a_revoke_waits_for_a_lookup_that_may_store_a_start() {
    let mut rig = Rig::assigned(CommitPolicy::Auto);
    assert!(!answers_revoke(&rig.turn(revoke())));
    let actions = rig.turn(start(7));
    assert!(answers_revoke(&actions) && fetched(&actions).is_none());
}

#[test]
fn a_seek_waits_for_a_lookup_and_is_answered_once_it_is_stored() {
    let (mut rig, (reply, mut answer)) = (Rig::assigned(CommitPolicy::Auto), oneshot::channel());
    assert!(rig.turn(Event::Command(Command::Seek { offsets: vec![(at(), 3)], reply })).is_empty());
    assert_eq!(committed(&rig.turn(start(7))), Some(3));
    assert!(answer.try_recv().is_err());
    rig.turn(saved());
    assert_eq!(answer.try_recv().unwrap().unwrap(), [(at(), 3)]);
}

#[test]
fn a_revoke_is_answered_after_the_last_ack_is_stored() {
    let mut rig = Rig::assigned(CommitPolicy::Sync);
    let ack = vec![batch(&mut rig.receive().0).unwrap().receipt];
    assert!(!answers_revoke(&rig.turn(revoke())));
    let (settlement, (reply, mut settled)) = (Settlement { ack, ..Settlement::default() }, oneshot::channel());
    let actions = rig.turn(Event::Command(Command::Settle { settlement, reply }));
    assert!(committed(&actions) == Some(8) && !answers_revoke(&actions) && settled.try_recv().is_err());
    assert!(answers_revoke(&rig.turn(saved())));
    assert!(settled.try_recv().unwrap().unwrap().stale.is_empty());
}

#[test]
fn at_most_once_hands_a_batch_over_only_once_it_is_stored() {
    let mut rig = Rig::assigned(CommitPolicy::AtMostOnce);
    let (mut answer, actions) = rig.receive();
    assert!(committed(&actions) == Some(8) && batch(&mut answer).is_none());
    rig.turn(saved());
    assert!(batch(&mut answer).is_some());
}

#[test]
fn a_partition_that_comes_back_before_its_drain_has_ended_is_loaded_again() {
    let mut rig = Rig::assigned(CommitPolicy::Auto);
    assert!(batch(&mut rig.receive().0).is_some());
    rig.turn(revoke());
    assert!(looks_up(&rig.turn(Event::Membership(Membership::Assigned(vec![at()])))));
}

#[test]
fn nothing_is_delivered_until_the_commands_have_been_read_since_the_member_got_its_partitions() {
    let mut rig = Rig::assigned(CommitPolicy::Auto);
    let before = rig.now;
    rig.turn(revoke());
    rig.turn(start(7));
    rig.turn(Event::Membership(Membership::Assigned(vec![at()])));
    let (mut answer, _) = rig.receive();
    rig.turn(Event::Commands(Ok(News { as_of: before, pause: None, commands: Vec::new() })));
    rig.turn(Event::Commands(Err(Error::new(Reason::Timeout, "no answer"))));
    assert!(batch(&mut answer).is_none());
    rig.hear(Vec::new());
    assert!(batch(&mut answer).is_some());
}

#[test]
fn a_step_is_committed_with_its_mark_and_then_replied_to_and_the_mark_goes_with_the_command() {
    let metadata = |actions: Vec<Action>| {
        actions.into_iter().find_map(|action| match action {
            Action::Request(Request::Commit(mut commit)) => Some(commit.partitions.remove(0).saved.checkpoint.metadata),
            Action::Reply(..) => panic!("it replies before its commit is stored"),
            _ => None,
        })
    };
    let mut rig = Rig::assigned(CommitPolicy::Auto);
    rig.turn(start(7));
    let operation = Operation::Apply([(at(), Step::Seek(3))].into());
    let live = vec![Arc::new(GroupCommand { id: 1, by: "ann".into(), expires_ms: 1_800_000_030_000, operation })];
    assert_eq!(metadata(rig.hear(live.clone())).unwrap(), "@c.AAAAAAAAAAE");
    assert!(matches!(rig.turn(saved())[..], [.., Action::Reply(1, _)]));
    assert_eq!(metadata(rig.hear(live)), None);
    assert_eq!(metadata(rig.hear(Vec::new())).unwrap(), "");
}

#[test]
fn a_member_leaves_only_once_a_transaction_that_waits_to_run_again_is_answered() {
    let mut rig = Rig::assigned(CommitPolicy::Auto);
    let ack = vec![batch(&mut rig.receive().0).unwrap().receipt];
    rig.turn(Event::Transaction { id: TransactionId(1), ack });
    rig.turn(Event::Membership(Membership::Revoked { partitions: vec![at()], lost: true }));
    rig.turn(Event::Command(Command::Abandon));
    rig.turn(Event::Response(Response::Transacted { outcome: CommitOutcome::Failed, failure: None }));
    assert!(!rig.machine.has_left());
    let actions = rig.turn(Event::Command(Command::Wake));
    assert!(matches!(actions[..], [Action::EndTransaction { result: Transacted::Revoked, .. }]));
    assert!(rig.machine.has_left());
}

#[test]
fn a_skip_whose_letter_is_too_late_for_a_drain_does_not_report_success() {
    let mut rig = Rig::with(GroupConfig { dead_letter_topic: TopicName::new("dead").ok(), ..GroupConfig::default() });
    let (_held, (reply, mut answer)) = (rig.receive(), oneshot::channel());
    let actions = rig.turn(Event::Command(Command::Skip { at: at(), offset: 7, reply }));
    let Some(Action::Request(Request::DeadLetters(letters))) = actions.into_iter().last() else { panic!("no letter") };
    // A commit that is under way keeps the partition in the ledger.
    rig.machine.context.ledger.handle_doubt();
    assert_eq!(committed(&rig.turn(Event::Command(Command::Abandon))), Some(7));
    let written = letters.into_iter().map(|(letter, form)| (letter, form, Ok(()))).collect();
    rig.turn(Event::Response(Response::DeadLetters(written)));
    rig.turn(saved());
    assert!(!matches!(answer.try_recv(), Ok(Ok(_))));
}
