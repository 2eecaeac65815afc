//! Completes the routes' OpenAPI document with what they have in common.

mod bounds;

use serde_json::{Value, json};
use utoipa::OpenApi;

use super::problem::{self, Problem};
use crate::config::Limits;
use crate::error::Reason;
use crate::gateway::MAX_KEY_BYTES;

#[derive(OpenApi)]
#[openapi(
    info(title = "Postern"),
    components(schemas(Problem)),
    tags(
        (name = "produce", description = "Write records."),
        (name = "consume", description = "Receive and settle records in a group."),
        (name = "groups", description = "Look at a group, and steer it."),
        (name = "topics", description = "Create and describe topics, and read them without a group."),
    ),
)]
struct Common;

pub fn document(routes: utoipa::openapi::OpenApi, limits: &Limits) -> Value {
    let mut document = json!(Common::openapi().merge_from(routes));
    bounds::add(&mut document["components"]["schemas"], limits);
    bounds::add_to_paths(&mut document["paths"], limits);
    let reasons: Vec<&str> = Reason::ALL.iter().map(|reason| reason.name()).collect();
    document["components"]["schemas"]["Problem"]["properties"]["reason"]["examples"] = reasons.into();
    for (path, item) in document["paths"].as_object_mut().into_iter().flatten() {
        for operation in item.as_object_mut().into_iter().flat_map(|item| item.values_mut()) {
            complete(path, operation);
        }
    }
    document
}

fn complete(path: &str, operation: &mut Value) {
    let mut parameters = Vec::new();
    let mut name = |name: &str, schema: Value, example: &str| {
        parameters.push(json!({"name": name, "in": "path", "required": true, "schema": schema, "example": example}));
    };
    if path.contains("{topic}") {
        name("topic", bounds::topic(), "orders");
    }
    if path.contains("{group}") {
        name("group", bounds::group(), "billing");
    }
    if operation["tags"][0] == "produce" {
        parameters.push(json!({
            "name": "Idempotency-Key",
            "in": "header",
            "description": "Makes a retry safe for as long as this process runs: what was written is not written again.",
            "schema": {"type": "string", "maxLength": MAX_KEY_BYTES, "pattern": r"^[\t -~]+$"},
        }));
    }
    parameters.extend(operation["parameters"].as_array().into_iter().flatten().cloned());
    operation["parameters"] = parameters.into();

    // utoipa makes an optional body nullable as well, but `null` is not a body.
    if let Some(schema) = operation.pointer_mut("/requestBody/content/application~1json/schema")
        && let Some(object) = schema.get("oneOf").and_then(|all| all.as_array()?.iter().find(|it| it["type"] != "null"))
    {
        *schema = object.clone();
    }
    if let Some(media) = operation.pointer_mut("/requestBody/content/application~1octet-stream") {
        media["schema"] = json!({"type": "string", "format": "binary"});
    }
    operation["responses"]["default"] = json!({
        "description": "A problem. With 429 and 503, `Retry-After` is set where it is `retriable`.",
        "content": {problem::MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}},
    });
}
