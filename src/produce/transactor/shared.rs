//! A transactional id that several processes take from each other.

use std::sync::Arc;

use super::{Writer, count};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::kafka::{GroupOffsets, Topics};
use crate::produce::{Failure, Prepared, Report, TransactionError};

/// One hold on the id. A transaction commits only if nobody has taken the id since `take`, which is what lets a process
/// rely on what it has read since then. [`super::Transactor`] would take it back unasked.
pub struct SharedId {
    writer: Writer,
    /// How often the writer had asked for an epoch by the end of `take`.
    initialisations: u64,
}

/// A transaction that is not known to have committed.
pub struct Unconfirmed {
    pub error: Error,
    /// The writes that Kafka will never take, by their index. With any, the transaction is aborted.
    pub refused: Vec<(usize, Error)>,
}

impl SharedId {
    /// Once it returns, every earlier transaction under that id has committed or never will.
    pub async fn take(config: &Config, topics: &Arc<Topics>, id: String) -> Result<Self> {
        let mut writer = Writer { refused: Some(Vec::new()), ..Writer::new(config, topics, id) };
        match writer.run(&[], None).await {
            Ok(_) => Ok(Self { initialisations: writer.initialisations, writer }),
            Err(TransactionError::Aborted(error) | TransactionError::Unknown(error)) => Err(error),
        }
    }

    /// Whether it can `run`. Any failure ends a hold, and so can a long pause.
    pub fn is_held(&mut self) -> bool {
        self.writer.forget_idle();
        self.has_first_epoch()
    }

    fn has_first_epoch(&self) -> bool {
        self.writer.epoch.is_some() && self.writer.initialisations == self.initialisations
    }

    /// Also tells interceptors and metrics of each write's result.
    pub async fn run(&mut self, writes: &[Prepared], offsets: &GroupOffsets) -> Result<(), Unconfirmed> {
        assert!(self.has_first_epoch(), "the hold has ended");
        let result = self.writer.transact(&writes.iter().collect::<Vec<_>>(), Some(offsets)).await;
        count(&result);
        let failure = match result {
            Ok(written) => {
                let mut results = written.into_iter().map(Ok);
                for write in writes {
                    write.answered(&Report { results: results.by_ref().take(write.records.len()).collect() });
                }
                return Ok(());
            }
            Err(TransactionError::Aborted(error)) => Failure::not_written(error),
            Err(TransactionError::Unknown(error)) => Failure::unknown(error),
        };
        for write in writes {
            write.answered(&Report { results: vec![Err(failure.clone()); write.records.len()] });
        }
        self.writer.epoch = None;
        Err(Unconfirmed {
            error: Error::clone(&failure.error),
            refused: self.writer.refused.take().unwrap_or_default(),
        })
    }
}
