//! The API for clients of Confluent's REST Proxy and of Strimzi Bridge, on the REST port.

mod coerce;
mod consumer;
mod decode;
mod fault;
mod key;
mod metadata;
mod v2;
mod v3;

use std::sync::Arc;

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get, post};
use http::Method;

use self::fault::Fault;
use super::Apis;
use super::rest::{JSON, reply, wrong_method};
use crate::error::{Error, Reason};

const V2: &str = "application/vnd.kafka.v2+json";
const V3: &str = JSON;

pub fn routes() -> Router<Arc<Apis>> {
    let served = [
        ("/brokers", get(metadata::brokers)),
        ("/topics", get(metadata::topics)),
        ("/topics/{topic}", get(metadata::topic).post(v2::to_topic)),
        ("/topics/{topic}/partitions", get(metadata::partitions)),
        ("/topics/{topic}/partitions/{partition}", get(metadata::partition).post(v2::to_partition)),
        ("/topics/{topic}/partitions/{partition}/offsets", get(metadata::offsets)),
        ("/v3/clusters", get(metadata::clusters)),
        ("/v3/clusters/{cluster}", get(metadata::cluster)),
        ("/v3/clusters/{cluster}/topics/{topic}/records", post(v3::records)),
        ("/v3/clusters/{cluster}/topics/{topic}/records:batch", post(v3::batch)),
    ];
    let mut router = Router::new();
    for (path, methods) in served.into_iter().chain(consumer::routes()) {
        // The proxy's router matches a path with a slash at its end too.
        router = router.route(&format!("{path}/"), methods.clone()).route(path, methods);
    }
    router
        .route("/consumers/{group}/{*rest}", any(no_path))
        .route("/topics/{topic}/{*rest}", any(no_path))
        .route("/v3/{*rest}", any(no_path))
        .method_not_allowed_fallback(async |method: Method| refuse(wrong_method(method).await))
}

/// Whether a path is in this API's part of the port, served or not.
pub fn owns(path: &str) -> bool {
    matches!(path.split('/').nth(1), Some("brokers" | "topics" | "consumers" | "v3"))
}

pub fn refuse(error: Error) -> Response {
    Fault::from(error).into_response()
}

async fn no_path() -> Fault {
    Error::new(Reason::NotFound, "no such path; docs/migrating.md lists the REST Proxy calls that are served").into()
}
