//! Checkpoints that outgrow their commit: written to the state topic, inherited from it, and lost with it.

mod old_members;
mod upkeep;

use serde_json::{Value, json};

use super::calls::*;
use super::scene::*;
use crate::support::*;

/// The due times of half as many do not fit in a commit.
pub const RECORDS: i64 = 3_000;

/// Retries the even values much later, each at another time. Returns the receipts of the odd ones.
pub async fn fail_half(group: &Group, count: i64) -> Vec<Value> {
    let (mut random, mut good) = (fastrand::Rng::with_seed(1), Vec::new());
    for taken in group.take(count as usize).await.chunks(1_000) {
        let (bad, rest): (Vec<_>, Vec<_>) = taken.iter().partition(|it| it["value"].as_i64().unwrap() % 2 == 0);
        let retry = |it: &&Value| json!({"receipt": it["receipt"], "delay_ms": random.u32(600_000..3_600_000)});
        group.settle(json!({"retry": bad.iter().map(retry).collect::<Vec<_>>()})).await;
        good.extend(receipts(rest).into_iter().cloned());
    }
    good
}

/// Waits for a `trouble` that has all of these in it.
pub async fn troubled(group: &Group, parts: &[&str]) {
    eventually(&format!("trouble about {parts:?}"), async || {
        let trouble = group.describe().await["trouble"].take();
        if parts.iter().all(|it| trouble.as_str().is_some_and(|text| text.contains(it))) {
            Ok(())
        } else {
            Err(trouble)
        }
    })
    .await
}

/// Waits until that partition's commit has this section, and returns it.
async fn stored_with(scene: &Scene, partition: i64, section: Section) -> Commit {
    eventually(&format!("a commit with {section:?}"), async || {
        let commit = scene.topic.commits(&scene.group.name).await.remove(partition as usize);
        commit.clone().filter(|it| it.has(section)).ok_or(commit)
    })
    .await
}

fn state_topic(scene: &Scene) -> Topic {
    Kafka::shared().adopt(&format!("__postern.{}", scene.group.name))
}

/// One partition whose odd values are acked, and whose even ones wait.
async fn spilled() -> (Scene, Topic) {
    let scene = Scene::new(1, "").await;
    scene.topic.produce(dealt(0..RECORDS, 1)).await;
    scene.group.settle(json!({"ack": fail_half(&scene.group, RECORDS).await})).await;
    stored_with(&scene, 0, Section::Pointer).await;
    let state = state_topic(&scene);
    (scene, state)
}

/// Any record that came again, or early, would come before this one.
async fn gets_only_a_new_record(scene: &Scene, group: &Group) {
    scene.topic.produce(dealt(RECORDS..RECORDS + 1, 1)).await;
    assert_eq!(values(records(&group.batch(100).await)), [RECORDS]);
}

#[tokio::test]
async fn the_next_owner_inherits_acks_and_due_times_from_the_state_topic() {
    let (scene, state) = spilled().await;
    assert_eq!((state.partitions().await, scene.committed().await), (1, vec![0]));
    assert_eq!(scene.group.describe().await["trouble"], Value::Null);
    scene.group.call("leave", json!({})).await;
    let (_next, group) = scene.another().await;
    gets_only_a_new_record(&scene, &group).await;
    assert_eq!(group.metric("offset_resets_total", &[]).await, 0.0);
}

#[tokio::test]
async fn commits_add_only_their_changes_to_the_state_topic_and_the_next_owner_has_them_all() {
    let scene = Scene::new(1, "commit = 'sync'").await;
    scene.topic.produce(dealt(0..RECORDS, 1)).await;
    let mut ack = fail_half(&scene.group, RECORDS).await;
    let singly = ack.split_off(ack.len() - 20);
    scene.group.settle(json!({"ack": ack})).await;
    stored_with(&scene, 0, Section::Pointer).await;
    let state = state_topic(&scene);
    let before = state.read().await.len();
    for receipt in singly {
        scene.group.settle(json!({"ack": [receipt]})).await;
    }
    let mut lengths = Vec::from_iter(state.read().await[before..].iter().flat_map(|it| Some(it.value.as_ref()?.len())));
    lengths.sort_unstable();
    // A whole snapshot has more than ten bytes for each of 1,500 records.
    assert!(lengths.len() >= 20 && lengths[lengths.len() / 2] < 500, "{lengths:?}");
    scene.group.call("leave", json!({})).await;
    gets_only_a_new_record(&scene, &scene.group).await;
}

#[tokio::test]
async fn a_state_topic_that_is_deleted_under_a_running_member_is_made_and_filled_again() {
    let (scene, state) = spilled().await;
    // Once it has been handed over and back, only the deletion is a reason to commit.
    scene.group.call("leave", json!({})).await;
    scene.group.join().await;
    scene.group.holds(1).await;
    let creations = || scene.gateway.log().matches("created a topic").count();
    let before = creations();
    // This asks for the deletion, and does not wait to see the topic missing: it may be back too soon for that.
    drop(state_topic(&scene));
    eventually("a new topic", async || creations() > before).await;
    eventually("a new snapshot", async || {
        Kafka::shared().has_topic(&state).await && state.read().await.iter().any(|it| it.value.is_some())
    })
    .await;
    scene.group.call("leave", json!({})).await;
    gets_only_a_new_record(&scene, &scene.group).await;
}

#[tokio::test]
async fn without_its_snapshot_a_partition_starts_at_its_commit_hastens_no_retry_and_says_so() {
    let run = async |recreated: bool| {
        let (scene, state) = spilled().await;
        scene.group.call("leave", json!({})).await;
        state.delete().await;
        let compacted = [("cleanup.policy", "compact")];
        let _empty = if recreated { Some(Kafka::shared().topic_named(&state, 1, &compacted).await) } else { None };
        // The last record is the only one above every retry.
        assert_eq!(values(&scene.group.consume(1).await), [RECORDS - 1]);
        gets_only_a_new_record(&scene, &scene.group).await;
        scene.group.call("seek", json!({"offsets": [{"topic": scene.topic, "partition": 0, "offset": 0}]})).await;
        assert!(sorted(values(&scene.group.consume(RECORDS as usize + 1).await)) == span(0..RECORDS + 1));
        assert_eq!(scene.group.metric("offset_resets_total", &[("reason", "snapshot_gone")]).await, 1.0);
        assert!(scene.gateway.logged("snapshot_gone").await.contains(state.name()));
    };
    tokio::join!(run(false), run(true));
}

#[tokio::test]
async fn a_partition_with_transactions_stops_without_its_snapshot_until_it_is_sought() {
    let (scene, results) = tokio::join!(Scene::new(1, ""), Kafka::shared().topic(1));
    scene.topic.produce(dealt(0..RECORDS, 1)).await;
    let ack = fail_half(&scene.group, RECORDS).await;
    let writes = json!([{"topic": results, "records": [{"value": 1}]}]);
    scene.gateway.post("/v1/transactions", json!({"writes": writes, "group": scene.group.name, "ack": ack})).await.ok();
    stored_with(&scene, 0, Section::Pointer).await;
    scene.group.call("leave", json!({})).await;
    let state = state_topic(&scene);
    state.recreate(1).await;

    let (_next, group) = scene.another().await;
    group.join().await;
    troubled(&group, &["has stopped", &state, "seek"]).await;
    group.idles("unavailable").await;
    assert_eq!(numbers(list(&group.describe().await["stuck"]), "offset"), [0]);
    group.call("seek", json!({"offsets": [{"topic": scene.topic, "partition": 0, "offset": RECORDS}]})).await;
    gets_only_a_new_record(&scene, &group).await;
    eventually("the trouble to end", async || group.describe().await["trouble"].is_null()).await;
}

#[tokio::test]
async fn a_snapshot_that_cannot_be_read_yet_is_waited_for() {
    let (scene, state) = spilled().await;
    // No reader gets past an open transaction, so the log seems to end before the last snapshot.
    let obstacle = state.begin().await;
    obstacle.produce(&state, [Record::new("foreign", "")]).await;
    scene.group.call("leave", json!({})).await;
    scene.group.join().await;
    troubled(&scene.group, &["waits for its snapshot", &state]).await;
    scene.group.idles("unavailable").await;
    obstacle.abort().await;
    gets_only_a_new_record(&scene, &scene.group).await;
}

#[tokio::test]
async fn a_group_that_may_have_no_state_topic_works_within_its_commit_and_says_so() {
    let scene = Scene::new(1, "state_topic = false").await;
    let state = state_topic(&scene);
    scene.topic.produce(dealt(0..RECORDS, 1)).await;
    scene.group.settle(json!({"ack": fail_half(&scene.group, RECORDS).await})).await;
    troubled(&scene.group, &[&state, "state_topic is false", "Create, Read and Write"]).await;
    scene.group.call("leave", json!({})).await;
    assert!(!Kafka::shared().has_topic(&state).await);

    scene.group.join().await;
    eventually("every ack to be inherited", async || {
        let group = scene.group.describe().await;
        if group["backlog"] == RECORDS / 2 { Ok(()) } else { Err(group["partitions"].clone()) }
    })
    .await;
}
