//! Published client libraries, unmodified, as consumers.

use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

const PYTHON: &str = r#"
import asyncio, base64, sys
from kafka_bridge_client import KafkaBridgeConsumer
import kafka_rest.kafka_rest as nlp

url, topic, group = sys.argv[1:]

async def consume(proxy, count):
    consumer = KafkaBridgeConsumer(
        topic, bootstrap_server=url, group_id=f"{group}-{proxy}", consumer_name="worker", proxy=proxy,
        auto_offset_reset="earliest", enable_auto_commit=False, sleep_interval_seconds=0, client_timeout_seconds=100)
    values = []
    async with consumer:
        async for record in consumer.get_records(max_bytes=20):
            values.append(base64.b64decode(record["value"]).decode())
            if len(values) == count:
                await consumer.commit()
                return "".join(values)

async def main():
    print(*await asyncio.gather(consume("confluent", 5), consume("strimzi", 5)))

asyncio.run(main())
nlp.Producer(kafka_rest_api_url=url, topic_id=topic).produce(["hello"], "greet", keys=["k"])
with nlp.Consumer(kafka_rest_api_url=url, topic_id=topic.removesuffix("-response"), consumer_group=group) as consumer:
    print(*(record["value"]["payload"] for found in consumer.consume_all(["k"], 0) for record in found))
"#;

#[tokio::test]
async fn clients_from_pypi_consume_and_commit_as_they_do_on_each_proxy() {
    let (gateway, group) = (Gateway::start("").await, unique("group"));
    // The second library reads only topics with this suffix.
    let topic = Kafka::shared().topic_named(&format!("{}-response", unique("topic")), 1, &[]).await;
    topic.produce(Record::numbered(8, 1)).await;
    let mut python = Command::new("python3");
    python.args(["-c", PYTHON, &gateway.url(""), &topic, &group]).env("no_proxy", "*");
    assert_eq!(run(&python, "").await.ok(), "01234 01234\nhello\n");
    // The first commits its last record's offset to both, which Strimzi Bridge takes for the next one's.
    for (suffix, committed) in [("-confluent", 5), ("-strimzi", 4), ("", 9)] {
        assert_eq!(topic.committed(&format!("{group}{suffix}")).await, [committed], "{suffix}");
    }
}

const NODE: &str = r#"
const KafkaRest = require("kafka-rest");
const [url, topic, group] = process.argv.slice(1);
const call = (start) => new Promise((resolve, reject) => start((error, it) => (error ? reject(error) : resolve(it))));

async function roundTrip(format, topic, ...produced) {
  const kafka = new KafkaRest({ url });
  await call((done) => kafka.topic(topic).produce(...produced, done));
  const settings = { format, "auto.offset.reset": "smallest", "auto.commit.enable": "false" };
  const instance = await call((done) => kafka.consumer(`${group}-${format}`).join(settings, done));
  const records = await call((done) => instance.subscribe(topic).on("error", done).on("data", (it) => done(null, it)));
  await call((done) => instance.commit(done));
  await call((done) => instance.shutdown(done));
  return records.map(({ value }) => (format === "avro" ? value.name : value.toString())).join();
}

const schema = new KafkaRest.AvroSchema({ type: "record", name: "User", fields: [{ name: "name", type: "string" }] });
Promise.all([roundTrip("binary", topic, "one", "two"), roundTrip("avro", `${topic}-avro`, schema, { name: "Al" })])
  .then((values) => console.log(values.join(" ")));
"#;

/// Where `need_node` in `scripts/tools.sh` installs.
fn node_modules() -> PathBuf {
    let home = || PathBuf::from(std::env::var_os("HOME").unwrap()).join(".cache");
    std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("postern/node/node_modules")
}

#[tokio::test]
async fn confluents_client_from_npm_produces_consumes_and_commits_in_v1() {
    let (registry, topic, group) = (Registry::start().await, Kafka::shared().topic(1).await, unique("group"));
    let avro = Kafka::shared().topic_named(&format!("{topic}-avro"), 1, &[]).await;
    let gateway = Gateway::start(&format!("[schema_registry]\nurl = {:?}", registry.url())).await;
    let mut node = Command::new("node");
    node.args(["-e", NODE, &gateway.url(""), &topic, &group]).env("NODE_PATH", node_modules());
    assert_eq!(run(&node, "").await.ok(), "one,two Al\n");
    assert_eq!(topic.read().await.iter().map(Record::text).collect::<Vec<_>>(), ["one", "two"]);
    assert_eq!(topic.committed(&format!("{group}-binary")).await, [2]);
    assert_eq!(avro.committed(&format!("{group}-avro")).await, [1]);
}
