//! Clients that do as little as they can, since the load shares the machine with what it measures.

pub mod grpc;
pub mod http;

use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::either::Either;

use crate::contender::Api;

pub type Socket = Either<TcpStream, Box<TlsStream<TcpStream>>>;

pub struct Endpoint {
    pub address: String,
    pub tls: Option<TlsConnector>,
}

impl Endpoint {
    pub fn plain(address: &str) -> Self {
        Self { address: address.to_owned(), tls: None }
    }

    /// `protocol` is its name in a TLS handshake.
    async fn connect(&self, protocol: &str) -> io::Result<Socket> {
        let socket = TcpStream::connect(&self.address).await?;
        socket.set_nodelay(true)?;
        let Some(tls) = &self.tls else { return Ok(Either::Left(socket)) };
        let connecting = tls.with_alpn(vec![protocol.into()]).connect("localhost".try_into().unwrap(), socket);
        Ok(Either::Right(Box::new(connecting.await?)))
    }
}

pub fn tls_client(authority: &Path) -> TlsConnector {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(authority).unwrap()).unwrap();
    #[expect(deprecated, reason = "it is the provider that this build has")]
    let builder = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap();
    Arc::new(builder.with_root_certificates(roots).with_no_client_auth()).into()
}

/// A request, encoded ahead of time.
#[derive(Clone)]
pub enum Request {
    Http(Vec<u8>),
    Grpc(grpc::Request),
}

impl Request {
    pub fn json(path: &str, body: &str) -> Self {
        Self::Http(http::request("POST", path, "content-type: application/json", body))
    }

    pub fn grpc(path: &'static str, message: &impl prost::Message) -> Self {
        Self::Grpc(grpc::Request::new(path, &message.encode_to_vec()))
    }

    /// A copy of a produce request to Postern, with an idempotency key as long as a UUID.
    pub fn with_new_key(&self) -> Self {
        let key = uuid::Uuid::from_u128(fastrand::u128(..)).hyphenated();
        let key = key.encode_lower(&mut uuid::Uuid::encode_buffer()).to_owned();
        match self {
            Self::Http(request) => {
                let (line, rest) = request.split_at(memchr::memchr(b'\n', request).unwrap() + 1);
                Self::Http([line, b"idempotency-key: ", key.as_bytes(), b"\r\n", rest].concat())
            }
            Self::Grpc(request) => Self::Grpc(request.with_field(3, key.as_bytes())),
        }
    }
}

pub enum Connection {
    Http(http::Connection),
    Grpc(grpc::Connection),
}

impl Connection {
    pub async fn open(endpoint: &Endpoint, api: Api) -> Self {
        if api.is_grpc() {
            return Self::Grpc(grpc::Connection::open(endpoint).await);
        }
        Self::Http(http::Connection::open(endpoint).await.unwrap())
    }

    /// One for each caller. As in real clients, gRPC callers share: up to 64 use one socket.
    pub async fn open_many(endpoint: &Endpoint, api: Api, callers: usize) -> Vec<Self> {
        let mut connections = Vec::new();
        for caller in 0..callers {
            connections.push(match connections.last() {
                Some(Self::Grpc(shared)) if caller % 64 != 0 => Self::Grpc(shared.clone()),
                _ => Self::open(endpoint, api).await,
            });
        }
        connections
    }

    /// The body of a reply that must be a success.
    pub async fn call(&mut self, request: &Request) -> Bytes {
        self.try_call(request).await.unwrap_or_else(|error| panic!("a call failed: {error}"))
    }

    pub async fn try_call(&mut self, request: &Request) -> io::Result<Bytes> {
        match (self, request) {
            (Self::Http(connection), Request::Http(request)) => connection.call(request).await,
            (Self::Grpc(connection), Request::Grpc(request)) => connection.call(request).await,
            _ => unreachable!("the request is for another API"),
        }
    }

    pub async fn stream(&mut self, first: &Request) -> grpc::Stream {
        match (self, first) {
            (Self::Grpc(connection), Request::Grpc(first)) => connection.stream(first).await,
            _ => unreachable!("only gRPC has streams"),
        }
    }

    /// The stream that answers a single request.
    pub async fn replies(&mut self, request: &Request) -> grpc::Stream {
        match (self, request) {
            (Self::Grpc(connection), Request::Grpc(request)) => connection.replies(request).await,
            _ => unreachable!("only gRPC has streams"),
        }
    }
}

/// The strings that follow `"name":` anywhere in compact JSON. They must hold no escapes.
pub fn json_strings<'a>(json: &'a [u8], name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let opening = format!("\"{name}\":\"");
    let length = opening.len();
    memchr::memmem::find_iter(json, &opening).into_owned().map(move |found| {
        let rest = &json[found + length..];
        str::from_utf8(&rest[..memchr::memchr(b'"', rest).unwrap()]).unwrap()
    })
}
