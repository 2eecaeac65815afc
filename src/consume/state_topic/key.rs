//! The keys of the state topic's records. Each is text, and begins with its kind.

use std::fmt;

use crate::record::{TopicName, TopicPartition};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Chunk(Chunk),
    /// Always a tombstone. Its offset shows that the topic can be written, and where its log ends.
    Probe,
    Pause,
    Command(u64),
    /// Every reply to the command of that id.
    Reply(u64),
    Redrive(u64),
    /// The partition has settled its letters in all redrives below that offset.
    Redriven {
        at: TopicPartition,
        to: i64,
    },
}

/// A piece of a snapshot's base or delta.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Chunk {
    pub at: TopicPartition,
    pub frame: u64,
    pub index: u32,
}

impl Key {
    /// `None` for all but the one spelling that Postern writes, since a tombstone would miss any other.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let text = str::from_utf8(bytes).ok()?;
        let at = |topic, partition: &str| {
            Some(TopicPartition {
                topic: TopicName::new(topic).ok()?,
                partition: partition.parse().ok().filter(|&it| it >= 0)?,
            })
        };
        let key = match text.splitn(6, '/').collect::<Vec<_>>()[..] {
            ["probe"] => Self::Probe,
            ["pause"] => Self::Pause,
            ["command", id] => Self::Command(u64::from_str_radix(id, 16).ok()?),
            ["reply", id] => Self::Reply(u64::from_str_radix(id, 16).ok()?),
            ["redrive", id] => Self::Redrive(u64::from_str_radix(id, 16).ok()?),
            ["redriven", topic, partition, to] => Self::Redriven { at: at(topic, partition)?, to: to.parse().ok()? },
            ["snapshot", topic, partition, frame, index] => Self::Chunk(Chunk {
                at: at(topic, partition)?,
                frame: u64::from_str_radix(frame, 16).ok()?,
                index: index.parse().ok()?,
            }),
            _ => return None,
        };
        (key.to_string() == text).then_some(key)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Chunk(Chunk { at, frame, index }) => write!(formatter, "snapshot/{at}/{frame:016x}/{index}"),
            Self::Probe => formatter.write_str("probe"),
            Self::Pause => formatter.write_str("pause"),
            Self::Command(id) => write!(formatter, "command/{id:016x}"),
            Self::Reply(id) => write!(formatter, "reply/{id:016x}"),
            Self::Redrive(id) => write!(formatter, "redrive/{id:016x}"),
            Self::Redriven { at, to } => write!(formatter, "redriven/{at}/{to}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_has_one_spelling() {
        let at = TopicPartition { topic: TopicName::new("orders").unwrap(), partition: 3 };
        let chunk = Key::Chunk(Chunk { at, frame: 0xab, index: 12 });
        assert_eq!(Key::parse(b"snapshot/orders/3/00000000000000ab/12"), Some(chunk));
        assert_eq!(Key::parse(b"probe"), Some(Key::Probe));
        for foreign in [
            &b"snapshot/orders/3/ab/12"[..],
            b"snapshot/orders/+3/00000000000000ab/12",
            b"snapshot/orders/-3/00000000000000ab/12",
            b"snapshot/orders/3/00000000000000ab/12/",
            b"snapshot/a b/3/00000000000000ab/12",
            b"probe/",
            b"\xff",
            b"",
        ] {
            assert_eq!(Key::parse(foreign), None);
        }
    }
}
