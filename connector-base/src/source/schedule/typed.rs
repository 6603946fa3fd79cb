//! The records of one fetch whose values or times come from a [`Decoder`](crate::decode::Decoder).

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
    vec,
};

use serde_json::Value;

use crate::{
    Error, Record, Result, SplitId, Timestamp,
    decode::{Session, Values, Visit},
    record::Origin,
    source::connector::{Reach, Segment},
    time::Level,
    watermark::Lookahead,
};

/// Records that are decoded one by one, each as it becomes the next. So the gate knows the time in
/// the next record, while the rest wait as the bytes that the budget was charged for.
pub(crate) struct Typed {
    /// The next record, once it has been decoded. The session holds its value.
    next: Option<Record>,
    /// The server's timestamp of the record that was decoded last. Its origin could tell that only
    /// by decoding all its records again.
    read_time: Option<Timestamp>,
    rest: Waiting,
    /// The mutex is never locked. It keeps a reader `Sync` though the values need not be.
    sessions: Mutex<Sessions>,
    ahead: Lookahead,
    /// What the source calls a position, for errors.
    position_name: &'static str,
}

/// The decoders that have been prepared for a fetch.
pub(crate) struct Sessions {
    /// It gives each record its time, before `value` sees the record.
    pub(crate) time: Option<Box<dyn Session>>,
    pub(crate) value: Option<Box<dyn Session>>,
}

impl Typed {
    pub(crate) fn new(
        records: Waiting,
        sessions: Sessions,
        ahead: Lookahead,
        position_name: &'static str,
    ) -> Self {
        Self {
            next: None,
            read_time: None,
            rest: records,
            sessions: Mutex::new(sessions),
            ahead,
            position_name,
        }
    }

    /// Decodes the next record, unless that has been done.
    pub(super) fn open(&mut self) -> Result<()> {
        if self.next.is_some() {
            return Ok(());
        }
        let mut first = Vec::with_capacity(1);
        let mut values = Values::default();
        if self.decode_next(&mut first, &mut values)? {
            self.hold(&mut first, &mut values);
        }
        Ok(())
    }

    /// Takes back the record that was decoded last, and its value, until the split's next turn.
    fn hold(&mut self, out: &mut Vec<Record>, values: &mut Values) {
        self.next = out.pop();
        if let Some(session) = &mut unlocked(&mut self.sessions).value {
            session.hold(values);
        }
    }

    /// Decodes the record after the one that was decoded last, and says whether there was one.
    ///
    /// It and its value are built at the ends of `out` and `values`, where they will most likely stay.
    #[inline(always)]
    fn decode_next(&mut self, out: &mut Vec<Record>, values: &mut Values) -> Result<bool> {
        let Some(record) = self.rest.advance(out) else {
            return Ok(false);
        };
        self.read_time = record.timestamp();
        if let Err(error) = unlocked(&mut self.sessions).decode(record, values) {
            let error = locate(error, record, self.position_name);
            out.pop();
            return Err(error);
        }
        self.ahead.see(record.timestamp());
        Ok(true)
    }

    /// The watermark that the records so far allow, with the next one.
    #[inline]
    pub(super) fn level(&self) -> Level {
        self.ahead.level()
    }

    /// Hands out the records that are in reach, and says whether any is left. An error follows the
    /// records that were handed out.
    pub(super) fn take(
        &mut self,
        reach: &Reach,
        out: &mut Vec<Record>,
        values: &mut Values,
    ) -> Result<bool> {
        if self.level() > reach.limit || out.len() >= reach.full {
            return Ok(true);
        }
        let Some(record) = self.next.take() else {
            return Ok(false);
        };
        out.push(record);
        if let Some(session) = &mut unlocked(&mut self.sessions).value {
            session.hand_out(values, out.capacity());
        }
        while self.decode_next(out, values)? {
            if self.level() > reach.limit || out.len() > reach.full {
                self.hold(out, values);
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The server's timestamp of the next record, or of the last once all are handed out.
    pub(super) fn read_time(&self) -> Option<Timestamp> {
        self.read_time
    }

    /// Where reading resumes, if some of the records have been handed out.
    pub(super) fn position(&self) -> Option<serde_json::Result<Value>> {
        self.rest.position()
    }
}

#[inline]
fn unlocked(sessions: &mut Mutex<Sessions>) -> &mut Sessions {
    sessions.get_mut().unwrap_or_else(PoisonError::into_inner)
}

#[cold]
fn locate(error: Error, record: &Record, position_name: &str) -> Error {
    match record.position() {
        Some(position) => error.context(format_args!("{position_name} {position}")),
        None => error,
    }
}

impl Sessions {
    /// Gives `record` its event time, and adds its value to `values`.
    #[inline]
    fn decode(&mut self, record: &mut Record, values: &mut Values) -> Result<()> {
        if let Some(session) = &mut self.time {
            match session.time(record) {
                Ok(time) => record.set_timestamp(time),
                Err(error) => return self.reject(record, error, values),
            }
        }
        if let Some(session) = &mut self.value {
            let time = session.decode(record, values)?;
            record.set_timestamp(time);
        }
        Ok(())
    }

    #[cold]
    fn reject(&mut self, record: &mut Record, error: Error, values: &mut Values) -> Result<()> {
        let Some(session) = &mut self.value else {
            return Err(error);
        };
        session.reject(record, error, values)?;
        record.set_timestamp(None);
        Ok(())
    }
}

/// The records that no decoder has seen yet, in the form in which their connector gave them.
pub(crate) enum Waiting {
    Listed {
        records: vec::IntoIter<Record>,
        origin: Arc<Origin>,
        /// How many have left the list.
        given: usize,
    },
    Segments {
        segments: VecDeque<Box<dyn Segment>>,
        split: SplitId,
    },
}

impl Waiting {
    /// `records` must have been given their `origin`.
    pub(crate) fn listed(records: Vec<Record>, origin: Arc<Origin>) -> Self {
        Self::Listed {
            records: records.into_iter(),
            origin,
            given: 0,
        }
    }

    pub(crate) fn segments(segments: Vec<Box<dyn Segment>>, split: &SplitId) -> Self {
        Self::Segments {
            segments: segments.into(),
            split: split.clone(),
        }
    }

    /// Counts the record that was given last as handed out, and adds the one after it to `out`.
    #[inline]
    fn advance<'a>(&mut self, out: &'a mut Vec<Record>) -> Option<&'a mut Record> {
        match self {
            Self::Listed { records, given, .. } => {
                *given += 1;
                out.push(records.next()?);
            }
            Self::Segments { segments, split } => {
                while !segments.front_mut()?.advance(split, out) {
                    segments.pop_front();
                }
            }
        }
        out.last_mut()
    }

    fn position(&self) -> Option<serde_json::Result<Value>> {
        match self {
            Self::Listed { origin, given, .. } => {
                // The record that was given last has not been handed out.
                let last_handed_out = given.checked_sub(2)?;
                Some(origin.encode(last_handed_out))
            }
            Self::Segments { segments, .. } => segments.front()?.position(),
        }
    }
}

impl Visit for Waiting {
    fn visit(&self, visitor: &mut dyn FnMut(&Record)) {
        match self {
            Self::Listed { records, .. } => records.as_slice().iter().for_each(visitor),
            Self::Segments { segments, split } => {
                for segment in segments {
                    segment.preview(split, visitor);
                }
            }
        }
    }
}
