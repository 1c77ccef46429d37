import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.AcknowledgeType;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaShareConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Is a member of a share group until a line comes on standard input. Its arguments are a topic and SETTING=VALUE.
 *
 * <p>It prints "did VALUE DELIVERY" for each job that it accepts. It releases a job that begins with "retry" on its
 * first delivery, and renews the lock on one that is "slow" for a lock's duration and a half.
 */
public class ShareWorker {
    public static void main(String[] args) throws Exception {
        Properties settings = new Properties();
        settings.put("share.acknowledgement.mode", "explicit");
        settings.put("fetch.max.wait.ms", "100");
        for (int i = 1; i < args.length; i++) {
            String[] setting = args[i].split("=", 2);
            settings.put(setting[0], setting[1]);
        }
        Map<Long, Long> started = new HashMap<>();
        try (KafkaShareConsumer<String, String> consumer =
                new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(args[0]));
            while (System.in.available() == 0) {
                for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(100))) {
                    int delivery = record.deliveryCount().get();
                    long age = System.currentTimeMillis() - started.computeIfAbsent(record.offset(), offset -> System.currentTimeMillis());
                    if (record.value().startsWith("retry") && delivery == 1) {
                        consumer.acknowledge(record, AcknowledgeType.RELEASE);
                    } else if (record.value().equals("slow") && age < consumer.acquisitionLockTimeoutMs().get() * 1.5) {
                        consumer.acknowledge(record, AcknowledgeType.RENEW);
                        Thread.sleep(100);
                    } else {
                        consumer.acknowledge(record, AcknowledgeType.ACCEPT);
                        System.out.println("did " + record.value() + " " + delivery);
                    }
                }
            }
        }
    }
}
