//! A Kinesis source that follows reshards, and a rate-limited, aggregating sink.
