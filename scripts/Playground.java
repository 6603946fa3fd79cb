import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/** Gives new servers the tutorial's topics, records and schema: SAMPLES KAFKA [REGISTRY]. */
public class Playground {
    private static final List<String> TOPICS = List.of("events", "copied", "orders", "inbox", "outbox");
    /** The file that fills each partition of the topic "events". */
    private static final List<String> FILES = List.of("clicks.jsonl", "orders.jsonl", "shipments.jsonl");
    private static final String ORDER_SCHEMA = """
        {"type": "record", "name": "Order", "fields": [
          {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
          {"name": "event", "type": "string"},
          {"name": "user", "type": "string"},
          {"name": "order", "type": "long"},
          {"name": "cents", "type": "long"}]}""";

    public static void main(String[] arguments) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[1], "linger.ms", 0);
        createTopics(settings);
        writeEvents(settings, Path.of(arguments[0]));
        if (arguments.length > 2) {
            registerSchema(arguments[2]);
        }
    }

    private static void createTopics(Map<String, Object> settings) throws Exception {
        List<NewTopic> topics = new ArrayList<>();
        for (String name : TOPICS) {
            topics.add(new NewTopic(name, FILES.size(), (short) 1));
        }
        try (Admin admin = Admin.create(settings)) {
            admin.createTopics(topics).all().get();
        }
    }

    private static void writeEvents(Map<String, Object> settings, Path samples) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            for (int partition = 0; partition < FILES.size(); partition++) {
                for (String line : Files.readAllLines(samples.resolve(FILES.get(partition)))) {
                    producer.send(new ProducerRecord<>("events", partition, null, line)).get();
                }
            }
        }
    }

    private static void registerSchema(String registry) throws Exception {
        String body = new ObjectMapper().writeValueAsString(Map.of("schema", ORDER_SCHEMA));
        HttpRequest request = HttpRequest.newBuilder(URI.create(registry + "/subjects/orders-value/versions"))
            .version(HttpClient.Version.HTTP_1_1)
            .timeout(Duration.ofMinutes(1))
            .header("Content-Type", "application/vnd.schemaregistry.v1+json")
            .POST(HttpRequest.BodyPublishers.ofString(body))
            .build();
        HttpResponse<String> reply = HttpClient.newHttpClient().send(request, HttpResponse.BodyHandlers.ofString());
        if (reply.statusCode() != 200) {
            throw new IOException("the registry refused the schema: " + reply.body());
        }
    }
}
