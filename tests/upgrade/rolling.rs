//! Three gateways of 0.1.0 under load are replaced one by one. Each has its own application, as a sidecar does.

mod app;
mod checks;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::json;
use tokio::task::JoinSet;

use self::app::{Role, Site};
use crate::old_binary;
use crate::support::*;

const PARTITIONS: i32 = 6;

/// How many records each application of each group handles between two steps.
const RECORDS_PER_STEP: usize = 300;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_repeated_or_reordered_at_the_default_settings() {
    roll(|_| String::new()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_repeated_or_reordered_under_the_consumer_protocol() {
    roll(|_| "protocol = 'consumer'".into()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn nothing_is_lost_repeated_or_reordered_among_static_members() {
    roll(|pod| format!("instance_id = 'pod-{pod}'")).await;
}

async fn roll(consumer_settings: impl Fn(usize) -> String) {
    let site = Arc::new(Site::create(PARTITIONS).await);
    let (mut gateways, mut writers, mut apps) = (Vec::new(), JoinSet::new(), JoinSet::new());
    for pod in 0..3 {
        let config = format!("[consumer]\n{}\n{}", consumer_settings(pod), site.config());
        let gateway = Gateway::builder().binary(old_binary()).config(config).fixed_ports().start().await;
        writers.spawn(site.clone().write(pod, gateway.client()));
        apps.spawn(site.clone().read(pod, gateway.client()));
        for role in Role::ALL {
            apps.spawn(site.clone().consume(role, pod, gateway.client()));
        }
        gateways.push(gateway);
    }
    let step = async |what: &str| {
        all_work(&site).await;
        println!("{what}: {} records written", site.history.lock().written.len());
    };

    step("three old").await;
    let by_old = redrive(&site, &gateways[0]).await;
    step("redriven by an old one").await;
    gateways[0].restart_as(None).await;
    step("one new").await;
    let copied = redrive(&site, &gateways[0]).await;
    assert_eq!(copied["copied"], true, "old members would never deliver a redelivery");
    gateways[1].restart_as(None).await;
    step("two new").await;

    // The last old one is away for as long as the others take to store due times, and comes back as it was.
    assert!(gateways[2].terminate().await.success());
    eventually("due times in a commit", async || {
        let commits = site.orders.commits(site.group(Role::Audit)).await;
        commits.iter().flatten().any(|it| it.has(Section::Notes) || it.has(Section::Pointer))
    })
    .await;
    gateways[2].restart().await;
    step("the last old one is back").await;
    gateways[2].restart_as(None).await;
    step("three new").await;

    site.is_writing.store(false, Ordering::Relaxed);
    writers.join_all().await;
    site.is_mended.store(true, Ordering::Relaxed);
    site.orders.fully_committed(site.group(Role::Billing)).await;
    let redelivered = redrive(&site, &gateways[1]).await;
    assert!(redelivered.get("copied").is_none(), "{redelivered}");
    println!("redrives: {by_old}, {copied}, {redelivered}");
    let log = site.orders.read().await;
    for role in Role::ALL {
        site.orders.fully_committed(site.group(role)).await;
    }
    eventually("the last redrive and reads", async || checks::outstanding(&site.history.lock(), &log)).await;
    for gateway in &gateways {
        assert!(gateway.terminate().await.success());
    }
    if let Some(ended) = apps.try_join_next() {
        ended.unwrap();
    }
    checks::judge(&site, &log).await;
}

/// Waits until every application has handled more records, and some have become dead letters.
async fn all_work(site: &Site) {
    let letters = site.dead.end_offsets().await;
    let before = site.history.lock().handled_by;
    eventually("every application to get records", async || {
        let now = site.history.lock().handled_by;
        let mut counts = now.as_flattened().iter().zip(before.as_flattened());
        counts.all(|(now, before)| now - before >= RECORDS_PER_STEP).then_some(()).ok_or(now)
    })
    .await;
    eventually("a dead letter", async || site.dead.end_offsets().await != letters).await;
}

async fn redrive(site: &Site, gateway: &Gateway) -> serde_json::Value {
    let answer = gateway.post(&format!("/v1/groups/{}/redrive", site.group(Role::Billing)), json!({})).await.ok();
    assert!(answer["redriven"].as_u64() > Some(0), "{answer}");
    answer
}
