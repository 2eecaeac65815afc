//! What the binary of 0.1.0 left in Kafka, in PostgreSQL and with its readers. Only the groups' names and the topic's id
//! are replaced, since no broker lets a topic choose its id.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use crate::consuming::calls::*;
use crate::support::*;

/// Checksums cover it.
const TOPIC: &str = "stored-0.1.0";
const TOPIC_ID: &str = "1efbbb77-c8d4-402c-9b67-0b8f756c0df7";

/// How many records each partition had, before the copies.
const ENDS: [i64; 3] = [13, 400, 4];

type Message = (String, String, Vec<(String, String)>);

#[derive(Deserialize)]
struct Stored {
    /// A bitmap, a list, and a topic id tag alone.
    commits: Vec<(i64, String)>,
    /// Of the first two letters, which 0.1.0 has redriven to the last partition.
    copies: Vec<Message>,
    letters: Vec<Message>,
    redrive_progress: (i64, String),
    /// After five records of the first partition, and at `ENDS`.
    cursors: [String; 2],
}

fn record((key, value, headers): Message) -> Record {
    headers.iter().fold(Record::new(key, value), |record, (name, value)| record.with_header(name, value))
}

/// Each one's partition, offset and attempt.
fn places(records: &[Value]) -> Vec<[i64; 3]> {
    let place = |record: &Value| ["partition", "offset", "attempt"].map(|field| record[field].as_i64().unwrap_or(0));
    let mut places = Vec::from_iter(records.iter().map(place));
    places.sort_unstable();
    places
}

fn with_tag_of(topic_id: Uuid, metadata: &str) -> String {
    let (checkpoint, tag) = metadata.split_once('@').unwrap();
    let tag = [&URL_SAFE_NO_PAD.decode(tag).unwrap()[..4], &topic_id.as_bytes()[8..]].concat();
    format!("{checkpoint}@{}", URL_SAFE_NO_PAD.encode(tag))
}

fn cursor_of(topic_id: Uuid, cursor: &str) -> String {
    let mut bytes = URL_SAFE_NO_PAD.decode(cursor).unwrap();
    bytes.truncate(bytes.len() - 4);
    bytes[1..17].copy_from_slice(topic_id.as_bytes());
    bytes.extend(crc32fast::hash(&[TOPIC.as_bytes(), &bytes].concat()).to_be_bytes());
    URL_SAFE_NO_PAD.encode(bytes)
}

#[tokio::test]
async fn all_that_the_first_release_stored_opens_whole() {
    let (kafka, billing, bank) = (Kafka::shared(), unique("billing"), unique("bank"));
    let stored: Stored = serde_json::from_str(&include_str!("stored/0.1.0.json").replace("billing", &billing)).unwrap();
    let (topic, _state_topic) = (kafka.adopt(TOPIC), kafka.adopt(&format!("__postern.{billing}")));
    let ((), dead, postgres) = tokio::join!(topic.recreate(3), kafka.topic(1), Postgres::start());
    let filled = |(partition, end)| {
        (0..end).map(move |it| Record::new(format!("{it}"), format!("{it}")).on_partition(partition))
    };
    let copies = stored.copies.into_iter().map(|it| record(it).on_partition(2));
    topic.produce((0..).zip(ENDS).flat_map(filled).chain(copies)).await;
    dead.produce(stored.letters.into_iter().map(record)).await;
    let config = format!(
        "[consumer]\ntopics = ['{topic}']\n[groups.{billing}]\ndead_letter_topic = '{dead}'\n\
         [groups.{bank}]\noffsets = 'postgres'\n[postgres]\nurl = '{}'",
        postgres.url()
    );
    let rows = include_str!("stored/0.1.0.sql").replace("bank", &bank);
    let database = postgres.connect().await;
    database.batch_execute(&rows).await.unwrap();
    let gateway = Gateway::start(&config).await;

    let read = async |body| gateway.post(&format!("/v1/topics/{topic}/read"), body).await.ok();
    let fresh = URL_SAFE_NO_PAD.decode(text(&read(json!({"from": "latest"})).await["cursor"])).unwrap();
    let topic_id = Uuid::from_slice(&fresh[1..17]).unwrap();
    let moved = format!("UPDATE postern_offsets SET topic_id = '{topic_id}' WHERE topic_id = '{TOPIC_ID}'");
    assert_eq!(database.execute(&moved, &[]).await.unwrap(), 3);
    for (partition, (offset, metadata)) in (0..).zip(&stored.commits) {
        topic.commit(&billing, partition, *offset, &with_tag_of(topic_id, metadata)).await;
    }
    dead.commit(&format!("{billing}.redrive"), 0, stored.redrive_progress.0, &stored.redrive_progress.1).await;
    let [billing, bank] = [billing, bank].map(|name| Group { client: gateway.client(), name, api: Api::Rest });

    let cursors = async {
        for (cursor, (partition, offsets)) in stored.cursors.iter().zip([(0, 5..13), (2, 4..6)]) {
            let unchanged = read(json!({"cursor": cursor})).await;
            assert!(!list(&unchanged["reset"]).is_empty(), "as it is, it is of a deleted topic");
            let (mut page, mut found) = (json!({"cursor": cursor_of(topic_id, cursor)}), Vec::new());
            while page["caught_up"] != true {
                page = read(json!({"cursor": page["cursor"]})).await;
                found.extend(places(records(&page)));
            }
            assert_eq!(found, Vec::from_iter(offsets.map(|offset| [partition, offset, 0])));
        }
    };
    let in_kafka = async {
        let unsettled = [[0, 2, 4], [0, 3, 2], [0, 7, 2], [0, 12, 3], [1, 5, 2], [1, 300, 5], [2, 4, 1], [2, 5, 1]];
        assert_eq!(places(&billing.consume(unsettled.len()).await), unsettled);
        topic.fully_committed(&billing.name).await;

        let waiting = billing.call("dead-letters", json!({})).await;
        let summary = |it: &Value| {
            json!([it["id"], it["origin"]["partition"], it["origin"]["offset"], it["attempts"], it["reason"]])
        };
        let expected = [json!(["0:2", 2, 2, 1, "retried"]), json!(["0:3", 2, 3, 1, "retried"])];
        assert_eq!(Vec::from_iter(list(&waiting["letters"]).iter().map(summary)), expected, "{waiting}");
        assert_eq!(billing.call("redrive", json!({})).await, json!({"redriven": 2}));
        let redriven = billing.consume(2).await;
        assert_eq!(places(&redriven), [[2, 2, 1], [2, 3, 1]]);
        assert_eq!(redriven[0]["headers"][0], json!({"key": "trace", "value": format!("t-{}", redriven[0]["value"])}));
    };
    let in_postgres = async {
        let unsettled = (5..13).map(|offset| [0, offset, if offset == 5 { 3 } else { 1 }]);
        assert_eq!(places(&bank.consume(8).await), Vec::from_iter(unsettled));
        // It has passed over the other group's copies.
        topic.fully_committed(&bank.name).await;
    };
    tokio::join!(cursors, in_kafka, in_postgres);
}
