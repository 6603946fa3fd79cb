//! Avro, Protobuf and JSON Schema under a schema registry, for stream connectors.
