//! `connector checkpoints`.

use connector_base::checkpoint::{self, CompletedCheckpoint};
use serde_json::json;

use crate::{command_line::CheckpointsArgs, endpoint, failure::Failure, terminal};

pub async fn run(args: CheckpointsArgs) -> Result<(), Failure> {
    endpoint::check_location(&args.location).map_err(Failure::Usage)?;
    let checkpoints = checkpoint::list(args.location.as_str()).await?;
    let text = if args.json {
        let objects = checkpoints.iter().map(object).collect();
        terminal::escape_json(&format!("{:#}\n", serde_json::Value::Array(objects)))
    } else if checkpoints.is_empty() {
        terminal::say(&format!("{} has no checkpoints", args.location));
        String::new()
    } else {
        let heading = row(["ID", "TIME", "DURATION", "SIZE", "LOCATION"]);
        heading + &checkpoints.iter().map(describe).collect::<String>()
    };
    Ok(terminal::print(&text)?)
}

pub fn object(checkpoint: &CompletedCheckpoint) -> serde_json::Value {
    json!({
        "id": checkpoint.id(),
        "job_id": checkpoint.job_id(),
        "timestamp": checkpoint.timestamp(),
        "duration_ms": checkpoint.duration().as_millis() as u64,
        "size_bytes": checkpoint.size().as_u64(),
        "location": checkpoint.pointer(),
        "savepoint": checkpoint.is_savepoint(),
    })
}

fn describe(checkpoint: &CompletedCheckpoint) -> String {
    let kind = if checkpoint.is_savepoint() {
        " (savepoint)"
    } else {
        ""
    };
    row([
        &checkpoint.id().to_string(),
        &checkpoint.timestamp().to_string(),
        &format!("{} ms", checkpoint.duration().as_millis()),
        &checkpoint.size().to_string(),
        &(terminal::clean(checkpoint.pointer().unwrap_or_default()) + kind),
    ])
}

fn row([id, time, duration, size, location]: [&str; 5]) -> String {
    format!("{id:>6}  {time:<24}  {duration:>8}  {size:>9}  {location}\n")
}
