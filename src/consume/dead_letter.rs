//! Writing dead letters. Their headers are a stored format: `docs/formats.md` lists them.

mod missing;

pub use self::missing::{Missing, watch_topics};
use crate::error::{Error, Reason, Result};
use crate::ledger::{DeadLetter, REDRIVE_GROUP, REDRIVE_TOPIC, redriven_for};
use crate::produce::{Producer, Report, Write};
use crate::record::{DELIVER_AT, Fetched, GroupName, Header, Payload, Record, TopicName, TopicPartition};

const ORIGIN_TOPIC: &str = "postern-origin-topic";
const ORIGIN_PARTITION: &str = "postern-origin-partition";
const ORIGIN_OFFSET: &str = "postern-origin-offset";
pub const GROUP: &str = "postern-group";
pub const ATTEMPTS: &str = "postern-attempts";
pub const REASON: &str = "postern-reason";
const HEADERS: [&str; 6] = [ORIGIN_TOPIC, ORIGIN_PARTITION, ORIGIN_OFFSET, GROUP, ATTEMPTS, REASON];

/// What a letter has instead of `DELIVER_AT`, which would hold it back from whoever reads the letters.
const ORIGIN_DELIVER_AT: &str = "postern-origin-deliver-at";

/// In a placeholder, instead of `GROUP`: redrive takes every letter that has that one for a copy of a record.
const SKIPPED_BY: &str = "postern-skipped-by";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    Copy,
    /// Names a skipped record whose copy the topic refuses, and has none of its content.
    Placeholder,
}

/// Whether the topic will refuse this copy however often it is written, and may take a placeholder.
pub fn is_refused(error: &Error) -> bool {
    matches!(error.reason, Reason::RecordTooLarge | Reason::InvalidRecord)
}

/// The record as its first producer wrote it, however often it has been dead-lettered and redriven, but with no delay.
fn original(payload: &Payload) -> Record {
    let mut record = payload.to_record();
    let dropped = || HEADERS.into_iter().chain([REDRIVE_GROUP, REDRIVE_TOPIC, DELIVER_AT, ORIGIN_DELIVER_AT]);
    record.headers.retain(|header| dropped().all(|name| header.key != name.as_bytes()));
    record
}

/// The partition and the offset that a letter's or a copy's headers name, if they are well formed.
pub fn origin(payload: &Payload) -> Option<(TopicPartition, i64)> {
    let text = |name| str::from_utf8(payload.header(name)?).ok();
    let topic = TopicName::new(text(ORIGIN_TOPIC)?).ok()?;
    let partition = text(ORIGIN_PARTITION)?.parse().ok().filter(|&partition| partition >= 0)?;
    Some((TopicPartition { topic, partition }, text(ORIGIN_OFFSET)?.parse().ok().filter(|&offset| offset >= 0)?))
}

fn redriven(letter: &Payload, group: &GroupName, topic: &TopicName) -> Record {
    let mut record = original(letter);
    record
        .headers
        .extend([Header::new(REDRIVE_GROUP, group.to_string()), Header::new(REDRIVE_TOPIC, topic.to_string())]);
    record
}

/// What the group is given for a letter.
pub fn redelivery_of(letter: &Payload, group: &GroupName, topic: &TopicName) -> Payload {
    let record = redriven(letter, group, topic);
    let headers: Vec<_> = record.headers.iter().map(|header| (&header.key[..], header.value.as_deref())).collect();
    Payload::new(letter.key(), letter.value(), &headers, letter.timestamp_ms())
}

/// What is written to a letter's topic where it cannot be redelivered.
pub fn copy_of(letter: &Payload, group: &GroupName, (at, offset): &(TopicPartition, i64)) -> Record {
    let mut record = redriven(letter, group, &at.topic);
    let values = [at.topic.to_string(), at.partition.to_string(), offset.to_string()];
    record.headers.extend(HEADERS.into_iter().zip(values).map(|(name, value)| Header::new(name, value)));
    Record { partition: Some(at.partition), ..record }
}

/// A copy that fails again keeps the offset of the record that it was made from.
fn first_offset(Fetched { topic, partition, offset, payload, .. }: &Fetched, group: &GroupName) -> i64 {
    let is_copy = redriven_for(payload, topic) == Some(group.as_str().as_bytes());
    let earlier = origin(payload).filter(|(at, _)| is_copy && (&at.topic, at.partition) == (topic, *partition));
    earlier.map_or(*offset, |(_, first)| first.min(*offset))
}

fn record_of(letter: &DeadLetter, form: Form, group: &GroupName) -> Record {
    let source = &letter.record;
    let values = [
        source.topic.to_string(),
        source.partition.to_string(),
        first_offset(source, group).to_string(),
        group.to_string(),
        letter.attempts.to_string(),
        letter.reason.to_string(),
    ];
    let (mut record, names) = match form {
        Form::Copy => {
            let (mut record, due) = (original(&source.payload), source.payload.header(DELIVER_AT));
            record.headers.extend(due.map(|due| Header::new(ORIGIN_DELIVER_AT, source.payload.share(due))));
            (record, HEADERS)
        }
        Form::Placeholder => {
            let key = format!("{}/{}/{}", source.topic, source.partition, source.offset);
            let value = serde_json::json!({"omitted_bytes": source.payload.size()}).to_string();
            let record = Record { key: Some(key.into()), value: Some(value.into()), ..Record::default() };
            (record, HEADERS.map(|name| if name == GROUP { SKIPPED_BY } else { name }))
        }
    };
    record.headers.extend(names.into_iter().zip(values).map(|(name, value)| Header::new(name, value)));
    record
}

pub async fn write(
    producer: &Producer,
    topic: &TopicName,
    group: &GroupName,
    letters: &[(DeadLetter, Form)],
) -> Vec<Result<()>> {
    copy(producer, topic, letters.iter().map(|(letter, form)| record_of(letter, *form, group)).collect()).await
}

/// A result for each record. A request is refused whole, so after a refusal each record is tried alone.
pub async fn copy(producer: &Producer, topic: &TopicName, records: Vec<Record>) -> Vec<Result<()>> {
    let mut results = Vec::with_capacity(records.len());
    let mut size = records.len();
    while results.len() < records.len() {
        let write = Write { topic: topic.clone(), records: records[results.len()..][..size].to_vec() };
        match producer.copy(write).await {
            Ok(report) => results.extend(outcomes(report)),
            Err(error) if size > 1 && !error.reason.retriable() => size = 1,
            Err(error) => results.extend(std::iter::repeat_n(Err(error), size)),
        }
    }
    results
}

fn outcomes(report: Report) -> impl Iterator<Item = Result<()>> {
    report.results.into_iter().map(|result| result.map(drop).map_err(|failure| (*failure.error).clone()))
}
