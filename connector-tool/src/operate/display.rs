//! An inspection and a seek, as tables and as JSON.

use connector_base::{
    ByteSize, Timestamp,
    checkpoint::{InspectedSplit, Inspection, SeekOutcome},
};
use serde_json::{Value, json};

use crate::{checkpoints, terminal};

pub fn object(inspection: &Inspection) -> Value {
    let splits = inspection.splits().iter().map(|split| {
        json!({
            "source": split.id().source(),
            "split": split.id().name(),
            "kind": split.kind(),
            "position": position(split),
            "watermark": split.watermark(),
            "closed": split.is_closed(),
        })
    });
    let sinks = inspection.outputs().iter().map(|(name, destination)| {
        json!({
            "name": name,
            "kind": destination.kind(),
            "destination": destination.to_string(),
            "exactly_once": destination.transactional_id(),
        })
    });
    let steps = states(inspection).into_iter();
    let steps = steps.map(|(name, size)| json!({"name": name, "size_bytes": size.as_u64()}));

    let mut object = checkpoints::object(inspection.checkpoint());
    object["pending_seek"] = inspection.has_pending_seek().into();
    object["watermark"] = json!(inspection.watermark());
    object["splits"] = splits.collect();
    object["steps"] = steps.collect();
    object["sinks"] = sinks.collect();
    object
}

pub fn tables(inspection: &Inspection) -> String {
    let checkpoint = inspection.checkpoint();
    let mut text = format!(
        "checkpoint {} of {}, {}, watermark {}\n",
        checkpoint.id(),
        checkpoint.timestamp(),
        checkpoint.size(),
        time(inspection.watermark())
    );
    if inspection.has_pending_seek() {
        text += "a seek waits for the next run, which starts at these positions\n";
    }
    let splits = inspection.splits().iter().map(|split| {
        [
            split.id().source().to_owned(),
            split.id().name().to_owned(),
            position_text(split),
            time(split.watermark()),
        ]
    });
    let steps = states(inspection).into_iter();
    let steps = steps.map(|(name, size)| [name, size.to_string()]);
    let sinks = inspection.outputs().iter().map(|(name, destination)| {
        let id = destination.transactional_id().unwrap_or("-");
        [name.clone(), destination.to_string(), id.to_owned()]
    });
    for table in [
        table(["SOURCE", "SPLIT", "POSITION", "WATERMARK"], splits),
        table(["STEP", "STATE"], steps),
        table(["SINK", "DESTINATION", "EXACTLY ONCE"], sinks),
    ] {
        if !table.is_empty() {
            text.push('\n');
            text += &table;
        }
    }
    text
}

pub fn moves(outcome: &SeekOutcome) -> String {
    let splits = outcome.splits().iter().map(|(before, after)| {
        [
            before.id().source().to_owned(),
            before.id().name().to_owned(),
            position_text(before),
            position_text(after),
        ]
    });
    table(["SOURCE", "SPLIT", "FROM", "TO"], splits)
}

/// The state of each step, and of each hook.
fn states(inspection: &Inspection) -> Vec<(String, ByteSize)> {
    let steps = inspection
        .steps()
        .map(|(name, size)| (name.to_owned(), size));
    let hooks = inspection.checkpoint().hook_states();
    let hooks = hooks.map(|(name, size)| (format!("hook:{name}"), size));
    steps.chain(hooks).collect()
}

/// An offset or a line is a number. For a system that this build lacks, it is what is stored.
fn position(split: &InspectedSplit) -> Value {
    let next = match split.kind() {
        "file" => split.next_position::<connector_file::FileSource>(),
        #[cfg(feature = "kafka")]
        "kafka" => split.next_position::<connector_kafka::KafkaSource>(),
        #[cfg(feature = "kinesis")]
        "kinesis" => split.next_position::<connector_kinesis::KinesisSource>(),
        #[cfg(feature = "pulsar")]
        "pulsar" => split.next_position::<connector_pulsar::PulsarSource>(),
        _ => None,
    };
    let Some(next) = next else {
        return split.stored_position().clone();
    };
    match next.parse::<i64>() {
        Ok(number) => number.into(),
        Err(_) => next.into(),
    }
}

fn position_text(split: &InspectedSplit) -> String {
    let text = match position(split) {
        Value::String(text) => text,
        other => other.to_string(),
    };
    if split.is_closed() {
        return format!("{text} (closed)");
    }
    text
}

fn time(time: Option<Timestamp>) -> String {
    time.map_or("-".to_owned(), |time| time.to_string())
}

/// Aligned columns, or nothing if there are no rows.
fn table<const N: usize>(heading: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let mut lines = vec![heading.map(str::to_owned)];
    lines.extend(rows.map(|row| row.map(|cell| terminal::clean(&cell))));
    if lines.len() == 1 {
        return String::new();
    }
    let mut widths = [0; N];
    for line in &lines {
        for (width, cell) in widths.iter_mut().zip(line) {
            *width = cell.chars().count().max(*width);
        }
    }
    let mut text = String::new();
    for line in &lines {
        let mut row = String::new();
        for (width, cell) in widths.iter().zip(line) {
            row += cell;
            row += &" ".repeat(width + 2 - cell.chars().count());
        }
        text += row.trim_end();
        text.push('\n');
    }
    text
}
