//! Takes the commonest call to its handler without the router, whose allocations weigh on a call of one record.

use std::sync::Arc;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Method, Request};
use hyper::body::Incoming;

use super::{Call, produce};
use crate::api::{Admitted, Apis};
use crate::record::TopicName;

pub struct Shortcut(pub Arc<Apis>);

impl Shortcut {
    /// The topic of a request that it takes. A name that is escaped or wrong is left to the router.
    pub fn topic<B>(request: &Request<B>) -> Option<TopicName> {
        let name = request.uri().path().strip_prefix("/v1/topics/")?.strip_suffix("/records")?;
        TopicName::new(name).ok().filter(|_| request.method() == Method::POST)
    }

    /// Boxed, so that other calls do not carry its state.
    pub fn answer(
        &self,
        topic: TopicName,
        admitted: Admitted,
        request: Request<Incoming>,
    ) -> BoxFuture<'static, Response> {
        let call = Call::new(&self.0, admitted, request.map(Body::new), Some(topic));
        produce::produce(call).map(IntoResponse::into_response).boxed()
    }
}
