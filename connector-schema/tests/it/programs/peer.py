"""Confluent's serializers and Pulsar's client, on the other side of the tests.

It reads a JSON list of requests, and prints a list with the reply to each. A request's "call"
names a function here, and its other fields are the arguments. Encoded values travel in hex.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import pulsar
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import (
    ProtobufDeserializer,
    ProtobufSerializer,
)
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import (
    descriptor_pb2,
    descriptor_pool,
    json_format,
    message_factory,
    timestamp_pb2,
)
from pulsar import schema as pulsar_schema

PATIENCE_SECONDS = 100
# Subjects are named after topics, with no look-up that only Confluent's own registry has.
BY_TOPIC = {"subject.name.strategy.type": "TOPIC"}


def client(url):
    return SchemaRegistryClient({"url": url})


def context(topic, is_key=False):
    return SerializationContext(topic, MessageField.KEY if is_key else MessageField.VALUE)


def write_avro(registry, topic, schema, values, references=(), is_key=False):
    references = [SchemaReference(name, subject, 1) for name, subject in references]
    schema = Schema(json.dumps(schema), "AVRO", references)
    write = AvroSerializer(client(registry), schema, conf=dict(BY_TOPIC))
    return [write(value, context(topic, is_key)).hex() for value in values]


def read_avro(registry, topic, values, schema=None):
    schema = schema and json.dumps(schema)
    read = AvroDeserializer(client(registry), schema, conf=dict(BY_TOPIC))
    return [read(bytes.fromhex(value), context(topic)) for value in values]


def write_json(registry, topic, schema, values):
    write = JSONSerializer(json.dumps(schema), client(registry), conf=dict(BY_TOPIC))
    return [write(value, context(topic)).hex() for value in values]


def read_json(registry, topic, values):
    read = JSONDeserializer(None, schema_registry_client=client(registry), conf=dict(BY_TOPIC))
    return [read(bytes.fromhex(value), context(topic)) for value in values]


def message_class(files, message):
    """Compiles `files`, a map from names to texts, with protoc."""
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text)
        # Not every protoc comes with Protobuf's own files.
        known = descriptor_pb2.FileDescriptorSet()
        timestamp_pb2.DESCRIPTOR.CopyToProto(known.file.add())
        Path(folder, "known").write_bytes(known.SerializeToString())
        options = ["-I.", "--descriptor_set_in=known", "--include_imports", "-oall"]
        subprocess.run(["protoc", *options, *files], cwd=folder, check=True)
        compiled = descriptor_pb2.FileDescriptorSet.FromString(Path(folder, "all").read_bytes())
    pool = descriptor_pool.DescriptorPool()
    for file in compiled.file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(message))


def write_protobuf(registry, topic, files, message, values):
    kind = message_class(files, message)
    write = ProtobufSerializer(kind, client(registry), dict(BY_TOPIC))
    return [write(json_format.ParseDict(value, kind()), context(topic)).hex() for value in values]


def read_protobuf(registry, topic, files, message, values):
    """With no registry it goes by the class alone. It can't take a schema that is text."""
    kind = message_class(files, message)
    read = ProtobufDeserializer(kind, dict(BY_TOPIC), registry and client(registry))
    messages = [read(bytes.fromhex(value), context(topic)) for value in values]
    return [json_format.MessageToDict(each, preserving_proto_field_name=True) for each in messages]


def create_topics(broker, topics):
    admin = AdminClient({"bootstrap.servers": broker})
    wanted = [NewTopic(name, partitions) for name, partitions in topics.items()]
    for creation in admin.create_topics(wanted).values():
        creation.result(PATIENCE_SECONDS)


def produce(broker, topic, partitions):
    producer = Producer({"bootstrap.servers": broker})
    for partition, values in enumerate(partitions):
        for value in values:
            producer.produce(topic, bytes.fromhex(value), partition=partition)
    if producer.flush(PATIENCE_SECONDS):
        raise TimeoutError("not all records were stored")


def consume(broker, topic, count):
    consumer = Consumer({"bootstrap.servers": broker, "group.id": topic})
    consumer.assign([TopicPartition(topic, 0, 0)])
    messages = consumer.consume(count, PATIENCE_SECONDS)
    consumer.close()
    return [{"value": each.value().hex(), "headers": each.headers()} for each in messages]


class PulsarOrders:
    """Two versions of one record, whose fields are in different orders."""

    class First:
        class Order(pulsar_schema.Record):
            customer = pulsar_schema.String(required=True)
            cents = pulsar_schema.Long(required=True)

    class Second:
        class Order(pulsar_schema.Record):
            note = pulsar_schema.String(default=None, required_default=True)
            cents = pulsar_schema.Long(required=True)
            customer = pulsar_schema.String(required=True)


def pulsar_order(kind, version):
    order = (PulsarOrders.First, PulsarOrders.Second)[version].Order
    schemas = {"avro": pulsar_schema.AvroSchema, "json": pulsar_schema.JsonSchema}
    return order, schemas[kind](order)


def pulsar_client(url):
    return pulsar.Client(url, logger=pulsar.ConsoleLogger(pulsar.LoggerLevel.Error))


def write_pulsar(url, topic, kind, version, values):
    order, schema = pulsar_order(kind, version)
    connection = pulsar_client(url)
    producer = connection.create_producer(topic, schema=schema)
    for value in values:
        producer.send(order(**value))
    connection.close()


def read_pulsar(url, topic, kind, version, count):
    order, schema = pulsar_order(kind, version)
    connection = pulsar_client(url)
    reader = connection.create_reader(topic, pulsar.MessageId.earliest, schema=schema)
    values = [reader.read_next(PATIENCE_SECONDS * 1000).value() for _ in range(count)]
    connection.close()
    return [{name: getattr(value, name) for name in order._fields} for value in values]


def as_text(value):
    return value.decode() if isinstance(value, bytes) else str(value)


def main():
    replies = [globals()[request.pop("call")](**request) for request in json.load(sys.stdin)]
    # Pulsar's client logs to the standard output, so the replies are the last line.
    print(f"\n{json.dumps(replies, default=as_text)}")


main()
