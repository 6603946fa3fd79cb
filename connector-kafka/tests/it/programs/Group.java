import java.io.IOException;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.ConsumerGroupDescription;
import org.apache.kafka.clients.admin.MemberDescription;
import org.apache.kafka.clients.admin.OffsetSpec;
import org.apache.kafka.clients.admin.RemoveMembersFromConsumerGroupOptions;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.CooperativeStickyAssignor;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Java's side of a consumer group.
 *
 * <p>{@code describe ADDRESS GROUP} prints what kafka-consumer-groups.sh shows, from the same calls.
 * {@code expel ADDRESS GROUP} removes every member once it gets a line of input.
 * {@code consume ADDRESS GROUP TOPIC} is a member that prints values until it gets a line of input.
 */
public class Group {
    public static void main(String[] args) throws ExecutionException, InterruptedException, IOException {
        if (args[0].equals("describe")) {
            describe(args[1], args[2]);
        } else if (args[0].equals("expel")) {
            expel(args[1], args[2]);
        } else {
            consume(args[1], args[2], args[3]);
        }
    }

    private static void describe(String address, String name) throws ExecutionException, InterruptedException {
        try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", address))) {
            ConsumerGroupDescription group = admin.describeConsumerGroups(List.of(name)).all().get().get(name);
            System.out.println("group " + group.type() + " " + group.partitionAssignor());
            Map<TopicPartition, OffsetAndMetadata> offsets =
                admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get();
            for (MemberDescription member : group.members()) {
                for (TopicPartition partition : member.assignment().topicPartitions()) {
                    long end = admin.listOffsets(Map.of(partition, OffsetSpec.latest()))
                        .partitionResult(partition).get().offset();
                    long lag = end - offsets.get(partition).offset();
                    System.out.println(partition + " " + lag + " " + member.consumerId());
                }
            }
        }
    }

    private static void expel(String address, String name) throws ExecutionException, InterruptedException, IOException {
        try (Admin admin = Admin.create(Map.<String, Object>of("bootstrap.servers", address))) {
            admin.describeConsumerGroups(List.of(name)).all().get();
            System.out.println("ready");
            System.in.read();
            admin.removeMembersFromConsumerGroup(name, new RemoveMembersFromConsumerGroupOptions()).all().get();
        }
    }

    private static void consume(String address, String group, String topic) throws IOException {
        Map<String, Object> settings = Map.of(
            "bootstrap.servers", address,
            "group.id", group,
            "auto.offset.reset", "earliest",
            "enable.auto.commit", "false",
            "partition.assignment.strategy", CooperativeStickyAssignor.class.getName());
        StringDeserializer text = new StringDeserializer();
        try (KafkaConsumer<String, String> consumer = new KafkaConsumer<>(settings, text, text)) {
            Map<TopicPartition, OffsetAndMetadata> uncommitted = new HashMap<>();
            consumer.subscribe(List.of(topic), new ConsumerRebalanceListener() {
                @Override
                public void onPartitionsAssigned(Collection<TopicPartition> partitions) {}

                @Override
                public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
                    consumer.commitSync(uncommitted);
                    uncommitted.clear();
                }
            });
            while (System.in.available() == 0) {
                for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofMillis(200))) {
                    System.out.println(record.value());
                    OffsetAndMetadata next = new OffsetAndMetadata(record.offset() + 1, record.leaderEpoch(), "Java's own");
                    uncommitted.put(new TopicPartition(topic, record.partition()), next);
                }
                try {
                    consumer.commitSync(uncommitted);
                    uncommitted.clear();
                } catch (RebalanceInProgressException rebalancing) {
                    // The offsets are kept for the next round.
                }
            }
        }
    }
}
