"""URL TOPIC VALUE [CA TOKEN]: writes a message, then prints the topic up to it."""

import sys

import pulsar

url, topic, value, *secure = sys.argv[1:]
client = pulsar.Client(
    url,
    tls_trust_certs_file_path=secure[0] if secure else None,
    authentication=pulsar.AuthenticationToken(secure[1]) if secure else None,
    logger=pulsar.FileLogger(pulsar.LoggerLevel.Error, "/dev/stderr"),
)
client.create_producer(topic).send(value.encode())
reader = client.create_reader(topic, pulsar.MessageId.earliest)
while (read := reader.read_next(60_000).data().decode()) != value:
    print(read)
print(read)
client.close()
