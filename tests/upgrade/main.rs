//! This version beside the binary of 0.1.0, in one group. `scripts/upgrade` runs these; `cargo test` leaves them out,
//! since they need that binary.

// Helpers outside `#[test]` functions may unwrap too.
#![allow(clippy::unwrap_used)]

#[allow(dead_code)]
#[path = "../it/consuming/calls.rs"]
mod calls;
mod handovers;
mod rolling;
#[path = "../it/support/mod.rs"]
mod support;

use std::path::PathBuf;

fn old_binary() -> PathBuf {
    std::env::var_os("POSTERN_TEST_OLD_BINARY").expect("these tests need 0.1.0: run scripts/upgrade").into()
}
