//! What the gateway asks of a request beyond its types, in JSON Schema.
//!
//! Rules that span fields use `if` and `dependentSchemas`, which client generators pass over. They would make types
//! of `anyOf` and `allOf`.

use serde_json::{Value, json};

use crate::config::{LONGEST_WAIT, Limits, MAX_PARTITIONS, MAX_REPLICAS, MAX_SETTING_CHARACTERS, MAX_TOPIC_SETTINGS};
use crate::consume::LONGEST_POLL;
use crate::record::{EARLIEST_PLAUSIBLE_MS, LONGEST_DELAY, MAX_NAME_BYTES};

/// The standard alphabet, with or without padding, and with no bits left over.
const BASE64: &str = "^([A-Za-z0-9+/]{4})*([A-Za-z0-9+/][AQgw]={0,2}|[A-Za-z0-9+/]{2}[AEIMQUYcgkosw048]=?)?$";

pub fn topic() -> Value {
    let pattern = "^[A-Za-z0-9._-]+$";
    json!({"type": "string", "maxLength": MAX_NAME_BYTES, "pattern": pattern, "not": {"enum": [".", ".."]}})
}

pub fn group() -> Value {
    json!({"type": "string", "maxLength": MAX_NAME_BYTES, "pattern": r"^[^\x00-\x1f\x7f-\x9f]+$"})
}

pub fn add(schemas: &mut Value, limits: &Limits) {
    let records = json!({"minimum": 1, "maximum": limits.request_records});
    let batch = json!({"minItems": 1, "maxItems": limits.request_records});
    let wait = json!({"maximum": LONGEST_POLL.as_millis()});
    let delay = json!({"maximum": LONGEST_WAIT.as_millis()});
    let time = json!({"minimum": EARLIEST_PLAUSIBLE_MS});
    let header_name = json!({"pattern": r"^[^\x00]*$"});
    let fields = json!({
        "ReceiveRequest": {
            "topics": {"items": topic()},
            "max_records": records,
            "max_per_key": records,
            "max_bytes": {"minimum": 1, "maximum": limits.request_bytes},
            "wait_ms": wait,
        },
        "ReadRequest": {"max_records": records, "wait_ms": wait},
        "CreateTopicRequest": {
            "name": topic(),
            "partitions": {"minimum": 1, "maximum": MAX_PARTITIONS},
            "replicas": {"minimum": 1, "maximum": MAX_REPLICAS},
            "config": {
                "maxProperties": MAX_TOPIC_SETTINGS,
                "propertyNames": {"minLength": 1, "maxLength": MAX_NAME_BYTES},
            },
        },
        "SeekRequest": {"topics": {"items": topic()}},
        "LetterSelection": {
            "ids": {"minItems": 1, "items": {"pattern": "^[0-9]{1,9}:[0-9]{1,18}$"}},
            "reason_contains": {"minLength": 1},
        },
        "PartitionOffset": {"topic": topic()},
        "Retry": {"delay_ms": delay},
        "Release": {"delay_ms": delay},
        "Extend": {"lease_ms": {"minimum": 1, "maximum": LONGEST_WAIT.as_millis()}},
        "Record": {"deliver_at": time, "delay_ms": {"maximum": LONGEST_DELAY.as_millis()}},
        "Records": {"records": batch},
        "TransactRequest": {"group": {"maxLength": MAX_NAME_BYTES, "pattern": group()["pattern"]}},
        "Header": {"key": header_name},
        "Write": {"topic": topic(), "records": batch},
    });
    for (name, fields) in fields.as_object().into_iter().flatten() {
        merge(&mut schemas[name]["properties"], fields);
    }
    merge(&mut schemas["TopicSetting"]["oneOf"][0], &json!({"maxLength": MAX_SETTING_CHARACTERS}));
    merge(&mut schemas["Place"], &time);
    merge(&mut schemas["Time"], &time);
    merge(&mut schemas["Headers"]["oneOf"][0]["propertyNames"], &header_name);

    let absent = json!({"type": "null"});
    let listed = |field: &str| json!({"required": [field], "properties": {field: {"type": "array", "minItems": 1}}});
    let encoded = |field: &str, encoding: &str, names: &[&str]| {
        let is = |names: &[&str]| json!({"required": [encoding], "properties": {encoding: {"enum": names}}});
        json!({
            "if": is(names),
            "then": {
                "properties": {field: {"type": ["string", "null"]}},
                "if": is(&["base64"]),
                "then": {"properties": {field: {"pattern": BASE64}}},
            },
        })
    };
    let passed_on = json!({
        "if": given("offset"),
        "then": {"properties": {"timestamp": {"minimum": 1}}},
        "else": {
            "properties": {
                "timestamp": time, "topic": absent, "attempt": absent, "receipt": absent, "decode_error": absent,
            },
            "if": given("partition"),
            "then": {"properties": {"partition_key": absent}},
        },
    });
    let rules = json!({
        "Record": {"dependentSchemas": {
            "value": passed_on,
            "delay_ms": {"if": given("delay_ms"), "then": {"properties": {"deliver_at": absent}}},
            "value_encoding": encoded("value", "value_encoding", &["text", "base64"]),
            "key_encoding": encoded("key", "key_encoding", &["base64"]),
        }},
        "Header": {"dependentSchemas": {
            "encoding": encoded("value", "encoding", &["base64"]),
            "key_encoding": encoded("key", "key_encoding", &["base64"]),
        }},
        "ReadRequest": {"if": given("cursor"), "then": {"properties": {"from": absent}}},
        "SeekRequest": {
            "if": given("to"),
            "then": {"properties": {"offsets": {"maxItems": 0}, "scope": {"not": {"const": "gateway"}}}},
            "else": listed("offsets"),
        },
        "TransactRequest": {
            "if": listed("ack"),
            "then": given("group"),
            "else": listed("writes"),
        },
    });
    merge(schemas, &rules);
}

/// For what is not in a named schema.
pub fn add_to_paths(paths: &mut Value, limits: &Limits) {
    let selects = ["ids", "reason_contains", "since"]
        .into_iter()
        .fold(given("until"), |otherwise, field| json!({"if": given(field), "else": otherwise}));
    let discard = &mut paths["/v1/groups/{group}/discard"]["post"]["requestBody"];
    merge(&mut discard["content"]["application/json"]["schema"], &selects);
    let parameters = paths["/v1/groups/{group}/dead-letters"]["get"]["parameters"].as_array_mut();
    for parameter in parameters.into_iter().flatten().filter(|it| it["name"] == "max_letters") {
        parameter["schema"]["maximum"] = limits.request_records.into();
    }
}

fn given(field: &str) -> Value {
    json!({"required": [field], "properties": {field: {"not": {"type": "null"}}}})
}

fn merge(schema: &mut Value, more: &Value) {
    match more.as_object() {
        Some(more) => more.iter().for_each(|(key, more)| merge(&mut schema[key], more)),
        None => *schema = more.clone(),
    }
}
