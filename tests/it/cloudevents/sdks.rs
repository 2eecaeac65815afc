//! Each SDK writes its events in both modes, to `raw` and to Kafka. It must then read the same events from Kafka, and
//! be pushed the same in the same modes. The programs make those comparisons.

use super::*;

async fn witness(mut command: Command, events: usize) {
    let (topic, group, port) = (Kafka::shared().topic(1).await, unique("group"), free_port());
    let gateway =
        Gateway::start(&pushing(&group, &topic, port, "push.format = 'cloudevents'\nordering = 'partition'")).await;
    command.args([&gateway.url(&raw_path(&topic)), Kafka::shared().brokers(), topic.name(), &port.to_string()]);
    let printed = run(&command, "").await.ok();
    assert_eq!(printed.trim(), format!("{} events and one plain record", 4 * events));
}

#[tokio::test]
async fn pythons_sdk_gets_its_events_back_on_http_and_on_kafka() {
    witness(python("sdk.py"), 4).await;
}

#[tokio::test]
async fn javas_sdk_gets_its_events_back_on_http_and_on_kafka() {
    let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/kafka"));
    command.args(["java", &format!("{PROGRAMS}/Sdk.java")]);
    witness(command, 3).await;
}
