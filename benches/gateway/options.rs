//! The command line.

use std::time::Duration;

use bytesize::ByteSize;
use clap::{Parser, Subcommand};

use crate::contender::Peer;

#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench", about = "Measures Postern against its targets")]
pub struct Options {
    /// Runs the rows whose names start with one of these; by default, all but `untuned`, `serializer`, `feature` and `threads`
    pub rows: Vec<String>,
    /// One short run of each row, on less data: enough to check the set-up, not to compare
    #[arg(long)]
    pub quick: bool,
    /// Measured runs of each contender on each row [default: 3]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    runs: Option<u16>,
    /// More runs of those whose target lies within the spread of their runs
    #[arg(long, default_value_t = 2)]
    pub extra_runs: usize,
    /// Leaves out the rows whose names start with this
    #[arg(long, value_name = "ROW")]
    pub skip: Vec<String>,
    /// The length of a run, such as 5s [default: 1s]
    #[arg(long, value_parser = humantime::parse_duration)]
    duration: Option<Duration>,
    /// How much the memory-backlog row writes to the broker's disk [default: 10GB]
    #[arg(long)]
    backlog: Option<ByteSize>,
    /// A running peer: strimzi|dapr|pixy,pid=N,http=ADDRESS[,grpc=ADDRESS][,app=ADDRESS][,far|,cluster]
    #[arg(long = "peer", value_name = "PEER")]
    pub peers: Vec<Peer>,
    /// The brokers that `cluster` printed, for the three-brokers rows, which otherwise start their own
    #[arg(long, value_name = "BROKERS")]
    pub cluster: Option<String>,
    /// Leaves out the floor, to save time
    #[arg(long)]
    pub no_floor: bool,
    /// Lines of TOML for Postern, in place of its defaults, such as producer.linger="5ms"
    #[arg(long = "set", value_name = "SETTING")]
    pub settings: Vec<String>,
    /// Cargo passes this.
    #[arg(long, hide = true, global = true)]
    bench: bool,
    #[command(subcommand)]
    pub role: Option<Role>,
}

#[derive(Subcommand)]
pub enum Role {
    /// Lists the rows
    List,
    /// Prints the address of a proxy that puts the broker 4 ms away, for `far` peers, and serves it until stopped
    Delay,
    /// Starts three brokers, for `cluster` peers, prints their addresses, and serves them until stopped
    Cluster,
    #[command(hide = true)]
    Floor { settings: String },
}

impl Options {
    pub fn runs(&self) -> usize {
        self.runs.map_or(self.full_or_quick(3, 1), usize::from)
    }

    pub fn duration(&self) -> Duration {
        self.duration.unwrap_or(Duration::from_millis(self.full_or_quick(1000, 400)))
    }

    pub fn backlog(&self) -> ByteSize {
        self.backlog.unwrap_or(ByteSize::mb(self.full_or_quick(10_000, 200)))
    }

    pub fn full_or_quick<T>(&self, full: T, quick: T) -> T {
        if self.quick { quick } else { full }
    }
}
