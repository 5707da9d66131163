import java.io.FileReader;
import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** Consumers of one group. Each line of input is an order, and gets one line in answer. */
public class Reader {
    static final List<KafkaConsumer<String, String>> members = new ArrayList<>();
    static final SortedMap<String, Integer> seen = new TreeMap<>();

    public static void main(String[] arguments) throws Exception {
        Properties settings = new Properties();
        settings.load(new FileReader(arguments[0]));
        List<String> topics = List.of(arguments).subList(1, arguments.length);
        Scanner orders = new Scanner(System.in);
        while (orders.hasNext()) {
            Object answer = switch (orders.next()) {
                case "join" -> {
                    var member = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer());
                    member.subscribe(topics);
                    members.add(member);
                    yield settle(topics.size());
                }
                case "leave" -> {
                    members.remove(0).close();
                    yield settle(topics.size());
                }
                case "read" -> read(topics.size());
                case "seek" -> {
                    var lane = new TopicPartition(topics.get(0), 0);
                    yield members.get(0).offsetsForTimes(Map.of(lane, orders.nextLong())).get(lane).offset();
                }
                default -> {
                    try (Admin admin = Admin.create(settings)) {
                        String group = settings.getProperty("group.id");
                        var described = admin.describeConsumerGroups(List.of(group)).all().get().get(group);
                        var offsets = admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get();
                        yield List.of(
                            admin.describeTopics(admin.listTopics().names().get()).allTopicNames().get().size(),
                            described.members().size(),
                            offsets.values().stream().mapToLong(OffsetAndMetadata::offset).sum());
                    }
                }
            };
            System.out.println(answer);
        }
    }

    static void poll() {
        for (var member : members) {
            member.poll(Duration.ofMillis(20)).forEach(record -> seen.merge(record.key(), 1, Integer::sum));
        }
    }

    /** Until each has its share. */
    static List<Integer> settle(int partitions) {
        while (members.stream().anyMatch(member -> member.assignment().size() != partitions / members.size())) {
            poll();
        }
        return members.stream().map(member -> member.assignment().size()).toList();
    }

    /** Until each is at the end of its partitions and has committed that. Gives how often each key came. */
    static Object read(int partitions) {
        while (true) {
            poll();
            try {
                settle(partitions);
                if (members.stream().allMatch(Reader::isAtEnd)) {
                    members.forEach(KafkaConsumer::commitSync);
                    return seen.values();
                }
            } catch (CommitFailedException | org.apache.kafka.common.errors.RebalanceInProgressException again) {
                continue; // the gateway has restarted, and the group forms anew
            }
        }
    }

    static boolean isAtEnd(KafkaConsumer<String, String> member) {
        var ends = member.endOffsets(member.assignment());
        return ends.keySet().stream().allMatch(lane -> member.position(lane) == ends.get(lane));
    }
}
