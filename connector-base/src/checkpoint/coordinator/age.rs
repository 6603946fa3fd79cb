//! The metric of how old a job's last checkpoint is.

use std::time::Duration;

use tokio::sync::watch;

use crate::{
    Timestamp,
    checkpoint::CompletedCheckpoint,
    runtime::task::{self, Task},
    telemetry::is_recorded,
};

const TICK: Duration = Duration::from_secs(1);

/// Keeps the gauge growing between checkpoints, however long the next is held up.
pub(super) struct AgeMeter {
    cut: watch::Sender<Timestamp>,
    _ticker: Option<Task<()>>,
}

impl AgeMeter {
    /// The age counts from now until there is a checkpoint.
    pub(super) fn start() -> Self {
        let (cut, cuts) = watch::channel(Timestamp::now());
        let mut ticker = None;
        if is_recorded()
            && let Ok(runtime) = task::runtime(None)
        {
            let gauge = metrics::gauge!("connector_checkpoint_age_seconds");
            ticker = Some(Task::spawn(&runtime, async move {
                loop {
                    let cut = cuts.borrow().as_millis();
                    let millis = Timestamp::now().as_millis().saturating_sub(cut);
                    gauge.set(millis.max(0) as f64 / 1000.0);
                    tokio::time::sleep(TICK).await;
                }
            }));
        }
        Self {
            cut,
            _ticker: ticker,
        }
    }

    /// Counts from the cut of `checkpoint`, which a restart would now go back to.
    pub(super) fn count_from(&self, checkpoint: &CompletedCheckpoint) {
        self.cut.send_replace(checkpoint.timestamp());
    }
}
