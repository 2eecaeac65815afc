//! A topic on which anything can happen: records are delayed, always fail, are damaged, unpack to far more than they
//! weigh, or are lost by Kafka itself. Its group is held to finishing whatever Kafka holds in the end, and nothing early.

pub mod checks;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::Message;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::callers::Seat;
use crate::evidence::Place;
use crate::history::{Time, now};
use crate::support::{Topic, now_ms};

pub const TOPIC: &str = "events";
pub const GROUP: &str = "events";
pub const DEAD_LETTERS: &str = "events.dead";
pub const SETTINGS: &str = "topics = ['events']\ndead_letter_topic = 'events.dead'";
pub const PARTITIONS: i32 = 3;

const PAUSE: Duration = Duration::from_millis(400);
/// Short, so that the default number of attempts is used up in a few seconds.
const RETRY_DELAY: Duration = Duration::from_millis(100);

/// A record's value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Event {
    /// Its place in the journal.
    pub id: usize,
    /// Its receiver always asks for a retry.
    pub fails: bool,
    pub due_ms: Option<i64>,
    /// It begins with a digit only if it was damaged.
    pub text: String,
}

#[derive(Clone, Debug, Default)]
pub struct Write {
    pub sent: Time,
    /// Written by the witness, which may write twice and is told no offset.
    pub foreign: bool,
    pub confirmed: Option<(Place, Time)>,
    pub fails: bool,
    pub due_ms: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Delivery {
    pub id: usize,
    pub place: Place,
    pub intact: bool,
    /// The gateway, its life and its `assignment_epoch`.
    pub owner: (usize, u32, u64),
    pub received: Time,
    /// The time before which it must not come again, once a retry was accepted.
    pub not_before: Option<Time>,
}

#[derive(Default)]
pub struct Journal {
    pub writes: Vec<Write>,
    pub deliveries: Vec<Delivery>,
    /// The events of batches that an operator set out to skip.
    pub skipped: HashSet<usize>,
}

pub type Shared = Arc<Mutex<Journal>>;

impl Journal {
    /// Gives the event its id.
    pub fn enter(&mut self, event: Event, foreign: bool) -> Event {
        self.writes.push(Write { sent: now(), foreign, confirmed: None, fails: event.fails, due_ms: event.due_ms });
        Event { id: self.writes.len() - 1, ..event }
    }
}

/// One call. `place` adds a record's key or partition.
pub async fn write(seat: &Seat, events: impl Iterator<Item = Event>, place: impl Fn(usize) -> Value) {
    let events: Vec<_> = events.map(|event| seat.events.lock().enter(event, false)).collect();
    let record = |event: &Event| {
        let mut record = place(event.id);
        record["value"] = json!(event);
        if let Some(due_ms) = event.due_ms {
            record["deliver_at"] = due_ms.into();
        }
        record
    };
    let body = json!({"records": Value::from_iter(events.iter().map(record))});
    let Ok(answer) = seat.call(&format!("topics/{TOPIC}/records"), &body).await else { return };
    let mut journal = seat.events.lock();
    for (event, result) in events.iter().zip(answer["results"].as_array().unwrap()) {
        let place = result["partition"].as_i64().zip(result["offset"].as_i64());
        journal.writes[event.id].confirmed = place.map(|(partition, offset)| ((partition as i32, offset), now()));
    }
}

/// Two records for each partition, one of them delayed. A partition that is down holds up only its own.
pub async fn trickle(seat: &Seat) {
    let to = async |partition: i32| {
        let delayed = Event { due_ms: Some(now_ms() + fastrand::i64(100..2000)), ..Event::default() };
        let place = |id: usize| json!({"partition": partition, "key": (id % 5).to_string()});
        write(seat, [delayed, Event::default()].into_iter(), place).await;
    };
    futures_util::future::join_all((0..PARTITIONS).map(to)).await;
    sleep(PAUSE).await;
}

pub async fn receive(seat: Seat) {
    loop {
        let (request, life) = (json!({"max_records": 1000, "wait_ms": 2000}), seat.life());
        match seat.call(&format!("groups/{GROUP}/receive"), &request).await {
            Ok(batch) if batch.get("batch_receipt").is_some() => handle(&seat, life, &batch).await,
            _ => sleep(PAUSE).await,
        }
    }
}

/// Events that fail have no key, so a retry takes no other record with it.
async fn handle(seat: &Seat, life: u32, batch: &Value) {
    let (owner, received) = ((seat.gateway, life, batch["assignment_epoch"].as_u64().unwrap()), now());
    let mut failed = Vec::new();
    for record in batch["records"].as_array().unwrap() {
        let Event { id, fails, text, .. } = Event::deserialize(&record["value"]).unwrap();
        let place = (record["partition"].as_i64().unwrap() as i32, record["offset"].as_i64().unwrap());
        let intact = !text.starts_with(|first: char| first.is_ascii_digit());
        let deliveries = &mut seat.events.lock().deliveries;
        failed.extend(fails.then_some((deliveries.len(), &record["receipt"])));
        deliveries.push(Delivery { id, place, intact, owner, received, not_before: None });
    }
    let retry = failed.iter().map(|(_, receipt)| json!({"receipt": receipt, "delay_ms": RETRY_DELAY.as_millis()}));
    let settlement = json!({"retry": Value::from_iter(retry), "ack": [batch["batch_receipt"]]});
    let not_before = now() + RETRY_DELAY.as_micros() as Time;
    let Ok(answer) = seat.call(&format!("groups/{GROUP}/settle"), &settlement).await else { return };
    let stale: Vec<_> = answer["stale"].as_array().into_iter().flatten().map(|it| &it["receipt"]).collect();
    for (index, _) in failed.into_iter().filter(|(_, receipt)| !stale.contains(receipt)) {
        seat.events.lock().deliveries[index].not_before = Some(not_before);
    }
}

#[derive(Default)]
pub struct Evidence {
    pub journal: Journal,
    /// What Kafka holds: each record's place and id.
    pub log: Vec<(Place, usize)>,
    pub letters: HashSet<usize>,
}

impl Evidence {
    pub async fn gather(journal: &Shared, topic: &Topic, dead_letters: &Topic) -> Self {
        let read = |topic| {
            Topic::fold(topic, "read_committed", rdkafka::Offset::Beginning, Vec::new(), |log, record| {
                let event: Event = serde_json::from_slice(record.payload().unwrap()).unwrap();
                log.push(((record.partition(), record.offset()), event.id));
            })
        };
        let (log, letters) = tokio::join!(read(topic), read(dead_letters));
        Self { journal: std::mem::take(&mut journal.lock()), log, letters: letters.iter().map(|it| it.1).collect() }
    }
}
