//! Postern: a sidecar that produces to and consumes from Kafka on behalf of a service in any language.
//!
//! To embed it, implement [`produce::Interceptor`] or [`produce::Partitioner`] and pass them to [`cli::main`], as
//! `examples/embed.rs` does. The library exports those, and the types in their signatures.
//!
//! `docs/architecture.md` has the picture. Imports point down: APIs, gateway, produce and consume, Kafka.

pub mod cli;
pub mod error;
pub mod kafka;
pub mod produce;
pub mod record;

mod api;
mod config;
mod consume;
mod gateway;
mod https;
mod ledger;
mod memory;
mod ops;
mod outbox;
mod postgres;
mod schema;
mod secrets;
mod server;
#[cfg(test)]
mod simulation;
mod telemetry;
