//! Turns a connector's fetch into a chunk that fits the budget, with event times and watermarks.

use std::sync::Arc;

use tokio::time::Instant;

use super::{FetchSettings, preparing::prepare};
use crate::{
    Error, Record, Result, SplitId, Timestamp,
    record::{Locator, Origin, Position},
    runtime::retry::{Retry, WarningRate},
    source::{
        connector::{Contents, Fetch, FetchStatus, Source},
        schedule::{Chunk, Decoded, Encoded, Lease, Records, Tail, Waiting},
    },
    watermark::Stamper,
};

/// How much of a fetch there was memory for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fit {
    All,
    /// The rest was dropped.
    Part,
    /// There was none even for the first record, which is all that is left in the fetch.
    None {
        /// The bytes that this record takes.
        needed: usize,
    },
}

/// Sizes `lease` to `fetch`. Where the budget doesn't allow that, cuts the fetch down.
///
/// If its chunk `holds_value`, that of its next record, the value is taken to be as large as a record.
pub(super) fn fit<P: Position>(fetch: &mut Fetch<P>, lease: &mut Lease, holds_value: bool) -> Fit {
    if holds_value && !fetch.is_empty() {
        fetch.charge(fetch.bytes() / fetch.len());
    }
    // A fetch of more than twice its allowance must leave the reserve to the other splits.
    let is_outsized = fetch.bytes() / 2 > lease.bytes();
    let spare = if is_outsized { lease.reserve() } else { 0 };
    if fetch.is_empty() || lease.resize(fetch.bytes(), spare) || fetch.is_kept() {
        return Fit::All;
    }
    fetch.decode();
    let mut costs = fetch.records().map(|(record, _)| Fetch::<P>::cost(record));
    let Some(first) = costs.next() else {
        return Fit::All;
    };
    let first = if holds_value { 2 * first } else { first };
    if first > lease.bytes() && !lease.resize(first, 0) {
        drop(costs);
        fetch.truncate(1);
        return Fit::None { needed: first };
    }
    let mut count = 1;
    let mut bytes = first;
    for cost in costs {
        if bytes + cost > lease.bytes() {
            break;
        }
        count += 1;
        bytes += cost;
    }
    let is_whole = count == fetch.len();
    if !is_whole {
        fetch.truncate(count);
    }
    // The lease pays only for these records, so they must not keep the server's whole reply alive.
    fetch.detach();
    lease.resize(bytes, 0);
    if is_whole { Fit::All } else { Fit::Part }
}

/// A fetch's records, ready for a buffer.
pub(super) struct Packed {
    pub(super) chunk: Option<Chunk>,
    /// If a record's time can't be read, the chunk ends before it, and this follows the chunk.
    /// If its error is retryable there is no chunk, and the records are to be fetched again.
    pub(super) failure: Option<Tail>,
}

/// What a fetcher lends for giving times to the records of one round of fetches.
pub(super) struct Timing<'a> {
    pub(super) settings: &'a FetchSettings,
    /// The latest time that may move a watermark.
    pub(super) horizon: Timestamp,
    pub(super) warnings: &'a mut WarningRate,
}

/// Gives each decoded record its origin, its event time and its split's watermark.
pub(super) async fn pack<S: Source>(
    mut fetch: Fetch<S::Position>,
    split: &SplitId,
    locator: &Arc<Locator>,
    lease: Lease,
    stamper: &mut Stamper,
    timing: &mut Timing<'_>,
) -> Packed {
    fetch.locate(locator);
    let is_kept = fetch.is_kept();
    let mut count = fetch.len();
    let mut failure = None;
    let has_decoder = timing.settings.watermarks.has_decoder();
    let records = match fetch.into_contents() {
        Contents::Encoded(segments) if has_decoder => {
            let waiting = Waiting::segments(segments, split);
            prepare::<S>(waiting, is_kept, split, stamper, timing)
                .await
                .map(Some)
        }
        Contents::Encoded(segments) => {
            let ahead = stamper.lookahead(timing.horizon);
            Ok(Encoded::open(segments, split, ahead).map(Records::Encoded))
        }
        Contents::Decoded {
            mut records,
            mut positions,
            wrappers,
        } => {
            records.shrink_to_fit();
            positions.shrink_to_fit();
            let origin = Origin::new(split.clone(), positions).wrapped(wrappers);
            let origin = origin.timed(&records).located(Some(locator.clone()));
            let origin = Arc::new(origin.holding(lease.bytes()));
            if let Err(error) = set_times::<S>(&mut records, &origin, timing).await {
                failure = Some(failing_after::<S::Position>(&records, error));
            }
            count = records.len();
            if count == 0 {
                Ok(None)
            } else if has_decoder {
                let waiting = Waiting::listed(records, origin);
                prepare::<S>(waiting, is_kept, split, stamper, timing)
                    .await
                    .map(Some)
            } else {
                let stamps = stamper.stamp(&records, timing.horizon);
                let decoded = Decoded::new(records, stamps, origin);
                Ok(Some(Records::Decoded(decoded)))
            }
        }
    };
    let records = records.unwrap_or_else(|error| {
        failure = Some(failing_after::<S::Position>(&[], error));
        None
    });
    let chunk = records.map(|records| Chunk::new(records, count, lease, is_kept, timing.horizon));
    Packed { chunk, failure }
}

/// The tail that fails a split with `error` once `records` are handed out.
fn failing_after<P: Position>(records: &[Record], error: Error) -> Tail {
    let mut tail = Tail {
        position: None,
        status: FetchStatus::Behind,
        error: Some(error),
    };
    if let Some(last) = records.last()
        && let Some(end) = last.position_as::<P>()
    {
        tail.position = Some(Box::new(end.clone()));
    }
    tail
}

/// Gives each record its origin and its event time. A record whose time can't be read is dropped,
/// with all after it.
///
/// A passing fault of the extractor is waited out here, with the records in hand: some, such as a
/// pipe's, can't be fetched again. The fetcher does nothing else meanwhile, as in an outage.
async fn set_times<S: Source>(
    records: &mut Vec<Record>,
    origin: &Arc<Origin>,
    timing: &mut Timing<'_>,
) -> Result<()> {
    let mut done = 0;
    let mut retry = Retry::default();
    while let Err((failed, error)) = set_times_from(done, records, origin, timing.settings) {
        if failed > done {
            retry.succeeded();
        }
        done = failed;
        let position = records[failed].position().unwrap_or(&"unknown").to_string();
        let error = error.context(format!("{} {position}", S::POSITION_NAME));
        let now = Instant::now();
        let delay = match retry.delay(&error, now, timing.settings.retry_deadline) {
            Ok(delay) => delay,
            Err(error) => {
                records.truncate(failed);
                return Err(error);
            }
        };
        if timing.warnings.allows(now) {
            let error = error.in_split(origin.split());
            tracing::warn!("reading an event time failed, and will be retried: {error:#}");
        }
        tokio::time::sleep(delay).await;
    }
    Ok(())
}

/// Stops at the first record whose time can't be read, and gives its index with the error.
fn set_times_from(
    first: usize,
    records: &mut [Record],
    origin: &Arc<Origin>,
    settings: &FetchSettings,
) -> Result<(), (usize, Error)> {
    let extractor = settings.watermarks.extractor();
    for (index, record) in records.iter_mut().enumerate().skip(first) {
        record.set_origin(origin.clone(), index as u32);
        if let Some(extract) = extractor {
            let time = extract(record).map_err(|error| (index, error))?;
            record.set_timestamp(time);
        }
    }
    Ok(())
}
