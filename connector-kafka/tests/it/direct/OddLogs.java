import java.time.Duration;
import java.util.*;
import java.util.zip.CRC32;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.header.Header;
import org.apache.kafka.common.quota.*;
import org.apache.kafka.common.serialization.*;

/**
 * Writes seeded odd logs, and prints what Kafka's own consumer reads from them.
 *
 * <p>Arguments: the address, a prefix for the topics, the seed. Also limits the client whose id is
 * the prefix to 100 kB a second.
 */
public class OddLogs {
  static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
  static String address;
  static Random random;

  public static void main(String[] arguments) throws Exception {
    address = arguments[0];
    String prefix = arguments[1];
    random = new Random(Long.parseLong(arguments[2]));
    String plain = prefix + "-plain", appended = prefix + "-appended";
    String compacted = prefix + "-compacted";
    try (Admin admin = Admin.create(Map.of("bootstrap.servers", address))) {
      admin.createTopics(List.of(
          topic(plain, Map.of()),
          topic(appended, Map.of("message.timestamp.type", "LogAppendTime")),
          topic(compacted, Map.of(
              "cleanup.policy", "compact", "segment.ms", "1200000",
              "min.cleanable.dirty.ratio", "0")))).all().get();
      admin.alterClientQuotas(List.of(new ClientQuotaAlteration(
          new ClientQuotaEntity(Map.of(ClientQuotaEntity.CLIENT_ID, prefix)),
          List.of(new ClientQuotaAlteration.Op("consumer_byte_rate", 100_000.0))))).all().get();
    }
    List<String> topics = List.of(plain, appended, compacted);
    int written = write(prefix, topics);

    // A record far enough ahead closes the one segment, which is then cleaned once.
    try (var producer = producer("none", null)) {
      long later = System.currentTimeMillis() + 2_400_000;
      producer.send(new ProducerRecord<>(compacted, 0, later, new byte[1], new byte[1])).get();
    }
    long deadline = System.nanoTime() + Duration.ofSeconds(120).toNanos();
    while (read(compacted, "read_uncommitted").size() > written) {
      if (System.nanoTime() > deadline) throw new IllegalStateException("no compaction");
      Thread.sleep(500);
    }
    for (String topic : topics) {
      for (String isolation : List.of("read_committed", "read_uncommitted")) {
        for (String line : read(topic, isolation)) {
          System.out.println(topic + " " + isolation + " " + line);
        }
      }
    }
  }

  static NewTopic topic(String name, Map<String, String> settings) {
    return new NewTopic(name, 1, (short) 1).configs(settings);
  }

  static KafkaProducer<byte[], byte[]> producer(String codec, String transactionalId) {
    Map<String, Object> settings = new HashMap<>(Map.of(
        "bootstrap.servers", address, "compression.type", codec,
        "linger.ms", 60_000, "batch.size", 900_000));
    if (transactionalId != null) settings.put("transactional.id", transactionalId);
    return new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
  }

  /** Gives the number of records in each topic. */
  static int write(String prefix, List<String> topics) {
    List<KafkaProducer<byte[], byte[]>> producers = new ArrayList<>();
    for (String codec : CODECS) producers.add(producer(codec, null));
    for (String codec : List.of("none", "lz4", "zstd")) {
      producers.add(producer(codec, prefix + codec));
      producers.get(producers.size() - 1).initTransactions();
    }
    Set<Integer> open = new TreeSet<>();
    int written = 0, ended = 0;
    for (int step = 0; step < 60; step++) {
      int index = step < producers.size() ? step : random.nextInt(producers.size());
      var producer = producers.get(index);
      if (index >= CODECS.size() && open.add(index)) producer.beginTransaction();
      int count = step % 30 == 0 ? 1500 : 1 + random.nextInt(20);
      for (int n = 0; n < count; n++) {
        for (String topic : topics) producer.send(record(topic));
      }
      written += count;
      producer.flush();
      if (open.contains(index) && random.nextInt(3) == 0) {
        open.remove(index);
        if (ended++ % 2 == 0) producer.abortTransaction(); else producer.commitTransaction();
      }
    }
    for (int index : open) producers.get(index).abortTransaction();
    producers.forEach(KafkaProducer::close);
    return written;
  }

  static ProducerRecord<byte[], byte[]> record(String topic) {
    byte[] key = topic.endsWith("compacted") ? ("k" + random.nextInt(900)).getBytes() : bytes(12);
    long time = System.currentTimeMillis() - random.nextInt(600_000);
    var record = new ProducerRecord<>(topic, 0, time, key, bytes(900));
    for (int n = random.nextInt(8) - 4; n > 0; n--) {
      record.headers().add(random.nextBoolean() ? "a" : "", bytes(30));
    }
    return record;
  }

  /** Null, empty, or up to {@code most} bytes that compress a little. */
  static byte[] bytes(int most) {
    int kind = random.nextInt(10);
    if (kind == 0) return null;
    byte[] bytes = new byte[kind == 1 ? 0 : random.nextInt(most)];
    for (int i = 0; i < bytes.length; i++) bytes[i] = (byte) random.nextInt(4);
    return bytes;
  }

  static List<String> read(String topic, String isolation) {
    Map<String, Object> settings = Map.of(
        "bootstrap.servers", address, "isolation.level", isolation, "fetch.max.wait.ms", 10);
    var bytes = new ByteArrayDeserializer();
    var partition = new TopicPartition(topic, 0);
    List<String> lines = new ArrayList<>();
    try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
      consumer.assign(List.of(partition));
      consumer.seek(partition, 0);
      long end = consumer.endOffsets(List.of(partition)).get(partition);
      while (consumer.position(partition) < end) {
        for (var record : consumer.poll(Duration.ofMillis(100))) {
          StringBuilder line = new StringBuilder(record.offset() + " " + record.timestamp());
          line.append(digest(record.key())).append(digest(record.value()));
          for (Header header : record.headers()) {
            line.append(digest(header.key().getBytes())).append(digest(header.value()));
          }
          lines.add(line.toString());
        }
      }
    }
    return lines;
  }

  static String digest(byte[] bytes) {
    if (bytes == null) return " null";
    CRC32 checksum = new CRC32();
    checksum.update(bytes);
    return " " + bytes.length + ":" + checksum.getValue();
  }
}
