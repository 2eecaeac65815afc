//! The calls that consume.

mod audit;
mod commands;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;

pub(super) use self::audit::audited;
use super::access::Permit;
use super::{Caller, Gateway};
use crate::consume::{Group, GroupStatus, Page, Read, Receive, Received, Settled, Settlement, Subscribe, Subscription};
use crate::error::{Reason, Result};
use crate::record::{GroupName, TopicName};
use crate::telemetry::trace::Operation;

impl Gateway {
    /// Dropping the future gives back any records that it was about to return.
    pub async fn receive(&self, caller: &Caller, name: &GroupName, mut request: Receive) -> Result<Received> {
        let permit = self.permit(caller)?;
        let _waiting = match self.admit_waiting_call(caller) {
            Ok(waiting) => Some(waiting),
            Err(full) if request.ack.is_empty() => return Err(full),
            // Its acks must get through, so it is served, though without a wait.
            Err(_) => {
                request.wait = Some(Duration::ZERO);
                None
            }
        };
        let group = self.open_group(permit, name, &request.topics)?;
        let began = self.tracer.now();
        let received = permit.while_valid(group.receive(request, &|topics| permit.receive(&group, topics))).await?;
        if let Ok(batch) = &received.batch {
            self.tracer.deliver(
                Operation::Receive,
                began,
                caller.trace(),
                Some(name),
                batch.records.iter().map(|it| &it.record),
            );
        }
        Ok(received)
    }

    pub async fn settle(&self, caller: &Caller, name: &GroupName, settlement: Settlement) -> Result<Settled> {
        match self.find_group(self.permit(caller)?, name) {
            // The receipts are from before a restart.
            Err(error) if error.reason == Reason::UnknownGroup => Ok(settlement.all_revoked()),
            group => group?.settle(settlement)?.await,
        }
    }

    pub async fn subscribe(&self, caller: &Caller, name: &GroupName, request: Subscribe) -> Result<Subscription> {
        let permit = self.permit(caller)?;
        let group = self.open_group(permit, name, &request.topics)?;
        let subscription = group.subscribe(request, &|topics| permit.receive(&group, topics)).await?;
        Ok(subscription.until_revoked(permit.revocation().cloned()))
    }

    /// Those that the caller may see.
    pub async fn groups(&self, caller: &Caller) -> Result<Vec<GroupStatus>> {
        let permit = self.permit(caller)?;
        let all = join_all(self.consumers.all().iter().map(|group| group.status())).await;
        Ok(all.into_iter().filter_map(|status| permit.show(status).ok()).collect())
    }

    pub async fn group(&self, caller: &Caller, name: &GroupName) -> Result<GroupStatus> {
        let permit = self.permit(caller)?;
        permit.see_group(name)?;
        permit.show(self.consumers.find(name)?.describe().await)
    }

    pub async fn leave(&self, caller: &Caller, name: &GroupName) -> Result<()> {
        let group = self.find_group(self.permit(caller)?, name)?;
        audited(caller, name, "leave", "leave the group", group.leave(), |()| "left the group on request".into()).await
    }

    /// One page. A server stream calls this in a loop with the last cursor.
    pub async fn read(&self, caller: &Caller, topic: &TopicName, request: Read) -> Result<Page> {
        let permit = self.permit(caller)?;
        permit.read(topic)?;
        let began = self.tracer.now();
        let page = permit.while_valid(self.consumers.read(topic, request)).await?;
        self.tracer.deliver(Operation::Receive, began, caller.trace(), None, page.records.iter());
        Ok(page)
    }

    /// A group that is declared or has been used, if the caller may use it with the topics that it has.
    pub(super) fn find_group(&self, permit: Permit, name: &GroupName) -> Result<Arc<Group>> {
        permit.use_group(name)?;
        let group = self.consumers.find(name)?;
        group.authorize(&|topics| permit.group_topics(name, topics)).map(|()| group)
    }

    /// The same for a call that creates the group, or may give it the `asked` topics.
    pub(super) fn open_group(&self, permit: Permit, name: &GroupName, asked: &[TopicName]) -> Result<Arc<Group>> {
        permit.use_group(name)?;
        asked.iter().try_for_each(|topic| permit.read(topic))?;
        let group = self.consumers.open(name)?;
        group.authorize(&|topics| permit.group_topics(name, topics)).map(|()| group)
    }
}
