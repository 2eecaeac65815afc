//! Handlers that were written for Knative and for Dapr, on those projects' own runtimes.

use super::*;

const GUIDE: &str = include_str!("../../../docs/push.md");

/// A gateway with the guide's settings, under names of its own.
struct Billing {
    gateway: Gateway,
    group: String,
    orders: Topic,
    dead: Topic,
    invoices: Topic,
}

impl Billing {
    async fn start(port: u16, edit: fn(String) -> String) -> Self {
        let (kafka, group) = (Kafka::shared(), unique("group"));
        let (orders, dead, invoices) = tokio::join!(kafka.topic(1), kafka.topic(1), kafka.topic(1));
        let config = edit(GUIDE.split("```").nth(1).unwrap().strip_prefix("toml").unwrap().into());
        let config = config.replace(":3000", &format!(":{port}")).replace("billing", &group);
        let names = [("orders", &orders), ("orders.dead", &dead), ("invoices", &invoices)];
        let config =
            names.iter().fold(config, |text, (name, own)| text.replace(&format!("{name:?}"), &format!("'{own}'")));
        Self { gateway: Gateway::start(&config).await, group, orders, dead, invoices }
    }

    async fn post(&self, headers: &[(&str, &str)], body: Value) {
        self.gateway.post_with(&format!("{}?key=k", raw_path(&self.orders)), headers, body.to_string()).await.ok();
    }
}

#[tokio::test]
async fn a_knative_function_is_retried_refuses_and_replies() {
    let port = free_port();
    let function =
        Process::spawn("knative", python("knative_function.py").env("LISTEN_ADDRESS", format!("127.0.0.1:{port}")));
    let billing = Billing::start(port, |config| config).await;
    function.line_with("function starting").await;
    billing.post(&BINARY, json!({"do": "reply in binary"})).await;
    billing.post(&[STRUCTURED], envelope("2", json!({"do": "refuse"}))).await;
    billing.post(&[STRUCTURED], envelope("3", json!({"do": "fail once"}))).await;
    billing.post(&[], json!({"do": "reply"})).await;
    billing.orders.fully_committed(&billing.group).await;

    let (invoices, dead) = tokio::join!(billing.invoices.read(), billing.dead.read());
    let [binary, retried, plain] = &invoices[..] else { panic!("{invoices:?}") };
    assert_eq!((binary.header("ce_subject"), binary.json()), (Some("1"), json!({"status": "RETRY"})));
    assert_eq!([&retried.json()["subject"], &plain.json()["subject"]], ["3", "0-3"]);
    assert!(invoices.iter().all(|invoice| invoice.key_text() == "ledger"));
    let [letter] = &dead[..] else { panic!("{dead:?}") };
    assert_eq!((&letter.json()["id"], letter.header("postern-attempts")), (&json!("2"), Some("1")));
    assert!(letter.header("postern-reason").unwrap().starts_with("HTTP 400"));

    // A reply that cannot be written leaves its record unsettled.
    billing.invoices.delete().await;
    billing.post(&BINARY, json!({"do": "reply"})).await;
    eventually("the record to be stuck", async || {
        let status = billing.gateway.get(&format!("/v1/groups/{}", billing.group)).await.ok();
        status["stuck"][0]["last_reason"].as_str().is_some_and(|reason| reason.starts_with("writing the reply to"))
    })
    .await;
    assert_eq!(billing.orders.committed(&billing.group).await, [4]);
}

#[tokio::test]
async fn a_dapr_subscriber_gets_its_envelope_for_every_record_and_its_answers_count() {
    let port = free_port();
    let app = Process::spawn("dapr", python("dapr_app.py").arg(port.to_string()));
    let billing =
        Billing::start(port, |config| config.replace(r#"reply_topic = "invoices""#, "dapr_pubsub = 'bus'")).await;
    app.line_with("Uvicorn running").await;
    let as_dapr_writes = |id, answers| {
        let mut event = envelope(id, json!({"answers": answers}));
        (event["datacontenttype"], event["pubsubname"]) = ("application/json".into(), "earlier".into());
        event
    };
    billing.post(&BINARY, json!({"answers": ["RETRY", "FAILED", "SUCCESS"]})).await;
    billing.post(&[], as_dapr_writes("2", json!([404, 400, ""]))).await;
    billing.post(&[STRUCTURED], as_dapr_writes("3", json!(["DROP"]))).await;
    billing.post(&[], json!({"answers": ["SUCCESS"]})).await;
    billing.orders.fully_committed(&billing.group).await;

    let events: Vec<Value> = app.stdout().lines().map(|line| line.parse().unwrap()).collect();
    let field = |name: &str| events.iter().map(|event| event[name].as_str().unwrap()).collect::<Vec<_>>();
    assert_eq!(field("id"), ["1", "1", "1", "2", "2", "2", "3", "0-3"]);
    assert_eq!(field("pubsubname"), ["bus", "bus", "bus", "earlier", "earlier", "earlier", "earlier", "bus"]);
    assert_eq!(field("topic"), [billing.orders.name(); 8]);
    let dead = billing.dead.read().await;
    assert_eq!(Vec::from_iter(dead.iter().map(|it| it.header("postern-origin-offset"))), [Some("2")]);
}
