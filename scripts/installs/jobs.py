"""Runs installed programs and tools against one system, and checks their output with another client.

Each copies two splits, and is run again after more is written. Every record must arrive once.
"""

import argparse
import base64
import json
import os
import subprocess
import tempfile
import time
import urllib.request
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import confluent_kafka as kafka
import pulsar
from confluent_kafka.admin import AdminClient, NewTopic

PATIENCE = 120
SPLITS = 2


def http(method: str, url: str, body: object, headers: dict[str, str]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), headers, method=method)
    no_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with no_proxy.open(request, timeout=PATIENCE) as reply:
        return json.loads(reply.read() or "null")


def wait_until(what: str, condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(what)
        time.sleep(0.05)


class System(ABC):
    """An independent client. An input has `SPLITS` splits, and an output has one."""

    address = ""

    @abstractmethod
    def create(self, name: str, splits: int) -> None: ...

    @abstractmethod
    def append(self, name: str, split: int, values: list[bytes]) -> None: ...

    @abstractmethod
    def read(self, name: str) -> list[bytes]: ...

    @abstractmethod
    def endpoint(self, name: str) -> str:
        """How the tool spells the stream."""


class Files(System):
    def create(self, name: str, splits: int) -> None:
        if splits > 1:
            Path(name).mkdir()

    def append(self, name: str, split: int, values: list[bytes]) -> None:
        with Path(name, str(split)).open("ab") as file:
            file.writelines(value + b"\n" for value in values)

    def read(self, name: str) -> list[bytes]:
        return Path(name).read_bytes().splitlines()

    def endpoint(self, name: str) -> str:
        return name


class Kafka(System):
    def __init__(self) -> None:
        self.address = os.environ["CONNECTOR_TEST_KAFKA"]
        self.settings = {"bootstrap.servers": self.address}

    def create(self, name: str, splits: int) -> None:
        admin = AdminClient(self.settings)
        admin.create_topics([NewTopic(name, splits)])[name].result(PATIENCE)
        wait_until(name, lambda: name in admin.list_topics(timeout=PATIENCE).topics)

    def append(self, name: str, split: int, values: list[bytes]) -> None:
        producer = kafka.Producer(self.settings | {"enable.idempotence": True})
        for value in values:
            producer.produce(name, value, partition=split)
        producer.flush(PATIENCE)

    def read(self, name: str) -> list[bytes]:
        consumer = kafka.Consumer(self.settings | {"group.id": name, "enable.auto.commit": False})
        start = kafka.TopicPartition(name, 0, 0)
        _, end = consumer.get_watermark_offsets(start, PATIENCE)
        consumer.assign([start])
        values = [message.value() for message in consumer.consume(end, PATIENCE)]
        consumer.close()
        return values

    def endpoint(self, name: str) -> str:
        return f"kafka://{self.address}/{name}"


class Kinesis(System):
    def __init__(self) -> None:
        self.address = os.environ["CONNECTOR_TEST_KINESIS"]
        # The programs inherit these, and must find no real account or endpoint.
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(
            AWS_ACCESS_KEY_ID="testing",
            AWS_SECRET_ACCESS_KEY="testing-secret",
            AWS_REGION="us-east-1",
            AWS_ENDPOINT_URL=self.address,
            AWS_EC2_METADATA_DISABLED="true",
        )

    def call(self, action: str, **request: object) -> Any:
        scope = "testing/20250101/us-east-1/kinesis/aws4_request"
        headers = {
            "content-type": "application/x-amz-json-1.1",
            "x-amz-target": f"Kinesis_20131202.{action}",
            "x-amz-date": "20250101T000000Z",
            "authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=0",
        }
        return http("POST", self.address, request, headers)

    def create(self, name: str, splits: int) -> None:
        def active() -> bool:
            reply = self.call("DescribeStreamSummary", StreamName=name)
            return bool(reply["StreamDescriptionSummary"]["StreamStatus"] == "ACTIVE")

        self.call("CreateStream", StreamName=name, ShardCount=splits)
        wait_until(name, active)

    def append(self, name: str, split: int, values: list[bytes]) -> None:
        place = {"PartitionKey": str(split), "ExplicitHashKey": str(split * 2**128 // SPLITS + 1000)}
        records = [place | {"Data": base64.b64encode(value).decode()} for value in values]
        self.call("PutRecords", StreamName=name, Records=records)

    def read(self, name: str) -> list[bytes]:
        start = {"ShardId": "shardId-000000000000", "ShardIteratorType": "TRIM_HORIZON"}
        page = self.call("GetRecords", **self.call("GetShardIterator", StreamName=name, **start))
        return [base64.b64decode(record["Data"]) for record in page["Records"]]

    def endpoint(self, name: str) -> str:
        return f"kinesis://{name}?endpoint={self.address}"


class Pulsar(System):
    def __init__(self) -> None:
        self.address, self.admin = os.environ["CONNECTOR_TEST_PULSAR"].split(",")
        self.client = pulsar.Client(self.address, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))

    def create(self, name: str, splits: int) -> None:
        url = f"{self.admin}/admin/v2/persistent/public/default/{name}/partitions"
        http("PUT", url, splits, {"content-type": "application/json"})

    def append(self, name: str, split: int, values: list[bytes]) -> None:
        producer = self.client.create_producer(f"{name}-partition-{split}")
        for value in values:
            producer.send(value)
        producer.close()

    def read(self, name: str) -> list[bytes]:
        reader = self.client.create_reader(f"{name}-partition-0", pulsar.MessageId.earliest)
        values = []
        while reader.has_message_available():
            values.append(reader.read_next(PATIENCE * 1000).data())
        reader.close()
        return values

    def endpoint(self, name: str) -> str:
        return f"{self.address}/{name}"


def check(system: System, executable: Path, is_tool: bool) -> None:
    source, sink, checkpoints = (f"{role}-{uuid.uuid4().hex}" for role in ["in", "out", "checkpoints"])
    system.create(source, SPLITS)
    system.create(sink, 1)
    arguments = [system.address, source, sink, checkpoints]
    if is_tool:
        arguments = ["copy", system.endpoint(source), system.endpoint(sink), "--quiet"]
        arguments += ["--checkpoint-dir", checkpoints]
        arguments += [] if isinstance(system, Files) else ["--until", "latest"]

    written: list[list[bytes]] = [[] for _ in range(SPLITS)]
    for numbers in [range(50), range(50, 70)]:
        for split in range(SPLITS):
            records = ({"split": split, "time": 1_700_000_000 + n * (1 + 9 * split)} for n in numbers)
            values = [json.dumps(record).encode() for record in records]
            system.append(source, split, values)
            written[split] += values
        subprocess.run([executable, *arguments], check=True, timeout=PATIENCE)

        stored: list[list[bytes]] = [[] for _ in range(SPLITS)]
        for value in system.read(sink):
            stored[json.loads(value)["split"]].append(value)
        if stored != written:
            raise SystemExit(f"{executable} stored {stored}, and the input was {written}")
    print(f"{executable}: {sum(map(len, written))} records over two runs, once each and in order")


def main() -> None:
    systems: dict[str, Callable[[], System]] = {"file": Files, "kafka": Kafka, "kinesis": Kinesis, "pulsar": Pulsar}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("system", choices=systems)
    parser.add_argument("--programs", type=Path, nargs="+", required=True)
    parser.add_argument("--tools", type=Path, nargs="+", required=True)
    options = parser.parse_args()
    system = systems[options.system]()
    executables = [(path.resolve(), path in options.tools) for path in options.programs + options.tools]
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for executable, is_tool in executables:
            check(system, executable, is_tool)


if __name__ == "__main__":
    main()
