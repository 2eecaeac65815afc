"""Calls to the gateway, retried where that is safe."""

import logging
import os
import time
from typing import Any

import httpx

Json = dict[str, Any]

# One client serves every thread. The sidecar is local, whatever `http_proxy` says.
CLIENT = httpx.Client(base_url=os.environ.get("SIDECAR_URL", "http://127.0.0.1:8082"), trust_env=False)


class SidecarError(Exception):
    """The gateway refused the call, or could not be reached."""

    def __init__(self, cause: str, retriable: bool) -> None:
        super().__init__(cause)
        self.retriable = retriable


def post(
    path: str, body: Json, headers: dict[str, str] | None = None, patience: float = 60, timeout: float = 150
) -> Json:
    """Tries for `patience` seconds. Receiving and settling are safe to repeat, and so is an idempotent write."""
    deadline, delay = time.monotonic() + patience, 0.1
    while True:
        try:
            response = CLIENT.post(path, json=body, headers=headers, timeout=timeout)
        except httpx.TransportError as error:
            cause, retriable = repr(error), True
        else:
            answer: Json = response.json()
            if response.is_success:
                return answer
            cause, retriable = f"{answer['reason']}: {answer['detail']}", answer["retriable"]
        if not retriable or time.monotonic() + delay > deadline:
            raise SidecarError(cause, retriable)
        logging.warning("%s: %s", path, cause)
        time.sleep(delay)
        delay = min(2 * delay, 2)
