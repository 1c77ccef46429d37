import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.OutputStream;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.util.Arrays;
import org.apache.kafka.common.utils.internals.Exit;

/** Runs one of Kafka's tools for each line of input, in one JVM, and prints its exit status after its output. */
public class Tools {
    static class Exited extends Error {}

    static Integer status;

    static void printTo(PrintStream stream) {
        System.setOut(stream);
        System.setErr(stream);
    }

    public static void main(String[] args) throws Exception {
        PrintStream out = System.out;
        Exit.setExitProcedure((code, message) -> {
            if (status == null) status = code;
            printTo(new PrintStream(OutputStream.nullOutputStream())); // some tools catch it and print it
            throw new Exited();
        });
        BufferedReader lines = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = lines.readLine()) != null; ) {
            String[] words = line.split(" ");
            status = null;
            printTo(out);
            try {
                Class.forName("org.apache.kafka.tools." + words[0]).getMethod("main", String[].class)
                    .invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
            } catch (InvocationTargetException e) {
                if (!(e.getCause() instanceof Exited)) {
                    e.getCause().printStackTrace();
                    status = 1;
                }
            }
            out.println("\n<<<exit " + (status == null ? 0 : status) + ">>>");
        }
        out.flush();
        Runtime.getRuntime().halt(0);
    }
}
