import java.io.FileReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * For each pair of a name and a .properties file: writes a record to the topic of that name in a transaction, reads it
 * in a group and commits. Prints the name, and "ok" or the class of the exception.
 */
public class SecuredClients {
    public static void main(String[] args) throws Exception {
        for (int i = 0; i < args.length; i += 2) {
            String name = args[i];
            Properties settings = new Properties();
            try (FileReader file = new FileReader(args[i + 1])) {
                settings.load(file);
            }
            try {
                produce(name, (Properties) settings.clone());
                consume(name, settings);
                System.out.println(name + " ok");
            } catch (KafkaException e) {
                Throwable cause = e;
                while (cause.getCause() instanceof KafkaException) cause = cause.getCause();
                System.out.println(name + " " + cause.getClass().getSimpleName());
            }
        }
    }

    static void produce(String name, Properties settings) {
        settings.put("transactional.id", name);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.initTransactions();
            do {
                producer.beginTransaction();
                producer.send(new ProducerRecord<>(name, "v"));
                // Java's sender looks for unsent batches before it locks its queue of requests, so
                // a commit straight after a send can overtake it, and find no transaction open.
                producer.flush();
                producer.commitTransaction();
            } while (name.endsWith("renewing") && renewals(producer) < 1);
        }
    }

    static double renewals(KafkaProducer<String, String> producer) {
        return producer.metrics().values().stream().filter(m -> m.metricName().name().equals("successful-reauthentication-total"))
            .mapToDouble(m -> (double) m.metricValue()).sum();
    }

    static void consume(String name, Properties settings) {
        settings.put("group.id", name);
        settings.put("auto.offset.reset", "earliest");
        settings.put("isolation.level", "read_committed");
        settings.put("fetch.max.wait.ms", "50");
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(name));
            while (consumer.poll(Duration.ofMillis(50)).isEmpty()) {}
            consumer.commitSync();
        }
    }
}
