//! An aligned Kafka source and an exactly-once Kafka sink.
