//! The records. Each is a function of its number, which its value carries, so any record can be checked anywhere.

use std::sync::LazyLock;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use memchr::memmem::Finder;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::serializer::Format;
use crate::support::{DELIVER_AT, Record};

/// A value opens with these nine bytes and nine digits, which are also whole groups in base64.
const OPENING: &str = r#"{"id":"@@"#;
const DIGITS: usize = 9;

#[derive(Clone, Copy, PartialEq)]
pub enum Content {
    /// A JSON object with words and numbers, which compresses to about half.
    Json,
    NonAscii,
    /// Random bytes.
    Binary,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub topics: usize,
    /// In each topic.
    pub partitions: i32,
    pub keys: usize,
    pub value_bytes: usize,
    pub content: Content,
    pub headers: usize,
    /// Each record is a CloudEvent in binary mode.
    pub event: bool,
    /// Each record is produced with a delay.
    pub delayed: bool,
    pub serializer: Option<Format>,
}

impl Shape {
    pub const USUAL: Self = Self {
        topics: 1,
        partitions: 12,
        keys: 10_000,
        value_bytes: 100,
        content: Content::Json,
        headers: 0,
        event: false,
        delayed: false,
        serializer: None,
    };

    pub fn key(&self, number: usize) -> String {
        format!("key-{}", number % self.keys)
    }

    pub fn value(&self, number: usize) -> Vec<u8> {
        static FILLERS: LazyLock<[Vec<u8>; 3]> = LazyLock::new(fillers);
        let filler = &FILLERS[self.content as usize];
        let mut value = format!(r#"{OPENING}{number:0DIGITS$}","text":""#).into_bytes();
        let length = self.value_bytes - value.len() - 2;
        // Even bounds never split one of the two-byte letters.
        let start = (number.wrapping_mul(2_654_435_761) % (filler.len() - length)) & !1;
        value.extend(&filler[start..start + (length & !1)]);
        value.extend(&b" \"}"[1 - length % 2..]);
        value
    }

    /// The value as Kafka holds it.
    fn stored(&self, number: usize) -> Vec<u8> {
        let value = self.value(number);
        self.serializer.map(|format| format.stored(&value)).unwrap_or(value)
    }

    pub fn headers(&self, number: usize) -> impl Iterator<Item = (String, String)> {
        let own = (0..self.headers).map(move |index| (format!("header-{index}"), format!("value-{number:010}")));
        let event = self.event.then(|| {
            let attributes = event_attributes(number).map(|(name, value)| (format!("ce_{name}"), value));
            attributes.into_iter().chain([("content-type".to_owned(), "application/json".to_owned())])
        });
        own.chain(event.into_iter().flatten())
    }

    pub fn record(&self, number: usize) -> Record {
        let record = Record::new(self.key(number), self.stored(number));
        self.headers(number).fold(record, |record, (name, value)| record.with_header(&name, value))
    }

    pub fn records(self, count: usize) -> impl Iterator<Item = Record> + Send + 'static {
        (0..count).map(move |number| self.record(number))
    }

    /// How many records to prepare before load begins: enough to use every key, unless they are large.
    pub fn repertoire(&self) -> usize {
        if self.keys > Self::USUAL.keys { self.keys } else { Self::USUAL.keys.min((16 << 20) / self.value_bytes) }
    }

    /// Panics unless a record read from Kafka is one of these.
    pub fn check(&self, record: &Record) {
        #[derive(Deserialize)]
        struct Event<'a> {
            #[serde(borrow)]
            data: &'a RawValue,
        }
        let mut value = record.value.as_deref().unwrap_or_default();
        if record.header("content-type").is_some_and(|kind| kind.starts_with("application/cloudevents")) {
            value = serde_json::from_slice::<Event>(value).unwrap().data.get().as_bytes();
        }
        let digits =
            memchr::memmem::find(value, b"@@").and_then(|at| str::from_utf8(value.get(at + 2..at + 2 + DIGITS)?).ok());
        let number = digits.and_then(|it| it.parse().ok()).expect("a record in the topic is not one that was sent");
        assert!(value == self.stored(number), "record {number} was changed on its way");
        // The v2 API stores a key as JSON.
        assert_eq!(record.key_text().trim_matches('"'), self.key(number));
        assert!(self.headers(number).all(|(name, value)| record.header(&name) == Some(&value)), "a header was lost");
        assert_eq!(record.header(DELIVER_AT).is_some(), self.delayed, "a delay was lost or added");
    }
}

/// What a CloudEvent must have.
pub fn event_attributes(number: usize) -> [(&'static str, String); 4] {
    [("specversion", "1.0".into()), ("id", number.to_string()), ("source", "/shop".into()), ("type", "order".into())]
}

/// The numbers of the records in a reply of any format, found without parsing it.
pub fn numbers(reply: &[u8], base64: bool) -> impl Iterator<Item = usize> {
    static FINDERS: LazyLock<[Finder<'static>; 2]> = LazyLock::new(|| {
        // The part of the opening that JSON's escaping leaves alone.
        [Finder::new("\"@@"), Finder::new(&BASE64_STANDARD.encode(OPENING)).into_owned()]
    });
    let finder = &FINDERS[usize::from(base64)];
    finder.find_iter(reply).map(move |found| {
        let (rest, mut digits) = (&reply[found + finder.needle().len()..], [0; DIGITS]);
        if base64 {
            BASE64_STANDARD.decode_slice(&rest[..DIGITS / 3 * 4], &mut digits).unwrap();
        } else {
            digits.copy_from_slice(&rest[..DIGITS]);
        }
        digits.iter().fold(0, |number, digit| number * 10 + usize::from(digit & 0xf))
    })
}

/// Four mebibytes for each kind of `Content`, the same in every process.
fn fillers() -> [Vec<u8>; 3] {
    const SIZE: usize = 4 << 20;
    const WORDS: [&str; 8] = ["order", "customer", "amount", "currency", "shipped", "pending", "account", "reference"];
    let mut random = fastrand::Rng::with_seed(1);
    let mut words = String::new();
    while words.len() < SIZE {
        words += &format!("{} {} ", WORDS[random.usize(..WORDS.len())], random.u32(..1_000_000));
    }
    let letters: String = (0..SIZE / 2).map(|_| random.char('а'..='я')).collect();
    let bytes = (0..SIZE).map(|_| random.u8(..)).map(|byte| if byte == b'@' { 0xff } else { byte }).collect();
    [words.into_bytes(), letters.into_bytes(), bytes]
}
