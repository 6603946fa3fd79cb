//! An aligned Pulsar source and a backpressuring Pulsar sink.
