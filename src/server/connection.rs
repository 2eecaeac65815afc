//! The life of one connection.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::guard::{Lapse, Peer};
use super::listener::Stream;
use super::metrics::Open;
use super::middleware::Middleware;
use super::protocols::{Buffers, protocols};
use super::resets::Watched;
use crate::gateway::admission::ConnectionMemory;

/// How long a connection past the limit is kept, so that it can be told why it is refused.
const REFUSAL_TIME: Duration = Duration::from_secs(1);

/// How long a connection may hold a place under the limit without a call whose credentials were good.
const PROBATION: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Served(Buffers),
    /// Past the limit.
    Refused,
}

impl Place {
    pub fn buffers(self) -> Buffers {
        if let Self::Served(buffers) = self { buffers } else { Buffers::Small }
    }
}

pub struct Connection {
    pub middleware: Arc<Middleware>,
    pub place: Place,
    pub closing: CancellationToken,
    pub memory: Arc<ConnectionMemory>,
    pub _held: (OwnedSemaphorePermit, Open),
}

impl Connection {
    pub async fn serve_tls(self, stream: Stream) {
        let Some(tls) = &self.middleware.acceptor.guard.tls else { return };
        match timeout(if self.place == Place::Refused { REFUSAL_TIME } else { PROBATION }, tls.accept(stream)).await {
            Ok(Ok((stream, peer, lapse))) => self.serve(stream, peer, lapse).await,
            Ok(Err(error)) => self.middleware.acceptor.guard.note_failed_handshake(&error),
            Err(_) => tracing::debug!("a caller never finished its TLS handshake"),
        }
    }

    pub async fn serve(
        self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: Peer,
        lapse: Option<Lapse>,
    ) {
        let (Self { middleware, place, closing, memory, _held }, peer) = (self, Arc::new(peer));
        let guarded = middleware.acceptor.guard.asks_for_credentials();
        let admitted = (place != Place::Refused).then(|| peer.clone());
        let protocols = protocols(place.buffers(), middleware.acceptor.callers.calls_limit);
        let stream = Watched { stream, connection: memory.clone() };
        let service = service_fn(move |request| middleware.clone().answer(admitted.clone(), memory.clone(), request));
        let mut connection = pin!(protocols.serve_connection(TokioIo::new(stream), service));
        if place == Place::Refused {
            let _ = timeout(REFUSAL_TIME, connection).await;
            return;
        }
        let stranger = async {
            sleep(PROBATION).await;
            if peer.is_proven() {
                std::future::pending().await
            }
        };
        let lapsed = async {
            match lapse {
                Some(lapse) => lapse.await,
                None => std::future::pending().await,
            }
        };
        let welcome = tokio::select! {
            biased;
            outcome = &mut connection => return report(outcome),
            () = closing.cancelled() => true,
            () = stranger, if guarded => false,
            () = lapsed => false,
        };
        connection.as_mut().graceful_shutdown();
        if !welcome {
            match timeout(PROBATION, &mut connection).await {
                Ok(outcome) => return report(outcome),
                // A call that came in just now, or was under way, is still answered.
                Err(_) if peer.is_proven() => {}
                Err(_) => return,
            }
        }
        report(connection.await);
    }
}

fn report(outcome: Result<(), tower::BoxError>) {
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection failed");
    }
}
