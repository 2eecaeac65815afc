//! Ordinary retries, in a group that cannot store all that it knows of them.

use super::*;
use crate::consume::state_topic::StateRequest;
use crate::error::Result;
use crate::ledger::Retry;

/// Ten records have been retried after `delay`, each for a long reason of its own. Returns what followed.
fn retried(delay: Duration) -> (Rig, Vec<Action>) {
    let mut rig = Rig::assigned(CommitPolicy::Async);
    let (assignment, _) = fetched(&rig.turn(start(0))).unwrap();
    for offset in 0..10 {
        let payload = Payload::new(None, None, &[], None);
        rig.machine.handle_arrival(assignment, Arrival::Record { offset, payload });
    }
    let (lease, (reply, mut answer)) = (Duration::from_secs(30), oneshot::channel());
    let request =
        LeaseRequest { max_records: 10, max_bytes: 1 << 20, max_per_key: 1, lease, window: None, continues: None };
    let waiter = Waiter { request, deadline: rig.now + lease, stale: Vec::new(), reply };
    rig.turn(Event::Command(Command::Receive { ack: Vec::new(), waiter }));
    let retry = batch(&mut answer).unwrap().records.into_iter().map(|it| Retry {
        receipt: it.receipt,
        delay: Some(delay),
        reason: Some(it.record.offset.to_string().repeat(500)),
    });
    let settlement = Settlement { retry: retry.collect(), ..Settlement::default() };
    let actions = rig.turn(Event::Command(Command::Settle { settlement, reply: oneshot::channel().0 }));
    (rig, actions)
}

fn denied<T>() -> Result<T> {
    Err(Error::new(Reason::KafkaDenied, "no ACL"))
}

/// Runs for ten seconds where the state topic is refused. Returns the trouble, and how often the topic was asked for.
fn without_rights(delay: Duration, old_member: Result<Option<String>>) -> (Option<String>, usize) {
    let ((mut rig, mut actions), mut opens) = (retried(delay), 0);
    for seconds in 5..15 {
        while let Some(action) = actions.pop() {
            rig.machine.handle(Event::Response(match action {
                Action::Request(Request::State(StateRequest::OldMember)) => {
                    Response::State(StateResponse::OldMember(old_member.clone()))
                }
                Action::Request(Request::State(StateRequest::Open)) => {
                    opens += 1;
                    Response::State(StateResponse::Open(denied()))
                }
                Action::Request(Request::Commit(_)) => Response::Saved(Ok(Vec::new())),
                _ => continue,
            }));
            actions.extend(std::iter::from_fn(|| rig.machine.poll_action()));
        }
        let unix_ms = 1_800_000_000_000 + seconds * 1_000;
        actions = rig.turn(Event::Tick(Readings { unix_ms, capacity_bytes: 1 << 20, ..Readings::default() }));
    }
    (rig.machine.status().trouble, opens)
}

#[test]
fn short_retries_are_no_trouble_without_a_state_topic_or_beside_an_old_member() {
    let delay = Duration::from_secs(30);
    assert_eq!(without_rights(delay, Ok(None)), (None, 1));
    assert_eq!(without_rights(delay, Ok(Some("legacy".into()))), (None, 0));
    assert_eq!(without_rights(delay, denied()), (None, 0));
}

#[test]
fn a_long_delay_in_format_1_names_what_keeps_the_group_to_that() {
    let trouble = |old_member| without_rights(Duration::from_hours(1), old_member).0;
    assert!(trouble(Ok(Some("legacy".into()))).unwrap().contains("legacy"));
    assert!(trouble(denied()).unwrap().contains("no ACL"));
    assert_eq!(trouble(Ok(None)), None);
}

#[test]
fn commits_wait_only_once_for_a_coordinator_that_never_describes_the_group() {
    let (mut rig, actions) = retried(Duration::from_secs(30));
    assert_eq!(committed(&actions), None);
    rig.now += Duration::from_secs(10);
    let timed_out = StateResponse::OldMember(Err(Error::new(Reason::Timeout, "no answer")));
    assert_eq!(committed(&rig.turn(Event::Response(Response::State(timed_out)))), Some(0));
}
