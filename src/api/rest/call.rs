//! What a handler takes from a request.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequest, FromRequestParts, Path, Request};
use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, HeaderName};
use http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use utoipa::ToSchema;

use super::body;
use crate::api::limits::Size;
use crate::api::{Admitted, Apis, json};
use crate::error::{Error, Reason, Result};
use crate::gateway::admission::{Answer, CallMemory, RequestBody};
use crate::gateway::{Caller, Gateway};
use crate::produce::Verdict;
use crate::record::{GroupName, TopicName};

static IDEMPOTENCY_KEY: HeaderName = HeaderName::from_static("idempotency-key");

pub struct Call {
    pub apis: Arc<Apis>,
    pub caller: Caller,
    memory: Arc<CallMemory>,
    parts: Parts,
    body: Body,
    /// The name in its path, where it did not come through the router.
    topic: Option<TopicName>,
}

impl FromRequest<Arc<Apis>> for Call {
    type Rejection = Error;

    async fn from_request(mut request: Request, apis: &Arc<Apis>) -> Result<Self> {
        Ok(Self::new(apis, crate::api::admitted(request.extensions_mut())?, request, None))
    }
}

/// The body of a call that has no fields. It is read all the same, so that `{"partition":3}` is not ignored.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoFields {}

/// `earliest`, `latest`, or a time as RFC 3339 or milliseconds since the epoch.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = r#"expected "earliest", "latest", an RFC 3339 time or milliseconds since the epoch"#)]
#[schema(as = Place)]
pub enum PositionField {
    Text(String),
    #[serde(deserialize_with = "json::integer")]
    Milliseconds(i64),
}

impl From<PositionField> for String {
    fn from(position: PositionField) -> Self {
        match position {
            PositionField::Text(text) => text,
            PositionField::Milliseconds(milliseconds) => milliseconds.to_string(),
        }
    }
}

impl Call {
    pub(super) fn new(apis: &Arc<Apis>, admitted: Admitted, request: Request, topic: Option<TopicName>) -> Self {
        let (Admitted { caller, memory }, (parts, body)) = (admitted, request.into_parts());
        Self { apis: apis.clone(), caller, memory, parts, body, topic }
    }

    pub fn gateway(&self) -> &Gateway {
        &self.apis.gateway
    }

    pub async fn topic(&mut self) -> Result<TopicName> {
        match &self.topic {
            Some(topic) => Ok(topic.clone()),
            None => self.path::<String>(Reason::InvalidTopic).await?.try_into(),
        }
    }

    pub async fn group(&mut self) -> Result<GroupName> {
        self.path::<String>(Reason::InvalidRequest).await?.try_into()
    }

    /// The names in the path: a `String`, or a tuple of them.
    pub async fn path<T: DeserializeOwned + Send>(&mut self, reason: Reason) -> Result<T> {
        let path = Path::from_request_parts(&mut self.parts, &()).await;
        path.map(|Path(name)| name).map_err(|_| Error::new(reason, "the name in the path is not UTF-8"))
    }

    pub fn head(&self) -> &Parts {
        &self.parts
    }

    pub fn follow_answer(&self) -> Arc<Answer> {
        self.memory.follow_answer()
    }

    pub fn query(&self) -> &str {
        self.parts.uri.query().unwrap_or_default()
    }

    /// The query's parameters of those names, still escaped. Any other is refused.
    pub fn parameters<const N: usize>(&self, names: [&str; N]) -> Result<[Option<&str>; N]> {
        let mut values = [None; N];
        for parameter in self.query().split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let Some(index) = names.iter().position(|&known| known == name) else {
                return Err(Error::invalid(format!(
                    "unknown query parameter {name:.60}; expected {}",
                    names.join(", ")
                )));
            };
            if values[index].replace(value).is_some() {
                return Err(Error::invalid(format!("the query parameter {name} is given twice")));
            }
        }
        Ok(values)
    }

    pub fn idempotency_key(&self) -> Result<Option<String>> {
        let text = |key: &http::HeaderValue| key.to_str().map(str::to_owned);
        let key = self.parts.headers.get(&IDEMPOTENCY_KEY).map(text).transpose();
        key.map_err(|_| Error::invalid("Idempotency-Key must be printable ASCII"))
    }

    /// For a write that is refused before the gateway has it. `topic` is `None` for a transaction.
    pub fn refusal(&self, topic: Option<&TopicName>, error: Error) -> Verdict {
        self.gateway().refusal(&self.caller, topic, self.idempotency_key().unwrap_or_default().as_deref(), error)
    }

    /// Without its parameters.
    pub fn media_type(&self) -> &str {
        let media = self.parts.headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()?.split(';').next());
        media.unwrap_or_default().trim()
    }

    pub fn is_ndjson(&self) -> bool {
        let (names, media_type) =
            (["application/x-ndjson", "application/ndjson", "application/jsonl"], self.media_type());
        names.iter().any(|name| media_type.eq_ignore_ascii_case(name))
    }

    /// Read it before anything else is checked: an answer to a caller that is still sending may never be seen.
    pub async fn bytes(&mut self, size: Size) -> Result<Bytes> {
        let bytes = body::read(self.request_body(size)).await?;
        self.refuse_coding().map(|()| bytes)
    }

    /// A body of many writes.
    pub fn stream(&mut self) -> Result<RequestBody> {
        self.refuse_coding().map(|()| self.request_body(Size::Records).stream())
    }

    fn request_body(&mut self, size: Size) -> RequestBody {
        RequestBody::new(
            self.apis.gateway.clone(),
            self.memory.clone(),
            std::mem::take(&mut self.body),
            self.parts.version,
            size,
        )
    }

    fn refuse_coding(&self) -> Result<()> {
        let coding = self.parts.headers.get(CONTENT_ENCODING);
        if coding.is_some_and(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"identity")) {
            let detail = "send the body without Content-Encoding; the gateway compresses records on their way to Kafka";
            return Err(Error::new(Reason::UnsupportedMediaType, detail));
        }
        Ok(())
    }

    /// The body of a call that takes all its fields there. A `?key=` that was ignored would misplace a record.
    pub async fn json_bytes(&mut self, size: Size) -> Result<Bytes> {
        let bytes = self.bytes(size).await?;
        if !self.query().is_empty() {
            return Err(Error::invalid("this path takes no query parameters; put the fields in the JSON body"));
        }
        Ok(bytes)
    }

    pub async fn json<T: DeserializeOwned>(&mut self) -> Result<T> {
        json::parse(&self.json_bytes(Size::Control).await?)
    }
}
