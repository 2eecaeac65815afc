"""A subscriber on Dapr's own SDK: dapr_app.py PORT. It prints each event, and answers as the event's data says."""

import sys
from collections import Counter

import uvicorn
from dapr.ext.fastapi import DaprApp
from fastapi import FastAPI, HTTPException
from pydantic import BaseModel

app = FastAPI()
calls = Counter()


class Event(BaseModel):
    """All that Dapr puts in an event, which a handler may therefore require."""

    specversion: str
    id: str
    source: str
    type: str
    datacontenttype: str
    pubsubname: str
    topic: str
    traceid: str
    traceparent: str
    tracestate: str
    data: dict


@DaprApp(app).subscribe(pubsub="bus", topic="orders", route="/orders")
def orders(event: Event):
    print(event.model_dump_json())
    answer = event.data["answers"][calls[event.id]]
    calls[event.id] += 1
    if isinstance(answer, int):
        raise HTTPException(answer)
    return {"status": answer}


uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]), access_log=False)
