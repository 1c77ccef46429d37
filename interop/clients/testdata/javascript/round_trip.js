// Produces a job's values, then prints its count of records as a group reads them, and commits.
// The job is JSON on standard input.
const fs = require("node:fs");
const { Kafka, logLevel } = require("kafkajs");

async function main() {
  const job = JSON.parse(fs.readFileSync(0, "utf8"));
  // The client logs to standard output, which has to hold only the values.
  const settings = { brokers: job.brokers, logLevel: logLevel.ERROR, logCreator: () => (entry) => console.error(entry.log) };
  if (job.user) {
    settings.ssl = { ca: [fs.readFileSync(job.caFile, "utf8")] };
    settings.sasl = { mechanism: job.mechanism.toLowerCase(), username: job.user, password: job.password };
  }
  const kafka = new Kafka(settings);

  if (job.values) {
    const producer = kafka.producer();
    await producer.connect();
    await producer.send({ topic: job.topic, messages: job.values.map((value) => ({ key: value, value })) });
    await producer.disconnect();
  }

  const consumer = kafka.consumer({ groupId: job.group });
  await consumer.connect();
  await consumer.subscribe({ topics: [job.topic], fromBeginning: true });
  let read = 0;
  await new Promise((done, fail) => {
    consumer.on(consumer.events.CRASH, (event) => event.payload.restart || fail(event.payload.error));
    const eachMessage = async ({ message }) => {
      console.log(message.value.toString());
      read++;
      if (read === job.count) done();
    };
    consumer.run({ eachMessage }).catch(fail);
  });
  await consumer.disconnect(); // It commits what has been handled.
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
