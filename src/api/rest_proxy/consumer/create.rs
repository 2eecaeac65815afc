//! Creating an instance: its settings in either proxy's spelling, and the address that it is then called at.

use std::time::Duration;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};

use super::records::FORMATS;
use super::{Reply, body};
use crate::api::args::within;
use crate::api::rest::{Call, reply};
use crate::api::rest_proxy::V2;
use crate::api::rest_proxy::fault::Fault;
use crate::error::{Error, Reason, Result};
use crate::gateway::instances::{InstanceId, Proxy, Settings};
use crate::record::Position;
use crate::schema::Embedded;

const LONGEST_NAME: usize = 249;
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

pub async fn create(mut call: Call) -> Reply {
    let unusable = |error| Fault::coded(42204, error);
    let (name, settings) = read(body(&mut call).await?).map_err(unusable)?;
    let name = name.unwrap_or_else(|| format!("rest-consumer-{}", uuid::Uuid::new_v4()));
    let id = InstanceId { group: call.group().await?, name };
    match call.gateway().create_instance(&call.caller, &id, settings) {
        Ok(true) => Ok(reply(V2, json!({"instance_id": id.name, "base_uri": base_uri(&call, &id)}).to_string())),
        Ok(false) => {
            Err(Fault::coded(40902, Error::new(Reason::Unsupported, "the group has an instance of that name")))
        }
        Err(error) if error.reason == Reason::InvalidSchema => Err(unusable(error)),
        Err(error) => Err(error.into()),
    }
}

fn read(fields: Map<String, Value>) -> Result<(Option<String>, Settings)> {
    let mut settings = Settings { format: Embedded::Binary, start: None, auto_commit: true, wait: None, proxy: None };
    let mut name = None;
    for (key, value) in fields {
        // Clients give booleans and numbers with quotes or without.
        let text = match value {
            Value::Null => continue,
            Value::String(text) => text,
            other => other.to_string(),
        };
        let read = match key.as_str() {
            "id" => instance_name(text).map(|id| name = Some(id)),
            "name" => instance_name(text).map(|given| name = name.take().or(Some(given))),
            key => set(&mut settings, key, &text.trim().to_ascii_lowercase()),
        };
        read.map_err(within(format_args!("{key:.60}")))?;
    }
    Ok((name, settings))
}

fn instance_name(text: String) -> Result<String> {
    let is_sound = (1..=LONGEST_NAME).contains(&text.len()) && !text.chars().any(char::is_control);
    is_sound.then_some(text).ok_or_else(|| Error::invalid(format!("use 1 to {LONGEST_NAME} bytes of printable text")))
}

fn set(settings: &mut Settings, key: &str, text: &str) -> Result<()> {
    let expected = |what| Error::invalid(format!("expected {what}"));
    let number = || text.parse::<i32>().ok().filter(|number| *number >= -1).ok_or_else(|| expected("a number from -1"));
    match key {
        "format" => {
            let known = FORMATS.iter().find(|(name, ..)| *name == text);
            settings.format = known.ok_or_else(|| expected("binary, json, text, avro, jsonschema or protobuf"))?.1;
        }
        "auto.offset.reset" => {
            settings.start = Some(match text {
                "earliest" | "smallest" => Position::Earliest,
                "latest" | "largest" => Position::Latest,
                _ => return Err(expected("earliest or latest, since a partition with no commit always starts")),
            });
        }
        // Each proxy takes only its own, and a client that commits by itself must send it.
        "auto.commit.enable" | "enable.auto.commit" => {
            settings.auto_commit = text.parse().map_err(|_| expected("true or false"))?;
            let proxy = if key == "auto.commit.enable" { Proxy::Confluent } else { Proxy::Strimzi };
            if settings.proxy.replace(proxy).is_some() {
                return Err(expected("this or its other spelling, not both: they tell how offsets are meant"));
            }
        }
        "consumer.request.timeout.ms" | "requestWaitMs" => {
            settings.wait = number()?.try_into().ok().filter(|&wait| wait > 0).map(Duration::from_millis);
        }
        "isolation.level" if text == "read_committed" => {}
        "isolation.level" => return Err(expected("read_committed, since the gateway delivers no aborted record")),
        // These tune what the gateway decides for itself. The last is Karapace's.
        "fetch.min.bytes" | "responseMinBytes" | "topic.metadata.refresh.interval.ms" => number().map(drop)?,
        _ => return Err(Error::invalid("no such setting")),
    }
    Ok(())
}

/// As the caller reached the gateway, which a reverse proxy tells in the headers that Strimzi Bridge reads.
fn base_uri(call: &Call, id: &InstanceId) -> String {
    let head = call.head();
    let header = |name: &str| Some(head.headers.get(name)?.to_str().ok()?.split(',').next()?.trim());
    let forwarded = |name: &str| {
        let mut pairs = header("forwarded")?.split(';').filter_map(|pair| pair.trim().split_once('='));
        pairs.find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim_matches('"'))
    };
    let own_scheme = if call.gateway().config().listeners.certificate_file.is_some() { "https" } else { "http" };
    let scheme = forwarded("proto").or(header("x-forwarded-proto")).unwrap_or(own_scheme);
    let own_host = head.uri.authority().map(|authority| authority.as_str()).or(header("host"));
    let host = forwarded("host").or(header("x-forwarded-host")).or(own_host).unwrap_or("localhost");
    let path = header("x-forwarded-path").unwrap_or(head.uri.path()).trim_end_matches('/');
    format!("{scheme}://{host}{path}/instances/{}", utf8_percent_encode(&id.name, RESERVED))
}
