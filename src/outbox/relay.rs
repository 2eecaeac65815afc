//! The relaying gateway's look for new rows, and the sessions that it starts for their topics.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Outbox, session};

/// Each has connections of its own to the brokers. More topics than this take turns.
const MOST_SESSIONS: usize = 64;
const TURN: Duration = Duration::from_secs(1);

/// In one look, and in the queue for a session.
const MOST_TOPICS: usize = 1000;

const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(250);

struct Running {
    wake: Arc<Notify>,
    stop: CancellationToken,
    since: Instant,
    task: JoinHandle<()>,
}

struct Relay {
    outbox: Arc<Outbox>,
    ended: CancellationToken,
    running: HashMap<String, Running>,
    queue: VecDeque<String>,
}

/// Once `ended` is cancelled, each session ends after its batch.
pub async fn run(outbox: Arc<Outbox>, ended: CancellationToken) {
    let mut relay = Relay { outbox: outbox.clone(), ended, running: HashMap::new(), queue: VecDeque::new() };
    let mut from = String::new();
    loop {
        let began = Instant::now();
        let room = MOST_TOPICS - relay.queue.len();
        // Where there are more topics than one look may find, the next goes on from the last of them.
        let pause = match outbox.table.topics(&from, room + 1).await {
            Ok(mut topics) => {
                from = topics.split_off(room.min(topics.len())).pop().unwrap_or_default();
                relay.handle_topics(topics, Instant::now());
                // Deleted rows slow the look until they are vacuumed, and it must not then keep the database busy.
                outbox.poll_interval.max(began.elapsed().min(TURN))
            }
            Err(error) => {
                outbox.status.warn(&error);
                PAUSE_AFTER_FAILURE
            }
        };
        tokio::time::sleep(pause).await;
    }
}

impl Relay {
    fn handle_topics(&mut self, with_rows: Vec<String>, now: Instant) {
        self.running.retain(|_, session| !session.task.is_finished());
        for topic in with_rows {
            match self.running.get(&topic) {
                Some(session) => session.wake.notify_one(),
                None if self.outbox.status.is_due(&topic, now) && !self.queue.contains(&topic) => {
                    self.queue.push_back(topic);
                }
                None => {}
            }
        }
        while self.running.len() < MOST_SESSIONS
            && let Some(topic) = self.queue.pop_front()
        {
            self.start(topic, now);
        }
        if !self.queue.is_empty() {
            for session in self.running.values().filter(|session| now >= session.since + TURN) {
                session.stop.cancel();
            }
        }
    }

    fn start(&mut self, topic: String, since: Instant) {
        let (wake, stop) = (Arc::new(Notify::new()), self.ended.child_token());
        let task = self.outbox.tasks.spawn({
            let (outbox, topic, wake, stop) = (self.outbox.clone(), topic.clone(), wake.clone(), stop.clone());
            async move {
                if let Err(error) = session::run(&outbox, &topic, &wake, &stop).await {
                    outbox.status.handle_failure(topic, error, Instant::now());
                }
            }
        });
        self.running.insert(topic, Running { wake, stop, since, task });
    }
}
