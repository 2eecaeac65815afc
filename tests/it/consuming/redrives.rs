//! A redrive is a redelivery: to its group alone, under the record's first place, and once.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use super::calls::*;
use super::dead_letters::{redrive, reject, with_dead_letters};
use super::letters::{letter, settled};
use super::scene::*;
use crate::support::*;

fn places(records: &[Value]) -> Vec<(i64, i64, i64)> {
    let place = |it: &Value| ["value", "partition", "offset"].map(|field| it[field].as_i64().unwrap()).into();
    let mut places: Vec<_> = records.iter().map(place).collect();
    places.sort_unstable();
    places
}

/// Until the checkpoints say nothing of redrives.
async fn reported(scene: &Scene) {
    eventually("bare commits", async || {
        let commits = scene.topic.commits(&scene.group.name).await;
        commits.iter().flatten().all(|commit| commit.metadata.starts_with('@')).then_some(()).ok_or(commits)
    })
    .await;
}

#[tokio::test]
async fn each_letter_comes_again_once_under_its_first_place_and_no_other_reader_sees_it() {
    on_both_apis(async |api| {
        let (scene, dead) = with_dead_letters(2, "").await;
        let mut scene = scene.over(api);
        scene.topic.produce(dealt(0..350, 2)).await;
        let first = scene.group.take(350).await;
        reject(&scene.group, &first).await;
        dead.read_at_least(350).await;

        assert_eq!(redrive(&scene.group).await, 350);
        let mut back = scene.group.consume(120).await;
        scene.gateway.restart().await;
        assert_eq!(redrive(&scene.group).await, 0);
        back.extend(scene.group.consume(229).await);
        back.push(scene.group.next().await);
        assert_eq!((places(&back), numbers(&back, "attempt")), (places(&first), vec![1; 350]));
        assert_eq!((scene.topic.end_offsets().await, scene.committed().await), (vec![175; 2], vec![175; 2]));

        // One that fails again makes the round once more, and gathers no headers on the way.
        reject(&scene.group, &back[349..]).await;
        assert!(dead.read_at_least(351).await.iter().all(|letter| letter.headers.len() == 6));
        assert_eq!(redrive(&scene.group).await, 1);
        assert_eq!(places(&scene.group.consume(1).await), places(&back[349..]));
        scene.group.call("leave", json!({})).await;
        scene.group.idles("caught_up").await;
        reported(&scene).await;
        scene.gateway.restart().await;
        scene.group.idles("caught_up").await;
    })
    .await;
}

#[tokio::test]
async fn it_waits_for_the_lease_of_its_key_goes_before_those_that_wait_and_passes_dedup_and_filters() {
    let settings = "dedup = { header = 'id', window = 10 }\nfilter.headers = { type = ['paid'] }";
    let (scene, dead) = settled(1, settings).await;
    let paid = |value: &str| Record::new("key-0", value).with_header("type", "paid").with_header("id", value);
    scene.topic.produce([paid("1"), paid("2")]).await;
    let leased = scene.group.next().await;
    dead.produce([letter(&scene, 0, "no").with_header("id", "1")]).await;
    assert_eq!(redrive(&scene.group).await, 1);
    eventually("it to be in hand", async || {
        scene.topic.commits(&scene.group.name).await[0].as_ref().unwrap().has(Section::Redrives)
    })
    .await;
    assert_eq!(scene.group.describe().await["backlog"], 3);
    assert_eq!(scene.group.poll(10, 500).await["idle"], "in_flight");
    scene.group.ack([&leased]).await;
    assert_eq!(sorted(values(&scene.group.consume(2).await)), [0, 2]);
}

#[tokio::test]
async fn a_redriven_record_keeps_its_attempts_through_a_seek_and_a_restart_and_can_be_skipped() {
    let (mut scene, dead) = settled(2, "").await;
    dead.produce([letter(&scene, 0, "no")]).await;
    assert_eq!(redrive(&scene.group).await, 1);
    scene.group.retry(&scene.group.next().await, Some(0)).await;
    scene.group.call("seek", json!({"to": "latest"})).await;
    let again = scene.group.next().await;
    assert_eq!((&again["offset"], &again["attempt"]), (&json!(0), &json!(2)));
    scene.group.retry(&again, Some(600_000)).await;
    scene.gateway.restart().await;
    scene.group.idles("backing_off").await;
    let stuck = scene.group.describe().await["stuck"][0].take();
    assert_eq!((&stuck["key"], &stuck["attempt"], &stuck["last_reason"]), (&json!("key-0"), &json!(3), &json!("boom")));
    scene.group.call("skip", json!({"topic": scene.topic, "partition": 0, "offset": 0})).await;
    assert_eq!(scene.group.call("dead-letters", json!({})).await["letters"][0]["attempts"], 2);
    scene.group.idles("caught_up").await;
}

#[tokio::test]
async fn calls_that_overlap_on_two_gateways_redrive_each_record_once_though_it_has_two_letters() {
    let (scene, dead) = settled(400, "commit = 'sync'").await;
    let (_second, other) = scene.another().await;
    let twin = letter(&scene, 7, "no").on_partition(1);
    dead.produce(Vec::from_iter((0..400).map(|it| letter(&scene, it, "no").on_partition(it as i32 % 2)))).await;
    let counts = tokio::join!(redrive(&scene.group), redrive(&other), redrive(&other));
    assert_eq!(<[Value; 3]>::from(counts).iter().map(|it| it.as_u64().unwrap()).sum::<u64>(), 400);
    let mut back = scene.group.consume(150).await;
    scene.group.call("leave", json!({})).await;
    back.extend(other.consume(250).await);
    assert_eq!(sorted(values(&back)), span(0..400));

    // The member hears of a redrive that another gateway has made.
    dead.produce([twin.clone(), twin]).await;
    assert_eq!(redrive(&scene.group).await, 2);
    assert_eq!(values(&other.consume(1).await), [7]);
    other.idles("caught_up").await;
}

#[tokio::test]
async fn a_redrive_whose_gateway_dies_before_it_stores_its_progress_is_not_made_again() {
    let dead = Kafka::shared().topic(1).await;
    let (scene, proxy) = Scene::proxied(1, &format!("dead_letter_topic = '{dead}'")).await;
    scene.topic.produce(dealt(0..3, 1)).await;
    scene.topic.commit(&scene.group.name, 0, 3, "").await;
    dead.produce(Vec::from_iter((0..3).map(|offset| letter(&scene, offset, "no")))).await;
    let committing = Arc::new(AtomicBool::new(false));
    let seen = committing.clone();
    proxy.on_request(move |request| {
        seen.fetch_or(request.api == ApiKey::OFFSET_COMMIT, Ordering::Relaxed);
        if request.api == ApiKey::OFFSET_COMMIT { Verdict::Drop } else { Verdict::Pass }
    });
    let path = format!("/v1/groups/{}/redrive", scene.group.name);
    let kill = async {
        eventually("the commit", async || committing.load(Ordering::Relaxed)).await;
        scene.gateway.kill();
    };
    assert!(tokio::join!(scene.gateway.try_post(&path, json!({"ids": ["0:0", "0:1"]})), kill).0.is_err());

    let (_second, other) = scene.another().await;
    assert_eq!(redrive(&other).await, 1);
    assert_eq!(sorted(values(&other.consume(3).await)), [0, 1, 2]);
    other.idles("caught_up").await;
    assert_eq!(other.call("dead-letters", json!({})).await["waiting"], 0);
}

#[tokio::test]
async fn when_the_state_topic_is_deleted_the_letters_that_were_not_delivered_wait_again() {
    let (scene, dead) = settled(5, "").await;
    let letters = |offsets: std::ops::Range<i64>| Vec::from_iter(offsets.map(|it| letter(&scene, it, "no")));
    dead.produce(letters(0..2)).await;
    assert_eq!(redrive(&scene.group).await, 2);
    scene.group.consume(2).await;
    let progress = format!("{}.redrive", scene.group.name);
    eventually("them to be stored as settled", async || {
        dead.commits(&progress).await[0].as_ref().is_some_and(|commit| commit.metadata.is_empty())
    })
    .await;
    scene.group.call("leave", json!({})).await;
    dead.produce(letters(2..5)).await;
    assert_eq!(redrive(&scene.group).await, 3);
    assert_eq!(scene.group.call("dead-letters", json!({})).await["waiting"], 0);

    Kafka::shared().adopt(&format!("__postern.{}", scene.group.name)).delete().await;
    assert_eq!(scene.group.call("dead-letters", json!({})).await["waiting"], 3);
    assert_eq!(redrive(&scene.group).await, 3);
    assert_eq!(sorted(values(&scene.group.consume(3).await)), [2, 3, 4]);
    scene.group.idles("caught_up").await;
}

#[tokio::test]
async fn a_letter_that_retention_removes_before_its_delivery_is_counted_and_holds_up_no_other() {
    let (scene, dead) = settled(3, "").await;
    dead.produce(Vec::from_iter((0..3).map(|offset| letter(&scene, offset, "no")))).await;
    assert_eq!(redrive(&scene.group).await, 3);
    dead.delete_records_before(0, 2).await;
    assert_eq!(values(&scene.group.consume(1).await), [2]);
    scene.group.metric_reaches("settled_records_total", &[("outcome", "deleted")], 2.0).await;
}

#[tokio::test]
async fn a_group_without_a_state_topic_gets_copies_that_name_their_origin_and_that_other_groups_skip() {
    let (scene, dead) = settled(2, "state_topic = false").await;
    let settings = format!("topics = ['{}']", scene.topic);
    let (_second, bystander) = member(Kafka::shared().brokers(), &unique("bystander"), &settings).await;
    dead.produce([letter(&scene, 0, "no"), letter(&scene, 1, "timeout")]).await;
    let answer = scene.group.call("redrive", json!({"reason_contains": "timeout"})).await;
    assert_eq!(answer, json!({"redriven": 1, "copied": true}));
    scene.gateway.logged("redriving by copies").await;
    reject(&scene.group, &scene.group.take(1).await).await;
    dead.read_at_least(3).await;
    assert_eq!(redrive(&scene.group).await, 2);
    assert_eq!(sorted(values(&scene.group.consume(2).await)), [0, 1]);

    let copies = scene.topic.read().await.split_off(2);
    assert_eq!(copies.len(), 3);
    for copy in &copies {
        let origin = ["topic", "partition", "offset"].map(|it| copy.header(&format!("postern-origin-{it}")).unwrap());
        assert_eq!((origin, copy.headers.len()), ([scene.topic.name(), "0", copy.text()], 5));
    }
    bystander.consume(2).await;
    bystander.idles("caught_up").await;
}

#[tokio::test]
async fn a_redriven_record_that_is_passed_on_with_its_headers_is_not_hidden_from_other_groups() {
    let ((scene, dead), downstream) = tokio::join!(settled(1, ""), Scene::new(1, ""));
    dead.produce([letter(&scene, 0, "no")]).await;
    assert_eq!(redrive(&scene.group).await, 1);
    let record = scene.group.next().await;
    assert_eq!(record["headers"][0]["key"], "postern-redrive-group");
    scene.gateway.post(&format!("/v1/topics/{}/records", downstream.topic), record).await.ok();
    assert_eq!(downstream.group.next().await["value"], 0);
}
