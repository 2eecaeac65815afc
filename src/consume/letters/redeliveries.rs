//! Redriving by a record in the state topic, which has the owners of the letters' partitions deliver them again.

use std::sync::Arc;
use std::time::Duration;

use super::Letter;
use super::scan::Letters;
use crate::consume::Group;
use crate::consume::redrive_log::{RedriveLog, RedriveRecord};
use crate::consume::state_topic::{Key, StateTopic, old_member, switched_off};
use crate::error::{Error, Reason, Result};

/// Together long enough for an election.
const WRITE_ATTEMPTS: u32 = 8;
const WRITE_PAUSE: Duration = Duration::from_millis(500);

pub struct Redeliveries {
    group: Arc<Group>,
    topic: Arc<StateTopic>,
    log: RedriveLog,
    failed_writes: u32,
}

impl Redeliveries {
    pub fn new(group: &Arc<Group>) -> Self {
        let topic = group.state_topic.clone();
        Self { group: group.clone(), topic, log: RedriveLog::default(), failed_writes: 0 }
    }

    /// Logs why not, unless that is how the group's offsets work.
    pub async fn is_possible(&self, letters: &Letters) -> Result<bool> {
        // The row lock's recipe skips an offset that its row has passed.
        if letters.in_postgres {
            return Ok(false);
        }
        match self.check().await {
            Err(error) if !error.reason.retriable() => {
                let group = self.group.name.as_str();
                tracing::warn!(group, "redriving by copies, which other readers of their topics see: {error}");
                Ok(false)
            }
            checked => checked.map(|()| true),
        }
    }

    async fn check(&self) -> Result<()> {
        let group = &self.group;
        if !group.config().state_topic {
            return Err(switched_off(&group.name));
        }
        if let Some(member) = old_member(&group.shared.topics, &group.name).await? {
            let detail = format!("the member {member} is an older Postern or another consumer");
            return Err(Error::new(Reason::Unsupported, detail));
        }
        self.topic.open().await.map(drop)
    }

    pub fn topic_id(&self) -> u128 {
        self.log.topic_id()
    }

    /// For `letters` that have just been merged with what is stored.
    pub async fn read_anew(&mut self, letters: &mut Letters) -> Result<()> {
        self.log = RedriveLog::default();
        self.catch_up(letters).await
    }

    /// A redrive counts from its record on, though its caller may have died before it stored its progress.
    pub async fn catch_up(&mut self, letters: &mut Letters) -> Result<()> {
        if !self.group.config().state_topic || self.group.shared.cluster.is_demo() {
            return Ok(());
        }
        // A broker that is behind may deny that there is a state topic, so only one with another id counts as new.
        if letters.has_unsettled() {
            self.topic.open().await.ok();
        }
        match self.log.catch_up(&self.topic, |record, topic_id| note(letters, record, topic_id)).await {
            // A group that may not use its state topic has no redrives there.
            Err(error) if !error.reason.retriable() && self.log.position() == 0 => return Ok(()),
            caught_up => caught_up?,
        }
        if self.log.position() > 0 {
            let unsettled = self.log.first_unsettled_letters();
            for (partition, handled) in (0..).zip(&mut letters.handled) {
                handled.follow(self.log.topic_id());
                handled.settle_below(unsettled.get(&partition).copied().unwrap_or(i64::MAX));
            }
        }
        Ok(())
    }

    /// Returns whether the record counts. If not, `letters` knows of the one that came first, if any did.
    pub async fn write(&mut self, letters: &mut Letters, sent: &[&Letter], twins: &[&Letter]) -> Result<bool> {
        let record = RedriveRecord::new(self.log.position(), (&letters.topic, letters.topic_id), sent, twins);
        let id = uuid::Uuid::new_v4().as_u64_pair().1;
        let written = self.topic.write_once(Key::Redrive(id), record.encode()).await;
        if written.as_ref().is_ok_and(|&offset| offset > 0 && offset == self.log.position()) {
            self.log.add(self.log.position(), id, &record);
            return Ok(true);
        }
        if let Err(error) = &written {
            self.failed_writes += 1;
            if !error.reason.retriable() || self.failed_writes == WRITE_ATTEMPTS {
                return Err(error.clone());
            }
            tokio::time::sleep(WRITE_PAUSE).await;
        }
        self.log.catch_up(&self.topic, |record, topic_id| note(letters, record, topic_id)).await?;
        Ok(self.log.counts(id))
    }

    /// Call it only once the progress that is stored has all that `catch_up` has found.
    pub async fn remove_finished(&mut self) -> Result<()> {
        let finished = self.log.finished();
        if !finished.is_empty() {
            self.topic.write(finished.into_iter().map(|id| (Key::Redrive(id), None))).await?;
        }
        Ok(())
    }
}

fn note(letters: &mut Letters, record: &RedriveRecord, state_topic_id: u128) {
    if record.is_from(&letters.topic, letters.topic_id) {
        for id in record.letter_ids() {
            if let Some(handled) = letters.handled.get_mut(id.partition as usize) {
                handled.insert_redriven(id.offset, state_topic_id);
            }
        }
    }
}
