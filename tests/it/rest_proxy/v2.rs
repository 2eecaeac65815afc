use serde_json::json;

use super::{fault, post_v2};
use crate::support::*;

#[tokio::test]
async fn json_is_stored_as_written_and_keys_keep_their_quotes_and_partitions() {
    let (topic, gateway) = (Kafka::shared().topic(12).await, Gateway::start("").await);
    let value = r#"{"b": 1.10, "a":123456789012345678901234567890}"#;
    let body =
        format!("\u{feff}{{\"records\":[{{\"key\":\"alice\",\"value\":{value}}}],\r\n\"value_schema\":null}}\r\n");
    let response = post_v2(&gateway, &format!("/topics/{topic}"), "JSON", body).await;
    assert_eq!(response.header("content-type"), Some("application/vnd.kafka.v2+json"));

    topic.produce([Record::new(r#""alice""#, value)]).await;
    let [ours, witness] = &topic.read().await[..] else { panic!("expected two records") };
    assert_eq!((&ours.key, &ours.value, ours.partition), (&witness.key, &witness.value, witness.partition));
    let offset = json!({"partition": ours.partition, "offset": 0, "error_code": null, "error": null});
    assert_eq!(response.ok(), json!({"offsets": [offset], "key_schema_id": null, "value_schema_id": null}));
}

#[tokio::test]
async fn a_json_key_is_stored_without_the_spaces_and_escapes_that_the_proxies_remove() {
    let (topic, gateway) = (Kafka::shared().topic(1).await, Gateway::start("").await);
    let spelt = r#"{"name": "Zo\u00eb \"Z\" \/", "ids": [1, 12345678901234567890123]}"#;
    let body = format!(r#"{{"records":[{{"key":{spelt},"value":{spelt}}}]}}"#);
    post_v2(&gateway, &format!("/topics/{topic}"), "json", body).await.ok();

    let stored = Record::new(r#"{"name":"Zoë \"Z\" /","ids":[1,12345678901234567890123]}"#, spelt);
    let record = topic.read().await.remove(0);
    assert_eq!((record.key, record.value), (stored.key, stored.value));
}

#[tokio::test]
async fn binary_text_nulls_headers_and_timestamps_arrive() {
    let (topic, gateway) = (Kafka::shared().topic(1).await, Gateway::start("").await);
    let (path, time) = (format!("/topics/{topic}"), jiff::Timestamp::now().as_millisecond() - 5000);
    let headers = json!([{"key": "h", "value": "/w=="}, {"key": "h", "value": ""}, {"key": "none"}]);
    let binary = json!([{"key": "aw==", "value": "/wA=", "headers": headers, "timestamp": time}, {"value": ""}, {}]);
    post_v2(&gateway, &path, "binary", json!({"records": binary})).await.ok();
    let text = [("content-type", "application/vnd.kafka.text.v2+json; charset=utf-8")];
    gateway.post_with(&path, &text, json!({"records": [{"key": "é", "value": "a\n\"b\""}]}).to_string()).await.ok();

    let records = topic.read().await;
    let mut first = Record::new("k", b"\xff\0").with_header("h", b"\xff").with_header("h", "").at_time(time);
    first.headers.push(("none".into(), None));
    assert_eq!(records[0], first.on_partition(0));
    assert_eq!((&records[1].key, &records[1].value, &records[2].value), (&None, &Some(vec![]), &None));
    assert_eq!((records[3].key_text(), records[3].text()), ("é", "a\n\"b\""));
}

#[tokio::test]
async fn a_records_partition_beats_the_paths() {
    let (topic, gateway) = (Kafka::shared().topic(3).await, Gateway::start("").await);
    let body = json!({"records": [{"key": "k", "value": 1}, {"value": 2, "partition": 0}]});
    let answer = post_v2(&gateway, &format!("/topics/{topic}/partitions/2"), "json", &body).await.ok();
    assert_eq!((&answer["offsets"][0]["partition"], &answer["offsets"][1]["partition"]), (&json!(2), &json!(0)));
    for partition in ["3", "-1", "x"] {
        fault(&post_v2(&gateway, &format!("/topics/{topic}/partitions/{partition}"), "json", &body).await, 40402);
    }
    assert_eq!(topic.end_offsets().await, [1, 0, 1]);
}

#[tokio::test]
async fn a_bad_request_is_refused_whole_with_its_cause() {
    let topic = Kafka::shared().topic(1).await;
    let gateway = Gateway::start("[limits]\nrequest_records = 3\nrequest_headers = 1\nrequest_bytes = \"2KiB\"").await;
    let (path, long) = (format!("/topics/{topic}"), json!({"records": [{"value": "x".repeat(3000)}]}).to_string());
    for (format, body, code, cause) in [
        ("binary", r#"{"records":[{"value":"aw=="},{"value":"!"}]}"#, 400, "records[1]: value: not standard base64"),
        ("text", r#"{"records":[{"value":1}]}"#, 400, "expected a string"),
        ("json", r#"{"records":[{"value":1}]} x"#, 400, "not JSON"),
        ("json", "", 400, "not JSON"),
        ("json", r#"{"records":[]}"#, 422, "at least one"),
        ("json", "{}", 422, "at least one"),
        ("json", r#"{"records":[{"valeu":1}]}"#, 422, "records[0]: unknown field `valeu`"),
        ("json", r#"{"records":[["k","v",0,null,null]]}"#, 422, "expected an object"),
        ("json", r#"{"records":[{}],"records":[{}]}"#, 422, "duplicate"),
        ("json", r#"{"records":[{"timestamp":1700000000}]}"#, 400, "seconds"),
        ("json", r#"{"records":[{},{},{},{}]}"#, 413, "limits.request_records"),
        ("json", r#"{"records":[{"headers":[{"key":"a"},{"key":"b"}]}]}"#, 413, "limits.request_headers"),
        ("json", &long, 413, "limits.request_bytes"),
        ("xml", r#"{"records":[{}]}"#, 415, "Content-Type"),
    ] {
        let response = post_v2(&gateway, &path, format, body).await;
        assert!(fault(&response, code).contains(cause), "{body:.80}: {response:?}");
    }
    fault(&post_v2(&gateway, &format!("{path}-typo"), "json", r#"{"records":[{}]}"#).await, 40401);
    assert_eq!(topic.end_offsets().await, [0]);
}

#[tokio::test]
async fn a_failed_record_is_not_a_200_and_the_body_says_which() {
    let topic = Kafka::shared().topic_with(2, &[("cleanup.policy", "compact")]).await;
    let gateway = Gateway::start("").await;
    let body = json!({"records": [{"key": "k", "value": 1, "partition": 0}, {"value": 2, "partition": 1}]});
    let response = post_v2(&gateway, &format!("/topics/{topic}"), "json", body).await;
    fault(&response, 40002);
    let offsets = &response.json["offsets"];
    assert_eq!(offsets[0], json!({"partition": 0, "offset": 0, "error_code": null, "error": null}));
    assert_eq!((&offsets[1]["offset"], &offsets[1]["error_code"]), (&json!(null), &json!(50002)));
    assert_eq!(topic.end_offsets().await, [1, 0]);
}

#[tokio::test]
async fn async_answers_before_kafka_does_and_still_checks_the_request() {
    let (topic, proxy) = (Kafka::shared().topic(1).await, Proxy::kafka(Kafka::shared().brokers()));
    let gateway = Gateway::builder().brokers(proxy.address()).start().await;
    let body = json!({"records": [{"value": 1}]});
    fault(&post_v2(&gateway, &format!("/topics/{topic}-typo?async=true"), "json", &body).await, 40401);
    post_v2(&gateway, &format!("/topics/{topic}?async=false"), "json", &body).await.ok();
    proxy.refuse();
    let response = post_v2(&gateway, &format!("/topics/{topic}?async=true"), "json", &body).await;
    assert_eq!((response.status, response.text()), (204, String::new()));
    assert_eq!(topic.end_offsets().await, [1]);
    proxy.heal();
    assert_eq!(topic.read_at_least(2).await.len(), 2);
}

#[tokio::test]
async fn a_failure_after_an_async_answer_is_logged() {
    let (topic, gateway) =
        (Kafka::shared().topic_with(1, &[("cleanup.policy", "compact")]).await, Gateway::start("").await);
    let keyless = json!({"records": [{"value": 1}]});
    assert_eq!(post_v2(&gateway, &format!("/topics/{topic}?async=true"), "json", keyless).await.status, 204);
    let line = gateway.process().line_with("async=true failed").await;
    assert!([topic.name(), "INVALID_RECORD", "not_written"].iter().all(|part| line.contains(part)), "{line}");
}

#[tokio::test]
async fn a_retry_with_an_idempotency_key_writes_once() {
    let (topic, gateway) = (Kafka::shared().topic(1).await, Gateway::start("").await);
    let headers = [("content-type", "application/vnd.kafka.json.v2+json"), ("idempotency-key", "one")];
    for _ in 0..2 {
        gateway.post_with(&format!("/topics/{topic}"), &headers, r#"{"records":[{"value":1}]}"#).await.ok();
    }
    assert_eq!(topic.end_offsets().await, [1]);
}

#[tokio::test]
async fn a_record_that_may_have_been_written_is_not_called_retriable() {
    let (topic, proxy) = (Kafka::shared().topic(1).await, Proxy::kafka(Kafka::shared().brokers()));
    let gateway = Gateway::builder().brokers(proxy.address()).config("producer.delivery_timeout = '2s'").start().await;
    proxy.on_reply(|reply| if reply.api == ApiKey::PRODUCE { Verdict::Drop } else { Verdict::Pass });
    // On a slow machine, the time can run out before the record is sent.
    let doubtful = async || {
        let response = post_v2(&gateway, &format!("/topics/{topic}"), "json", r#"{"records":[{"value":1}]}"#).await;
        let result = response.json["offsets"][0].clone();
        result["error"].as_str()?.contains("may have been written").then_some(result)
    };
    assert_eq!(eventually("a record in doubt", doubtful).await["error_code"], 50002);
}

#[tokio::test]
async fn the_content_types_of_v1_are_taken_and_one_without_a_format_is_binary() {
    let (topic, gateway) = (Kafka::shared().topic(1).await, Gateway::start("").await);
    let post = async |media_type| {
        let headers = [("content-type", media_type)];
        gateway.post_with(&format!("/topics/{topic}"), &headers, r#"{"records":[{"value":"aGk="}]}"#).await
    };
    for media_type in [
        "application/vnd.kafka.json.v1+json",
        "application/vnd.kafka.binary.v1+json",
        "application/vnd.kafka.v1+json",
        "application/vnd.kafka.v2+json",
        "application/vnd.kafka+json",
        "application/json; charset=utf-8",
        "application/octet-stream",
    ] {
        post(media_type).await.ok();
    }
    fault(&post("text/plain").await, 415);
    let stored = topic.read().await;
    assert_eq!(Vec::from_iter(stored.iter().map(Record::text)), [r#""aGk=""#, "hi", "hi", "hi", "hi", "hi", "hi"]);
}
