import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.AbortTransactionSpec;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ListTransactionsOptions;
import org.apache.kafka.clients.admin.ProducerState;
import org.apache.kafka.clients.admin.TransactionDescription;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Commits, aborts and is fenced, and prints what comes of it.
 * Arguments: pairs of brokers and a topic of three partitions, whose name also serves as the group and the transactional id.
 */
public class Transactions {
    final String brokers, name;

    Transactions(String brokers, String name) {
        this.brokers = brokers;
        this.name = name;
    }

    public static void main(String[] args) throws Exception {
        for (int i = 0; i < args.length; i += 2) {
            new Transactions(args[i], args[i + 1]).run();
        }
    }

    void run() throws Exception {
        try (var admin = Admin.create(Map.of("bootstrap.servers", brokers));
             var consumer = new KafkaConsumer<>(
                 Map.of("bootstrap.servers", brokers, "group.id", name, "enable.auto.commit", false, "isolation.level", "read_committed", "fetch.max.wait.ms", 50),
                 new StringDeserializer(), new StringDeserializer());
             var first = producer();
             var second = producer();
             var third = producer()) {
            first.initTransactions();
            write(first, consumer, "committed", 1);
            first.commitTransaction();
            write(first, consumer, "aborted", 2);
            first.abortTransaction();
            System.out.println("offset: " + committedOffset(consumer));

            write(first, consumer, "fenced", 3);
            describe(admin);
            second.initTransactions();
            System.out.println("fenced commit: " + outcome(first::commitTransaction));

            write(second, consumer, "fenced too", 4);
            third.initTransactions();
            System.out.println("fenced write: " + outcome(() -> second.send(new ProducerRecord<>(name, 0, null, "late")).get()));
            System.out.println("offset: " + committedOffset(consumer));

            third.beginTransaction();
            third.send(new ProducerRecord<>(name, 0, null, "aborted by an operator")).get();
            ProducerState open = openProducer(admin);
            admin.abortTransaction(new AbortTransactionSpec(partition(0), open.producerId(), (short) open.producerEpoch(), open.coordinatorEpoch().orElse(0))).all().get();
            third.abortTransaction();

            write(third, consumer, "last", 5);
            third.commitTransaction();
            System.out.println("offset: " + committedOffset(consumer));
            for (int i = 0; i < 3; i++) {
                System.out.println("partition " + i + ": " + readToLast(consumer, partition(i)));
            }
        }
    }

    TopicPartition partition(int index) {
        return new TopicPartition(name, index);
    }

    KafkaProducer<String, String> producer() {
        return new KafkaProducer<>(Map.of("bootstrap.servers", brokers, "transactional.id", name, "transaction.timeout.ms", 180_000),
            new StringSerializer(), new StringSerializer());
    }

    void write(KafkaProducer<String, String> producer, KafkaConsumer<String, String> consumer, String value, long offset) {
        producer.beginTransaction();
        for (int i = 0; i < 3; i++) {
            producer.send(new ProducerRecord<>(name, i, null, value));
        }
        producer.flush();
        producer.sendOffsetsToTransaction(Map.of(partition(0), new OffsetAndMetadata(offset)), consumer.groupMetadata());
    }

    long committedOffset(KafkaConsumer<String, String> consumer) {
        return consumer.committed(java.util.Set.of(partition(0))).get(partition(0)).offset();
    }

    ProducerState openProducer(Admin admin) throws Exception {
        return admin.describeProducers(List.of(partition(0))).partitionResult(partition(0)).get().activeProducers().get(0);
    }

    void describe(Admin admin) throws Exception {
        TransactionDescription described = admin.describeTransactions(List.of(name)).description(name).get();
        System.out.println("described: " + described.state() + " in " + described.topicPartitions().size() + " partitions, timeout " + described.transactionTimeoutMs());
        var options = new ListTransactionsOptions().filterProducerIds(List.of(described.producerId())).filterOnTransactionalIdPattern(name.substring(0, 5) + ".*");
        admin.listTransactions(options).all().get().forEach(listed -> System.out.println("listed: " + listed.state() + " " + listed.transactionalId().equals(name)));
        ProducerState open = openProducer(admin);
        System.out.println("open from offset " + open.currentTransactionStartOffset().getAsLong() + " " + (open.producerId() == described.producerId() && open.producerEpoch() == described.producerEpoch()));
    }

    interface Action {
        void run() throws Exception;
    }

    static String outcome(Action action) throws Exception {
        try {
            action.run();
            return "succeeded";
        } catch (ExecutionException e) {
            return e.getCause().getClass().getSimpleName();
        } catch (KafkaException e) {
            return e.getClass().getSimpleName();
        }
    }

    static List<String> readToLast(KafkaConsumer<String, String> consumer, TopicPartition partition) {
        consumer.assign(List.of(partition));
        consumer.seek(partition, 0);
        List<String> values = new ArrayList<>();
        while (!values.contains("last")) {
            consumer.poll(Duration.ofSeconds(1)).forEach(record -> values.add(record.value()));
        }
        return values;
    }
}
