//! The HTTP server that records are pushed to.

use std::io;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::dapr;
use super::workers::Shift;
use crate::wire::http::Connection;

/// What becomes of a pushed record.
#[derive(Clone)]
pub enum Mode {
    /// It waits, unanswered, for another mode.
    Hold,
    Discard,
    Handle(Arc<Shift>),
}

/// Stops when dropped.
pub struct Handler {
    pub address: String,
    mode: watch::Sender<Mode>,
    _accepting: JoinSet<()>,
}

impl Handler {
    pub async fn listen(address: &str) -> Self {
        let listener = TcpListener::bind(address).await.unwrap_or_else(|error| panic!("cannot use {address}: {error}"));
        let address = listener.local_addr().unwrap().to_string();
        let ((mode, modes), mut accepting) = (watch::channel(Mode::Hold), JoinSet::new());
        accepting.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((socket, _)) = listener.accept().await {
                connections.spawn(answer(Connection::over(socket).unwrap(), modes.clone()));
            }
        });
        Self { address, mode, _accepting: accepting }
    }

    pub fn set(&self, mode: Mode) {
        self.mode.send_replace(mode);
    }
}

async fn answer(mut connection: Connection, mut modes: watch::Receiver<Mode>) -> io::Result<()> {
    loop {
        let (head, body) = connection.read_message().await?;
        if head.starts_with(b"post ") {
            let mode = modes.wait_for(|mode| !matches!(mode, Mode::Hold)).await.map_err(io::Error::other)?.clone();
            if let Mode::Handle(shift) = mode {
                shift.handle(0, &body).await;
            }
        }
        connection.respond(&dapr::reply(&head, &body).unwrap_or_default()).await?;
    }
}
