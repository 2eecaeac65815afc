//! A stored checkpoint, read by its documented format and not by the ledger's code.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Buf;
use prost::encoding::decode_varint;

use super::world::World;
use crate::ledger::MAX_METADATA_CHARS;

const CHECKSUM_BYTES: usize = 4;
const FURTHER_RECORDS: i64 = 3;

#[derive(Default)]
pub struct Stored {
    pub base: i64,
    pub high: i64,
    /// A plain offset counts as format 1, and a trailer as format 2.
    pub format: u8,
    pub is_snapshot: bool,
    unsettled: Vec<i64>,
}

impl World<'_> {
    pub fn read_stored(&self, partition: usize) -> Stored {
        let mut checkpoint = self.logs[partition].stored.clone().unwrap_or(0.into());
        // The marks of group commands follow.
        checkpoint.metadata.truncate(checkpoint.metadata.find('@').unwrap_or(usize::MAX));
        assert!(checkpoint.metadata.len() <= MAX_METADATA_CHARS, "promise 5: the broker would refuse this checkpoint");
        let mut stored = Stored { base: checkpoint.offset, high: checkpoint.offset, format: 1, ..Stored::default() };
        if let Some(snapshot) = self.state_topic.snapshot_of(partition, &checkpoint) {
            (stored.format, stored.is_snapshot) = (snapshot[0], true);
            stored.read(&snapshot[1..]);
        }
        if let Some(text) = checkpoint.metadata.strip_prefix("postern1:") {
            let mut acks = Stored { base: checkpoint.offset, format: 1, ..Stored::default() };
            acks.read(&URL_SAFE_NO_PAD.decode(text).unwrap());
            if !stored.is_snapshot {
                return acks;
            }
            let listed = &stored.unsettled[..stored.unsettled.partition_point(|&offset| offset < acks.high)];
            assert!(
                acks.high <= stored.high && acks.unsettled == listed,
                "promise 4: a commit contradicts its snapshot"
            );
        }
        stored
    }
}

fn number(rest: &mut &[u8]) -> i64 {
    decode_varint(rest).unwrap() as i64
}

impl Stored {
    pub fn settles(&self, offset: i64) -> bool {
        offset < self.base || offset < self.high && self.unsettled.binary_search(&offset).is_err()
    }

    fn read(&mut self, bytes: &[u8]) {
        let rest = &mut &bytes[..bytes.len() - CHECKSUM_BYTES];
        let (base, span, form) = (number(rest), number(rest), number(rest));
        assert_eq!(base, self.base);
        self.high = base + span;
        if form == 0 {
            let bitmap = rest.split_off(..(span as usize).div_ceil(8)).unwrap();
            let set = (0..span).filter(|bit| bitmap[*bit as usize / 8] & (1 << (bit % 8)) != 0);
            self.unsettled.extend(set.map(|bit| base + bit));
        }
        for _ in 1..form {
            self.unsettled.push(self.unsettled.last().map_or(base, |previous| previous + 1) + number(rest));
        }
        if !self.is_snapshot {
            while !rest.is_empty() && [(); 3].map(|()| number(rest))[1] > 0 {}
            self.format += u8::from(rest.iter().any(|byte| byte & 0x7f != 0));
        }
        while self.is_snapshot && !rest.is_empty() {
            let (tag, length) = (number(rest), number(rest));
            let section = rest.split_off(..length as usize).unwrap();
            if tag == FURTHER_RECORDS {
                self.read_notes(&mut &section[1..]);
            }
        }
        self.unsettled.sort_unstable();
    }

    fn read_notes(&mut self, rest: &mut &[u8]) {
        let (mut offset, mut reasons) = (self.base, 0);
        while !rest.is_empty() {
            let (flags, zigzag) = (usize::from(rest.get_u8()), number(rest));
            offset += (zigzag >> 1) ^ -(zigzag & 1);
            self.unsettled.push(offset);
            rest.advance(8 * (flags & 1));
            // Two counts, and a due time.
            for _ in 0..(flags & 2) + (flags & 4) / 4 {
                number(rest);
            }
            if flags & 8 != 0 && number(rest) == reasons {
                let length = number(rest);
                rest.advance(length as usize);
                reasons += 1;
            }
        }
    }
}
