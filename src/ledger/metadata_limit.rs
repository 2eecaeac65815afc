//! Learning how much metadata the broker takes with a commit, before any ack depends on it.
//!
//! Records are admitted only as far as a length that has been accepted. When a partition needs more, its next commit
//! is padded to the longest length that has not been refused.

use super::checkpoint::MAX_METADATA_CHARS;
use super::{Assignment, Ledger};
use crate::config::OffsetStore;

/// What the topic id tag adds to a checkpoint in Kafka.
pub(super) const TOPIC_TAG_CHARS: usize = 4_000 - MAX_METADATA_CHARS;

/// The values of `offset.metadata.max.bytes` that are tried. The last is taken for granted.
const LIMITS: [usize; 5] = [4_000, 2_048, 1_024, 512, 256];
const LEAST_CHARS: usize = LIMITS[LIMITS.len() - 1] - TOPIC_TAG_CHARS;

pub(super) struct MetadataLimit {
    /// Acks must fit in this.
    pub accepted_chars: usize,
    /// Attempt counts may fill this, since a commit that is refused can do without them.
    pub unrefused_chars: usize,
    /// Whether a partition has needed more than `accepted_chars`.
    outgrown: bool,
}

impl MetadataLimit {
    pub fn new(store: OffsetStore) -> Self {
        let accepted_chars = if store == OffsetStore::Kafka { LEAST_CHARS } else { MAX_METADATA_CHARS };
        Self { accepted_chars, unrefused_chars: MAX_METADATA_CHARS, outgrown: false }
    }

    /// Whether the next commit is to be padded.
    pub fn is_probing(&self) -> bool {
        self.outgrown && self.accepted_chars < self.unrefused_chars
    }

    /// Returns whether that is news, so that the next commit will be shorter.
    pub fn refuse(&mut self, chars: usize) -> bool {
        let below = LIMITS.into_iter().map(|limit| limit - TOPIC_TAG_CHARS).find(|&limit| limit < chars);
        let Some(below) = below.filter(|&below| below < self.unrefused_chars) else { return false };
        (self.unrefused_chars, self.accepted_chars) = (below, self.accepted_chars.min(below));
        true
    }
}

impl Ledger {
    /// The most metadata that a commit may carry, as far as the broker has let on.
    pub fn metadata_limit_bytes(&self) -> usize {
        self.metadata_limit.unrefused_chars + TOPIC_TAG_CHARS
    }

    /// The partition's checkpoint has no room for its next record, and may have at a greater length.
    pub(super) fn probe_metadata_limit(&mut self, assignment: Assignment) {
        self.metadata_limit.outgrown = true;
        if self.metadata_limit.is_probing() {
            self.commits.touch(&mut self.partitions[assignment]);
            self.commits.hurry();
        }
    }
}
