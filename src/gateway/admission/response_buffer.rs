//! Bounds the answers that their callers have not read, which outlive their records' leases.
//!
//! Bytes that the transport has taken cannot be taken back. So it gets large answers whole, which costs no copy, only
//! up to a limit. Others are *parked* here and go out in small copies, and those can be dropped.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use axum::body::Body;
use bytes::Bytes;
use http_body::{Body as HttpBody, Frame, SizeHint};
use parking_lot::Mutex;
use slab::Slab;

use super::{CallMemory, SMALL};
use crate::memory::{Pool, Reservation};

/// How long a parked answer is safe after its caller last read some. Reads may wait this long for room.
const READ_TIMEOUT: Duration = Duration::from_secs(5);

/// What the transport keeps for a piece beside its bytes.
const PIECE_BYTES: usize = 512;

pub struct ResponseBuffer {
    whole: Arc<Pool>,
    /// Outside the tree, since these also count against their connections.
    parked: Arc<Pool>,
    /// `None` has been dropped, which its [`ResponseBody`] has yet to find.
    answers: Mutex<Slab<Option<Parked>>>,
    read_timeout: Duration,
}

struct Parked {
    unread: Bytes,
    /// The rest of a stream, whose buffers must go too.
    body: Body,
    read_at: Instant,
    _held: [Reservation; 2],
}

impl ResponseBuffer {
    /// `limit` is for whole answers, and again for parked ones.
    pub(super) fn new(process: &Arc<Pool>, limit: usize, body_timeout: Duration) -> Arc<Self> {
        let [whole, parked] = [process, &Arc::new(Pool::root())].map(|parent| Arc::new(parent.child(limit)));
        Arc::new(Self { whole, parked, answers: Mutex::default(), read_timeout: READ_TIMEOUT.min(body_timeout) })
    }

    /// Counts an answer, and its `call`, until the caller has read it.
    pub fn watch(self: &Arc<Self>, body: Body, call: Arc<CallMemory>) -> ResponseBody {
        ResponseBody { buffer: self.clone(), body, place: None, call }
    }

    /// For a call whose answers nothing else bounds, as leases bound a receive's.
    pub async fn room(&self) {
        while !self.make_room() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Drops answers that are not being read, as far as the limit requires, and says whether that was enough.
    fn make_room(&self) -> bool {
        let is_over = || self.parked.used() > self.parked.limit();
        if is_over() {
            let (now, mut answers) = (Instant::now(), self.answers.lock());
            let is_due = |answer: &mut Parked| is_over() && now - answer.read_at >= self.read_timeout;
            // The bodies are dropped outside the lock.
            let dropped: Vec<_> = answers.iter_mut().filter_map(|(_, it)| Some(it.take_if(is_due)?.body)).collect();
            drop(answers);
            if let answers @ 1.. = dropped.len() {
                tracing::warn!(answers, "broke off answers that nobody reads, past twice limits.request_bytes");
            }
        }
        !is_over()
    }
}

/// An answer's body, which breaks off if it is dropped while parked.
pub struct ResponseBody {
    buffer: Arc<ResponseBuffer>,
    /// Empty while it is parked.
    body: Body,
    place: Option<usize>,
    call: Arc<CallMemory>,
}

/// Bytes of an answer, which count until the transport has written or dropped the last of them.
pub struct Piece {
    data: Bytes,
    _held: (Reservation, Arc<CallMemory>),
}

impl Drop for Piece {
    fn drop(&mut self) {
        if !self.data.is_empty() {
            self._held.1.lose_answer();
        }
    }
}

impl bytes::Buf for Piece {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}

impl ResponseBody {
    fn small_piece(&self, data: Bytes) -> Frame<Piece> {
        Frame::data(Piece { _held: (self.call.connection.reserve(PIECE_BYTES + data.len()), self.call.clone()), data })
    }

    fn send_or_park(&mut self, data: Bytes) -> Result<Frame<Piece>, axum::Error> {
        if data.len() <= SMALL {
            return Ok(self.small_piece(data));
        }
        let ResponseBuffer { whole, parked, answers, .. } = &*self.buffer;
        if let Some(held) = whole.try_reserve(data.len()).filter(|_| data.len() <= whole.limit()) {
            return Ok(Frame::data(Piece { data, _held: (held, self.call.clone()) }));
        }
        self.buffer.make_room();
        let _held = [parked.reserve(data.len()), self.call.connection.reserve_answer(data.len())];
        let answer = Parked { unread: data, body: std::mem::take(&mut self.body), read_at: Instant::now(), _held };
        let place = *self.place.insert(answers.lock().insert(Some(answer)));
        self.copy_parked(place)
    }

    fn copy_parked(&mut self, place: usize) -> Result<Frame<Piece>, axum::Error> {
        let mut answers = self.buffer.answers.lock();
        let answer = answers[place].as_mut().ok_or_else(|| axum::Error::new("the answer was not being read"))?;
        answer.read_at = Instant::now();
        let data = answer.unread.split_to(answer.unread.len().min(SMALL));
        if answer.unread.is_empty() {
            (self.body, self.place) = (std::mem::take(&mut answer.body), None);
            answers.remove(place);
        }
        drop(answers);
        Ok(self.small_piece(Bytes::copy_from_slice(&data)))
    }
}

impl HttpBody for ResponseBody {
    type Data = Piece;
    type Error = axum::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Piece>, Self::Error>>> {
        if let Some(place) = self.place {
            return Poll::Ready(Some(self.copy_parked(place)));
        }
        Poll::Ready(ready!(Pin::new(&mut self.body).poll_frame(context)).map(|frame| match frame?.into_data() {
            Ok(data) => self.send_or_park(data),
            Err(trailers) => Ok(Frame::trailers(trailers.into_trailers().unwrap_or_default())),
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.place.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.place.is_none() { self.body.size_hint() } else { SizeHint::default() }
    }
}

impl Drop for ResponseBody {
    fn drop(&mut self) {
        if !self.is_end_stream() {
            self.call.lose_answer();
        }
        drop(self.place.map(|place| self.buffer.answers.lock().remove(place)));
    }
}
