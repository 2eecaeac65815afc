//! The operators' commands in a group's state topic, as its members read and answer them.
//!
//! A command is *live* from its record until its tombstone, which its caller writes when it has its answers. The
//! records are a stored format, which `docs/encodings.md` specifies.

mod follower;
mod log;
mod marks;
mod records;
mod report;
mod watch;

use std::time::Duration;

pub use self::follower::Following;
pub use self::log::{Log, News};
pub use self::marks::Marks;
pub use self::records::{Done, GroupCommand, Operation, Outcome, Pause, Reply, Step, encode};
pub use self::report::{PartitionReport, Report};
pub use self::watch::Watch;

/// How long after it was given a command may change a partition.
pub const COMMAND_LIFE: Duration = Duration::from_secs(30);

pub const MAX_COMMAND_BYTES: usize = 128 << 10;
