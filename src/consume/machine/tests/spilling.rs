//! The moments between a snapshot and its commit, which a real broker does not stand still for.

use super::member::{Member, state};
use super::*;
use crate::consume::state_topic::{Draft, Pointer, Snapshot, StateRequest};
use crate::ledger::Retry;

fn asks(actions: &[Action], is_it: impl Fn(&StateRequest) -> bool) -> bool {
    actions.iter().any(|action| matches!(action, Action::Request(Request::State(request)) if is_it(request)))
}

fn written(drafts: Vec<Draft>) -> Event {
    Member::default().write(drafts)
}

/// Its commit waits for a snapshot to be written.
fn spilling() -> (Rig, Vec<Draft>) {
    let mut rig = Rig::assigned(CommitPolicy::Async);
    let (assignment, _) = fetched(&rig.turn(start(0))).unwrap();
    for offset in 0..1_200 {
        let payload = Payload::new(None, None, &[], None);
        rig.machine.handle_arrival(assignment, Arrival::Record { offset, payload });
    }
    let (lease, (reply, mut answer)) = (Duration::from_secs(30), oneshot::channel());
    let request =
        LeaseRequest { max_records: 1_200, max_bytes: 1 << 20, max_per_key: 1, lease, window: None, continues: None };
    let waiter = Waiter { request, deadline: rig.now + lease, stale: Vec::new(), reply };
    let mut actions = rig.turn(Event::Command(Command::Receive { ack: Vec::new(), waiter }));
    let mut random = fastrand::Rng::with_seed(1);
    let retry = batch(&mut answer).unwrap().records.into_iter().map(|it| Retry {
        receipt: it.receipt,
        delay: Some(Duration::from_secs(random.u64(600..80_000))),
        reason: None,
    });
    let settlement = Settlement { retry: retry.collect(), ..Settlement::default() };
    actions.extend(rig.turn(Event::Command(Command::Settle { settlement, reply: oneshot::channel().0 })));
    loop {
        let event = match actions.pop().expect("it comes to a snapshot") {
            Action::Request(Request::State(StateRequest::Write(drafts))) => return (rig, drafts),
            Action::Request(Request::State(StateRequest::OldMember)) => state(StateResponse::OldMember(Ok(None))),
            Action::Request(Request::State(StateRequest::Open)) => state(StateResponse::Open(Ok(1))),
            Action::Request(Request::Commit(_)) => saved(),
            _ => continue,
        };
        // No time passes, so nothing is asked twice.
        rig.machine.handle(event);
        actions.extend(std::iter::from_fn(|| rig.machine.poll_action()));
    }
}

#[test]
fn a_pointer_is_committed_once_its_snapshot_is_written() {
    let (mut rig, drafts) = spilling();
    assert_eq!(committed(&rig.turn(written(drafts))), Some(0));
    let failed = state(StateResponse::Write(Err(Error::new(Reason::Timeout, "no answer"))));
    assert_eq!(committed(&spilling().0.turn(failed)), None);
}

#[test]
fn no_pointer_is_committed_after_a_readmission_in_the_same_turn_or_after_a_freeze() {
    let (mut rig, drafts) = spilling();
    rig.machine.handle(written(drafts));
    assert_eq!(committed(&rig.turn(Event::Membership(Membership::Readmitted))), None);

    let (mut rig, drafts) = spilling();
    rig.now += Duration::from_secs(30);
    let mut actions = rig.turn(written(drafts));
    assert!(asks(&actions, |it| matches!(it, StateRequest::OldMember)));
    actions.extend(rig.turn(state(StateResponse::OldMember(Ok(None)))));
    assert_eq!(committed(&actions), None);
}

#[test]
fn an_unreachable_snapshot_is_waited_for_and_one_that_is_gone_repeats_work_unless_that_breaks_a_promise() {
    for (commit, no_repeats, goes_on) in
        [(CommitPolicy::Auto, false, true), (CommitPolicy::Auto, true, false), (CommitPolicy::AtMostOnce, false, false)]
    {
        let (mut rig, pointer) = (Rig::assigned(commit), Pointer { no_repeats, ..Pointer::default() });
        let Event::Response(Response::Starts(mut starts)) = start(7) else { unreachable!() };
        pointer.put_on(&at(), &mut starts[0].as_mut().unwrap().checkpoint);
        let reads = |actions: &[Action]| asks(actions, |it| matches!(it, StateRequest::Read(..)));
        assert!(reads(&rig.turn(Event::Response(Response::Starts(starts)))));
        let denied = Error::new(Reason::KafkaDenied, "no ACL");
        assert_eq!(fetched(&rig.turn(state(StateResponse::Read(Err(denied))))), None);
        assert!(reads(&rig.turn(Event::Command(Command::Wake))));
        let actions = rig.turn(state(StateResponse::Read(Ok(Snapshot::Gone))));
        assert_eq!(fetched(&actions).map(|(_, offset)| offset), goes_on.then_some(7));
        assert_eq!(rig.machine.status().stuck.len(), usize::from(!goes_on));
    }
}

#[test]
fn without_its_snapshot_no_retry_and_no_scheduled_record_comes_early() {
    let mut first = Member::starting_at(0.into());
    first.fetch(0..1_200);
    first.settle(|offset| Some(Duration::from_millis(60_000 + 10 * offset as u64)));
    let mut next = Member::starting_at(first.stored);
    next.fetch(0..1_201);
    next.fetch_scheduled(1_201, 100);
    assert_eq!(next.settle(|_| None), [1_200]);
    next.pass(65);
    assert_eq!(next.settle(|_| None), [0; 0]);
    next.pass(10);
    assert_eq!(next.settle(|_| None), Vec::from_iter(0..1_200));
    next.pass(25);
    assert_eq!(next.settle(|_| None), [1_201]);
}

#[test]
fn a_transactions_acks_are_not_repeated_for_the_loss_of_a_later_owners_snapshot() {
    let mut first = Member::starting_at(0.into());
    first.fetch(0..2);
    let ack = vec![first.receive().remove(1).receipt];
    first.turn(Event::Transaction { id: TransactionId(1), ack });
    assert!(first.stored.metadata.starts_with("postern1:"), "{:?}", first.stored);

    let mut second = Member::starting_at(first.stored);
    second.fetch(0..1_200);
    second.settle(|offset| Some(Duration::from_secs(600 + offset as u64)));
    let third = Member::starting_at(second.stored);
    assert!(third.rig.machine.status().trouble.unwrap().contains("has stopped"));
}

#[test]
fn a_stop_while_kafka_is_down_fails_only_if_something_is_not_stored() {
    for has_ack in [false, true] {
        let mut member = Member::starting_at(0.into());
        member.fetch(0..1);
        member.settle(|_| Some(Duration::from_secs(600)));
        member.is_down = true;
        if has_ack {
            member.fetch(1..2);
            member.settle(|_| None);
        }
        let (reply, mut answer) = oneshot::channel();
        member.conditions.stopping = true;
        member.turn(Event::Command(Command::Leave(reply)));
        member.pass(20);
        assert!(member.rig.machine.has_left());
        member.rig.machine.finish(std::iter::empty());
        assert_eq!((answer.try_recv().unwrap().is_err(), member.has_failed_stop), (has_ack, has_ack));
    }
}
