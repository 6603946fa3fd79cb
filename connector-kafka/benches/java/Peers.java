import java.nio.ByteBuffer;
import java.nio.file.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.stream.IntStream;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.ProcessFunction;
import org.apache.flink.util.Collector;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;

/**
 * Kafka's consumer and Flink's source, measured as in tally.rs after warming up. CPU time is
 * counted from the first record, so that starting a cluster isn't held against Flink.
 */
public class Peers {
  /** A slower pass is cut off after this long. */
  static final long LONGEST_PASS_NANOS = 5_000_000_000L;

  static String address, topic;
  static int partitions, size;
  static long total;
  static Tally tally;

  public static void main(String[] arguments) throws Exception {
    String peer = arguments[0];
    address = arguments[1];
    topic = arguments[2];
    partitions = Integer.parseInt(arguments[3]);
    size = Integer.parseInt(arguments[4]);
    total = Long.parseLong(arguments[5]);
    int warmUps = peer.equals("flink") ? 1 : 2;
    for (int pass = -warmUps; pass < Integer.parseInt(arguments[6]); pass++) {
      tally = new Tally();
      if (peer.equals("java")) consumer(); else flink(peer.equals("flink-tuned"));
      if (pass >= 0) System.out.println(tally.report.get());
    }
    System.exit(0);
  }

  static void consumer() {
    Map<String, Object> settings = Map.of(
        "bootstrap.servers", address, "isolation.level", "read_committed",
        "max.poll.records", 10_000, "receive.buffer.bytes", -1,
        "fetch.max.bytes", 4 << 20, "max.partition.fetch.bytes", 1 << 20);
    var bytes = new ByteArrayDeserializer();
    try (var consumer = new KafkaConsumer<>(settings, bytes, bytes)) {
      var all = IntStream.range(0, partitions).mapToObj(n -> new TopicPartition(topic, n)).toList();
      consumer.assign(all);
      all.forEach(partition -> consumer.seek(partition, 0));
      while (!tally.report.isDone()) {
        for (var record : consumer.poll(Duration.ofSeconds(1))) {
          tally.add(record.value(), record.timestamp());
        }
      }
    }
  }

  static void flink(boolean tuned) throws Exception {
    var settings = new HashMap<String, String>();
    settings.put("restart-strategy.type", "none");
    settings.put("execution.checkpointing.interval", "1s");
    for (String part : List.of("rest", "jobmanager", "taskmanager")) {
      settings.put(part.equals("rest") ? "rest.bind-address" : part + ".bind-host", "127.0.0.1");
    }
    // Unbounded, since a bounded source fails with the tuned intervals.
    var source = KafkaSource.<byte[]>builder().setBootstrapServers(address).setTopics(topic)
        .setStartingOffsets(OffsetsInitializer.earliest()).setValueOnlyDeserializer(new Raw());
    if (tuned) {
      settings.put("pipeline.auto-watermark-interval", "1ms");
      settings.put("pipeline.watermark-alignment.buffer-size", "0");
      settings.put("pipeline.object-reuse", "true");
      source.setProperty("fetch.max.bytes", "4194304");
      source.setProperty("max.partition.fetch.bytes", "131072");
    }
    var watermarks = WatermarkStrategy.<byte[]>forMonotonousTimestamps().withWatermarkAlignment(
        "all", Duration.ofSeconds(1), Duration.ofMillis(tuned ? 1 : 1000));
    var flink = StreamExecutionEnvironment.createLocalEnvironment(1, Configuration.fromMap(settings));
    flink.fromSource(source.build(), watermarks, "kafka").process(new Count());
    var job = flink.executeAsync();
    CompletableFuture.anyOf(tally.report, job.getJobExecutionResult()).get(120, TimeUnit.SECONDS);
    job.cancel().get();
    job.getJobExecutionResult().handle((result, cancelled) -> null).get();
  }

  static class Raw extends AbstractDeserializationSchema<byte[]> {
    @Override
    public byte[] deserialize(byte[] value) {
      return value;
    }
  }

  static class Count extends ProcessFunction<byte[], byte[]> {
    @Override
    public void processElement(byte[] value, Context context, Collector<byte[]> out) {
      tally.add(value, context.timestamp());
    }
  }

  static class Tally {
    final CompletableFuture<String> report = new CompletableFuture<>();
    final int[] next = new int[partitions];
    final List<Long> leads = new ArrayList<>();
    long records, began, cpuBefore, newest, lead, nextPoint = total / 100;
    boolean done;

    void add(byte[] value, long time) {
      if (done) return;
      if (records == 0) {
        began = System.nanoTime();
        cpuBefore = cpu();
      }
      ByteBuffer numbers = ByteBuffer.wrap(value);
      if (value.length != size || numbers.getInt(4) != next[numbers.getInt(0)]++) {
        throw new IllegalStateException("a wrong record");
      }
      newest = Math.max(newest, time);
      lead = Math.max(lead, newest - time);
      if (++records == nextPoint) point();
    }

    void point() {
      leads.add(lead);
      lead = 0;
      nextPoint = total * (leads.size() + 1) / 100;
      long nanos = System.nanoTime() - began;
      if (records < total && nanos < LONGEST_PASS_NANOS) return;
      done = true;
      report.complete(String.format(Locale.ROOT,
          "{\"records\":%d,\"seconds\":%f,\"cpu_seconds\":%f,\"peak_bytes\":%d,\"lead_millis\":%s}",
          records, nanos / 1e9, (cpu() - cpuBefore) / 1e9, peak(), leads));
    }

    static long cpu() {
      return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    static long peak() {
      try (var lines = Files.lines(Path.of("/proc/self/status"))) {
        String line = lines.filter(each -> each.startsWith("VmHWM")).findFirst().orElseThrow();
        return 1024 * Long.parseLong(line.replaceAll("\\D", ""));
      } catch (java.io.IOException error) {
        throw new java.io.UncheckedIOException(error);
      }
    }
  }
}
