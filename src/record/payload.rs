//! A stored record's key, value and headers, packed into one allocation.
//!
//! Records do not share a chunk, since one stuck record would then pin memory that no share accounts for.

use std::sync::Arc;

use bytes::{BufMut, Bytes};

use super::{Header, Record};

/// The length that stands for null.
const NULL: u32 = u32::MAX;

/// The key, then the value, then each header's key and value behind their lengths. Cloning copies no bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload {
    bytes: Arc<[u8]>,
    key_length: u32,
    value_length: u32,
    timestamp_ms: i64,
}

impl Payload {
    pub fn new(
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[(&[u8], Option<&[u8]>)],
        timestamp_ms: Option<i64>,
    ) -> Self {
        let size = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
        // Kafka's lengths are 32-bit, so the cast loses nothing.
        let length = |part: Option<&[u8]>| part.map_or(NULL, |part| part.len() as u32);
        let header_bytes: usize = headers.iter().map(|(key, value)| 8 + key.len() + size(*value)).sum();
        let mut bytes: Arc<[u8]> = std::iter::repeat_n(0, size(key) + size(value) + header_bytes).collect();
        let mut rest = Arc::get_mut(&mut bytes).expect("it has no clone yet");
        rest.put_slice(key.unwrap_or_default());
        rest.put_slice(value.unwrap_or_default());
        for part in headers.iter().flat_map(|&(key, value)| [Some(key), value]) {
            rest.put_u32_le(length(part));
            rest.put_slice(part.unwrap_or_default());
        }
        let timestamp_ms = timestamp_ms.unwrap_or(-1);
        Self { bytes, key_length: length(key), value_length: length(value), timestamp_ms }
    }

    pub fn key(&self) -> Option<&[u8]> {
        take(&mut &self.bytes[..], self.key_length)
    }

    /// `None` is a tombstone.
    pub fn value(&self) -> Option<&[u8]> {
        let mut rest = &self.bytes[..];
        take(&mut rest, self.key_length);
        take(&mut rest, self.value_length)
    }

    pub fn headers(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = &self.bytes[..];
        take(&mut rest, self.key_length);
        take(&mut rest, self.value_length);
        let mut part = move || {
            let (length, tail) = rest.split_first_chunk()?;
            rest = tail;
            Some(take(&mut rest, u32::from_le_bytes(*length)))
        };
        std::iter::from_fn(move || Some((part()??, part()?)))
    }

    /// The value of the last header of that name, which is the one that Kafka's own clients read.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers().filter(|(key, _)| *key == name.as_bytes()).last()?.1
    }

    /// `None` where the record was stored without one.
    pub fn timestamp_ms(&self) -> Option<i64> {
        (self.timestamp_ms >= 0).then_some(self.timestamp_ms)
    }

    /// The bytes held, which is what limits and windows count.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Turns a slice that this payload lent into one that outlives it, without a copy.
    pub fn share(&self, part: &[u8]) -> Bytes {
        Bytes::from_owner(self.bytes.clone()).slice_ref(part)
    }

    /// Whether a clone or a slice keeps its bytes too.
    #[cfg(test)]
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.bytes) > 1
    }

    /// The same key, value and headers, to be written again.
    pub fn to_record(&self) -> Record {
        let whole = self.share(&self.bytes);
        let share = |part: Option<&[u8]>| part.map(|part| whole.slice_ref(part));
        let headers = self.headers().map(|(key, value)| Header { key: whole.slice_ref(key), value: share(value) });
        Record { key: share(self.key()), value: share(self.value()), headers: headers.collect(), ..Record::default() }
    }
}

fn take<'a>(rest: &mut &'a [u8], length: u32) -> Option<&'a [u8]> {
    if length == NULL { None } else { rest.split_off(..length as usize) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_empty_and_repeated_parts_come_back_as_they_went_in() {
        let headers: [(&[u8], Option<&[u8]>); 4] =
            [(b"a", Some(b"1")), (b"", None), (b"\xff", Some(b"")), (b"a", Some(b"2"))];
        let parts: [Option<&[u8]>; 3] = [None, Some(b""), Some(b"bytes")];
        for (key, value) in parts.iter().flat_map(|&key| parts.map(|value| (key, value))) {
            let payload = Payload::new(key, value, &headers, Some(7));
            assert_eq!((payload.key(), payload.value(), payload.timestamp_ms()), (key, value, Some(7)));
            assert_eq!(payload.headers().collect::<Vec<_>>(), headers);
            assert_eq!(payload.header("a"), Some(&b"2"[..]));
        }
    }
}
