//! Each page with Rust in it, so that its samples are doc tests.

#![cfg(doctest)]

#[doc = include_str!("../README.md")]
mod readme {}

#[doc = include_str!("backpressure.md")]
mod backpressure {}

#[doc = include_str!("checkpoints.md")]
mod checkpoints {}

#[doc = include_str!("deploying.md")]
mod deploying {}

#[doc = include_str!("embedding.md")]
mod embedding {}

#[doc = include_str!("event-time.md")]
mod event_time {}

#[doc = include_str!("files.md")]
mod files {}

#[doc = include_str!("kafka.md")]
mod kafka {}

#[doc = include_str!("kinesis.md")]
mod kinesis {}

#[doc = include_str!("lake.md")]
mod lake {}

#[doc = include_str!("metrics.md")]
mod metrics {}

#[doc = include_str!("pipeline.md")]
mod pipeline {}

#[doc = include_str!("pulsar.md")]
mod pulsar {}

#[doc = include_str!("recipes.md")]
mod recipes {}

#[doc = include_str!("schemas.md")]
mod schemas {}

#[doc = include_str!("settings.md")]
mod settings {}

#[doc = include_str!("state.md")]
mod state {}

#[doc = include_str!("testing.md")]
mod testing {}

#[doc = include_str!("timely.md")]
mod timely {}

#[doc = include_str!("tutorial.md")]
mod tutorial {}

#[doc = include_str!("writing-a-connector.md")]
mod writing_a_connector {}
