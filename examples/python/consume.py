"""Bills a topic's orders with a pool of workers, until it is stopped: consume.py TOPIC GROUP"""

import logging
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event, Thread

from sidecar import Json, SidecarError, post

WORKERS = 8

stopping = Event()


def bill(record: Json, lost: Event) -> None:
    """Your work goes here. It may run twice for one record. Stop once `lost` is set: another worker may have it."""
    order = record["value"]
    if lost.wait(order.get("work_ms", 0) / 1000):  # Stands for a slow call.
        raise TimeoutError("the lease was lost")
    sys.stdout.write(f"billed {record['key']} {order['total']}\n")
    sys.stdout.flush()


def settle(group: str, settlement: Json, lease: float) -> float:
    """Returns the seconds that an extension was given: none if the record is no longer ours, or may not be."""
    try:
        answer = post(f"/v1/groups/{group}/settle", settlement, patience=lease / 3, timeout=lease / 3)
    except SidecarError as error:
        logging.warning("not settled, so the record may come again: %s", error)
        return 0
    if answer["stale"]:
        logging.warning("the receipt is stale: %s", answer["stale"][0]["reason"])
        return 0
    # A rebalance may leave less time than was asked for.
    return float(answer["shortened"][0]["lease_ms"]) / 1000 if answer.get("shortened") else lease


def handle(group: str, record: Json, lease: float) -> None:
    receipt, done, lost = record["receipt"], Event(), Event()

    def keep_lease() -> None:
        left = lease
        while left > 0 and not done.wait(left / 3):
            left = settle(group, {"extend": [{"receipt": receipt}]}, lease)
        lost.set()

    keeper = Thread(target=keep_lease)
    keeper.start()
    try:
        bill(record, lost)
        settlement: Json = {"ack": [receipt]}
    except Exception as error:
        if lost.is_set():
            return
        logging.exception("attempt %d at offset %d failed", record["attempt"], record["offset"])
        settlement = {"retry": [{"receipt": receipt, "reason": repr(error)}]}
    finally:
        done.set()
        keeper.join()
    settle(group, settlement, lease)


def work(topic: str, group: str) -> None:
    """The gateway lends a key to one worker at a time, so workers need no locks to keep its order."""
    # One record at a time, so that none spends its lease waiting behind a slow one.
    request = {"topics": [topic], "max_records": 1, "wait_ms": 1000}
    while not stopping.is_set():
        try:
            batch = post(f"/v1/groups/{group}/receive", request, patience=0)
        except SidecarError as error:
            if not error.retriable:
                raise
            logging.warning("trying again: %s", error)
            stopping.wait(1)
            continue
        # This runs to its end during a stop too, so nothing repeats.
        for record in batch["records"]:
            handle(group, record, batch["lease_ms"] / 1000)


def main(topic: str, group: str) -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with ThreadPoolExecutor(WORKERS) as pool:
        workers = [pool.submit(work, topic, group) for _ in range(WORKERS)]
        for worker in workers:
            worker.add_done_callback(lambda _: stopping.set())  # One worker's failure stops them all.
    for worker in workers:
        worker.result()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    try:
        main(sys.argv[1], sys.argv[2])
    except SidecarError as error:
        sys.exit(str(error))
