//! The batched rows again with a serializer on the values. Its cost is the difference from the `batch-100b` rows.

use super::targeted::{CALLS, CALLS_AND_STREAM};
use super::{Row, Work};
use crate::data::Shape;
use crate::serializer::Format;
use crate::{consume, produce};

pub fn rows() -> Vec<Row> {
    let formats = [
        ("serializer-avro-produce", "serializer-avro-consume", Format::Avro),
        ("serializer-protobuf-produce", "serializer-protobuf-consume", Format::Protobuf),
        ("serializer-json-schema-produce", "serializer-json-schema-consume", Format::JsonSchema),
    ];
    let receiving = consume::Load::batches(1000, 400_000);
    let pair = |(produce_name, consume_name, format)| {
        let producing = Row::new(produce_name, Work::Produce(produce::Load::BATCHES), CALLS);
        let consuming = Row::new(consume_name, Work::Consume(receiving), CALLS_AND_STREAM);
        let shape = Shape { serializer: Some(format), ..Shape::USUAL };
        [producing, consuming].map(|row| row.shape(shape).alone())
    };
    formats.into_iter().flat_map(pair).collect()
}
