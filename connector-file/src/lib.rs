//! Line files as a stream source and an exactly-once sink.
