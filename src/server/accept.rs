//! The accept loop of every listener.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::connection::{Connection, Place};
use super::guard::{Guard, Peer};
use super::listener::Listener;
use super::metrics::Connections;
use super::middleware::Middleware;
use super::protocols::Buffers;
use crate::api::rest::Shortcut;
use crate::gateway::admission::Callers;

/// How many of a listener's connections have large buffers.
const LARGE_BUFFERS: usize = 32;

/// How many connections past the limit are told so at a time. Any more are closed at once.
const REFUSALS: usize = 256;

#[derive(Clone)]
pub struct Acceptor {
    /// Stops accepting, and asks each connection to end after its current calls.
    pub closing: CancellationToken,
    pub tasks: TaskTracker,
    pub connections: usize,
    pub callers: Arc<Callers>,
    pub guard: Arc<Guard>,
    /// Whether its requests are callers', and so are counted.
    pub metered: bool,
}

impl Acceptor {
    pub fn spawn(&self, name: &str, listener: Listener, router: Router, shortcut: Option<Shortcut>) {
        let middleware = Middleware { router, shortcut, loopback: listener.is_loopback(), acceptor: self.clone() };
        let accepting = self.clone().accept(listener, Arc::new(middleware), Connections::new(name));
        self.tasks.spawn(self.closing.clone().run_until_cancelled_owned(accepting));
    }

    async fn accept(self, listener: Listener, middleware: Arc<Middleware>, connections: Connections) {
        let large = self.connections.min(LARGE_BUFFERS);
        let places = [
            (Place::Served(Buffers::Large), large),
            (Place::Served(Buffers::Small), self.connections - large),
            (Place::Refused, REFUSALS),
        ];
        let places = places.map(|(place, count)| (place, Arc::new(Semaphore::new(count))));
        let encrypted = self.guard.tls.is_some() && matches!(listener, Listener::Tcp(_));
        loop {
            match listener.accept().await {
                Ok(stream) => {
                    let taken =
                        places.iter().find_map(|(it, free)| Some((*it, free.clone().try_acquire_owned().ok()?)));
                    let open = connections.open(matches!(taken, Some((Place::Served(_), _))));
                    let Some((place, permit)) = taken else { continue };
                    // A token of its own, since every wake-up of the connection takes the token's lock.
                    let (closing, memory) =
                        (self.closing.child_token(), self.callers.open(place.buffers().grown_bytes()));
                    let connection = Connection {
                        middleware: middleware.clone(),
                        place,
                        closing,
                        memory: memory.clone(),
                        _held: (permit, open),
                    };
                    let task = match encrypted {
                        true => self.tasks.spawn(connection.serve_tls(stream)),
                        false => self.tasks.spawn(connection.serve(stream, Peer::default(), None)),
                    };
                    memory.served_by(task.abort_handle());
                }
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection; the limit on open files may be too low");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }
}
