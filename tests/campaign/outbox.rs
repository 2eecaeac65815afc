//! The outbox among the faults. Each pod's application books payments, and inserts a row for each in the same transaction.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::sleep;
use tokio_postgres::{Error, NoTls};

use crate::checks::{Breach, Harm};
use crate::support::{Postgres, TIMEOUT, Topic, eventually_within, outbox_sql, unique};

pub const TOPIC: &str = "payments";
const PAUSE: Duration = Duration::from_millis(500);

const PAY: &str = "WITH paid AS (INSERT INTO payments SELECT FROM generate_series(1, 6) RETURNING id)
    INSERT INTO postern_outbox (topic, key, value)
    SELECT $1, convert_to($2::text || id % 4, 'UTF8'), convert_to(id::text, 'UTF8') FROM paid ORDER BY id";

pub fn schema() -> String {
    format!("CREATE TABLE payments (id bigserial); {}", outbox_sql(0))
}

pub async fn pay(url: String, writing: Arc<AtomicBool>) {
    // The database is restarting.
    while until_disconnected(&url, &writing).await.is_err() {
        sleep(PAUSE).await;
    }
}

/// A connection has keys of its own, since a statement of the one before may still be running.
async fn until_disconnected(url: &str, writing: &AtomicBool) -> Result<(), Error> {
    let ((database, connection), payer) = (tokio_postgres::connect(url, NoTls).await?, unique("payer"));
    tokio::spawn(connection);
    while writing.load(Ordering::Relaxed) {
        database.execute(PAY, &[&TOPIC, &payer]).await?;
        sleep(PAUSE).await;
    }
    Ok(())
}

pub async fn emptied(postgres: &Postgres) {
    let database = postgres.connect().await;
    eventually_within(TIMEOUT * 2, "the outbox to be empty", async || {
        let left = database.query_opt("SELECT id, error FROM postern_outbox LIMIT 1", &[]).await.unwrap();
        left.map_or(Ok(()), |row| Err((row.get::<_, i64>(0), row.get::<_, Option<String>>(1))))
    })
    .await;
}

#[derive(Default)]
pub struct Evidence {
    pub paid: Vec<i64>,
    /// Each record's key and payment, in the order of its partition.
    pub published: Vec<(String, i64)>,
}

impl Evidence {
    pub async fn gather(postgres: &Postgres, topic: &Topic) -> Self {
        let paid = postgres.connect().await.query("SELECT id FROM payments", &[]).await.unwrap();
        let published = topic.read().await;
        Self {
            paid: paid.iter().map(|row| row.get(0)).collect(),
            published: published.iter().map(|it| (it.key_text().to_owned(), it.text().parse().unwrap())).collect(),
        }
    }
}

pub fn each_row_is_published_once(Evidence { paid, published }: &Evidence) -> Vec<Breach> {
    let mut times: BTreeMap<_, _> = paid.iter().map(|&id| (id, 0)).collect();
    let (mut breaches, mut last) = (Vec::new(), HashMap::new());
    for (key, id) in published {
        match times.get_mut(id) {
            Some(times) => *times += 1,
            None => breaches.push((Harm::Other, format!("payment {id} is published, and was never committed"))),
        }
        if let Some(earlier) = last.insert(key, id).filter(|&earlier| earlier > id) {
            breaches.push((Harm::Reordered, format!("payment {id} follows payment {earlier} of its key")));
        }
    }
    for (id, times) in times.into_iter().filter(|&(_, times)| times != 1) {
        let harm = if times == 0 { Harm::Lost } else { Harm::Duplicated };
        breaches.push((harm, format!("payment {id} is published {times} times")));
    }
    breaches.extend(paid.is_empty().then(|| (Harm::Other, "nothing was paid".into())));
    breaches
}

#[test]
fn the_checker_notices_a_row_that_is_made_up_reordered_repeated_or_lost() {
    let published = [("a", 2), ("b", 9), ("a", 1), ("c", 3), ("c", 3)].map(|(key, id)| (key.to_owned(), id)).into();
    let breaches = each_row_is_published_once(&Evidence { paid: vec![1, 2, 3, 4], published });
    let harms = Vec::from_iter(breaches.iter().map(|it| it.0));
    assert_eq!(harms, [Harm::Other, Harm::Reordered, Harm::Duplicated, Harm::Lost]);
}
