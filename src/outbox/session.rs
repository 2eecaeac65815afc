//! The steps of the protocol, for one topic.

use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::Outbox;
use super::batch::{Batch, is_refusal};
use super::marker::{self, Marker, Place, Verdict};
use crate::error::{Error, Reason, Result};
use crate::postgres::{Doubt, Term};
use crate::produce::{SharedId, Unconfirmed, refuse_state_topic};
use crate::record::{GroupName, TopicName};

/// How often an idle session makes sure of its hold, so that the next row need not wait for a new one.
const IDLE_CHECK: Duration = Duration::from_secs(5);
const IDLE_LIFE: Duration = Duration::from_secs(3600);

struct Session<'a> {
    outbox: &'a Outbox,
    topic: &'a TopicName,
    term: Term<'a>,
    id: SharedId,
    place: Place,
}

/// Relays the topic's rows until it is stopped, has long been idle, or fails. `wake` says that there may be new ones.
pub async fn run(outbox: &Outbox, name: &str, wake: &Notify, stop: &CancellationToken) -> Result<()> {
    let topic = match TopicName::new(name).and_then(|topic| refuse_state_topic(&topic).map(|()| topic)) {
        Ok(topic) => topic,
        Err(error) => {
            let rows = outbox.table.set_aside_topic(name, &error).await?;
            tracing::warn!(rows, %error, "outbox rows were set aside");
            return Ok(());
        }
    };
    // A mistyped name leaves nothing behind in either system.
    if let Some(error) = outbox.topics.ensure(&topic).await.err().filter(|error| !is_refusal(error)) {
        return Err(error);
    }
    let (mut session, mut busy_at) = (Session::begin(outbox, &topic).await?, Instant::now());
    loop {
        if !session.id.is_held() {
            session = Session::begin(outbox, &topic).await?;
        }
        let was_busy = session.relay_batch().await?;
        outbox.status.handle_success(name);
        if was_busy {
            busy_at = Instant::now();
        } else {
            let _ = timeout(IDLE_CHECK, stop.run_until_cancelled(wake.notified())).await;
        }
        if stop.is_cancelled() || busy_at.elapsed() > IDLE_LIFE {
            return Ok(());
        }
    }
}

/// For a topic that has had no rows for long. Without its marker, a restore of the database would go unnoticed.
pub async fn renew_marker(outbox: &Outbox, topic: &TopicName) -> Result<()> {
    Session::begin(outbox, topic).await.map(drop)
}

impl<'a> Session<'a> {
    async fn begin(outbox: &'a Outbox, topic: &'a TopicName) -> Result<Self> {
        let partition = marker::partition(&outbox.topics).await?;
        loop {
            let (mut term, batches) = outbox.table.begin_term(topic).await?;
            let mut id = SharedId::take(&outbox.config, &outbox.topics, batches.kafka_id.clone()).await?;
            let place = Place { group: GroupName::new(&batches.kafka_id)?, partition: partition.clone() };
            let found = place.read(&outbox.topics.cluster).await?;
            match marker::judge(&batches, found) {
                Verdict::Unpublished => {}
                Verdict::Published => outbox.status.published.inc_by(term.remove(batches.claimed).await?),
                Verdict::Unknown(doubt) => {
                    let error = in_doubt(doubt);
                    let rows = term.set_aside(doubt, &error).await?;
                    tracing::warn!(%topic, rows, %error, "outbox rows were set aside");
                }
            }
            let last = found.unwrap_or(Marker { batch: batches.published, newest: batches.newest });
            term.resume(last.batch, last.newest, &batches.next_kafka_id).await?;
            if batches.kafka_id != batches.next_kafka_id {
                continue;
            }
            if found.is_none() || batches.is_stale {
                id.run(&[], &place.offsets(last)).await.map_err(|unconfirmed| unconfirmed.error)?;
                term.marked().await?;
            }
            if id.is_held() {
                return Ok(Self { outbox, topic, term, id, place });
            }
        }
    }

    /// Returns whether there were any rows.
    async fn relay_batch(&mut self) -> Result<bool> {
        let Some(batch) = Batch::read(self.outbox, self.topic, &self.term).await? else { return Ok(false) };
        self.hold(&batch.held).await?;
        if batch.row_ids.is_empty() {
            return Ok(true);
        }
        let id = Uuid::new_v4();
        let newest = self.term.claim(id, &batch.row_ids, batch.newest).await?;
        match self.id.run(&batch.writes, &self.place.offsets(Marker { batch: id, newest })).await {
            Ok(()) => {
                drop(batch);
                self.outbox.status.published.inc_by(self.term.remove(id).await?);
            }
            Err(Unconfirmed { error, refused }) if refused.is_empty() => return Err(error),
            // The next session drops the claim, and publishes the other rows.
            Err(Unconfirmed { refused, .. }) => {
                let rows: Vec<_> = refused.into_iter().map(|(at, error)| (batch.row_ids[at], Some(error))).collect();
                self.hold(&rows).await?;
            }
        }
        Ok(true)
    }

    async fn hold(&mut self, rows: &[(i64, Option<Error>)]) -> Result<()> {
        if !rows.is_empty() {
            self.term.hold(rows).await?;
        }
        let mut refused = rows.iter().filter_map(|(id, error)| Some((*id, error.as_ref()?)));
        if let Some((first_id, error)) = refused.next() {
            let rows = 1 + refused.count();
            tracing::warn!(topic = %self.topic, rows, first_id, %error, "outbox rows were set aside");
        }
        Ok(())
    }
}

fn in_doubt(doubt: Doubt) -> Error {
    let cause = match doubt {
        Doubt::Claimed => "Kafka no longer has the marker of its batch",
        Doubt::CreatedUntil(_) => {
            "Kafka has a batch that this database does not know, as after a restore, or if a copy of it is relayed too"
        }
    };
    let detail =
        format!("the row may have been published: {cause}; delete it if it is in the topic, or else clear error");
    Error::new(Reason::OutcomeUnknown, detail)
}
