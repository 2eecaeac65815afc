//! Notices that a caller reset its connection. Between two requests, hyper takes that for an orderly close.
//! It also joins the pieces of a small answer.

use std::io::{ErrorKind, IoSlice, Result, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::gateway::admission::ConnectionMemory;

/// A write of up to this size is copied into one piece, since `send` skips the file layer that `writev` passes.
const JOINED_BYTES: usize = 512;

pub struct Watched<S> {
    pub stream: S,
    pub connection: Arc<ConnectionMemory>,
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<Result<()>> {
        let read = Pin::new(&mut self.stream).poll_read(context, buffer);
        if matches!(&read, Poll::Ready(Err(error)) if error.kind() == ErrorKind::ConnectionReset) {
            self.connection.note_reset();
        }
        read
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(mut self: Pin<&mut Self>, context: &mut Context, slices: &[IoSlice]) -> Poll<Result<usize>> {
        if slices.iter().map(|slice| slice.len()).sum::<usize>() > JOINED_BYTES {
            return Pin::new(&mut self.stream).poll_write_vectored(context, slices);
        }
        let mut joined = [0; JOINED_BYTES];
        let length = (&mut joined[..]).write_vectored(slices)?;
        Pin::new(&mut self.stream).poll_write(context, &joined[..length])
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
