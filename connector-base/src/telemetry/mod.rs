//! What the metrics of readers, producers and connectors have in common.
//!
//! # A recorder of your own
//!
//! Metrics go through the `metrics` facade. In place of a service, install any recorder before you
//! open a reader or a producer, and give [`Pipeline::health`](crate::Pipeline::health) a
//! [`Health`](crate::health::Health) for your own probes.
//!
//! The facade can't remove the series of a split that has gone. So once 1,000 splits have left a
//! reader, it counts new ones together under `split="(other)"`, with no gauges. Kinesis's own gauge
//! and `connector_data_loss_total` keep their shard's or split's name. To have a series for every
//! split, install your recorder through [`LiveSeries`].
//!
//! # Flink's names
//!
//! | Flink | Here, after `connector_` |
//! |---|---|
//! | `numRecordsIn`, `numBytesIn` | `records_in_total`, `bytes_in_total` |
//! | `pendingRecords` | `pending_records` |
//! | `pausedTimeMsPerSecond` | `split_paused` |
//! | `currentWatermark` | `watermark_seconds` |
//! | `numRecordsOut`, `numBytesOut` | `records_out_total`, `bytes_out_total` |
//! | `numRecordsOutErrors` | `send_errors_total` |
//! | `outstandingRecordsCount` | `outstanding_records` |
//! | `backpressureCycles` | `backpressure_cycles_total` |
//! | `lastCheckpointDuration` | `checkpoint_duration_seconds` |
//! | `lastCheckpointSize` | `checkpoint_size_bytes` |
//! | `numberOfCompletedCheckpoints` | `checkpoints_completed_total` |
//! | `numberOfFailedCheckpoints` | `checkpoints_failed_total` |

mod live_series;

use std::sync::Arc;

pub use live_series::LiveSeries;
pub(crate) use live_series::recorder_forgets;
use metrics::Label;

use crate::SplitId;

/// The name of a sink that was given none.
pub(crate) const MAIN_SINK: &str = "main";

tokio::task_local! {
    /// The name of the sink that this task is connecting.
    static SINK_NAME: Arc<str>;
}

/// Whether a recorder is installed. With none, no task runs and no request is made for a metric.
pub(crate) fn is_recorded() -> bool {
    // The facade has no such question. Its default recorder is an empty type, and one that keeps
    // any value is not.
    metrics::with_recorder(|recorder| size_of_val(recorder) > 0)
}

pub(crate) fn split_labels(kind: &'static str, split: &SplitId) -> Vec<Label> {
    vec![
        Label::new("connector", kind),
        Label::new("source", split.source().to_owned()),
        Label::new("split", split.name().to_owned()),
    ]
}

pub(crate) fn named_sink_labels(kind: &'static str, name: &str) -> Vec<Label> {
    vec![
        Label::new("connector", kind),
        Label::new("sink", name.to_owned()),
    ]
}

/// The labels `connector` and `sink`, for a sink's own metrics. Call it while the sink
/// [connects](crate::sink::Sink::connect), on that task.
pub fn sink_labels(kind: &'static str) -> Vec<Label> {
    let name = SINK_NAME.try_with(Arc::clone);
    named_sink_labels(kind, name.as_deref().unwrap_or(MAIN_SINK))
}

/// Runs `connecting`, during which [`sink_labels`] gives `name`.
pub(crate) async fn as_sink<F: Future>(name: Arc<str>, connecting: F) -> F::Output {
    SINK_NAME.scope(name, connecting).await
}

#[cfg(test)]
mod tests {
    use metrics_util::debugging::DebuggingRecorder;

    use super::*;

    #[test]
    fn only_an_installed_recorder_counts() {
        assert!(!is_recorded());
        assert!(metrics::with_local_recorder(
            &DebuggingRecorder::new(),
            is_recorded
        ));
    }
}
