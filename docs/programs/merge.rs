//! Merges the files in `samples/` in event-time order. A second run resumes.

use std::time::Duration;

use connector_file::base::{Pipeline, Result, Watermarks};
use connector_file::{FileSink, FileSource};

#[tokio::main]
async fn main() -> Result<()> {
    let by_time = Watermarks::monotonic().time_field("time");
    Pipeline::new(FileSource::new("samples"))
        .watermarks(by_time.max_drift(Duration::ZERO))
        .checkpoint("checkpoints", Duration::from_secs(10))
        .run(FileSink::new("merged.jsonl"))
        .await?;
    Ok(())
}
