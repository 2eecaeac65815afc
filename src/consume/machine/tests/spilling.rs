//! The moments between a snapshot and its commit, which a real broker does not stand still for.

use super::*;
use crate::consume::state_topic::{Pointer, Snapshot, StateRequest};
use crate::ledger::Retry;

fn state(response: StateResponse) -> Event {
    Event::Response(Response::State(response))
}

fn asks(actions: &[Action], is_it: impl Fn(&StateRequest) -> bool) -> bool {
    actions.iter().any(|action| matches!(action, Action::Request(Request::State(request)) if is_it(request)))
}

fn written() -> Event {
    state(StateResponse::Write(Ok(vec![Pointer::default()])))
}

/// Its commit waits for a snapshot to be written.
fn spilling() -> Rig {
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
            Action::Request(Request::State(StateRequest::Write(_))) => return rig,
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
    assert_eq!(committed(&spilling().turn(written())), Some(0));
    let failed = state(StateResponse::Write(Err(Error::new(Reason::Timeout, "no answer"))));
    assert_eq!(committed(&spilling().turn(failed)), None);
}

#[test]
fn no_pointer_is_committed_after_a_readmission_in_the_same_turn_or_after_a_freeze() {
    let mut rig = spilling();
    rig.machine.handle(written());
    assert_eq!(committed(&rig.turn(Event::Membership(Membership::Readmitted))), None);

    let mut rig = spilling();
    rig.now += Duration::from_secs(30);
    let mut actions = rig.turn(written());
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
