//! What a commit carries in place of a checkpoint that is in the state topic.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut};

use crate::ledger::{Attachment, MAX_POINTER_BYTES};
use crate::record::{Checkpoint, TopicPartition};

const PREFIX: &str = "postern2s:";
const FIELD_BYTES: usize = 29;
const NO_REPEATS: u8 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pointer {
    pub snapshot: u64,
    /// Where its first chunk was written.
    pub offset: i64,
    /// Of its chunks together, which are compressed.
    pub stored_bytes: u32,
    pub plain_bytes: u32,
    /// The CRC-32 of its chunks together.
    pub checksum: u32,
    /// Whether it holds acks whose records must never be delivered again, as a transaction's are.
    pub no_repeats: bool,
}

impl Pointer {
    /// Adds it to the acks in the metadata, or else makes it the metadata.
    pub fn put_on(&self, at: &TopicPartition, checkpoint: &mut Checkpoint) {
        let bytes = self.to_bytes(at, checkpoint.offset);
        assert!(bytes.len() <= MAX_POINTER_BYTES, "the ledger has left it room");
        if !Attachment::Pointer.put_on(at, checkpoint, &bytes, usize::MAX) {
            checkpoint.metadata = format!("{PREFIX}{}", URL_SAFE_NO_PAD.encode(bytes));
        }
    }

    /// For a commit of that offset.
    fn to_bytes(self, at: &TopicPartition, committed: i64) -> Vec<u8> {
        let mut bytes = vec![if self.no_repeats { NO_REPEATS } else { 0 }];
        bytes.put_u64(self.snapshot);
        bytes.put_i64(self.offset);
        bytes.put_u32(self.stored_bytes);
        bytes.put_u32(self.plain_bytes);
        bytes.put_u32(self.checksum);
        bytes.put_u32(seal(at, committed, &bytes));
        bytes
    }

    /// With or without the topic's stamp. `None` also for one that a tool has moved to another offset or partition.
    pub fn decode(at: &TopicPartition, checkpoint: &Checkpoint) -> Option<Self> {
        let bytes = match checkpoint.metadata.strip_prefix(PREFIX) {
            Some(text) => URL_SAFE_NO_PAD.decode(text.split('@').next()?).ok()?,
            None => Attachment::Pointer.of(at, checkpoint)?,
        };
        let (mut fields, sum) = bytes.split_at_checked(FIELD_BYTES)?;
        (sum == seal(at, checkpoint.offset, fields).to_be_bytes()).then(|| Self {
            no_repeats: fields.get_u8() & NO_REPEATS != 0,
            snapshot: fields.get_u64(),
            offset: fields.get_i64(),
            stored_bytes: fields.get_u32(),
            plain_bytes: fields.get_u32(),
            checksum: fields.get_u32(),
        })
    }
}

fn seal(at: &TopicPartition, committed: i64, fields: &[u8]) -> u32 {
    crc32fast::hash(&[format!("{at}/{committed}").as_bytes(), fields].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::TopicName;

    const STORED: &str = "postern2s:AQAAAAAAAAABAAAAAAAAAAIAAAADAAAABAAAAAUlSKMs";

    fn decode(partition: i32, offset: i64, metadata: &str) -> Option<Pointer> {
        let at = TopicPartition { topic: TopicName::new("orders").unwrap(), partition };
        Pointer::decode(&at, &Checkpoint { offset, metadata: metadata.into(), leader_epoch: None })
    }

    #[test]
    fn a_pointer_has_its_stored_form() {
        let at = TopicPartition { topic: TopicName::new("orders").unwrap(), partition: 3 };
        let pointer =
            Pointer { snapshot: 1, offset: 2, stored_bytes: 3, plain_bytes: 4, checksum: 5, no_repeats: true };
        let mut checkpoint = 70.into();
        pointer.put_on(&at, &mut checkpoint);
        assert_eq!(checkpoint.metadata, STORED);
        assert_eq!(decode(3, 70, STORED), Some(pointer));
        assert_eq!(decode(3, 70, &format!("{STORED}@y_Q5JgECAwQFBgcI")), Some(pointer));
    }

    #[test]
    fn one_that_was_moved_or_cut_short_is_no_pointer() {
        assert_eq!((decode(4, 70, STORED), decode(3, 71, STORED)), (None, None));
        assert!((0..STORED.len()).all(|length| decode(3, 70, &STORED[..length]).is_none()));
    }
}
