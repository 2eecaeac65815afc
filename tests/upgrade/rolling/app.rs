//! The applications beside the gateways, and the history that they keep.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::calls::{list, records, text};
use crate::support::*;

const KEYS: i64 = 97;
const RECORDS_PER_WRITE: i64 = 10;
const PAUSE: Duration = Duration::from_millis(100);

/// A group, by what its application does.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Retries some records once, and rejects others until they are redriven.
    Billing,
    /// Fails two keys of each writer until they are mended, and puts off some records.
    Audit,
    /// Writes a result and acks in one transaction.
    Mirror,
    /// Books in PostgreSQL, where its offsets are.
    Bank,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Billing, Self::Audit, Self::Mirror, Self::Bank];
}

pub fn is_poison(value: i64) -> bool {
    value % 101 == 0
}

#[derive(Default)]
pub struct History {
    /// The partition and offset that each value was confirmed at.
    pub written: HashMap<i64, (i64, i64)>,
    /// For each role: the values that it succeeded with or rejected, in that order.
    pub handled: [Vec<i64>; 4],
    pub handled_by: [[usize; 3]; 4],
    pub redriven: Vec<i64>,
    failures: [HashMap<i64, i64>; 4],
    pub wrong_attempts: Vec<String>,
    /// For each pod: the partition and offset of all that its cursor has brought.
    pub read: [Vec<(i64, i64)>; 3],
}

pub struct Site {
    pub orders: Topic,
    pub dead: Topic,
    pub results: Topic,
    pub postgres: Postgres,
    pub history: Mutex<History>,
    pub is_writing: AtomicBool,
    pub is_mended: AtomicBool,
    groups: [String; 4],
    _state_topics: [Topic; 4],
}

impl Site {
    pub async fn create(partitions: i32) -> Self {
        let kafka = Kafka::shared();
        let (orders, dead, results, postgres) =
            tokio::join!(kafka.topic(partitions), kafka.topic(2), kafka.topic(1), Postgres::start());
        postgres.connect().await.batch_execute("CREATE TABLE entries (number serial, value bigint)").await.unwrap();
        let groups = Role::ALL.map(|role| unique(&format!("{role:?}")));
        let _state_topics = groups.each_ref().map(|group| kafka.adopt(&format!("__postern.{group}")));
        let (history, is_writing, is_mended) = (Mutex::default(), true.into(), false.into());
        Self { orders, dead, results, postgres, history, is_writing, is_mended, groups, _state_topics }
    }

    pub fn group(&self, role: Role) -> &str {
        &self.groups[role as usize]
    }

    /// Both versions take it.
    pub fn config(&self) -> String {
        let settings = [&format!("dead_letter_topic = '{}'", self.dead), "", "", "offsets = 'postgres'"];
        let table = |(group, settings)| format!("[groups.{group}]\ntopics = ['{}']\n{settings}\n", self.orders);
        let tables: String = self.groups.iter().zip(settings).map(table).collect();
        format!("{tables}[postgres]\nurl = '{}'", self.postgres.url())
    }

    /// Each key has one writer, whose values rise. What is not confirmed is not sent again.
    pub async fn write(self: Arc<Self>, pod: usize, gateway: Client) {
        let (path, mut next) = (format!("/v1/topics/{}/records", self.orders), pod as i64 * 1_000_000_000);
        while self.is_writing.load(Ordering::Relaxed) {
            let values = next..next + RECORDS_PER_WRITE;
            next = values.end;
            let record = |value| json!({"key": format!("{pod}-{}", value % KEYS), "value": value});
            let body = json!({"records": Vec::from_iter(values.clone().map(record))});
            if let Some(answer) = call(&gateway, &path, body).await {
                self.history.lock().written.extend(values.zip(list(&answer["results"]).iter().map(place)));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    pub async fn read(self: Arc<Self>, pod: usize, gateway: Client) {
        let (path, mut body) = (format!("/v1/topics/{}/read", self.orders), json!({"from": "earliest"}));
        loop {
            if let Some(page) = call(&gateway, &path, body.clone()).await {
                self.history.lock().read[pod].extend(records(&page).iter().map(place));
                body = json!({"cursor": page["cursor"]});
            }
            tokio::time::sleep(PAUSE * 5).await;
        }
    }

    pub async fn consume(self: Arc<Self>, role: Role, pod: usize, gateway: Client) {
        let path = |verb: &str| format!("/v1/groups/{}/{verb}", self.group(role));
        let mut database = self.postgres.connect().await;
        loop {
            tokio::time::sleep(PAUSE).await;
            let Some(batch) = call(&gateway, &path("receive"), json!({"max_records": 200})).await else { continue };
            if records(&batch).is_empty() {
                continue;
            }
            let settlement = self.handle(role, pod, &batch);
            if role == Role::Mirror {
                let results = Vec::from_iter(records(&batch).iter().map(|it| json!({"value": it["value"]})));
                let writes = json!([{"topic": self.results, "records": results}]);
                let body = json!({"writes": writes, "group": self.group(role), "ack": settlement["ack"]});
                call(&gateway, "/v1/transactions", body).await;
                continue;
            }
            if role == Role::Bank {
                self.book(&mut database, records(&batch)).await;
            }
            call(&gateway, &path("settle"), settlement).await;
        }
    }

    /// Stops at a key's first failure in the batch, as an application must.
    fn handle(&self, role: Role, pod: usize, batch: &Value) -> Value {
        let (mut retry, mut reject, mut failed_keys) = (Vec::new(), Vec::new(), HashSet::new());
        let history = &mut *self.history.lock();
        for record in records(batch) {
            let (key, value) = (text(&record["key"]), record["value"].as_i64().unwrap());
            if failed_keys.contains(key) {
                continue;
            }
            if record["headers"].to_string().contains("postern-redrive-group") {
                history.redriven.push(value);
                continue;
            }
            let failures = history.failures[role as usize].entry(value).or_default();
            if record["attempt"] != *failures + 1 && role != Role::Mirror {
                history.wrong_attempts.push(format!("{role:?} got {record} after {failures} failures"));
            }
            let delay_ms = match role {
                Role::Billing if value % 31 == 0 && *failures == 0 => Some(None),
                Role::Audit if value % KEYS < 2 && !self.is_mended.load(Ordering::Relaxed) => Some(None),
                Role::Audit if value % 53 == 0 && *failures == 0 => Some(Some(3_000)),
                _ => None,
            };
            if let Some(delay_ms) = delay_ms {
                *failures += 1;
                failed_keys.insert(key);
                retry.push(json!({"receipt": record["receipt"], "delay_ms": delay_ms, "reason": "not now"}));
                continue;
            }
            if role == Role::Billing && is_poison(value) {
                reject.push(json!({"receipt": record["receipt"], "reason": "poison"}));
            }
            history.handled[role as usize].push(value);
            history.handled_by[role as usize][pod] += 1;
        }
        json!({"retry": retry, "reject": reject, "ack": [batch["batch_receipt"]]})
    }

    /// Moves the row on as the manual's recipe does, but books a repeat too, so that one would show.
    async fn book(&self, database: &mut tokio_postgres::Client, records: &[Value]) {
        let (partition, offset) = place(records.last().unwrap());
        let values = Vec::from_iter(records.iter().map(|it| it["value"].as_i64().unwrap()));
        let advance = "UPDATE postern_offsets SET next_offset = $1 WHERE partition_id = $2";
        let transaction = database.transaction().await.unwrap();
        assert_eq!(transaction.execute(advance, &[&(offset + 1), &(partition as i32)]).await.unwrap(), 1);
        transaction.execute("INSERT INTO entries (value) SELECT unnest($1::bigint[])", &[&values]).await.unwrap();
        transaction.commit().await.unwrap();
    }
}

fn place(record: &Value) -> (i64, i64) {
    (record["partition"].as_i64().unwrap(), record["offset"].as_i64().unwrap())
}

/// `None` while the gateway is away, or refuses for now. It must never find fault with the request.
async fn call(gateway: &Client, path: &str, body: Value) -> Option<Value> {
    let answer = gateway.try_post(path, body).await.ok()?;
    assert!(answer.status != 400, "{path}: {answer:?}");
    (answer.status == 200).then_some(answer.json)
}
