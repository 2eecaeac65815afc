//! Reading a whole topic without a group.

use std::time::Duration;

use crate::consume::Tally;
use crate::contender::{Api, Entrant, Server};
use crate::rows::Row;
use crate::sample::Sample;
use crate::site::Site;
use crate::support::{Topic, proto};
use crate::trial::{Bench, Line, Trial};
use crate::wire::{Connection, Request, json_strings};

pub async fn measure(bench: &Bench, row: &Row, site: &Site, records: usize) -> Vec<Line> {
    let records = bench.options.full_or_quick(records, records / 4);
    let topic = site.kafka.topic(row.shape.partitions).await;
    topic.produce(row.shape.records(records)).await;
    let prepare = async |Entrant { api, variant, .. }| {
        let server = site.start(&bench.options, row, variant, "").await;
        Reading { server, api, topic: &topic, keys: row.shape.keys, records }
    };
    bench.compare(row, row.entrants(), prepare).await
}

struct Reading<'a> {
    server: Server<'a>,
    api: Api,
    topic: &'a Topic,
    keys: usize,
    records: usize,
}

impl Trial for Reading<'_> {
    fn needs_unmeasured_run(&self) -> bool {
        false
    }

    async fn run(&mut self, _: Duration) -> Sample {
        let mut connection = Connection::open(&self.server.endpoint(self.api), self.api).await;
        let mut tally = Tally::new(self.server.pid(), self.keys, 1, self.records);
        if self.api.is_grpc() {
            let read =
                proto::ReadRequest { topic: self.topic.to_string(), from: "earliest".into(), ..Default::default() };
            let mut stream = connection.replies(&Request::grpc("/postern.v1.TopicService/Read", &read)).await;
            while !tally.is_complete() {
                tally.count(0, &stream.next().await, false);
            }
        } else {
            let (path, mut body) = (format!("/v1/topics/{}/read", self.topic), r#"{"from":"earliest"}"#.to_owned());
            while !tally.is_complete() {
                let reply = connection.call(&Request::json(&path, &body)).await;
                tally.count(0, &reply, false);
                body = format!(r#"{{"cursor":"{}"}}"#, json_strings(&reply, "cursor").next().unwrap());
            }
        }
        tally.sample()
    }
}
