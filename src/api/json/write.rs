//! Writes an answer straight into the buffer that is sent.
//!
//! Records and their results are written by hand. Measured in a release build, on batches of 500 values of 100 bytes: a
//! record takes 131 ns here and 317 ns through a derived `Serialize`, where consuming it takes about 600 ns in all. A
//! result takes 12 ns and 35 ns.

use base64::Engine;
use serde::Serialize;
use serde::de::IgnoredAny;

use super::{BASE64, Encoding};
use crate::consume::Delivery;
use crate::produce::Written;
use crate::record::{Decoded, Fetched};

/// A record's names, numbers and receipt, without its topic.
const RECORD_OVERHEAD: usize = 180;

/// The caller supplies the punctuation; every method that takes data escapes it.
#[derive(Default)]
pub struct Writer(Vec<u8>);

impl Writer {
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// With room for those records, unless many of their bytes need escaping.
    pub fn for_records<'a>(records: impl IntoIterator<Item = &'a Fetched>) -> Self {
        let size = |record: &Fetched| record.payload.size() + record.topic.as_str().len() + RECORD_OVERHEAD;
        Self::with_capacity(records.into_iter().map(size).sum::<usize>() + RECORD_OVERHEAD)
    }

    pub fn finish(self) -> Vec<u8> {
        self.0
    }

    #[inline]
    pub fn raw(&mut self, json: &'static str) -> &mut Self {
        self.put(json.as_bytes())
    }

    /// For JSON that has been checked.
    #[inline]
    pub fn put(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend_from_slice(bytes);
        self
    }

    #[inline]
    pub fn number(&mut self, number: impl itoa::Integer) -> &mut Self {
        self.put(itoa::Buffer::new().format(number).as_bytes())
    }

    pub fn value(&mut self, value: &(impl Serialize + ?Sized)) -> &mut Self {
        serde_json::to_writer(&mut self.0, value).expect("answers have only text for keys, and a Vec takes any write");
        self
    }

    pub fn list<T>(
        &mut self,
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        self.raw("[");
        for (index, item) in items.into_iter().enumerate() {
            if index > 0 {
                self.raw(",");
            }
            write(self, item);
        }
        self.raw("]")
    }

    /// `answer`, with those items in place of its empty list `records`.
    pub fn with_records<T>(
        &mut self,
        answer: &impl Serialize,
        items: impl IntoIterator<Item = T>,
        write: impl Fn(&mut Self, T) -> &mut Self,
    ) -> &mut Self {
        const EMPTY: &[u8] = br#""records":[]"#;
        let at = self.value(answer).0.windows(EMPTY.len()).position(|text| text == EMPTY);
        let rest = self.0.split_off(at.expect("the answer has an empty list of records"));
        self.raw(r#""records":"#).list(items, write).put(&rest[EMPTY.len()..])
    }

    pub fn written(&mut self, written: &Written) -> &mut Self {
        self.raw(r#"{"partition":"#).number(written.partition);
        if let Some(offset) = written.offset {
            self.raw(r#","offset":"#).number(offset);
        }
        self.raw("}")
    }

    pub fn delivery(&mut self, delivery: &Delivery, format: Encoding) -> &mut Self {
        self.open_record(&delivery.record, format).raw(r#","attempt":"#).number(delivery.attempt);
        self.raw(r#","receipt":""#).put(&delivery.receipt.to_ascii()).raw(r#""}"#)
    }

    pub fn record(&mut self, record: &Fetched, format: Encoding) -> &mut Self {
        self.open_record(record, format).raw("}")
    }

    /// `"key":...`, and its encoding where it is not text.
    fn key(&mut self, key: Option<&[u8]>) -> &mut Self {
        self.raw(r#""key":"#).text(key, r#","key_encoding":"base64""#)
    }

    fn open_record(&mut self, record: &Fetched, format: Encoding) -> &mut Self {
        let payload = &record.payload;
        self.raw(r#"{"topic":""#).put(record.topic.as_str().as_bytes());
        self.raw(r#"","partition":"#).number(record.partition).raw(r#","offset":"#).number(record.offset);
        if let Some(timestamp) = payload.timestamp_ms() {
            self.raw(r#","timestamp":"#).number(timestamp);
        }
        match (&record.decoded, payload.key()) {
            (Decoded::JsonKey, Some(key)) if key != b"null" => {
                self.raw(r#","key":"#).put(key).raw(r#","key_encoding":"json""#)
            }
            (_, key) => self.raw(",").key(key),
        };
        self.raw(r#","value":"#);
        match &record.decoded {
            Decoded::Failed(cause) => {
                self.record_value(payload.value(), Encoding::Base64).raw(r#","decode_error":"#).value(cause)
            }
            _ => self.record_value(payload.value(), format),
        };
        let mut headers = payload.headers().peekable();
        if headers.peek().is_some() {
            self.raw(r#","headers":"#).list(headers, |json, (key, value)| {
                json.raw("{").key(Some(key)).raw(r#","value":"#).text(value, r#","encoding":"base64""#).raw("}")
            });
        }
        self
    }

    fn record_value(&mut self, value: Option<&[u8]>, format: Encoding) -> &mut Self {
        let Some(value) = value else { return self.raw("null") };
        match (format != Encoding::Base64).then(|| str::from_utf8(value)) {
            Some(Ok(text)) if format == Encoding::Json && is_one_value(text) => self.put(value),
            Some(Ok(text)) => self.value(text).raw(r#","value_encoding":"text""#),
            _ => self.base64(value).raw(r#","value_encoding":"base64""#),
        }
    }

    /// A string where the bytes are UTF-8, and else base64 followed by `otherwise`.
    fn text(&mut self, bytes: Option<&[u8]>, otherwise: &'static str) -> &mut Self {
        let Some(bytes) = bytes else { return self.raw("null") };
        // Most keys and headers need no escaping, and are too short to be worth two more passes.
        if bytes.iter().all(|byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\')) {
            return self.raw("\"").put(bytes).raw("\"");
        }
        match str::from_utf8(bytes) {
            Ok(text) => self.value(text),
            Err(_) => self.base64(bytes).raw(otherwise),
        }
    }

    pub fn base64(&mut self, bytes: &[u8]) -> &mut Self {
        let start = self.raw("\"").0.len();
        self.0.resize(start + bytes.len().div_ceil(3) * 4, 0);
        BASE64.encode_slice(bytes, &mut self.0[start..]).expect("four characters were made room for every three bytes");
        self.raw("\"")
    }
}

/// Whether the text can stand in the answer as it is and be read back as the same bytes. `null` would read as a
/// tombstone, and space around a value would be lost.
fn is_one_value(text: &str) -> bool {
    text != "null" && text.trim_ascii().len() == text.len() && serde_json::from_str::<IgnoredAny>(text).is_ok()
}
