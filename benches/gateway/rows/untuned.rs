//! Inputs that nothing was tuned for. Producing is held to the floor; consuming is read against `consume-batch-100b`.

use super::targeted::{CALLS, CALLS_AND_STREAM};
use super::{Row, Work};
use crate::contender::Api;
use crate::data::{Content, Shape};
use crate::site::Broker;
use crate::{consume, produce};

pub fn rows() -> Vec<Row> {
    let producing = |name, load| Row::new(name, Work::Produce(load), CALLS);
    let consuming = |name, load| Row::new(name, Work::Consume(load), CALLS_AND_STREAM);
    let receiving = consume::Load::batches;
    let (singles, usual) = (produce::Load::singles, Shape::USUAL);
    let megabyte = Shape { value_bytes: 1_000_000, ..usual };

    let shapes = [
        ("untuned-1-partition-produce", "untuned-1-partition-consume", Shape { partitions: 1, ..usual }),
        ("untuned-1000-partitions-produce", "untuned-1000-partitions-consume", Shape { partitions: 1000, ..usual }),
        ("untuned-hot-key-produce", "untuned-hot-key-consume", Shape { keys: 1, ..usual }),
        ("untuned-million-keys-produce", "untuned-million-keys-consume", Shape { keys: 1_000_000, ..usual }),
        ("untuned-headers-produce", "untuned-headers-consume", Shape { headers: 10, ..usual }),
        ("untuned-binary-produce", "untuned-binary-consume", Shape { content: Content::Binary, ..usual }),
        ("untuned-non-ascii-produce", "untuned-non-ascii-consume", Shape { content: Content::NonAscii, ..usual }),
    ];
    let mut rows = Vec::new();
    for (produce_name, consume_name, shape) in shapes {
        rows.push(producing(produce_name, produce::Load::BATCHES).shape(shape));
        rows.push(consuming(consume_name, receiving(1000, shape.keys.max(600_000))).shape(shape));
    }
    rows.extend([
        producing("untuned-1mb-produce", singles(4)).shape(megabyte),
        consuming("untuned-1mb-consume", receiving(4, 600)).shape(megabyte),
        consuming("untuned-far-consume", receiving(1000, 600_000)).broker(Broker::Far),
        Row::new("untuned-1000-connections", Work::Produce(singles(1000)), &[Api::Rest]),
        consuming("untuned-100-groups", consume::Load { groups: 100, ..receiving(1000, 100_000) }),
        producing("untuned-trickle", produce::Load { calls_per_second: Some(50), ..singles(4) }),
    ]);
    rows.into_iter().map(Row::without_peers).collect()
}
