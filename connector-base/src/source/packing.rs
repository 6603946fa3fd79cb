//! Turns a connector's fetch into a chunk that fits the budget, with event times and watermarks.

use std::sync::Arc;

use super::{
    Fetch, FetchStatus, Origin, Position, Source, SplitId,
    budget::Lease,
    link::{Charge, Chunk},
};
use crate::{Error, Record, Timestamp, Watermarks, watermark::Stamper};

/// How much of a fetch there was memory for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    All,
    /// The rest was dropped.
    Part,
    /// Not even the first record, which is all that is left in the fetch. It needs this many bytes.
    None(usize),
}

/// Sizes `lease` to `fetch`. Where the budget doesn't allow that, cuts the fetch down.
pub(super) fn fit<P: Position>(fetch: &mut Fetch<P>, lease: &mut Lease) -> Fit {
    let outsized = fetch.bytes / 2 > lease.bytes();
    let spare = if outsized {
        lease.budget().reserve()
    } else {
        0
    };
    if fetch.is_empty() || lease.resize(fetch.bytes, spare) || fetch.kept {
        return Fit::All;
    }
    let first = Fetch::<P>::cost(&fetch.records[0]);
    let any = first <= lease.bytes() || lease.resize(first, 0);
    let (mut kept, mut bytes) = (1, first);
    for cost in fetch.records[1..].iter().map(Fetch::<P>::cost) {
        if bytes + cost > lease.bytes() {
            break;
        }
        (kept, bytes) = (kept + 1, bytes + cost);
    }
    let whole = any && kept == fetch.len();
    if !whole {
        fetch.records.truncate(kept);
        fetch.positions.truncate(kept);
        (fetch.advanced, fetch.status) = (None, FetchStatus::Behind);
    }
    if !any {
        return Fit::None(first);
    }
    fetch.records.iter_mut().for_each(Record::detach);
    lease.resize(bytes, 0);
    if whole { Fit::All } else { Fit::Part }
}

/// Gives each record its origin, its event time and its split's watermark.
///
/// A record whose time can't be read ends the chunk, and its error comes beside the chunk.
pub(super) fn pack<S: Source>(
    fetch: Fetch<S::Position>,
    split: &SplitId,
    charge: Charge,
    (settings, stamper, now): (&Watermarks, &mut Stamper, Timestamp),
) -> (Chunk, Option<Error>) {
    let (mut records, mut positions) = (fetch.records, fetch.positions);
    records.shrink_to_fit();
    positions.shrink_to_fit();
    let origin = Arc::new(Origin::new(split.clone(), positions));
    let (mut payload, mut good, mut failure) = (0, 0, None);
    for record in &mut records {
        record.set_origin(origin.clone(), good);
        match settings.extractor.as_ref().map(|extract| extract(record)) {
            Some(Ok(time)) => record.set_timestamp(time),
            Some(Err(error)) => {
                let position = record.position().unwrap_or(&"unknown");
                failure = Some(error.context(format_args!("{} {position}", S::POSITION_NAME)));
                break;
            }
            None => {}
        }
        payload += record.size();
        good += 1;
    }
    records.truncate(good as usize);
    let chunk = Chunk {
        stamps: stamper.stamp(&records, now),
        records: records.into_iter(),
        origin,
        payload,
        charge,
        kept: fetch.kept,
    };
    (chunk, failure)
}
