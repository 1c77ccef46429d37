import java.io.BufferedReader;
import java.io.InputStreamReader;
import org.apache.avro.AvroRuntimeException;
import org.apache.avro.Schema;
import org.apache.avro.SchemaCompatibility;

/** Takes a reader's schema and a writer's on alternate lines, and prints Apache Avro's verdict on each pair. */
public class AvroVerdicts {
  public static void main(String[] args) throws Exception {
    var in = new BufferedReader(new InputStreamReader(System.in, "UTF-8"));
    for (String line = in.readLine(); line != null; line = in.readLine()) {
      Schema reader = new Schema.Parser().parse(line);
      Schema writer = new Schema.Parser().parse(in.readLine());
      try {
        var found = SchemaCompatibility.checkReaderWriterCompatibility(reader, writer).getResult().getIncompatibilities();
        System.out.println(found.isEmpty() ? "COMPATIBLE" : found.get(0).getType());
      } catch (AvroRuntimeException e) {
        // A field matches several of the writer's. Confluent's registry takes that for a refusal.
        System.out.println("AMBIGUOUS");
      }
    }
  }
}
