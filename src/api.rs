//! The ways in. An API decodes, calls the gateway and encodes; it has no rules of its own.

mod args;
mod cloudevents;
pub mod grpc;
pub mod json;
mod metrics;
mod produce_error;
pub mod push;
pub mod rest;
pub mod rest_proxy;
#[cfg(test)]
mod samples;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::config::Limits;
use crate::consume::{Page, Read};
use crate::error::{Error, Reason, Result};
use crate::gateway::admission::{CallMemory, SMALL, limits, shutting_down};
use crate::gateway::{Caller, Gateway};
use crate::record::TopicName;
pub use metrics::Meter;

/// What a listener adds to the extensions of each request.
#[derive(Clone)]
pub struct Admitted {
    pub caller: Caller,
    pub memory: Arc<CallMemory>,
}

/// What the APIs share.
pub struct Apis {
    pub gateway: Arc<Gateway>,
    /// Cancelled once the drain has ended. Calls that could wait for ever end on it.
    pub closing: CancellationToken,
}

impl Apis {
    pub fn new(gateway: Arc<Gateway>) -> Arc<Self> {
        metrics::declare();
        Arc::new(Self { gateway, closing: CancellationToken::new() })
    }

    fn limits(&self) -> &Limits {
        &self.gateway.config().limits
    }

    /// One page, once unread answers leave room for it.
    async fn read(&self, caller: &Caller, topic: &TopicName, request: Read) -> Result<Page> {
        self.until_closing(async {
            self.gateway.callers().responses.room().await;
            self.gateway.read(caller, topic, request).await
        })
        .await
    }

    /// Abandons a wait when the APIs close.
    async fn until_closing<T>(&self, wait: impl Future<Output = Result<T>>) -> Result<T> {
        self.closing.run_until_cancelled(wait).await.unwrap_or_else(|| Err(shutting_down()))
    }
}

/// Whom the listener found to be calling. A request that came past it is refused, never taken for anyone.
fn admitted(extensions: &mut http::Extensions) -> Result<Admitted> {
    extensions.remove().ok_or_else(|| Error::new(Reason::Internal, "no listener named the caller"))
}

/// Whether a call to that path may carry acks.
pub fn may_ack(path: &str) -> bool {
    let action = path.strip_prefix("/v1/groups/").and_then(|rest| rest.split_once('/')).map(|(_group, action)| action);
    matches!(action, Some("settle" | "receive"))
        || matches!(path.strip_prefix("/postern.v1.ConsumerService/"), Some("Settle" | "Receive"))
        || path.starts_with("/consumers/") && path.trim_end_matches('/').ends_with("/offsets")
}
