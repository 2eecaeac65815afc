//! Just enough HTTP/1.1, for both ends of a connection.

use std::io;

use bytes::{Bytes, BytesMut};
use memchr::memmem;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Endpoint, Socket};

pub fn request(method: &str, path: &str, header: &str, body: &str) -> Vec<u8> {
    let length = body.len();
    format!("{method} {path} HTTP/1.1\r\nhost: localhost\r\n{header}\r\ncontent-length: {length}\r\n\r\n{body}").into()
}

pub struct Connection {
    socket: Socket,
    buffer: BytesMut,
}

impl Connection {
    pub async fn open(endpoint: &Endpoint) -> io::Result<Self> {
        Ok(Self { socket: endpoint.connect("http/1.1").await?, buffer: BytesMut::new() })
    }

    pub fn over(socket: TcpStream) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        Ok(Self { socket: Socket::Left(socket), buffer: BytesMut::new() })
    }

    /// Any status but 2xx is an error.
    pub async fn call(&mut self, request: &[u8]) -> io::Result<Bytes> {
        self.socket.write_all(request).await?;
        self.socket.flush().await?;
        let (head, body) = self.read_message().await?;
        if head.get(9) == Some(&b'2') {
            return Ok(body);
        }
        Err(io::Error::other(format!("{} {}", head[9..12].escape_ascii(), String::from_utf8_lossy(&body))))
    }

    pub async fn respond(&mut self, json: &str) -> io::Result<()> {
        let head = "HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length";
        self.socket.write_all(format!("{head}: {}\r\n\r\n{json}", json.len()).as_bytes()).await
    }

    /// The head, in lower case, and the body of the next request or response.
    pub async fn read_message(&mut self) -> io::Result<(BytesMut, Bytes)> {
        let mut head = self.read_through(b"\r\n\r\n").await?;
        head.make_ascii_lowercase();
        let header = |name: &[u8]| Some(&head[memmem::find(&head, name)? + name.len()..]);
        let body = if let Some(length) = header(b"\ncontent-length: ") {
            self.read_exactly(leading_number(length, 10)).await?
        } else if header(b"\ntransfer-encoding: chunked").is_some() {
            self.read_chunks().await?
        } else {
            BytesMut::new()
        };
        Ok((head, body.freeze()))
    }

    async fn read_chunks(&mut self) -> io::Result<BytesMut> {
        let mut body = BytesMut::new();
        loop {
            let length = leading_number(&self.read_through(b"\r\n").await?, 16);
            body.extend_from_slice(&self.read_exactly(length + 2).await?[..length]);
            if length == 0 {
                return Ok(body);
            }
        }
    }

    async fn read_through(&mut self, end: &[u8]) -> io::Result<BytesMut> {
        loop {
            match memmem::find(&self.buffer, end) {
                Some(found) => return Ok(self.buffer.split_to(found + end.len())),
                None => self.fill(4096).await?,
            }
        }
    }

    async fn read_exactly(&mut self, length: usize) -> io::Result<BytesMut> {
        while self.buffer.len() < length {
            self.fill(length - self.buffer.len()).await?;
        }
        Ok(self.buffer.split_to(length))
    }

    async fn fill(&mut self, room: usize) -> io::Result<()> {
        self.buffer.reserve(room);
        if self.socket.read_buf(&mut self.buffer).await? == 0 {
            Err(io::ErrorKind::UnexpectedEof.into())
        } else {
            Ok(())
        }
    }
}

fn leading_number(text: &[u8], radix: u32) -> usize {
    let digits = text.iter().map_while(|&byte| char::from(byte).to_digit(radix));
    digits.fold(0, |number, digit| number * radix as usize + digit as usize)
}
