//! Work that begins during a fault: a new group, a read and a seek on each gateway. Each goes through a topic that never
//! changes, so what it must be given is known.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::callers::Seat;
use crate::checks::{Breach, Harm};
use crate::evidence::Place;
use crate::mode::mode;
use crate::support::{Cluster, Record, Topic, now_ms, unique};

const TOPIC: &str = "archive";
const PARTITIONS: i32 = 3;
/// Retention has deleted the earlier ones.
const OFFSETS: std::ops::Range<i64> = 20..200;
const PAUSE: Duration = Duration::from_millis(200);

/// The group that a gateway's seeks move.
pub fn settings(gateway: usize) -> String {
    format!("[groups.replay-{gateway}]\ntopics = ['{TOPIC}']")
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    NewGroup,
    /// Its commits are of records that are gone.
    ReturningGroup,
    Read,
    Seek,
}

#[derive(Debug)]
pub struct Errand {
    pub kind: Kind,
    /// The first offset that it is to be given on each partition.
    pub from: i64,
    pub given: Vec<Place>,
    pub last_answer: String,
}

pub struct Archive {
    topic: Topic,
    /// The time of offset 0. Each later record is a second newer.
    first_ms: i64,
}

impl Archive {
    pub async fn create(cluster: &Cluster) -> Self {
        let (topic, first_ms) = (cluster.topic_named(TOPIC, PARTITIONS, &[]).await, now_ms() - 3_600_000);
        let record = move |(partition, offset): Place| {
            Record::keyless("0").on_partition(partition).at_time(first_ms + offset * 1000)
        };
        topic.produce_with(&[("enable.idempotence", "true")], places(0).into_iter().map(record)).await;
        for partition in 0..PARTITIONS {
            topic.delete_records_before(partition, OFFSETS.start).await;
        }
        Self { topic, first_ms }
    }

    /// An errand that does not end in time is returned as far as it got.
    pub async fn run_errands(&self, seat: &Seat, mut random: Rng) -> [Errand; 3] {
        let group = if random.bool() { Kind::NewGroup } else { Kind::ReturningGroup };
        let mut start = |kind| {
            let from_a_time = matches!(kind, Kind::Read | Kind::Seek) && random.bool();
            let from = if from_a_time { random.i64(OFFSETS) } else { OFFSETS.start };
            let delay = Duration::from_millis(random.u64(300..3000));
            async move {
                sleep(delay).await;
                let mut errand = Errand { kind, from, given: Vec::new(), last_answer: String::new() };
                timeout(mode().patience(), self.run(&mut errand, seat)).await.ok();
                errand
            }
        };
        tokio::join!(start(group), start(Kind::Read), start(Kind::Seek)).into()
    }

    async fn run(&self, errand: &mut Errand, seat: &Seat) {
        let start =
            if errand.from == OFFSETS.start { json!("earliest") } else { json!(self.first_ms + errand.from * 1000) };
        match errand.kind {
            Kind::NewGroup | Kind::ReturningGroup => {
                let group = unique("newcomer");
                if errand.kind == Kind::ReturningGroup {
                    self.topic.commit_all(&group, &[OFFSETS.start / 2; PARTITIONS as usize]).await;
                }
                errand.consume(seat, &group).await;
                seat.call(&format!("groups/{group}/leave"), &json!({})).await.ok();
            }
            Kind::Read => {
                let mut request = json!({"from": start, "max_records": 100});
                loop {
                    let page = errand.insist(seat, &format!("topics/{TOPIC}/read"), request).await;
                    if page["caught_up"] == true {
                        break;
                    }
                    request = json!({"cursor": page["cursor"], "max_records": 100, "wait_ms": 1000});
                }
            }
            Kind::Seek => {
                let group = format!("replay-{}", seat.gateway);
                errand.insist(seat, &format!("groups/{group}/seek"), json!({"to": start})).await;
                errand.consume(seat, &group).await;
            }
        }
    }
}

impl Errand {
    /// Calls until it succeeds, and notes the answer's records.
    async fn insist(&mut self, seat: &Seat, path: &str, body: Value) -> Value {
        loop {
            match seat.call(path, &body).await {
                Ok(answer) => {
                    let place = |it: &Value| (it["partition"].as_i64().unwrap() as i32, it["offset"].as_i64().unwrap());
                    self.given.extend(answer["records"].as_array().into_iter().flatten().map(place));
                    self.last_answer = format!("{:.300}", answer.to_string());
                    return answer;
                }
                Err(failure) => self.last_answer = failure,
            }
            sleep(PAUSE).await;
        }
    }

    async fn consume(&mut self, seat: &Seat, group: &str) {
        while self.missing() > 0 {
            let request = json!({"topics": [TOPIC], "max_records": 200, "wait_ms": 2000});
            let batch = self.insist(seat, &format!("groups/{group}/receive"), request).await;
            if let Some(receipt) = batch.get("batch_receipt") {
                seat.call(&format!("groups/{group}/settle"), &json!({"ack": [receipt]})).await.ok();
            }
        }
    }

    fn missing(&self) -> usize {
        places(self.from).difference(&self.given.iter().copied().collect()).count()
    }
}

fn places(from: i64) -> BTreeSet<Place> {
    (0..PARTITIONS).flat_map(|partition| (from..OFFSETS.end).map(move |offset| (partition, offset))).collect()
}

/// A group may be given a record again, after a crash. A read may not.
pub fn each_is_given_its_records(errands: &[Errand]) -> Vec<Breach> {
    let judge = |errand: &Errand| {
        let (Errand { kind, from, given, last_answer }, missing) = (errand, errand.missing());
        let harms = [
            (missing > 0, Harm::Lost),
            (given.iter().any(|(_, offset)| offset < from), Harm::Other),
            (*kind == Kind::Read && given.len() > places(*from).len(), Harm::Duplicated),
        ];
        let (_, harm) = harms.into_iter().find(|it| it.0)?;
        let (count, lowest) = (given.len(), given.iter().map(|it| it.1).min());
        Some((harm, format!("{kind:?} from {from} got {count} from {lowest:?}, missed {missing}; last: {last_answer}")))
    };
    errands.iter().filter_map(judge).collect()
}

#[test]
fn the_checker_notices_a_skipped_backlog_an_early_start_and_a_repeat_in_a_read() {
    let harms = |kind, given: &[BTreeSet<Place>]| {
        let errand =
            Errand { kind, from: 30, given: given.iter().flatten().copied().collect(), last_answer: "".into() };
        Vec::from_iter(each_is_given_its_records(&[errand]).into_iter().map(|it| it.0))
    };
    assert_eq!(harms(Kind::NewGroup, &[places(30), places(40)]), []);
    assert_eq!(harms(Kind::NewGroup, &[places(31)]), [Harm::Lost]);
    assert_eq!(harms(Kind::Seek, &[places(29)]), [Harm::Other]);
    assert_eq!(harms(Kind::Read, &[places(30), places(40)]), [Harm::Duplicated]);
}
