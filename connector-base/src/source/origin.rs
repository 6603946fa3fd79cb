//! Where the records of one fetch came from. They share it, so a record carries one pointer.

use std::{any::Any, fmt};

use super::{Position, SplitId};

pub(crate) struct Origin {
    split: SplitId,
    positions: Box<dyn Positions>,
}

trait Positions: Any + Send + Sync {
    fn display(&self, index: usize) -> Option<&dyn fmt::Display>;
    fn encode(&self, index: usize) -> serde_json::Result<serde_json::Value>;
}

impl<P: Position> Positions for Vec<P> {
    fn display(&self, index: usize) -> Option<&dyn fmt::Display> {
        self.get(index).map(|position| position as _)
    }

    fn encode(&self, index: usize) -> serde_json::Result<serde_json::Value> {
        serde_json::to_value(self.get(index))
    }
}

impl Origin {
    pub(crate) fn new<P: Position>(split: SplitId, positions: Vec<P>) -> Self {
        let positions = Box::new(positions);
        Self { split, positions }
    }

    #[inline]
    pub(crate) fn split(&self) -> &SplitId {
        &self.split
    }

    pub(crate) fn display(&self, index: usize) -> Option<&dyn fmt::Display> {
        self.positions.display(index)
    }

    pub(crate) fn typed<P: Any>(&self, index: usize) -> Option<&P> {
        let positions: &dyn Any = &*self.positions;
        positions.downcast_ref::<Vec<P>>()?.get(index)
    }

    pub(crate) fn encode(&self, index: usize) -> serde_json::Result<serde_json::Value> {
        self.positions.encode(index)
    }
}
