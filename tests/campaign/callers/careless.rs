//! A caller whose every call is wrong. Its writes share batches, connections and transactions with the others'.

use std::time::Duration;

use serde_json::json;

use super::Seat;
use crate::history::Caller;

/// It refuses a record without a key, and a batch of more than 2,000 bytes.
pub const TOPIC: &str = "strict";
pub const TOPIC_SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("max.message.bytes", "2000")];

pub async fn blunder(seat: &Seat) {
    let noise: String = std::iter::repeat_with(fastrand::alphanumeric).take(8000).collect();
    let (records, keyless) = (format!("topics/{TOPIC}/records"), json!([{"key": "k", "value": 1}, {"value": 2}]));
    let calls = [
        (&*records, json!({"records": keyless}).to_string()),
        (&records, json!({"key": "k", "value": noise}).to_string()),
        (&records, json!({"key": "k", "value": 1, "partition": 999}).to_string()),
        (&records, r#"{"key":"k","value":"#.to_owned()),
        ("topics/no-such-topic/records", json!({"value": 1}).to_string()),
        ("transactions", json!({"writes": [{"topic": TOPIC, "records": keyless}]}).to_string()),
        ("groups/rest/settle", json!({"ack": ["no receipt"]}).to_string()),
    ];
    let keep_calling = async |(path, body): &(&str, String)| {
        loop {
            if seat.client.try_post(&format!("/v1/{path}"), body).await.is_ok_and(|answer| answer.status == 200) {
                seat.history.lock().failed(Caller::Careless, "ACCEPTED", &format!("{path}: {body:.100}"));
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(50..400))).await;
        }
    };
    futures_util::future::join_all(calls.iter().map(keep_calling)).await;
}
