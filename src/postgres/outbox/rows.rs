//! Reading a topic's next rows, and no more of their bytes than there is memory for.

use std::time::SystemTime;

use bytes::Bytes;
use tokio_postgres::types::Type;

use super::term::{IS_CURRENT, superseded};
use super::{KEY_HASH, Tables, Term, get};
use crate::error::Result;

#[derive(Clone, Copy)]
pub struct ReadLimits {
    /// For all rows together, each with its overheads.
    pub memory: usize,
    pub row_overhead: usize,
    pub header_overhead: usize,
    /// A row with more than either is not read.
    pub row_bytes: usize,
    pub row_headers: usize,
}

pub struct OutboxRow {
    pub id: i64,
    pub created_at: SystemTime,
    pub content: Content,
}

pub enum Content {
    /// `headers` are names and values in turn.
    Read {
        key: Option<Bytes>,
        value: Option<Bytes>,
        headers: Vec<Option<Bytes>>,
    },
    /// An earlier row of its key is held.
    Behind,
    PastLimits {
        bytes: usize,
        headers: usize,
    },
    /// It alone needs this much memory, which is more than was allowed. Only the first row is answered so.
    Needs(usize),
}

impl Term<'_> {
    /// The first rows that are committed and not held, by id, as of one moment.
    pub async fn read(&self, limits: ReadLimits) -> Result<Vec<OutboxRow>> {
        let Tables { rows, batches, .. } = &*self.table.tables;
        let ReadLimits { memory, row_overhead, header_overhead, row_bytes, row_headers } = limits;
        let ready = self.table.ready_rows("topic, id, created_at, key, value, headers");
        // `OFFSET 0` keeps a step's columns from being worked out again for each use.
        let sql = format!(
            "WITH measured AS (
                SELECT *, coalesce(cardinality(headers) + 1, 0)::int8 / 2 AS header_count,
                    coalesce(octet_length(key), 0)::int8 + coalesce(octet_length(value), 0)
                        + CASE WHEN headers IS NULL THEN 0
                            ELSE (SELECT coalesce(sum(octet_length(part)), 0) FROM unnest(headers) AS part)
                        END AS bytes,
                    CASE WHEN key IS NOT NULL
                        AND (SELECT topic FROM {rows} WHERE held AND topic >= $1 ORDER BY topic LIMIT 1) = $1
                    THEN EXISTS (
                        SELECT FROM (
                            SELECT topic, {KEY_HASH} AS hash, id FROM {rows}
                            WHERE held AND (topic, {KEY_HASH}) >= ($1, sha256(ready.key))
                            ORDER BY 1, 2, 3 LIMIT 1) AS first
                        WHERE first.topic = $1 AND first.hash = sha256(ready.key) AND first.id < ready.id)
                    ELSE false END AS is_behind
                FROM ({ready}) AS ready ORDER BY topic, id OFFSET 0),
            judged AS (SELECT *, NOT is_behind AND bytes <= $4 AND header_count <= $5 AS is_wanted FROM measured),
            summed AS (
                SELECT *, row_number() OVER so_far AS place,
                    (sum({row_overhead} + CASE WHEN is_wanted THEN bytes + header_count * {header_overhead} ELSE 0 END)
                        OVER so_far)::int8 AS memory
                FROM judged WINDOW so_far AS (ORDER BY topic, id ROWS UNBOUNDED PRECEDING))
            SELECT EXISTS (SELECT FROM {batches} WHERE {IS_CURRENT}),
                id, greatest(created_at, 'epoch'), is_behind, is_wanted, bytes, header_count, memory,
                CASE WHEN is_wanted AND memory <= $6 THEN key END,
                CASE WHEN is_wanted AND memory <= $6 THEN value END,
                CASE WHEN is_wanted AND memory <= $6 AND header_count > 0 THEN ARRAY(SELECT unnest(headers)) END
            FROM summed WHERE memory <= $6 OR place = 1 ORDER BY topic, id"
        );
        let [bytes, headers, most] = [row_bytes, row_headers, memory].map(|it| it as i64);
        let found = self.query(&sql, &[(&bytes, Type::INT8), (&headers, Type::INT8), (&most, Type::INT8)]).await?;
        // Each is dropped once it is copied.
        found.into_iter().map(|row| decode(&row, memory)).collect()
    }
}

fn decode(row: &tokio_postgres::Row, memory: usize) -> Result<OutboxRow> {
    if !get::<bool>(row, 0)? {
        return Err(superseded());
    }
    let count = |column| get::<i64>(row, column).map(|count| count as usize);
    let copy = |part: Option<&[u8]>| part.map(Bytes::copy_from_slice);
    let content = match (get(row, 3)?, get(row, 4)?, count(7)?) {
        (true, _, _) => Content::Behind,
        (_, false, _) => Content::PastLimits { bytes: count(5)?, headers: count(6)? },
        (_, _, needed) if needed > memory => Content::Needs(needed),
        _ => {
            let headers = get::<Option<Vec<_>>>(row, 10)?.into_iter().flatten().map(copy).collect();
            Content::Read { key: copy(get(row, 8)?), value: copy(get(row, 9)?), headers }
        }
    };
    Ok(OutboxRow { id: get(row, 1)?, created_at: get(row, 2)?, content })
}
