//! How far a shard has been read: turns the service's records into ours, with no gap or repeat.

use std::{cmp::Ordering, collections::VecDeque, time::Duration};

use connector_base::{Record, Result, Timestamp};

use super::{
    KinesisPosition,
    position::{Place, numeric_order},
};
use crate::{
    aggregate::Aggregate,
    api::{Seek, Stored},
};

/// How long a reader that starts among records about to expire has to get ahead of them.
const HEAD_START: Duration = Duration::from_secs(300);
/// How far out of order arrival times may be, for a search that starts at a time.
const ARRIVAL_MARGIN: Duration = Duration::from_secs(300);

pub(super) struct Progress {
    pub(super) position: KinesisPosition,
    pub(super) bound: Option<Place>,
    pub(super) deaggregate: bool,
    /// The time in the shard that the first empty page after the last record reached.
    pub(super) quiet_since: Option<Timestamp>,
}

/// Why [`Progress::take`] returned.
#[derive(Debug, PartialEq)]
pub(super) enum Taken {
    All,
    /// The taker had enough, and records are left.
    Enough,
    /// All up to the bound.
    Bound,
}

impl Progress {
    /// Where to ask for records. It may be early, since `take` drops what has been read.
    pub(super) fn seek(&self, now: Timestamp) -> Seek {
        // Emulators refuse a future time, and a time in floating point may round up.
        let at = |time: Timestamp| Seek::Time(now.min(time) - Duration::from_millis(2));
        match (&self.position.place, self.position.empty_to) {
            (Place::Time(time), empty_to) => at(empty_to.unwrap_or(*time).max(*time)),
            (_, Some(empty_to)) => at(empty_to),
            (Place::Oldest, None) => Seek::Oldest,
            (
                Place::After {
                    sequence,
                    sub_record,
                },
                None,
            ) => match sub_record {
                None => Seek::After(sequence.clone()),
                Some(_) => Seek::At(sequence.clone()),
            },
        }
    }

    /// Notes that an empty page has reached this time in the shard.
    ///
    /// A search from a sequence number crosses a quiet stretch a few minutes a page. So once the
    /// stretch is longer than the margin, the position says where to go on.
    pub(super) fn pass_empty_page(&mut self, reached: Timestamp) {
        let quiet_since = *self.quiet_since.get_or_insert(reached);
        let empty_to = reached - ARRIVAL_MARGIN;
        if empty_to > quiet_since {
            let position = &mut self.position;
            position.empty_to = position.empty_to.max(Some(empty_to));
            position.complete_to = position.complete_to.max(Some(empty_to));
        }
    }

    /// Whether unread records may have arrived before `horizon`, the edge of retention.
    pub(super) fn may_have_lost(&self, horizon: Timestamp) -> bool {
        let wanted_from = match self.position.place {
            Place::Time(time) => Some(time),
            _ => None,
        };
        self.position.complete_to.max(wanted_from) < Some(horizon)
    }

    /// Notes that the last record read is still held, and so are all after it.
    pub(super) fn found_intact(&mut self, horizon: Timestamp) {
        let complete_to = &mut self.position.complete_to;
        *complete_to = Some(horizon + HEAD_START).max(*complete_to);
    }

    /// Whether the position alone shows that the bound has been reached.
    pub(super) fn is_at_bound(&self) -> bool {
        match (&self.bound, &self.position.place) {
            (Some(Place::Oldest), _) => true,
            (Some(Place::Time(bound)), Place::Time(time)) => time >= bound,
            (Some(Place::After { sequence: last, .. }), Place::After { sequence, .. }) => {
                let whole = self.position.sub_sequence_number().is_none();
                match numeric_order(sequence, last) {
                    Ordering::Less => false,
                    // The bound's own record may be an aggregate with sub-records left.
                    Ordering::Equal => whole,
                    Ordering::Greater => true,
                }
            }
            _ => false,
        }
    }

    /// Gives the unread records at the front of `records` to `push`, while it returns true.
    pub(super) fn take(
        &mut self,
        records: &mut VecDeque<Stored>,
        horizon: Timestamp,
        mut push: impl FnMut(Record, KinesisPosition) -> bool,
    ) -> Result<Taken> {
        let floor = self.position.complete_to.min(Some(horizon + HEAD_START));
        let mut wanted = true;
        if !records.is_empty() {
            self.quiet_since = None;
        }
        while let Some(stored) = records.front() {
            let to_bound = self.compare_to_bound(stored);
            if to_bound.is_gt() {
                return Ok(Taken::Bound);
            }
            if let Some(first) = self.first_unread(stored) {
                let aggregate = if self.deaggregate {
                    Aggregate::parse(&stored.data)
                } else {
                    Ok(None)
                };
                let context = || format!("sequence number {}", stored.sequence);
                let aggregate = aggregate.map_err(|error| error.context(context()))?;
                let next_arrival = records.get(1).and_then(|next| next.arrival);
                let mut emit = |key, data, sub_record, last| {
                    if !wanted {
                        return false;
                    }
                    let unread_from = next_arrival.filter(|_| last).or(stored.arrival);
                    self.position.place = Place::after(stored.sequence.clone(), sub_record);
                    self.position.complete_to = unread_from.max(floor);
                    self.position.empty_to = None;
                    let record = Record::from_parts(key, Some(data), stored.arrival);
                    wanted = push(record, self.position.clone());
                    true
                };
                let whole = match aggregate {
                    // KCL's checkpoint after a plain record names its sub-record 0.
                    None if first > 0 && is_plain(stored) => true,
                    None => emit(stored.key.clone(), stored.data.clone(), None, true),
                    Some(aggregate) => (first..).zip(aggregate.records(first)).all(|each| {
                        let (number, (key, data)) = each;
                        let last = number + 1 == aggregate.len();
                        emit(Some(key), data, Some(number as u32), last)
                    }),
                };
                if !whole {
                    return Ok(Taken::Enough);
                }
            }
            records.pop_front();
            if to_bound.is_eq() {
                return Ok(Taken::Bound);
            }
        }
        Ok(Taken::All)
    }

    /// `Equal` for the last record within the bound, and `Greater` for one past it.
    fn compare_to_bound(&self, stored: &Stored) -> Ordering {
        match &self.bound {
            Some(Place::After { sequence, .. }) => numeric_order(&stored.sequence, sequence),
            Some(Place::Time(time)) if stored.arrival >= Some(*time) => Ordering::Greater,
            Some(Place::Oldest) => Ordering::Greater,
            Some(Place::Time(_)) | None => Ordering::Less,
        }
    }

    /// The number of the first unread sub-record, unless all of `stored` comes before the position.
    fn first_unread(&self, stored: &Stored) -> Option<usize> {
        match &self.position.place {
            Place::Oldest => Some(0),
            Place::Time(time) => stored.arrival.is_none_or(|at| at >= *time).then_some(0),
            Place::After {
                sequence,
                sub_record,
            } => match numeric_order(&stored.sequence, sequence) {
                Ordering::Less => None,
                Ordering::Equal => sub_record.map(|last| (last as usize).saturating_add(1)),
                Ordering::Greater => Some(0),
            },
        }
    }
}

fn is_plain(stored: &Stored) -> bool {
    matches!(Aggregate::parse(&stored.data), Ok(None))
}
