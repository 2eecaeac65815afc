//! The value of a redrive in the state topic. This is a stored format: see `docs/encodings.md`.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::consume::{Letter, LetterId};
use crate::ledger::{LetterPlace, LetterTopic};
use crate::record::{TopicName, TopicPartition};

/// In one redrive. Without a transaction, it is also the most copies that a crash repeats.
pub const MOST_LETTERS: usize = 100;

pub struct RedriveRecord {
    /// How far its writer had read the state topic.
    pub read_to: i64,
    pub topic: LetterTopic,
    origins: BTreeMap<TopicPartition, Vec<LetterPlace>>,
    /// Handled with the others, and not delivered.
    twins: Vec<LetterId>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    read_to: i64,
    topic: String,
    topic_id: String,
    origins: Vec<Origin>,
    twins: Vec<(i32, i64)>,
}

#[derive(Serialize, Deserialize)]
struct Origin {
    topic: String,
    partition: i32,
    /// The record's offset, and its letter's partition and offset.
    letters: Vec<(i64, i32, i64)>,
}

impl RedriveRecord {
    pub fn new(read_to: i64, (name, id): (&TopicName, u128), letters: &[&Letter], twins: &[&Letter]) -> Self {
        let mut origins = BTreeMap::<_, Vec<_>>::new();
        for Letter { id, origin, .. } in letters {
            let (at, origin_offset) = origin.clone().expect("only a letter with an origin is redriven");
            origins.entry(at).or_default().push(LetterPlace {
                origin_offset,
                partition: id.partition,
                offset: id.offset,
            });
        }
        let topic = LetterTopic { name: name.clone(), id };
        Self { read_to, topic, origins, twins: twins.iter().map(|twin| twin.id).collect() }
    }

    pub fn is_from(&self, name: &TopicName, id: u128) -> bool {
        self.topic.name == *name && self.topic.id == id
    }

    pub fn partitions(&self) -> impl Iterator<Item = &TopicPartition> {
        self.origins.keys()
    }

    pub fn letters_of(&self, at: &TopicPartition) -> &[LetterPlace] {
        self.origins.get(at).map_or(&[], Vec::as_slice)
    }

    pub fn letter_ids(&self) -> impl Iterator<Item = LetterId> {
        let sent = self.origins.values().flatten().map(|it| LetterId { partition: it.partition, offset: it.offset });
        sent.chain(self.twins.iter().copied())
    }

    pub fn encode(&self) -> Bytes {
        let origin = |(at, letters): (&TopicPartition, &Vec<LetterPlace>)| Origin {
            topic: at.topic.to_string(),
            partition: at.partition,
            letters: letters.iter().map(|it| (it.origin_offset, it.partition, it.offset)).collect(),
        };
        let stored = Stored {
            read_to: self.read_to,
            topic: self.topic.name.to_string(),
            topic_id: format!("{:032x}", self.topic.id),
            origins: self.origins.iter().map(origin).collect(),
            twins: self.twins.iter().map(|id| (id.partition, id.offset)).collect(),
        };
        serde_json::to_vec(&stored).expect("it has only texts and numbers").into()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let stored: Stored = serde_json::from_slice(bytes).ok()?;
        let origin = |Origin { topic, partition, letters }| {
            let place = |(origin_offset, partition, offset)| LetterPlace { origin_offset, partition, offset };
            let at = TopicPartition { topic: TopicName::new(&topic).ok()?, partition };
            (partition >= 0 && !letters.is_empty()).then(|| (at, letters.into_iter().map(place).collect::<Vec<_>>()))
        };
        let record = Self {
            read_to: stored.read_to,
            topic: LetterTopic {
                name: TopicName::new(&stored.topic).ok()?,
                id: u128::from_str_radix(&stored.topic_id, 16).ok()?,
            },
            origins: stored.origins.into_iter().map(origin).collect::<Option<_>>()?,
            twins: stored.twins.into_iter().map(|(partition, offset)| LetterId { partition, offset }).collect(),
        };
        let is_offset = |offset| (0..i64::MAX).contains(&offset);
        let is_sound = record.letter_ids().count() <= MOST_LETTERS
            && record.letter_ids().all(|id| id.partition >= 0 && is_offset(id.offset))
            && record.origins.values().flatten().all(|it| is_offset(it.origin_offset));
        is_sound.then_some(record)
    }
}
