//! Where a run of records came from. They share it, so a record carries one pointer.

use std::{any::Any, fmt, sync::OnceLock};

use super::{Position, SplitId, encoded::Decoder};

pub(crate) struct Origin {
    split: SplitId,
    positions: Box<dyn Positions>,
}

trait Positions: Send + Sync {
    fn get(&self, index: usize) -> Option<&dyn AnyPosition>;
}

/// A position of any source. Most are passed before a snapshot needs them as JSON.
pub(crate) trait AnyPosition: Any + fmt::Display + Send + Sync {
    fn encode(&self) -> serde_json::Result<serde_json::Value>;
}

impl<P: Position> AnyPosition for P {
    fn encode(&self) -> serde_json::Result<serde_json::Value> {
        serde_json::to_value(self)
    }
}

impl<P: Position> Positions for Vec<P> {
    fn get(&self, index: usize) -> Option<&dyn AnyPosition> {
        Some(self.as_slice().get(index)?)
    }
}

/// Few users ask for positions, so these are decoded when the first one is asked for.
struct OnDemand<D, P> {
    records: D,
    positions: OnceLock<Vec<P>>,
}

impl<P: Position, D: Decoder<P>> Positions for OnDemand<D, P> {
    fn get(&self, index: usize) -> Option<&dyn AnyPosition> {
        let decode = || self.records.clone().map(|(_, it)| it).collect();
        Positions::get(self.positions.get_or_init(decode), index)
    }
}

impl Origin {
    pub(super) fn new<P: Position>(split: SplitId, positions: Vec<P>) -> Self {
        let positions = Box::new(positions);
        Self { split, positions }
    }

    pub(super) fn of_encoded<P: Position>(split: SplitId, records: impl Decoder<P>) -> Self {
        let positions = OnceLock::new();
        let positions = Box::new(OnDemand { records, positions });
        Self { split, positions }
    }

    #[inline]
    pub(crate) fn split(&self) -> &SplitId {
        &self.split
    }

    pub(crate) fn display(&self, index: usize) -> Option<&dyn fmt::Display> {
        Some(self.positions.get(index)?)
    }

    pub(crate) fn typed<P: Any>(&self, index: usize) -> Option<&P> {
        let position: &dyn Any = self.positions.get(index)?;
        position.downcast_ref()
    }

    pub(super) fn encode(&self, index: usize) -> serde_json::Result<serde_json::Value> {
        let position = self.positions.get(index);
        position.map_or(Ok(serde_json::Value::Null), AnyPosition::encode)
    }
}
