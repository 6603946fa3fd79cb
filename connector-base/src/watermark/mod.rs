//! Event time: watermarks, idleness and alignment.

mod config;
mod gate;
mod group;
mod level;
mod membership;
mod settings;
mod stamper;
mod tree;

pub(crate) use gate::{Alignment, Gate, Hold, Turn};
pub use group::{AlignmentGroup, AlignmentLimit, AlignmentReport};
pub(crate) use level::{Drift, Level};
pub(crate) use membership::Membership;
pub use settings::{WatermarkGenerator, Watermarks};
pub(crate) use stamper::{Lookahead, Stamper, Stamps};
