//! What Kafka must hold before a consuming run, and how the group must be set up for it.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;

use super::{Feature, Load};
use crate::data::Shape;
use crate::rows::Row;
use crate::site::Site;
use crate::support::{Record, Topic, now_ms, unique};

/// A filter passes one record in so many. It divides the number of keys, so that all of a key's records pass or none.
pub const FILTER_PASSES_ONE_IN: usize = 10;
/// Time to write delayed records, start the gateway and let it read them.
const DELAY_MS: i64 = 2000;

/// When each record may be delivered.
#[derive(Clone, Copy)]
pub struct Timetable {
    pub first_ms: i64,
    pub interval: Duration,
}

impl Timetable {
    pub fn due_ms(&self, number: usize) -> i64 {
        self.first_ms + (self.interval * number as u32).as_millis() as i64
    }
}

/// One run's records and groups.
pub struct Stage {
    pub topic: Rc<Topic>,
    pub groups: Vec<String>,
    /// How many each group must get.
    pub records: usize,
    /// Lines for the group's table.
    pub settings: String,
    pub timetable: Option<Timetable>,
    pub dead_letters: Option<Topic>,
}

impl Stage {
    pub fn plain(topic: Rc<Topic>, groups: Vec<String>, records: usize) -> Self {
        Self { topic, groups, records, settings: String::new(), timetable: None, dead_letters: None }
    }

    /// Waits until Kafka has every group's commit of all its work.
    pub async fn committed(&self) {
        let committed = async |group: &String| {
            self.topic.fully_committed(group).await;
            if let Some(letters) = &self.dead_letters {
                letters.fully_committed(&format!("{group}.redrive")).await;
            }
        };
        join_all(self.groups.iter().map(committed)).await;
    }
}

/// The records that all the runs of a row share.
pub struct Backlog {
    topic: Rc<Topic>,
    ends: Vec<i64>,
    shape: Shape,
    load: Load,
    pub records: usize,
}

impl Backlog {
    pub async fn write(site: &Site, row: &Row, load: &Load, records: usize) -> Self {
        let (topic, shape) = (Rc::new(site.kafka.topic(row.shape.partitions).await), row.shape);
        // The default level of gzip would take longer than the row.
        let level = if row.codec == Some("gzip") { "1" } else { "-1" };
        let codec = [("compression.type", row.codec.unwrap_or("none")), ("compression.level", level)];
        match load.feature {
            Feature::None | Feature::Redrive => topic.produce_with(&codec, shape.records(records)).await,
            Feature::Filter => {
                let kind = |number: usize| if number.is_multiple_of(FILTER_PASSES_ONE_IN) { "paid" } else { "viewed" };
                let record = move |number| shape.record(number).with_header("type", kind(number));
                topic.produce_with(&codec, (0..records).map(record)).await;
            }
            // Each run writes its own.
            Feature::Delay { .. } => {}
        }
        Self { ends: topic.end_offsets().await, topic, shape, load: *load, records }
    }

    /// New groups that each have about `wanted` records left to read. With a feature, they have all of them.
    pub async fn stage(&self, wanted: usize) -> Stage {
        let groups = (0..self.load.groups).map(|_| unique("bench")).collect();
        let mut stage = Stage::plain(self.topic.clone(), groups, self.records);
        match self.load.feature {
            Feature::None => {
                let start = |end: &i64| end - end * wanted as i64 / self.records as i64;
                let starts: Vec<_> = self.ends.iter().map(start).collect();
                join_all(stage.groups.iter().map(|group| self.topic.commit_all(group, &starts))).await;
                stage.records -= starts.iter().sum::<i64>() as usize;
            }
            Feature::Filter => {
                stage.settings = "filter.headers = { type = ['paid', 'refund*'] }".to_owned();
                stage.records = self.records.div_ceil(FILTER_PASSES_ONE_IN);
            }
            Feature::Delay { interval } => {
                stage.topic = Rc::new(self.topic.kafka().topic(self.shape.partitions).await);
                let (shape, timetable) = (self.shape, Timetable { first_ms: now_ms() + DELAY_MS, interval });
                let record = move |number| shape.record(number).due_at(timetable.due_ms(number));
                stage.topic.produce((0..self.records).map(record)).await;
                stage.timetable = Some(timetable);
            }
            Feature::Redrive => {
                let letters = self.dead_letters(&stage.groups[0]).await;
                self.topic.commit_all(&stage.groups[0], &self.ends).await;
                stage.settings = format!("dead_letter_topic = '{letters}'");
                stage.dead_letters = Some(letters);
            }
        }
        stage
    }

    /// A dead letter for every record, as the group would have written them.
    async fn dead_letters(&self, group: &str) -> Topic {
        let letter = |record: Record| {
            let headers = [
                ("postern-origin-topic", self.topic.to_string()),
                ("postern-origin-partition", record.partition.to_string()),
                ("postern-origin-offset", record.offset.to_string()),
                ("postern-group", group.to_owned()),
                ("postern-attempts", "20".to_owned()),
                ("postern-reason", "the database is down".to_owned()),
            ];
            headers.into_iter().fold(record.at_time(0), |letter, (name, value)| letter.with_header(name, value))
        };
        let letters: Vec<_> = self.topic.read().await.into_iter().map(letter).collect();
        let topic = self.topic.kafka().topic(self.shape.partitions).await;
        topic.produce(letters).await;
        topic
    }
}
