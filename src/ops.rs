//! Probes and metrics, on a port of their own that reveals no record and changes nothing.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::header::CONTENT_TYPE;
use prometheus::TextEncoder;
use tonic_health::ServingStatus;
use tonic_health::pb::health_server::HealthServer;
use tonic_health::server::{HealthReporter, HealthService};

use crate::api::{grpc, rest};
use crate::error::{Error, Reason};
use crate::gateway::Gateway;
use crate::telemetry;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Starting,
    Ready,
    Stopping,
}

/// What `/readyz` and gRPC's health service report. An outage does not change it, or one blip of a broker would
/// take every pod out of service.
#[derive(Clone)]
pub struct Readiness {
    phase: Arc<tokio::sync::Mutex<Phase>>,
    health: HealthReporter,
    gateway: Arc<Gateway>,
}

impl Readiness {
    pub async fn new(gateway: Arc<Gateway>) -> Self {
        let readiness = Self { phase: Arc::new(Phase::Starting.into()), health: HealthReporter::new(), gateway };
        readiness.enter(Phase::Starting).await;
        readiness
    }

    pub fn grpc(&self) -> HealthServer<HealthService> {
        HealthServer::new(HealthService::from_health_reporter(self.health.clone()))
    }

    pub async fn follow(self) {
        self.gateway.ready().await;
        self.enter(Phase::Ready).await;
        tracing::info!("ready");
    }

    pub async fn stop(&self) {
        self.enter(Phase::Stopping).await;
    }

    async fn enter(&self, next: Phase) {
        let mut phase = self.phase.lock().await;
        if *phase != Phase::Stopping {
            *phase = next;
            let status = if next == Phase::Ready { ServingStatus::Serving } else { ServingStatus::NotServing };
            for service in grpc::SERVICES.into_iter().chain([""]) {
                self.health.set_service_status(service, status).await;
            }
        }
    }
}

pub fn router(readiness: Readiness) -> Router {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    rest::with_problems(routes, "this port has /metrics, /healthz and /readyz").with_state(readiness)
}

async fn ready(State(readiness): State<Readiness>) -> Response {
    match *readiness.phase.lock().await {
        Phase::Ready => "ready\n".into_response(),
        Phase::Starting => {
            let gateway = &readiness.gateway;
            let cause = gateway.declared_topics_trouble().map_or("Kafka has not answered yet".into(), |it| it.detail);
            rest::refuse(gateway.cluster().outage().unwrap_or_else(|| Error::new(Reason::KafkaUnavailable, cause)))
        }
        Phase::Stopping => rest::refuse(Error::new(Reason::ShuttingDown, "the gateway is stopping")),
    }
}

async fn metrics() -> Response {
    match TextEncoder::new().encode_to_string(&telemetry::gather()) {
        Ok(text) => ([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text).into_response(),
        Err(error) => rest::refuse(Error::new(Reason::Internal, error.to_string())),
    }
}
