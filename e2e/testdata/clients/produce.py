"""Usage: produce.py BROKERS. Takes the same input as Produce.java."""

import sys

from confluent_kafka import KafkaException, Producer


def check(error, record):
    if error:
        raise KafkaException(error)


# With no linger, each record that has no key picks a partition of its own.
producer = Producer({"bootstrap.servers": sys.argv[1], "sticky.partitioning.linger.ms": 0})
for line in sys.stdin:
    topic, key, value, *headers = line.rstrip("\n").split("\t")
    headers = [tuple(header.split("=", 1)) for header in headers]
    producer.produce(topic, key=key or None, value=value, headers=headers, on_delivery=check)
producer.flush()
