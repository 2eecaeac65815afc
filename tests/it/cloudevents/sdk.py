"""The official Python SDK as a witness: sdk.py RAW_URL BROKERS TOPIC PORT. `sdks.rs` says what it shows."""

import queue
import sys
import threading
from datetime import UTC, datetime
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import urlsplit

from cloudevents.core.bindings import http, kafka
from cloudevents.core.v1.event import CloudEvent
from confluent_kafka import Consumer, Producer, TopicPartition

url, brokers, topic, port = sys.argv[1:]
pushed = queue.Queue()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.send_response(204)
        self.end_headers()
        pushed.put(http.HTTPMessage(dict(self.headers), body))


def event(number, data, **more):
    time = datetime(2027, 1, 31, 9, 30, tzinfo=UTC)
    return CloudEvent({"id": str(number), "source": "/shop/a%20b", "type": "paid", "time": time, **more}, data)


def post(message):
    connection = HTTPConnection(urlsplit(url).netloc)
    connection.request("POST", urlsplit(url).path, message.body, message.headers)
    answer = connection.getresponse()
    assert answer.status == 200, answer.read()


def assert_same(got, sent):
    whole = [(it.get_attributes(), it.get_data()) for it in (got, sent)]
    assert whole[0] == whole[1], whole


events = [
    event(1, {"total": 42}, datacontenttype="application/json", partitionkey="zoë", subject='100% "Euro" € 😀'),
    event(2, b"\xff\x00\r\n", datacontenttype="application/octet-stream", region="a+b=c&d"),
    event(3, "<total/>", datacontenttype="text/xml; charset=utf-8", dataschema="https://example.com/s#v1"),
    event(4, None, partitionkey="bob"),
]
threading.Thread(target=HTTPServer(("127.0.0.1", int(port)), Handler).serve_forever, daemon=True).start()

for it in events:
    post(http.to_binary_event(it))
    post(http.to_structured_event(it))
producer = Producer({"bootstrap.servers": brokers, "max.in.flight": 1})
own = [write(it) for it in events for write in (kafka.to_binary_event, kafka.to_structured_event)]
for message in own:
    producer.produce(topic, message.value, message.key, headers=message.headers)
producer.produce(topic, b'{"total":7}', b"carol")
assert producer.flush(120) == 0

consumer = Consumer({"bootstrap.servers": brokers, "group.id": topic, "enable.auto.commit": False})
consumer.assign([TopicPartition(topic, 0, 0)])
for at, expected in enumerate(own):
    record = consumer.poll(120)
    message = kafka.KafkaMessage(dict(record.headers()), record.key(), record.value())
    assert_same(kafka.from_kafka_event(message), events[at // 2])
    # What the gateway stored is what the SDK stores, but that no data is null, as the binding says.
    stored = (message.headers, message.key and message.key.decode(), message.value)
    assert stored == (expected.headers, expected.key, expected.value or None), stored

for at in range(2 * len(own)):
    message = pushed.get(timeout=120)
    assert_same(http.from_http_event(message), events[at % len(own) // 2])
    assert ("ce-id" in message.headers) == (at % 2 == 0), message
made = http.from_http_event(pushed.get(timeout=120))
assert (made.get_source(), made.get_id(), made.get_type()) == (f"/topics/{topic}", "0-16", "postern.record")
assert (made.get_extension("partitionkey"), made.get_data()) == ("carol", {"total": 7})
print(f"{2 * len(own)} events and one plain record")
