import java.io.FileOutputStream;
import java.io.File;
import java.security.KeyStore;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import javax.crypto.spec.SecretKeySpec;
import org.apache.kafka.clients.admin.AdminClientConfig;
import org.apache.kafka.common.security.ssl.DefaultSslEngineFactory;

/**
 * Writes further kinds of store into the directory DIR, from the client.p12 and server.p12 in it.
 * Then it reads lines of SETTING=VALUE, separated by spaces, and prints for each whether Kafka's client opens those stores.
 */
public class KeyStores {
    static final char[] STORE = "store-secret".toCharArray();
    static final char[] KEY = "key-secret".toCharArray();
    static final char[] ACCENTED = "s\u00e9cret".toCharArray();
    static String dir;

    public static void main(String[] args) throws Exception {
        dir = args[0] + "/";
        KeyStore client = KeyStore.getInstance(new File(dir + "client.p12"), STORE);
        KeyStore server = KeyStore.getInstance(new File(dir + "server.p12"), STORE);
        save(copy(client, "JCEKS", KEY), "client.jceks", STORE);
        save(copy(client, "JKS", ACCENTED), "accented.jks", ACCENTED);
        save(copy(client, "PKCS12", KEY), "key-password.p12", STORE);
        for (String type : List.of("JKS", "PKCS12")) {
            KeyStore both = copy(client, type, STORE);
            both.setKeyEntry("another", server.getKey("server", STORE), STORE, server.getCertificateChain("server"));
            save(both, "two-keys." + type, STORE);
        }
        KeyStore secret = copy(client, "PKCS12", STORE);
        secret.setKeyEntry("aes", new SecretKeySpec(new byte[16], "AES"), STORE, null);
        save(secret, "secret-key.p12", STORE);
        System.setProperty("keystore.pkcs12.certProtectionAlgorithm", "NONE");
        save(copy(client, "PKCS12", STORE), "plain-certificates.p12", STORE);
        System.clearProperty("keystore.pkcs12.certProtectionAlgorithm");
        System.setProperty("keystore.pkcs12.legacy", "");
        save(copy(client, "PKCS12", STORE), "legacy.p12", STORE);

        for (String line : new String(System.in.readAllBytes(), "UTF-8").split("\n")) {
            Map<String, Object> settings = new HashMap<>(Map.of("bootstrap.servers", "127.0.0.1:1"));
            for (String word : line.split(" ")) {
                settings.put(word.split("=", 2)[0], word.split("=", 2)[1]);
            }
            try (DefaultSslEngineFactory factory = new DefaultSslEngineFactory()) {
                factory.configure(new AdminClientConfig(settings).values());
                System.out.println("opens");
            } catch (RuntimeException e) {
                System.out.println("fails: " + e + ": " + e.getCause());
            }
        }
    }

    static KeyStore copy(KeyStore client, String type, char[] keyPassword) throws Exception {
        KeyStore store = KeyStore.getInstance(type);
        store.load(null, null);
        store.setKeyEntry("client", client.getKey("client", STORE), keyPassword, client.getCertificateChain("client"));
        store.setCertificateEntry("ca", client.getCertificate("ca"));
        return store;
    }

    static void save(KeyStore store, String name, char[] password) throws Exception {
        try (FileOutputStream out = new FileOutputStream(dir + name)) {
            store.store(out, password);
        }
    }
}
