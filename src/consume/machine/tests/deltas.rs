//! What commits add to the state topic.

use super::member::Member;
use super::*;

#[test]
fn a_commit_writes_what_has_changed_and_not_what_waits() {
    const WAITING: i64 = 20_000;
    let (mut member, mut random) = (Member::starting_at(0.into()), fastrand::Rng::with_seed(1));
    for first in (0..WAITING).step_by(2_000) {
        for offset in first..first + 1_000 {
            member.fetch_scheduled(offset, random.i64(3_600..86_400));
        }
        member.fetch(first + 1_000..first + 2_000);
        member.settle(|_| Some(Duration::from_secs(random.u64(3_600..2 * 86_400))));
    }
    let status = member.rig.machine.context.ledger.partition_status().remove(0);
    assert_eq!(status.backlog + status.waiting, WAITING as u64);

    // Other keys flow, and one in each batch is put off for a reason that is new.
    let before = member.written.len();
    for round in 0..30 {
        let first = WAITING + round * 100;
        member.fetch(first..first + 100);
        member.settle(|offset| (offset == first).then(|| Duration::from_hours(24 * (2 + round as u64 % 9))));
    }
    let mut written = member.written.split_off(before);
    written.sort_unstable();
    assert!(written.len() >= 30 && written.pop() < Some(20 * WAITING as usize), "{written:?}");
    assert!(written.iter().sum::<usize>() < 30 * 3_000, "all but one renewal are deltas: {written:?}");
}
