import com.zendesk.maxwell.MaxwellContext;
import com.zendesk.maxwell.producer.AbstractProducer;
import com.zendesk.maxwell.producer.ProducerFactory;
import com.zendesk.maxwell.producer.partitioners.MaxwellKafkaPartitioner;
import com.zendesk.maxwell.row.RowMap;
import java.io.PrintStream;

/** Writes a line for each message: its key, its value, and its partition by each rule, between tabs. */
public class MaxwellRecorder implements ProducerFactory {
    private static final String[] RULES = {"database", "table", "primary_key", "transaction_id"};
    private static final int PARTITIONS = 1000003;

    public AbstractProducer createProducer(MaxwellContext given) {
        PrintStream out;
        try {
            out = new PrintStream("messages", "UTF-8");
        } catch (java.io.IOException error) {
            throw new IllegalStateException(error);
        }
        return new AbstractProducer(given) {
            public void push(RowMap row) throws Exception {
                String value = row.toJSON(outputConfig);
                if (value != null && row.shouldOutput(outputConfig)) {
                    StringBuilder line = new StringBuilder(row.pkToJson(RowMap.KeyFormat.HASH) + "\t" + value);
                    for (String rule : RULES) {
                        MaxwellKafkaPartitioner partitioner = new MaxwellKafkaPartitioner("default", rule, null, null);
                        line.append("\t").append(partitioner.kafkaPartition(row, PARTITIONS));
                    }
                    out.println(line);
                    out.flush();
                }
                context.setPosition(row);
            }
        };
    }
}
