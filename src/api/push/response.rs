//! What the handler's answers mean.

use std::time::Duration;

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::response::Parts;
use http::{HeaderValue, StatusCode};
use serde_json::Value;

use crate::api::cloudevents::Mode;
use crate::config::{Limits, Push, PushFormat};
use crate::record::Record;

/// How much of a failure's body becomes the reason.
const EXCERPT_BYTES: usize = 200;

const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

/// These speak of the setup or of the moment, so they would be the answer to every event.
const NOT_ABOUT_THE_EVENT: [StatusCode; 7] = [
    StatusCode::UNAUTHORIZED,
    StatusCode::FORBIDDEN,
    StatusCode::METHOD_NOT_ALLOWED,
    StatusCode::NOT_ACCEPTABLE,
    StatusCode::REQUEST_TIMEOUT,
    StatusCode::CONFLICT,
    StatusCode::UNSUPPORTED_MEDIA_TYPE,
];

pub enum AppResponse {
    Done,
    /// Done, once these events are written. They borrow from a body of that size.
    Replied(Vec<Record>, usize),
    /// The records were not tried, so they use no attempt.
    NotReady {
        cause: String,
        retry_after: Option<Duration>,
    },
    Failed(String),
    /// The application will never take the record, and asks for it to be dropped.
    Dropped(String),
    /// The application will never take the record, which is no reason to lose it.
    Refused(String),
}

impl AppResponse {
    /// For metrics and spans.
    pub fn failure(&self) -> Option<&'static str> {
        match self {
            Self::Done | Self::Replied(..) => None,
            Self::NotReady { .. } => Some("not_ready"),
            Self::Failed(_) | Self::Dropped(_) | Self::Refused(_) => Some("failed"),
        }
    }
}

pub struct Response {
    pub head: Parts,
    pub body: Bytes,
    pub end: End,
}

/// Why no more of a body was read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum End {
    Whole,
    TooLong,
    /// It broke off, or stalled.
    Broken,
}

impl Response {
    pub fn classify(&self, settings: &Push, limits: &Limits) -> AppResponse {
        let (status, dapr) = (self.head.status, settings.dapr_pubsub.is_some());
        let knative = settings.format == PushFormat::CloudEvents && !dapr;
        let not_ready = match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => true,
            // A handler for Dapr gives up on one event with it. Dapr drops that, and with a wrong URL would drop all.
            StatusCode::NOT_FOUND => !dapr,
            // One side has yet to see the new token.
            StatusCode::UNAUTHORIZED => settings.token_file.is_some(),
            _ => false,
        };
        if not_ready {
            let retry_after = self.head.headers.get(RETRY_AFTER).and_then(retry_after);
            AppResponse::NotReady { cause: self.cause(), retry_after }
        } else if status.is_success() {
            let reply = (knative && status == StatusCode::OK).then(|| self.reply(settings, limits)).flatten();
            reply.unwrap_or_else(|| self.dapr_status(dapr))
        } else if knative && status.is_client_error() && !NOT_ABOUT_THE_EVENT.contains(&status) {
            AppResponse::Refused(self.cause())
        } else {
            AppResponse::Failed(self.cause())
        }
    }

    fn cause(&self) -> String {
        let excerpt = String::from_utf8_lossy(&self.body[..self.body.len().min(EXCERPT_BYTES)]);
        format!("HTTP {} {excerpt}", self.head.status.as_u16()).trim().to_owned()
    }

    /// `None` where the answer has no event. One that is wanted, and cannot be had, fails the record that it is for.
    fn reply(&self, settings: &Push, limits: &Limits) -> Option<AppResponse> {
        let mode = Mode::of(&self.head.headers)?;
        let records = match self.end {
            // Some frameworks answer with the request's content type.
            End::Whole if self.body.is_empty() && mode != Mode::Binary => return None,
            End::Whole => mode.records(&self.head.headers, &self.body, limits).map_err(|error| error.detail),
            End::TooLong => Err("it is larger than producer.max_record_size".into()),
            End::Broken => Err("it broke off".into()),
        };
        match records {
            Ok(records) if records.is_empty() => None,
            Ok(records) => Some(AppResponse::Replied(records, self.body.len())),
            Err(cause) => {
                settings.reply_topic.as_ref().map(|_| AppResponse::Failed(format!("the reply cannot be used: {cause}")))
            }
        }
    }

    /// A handler that was written for Dapr reports a failure in the body of a 200, and an ack would lose that record.
    /// Where it is `known` to be one, only `SUCCESS` or no status is a success, as Dapr has it.
    fn dapr_status(&self, known: bool) -> AppResponse {
        if known && self.end == End::Broken {
            return AppResponse::Failed(format!("{}, and then the answer broke off", self.cause()));
        }
        let answer = self.body.trim_ascii_start().starts_with(b"{").then(|| serde_json::from_slice(&self.body).ok());
        let Some(answer): Option<Value> = answer.flatten() else { return AppResponse::Done };
        let entries = field(&answer, "statuses").and_then(Value::as_array).into_iter().flatten().chain([&answer]);
        let statuses: Vec<_> = entries.filter_map(|entry| field(entry, "status")?.as_str()).collect();
        let is = |status: &str, words: &[&str]| words.iter().any(|word| status.eq_ignore_ascii_case(word));
        if statuses.iter().any(|status| is(status, &["RETRY"]) || known && !is(status, &["", "SUCCESS", "DROP"])) {
            AppResponse::Failed(self.cause())
        } else if statuses.iter().any(|status| is(status, &["DROP"])) {
            AppResponse::Dropped(self.cause())
        } else {
            AppResponse::Done
        }
    }
}

/// Dapr reads names in any letter case.
fn field<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let loosely = || object.as_object()?.iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).map(|(_, value)| value);
    object.get(name).or_else(loosely)
}

/// Seconds, or a date.
fn retry_after(header: &HeaderValue) -> Option<Duration> {
    let text = header.to_str().ok()?;
    let until =
        || jiff::fmt::rfc2822::parse(text).ok()?.timestamp().duration_since(jiff::Timestamp::now()).try_into().ok();
    Some(text.parse().ok().map(Duration::from_secs).or_else(until)?.min(LONGEST_RETRY_AFTER))
}
