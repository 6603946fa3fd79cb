//! The process's Prometheus recorder, which removes the series of splits that have gone.

use std::{sync::Mutex, thread, time::Duration};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
use metrics_util::MetricKindMask;

use crate::{Error, Result, lock, telemetry::LiveSeries};

/// How long the last values of a split stay to be scraped.
const LINGER: Duration = Duration::from_secs(300);
/// How often the samples of histograms are counted into their buckets, which frees them.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);
const UPKEEPS_PER_SWEEP: u32 = 6;
/// In seconds: from a local disk to a request that times out.
const BUCKETS: [f64; 14] = [
    0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0,
];

static PAGE: Mutex<Option<PrometheusHandle>> = Mutex::new(None);

/// Installs the recorder, unless an earlier call has, and gives what renders its page.
pub(super) fn install() -> Result<PrometheusHandle> {
    let mut installed = lock(&PAGE);
    if let Some(page) = &*installed {
        return Ok(page.clone());
    }
    let exporter = Exporter::new(LINGER)?;
    exporter.series.install()?;
    let page = installed.insert(exporter.page.clone());
    // A recorder can't be removed, so this lasts as long as the process.
    thread::Builder::new()
        .name("metrics".into())
        .spawn(move || exporter.maintain())?;
    Ok(page.clone())
}

struct Exporter {
    series: LiveSeries<PrometheusRecorder>,
    page: PrometheusHandle,
}

impl Exporter {
    fn new(linger: Duration) -> Result<Self> {
        let kinds = MetricKindMask::COUNTER | MetricKindMask::GAUGE;
        let builder = PrometheusBuilder::new().idle_timeout(kinds, Some(linger));
        let builder = builder.set_buckets(&BUCKETS).map_err(Error::other)?;
        let recorder = builder.build_recorder();
        let page = recorder.handle();
        let series = LiveSeries::new(recorder);
        Ok(Self { series, page })
    }

    fn maintain(&self) {
        loop {
            for _ in 0..UPKEEPS_PER_SWEEP {
                thread::sleep(UPKEEP_INTERVAL);
                self.page.run_upkeep();
            }
            self.sweep();
        }
    }

    /// The exporter removes idle series only as it renders the page, and nobody may be scraping.
    fn sweep(&self) -> String {
        self.series.refresh();
        self.page.render()
    }
}

#[cfg(test)]
mod tests {
    use connector_testing::eventually_blocking;

    use super::*;
    use crate::{SplitId, telemetry::split_labels};

    #[test]
    fn the_series_of_ended_splits_go_and_quiet_ones_stay() {
        let exporter = Exporter::new(Duration::ZERO).unwrap();
        let _local = metrics::set_default_local_recorder(&exporter.series);
        let count_one = |split: &str| {
            let labels = split_labels("memory", &SplitId::new("in", split));
            let counter = metrics::counter!("records_total", labels);
            counter.increment(1);
            counter
        };
        let _held = count_one("stays");
        drop(count_one("ends"));
        metrics::gauge!("of_no_split").set(2);

        assert!(exporter.sweep().contains(r#"split="ends"} 1"#));
        eventually_blocking("the ended split's series to go", || {
            !exporter.sweep().contains("ends")
        });
        let page = exporter.sweep();
        assert!(page.contains(r#"split="stays"} 1"#), "{page}");
        assert!(page.contains("of_no_split 2"), "{page}");
    }
}
