//! librdkafka's mock cluster, which `--demo` runs on. It listens on loopback.

use std::ptr::NonNull;

use rdkafka::ClientConfig;
use rdkafka::bindings as rd;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::error::{KafkaError, KafkaResult};

use super::{c_text, text};
use crate::record::TopicName;

const BROKER_ID: i32 = 1;

pub struct Mock {
    cluster: NonNull<rd::rd_kafka_mock_cluster_t>,
    _host: Client,
}

// SAFETY: each call on a mock cluster takes its lock or goes through its thread's queue.
unsafe impl Send for Mock {}
unsafe impl Sync for Mock {}

impl Mock {
    pub fn start() -> KafkaResult<Self> {
        let config = ClientConfig::new();
        let kind = rd::rd_kafka_type_t::RD_KAFKA_PRODUCER;
        let host = Client::new(&config, config.create_native_config()?, kind, DefaultClientContext)?;
        // SAFETY: the host is live, and `drop` destroys the cluster before it.
        unsafe {
            let cluster = NonNull::new(rd::rd_kafka_mock_cluster_new(host.native_ptr(), 1))
                .ok_or_else(|| KafkaError::ClientCreation("the mock cluster could not listen on loopback".into()))?;
            // Admin calls go to the controller, and the mock names none by itself.
            rd::rd_kafka_mock_set_controller_id(cluster.as_ptr(), BROKER_ID);
            rd::rd_kafka_mock_group_initial_rebalance_delay_ms(cluster.as_ptr(), 0);
            rd::rd_kafka_mock_set_group_consumer_heartbeat_interval_ms(cluster.as_ptr(), 200);
            Ok(Self { cluster, _host: host })
        }
    }

    pub fn address(&self) -> String {
        // SAFETY: the string lives as long as the cluster.
        unsafe { text(rd::rd_kafka_mock_cluster_bootstraps(self.cluster.as_ptr())) }
    }

    /// The mock has no CreateTopics request. Returns false for a topic that exists, and leaves it alone.
    pub fn create_topic(&self, name: &TopicName, partitions: i32) -> bool {
        let name = c_text(name.as_str());
        // SAFETY: the cluster is live, and copies the name.
        let code = unsafe { rd::rd_kafka_mock_topic_create(self.cluster.as_ptr(), name.as_ptr(), partitions, 1) };
        code == rd::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
    }
}

impl Drop for Mock {
    fn drop(&mut self) {
        // SAFETY: the cluster is owned.
        unsafe { rd::rd_kafka_mock_cluster_destroy(self.cluster.as_ptr()) }
    }
}
