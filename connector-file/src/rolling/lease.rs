//! Removes what writers with no checkpoints have left at a crash.
//!
//! No later run knows such a writer's id. So it holds a lease from before it stages anything, and
//! removes the leftovers of any other writer whose lease has lapsed. The store says when that is.
//!
//! A writer that is taken for dead by mistake finds its staged files gone, and fails at its next
//! sync at the latest. That is before its job stores any position for their records.

use std::time::Duration;

use connector_base::{Error, Result};
use tokio::{sync::Mutex, time::Instant};

use super::{names::Run, store::Store};

/// How often a writer renews its lease, and looks for those that have lapsed.
const RENEWAL: Duration = Duration::from_secs(10 * 60);

/// One writer's lease, which it may or may not hold.
#[derive(Default)]
pub(super) struct Lease(Mutex<Option<Held>>);

struct Held {
    run: Run,
    renewed: Instant,
}

impl Lease {
    /// Takes the lease for `run`, unless it is held.
    pub(super) async fn take(&self, store: &dyn Store, run: &Run) -> Result<()> {
        let mut held = self.0.lock().await;
        if held.is_some() {
            return Ok(());
        }
        store.hold_lease(run).await?;
        *held = Some(Held {
            run: run.clone(),
            renewed: Instant::now(),
        });
        drop(held);
        sweep(store, run).await;
        Ok(())
    }

    /// Renews the lease, if it is held and that is due.
    pub(super) async fn renew(&self, store: &dyn Store) -> Result<()> {
        let run = {
            let mut held = self.0.lock().await;
            let due = held
                .as_mut()
                .filter(|held| held.renewed.elapsed() >= RENEWAL);
            let Some(held) = due else {
                return Ok(());
            };
            store.hold_lease(&held.run).await?;
            held.renewed = Instant::now();
            held.run.clone()
        };
        sweep(store, &run).await;
        Ok(())
    }

    /// Gives the lease up, if it is held. The writer must have a ledger, or nothing left to publish.
    pub(super) async fn end(&self, store: &dyn Store) -> Result<()> {
        let mut held = self.0.lock().await;
        if let Some(Held { run, .. }) = &*held {
            remove(store, run).await?;
        }
        *held = None;
        Ok(())
    }
}

/// A failure stops no job, since the next sweep tries again.
async fn sweep(store: &dyn Store, own: &Run) {
    let warn = |error: Error| {
        let location = store.location();
        tracing::warn!("can't yet remove what crashed jobs have left in {location}: {error:#}");
    };
    let lapsed = store.lapsed_leases(own).await.map_err(warn);
    for run in lapsed.unwrap_or_default() {
        tracing::info!(
            "removing what the crashed holder of {} has left",
            run.lease()
        );
        remove(store, &run).await.unwrap_or_else(warn);
    }
}

/// The lease goes last, so that another writer goes on with this after a crash.
async fn remove(store: &dyn Store, run: &Run) -> Result<()> {
    // A writer with a ledger has begun to take checkpoints, which may name what it has staged.
    if store.size(&run.ledger()).await?.is_none() {
        store.clean(&run.next()).await?;
    }
    store.delete(&run.lease()).await
}
