//! The outbox's statements. The module `outbox` says why they are enough.
//!
//! One that writes has an answer of a few bytes. A server that could not send it to a frozen gateway would keep its
//! locks. And the planner's statistics are always out of date for a queue, so each search asks for an order that only
//! the right index gives, and hides its limit in a subquery, which makes the planner choose the plan that starts
//! soonest. `topic || ''` keeps a statement that has its rows' ids from using an index of topics.

mod rows;
mod schema;
mod term;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use tokio_postgres::types::{FromSql, Type};
use uuid::Uuid;

pub use self::rows::{Content, OutboxRow, ReadLimits};
pub(super) use self::schema::Tables;
pub use self::term::{Batches, Doubt, Term};
use super::{Database, Purpose, failed};
use crate::config::{OutboxConfig, PostgresConfig};
use crate::error::{Error, Result};

/// The most rows that one statement reads or changes.
const PAGE_ROWS: usize = 4000;

/// A condition that is always true, and keeps a row that somebody has locked from holding up a shared connection.
const WAIT_BRIEFLY: &str = "set_config('lock_timeout', '500ms', true) IS NOT NULL";

/// What rows that keep their order have in common, as the index of held rows has it. A row without a key is alone.
const KEY_HASH: &str = "coalesce(sha256(key), int8send(id))";

const REASON_CHARACTERS: usize = 1000;

pub struct OutboxTable {
    tables: Arc<Tables>,
    /// Tells this process from another on the same host and port.
    process: String,
    /// For the lease and the look for new rows, which must not queue behind a batch.
    control: Arc<Database>,
    /// Only the relaying gateway opens these.
    workers: [Arc<Database>; 3],
    turns: AtomicUsize,
}

pub struct Lease {
    pub is_held: bool,
    /// Zero where the table is empty.
    pub oldest_row_age: Duration,
}

/// A topic and the hash of a key, before which all held rows have been looked at.
#[derive(Default)]
pub struct HeldCursor(String, Vec<u8>);

pub struct HeldPage {
    pub released: i64,
    pub set_aside: i64,
    /// `None` for the last page.
    pub next: Option<HeldCursor>,
}

impl OutboxTable {
    /// Connects on first use.
    pub fn new(postgres: &PostgresConfig, outbox: &OutboxConfig) -> Self {
        let tables = Arc::new(Tables::new(outbox));
        let database = || Database::for_purpose(postgres, Purpose::Outbox(tables.clone()));
        let (control, workers) = (database(), std::array::from_fn(|_| database()));
        Self { tables, process: Uuid::new_v4().to_string(), control, workers, turns: AtomicUsize::new(0) }
    }

    fn worker(&self) -> &Database {
        &self.workers[self.turns.fetch_add(1, Ordering::Relaxed) % self.workers.len()]
    }

    /// The gateway whose lease is running, if any.
    pub async fn relaying_gateway(&self) -> Result<Option<String>> {
        let sql = format!("SELECT gateway FROM {} WHERE expires_at > now()", self.tables.relay);
        self.control.query(&sql, &[]).await?.first().map(|row| get(row, 0)).transpose()
    }

    /// Takes or renews the lease for that long, unless another's is running. With `None` it only looks at the rows.
    pub async fn lease(&self, gateway: &str, time: Option<Duration>) -> Result<Lease> {
        let Tables { rows, relay, .. } = &*self.tables;
        // A lease that ends further ahead than any can is from before the server's clock was set back.
        let sql = format!(
            "WITH first AS (
                INSERT INTO {relay} (gateway, process, expires_at)
                SELECT $1, $2::uuid, now() + make_interval(secs => $3)
                WHERE $3 IS NOT NULL AND NOT EXISTS (SELECT FROM {relay})
                ON CONFLICT DO NOTHING RETURNING 1),
            later AS (
                UPDATE {relay} SET gateway = $1, process = $2::uuid, expires_at = now() + make_interval(secs => $3)
                WHERE $3 IS NOT NULL AND (process = $2::uuid OR expires_at <= now()
                    OR expires_at > clock_timestamp() + make_interval(secs => $3 * 2))
                RETURNING 1)
            SELECT EXISTS (TABLE first) OR EXISTS (TABLE later),
                (SELECT date_part('epoch', now()) - date_part('epoch', created_at) FROM {rows} ORDER BY id LIMIT 1)"
        );
        let seconds = time.map(|time| time.as_secs_f64());
        let values = [(&gateway as _, Type::TEXT), (&self.process as _, Type::TEXT), (&seconds as _, Type::FLOAT8)];
        let row = self.control.query_one(&sql, &values).await?;
        let age = get::<Option<f64>>(&row, 1)?.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        Ok(Lease { is_held: get(&row, 0)?, oldest_row_age: age.unwrap_or_default() })
    }

    pub async fn end_lease(&self) -> Result<()> {
        let sql = format!("UPDATE {} SET expires_at = now() WHERE process = $1::uuid", self.tables.relay);
        self.control.query(&sql, &[(&self.process, Type::TEXT)]).await.map(drop)
    }

    /// The first topics from that name on that have rows which are not held. It costs one index lookup for each.
    pub async fn topics(&self, from: &str, most: usize) -> Result<Vec<String>> {
        let rows = &self.tables.rows;
        let first =
            |condition| format!("SELECT topic FROM {rows} WHERE NOT held AND {condition} ORDER BY topic LIMIT 1");
        let sql = format!(
            "WITH RECURSIVE found (name) AS (({}) UNION ALL SELECT ({}) FROM found WHERE name IS NOT NULL)
            SELECT name FROM found WHERE name IS NOT NULL LIMIT {most}",
            first("topic >= $1"),
            first("topic > name"),
        );
        self.control.query(&sql, &[(&from, Type::TEXT)]).await?.iter().map(|row| get(row, 0)).collect()
    }

    /// Sets aside a page of the rows of a topic that cannot exist, and returns how many.
    pub async fn set_aside_topic(&self, topic: &str, error: &Error) -> Result<i64> {
        let rows = &self.tables.rows;
        let sql = format!(
            "WITH changed AS (
                UPDATE {rows} SET held = true, error = $2
                WHERE topic || '' = $1 AND id = ANY (ARRAY(SELECT id FROM ({}) AS ready WHERE {WAIT_BRIEFLY}))
                RETURNING 1)
            SELECT count(*) FROM changed",
            self.ready_rows("topic, id"),
        );
        get(&self.worker().query_one(&sql, &[(&topic, Type::TEXT), (&reason(error), Type::TEXT)]).await?, 0)
    }

    /// The query for those columns of the first page of the topic `$1`. The second limit keeps the planner's estimate
    /// below the cost at which it would compile the statement.
    fn ready_rows(&self, columns: &str) -> String {
        format!(
            "SELECT * FROM (
                SELECT {columns} FROM {} WHERE NOT held AND topic BETWEEN $1 AND $1
                ORDER BY topic, id LIMIT (SELECT {PAGE_ROWS})) AS page
            ORDER BY topic, id LIMIT {PAGE_ROWS}",
            self.tables.rows
        )
    }

    /// Goes through a page of held rows, and releases those that have no error, nor one before them in their key.
    pub async fn release(&self, after: &HeldCursor) -> Result<HeldPage> {
        let rows = &self.tables.rows;
        let sql = format!(
            "WITH page AS (
                SELECT *, count(*) FILTER (WHERE is_set_aside) OVER (PARTITION BY topic, hash ORDER BY id) AS errors
                FROM (SELECT * FROM (
                    SELECT topic, {KEY_HASH} AS hash, id, error IS NOT NULL AS is_set_aside FROM {rows}
                    WHERE held AND (topic, {KEY_HASH}) > ($1, $2)
                    ORDER BY 1, 2, 3 LIMIT (SELECT {PAGE_ROWS})) AS page LIMIT {PAGE_ROWS}) AS page),
            released AS (
                UPDATE {rows} SET held = false
                WHERE id = ANY (ARRAY(SELECT id FROM page WHERE errors = 0 AND {WAIT_BRIEFLY})) AND error IS NULL
                RETURNING 1)
            SELECT (SELECT count(*) FROM released), (SELECT count(*) FROM page WHERE is_set_aside), topic, hash
            FROM (SELECT) AS always
            LEFT JOIN (SELECT topic, hash FROM page ORDER BY 1, 2 OFFSET {PAGE_ROWS} - 1) AS last ON true"
        );
        let row = self.worker().query_one(&sql, &[(&after.0, Type::TEXT), (&after.1, Type::BYTEA)]).await?;
        let next = get::<Option<_>>(&row, 2)?.zip(get(&row, 3)?).map(|(topic, hash)| HeldCursor(topic, hash));
        Ok(HeldPage { released: get(&row, 0)?, set_aside: get(&row, 1)?, next })
    }
}

fn get<'a, T: FromSql<'a>>(row: &'a tokio_postgres::Row, column: usize) -> Result<T> {
    row.try_get(column).map_err(failed)
}

/// For the column `error`. A detail can quote a record, and so hold the one character that PostgreSQL's text cannot.
fn reason(error: &Error) -> String {
    format!("{}: {:.REASON_CHARACTERS$}", error.reason.name(), error.detail).replace('\0', " ")
}
