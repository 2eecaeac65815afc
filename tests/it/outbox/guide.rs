//! What the guide tells a user to do, and the settings and tables that cannot work.

use super::*;

#[tokio::test]
async fn committed_rows_arrive_untouched_on_javas_partition_whatever_order_they_commit_in() {
    let (scene, kafka) = (Scene::new().await, Kafka::shared());
    let (topic, twin, late) = tokio::join!(kafka.topic(7), kafka.topic(7), kafka.topic(1));
    let gateway = scene.gateway().await;
    scene.run(&outbox_sql(1).replace("payments", &topic)).await;
    let mut records = vec![Record::new("alice", r#"{"total":42.50}"#).with_header("type", "paid")];

    let mut odd = Record::new(b"\0\xff", b"\0\\x00\xfe").with_header("a", b"\xff\r\n").with_header("é", "");
    odd.headers.push(("a".into(), None));
    records.extend([odd, Record::tombstone("alice"), Record::new("bob", "")]);
    records.extend(Record::numbered(40, 20));
    for Record { key, value, headers, .. } in &records[1..] {
        let parts: Vec<_> =
            headers.iter().flat_map(|(name, value)| [Some(name.as_bytes()), value.as_deref()]).collect();
        let sql = "INSERT INTO postern_outbox (topic, key, value, headers) VALUES ($1, $2, $3, $4)";
        scene.database.execute(sql, &[&topic.name(), key, value, &parts]).await.unwrap();
    }
    twin.produce(records.clone()).await;
    let stored = async |topic: &Topic| -> Vec<_> {
        let found = topic.read_at_least(records.len()).await;
        found.into_iter().map(|record| Record { offset: 0, timestamp: 0, ..record }).collect()
    };
    assert_eq!(stored(&topic).await, stored(&twin).await);

    let (slow, undone) = tokio::join!(scene.server.connect(), scene.server.connect());
    for (database, value) in [(&slow, "lowest id"), (&undone, "rolled back")] {
        database.batch_execute("BEGIN").await.unwrap();
        insert(database, &late, "a", value).await;
    }
    insert(&scene.database, &late, "b", "highest id").await;
    assert_eq!(values(&late, 1).await, ["highest id"]);
    undone.batch_execute("ROLLBACK").await.unwrap();
    slow.batch_execute("COMMIT").await.unwrap();
    scene.emptied().await;
    assert_eq!(values(&late, 2).await, ["highest id", "lowest id"]);
    let published = async || gateway.metric("postern_outbox_published_rows_total", &[]).await == 46.0;
    eventually("each row to be counted", published).await;

    assert!(gateway.terminate().await.success());
    assert_eq!(scene.texts("SELECT (expires_at <= now())::text FROM postern_outbox_relay").await, ["true"]);
}

#[tokio::test]
async fn more_topics_than_sessions_take_turns_in_a_table_with_an_awkward_name() {
    let (scene, prefix) = (Scene::new().await, unique("topic"));
    let quoted = r#""My Schema"."Out""; {relay} $1 --'""#;
    scene.run(&format!(r#"CREATE SCHEMA "My Schema"; {}"#, outbox_sql(0).replace("postern_outbox", quoted))).await;
    let topics: Vec<_> = (1..=70).map(|number| Kafka::shared().adopt(&format!("{prefix}-{number}"))).collect();
    let rows = format!("SELECT '{prefix}-' || number, 'v' FROM generate_series(1, 70) AS number");
    scene.run(&format!("INSERT INTO {quoted} (topic, value) {rows}")).await;
    let config = scene.config() + "[producer]\ncreate_topics = true";
    let builder = Gateway::builder().config(config).env("POSTERN_OUTBOX__TABLE", r#"My Schema.Out"; {relay} $1 --'"#);
    let _gateway = builder.start().await;
    scene.shows(&format!("SELECT count(*)::text FROM {quoted}"), &["0"]).await;
    for topic in [&topics[0], &topics[8], &topics[69]] {
        assert_eq!(values(topic, 1).await, ["v"]);
    }
}

#[tokio::test]
async fn settings_and_tables_that_cannot_work_are_refused_with_their_cause() {
    let scene = Scene::new().await;
    for (builder, cause) in [
        (Gateway::builder().config("[outbox]"), "[outbox] needs url or url_file"),
        (Gateway::builder().config(scene.config()).demo(), "[outbox] needs real Kafka"),
        (Gateway::builder().config(scene.config() + "table = 'a.b.c'"), "table must be NAME or SCHEMA.NAME"),
        (Gateway::builder().config(scene.config() + &format!("table = '{}'", "a".repeat(56))), "1 to 55"),
        (Gateway::builder().config(scene.config() + "poll_interval = '0s'"), "poll_interval must be"),
    ] {
        let said = builder.refusal().await.stderr;
        assert!(said.contains(cause), "{cause}: {said}");
    }

    let check = async |url: &str, code, says: &str| {
        let mut command = postern();
        command.args(["check", "--brokers", Kafka::shared().brokers()]);
        let output = run(command.env("POSTERN_POSTGRES__URL", url).env("POSTERN_OUTBOX__TABLE", "t"), "").await;
        assert!(output.status.code() == Some(code) && output.stdout.contains(says), "{says}: {output:?}");
        assert!(output.stdout.contains("ok    outbox markers"), "{output:?}");
    };
    let (owner, app) = (scene.server.url(), format!("postgres://app:secret@{}/postgres", scene.server.address()));
    scene.run("CREATE ROLE app LOGIN PASSWORD 'secret'; REVOKE CREATE ON SCHEMA public FROM PUBLIC").await;
    for (change, url, cause) in [
        ("", &owner, r#"the table "t" does not exist"#),
        ("ALTER TABLE postern_outbox RENAME TO t; ALTER TABLE t DROP error", &owner, "lacks the column `error text`"),
        ("ALTER TABLE t ADD error text, SET UNLOGGED", &owner, "logged"),
        ("ALTER TABLE t SET LOGGED; ALTER TABLE t ALTER id SET CACHE 20", &owner, "CACHE 1"),
        ("ALTER TABLE t ALTER id SET CACHE 1", &app, "needs SELECT, UPDATE and DELETE"),
        ("GRANT SELECT, UPDATE, DELETE ON t TO app; ALTER TABLE t ENABLE ROW LEVEL SECURITY", &app, "row security"),
        ("ALTER TABLE t DISABLE ROW LEVEL SECURITY", &app, "cannot create"),
    ] {
        scene.run(change).await;
        check(url, 1, cause).await;
    }
    check(&owner, 0, "ok    outbox: the table is fit, and no gateway relays it").await;
    check(&app, 1, "grant SELECT, INSERT and UPDATE").await;
    scene.run("COMMENT ON TABLE t_relay IS 'postern format 2'").await;
    check(&owner, 1, "format 2").await;
    scene.run("ALTER TABLE t SET UNLOGGED").await;
    let unfit = Gateway::builder().config(scene.config() + "table = 't'").refusal().await;
    assert!(unfit.status.code() == Some(2) && unfit.stderr.contains("must be a table that is logged"), "{unfit:?}");

    // The application's migration may have yet to run, so a gateway waits for its table.
    let gateway = scene.gateway().await;
    gateway.logged("does not exist").await;
    assert!(status_page(&gateway).await.contains("Outbox: the outbox in PostgreSQL is unavailable"));
    eventually("the age to rise", async || gateway.metric("postern_outbox_oldest_row_age_seconds", &[]).await > 0.5)
        .await;
    scene.run(&outbox_sql(0)).await;
    eventually("the lease", async || gateway.metric("postern_outbox_relaying", &[]).await == 1.0).await;
}
