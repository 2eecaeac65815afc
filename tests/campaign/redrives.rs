//! Redrives among the faults. A group rejects every record of a topic of its own, all gateways redrive at once, and the
//! group books what comes again in the transaction that acks it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::callers::Seat;
use crate::checks::{Breach, Harm};
use crate::evidence::Place;
use crate::support::{Cluster, Record, TIMEOUT, Topic, eventually_within};

pub const SETTINGS: &str = "topics = ['claims']\ndead_letter_topic = 'claims.dead'";
const PAUSE: Duration = Duration::from_millis(700);

/// What became of a call does not matter, since the topic says what was written.
pub async fn write(seat: &Seat) {
    let records = Value::from_iter((0..2).map(|_| json!({"key": fastrand::u8(..64).to_string(), "value": 0})));
    seat.call("topics/claims/records", &json!({"records": records})).await.ok();
    sleep(PAUSE).await;
}

pub async fn receive(seat: Seat) {
    loop {
        let batch = seat.call("groups/claims/receive", &json!({"wait_ms": 2000, "max_records": 1000})).await;
        let records = batch.iter().flat_map(|batch| batch["records"].as_array().unwrap());
        let (redriven, fresh): (Vec<_>, Vec<_>) = records.partition(|it| it["headers"].is_array());
        sleep(PAUSE / 4).await;
        if !fresh.is_empty() {
            let reject = Value::from_iter(fresh.iter().map(|it| json!({"receipt": it["receipt"]})));
            seat.call("groups/claims/settle", &json!({"reject": reject})).await.ok();
        }
        if !redriven.is_empty() {
            let records = Value::from_iter(redriven.iter().map(|it| json!({"value": [it["partition"], it["offset"]]})));
            let ack = Value::from_iter(redriven.iter().map(|it| it["receipt"].clone()));
            let writes = json!([{"topic": "claims.booked", "records": records}]);
            seat.call("transactions", &json!({"writes": writes, "group": "claims", "ack": ack})).await.ok();
        }
    }
}

/// Every other call takes only the newest letters, which leaves gaps in what is handled.
pub async fn redrive(seat: Seat) {
    loop {
        let selectors = if fastrand::bool() { json!({}) } else { json!({"since": "-1s"}) };
        seat.call("groups/claims/redrive", &selectors).await.ok();
        sleep(PAUSE * fastrand::u32(1..6)).await;
    }
}

pub struct Topics([Topic; 3]);

/// For each record: how many letters it has, and how often it was booked.
#[derive(Default)]
pub struct Evidence {
    pub records: BTreeMap<Place, (usize, usize)>,
    pub copies: usize,
}

impl Topics {
    pub async fn create(cluster: &Cluster) -> Self {
        let topic = |name, partitions| cluster.topic_named(name, partitions, &[]);
        Self(tokio::join!(topic("claims", 3), topic("claims.dead", 2), topic("claims.booked", 1)).into())
    }

    pub async fn gather(&self) -> Evidence {
        // In the order opposite to the one that they are written in.
        let [records, letters, booked] = &self.0;
        let (booked, letters, records) = (booked.read().await, letters.read().await, records.read().await);
        let copies = records.iter().filter(|it| !it.headers.is_empty()).count();
        let mut records: BTreeMap<Place, (usize, usize)> =
            records.iter().map(|it| ((it.partition, it.offset), (0, 0))).collect();
        let origin = |letter: &Record, part: &str| letter.header(&format!("postern-origin-{part}")).unwrap().to_owned();
        for letter in &letters {
            let place = (origin(letter, "partition").parse().unwrap(), origin(letter, "offset").parse().unwrap());
            records.entry(place).or_default().0 += 1;
        }
        for entry in &booked {
            records.entry(serde_json::from_str(entry.text()).unwrap()).or_default().1 += 1;
        }
        Evidence { records, copies }
    }

    pub async fn all_booked(&self) {
        eventually_within(TIMEOUT * 2, "every record to be redriven", async || {
            let records = self.gather().await.records;
            records.into_iter().find(|(_, (_, booked))| *booked == 0).map_or(Ok(()), Err)
        })
        .await;
    }
}

/// A crash can give a record two letters, and different calls can take those.
pub fn each_letter_is_redriven_once(evidence: &Evidence) -> Vec<Breach> {
    let judge = |(place, &(letters, booked)): (&Place, &(usize, usize))| {
        let harm = [(booked == 0, Harm::Lost), (booked > letters, Harm::Duplicated)].into_iter().find(|it| it.0)?.1;
        Some((harm, format!("the claim at {place:?} has {letters} letters, and was booked {booked} times")))
    };
    let copied = (evidence.copies > 0).then(|| (Harm::Other, format!("redrives wrote {} copies", evidence.copies)));
    let idle = evidence.records.is_empty().then(|| (Harm::Other, "nothing was redriven".into()));
    evidence.records.iter().filter_map(judge).chain(copied).chain(idle).collect()
}

#[test]
fn the_checker_notices_a_lost_redrive_a_repeated_one_and_a_copy() {
    let records = [(1, 1), (2, 1), (2, 2), (1, 0), (1, 2)].into_iter().zip(0..).map(|(it, offset)| ((0, offset), it));
    let breaches = each_letter_is_redriven_once(&Evidence { records: records.collect(), copies: 1 });
    assert_eq!(Vec::from_iter(breaches.iter().map(|it| it.0)), [Harm::Lost, Harm::Duplicated, Harm::Other]);
}
