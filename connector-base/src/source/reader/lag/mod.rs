//! Keeps the lag of a reader's splits up to date, whether or not the reader is polled.
//!
//! The reader says how a split stands after a chunk or a batch, and once a second. Two tasks for
//! each source do the rest: one sets the gauges, and one asks the server about the splits that have
//! had no news from a fetch. A split's `estimate` puts it all together.

mod estimate;

use std::{
    sync::{Arc, Mutex, Weak},
    time::Duration,
};

use estimate::{Estimate, Question};
use metrics::{Gauge, Label};
use tokio::runtime::Handle;

use crate::{
    Result, SplitId, Timestamp,
    host::SplitState,
    lock,
    runtime::task::Task,
    source::{connector::LagSurvey, erased::AnyClient, schedule::Slot},
    telemetry::split_labels,
};

const TICK: Duration = Duration::from_secs(1);
/// This is a last resort: connectors time out their own requests sooner.
const SURVEY_TIMEOUT: Duration = Duration::from_secs(120);

/// The lag of one source's splits. Dropping it stops its tasks.
pub(super) struct SourceLag {
    kind: &'static str,
    survey: LagSurvey,
    splits: Splits,
    _publisher: Task<()>,
    _surveyor: Option<Task<()>>,
}

/// The reader's handle on one split's lag. Once it is dropped, the gauges keep their last values.
pub(super) struct SplitLag {
    tracked: Arc<Mutex<Tracked>>,
    is_surveyed: bool,
}

#[derive(Clone, Default)]
struct Splits(Arc<Mutex<Vec<Weak<Mutex<Tracked>>>>>);

struct Tracked {
    estimate: Estimate,
    /// What to ask the server about, and how many records had been handed out there.
    place: Option<(SplitState, u64)>,
    labels: Vec<Label>,
    /// A gauge is made with its first value, since it would show a lag of 0 until then.
    records: Option<Gauge>,
    seconds: Option<Gauge>,
}

impl SourceLag {
    pub(super) fn start(kind: &'static str, client: &AnyClient, runtime: &Handle) -> Self {
        let survey = client.lag_survey();
        let splits = Splits::default();
        let mut surveyor = None;
        if survey != LagSurvey::None {
            let surveying = keep_surveying(splits.clone(), client.clone());
            surveyor = Some(Task::spawn(runtime, surveying));
        }
        Self {
            kind,
            survey,
            _publisher: Task::spawn(runtime, keep_publishing(splits.clone())),
            _surveyor: surveyor,
            splits,
        }
    }

    /// Starts on a split. Nothing is known of it from before `since`.
    pub(super) fn track(&self, split: &SplitId, since: Timestamp) -> SplitLag {
        let tracked = Arc::new(Mutex::new(Tracked {
            estimate: Estimate::new(self.survey, since),
            place: None,
            labels: split_labels(self.kind, split),
            records: None,
            seconds: None,
        }));
        lock(&self.splits.0).push(Arc::downgrade(&tracked));
        SplitLag {
            tracked,
            is_surveyed: self.survey != LagSurvey::None,
        }
    }
}

impl SplitLag {
    /// Notes how `slot` stands after `records` more. Its answers are from after `not_before`.
    pub(super) fn observe(&self, records: u64, slot: &Slot, not_before: Timestamp) {
        let mut tracked = lock(&self.tracked);
        tracked
            .estimate
            .observe(records, slot.standing(), not_before);
    }

    /// Notes the position of `slot`, which was just observed, and sets the gauges.
    pub(super) fn publish(&self, slot: &Slot, now: Timestamp) {
        // A position that can't be encoded fails the next snapshot, which reports it.
        let state = self.is_surveyed.then(|| slot.snapshot().ok()).flatten();
        let mut tracked = lock(&self.tracked);
        let handed_out = tracked.estimate.handed_out();
        tracked.place = state.map(|state| (state, handed_out));
        tracked.publish(now);
    }

    /// Says that nothing of the split is pending here, since it has left the reader.
    pub(super) fn finish(self) {
        let mut tracked = lock(&self.tracked);
        tracked.estimate.finish();
        tracked.publish(Timestamp::now());
    }
}

impl Splits {
    /// Those that are still read. The others are forgotten.
    fn current(&self) -> Vec<Arc<Mutex<Tracked>>> {
        let mut splits = lock(&self.0);
        splits.retain(|split| split.strong_count() > 0);
        splits.iter().filter_map(Weak::upgrade).collect()
    }
}

impl Tracked {
    fn publish(&mut self, now: Timestamp) {
        let labels = &self.labels;
        if let Some(records) = self.estimate.records() {
            let register = || metrics::gauge!("connector_pending_records", labels.clone());
            let gauge = self.records.get_or_insert_with(register);
            gauge.set(records as f64);
        }
        if let Some(time) = self.estimate.time(now) {
            let register = || metrics::gauge!("connector_lag_seconds", labels.clone());
            self.seconds.get_or_insert_with(register).set(time);
        }
    }

    /// The split to ask the server about, if that is due.
    fn question(&mut self, now: Timestamp) -> Option<(SplitState, Question)> {
        let (state, handed_out) = self.place.as_ref()?;
        let question = Question {
            handed_out: *handed_out,
            at: now,
        };
        self.estimate.ask(now).then(|| (state.clone(), question))
    }
}

async fn keep_publishing(splits: Splits) -> Result<()> {
    loop {
        tokio::time::sleep(TICK).await;
        let now = Timestamp::now();
        for split in splits.current() {
            lock(&split).publish(now);
        }
    }
}

async fn keep_surveying(splits: Splits, client: AnyClient) -> Result<()> {
    loop {
        tokio::time::sleep(TICK).await;
        survey(&splits, &client).await;
    }
}

/// Asks about the splits that are due. A failure only leaves their lag as it was: if it matters,
/// the fetches meet it too.
async fn survey(splits: &Splits, client: &AnyClient) {
    let now = Timestamp::now();
    let mut states = Vec::new();
    let mut asked = Vec::new();
    for split in splits.current() {
        let question = lock(&split).question(now);
        if let Some((state, question)) = question {
            states.push(state);
            asked.push((split, question));
        }
    }
    if asked.is_empty() {
        return;
    }
    match tokio::time::timeout(SURVEY_TIMEOUT, client.lag(&states)).await {
        Ok(Ok(lags)) => {
            for ((split, question), lag) in asked.into_iter().zip(lags) {
                lock(&split).estimate.answer(question, lag);
            }
        }
        Ok(Err(error)) => tracing::debug!("the server didn't tell the lag: {error:#}"),
        Err(_) => tracing::debug!("the server didn't tell the lag in {SURVEY_TIMEOUT:?}"),
    }
}
