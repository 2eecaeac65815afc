//! The README, the tutorial and the opening of each guide, followed as they are printed.

mod links;
mod reader;

use serde_json::json;

use self::reader::Reader;
use crate::support::*;

fn order(key: &str) -> Record {
    Record::new(key, r#"{"total":1}"#)
}

/// Follows a guide's opening, with its settings, on a topic that has these records.
async fn follow(path: &str, records: Vec<Record>) -> Reader {
    let (mut reader, opening) = (Reader::new().await, Page::read(path).opening());
    reader.orders.produce(records).await;
    reader.save(&opening);
    reader.serve().await;
    reader.run(&opening).await;
    reader
}

#[tokio::test]
async fn the_readme_leads_to_a_produced_and_consumed_record() {
    let opening = Page::read("README.md").opening();
    let calls = opening.block("sh", "curl ");
    // The first command and the installation are whole builds, so the binary that is built already stands in.
    assert_eq!(opening.block("sh", ""), "scripts/demo\n");
    assert!(Page::read("scripts/demo").ends_with(" -- serve --demo \"$@\"\n"));
    Reader::new().await.script(&format!("postern serve --demo\n{calls}")).await;

    let mut reader = Reader::new().await;
    let (_, on_kafka) = opening.block("sh", "cargo install --locked --path .\n").split_once('\n').unwrap();
    reader.script(&format!("{on_kafka}{calls}")).await;
    reader.orders.fully_committed(&reader.group).await;
    assert_eq!(reader.orders.read().await[0].text(), r#"{"total":42.50}"#);
}

#[tokio::test]
async fn the_readmes_worker_acks_good_orders_and_retries_a_bad_one() {
    let mut reader = Reader::new().await;
    reader.orders.produce([order("alice"), Record::new("bob", "{}"), order("carol")]).await;
    reader.save(&Page::read("README.md"));
    reader.serve().await;
    reader.script("python3 worker.py\n# billed alice 1\n# billed carol 1").await;
    reader.script("postern group describe billing\n# KeyError('total')").await;
    eventually("the commit", async || reader.orders.committed(&reader.group).await == [1]).await;
}

#[tokio::test]
async fn the_tutorials_worker_retries_rejects_stops_cleanly_and_takes_a_redrive() {
    let (locally, _) = Page::read("docs/tutorial.md").around("Run it in a pod");
    let (first, second) = locally.around("Press Ctrl-C");
    // The tutorial ends on real Kafka, so its steps must hold there too.
    for demo in [true, false] {
        let mut reader = Reader::new().await;
        reader.save(&first);
        let steps = first.blocks("sh").concat();
        reader.script(&if demo { steps } else { steps.replace(" --demo", "") }).await;
        reader.latest().line_with("billed alice").await;
        reader.latest().signal("INT");
        assert!(reader.latest().exited().await.success());
        reader.run(&second).await;
        assert!(reader.latest().terminate().await.success());
        assert_eq!(reader.latest().stdout(), "billed bob\n");
        if !demo {
            let letters = reader.dead.read().await;
            let attempts = |key| letters.iter().find(|it| it.key_text() == key)?.header("postern-attempts");
            assert_eq!([attempts("alice"), attempts("bob"), attempts("carol")], [None, Some("3"), Some("1")]);
            reader.orders.fully_committed(&reader.group).await;
        }
    }
}

#[tokio::test]
async fn the_tutorials_worker_waits_for_its_gateway() {
    let mut reader = Reader::new().await;
    reader.orders.produce([order("alice")]).await;
    reader.save(&Page::read("docs/tutorial.md"));
    reader.script("python3 worker.py\n# no gateway\npostern serve --config postern.toml\n# billed alice").await;
}

#[tokio::test]
async fn a_repeated_write_is_stored_once() {
    assert_eq!(follow("docs/producing.md", vec![]).await.orders.read().await.len(), 1);
}

#[tokio::test]
async fn a_batch_is_acked_by_its_one_receipt() {
    let reader = follow("docs/consuming.md", vec![order("alice"), order("bob")]).await;
    reader.orders.fully_committed(&reader.group).await;
}

#[tokio::test]
async fn a_long_job_is_extended_and_then_acked() {
    let reader = follow("docs/long-jobs.md", vec![order("alice")]).await;
    reader.orders.fully_committed(&reader.group).await;
}

#[tokio::test]
async fn a_rejected_record_is_listed_and_redriven_under_its_first_offset() {
    let mut reader = follow("docs/dead-letters.md", vec![order("alice")]).await;
    assert_eq!(reader.dead.read().await[0].header("postern-reason"), Some("no such account"));
    reader.script("curl localhost:8082/v1/groups/billing/receive -d {}\n# \"offset\":0").await;
}

#[tokio::test]
async fn a_delayed_record_is_written_at_once_and_held() {
    let records = follow("docs/waiting.md", vec![]).await.orders.read().await;
    assert!(records[0].header(DELIVER_AT).unwrap().parse::<i64>().unwrap() > now_ms());
}

#[tokio::test]
async fn a_transaction_writes_and_acks() {
    let mut reader = Reader::new().await;
    let billed = Kafka::shared().topic_named(&format!("{}.billed", reader.orders), 1, &[]).await;
    reader.orders.produce([order("alice")]).await;
    reader.serve().await;
    reader.run(&Page::read("docs/exactly-once.md").opening()).await;
    assert_eq!(billed.read_at_least(1).await[0].json(), json!(42));
    reader.orders.fully_committed(&reader.group).await;
}

#[tokio::test]
async fn a_service_is_tested_against_the_demo() {
    let mut reader = Reader::new().await;
    reader.save(&Page::read("docs/tutorial.md"));
    reader.run(&Page::read("docs/testing-your-service.md")).await;
}

#[tokio::test]
async fn an_operator_finds_a_stuck_record_and_steers_its_group() {
    let mut reader = Reader::new().await;
    reader.orders.produce([Record::new("bob", "{}")]).await;
    reader.save(&Page::read("docs/production.md"));
    reader.save(&Page::read("README.md"));
    reader.serve().await;
    reader.script("python3 worker.py\npostern group describe billing\n# KeyError").await;
    reader.run(&Page::read("docs/operations.md")).await;
    assert_eq!(reader.dead.read().await[0].key_text(), "bob");
}

#[tokio::test]
async fn the_resources_are_those_of_the_manifest_and_memory_is_shown() {
    let page = Page::read("docs/memory.md");
    let manifest = Page::read("deploy/manifest.yaml");
    let unindented = |text: &str| text.lines().map(str::trim).collect::<Vec<_>>().join("\n");
    assert!(unindented(&manifest).contains(&unindented(page.block("yaml", "resources:"))));
    let mut reader = Reader::new().await;
    reader.serve().await;
    reader.run(&page).await;
}

#[tokio::test]
async fn the_checks_pass_on_a_working_cluster() {
    let mut reader = Reader::new().await;
    for path in ["docs/hosted-kafka.md", "docs/production.md"] {
        let opening = Page::read(path).opening();
        reader.save(&opening);
        reader.run(&opening).await;
    }
}

#[tokio::test]
async fn a_token_lets_its_caller_in_and_keeps_others_out() {
    let (mut reader, opening) = (Reader::new().await, Page::read("docs/security.md").opening());
    reader.save(&opening);
    reader.run(&opening).await;
}

#[tokio::test]
async fn a_serializer_keeps_every_digit_or_refuses() {
    let (mut reader, opening) = (Reader::new().await, Page::read("docs/schemas.md").opening());
    let registry = Registry::start().await;
    registry.register(&format!("{}-value", reader.orders), "AVRO", opening.block("json", ""));
    reader.save(&opening);
    reader
        .script(&format!("POSTERN_SCHEMA_REGISTRY__URL={} postern serve --config postern.toml", registry.url()))
        .await;
    reader.run(&opening).await;
    assert_eq!(reader.orders.read().await.len(), 1);
}

#[tokio::test]
async fn the_groups_that_the_guides_declare_start() {
    for path in ["docs/consuming.md", "docs/waiting.md"] {
        let page = Page::read(path);
        assert!(!page.blocks("toml").is_empty());
        for block in page.blocks("toml") {
            let gateway = Gateway::start(&block.replace("orders", &unique("orders"))).await;
            assert_eq!(gateway.get("/v1/groups").await.ok()["groups"][0]["name"], "billing");
        }
    }
}
