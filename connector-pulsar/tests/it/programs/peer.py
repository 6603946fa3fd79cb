"""Apache's own client, driven by one JSON request and one JSON reply a line."""

import base64
import json
import os
import sys
import threading
from functools import cache
from typing import Any, Callable

import pulsar

Json = dict[str, Any]


@cache
def client(url: str, token: str | None) -> pulsar.Client:
    return pulsar.Client(
        url,
        authentication=pulsar.AuthenticationToken(token) if token else None,
        operation_timeout_seconds=100,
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
    """Gives every message that one partition has now."""
    connection = client(request["url"], request["token"])
    reader = connection.create_reader(request["topic"], pulsar.MessageId.earliest)
    messages = []
    while reader.has_message_available():
        message = reader.read_next(100_000)
        messages.append(
            {
                "key": message.partition_key() or None,
                "value": base64.b64encode(message.data()).decode(),
                "properties": sorted(message.properties().items()),
                "event_time": message.event_timestamp() or None,
                "publish_time": message.publish_timestamp(),
            }
        )
    reader.close()
    return messages


def main() -> None:
    # The native library logs to standard output.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    for line in sys.stdin:
        request = json.loads(line)
        reply = send(request) if "messages" in request else read(request)
        print(json.dumps(reply), file=replies, flush=True)
    os._exit(0)


main()
