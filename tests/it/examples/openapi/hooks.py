"""Gives generated requests what no schema can: names that exist, and opaque values that the gateway can read.

Only values that the document allows are replaced, so a request that breaks the document still does.
"""

import os
import re
import uuid
from typing import Any

import schemathesis
from schemathesis import Case, HookContext, Response
from schemathesis.core import NOT_SET

# Well formed, and stale. A receipt is opaque, so the document says only that it is a string.
RECEIPT = "A" * 32
TIME = "2020-01-01T00:00:00Z"


def real(field: str, value: Any) -> Any:
    match field, value:
        case "value" | "key" | "headers" | "config", _:
            return value
        case _, dict():
            return {name: real(name, item) for name, item in value.items()}
        case _, list():
            return [real(field, item) for item in value]
        case "topic" | "topics" | "name", str() if re.fullmatch(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}", value):
            return os.environ["TOPIC"]
        case "group", str() if re.fullmatch(r"[^\x00-\x1f\x7f-\x9f]{1,249}", value):
            return os.environ["GROUP"]
        case "receipt" | "ack", str():
            return RECEIPT
        # A time has more spellings than any format, so the document gives them in prose.
        case "timestamp" | "deliver_at" | "from" | "to" | "since" | "until", str():
            return TIME
        # The broker refuses a record from the future.
        case "timestamp", int() | float() if 10**12 < value < 2**63 and value % 1 == 0:
            return type(value)(10**12)
        # A long poll would take up to five minutes.
        case "wait_ms", int() | float() if not isinstance(value, bool) and 0 <= value <= 300_000:
            return value % 1
    return value


@schemathesis.hook
def before_call(context: HookContext, case: Case, kwargs: dict[str, Any]) -> None:
    for part in ("path_parameters", "query", "body"):
        if isinstance(value := getattr(case, part), dict):
            setattr(case, part, real(part, value))
    # A key that came with another body before would be refused.
    if re.fullmatch(r"[!-~]{1,255}", str(case.headers.get("Idempotency-Key", ""))):
        case.headers["Idempotency-Key"] = str(uuid.uuid4())
    # By default a receive waits for 5 s.
    body = {} if case.body is NOT_SET else case.body
    if case.path.endswith("/receive") and isinstance(body, dict) and body.get("wait_ms") is None:
        case.body, case.media_type = body | {"wait_ms": 0}, "application/json"


@schemathesis.hook
def filter_failure(context: HookContext, failure: Exception, case: Case, response: Response) -> bool:
    """Excuses the refusals that depend on what no schema can say, each on its own operations."""
    if type(failure).__name__ != "RejectedPositiveData":
        return True
    problem = response.json()
    match case.path.rsplit("/", 1)[-1], problem["reason"]:
        case "read" | "dead-letters", "INVALID_CURSOR":  # A cursor is opaque.
            return False
        case "records", _ if case.media_type == "application/x-ndjson":  # OpenAPI 3.1 has no schema for each line.
            return False
        case "raw", "INVALID_RECORD" if "has both" in problem["detail"]:  # Parameters have no joint schema.
            return False
        case _, "INVALID_RECORD" if "the record is due" in problem["detail"]:  # It depends on the clock and topic.
            return False
        case "records" | "transactions", "INVALID_RECORD" if "holds a NUL" in problem["detail"]:
            return "'key_encoding': 'base64'" not in repr(case.body)  # A pattern cannot see inside base64.
        case _, "INVALID_REQUEST" if "since must be before" in problem["detail"]:  # A schema cannot compare fields.
            return False
        case "seek", "INVALID_REQUEST":  # The offsets must be ones that the topic has, one for each partition.
            return not re.search("is outside|twice", problem["detail"])
    return True
