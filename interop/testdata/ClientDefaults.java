import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.clients.consumer.ConsumerConfig;
import org.apache.kafka.clients.producer.ProducerConfig;
import org.apache.kafka.common.config.ConfigDef;

/** Prints "CLIENT NAME=DEFAULT" for every setting of Java's clients. Where there is no default, it prints none. */
public class ClientDefaults {
    public static void main(String[] args) {
        Map<String, ConfigDef> clients = new TreeMap<>(Map.of(
                "producer", ProducerConfig.configDef(), "consumer", ConsumerConfig.configDef(), "admin", AdminClientConfig.configDef()));
        clients.forEach((client, definition) -> new TreeMap<>(definition.configKeys()).forEach((name, key) ->
                System.out.println(client + " " + name + "=" + (key.hasDefault() ? text(key.defaultValue) : ""))));
    }

    static String text(Object value) {
        if (value instanceof List<?> items) {
            return String.join(",", items.stream().map(ClientDefaults::text).toList());
        }
        return value instanceof Class<?> type ? type.getName() : value == null ? "" : value.toString();
    }
}
