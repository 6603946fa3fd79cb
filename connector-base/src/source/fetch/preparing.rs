//! Prepares a source's decoders for the records of one fetch.

use tokio::time::Instant;

use super::packing::Timing;
use crate::{
    ErrorKind, Result, SplitId,
    decode::{AnyDecoder, Fetched, Session},
    runtime::retry::Retry,
    source::{
        connector::Source,
        schedule::{Records, Sessions, Typed, Waiting},
    },
    watermark::Stamper,
};

/// The records of a chunk that decodes `records` as they are handed out.
///
/// A retryable error means that the fetch is put off, which one that `is_kept` never is.
pub(super) async fn prepare<S: Source>(
    records: Waiting,
    is_kept: bool,
    split: &SplitId,
    stamper: &mut Stamper,
    timing: &mut Timing<'_>,
) -> Result<Records> {
    let settings = timing.settings;
    let fetched = Fetched::visiting(&records);
    let mut sessions = Sessions {
        time: None,
        value: None,
    };
    if let Some(decoder) = settings.watermarks.time_decoder() {
        sessions.time = Some(start_session(decoder, &fetched, is_kept, split, timing).await?);
    }
    if let Some(decoder) = settings.watermarks.value_decoder() {
        sessions.value = Some(start_session(decoder, &fetched, is_kept, split, timing).await?);
    }
    let ahead = stamper.lookahead(timing.horizon);
    let typed = Typed::new(records, sessions, ahead, S::POSITION_NAME);
    Ok(Records::Typed(Box::new(typed)))
}

/// A passing fault is waited out here, with the records in hand: some, such as a pipe's, can't be
/// fetched again. The fetcher does nothing else meanwhile, as in an outage.
///
/// What a decoder hasn't found yet may be among the records of other splits, which would wait too.
/// So in that case the fetch is put off, if it can be fetched again.
async fn start_session(
    decoder: &AnyDecoder,
    records: &Fetched<'_>,
    is_kept: bool,
    split: &SplitId,
    timing: &mut Timing<'_>,
) -> Result<Box<dyn Session>> {
    let mut retry = Retry::default();
    loop {
        let error = match decoder.prepare(records).await {
            Ok(session) => return Ok(session),
            Err(error) => error.in_split(split),
        };
        if error.kind() == ErrorKind::NotFound && !is_kept {
            return Err(error);
        }
        let now = Instant::now();
        let delay = retry.delay(&error, now, timing.settings.retry_deadline)?;
        if timing.warnings.allows(now) {
            tracing::warn!("preparing to decode failed, and will be retried: {error:#}");
        }
        tokio::time::sleep(delay).await;
    }
}
