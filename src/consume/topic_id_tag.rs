//! Marks a checkpoint in Kafka with the topic that it came from. This is a stored format: see `docs/encodings.md`.
//!
//! A commit names its topic, not the topic's id, so one made just after the topic was recreated lands on the new one.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::record::Checkpoint;

const MARK: char = '@';

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TopicIdTag {
    cluster: [u8; 4],
    topic: [u8; 8],
}

impl TopicIdTag {
    /// `None` where the broker has no ids.
    pub fn new(cluster_id: Option<&str>, topic_id: u128) -> Option<Self> {
        let cluster = crc32fast::hash(cluster_id?.as_bytes()).to_be_bytes();
        (topic_id != 0).then_some(Self { cluster, topic: (topic_id as u64).to_be_bytes() })
    }

    pub fn put_on(self, checkpoint: &mut Checkpoint) {
        checkpoint.metadata.push(MARK);
        URL_SAFE_NO_PAD.encode_string([&self.cluster[..], &self.topic].concat(), &mut checkpoint.metadata);
    }

    pub fn take_off(checkpoint: &mut Checkpoint) -> Option<Self> {
        let (rest, text) = checkpoint.metadata.rsplit_once(MARK)?;
        let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
        let (&cluster, topic) = bytes.split_first_chunk()?;
        let tag = Self { cluster, topic: topic.try_into().ok()? };
        checkpoint.metadata.truncate(rest.len());
        Some(tag)
    }

    /// Offsets that were mirrored from another cluster are good, though the topic's id differs there too.
    pub fn is_of_predecessor(self, current: Self) -> bool {
        self.cluster == current.cluster && self.topic != current.topic
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::MAX_METADATA_CHARS;

    fn tag(cluster: &str, topic: u128) -> TopicIdTag {
        TopicIdTag::new(Some(cluster), topic).unwrap()
    }

    #[test]
    fn a_tag_has_its_stored_form_and_comes_off_whole() {
        let mut checkpoint = Checkpoint { offset: 7, metadata: "postern1:abc".into(), leader_epoch: None };
        tag("123456789", 0xffff_0102_0304_0506_0708).put_on(&mut checkpoint);
        assert_eq!(checkpoint.metadata, "postern1:abc@y_Q5JgECAwQFBgcI");
        assert_eq!(MAX_METADATA_CHARS + checkpoint.metadata.len() - "postern1:abc".len(), 4_000);
        assert_eq!(TopicIdTag::take_off(&mut checkpoint), Some(tag("123456789", 0x0102_0304_0506_0708)));
        assert_eq!(checkpoint.metadata, "postern1:abc");
        assert_eq!(
            TopicIdTag::take_off(&mut Checkpoint {
                offset: 7,
                metadata: "reset by ops@host".into(),
                leader_epoch: None
            }),
            None
        );
    }

    #[test]
    fn only_another_topic_of_the_same_cluster_is_a_predecessor() {
        assert!(tag("a", 1).is_of_predecessor(tag("a", 2)));
        assert!(!tag("a", 1).is_of_predecessor(tag("a", 1)));
        assert!(!tag("a", 1).is_of_predecessor(tag("b", 2)));
    }
}
