//! Metrics whose series go when their splits do.

use std::{
    collections::{HashMap, HashSet, hash_map},
    fmt,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, Key, KeyName, Level, Metadata, Recorder,
    SharedString, Unit,
};

use crate::{Error, ErrorKind, Result, SplitId, lock};

const METADATA: Metadata<'static> = Metadata::new(module_path!(), Level::INFO, None);

static RECORDER_FORGETS: AtomicBool = AtomicBool::new(false);

/// Whether the process's recorder removes the series of splits that have gone.
pub(crate) fn recorder_forgets() -> bool {
    RECORDER_FORGETS.load(Ordering::Relaxed)
}

/// Wraps a recorder that removes idle counters and gauges, so that it removes only those of splits
/// that are no longer read.
///
/// The `metrics` facade can't remove a series. An exporter's idle timeout can, but on its own it
/// also takes the series of a quiet producer or a stalled reader, and those never come back. Call
/// [`refresh`](Self::refresh) several times in each timeout. Clones share one recorder.
pub struct LiveSeries<R>(Arc<Shared<R>>);

struct Shared<R> {
    recorder: R,
    series: Mutex<Series>,
}

#[derive(Default)]
struct Series {
    counters: HashMap<Key, Arc<Handle<Counter>>>,
    gauges: HashMap<Key, Arc<Handle<Gauge>>>,
}

/// The wrapped recorder's handle. It is replaced at each refresh, in case its series was removed
/// while the process stood still.
struct Handle<T>(Mutex<T>);

impl<R: Recorder> LiveSeries<R> {
    /// Wraps `recorder`, which must have an idle timeout for counters and gauges.
    pub fn new(recorder: R) -> Self {
        let series = Mutex::default();
        Self(Arc::new(Shared { recorder, series }))
    }

    /// Makes it the process's recorder. Readers then give every split its own series, however many
    /// have come and gone.
    pub fn install(&self) -> Result<()>
    where
        R: Send + Sync + 'static,
    {
        if metrics::set_global_recorder(self.clone()).is_err() {
            let message = "this process already has a metrics recorder";
            return Err(Error::new(ErrorKind::Config, message));
        }
        RECORDER_FORGETS.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Touches every series, without changing its value, except those of splits that have gone.
    pub fn refresh(&self) {
        let recorder = &self.0.recorder;
        let mut series = lock(&self.0.series);
        series.forget_departed();
        for (key, handle) in &series.counters {
            let counter = recorder.register_counter(key, &METADATA);
            counter.increment(0);
            *lock(&handle.0) = counter;
        }
        for (key, handle) in &series.gauges {
            let gauge = recorder.register_gauge(key, &METADATA);
            gauge.increment(0.0);
            *lock(&handle.0) = gauge;
        }
    }
}

impl Series {
    /// A split has gone once nobody holds a handle for any of its series.
    fn forget_departed(&mut self) {
        let held = held_keys(self.counters.iter()).chain(held_keys(self.gauges.iter()));
        let present: HashSet<_> = held.filter_map(split_of).collect();
        let stays = |key: &Key| split_of(key).is_none_or(|split| present.contains(&split));
        self.counters.retain(|key, _| stays(key));
        self.gauges.retain(|key, _| stays(key));
    }
}

/// The series whose handle someone holds beside the recorder itself.
fn held_keys<T>(handles: hash_map::Iter<'_, Key, Arc<T>>) -> impl Iterator<Item = &Key> {
    let held = handles.filter(|(_, handle)| Arc::strong_count(handle) > 1);
    held.map(|(key, _)| key)
}

/// The split that a series is about, if its labels name one.
fn split_of(key: &Key) -> Option<SplitId> {
    let source = key.labels().find(|label| label.key() == "source")?;
    let split = key.labels().find(|label| label.key() == "split")?;
    Some(SplitId::new(source.value(), split.value()))
}

impl<R: Recorder> Recorder for LiveSeries<R> {
    fn describe_counter(&self, name: KeyName, unit: Option<Unit>, text: SharedString) {
        self.0.recorder.describe_counter(name, unit, text);
    }

    fn describe_gauge(&self, name: KeyName, unit: Option<Unit>, text: SharedString) {
        self.0.recorder.describe_gauge(name, unit, text);
    }

    fn describe_histogram(&self, name: KeyName, unit: Option<Unit>, text: SharedString) {
        self.0.recorder.describe_histogram(name, unit, text);
    }

    fn register_counter(&self, key: &Key, metadata: &Metadata<'_>) -> Counter {
        let counter = Handle(Mutex::new(self.0.recorder.register_counter(key, metadata)));
        let mut series = lock(&self.0.series);
        let entry = series.counters.entry(key.to_retained());
        Counter::from_arc(entry.or_insert_with(|| Arc::new(counter)).clone())
    }

    fn register_gauge(&self, key: &Key, metadata: &Metadata<'_>) -> Gauge {
        let gauge = Handle(Mutex::new(self.0.recorder.register_gauge(key, metadata)));
        let mut series = lock(&self.0.series);
        let entry = series.gauges.entry(key.to_retained());
        Gauge::from_arc(entry.or_insert_with(|| Arc::new(gauge)).clone())
    }

    fn register_histogram(&self, key: &Key, metadata: &Metadata<'_>) -> Histogram {
        self.0.recorder.register_histogram(key, metadata)
    }
}

impl CounterFn for Handle<Counter> {
    fn increment(&self, value: u64) {
        lock(&self.0).increment(value);
    }

    fn absolute(&self, value: u64) {
        lock(&self.0).absolute(value);
    }
}

impl GaugeFn for Handle<Gauge> {
    fn increment(&self, value: f64) {
        lock(&self.0).increment(value);
    }

    fn decrement(&self, value: f64) {
        lock(&self.0).decrement(value);
    }

    fn set(&self, value: f64) {
        lock(&self.0).set(value);
    }
}

impl<R> Clone for LiveSeries<R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<R> fmt::Debug for LiveSeries<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LiveSeries").finish_non_exhaustive()
    }
}
