//! Writing snapshots to the state topic, and finding them again.

use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::frames::{Assembly, Packed, unpack};
use super::{Draft, Extent, Frame, Key, Pointer, Reader, StateTopic, Written, record};
use crate::error::{Error, Reason, Result};
use crate::record::TopicPartition;

/// A snapshot must be committed long before a cleanup could take it for an orphan.
const WRITE_TIMEOUT: Duration = Duration::from_secs(20);

/// One broker that does not know the topic may only be behind.
pub const MISSING_FOR: Duration = Duration::from_secs(5);

/// A longer gap between two such answers, as when the partition was away, says nothing of the time between.
const MISSING_GAP: Duration = Duration::from_secs(30);

/// When brokers first and last said that there is no such topic.
#[derive(Default)]
pub(super) struct Missing(Option<(Instant, Instant)>);

impl Missing {
    /// Counts one more such answer.
    fn has_lasted(&mut self, now: Instant) -> bool {
        let first = self.0.filter(|&(_, last)| now < last + MISSING_GAP).map_or(now, |(first, _)| first);
        self.0 = Some((first, now));
        now >= first + MISSING_FOR
    }

    pub fn end(&mut self) {
        self.0 = None;
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Snapshot {
    Found(Bytes),
    /// For certain: waiting will not bring it back.
    Gone,
}

impl StateTopic {
    /// Returns once all are confirmed. Commit them at once or never.
    pub async fn write_snapshots(&self, drafts: Vec<Draft>) -> Result<Vec<Written>> {
        let late = |_| self.explain(Error::new(Reason::Timeout, "its leader has not confirmed the snapshots in time"));
        timeout(WRITE_TIMEOUT, self.write_frames(drafts)).await.map_err(late)?
    }

    async fn write_frames(&self, drafts: Vec<Draft>) -> Result<Vec<Written>> {
        let opened = self.open().await?;
        let packed = pack(drafts, opened).await.map_err(|error| self.explain(error))?;
        let chunks = packed.iter().flat_map(|it| &it.chunks);
        let entries: Vec<_> = chunks.map(|(chunk, value)| (Key::Chunk(chunk.clone()), Some(value.clone()))).collect();
        let (offsets, mut next) = (self.write(entries).await?, 0);
        let confirm = |packed: Packed| {
            let first = next;
            next += packed.chunks.len();
            packed.confirm(offsets[first])
        };
        let replaced = || self.explain(Error::new(Reason::KafkaUnavailable, "its log was replaced during a write"));
        let written: Vec<Written> = packed.into_iter().map(confirm).collect::<Option<_>>().ok_or_else(replaced)?;
        // A write names its topic, not the topic's id, so a delta can land in a new one that lacks its base.
        if written.iter().any(|it| it.delta.is_some()) {
            self.topics.refresh(self.name()).await.map_err(|error| self.explain(error))?;
            if self.open().await? != opened {
                return Err(replaced());
            }
        }
        Ok(written)
    }

    /// Any error means that the snapshot may still be there.
    pub async fn read_snapshot(&self, at: &TopicPartition, pointer: &Pointer) -> Result<Snapshot> {
        self.look_for(at, pointer).await.map_err(|error| self.explain(error))
    }

    async fn look_for(&self, at: &TopicPartition, pointer: &Pointer) -> Result<Snapshot> {
        let Some(extent) = self.extent().await? else {
            let in_doubt = Error::new(Reason::KafkaUnavailable, "it seems to have been deleted");
            return if self.missing.lock().has_lasted(Instant::now()) { Ok(Snapshot::Gone) } else { Err(in_doubt) };
        };
        self.missing.lock().end();
        let mut stored = Vec::new();
        for frame in pointer.frames() {
            let Some(found) = self.find_frame(extent, at, frame).await? else { return Ok(Snapshot::Gone) };
            stored.push(found);
        }
        Ok(unpack(pointer, stored).map_or(Snapshot::Gone, Snapshot::Found))
    }

    async fn find_frame(&self, extent: Extent, at: &TopicPartition, frame: &Frame) -> Result<Option<Vec<u8>>> {
        let scan = async |from, end| {
            let (mut reader, mut assembly) = (Reader::at(self, extent.topic_id, from), Assembly::new(at, frame));
            while let Some(entry) = reader.next_before(end).await? {
                if let (Key::Chunk(chunk), Some(value)) = (entry.key, entry.value)
                    && let Some(stored) = assembly.add(&chunk, &value)
                {
                    return Ok(Some(stored));
                }
            }
            Result::<_>::Ok(None)
        };
        if (extent.start..extent.end).contains(&frame.offset)
            && let Some(stored) = scan(frame.offset, extent.end).await?
        {
            return Ok(Some(stored));
        }
        // A leader that lags or was replaced tells of a shorter log, but cannot confirm a write. And in a topic that
        // was restored from a copy, the chunks are at other offsets.
        let end = self.append(&[record(&Key::Probe, None)]).await?;
        scan(extent.start, end).await
    }
}

/// Off the runtime, since a large snapshot takes milliseconds.
async fn pack(drafts: Vec<Draft>, opened: u64) -> Result<Vec<Packed>> {
    let pack = move |draft: Draft| draft.pack(uuid::Uuid::new_v4().as_u64_pair().1, opened);
    let packed = spawn_blocking(move || drafts.into_iter().map(pack).collect()).await;
    packed.map_err(|error| Error::new(Reason::Internal, error.to_string()))?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_topic_is_gone_only_after_answers_that_follow_each_other() {
        let (mut missing, start) = (Missing::default(), Instant::now());
        let lasted = [0, 3_600, 3_603, 3_606].map(|seconds| missing.has_lasted(start + Duration::from_secs(seconds)));
        assert_eq!(lasted, [false, false, false, true]);
    }
}
