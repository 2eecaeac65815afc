//! A member's reading of its group's commands, and the writing of its replies. It never creates the state topic, and
//! a group that has none, or may not read it, is told at once that there are no commands.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::watch::Sighting;
use super::{Log, News, Pause, Reply, Watch, encode};
use crate::consume::Group;
use crate::consume::state_topic::{Entry, Key, MISSING_FOR, Reader, STALL, StateTopic};
use crate::error::{Error, Reason, Result};

/// Brokers log each request that their ACLs deny.
const ASK_AGAIN_AFTER_REFUSAL: Duration = Duration::from_secs(60);

/// A reader has a connection of its own, which is kept for this long after its last record.
const READER_LIFE: Duration = Duration::from_secs(10);

const WRITE_ATTEMPTS: u32 = 5;
const WRITE_RETRY: Duration = Duration::from_millis(500);

type Write = (Key, Option<Bytes>);

/// The member's end. Replies that are queued are still written after it is dropped.
pub struct Following {
    link: Arc<Link>,
    writes: mpsc::UnboundedSender<Write>,
    _task: AbortOnDropHandle<()>,
}

struct Link {
    news: Mutex<Option<Result<News>>>,
    asked: Notify,
    /// Whether a redrive has been read since the member last looked.
    redriven: AtomicBool,
    wake: Arc<Notify>,
}

impl Following {
    /// `wake` is notified when there is news to take.
    pub fn start(group: &Group, wake: Arc<Notify>) -> Self {
        let (shared, (writes, queued)) = (&group.shared, mpsc::unbounded_channel());
        let link =
            Arc::new(Link { news: Mutex::default(), asked: Notify::new(), redriven: AtomicBool::new(false), wake });
        let topic = group.state_topic.clone();
        drop(shared.runtime.spawn(write_queued(topic.clone(), queued).in_current_span()));
        let follower = Follower {
            topic,
            watch: shared.watch.clone(),
            link: link.clone(),
            writes: writes.clone(),
            place: None,
            pause: None,
        };
        let is_possible = group.config().state_topic && !shared.cluster.is_demo();
        let task = shared.runtime.spawn(follower.run(is_possible).in_current_span());
        Self { link, writes, _task: AbortOnDropHandle::new(task) }
    }

    pub fn take_news(&self) -> Option<Result<News>> {
        self.link.news.lock().take()
    }

    pub fn take_redriven(&self) -> bool {
        self.link.redriven.swap(false, Ordering::AcqRel)
    }

    /// Asks for news that is newer than this moment.
    pub fn ask(&self) {
        self.link.asked.notify_one();
    }

    pub fn reply(&self, id: u64, reply: &Reply) {
        self.writes.send((Key::Reply(id), Some(encode(reply)))).ok();
    }
}

struct Follower {
    topic: Arc<StateTopic>,
    watch: Arc<Watch>,
    link: Arc<Link>,
    writes: mpsc::UnboundedSender<Write>,
    place: Option<Place>,
    /// As last told. It outlasts a loss of the right to read.
    pause: Option<Pause>,
}

/// How far the topic of that id has been read.
struct Place {
    topic_id: u128,
    position: i64,
    log: Log,
    /// The latest sighting that the log has caught up with.
    as_of: Option<Instant>,
    reader: Option<Reader>,
    read_at: Instant,
    /// The reader has failed, so the log may be another one.
    in_doubt: bool,
    missing_since: Option<Instant>,
    redriven: bool,
}

impl Follower {
    async fn run(mut self, is_possible: bool) {
        loop {
            if is_possible {
                let refusal = self.follow().await;
                tracing::debug!("group commands are not followed: {refusal}");
                self.place = None;
            }
            let until = Instant::now() + ASK_AGAIN_AFTER_REFUSAL;
            loop {
                self.tell(Ok(News { as_of: Instant::now(), pause: self.pause.clone(), commands: Vec::new() }));
                if timeout_at(until.into(), self.link.asked.notified()).await.is_err() {
                    break;
                }
            }
        }
    }

    /// Returns why the topic may not be read.
    async fn follow(&mut self) -> Error {
        let (mut sightings, link) = (self.watch.add(self.topic.name()), self.link.clone());
        loop {
            let outcome = tokio::select! {
                () = link.asked.notified() => {
                    self.watch.look_now();
                    continue;
                }
                Ok(()) = sightings.changed() => {
                    let Some(sighting) = sightings.borrow_and_update().clone() else { continue };
                    self.catch_up(sighting).await
                }
                Some(read) = read_on(&mut self.place, &self.topic) => read,
            };
            if self.place.as_mut().is_some_and(|place| std::mem::take(&mut place.redriven)) {
                link.redriven.store(true, Ordering::Release);
                link.wake.notify_one();
            }
            match outcome {
                Ok(Some(news)) => self.tell(Ok(news)),
                Ok(None) => {}
                Err(error) if error.reason == Reason::KafkaDenied => return error,
                // Some hosted clusters refuse the very name.
                Err(error) if self.place.is_none() && !error.reason.retriable() => return error,
                Err(error) => {
                    if let Some(place) = &mut self.place {
                        (place.reader, place.in_doubt) = (None, true);
                    }
                    self.tell(Err(self.topic.explain(error)));
                }
            }
        }
    }

    async fn catch_up(&mut self, Sighting { as_of, found }: Sighting) -> Result<Option<News>> {
        let Some((topic_id, end)) = found? else {
            // One broker that does not know the topic may only be behind, and must not end a pause.
            self.place.take_if(|place| *place.missing_since.get_or_insert(as_of) + MISSING_FOR <= as_of);
            return Ok(self.place.is_none().then(|| Log::default().news(as_of)));
        };
        if self.place.as_ref().is_none_or(|place| place.in_doubt || place.topic_id != topic_id) {
            let Some(extent) = self.topic.extent().await?.filter(|it| it.topic_id == topic_id) else { return Ok(None) };
            self.place.take_if(|it| it.topic_id != topic_id || !(extent.start..=extent.end).contains(&it.position));
            self.place.get_or_insert_with(|| Place::new(topic_id, extent.start));
        }
        let place = self.place.as_mut().expect("there is one for this topic");
        (place.in_doubt, place.missing_since) = (false, None);
        while place.position < end {
            let reader = place.reader.get_or_insert_with(|| Reader::counting(&self.topic, topic_id, place.position));
            let stalled = |_| Error::new(Reason::KafkaUnavailable, format!("no broker serves it up to offset {end}"));
            let entry = timeout(STALL, reader.next()).await.map_err(stalled)??;
            place.take_in(entry, &self.topic);
        }
        if place.as_of.replace(as_of).is_none() || place.read_at.elapsed() > READER_LIFE {
            place.reader = None;
        }
        for key in place.log.poll_abandoned(Instant::now()) {
            self.writes.send((key, None)).ok();
        }
        Ok(Some(place.log.news(as_of)))
    }

    fn tell(&mut self, news: Result<News>) {
        let mut latest = self.link.news.lock();
        if let Ok(news) = &news {
            self.pause.clone_from(&news.pause);
        } else if matches!(*latest, Some(Ok(_))) {
            // The failure will come again.
            return;
        }
        *latest = Some(news);
        self.link.wake.notify_one();
    }
}

impl Place {
    fn new(topic_id: u128, position: i64) -> Self {
        let (log, as_of, reader, in_doubt, missing_since) = Default::default();
        Self {
            topic_id,
            position,
            log,
            as_of,
            reader,
            read_at: Instant::now(),
            in_doubt,
            missing_since,
            redriven: false,
        }
    }

    /// What the reader has just returned. Returns whether it may have changed the log.
    fn take_in(&mut self, entry: Option<Entry>, topic: &StateTopic) -> bool {
        self.position = self.reader.as_ref().map_or(self.position, Reader::position);
        let Some(Entry { key, value, .. }) = entry else { return false };
        let concerns_commands = matches!(key, Key::Pause | Key::Command(_) | Key::Reply(_));
        self.redriven |= matches!(key, Key::Redrive(_)) && value.is_some();
        self.read_at = Instant::now();
        if !self.log.handle(key, value.as_deref(), self.read_at) {
            topic.count_ignored();
        }
        concerns_commands
    }
}

/// Cancel-safe. `None` at once where there is no reader.
async fn read_on(place: &mut Option<Place>, topic: &StateTopic) -> Option<Result<Option<News>>> {
    let place = place.as_mut()?;
    let read = place.reader.as_mut()?.next().await;
    Some(read.map(|entry| place.take_in(entry, topic).then(|| Some(place.log.news(place.as_of?))).flatten()))
}

async fn write_queued(topic: Arc<StateTopic>, mut queued: mpsc::UnboundedReceiver<Write>) {
    let mut writes = Vec::new();
    while queued.recv_many(&mut writes, usize::MAX).await > 0 {
        for attempt in 1.. {
            match topic.write(writes.clone()).await {
                Err(error) if error.reason.retriable() && attempt < WRITE_ATTEMPTS => sleep(WRITE_RETRY).await,
                Err(error) => {
                    tracing::warn!("a group command goes without its reply: {error}");
                    break;
                }
                Ok(_) => break,
            }
        }
        writes.clear();
    }
}
