//! What every request passes before its router: the limits on connections and calls, the check on browsers,
//! authentication, and a net for panics.

use std::convert::Infallible;
use std::net::IpAddr;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use axum::Router;
use axum::response::Response;
use futures_util::FutureExt;
use http::header::{CONNECTION, HOST, ORIGIN, WWW_AUTHENTICATE};
use http::{HeaderValue, Request, Version};
use hyper::body::Incoming;
use tower::Service;

use super::accept::Acceptor;
use super::guard::Peer;
use crate::api::rest::Shortcut;
use crate::api::{Admitted, Meter, grpc, may_ack, rest, rest_proxy};
use crate::error::{Error, Reason, Result};
use crate::gateway::admission::{CallMemory, ConnectionMemory, ResponseBody};
use crate::telemetry::trace::TraceContext;

pub struct Middleware {
    pub router: Router,
    pub shortcut: Option<Shortcut>,
    pub loopback: bool,
    pub acceptor: Acceptor,
}

impl Middleware {
    /// `peer` is `None` on a connection past the limit.
    pub async fn answer(
        self: Arc<Self>,
        peer: Option<Arc<Peer>>,
        connection: Arc<ConnectionMemory>,
        request: Request<Incoming>,
    ) -> Result<Response<ResponseBody>, Infallible> {
        let (meter, call) =
            (self.acceptor.metered.then(|| Meter::of(&request)), connection.begin_call(head_bytes(&request)));
        let mut response = self.respond(peer, call.clone(), request).await?;
        if let Some(meter) = meter {
            response = meter.answered(response);
        }
        Ok(response.map(|body| self.acceptor.callers.responses.watch(body, call)))
    }

    async fn respond(
        &self,
        peer: Option<Arc<Peer>>,
        memory: Arc<CallMemory>,
        request: Request<Incoming>,
    ) -> Result<Response, Infallible> {
        let refuse = match request.uri().path() {
            _ if grpc::is_grpc(request.headers()) => grpc::refuse,
            path if rest_proxy::owns(path) => rest_proxy::refuse,
            _ => rest::refuse,
        };
        let Some(peer) = peer else { return Ok(self.turn_away(refuse, request.version())) };
        let acks_only = match memory.connection.admit_call(|| may_ack(request.uri().path())) {
            Ok(acks_only) => acks_only,
            Err(full) => return Ok(refuse(full)),
        };
        if let Err(error) = check_site(&request, self.loopback) {
            return Ok(refuse(error));
        }
        let caller = match self.acceptor.guard.identify(&peer, &request) {
            Ok(caller) => caller.in_trace(TraceContext::of_call(request.headers())).with_acks_only(acks_only),
            Err(error) => return Ok(challenge(refuse(error))),
        };
        let routed = self.route(Admitted { caller, memory }, request);
        AssertUnwindSafe(routed).catch_unwind().await.unwrap_or_else(|_| {
            Ok(refuse(Error::new(Reason::Internal, "the gateway failed on this call; its log has the cause")))
        })
    }

    fn route(
        &self,
        admitted: Admitted,
        mut request: Request<Incoming>,
    ) -> impl Future<Output = Result<Response, Infallible>> + use<> {
        if let Some(shortcut) = &self.shortcut
            && let Some(topic) = Shortcut::topic(&request)
        {
            return shortcut.answer(topic, admitted, request).map(Ok).left_future();
        }
        request.extensions_mut().insert(admitted);
        self.router.clone().call(request).right_future()
    }

    fn turn_away(&self, refuse: fn(Error) -> Response, version: Version) -> Response {
        let detail =
            format!("{} connections are open, which is limits.connections; reuse them", self.acceptor.connections);
        let mut response = refuse(Error::new(Reason::LimitReached, detail));
        if version < Version::HTTP_2 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}

fn head_bytes<B>(request: &Request<B>) -> usize {
    let target = request.uri().path_and_query().map_or(0, |target| target.as_str().len());
    target + request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum::<usize>()
}

/// Browsers and some HTTP libraries send Basic credentials only when they are asked.
fn challenge(mut response: Response) -> Response {
    for scheme in [r#"Basic realm="postern""#, r#"Bearer realm="postern""#] {
        response.headers_mut().append(WWW_AUTHENTICATE, HeaderValue::from_static(scheme));
    }
    response
}

/// A web page can send requests to loopback: openly, with its `Origin`, or under a name of its own that it has
/// pointed at 127.0.0.1, which shows in `Host`.
fn check_site<B>(request: &Request<B>, loopback: bool) -> Result<()> {
    let header = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
    let host = request.uri().authority().map(|authority| authority.as_str()).or_else(|| header(HOST));
    if loopback && !host.is_none_or(names_loopback) {
        return Err(Error::new(Reason::Forbidden, "the Host header must be localhost or a loopback address"));
    }
    let own = |origin: &str| origin.split_once("://").is_some_and(|(_, site)| Some(site) == host);
    if !header(ORIGIN).is_none_or(own) {
        return Err(Error::new(Reason::Forbidden, "the Origin header is another site's; web pages may not call here"));
    }
    Ok(())
}

fn names_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    let address = || name.trim_matches(['[', ']']).parse::<IpAddr>();
    name.eq_ignore_ascii_case("localhost") || address().is_ok_and(|address| address.to_canonical().is_loopback())
}
