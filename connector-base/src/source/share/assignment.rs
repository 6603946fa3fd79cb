//! Which splits are one member's.

use std::{
    collections::BTreeSet,
    mem,
    sync::{Arc, Mutex},
    task::{Context, Waker},
};

use tokio::sync::Notify;

use crate::{
    host::sharing::{Grant, Grants},
    lock,
};

/// The splits that are this member's, by name. A [`SplitOwner`](super::SplitOwner) changes it as its
/// server decides, and the job follows. No call waits for the job. Clones share one assignment.
#[derive(Debug, Clone, Default)]
pub struct Assignment(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    state: Mutex<State>,
    released: Notify,
}

#[derive(Debug, Default)]
struct State {
    grants: Grants,
    last_number: u64,
    /// Whether the grants have changed since the job last took them.
    has_changed: bool,
    job: Option<Waker>,
}

impl Assignment {
    /// Has the job read the split from its row.
    ///
    /// It has no effect on a split that is [held](Self::held), even one that is being revoked.
    /// Assign that again once it has been released.
    pub fn assign(&self, split: &str) {
        self.change(|state| {
            if state.grants.contains_key(split) {
                return false;
            }
            state.last_number += 1;
            let grant = Grant {
                number: state.last_number,
                is_revoked: false,
            };
            state.grants.insert(split.to_owned(), grant);
            true
        });
    }

    /// Has the job stop the split, flush its outputs and write the split's row. Then the split is
    /// [released](Self::released), and may go to another member.
    pub fn revoke(&self, split: &str) {
        self.change(|state| match state.grants.get_mut(split) {
            Some(grant) => !mem::replace(&mut grant.is_revoked, true),
            None => false,
        });
    }

    /// Says that another member may have the split already. The job drops it, and its rows that
    /// are being written are no longer [current](super::Row::is_current).
    pub fn lose(&self, split: &str) {
        self.change(|state| state.grants.remove(split).is_some());
    }

    /// [Loses](Self::lose) every split.
    pub fn lose_all(&self) {
        self.change(|state| !mem::take(&mut state.grants).is_empty());
    }

    /// The splits that are assigned, and neither released nor lost.
    pub fn held(&self) -> BTreeSet<String> {
        lock(&self.0.state).grants.keys().cloned().collect()
    }

    /// Ready once a revoked split has left those that are [held](Self::held), since the last call
    /// was ready. It is for one waiter at a time. Cancel-safe.
    pub async fn released(&self) {
        self.0.released.notified().await;
    }

    /// Wakes the job if `change` says that it has changed anything.
    fn change(&self, change: impl FnOnce(&mut State) -> bool) {
        let mut state = lock(&self.0.state);
        if !change(&mut state) {
            return;
        }
        state.has_changed = true;
        let job = state.job.take();
        drop(state);
        if let Some(job) = job {
            job.wake();
        }
    }

    /// The grants, if they have changed since the last call. `cx` is woken at the next change.
    pub(crate) fn take_grants(&self, cx: &Context<'_>) -> Option<Grants> {
        let mut state = lock(&self.0.state);
        match &mut state.job {
            Some(job) => job.clone_from(cx.waker()),
            None => state.job = Some(cx.waker().clone()),
        }
        mem::take(&mut state.has_changed).then(|| state.grants.clone())
    }

    /// Whether the split is still held under the grant with this `number`.
    pub(crate) fn has_grant(&self, split: &str, number: u64) -> bool {
        lock(&self.0.state).has_grant(split, number)
    }

    /// Ends the grant with this `number`, unless it has been lost.
    pub(crate) fn release(&self, split: &str, number: u64) {
        let mut state = lock(&self.0.state);
        if state.has_grant(split, number) {
            state.grants.remove(split);
            self.0.released.notify_one();
        }
    }
}

impl State {
    fn has_grant(&self, split: &str, number: u64) -> bool {
        let grant = self.grants.get(split);
        grant.is_some_and(|grant| grant.number == number)
    }
}
