//! What the configuration says of a topic's keys and values, and reading one of them.

use std::sync::Arc;

use foldhash::HashMap;
use tokio::time::{Instant, timeout_at};

use super::avro::Dialect;
use super::codec::Shape;
use super::frame::{Frame, SchemaId};
use super::mismatch::mismatch;
use super::registry::{Compiled, refusal, unavailable};
use super::{Kind, Part, Serializers, Strategy, unusable};
use crate::config::{SchemaConfig, SerializerConfig, TopicGlob};
use crate::error::{Error, Reason, Result};
use crate::record::TopicName;

/// The JSON of stored data may be this many times its size, and this much more. Names and defaults take no bytes
/// there, and neither do the items of a hostile list.
const GROWTH: usize = 256;
const GROWTH_BYTES: usize = 64 << 10;

pub struct Serializer {
    pub topics: Vec<TopicGlob>,
    /// For the key, the value or both.
    pub rules: Vec<Rule>,
}

pub struct Rule {
    pub part: Part,
    pub config: SchemaConfig,
    /// From `file`.
    pub local: Option<Shape>,
}

impl Serializer {
    pub fn new(name: &str, config: &SerializerConfig, faults: &mut Vec<String>) -> Self {
        let rule = |(part, config): (Part, &Option<SchemaConfig>)| {
            let config = config.clone()?;
            let local = config.file.as_ref().and_then(|path| {
                let place = format!("serializers.{name}.{}.file {}", part.name(), path.display());
                Shape::load(path, &config).map_err(|fault| faults.push(format!("{place}: {fault}"))).ok()
            });
            Some(Rule { part, config, local })
        };
        let rules = [(Part::Key, &config.key), (Part::Value, &config.value)].into_iter().filter_map(rule).collect();
        Self { topics: config.topics.clone(), rules }
    }
}

impl Rule {
    pub fn subject(&self, topic: &TopicName, record: Option<&str>) -> Result<String> {
        let by_strategy = || subject(self.config.strategy.unwrap_or_default(), topic, self.part, record);
        self.config.subject.clone().map_or_else(by_strategy, Ok)
    }
}

pub fn subject(strategy: Strategy, topic: &TopicName, part: Part, record: Option<&str>) -> Result<String> {
    match (strategy, record.filter(|name| !name.is_empty())) {
        (Strategy::TopicName, _) => Ok(format!("{topic}-{}", part.name())),
        (Strategy::RecordName, Some(record)) => Ok(record.into()),
        (Strategy::TopicRecordName, Some(record)) => Ok(format!("{topic}-{record}")),
        (_, None) => {
            Err(unusable(format!("the {}'s subject is named after its record, and that has no name", part.name())))
        }
    }
}

/// A stored key or value, as its caller sees it.
pub struct Deserialized {
    /// JSON, or the text of a key whose schema is a string.
    pub plain: Vec<u8>,
    pub shape: Shape,
    /// `None` for a local file.
    pub schema: Option<Arc<Compiled>>,
}

/// Where the data that is read has come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    /// A schema that the registry does not show is waited for.
    Kafka,
    /// It is refused at once, since the caller still has the record.
    Caller,
}

/// Reads the stored data of one batch or request.
pub struct Deserializer<'a> {
    serializers: &'a Serializers,
    origin: Origin,
    /// Spares each record the cache's lock.
    known: HashMap<(TopicName, Part, SchemaId), Result<Arc<Compiled>>>,
    /// When it stops waiting for the registry, however many schemas its records name.
    deadline: Option<Instant>,
}

impl<'a> Deserializer<'a> {
    pub fn new(serializers: &'a Serializers, origin: Origin) -> Self {
        Self { serializers, origin, known: HashMap::default(), deadline: None }
    }

    /// `header` is the one that may hold the schema's id.
    pub async fn open(
        &mut self,
        topic: &TopicName,
        rule: &Rule,
        stored: &[u8],
        header: Option<&[u8]>,
    ) -> Result<Deserialized> {
        let part = rule.part;
        let (shape, data, schema) = match &rule.local {
            Some(shape) => (shape.clone(), stored, None),
            None => {
                let mut frame = Frame::parse(stored, header).map_err(|it| it.of(part))?;
                let subject = || rule.subject(topic, rule.config.record.as_deref()).ok();
                let schema = self.schema(topic, part, frame.id, subject).await?;
                (schema.codec.open(&mut frame).map_err(|it| it.of(part))?, frame.data, Some(schema))
            }
        };
        let mut plain = shape.read(data, rule.config.ignore_unknown_fields, self.limit(data));
        if part == Part::Key && shape.is_text() {
            let text = |json: Vec<u8>| serde_json::from_slice::<String>(&json).or_else(|_| mismatch("is not a string"));
            plain = plain.and_then(text).map(String::into_bytes);
        }
        Ok(Deserialized { plain: plain.map_err(|it| it.of(part))?, shape, schema })
    }

    /// The JSON that Confluent's REST Proxy gives for data that names a schema of that kind, whatever the topic's rules.
    pub async fn open_as(
        &mut self,
        kind: Kind,
        (topic, part): (&TopicName, Part),
        stored: &[u8],
        header: Option<&[u8]>,
    ) -> Result<Vec<u8>> {
        let mut frame = Frame::parse(stored, header).map_err(|it| it.of(part))?;
        let schema =
            self.schema(topic, part, frame.id, || subject(Strategy::TopicName, topic, part, None).ok()).await?;
        schema.check_readable()?;
        if schema.kind != kind {
            let detail = format!("the {}'s schema is {:?}, not {kind:?}", part.name(), schema.kind);
            return Err(Error::new(Reason::SchemaMismatch, detail));
        }
        let shape = schema.codec.open(&mut frame).map_err(|it| it.of(part))?;
        shape.read_in(Dialect::Avro, frame.data, false, self.limit(frame.data)).map_err(|it| it.of(part))
    }

    fn limit(&self, data: &[u8]) -> usize {
        data.len().saturating_mul(GROWTH).saturating_add(GROWTH_BYTES).min(self.serializers.request_bytes)
    }

    async fn schema(
        &mut self,
        topic: &TopicName,
        part: Part,
        id: SchemaId,
        subject: impl FnOnce() -> Option<String>,
    ) -> Result<Arc<Compiled>> {
        let key = (topic.clone(), part, id);
        if let Some(known) = self.known.get(&key) {
            return known.clone();
        }
        let (registry, missing) = (self.serializers.registry()?, &self.serializers.missing);
        let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + registry.config().timeout);
        let subject = subject();
        let found = match timeout_at(deadline, registry.look_up(id, subject.as_deref())).await {
            Ok(Ok(found)) => {
                missing.handle_found(topic, id);
                Ok(found.schema)
            }
            Ok(Err(error)) if error.reason == Reason::NotFound && self.origin == Origin::Kafka => {
                let waits = missing.handle_miss(topic, id, &error, Instant::now());
                Err(if waits { unavailable(error) } else { refusal(error) })
            }
            Ok(Err(error)) => Err(refusal(error)),
            Err(_) => Err(unavailable(format!("it has not answered for {id} yet"))),
        };
        self.known.entry(key).or_insert(found).clone()
    }
}
