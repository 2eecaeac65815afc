//! The parts that tests and the benchmark are built from. Each panics with the cause when it cannot do its job.
//!
//! ```ignore
//! #[tokio::test]
//! async fn a_produced_record_is_in_the_topic() {
//!     let topic = Kafka::shared().topic(3).await;
//!     let gateway = Gateway::start("").await;
//!     gateway.post(&format!("/v1/topics/{topic}/records"), json!({"key": "k", "value": 1})).await.ok();
//!     assert_eq!(topic.read().await[0].text(), "1");
//! }
//! ```

// A toolbox: neither the tests nor the benchmark use all of it.
#![allow(dead_code, unused_imports)]

mod certificates;
mod checkpoint;
mod client;
mod cluster;
mod gateway;
mod java;
mod kafka;
mod member;
mod metrics;
mod page;
mod pooler;
mod postgres;
mod process;
pub mod proto;
mod proxy;
mod record;
mod registry;
mod topic;
mod wait;

pub use certificates::{Authority, Identity};
pub use checkpoint::Section;
pub use client::{Client, Response};
pub use cluster::{Cluster, ClusterBuilder};
pub use gateway::{Gateway, GatewayBuilder, postern};
pub use java::{Java, Script, older_than};
pub use kafka::{Commit, Kafka, unique};
pub use member::Member;
pub use metrics::Metrics;
pub use page::Page;
pub use pooler::Pooler;
pub use postgres::{Postgres, outbox_sql};
pub use process::{Output, Process, Usage, free_port, run};
pub use proxy::{ApiKey, Batch, Frame, Proxy, Verdict};
pub use record::{DELIVER_AT, Record, now_ms};
pub use registry::{Health, Registry};
pub use topic::{Topic, Transaction};
pub use wait::{TIMEOUT, blocking, eventually, eventually_within, until, within};
