//! What a request and each of its records must be.

use crate::error::{Error, Reason, Result};
use crate::record::Record;

/// Kafka has no limit, but each header costs far more memory than its bytes, here and in every consumer.
pub const MAX_HEADERS: usize = 1_000;

pub fn check_not_empty(records: usize) -> Result<()> {
    if records == 0 { Err(Error::invalid("the request has no records")) } else { Ok(()) }
}

/// Names the record in an error, where there are several.
pub fn numbered(at: usize, count: usize) -> impl FnOnce(Error) -> Error {
    move |error| if count > 1 { Error::new(error.reason, format!("records[{at}]: {error}")) } else { error }
}

/// What can be told of a record before it is read.
pub fn check_size(size: usize, headers: usize, max_size: usize) -> Result<()> {
    if size > max_size {
        let detail = format!(
            "the record has {size} bytes, and producer.max_record_size is {max_size}; \
             raise that and the topic's max.message.bytes to write larger ones"
        );
        Err(Error::new(Reason::RecordTooLarge, detail))
    } else if headers > MAX_HEADERS {
        Err(Error::new(Reason::InvalidRecord, format!("the record has {headers} headers, and may have {MAX_HEADERS}")))
    } else {
        Ok(())
    }
}

pub fn check(record: &Record, max_size: usize) -> Result<()> {
    let invalid = |detail: &str| Err(Error::new(Reason::InvalidRecord, detail));
    check_size(record.size(), record.headers.len(), max_size)?;
    if record.headers.iter().any(|header| header.key.contains(&0)) {
        invalid("a header's name holds a NUL, at which consumers would cut it short")
    } else if record.timestamp_ms.is_some_and(|time_ms| time_ms < 0) {
        invalid("timestamp may not be before 1970-01-01T00:00:00Z")
    } else if record.partition.is_some_and(|partition| partition < 0) {
        Err(Error::invalid("partition may not be negative; leave it out to have one chosen"))
    } else if record.partition.is_some() && record.partition_key.is_some() {
        invalid("the record has both a partition and a partition_key; give one")
    } else {
        Ok(())
    }
}
