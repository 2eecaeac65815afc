//! A poll: committing what the one before handed over, and putting the next records in the instance's format.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::{Source, Turn, illegal_state};
use crate::consume::{LONGEST_POLL, PollSize};
use crate::error::{Error, Reason, Result};
use crate::gateway::admission::Answer;
use crate::record::Fetched;
use crate::telemetry::trace::Operation;

/// Kafka's `max.poll.records`.
const RECORDS: usize = 500;
const STORED_BYTES: usize = 1 << 20;
/// What those may grow to as JSON.
const DECODED_BYTES: usize = 3 << 20;
const DEFAULT_WAIT: Duration = Duration::from_secs(1);

pub struct Poll {
    pub wait: Option<Duration>,
    /// A larger record comes alone.
    pub max_bytes: Option<usize>,
    /// The records count as handed over unless this is lost.
    pub answer: Arc<Answer>,
}

impl Turn<'_> {
    /// Dropping the future hands nothing over.
    pub async fn poll(&mut self, poll: Poll) -> Result<Vec<Fetched>> {
        let (gateway, permit, overtaken) = (self.gateway, self.permit, self.overtaken.clone());
        let (_waiting, limits) = (gateway.admit_waiting_call(self.caller)?, &gateway.config.limits);
        self.commit_automatically().await?;
        let wait = poll.wait.into_iter().chain(self.settings().wait).min().unwrap_or(DEFAULT_WAIT);
        let max_bytes = poll.max_bytes.unwrap_or(usize::MAX).min(DECODED_BYTES).min(limits.request_bytes);
        let size = PollSize {
            max_records: RECORDS.min(limits.request_records),
            max_bytes: max_bytes.min(STORED_BYTES),
            // The lease on what it holds must outlast the wait.
            wait: wait.min(LONGEST_POLL).min(limits.consumer_instance_timeout / 2),
        };
        let began = gateway.tracer.now();
        let records = tokio::select! {
            biased;
            records = permit.while_valid(self.next(size, max_bytes)) => records?,
            () = overtaken.cancelled() => Vec::new(),
        };
        // Its caller may never read this answer, and the later poll would commit it.
        if self.instance.polls.load(Ordering::SeqCst) != self.polls {
            return Err(illegal_state("a later poll of this instance has taken this one's place; poll one at a time"));
        }
        if !records.is_empty() {
            self.state.answer = Some(poll.answer);
        }
        gateway.tracer.deliver(Operation::Receive, began, self.caller.trace(), Some(&self.id.group), records.iter());
        Ok(records)
    }

    async fn next(&mut self, size: PollSize, max_bytes: usize) -> Result<Vec<Fetched>> {
        let (permit, state) = (self.permit, &mut *self.state);
        // Each source forgets its last poll before it first waits, so nothing that was handed over is taken back.
        state.answer = None;
        let mut records = match &mut state.source {
            Source::None => return Err(illegal_state("the instance has no subscription and no assignment")),
            Source::Subscribed(subscribed) => {
                let group = subscribed.group.clone();
                subscribed.poll(size, &|topics| permit.receive(&group, topics)).await?
            }
            Source::Assigned(assigned) => assigned.poll(size).await?,
        };
        let mut embedder = self.gateway.producer.serializers().embedder(self.instance.settings.format)?;
        let (mut kept, mut bytes) = (0, 0);
        for record in &mut records {
            let embedded = embedder.embed(record).await;
            bytes += record.payload.size();
            if kept > 0 && (embedded.is_err() || bytes > max_bytes) {
                break;
            }
            if let Err(error) = embedded {
                state.source.take_back(0, Some(&error));
                let Fetched { topic, partition, offset, .. } = record;
                let detail = format!("{topic}/{partition} offset {offset} is not in the instance's format: {error}");
                return Err(Error::new(error.reason, detail));
            }
            kept += 1;
        }
        state.source.take_back(kept, None);
        records.truncate(kept);
        Ok(records)
    }

    /// Covers only what earlier polls handed over, since the turn began by taking back the rest.
    pub(super) async fn commit_automatically(&mut self) -> Result<()> {
        let state = &mut *self.state;
        match &mut state.source {
            Source::Subscribed(subscribed) if self.instance.settings.auto_commit => subscribed.ack().await,
            Source::Assigned(assigned) if self.instance.settings.auto_commit => match assigned.commit(None).await {
                // As in Kafka, it may read beside the group's members all the same.
                Err(error) if error.reason == Reason::GroupActive => {
                    if !std::mem::replace(&mut state.has_warned, true) {
                        tracing::warn!(group = self.id.group.as_str(), "an instance's automatic commits fail: {error}");
                    }
                    Ok(())
                }
                committed => committed,
            },
            _ => Ok(()),
        }
    }
}
