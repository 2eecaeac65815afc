//! The REST API. Each route is declared once, for both the router and the OpenAPI document.

pub(super) mod body;
mod call;
mod consume;
mod groups;
mod letters;
mod openapi;
mod page;
mod problem;
mod produce;
mod shortcut;
mod topics;

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::response::Response;
use axum::routing::get;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, Method};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Apis;
use super::json::Writer;
use crate::error::{Error, Reason};
pub(super) use call::Call;
pub use problem::refuse;
pub use shortcut::Shortcut;

pub(super) const JSON: &str = "application/json";

fn routes() -> OpenApiRouter<Arc<Apis>> {
    OpenApiRouter::new()
        .routes(routes!(produce::produce))
        .routes(routes!(produce::produce_raw))
        .routes(routes!(produce::transact))
        .routes(routes!(consume::receive))
        .routes(routes!(consume::settle))
        .routes(routes!(groups::list_groups))
        .routes(routes!(groups::describe_group))
        .routes(routes!(groups::leave))
        .routes(routes!(groups::pause))
        .routes(routes!(groups::resume))
        .routes(routes!(groups::seek))
        .routes(routes!(groups::skip))
        .routes(routes!(letters::list_dead_letters))
        .routes(routes!(letters::redrive))
        .routes(routes!(letters::discard))
        .routes(routes!(topics::list_topics, topics::create_topic))
        .routes(routes!(topics::describe_topic))
        .routes(routes!(topics::read))
}

pub fn router(apis: Arc<Apis>) -> Router {
    let document = async |State(apis): State<Arc<Apis>>| {
        reply(JSON, openapi::document(routes().into_openapi(), apis.limits()).to_string())
    };
    let routes = Router::from(routes()).route("/openapi.json", get(document));
    let routes = routes.route("/", get(page::root).post(page::root));
    with_problems(routes.merge(super::rest_proxy::routes()), "/openapi.json lists the paths").with_state(apis)
}

/// Makes the router's own errors problems too. `hint` says where to look for the right path.
pub fn with_problems<S: Clone + Send + Sync + 'static>(router: Router<S>, hint: &'static str) -> Router<S> {
    let no_path = async move || Error::new(Reason::NotFound, format!("no such path; {hint}"));
    router.method_not_allowed_fallback(wrong_method).fallback(no_path)
}

pub(super) async fn wrong_method(method: Method) -> Error {
    Error::new(Reason::MethodNotAllowed, format!("this path does not take {method}; see the Allow header"))
}

pub(super) fn reply(media_type: &'static str, body: impl Into<Body>) -> Response {
    let mut response = Response::new(body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

impl axum::response::IntoResponse for Writer {
    fn into_response(mut self) -> Response {
        // So that a shell's prompt does not run on from curl's output.
        self.raw("\n");
        reply(JSON, self.finish())
    }
}

/// An answer that is rare enough to be built as a value first.
fn answer(value: &impl serde::Serialize) -> Writer {
    let mut json = Writer::default();
    json.value(value);
    json
}
