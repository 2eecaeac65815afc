//! gRPC over bare HTTP/2, with messages left as bytes.

use std::convert::Infallible;
use std::io;

use bytes::{Buf, Bytes, BytesMut};
use http::{HeaderMap, HeaderValue, Uri};
use http_body::Frame;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::Endpoint;

/// A message is preceded by a compression flag and its length.
const PREFIX: usize = 5;

type Chunk = Result<Frame<Bytes>, Infallible>;
type Body = Either<Full<Bytes>, StreamBody<UnboundedReceiverStream<Chunk>>>;

#[derive(Clone)]
pub struct Request {
    uri: Uri,
    pub framed: Bytes,
}

impl Request {
    pub fn new(path: &'static str, message: &[u8]) -> Self {
        let uri = Uri::builder().scheme("http").authority("localhost").path_and_query(path).build().unwrap();
        Self { uri, framed: frame(message) }
    }

    pub fn with_field(&self, number: u32, bytes: &[u8]) -> Self {
        let field = message(&[(number, bytes)]);
        let mut framed = [&self.framed[..], &field].concat();
        let length = (framed.len() - PREFIX) as u32;
        framed[1..PREFIX].copy_from_slice(&length.to_be_bytes());
        Self { uri: self.uri.clone(), framed: framed.into() }
    }
}

pub fn frame(message: &[u8]) -> Bytes {
    [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat().into()
}

#[derive(Clone)]
pub struct Connection(http2::SendRequest<Body>);

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> Self {
        let socket = endpoint.connect("h2").await.unwrap();
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.initial_stream_window_size(8 << 20).initial_connection_window_size(32 << 20);
        let (sender, connection) = builder.handshake(TokioIo::new(socket)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    pub async fn call(&mut self, request: &Request) -> io::Result<Bytes> {
        let body = self.send(request, Either::Left(Full::new(request.framed.clone()))).await?;
        let reply = body.collect().await.map_err(io::Error::other)?;
        reply.trailers().map_or(Ok(()), check_status)?;
        Ok(reply.to_bytes().slice(PREFIX..))
    }

    pub async fn stream(&mut self, first: &Request) -> Stream {
        let (up, chunks) = mpsc::unbounded_channel();
        up.send(Ok(Frame::data(first.framed.clone()))).unwrap();
        let down = self.send(first, Either::Right(StreamBody::new(chunks.into()))).await.unwrap();
        Stream { up, down, buffer: BytesMut::new() }
    }

    pub async fn replies(&mut self, request: &Request) -> Stream {
        let down = self.send(request, Either::Left(Full::new(request.framed.clone()))).await.unwrap();
        Stream { up: mpsc::unbounded_channel().0, down, buffer: BytesMut::new() }
    }

    async fn send(&mut self, request: &Request, body: Body) -> io::Result<Incoming> {
        let request = http::Request::post(request.uri.clone())
            .header(http::header::CONTENT_TYPE, HeaderValue::from_static("application/grpc"))
            .header(http::header::TE, HeaderValue::from_static("trailers"));
        let response = self.0.send_request(request.body(body).unwrap()).await.map_err(io::Error::other)?;
        check_status(response.headers())?;
        Ok(response.into_body())
    }
}

fn check_status(headers: &HeaderMap) -> io::Result<()> {
    match headers.get("grpc-status") {
        Some(code) if code != "0" => Err(io::Error::other(format!("{:?}", tonic::Status::from_header_map(headers)))),
        _ => Ok(()),
    }
}

pub struct Stream {
    up: mpsc::UnboundedSender<Chunk>,
    down: Incoming,
    buffer: BytesMut,
}

impl Stream {
    /// Sends one or more framed messages.
    pub fn send(&self, framed: Bytes) {
        // If the stream has ended, the next read says why.
        let _ = self.up.send(Ok(Frame::data(framed)));
    }

    pub async fn next(&mut self) -> Bytes {
        loop {
            if let Some(message) = self.next_buffered() {
                return message;
            }
            match self.down.frame().await.expect("the stream ended").unwrap().into_data() {
                Ok(data) => self.buffer.extend_from_slice(&data),
                Err(trailers) => check_status(trailers.trailers_ref().unwrap()).unwrap(),
            }
        }
    }

    /// A message that has already arrived.
    pub fn next_buffered(&mut self) -> Option<Bytes> {
        let end = PREFIX + self.buffer.get(1..PREFIX)?.get_u32() as usize;
        (self.buffer.len() >= end).then(|| self.buffer.split_to(end).freeze().slice(PREFIX..))
    }
}

/// The first length-delimited field with this number, found without decoding the others.
pub fn field(mut message: &[u8], number: u32) -> Option<&[u8]> {
    use prost::encoding::{DecodeContext, decode_key, decode_varint, skip_field};
    while !message.is_empty() {
        let (found, kind) = decode_key(&mut message).unwrap();
        if found == number {
            let length = decode_varint(&mut message).unwrap() as usize;
            return Some(&message[..length]);
        }
        skip_field(kind, found, &mut message, DecodeContext::default()).unwrap();
    }
    None
}

/// A message made only of length-delimited fields, which is all that the peers' requests need.
pub fn message(fields: &[(u32, &[u8])]) -> Vec<u8> {
    let mut message = Vec::new();
    for &(number, bytes) in fields {
        prost::encoding::bytes::encode(number, &bytes.to_vec(), &mut message);
    }
    message
}
