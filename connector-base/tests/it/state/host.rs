//! A host of the keyed engine that a test steps by hand, with no reader and no clock of its own.

use connector_base::{
    Record, Result, Timestamp,
    state::{KeyGroups, KeyedEngine, KeyedLogic, KeyedOutput, KeyedSettings},
};

const GROUPS: u16 = 4;

pub(super) fn at(millis: i64) -> Timestamp {
    Timestamp::from_millis(millis)
}

/// A step's header, and then each of its groups.
pub(super) type Stored = Vec<Vec<u8>>;

pub(super) struct Emitted<O> {
    pub(super) results: Vec<(O, Option<Timestamp>)>,
    pub(super) diverted: Vec<(String, Record)>,
    /// The last watermark that has left the step.
    watermark: Option<Timestamp>,
}

impl<O> KeyedOutput<O> for Emitted<O> {
    fn emit(&mut self, element: O, timestamp: Option<Timestamp>) {
        let is_on_time = self.watermark.is_none() || timestamp > self.watermark;
        assert!(is_on_time, "a result is late for the next step");
        self.results.push((element, timestamp));
    }

    fn emit_to(&mut self, output: &str, record: Record) {
        self.diverted.push((output.to_owned(), record));
    }
}

pub(super) struct Host<T, O> {
    engine: KeyedEngine<String>,
    logic: Box<dyn KeyedLogic<String, T, Output = O>>,
    settings: KeyedSettings,
    pub(super) emitted: Emitted<O>,
}

impl<T, O> Host<T, O> {
    pub(super) fn new(logic: impl KeyedLogic<String, T, Output = O> + 'static) -> Self {
        Self::with(KeyedSettings::default(), logic)
    }

    pub(super) fn with(
        settings: KeyedSettings,
        logic: impl KeyedLogic<String, T, Output = O> + 'static,
    ) -> Self {
        let mut host = Self {
            engine: new_engine(),
            logic: Box::new(logic),
            settings,
            emitted: Emitted {
                results: Vec::new(),
                diverted: Vec::new(),
                watermark: None,
            },
        };
        host.restore(&Stored::new()).unwrap();
        host
    }

    pub(super) fn element(
        &mut self,
        key: &str,
        element: T,
        time: impl Into<Option<i64>>,
    ) -> Result<()> {
        let key = key.to_owned();
        let time = time.into().map(at);
        self.logic
            .process(&mut self.engine, &key, element, time, &mut self.emitted)?;
        self.fire();
        Ok(())
    }

    pub(super) fn watermark(&mut self, time: i64) {
        self.engine.advance(at(time));
        self.fire();
        self.emitted.watermark = Some(at(time) - self.engine.delay());
    }

    pub(super) fn clock(&mut self, time: i64) {
        self.engine.advance_clock(at(time));
        self.fire();
    }

    pub(super) fn next_clock_time(&self) -> Option<i64> {
        self.engine.next_clock_time().map(Timestamp::as_millis)
    }

    pub(super) fn end(&mut self) {
        while self.engine.next_last_round().unwrap() {
            self.fire();
        }
    }

    fn fire(&mut self) {
        while self
            .logic
            .fire(&mut self.engine, &mut self.emitted)
            .unwrap()
        {}
    }

    /// The results since the last call.
    pub(super) fn take(&mut self) -> Vec<O> {
        let results = self.emitted.results.drain(..);
        results.map(|(result, _)| result).collect()
    }

    pub(super) fn store(&mut self) -> Stored {
        let mut stored = vec![self.engine.header(|_| true).unwrap()];
        let snapshot = self.engine.snapshot().unwrap();
        for group in 0..GROUPS {
            let mut bytes = Vec::new();
            snapshot.write_group(group, &mut bytes).unwrap();
            stored.push(bytes);
        }
        stored
    }

    /// The bytes in all groups.
    pub(super) fn size(&mut self) -> usize {
        self.store()[1..].iter().map(Vec::len).sum()
    }

    /// Starts again from `stored`, with no watermark.
    pub(super) fn restore(&mut self, stored: &Stored) -> Result<()> {
        self.engine = new_engine();
        self.settings.apply(&mut self.engine)?;
        self.logic.start(&mut self.engine)?;
        if let Some((header, groups)) = stored.split_first() {
            self.engine.restore_header(header)?;
            for (group, bytes) in (0..GROUPS).zip(groups) {
                self.engine.restore(group, bytes)?;
            }
        }
        Ok(())
    }

    pub(super) fn restart(&mut self) {
        let stored = self.store();
        self.restore(&stored).unwrap();
    }
}

fn new_engine() -> KeyedEngine<String> {
    KeyedEngine::new("step", KeyGroups::new(GROUPS).unwrap())
}
