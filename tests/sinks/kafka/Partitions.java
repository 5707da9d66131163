import java.util.HexFormat;
import java.util.Scanner;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;

/** For each line of hex, the partition in which Kafka's Java producer puts that key. */
class Partitions {
    public static void main(String[] arguments) {
        var lines = new Scanner(System.in);
        while (lines.hasNextLine()) {
            byte[] key = HexFormat.of().parseHex(lines.nextLine());
            System.out.println(BuiltInPartitioner.partitionForKey(key, Integer.parseInt(arguments[0])));
        }
    }
}
