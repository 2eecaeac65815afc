//! The table and its three statements. This is a stored format: `docs/formats.md` specifies it.

use std::collections::{HashMap, HashSet};

use tokio_postgres::Client;
use tokio_postgres::types::Type;
use uuid::Uuid;

use super::{Database, check_format, failed, unavailable};
use crate::error::Result;
use crate::record::{Checkpoint, GroupName, TopicName, TopicPartition};

const CREATE: &str = include_str!("table.sql");

const DESCRIBE: &str = "
    SELECT coalesce(obj_description(oid, 'pg_class'), '') FROM pg_class WHERE oid = to_regclass('postern_offsets')";

const READ: &str = "
    SELECT topic, partition_id, next_offset, metadata, topic_id::text, owner, postern_offsets.xmin::text
    FROM postern_offsets JOIN unnest($2, $3) AS wanted (topic, partition_id) USING (topic, partition_id)
    WHERE group_id = $1";

/// `ON CONFLICT` alone would wait for an application that has updated the row and not yet committed.
const INSERT: &str = "
    INSERT INTO postern_offsets (group_id, topic, partition_id, next_offset, metadata, topic_id)
    SELECT $1, topic, partition_id, next_offset, metadata, topic_id::uuid
    FROM unnest($2, $3, $4, $5, $6) AS new (topic, partition_id, next_offset, metadata, topic_id)
    WHERE NOT EXISTS (
        SELECT FROM postern_offsets WHERE (group_id, topic, partition_id) = ($1, new.topic, new.partition_id))
    ORDER BY new.topic, new.partition_id
    ON CONFLICT DO NOTHING";

const UPDATE: &str = "
    WITH free AS (
        SELECT new.*
        FROM postern_offsets AS stored
        JOIN unnest($2, $3, $4, $5, $6, $7, $8)
            AS new (topic, partition_id, next_offset, metadata, topic_id, owner, version) USING (topic, partition_id)
        WHERE stored.group_id = $1 AND stored.xmin::text = new.version
        FOR UPDATE OF stored SKIP LOCKED)
    UPDATE postern_offsets AS stored
    SET next_offset = free.next_offset, metadata = free.metadata, topic_id = free.topic_id::uuid, owner = free.owner
    FROM free
    WHERE (stored.group_id, stored.topic, stored.partition_id) = ($1, free.topic, free.partition_id)
    RETURNING stored.topic, stored.partition_id";

#[derive(Clone, Debug)]
pub struct Row {
    pub checkpoint: Checkpoint,
    /// Zero where it is not known.
    pub topic_id: u128,
    pub owner: Option<i64>,
    /// The transaction that last wrote the row.
    version: String,
}

impl Row {
    /// One that is not in the table yet.
    pub fn new(checkpoint: Checkpoint, topic_id: u128) -> Self {
        Self { checkpoint, topic_id, owner: None, version: String::new() }
    }
}

/// A new row, or one as it was read with new values.
pub type Change = (TopicPartition, Row);

/// Creates the table only where it is missing, so that a role which may not create tables can use it.
pub(super) async fn prepare(client: &Client) -> Result<()> {
    let comment = match describe(client).await? {
        Some(comment) => comment,
        None => {
            // Of several gateways, one creates it, and the others fail once that one has committed.
            let created = client.batch_execute(CREATE).await;
            match describe(client).await? {
                Some(comment) => comment,
                None => return Err(created.map_or_else(failed, |()| unavailable("postern_offsets has gone"))),
            }
        }
    };
    check_format("postern_offsets", &comment)
}

async fn describe(client: &Client) -> Result<Option<String>> {
    let rows = client.query_typed(DESCRIBE, &[]).await.map_err(failed)?;
    rows.first().map(|row| row.try_get(0)).transpose().map_err(failed)
}

impl Database {
    /// The rows that exist, as last committed. It takes no lock.
    pub async fn read(&self, group: &GroupName, partitions: &[TopicPartition]) -> Result<HashMap<TopicPartition, Row>> {
        let (topics, numbers) = keys(partitions.iter());
        let values =
            [(&group.as_str() as _, Type::TEXT), (&topics as _, Type::TEXT_ARRAY), (&numbers as _, Type::INT4_ARRAY)];
        self.query(READ, &values).await?.iter().map(|row| Ok((key(row)?, decode(row).map_err(failed)?))).collect()
    }

    /// Adds the rows that are missing, all or none, and leaves the others as they are.
    pub async fn insert(&self, group: &GroupName, rows: &[Change]) -> Result<()> {
        self.write(INSERT, group, rows).await.map(drop)
    }

    /// Writes the rows that nobody has locked, or written since they were read, and returns which those were.
    /// So it never waits for an application, and a statement that arrives late overwrites nothing.
    pub async fn update(&self, group: &GroupName, changes: &[Change]) -> Result<HashSet<TopicPartition>> {
        self.write(UPDATE, group, changes).await?.iter().map(key).collect()
    }

    /// Runs a statement that takes the group, and then each column as an array.
    async fn write(&self, sql: &str, group: &GroupName, changes: &[Change]) -> Result<Vec<tokio_postgres::Row>> {
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let rows = || changes.iter().map(|(_, row)| row);
        let (topics, numbers) = keys(changes.iter().map(|(at, _)| at));
        let (offsets, metadata) = checkpoints(rows().map(|row| &row.checkpoint));
        let topic_ids: Vec<_> =
            rows().map(|row| (row.topic_id != 0).then(|| Uuid::from_u128(row.topic_id).to_string())).collect();
        let (owners, versions): (Vec<_>, Vec<_>) = rows().map(|row| (row.owner, row.version.as_str())).unzip();
        let values = [
            (&group.as_str() as _, Type::TEXT),
            (&topics as _, Type::TEXT_ARRAY),
            (&numbers as _, Type::INT4_ARRAY),
            (&offsets as _, Type::INT8_ARRAY),
            (&metadata as _, Type::TEXT_ARRAY),
            (&topic_ids as _, Type::TEXT_ARRAY),
            (&owners as _, Type::INT8_ARRAY),
            (&versions as _, Type::TEXT_ARRAY),
        ];
        self.query(sql, &values).await
    }
}

fn keys<'a>(partitions: impl Iterator<Item = &'a TopicPartition>) -> (Vec<&'a str>, Vec<i32>) {
    partitions.map(|at| (at.topic.as_str(), at.partition)).unzip()
}

fn checkpoints<'a>(checkpoints: impl Iterator<Item = &'a Checkpoint>) -> (Vec<i64>, Vec<&'a str>) {
    // Another tool's metadata, from Kafka, may hold the one character that PostgreSQL's text cannot.
    checkpoints.map(|it| (it.offset, if it.metadata.contains('\0') { "" } else { &it.metadata })).unzip()
}

fn key(row: &tokio_postgres::Row) -> Result<TopicPartition> {
    let topic = TopicName::new(row.try_get::<_, &str>(0).map_err(failed)?)?;
    Ok(TopicPartition { topic, partition: row.try_get(1).map_err(failed)? })
}

fn decode(row: &tokio_postgres::Row) -> Result<Row, tokio_postgres::Error> {
    let topic_id = row.try_get::<_, Option<&str>>(4)?.and_then(|id| Uuid::try_parse(id).ok());
    Ok(Row {
        checkpoint: Checkpoint { offset: row.try_get(2)?, metadata: row.try_get(3)?, leader_epoch: None },
        topic_id: topic_id.unwrap_or_default().as_u128(),
        owner: row.try_get(5)?,
        version: row.try_get(6)?,
    })
}
