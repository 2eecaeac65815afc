//! What a commit carries in place of a checkpoint that is in the state topic.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::{Buf, BufMut, TryGetError};

use super::Frame;
use crate::ledger::{Attachment, MAX_POINTER_BYTES, Overflow};
use crate::record::{Checkpoint, TopicPartition};

const PREFIX: &str = "postern2s:";

const NO_REPEATS: u8 = 1;
const DELTA: u8 = 1 << 1;
const OVERFLOW: u8 = 1 << 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pointer {
    pub base: Frame,
    pub delta: Option<Frame>,
    /// Stands for the snapshot's due times, should it be gone.
    pub overflow: Option<Overflow>,
    /// Whether it holds acks whose records must never be delivered again, as a transaction's are.
    pub no_repeats: bool,
}

impl Pointer {
    /// In the order of their writes.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> {
        std::iter::once(&self.base).chain(&self.delta)
    }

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
        let mut bytes = self.write_fields();
        bytes.put_u32(seal(at, committed, &bytes));
        bytes
    }

    /// With or without the topic's stamp. `None` also for one that a tool has moved to another offset or partition.
    pub fn decode(at: &TopicPartition, checkpoint: &Checkpoint) -> Option<Self> {
        let bytes = match checkpoint.metadata.strip_prefix(PREFIX) {
            Some(text) => URL_SAFE_NO_PAD.decode(text.split('@').next()?).ok()?,
            None => Attachment::Pointer.of(at, checkpoint)?,
        };
        let (fields, sum) = bytes.split_last_chunk()?;
        Self::read_fields(fields).ok().filter(|_| *sum == seal(at, checkpoint.offset, fields).to_be_bytes())
    }

    fn write_fields(&self) -> Vec<u8> {
        let flags = [(NO_REPEATS, self.no_repeats), (DELTA, self.delta.is_some()), (OVERFLOW, self.overflow.is_some())];
        let mut bytes = vec![flags.into_iter().map(|(flag, is_set)| flag * u8::from(is_set)).sum()];
        for frame in self.frames() {
            bytes.put_u64(frame.id);
            bytes.put_i64(frame.offset);
            bytes.put_u32(frame.stored_bytes);
            bytes.put_u32(frame.plain_bytes);
            bytes.put_u32(frame.checksum);
        }
        if let Some(overflow) = self.overflow {
            bytes.put_i64(overflow.to);
            bytes.put_i64(overflow.until_ms);
        }
        bytes
    }

    fn read_fields(mut rest: &[u8]) -> Result<Self, TryGetError> {
        let frame = |rest: &mut &[u8]| {
            Ok::<_, TryGetError>(Frame {
                id: rest.try_get_u64()?,
                offset: rest.try_get_i64()?,
                stored_bytes: rest.try_get_u32()?,
                plain_bytes: rest.try_get_u32()?,
                checksum: rest.try_get_u32()?,
            })
        };
        let flags = rest.try_get_u8()?;
        let mut pointer = Self { base: frame(&mut rest)?, no_repeats: flags & NO_REPEATS != 0, ..Self::default() };
        if flags & DELTA != 0 {
            pointer.delta = Some(frame(&mut rest)?);
        }
        if flags & OVERFLOW != 0 {
            pointer.overflow = Some(Overflow { to: rest.try_get_i64()?, until_ms: rest.try_get_i64()?.max(0) });
        }
        Ok(pointer)
    }
}

fn seal(at: &TopicPartition, committed: i64, fields: &[u8]) -> u32 {
    crc32fast::hash(&[format!("{at}/{committed}").as_bytes(), fields].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::TopicName;

    const STORED: &str = "postern2s:BwAAAAAAAAABAAAAAAAAAAIAAAADAAAABAAAAAUAAAAAAAAABgAAAAAAAAAH\
        AAAACAAAAAkAAAAKAAAAAAAAAFAAAAGjGFxQAIesuHQ";

    fn decode(partition: i32, offset: i64, metadata: &str) -> Option<Pointer> {
        let at = TopicPartition { topic: TopicName::new("orders").unwrap(), partition };
        Pointer::decode(&at, &Checkpoint { offset, metadata: metadata.into(), leader_epoch: None })
    }

    #[test]
    fn a_pointer_has_its_stored_form() {
        let at = TopicPartition { topic: TopicName::new("orders").unwrap(), partition: 3 };
        let pointer = Pointer {
            base: Frame { id: 1, offset: 2, stored_bytes: 3, plain_bytes: 4, checksum: 5 },
            delta: Some(Frame { id: 6, offset: 7, stored_bytes: 8, plain_bytes: 9, checksum: 10 }),
            overflow: Some(Overflow { to: 80, until_ms: 1_800_000_000_000 }),
            no_repeats: true,
        };
        let encode = |pointer: Pointer| {
            let mut checkpoint = 70.into();
            pointer.put_on(&at, &mut checkpoint);
            checkpoint.metadata
        };
        for shorter in [Pointer { delta: None, ..pointer }, Pointer { overflow: None, no_repeats: false, ..pointer }] {
            assert_eq!(decode(3, 70, &encode(shorter)), Some(shorter));
        }
        assert_eq!(encode(pointer), STORED);
        assert_eq!(decode(3, 70, STORED), Some(pointer));
        assert_eq!(decode(3, 70, &format!("{STORED}@y_Q5JgECAwQFBgcI")), Some(pointer));
    }

    #[test]
    fn one_that_was_moved_or_cut_short_is_no_pointer() {
        assert_eq!((decode(4, 70, STORED), decode(3, 71, STORED)), (None, None));
        assert!((0..STORED.len()).all(|length| decode(3, 70, &STORED[..length]).is_none()));
    }
}
