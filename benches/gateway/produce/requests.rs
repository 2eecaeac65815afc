//! The same records as a produce request in each contender's API.

use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::contender::{Api, Entrant, Who};
use crate::data::{Content, Shape, event_attributes};
use crate::support::{Topic, proto};
use crate::wire::grpc::{self, message};
use crate::wire::{Request, http};

/// The name that Dapr's Kafka component must have.
pub const DAPR_PUBSUB: &str = "kafka";

/// For records that are produced with a delay.
const DELAY_MS: u64 = 3_600_000;

/// Requests of `batch` records each, for callers to cycle through. Each is for the next topic.
pub fn all(entrant: Entrant<'_>, topics: &[Topic], shape: &Shape, batch: usize) -> Vec<Request> {
    let request = |(first, topic): (usize, &Topic)| {
        let (api, numbers) = (entrant.api, first..first + batch);
        match (entrant.who, api) {
            (Who::Strimzi, _) | (_, Api::Compat) => proxy_v2(topic, shape, numbers),
            (Who::Dapr, _) if batch > 1 => dapr_bulk(api, topic, shape, numbers),
            (Who::Dapr, _) => dapr(api, topic, shape, first),
            (Who::Pixy, _) => pixy(api, topic, shape, first),
            (_, Api::V3 | Api::V3Stream) => proxy_v3(api, topic, shape, numbers),
            (_, Api::Raw) => {
                Request::json(&format!("/v1/topics/{topic}/raw?key={}", shape.key(first)), &text(shape, first))
            }
            (_, Api::Events) => events(topic, shape, numbers),
            _ => postern(api, topic, shape, numbers),
        }
    };
    (0..shape.repertoire()).step_by(batch).zip(topics.iter().cycle()).map(request).collect()
}

pub fn postern(api: Api, topic: &str, shape: &Shape, numbers: Range<usize>) -> Request {
    if api == Api::Rest {
        let body = format!(r#"{{"records":{}}}"#, json_records(shape, numbers));
        return Request::json(&format!("/v1/topics/{topic}/records"), &body);
    }
    // The two calls' requests have the same fields.
    let path = match api {
        Api::Stream => "/postern.v1.ProducerService/ProduceStream",
        _ => "/postern.v1.ProducerService/Produce",
    };
    let records = proto_records(shape, numbers);
    Request::grpc(path, &proto::ProduceRequest { topic: topic.to_owned(), records, ..Default::default() })
}

pub fn json_records(shape: &Shape, numbers: Range<usize>) -> String {
    json_list(numbers.map(|number| {
        let value = match shape.content {
            Content::Binary => {
                format!(r#""{}","value_encoding":"base64""#, BASE64_STANDARD.encode(shape.value(number)))
            }
            _ => text(shape, number),
        };
        let headers: Vec<_> = shape.headers(number).map(|(name, value)| format!("{name:?}:{value:?}")).collect();
        let headers =
            if headers.is_empty() { String::new() } else { format!(r#","headers":{{{}}}"#, headers.join(",")) };
        let delay = if shape.delayed { format!(r#","delay_ms":{DELAY_MS}"#) } else { String::new() };
        format!(r#"{{"key":"{}","value":{value}{headers}{delay}}}"#, shape.key(number))
    }))
}

pub fn proto_records(shape: &Shape, numbers: Range<usize>) -> Vec<proto::Record> {
    let header = |(name, value): (String, String)| proto::Header { key: name.into(), value: Some(value.into()) };
    let record = |number| proto::Record {
        key: Some(shape.key(number).into()),
        value: Some(shape.value(number).into()),
        headers: shape.headers(number).map(header).collect(),
        delay_ms: shape.delayed.then_some(DELAY_MS),
        ..Default::default()
    };
    numbers.map(record).collect()
}

fn proxy_v2(topic: &str, shape: &Shape, numbers: Range<usize>) -> Request {
    let body = format!(r#"{{"records":{}}}"#, json_records(shape, numbers));
    let content_type = "content-type: application/vnd.kafka.json.v2+json";
    Request::Http(http::request("POST", &format!("/topics/{topic}"), content_type, &body))
}

fn proxy_v3(api: Api, topic: &str, shape: &Shape, numbers: Range<usize>) -> Request {
    let path = format!("/v3/clusters/bench/topics/{topic}/records");
    let fields = |number| {
        let (key, value) = (shape.key(number), text(shape, number));
        format!(r#""key":{{"type":"STRING","data":"{key}"}},"value":{{"type":"JSON","data":{value}}}"#)
    };
    if api == Api::V3Stream || numbers.len() == 1 {
        return Request::json(&path, &numbers.map(|number| format!("{{{}}}\n", fields(number))).collect::<String>());
    }
    let entries = json_list(numbers.map(|number| format!(r#"{{"id":"{number}",{}}}"#, fields(number))));
    Request::json(&format!("{path}:batch"), &format!(r#"{{"entries":{entries}}}"#))
}

fn events(topic: &str, shape: &Shape, numbers: Range<usize>) -> Request {
    let attributes = |number| event_attributes(number).into_iter().chain([("partitionkey", shape.key(number))]);
    let (headers, body) = if numbers.len() == 1 {
        let headers: String =
            attributes(numbers.start).map(|(name, value)| format!("ce-{name}: {value}\r\n")).collect();
        (headers + "content-type: application/json", text(shape, numbers.start))
    } else {
        let event = |number| {
            let attributes: String = attributes(number).map(|(name, value)| format!("{name:?}:{value:?},")).collect();
            format!(r#"{{{attributes}"data":{}}}"#, text(shape, number))
        };
        ("content-type: application/cloudevents-batch+json".to_owned(), json_list(numbers.map(event)))
    };
    Request::Http(http::request("POST", &format!("/v1/topics/{topic}/raw"), &headers, &body))
}

fn dapr(api: Api, topic: &str, shape: &Shape, number: usize) -> Request {
    let key = shape.key(number);
    if api == Api::Rest {
        let path = format!("/v1.0/publish/{DAPR_PUBSUB}/{topic}?metadata.rawPayload=true&metadata.partitionKey={key}");
        return Request::json(&path, &text(shape, number));
    }
    let request = message(&[
        (1, DAPR_PUBSUB.as_bytes()),
        (2, topic.as_bytes()),
        (3, &shape.value(number)),
        (4, b"application/json"),
        (5, &map_entry("rawPayload", "true")),
        (5, &map_entry("partitionKey", &key)),
    ]);
    Request::Grpc(grpc::Request::new("/dapr.proto.runtime.v1.Dapr/PublishEvent", &request))
}

fn dapr_bulk(api: Api, topic: &str, shape: &Shape, numbers: Range<usize>) -> Request {
    if api == Api::Rest {
        let entries = json_list(numbers.map(|number| {
            let (event, metadata) = (text(shape, number), format!(r#"{{"partitionKey":"{}"}}"#, shape.key(number)));
            format!(
                r#"{{"entryId":"{number}","event":{event},"contentType":"application/json","metadata":{metadata}}}"#
            )
        }));
        return Request::json(&format!("/v1.0/publish/bulk/{DAPR_PUBSUB}/{topic}?metadata.rawPayload=true"), &entries);
    }
    let mut request =
        message(&[(1, DAPR_PUBSUB.as_bytes()), (2, topic.as_bytes()), (4, &map_entry("rawPayload", "true"))]);
    for number in numbers {
        let entry = message(&[
            (1, number.to_string().as_bytes()),
            (2, &shape.value(number)),
            (3, b"application/json"),
            (4, &map_entry("partitionKey", &shape.key(number))),
        ]);
        request.extend(message(&[(3, &entry)]));
    }
    Request::Grpc(grpc::Request::new("/dapr.proto.runtime.v1.Dapr/BulkPublishEvent", &request))
}

fn pixy(api: Api, topic: &str, shape: &Shape, number: usize) -> Request {
    let key = shape.key(number);
    if api == Api::Rest {
        return Request::json(&format!("/topics/{topic}/messages?key={key}&sync"), &text(shape, number));
    }
    let request = message(&[(2, topic.as_bytes()), (3, key.as_bytes()), (5, &shape.value(number))]);
    Request::Grpc(grpc::Request::new("/KafkaPixy/Produce", &request))
}

fn text(shape: &Shape, number: usize) -> String {
    String::from_utf8(shape.value(number)).unwrap()
}

fn json_list(items: impl Iterator<Item = String>) -> String {
    format!("[{}]", items.collect::<Vec<_>>().join(","))
}

fn map_entry(key: &str, value: &str) -> Vec<u8> {
    message(&[(1, key.as_bytes()), (2, value.as_bytes())])
}
