//! As much of Kafka's wire protocol as the proxy needs.

use std::io::{self, Read};

use bytes::Buf;
use memchr::memmem;

/// A request's kind: its API key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ApiKey(pub i16);

impl ApiKey {
    pub const PRODUCE: Self = Self(0);
    pub const FETCH: Self = Self(1);
    pub const LIST_OFFSETS: Self = Self(2);
    pub const METADATA: Self = Self(3);
    pub const OFFSET_COMMIT: Self = Self(8);
    pub const OFFSET_FETCH: Self = Self(9);
    pub const FIND_COORDINATOR: Self = Self(10);
    pub const JOIN_GROUP: Self = Self(11);
    pub const HEARTBEAT: Self = Self(12);
    pub const LEAVE_GROUP: Self = Self(13);
    pub const SYNC_GROUP: Self = Self(14);
    pub const DESCRIBE_GROUPS: Self = Self(15);
    pub const API_VERSIONS: Self = Self(18);
    pub const CREATE_TOPICS: Self = Self(19);
    pub const INIT_PRODUCER_ID: Self = Self(22);
    pub const OFFSET_FOR_LEADER_EPOCH: Self = Self(23);
    pub const ADD_PARTITIONS_TO_TXN: Self = Self(24);
    pub const ADD_OFFSETS_TO_TXN: Self = Self(25);
    pub const END_TXN: Self = Self(26);
    pub const TXN_OFFSET_COMMIT: Self = Self(28);
    pub const SASL_AUTHENTICATE: Self = Self(36);
    pub const DESCRIBE_CLUSTER: Self = Self(60);
    pub const DESCRIBE_TRANSACTIONS: Self = Self(65);
    pub const CONSUMER_GROUP_HEARTBEAT: Self = Self(68);
}

/// One request or reply.
pub struct Frame {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    /// All of it, from the four bytes of its length, which are corrected if a rule changes the size.
    pub bytes: Vec<u8>,
    /// A length to send in place of the true one.
    pub false_length: Option<i32>,
    pub path: Path,
}

/// Where a frame travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Path {
    /// The broker's place in the proxy's list, from 1. For a `Cluster`, that is its node.
    pub node: usize,
    pub connection: usize,
}

impl Frame {
    pub(super) fn read_request(source: &mut impl Read, path: Path) -> io::Result<Self> {
        let bytes = read_sized(source)?;
        let mut header = &bytes[4..];
        let (api, version, correlation_id) = (ApiKey(header.get_i16()), header.get_i16(), header.get_i32());
        Ok(Self { api, version, correlation_id, bytes, false_length: None, path })
    }

    pub(super) fn read_reply(
        source: &mut impl Read,
        path: Path,
        request: impl FnOnce(i32) -> Option<(ApiKey, i16)>,
    ) -> io::Result<Self> {
        let bytes = read_sized(source)?;
        let correlation_id = (&bytes[4..]).get_i32();
        let (api, version) = request(correlation_id).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { api, version, correlation_id, bytes, false_length: None, path })
    }

    pub(super) fn into_wire(mut self) -> Vec<u8> {
        let length = self.false_length.unwrap_or(self.bytes.len() as i32 - 4);
        self.put(0, length.to_be_bytes());
        self.bytes
    }

    /// Whether this text, such as a topic's or a group's name, is anywhere in the frame.
    pub fn mentions(&self, text: &str) -> bool {
        memmem::find(&self.bytes, text.as_bytes()).is_some()
    }

    /// Overwrites the bytes at that place.
    pub fn put<const N: usize>(&mut self, at: usize, bytes: [u8; N]) {
        self.bytes[at..at + N].copy_from_slice(&bytes);
    }

    pub(super) fn is_compact(&self) -> bool {
        self.version
            >= match self.api {
                ApiKey::INIT_PRODUCER_ID => 2,
                ApiKey::END_TXN => 3,
                ApiKey::CREATE_TOPICS => 5,
                ApiKey::LIST_OFFSETS => 6,
                ApiKey::PRODUCE | ApiKey::METADATA => 9,
                ApiKey::FETCH => 12,
                other => panic!("the encoding of {other:?} is not known"),
            }
    }

    /// Makes a Metadata reply list no broker and no controller.
    pub fn clear_brokers(&mut self) {
        assert!(self.api == ApiKey::METADATA && self.version >= 9, "not a Metadata reply in the compact encoding");
        // The length, the correlation id, no tagged fields, and the throttle time.
        let (head, mut rest) = self.bytes.split_at(13);
        let count = |rest: &mut &[u8]| (prost::encoding::decode_varint(rest).unwrap() as usize).saturating_sub(1);
        for _ in 0..count(&mut rest) {
            // An id before the host, a port before the rack, and no tagged fields.
            for _ in 0..2 {
                rest.advance(4);
                let length = count(&mut rest);
                rest.advance(length);
            }
            rest.advance(1);
        }
        // The cluster's id is short enough for its length to take one byte. The controller's follows it.
        let (cluster, rest) = rest.split_at(rest[0].into());
        self.bytes = [head, &[1], cluster, &(-1i32).to_be_bytes(), &rest[4..]].concat();
    }

    /// Every version of every reply that names a broker has its host followed at once by a 32-bit port, so the port
    /// can be replaced without decoding the rest.
    pub(super) fn redirect(&mut self, broker: &str, proxy_port: u16) {
        let start = match self.api {
            ApiKey::METADATA | ApiKey::FIND_COORDINATOR | ApiKey::DESCRIBE_CLUSTER => 0,
            // Hints about a new leader come last, after any records.
            ApiKey::PRODUCE | ApiKey::FETCH => self.bytes.len().saturating_sub(256),
            _ => return,
        };
        let (host, port) = broker.rsplit_once(':').unwrap();
        let address = [host.as_bytes(), &port.parse::<i32>().unwrap().to_be_bytes()].concat();
        for found in memmem::find_iter(&self.bytes[start..], &address).collect::<Vec<_>>() {
            let at = start + found + host.len();
            self.bytes[at..at + 4].copy_from_slice(&i32::from(proxy_port).to_be_bytes());
        }
    }
}

fn read_sized(source: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    source.read_exact(&mut length)?;
    let mut bytes = vec![0; 4 + u32::from_be_bytes(length) as usize];
    source.read_exact(&mut bytes[4..])?;
    Ok(bytes)
}
