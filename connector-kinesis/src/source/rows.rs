//! Splits as the rows of a lease table hold them, whether we or KCL wrote them.

use connector_base::{Start, Timestamp, source::Split};
use serde::{Deserialize, Serialize};

use super::{KinesisPosition, KinesisShard, KinesisSource, position::Place};
use crate::lease::{Checkpoint, Lease, Progress};

/// What a row keeps beside KCL's checkpoint. The row's version covers its form.
#[derive(Serialize, Deserialize)]
struct Stored {
    shard: KinesisShard,
    position: KinesisPosition,
}

/// What to store for `split`, with the base's note.
pub(super) fn progress(split: &Split<KinesisSource>, note: Option<&str>) -> Progress {
    let checkpoint = match &split.position().place {
        _ if split.is_closed() => Checkpoint::ShardEnd,
        Place::Oldest => Checkpoint::TrimHorizon,
        Place::Time(_) => Checkpoint::AtTimestamp,
        Place::After {
            sequence,
            sub_record,
        } => Checkpoint::After {
            sequence: sequence.clone(),
            sub_record: sub_record.unwrap_or(0),
        },
    };
    let stored = Stored {
        shard: split.details().clone(),
        position: split.position().clone(),
    };
    let position = serde_json::to_string(&stored).expect("it holds only strings and numbers");
    Progress {
        checkpoint,
        position: Some(position),
        note: note.map(str::to_owned),
    }
}

/// Reads the rows of one stream.
pub(super) struct RowReader {
    /// The stream as it was when the table was opened. KCL's rows don't say whose they are.
    stream: KinesisShard,
    opened: Timestamp,
    start: Start,
}

impl RowReader {
    pub(super) fn new(stream: KinesisShard, opened: Timestamp, start: Start) -> Self {
        Self {
            stream,
            opened,
            start,
        }
    }

    /// Where a shard starts whose checkpoint names no place: at the source's own start.
    fn start(&self) -> KinesisPosition {
        let place = match self.start {
            Start::Latest => Place::Time(self.opened),
            Start::At(time) => Place::Time(time),
            _ => Place::Oldest,
        };
        place.known_to(self.opened)
    }

    /// That start, as it is stored for any shard.
    pub(super) fn start_progress(&self) -> Progress {
        progress(&Split::new("", self.stream.clone(), self.start()), None)
    }

    /// The split that `lease` holds, or why it can't be one of this stream's.
    pub(super) fn split(&self, lease: &Lease) -> Result<Split<KinesisSource>, Fault> {
        let stored = match &lease.progress.position {
            Some(text) => serde_json::from_str(text).map_err(Fault::Damaged)?,
            None => Stored {
                shard: self.stream.clone(),
                position: self.kcl_position(&lease.progress.checkpoint),
            },
        };
        if stored.shard.stream != self.stream.stream {
            return Err(Fault::OtherStream(stored.shard.stream.to_string()));
        }
        let split = Split::new(&lease.shard, stored.shard, stored.position);
        let split = split.with_parents(&lease.parents);
        if lease.is_finished() {
            return Ok(split.closed());
        }
        Ok(split)
    }

    fn kcl_position(&self, checkpoint: &Checkpoint) -> KinesisPosition {
        match checkpoint {
            Checkpoint::TrimHorizon => Place::Oldest.known_to(self.opened),
            Checkpoint::Latest | Checkpoint::AtTimestamp => self.start(),
            // Its age is unknown, so the cursor checks that its record hasn't expired.
            Checkpoint::After {
                sequence,
                sub_record,
            } => Place::after(sequence.clone(), Some(*sub_record)).known_to(None),
            // With no time, the row is deleted as soon as its shard has expired.
            Checkpoint::ShardEnd => Place::Oldest.known_to(None),
        }
    }
}

/// Why a row holds no split.
#[derive(Debug)]
pub(super) enum Fault {
    Damaged(serde_json::Error),
    OtherStream(String),
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reader(start: Start) -> RowReader {
        let stream = KinesisShard {
            stream: "orders".into(),
            created: Timestamp::from_millis(1),
        };
        RowReader::new(stream, Timestamp::from_millis(5_000), start)
    }

    fn split(reader: &RowReader, progress: Progress) -> Split<KinesisSource> {
        let lease = Lease::new("shardId-000000000002".into(), Vec::new(), progress);
        reader.split(&lease).unwrap()
    }

    #[test]
    fn version_1_of_a_rows_position_is_kept() {
        let item = include_str!("../../tests/data/leases-v1.jsonl");
        let item: serde_json::Value = serde_json::from_str(item).unwrap();
        let stored = Progress {
            checkpoint: Checkpoint::After {
                sequence: "495".into(),
                sub_record: 2,
            },
            position: item["connectorPosition"]["S"].as_str().map(Into::into),
            note: None,
        };
        let split = split(&reader(Start::Earliest), stored.clone());
        assert_eq!(split.position().to_string(), "495:2");
        assert_eq!(split.details().created, Timestamp::from_millis(9_000));
        assert_eq!(progress(&split, None), stored);
    }

    #[test]
    fn a_checkpoint_with_no_place_follows_the_start_of_the_member_that_takes_it_first() {
        let time = Timestamp::from_millis;
        for (start, place) in [
            (Start::Earliest, Place::Oldest),
            (Start::At(time(3_000)), Place::Time(time(3_000))),
            (Start::Latest, Place::Time(time(5_000))),
        ] {
            let first = reader(start);
            for checkpoint in [Checkpoint::Latest, Checkpoint::AtTimestamp] {
                let split = split(&first, Progress::bare(checkpoint));
                assert_eq!(split.position().place, place);
            }
            let later = reader(Start::At(time(8_000)));
            assert_eq!(
                split(&later, first.start_progress()).position().place,
                place
            );
        }
    }
}
