"""AWS's own aggregator and de-aggregator, over JSON on standard input and output."""

import base64
import json
import sys

from aws_kinesis_agg import aggregator, deaggregator


def pack(records: list[list[str | None]]) -> str:
    """Gives the Base64 of an aggregate of [key, value, explicit hash key] records."""
    aggregate = aggregator.AggRecord()
    for key, value, hash_key in records:
        assert aggregate.add_user_record(key, value, hash_key)
    return base64.b64encode(aggregate.get_contents()[2]).decode()


def unpack(stored: list[list[str]]) -> list[list[str]]:
    """Gives the [key, value] of each record in the stream's [key, Base64 data] records."""
    envelope = {"sequenceNumber": "1", "kinesisSchemaVersion": "1.0", "approximateArrivalTimestamp": 0}
    events = [{"kinesis": {**envelope, "partitionKey": key, "data": data}} for key, data in stored]
    records = (event["kinesis"] for event in deaggregator.deaggregate_records(events))
    return [[it["partitionKey"], base64.b64decode(it["data"]).decode()] for it in records]


json.dump({"pack": pack, "unpack": unpack}[sys.argv[1]](json.load(sys.stdin)), sys.stdout)
