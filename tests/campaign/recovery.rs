//! The wait after each fault, until every API works and every group has caught up and committed. Without it, a later
//! restart could hide a group that had stopped.

use std::time::Instant;

use futures_util::future::join_all;

use crate::Campaign;
use crate::events;
use crate::history::{Api, Caller, Group, Time, now};
use crate::mode::mode;
use crate::support::{Topic, eventually_within};

impl Campaign {
    pub async fn recover(&mut self) {
        let (began, healed) = (Instant::now(), now());
        let since = std::mem::replace(&mut self.last_healed, healed);
        for pod in &mut self.pods.all {
            pod.measure();
        }
        let (orders, events) = (&self.brokers.orders, &*self.brokers.events);
        let (of_orders, of_events) = tokio::join!(orders.end_offsets(), events.end_offsets());
        self.wait(began, async || self.callers_recovered(since, healed)).await;
        let (settled, slowest) = (began.elapsed(), self.shared.orders.lock().stopped.take().unwrap_or_default());

        let groups = Group::OF_ORDERS.map(|group| (orders, group.name(), &of_orders));
        let committed = async |(topic, group, ends): (&Topic, String, &Vec<i64>)| {
            self.wait(began, async || has_committed(topic, &group, ends).await).await;
            (began.elapsed(), group)
        };
        let groups = groups.into_iter().chain([(events, events::GROUP.into(), &of_events)]);
        let (took, last) = join_all(groups.map(committed)).await.into_iter().max().unwrap();
        println!("  settled after {settled:.1?}, last {slowest}; committed after {took:.1?}, last {last}");
        self.shared.orders.lock().stopped = None;
        self.brokers.all_in_sync().await;
    }

    async fn wait(&self, began: Instant, probe: impl AsyncFn() -> Result<(), String>) {
        let note = |waiting: &String| self.shared.orders.lock().stopped = Some(waiting.clone());
        let left = mode().patience().saturating_sub(began.elapsed());
        eventually_within(left, "a recovery", async || probe().await.inspect_err(note)).await;
    }

    fn callers_recovered(&self, since: Time, healed: Time) -> Result<(), String> {
        let (orders, scratch) = (self.shared.orders.lock(), self.shared.scratch.lock());
        let mut of_scratch = [Caller::Writer(Api::Grpc), Caller::Receiver(Group::Scratch)].into_iter();
        let silent_on_scratch = of_scratch.find(|&caller| !scratch.has_succeeded(caller, None, healed));
        let of_orders = Group::OF_ORDERS.map(|group| (group, orders.first_unsettled(group, since..healed)));
        let on_scratch = scratch.first_unsettled(Group::Scratch, self.brokers.scratch_created..healed);
        let mut unsettled = of_orders.into_iter().chain([(Group::Scratch, on_scratch)]);
        let behind = unsettled.find_map(|(group, write)| Some(format!("{group:?} at {:?}", write?.outcome)));
        let silent = orders.silent_since(healed).map(|it| format!("{it:?}"));
        behind.or(silent).or(silent_on_scratch.map(|it| format!("{it:?} on scratch"))).map_or(Ok(()), Err)
    }
}

/// Pauses after a miss, since asking takes a new client.
pub async fn has_committed(topic: &Topic, group: &str, ends: &[i64]) -> Result<(), String> {
    let commits = topic.commits_so_far(group).await;
    let committed = Vec::from_iter(commits.iter().map(|commit| commit.as_ref().map_or(0, |it| it.offset)));
    if committed.iter().zip(ends).all(|(committed, end)| committed >= end) {
        return Ok(());
    }
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    Err(format!("{group} has committed {committed:?} of {ends:?}"))
}
