//! What becomes of the elements that windows or a join can't take: the late ones and the bad ones.

use metrics::Counter;

use crate::{
    Error, ErrorKind, Record, Result, Timestamp, config::Setting, record::ERROR_HEADER,
    state::KeyedOutput,
};

/// A named output, and how an element becomes a record for it.
pub(super) struct Outlet<T> {
    output: String,
    to_record: Box<dyn FnMut(T) -> Result<Record> + Send>,
}

impl<T> Outlet<T> {
    pub(super) fn new(
        output: &str,
        to_record: impl FnMut(T) -> Result<Record> + Send + 'static,
    ) -> Self {
        Self {
            output: output.to_owned(),
            to_record: Box::new(to_record),
        }
    }

    fn record(&mut self, element: T, cause: String) -> Result<Record> {
        let record = (self.to_record)(element)?;
        let error = record.locate(Error::new(ErrorKind::InvalidData, cause));
        Ok(record.with_header(ERROR_HEADER, error.to_string()))
    }
}

pub(super) enum Late<T> {
    /// The default, since to drop an element unasked would silently give wrong results.
    Fail,
    Drop,
    To(Outlet<T>),
}

pub(super) struct Rejects<T> {
    late: Late<T>,
    bad: Option<Outlet<T>>,
    late_count: Counter,
}

impl<T> Rejects<T> {
    pub(super) fn new() -> Self {
        Self {
            late: Late::Fail,
            bad: None,
            late_count: Counter::noop(),
        }
    }

    pub(super) fn set_late(&mut self, late: Late<T>) {
        self.late = late;
    }

    pub(super) fn set_bad(&mut self, bad: Outlet<T>) {
        self.bad = Some(bad);
    }

    pub(super) fn start(&mut self, step: &str) {
        let step = step.to_owned();
        self.late_count = metrics::counter!("connector_late_elements_total", "step" => step);
    }

    pub(super) fn outputs(&self) -> Vec<&str> {
        let mut outputs = Vec::new();
        if let Late::To(outlet) = &self.late {
            outputs.push(outlet.output.as_str());
        }
        if let Some(outlet) = &self.bad {
            outputs.push(outlet.output.as_str());
        }
        outputs
    }

    /// Takes an element of event time `time`, which comes after results up to `closed` were given.
    #[cold]
    pub(super) fn late<O>(
        &mut self,
        what: &str,
        element: T,
        time: Timestamp,
        closed: Timestamp,
        output: &mut dyn KeyedOutput<O>,
    ) -> Result<()> {
        self.late_count.increment(1);
        let cause = || format!("{what} of {time} is late, since results are final up to {closed}");
        match &mut self.late {
            Late::Drop => Ok(()),
            Late::To(outlet) => {
                let record = outlet.record(element, cause())?;
                // A time before 1970 could be refused by the sink, which would fail the job.
                let usable = (time.as_millis() >= 0).then_some(time);
                let timestamp = record.timestamp().or(usable);
                output.emit_to(&outlet.output, record.with_timestamp(timestamp));
                Ok(())
            }
            Late::Fail => {
                let message = format!(
                    "{}: send late elements to an output with {}, or drop them with {}. To wait \
                     longer for them, raise {}",
                    cause(),
                    Setting::new("late_to"),
                    Setting::new("drop_late"),
                    Setting::new("allowed_lateness"),
                );
                Err(Error::new(ErrorKind::InvalidData, message))
            }
        }
    }

    /// Takes an element that has no event time, or one that is too near the end of the range.
    #[cold]
    pub(super) fn bad<O>(
        &mut self,
        what: &str,
        element: T,
        time: Option<Timestamp>,
        output: &mut dyn KeyedOutput<O>,
    ) -> Result<()> {
        let cause = match time {
            Some(time) => format!("{what} has the event time {time}, which overflows its window"),
            None => format!("{what} has no event time"),
        };
        let Some(outlet) = &mut self.bad else {
            let setting = Setting::new("bad_to");
            let message = format!("{cause}: send such elements to an output with {setting}");
            return Err(Error::new(ErrorKind::InvalidData, message));
        };
        // No sink would take that time.
        let record = outlet.record(element, cause)?.with_timestamp(None);
        output.emit_to(&outlet.output, record);
        Ok(())
    }
}
