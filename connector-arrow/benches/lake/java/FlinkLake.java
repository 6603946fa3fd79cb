import java.io.IOException;
import java.nio.file.Files;
import java.time.Instant;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.util.HashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import org.apache.avro.Schema;
import org.apache.avro.generic.GenericData;
import org.apache.avro.generic.GenericRecord;
import org.apache.avro.io.BinaryDecoder;
import org.apache.avro.io.DatumReader;
import org.apache.avro.io.DecoderFactory;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.serialization.DeserializationSchema;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.connector.file.sink.FileSink;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.core.fs.Path;
import org.apache.flink.core.io.SimpleVersionedSerializer;
import org.apache.flink.formats.avro.typeutils.GenericRecordAvroTypeInfo;
import org.apache.flink.formats.parquet.ParquetBuilder;
import org.apache.flink.formats.parquet.ParquetWriterFactory;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.functions.sink.filesystem.BucketAssigner;
import org.apache.flink.streaming.api.functions.sink.filesystem.OutputFileConfig;
import org.apache.flink.streaming.api.functions.sink.filesystem.bucketassigners.SimpleVersionedStringSerializer;
import org.apache.parquet.avro.AvroParquetWriter;
import org.apache.parquet.hadoop.metadata.CompressionCodecName;

/**
 * Flink's file sink, from Avro in Kafka to hourly Parquet, after a pass to warm up.
 *
 * <p>It is tuned: one chain that reuses its objects, Avro's fast reader, no watermarks, no registry
 * and a cached name for each hour. Time is counted from the first record, so that starting a
 * cluster isn't held against it.
 *
 * <p>Arguments: the broker, the topic, the schema, the number of rounds, and a folder.
 */
public final class FlinkLake {
  private static final int FRAME_BYTES = 5;
  private static final long HOUR_MILLIS = 3_600_000;

  private static volatile long began;
  private static volatile long cpuBefore;

  private FlinkLake() {}

  public static void main(String[] arguments) throws Exception {
    for (int round = -1; round < Integer.parseInt(arguments[3]); round++) {
      archive(arguments[0], arguments[1], arguments[2], arguments[4] + "/" + round);
      if (round >= 0) {
        System.out.printf(
            Locale.ROOT,
            "{\"seconds\":%f,\"cpu_seconds\":%f,\"peak_bytes\":%d}%n",
            (System.nanoTime() - began) / 1e9,
            (cpu() - cpuBefore) / 1e9,
            peak());
      }
    }
    System.exit(0);
  }

  private static void archive(String address, String topic, String schema, String folder)
      throws Exception {
    Map<String, String> settings = new HashMap<>();
    settings.put("restart-strategy.type", "none");
    settings.put("execution.checkpointing.interval", "10s");
    settings.put("pipeline.object-reuse", "true");
    for (String key : List.of("rest.bind-address", "jobmanager.bind-host", "taskmanager.bind-host")) {
      settings.put(key, "127.0.0.1");
    }
    KafkaSource<GenericRecord> source =
        KafkaSource.<GenericRecord>builder()
            .setBootstrapServers(address)
            .setTopics(topic)
            .setStartingOffsets(OffsetsInitializer.earliest())
            .setBounded(OffsetsInitializer.latest())
            .setValueOnlyDeserializer(new Framed(schema))
            .setProperty("fetch.max.bytes", "4194304")
            .setProperty("max.poll.records", "5000")
            .setProperty("receive.buffer.bytes", "-1")
            .build();
    ParquetBuilder<GenericRecord> parquet =
        file ->
            AvroParquetWriter.<GenericRecord>builder(file)
                .withSchema(new Schema.Parser().parse(schema))
                .withDataModel(GenericData.get())
                .withCompressionCodec(CompressionCodecName.SNAPPY)
                .withPageWriteChecksumEnabled(false)
                .build();
    FileSink<GenericRecord> sink =
        FileSink.forBulkFormat(new Path(folder), new ParquetWriterFactory<>(parquet))
            .withBucketAssigner(new Hourly())
            .withOutputFileConfig(OutputFileConfig.builder().withPartSuffix(".parquet").build())
            .build();
    StreamExecutionEnvironment flink =
        StreamExecutionEnvironment.createLocalEnvironment(1, Configuration.fromMap(settings));
    flink.fromSource(source, WatermarkStrategy.noWatermarks(), "kafka").sinkTo(sink);
    flink.execute();
  }

  private static long cpu() {
    return ProcessHandle.current().info().totalCpuDuration().orElseThrow().toNanos();
  }

  private static long peak() throws IOException {
    for (String line : Files.readAllLines(java.nio.file.Path.of("/proc/self/status"))) {
      if (line.startsWith("VmHWM")) {
        return 1024 * Long.parseLong(line.replaceAll("\\D", ""));
      }
    }
    throw new IOException("the peak of memory is unknown");
  }

  /** Decodes each value into the same record, which the chained sink has written before the next. */
  private static final class Framed implements DeserializationSchema<GenericRecord> {
    private static final long serialVersionUID = 1;

    private final String schema;
    private transient DatumReader<GenericRecord> reader;
    private transient BinaryDecoder decoder;
    private transient GenericRecord order;

    Framed(String schema) {
      this.schema = schema;
    }

    @Override
    public GenericRecord deserialize(byte[] value) throws IOException {
      if (reader == null) {
        began = System.nanoTime();
        cpuBefore = cpu();
        reader = new GenericData().getFastReaderBuilder().createDatumReader(parsed());
      }
      int length = value.length - FRAME_BYTES;
      decoder = DecoderFactory.get().binaryDecoder(value, FRAME_BYTES, length, decoder);
      order = reader.read(order, decoder);
      return order;
    }

    @Override
    public boolean isEndOfStream(GenericRecord next) {
      return false;
    }

    @Override
    public TypeInformation<GenericRecord> getProducedType() {
      return new GenericRecordAvroTypeInfo(parsed());
    }

    private Schema parsed() {
      return new Schema.Parser().parse(schema);
    }
  }

  private static final class Hourly implements BucketAssigner<GenericRecord, String> {
    private static final long serialVersionUID = 1;
    private static final int PLACED = 1;
    private static final DateTimeFormatter FOLDER =
        DateTimeFormatter.ofPattern("'dt='yyyy-MM-dd'/hour='HH").withZone(ZoneOffset.UTC);

    private long hour = -1;
    private String folder;

    @Override
    public String getBucketId(GenericRecord order, Context context) {
      long millis = (Long) order.get(PLACED);
      if (millis / HOUR_MILLIS != hour) {
        hour = millis / HOUR_MILLIS;
        folder = FOLDER.format(Instant.ofEpochMilli(millis));
      }
      return folder;
    }

    @Override
    public SimpleVersionedSerializer<String> getSerializer() {
      return SimpleVersionedStringSerializer.INSTANCE;
    }
  }
}
