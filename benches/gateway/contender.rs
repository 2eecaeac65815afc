//! Who is measured, and through which API.

use std::fmt;
use std::str::FromStr;

use tokio_rustls::TlsConnector;

use crate::site::Broker;
use crate::support::{Client, Gateway, Process};
use crate::wire::Endpoint;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Postern,
    /// axum and a producer that do nothing else.
    Floor,
    Strimzi,
    Dapr,
    Pixy,
}

impl Who {
    pub fn is_peer(self) -> bool {
        matches!(self, Self::Strimzi | Self::Dapr | Self::Pixy)
    }
}

impl fmt::Display for Who {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    Rest,
    /// REST Proxy's v2 API, on Postern's REST port.
    Compat,
    /// REST Proxy's v3 API: `records` for one record, and `records:batch` for more.
    V3,
    /// The same with several records in one body for `records`.
    V3Stream,
    /// A value as the body of a call to `raw`.
    Raw,
    /// CloudEvents to `raw`: one in binary mode, or a batch.
    Events,
    /// Unary calls.
    Grpc,
    Stream,
    Push,
    RawPush,
    EventPush,
    None,
}

impl Api {
    pub fn is_grpc(self) -> bool {
        matches!(self, Self::Grpc | Self::Stream)
    }

    pub fn push_format(self) -> Option<&'static str> {
        match self {
            Self::Push => Some("record"),
            Self::RawPush => Some("raw"),
            Self::EventPush => Some("cloudevents"),
            _ => None,
        }
    }
}

impl fmt::Display for Api {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Rest => "REST",
            Self::Compat => "REST Proxy v2",
            Self::V3 => "REST Proxy v3",
            Self::V3Stream => "REST Proxy v3 stream",
            Self::Raw => "raw",
            Self::Events => "CloudEvents",
            Self::RawPush => "raw push",
            Self::EventPush => "CloudEvents push",
            Self::Grpc => "gRPC",
            Self::Stream => "stream",
            Self::Push => "push",
            Self::None => "",
        })
    }
}

/// How one Postern differs from another in the same row.
#[derive(Clone, Copy, PartialEq)]
pub enum Variant {
    Plain,
    /// Each call has a new idempotency key.
    Keyed,
    Threads(usize),
}

impl Variant {
    pub fn setting(self) -> String {
        match self {
            Self::Plain => String::new(),
            // Ten minutes of keys at 50,000 calls a second.
            Self::Keyed => "producer.idempotency_memory = '1GiB'".to_owned(),
            Self::Threads(count) => format!("threads = {count}"),
        }
    }
}

/// One line of a row's table.
#[derive(Clone, Copy)]
pub struct Entrant<'a> {
    pub who: Who,
    pub api: Api,
    pub variant: Variant,
    pub peer: Option<&'a Peer>,
}

impl<'a> Entrant<'a> {
    pub fn own(who: Who, api: Api) -> Self {
        Self { who, api, variant: Variant::Plain, peer: None }
    }

    pub fn peer(peer: &'a Peer, api: Api) -> Self {
        Self { who: peer.who, api, variant: Variant::Plain, peer: Some(peer) }
    }
}

/// A gateway that the user has started.
#[derive(Clone)]
pub struct Peer {
    pub who: Who,
    pub pid: u32,
    pub http: String,
    pub grpc: Option<String>,
    /// Where Dapr expects its application, which the benchmark plays.
    pub app: Option<String>,
    /// `Far` through `scripts/bench delay`, or `Three` on `scripts/bench cluster`.
    pub broker: Broker,
}

impl FromStr for Peer {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',');
        let who = match parts.next() {
            Some("strimzi") => Who::Strimzi,
            Some("dapr") => Who::Dapr,
            Some("pixy") => Who::Pixy,
            _ => return Err("the peer must be strimzi, dapr or pixy".into()),
        };
        let (mut pid, mut http, mut grpc, mut app, mut broker) = (None, None, None, None, Broker::Near);
        for part in parts {
            match part.split_once('=') {
                Some(("pid", value)) => pid = value.parse().ok(),
                Some(("http", value)) => http = Some(value.to_owned()),
                Some(("grpc", value)) if who != Who::Strimzi => grpc = Some(value.to_owned()),
                Some(("app", value)) if who == Who::Dapr => app = Some(value.to_owned()),
                None if part == "far" => broker = Broker::Far,
                None if part == "cluster" => broker = Broker::Three,
                _ => return Err(format!("{part:?} is not a setting of {who:?}")),
            }
        }
        let running = |pid: &u32| std::path::Path::new(&format!("/proc/{pid}")).exists();
        let pid = pid.filter(running).ok_or("pid= must give the id of a running process")?;
        Ok(Self { who, pid, http: http.ok_or("http= must give its address")?, grpc, app, broker })
    }
}

/// A process that takes calls. One that the benchmark started ends when this is dropped.
pub enum Server<'a> {
    Postern { gateway: Box<Gateway>, tls: Option<TlsConnector> },
    Floor { process: Process, address: String },
    Peer(&'a Peer),
}

impl Server<'_> {
    pub fn pid(&self) -> u32 {
        match self {
            Self::Postern { gateway, .. } => gateway.process().pid(),
            Self::Floor { process, .. } => process.pid(),
            Self::Peer(peer) => peer.pid,
        }
    }

    pub fn endpoint(&self, api: Api) -> Endpoint {
        match self {
            Self::Postern { gateway, tls } => {
                let addresses = gateway.addresses();
                Endpoint { address: if api.is_grpc() { addresses.grpc } else { addresses.http }, tls: tls.clone() }
            }
            Self::Floor { address, .. } => Endpoint::plain(address),
            Self::Peer(peer) if api.is_grpc() => Endpoint::plain(peer.grpc.as_ref().unwrap()),
            Self::Peer(peer) => Endpoint::plain(&peer.http),
        }
    }

    /// For the calls that are not load. Only Postern has one.
    pub fn client(&self) -> Option<Client> {
        if let Self::Postern { gateway, .. } = self { Some(gateway.client()) } else { None }
    }
}
