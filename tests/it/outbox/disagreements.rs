//! Markers that vanish, and databases that go back in time or are copied.

use rdkafka::admin::{AdminClient, AdminOptions};

use super::*;

const IN_DOUBT: &str = "SELECT convert_from(value, 'UTF8') FROM postern_outbox WHERE error LIKE 'OUTCOME_UNKNOWN%'";

/// As Kafka does once the group's offsets have expired.
async fn delete_marker(scene: &Scene) {
    let group = scene.texts("SELECT kafka_id FROM postern_outbox_batches").await.remove(0);
    let admin: AdminClient<_> = Kafka::shared().client_config(&[]).create().unwrap();
    let delete = async || admin.delete_groups(&[&group], &AdminOptions::new()).await.unwrap().remove(0);
    eventually("the group to be deleted", delete).await;
}

#[tokio::test]
async fn rows_that_may_be_in_kafka_are_set_aside_when_the_marker_vanishes_or_the_database_goes_back() {
    let (scene, topic) = tokio::join!(Scene::new(), Kafka::shared().topic(1));
    let mut gateway = scene.gateway().await;
    insert(&scene.database, &topic, "a", "first").await;
    scene.emptied().await;

    // A quiet topic's marker is written again before it can expire.
    assert!(gateway.terminate().await.success());
    scene.run("UPDATE postern_outbox_batches SET marked_at = now() - interval '1 day'").await;
    let commits = scene.proxy.requests(ApiKey::TXN_OFFSET_COMMIT);
    gateway.restart().await;
    scene.shows("SELECT (marked_at > now() - interval '1 hour')::text FROM postern_outbox_batches", &["true"]).await;
    assert!(scene.proxy.requests(ApiKey::TXN_OFFSET_COMMIT) > commits);

    // With no batch under way, nothing is in doubt.
    assert!(gateway.terminate().await.success());
    delete_marker(&scene).await;
    insert(&scene.database, &topic, "a", "second").await;
    gateway.restart().await;
    scene.emptied().await;

    scene.lose_confirmations();
    insert(&scene.database, &topic, "a", "unconfirmed").await;
    assert_eq!(values(&topic, 3).await, ["first", "second", "unconfirmed"]);
    scene.claimed().await;
    gateway.kill();
    scene.proxy.heal();
    delete_marker(&scene).await;
    insert(&scene.database, &topic, "b", "beside").await;
    scene.end_lease().await;
    gateway.restart().await;
    scene.shows("SELECT count(*)::text FROM postern_outbox", &["1"]).await;
    assert_eq!(scene.texts(IN_DOUBT).await, ["unconfirmed"]);
    scene.run("DELETE FROM postern_outbox").await;

    // Behind the pooler, the running session sees no connection break. The sequence goes back with the rest.
    let back_up = format!(
        "INSERT INTO postern_outbox (topic, key, value) VALUES ('{topic}', 'a', 'in the backup');
        CREATE TABLE rows AS TABLE postern_outbox; CREATE TABLE batches AS TABLE postern_outbox_batches"
    );
    scene.run(&back_up).await;
    scene.emptied().await;
    insert(&scene.database, &topic, "b", "after the backup").await;
    scene.emptied().await;
    let restore = format!(
        "INSERT INTO postern_outbox OVERRIDING SYSTEM VALUE TABLE rows;
        UPDATE postern_outbox_batches SET (claimed, published, row_ids, newest) =
            (SELECT claimed, published, row_ids, newest FROM batches);
        SELECT setval(pg_get_serial_sequence('postern_outbox', 'id'), max(id)) FROM rows;
        INSERT INTO postern_outbox (topic, key, value) VALUES ('{topic}', 'b', 'after the restore')"
    );
    scene.run(&restore).await;
    scene.shows("SELECT count(*)::text FROM postern_outbox", &["1"]).await;
    assert_eq!(scene.texts(IN_DOUBT).await, ["in the backup"]);
    assert_eq!(values(&topic, 7).await[3..], ["beside", "in the backup", "after the backup", "after the restore"]);
}

#[tokio::test]
async fn a_copy_of_the_database_under_another_name_is_relayed_apart_from_its_original() {
    let (server, topic) = tokio::join!(Postgres::start(), Kafka::shared().topic(1));
    let url = |name: &str| format!("{}/{name}", server.url().strip_suffix("/postgres").unwrap());
    let config = |name| format!("[postgres]\nurl = '{}'\n[outbox]", url(name));
    let connect = async |name| {
        let (client, connection) = tokio_postgres::connect(&url(name), tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        client
    };
    let emptied = async |database: &Database| {
        let left = async || database.query("SELECT error FROM postern_outbox", &[]).await.unwrap().is_empty();
        eventually("the rows to be published", left).await;
    };
    let (original, mut gateway) = (server.connect().await, Gateway::start(&config("postgres")).await);
    original.batch_execute(&outbox_sql(0)).await.unwrap();
    insert(&original, &topic, "k", "before").await;
    emptied(&original).await;
    assert!(gateway.terminate().await.success());
    original.batch_execute("CREATE DATABASE copy TEMPLATE postgres").await.unwrap();

    let (copy, config) = (connect("copy").await, config("copy"));
    let _gateways = tokio::join!(gateway.restart(), Gateway::start(&config));
    let mut expected = vec!["before".to_owned()];
    for round in 0..3 {
        for (name, database) in [("copy", &copy), ("original", &original)] {
            expected.push(format!("{name} {round}"));
            insert(database, &topic, "k", &format!("{name} {round}")).await;
            emptied(database).await;
        }
    }
    assert_eq!(values(&topic, 7).await, expected);
}
