//! Tombstones for the snapshots that no commit points to, or ever will.
//!
//! A cleanup goes by the topic and the group's commits alone, so it finds what a crashed gateway left, and any member
//! may run it for all partitions. Cleanups are minutes apart. A snapshot is committed within seconds of its write or
//! never, so one that an earlier cleanup found written and replaced cannot become current again. A base is named by
//! later snapshots too, but only while `Bases` knows that it has not been replaced for long.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::key::Chunk;
use super::{Key, Pointer, Reader, StateTopic};
use crate::error::Result;
use crate::record::TopicPartition;

/// A chunk of this age needs no earlier cleanup, so that a group whose members never run for long is cleaned up too. It
/// relies on clocks, and is therefore more than any two time zones differ.
const ANCIENT_MS: i64 = 24 * 3_600_000;

/// A cleanup that has had to put off this many chunks leaves the rest of the topic to the next.
const MOST_KEPT: usize = 16_384;
const CHUNKS_AT_ONCE: usize = 2_048;

/// What each partition's commit points to.
type Commits = HashMap<TopicPartition, Option<Pointer>>;

/// What one cleanup leaves for the next.
#[derive(Clone, Default)]
pub(super) struct Cleanup {
    topic_id: u128,
    /// Every chunk below this has its tombstone, or is in `kept`.
    cursor: i64,
    kept: BTreeMap<Chunk, Written>,
    /// Where the log ended at the last cleanup, and at the one before.
    ends: [Option<i64>; 2],
    /// As the last cleanup found them, after it had found the log's end.
    commits: Commits,
}

#[derive(Clone, Copy)]
struct Written {
    offset: i64,
    ancient: bool,
}

impl Cleanup {
    fn is_garbage(&self, chunk: &Chunk, written: Written, now: &Commits) -> bool {
        let is_its =
            |pointer: &Option<Pointer>| pointer.iter().flat_map(Pointer::frames).any(|it| it.id == chunk.frame);
        let was_replaced = |then: &Option<Pointer>| {
            // One that was written just before the last cleanup may have been committed just after it.
            let was_settled =
                then.map(|it| it.delta.unwrap_or(it.base).offset).max(self.ends[1]) > Some(written.offset);
            was_settled && !is_its(then)
        };
        now.get(&chunk.at).is_some_and(|now| !is_its(now))
            && self.commits.get(&chunk.at).map_or(written.ancient, was_replaced)
    }
}

impl StateTopic {
    /// Each cleanup must begin minutes after the last has ended. Without the topic it does nothing.
    pub async fn clean_up(&self) -> Result<()> {
        let mut last = self.cleanup.lock().await;
        // After a failure the next begins at the start, which at worst repeats some tombstones.
        let earlier = std::mem::take(&mut *last);
        *last = self.clean_up_after(earlier).await.map_err(|error| self.explain(error))?;
        Ok(())
    }

    async fn clean_up_after(&self, mut cleanup: Cleanup) -> Result<Cleanup> {
        // Most groups have no such topic, and need no right to it.
        let Ok(Some(extent)) = self.extent().await else { return Ok(Cleanup::default()) };
        if cleanup.topic_id != extent.topic_id || cleanup.ends[0] > Some(extent.end) {
            cleanup = Cleanup { topic_id: extent.topic_id, ..Cleanup::default() };
        }
        let (end, mut cursor) = (cleanup.ends[0].unwrap_or(extent.end), cleanup.cursor.max(extent.start));
        let (mut chunks, mut commits) = (std::mem::take(&mut cleanup.kept), Commits::new());
        let ancient_ms = jiff::Timestamp::now().as_millisecond() - ANCIENT_MS;
        loop {
            // One for each round, so that it keeps no memory from the groups while tombstones are written.
            let mut reader = Reader::at(self, extent.topic_id, cursor);
            while chunks.len() < CHUNKS_AT_ONCE
                && let Some(entry) = reader.next_before(end).await?
            {
                let written =
                    Written { offset: entry.offset, ancient: entry.timestamp_ms.is_some_and(|it| it < ancient_ms) };
                match (entry.key, entry.value) {
                    (Key::Chunk(chunk), Some(_)) => drop(chunks.insert(chunk, written)),
                    (Key::Chunk(chunk), None) => drop((chunks.remove(&chunk), cleanup.kept.remove(&chunk))),
                    _ => {}
                }
            }
            cursor = reader.position().min(end).max(cursor);
            drop(reader);
            self.look_up_commits(&mut chunks, &mut commits).await?;
            let garbage: Vec<_> =
                chunks.extract_if(.., |it, written| cleanup.is_garbage(it, *written, &commits)).collect();
            if !garbage.is_empty() {
                self.write(garbage.into_iter().map(|(chunk, _)| (Key::Chunk(chunk), None))).await?;
            }
            cleanup.kept.append(&mut chunks);
            if cursor >= end || cleanup.kept.len().max(commits.len()) >= MOST_KEPT {
                return Ok(Cleanup { cursor, ends: [Some(extent.end), cleanup.ends[0]], commits, ..cleanup });
            }
        }
    }

    /// Chunks of a topic whose commits this gateway may not see are left alone for good.
    async fn look_up_commits(&self, chunks: &mut BTreeMap<Chunk, Written>, commits: &mut Commits) -> Result<()> {
        let unknown: BTreeSet<_> = chunks.keys().map(|it| &it.at).filter(|at| !commits.contains_key(at)).collect();
        let unknown: Vec<TopicPartition> = unknown.into_iter().cloned().collect();
        for partitions in unknown.chunk_by(|a, b| a.topic == b.topic) {
            match self.topics.cluster.committed(&self.group, partitions).await {
                Ok(found) => {
                    let pointer = |(at, found): (&TopicPartition, Option<_>)| {
                        (at.clone(), found.and_then(|checkpoint| Pointer::decode(at, &checkpoint)))
                    };
                    commits.extend(partitions.iter().zip(found).map(pointer));
                }
                Err(error) if error.reason.retriable() => return Err(error),
                Err(_) => chunks.retain(|chunk, _| chunk.at.topic != partitions[0].topic),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consume::state_topic::{Bases, Draft, Written as Stored};
    use crate::record::TopicName;

    const TICK: std::time::Duration = std::time::Duration::from_secs(10);
    const TICKS_BETWEEN_CLEANUPS: usize = 12;

    /// Writes a snapshot of one chunk, whose id is its offset.
    fn write(bases: &mut Bases, at: &TopicPartition, log: &mut Vec<Chunk>, tick: usize) -> Pointer {
        let (now, mut random) = (TICK * tick as u32, fastrand::Rng::with_seed(0));
        let plain = std::iter::repeat_with(|| random.u8(..)).take(600).chain(tick.to_be_bytes()).collect();
        let packed = Draft { at: at.clone(), plain, base: bases.take(at, now), now }.pack(log.len() as u64, 1).unwrap();
        log.push(packed.chunks[0].0.clone());
        let Stored { base, delta } = packed.confirm(log.len() as i64 - 1).unwrap();
        let pointer = Pointer { base: base.frame, delta, ..Pointer::default() };
        bases.put(at, base, now);
        pointer
    }

    /// Snapshots are written, and committed late, twice, out of order or for minutes never, and some commits point to
    /// nothing.
    #[test]
    fn every_chunk_but_the_current_goes_and_only_long_after_its_successor_was_committed() {
        let (at, mut deltas) = (TopicPartition { topic: TopicName::new("orders").unwrap(), partition: 0 }, 0);
        let ids = |pointer: Option<Pointer>| Vec::from_iter(pointer.iter().flat_map(Pointer::frames).map(|it| it.id));
        for seed in 0..200 {
            let (mut random, mut cleanup, mut current) = (fastrand::Rng::with_seed(seed), Cleanup::default(), None);
            let (mut landing, mut current_at, mut removed_at) = (Vec::new(), Vec::new(), HashMap::new());
            let (mut log, mut bases, mut is_down) = (Vec::new(), Bases::default(), false);
            let busy_ticks = 10 * TICKS_BETWEEN_CLEANUPS;
            for tick in 0..busy_ticks + 5 * TICKS_BETWEEN_CLEANUPS {
                is_down ^= random.u8(..30) == 0;
                if tick < busy_ticks && random.u64(..8) <= seed % 8 {
                    let pointer = (random.u64(..5 + seed % 3 * 40) > 0).then(|| write(&mut bases, &at, &mut log, tick));
                    if pointer.is_none() {
                        bases.take(&at, TICK * tick as u32);
                    }
                    let copies = if is_down { 0 } else { random.u8(..3) };
                    let delays: Vec<_> = (0..copies).map(|_| random.usize(..3)).collect();
                    bases.end_commit(delays.contains(&0));
                    landing.extend(delays.into_iter().map(|delay| (tick + delay, pointer)));
                }
                for (_, pointer) in landing.extract_if(.., |(due, _)| *due == tick) {
                    current = pointer;
                }
                current_at.push(ids(current));
                deltas += usize::from(current.is_some_and(|it| it.delta.is_some()));
                if tick % TICKS_BETWEEN_CLEANUPS == 0 {
                    let commits = Commits::from([(at.clone(), current)]);
                    for (chunk, offset) in log.iter().zip(0..cleanup.ends[0].unwrap_or(0)) {
                        if cleanup.is_garbage(chunk, Written { offset, ancient: false }, &commits) {
                            removed_at.entry(chunk.frame).or_insert(tick);
                        }
                    }
                    cleanup = Cleanup { ends: [Some(log.len() as i64), cleanup.ends[0]], commits, ..cleanup };
                }
            }
            for (frame, &tick) in &removed_at {
                let is_among = |ticks: &[Vec<u64>]| ticks.iter().any(|named| named.contains(frame));
                assert!(!is_among(&current_at[tick..]), "seed {seed}: it is or becomes current");
                let (before, since) = current_at.split_at(tick - TICKS_BETWEEN_CLEANUPS + 1);
                let had_successor = before.iter().any(|named| named.last() > Some(frame) && !named.contains(frame));
                assert!(had_successor || !is_among(since), "seed {seed}: it was replaced just now");
            }
            assert_eq!(removed_at.len() + ids(current).len(), log.len(), "seed {seed}");
        }
        assert!(deltas > 5_000, "{deltas}");
    }
}
