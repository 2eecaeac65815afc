//! Groups with a member that reads only format 1. A plain consumer is one, as 0.1.0 is.

use super::*;

const SILENT: (&str, &str) = ("enable.auto.commit", "false");

#[tokio::test]
async fn no_snapshot_is_written_while_an_old_member_is_in_the_group() {
    let scene = Scene::new(2, "[kafka]\n'client.id' = 'billing'").await;
    let state = state_topic(&scene);
    let old = Member::join(&scene.topic, &scene.group.name, &[SILENT]);
    eventually("the old member to join", async || old.partitions().len() == 2).await;
    scene.group.join().await;
    let own = scene.group.holds(1).await[0];
    scene.topic.produce(dealt(0..RECORDS, 1).map(move |it| it.on_partition(own as i32))).await;
    scene.group.settle(json!({"ack": fail_half(&scene.group, RECORDS).await})).await;
    troubled(&scene.group, &["\"witness\"", "older Postern"]).await;
    eventually("the acks", async || {
        scene.topic.commits(&scene.group.name).await[own as usize].as_ref().is_some_and(Commit::has_acks)
    })
    .await;
    assert!(!Kafka::shared().has_topic(&state).await);

    old.leave().await;
    assert!(stored_with(&scene, own, Section::Pointer).await.has_acks());
}

#[tokio::test]
async fn an_old_member_that_joins_is_handed_its_partition_in_format_1() {
    let run = async |settings: &str, protocol: &str| {
        let scene = Scene::new(2, settings).await;
        scene.topic.produce(dealt(0..4, 2)).await;
        for record in scene.group.take(4).await {
            match record["offset"].as_i64() {
                Some(0) => scene.group.retry(&record, Some(600_000)).await,
                _ => scene.group.ack([&record]).await,
            }
        }
        tokio::join!(stored_with(&scene, 0, Section::Notes), stored_with(&scene, 1, Section::Notes));

        let old = Member::join(&scene.topic, &scene.group.name, &[SILENT, ("group.protocol", protocol)]);
        let taken = eventually("the old member to join", async || old.partitions().pop()).await;
        let commit = scene.topic.commits(&scene.group.name).await.remove(taken as usize).unwrap();
        assert!(commit.offset == 0 && commit.has_acks(), "{protocol}: {commit:?}");
    };
    tokio::join!(run("", "classic"), run(KIP_848, "consumer"));
}

#[tokio::test]
async fn an_old_member_that_joins_while_the_last_new_one_drains_is_left_format_1() {
    let run = async |settings: &str, protocol: &str| {
        let scene = Scene::new(1, settings).await;
        scene.topic.produce(dealt(0..3, 1)).await;
        let taken = scene.group.take(3).await;
        scene.group.retry(&taken[0], Some(600_000)).await;
        scene.group.ack([&taken[1]]).await;
        stored_with(&scene, 0, Section::Notes).await;
        let join_meanwhile = async {
            eventually("the drain", async || scene.group.describe().await["state"] == "leaving").await;
            let old = Member::join(&scene.topic, &scene.group.name, &[SILENT, ("group.protocol", protocol)]);
            troubled(&scene.group, &["older Postern"]).await;
            scene.group.ack([&taken[2]]).await;
            old
        };
        let _old = tokio::join!(scene.group.call("leave", json!({})), join_meanwhile);
        let commit = scene.topic.commits(&scene.group.name).await.remove(0).unwrap();
        assert!(commit.has_acks(), "{protocol}: {commit:?}");
    };
    tokio::join!(run("", "classic"), run(KIP_848, "consumer"));
}

#[tokio::test]
async fn a_static_member_that_is_upgraded_in_place_does_not_pass_for_its_predecessor() {
    let scene = Scene::new(1, "instance_id = 'billing-0'").await;
    let properties = [SILENT, ("group.instance.id", "billing-0"), ("session.timeout.ms", "300000")];
    let old = Member::join(&scene.topic, &scene.group.name, &properties);
    eventually("the old member to join", async || old.partitions() == [0]).await;
    old.leave().await;
    scene.topic.produce(dealt(0..RECORDS, 1)).await;
    let _state = state_topic(&scene);
    fail_half(&scene.group, RECORDS).await;
    stored_with(&scene, 0, Section::Pointer).await;
}
