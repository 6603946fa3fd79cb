//! The metrics of code that runs on this thread.

use metrics_util::debugging::{DebugValue, DebuggingRecorder};

/// Every metric as `name{labels} value`, sorted.
pub fn metrics(recorder: &DebuggingRecorder) -> Vec<String> {
    let all = recorder.snapshotter().snapshot().into_vec().into_iter();
    let lines = all.map(|(key, _, _, value)| {
        let labels: Vec<_> = key.key().labels().map(|label| label.value()).collect();
        let value = match value {
            DebugValue::Counter(count) => count as f64,
            DebugValue::Gauge(level) => level.0,
            DebugValue::Histogram(values) => values.len() as f64,
        };
        format!("{}{{{}}} {value}", key.key().name(), labels.join(","))
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort();
    lines
}
