"""Usage: consume_kafka_python.py BROKERS TOPIC COUNT. Does what Consume.java does."""

import sys
from itertools import islice

from kafka import KafkaConsumer

brokers, topic, count = sys.argv[1:]
consumer = KafkaConsumer(
    topic,
    bootstrap_servers=brokers,
    group_id=topic + "-kafka-python",
    auto_offset_reset="earliest",
    isolation_level="read_committed",
)
for record in islice(consumer, int(count)):
    print(record.value.decode())
consumer.close()
