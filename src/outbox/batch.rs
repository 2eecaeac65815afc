//! From a topic's next rows to the records of one transaction. They take the way of any caller's records.

use std::collections::HashSet;
use std::time::SystemTime;

use bytes::Bytes;

use super::Outbox;
use crate::error::{Error, Reason, Result};
use crate::memory::Reservation;
use crate::postgres::{Content, OutboxRow, ReadLimits, Term};
use crate::produce::{
    HEADER_OVERHEAD, MAX_HEADERS, Prepared, RECORD_OVERHEAD, REQUEST_OVERHEAD, WaitingWrite, Write, check_size,
};
use crate::record::{Header, Record, TopicName};

/// Some 2,900 rows of 100 bytes. Five such batches fit the default pool, so a few that are stuck leave room for others.
const BATCH_MEMORY: usize = 3 << 20;

pub struct Batch {
    /// One for each of `row_ids`.
    pub writes: Vec<Prepared>,
    pub row_ids: Vec<i64>,
    /// When the last of those was created.
    pub newest: SystemTime,
    /// Rows that stay behind: for an error of their own, or for an earlier row of their key.
    pub held: Vec<(i64, Option<Error>)>,
    memory: Reservation,
}

impl Batch {
    /// `None` if there are no rows. A row is prepared alone, so that a bad one refuses no other.
    pub async fn read(outbox: &Outbox, topic: &TopicName, term: &Term<'_>) -> Result<Option<Self>> {
        let row_bytes = outbox.producer.max_record_size(topic);
        let (rows, memory) = read_rows(outbox, term, row_bytes).await?;
        if rows.is_empty() {
            return Ok(None);
        }
        let (writes, row_ids, held) = Default::default();
        let mut batch = Self { writes, row_ids, newest: SystemTime::UNIX_EPOCH, held, memory };
        let (mut held_keys, mut has_unread_key) = (HashSet::new(), false);
        for OutboxRow { id, created_at, content } in rows {
            // A batch is much work for one of the few threads that serve calls.
            tokio::task::coop::consume_budget().await;
            let (key, value, headers) = match content {
                // Only the next read can tell whether it is behind the row whose key was not read.
                Content::Read { .. } if has_unread_key => continue,
                Content::Read { key, value, headers } if !held_keys.contains(&key) => (key, value, headers),
                Content::Read { .. } | Content::Behind => {
                    batch.held.push((id, None));
                    continue;
                }
                Content::PastLimits { bytes, headers } => {
                    batch.held.push((id, check_size(bytes, headers, row_bytes).err()));
                    has_unread_key = true;
                    continue;
                }
                Content::Needs(_) => unreachable!("`read_rows` has made room"),
            };
            match prepare(outbox, topic, key.clone(), value, headers).await {
                Ok(write) => {
                    batch.writes.push(write);
                    batch.row_ids.push(id);
                    batch.newest = batch.newest.max(created_at);
                }
                Err(error) if is_refusal(&error) => {
                    held_keys.extend(key.map(Some));
                    batch.held.push((id, Some(error)));
                }
                Err(error) => return Err(error),
            }
        }
        batch.memory.resize(batch.writes.iter().map(|write| write.cost).sum());
        Ok(Some(batch))
    }
}

async fn read_rows(outbox: &Outbox, term: &Term<'_>, row_bytes: usize) -> Result<(Vec<OutboxRow>, Reservation)> {
    let mut limits = ReadLimits {
        memory: BATCH_MEMORY.min(outbox.pool.limit() / 4),
        row_overhead: REQUEST_OVERHEAD + RECORD_OVERHEAD,
        header_overhead: HEADER_OVERHEAD,
        row_bytes,
        row_headers: MAX_HEADERS,
    };
    let mut wanted = limits.memory;
    loop {
        let mut memory = outbox.pool.reserve(0);
        memory.grow_to(wanted).await;
        let rows = term.read(limits).await?;
        let Some(&OutboxRow { content: Content::Needs(needed), .. }) = rows.first() else { return Ok((rows, memory)) };
        // A row is held twice while it is copied, which matters for one that fills a batch.
        (limits.memory, wanted) = (needed, 2 * needed);
    }
}

async fn prepare(
    outbox: &Outbox,
    topic: &TopicName,
    key: Option<Bytes>,
    value: Option<Bytes>,
    headers: Vec<Option<Bytes>>,
) -> Result<Prepared> {
    let record = Record { key, value, headers: pair(&headers)?, ..Record::default() };
    let write = Write { topic: topic.clone(), records: vec![record] };
    outbox.producer.prepare(write, &[], 0, WaitingWrite::UNCOUNTED).await
}

fn pair(parts: &[Option<Bytes>]) -> Result<Vec<Header>> {
    let invalid = |detail| Error::new(Reason::InvalidRecord, detail);
    let (pairs, []) = parts.as_chunks() else {
        return Err(invalid("headers must hold a name and a value for each header, and one is left over"));
    };
    let header = |[name, value]: &[Option<Bytes>; 2]| match name {
        Some(name) if str::from_utf8(name).is_ok() => Ok(Header { key: name.clone(), value: value.clone() }),
        _ => Err(invalid("a header's name must be UTF-8, and not NULL")),
    };
    pairs.iter().map(header).collect()
}

/// Whether the row is set aside for that error. For any other, such as a missing topic or ACL, its topic waits.
pub fn is_refusal(error: &Error) -> bool {
    use Reason::*;
    matches!(
        error.reason,
        InvalidRecord
            | InvalidRequest
            | InvalidTopic
            | MalformedJson
            | SchemaMismatch
            | RecordTooLarge
            | RequestTooLarge
            | UnknownPartition
            | Internal
    )
}
