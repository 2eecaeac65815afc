//! The wait after each fault, until every API works and every group has caught up and committed. Without it, a later
//! restart could hide a group that had stopped.

use crate::Campaign;
use crate::events;
use crate::history::{Api, Caller, Group, Time, now};
use crate::mode::mode;
use crate::support::{Topic, eventually_within};

impl Campaign {
    pub async fn recover(&mut self) {
        let (healed, since) = (now(), self.last_healed);
        let (mut ends, mut last) = (None, String::new());
        eventually_within(mode().patience(), "every caller to recover", async || {
            let waiting = match self.callers_recovered(since, healed) {
                Ok(()) => self.groups_committed(&mut ends).await,
                waiting => waiting,
            };
            self.shared.orders.lock().stopped = waiting.clone().err();
            waiting.inspect_err(|waiting| last.clone_from(waiting))
        })
        .await;
        println!("  recovered in {:.1} s; last was {last:.100}", (now() - healed) as f64 / 1e6);
        self.brokers.all_in_sync().await;
        self.last_healed = healed;
    }

    fn callers_recovered(&mut self, since: Time, healed: Time) -> Result<(), String> {
        for pod in &mut self.pods.all {
            pod.measure();
        }
        let (orders, scratch) = (self.shared.orders.lock(), self.shared.scratch.lock());
        let mut of_scratch = [Caller::Writer(Api::Grpc), Caller::Receiver(Group::Scratch)].into_iter();
        let silent_on_scratch = of_scratch.find(|&caller| !scratch.has_succeeded(caller, None, healed));
        let behind = Group::OF_ORDERS.into_iter().find_map(|it| Some((it, orders.first_unsettled(it, since..healed)?)));
        let behind_on_scratch = scratch.first_unsettled(Group::Scratch, self.brokers.scratch_created..healed);
        match (orders.silent_since(healed), behind, silent_on_scratch, behind_on_scratch) {
            (None, None, None, None) => Ok(()),
            waiting => Err(format!("{waiting:?}")),
        }
    }

    /// `ends` keeps where the topics ended when this was first asked.
    async fn groups_committed(&self, ends: &mut Option<(Vec<i64>, Vec<i64>)>) -> Result<(), String> {
        let (orders, events) = (&self.brokers.orders, &*self.brokers.events);
        if ends.is_none() {
            *ends = Some(tokio::join!(orders.end_offsets(), events.end_offsets()));
        }
        let (of_orders, of_events) = ends.as_ref().unwrap();
        has_committed(events, events::GROUP, of_events).await?;
        for group in Group::OF_ORDERS {
            has_committed(orders, &group.name(), of_orders).await?;
        }
        Ok(())
    }
}

pub async fn has_committed(topic: &Topic, group: &str, ends: &[i64]) -> Result<(), String> {
    let committed = topic.committed(group).await;
    let reached = committed.iter().zip(ends).all(|(committed, end)| committed >= end);
    if reached { Ok(()) } else { Err(format!("{group} has committed {committed:?} of {ends:?}")) }
}
