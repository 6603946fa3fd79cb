//! An aligned copy with Pulsar alone: ADDRESS INPUT OUTPUT CHECKPOINTS.

use connector_pulsar::{
    PulsarSink, PulsarSource,
    base::{Pipeline, Result, Stop, Watermarks},
};
use std::time::Duration;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, address, input, output, checkpoints] = &arguments[..] else {
        panic!("expected four arguments");
    };
    let secs = Duration::from_secs;
    Pipeline::new(PulsarSource::new(address, [input]).stop(Stop::Latest))
        .watermarks(
            Watermarks::out_of_order(secs(5))
                .idle_after(secs(60))
                .max_drift(secs(30)),
        )
        .checkpoint(checkpoints.as_str(), secs(10))
        .run(PulsarSink::new(address, output))
        .await?;
    Ok(())
}
