//! The table of offsets and the outbox, in PostgreSQL. No other module names the database's client.
//!
//! Every group shares one connection. That is enough because no statement waits for a row's lock, and each is a
//! transaction of its own with no session state, which also suits a pooler.

mod outbox;
mod table;
mod tls;
mod url;

use std::error::Error as _;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;
use tokio::task::AbortHandle;
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres_rustls::MakeRustlsConnect;

pub use outbox::{Batches, Content, Doubt, HeldCursor, Lease, OutboxRow, OutboxTable, ReadLimits, Term};
pub use table::Row;

use crate::config::{Config, PostgresConfig};
use crate::error::{Error, Reason, Result};
use url::Target;

/// How long a failure to connect stands for every group, so that an outage is not met with a storm of attempts.
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// The newest format of the gateway's tables.
const FORMAT: u32 = 1;

pub struct Database {
    config: PostgresConfig,
    purpose: Purpose,
    link: Mutex<Link>,
}

/// Which tables each new connection makes sure of.
enum Purpose {
    Offsets,
    Outbox(Arc<outbox::Tables>),
}

enum Link {
    Down,
    Up(Arc<Connection>),
    Failed(Instant, Error),
}

struct Connection {
    client: Client,
    tls: MakeRustlsConnect,
    task: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        // By itself, it would wait for the answers that a dead server owes.
        self.task.abort();
    }
}

impl Database {
    /// For the table of offsets. Connects on first use.
    pub fn new(config: &PostgresConfig) -> Arc<Self> {
        Self::for_purpose(config, Purpose::Offsets)
    }

    fn for_purpose(config: &PostgresConfig, purpose: Purpose) -> Arc<Self> {
        Arc::new(Self { config: config.clone(), purpose, link: Mutex::new(Link::Down) })
    }

    /// What is wrong with the URL, or with the files that it names.
    pub fn faults(config: &Config) -> Vec<String> {
        let fault = config.postgres.is_set().then(|| Target::read(&config.postgres).err()).flatten();
        fault.into_iter().map(|fault| format!("[postgres] {fault}")).collect()
    }

    async fn query(&self, sql: &str, values: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<tokio_postgres::Row>> {
        let subject = match self.purpose {
            Purpose::Offsets => "the offsets in PostgreSQL are",
            Purpose::Outbox(_) => "the outbox in PostgreSQL is",
        };
        self.run(sql, values).await.map_err(|cause| Error::new(cause.reason, format!("{subject} unavailable: {cause}")))
    }

    async fn query_one(&self, sql: &str, values: &[(&(dyn ToSql + Sync), Type)]) -> Result<tokio_postgres::Row> {
        self.query(sql, values).await?.pop().ok_or_else(|| unavailable("PostgreSQL has answered with no row"))
    }

    async fn run(&self, sql: &str, values: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<tokio_postgres::Row>> {
        let connection = self.connection().await?;
        let error = match timeout(self.config.timeout, connection.client.query_typed(sql, values)).await {
            Ok(Ok(rows)) => return Ok(rows),
            // That is about one row, and no reason to fail the others who share the connection.
            Ok(Err(error)) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => return Err(failed(error)),
            Ok(Err(error)) => failed(error),
            Err(_) => {
                self.cancel(&connection);
                self.silent()
            }
        };
        // Whatever went wrong, be it a demoted primary or a dropped table, a new connection looks at it afresh.
        let mut link = self.link.lock().await;
        if matches!(&*link, Link::Up(current) if Arc::ptr_eq(current, &connection)) {
            *link = Link::Failed(Instant::now(), error.clone());
        }
        Err(error)
    }

    /// A server process that waits for a lock on the whole table would not notice that its client has gone.
    fn cancel(&self, connection: &Connection) {
        let (token, tls) = (connection.client.cancel_token(), connection.tls.clone());
        tokio::spawn(timeout(self.config.timeout, async move { token.cancel_query(tls).await }));
    }

    async fn connection(&self) -> Result<Arc<Connection>> {
        let mut link = self.link.lock().await;
        match &*link {
            Link::Up(connection) if !connection.client.is_closed() => return Ok(connection.clone()),
            Link::Failed(at, error) if at.elapsed() < RECONNECT_PAUSE => return Err(error.clone()),
            _ => {}
        }
        let connected = timeout(self.config.timeout, self.connect()).await.unwrap_or_else(|_| Err(self.silent()));
        *link = connected.clone().map_or_else(|error| Link::Failed(Instant::now(), error), Link::Up);
        connected
    }

    async fn connect(&self) -> Result<Arc<Connection>> {
        let Target { mut settings, fallback, tls } = Target::read(&self.config).map_err(unavailable)?;
        if settings.get_connect_timeout().is_none() {
            // So that a silent host leaves time for the next.
            settings.connect_timeout(self.config.timeout / settings.get_hosts().len().max(1) as u32);
        }
        let mut connected = settings.connect(tls.clone()).await;
        if let (Err(_), Some(mode)) = (&connected, fallback) {
            connected = settings.ssl_mode(mode).connect(tls.clone()).await;
        }
        let (client, io) = connected.map_err(failed)?;
        let connection = Connection { client, tls, task: tokio::spawn(io).abort_handle() };
        match &self.purpose {
            Purpose::Offsets => table::prepare(&connection.client).await?,
            Purpose::Outbox(tables) => tables.prepare(&connection.client).await?,
        }
        tracing::debug!("connected to PostgreSQL");
        Ok(Arc::new(connection))
    }

    fn silent(&self) -> Error {
        unavailable(format!("no answer within {}", humantime::format_duration(self.config.timeout)))
    }
}

fn unavailable(cause: impl std::fmt::Display) -> Error {
    Error::new(Reason::CommitFailed, cause.to_string())
}

/// Tools that copy schemas may drop comments, so a table without one is in the first format.
fn check_format(table: &str, comment: &str) -> Result<()> {
    match comment.strip_prefix("postern format ").and_then(|format| format.parse::<u32>().ok()) {
        Some(format) if format > FORMAT => Err(unavailable(format!(
            "{table} is in format {format}, and this gateway knows only format {FORMAT}; upgrade it"
        ))),
        _ => Ok(()),
    }
}

fn failed(error: tokio_postgres::Error) -> Error {
    match (error.as_db_error(), error.source()) {
        (Some(refusal), _) => unavailable(refusal.message()),
        (None, Some(cause)) => unavailable(format!("{error}: {cause}")),
        (None, None) => unavailable(error),
    }
}
