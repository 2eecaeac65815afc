//! The gateways, each with its callers and its own network, and what can befall them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};

use super::requests::{NEVER, Requests};
use super::{PodFault, hold, length};
use crate::callers::{Bursts, Callers, Held, ORDERS, SCHEMA, SCRATCH, Seat, serve_pushes};
use crate::events;
use crate::history::{Group, History, Time, now};
use crate::mode::mode;
use crate::support::{ApiKey, Frame, Gateway, Postgres, Proxy, Verdict, eventually};

pub const GATEWAYS: usize = 3;

/// What the callers of all pods have in common.
#[derive(Default)]
pub struct Shared {
    /// A history for each topic that they write.
    pub orders: Arc<Mutex<History>>,
    pub scratch: Arc<Mutex<History>>,
    pub events: events::Shared,
    pub bursts: Bursts,
}

pub struct Pod {
    callers: Callers,
    pub gateway: Gateway,
    pub to_kafka: Arc<Proxy>,
    pub orders: Seat,
    scratch: Seat,
    pub peak_rss_bytes: u64,
    /// When each of its processes was stopped or killed.
    pub ends: Vec<Time>,
}

pub struct Pods {
    pub all: Vec<Pod>,
    pub postgres: Postgres,
    pub requests: Requests,
    random: Rng,
}

impl Pods {
    pub async fn start(brokers: &str, shared: &Shared, random: Rng) -> Self {
        let postgres = Postgres::start().await;
        postgres.connect().await.batch_execute(&format!("{SCHEMA}; {}", crate::outbox::schema())).await.unwrap();
        let url = postgres.url();
        let all = join_all((0..GATEWAYS).map(|number| Pod::start(number, brokers, &url, shared))).await;
        Self { all, postgres, requests: Requests::default(), random }
    }

    /// Returns once the fault is over.
    pub async fn strike(&mut self, fault: PodFault) {
        if let PodFault::OneKindAnsweredSlowly | PodFault::OneKindNeverAnswered = fault {
            return self.hold_requests(fault == PodFault::OneKindNeverAnswered).await;
        }
        let random = &mut self.random;
        let pod = &mut self.all[random.usize(..GATEWAYS)];
        // Receipts that outlive their lease, assignment or process, and are then acked.
        let hoard = match fault {
            PodFault::GatewayStopped | PodFault::PostgresRestarted => None,
            _ => Held::receive(&pod.orders, Group::Rest).await,
        };
        match fault {
            PodFault::ConnectionsCut => pod.cut_calls_in_flight(random).await,
            PodFault::ConnectionsDelayed => {
                pod.to_kafka.delay(Duration::from_millis(random.u64(200..2500)));
                hold(random, 4..9).await;
            }
            PodFault::ConnectionsBlackHoled => {
                pod.to_kafka.black_hole();
                hold(random, 4..13).await;
                if random.bool() {
                    pod.to_kafka.cut();
                }
            }
            PodFault::GatewayStopped => {
                pod.drain().await;
                pod.restart().await;
            }
            PodFault::GatewayKilled => {
                pod.measure();
                pod.ends.push(now());
                pod.gateway.kill();
                hold(random, 0..3).await;
                pod.restart().await;
            }
            PodFault::GatewayFrozen => {
                pod.gateway.freeze();
                hold(random, 4..13).await;
                pod.gateway.thaw();
            }
            PodFault::CallersVanished => {
                pod.send_half_a_request().await;
                pod.callers.vanish().await;
                pod.callers = Callers::start(&pod.orders, &pod.scratch, &self.postgres.url());
                hold(random, 5..7).await;
            }
            PodFault::PostgresRestarted => {
                self.postgres.stop().await;
                hold(random, 1..5).await;
                self.postgres.restart().await;
            }
            PodFault::OneKindAnsweredSlowly | PodFault::OneKindNeverAnswered => unreachable!("they strike every pod"),
        }
        pod.to_kafka.heal();
        if let Some(held) = hoard {
            held.ack(Vec::new()).await;
        }
    }

    /// Of another kind on each pod, since there are many kinds.
    async fn hold_requests(&mut self, for_ever: bool) {
        for pod in &self.all {
            let time = if for_ever { NEVER } else { length(&mut self.random, 2..9) };
            self.requests.hold_next(&pod.to_kafka, time, &mut self.random);
        }
        hold(&mut self.random, 7..13).await;
        for pod in &self.all {
            pod.to_kafka.heal();
        }
    }

    pub async fn stop_writing(&mut self) {
        join_all(self.all.iter_mut().map(|pod| pod.callers.stop_writing())).await;
    }

    pub async fn stop(&mut self) {
        for pod in &mut self.all {
            pod.drain().await;
        }
    }

    pub async fn dismiss_callers(&mut self) {
        for pod in &mut self.all {
            pod.callers.vanish().await;
        }
    }
}

impl Pod {
    async fn start(number: usize, brokers: &str, database: &str, shared: &Shared) -> Self {
        let (to_kafka, app) = (Proxy::kafka(brokers), TcpListener::bind("127.0.0.1:0").await.unwrap());
        let config = mode().config(number, &app.local_addr().unwrap().to_string(), database);
        let gateway = Gateway::builder().config(config).brokers(to_kafka.address()).fixed_ports().start().await;
        let orders = Seat {
            gateway: number,
            client: gateway.client(),
            life: Arc::default(),
            topic: ORDERS,
            history: shared.orders.clone(),
            events: shared.events.clone(),
            bursts: shared.bursts.clone(),
        };
        let (history, bursts) = (shared.scratch.clone(), Bursts::default());
        let scratch = Seat { topic: SCRATCH, history, bursts, ..orders.clone() };
        serve_pushes(orders.clone(), app);
        Self {
            callers: Callers::start(&orders, &scratch, database),
            gateway,
            to_kafka: to_kafka.into(),
            orders,
            scratch,
            peak_rss_bytes: 0,
            ends: Vec::new(),
        }
    }

    /// Also fails the run if the process has ended by itself.
    pub fn measure(&mut self) {
        self.gateway.process().assert_running();
        self.peak_rss_bytes = self.peak_rss_bytes.max(self.gateway.usage().peak_rss_bytes);
    }

    async fn drain(&mut self) {
        self.measure();
        let (began, logged) = (now(), self.gateway.process().stderr().len());
        self.ends.push(began);
        let status = self.gateway.terminate().await;
        // Promise 5 does not cover a drain that cannot reach Kafka, and such a drain says so.
        let log = self.gateway.process().stderr().split_off(logged);
        let unfinished = ["ran out of shutdown_timeout", "last commit failed"].iter().any(|said| log.contains(said));
        assert_eq!(status.code(), Some(unfinished.into()), "a gateway stopped with {status}");
        if !log.contains(r#""level":"WARN""#) {
            self.orders.history.lock().drains.push((self.orders.gateway, began..now()));
        }
    }

    async fn restart(&mut self) {
        self.orders.life.fetch_add(1, Ordering::SeqCst);
        self.gateway.restart().await;
    }

    /// Every connection is cut, and then some of those with a write or a commit on its way, in either direction.
    async fn cut_calls_in_flight(&self, random: &mut Rng) {
        const AT_STAKE: [ApiKey; 4] =
            [ApiKey::PRODUCE, ApiKey::OFFSET_COMMIT, ApiKey::TXN_OFFSET_COMMIT, ApiKey::END_TXN];
        let cuts = Arc::new(AtomicUsize::new(0));
        let mut rule = || {
            let (cuts, mut random) = (cuts.clone(), random.fork());
            move |frame: &mut Frame| {
                let cut = AT_STAKE.contains(&frame.api) && random.u8(..5) == 0;
                cuts.fetch_add(cut.into(), Ordering::Relaxed);
                if cut { Verdict::Cut } else { Verdict::Pass }
            }
        };
        self.to_kafka.cut();
        self.to_kafka.on_request(rule());
        self.to_kafka.on_reply(rule());
        hold(random, 3..7).await;
        eventually("calls to be cut", async || cuts.load(Ordering::Relaxed) >= 3).await;
    }

    /// The body stops short of its length, though what has come is a whole record. It has no id, so a gateway that wrote
    /// it would fail the run.
    async fn send_half_a_request(&self) {
        let mut socket = TcpStream::connect(self.gateway.addresses().http).await.unwrap();
        let head =
            format!("POST /v1/topics/{ORDERS}/records HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n");
        socket.write_all((head + r#"{"value":1}"#).as_bytes()).await.unwrap();
    }
}
