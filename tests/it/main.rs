//! The integration tests: the built binary against real Kafka, in one test binary so that they link once.
//!
//! `scripts/test` runs them. `support` has the parts that they are built from.

// Helpers outside `#[test]` functions may unwrap too.
#![allow(clippy::unwrap_used)]

mod apis;
mod cli;
mod cloudevents;
mod consuming;
mod deploy;
mod exactly_once;
mod examples;
mod limits;
mod manual;
mod observe;
mod outbox;
mod producing;
mod rest_proxy;
mod schemas;
mod security;
mod serve;
mod stored;
mod support;
mod test_rig;
mod topics;
mod waiting;
mod wire;
