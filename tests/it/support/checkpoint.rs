//! A commit's metadata, read by its documented format and not by the gateway's code.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use prost::encoding::decode_varint;

use super::kafka::Commit;

/// The tags of a checkpoint's sections.
#[derive(Clone, Copy, Debug)]
pub enum Section {
    Notes = 1,
    Redrives = 4,
    Runs = 5,
    Marks = 6,
    Pointer = 7,
}

fn number(rest: &mut &[u8]) -> usize {
    decode_varint(rest).unwrap() as usize
}

impl Commit {
    /// Whether 0.1.0 can read acks in it.
    pub fn has_acks(&self) -> bool {
        self.metadata.starts_with("postern1:") && !self.metadata.contains("@c.")
    }

    pub fn has(&self, section: Section) -> bool {
        let stands_apart = match section {
            Section::Pointer => self.metadata.starts_with("postern2s:"),
            Section::Marks => self.metadata.contains("@c."),
            _ => false,
        };
        stands_apart || self.tags().contains(&(section as usize))
    }

    fn tags(&self) -> Vec<usize> {
        let Some(text) = self.metadata.split('@').next().unwrap().strip_prefix("postern1:") else { return Vec::new() };
        let bytes = URL_SAFE_NO_PAD.decode(text).unwrap();
        let rest = &mut &bytes[..bytes.len() - 4];
        let [_base, span, form] = [(); 3].map(|()| number(rest));
        if form == 0 {
            *rest = &rest[span.div_ceil(8)..];
        }
        for _ in 1..form {
            number(rest);
        }
        while !rest.is_empty() && [(); 3].map(|()| number(rest))[1] > 0 {}

        let bits: Vec<u8> = rest.iter().flat_map(|byte| (0..7).map(move |bit| byte >> bit & 1)).collect();
        let trailer = Vec::from_iter(bits.chunks(8).map(|bits| bits.iter().rfold(0, |byte, bit| byte << 1 | bit)));
        let (rest, mut tags) = (&mut &trailer[..], Vec::new());
        let length = if rest.is_empty() { 0 } else { number(rest) };
        let sections = &mut rest.get(4..length).unwrap_or_default();
        while !sections.is_empty() {
            let [tag, length] = [(); 2].map(|()| number(sections));
            *sections = &sections[length..];
            tags.push(tag);
        }
        tags
    }
}
