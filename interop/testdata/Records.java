import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.ByteArraySerializer;

/**
 * Sends and reads exact records with Java's clients, which the console tools cannot.
 *
 * <pre>
 * Records produce BROKERS TOPIC        sends standard input, and prints each record's partition
 * Records consume BROKERS TOPIC COUNT  prints the first records of partition 0
 * </pre>
 *
 * A record is a line: MILLIS KEY VALUE [NAME=VALUE]..., where bytes are "null" or "x" and hex.
 */
public class Records {
    public static void main(String[] args) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", args[1]);
        if (args[0].equals("produce")) {
            produce(config, args[2]);
        } else {
            consume(config, args[2], Integer.parseInt(args[3]));
        }
    }

    static void produce(Map<String, Object> config, String topic) throws Exception {
        List<Future<RecordMetadata>> sent = new ArrayList<>();
        try (var producer = new KafkaProducer<>(config, new ByteArraySerializer(), new ByteArraySerializer())) {
            for (String line : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
                String[] fields = line.split(" ");
                var record = new ProducerRecord<>(topic, null, Long.valueOf(fields[0]), parse(fields[1]), parse(fields[2]));
                for (int i = 3; i < fields.length; i++) {
                    String[] header = fields[i].split("=");
                    record.headers().add(header[0], parse(header[1]));
                }
                sent.add(producer.send(record));
            }
        }
        for (var result : sent) {
            System.out.println(result.get().partition());
        }
    }

    static void consume(Map<String, Object> config, String topic, int count) {
        try (var consumer = new KafkaConsumer<>(config, new ByteArrayDeserializer(), new ByteArrayDeserializer())) {
            var partition = new TopicPartition(topic, 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, 0);
            while (count > 0) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    var line = new StringBuilder(record.timestamp() + " " + format(record.key()) + " " + format(record.value()));
                    record.headers().forEach(header -> line.append(" " + header.key() + "=" + format(header.value())));
                    System.out.println(line);
                    count--;
                }
            }
        }
    }

    static byte[] parse(String text) {
        return text.equals("null") ? null : HexFormat.of().parseHex(text.substring(1));
    }

    static String format(byte[] bytes) {
        return bytes == null ? "null" : "x" + HexFormat.of().formatHex(bytes);
    }
}
