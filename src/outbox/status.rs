//! How the outbox is doing: its metrics, and the failures for which topics wait.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::{Gauge, GaugeVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts};

use crate::error::{Error, Result};
use crate::kafka::Backoff;
use crate::postgres::Lease;
use crate::record::TopicName;
use crate::telemetry::log::Throttle;
use crate::telemetry::register;

const RETRY: Backoff = Backoff { first: Duration::from_millis(20), longest: Duration::from_secs(2) };

/// A topic that is not tried again for this long has no rows left.
const FAILURE_LIFE: Duration = Duration::from_secs(30);

/// Rows name their topics, so there can be any number. One beyond these is tried again without a pause.
const MOST_FAILURES: usize = 4096;

static PUBLISHED: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let options =
        Opts::new("postern_outbox_published_rows_total", "Rows that Kafka has committed, and that are deleted.");
    register(IntCounterVec::new(options, &["table"]))
});

static SET_ASIDE: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    let options =
        Opts::new("postern_outbox_set_aside_rows", "Rows with an error, as the relaying gateway counts them.");
    register(IntGaugeVec::new(options, &["table"]))
});

static OLDEST: LazyLock<GaugeVec> = LazyLock::new(|| {
    let options = Opts::new(
        "postern_outbox_oldest_row_age_seconds",
        "The age of the oldest row. It goes on rising while the table cannot be read.",
    );
    register(GaugeVec::new(options, &["table"]))
});

static RELAYING: LazyLock<IntGaugeVec> = LazyLock::new(|| {
    register(IntGaugeVec::new(
        Opts::new("postern_outbox_relaying", "1 on the gateway that publishes the rows."),
        &["table"],
    ))
});

/// Something that a person should see to.
pub struct Attention {
    /// `None` for the table as a whole.
    pub topic: Option<TopicName>,
    pub text: String,
}

pub struct Status {
    pub published: IntCounter,
    set_aside: IntGauge,
    oldest: Gauge,
    relaying: IntGauge,
    state: Mutex<State>,
}

struct State {
    /// When the lease was last tried, and why that failed.
    lease: (Instant, Option<Error>),
    failures: BTreeMap<String, Failure>,
    log: Throttle,
}

struct Failure {
    error: Error,
    in_a_row: u32,
    retry_at: Instant,
}

impl Status {
    pub fn new(table: &str) -> Self {
        Self {
            published: PUBLISHED.with_label_values(&[table]),
            set_aside: SET_ASIDE.with_label_values(&[table]),
            oldest: OLDEST.with_label_values(&[table]),
            relaying: RELAYING.with_label_values(&[table]),
            state: Mutex::new(State {
                lease: (Instant::now(), None),
                failures: BTreeMap::new(),
                log: Throttle::default(),
            }),
        }
    }

    pub fn is_relaying(&self) -> bool {
        self.relaying.get() == 1
    }

    pub fn handle_lease(&self, lease: &Result<Lease>, now: Instant) {
        let (tried, _) = std::mem::replace(&mut self.state.lock().lease, (now, lease.as_ref().err().cloned()));
        match lease {
            Ok(lease) => self.oldest.set(lease.oldest_row_age.as_secs_f64()),
            Err(error) => {
                self.oldest.add((now - tried).as_secs_f64());
                self.warn(error);
            }
        }
        let is_held = lease.as_ref().is_ok_and(|lease| lease.is_held);
        if is_held != self.is_relaying() {
            tracing::info!("this gateway {} the outbox", if is_held { "relays" } else { "no longer relays" });
            self.relaying.set(is_held.into());
        }
        if !is_held {
            self.set_aside.set(0);
        }
        self.state.lock().failures.retain(|_, failure| is_held && now < failure.retry_at + FAILURE_LIFE);
    }

    pub fn handle_set_aside(&self, rows: i64) {
        self.set_aside.set(rows);
    }

    pub fn handle_success(&self, topic: &str) {
        self.state.lock().failures.remove(topic);
    }

    pub fn handle_failure(&self, topic: String, error: Error, now: Instant) {
        let mut state = self.state.lock();
        if state.log.allows(now) {
            tracing::warn!(topic, %error, "a topic's outbox rows wait");
        }
        let in_a_row = state.failures.remove(&topic).map_or(1, |failure| failure.in_a_row.saturating_add(1));
        if state.failures.len() < MOST_FAILURES {
            state.failures.insert(topic, Failure { error, in_a_row, retry_at: now + RETRY.after(in_a_row) });
        }
    }

    /// Whether the topic may have a new session.
    pub fn is_due(&self, topic: &str, now: Instant) -> bool {
        self.state.lock().failures.get(topic).is_none_or(|failure| now >= failure.retry_at)
    }

    pub fn warn(&self, error: &Error) {
        if self.state.lock().log.allows(Instant::now()) {
            tracing::warn!("{error}");
        }
    }

    pub fn attention(&self) -> Vec<Attention> {
        let (state, set_aside) = (self.state.lock(), self.set_aside.get());
        let set_aside =
            (set_aside > 0).then(|| format!("rows set aside, with the reason in the column error: {set_aside}"));
        let of_table = state.lease.1.iter().map(Error::to_string).chain(set_aside);
        let of_topics = state.failures.iter().filter_map(|(topic, Failure { error, .. })| {
            Some(Attention {
                topic: Some(TopicName::new(topic).ok()?),
                text: format!("rows for {topic} wait: {error}"),
            })
        });
        of_table.map(|text| Attention { topic: None, text }).chain(of_topics).collect()
    }
}
