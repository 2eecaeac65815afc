//! Kafka's error codes in Postern's terms.

use std::fmt;

pub use kafka_protocol::ResponseError as Code;
use kafka_protocol::protocol::StrBytes;

use crate::error::{Error, Reason};

/// A broker's words end up in logs and answers, which should not grow with them.
const MESSAGE_CHARACTERS: usize = 500;

/// An error as a broker gave it.
#[derive(Clone, Debug)]
pub(super) struct Fault {
    pub code: Code,
    /// May be empty.
    pub message: String,
}

impl Fault {
    pub fn check(code: i16) -> Result<(), Self> {
        Self::check_with(code, &None)
    }

    pub fn check_with(code: i16, message: &Option<StrBytes>) -> Result<(), Self> {
        let Some(code) = Code::try_from_code(code) else { return Ok(()) };
        Err(Self { code, message: format!("{:.MESSAGE_CHARACTERS$}", message.as_deref().unwrap_or_default()) })
    }

    /// `subject` says what was being done, such as `committing offsets`.
    pub fn translate(&self, subject: impl fmt::Display) -> Error {
        explain(reason(self.code), subject, self)
    }
}

impl From<Code> for Fault {
    fn from(code: Code) -> Self {
        Self { code, message: String::new() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.code, self.message.as_str()) {
            (Code::Unknown(number), "") => write!(formatter, "Kafka error {number}, which Postern does not know"),
            (code, "") => write!(formatter, "{code} (Kafka error {})", code.code()),
            (code, message) => write!(formatter, "{message} (Kafka error {})", code.code()),
        }
    }
}

/// Whether a coordinator has refused a commit because it has dropped the member. Callers get no reason of its own for that.
pub fn is_unknown_member(error: &Error) -> bool {
    error.detail.ends_with(&Fault::from(Code::UnknownMemberId).to_string())
}

pub(super) fn explain(reason: Reason, subject: impl fmt::Display, cause: &impl fmt::Display) -> Error {
    let advice = match reason {
        Reason::KafkaDenied => "; grant the gateway's Kafka principal the ACL that this needs",
        _ => "",
    };
    Error::new(reason, format!("{subject}: {cause}{advice}"))
}

/// Puts what was being done before an error's cause.
pub(super) fn during(subject: impl fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| Error::new(error.reason, format!("{subject}: {error}"))
}

/// A response that lacks what was asked for is a failure, and never stands for a value.
pub(super) fn left_out(subject: impl fmt::Display) -> Error {
    Error::new(Reason::KafkaUnavailable, format!("{subject}: the broker's response leaves it out"))
}

pub(super) fn reason(code: Code) -> Reason {
    match code {
        Code::TopicAuthorizationFailed
        | Code::GroupAuthorizationFailed
        | Code::ClusterAuthorizationFailed
        | Code::TransactionalIdAuthorizationFailed => Reason::KafkaDenied,
        Code::SaslAuthenticationFailed | Code::UnsupportedSaslMechanism | Code::IllegalSaslState => {
            Reason::KafkaAuthentication
        }
        Code::UnknownTopicOrPartition | Code::UnknownTopicId => Reason::UnknownTopic,
        Code::InvalidTopicException => Reason::InvalidTopic,
        Code::InvalidRecord | Code::InvalidTimestamp => Reason::InvalidRecord,
        Code::MessageTooLarge | Code::RecordListTooLarge => Reason::RecordTooLarge,
        Code::OffsetMetadataTooLarge => Reason::RequestTooLarge,
        Code::RequestTimedOut => Reason::Timeout,
        Code::UnsupportedVersion | Code::UnsupportedCompressionType => Reason::Unsupported,
        Code::Unknown(_)
        | Code::UnknownServerError
        | Code::PolicyViolation
        | Code::InvalidRequest
        | Code::InvalidConfig
        | Code::InvalidRequiredAcks
        | Code::InvalidReplicationFactor
        | Code::InvalidPartitions
        | Code::InvalidSessionTimeout
        | Code::InvalidGroupId
        | Code::InvalidTransactionTimeout
        | Code::InconsistentGroupProtocol
        | Code::UnsupportedForMessageFormat => Reason::KafkaError,
        // What remains is about leaders, coordinators and generations, which come back.
        _ => Reason::KafkaUnavailable,
    }
}
