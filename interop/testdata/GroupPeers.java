import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Runs any number of group members in one JVM, as standard input commands:
 *
 * <pre>
 * start NAME TOPIC SETTING=VALUE...
 * stop NAME
 * </pre>
 *
 * A member prints "NAME read VALUE" for each record once it has committed it, and
 * "NAME stopped" when it has left. Any failure ends the JVM.
 */
public class GroupPeers {
    public static void main(String[] args) throws Exception {
        Thread.setDefaultUncaughtExceptionHandler((thread, e) -> {
            e.printStackTrace();
            Runtime.getRuntime().halt(1);
        });
        Map<String, Peer> peers = new HashMap<>();
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = line.split(" ");
            if (words[0].equals("start")) {
                Peer peer = new Peer(words);
                peers.put(words[1], peer);
                peer.start();
            } else {
                peers.remove(words[1]).stopping = true;
            }
        }
        System.exit(0);
    }

    static class Peer extends Thread {
        final String topic;
        final Properties settings = new Properties();
        volatile boolean stopping;

        Peer(String[] words) {
            super(words[1]);
            topic = words[2];
            settings.put("client.id", words[1]);
            settings.put("enable.auto.commit", "false");
            settings.put("auto.offset.reset", "earliest");
            settings.put("fetch.max.wait.ms", "50");
            for (int i = 3; i < words.length; i++) {
                String[] setting = words[i].split("=", 2);
                settings.put(setting[0], setting[1]);
            }
        }

        @Override
        public void run() {
            try (KafkaConsumer<String, String> consumer =
                    new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
                consumer.subscribe(List.of(topic));
                while (!stopping) {
                    ConsumerRecords<String, String> records = consumer.poll(Duration.ofMillis(50));
                    if (!records.isEmpty()) {
                        consumer.commitSync();
                    }
                    for (ConsumerRecord<String, String> record : records) {
                        System.out.println(getName() + " read " + record.value());
                    }
                }
            }
            System.out.println(getName() + " stopped");
        }
    }
}
