//! The SQL and the commands of the manual, run as they are printed there.

use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::transfers::{SCHEMA, example, transfer};
use super::{BRISK, Group, in_postgres};
use crate::support::{Gateway, Kafka, Page, Postgres, Process, eventually, free_port, run};

fn block(language: &str, beginning: &str) -> String {
    Page::read("docs/exactly-once.md").block(language, beginning).to_owned()
}

fn sql(beginning: &str) -> String {
    block("sql", beginning)
}

#[test]
fn the_manual_prints_the_table_that_the_gateway_creates() {
    let block = format!("```sql\n{}```", include_str!("../../../src/postgres/table.sql"));
    assert!(Page::read("docs/formats.md").contains(&block));
}

#[tokio::test]
async fn the_manuals_commands_book_a_transfer_both_ways() {
    let (server, transfers, entries) =
        tokio::join!(Postgres::start(), Kafka::shared().topic(1), Kafka::shared().topic(1));
    let address = format!("127.0.0.1:{}", free_port());
    let commands = block("sh", "cd examples/transfers");
    // Only names and ports differ. Each program that stays is run by itself, so that it cannot outlive the test.
    let commands = commands
        .replace("localhost:9092", &format!("{} --http {address}", Kafka::shared().brokers()))
        .replace("localhost:8082/v1/topics/transfers", &format!("{address}/v1/topics/{transfers}"))
        .replace("kafka.py", &format!("kafka.py --transfers {transfers} --entries {entries} --group {entries}"))
        .replace("postgres.py", &format!("postgres.py --transfers {transfers}"));
    let binaries = Path::new(env!("CARGO_BIN_EXE_postern")).parent().unwrap();
    let shell = |line: &str| {
        let mut command = Command::new("bash");
        command.args(["-c", line]).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/transfers"));
        command.env_clear().env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
        command.env("DATABASE_URL", server.url()).env("SIDECAR_URL", format!("http://{address}"));
        command.envs([
            ("POSTERN_GRPC", "127.0.0.1:0"),
            ("POSTERN_OPS", "127.0.0.1:0"),
            ("PYTHONDONTWRITEBYTECODE", "1"),
        ]);
        command
    };
    let mut running = Vec::new();
    for line in commands.lines().filter(|line| *line != "cd examples/transfers") {
        match line.strip_suffix(" &") {
            Some(line) => running.push(Process::spawn(line, &shell(&format!("exec env {line}")))),
            None => drop(run(&shell(line), "").await.ok()),
        }
        if let [gateway] = &running[..] {
            gateway.line_with(r#""ready""#).await;
        }
    }

    assert_eq!(entries.read_at_least(2).await[1].json(), json!({"transfer": "t-1", "cents": 250}));
    let (database, balance) = (server.connect().await, "SELECT cents FROM balances WHERE account = 'ann'");
    let row = eventually("the balance", async || database.query_one(balance, &[]).await).await;
    assert_eq!(row.get::<_, i64>(0), -250);
    running.truncate(1);
    assert!(running[0].terminate().await.success());
}

#[tokio::test]
async fn the_inbox_applies_a_record_once_however_often_it_is_delivered() {
    let (server, topic) = (Postgres::start().await, Kafka::shared().topic(1).await);
    let (gateway, database) = (Gateway::start(BRISK).await, server.connect().await);
    database.batch_execute(&format!("{}; CREATE TABLE work (done bigint)", sql("CREATE TABLE inbox"))).await.unwrap();
    topic.produce((0..3).map(transfer)).await;
    let group = Group::new(&gateway, &topic);
    let apply = async |offset: i64| {
        let mut connection = server.connect().await;
        let transaction = connection.transaction().await.unwrap();
        let new = transaction.execute(&sql("INSERT INTO inbox"), &[&group.name, &group.topic, &0, &offset]).await;
        if new.unwrap() == 1 {
            transaction.execute("INSERT INTO work VALUES ($1)", &[&offset]).await.unwrap();
        }
        transaction.commit().await.unwrap();
    };

    let unacked = group.batch(1).await;
    apply(unacked.offsets()[0]).await;
    group.call("settle", json!({"release": [{"receipt": unacked.receipt}]})).await.ok();
    for offset in group.drain().await {
        // A worker and a zombie at once.
        tokio::join!(apply(offset), apply(offset));
    }
    let done = database.query_one("SELECT array_agg(done ORDER BY done) FROM work", &[]).await.unwrap();
    assert_eq!(done.get::<_, Vec<i64>>(0), [0, 1, 2]);
    let pruned = database.execute(&sql("DELETE FROM inbox"), &[&group.name, &group.topic, &0, &2_i64]).await;
    assert_eq!(pruned.unwrap(), 2);
}

#[tokio::test]
async fn the_row_lock_example_drops_a_batch_from_before_a_seek() {
    let (server, topic) = (Postgres::start().await, Kafka::shared().topic(1).await);
    let (gateway, database) = (Gateway::start(&in_postgres(&server, "")).await, server.connect().await);
    database.batch_execute(SCHEMA).await.unwrap();
    let group = Group::new(&gateway, &topic);
    let mut command = example("kafka_to_postgres.py", &gateway, &group.name, &topic);
    let worker = Process::spawn("worker", command.env("DATABASE_URL", server.url()));
    let booked = async || {
        let sql = "SELECT coalesce(array_agg(transfer ORDER BY transfer), '{}') FROM entries WHERE cents > 0";
        database.query_one(sql, &[]).await.unwrap().get::<_, Vec<String>>(0)
    };
    topic.produce((0..2).map(transfer)).await;
    eventually("two transfers", async || booked().await.len() == 2).await;

    eventually("the worker to freeze in a receive", async || {
        worker.thaw();
        eventually("a receive", async || group.status().await["receivers"] == 1).await;
        worker.freeze();
        let status = group.status().await;
        status["receivers"] == 1 && status["in_flight"] == 0
    })
    .await;
    topic.produce([transfer(2)]).await;
    eventually("the third to be handed over", async || group.status().await["in_flight"] == 1).await;
    database.batch_execute("DELETE FROM entries").await.unwrap();
    group.seek(0, 0).await.ok();
    worker.thaw();
    group.rows_become(&database, &[3]).await;
    assert_eq!(booked().await, ["t-0", "t-1", "t-2"]);
}
