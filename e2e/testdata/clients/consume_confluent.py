"""Usage: consume_confluent.py BROKERS TOPIC COUNT. Does what Consume.java does."""

import sys

from confluent_kafka import Consumer, KafkaException

brokers, topic, count = sys.argv[1:]
consumer = Consumer({"bootstrap.servers": brokers, "group.id": topic + "-confluent", "auto.offset.reset": "earliest"})
consumer.subscribe([topic])
for _ in range(int(count)):
    record = consumer.poll()
    if record.error():
        raise KafkaException(record.error())
    print(record.value().decode())
consumer.close()
