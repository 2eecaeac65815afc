//! The redrives in a group's state topic: which of them count, and which each partition has yet to settle.
//!
//! A redrive says how far its writer had read, and counts only if that was past the last that counts. So of two calls
//! that overlap one must read the other's letters first, and no record that lands late can redrive a letter again.

mod record;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

pub use self::record::{MOST_LETTERS, RedriveRecord};
use super::LetterId;
use super::state_topic::{Key, Reader, StateTopic};
use crate::error::Result;
use crate::record::TopicPartition;

#[derive(Default)]
pub struct RedriveLog {
    topic_id: u128,
    position: i64,
    /// Those that have no tombstone, by id.
    redrives: HashMap<u64, Standing>,
    /// The id and offset of the last that counts.
    last: Option<(u64, i64)>,
    partitions: BTreeMap<TopicPartition, Queue>,
    /// By the offset of each that counts: its lowest letter in each partition of the dead-letter topic.
    first_letters: HashMap<i64, Vec<LetterId>>,
}

#[derive(Clone, Copy)]
enum Standing {
    /// `contested` while a void one follows it, which would count if this were gone first.
    Counts {
        offset: i64,
        contested: bool,
    },
    Void,
}

#[derive(Default)]
struct Queue {
    /// The offsets of the redrives that have letters of the partition, from `settled_to` on.
    offsets: VecDeque<i64>,
    settled_to: i64,
    /// The reports that have no tombstone.
    reports: BTreeSet<i64>,
}

impl RedriveLog {
    /// Zero while there is no state topic.
    pub fn topic_id(&self) -> u128 {
        self.topic_id
    }

    pub fn position(&self) -> i64 {
        self.position
    }

    /// Reads to the topic's end, and gives `each` the new redrives that count, with the topic's id.
    pub async fn catch_up(&mut self, topic: &StateTopic, mut each: impl FnMut(&RedriveRecord, u128)) -> Result<()> {
        let Some(extent) = topic.extent().await? else {
            *self = Self::default();
            return Ok(());
        };
        if extent.topic_id != self.topic_id || extent.end < self.position {
            *self = Self { topic_id: extent.topic_id, ..Self::default() };
        }
        if self.position.max(extent.start) < extent.end {
            let mut reader = Reader::at(topic, extent.topic_id, self.position.max(extent.start));
            while let Some(entry) = reader.next_before(extent.end).await? {
                match (entry.key, entry.value) {
                    (Key::Redrive(id), Some(value)) => match RedriveRecord::decode(&value) {
                        Some(record) if self.add(entry.offset, id, &record) => each(&record, extent.topic_id),
                        Some(_) => {}
                        None => topic.count_ignored(),
                    },
                    (Key::Redrive(id), None) => {
                        if let Some(Standing::Counts { offset, .. }) = self.redrives.remove(&id) {
                            self.first_letters.remove(&offset);
                        }
                    }
                    (Key::Redriven { to, .. }, Some(_)) if to > entry.offset => topic.count_ignored(),
                    (Key::Redriven { at, to }, value) => self.report(at, to, value.is_some()),
                    _ => {}
                }
                self.position = entry.offset + 1;
            }
        }
        self.position = extent.end;
        Ok(())
    }

    /// Takes the next record of the topic, and returns whether it counts.
    pub fn add(&mut self, offset: i64, id: u64, record: &RedriveRecord) -> bool {
        self.position = offset + 1;
        if let Some((last, _)) = self.last.filter(|&(_, last)| record.read_to <= last) {
            self.redrives.entry(id).or_insert(Standing::Void);
            if let Some(Standing::Counts { contested, .. }) = self.redrives.get_mut(&last) {
                *contested = true;
            }
            return false;
        }
        self.last = Some((id, offset));
        self.redrives.insert(id, Standing::Counts { offset, contested: false });
        let firsts = lowest(record.letter_ids()).into_iter().map(|(partition, offset)| LetterId { partition, offset });
        self.first_letters.insert(offset, firsts.collect());
        for at in record.partitions() {
            self.partitions.entry(at.clone()).or_default().offsets.push_back(offset);
        }
        true
    }

    fn report(&mut self, at: TopicPartition, to: i64, stands: bool) {
        let queue = self.partitions.entry(at).or_default();
        if !stands {
            queue.reports.remove(&to);
            return;
        }
        queue.reports.insert(to);
        queue.settled_to = queue.settled_to.max(to);
        while queue.offsets.pop_front_if(|offset| *offset < to).is_some() {}
    }

    pub fn counts(&self, id: u64) -> bool {
        matches!(self.redrives.get(&id), Some(Standing::Counts { .. }))
    }

    /// The partition's owners have reported all its redrives below this offset as settled.
    pub fn settled_to(&self, at: &TopicPartition) -> i64 {
        self.partitions.get(at).map_or(0, |queue| queue.settled_to)
    }

    /// The offsets of the partition's redrives from this one on, but for those that are reported as settled.
    pub fn unsettled(&self, at: &TopicPartition, from: i64) -> impl Iterator<Item = i64> + use<'_> {
        let offsets = self.partitions.get(at).map(|queue| &queue.offsets);
        offsets.into_iter().flat_map(move |it| it.range(it.partition_point(|&offset| offset < from)..)).copied()
    }

    /// For each partition of the dead-letter topic, the lowest letter whose redrive is not reported as settled.
    pub fn first_unsettled_letters(&self) -> BTreeMap<i32, i64> {
        let unsettled = self.partitions.values().flat_map(|queue| &queue.offsets);
        lowest(unsettled.filter_map(|offset| self.first_letters.get(offset)).flatten().copied())
    }

    /// The partition's reports that one of `to` replaces.
    pub fn reports_below(&self, at: &TopicPartition, to: i64) -> Vec<i64> {
        self.partitions.get(at).map(|queue| queue.reports.range(..to).copied().collect()).unwrap_or_default()
    }

    /// The ids of the redrives that may go. The last that counts stays, to void any that lands late.
    pub fn finished(&self) -> Vec<u64> {
        let mut needed: HashSet<i64> = self.partitions.values().flat_map(|queue| &queue.offsets).copied().collect();
        needed.extend(self.last.map(|(_, offset)| offset));
        let is_finished = |standing: &Standing| match standing {
            Standing::Counts { offset, contested } => !contested && !needed.contains(offset),
            Standing::Void => true,
        };
        self.redrives.iter().filter(|(_, standing)| is_finished(standing)).map(|(&id, _)| id).collect()
    }
}

fn lowest(letters: impl Iterator<Item = LetterId>) -> BTreeMap<i32, i64> {
    let mut lowest = BTreeMap::<_, i64>::new();
    for LetterId { partition, offset } in letters {
        lowest.entry(partition).and_modify(|it| *it = offset.min(*it)).or_insert(offset);
    }
    lowest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::TopicName;

    fn redrive(read_to: i64) -> RedriveRecord {
        let text = format!(
            r#"{{"read_to":{read_to},"topic":"dead","topic_id":"00000000000000000000000000000007",
                "origins":[{{"topic":"orders","partition":1,"letters":[[40,0,3]]}}],"twins":[]}}"#
        );
        RedriveRecord::decode(text.as_bytes()).unwrap()
    }

    fn at() -> TopicPartition {
        TopicPartition { topic: TopicName::new("orders").unwrap(), partition: 1 }
    }

    fn finished(log: &RedriveLog) -> BTreeSet<u64> {
        log.finished().into_iter().collect()
    }

    #[test]
    fn a_redrive_counts_only_if_its_writer_had_read_the_last_that_does() {
        let mut log = RedriveLog::default();
        let counts = [(10, 5), (11, 10), (12, 11), (13, 12), (14, 13)];
        let counts = counts.map(|(offset, read_to)| log.add(offset, offset as u64, &redrive(read_to)));
        assert_eq!(counts, [true, false, true, false, true]);
        assert_eq!(log.unsettled(&at(), 11).collect::<Vec<_>>(), [12, 14]);
    }

    #[test]
    fn a_redrive_may_go_once_it_is_settled_and_voids_no_other() {
        let mut log = RedriveLog::default();
        for (offset, read_to) in [(10, 0), (11, 11), (12, 11), (13, 12), (14, 14)] {
            log.add(offset, offset as u64, &redrive(read_to));
        }
        assert_eq!(finished(&log), [12].into());
        log.report(at(), 13, true);
        assert_eq!(finished(&log), [10, 12].into());
        log.report(at(), 15, true);
        log.report(at(), 11, true);
        assert_eq!((finished(&log), log.settled_to(&at())), ([10, 12, 13].into(), 15));
        assert_eq!(log.reports_below(&at(), 15), [11, 13]);
    }
}
