//! Runs the connectors' readers, on Tokio tasks or on threads of their own.
//!
//! [`Fetchers`] passes each of the scheduler's commands to a [`Fetcher`], which has a connector's
//! reader fill a fetch, and retries passing faults from the last delivered position. `packing` fits
//! the answer to the memory budget, and gives each record its origin, its event time and its split's
//! watermark. If the source has a decoder, `preparing` has that load what the records need. The
//! records then go back to the folder `schedule`, in a delivery.
//!
//! A reader that can't pause single splits is run behind an `adapter`, so that it acts like the others.

mod adapter;
mod clock;
mod fetched_split;
mod fetcher;
mod fetchers;
mod link;
mod manager;
mod packing;
mod preparing;

pub(super) use clock::Clock;
pub(super) use fetcher::Fetcher;
pub(super) use fetchers::Fetchers;
pub(super) use link::{FetchSettings, RunFetcher};
