//! Requests to a broker and its responses, at versions that every supported broker has.

use bytes::{Buf, BufMut, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};

const LENGTH_BYTES: usize = 4;

pub struct Requests {
    socket: OwnedWriteHalf,
    buffer: BytesMut,
    sent: i32,
}

/// They come in the order of their requests.
pub struct Responses(OwnedReadHalf, BytesMut);

pub async fn open(address: &str) -> (Requests, Responses) {
    let socket = TcpStream::connect(address).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let (reading, writing) = socket.into_split();
    (Requests { socket: writing, buffer: BytesMut::new(), sent: 0 }, Responses(reading, BytesMut::new()))
}

impl Requests {
    pub async fn send<R: Encodable + HeaderVersion>(&mut self, key: ApiKey, version: i16, request: R) {
        let Self { socket, buffer, sent } = self;
        *sent += 1;
        buffer.clear();
        buffer.put_u32(0);
        let header = RequestHeader::default().with_request_api_key(key as i16).with_request_api_version(version);
        header.with_correlation_id(*sent).encode(buffer, R::header_version(version)).unwrap();
        request.encode(buffer, version).unwrap();
        let length = (buffer.len() - LENGTH_BYTES) as u32;
        buffer[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
        socket.write_all(buffer).await.unwrap();
    }
}

impl Responses {
    pub async fn next<R: Decodable + HeaderVersion>(&mut self, version: i16) -> R {
        self.fill(LENGTH_BYTES).await;
        let length = self.1.get_u32() as usize;
        self.fill(length).await;
        let mut frame = self.1.split_to(length).freeze();
        ResponseHeader::decode(&mut frame, R::header_version(version)).unwrap();
        R::decode(&mut frame, version).unwrap()
    }

    async fn fill(&mut self, length: usize) {
        while self.1.len() < length {
            self.1.reserve(length.max(16 << 10));
            assert!(self.0.read_buf(&mut self.1).await.unwrap() > 0, "the broker closed the connection");
        }
    }
}
