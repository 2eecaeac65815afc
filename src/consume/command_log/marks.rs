//! The live commands that a partition has had applied. They travel with its checkpoint, so that the change and the
//! word that it was made are stored as one, and no later owner makes it again.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::ledger::{Attachment, MAX_METADATA_CHARS};
use crate::record::{Checkpoint, TopicPartition};

const PREFIX: &str = "@c.";

/// With the topic id tag they take `MOST_CHARS`, which the longest checkpoint leaves of the broker's default limit.
const MOST_MARKS: usize = 7;
const MOST_CHARS: usize = 95;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks(Vec<u64>);

impl Marks {
    pub fn has(&self, id: u64) -> bool {
        self.0.contains(&id)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_MARKS
    }

    pub fn add(&mut self, id: u64) {
        assert!(!self.is_full() && !self.has(id));
        self.0.push(id);
    }

    /// Returns whether any went.
    pub fn retain(&mut self, keeps: impl Fn(u64) -> bool) -> bool {
        let before = self.0.len();
        self.0.retain(|&id| keeps(id));
        self.0.len() < before
    }

    /// Before the topic id tag. They go inside the checkpoint if it has room, since 0.1.0 ignores one that they follow.
    /// Under a broker's lowered limit a full checkpoint goes without them, since acks come first; the commands' replies
    /// then stand in for them.
    pub fn put_on(&self, at: &TopicPartition, checkpoint: &mut Checkpoint, limit_bytes: usize) {
        let bytes: Vec<u8> = self.0.iter().flat_map(|id| id.to_be_bytes()).collect();
        if self.is_empty() || Attachment::Marks.put_on(at, checkpoint, &bytes, limit_bytes) {
            return;
        }
        if limit_bytes > MAX_METADATA_CHARS || checkpoint.metadata.len() + MOST_CHARS <= limit_bytes {
            checkpoint.metadata.push_str(PREFIX);
            URL_SAFE_NO_PAD.encode_string(bytes, &mut checkpoint.metadata);
        }
    }

    /// After the topic id tag.
    pub fn take_off(at: &TopicPartition, checkpoint: &mut Checkpoint) -> Self {
        let read = |(rest, text): (&str, &str)| Some((rest.len(), Self::read(&URL_SAFE_NO_PAD.decode(text).ok()?)?));
        let Some((length, marks)) = checkpoint.metadata.rsplit_once(PREFIX).and_then(read) else {
            return Attachment::Marks.of(at, checkpoint).and_then(|bytes| Self::read(&bytes)).unwrap_or_default();
        };
        checkpoint.metadata.truncate(length);
        marks
    }

    fn read(bytes: &[u8]) -> Option<Self> {
        let (ids, []) = bytes.as_chunks() else { return None };
        (ids.len() <= MOST_MARKS).then(|| Self(ids.iter().map(|&id| u64::from_be_bytes(id)).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::consume::topic_id_tag::TopicIdTag;
    use crate::record::TopicName;

    fn at() -> TopicPartition {
        TopicPartition { topic: TopicName::new("orders").unwrap(), partition: 0 }
    }

    fn checkpoint(metadata: &str) -> Checkpoint {
        Checkpoint { offset: 7, metadata: metadata.into(), leader_epoch: None }
    }

    #[test]
    fn marks_have_their_stored_form_and_are_no_topic_id_tag() {
        let mut stored = checkpoint("postern1:abc");
        Marks(vec![1, u64::MAX]).put_on(&at(), &mut stored, 4_000);
        assert_eq!(stored.metadata, "postern1:abc@c.AAAAAAAAAAH__________w");
        assert_eq!(TopicIdTag::take_off(&mut stored), None);
        assert_eq!(
            (Marks::take_off(&at(), &mut stored), stored),
            (Marks(vec![1, u64::MAX]), checkpoint("postern1:abc"))
        );
        let mut foreign = checkpoint("reset by ops@c.example");
        assert!(Marks::take_off(&at(), &mut foreign).is_empty() && foreign.metadata.ends_with("example"));
    }

    #[test]
    fn marks_go_inside_a_checkpoint_that_has_room() {
        let (mut stored, marks) =
            (Checkpoint { offset: 100, ..checkpoint("postern1:ZAoADQE55jDG") }, Marks(vec![1, 2]));
        marks.put_on(&at(), &mut stored, 256);
        assert!(stored.metadata.starts_with("postern1:ZAoAD") && !stored.metadata.contains('@'));
        assert_eq!(Marks::take_off(&at(), &mut stored), marks);
    }

    #[test]
    fn marks_never_take_a_commit_past_the_brokers_limit() {
        for (chars, known_limit, limit) in
            [(MAX_METADATA_CHARS, 4_000, 4_096), (929, 1_024, 1_024), (930, 1_024, 1_024)]
        {
            let mut stored = checkpoint(&"x".repeat(chars));
            Marks(vec![0; MOST_MARKS]).put_on(&at(), &mut stored, known_limit);
            assert_eq!(stored.metadata.contains(PREFIX), chars != 930);
            TopicIdTag::new(Some("cluster"), 1).unwrap().put_on(&mut stored);
            assert!(stored.metadata.len() <= limit);
        }
    }
}
