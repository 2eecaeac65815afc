//! Operating a whole group from a gateway that is no member, and has never heard of it.

mod command_log;

use serde_json::{Value, json};

use super::calls::*;
use super::scene::*;
use crate::support::*;

fn whole() -> Value {
    json!({"scope": "group"})
}

/// Two members with a partition each, by its number, and the outsider.
struct Team {
    scene: Scene,
    second: Gateway,
    owners: [Group; 2],
    outsider: Group,
    _outside: Gateway,
}

async fn outsider(group: &Group) -> (Gateway, Group) {
    let gateway = Gateway::start("").await;
    let group = Group { client: gateway.client(), ..group.clone() };
    (gateway, group)
}

impl Team {
    async fn new(api: Api, settings: &str) -> Self {
        let scene = Scene::new(2, settings).await.over(api);
        let ((second, other), (_outside, outsider)) = tokio::join!(scene.another(), outsider(&scene.group));
        tokio::join!(scene.group.join(), other.join());
        let (first, _) = tokio::join!(scene.group.holds(1), other.holds(1));
        let mut owners = [scene.group.clone(), other];
        owners.rotate_left(first[0] as usize);
        Self { scene, second, owners, outsider, _outside }
    }

    fn place(&self, partition: i64, offset: i64) -> Value {
        json!({"topic": self.scene.topic, "partition": partition, "offset": offset})
    }
}

/// A description in which every member has had its say, however slow the machine.
async fn described(group: &Group) -> Value {
    until("every member to report", || async {
        let described = group.call("describe", whole()).await;
        if list(&described["members"]).iter().all(|it| it["state"] != "silent") {
            Ok(described)
        } else {
            Err(described)
        }
    })
    .await
}

#[tokio::test]
async fn a_description_has_every_partitions_owner_backlog_and_stuck_records() {
    on_both_apis(async |api| {
        let Team { scene, owners, outsider, second: _second, _outside } = Team::new(api, "commit = 'sync'").await;
        scene.topic.produce(dealt(0..5, 2)).await;
        owners[0].consume(1).await;
        owners[1].retry(&owners[1].next().await, Some(600_000)).await;

        let group = described(&outsider).await;
        let (partitions, stuck) = (list(&group["partitions"]), &group["stuck"][0]);
        assert_eq!(
            (&group["scope"], &group["state"], &group["backlog"]),
            (&json!("group"), &json!("active"), &json!(4))
        );
        assert_eq!(["committed", "end", "backlog"].map(|it| numbers(partitions, it)), [[1, 0], [3, 2], [2, 2]]);
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap();
        for (partition, owner) in partitions.iter().zip(&owners) {
            assert_eq!(partition["owner"], format!("{}/{}", host.trim(), owner.client.addresses().http));
        }
        assert_eq!(
            (&stuck["partition"], &stuck["key"], &stuck["last_reason"]),
            (&json!(1), &json!("key-1"), &json!("boom"))
        );

        tokio::join!(owners[0].call("leave", json!({})), owners[1].call("leave", json!({})));
        let group = outsider.call("describe", whole()).await;
        assert_eq!((&group["state"], &group["backlog"]), (&json!("inactive"), &json!(4)));
        assert_eq!(group["partitions"][0]["state"], "unassigned");

        // Looking leaves the outsider without the group, or its alerts would take that for an abandoned one.
        assert_eq!(outsider.try_call("describe", json!({})).await, Err("UNKNOWN_GROUP".into()));
        assert!(!outsider.client.metrics().await.0.contains(&outsider.name));
        let mistyped = Group { name: unique("mistyped"), ..outsider };
        for call in ["describe", "pause"] {
            assert_eq!(mistyped.try_call(call, whole()).await, Err("UNKNOWN_GROUP".into()));
            assert_eq!(mistyped.try_call(call, json!({"scope": "all"})).await, Err("INVALID_REQUEST".into()));
        }
        assert!(!Kafka::shared().has_topic(&format!("__postern.{}", mistyped.name)).await);
    })
    .await;
}

#[tokio::test]
async fn a_pause_of_the_group_holds_on_every_member_and_on_later_ones_until_it_is_resumed() {
    on_both_apis(async |api| {
        let Team { mut scene, second, owners, outsider, _outside } = Team::new(api, "").await;
        let paused = outsider.call("pause", whole()).await;
        assert_eq!(
            (&paused["scope"], numbers(list(&paused["partitions"]), "partition")),
            (&json!("group"), vec![0, 1])
        );
        scene.topic.produce(dealt(0..2, 2)).await;
        for owner in &owners {
            assert_eq!(owner.poll(10, 0).await["idle"], "paused");
            owner.metric_reaches("paused", &[("scope", "group")], 1.0).await;
        }
        assert_eq!(scene.group.call("resume", json!({})).await["group_paused"], true);

        second.terminate().await;
        scene.gateway.terminate().await;
        let group = outsider.call("describe", whole()).await;
        assert!(
            group["state"] == "paused" && text(&group["group_pause"]["by"]).starts_with("anonymous on "),
            "{group}"
        );
        scene.gateway.restart().await;
        let (first, ()) = tokio::join!(scene.group.poll(10, 300_000), async {
            eventually("both records to be there to deliver", async || scene.group.describe().await["backlog"] == 2)
                .await;
            assert_eq!(scene.group.metric("delivered_records_total", &[]).await, 0.0);
            outsider.call("resume", whole()).await;
        });
        assert!(!records(&first).is_empty());
        scene.group.metric_reaches("paused", &[], 0.0).await;
    })
    .await;
}

#[tokio::test]
async fn a_seek_moves_every_owner_and_answers_once_that_is_committed() {
    on_both_apis(async |api| {
        let team = Team::new(api, NO_TIMED_COMMIT).await;
        let (scene, hours_ago) = (&team.scene, |it: usize| now_ms() - 3_600_000 * [3, 2, 0, 0][it / 2]);
        scene
            .topic
            .produce(dealt(0..8, 2).enumerate().map(|(index, it)| it.at_time(hours_ago(index))).collect::<Vec<_>>())
            .await;
        let mut held = [team.owners[0].take(4).await, team.owners[1].take(4).await];
        for (seek, offsets) in [
            (json!({"to": "-1h"}), [2, 2]),
            (json!({"offsets": [team.place(0, 1), team.place(1, 3)], "scope": "group"}), [1, 3]),
        ] {
            let moved = team.outsider.call("seek", seek).await;
            assert_eq!(
                (numbers(list(&moved["partitions"]), "offset"), &moved["scope"]),
                (offsets.into(), &json!("group"))
            );
            assert_eq!(scene.committed().await, offsets);
            for ((owner, held), offset) in team.owners.iter().zip(&mut held).zip(offsets) {
                assert_eq!(owner.stale_acks(&held[..1]).await, ["REVOKED"]);
                *held = owner.take(1).await;
                assert_eq!(held[0]["offset"], offset);
            }
        }
        assert!(team.second.logged("applying a group command").await.contains("anonymous on "));
        eventually("the marks to go", async || {
            scene.topic.commits(&scene.group.name).await.iter().flatten().all(|it| !it.has(Section::Marks))
        })
        .await;
        for (seek, reason) in [
            (json!({"offsets": [team.place(0, 9)], "scope": "group"}), "INVALID_REQUEST"),
            (json!({"offsets": [team.place(2, 0)], "scope": "group"}), "UNKNOWN_PARTITION"),
            (json!({"to": "latest", "scope": "gateway"}), "INVALID_REQUEST"),
            (json!({"to": "-1 fortnight"}), "INVALID_REQUEST"),
            (json!({"to": "latest", "topics": ["other"]}), "TOPICS_CONFLICT"),
        ] {
            assert_eq!(team.outsider.try_call("seek", seek).await, Err(reason.into()));
        }
    })
    .await;
}

#[tokio::test]
async fn a_skip_reaches_the_records_owner_which_knows_the_dead_letter_topic() {
    on_both_apis(async |api| {
        let dead = Kafka::shared().topic(1).await;
        let team = Team::new(api, &format!("dead_letter_topic = '{dead}'\n{NO_TIMED_COMMIT}")).await;
        team.scene.topic.produce(keyed("aa").into_iter().map(|it| it.on_partition(1))).await;
        team.owners[1].retry(&team.owners[1].next().await, Some(600_000)).await;
        assert_eq!(team.outsider.call("skip", team.place(1, 0)).await["dead_lettered"], true);
        assert_eq!((team.scene.committed().await, dead.end_offsets().await), (vec![0, 1], vec![1]));
        assert_eq!(values(&team.owners[1].take(1).await), [1]);
        for place in [team.place(1, 2), team.place(7, 0), json!({"topic": dead, "partition": 0, "offset": 0})] {
            assert_eq!(team.outsider.try_call("skip", place).await, Err("UNKNOWN_RECORD".into()));
        }
    })
    .await;
}

#[tokio::test]
async fn a_group_with_no_member_is_moved_by_the_caller_and_skips_only_where_its_settings_are_known() {
    let scene = Scene::new(1, "").await;
    scene.topic.produce(dealt(0..3, 1)).await;
    scene.group.consume(3).await;
    scene.group.call("leave", json!({})).await;
    let (_outside, outsider) = outsider(&scene.group).await;
    let first = json!({"topic": scene.topic, "partition": 0, "offset": 0});
    assert_eq!(outsider.try_call("skip", first.clone()).await, Err("UNKNOWN_GROUP".into()));
    outsider.call("seek", json!({"to": "earliest"})).await;
    assert_eq!(scene.committed().await, [0]);
    assert_eq!(scene.group.call("skip", first).await["dead_lettered"], false);
    assert_eq!((scene.committed().await, Kafka::shared().group_members(&scene.group.name).await), (vec![1], 0));
}

#[tokio::test]
async fn an_owner_that_does_not_answer_is_named_with_its_partitions() {
    let team = Team::new(Api::Rest, "session_timeout = '5m'").await;
    let (topic, frozen) = (&team.scene.topic, usize::from(team.scene.group.holds(1).await[0] == 0));
    team.second.freeze();
    let path = format!("/v1/groups/{}/pause", team.outsider.name);
    let (refusal, group) =
        tokio::join!(team.outsider.client.post(&path, whole()), team.outsider.call("describe", whole()));
    let refusal = refusal.problem(504, "COMMAND_INCOMPLETE");
    let (detail, address) = (text(&refusal["detail"]), team.second.addresses().http);
    let expected = format!("done: {topic}/{}; not done: {topic}/{frozen} (", 1 - frozen);
    assert!(detail.starts_with(&expected) && detail.contains(&address), "{detail}");
    assert!(group["partitions"][frozen]["state"] == "silent" && text(&group["trouble"]).contains(&address), "{group}");
    team.second.thaw();
    team.owners[frozen].idles("paused").await;
}

#[tokio::test]
async fn commands_are_refused_beside_a_member_that_would_not_follow_them() {
    let scene = Scene::new(1, "").await;
    scene.topic.produce(dealt(0..1, 1)).await;
    let old = Member::join(&scene.topic, &scene.group.name, &[]);
    eventually("its partition", async || !old.partitions().is_empty()).await;
    for (call, body, reason) in [
        ("pause", whole(), "UNSUPPORTED"),
        ("seek", json!({"to": "latest"}), "GROUP_ACTIVE"),
        ("skip", json!({"topic": scene.topic, "partition": 0, "offset": 0}), "UNKNOWN_RECORD"),
    ] {
        let refusal = scene.gateway.post(&format!("/v1/groups/{}/{call}", scene.group.name), body).await.json;
        assert!(refusal["reason"] == reason && text(&refusal["detail"]).contains("older Postern"), "{refusal}");
    }
    assert!(text(&scene.group.call("describe", whole()).await["trouble"]).contains("older Postern"));
    assert!(!Kafka::shared().has_topic(&format!("__postern.{}", scene.group.name)).await);
}
