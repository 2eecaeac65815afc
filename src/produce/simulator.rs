//! A seeded simulator around the accumulator and the transaction, with brokers that keep Kafka's rules for sequences
//! and epochs.
//!
//! Each run has a storm of faults, and then a calm in which every good record must be written. Once the last delayed
//! request has arrived, `checks` compares the results with the logs.

mod book;
mod checks;
mod cluster;
mod coordinator;
mod log;
mod network;
mod scenario;
mod sender;
mod world;
mod writer;

use self::scenario::{Plant, Shape};
use self::world::play;
use crate::simulation::{assert_caught, simulate};

#[test]
fn results_are_true_through_storms_of_faults() {
    let expected = [
        "duplicate recognised",
        "stray written",
        "stray fenced",
        "out of order",
        "unknown producer",
        "any first sequence",
        "tail truncated",
        "timed out after the append",
        "bad record named",
        "bad record not named",
        "too large",
        "copy under another codec",
        "expired",
        "unknown and written",
        "unknown and not written",
        "new epoch",
        "epochs exhausted",
        "idle",
        "second connection",
    ];
    simulate(0..300, &expected, |run| play(run, Shape::Idempotent, None));
}

#[test]
fn faults_that_a_retry_mends_fail_no_record() {
    let expected = ["duplicate recognised", "out of order", "tail truncated"];
    simulate(0..200, &expected, |run| play(run, Shape::Patient, None));
}

#[test]
fn results_are_true_without_idempotence() {
    simulate(0..50, &["unknown and written", "expired"], |run| play(run, Shape::Plain, None));
}

#[test]
fn transactions_are_whole_and_their_outcomes_true() {
    let expected = [
        "committed under KIP-890",
        "committed before KIP-890",
        "aborted after a write",
        "unknown and committed",
        "unknown and aborted",
        "commit repeated",
        "markers awaited",
        "late request refused",
        "transaction timed out",
        "epochs exhausted",
        "duplicate recognised",
        "idle",
    ];
    simulate(0..300, &expected, |run| play(run, Shape::Transactional, None));
}

fn catches(checker: &str, shape: Shape, plant: Plant) {
    assert_caught(checker, plant, |run, plant| play(run, shape, plant));
}

#[test]
fn a_lying_ack_is_caught() {
    catches(checks::SUCCESS, Shape::Idempotent, Plant::LyingAck);
}

#[test]
fn a_reused_sequence_is_caught() {
    catches(checks::SUCCESS, Shape::Idempotent, Plant::ReusedSequence);
}

#[test]
fn a_doubt_taken_for_a_refusal_is_caught() {
    catches(checks::NOT_WRITTEN, Shape::Idempotent, Plant::DoubtAsRefusal);
}

#[test]
fn a_retry_written_again_is_caught() {
    catches(checks::ONCE, Shape::Idempotent, Plant::NoDeduplication);
}

#[test]
fn a_batch_that_passes_another_is_caught() {
    catches(checks::ORDER, Shape::Idempotent, Plant::GapsAccepted);
}

#[test]
fn a_second_result_is_caught() {
    catches(checks::ONE_RESULT, Shape::Idempotent, Plant::PushedTwice);
}

#[test]
fn blaming_a_good_record_is_caught() {
    catches(checks::BLAME, Shape::Idempotent, Plant::WrongRecordNamed);
}

#[test]
fn a_missed_deadline_is_caught() {
    catches(checks::DEADLINE, Shape::Idempotent, Plant::TimerIgnored);
}

#[test]
fn a_producer_that_never_finds_the_new_leader_is_caught() {
    catches(checks::PROGRESS, Shape::Idempotent, Plant::NoLookups);
}

#[test]
fn half_a_transaction_is_caught() {
    catches(checks::ATOMIC, Shape::Transactional, Plant::FailedWriteIgnored);
}

#[test]
fn a_commit_reported_as_aborted_is_caught() {
    catches(checks::OUTCOME, Shape::Transactional, Plant::SilenceAsNotSent);
}
