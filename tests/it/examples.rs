//! The examples, run by the commands in `examples/README.md`.

mod openapi;
mod workers;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use crate::support::*;

const README: &str = include_str!("../../examples/README.md");
const KEYS: usize = 4;

/// One example, with a gateway on its settings. The broker is shared, so its topics and group get names of their own.
struct Example {
    folder: &'static str,
    gateway: Gateway,
    orders: Topic,
    dead: Topic,
    group: String,
    /// A second topic and group, whose lease is short.
    spare: (Topic, String),
    port: u16,
}

impl Example {
    async fn start(folder: &'static str, config: &str) -> Self {
        let (orders, group, port) = (Kafka::shared().topic(2).await, unique("group"), free_port());
        let dead = Kafka::shared().topic_named(&format!("{orders}.dead"), 1, &[]).await;
        let config = config.replace(":3000", &format!(":{port}"));
        let config = config.replace("orders", orders.name()).replace("billing", &group);
        let spare = (Kafka::shared().topic(1).await, unique("group"));
        let config = format!("{config}[groups.{}]\nlease = \"{}ms\"\n", spare.1, workers::LEASE_MS);
        // With this lease, a record that a consumer left unsettled would not come back while the test waits.
        let builder = Gateway::builder().config(config).env("POSTERN_CONSUMER__LEASE", "10m");
        Self { folder, gateway: builder.fixed_ports().start().await, orders, dead, group, spare, port }
    }

    /// The README's command that starts with `start`, less any input that is piped to it.
    fn command(&self, start: &str) -> Command {
        let line = README.lines().filter_map(|line| line.rsplit("' | ").next()).find(|line| line.starts_with(start));
        let line = line.expect(start).replace("orders", self.orders.name()).replace("billing", &self.group);
        let mut command = Command::new("bash");
        command.arg("-c").arg(line);
        command.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(self.folder));
        command.env("SIDECAR_URL", self.gateway.url("")).env("SIDECAR_GRPC", self.gateway.addresses().grpc);
        command.env("PORT", self.port.to_string());
        command
    }

    async fn produce(&self, start: &str, count: usize) {
        let input: String = orders(count).map(|(key, value)| format!("{key} {value}\n")).collect();
        run(&self.command(start), input).await.ok();
        let mut written: Vec<_> = self.orders.read().await;
        written.sort_by(|a, b| a.key.cmp(&b.key));
        let mut expected: Vec<_> = orders(count).collect();
        expected.sort_by(|a, b| a.0.cmp(&b.0));
        assert!(written.iter().map(|it| (it.key_text().to_owned(), it.text().to_owned())).eq(expected));

        let refused = run(&self.command(start), format!("key {}\n", "1".repeat(2 << 20))).await;
        assert!(!refused.status.success(), "{refused:?}");
        assert!((refused.stdout + &refused.stderr).contains("RECORD_TOO_LARGE"));
    }

    /// Stops the consumer in the middle of the backlog, and then restarts the gateway under its successor.
    async fn consume(&mut self, start: &str, count: usize) {
        let first = Process::spawn(start, &self.command(start));
        first.line_with("billed").await;
        assert!(first.terminate().await.success());
        let second = Process::spawn(start, &self.command(start));
        self.orders.fully_committed(&self.group).await;

        self.gateway.restart().await;
        self.orders.produce([Record::new("late", r#"{"total": 0}"#)]).await;
        second.line_with("billed late 0").await;
        assert!(second.terminate().await.success());
        self.orders.fully_committed(&self.group).await;

        let printed = first.stdout() + &second.stdout();
        let mut billed = BTreeMap::<_, Vec<usize>>::new();
        for (key, total) in printed.lines().map(|line| line.rsplit_once(' ').unwrap()) {
            billed.entry(key.to_owned()).or_default().push(total.parse().unwrap());
        }
        let totals = |key| (format!("billed key-{key}"), (key..count).step_by(KEYS).collect());
        assert_eq!(billed, (0..KEYS).map(totals).chain([("billed late".to_owned(), vec![0])]).collect());
        let dead = self.dead.read().await;
        let dead: Vec<_> = dead.iter().map(|record| (record.text(), record.header("postern-attempts"))).collect();
        assert_eq!(dead, [("{}", Some("3"))]);
    }
}

/// Keys and values: `count` good orders, and a bad one in the middle of its key's.
fn orders(count: usize) -> impl Iterator<Item = (String, String)> + Send + 'static {
    let good = |total| (format!("key-{}", total % KEYS), format!(r#"{{"total": {total}}}"#));
    (0..count / 2).map(good).chain([("key-0".to_owned(), "{}".to_owned())]).chain((count / 2..count).map(good))
}

const CONFIG: &str = include_str!("../../examples/postern.toml");

#[tokio::test]
async fn curl_bills_each_order_once_through_a_stop_and_a_restart() {
    let mut example = Example::start("curl", CONFIG).await;
    example.produce("./produce.sh", 8).await;
    example.consume("./consume.sh", 8).await;
}

#[tokio::test]
async fn python_bills_each_order_once_through_stops_outages_slow_work_and_a_stale_receipt() {
    let mut example = Example::start("python", CONFIG).await;
    example.produce("python3 produce.py", 600).await;
    example.consume("python3 consume.py", 600).await;
    example.work_through_trouble("python3 consume.py").await;
}

#[tokio::test]
async fn go_bills_each_order_once_through_stops_outages_slow_work_and_a_stale_receipt() {
    let mut example = Example::start("go", CONFIG).await;
    run(&example.command("buf generate"), "").await.ok();
    example.produce("./postern-go produce", 600).await;
    example.consume("./postern-go consume", 600).await;
    example.work_through_trouble("./postern-go consume").await;
}

#[tokio::test]
async fn node_bills_each_order_once_through_stops_outages_slow_work_and_a_stale_receipt() {
    let mut example = Example::start("node", CONFIG).await;
    example.orders.produce(orders(200).map(|(key, value)| Record::new(key, value))).await;
    example.consume("node consume.js", 200).await;
    example.work_through_trouble("node consume.js").await;
}

#[tokio::test]
async fn node_bills_each_pushed_order_once_through_a_stop_and_a_restart() {
    let mut example = Example::start("node", include_str!("../../examples/node/postern.toml")).await;
    example.orders.produce(orders(600).map(|(key, value)| Record::new(key, value))).await;
    example.consume("node handler.js", 600).await;
}

#[tokio::test]
async fn the_demo_takes_the_examples_settings() {
    assert!(README.contains("postern serve --demo --config postern.toml\n"));
    let gateway = Gateway::builder().demo().config(CONFIG).start().await;
    gateway.post("/v1/topics/orders/records", r#"{"value":1}"#).await.ok();
    let batch = gateway.post("/v1/groups/billing/receive", r#"{"wait_ms":60000}"#).await.ok();
    let reject = serde_json::json!({"reject": [{"receipt": batch["batch_receipt"]}]});
    gateway.post("/v1/groups/billing/settle", reject).await.ok();
    let dead = gateway.post("/v1/topics/orders.dead/read", r#"{"wait_ms":60000}"#).await.ok();
    assert_eq!(dead["records"][0]["value"], 1);
}
