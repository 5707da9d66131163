import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.BufferedReader;
import java.io.FileReader;
import java.io.InputStreamReader;
import java.lang.management.ManagementFactory;
import java.lang.management.ThreadMXBean;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.List;
import java.util.Properties;
import java.util.concurrent.CountDownLatch;
import java.util.zip.CRC32;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Arguments: a properties file and a table's name. For each number on standard input, runs an engine from
 * the stored offset until that many changes of the table have become JSON, which is tallied and dropped.
 * For 0, runs it until the first change of any table. If a broker and a topic follow the number, the JSON goes
 * there instead, and is only counted.
 */
public class DebeziumDriver implements DebeziumEngine.ChangeConsumer<ChangeEvent<String, String>> {
    private static final ThreadMXBean THREADS = ManagementFactory.getThreadMXBean();

    private final String topicEnd;
    private final long wanted;
    private final KafkaProducer<String, String> producer;
    private final String topic;
    private final CountDownLatch done = new CountDownLatch(1);
    private final CRC32 crc = new CRC32();
    private byte[] line = new byte[0];
    private long inserts, updates, deletes, checksum, startedMicros, checkingNanos;

    DebeziumDriver(String table, String[] order) {
        this.topicEnd = "." + table;
        this.wanted = Long.parseLong(order[0]);
        this.producer = order.length > 1 ? producer(order[1]) : null;
        this.topic = order.length > 1 ? order[2] : null;
    }

    private static KafkaProducer<String, String> producer(String broker) {
        Properties properties = new Properties();
        properties.put("bootstrap.servers", broker);
        properties.put("compression.type", "lz4");
        properties.put("batch.size", 1 << 19);
        properties.put("linger.ms", 50);
        properties.put("buffer.memory", 128L << 20);
        return new KafkaProducer<>(properties, new StringSerializer(), new StringSerializer());
    }

    public static void main(String[] arguments) throws Exception {
        BufferedReader orders = new BufferedReader(new InputStreamReader(System.in));
        for (String order; (order = orders.readLine()) != null; ) {
            Properties properties = new Properties();
            properties.load(new FileReader(arguments[0]));
            new DebeziumDriver(arguments[1], order.split(" ")).run(properties);
        }
        System.exit(0);
    }

    private void run(Properties properties) throws Exception {
        var engine = DebeziumEngine.create(Json.class).using(properties).notifying(this)
            .using((success, message, error) -> {
                if (done.getCount() > 0) {
                    System.err.println(message);
                    if (error != null) error.printStackTrace();
                    Runtime.getRuntime().halt(1);
                }
            })
            .build();
        Thread thread = new Thread(engine);
        thread.start();
        done.await();
        engine.close();
        thread.join();
        if (producer != null) producer.close();
        System.out.println("stopped " + inserts + " " + updates + " " + deletes + " " + checksum);
    }

    @Override
    public void handleBatch(
        List<ChangeEvent<String, String>> events,
        DebeziumEngine.RecordCommitter<ChangeEvent<String, String>> committer
    ) throws InterruptedException {
        if (events.isEmpty()) return;
        long before = THREADS.getCurrentThreadCpuTime();
        boolean anyChange = false;
        for (var event : events) {
            String json = event.value();
            int op = json == null ? -1 : json.lastIndexOf("\"op\":\"");
            anyChange |= op >= 0;
            if (op < 0 || !event.destination().endsWith(topicEnd)) continue;
            tally(json, op);
            if (producer != null) producer.send(new ProducerRecord<>(topic, event.key(), json));
        }
        boolean last = anyChange && inserts + updates + deletes >= wanted;
        if (producer == null) checkingNanos += THREADS.getCurrentThreadCpuTime() - before;
        else if (last) producer.flush();
        long now = ChronoUnit.MICROS.between(Instant.EPOCH, Instant.now());
        committer.markProcessed(events.get(events.size() - 1));
        committer.markBatchFinished();
        if (last && done.getCount() > 0) {
            System.out.println("done " + (now - startedMicros) / 1e6 + " " + checkingNanos / 1e9);
            done.countDown();
        }
    }

    private void tally(String json, int op) {
        if (startedMicros == 0) {
            // The envelope's own time, which follows `op`, is when the connector decoded the change.
            int at = json.indexOf("\"ts_us\":", op) + 8;
            startedMicros = Long.parseLong(json, at, json.indexOf(',', at), 10);
            System.out.println("started");
        }
        char kind = json.charAt(op + 6);
        if (kind == 'c') inserts++;
        if (kind == 'u') updates++;
        if (kind == 'd') deletes++;
        if (producer != null) return;
        if (kind != 'c') checksum -= image(json, "\"before\":{");
        if (kind != 'd') checksum += image(json, "\"after\":{");
    }

    /** The checksum of tally.py, for a flat object whose values are ASCII with no quote, comma or brace. */
    private long image(String json, String opening) {
        int at = json.indexOf(opening);
        if (at < 0) return 0;
        if (line.length < json.length()) line = new byte[2 * json.length()];
        int length = 0;
        boolean inValue = false;
        char c;
        for (at += opening.length(); (c = json.charAt(at)) != '}'; at++) {
            if (!inValue) {
                inValue = c == ':';
            } else if (c == ',') {
                inValue = false;
                line[length++] = '|';
            } else if (c != '"') {
                line[length++] = (byte) c;
            }
        }
        crc.reset();
        crc.update(line, 0, length);
        return crc.getValue();
    }
}
