//! The outbox, with PostgreSQL behind PgBouncer, and librdkafka as the `read_committed` witness.

mod disagreements;
mod failover;
mod guide;
mod refusals;

use tokio_postgres::Client as Database;

use crate::support::*;

/// A database with the guide's table, and the ways to it and to Kafka.
struct Scene {
    database: Database,
    pooler: Pooler,
    server: Postgres,
    proxy: Proxy,
}

impl Scene {
    async fn new() -> Self {
        let server = Postgres::start().await;
        let (database, pooler) = tokio::join!(server.connect(), Pooler::start(&server));
        database.batch_execute(&outbox_sql(0)).await.unwrap();
        Self { database, pooler, server, proxy: Proxy::kafka(Kafka::shared().brokers()) }
    }

    fn config(&self) -> String {
        format!("[postgres]\nurl = '{}'\n[outbox]\n", self.server.url_through(self.pooler.address()))
    }

    async fn gateway(&self) -> Gateway {
        Gateway::builder().brokers(self.proxy.address()).config(self.config()).start().await
    }

    async fn run(&self, sql: &str) {
        self.database.batch_execute(sql).await.unwrap();
    }

    /// The one column of a query, which is text.
    async fn texts(&self, sql: &str) -> Vec<String> {
        self.database.query(sql, &[]).await.unwrap().iter().map(|row| row.get(0)).collect()
    }

    /// Waits until the query gives these rows.
    async fn shows(&self, sql: &str, expected: &[&str]) {
        let probe = async || Some(self.texts(sql).await).filter(|found| found != expected).map_or(Ok(()), Err);
        eventually(&format!("{sql} to give {expected:?}"), probe).await;
    }

    async fn emptied(&self) {
        self.shows("SELECT count(*)::text FROM postern_outbox", &["0"]).await;
    }

    /// Waits until a batch is claimed and not yet removed.
    async fn claimed(&self) {
        self.shows("SELECT (count(*) > 0)::text FROM postern_outbox_batches WHERE claimed <> published", &["true"])
            .await;
    }

    /// Spares the test the wait for a lease to run out.
    async fn end_lease(&self) {
        self.run("UPDATE postern_outbox_relay SET expires_at = now()").await;
    }

    /// Until `heal`, Kafka commits a transaction and no gateway hears of it, nor learns of it in a new session.
    fn lose_confirmations(&self) {
        let mut has_committed = false;
        self.proxy.on_reply(move |reply| {
            has_committed |= reply.api == ApiKey::END_TXN;
            let tells = [ApiKey::END_TXN, ApiKey::INIT_PRODUCER_ID].contains(&reply.api);
            if has_committed && tells { Verdict::Cut } else { Verdict::Pass }
        });
    }
}

async fn insert(database: &Database, topic: &str, key: &str, value: &str) {
    let sql = "INSERT INTO postern_outbox (topic, key, value) VALUES ($1, $2, $3)";
    database.execute(sql, &[&topic, &key.as_bytes(), &value.as_bytes()]).await.unwrap();
}

/// The values of a topic with one partition, once there are at least that many.
async fn values(topic: &Topic, count: usize) -> Vec<String> {
    topic.read_at_least(count).await.iter().map(|record| record.text().to_owned()).collect()
}

async fn status_page(gateway: &Gateway) -> String {
    Response::of(gateway.request(http::Method::GET, "/").header("accept", "text/html")).await.text()
}
