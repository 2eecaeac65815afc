"""A function on Knative's own runtime, which listens where LISTEN_ADDRESS says. It answers an order with an invoice."""

from cloudevents.core.v1.event import CloudEvent
from func_python.cloudevent import serve

failed = set()


async def handle(scope, receive, send):
    event = scope["event"]
    order = event.get_data()
    if order["do"] == "fail once" and event.get_id() not in failed:
        failed.add(event.get_id())
        raise RuntimeError("the ledger is locked")
    if order["do"] == "refuse":
        await send.http({"type": "http.response.start", "status": 400, "headers": []})
        await send.http({"type": "http.response.body", "body": b"no such customer"})
        return
    attributes = {"type": "invoiced", "source": "/billing", "subject": event.get_id(), "partitionkey": "ledger"}
    # In an event, this is no verdict of a handler for Dapr.
    invoice = CloudEvent(attributes, {"status": "RETRY"})
    await (send.binary if order["do"] == "reply in binary" else send.structured)(invoice)


serve(handle)
