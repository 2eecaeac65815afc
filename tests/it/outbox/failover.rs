//! Gateways that die or freeze in the middle of a batch, and servers that go away.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::future::join_all;

use super::*;

const NOT_COORDINATOR: i16 = 16;
const KEYS: usize = 10;
const BURST: usize = 200;

/// Rows for two topics, numbered in the order that each key must keep.
struct Feed {
    topics: [Topic; 2],
    inserted: usize,
}

impl Feed {
    /// The transaction with the lower ids commits last. Each has keys of its own.
    async fn burst(&mut self, scene: &Scene) {
        let (slow, [even, odd]) = (scene.server.connect().await, &self.topics);
        let rows = |keys: &str| {
            format!(
                "INSERT INTO postern_outbox (topic, key, value)
                SELECT (ARRAY['{even}', '{odd}'])[n % 2 + 1], convert_to('{keys}' || n % {KEYS}, 'UTF8'),
                    convert_to(n::text, 'UTF8')
                FROM generate_series({0}, {0} + {BURST} - 1) AS n;",
                self.inserted
            )
        };
        slow.batch_execute(&format!("BEGIN; {}", rows("slow"))).await.unwrap();
        scene.run(&rows("quick")).await;
        slow.batch_execute("COMMIT").await.unwrap();
        self.inserted += BURST;
    }

    async fn assert_each_once_in_order(&self) {
        let mut found = BTreeMap::<String, Vec<usize>>::new();
        for topic in &self.topics {
            for record in topic.read_at_least(self.inserted).await {
                found.entry(record.key_text().into()).or_default().push(record.text().parse().unwrap());
            }
        }
        let of_key =
            |key| ["slow", "quick"].map(|it| (format!("{it}{key}"), (key..self.inserted).step_by(KEYS).collect()));
        assert_eq!(found, (0..KEYS).flat_map(of_key).collect());
    }
}

/// Where a gateway is held up, with its batch claimed.
#[derive(Clone, Copy)]
enum Moment {
    BeforeWriting,
    BeforeCommitting,
    AfterCommitting,
}

/// Returns the relaying gateway, once a batch has come to that moment. It stays there until the proxy is healed.
async fn hold_up<'a>(moment: Moment, scene: &Scene, feed: &mut Feed, gateways: &'a [Gateway]) -> &'a Gateway {
    let reached = Arc::new(AtomicBool::new(false));
    let cut = |api| {
        let reached = reached.clone();
        move |frame: &mut Frame| {
            reached.fetch_or(frame.api == api, SeqCst);
            if frame.api == api { Verdict::Cut } else { Verdict::Pass }
        }
    };
    match moment {
        Moment::BeforeWriting => scene.proxy.on_request(cut(ApiKey::TXN_OFFSET_COMMIT)),
        Moment::BeforeCommitting => scene.proxy.on_request(cut(ApiKey::END_TXN)),
        Moment::AfterCommitting => scene.proxy.on_reply(cut(ApiKey::END_TXN)),
    }
    feed.burst(scene).await;
    eventually("a batch to get that far", async || reached.load(SeqCst)).await;
    scene.claimed().await;
    eventually("a living gateway to have the lease", async || {
        let name = scene.texts("SELECT gateway FROM postern_outbox_relay").await.remove(0);
        let mut living = gateways.iter().filter(|gateway| gateway.process().exit_status().is_none());
        living.find(|gateway| name.ends_with(&format!("/{}", gateway.addresses().http)))
    })
    .await
}

async fn begin(gateways: usize) -> (Scene, Feed, Vec<Gateway>) {
    let (scene, kafka) = (Scene::new().await, Kafka::shared());
    let mut feed = Feed { topics: tokio::join!(kafka.topic(3), kafka.topic(3)).into(), inserted: 0 };
    let gateways = join_all((0..gateways).map(|_| scene.gateway())).await;
    feed.burst(&scene).await;
    scene.emptied().await;
    (scene, feed, gateways)
}

#[tokio::test]
async fn each_row_arrives_once_and_in_order_through_frozen_gateways_that_wake_and_through_kill_9() {
    let (scene, mut feed, gateways) = begin(3).await;
    for moment in [Moment::BeforeWriting, Moment::BeforeCommitting, Moment::AfterCommitting] {
        let frozen = hold_up(moment, &scene, &mut feed, &gateways).await;
        frozen.freeze();
        scene.proxy.heal();
        scene.end_lease().await;
        scene.emptied().await;
        frozen.thaw();
        feed.burst(&scene).await;
        eventually("the woken gateway to try its batch, and stand back", async || {
            let relaying = join_all(gateways.iter().map(|it| it.metric("postern_outbox_relaying", &[]))).await;
            let batches = frozen.metric("postern_memory_used_bytes", &[("share", "outbox")]).await;
            relaying.iter().sum::<f64>() == 1.0 && batches == 0.0
        })
        .await;
        scene.emptied().await;
    }

    hold_up(Moment::BeforeCommitting, &scene, &mut feed, &gateways).await.kill();
    scene.proxy.heal();
    scene.end_lease().await;
    scene.emptied().await;
    // This one's lease runs out by itself.
    hold_up(Moment::AfterCommitting, &scene, &mut feed, &gateways).await.kill();
    scene.proxy.heal();
    feed.burst(&scene).await;
    scene.emptied().await;
    feed.assert_each_once_in_order().await;
}

#[tokio::test]
async fn each_row_arrives_once_and_in_order_when_postgres_restarts_or_kafkas_coordinator_moves() {
    let (mut scene, mut feed, gateways) = begin(2).await;
    hold_up(Moment::AfterCommitting, &scene, &mut feed, &gateways).await;
    scene.server.stop().await;
    scene.proxy.heal();
    scene.server.restart().await;
    scene.database = scene.server.connect().await;
    scene.emptied().await;

    // Kafka does the work of every other request that it says has come to the wrong broker, or whose answer is lost.
    let mut random = fastrand::Rng::with_seed(1);
    scene.proxy.on_reply(move |reply| match reply.api {
        ApiKey::END_TXN | ApiKey::INIT_PRODUCER_ID if random.bool() => {
            reply.set_error(NOT_COORDINATOR);
            Verdict::Pass
        }
        ApiKey::PRODUCE | ApiKey::TXN_OFFSET_COMMIT | ApiKey::OFFSET_FETCH if random.u8(..4) == 0 => Verdict::Cut,
        _ => Verdict::Pass,
    });
    for _ in 0..4 {
        feed.burst(&scene).await;
        scene.emptied().await;
    }
    feed.assert_each_once_in_order().await;
}
