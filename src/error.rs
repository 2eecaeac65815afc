//! The one table of errors. Every API translates from it, so a cause has the same reason everywhere.

use std::time::Duration;

/// The gRPC status codes in use, by their numbers on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GrpcCode {
    Cancelled = 1,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    Unauthenticated = 16,
}

macro_rules! reasons {
    ($($(#[doc = $doc:literal])+ $variant:ident = $name:literal, $retriable:literal, $status:literal, $code:ident;)+) => {
        /// Why a call or a record failed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Reason {
            $($(#[doc = $doc])+ $variant,)+
        }

        impl Reason {
            pub(crate) const ALL: &[Reason] = &[$(Reason::$variant,)+];

            /// The name that callers match on.
            pub const fn name(self) -> &'static str {
                match self { $(Reason::$variant => $name,)+ }
            }

            /// Whether the same call may succeed later.
            pub const fn retriable(self) -> bool {
                match self { $(Reason::$variant => $retriable,)+ }
            }

            pub(crate) const fn http_status(self) -> u16 {
                match self { $(Reason::$variant => $status,)+ }
            }

            pub(crate) const fn grpc_code(self) -> GrpcCode {
                match self { $(Reason::$variant => GrpcCode::$code,)+ }
            }
        }
    };
}

reasons! {
    /// The body is not JSON.
    MalformedJson = "MALFORMED_JSON", false, 400, InvalidArgument;
    /// A field is missing, unknown or out of range.
    InvalidRequest = "INVALID_REQUEST", false, 400, InvalidArgument;
    /// The name is not one that Kafka allows.
    InvalidTopic = "INVALID_TOPIC", false, 400, InvalidArgument;
    /// The gateway or the broker will never take this record.
    InvalidRecord = "INVALID_RECORD", false, 400, InvalidArgument;
    /// The text is not a receipt that a gateway issued.
    InvalidReceipt = "INVALID_RECEIPT", false, 400, InvalidArgument;
    /// The text is not a cursor for this topic.
    InvalidCursor = "INVALID_CURSOR", false, 400, InvalidArgument;
    /// The record does not fit its topic's schema.
    SchemaMismatch = "SCHEMA_MISMATCH", false, 422, InvalidArgument;
    /// The schema is unknown, is not valid, or is refused by the registry.
    InvalidSchema = "INVALID_SCHEMA", false, 422, FailedPrecondition;
    /// The caller gave no credentials, or wrong ones.
    Unauthenticated = "UNAUTHENTICATED", false, 401, Unauthenticated;
    /// The gateway's rules do not let this caller do that.
    Forbidden = "FORBIDDEN", false, 403, PermissionDenied;
    /// The broker's ACLs do not let the gateway do that.
    KafkaDenied = "KAFKA_DENIED", false, 403, PermissionDenied;
    /// No such path.
    NotFound = "NOT_FOUND", false, 404, NotFound;
    /// No such topic.
    UnknownTopic = "UNKNOWN_TOPIC", false, 404, NotFound;
    /// No such partition, or this gateway does not hold it.
    UnknownPartition = "UNKNOWN_PARTITION", false, 404, NotFound;
    /// No such group on this gateway.
    UnknownGroup = "UNKNOWN_GROUP", false, 404, NotFound;
    /// No unsettled record at that offset.
    UnknownRecord = "UNKNOWN_RECORD", false, 404, NotFound;
    /// The path does not take that method.
    MethodNotAllowed = "METHOD_NOT_ALLOWED", false, 405, Unimplemented;
    /// The body arrived too slowly.
    RequestTimeout = "REQUEST_TIMEOUT", true, 408, DeadlineExceeded;
    /// The topic to create exists already.
    TopicExists = "TOPIC_EXISTS", false, 409, AlreadyExists;
    /// Kafka refuses a new topic's partitions, replicas or config, or its policy forbids them.
    TopicRefused = "TOPIC_REFUSED", false, 422, FailedPrecondition;
    /// The group has receivers of other topics.
    TopicsConflict = "TOPICS_CONFLICT", false, 409, FailedPrecondition;
    /// Other members hold some of the group's partitions, and cannot be told to move them.
    GroupActive = "GROUP_ACTIVE", false, 409, FailedPrecondition;
    /// A transaction named a receipt that is no longer valid.
    StaleReceipt = "STALE_RECEIPT", false, 409, Aborted;
    /// The call needs a dead-letter topic, and the group has none.
    NoDeadLetterTopic = "NO_DEAD_LETTER_TOPIC", false, 409, FailedPrecondition;
    /// Resending the record would put it behind a later one of its key.
    Overtaken = "OVERTAKEN", false, 409, Aborted;
    /// The call cannot work with this configuration.
    Unsupported = "UNSUPPORTED", false, 409, FailedPrecondition;
    /// The request is past a limit on size or count.
    RequestTooLarge = "REQUEST_TOO_LARGE", false, 413, InvalidArgument;
    /// The record is larger than its topic allows.
    RecordTooLarge = "RECORD_TOO_LARGE", false, 413, InvalidArgument;
    /// The path does not take that content type.
    UnsupportedMediaType = "UNSUPPORTED_MEDIA_TYPE", false, 415, InvalidArgument;
    /// The idempotency key was used with another body.
    IdempotencyKeyReused = "IDEMPOTENCY_KEY_REUSED", false, 422, FailedPrecondition;
    /// A share of the memory budget, or the memory for calls, is full.
    Overloaded = "OVERLOADED", true, 429, ResourceExhausted;
    /// Too many groups, topics, connections or waiting calls.
    LimitReached = "LIMIT_REACHED", true, 429, ResourceExhausted;
    /// The call was given up before its records were admitted. Only interceptors see this.
    Cancelled = "CANCELLED", true, 499, Cancelled;
    /// A fault in the gateway.
    Internal = "INTERNAL", false, 500, Internal;
    /// The broker refused for a cause with no reason of its own.
    KafkaError = "KAFKA_ERROR", false, 502, Internal;
    /// The broker does not accept the gateway's credentials, or the gateway its certificate.
    KafkaAuthentication = "KAFKA_AUTHENTICATION", true, 503, Unavailable;
    /// No broker, leader or coordinator can be reached.
    KafkaUnavailable = "KAFKA_UNAVAILABLE", true, 503, Unavailable;
    /// The schema registry cannot be reached.
    RegistryUnavailable = "REGISTRY_UNAVAILABLE", true, 503, Unavailable;
    /// The offsets could not be stored, so the ack is not confirmed.
    CommitFailed = "COMMIT_FAILED", true, 503, Unavailable;
    /// The transaction wrote nothing.
    TransactionAborted = "TRANSACTION_ABORTED", true, 503, Aborted;
    /// The gateway is stopping.
    ShuttingDown = "SHUTTING_DOWN", true, 503, Unavailable;
    /// Kafka did not answer in time.
    Timeout = "TIMEOUT", true, 504, DeadlineExceeded;
    /// A command to a whole group was not confirmed for every partition.
    CommandIncomplete = "COMMAND_INCOMPLETE", false, 504, DeadlineExceeded;
    /// Kafka never confirmed the record, and a retry under the same idempotency key does not resend it.
    OutcomeUnknown = "OUTCOME_UNKNOWN", false, 504, DeadlineExceeded;
}

/// A reason for programs, and a detail for people that names the cause and what to do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{detail}")]
pub struct Error {
    pub reason: Reason,
    pub detail: String,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn new(reason: Reason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }

    pub fn invalid(detail: impl Into<String>) -> Self {
        Self::new(Reason::InvalidRequest, detail)
    }

    /// How long a caller should wait before trying again, where waiting is what helps.
    pub(crate) fn retry_after(&self) -> Option<Duration> {
        matches!(self.reason.http_status(), 429 | 503).then_some(Duration::from_secs(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_has_the_table_of_errors_that_the_code_has() {
        let table = include_str!("../docs/api.md").lines().skip_while(|line| !line.starts_with("| Reason |")).skip(2);
        let mut documented = Vec::new();
        for row in table.take_while(|line| line.starts_with('|')) {
            let (names, answer) = row[1..].split_once('|').unwrap();
            documented.extend(names.split('`').skip(1).step_by(2).map(|name| format!("{name} |{answer}")));
        }
        let row = |reason: &Reason| {
            let retriable = if reason.retriable() { "yes" } else { "no" };
            format!("{} | {} | {:?} | {retriable} |", reason.name(), reason.http_status(), reason.grpc_code())
        };
        let mut real: Vec<_> = Reason::ALL.iter().map(row).collect();
        real.sort();
        documented.sort();
        assert_eq!(documented, real);
    }
}
