//! A group's `push`.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use super::{GroupConfig, LONGEST_WAIT};
use crate::config::kafka_auth::keeps_secrets;
use crate::config::units;
use crate::record::{STATE_TOPIC_PREFIX, TopicName};

/// These frame the request, or differ from one record to the next.
const OWN_HEADERS: [&str; 12] = [
    "connection",
    "content-encoding",
    "content-length",
    "expect",
    "keep-alive",
    "prefer",
    "te",
    "traceparent",
    "tracestate",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
const OWN_PREFIXES: [&str; 2] = ["ce-", "postern-"];

/// About half of what servers take.
const MAX_HEADERS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PushFormat {
    /// The record in JSON, as `receive` gives it.
    Record,
    /// The value alone.
    Raw,
    /// An event as it was stored, or one made of any other record.
    CloudEvents,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Push {
    pub url: String,
    pub concurrency: usize,
    #[serde(deserialize_with = "units::duration")]
    pub timeout: Duration,
    /// Above 1, the body is `{"records":[...]}`, or a batch of events.
    pub max_records: usize,
    pub format: PushFormat,
    /// Sent with each POST. Any may be a secret, so none shows in `Debug`.
    #[serde(deserialize_with = "headers")]
    pub headers: HeaderMap,
    /// Holds a bearer token, and is read again when it changes.
    pub token_file: Option<PathBuf>,
    /// Lets the token go beyond loopback without TLS, for where a service mesh encrypts the way there.
    pub allow_cleartext: bool,
    /// Where the events that a handler answers with are written. Without it they are ignored.
    pub reply_topic: Option<TopicName>,
    /// For a handler that was written for Dapr: the name of the pub/sub component that it expects in each event.
    pub dapr_pubsub: Option<String>,
}

impl Default for Push {
    fn default() -> Self {
        Self {
            url: String::new(),
            concurrency: 16,
            timeout: Duration::from_secs(30),
            max_records: 1,
            format: PushFormat::Record,
            headers: HeaderMap::new(),
            token_file: None,
            allow_cleartext: false,
            reply_topic: None,
            dapr_pubsub: None,
        }
    }
}

fn headers<'de, D: Deserializer<'de>>(deserializer: D) -> Result<HeaderMap, D::Error> {
    let listed = BTreeMap::<String, String>::deserialize(deserializer)?;
    if listed.len() > MAX_HEADERS {
        return Err(D::Error::custom(format_args!("may have {MAX_HEADERS} headers")));
    }
    let header = |(name, text): (String, String)| {
        let name = HeaderName::try_from(name).map_err(|_| "a name has a character that HTTP does not allow there")?;
        let value = HeaderValue::try_from(text).ok().filter(|value| value.to_str().is_ok());
        let mut value = value.ok_or_else(|| format!("the value of {name} must be one line of printable ASCII"))?;
        value.set_sensitive(true);
        Ok((name, value))
    };
    listed.into_iter().map(header).collect::<Result<_, String>>().map_err(D::Error::custom)
}

impl Push {
    pub(super) fn check(&self, group: &GroupConfig, refuse: &mut impl FnMut(bool, &str)) {
        let url = self.url.parse::<http::Uri>();
        let usable = url.is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some());
        refuse(!usable, "push.url must be an http:// or https:// URL");
        refuse(group.topics.is_empty() && group.topic_pattern.is_none(), "push needs topics or topic_pattern");
        refuse(!(1..=4096).contains(&self.concurrency), "push.concurrency must be between 1 and 4096");
        refuse(self.max_records == 0, "push.max_records must be at least 1");
        refuse(self.timeout.is_zero() || self.timeout > LONGEST_WAIT / 2, "push.timeout must be between 1ms and 12h");

        let (raw, events) = (self.format == PushFormat::Raw, self.format == PushFormat::CloudEvents);
        refuse(raw && self.max_records > 1, "push.format = \"raw\" sends one value a POST; remove push.max_records");
        for name in self.headers.keys().map(HeaderName::as_str) {
            let own = OWN_HEADERS.contains(&name) || OWN_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
            refuse(own, &format!("push.headers may not have {name}, which is the gateway's to set"));
        }
        refuse(
            !raw && self.headers.contains_key(CONTENT_TYPE),
            "push.headers may have content-type only with push.format = \"raw\"",
        );
        if self.token_file.is_some() {
            refuse(
                self.headers.contains_key(AUTHORIZATION),
                "push.token_file sets authorization; remove that from push.headers",
            );
        }
        refuse(
            (self.token_file.is_some() || self.headers.contains_key(AUTHORIZATION))
                && usable
                && !(self.allow_cleartext || keeps_secrets(&self.url)),
            "push's token would cross the network in the clear; use an https:// URL with no user in it, or set \
             push.allow_cleartext where a service mesh encrypts",
        );
        if let Some(topic) = &self.reply_topic {
            refuse(!events, "push.reply_topic needs push.format = \"cloudevents\"");
            refuse(group.covers(topic), "push.reply_topic is a topic of this group, so each reply would cause another");
            refuse(topic.as_str().starts_with(STATE_TOPIC_PREFIX), "push.reply_topic must not be a state topic");
        }
        if let Some(name) = &self.dapr_pubsub {
            refuse(name.is_empty(), "push.dapr_pubsub must name the pub/sub component that the handler expects");
            refuse(!events, "push.dapr_pubsub needs push.format = \"cloudevents\"");
            refuse(self.max_records > 1, "push.dapr_pubsub sends one event a POST; remove push.max_records");
            refuse(self.reply_topic.is_some(), "a handler for Dapr answers with no event; remove push.reply_topic");
        }
    }
}
