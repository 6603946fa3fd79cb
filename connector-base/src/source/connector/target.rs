//! Where a seek moves a split to.

use std::str::FromStr;

use super::Start;
use crate::{Error, ErrorKind, Result};

/// Where a [seek](crate::checkpoint::Seek) moves a split to.
///
/// As text it is `earliest`, `latest`, a date with or without a time, or else a position.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum SeekTarget {
    /// Where a new job with this start would begin.
    Start(Start),
    /// The next record to read, as its system writes it: an offset, a line's number, a sequence
    /// number or a message id. Kinesis and Pulsar also take [`AFTER`](Self::AFTER) before it.
    Position(String),
}

impl SeekTarget {
    /// Stands before the last record that was read, where the next one's position isn't known.
    pub const AFTER: &str = "after:";
}

impl From<Start> for SeekTarget {
    fn from(start: Start) -> Self {
        Self::Start(start)
    }
}

impl FromStr for SeekTarget {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // A bare number is a position, though it would also read as a Unix time.
        let is_number = text.split(':').all(|part| part.parse::<f64>().is_ok());
        Ok(match text {
            "" => return Err(Error::new(ErrorKind::Config, "the position is empty")),
            "earliest" => Start::Earliest.into(),
            "latest" => Start::Latest.into(),
            _ => match text.parse() {
                Ok(time) if !is_number => Start::At(time).into(),
                _ => Self::Position(text.to_owned()),
            },
        })
    }
}
