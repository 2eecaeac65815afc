//! Where the process listens, what it logs, and how much it takes from callers.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use serde::Deserialize;

use super::{Config, LONGEST_WAIT, units};

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl Address {
    pub fn loopback(port: u16) -> Self {
        Self::Tcp((Ipv4Addr::LOCALHOST, port).into())
    }

    /// Whether only this machine, or this pod, can connect.
    pub fn is_local(&self) -> bool {
        match self {
            Self::Tcp(address) => address.ip().to_canonical().is_loopback(),
            Self::Unix(_) => true,
        }
    }
}

impl TryFrom<String> for Address {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let text = text.trim();
        let address = match text.split_once(':') {
            Some((scheme, path)) if scheme.eq_ignore_ascii_case("unix") => {
                let path = path.strip_prefix("//").unwrap_or(path);
                (!path.is_empty()).then(|| Self::Unix(path.into()))
            }
            Some((host, port)) if host.eq_ignore_ascii_case("localhost") => port.parse().ok().map(Self::loopback),
            _ => text.parse().ok().map(Self::Tcp),
        };
        address.ok_or("expected an IP address and a port, such as 127.0.0.1:8082, or unix:PATH")
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(formatter),
            Self::Unix(path) => write!(formatter, "unix:{}", path.display()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub level: LogLevel,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogLevel {
    Error,
    #[serde(alias = "warning")]
    Warn,
    #[default]
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    /// Text on a terminal, and JSON anywhere else.
    #[default]
    Auto,
    Json,
    Text,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The most bytes in a request or a batch.
    #[serde(deserialize_with = "units::size")]
    pub request_bytes: usize,
    /// The most records in a request or a batch.
    pub request_records: usize,
    /// The most headers on all of a request's records. An empty one is 2 bytes on the wire and 64 in memory.
    pub request_headers: usize,
    /// How long a request, or a message of a stream, may take to arrive, so that a stalled caller holds no memory.
    #[serde(deserialize_with = "units::duration")]
    pub body_timeout: std::time::Duration,
    /// The most open connections on each listener.
    pub connections: usize,
    /// The most receives and gRPC streams at once. HTTP/2 puts thousands of them on one connection.
    pub waiting_calls: usize,
    pub groups: usize,
    pub topics: usize,
    /// The most consumer instances of REST Proxy clients.
    pub consumer_instances: usize,
    /// How long an instance lasts without a call, and so how long it may hold the records of a poll.
    #[serde(deserialize_with = "units::duration")]
    pub consumer_instance_timeout: std::time::Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            request_bytes: 16 << 20,
            request_records: 10_000,
            request_headers: 250_000,
            body_timeout: std::time::Duration::from_secs(30),
            connections: 1024,
            waiting_calls: 4096,
            groups: 128,
            topics: 1_000,
            consumer_instances: 256,
            consumer_instance_timeout: std::time::Duration::from_secs(300),
        }
    }
}

impl Limits {
    /// The most bytes in a call that carries no records: room to settle a full batch record by record. Lists of
    /// short strings take many times their size once decoded, so these calls do not get `request_bytes`.
    pub fn control_bytes(&self) -> usize {
        self.request_records.saturating_mul(200).max(1 << 20)
    }
}

/// What SIGTERM says about the application. A container cannot see that, so its manifest tells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sidecar {
    /// It has exited, so no ack can come.
    Native,
    /// It got SIGTERM too, and may write until its grace period ends.
    Plain,
    /// Nothing: it may go on, and wait for this gateway to come back.
    None,
}

impl Config {
    pub(super) fn check_process(&self, faults: &mut Vec<String>) {
        let mut refuse = |broken: bool, fault: &str| faults.extend(broken.then(|| fault.to_owned()));
        let brokers = !self.brokers.trim().is_empty();
        refuse(!brokers && !self.demo, "brokers is required: set --brokers or POSTERN_BROKERS, or try --demo");
        refuse(brokers && self.demo, "demo keeps nothing and would ignore brokers: set one or the other");
        refuse(self.memory_budget < 1 << 20, "memory_budget must be at least 1MiB");
        refuse(self.threads.is_some_and(|threads| !(1..=256).contains(&threads)), "threads must be between 1 and 256");
        let limits = &self.limits;
        for (key, wait) in [
            ("shutdown_timeout", self.shutdown_timeout),
            ("limits.body_timeout", limits.body_timeout),
            ("limits.consumer_instance_timeout", limits.consumer_instance_timeout),
        ] {
            refuse(wait.is_zero() || wait > LONGEST_WAIT, &format!("{key} must be between 1ms and 24h"));
        }
        refuse(
            !(1 << 10..=1 << 30).contains(&limits.request_bytes),
            "limits.request_bytes must be between 1KiB and 1GiB",
        );
        for (key, count) in [
            ("request_records", limits.request_records),
            ("request_headers", limits.request_headers),
            ("connections", limits.connections),
            ("waiting_calls", limits.waiting_calls),
            ("groups", limits.groups),
            ("topics", limits.topics),
            ("consumer_instances", limits.consumer_instances),
        ] {
            refuse(!(1..=10_000_000).contains(&count), &format!("limits.{key} must be between 1 and 10000000"));
        }
    }
}
