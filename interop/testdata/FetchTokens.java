import java.io.FileReader;
import java.util.List;
import java.util.Map;
import java.util.Properties;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.config.AbstractConfig;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.common.security.oauthbearer.JwtRetriever;

/** Fetches a token as Java's client would for each .properties file that is named. */
public class FetchTokens {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            Properties settings = new Properties();
            try (var reader = new FileReader(file)) {
                settings.load(reader);
            }
            String values = String.join(",", settings.stringPropertyNames().stream().map(settings::getProperty).toList());
            System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.urls", values);
            System.setProperty("org.apache.kafka.sasl.oauthbearer.allowed.files", values);
            var config = new AbstractConfig(new ConfigDef().withClientSaslSupport(), settings);
            var jaas = new AppConfigurationEntry("unused", AppConfigurationEntry.LoginModuleControlFlag.REQUIRED, Map.of());
            try (var retriever = (JwtRetriever) config.getClass("sasl.oauthbearer.jwt.retriever.class").getConstructor().newInstance()) {
                retriever.configure(config.values(), "OAUTHBEARER", List.of(jaas));
                retriever.retrieve();
            }
        }
    }
}
