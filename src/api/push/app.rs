//! The call to the application's handler.

use std::time::Duration;

use bytes::Bytes;
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderValue, Method, Request, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use tokio::time::{Instant, timeout_at};

use super::response::{AppResponse, End, Response};
use super::token::Token;
use crate::config::{Config, Push};
use crate::error::{Error, Result};
use crate::https::{self, Client, cause};
use crate::record::GroupName;

/// How much of a body is read, for its verdict and to keep its connection.
const DRAINED_BYTES: usize = 64 << 10;

/// Below the 2 s of Gunicorn and the 5 s of Node: a request on a connection that is being closed costs an attempt.
const IDLE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct App {
    client: Client,
    url: Uri,
    timeout: Duration,
    headers: HeaderMap,
    pub token: Option<Token>,
    body_limit: usize,
}

impl App {
    pub fn new(config: &Config, group: &GroupName, settings: &Push) -> Result<Self> {
        let unusable = |cause: String| Error::invalid(format!("push.url: {cause}"));
        let url = settings.url.parse::<Uri>().map_err(|error| unusable(error.to_string()))?;
        // Ends first, so that an application that cannot be reached is not ready, and has not failed.
        let connect_timeout = Some(settings.timeout / 2);
        let options = https::Options { connect_timeout, idle_timeout: Some(IDLE_TIMEOUT), ..Default::default() };
        let client = https::client(&[&settings.url], options).map_err(unusable)?;
        let (mut headers, mut body_limit) = (settings.headers.clone(), DRAINED_BYTES);
        if settings.reply_topic.is_some() {
            // How a Knative handler learns that its reply will be kept.
            headers.insert("prefer", HeaderValue::from_static("reply"));
            body_limit = body_limit.max(config.producer.max_record_size);
        }
        let token = Token::new(group, settings).map_err(Error::invalid)?;
        Ok(Self { client, url, timeout: settings.timeout, headers, token, body_limit })
    }

    /// Those that every request has.
    pub fn headers(&self) -> HeaderMap {
        let mut headers = self.headers.clone();
        if let Some(token) = &self.token {
            headers.insert(AUTHORIZATION, token.authorization());
        }
        headers
    }

    /// The error is what it means that no answer came.
    pub async fn post(&self, headers: HeaderMap, body: Bytes) -> Result<Response, AppResponse> {
        let mut request = Request::new(Full::from(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) = (Method::POST, self.url.clone(), headers);
        let deadline = Instant::now() + self.timeout;
        Err(match timeout_at(deadline, self.client.request(request)).await {
            Ok(Ok(response)) => return Ok(self.read(response, deadline).await),
            Ok(Err(error)) if error.is_connect() => AppResponse::NotReady { cause: cause(&error), retry_after: None },
            Ok(Err(error)) => AppResponse::Failed(cause(&error)),
            Err(_) => AppResponse::Failed(format!("no answer within {}", humantime::format_duration(self.timeout))),
        })
    }

    async fn read(&self, response: http::Response<Incoming>, deadline: Instant) -> Response {
        let (head, mut body) = response.into_parts();
        let mut bytes = Vec::new();
        let drain = async {
            while bytes.len() <= self.body_limit {
                match body.frame().await {
                    Some(Ok(frame)) => bytes.extend_from_slice(&frame.into_data().unwrap_or_default()),
                    Some(Err(_)) => return End::Broken,
                    None => return End::Whole,
                }
            }
            End::TooLong
        };
        let end = timeout_at(deadline, drain).await.unwrap_or(End::Broken);
        Response { head, body: bytes.into(), end }
    }
}
