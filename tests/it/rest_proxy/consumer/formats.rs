use super::*;
use crate::rest_proxy::post_v2;

const AVRO: &str = r#"{"type":"record","name":"Order","fields":[{"name":"note","type":["null","string"]},
    {"name":"total","type":{"type":"bytes","logicalType":"decimal","precision":6,"scale":2}}]}"#;
const PROTOBUF: &str = r#"syntax = "proto3"; message Order { string first_name = 1; int32 count = 2; }"#;

#[tokio::test]
async fn each_format_gives_the_json_that_the_proxy_does() {
    let registry = Registry::start().await;
    let gateway = Gateway::start(&format!("[schema_registry]\nurl = {:?}", registry.url())).await;
    let topic = Kafka::shared().topic(1).await;
    let formats = [
        ("binary", [None, None], json!("/wA="), json!("")),
        ("text", [None, None], json!("é\n"), json!(null)),
        ("json", [None, None], json!("k"), json!({"total": 1.5})),
        ("avro", [Some(r#""string""#), Some(AVRO)], json!("k"), json!({"note": {"string": "hi"}, "total": "\u{4}Ò"})),
        ("protobuf", [None, Some(PROTOBUF)], json!(null), json!({"firstName": "Al", "count": 0})),
        ("jsonschema", [None, Some(r#"{"type":"object"}"#)], json!(null), json!({"note": "hi"})),
    ];
    for ((format, [key_schema, value_schema], key, value), offset) in formats.into_iter().zip(0..) {
        let time = now_ms();
        let mut record =
            json!({"key": key, "value": value, "timestamp": time, "headers": [{"key": "a", "value": "/w=="}]});
        let body = json!({"key_schema": key_schema, "value_schema": value_schema, "records": [record]});
        post_v2(&gateway, &format!("/topics/{topic}"), format, body).await.ok();

        let instance = Instance::assigned(&gateway, &unique("group"), &topic, json!({"format": format})).await;
        if format != "binary" {
            assert!(fault(&instance.answer("").await, 42203).contains(&format!("{topic}/0 offset 0")));
        }
        if format == "jsonschema" {
            instance.tell("/positions", at(&topic, offset - 1)).await;
            assert!(fault(&instance.answer("").await, 42203).contains("Protobuf"));
        }
        instance.tell("/positions", at(&topic, offset)).await;
        let answer = instance.answer("").await;
        assert_eq!(answer.header("content-type"), Some(&*format!("application/vnd.kafka.{format}.v2+json")));
        (record["topic"], record["partition"], record["offset"]) = (json!(topic), json!(0), json!(offset));
        assert_eq!(answer.ok(), json!([record]));
    }
}

#[tokio::test]
async fn a_record_that_is_not_in_the_format_is_named_holds_up_only_its_key_and_is_never_committed() {
    let (topic, group, gateway) = (Kafka::shared().topic(1).await, unique("group"), Gateway::start("").await);
    topic
        .produce([("1", "1.10"), ("2", "not JSON"), ("2", "2"), ("3", "3")].map(|(key, value)| Record::new(key, value)))
        .await;
    let instance = Instance::subscribed(&gateway, &group, &topic, json!({"format": "json"})).await;
    assert!(instance.answer("").await.text().contains(r#""key":1,"value":1.10,"partition":0,"offset":0"#));
    assert!(fault(&instance.answer("").await, 42203).contains("offset 1"));
    let others = eventually("other keys", async || Some(instance.answer("").await).filter(|it| it.status == 200)).await;
    assert_eq!(offsets(others.json.as_array().unwrap()), [3]);
    instance.post("/offsets", at(&topic, 4)).await.ok();
    assert_eq!(topic.committed(&group).await, [1]);
}
