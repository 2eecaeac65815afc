//! An instance's commits and seeks.

use std::collections::BTreeMap;

use super::{Proxy, Source, Turn, illegal_state};
use crate::consume::{Offsets, Scope, Seek};
use crate::error::{Error, Result};
use crate::record::{Position, TopicPartition};

#[derive(Clone, Copy)]
pub enum Target {
    Offset(i64),
    Position(Position),
}

impl Turn<'_> {
    /// `named` are offsets as its proxy has them. Without any, it commits all that polls have handed over.
    pub async fn commit(&mut self, mut named: Option<Offsets>) -> Result<()> {
        for (at, offset) in named.iter_mut().flatten() {
            self.permit.read(&at.topic)?;
            // Where the proxy is not known, the reading that leaves a record out can only repeat it.
            *offset = offset.saturating_add((self.settings().proxy == Some(Proxy::Confluent)).into());
            if *offset < 0 {
                return Err(Error::invalid(format!("the offset of {at} is negative")));
            }
        }
        match &mut self.state.source {
            Source::Subscribed(subscribed) => subscribed.commit(named.as_ref()).await,
            Source::Assigned(assigned) => assigned.commit(named.as_ref()).await,
            Source::None if named.is_none_or(|named| named.is_empty()) => Ok(()),
            Source::None => Err(illegal_state("the instance has no subscription and no assignment to commit for")),
        }
    }

    pub async fn committed(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        partitions.iter().try_for_each(|at| self.permit.read(&at.topic))?;
        self.gateway.consumers.committed(&self.id.group, partitions).await
    }

    /// Under a subscription this is the group's own seek, which commits at once.
    pub async fn seek(&mut self, targets: BTreeMap<TopicPartition, Target>) -> Result<()> {
        let held = self.partitions().await;
        if let Some(at) = targets.keys().find(|at| held.binary_search(at).is_err()) {
            return Err(illegal_state(format!("{at} is not assigned to the instance; a subscription must poll first")));
        }
        let may_skip = targets.values().any(|target| !matches!(target, Target::Position(Position::Earliest)));
        if may_skip && matches!(self.state.source, Source::Subscribed(_)) && !self.others_interests().is_empty() {
            let detail = "other instances on this gateway share its partitions, and a seek could skip their records";
            return Err(illegal_state(detail));
        }
        let offsets = self.resolve(targets).await?;
        match &mut self.state.source {
            Source::Subscribed(subscribed) if !offsets.is_empty() => {
                let (count, seek) = (offsets.len(), Seek::Offsets(offsets.into_iter().collect()));
                let moved = self.gateway.seek(self.caller, &self.id.group, Vec::new(), (seek, Scope::Gateway)).await;
                subscribed.recount().await;
                if moved?.len() < count {
                    return Err(illegal_state("a rebalance took some of the partitions before they were moved"));
                }
            }
            Source::Assigned(assigned) => assigned.seek(&offsets),
            _ => {}
        }
        Ok(())
    }

    async fn resolve(&self, targets: BTreeMap<TopicPartition, Target>) -> Result<Offsets> {
        let mut offsets = Offsets::new();
        for (at, target) in targets {
            let (topics, only) = (&self.gateway.topics, std::slice::from_ref(&at));
            let offset = match target {
                Target::Position(position) => topics.offsets(only, position).await.remove(0)?,
                // A reader would answer one outside the log by starting again at the earliest record.
                Target::Offset(offset) => match topics.bounds(only).await.remove(0)? {
                    (earliest, latest) if (earliest..=latest).contains(&offset) => offset,
                    (earliest, latest) => {
                        let detail = format!("offset {offset} is outside {at}, which has {earliest} to {latest}");
                        return Err(Error::invalid(detail));
                    }
                },
            };
            offsets.insert(at, offset);
        }
        Ok(offsets)
    }
}
