//! A seeded simulator around the group's machine: gateways, a model Kafka, and receivers that misbehave.
//!
//! Each run has a storm of faults and then a calm, in which it must finish. `checks` watches all of it.
//! It is compiled as a unit test of `consume::machine`, which the library does not export.

mod broker;
mod callers;
mod checks;
mod commands;
mod commits;
mod coordinator;
mod fetcher;
mod gateway;
mod history;
mod liveness;
mod log;
mod receivers;
mod redrives;
mod scenario;
mod state_topic;
mod stored;
mod world;

use std::ops::Range;

use self::scenario::Shape;
use self::world::World;

fn simulate(shape: Shape, default_seeds: Range<u64>, expected: &str) {
    let expected: Vec<&str> = expected.split(", ").collect();
    crate::simulation::simulate(default_seeds, &expected, |run| World::new(shape, run).play());
}

#[test]
fn promises_hold_through_storms_of_faults() {
    let expected = "late ack, past receipt, zombie delivery, clean drain, dead letter, duplicate in the log, \
        memory_full, shared transaction refused, unknown and committed, unknown and aborted, failed and stored, fenced, \
        lookup during a commit, inherited acks, abandoned, lookup unanswered, lookup answered wrongly, founded, \
        out of range, readmitted, overtaken revoke, stood still, left, left uncommitted, sought, skipped, unseen batch, \
        paused, command confirmed, mark found, skipped by a command, sought by a command";
    simulate(Shape::Storm, 0..350, expected);
}

#[test]
fn records_that_wait_come_in_order_and_never_early_through_storms_of_faults() {
    let expected = "refetched, deleted while waiting, scheduled, due time inherited, format 2, spilled, snapshot read, \
        delta read, snapshot unreachable, snapshot gone, stopped for its snapshot, state topic refused, \
        handed to an old member, filtered, rate limit reached, read on behind a stuck key";
    simulate(Shape::Waiting, 0..150, expected);
}

#[test]
fn a_redriven_record_comes_once_and_never_beside_its_key_through_storms_of_faults() {
    let expected =
        "redriven, redriven again, redrives in hand, redrives reported, spilled, unknown and committed, fenced";
    simulate(Shape::Redriving, 0..80, expected);
}

#[test]
fn stuck_partitions_leave_room_for_healthy_ones() {
    simulate(Shape::Crowded, 0..10, "memory_full");
}

#[test]
fn a_checkpoint_filled_by_far_apart_offsets_loses_no_ack() {
    simulate(Shape::Sparse, 0..10, "checkpoint_full, inherited acks, metadata too long, spilled");
}

#[test]
fn a_checkpoint_filled_by_a_long_run_loses_no_ack() {
    simulate(Shape::Long, 0..2, "checkpoint_full, inherited acks");
}

#[test]
fn the_outage_guard_never_keeps_a_good_record_waiting() {
    simulate(Shape::Poisoned, 0..40, "held back, memory_full, dead letter");
}

#[test]
fn a_start_that_was_found_before_joining_again_overwrites_no_commit() {
    crate::simulation::simulate(0..1, &[], |run| {
        let mut world = World::new(Shape::Crowded, run);
        world.heartbeat(0);
        world.heartbeat(0);
        // The lookup describes the topic, and finds no offset.
        world.advance_task(0);
        world.advance_task(0);
        world.logs[0].stored = Some(5.into());
        (*world.gateways[0].member.id.lock(), world.coordinator.members[0]) = (2, Some(2));
        world.finish_tasks();
        assert!(world.tasks.is_empty());
        assert_eq!(world.logs[0].stored, Some(5.into()));
    });
}
