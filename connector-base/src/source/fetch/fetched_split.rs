//! What a fetcher keeps for one split, and how a connector's answer becomes a delivery.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::packing::{Fit, Timing, fit, pack};
use crate::{
    Error, ErrorKind, Result, SplitId, Watermarks,
    host::SplitState,
    record::{Locator, Position},
    runtime::retry::Retry,
    source::{
        connector::{Fetch, FetchStatus, Source, Split, SplitKey},
        schedule::{Content, Delivery, Dropped, Lease, SlotId, Tail},
    },
    watermark::Stamper,
};

pub(super) struct FetchedSplit<S: Source> {
    id: SplitId,
    slot: SlotId,
    locator: Arc<Locator>,
    /// Its position is where the delivered records end.
    split: Split<S>,
    /// It is set while the connector's reader has the split.
    key: Option<SplitKey>,
    /// The allowance of the scheduler's request, until that is answered.
    request: Option<Lease>,
    retry: Retry,
    /// The fetcher's listening time since which the split is known to be caught up.
    caught_up_since: Option<Duration>,
    stamper: Stamper,
}

impl<S: Source> FetchedSplit<S> {
    pub(super) fn new(slot: SlotId, state: SplitState, watermarks: &Watermarks) -> Result<Self> {
        let split = Split::<S>::from_state(&state)?;
        Ok(Self {
            slot,
            locator: Arc::new(split.locator()),
            split,
            key: None,
            request: None,
            retry: Retry::default(),
            caught_up_since: None,
            stamper: Stamper::new(watermarks, &state.id, state.watermark),
            id: state.id,
        })
    }

    pub(super) fn id(&self) -> &SplitId {
        &self.id
    }

    /// The split at the position where its delivered records end.
    pub(super) fn split(&self) -> &Split<S> {
        &self.split
    }

    /// Notes that the connector's reader has the split under `key`.
    pub(super) fn attach(&mut self, key: SplitKey) {
        debug_assert!(self.key.is_none(), "a split has one key at a time");
        self.key = Some(key);
        self.caught_up_since = None;
    }

    /// Gives the key under which the connector's reader had the split.
    pub(super) fn detach(&mut self) -> Option<SplitKey> {
        self.key.take()
    }

    /// Takes the scheduler's request, which came when the fetcher had `listened` this long.
    pub(super) fn set_request(&mut self, lease: Lease, listened: Duration) {
        debug_assert!(self.request.is_none(), "a split has one request at a time");
        self.request = Some(lease);
        // The time for which the split was paused doesn't count toward idleness.
        if let Some(since) = &mut self.caught_up_since {
            *since = listened;
        }
    }

    /// The fetch for the connector to fill, if the split is attached and has a request.
    pub(super) fn requested_fetch(&self) -> Option<Fetch<S::Position>> {
        let key = self.key?;
        let lease = self.request.as_ref()?;
        Some(Fetch::new(key, lease.bytes()))
    }

    /// How long to wait after `error`. Gives an error back if it is final.
    pub(super) fn delay_after(
        &mut self,
        error: &Error,
        now: Instant,
        deadline: Option<Duration>,
    ) -> Result<Duration> {
        self.retry.delay(error, now, deadline)
    }

    /// Answers the scheduler's request with as much of `fetch` as there is memory for.
    ///
    /// A retryable error in the delivery's tail means that a decoder has put the whole fetch off.
    pub(super) async fn answer(
        &mut self,
        mut fetch: Fetch<S::Position>,
        listened: Duration,
        timing: &mut Timing<'_>,
    ) -> Result<(Delivery, Fit)> {
        let Some(mut lease) = self.request.take() else {
            return Err(unasked(&self.id));
        };
        let holds_value = timing.settings.watermarks.value_decoder().is_some();
        let fit = fit(&mut fetch, &mut lease, holds_value);
        if fit != Fit::All {
            tracing::debug!(
                split = %self.id,
                ?fit,
                "a fetch is larger than the free memory, so the excess will be fetched again"
            );
        }
        let mut tail = tail_of(&mut fetch, fit);
        let end = fetch.end().filter(|_| tail.position.is_some()).cloned();
        let waited = self.count_wait(tail.status, listened);
        let lag = fetch.lag();
        let mut content = Content::Nothing;
        if !fetch.is_empty() {
            let packed = pack::<S>(
                fetch,
                &self.id,
                &self.locator,
                lease,
                &mut self.stamper,
                timing,
            )
            .await;
            if let Some(failure) = packed.failure {
                tail = failure;
            }
            content = match (packed.chunk, fit) {
                (None, _) => Content::Nothing,
                (Some(chunk), Fit::All | Fit::Part) => Content::Records(chunk),
                (Some(mut chunk), Fit::None { needed }) => {
                    // A record that can't be decoded fails its split when it is fetched again.
                    let _ = chunk.open();
                    // Only the record's time is kept, which is all that the gate needs.
                    let level = chunk.level();
                    self.stamper.rewind(level);
                    Content::Dropped(Dropped {
                        level,
                        bytes: needed,
                    })
                }
            };
        }
        let is_put_off = tail.error.as_ref().is_some_and(Error::is_retryable);
        if !is_put_off {
            self.retry.succeeded();
            if let Some(end) = end {
                self.split.set_position(&end);
            }
        }
        let delivery = Delivery {
            slot: self.slot,
            content,
            tail,
            waited,
            lag: lag.filter(|_| !is_put_off),
        };
        Ok((delivery, fit))
    }

    /// How long this request was listened for while the split was known to be caught up.
    fn count_wait(&mut self, status: FetchStatus, listened: Duration) -> Duration {
        let waited = match self.caught_up_since {
            Some(since) => listened - since,
            None => Duration::ZERO,
        };
        self.caught_up_since = (status == FetchStatus::CaughtUp).then_some(listened);
        waited
    }
}

/// What follows the records of `fetch`.
fn tail_of<P: Position>(fetch: &mut Fetch<P>, fit: Fit) -> Tail {
    let mut tail = Tail {
        position: None,
        status: fetch.status(),
        error: None,
    };
    // An error past dropped records comes again when they are fetched again.
    if fit == Fit::All {
        tail.error = fetch.take_error();
    }
    if !matches!(fit, Fit::None { .. })
        && let Some(end) = fetch.end()
    {
        tail.position = Some(Box::new(end.clone()));
    }
    tail
}

fn unasked(split: &SplitId) -> Error {
    let message = "the connector answered for a paused split; \
                   a reader that can't pause must say so with `Fetching::unpausable`";
    Error::new(ErrorKind::Config, message).in_split(split)
}
