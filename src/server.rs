//! Assembles the gateway and its APIs, and binds the listeners.

mod accept;
mod connection;
mod guard;
mod listener;
mod metrics;
mod middleware;
mod protocols;
mod resets;
mod stop;

use std::io;
use std::sync::Arc;

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::api::{Apis, grpc, push, rest};
use crate::config::{Address, Config};
use crate::gateway::Gateway;
use crate::gateway::admission::Callers;
use crate::ops::{self, Readiness};
use crate::produce::Extensions;
use accept::Acceptor;
use guard::Guard;
use listener::Listener;

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot listen on {address}: {source}; choose another address with --{flag}")]
    Bind { flag: &'static str, address: Address, source: io::Error },
    #[error(transparent)]
    Gateway(#[from] crate::error::Error),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Where a server listens, with the port that the system chose for a port 0.
#[derive(Clone, Debug)]
pub struct Addresses {
    pub http: Address,
    pub grpc: Address,
    pub ops: Address,
}

/// A running gateway with its listeners, for a program that has its own runtime and signals.
pub struct Server {
    pub apis: Arc<Apis>,
    pub addresses: Addresses,
    readiness: Readiness,
    /// The data listeners and their connections.
    callers: TaskTracker,
    /// The ops listener, which outlasts the others so that a stop can be watched.
    probes: (CancellationToken, TaskTracker),
}

impl Server {
    /// What is wrong with the files of `[listeners]`, `[callers]` and `push`. `start` refuses the same.
    pub fn faults(config: &Config) -> Vec<String> {
        [Guard::new(config).err().unwrap_or_default(), push::faults(config)].concat()
    }

    /// Waits for no broker. `config` must have no [`Config::faults`], as one from [`Config::load`] has none.
    pub async fn start(config: Config, extensions: Extensions) -> Result<Self, StartError> {
        let config = Arc::new(config);
        let guard = Arc::new(Guard::new(&config).map_err(|faults| crate::error::Error::invalid(faults.join("\n")))?);
        let gateway = Gateway::start(config.clone(), extensions)?;
        gateway.check_outbox().await?;
        let apis = Apis::new(gateway.clone());
        let pushers = push::pushers(&apis)?;
        let bind = async |flag, address: &Address| {
            Listener::bind(address, config.listeners.socket_mode).await.map_err(|source| StartError::Bind {
                flag,
                address: address.clone(),
                source,
            })
        };
        let (http, grpc) = (bind("http", &config.http).await?, bind("grpc", &config.grpc).await?);
        let ops = bind("ops", &config.ops).await?;
        let addresses = Addresses { http: http.address()?, grpc: grpc.address()?, ops: ops.address()? };
        gateway.listening_on(&addresses.http);

        let readiness = Readiness::new(gateway.clone()).await;
        let (callers, probes) = (TaskTracker::new(), (CancellationToken::new(), TaskTracker::new()));
        let data = Acceptor {
            closing: apis.closing.clone(),
            tasks: callers.clone(),
            connections: config.limits.connections,
            callers: gateway.callers().clone(),
            guard: guard.clone(),
            metered: true,
        };
        data.spawn("http", http, rest::router(apis.clone()), Some(rest::Shortcut(apis.clone())));
        data.spawn("grpc", grpc, grpc::router(&apis, readiness.grpc())?, None);
        let operators = Acceptor {
            closing: probes.0.clone(),
            tasks: probes.1.clone(),
            connections: config.limits.connections,
            callers: Callers::for_ops(&config.limits),
            guard: Arc::default(),
            metered: false,
        };
        operators.spawn("ops", ops, ops::router(readiness.clone()), None);
        tokio::spawn(apis.closing.clone().run_until_cancelled_owned(guard.keep_current()));
        gateway.relay_outbox(&addresses.http);
        for pusher in pushers {
            tokio::spawn(apis.closing.clone().run_until_cancelled_owned(pusher.run()));
        }
        let follow = readiness.clone().follow();
        tokio::spawn(apis.closing.clone().run_until_cancelled_owned(async move {
            gateway.create_declared_topics().await;
            follow.await;
        }));

        let Addresses { http, grpc, ops } = &addresses;
        tracing::info!(%http, %grpc, %ops, version = env!("CARGO_PKG_VERSION"), "listening");
        Ok(Self { apis, addresses, readiness, callers, probes })
    }
}
