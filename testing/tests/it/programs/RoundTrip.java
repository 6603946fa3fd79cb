import java.io.StringReader;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Writes a record with each argument's client properties, then prints the whole topic. */
public class RoundTrip {
    public static void main(String[] arguments) throws Exception {
        var partition = new TopicPartition(arguments[0], 0);
        var properties = new Properties();
        long last = -1;
        for (int i = 1; i < arguments.length; i++) {
            properties.clear();
            properties.load(new StringReader(arguments[i]));
            var text = new StringSerializer();
            try (var producer = new KafkaProducer<>(properties, text, text)) {
                var record = new ProducerRecord<>(partition.topic(), 0, "", properties.getProperty("client.id"));
                last = producer.send(record).get().offset();
            }
        }
        var text = new StringDeserializer();
        try (var consumer = new KafkaConsumer<>(properties, text, text)) {
            consumer.assign(List.of(partition));
            consumer.seek(partition, 0);
            while (consumer.position(partition) <= last) {
                consumer.poll(Duration.ofSeconds(1)).forEach(record -> System.out.println(record.value()));
            }
        }
    }
}
