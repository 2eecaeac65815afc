//! A topic's row in the table of batches. Every statement here does nothing once another has begun a term.

use std::time::SystemTime;

use tokio_postgres::types::{ToSql, Type};
use uuid::Uuid;

use super::{OutboxTable, PAGE_ROWS, Tables, WAIT_BRIEFLY, get, reason};
use crate::error::{Error, Reason, Result};
use crate::postgres::{Database, unavailable};
use crate::record::TopicName;

/// Of the table of batches, with the first three values of every statement.
pub(super) const IS_CURRENT: &str = "topic = $1 AND term = $2::uuid AND published = $3::uuid";

/// Kafka deletes an offset that is not committed again for a week, by default.
const IS_STALE: &str = "marked_at < now() - interval '6 hours'";

/// The right to publish one topic's rows, until the next term begins.
pub struct Term<'a> {
    pub(super) table: &'a OutboxTable,
    database: &'a Database,
    topic: TopicName,
    id: Uuid,
    /// A database that names another batch has gone back in time.
    published: Uuid,
}

/// What earlier terms have left.
pub struct Batches {
    /// The transactional id, and the group that keeps the marker.
    pub kafka_id: String,
    /// Another, if the table has been renamed or copied to another schema or database.
    pub next_kafka_id: String,
    pub published: Uuid,
    /// The same as `published`, unless a batch is under way.
    pub claimed: Uuid,
    /// No row that was created later has been claimed.
    pub newest: SystemTime,
    /// The marker is due to be written again.
    pub is_stale: bool,
}

/// Which rows may be in Kafka already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    Claimed,
    CreatedUntil(SystemTime),
}

impl OutboxTable {
    /// The topics whose markers have gone longest without being written, of those that are due.
    pub async fn stale_topics(&self) -> Result<Vec<TopicName>> {
        let batches = &self.tables.batches;
        let sql = format!("SELECT topic FROM {batches} WHERE {IS_STALE} ORDER BY marked_at LIMIT {PAGE_ROWS}");
        self.worker().query(&sql, &[]).await?.iter().map(|row| TopicName::new(get(row, 0)?)).collect()
    }

    /// Ends the topic's last term. Fails unless this process has the lease.
    pub async fn begin_term(&self, topic: &TopicName) -> Result<(Term<'_>, Batches)> {
        let Tables { relay, batches, .. } = &*self.tables;
        let sql = format!(
            "WITH own AS (
                SELECT 'postern-outbox-' || left(encode(sha256(convert_to(place, 'UTF8')), 'hex'), 32)
                    || '-' || left($1, 200) AS kafka_id
                FROM {relay} AS relay
                JOIN pg_class ON pg_class.oid = relay.tableoid
                JOIN pg_namespace ON pg_namespace.oid = relnamespace,
                concat_ws('/', outbox_id, current_database(), nspname, relname, $1) AS place
                WHERE process = $3::uuid AND {WAIT_BRIEFLY})
            INSERT INTO {batches} (topic, kafka_id, term, claimed, published)
            SELECT $1, kafka_id, $2::uuid, $2::uuid, $2::uuid FROM own
            ON CONFLICT (topic) DO UPDATE SET term = excluded.term
            RETURNING kafka_id, (TABLE own), published::text, claimed::text, newest, {IS_STALE}"
        );
        let (database, id) = (self.worker(), Uuid::new_v4());
        let values =
            [(&topic.as_str() as _, Type::TEXT), (&id.to_string() as _, Type::TEXT), (&self.process as _, Type::TEXT)];
        let row = database.query(&sql, &values).await?.pop().ok_or_else(superseded)?;
        let batch = |column| Uuid::try_parse(get(&row, column)?).map_err(unavailable);
        let (kafka_id, next_kafka_id, newest) = (get(&row, 0)?, get(&row, 1)?, get(&row, 4)?);
        let batches = Batches {
            kafka_id,
            next_kafka_id,
            published: batch(2)?,
            claimed: batch(3)?,
            newest,
            is_stale: get(&row, 5)?,
        };
        Ok((Term { table: self, database, topic: topic.clone(), id, published: batches.published }, batches))
    }
}

impl Term<'_> {
    /// Stores which rows a batch has, before Kafka gets any. Returns `Batches::newest`.
    pub async fn claim(&self, batch: Uuid, row_ids: &[i64], newest: SystemTime) -> Result<SystemTime> {
        // Whatever the role's default is, neither a crash nor a synchronous standby may forget this.
        let sql = format!(
            "UPDATE {} SET claimed = $4::uuid, row_ids = $5, newest = greatest(newest, $6), marked_at = now()
            WHERE {IS_CURRENT} AND claimed = published AND {WAIT_BRIEFLY}
            RETURNING newest, CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
                THEN set_config('synchronous_commit', 'on', true) END",
            self.table.tables.batches
        );
        let values = [
            (&batch.to_string() as _, Type::TEXT),
            (&row_ids as _, Type::INT8_ARRAY),
            (&newest as _, Type::TIMESTAMPTZ),
        ];
        get(&self.change(&sql, &values).await?, 0)
    }

    /// Deletes the rows of the claimed batch, which Kafka has committed, and returns how many that had.
    pub async fn remove(&mut self, batch: Uuid) -> Result<u64> {
        let Tables { rows, batches, .. } = &*self.table.tables;
        // A sequence that was restarted gives a claimed id to a newer row.
        let sql = format!(
            "WITH done AS (
                UPDATE {batches} SET published = claimed WHERE {IS_CURRENT} AND claimed = $4::uuid AND {WAIT_BRIEFLY}
                RETURNING row_ids, newest),
            removed AS (
                DELETE FROM {rows}
                WHERE id = ANY (ARRAY(SELECT unnest(row_ids) FROM done)) AND created_at <= (SELECT newest FROM done))
            SELECT cardinality(row_ids) FROM done"
        );
        let row = self.change(&sql, &[(&batch.to_string(), Type::TEXT)]).await?;
        self.published = batch;
        get::<i32>(&row, 0).map(|count| count as u64)
    }

    /// Drops any claim, and takes `batch` for the last that was published.
    pub async fn resume(&mut self, batch: Uuid, newest: SystemTime, kafka_id: &str) -> Result<()> {
        let sql = format!(
            "UPDATE {} SET claimed = $4::uuid, published = $4::uuid, newest = greatest(newest, $5), kafka_id = $6
            WHERE {IS_CURRENT} AND {WAIT_BRIEFLY} RETURNING 1",
            self.table.tables.batches
        );
        let values =
            [(&batch.to_string() as _, Type::TEXT), (&newest as _, Type::TIMESTAMPTZ), (&kafka_id as _, Type::TEXT)];
        self.change(&sql, &values).await?;
        self.published = batch;
        Ok(())
    }

    /// Notes that the marker has been written without a batch.
    pub async fn marked(&self) -> Result<()> {
        let batches = &self.table.tables.batches;
        let sql = format!("UPDATE {batches} SET marked_at = now() WHERE {IS_CURRENT} AND {WAIT_BRIEFLY} RETURNING 1");
        self.change(&sql, &[]).await.map(drop)
    }

    /// Takes rows out of the way: those with an error until a person clears that, the others until their key is free.
    pub async fn hold(&self, held: &[(i64, Option<Error>)]) -> Result<()> {
        let Tables { rows, batches, .. } = &*self.table.tables;
        let sql = format!(
            "WITH current AS (SELECT FROM {batches} WHERE {IS_CURRENT} AND {WAIT_BRIEFLY}),
            changed AS (
                UPDATE {rows} SET held = true, error = $5[array_position($4[:cardinality($5)], id)]
                WHERE id = ANY (ARRAY(SELECT unnest($4) FROM current)))
            SELECT 1 FROM current"
        );
        // Those with an error come first, in the order of the reasons.
        let (refused, behind) = (held.iter().filter(|it| it.1.is_some()), held.iter().filter(|it| it.1.is_none()));
        let ids: Vec<_> = refused.chain(behind).map(|(id, _)| *id).collect();
        let reasons: Vec<_> = held.iter().filter_map(|(_, error)| error.as_ref().map(reason)).collect();
        self.change(&sql, &[(&ids, Type::INT8_ARRAY), (&reasons, Type::TEXT_ARRAY)]).await.map(drop)
    }

    /// Sets aside every row in doubt, a page at a time, and returns how many there were.
    pub async fn set_aside(&self, doubt: Doubt, error: &Error) -> Result<i64> {
        let Tables { rows, batches, .. } = &*self.table.tables;
        let (until, condition) = match doubt {
            Doubt::Claimed => (None, "id = ANY (ARRAY(SELECT unnest(row_ids) FROM current))"),
            Doubt::CreatedUntil(time) => (Some(time), "EXISTS (TABLE current)"),
        };
        let sql = format!(
            "WITH current AS (SELECT row_ids, newest FROM {batches} WHERE {IS_CURRENT} AND {WAIT_BRIEFLY}),
            page AS (SELECT id FROM {rows} WHERE id > $4 AND {condition} ORDER BY id LIMIT {PAGE_ROWS}),
            changed AS (
                UPDATE {rows} SET held = true, error = $6
                WHERE id = ANY (ARRAY(TABLE page)) AND topic || '' = $1
                    AND created_at <= (SELECT greatest(newest, $5) FROM current)
                RETURNING 1)
            SELECT (SELECT count(*) FROM changed), (SELECT max(id) FROM page) FROM current"
        );
        let (mut count, mut after, reason) = (0, Some(i64::MIN), reason(error));
        while after.is_some() {
            let values = [(&after as _, Type::INT8), (&until as _, Type::TIMESTAMPTZ), (&reason as _, Type::TEXT)];
            let row = self.change(&sql, &values).await?;
            (count, after) = (count + get::<i64>(&row, 0)?, get(&row, 1)?);
        }
        Ok(count)
    }

    /// For a statement that answers with a row if the term is current.
    async fn change(&self, sql: &str, values: &[(&(dyn ToSql + Sync), Type)]) -> Result<tokio_postgres::Row> {
        self.query(sql, values).await?.pop().ok_or_else(superseded)
    }

    /// `values` begin at `$4`.
    pub(super) async fn query(
        &self,
        sql: &str,
        values: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<tokio_postgres::Row>> {
        let own = [self.topic.to_string(), self.id.to_string(), self.published.to_string()];
        let mut all: Vec<(&(dyn ToSql + Sync), Type)> = own.iter().map(|it| (it as _, Type::TEXT)).collect();
        all.extend_from_slice(values);
        self.database.query(sql, &all).await
    }
}

pub(super) fn superseded() -> Error {
    Error::new(Reason::TransactionAborted, "another gateway has taken over, or the database has gone back in time")
}
