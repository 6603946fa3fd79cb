//! Where a run of records came from. They share it, so a record carries one pointer.

use std::{
    any::{Any, TypeId},
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use super::{AnyPosition, Decoder, Position, Record};
use crate::{SplitId, TopicPartition, time::Level};

/// The split and the positions of a run of records. Each record holds its index in the run.
pub(crate) struct Origin {
    split: SplitId,
    positions: Box<dyn Positions>,
    wrappers: Wrappers,
    times: Times,
    locator: Option<Arc<Locator>>,
    /// The memory that any of its records may keep alive.
    bytes: usize,
    /// Who last asked for [`bytes_new_to`](Self::bytes_new_to).
    counted_by: AtomicUsize,
}

/// What a source says of one split, so that its records can tell where they were read.
#[derive(Debug)]
pub(crate) struct Locator {
    pub(crate) partition: TopicPartition,
    /// Gives the offset in one of the source's positions.
    pub(crate) offset: fn(&dyn Any) -> Option<i64>,
}

/// The timestamps that a run of records was read with.
enum Times {
    Same(Level),
    Each(Box<[Level]>),
    /// The records are still in memory as the server sent them, and the positions have them.
    Encoded,
}

/// Gives the position that another one wraps, as that of a hybrid source does.
pub(crate) type Unwrap = fn(&dyn Any) -> Option<&dyn Any>;

/// What has been wrapped around a connector's own positions, innermost first.
pub(crate) type Wrappers = Vec<Unwrap>;

/// The positions of a run of records, whatever their type.
trait Positions: Send + Sync {
    fn get(&self, index: usize) -> Option<&dyn AnyPosition>;

    /// The type of each position. Unlike `get`, it decodes nothing.
    fn position_type(&self) -> TypeId;

    /// A list of the one position at `index`.
    fn only(&self, index: usize) -> Box<dyn Positions>;

    /// The timestamp of the record at `index`, if that can be decoded again.
    fn time(&self, _index: usize) -> Level {
        Level::UNSET
    }
}

impl<P: Position> Positions for Vec<P> {
    fn get(&self, index: usize) -> Option<&dyn AnyPosition> {
        Some(self.as_slice().get(index)?)
    }

    fn position_type(&self) -> TypeId {
        TypeId::of::<P>()
    }

    fn only(&self, index: usize) -> Box<dyn Positions> {
        Box::new(Self::from_iter(self.as_slice().get(index).cloned()))
    }
}

/// Few users ask for positions, so these are decoded when the first one is asked for.
struct OnDemand<D, P> {
    records: D,
    decoded: OnceLock<(Vec<P>, Vec<Level>)>,
}

impl<P: Position, D: Decoder<P>> OnDemand<D, P> {
    /// Each record's position and timestamp.
    fn decoded(&self) -> &(Vec<P>, Vec<Level>) {
        self.decoded.get_or_init(|| {
            let records = self.records.clone();
            records
                .map(|(record, position)| (position, time_of(&record)))
                .unzip()
        })
    }

    fn all(&self) -> &Vec<P> {
        &self.decoded().0
    }
}

impl<P: Position, D: Decoder<P>> Positions for OnDemand<D, P> {
    fn get(&self, index: usize) -> Option<&dyn AnyPosition> {
        Positions::get(self.all(), index)
    }

    fn position_type(&self) -> TypeId {
        TypeId::of::<P>()
    }

    fn only(&self, index: usize) -> Box<dyn Positions> {
        self.all().only(index)
    }

    fn time(&self, index: usize) -> Level {
        let (_, times) = self.decoded();
        times.as_slice().get(index).copied().unwrap_or_default()
    }
}

#[inline]
fn time_of(record: &Record) -> Level {
    record.timestamp().into()
}

impl Origin {
    pub(crate) fn new<P: Position>(split: SplitId, positions: Vec<P>) -> Self {
        let positions = Box::new(positions);
        Self::of(split, positions)
    }

    pub(crate) fn of_encoded<P: Position>(split: SplitId, records: impl Decoder<P>) -> Self {
        let decoded = OnceLock::new();
        let positions = Box::new(OnDemand { records, decoded });
        Self {
            times: Times::Encoded,
            ..Self::of(split, positions)
        }
    }

    fn of(split: SplitId, positions: Box<dyn Positions>) -> Self {
        Self {
            split,
            positions,
            wrappers: Wrappers::new(),
            times: Times::Same(Level::UNSET),
            locator: None,
            bytes: 0,
            counted_by: AtomicUsize::new(0),
        }
    }

    /// Says what is wrapped around the connector's own positions.
    pub(crate) fn wrapped(mut self, wrappers: Wrappers) -> Self {
        self.wrappers = wrappers;
        self
    }

    /// Keeps the timestamps of its `records`, before anything replaces them.
    pub(crate) fn timed(mut self, records: &[Record]) -> Self {
        let first = records.first().map(time_of).unwrap_or_default();
        self.times = if records.iter().all(|record| time_of(record) == first) {
            Times::Same(first)
        } else {
            Times::Each(records.iter().map(time_of).collect())
        };
        self
    }

    /// Says what its split is in its system's terms.
    pub(crate) fn located(mut self, locator: Option<Arc<Locator>>) -> Self {
        self.locator = locator;
        self
    }

    /// Says how much memory its records share.
    pub(crate) fn holding(mut self, bytes: usize) -> Self {
        self.bytes = bytes;
        self
    }

    /// The origin of the record at `index` alone, which has index 0 in it.
    pub(super) fn only(&self, index: usize) -> Self {
        Self {
            wrappers: self.wrappers.clone(),
            times: Times::Same(self.time(index)),
            locator: self.locator.clone(),
            ..Self::of(self.split.clone(), self.positions.only(index))
        }
    }

    /// The memory that its records share, or 0 if `asker` was the last to ask and so has counted
    /// it already. No asker has the number 0.
    #[inline]
    pub(crate) fn bytes_new_to(&self, asker: usize) -> usize {
        if self.counted_by.load(Relaxed) == asker {
            return 0;
        }
        self.counted_by.store(asker, Relaxed);
        self.bytes
    }

    #[inline]
    pub(crate) fn split(&self) -> &SplitId {
        &self.split
    }

    #[inline]
    pub(super) fn partition(&self) -> Option<&TopicPartition> {
        Some(&self.locator.as_ref()?.partition)
    }

    pub(super) fn offset(&self, index: usize) -> Option<i64> {
        let position: &dyn Any = self.positions.get(index)?;
        (self.locator.as_ref()?.offset)(position)
    }

    /// The timestamp that the record at `index` was read with.
    pub(super) fn time(&self, index: usize) -> Level {
        match &self.times {
            Times::Same(time) => *time,
            Times::Each(times) => times.get(index).copied().unwrap_or_default(),
            Times::Encoded => self.positions.time(index),
        }
    }

    /// Whether [`time`](Self::time) has to decode all of its records again.
    pub(super) fn is_encoded(&self) -> bool {
        matches!(self.times, Times::Encoded)
    }

    pub(super) fn display(&self, index: usize) -> Option<&dyn fmt::Display> {
        Some(self.positions.get(index)?)
    }

    /// The position at `index` as a `P`, which may be any of the types that are wrapped in it.
    pub(super) fn typed<P: Any>(&self, index: usize) -> Option<&P> {
        // Asking whether a record is of another connector must not decode its whole run again.
        if self.wrappers.is_empty() && self.positions.position_type() != TypeId::of::<P>() {
            return None;
        }
        let mut position: &dyn Any = self.positions.get(index)?;
        for unwrap in self.wrappers.iter().rev() {
            if position.is::<P>() {
                break;
            }
            position = unwrap(position)?;
        }
        position.downcast_ref()
    }

    pub(crate) fn encode(&self, index: usize) -> serde_json::Result<serde_json::Value> {
        match self.positions.get(index) {
            Some(position) => position.encode(),
            None => Ok(serde_json::Value::Null),
        }
    }
}
