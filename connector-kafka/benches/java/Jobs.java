import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.functions.ReduceFunction;
import org.apache.flink.api.common.serialization.AbstractDeserializationSchema;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.api.java.tuple.Tuple2;
import org.apache.flink.api.java.tuple.Tuple3;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonFactory;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.core.JsonParser;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.datastream.DataStreamUtils;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.co.ProcessJoinFunction;
import org.apache.flink.streaming.api.functions.windowing.WindowFunction;
import org.apache.flink.streaming.api.windowing.assigners.TumblingEventTimeWindows;
import org.apache.flink.streaming.api.windowing.windows.TimeWindow;
import org.apache.flink.util.Collector;

/**
 * The jobs of jobs/ours.rs on Flink. CPU time is counted from the first record to the last result,
 * after warming up, so that starting a JVM and a cluster isn't held against it.
 *
 * <p>It is tuned with state on the heap, object reuse, tuples in place of POJOs, a streaming JSON
 * parser, an incremental reduce in place, and one task for each operator.
 */
public class Jobs {
  static final Duration WINDOW = Duration.ofMinutes(1);
  static final Duration PAYMENT_TERM = Duration.ofSeconds(5);
  static final JsonFactory JSON = new JsonFactory();

  static String address;
  static volatile Tally tally;

  public static void main(String[] arguments) throws Exception {
    String job = arguments[0];
    address = arguments[1];
    long results = Long.parseLong(arguments[4]);
    int rounds = Integer.parseInt(arguments[5]);
    // A pass of the join is long enough for the compiler to finish its work.
    int warmUps = job.equals("join") ? 1 : 2;
    for (int pass = -warmUps; pass < rounds; pass++) {
      tally = new Tally(results);
      var flink = environment(Path.of(arguments[6]));
      var orders = read(flink, arguments[2], new OrderParser());
      switch (job) {
        case "windows" -> windows(orders, false);
        case "chained-windows" -> windows(orders, true);
        case "join" -> join(orders, read(flink, arguments[3], new PaymentParser()));
        default -> throw new IllegalArgumentException("no such job: " + job);
      }
      var running = flink.executeAsync();
      var ended = running.getJobExecutionResult();
      CompletableFuture.anyOf(tally.report, ended).get(10, TimeUnit.MINUTES);
      running.cancel().get();
      ended.handle((result, cancelled) -> null).get();
      if (pass >= 0) {
        System.out.println(tally.report.get());
      }
    }
    System.exit(0);
  }

  static StreamExecutionEnvironment environment(Path checkpoints) {
    var settings = new HashMap<String, String>();
    settings.put("restart-strategy.type", "none");
    settings.put("state.backend.type", "hashmap");
    settings.put("execution.checkpointing.interval", "1s");
    settings.put("execution.checkpointing.dir", checkpoints.toUri().toString());
    settings.put("pipeline.object-reuse", "true");
    // This fails the job if any type would be serialized with Kryo.
    settings.put("pipeline.generic-types", "false");
    // While a backlog is read, the default of 200 ms would keep much more state waiting.
    settings.put("pipeline.auto-watermark-interval", "20ms");
    for (String key : List.of("rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host")) {
      settings.put(key, "127.0.0.1");
    }
    return StreamExecutionEnvironment.createLocalEnvironment(1, Configuration.fromMap(settings));
  }

  static <T> DataStream<T> read(
      StreamExecutionEnvironment flink, String topic, AbstractDeserializationSchema<T> parser) {
    var source =
        KafkaSource.<T>builder()
            .setBootstrapServers(address)
            .setTopics(topic)
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setValueOnlyDeserializer(parser)
            .setProperty("max.partition.fetch.bytes", "131072")
            .setProperty("max.poll.records", "10000")
            .setProperty("receive.buffer.bytes", "-1");
    return flink.fromSource(source.build(), WatermarkStrategy.forMonotonousTimestamps(), topic);
  }

  /** With one task, the shuffle can be left out. Such a job can't be given more tasks. */
  static void windows(DataStream<Tuple3<Long, Integer, Long>> orders, boolean isChained) {
    var keyed =
        isChained
            ? DataStreamUtils.reinterpretAsKeyedStream(orders, new ShopOfOrder())
            : orders.keyBy(new ShopOfOrder());
    keyed.window(TumblingEventTimeWindows.of(WINDOW)).reduce(new AddCents(), new Revenue());
  }

  static void join(
      DataStream<Tuple3<Long, Integer, Long>> orders, DataStream<Tuple2<Long, Long>> payments) {
    orders
        .keyBy(new IdOfOrder())
        .intervalJoin(payments.keyBy(new OrderOfPayment()))
        .between(Duration.ZERO, PAYMENT_TERM)
        .process(new Paid());
  }

  /** An order is its id, its shop and its cents. */
  static class OrderParser extends AbstractDeserializationSchema<Tuple3<Long, Integer, Long>> {
    private static final long serialVersionUID = 1;

    @Override
    public Tuple3<Long, Integer, Long> deserialize(byte[] value) throws IOException {
      tally.begin();
      var order = new Tuple3<Long, Integer, Long>();
      try (JsonParser parser = JSON.createParser(value)) {
        parser.nextToken();
        for (String field; (field = parser.nextFieldName()) != null; ) {
          switch (field) {
            case "id" -> order.f0 = parser.nextLongValue(-1);
            case "shop" -> order.f1 = parser.nextIntValue(-1);
            case "cents" -> order.f2 = parser.nextLongValue(-1);
            default -> throw new IOException("an unknown field: " + field);
          }
        }
      }
      return order;
    }
  }

  /** A payment is its order's id and its cents. */
  static class PaymentParser extends AbstractDeserializationSchema<Tuple2<Long, Long>> {
    private static final long serialVersionUID = 1;

    @Override
    public Tuple2<Long, Long> deserialize(byte[] value) throws IOException {
      tally.begin();
      var payment = new Tuple2<Long, Long>();
      try (JsonParser parser = JSON.createParser(value)) {
        parser.nextToken();
        for (String field; (field = parser.nextFieldName()) != null; ) {
          switch (field) {
            case "order" -> payment.f0 = parser.nextLongValue(-1);
            case "cents" -> payment.f1 = parser.nextLongValue(-1);
            default -> throw new IOException("an unknown field: " + field);
          }
        }
      }
      return payment;
    }
  }

  static class ShopOfOrder implements KeySelector<Tuple3<Long, Integer, Long>, Integer> {
    private static final long serialVersionUID = 1;

    @Override
    public Integer getKey(Tuple3<Long, Integer, Long> order) {
      return order.f1;
    }
  }

  static class IdOfOrder implements KeySelector<Tuple3<Long, Integer, Long>, Long> {
    private static final long serialVersionUID = 1;

    @Override
    public Long getKey(Tuple3<Long, Integer, Long> order) {
      return order.f0;
    }
  }

  static class OrderOfPayment implements KeySelector<Tuple2<Long, Long>, Long> {
    private static final long serialVersionUID = 1;

    @Override
    public Long getKey(Tuple2<Long, Long> payment) {
      return payment.f0;
    }
  }

  static class AddCents implements ReduceFunction<Tuple3<Long, Integer, Long>> {
    private static final long serialVersionUID = 1;

    @Override
    public Tuple3<Long, Integer, Long> reduce(
        Tuple3<Long, Integer, Long> sum, Tuple3<Long, Integer, Long> order) {
      sum.f2 += order.f2;
      return sum;
    }
  }

  static class Revenue
      implements WindowFunction<Tuple3<Long, Integer, Long>, Long, Integer, TimeWindow> {
    private static final long serialVersionUID = 1;

    @Override
    public void apply(
        Integer shop,
        TimeWindow window,
        Iterable<Tuple3<Long, Integer, Long>> sums,
        Collector<Long> out) {
      tally.add(shop, window.getStart(), sums.iterator().next().f2);
    }
  }

  static class Paid
      extends ProcessJoinFunction<Tuple3<Long, Integer, Long>, Tuple2<Long, Long>, Long> {
    private static final long serialVersionUID = 1;

    @Override
    public void processElement(
        Tuple3<Long, Integer, Long> order,
        Tuple2<Long, Long> payment,
        Context context,
        Collector<Long> out) {
      tally.add(order.f0, order.f2, payment.f1);
    }
  }

  /** The digest of workload.rs, and what the pass has used by its last result. */
  static class Tally {
    final CompletableFuture<String> report = new CompletableFuture<>();
    final long expected;
    volatile long cpuBefore;
    long results;
    long sum;

    Tally(long expected) {
      this.expected = expected;
    }

    void begin() {
      if (cpuBefore == 0) {
        cpuBefore = cpu();
      }
    }

    void add(long first, long second, long third) {
      sum += mix(mix(mix(first) ^ second) ^ third);
      if (++results == expected) {
        String format =
            "{\"digest\":{\"results\":%d,\"sum\":%d},\"cpu_seconds\":%f,\"peak_bytes\":%d}";
        double seconds = (cpu() - cpuBefore) / 1e9;
        report.complete(String.format(Locale.ROOT, format, results, sum, seconds, peak()));
      }
    }

    static long mix(long number) {
      long product = number * 0x9e3779b97f4a7c15L;
      return product ^ (product >>> 32);
    }

    static long cpu() {
      return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
    }

    static long peak() {
      try (var lines = Files.lines(Path.of("/proc/self/status"))) {
        String line = lines.filter(each -> each.startsWith("VmHWM")).findFirst().orElseThrow();
        return 1024 * Long.parseLong(line.replaceAll("\\D", ""));
      } catch (IOException error) {
        throw new UncheckedIOException(error);
      }
    }
  }
}
