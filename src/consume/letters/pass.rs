//! One call that redrives or discards. It reads without joining anything, and takes the turn once it has found a letter.

use super::copies::Copies;
use super::handled::Handled;
use super::origins::Origins;
use super::progress::Progress;
use super::redeliveries::Redeliveries;
use super::scan::{Found, Letters, Scan};
use super::{Letter, Selection};
use crate::consume::machine::Command;
use crate::error::{Error, Result};

/// What a call did, or would do.
#[derive(Clone, Copy, Debug, Default)]
pub struct Passed {
    pub letters: u64,
    /// Selected, but left waiting, since their headers name no record that the group can have had.
    pub undeliverable: u64,
    /// Whether they were written to their topics, where other readers see them.
    pub copied: bool,
}

enum Way {
    Redelivery,
    Copy(Copies),
}

pub struct Pass {
    letters: Letters,
    selection: Selection,
    /// `None` discards.
    origins: Option<Origins>,
    dry_run: bool,
    progress: Option<Progress>,
    redeliveries: Redeliveries,
    way: Option<Way>,
    passed: Passed,
}

impl Pass {
    pub fn new(letters: Letters, selection: Selection, origins: Option<Origins>, dry_run: bool) -> Self {
        let (redeliveries, passed) = (Redeliveries::new(&letters.group), Passed::default());
        Self { letters, selection, origins, dry_run, progress: None, redeliveries, way: None, passed }
    }

    pub async fn run(mut self, mut scan: Scan) -> Result<Passed> {
        let mut outcome = self.take_all(&mut scan).await;
        drop(scan);
        if outcome.is_ok() && self.progress.is_some() {
            // The letters are handled whatever becomes of this, and the next call or renewal makes up for it.
            self.tidy().await.ok();
        }
        if let Some(progress) = self.progress.take() {
            progress.leave().await;
            self.letters.group.shared.letters_changed.notify_one();
        }
        if let Some(error) = outcome.as_mut().err().filter(|_| self.passed.letters > 0 && !self.dry_run) {
            error.detail = format!("after {} letters: {}", self.passed.letters, error.detail);
        }
        outcome.map(|()| self.passed)
    }

    /// Kafka counts the retention of a group's offsets from when its last member left.
    pub async fn renew(mut self) -> Result<()> {
        let outcome = self.tidy().await;
        if let Some(progress) = self.progress.take() {
            progress.leave().await;
        }
        outcome
    }

    async fn take_all(&mut self, scan: &mut Scan) -> Result<()> {
        while let Some(found) = scan.next().await? {
            scan.resting(self.take(found)).await?;
        }
        Ok(())
    }

    async fn take(&mut self, found: Found) -> Result<()> {
        let mut chosen = Vec::new();
        for letter in found.letters.iter().filter(|it| self.letters.waits(it.id) && self.selection.has(it)) {
            let is_possible = match &mut self.origins {
                Some(origins) => origins.is_deliverable(letter).await?,
                None => true,
            };
            chosen.extend(is_possible.then(|| letter.clone()));
            self.passed.undeliverable += u64::from(!is_possible);
        }
        if self.dry_run {
            self.passed.letters += chosen.len() as u64;
            return Ok(());
        }
        if let Some(progress) = &mut self.progress {
            progress.poll()?;
        }
        while !chosen.is_empty() {
            self.take_turn().await?;
            chosen.retain(|letter| self.letters.waits(letter.id));
            if self.handle(&found, &chosen).await? {
                break;
            }
        }
        pass_others(&mut self.letters.handled, &found);
        Ok(())
    }

    /// Afterwards `letters` knows of every letter that is handled. Returns whether the state topic was read for that.
    async fn take_turn(&mut self) -> Result<bool> {
        let progress = match self.progress.take() {
            Some(progress) => self.progress.insert(progress),
            None => self.progress.insert(Progress::join(&self.letters).await?),
        };
        let is_new = progress.turn(&mut self.letters.handled).await?;
        if is_new {
            self.redeliveries.read_anew(&mut self.letters).await?;
        }
        Ok(is_new)
    }

    /// Returns false where another gateway's redrive came first, so that some of the letters may wait no longer.
    async fn handle(&mut self, found: &Found, chosen: &[Letter]) -> Result<bool> {
        if chosen.is_empty() {
            return Ok(true);
        }
        let progress = self.progress.as_mut().expect("it has the turn");
        let Some(origins) = &mut self.origins else {
            let after = with_letters(&self.letters.handled, found, chosen, None);
            progress.make_room(&after).await?;
            progress.save(&after).await?;
            self.note_handled(after, chosen);
            return Ok(true);
        };
        let way = match self.way.take() {
            Some(way) => way,
            None if self.redeliveries.is_possible(&self.letters).await? => Way::Redelivery,
            None => Way::Copy(Copies::new(&self.letters.group)?),
        };
        let (sent, twins) = origins.split_twins(chosen);
        let after = match self.way.insert(way) {
            Way::Redelivery => {
                // Only its length counts, which is the same if the write finds another state topic.
                let after = with_letters(&self.letters.handled, found, chosen, Some(self.redeliveries.topic_id()));
                progress.make_room(&after).await?;
                if !self.redeliveries.write(&mut self.letters, &sent, &twins).await? {
                    return Ok(false);
                }
                self.letters.group.send(Command::Redriven);
                with_letters(&self.letters.handled, found, chosen, Some(self.redeliveries.topic_id()))
            }
            Way::Copy(copies) => {
                let after = with_letters(&self.letters.handled, found, chosen, None);
                progress.make_room(&after).await?;
                self.passed.copied = true;
                if let Err((written, error)) = copies.write(progress, &after, &sent).await {
                    return self.keep(found, &written, error).await;
                }
                after
            }
        };
        for letter in sent {
            origins.note_sent(letter);
        }
        let saved = progress.save(&after).await;
        self.note_handled(after, chosen);
        saved.map(|()| true)
    }

    /// Stores the part of a page that was copied before `error`.
    async fn keep(&mut self, found: &Found, written: &[Letter], error: Error) -> Result<bool> {
        if !written.is_empty() {
            self.note_handled(with_letters(&self.letters.handled, found, written, None), written);
            self.progress.as_mut().expect("it has the turn").save(&self.letters.handled).await?;
        }
        Err(error)
    }

    fn note_handled(&mut self, after: Vec<Handled>, letters: &[Letter]) {
        self.letters.handled = after;
        self.passed.letters += letters.len() as u64;
    }

    /// Stores what is settled, and what a crashed call left only in the state topic. Then finished redrives can go.
    async fn tidy(&mut self) -> Result<()> {
        if !self.take_turn().await? {
            self.redeliveries.catch_up(&mut self.letters).await?;
        }
        self.progress.as_mut().expect("it has the turn").save(&self.letters.handled).await?;
        self.redeliveries.remove_finished().await
    }
}

/// `redriven_in` is the id of the state topic, for letters that are redriven by a record there.
fn with_letters(handled: &[Handled], found: &Found, letters: &[Letter], redriven_in: Option<u128>) -> Vec<Handled> {
    let mut after = handled.to_vec();
    for Letter { id, .. } in letters {
        match redriven_in {
            Some(topic_id) => after[id.partition as usize].insert_redriven(id.offset, topic_id),
            None => after[id.partition as usize].insert(id.offset..id.offset + 1),
        }
    }
    pass_others(&mut after, found);
    after
}

fn pass_others(handled: &mut [Handled], found: &Found) {
    let mut rest = found.covered.clone();
    for Letter { id, .. } in &found.letters {
        let partition = id.partition as usize;
        handled[partition].pass(std::mem::replace(&mut rest[partition].start, id.offset + 1)..id.offset);
    }
    for (handled, gap) in handled.iter_mut().zip(rest) {
        handled.pass(gap);
    }
}
