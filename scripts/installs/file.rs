//! An aligned copy with files alone: ADDRESS INPUT OUTPUT CHECKPOINTS.

use connector_file::{
    FileSink, FileSource,
    base::{JsonField, Pipeline, Result, Watermarks},
};
use std::time::Duration;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().collect();
    let [_, _, input, output, checkpoints] = &arguments[..] else {
        panic!("expected four arguments");
    };
    let secs = Duration::from_secs;
    let time = JsonField::new("time");
    Pipeline::new(FileSource::new(input))
        .watermarks(
            Watermarks::out_of_order(secs(5))
                .event_time(move |record| time.time(record))
                .max_drift(secs(30)),
        )
        .checkpoint(checkpoints.as_str(), secs(10))
        .run(FileSink::new(output))
        .await?;
    Ok(())
}
