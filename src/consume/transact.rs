//! The calls that wait for a ledger's transactions. Calls that name no group share a ledger with no partitions.

use std::collections::HashMap;
use std::sync::Arc;

use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use super::Shared;
use super::calls::check_receipts;
use super::offsets::is_too_long;
use super::task::Message;
use super::{Consumers, Group};
use crate::config::{CommitPolicy, GroupConfig, OffsetStore};
use crate::error::{Error, Reason, Result};
use crate::ledger::{Action, CommitOutcome, Ledger, Receipt, Stale, StaleReason, Transacted, TransactionId};
use crate::produce::{Failure, Report, TransactionError, Transactor, Writes};
use crate::record::GroupName;

pub struct Call {
    writes: Arc<Writes>,
    ack: Vec<Receipt>,
    reply: oneshot::Sender<Result<Report, Failure>>,
}

impl Call {
    /// Answers it where the gateway holds none of the group's partitions.
    pub fn refuse(self) {
        let stale = self.ack.first().map(|&receipt| Stale { receipt, reason: StaleReason::Revoked });
        self.answer(Err(stale_receipt(stale)));
    }

    fn answer(self, result: Result<Report, Failure>) {
        self.writes.answered(&result);
        // The budget first, so that a caller who sends again at once finds it free.
        drop(self.writes);
        drop(self.reply.send(result));
    }
}

fn stale_receipt(stale: Option<Stale>) -> Failure {
    let cause = stale.map_or("a record's partition was revoked".into(), |it| {
        format!("receipt {} is {}", it.receipt, it.reason.name())
    });
    Failure::not_written(Error::new(Reason::StaleReceipt, format!("nothing was written, because {cause}")))
}

/// Each call that a ledger holds, with the result of its latest run.
#[derive(Default)]
pub(super) struct Calls {
    waiting: HashMap<TransactionId, (Call, Option<Result<Report>>)>,
    last: u64,
}

impl Calls {
    /// Returns what the ledger is to know of it.
    pub fn submit(&mut self, mut call: Call) -> (TransactionId, Vec<Receipt>) {
        self.last += 1;
        let (id, ack) = (TransactionId(self.last), std::mem::take(&mut call.ack));
        self.waiting.insert(id, (call, None));
        (id, ack)
    }

    pub fn refuse(&mut self, id: TransactionId, stale: Stale) {
        let (call, _) = self.waiting.remove(&id).expect("a call that was submitted");
        call.answer(Err(stale_receipt(Some(stale))));
    }

    pub fn writes(&self, ids: &[TransactionId]) -> Vec<Arc<Writes>> {
        ids.iter().map(|id| self.waiting[id].0.writes.clone()).collect()
    }

    /// Keeps a run's result for when the ledger ends each call, and says what it means to the ledger.
    pub fn ran(
        &mut self,
        ids: &[TransactionId],
        result: Result<Vec<Report>, TransactionError>,
    ) -> (CommitOutcome, Option<Error>) {
        let (outcome, mut reports, error) = match result {
            Ok(reports) => (CommitOutcome::Stored, reports.into_iter(), None),
            Err(TransactionError::Unknown(error)) => (CommitOutcome::Unknown, Default::default(), Some(error)),
            Err(TransactionError::Aborted(error)) if is_too_long(&error) => {
                (CommitOutcome::TooLong, Default::default(), Some(Error { reason: Reason::CommitFailed, ..error }))
            }
            Err(TransactionError::Aborted(error)) => {
                let passing = error.reason.retriable() || ids.is_empty();
                (if passing { CommitOutcome::Failed } else { CommitOutcome::Refused }, Default::default(), Some(error))
            }
        };
        for id in ids {
            let result = error.clone().map(Err).or_else(|| reports.next().map(Ok));
            self.waiting.entry(*id).and_modify(|(_, latest)| *latest = result);
        }
        (outcome, error)
    }

    pub fn finish(&mut self, id: TransactionId, ending: Transacted) {
        let Some((call, latest)) = self.waiting.remove(&id) else { return };
        call.answer(match (ending, latest) {
            (Transacted::Revoked, _) | (Transacted::Aborted, None) => Err(stale_receipt(None)),
            (Transacted::Committed | Transacted::Unknown, None) => {
                Err(Failure::unknown(Error::new(Reason::Internal, "the transaction ended with no report of this call")))
            }
            (Transacted::Unknown, Some(result)) => result.map_err(Failure::unknown),
            (Transacted::Committed | Transacted::Aborted, Some(result)) => result.map_err(Failure::not_written),
        });
    }
}

impl Group {
    /// Why its acks cannot be part of a transaction, if they cannot.
    pub fn check_transactable(config: &GroupConfig) -> Result<()> {
        let cause = match (config.commit, config.offsets) {
            (CommitPolicy::AtMostOnce, _) => {
                "its commit policy is at_most_once, which settles a record before delivery"
            }
            (_, OffsetStore::Postgres) => "its offsets are in PostgreSQL, which a Kafka transaction cannot include",
            _ => return Ok(()),
        };
        Err(Error::new(Reason::Unsupported, format!("this group's acks cannot be part of a transaction: {cause}")))
    }
}

impl Consumers {
    /// Writes the records and acks the receipts, all or none. Dropping the future cancels nothing.
    pub fn transact(
        &self,
        writes: Writes,
        group: Option<&GroupName>,
        ack: Vec<Receipt>,
    ) -> impl Future<Output = Result<Report, Failure>> + use<> {
        let (reply, answer) = oneshot::channel();
        let call = Call { writes: Arc::new(writes), ack, reply };
        match (check_receipts(call.ack.len(), &self.shared.config.limits), group.filter(|_| !call.ack.is_empty())) {
            (Err(error), _) => call.answer(Err(Failure::not_written(error))),
            (Ok(()), None) => drop(self.ungrouped.send(call)),
            (Ok(()), Some(group)) => match self.find(group) {
                Ok(group) => group.send_message(Message::Transact(call)),
                Err(_) => call.refuse(),
            },
        }
        let abandoned =
            |_| Err(Failure::unknown(Error::new(Reason::Timeout, "the gateway stopped waiting for the transaction")));
        async move { answer.await.unwrap_or_else(abandoned) }
    }
}

/// Runs the transactions that ack nothing.
pub(super) fn spawn_ungrouped(shared: &Shared) -> Result<mpsc::UnboundedSender<Call>> {
    let (sender, mut arriving) = mpsc::unbounded_channel();
    let transactor = Transactor::new(&shared.config, &shared.topics, None, &shared.runtime);
    let mut ledger = Ledger::new(GroupName::new("none")?, GroupConfig::default(), 0, 0);
    tokio::spawn(async move {
        let (mut calls, mut arrived, origin) = (Calls::default(), Vec::new(), Instant::now());
        loop {
            let due = ledger.poll_timeout();
            tokio::select! {
                biased;
                count = arriving.recv_many(&mut arrived, 1024) => if count == 0 { return },
                () = std::future::ready(()), if due.is_some_and(|due| due <= origin.elapsed()) => {}
                () = tokio::time::sleep_until(origin + due.unwrap_or_default()), if due.is_some() => {}
            }
            for call in arrived.drain(..) {
                let (id, ack) = calls.submit(call);
                ledger.handle_transaction(id, &ack, origin.elapsed()).expect("no receipt, so none that is stale");
            }
            if let Some(commit) = ledger.poll_commit(origin.elapsed()) {
                let result = transactor.run(calls.writes(&commit.transactions), None).await;
                ledger.handle_commit(calls.ran(&commit.transactions, result).0, origin.elapsed());
            }
            while let Some(action) = ledger.poll_action() {
                if let Action::Transacted { id, result } = action {
                    calls.finish(id, result);
                }
            }
        }
    });
    Ok(sender)
}
