//! Whether an answer reached its caller, for a call whose protocol has no ack. The transport can only show that it
//! did not: its bytes were never written, or the caller closed the connection with some unread, which resets it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::{CallMemory, ConnectionMemory};

/// The last bytes of an answer are let go a moment after its caller can have read them.
const WRITE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Answer {
    ended: CancellationToken,
    lost: AtomicBool,
}

impl Answer {
    /// For when its caller has called again, so that one which is still being written is not being read.
    pub async fn is_lost(&self) -> bool {
        tokio::time::timeout(WRITE_TIMEOUT, self.ended.cancelled()).await.is_err() || self.lost.load(SeqCst)
    }
}

impl CallMemory {
    pub fn follow_answer(&self) -> Arc<Answer> {
        let (answer, _) = self.answer.get_or_init(|| {
            let answer = Arc::<Answer>::default();
            (answer.clone(), answer.ended.clone().drop_guard())
        });
        self.connection.last_answer.lock().insert(answer.clone()).clone()
    }

    pub(super) fn lose_answer(&self) {
        if let Some((answer, _)) = self.answer.get() {
            answer.lost.store(true, SeqCst);
        }
    }
}

impl ConnectionMemory {
    pub fn note_reset(&self) {
        if let Some(answer) = self.last_answer.lock().take() {
            answer.lost.store(true, SeqCst);
        }
    }
}
