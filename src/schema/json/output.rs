//! JSON being written from stored bytes, a few of which can stand for any amount of it.

use std::io::Write;

use serde::Serialize;

use crate::schema::avro::Dialect;
use crate::schema::mismatch::{Checked, mismatch};

pub struct Output {
    pub dialect: Dialect,
    pub bytes: Vec<u8>,
    pub limit: usize,
}

impl Output {
    pub fn raw(&mut self, json: &str) -> Checked {
        self.write_all(json.as_bytes()).or_else(|error| mismatch(error.to_string()))
    }

    pub fn value(&mut self, value: &(impl Serialize + ?Sized)) -> Checked {
        serde_json::to_writer(self, value).or_else(|error| mismatch(error.to_string()))
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(std::io::Error::other(format!("would be more than {} bytes of JSON", self.limit)));
        }
        self.bytes.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
