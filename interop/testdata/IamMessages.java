import java.nio.charset.StandardCharsets;
import java.util.Base64;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Callable;
import javax.security.auth.callback.Callback;
import javax.security.auth.login.AppConfigurationEntry;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule;
import org.apache.kafka.common.security.oauthbearer.OAuthBearerTokenCallback;
import software.amazon.msk.auth.iam.IAMClientCallbackHandler;
import software.amazon.msk.auth.iam.IAMLoginModule;
import software.amazon.msk.auth.iam.IAMOAuthBearerLoginCallbackHandler;
import software.amazon.msk.auth.iam.internals.AWS4SignedPayloadGenerator;
import software.amazon.msk.auth.iam.internals.IAMSaslClient;

/**
 * Takes a key id and a secret, and then a host, its region and a session token for each case. It prints
 * two lines for each: the message of AWS_MSK_IAM, and the URL in the token of OAUTHBEARER. It connects to nothing.
 */
public class IamMessages {
    public static void main(String[] args) throws Exception {
        System.setProperty("aws.accessKeyId", args[0]);
        System.setProperty("aws.secretAccessKey", args[1]);
        for (int i = 2; i < args.length; i += 3) {
            String host = args[i];
            System.setProperty("aws.region", args[i + 1]);
            System.clearProperty("aws.sessionToken");
            if (!args[i + 2].isEmpty()) {
                System.setProperty("aws.sessionToken", args[i + 2]);
            }
            System.out.println(withinOneSecond(() -> message(host)));
            System.out.println(withinOneSecond(IamMessages::url));
        }
    }

    // The library reads the clock twice, and signs for 899 seconds if the second changes in between.
    static String withinOneSecond(Callable<String> sign) throws Exception {
        while (true) {
            long began = System.currentTimeMillis() / 1000;
            String signed = sign.call();
            if (began == System.currentTimeMillis() / 1000) {
                return signed;
            }
        }
    }

    static List<AppConfigurationEntry> jaas(Class<?> module) {
        return List.of(new AppConfigurationEntry(module.getName(), AppConfigurationEntry.LoginModuleControlFlag.REQUIRED, Map.of()));
    }

    static String message(String host) throws Exception {
        var handler = new IAMClientCallbackHandler();
        handler.configure(Map.of(), "AWS_MSK_IAM", jaas(IAMLoginModule.class));
        var client = new IAMSaslClient("AWS_MSK_IAM", handler, host, new AWS4SignedPayloadGenerator());
        return new String(client.evaluateChallenge(new byte[0]), StandardCharsets.UTF_8);
    }

    static String url() throws Exception {
        var handler = new IAMOAuthBearerLoginCallbackHandler();
        handler.configure(Map.of(), "OAUTHBEARER", jaas(OAuthBearerLoginModule.class));
        var callback = new OAuthBearerTokenCallback();
        handler.handle(new Callback[] {callback});
        return new String(Base64.getUrlDecoder().decode(callback.token().value()), StandardCharsets.UTF_8);
    }
}
