//! How the rate grows with `threads`.

use super::targeted::CALLS;
use super::{Row, Work};
use crate::contender::Variant;
use crate::{consume, produce};

pub fn rows() -> Vec<Row> {
    let cores = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
    let counts = std::iter::successors(Some(1), |count| Some(count * 2)).take_while(|&count| count <= cores);
    let variants: Vec<_> = counts.map(Variant::Threads).collect();
    let receiving = consume::Load { workers: 4, ..consume::Load::batches(1000, 1_500_000) };
    let works = [
        ("threads-single", Work::Produce(produce::Load::singles(64))),
        ("threads-batch", Work::Produce(produce::Load::BATCHES)),
        ("threads-consume", Work::Consume(receiving)),
    ];
    works.map(|(name, work)| Row { variants: variants.clone(), ..Row::new(name, work, CALLS).alone() }).into()
}
