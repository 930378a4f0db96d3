// Usage: consume.mjs BROKERS TOPIC COUNT. Does what Consume.java does.
import { Kafka, logLevel } from "kafkajs";

const [brokers, topic, count] = process.argv.slice(2);
const kafka = new Kafka({ brokers: [brokers], logLevel: logLevel.NOTHING });
const consumer = kafka.consumer({ groupId: `${topic}-kafkajs`, maxWaitTimeInMs: 100 });
await consumer.connect();
await consumer.subscribe({ topic, fromBeginning: true });
await new Promise((resolve, reject) => {
  let left = Number(count);
  consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
  consumer.run({
    eachMessage: async ({ message }) => {
      console.log(message.value.toString());
      if (--left === 0) resolve();
    },
  });
});
await consumer.disconnect();
