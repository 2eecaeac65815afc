//! The outbox: how fast a backlog of rows reaches Kafka, and how soon one row does when all is idle.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{Offset, TopicPartitionList};

use crate::data::{self, Shape};
use crate::rows::Row;
use crate::sample::{Latencies, Meter, Sample};
use crate::site::Site;
use crate::support::{Gateway, Postgres, Record, TIMEOUT, Topic, blocking, outbox_sql};
use crate::trial::{Bench, Line, Trial};

#[derive(Clone, Copy)]
pub enum Load {
    /// So many rows.
    Backlog(usize),
    Idle,
}

impl Load {
    pub fn describe(self) -> String {
        match self {
            Self::Backlog(rows) => format!("Publish and delete a backlog of {rows} outbox rows"),
            Self::Idle => {
                "From the start of an outbox row's commit to a read_committed consumer, otherwise idle".into()
            }
        }
    }
}

pub async fn measure(bench: &Bench, row: &Row, site: &Site, load: Load) -> Vec<Line> {
    let prepare = async |_| {
        let (server, topic) = (Postgres::start().await, site.kafka.topic(row.shape.partitions).await);
        let database = server.connect().await;
        // The tests' server never waits for its disk.
        for sql in ["ALTER SYSTEM SET fsync = on", "SELECT pg_reload_conf()", &outbox_sql(0)] {
            database.batch_execute(sql).await.unwrap();
        }
        let tables = format!("[postgres]\nurl = '{}'\n[outbox]", server.url());
        let gateway = site.postern(&bench.options, &tables).start().await;
        let load = match load {
            Load::Backlog(rows) => Load::Backlog(bench.options.full_or_quick(rows, rows / 5)),
            Load::Idle => Load::Idle,
        };
        let mut relay =
            Relay { load, shape: row.shape, inserted: 0, reader: None, gateway, database, _server: server, topic };
        // The first rows wait for the relay to start.
        match load {
            Load::Backlog(_) => drop(relay.drain(100).await),
            Load::Idle => drop(relay.trip().await),
        }
        relay
    };
    bench.compare(row, row.entrants(), prepare).await
}

struct Relay {
    load: Load,
    shape: Shape,
    inserted: usize,
    reader: Option<Arc<BaseConsumer>>,
    gateway: Gateway,
    database: tokio_postgres::Client,
    _server: Postgres,
    topic: Topic,
}

impl Relay {
    /// Leaves the transaction open.
    async fn insert(&mut self, count: usize) {
        let numbers = self.inserted..self.inserted + count;
        let (keys, values): (Vec<_>, Vec<_>) =
            numbers.map(|number| (self.shape.key(number).into_bytes(), self.shape.value(number))).unzip();
        let sql = "INSERT INTO postern_outbox (topic, key, value) SELECT $1, * FROM unnest($2::bytea[], $3::bytea[])";
        self.database.batch_execute("BEGIN").await.unwrap();
        self.database.execute(sql, &[&self.topic.name(), &keys, &values]).await.unwrap();
        self.inserted += count;
    }

    async fn drain(&mut self, rows: usize) -> Sample {
        self.insert(rows).await;
        let meter = Meter::start(self.gateway.process().pid());
        self.database.batch_execute("COMMIT").await.unwrap();
        while self.gateway.metric("postern_outbox_published_rows_total", &[]).await < self.inserted as f64 {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        meter.stop(rows)
    }

    async fn trip(&mut self) -> Duration {
        let reader = self.reader.get_or_insert_with(|| reader(&self.topic, self.shape.partitions)).clone();
        let number = self.inserted;
        self.insert(1).await;
        // At any moment between two looks for new rows.
        tokio::time::sleep(Duration::from_micros(fastrand::u64(20_000..40_000))).await;
        let started = Instant::now();
        self.database.batch_execute("COMMIT").await.unwrap();
        let (record, arrived) =
            blocking(move || (Record::from(&reader.poll(TIMEOUT).unwrap().unwrap()), Instant::now())).await;
        assert!(record.value == Some(self.shape.value(number)), "another record arrived than was inserted");
        arrived - started
    }
}

fn reader(topic: &Topic, partitions: i32) -> Arc<BaseConsumer> {
    let settings = [("group.id", "witness"), ("enable.auto.commit", "false"), ("isolation.level", "read_committed")];
    let (reader, mut list): (BaseConsumer, _) =
        (topic.kafka().client_config(&settings).create().unwrap(), TopicPartitionList::new());
    list.add_partition_range(topic, 0, partitions - 1);
    list.set_all_offsets(Offset::Beginning).unwrap();
    reader.assign(&list).unwrap();
    Arc::new(reader)
}

impl Trial for Relay {
    fn needs_unmeasured_run(&self) -> bool {
        false
    }

    async fn run(&mut self, duration: Duration) -> Sample {
        if let Load::Backlog(rows) = self.load {
            return self.drain(rows).await;
        }
        // Trips are far apart, so a run needs longer than others to have a tail.
        let (mut latencies, ends) = (Latencies::default(), Instant::now() + 4 * duration);
        while Instant::now() < ends {
            latencies.record(self.trip().await);
        }
        latencies.sample()
    }

    async fn verify(&mut self) {
        let (shape, next) = (self.shape, (0..self.shape.keys).collect::<Vec<_>>());
        let in_order = move |next: &mut Vec<usize>, message: &rdkafka::message::BorrowedMessage<'_>| {
            let record = Record::from(message);
            shape.check(&record);
            let number = data::numbers(record.text().as_bytes(), false).next().unwrap();
            assert_eq!(number, next[number % shape.keys], "a row was lost, repeated or overtaken");
            next[number % shape.keys] += shape.keys;
        };
        let next = self.topic.fold("read_committed", Offset::Beginning, next, in_order).await;
        assert!(next.iter().all(|&number| number >= self.inserted), "a row is missing");
    }
}
