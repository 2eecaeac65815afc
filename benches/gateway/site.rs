//! The brokers that a row runs against, and the way to them.

use std::time::Duration;

use crate::contender::{Server, Variant};
use crate::options::Options;
use crate::rows::Row;
use crate::support::{Authority, Cluster, Gateway, GatewayBuilder, Identity, Kafka, Proxy, Registry};
use crate::wire::tls_client;

const FAR_ROUND_TRIP: Duration = Duration::from_millis(4);

#[derive(Clone, Copy, PartialEq)]
pub enum Broker {
    Near,
    /// The same broker behind a delaying proxy.
    Far,
    /// Another broker, reached over TLS.
    Tls,
    /// Three other brokers, which all hold every partition.
    Three,
}

pub struct Site {
    pub broker: Broker,
    /// The witness, which always goes straight to the brokers.
    pub kafka: Kafka,
    /// The contenders' way to them.
    pub brokers: String,
    authority: Authority,
    /// For Postern's listeners, in the rows that give them TLS.
    identity: Identity,
    registry: Registry,
    _proxy: Option<Proxy>,
    _cluster: Option<Cluster>,
}

impl Site {
    pub async fn open(options: &Options, broker: Broker) -> Self {
        let authority = Authority::generate();
        let proxy = (broker == Broker::Far).then(delaying_proxy);
        let (kafka, cluster) = match (broker, &options.cluster) {
            (Broker::Near | Broker::Far, _) => (Kafka::shared().clone(), None),
            (Broker::Three, Some(brokers)) => (Kafka::at(brokers, &[]), None),
            (Broker::Three | Broker::Tls, _) => {
                let cluster =
                    if broker == Broker::Tls { tls_broker(&authority).await } else { Cluster::start(3).await };
                (Kafka::clone(&cluster), Some(cluster))
            }
        };
        let brokers = match (&proxy, &cluster) {
            (Some(proxy), _) => proxy.address(),
            (_, Some(cluster)) if broker == Broker::Tls => cluster.listener("SSL"),
            _ => kafka.brokers().to_owned(),
        };
        let (identity, registry) = (authority.issue("postern"), crate::serializer::registry().await);
        Self { broker, kafka, brokers, authority, identity, registry, _proxy: proxy, _cluster: cluster }
    }

    /// Postern at its defaults, but for the user's settings and this TOML.
    pub fn postern(&self, options: &Options, toml: &str) -> GatewayBuilder {
        let mut lines = options.settings.clone();
        if self.broker == Broker::Tls {
            lines.push(format!("kafka_auth.ca_file = {:?}", self.authority.certificate()));
        }
        lines.push(toml.to_owned());
        Gateway::builder().brokers(&self.brokers).config(lines.join("\n"))
    }

    /// Postern with what the row and the variant ask for, and with these tables.
    pub async fn start(&self, options: &Options, row: &Row, variant: Variant, tables: &str) -> Server<'static> {
        let mut lines = vec![variant.setting()];
        lines.extend(row.codec.map(|codec| format!("producer.compression = {codec:?}")));
        if row.listener_tls {
            let Identity { certificate, key } = &self.identity;
            lines.push(format!("listeners = {{ certificate_file = {certificate:?}, key_file = {key:?} }}"));
        }
        lines.extend(row.shape.serializer.map(|format| format.tables(&self.registry)));
        lines.push(tables.to_owned());
        let gateway = Box::new(self.postern(options, &lines.join("\n")).start().await);
        Server::Postern { gateway, tls: row.listener_tls.then(|| tls_client(&self.authority.certificate())) }
    }
}

fn delaying_proxy() -> Proxy {
    let proxy = Proxy::kafka(Kafka::shared().brokers());
    proxy.delay(FAR_ROUND_TRIP);
    proxy
}

pub async fn serve_delay() {
    let proxy = delaying_proxy();
    println!("{}", proxy.address());
    std::future::pending().await
}

/// Until it is interrupted or terminated, so that the brokers' files are deleted.
pub async fn serve_cluster() {
    use tokio::signal::unix::{SignalKind, signal};
    let cluster = Cluster::start(3).await;
    let mut terminated = signal(SignalKind::terminate()).unwrap();
    println!("{}", cluster.brokers());
    tokio::select! { _ = terminated.recv() => {}, _ = tokio::signal::ctrl_c() => {} }
}

async fn tls_broker(authority: &Authority) -> Cluster {
    let keystore = authority.issue("broker").bundle();
    let builder = Cluster::builder(1).listener("SSL", "SSL").property("ssl.keystore.type", "PEM");
    builder.property("ssl.keystore.location", keystore.display()).start().await
}
