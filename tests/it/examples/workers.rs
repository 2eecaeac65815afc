//! What `examples/README.md` promises of each worker that pulls.

use std::mem::swap;

use serde_json::json;

use super::Example;
use crate::support::*;

pub const LEASE_MS: u64 = 4000;

fn order(key: &str, work_ms: u64) -> Record {
    Record::new(key, json!({"total": 1, "work_ms": work_ms}).to_string())
}

impl Example {
    pub async fn work_through_trouble(mut self, start: &str) {
        swap(&mut self.orders, &mut self.spare.0);
        swap(&mut self.group, &mut self.spare.1);
        let worker = self.wait_out_an_outage(start).await;
        self.drop_work_whose_receipt_is_stale(&worker).await;
        self.extend_a_lease_and_finish_during_a_stop(&worker).await;
        assert_eq!(worker.stdout(), "billed first 1\nbilled second 1\nbilled slow 1\n");
    }

    async fn wait_out_an_outage(&mut self, start: &str) -> Process {
        assert!(self.gateway.terminate().await.success());
        let [stopped, worker] = [(); 2].map(|()| Process::spawn(start, &self.command(start)));
        stopped.line_with("trying again").await;
        assert!(stopped.terminate().await.success());
        worker.line_with("trying again").await;
        self.gateway.restart().await;
        worker
    }

    /// Had the work gone on, the worker could not stop for an hour.
    async fn drop_work_whose_receipt_is_stale(&self, worker: &Process) {
        // Records are delivered in order, so once the later is billed the earlier is in hand.
        self.orders.produce([order("endless", 3_600_000), order("first", 0)]).await;
        worker.line_with("billed first").await;
        let endless = json!({"topic": self.orders.name(), "partition": 0, "offset": 0});
        self.gateway.post(&format!("/v1/groups/{}/skip", self.group), endless).await.ok();
        worker.line_with("the receipt is stale").await;
    }

    async fn extend_a_lease_and_finish_during_a_stop(&self, worker: &Process) {
        let labels = [("group", self.group.as_str())];
        let delivered = async || self.gateway.metric("postern_group_delivered_records_total", &labels).await;
        let returned = async || self.gateway.metric("postern_group_returned_records_total", &labels).await;
        self.orders.fully_committed(&self.group).await;
        let before = (delivered().await, returned().await);

        self.orders.produce([order("slow", LEASE_MS + 1000), order("second", 0)]).await;
        worker.line_with("billed second").await;
        assert!(worker.terminate().await.success());
        assert!(worker.stdout().contains("billed slow"), "the work in hand was dropped");
        self.orders.fully_committed(&self.group).await;
        assert_eq!((delivered().await, returned().await), (before.0 + 2.0, before.1), "a lease ran out");
    }
}
