//! An old gateway that joins after the new owner has gone, so that nobody could prepare the commit for it.

use serde_json::{Value, json};

use crate::calls::*;
use crate::old_binary;
use crate::support::*;

/// One partition, and a gateway of each version that has yet to join.
struct Pair {
    topic: Topic,
    state: Topic,
    new: Group,
    old: Group,
    _kept: ([Gateway; 2], Topic),
}

impl Pair {
    async fn with_records(records: usize) -> Self {
        let (kafka, name) = (Kafka::shared(), unique("group"));
        let (topic, dead) = tokio::join!(kafka.topic(1), kafka.topic(1));
        let state = kafka.topic_named(&format!("__postern.{name}"), 1, &[("cleanup.policy", "compact")]).await;
        topic.produce(Record::numbered(records, records)).await;
        let config = format!("[groups.{name}]\ntopics = ['{topic}']\ndead_letter_topic = '{dead}'\nlease = '10m'");
        let builder = Gateway::builder().config(config);
        let gateways: [_; 2] = tokio::join!(builder.clone().start(), builder.binary(old_binary()).start()).into();
        let [new, old] =
            gateways.each_ref().map(|it| Group { client: it.client(), name: name.clone(), api: Api::Rest });
        Self { topic, state, new, old, _kept: (gateways, dead) }
    }

    /// The new gateway puts off every `nth` record, each until another time, and acks the rest. Returns the former.
    async fn put_off(&self, records: usize, nth: i64) -> Vec<i64> {
        let (mut random, mut waiting, mut taken) = (fastrand::Rng::with_seed(1), Vec::new(), 0);
        while taken < records {
            let batch = self.new.batch(1_000).await;
            let failed =
                Vec::from_iter(crate::calls::records(&batch).iter().filter(|it| number(it) % nth == 0).cloned());
            let mut retry = |it: &Value| json!({"receipt": it["receipt"], "delay_ms": random.u32(600_000..3_600_000), "reason": "é"});
            let retry = Vec::from_iter(failed.iter().map(&mut retry));
            self.new.settle(json!({"retry": retry, "ack": [batch["batch_receipt"]]})).await;
            waiting.extend(values(&failed));
            taken += crate::calls::records(&batch).len();
        }
        sorted(waiting)
    }

    /// The new gateway leaves, once its commit has that section. Returns what it has left.
    async fn leave_with(&self, section: Section) -> Commit {
        let commit = async || self.topic.commits(&self.new.name).await.remove(0);
        eventually(&format!("{section:?}"), async || commit().await.is_some_and(|it| it.has(section))).await;
        self.new.call("leave", json!({})).await;
        let commit = commit().await.unwrap();
        assert!(commit.has(section), "{commit:?}");
        commit
    }

    /// All that the gateway delivers up to a record that is written now, which it acks. The others stay leased.
    async fn delivered(&self, group: &Group) -> Vec<Value> {
        let (probe, mut taken) = (unique("probe"), Vec::<Value>::new());
        self.topic.produce([Record::new(&probe, "-1")]).await;
        loop {
            taken.extend_from_slice(records(&group.batch(1_000).await));
            if let Some(index) = taken.iter().position(|it| it["key"] == *probe) {
                group.ack([&taken.remove(index)]).await;
                return taken;
            }
        }
    }
}

fn number(record: &Value) -> i64 {
    record["value"].as_i64().unwrap()
}

async fn release_and_leave(group: &Group, records: &[Value]) {
    let release = Vec::from_iter(records.iter().map(|it| json!({"receipt": it["receipt"]})));
    group.settle(json!({"release": release})).await;
    group.call("leave", json!({})).await;
}

#[tokio::test]
async fn it_repeats_no_ack_beside_due_times_or_a_snapshot_and_neither_does_the_owner_after_it() {
    for (records, section) in [(40, Section::Notes), (3_000, Section::Pointer)] {
        let pair = Pair::with_records(records).await;
        let waiting = pair.put_off(records, 2).await;
        pair.leave_with(section).await;

        let taken = pair.delivered(&pair.old).await;
        assert_eq!(sorted(values(&taken)), waiting, "{section:?}");
        assert_eq!(numbers(&taken[..20], "attempt"), [2; 20], "{section:?}");
        // The first stays, so that the committed offset is still the pointer's.
        let (rest, acked) = taken.split_at(10);
        pair.old.ack(acked).await;
        release_and_leave(&pair.old, rest).await;

        let again = pair.new.consume(rest.len()).await;
        assert_eq!((sorted(values(&again)), numbers(&again, "attempt")), (sorted(values(rest)), vec![2; 10]));
        pair.topic.fully_committed(&pair.new.name).await;
    }
}

#[tokio::test]
async fn it_repeats_no_ack_beside_a_commands_mark() {
    let pair = Pair::with_records(40).await;
    let waiting = pair.put_off(40, 2).await;
    // With no caller to withdraw it, the command keeps its mark for a minute.
    let operation = json!({"apply": {pair.topic.name(): {"0": {"skip": 2}}}});
    let command = json!({"by": "ann", "expires_ms": now_ms() + 59_000, "operation": operation});
    pair.state.produce([Record::new("command/0000000000000001", command.to_string())]).await;
    pair.leave_with(Section::Marks).await;
    let expected = Vec::from_iter(waiting.into_iter().filter(|&it| it != 2));
    assert_eq!(sorted(values(&pair.delivered(&pair.old).await)), expected);
}

#[tokio::test]
async fn it_keeps_a_redrive_that_is_under_way_for_the_next_new_owner() {
    let pair = Pair::with_records(3).await;
    let reject = Vec::from_iter(pair.new.take(3).await.iter().map(|it| json!({"receipt": it["receipt"]})));
    pair.new.settle(json!({"reject": reject})).await;
    pair.topic.fully_committed(&pair.new.name).await;
    assert_eq!(pair.new.call("redrive", json!({})).await, json!({"redriven": 3}));
    let redriven = pair.new.take(3).await;
    pair.new.ack(&redriven[..2]).await;
    pair.new.retry(&redriven[2], Some(2_000)).await;
    pair.leave_with(Section::Redrives).await;

    assert_eq!(pair.delivered(&pair.old).await, [Value::Null; 0]);
    pair.old.call("leave", json!({})).await;

    let again = pair.new.consume(1).await;
    assert_eq!((values(&again), numbers(&again, "attempt")), (values(&redriven[2..]), vec![2]));
    assert_eq!(pair.delivered(&pair.new).await, [Value::Null; 0]);
}

/// No commit can list them, so this is the one case in which it repeats work.
#[tokio::test]
async fn it_starts_at_the_committed_offset_where_acks_have_outgrown_the_commit() {
    const RECORDS: usize = 26_000;
    let pair = Pair::with_records(RECORDS).await;
    pair.put_off(RECORDS, 5).await;
    assert!(!pair.leave_with(Section::Pointer).await.has_acks());
    assert!(sorted(values(&pair.old.consume(RECORDS).await)).into_iter().eq(0..RECORDS as i64));
}
