"""Writes standard input's lines to a Pulsar partition, or prints its values or its messages' ids.

Usage: write|read|ids URL TOPIC
"""

import json
import os
import sys

import pulsar

action, url, topic = sys.argv[1:]
# The native library logs to standard output.
output = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
client = pulsar.Client(url, operation_timeout_seconds=100)

if action == "write":
    producer = client.create_producer(
        topic,
        batching_enabled=True,
        batching_max_messages=97,
        send_timeout_millis=0,
        block_if_queue_full=True,
    )
    for line in sys.stdin.buffer.read().splitlines():
        producer.send_async(line, lambda *_: None, event_timestamp=json.loads(line)["ts"])
    producer.flush()
else:
    reader = client.create_reader(topic, pulsar.MessageId.earliest)
    while reader.has_message_available():
        message = reader.read_next(100_000)
        if action == "ids":
            place = message.message_id()
            text = f"{place.ledger_id()}:{place.entry_id()}:{place.batch_index()}"
            output.write(text.removesuffix(":-1").encode() + b" ")
        output.write(message.data() + b"\n")

output.flush()
os._exit(0)
