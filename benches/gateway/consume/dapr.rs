//! Dapr's application. Dapr asks for its subscriptions once, when it starts, so its topics have fixed names and stay
//! on the broker, and each run appends its own backlog.

use std::mem::ManuallyDrop;
use std::rc::Rc;

use serde_json::json;

use super::Load;
use super::handler::{Handler, Mode};
use super::stage::Stage;
use crate::data::Shape;
use crate::produce::requests::DAPR_PUBSUB;
use crate::support::{Kafka, Topic};
use crate::wire::json_strings;

/// The `consumerGroup` that Dapr's component must have.
const GROUP: &str = "postern-bench";

/// The partitions and the batch size of each consuming row that Dapr takes part in.
const SUBSCRIPTIONS: [(i32, usize); 3] = [(12, 1000), (12, 1), (3, 1)];

fn topic_name(partitions: i32, batch: usize) -> String {
    format!("postern-bench-dapr-{partitions}x{batch}")
}

pub struct DaprApp {
    handler: Rc<Handler>,
    /// One for each subscription. Dropping a topic would delete it.
    topics: ManuallyDrop<Vec<Rc<Topic>>>,
}

impl DaprApp {
    pub async fn listen(address: &str) -> Self {
        let (kafka, mut topics) = (Kafka::shared(), ManuallyDrop::new(Vec::new()));
        for (partitions, batch) in SUBSCRIPTIONS {
            let name = topic_name(partitions, batch);
            topics.push(Rc::new(match kafka.has_topic(&name).await {
                true => kafka.adopt(&name),
                false => kafka.topic_named(&name, partitions, &[("retention.ms", "3600000")]).await,
            }));
        }
        Self { handler: Rc::new(Handler::listen(address).await), topics }
    }

    /// The handler holds Dapr's calls until it is given a mode.
    pub async fn stage(&self, shape: Shape, load: &Load, records: usize) -> (Rc<Handler>, Stage) {
        let name = topic_name(shape.partitions, load.batch);
        let topic = self.topics.iter().find(|topic| topic.name() == name).expect("Dapr has no such subscription");
        // An interrupted benchmark may have left records behind.
        self.handler.set(Mode::Discard);
        topic.fully_committed(GROUP).await;
        self.handler.set(Mode::Hold);
        topic.produce(shape.records(records)).await;
        (self.handler.clone(), Stage::plain(topic.clone(), vec![GROUP.to_owned()], records))
    }
}

/// The answer to a request that only Dapr makes.
pub fn reply(head: &[u8], body: &[u8]) -> Option<String> {
    if head.starts_with(b"post /bulk ") {
        let status = |id| format!(r#"{{"entryId":"{id}","status":"SUCCESS"}}"#);
        let statuses: Vec<_> = json_strings(body, "entryId").map(status).collect();
        return Some(format!(r#"{{"statuses":[{}]}}"#, statuses.join(",")));
    }
    let subscription = |(partitions, batch)| {
        json!({
            "pubsubname": DAPR_PUBSUB,
            "topic": topic_name(partitions, batch),
            "route": if batch > 1 { "/bulk" } else { "/single" },
            "metadata": {"rawPayload": "true"},
            "bulkSubscribe": {"enabled": batch > 1, "maxMessagesCount": batch, "maxAwaitDurationMs": 100},
        })
    };
    head.starts_with(b"get /dapr/subscribe ").then(|| json!(SUBSCRIPTIONS.map(subscription)).to_string())
}
