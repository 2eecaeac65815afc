//! The first inputs: sound batches in every codec, which a fuzzer would take long to find.

use std::path::Path;

use postern_fuzz::config::Compression;
use postern_fuzz::kafka::batch::{BatchSequence, HEADER_BYTES, Packer, Producer};
use postern_fuzz::record::{Header, Record};

const CODECS: [Compression; 5] =
    [Compression::None, Compression::Gzip, Compression::Snappy, Compression::Lz4, Compression::Zstd];

pub fn write(corpus: &Path) {
    let mut inputs = Vec::new();
    for codec in CODECS {
        let small = batch(codec, 600, 0);
        inputs.push([&small[..], &batch(codec, 10, 3), &small[..70]].concat());
        inputs.extend((codec != Compression::None).then(|| batch(codec, 20_000, 0)));
        // The records in two frames of the codec.
        inputs.push(with_body(&small, 6, &small[HEADER_BYTES..].repeat(2)));
        inputs.push(small);
    }
    let (plain, snappy) = (batch(Compression::None, 600, 0), batch(Compression::Snappy, 600, 0));
    let bare_snappy = snap::raw::Encoder::new().compress_vec(&plain[HEADER_BYTES..]).expect("it is small");
    inputs.push(with_body(&snappy, 3, &bare_snappy));
    for (number, input) in inputs.into_iter().enumerate() {
        std::fs::write(corpus.join(format!("seed-{number}")), [&[0; crate::CHOICES][..], &input].concat())
            .expect("the corpus is writable");
    }
}

fn batch(codec: Compression, value_bytes: usize, base_offset: i64) -> Vec<u8> {
    let headers = vec![Header { key: "h".into(), value: Some("1".into()) }, Header { key: "h".into(), value: None }];
    let full = Record { key: Some("k".into()), value: Some(vec![b'v'; value_bytes].into()), headers, partition: None };
    let batch_sequence =
        BatchSequence { producer: Producer { id: 1, epoch: 0 }, base_sequence: 0, transactional: true };
    let records = [(&full, 5), (&Record::default(), 4), (&full, 6)];
    let mut batch = Packer::new(None).pack(records.into_iter(), 0, Some(batch_sequence), codec).to_vec();
    batch[..8].copy_from_slice(&base_offset.to_be_bytes());
    batch
}

fn with_body(batch: &[u8], records: i32, body: &[u8]) -> Vec<u8> {
    let mut batch = [&batch[..HEADER_BYTES], body].concat();
    let length = batch.len() as i32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    batch[HEADER_BYTES - 4..HEADER_BYTES].copy_from_slice(&records.to_be_bytes());
    batch
}
