import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.HexFormat;
import org.apache.pulsar.client.api.*;

/** Writes to one topic and prints another, for what only Apache's Java client can express. */
public class JavaPeer {
    public static void main(String[] args) throws Exception {
        PulsarClient client = PulsarClient.builder().serviceUrl(args[0]).build();
        write(client, args[1]);
        for (int partition = 0; partition < 7; partition++) {
            print(client, args[2], partition);
        }
        System.out.flush();
        Runtime.getRuntime().halt(0);
    }

    static void write(PulsarClient client, String topic) throws Exception {
        for (CompressionType compression : CompressionType.values()) {
            boolean batching = compression != CompressionType.NONE;
            Producer<byte[]> producer = client.newProducer().topic(topic)
                .compressionType(compression).enableBatching(batching).create();
            producer.newMessage().keyBytes(new byte[] {-1, 0, -2}).value(null).sendAsync();
            producer.newMessage().key("").value(new byte[0]).sendAsync();
            producer.newMessage().key("key\uD83D\uDE00").value("z".repeat(500).getBytes(UTF_8)).sendAsync();
            producer.flush();
            producer.close();
        }
    }

    static void print(PulsarClient client, String topic, int partition) throws Exception {
        Reader<byte[]> reader = client.newReader().topic(topic + "-partition-" + partition)
            .startMessageId(MessageId.earliest).create();
        while (reader.hasMessageAvailable()) {
            Message<byte[]> message = reader.readNext();
            byte[] key = message.hasKey() ? message.getKeyBytes() : null;
            System.out.println("message " + partition + " " + hex(key) + " " + hex(message.getValue()));
        }
        reader.close();
    }

    static String hex(byte[] bytes) {
        return bytes == null ? "null" : "x" + HexFormat.of().formatHex(bytes);
    }
}
