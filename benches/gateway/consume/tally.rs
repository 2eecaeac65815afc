//! Counts a run's records, checks that each key's come once and in order, and meters the middle of the run.

use crate::data;
use crate::sample::{Meter, Sample};

/// The first tenth of the records, with the join, and the last, with partitions running dry, are not measured.
pub const MEASURED_SHARE: f64 = 0.8;

pub struct Tally {
    /// The process to meter.
    pid: Option<u32>,
    keys: usize,
    /// The number that must come next for each group and key; 0 before the key's first record.
    next: Vec<u32>,
    expected: usize,
    seen: usize,
    out_of_order: usize,
    early: usize,
    /// With the count when it started.
    meter: Option<(Meter, usize)>,
    sample: Option<Sample>,
}

impl Tally {
    pub fn new(pid: u32, keys: usize, groups: usize, records_each: usize) -> Self {
        Self { pid: Some(pid), expected: records_each * groups, ..Self::unmetered(keys, groups) }
    }

    /// For a run that stops before the end of its records.
    pub fn unmetered(keys: usize, groups: usize) -> Self {
        let next = vec![0; keys * groups];
        Self { pid: None, keys, next, expected: 0, seen: 0, out_of_order: 0, early: 0, meter: None, sample: None }
    }

    pub fn count_early(&mut self) {
        self.early += 1;
    }

    /// Takes in a reply of any format, and returns how many records it held.
    pub fn count(&mut self, group: usize, reply: &[u8], base64: bool) -> usize {
        let before = self.seen;
        for number in data::numbers(reply, base64) {
            let next = &mut self.next[group * self.keys + number % self.keys];
            self.out_of_order += usize::from(*next != 0 && *next as usize != number);
            *next = (number + self.keys) as u32;
            self.seen += 1;
        }
        let margin = (self.expected as f64 * (1.0 - MEASURED_SHARE) / 2.0) as usize;
        match &self.meter {
            None if self.seen > margin => self.meter = self.pid.map(|pid| (Meter::start(pid), self.seen)),
            Some((meter, start)) if self.sample.is_none() && self.seen >= self.expected - margin => {
                self.sample = Some(meter.stop(self.seen - start));
            }
            _ => {}
        }
        self.seen - before
    }

    pub fn is_complete(&self) -> bool {
        self.seen >= self.expected
    }

    pub fn check_order(&self) {
        assert_eq!(self.out_of_order, 0, "records came out of their key's order");
    }

    /// The figures of a run that must have been right.
    pub fn sample(&self) -> Sample {
        assert_eq!(self.seen, self.expected, "records were delivered more than once");
        assert_eq!(self.early, 0, "records came before their time");
        self.check_order();
        self.sample.clone().expect("the run was too short to measure")
    }
}
