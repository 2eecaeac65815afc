//! CloudEvents, and push's other formats. The witnesses' programs are in `tests/it/cloudevents`.

mod formats;
mod handlers;
mod incoming;
mod sdks;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/cloudevents");

const STRUCTURED: (&str, &str) = ("content-type", "application/cloudevents+json");
const BINARY: [(&str, &str); 4] =
    [("ce-specversion", "1.0"), ("ce-id", "1"), ("ce-source", "/shop"), ("ce-type", "paid")];

fn python(program: &str) -> Command {
    let mut command = Command::new("python3");
    command.arg("-u").arg(format!("{PROGRAMS}/{program}")).env("no_proxy", "*");
    command
}

fn raw_path(topic: &Topic) -> String {
    format!("/v1/topics/{topic}/raw")
}

fn envelope(id: &str, data: Value) -> Value {
    json!({"specversion": "1.0", "id": id, "source": "/shop", "type": "paid", "data": data})
}

/// The table of a group that pushes that topic to that port.
fn pushing(group: &str, topic: &Topic, port: u16, more: &str) -> String {
    format!("[groups.{group}]\ntopics = ['{topic}']\npush.url = 'http://127.0.0.1:{port}/{group}'\n{more}\n")
}
