//! A group's dead letters as an operator sees them: listing, counting, redriving and discarding.
//!
//! A letter *waits* until it is *handled*, that is redriven or discarded. `docs/encodings.md` has the stored formats.

mod copies;
mod count;
mod handled;
mod letter;
mod offset_set;
mod origins;
mod pass;
mod progress;
mod redeliveries;
mod scan;
mod source;

use std::sync::Arc;

pub(super) use self::count::{Count, watch};
pub use self::letter::{Letter, LetterId, Selection};
pub use self::origins::MayWrite;
use self::origins::Origins;
use self::pass::Pass;
pub use self::pass::Passed;
use self::scan::{Letters, Scan};
pub(super) use self::source::LetterSettings;
pub use self::source::LetterSource;
use super::calls::{self, DEFAULT_BYTES};
use super::read::{Cursor, Readers};
use super::{Consumers, Group};
use crate::error::{Error, Reason, Result};

const DEFAULT_PAGE: usize = 100;

#[derive(Default)]
pub struct ListLetters {
    pub selection: Selection,
    pub cursor: Option<String>,
    /// `None` is 100.
    pub max_letters: Option<usize>,
}

pub struct LetterPage {
    pub letters: Vec<Letter>,
    /// `None` after the last page.
    pub cursor: Option<String>,
    /// All that wait, selected or not.
    pub waiting: u64,
}

impl Consumers {
    pub async fn dead_letters(&self, source: &LetterSource, request: ListLetters) -> Result<LetterPage> {
        let limit = self.shared.config.limits.request_records;
        let most = calls::count("max_letters", request.max_letters, DEFAULT_PAGE, limit, "limits.request_records")?;
        let letters = Letters::find(source).await?;
        let cursor = request.cursor.map(|text| Cursor::decode(&letters.topic, &text)).transpose()?;
        let mut spans = letters.spans(&request.selection);
        // In a topic that was created again, every letter is new to the caller.
        if let Some(cursor) = cursor.filter(|it| it.topic_id == letters.topic_id && it.only.is_none()) {
            for (span, offset) in spans.iter_mut().zip(cursor.offsets) {
                span.start = span.start.max(offset);
            }
        }
        let waiting = letters.count(&self.readers).await?;
        let mut page = LetterPage { letters: Vec::new(), cursor: None, waiting };
        let (mut next, mut bytes) = (spans.iter().map(|span| span.start).collect::<Vec<_>>(), 0);
        let mut scan = Scan::new(&letters, &self.readers, spans);
        while let Some(found) = scan.next().await? {
            for letter in found.letters.into_iter().filter(|it| letters.waits(it.id) && request.selection.has(it)) {
                if page.letters.len() == most || bytes >= DEFAULT_BYTES {
                    return Ok(LetterPage { cursor: Some(letters.cursor(next).encode()), ..page });
                }
                next[letter.id.partition as usize] = letter.id.offset + 1;
                bytes += letter.payload.key().map_or(0, <[u8]>::len);
                page.letters.push(letter.without_content());
            }
        }
        Ok(page)
    }

    /// Letters that arrive meanwhile are left for the next call, so that it ends.
    pub async fn redrive(
        &self,
        source: &LetterSource,
        selection: Selection,
        dry_run: bool,
        may_write: MayWrite,
    ) -> Result<Passed> {
        let origins = Origins::new(source, may_write);
        pass(source, &self.readers, selection, Some(origins), dry_run).await
    }

    pub async fn discard(&self, source: &LetterSource, selection: Selection, dry_run: bool) -> Result<Passed> {
        if selection == Selection::default() {
            return Err(Error::invalid("discard needs at least one of ids, reason_contains, since and until"));
        }
        pass(source, &self.readers, selection, None, dry_run).await
    }
}

async fn pass(
    source: &LetterSource,
    readers: &Arc<Readers>,
    selection: Selection,
    origins: Option<Origins>,
    dry_run: bool,
) -> Result<Passed> {
    let letters = Letters::find(source).await?;
    let scan = Scan::new(&letters, readers, letters.spans(&selection));
    let pass = Pass::new(letters, selection, origins, dry_run);
    if dry_run {
        return pass.run(scan).await;
    }
    // On a task of its own, so that a caller who hangs up does not come between a write and its commit.
    tokio::spawn(pass.run(scan)).await.map_err(|error| Error::new(Reason::Internal, error.to_string()))?
}

impl Group {
    /// Stores which redrives are settled, and keeps Kafka from forgetting which letters are handled, which would have
    /// them wait again.
    pub(super) async fn renew_redrive_progress(self: Arc<Self>) -> Result<()> {
        let Some(source) = LetterSource::own(&self) else { return Ok(()) };
        let letters = Letters::find(&source).await?;
        if !letters.has_progress {
            return Ok(());
        }
        Pass::new(letters, Selection::default(), None, false).renew().await
    }
}
