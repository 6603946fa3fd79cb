//! What `--help` and the man pages show after the options. A test parses each example.

pub const OVERVIEW: &str = "\
Examples:
  connector copy logs/ merged.jsonl --time-field ts --max-drift 0s
  connector copy kafka://localhost:9092/orders kinesis://orders --checkpoint-dir state
  connector inspect state

`connector copy --help` has the endpoints and more examples.";

pub const COPY: &str = "\
Endpoints:
  kafka://HOST:9092[,HOST:9092]/TOPIC[,TOPIC]   or kafka://HOST:9092?pattern=REGEX
  kinesis://STREAM[?region=R&endpoint=URL]      or a stream's ARN
  pulsar://HOST:6650/[TENANT/NAMESPACE/]TOPIC   or pulsar+ssl://
  PATH                                          a file, or as a source a folder
  s3://BUCKET/PREFIX/[?region=R&endpoint=URL]   like a folder
  -                                             standard input or output

  A sink that ends in / gets rolling files, each of which appears when it is whole.
  ?KEY=VALUE after a URL is a client setting for that endpoint alone.

Examples:
  # Merge files in event-time order.
  connector copy logs/ merged.jsonl --time-field ts --max-drift 0s

  # Look at a topic, with keys, headers and timestamps.
  connector copy kafka://localhost:9092/orders - --until latest --format records

  # Look at Avro or Protobuf as JSON.
  connector copy kafka://localhost:9092/orders - --schema-registry http://localhost:8081 --decode

  # Follow a topic. The same command again resumes.
  connector copy kafka://localhost:9092/orders kinesis://orders --checkpoint-dir state

  # Archive Avro as hourly Parquet, each record exactly once.
  connector copy kafka://localhost:9092/orders s3://acme/orders/ --checkpoint-dir state \\
      --schema-registry http://localhost:8081 --sink-format parquet --bucket dt=%F/hour=%H

  # Run this several times: the copies divide the partitions, and write each record once.
  connector copy kafka://localhost:9092/orders kafka://localhost:9092/ledger \\
      --group billing --share --exactly-once billing

The exit status is 0 for success, 1 for a failure and 2 for a wrong call.";

pub const SEEK: &str = "\
Examples:
  connector seek state kafka://localhost:9092/orders --to 2025-01-01 --reset-watermarks
  connector seek state kafka://localhost:9092/orders --split orders-3=1200";

#[cfg(feature = "manual")]
pub const COMPLETIONS: &str = "\
Examples:
  connector completions bash > ~/.local/share/bash-completion/completions/connector
  connector completions fish > ~/.config/fish/completions/connector.fish";

#[cfg(feature = "manual")]
pub const MAN: &str = "\
Examples:
  connector man copy | man -l -
  connector man --dir ~/.local/share/man/man1";
