"""Apache's own client, driven by one JSON request and one JSON reply a line."""

import base64
import json
import os
import queue
import sys
import threading
from contextlib import closing
from functools import cache
from typing import Any, Callable

import pulsar

Json = dict[str, Any]

# Producers that stay attached until the process ends.
HELD: list[pulsar.Producer] = []

# All attempts together end before the test's own limit of 120 seconds.
READ_ATTEMPTS = 3
READ_TIMEOUT_SECONDS = 35


@cache
def client(url: str, token: str | None, timeout_seconds: int = 100) -> pulsar.Client:
    return pulsar.Client(
        url,
        authentication=pulsar.AuthenticationToken(token) if token else None,
        operation_timeout_seconds=timeout_seconds,
        logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error),
    )


def send(request: Json) -> list[list[int]]:
    """Stores the messages, and gives their ledgers, entries and batch indexes."""
    messages = request["messages"]
    producer = client(request["url"], request["token"]).create_producer(
        request["topic"],
        compression_type=getattr(pulsar.CompressionType, request["compression"]),
        batching_enabled=request["batch"] > 1,
        batching_max_messages=max(request["batch"], 2),
        batching_max_publish_delay_ms=100_000,
        chunking_enabled=request["chunking"],
        send_timeout_millis=0,
        block_if_queue_full=True,
    )
    results: dict[int, tuple[pulsar.Result, Any]] = {}
    done = threading.Semaphore(0)

    def note(index: int) -> Callable[[pulsar.Result, Any], None]:
        def callback(result: pulsar.Result, stored: Any) -> None:
            results[index] = (result, [stored.ledger_id(), stored.entry_id(), stored.batch_index()])
            done.release()

        return callback

    for index, message in enumerate(messages):
        producer.send_async(
            base64.b64decode(message["value"]),
            note(index),
            properties=dict(message["properties"]),
            partition_key=message["key"],
            event_timestamp=message["event_time"],
        )
    producer.flush()
    for _ in messages:
        done.acquire()
    producer.close()
    for result, _ in results.values():
        if result != pulsar.Result.Ok:
            raise RuntimeError(str(result))
    return [results[index][1] for index in range(len(messages))]


def read(request: Json) -> list[Json]:
    """Gives every message that one partition has now.

    Just after an unload, a broker with transactions can leave a request for the last id
    unanswered, or fail it after 30 seconds. A new reader asks again.
    """
    for _ in range(READ_ATTEMPTS - 1):
        try:
            return read_once(request)
        except (pulsar.Timeout, pulsar.UnknownError) as error:
            print(f"reading {request['topic']} again after: {error}", file=sys.stderr)
    return read_once(request)


def read_once(request: Json) -> list[Json]:
    connection = client(request["url"], request["token"], READ_TIMEOUT_SECONDS)
    reader = connection.create_reader(request["topic"], pulsar.MessageId.earliest)
    messages = []
    with closing(reader):
        while reader.has_message_available():
            message = reader.read_next(READ_TIMEOUT_SECONDS * 1000)
            messages.append(
                {
                    "key": message.partition_key() or None,
                    "value": base64.b64encode(message.data()).decode(),
                    "properties": sorted(message.properties().items()),
                    "event_time": message.event_timestamp() or None,
                    "publish_time": message.publish_timestamp(),
                }
            )
    return messages


def share(request: Json) -> list[list[list[str]]]:
    """Waits for `count` messages, and gives the keys and values that each consumer got."""
    arrivals: queue.Queue[tuple[int, list[str]]] = queue.Queue()

    def listener(index: int) -> Callable[[Any, Any], None]:
        def note(_: Any, message: Any) -> None:
            arrivals.put((index, [message.partition_key(), message.data().decode()]))

        return note

    consumers = [
        client(request["url"], request["token"]).subscribe(
            request["topic"],
            "sharing",
            consumer_type=pulsar.ConsumerType.KeyShared,
            message_listener=listener(index),
        )
        for index in range(request["key_shared_consumers"])
    ]
    received: list[list[list[str]]] = [[] for _ in consumers]
    for _ in range(request["count"]):
        index, message = arrivals.get(timeout=100)
        received[index].append(message)
    for consumer in consumers:
        consumer.close()
    return received


def hold_exclusively(request: Json) -> None:
    connection = client(request["url"], request["token"])
    exclusive = pulsar.ProducerAccessMode.Exclusive
    HELD.append(connection.create_producer(request["topic"], access_mode=exclusive))


def answer(request: Json) -> object:
    if "messages" in request:
        return send(request)
    if "key_shared_consumers" in request:
        return share(request)
    if "exclusive" in request:
        hold_exclusively(request)
        return None
    return read(request)


def main() -> None:
    # The native library logs to standard output.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        reply = answer(json.loads(line))
        print(json.dumps(reply), file=replies, flush=True)
    os._exit(0)


main()
