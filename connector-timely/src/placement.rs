//! Which worker reads which split. It does no I/O.

use std::collections::{BTreeMap, HashMap};

use connector_base::{
    SplitId,
    source::{SplitChanges, SplitState},
};

/// What one worker must do: retire these, and then start these.
pub(crate) type Orders = (Vec<SplitId>, Vec<SplitState>);

/// Gives each new split to the worker that is reading the fewest. A split stays until the job restarts.
pub(crate) struct Placement {
    owners: HashMap<SplitId, Owner>,
    workers: Vec<Load>,
}

struct Owner {
    worker: usize,
    /// The number of the orders that assigned it.
    since: u64,
    reading: bool,
}

#[derive(Clone, Default)]
struct Load {
    reading: usize,
    orders: u64,
}

impl Placement {
    pub(crate) fn new(workers: usize) -> Self {
        Self {
            owners: HashMap::new(),
            workers: vec![Load::default(); workers],
        }
    }

    /// The orders for each worker that has any. All must be sent.
    pub(crate) fn place(&mut self, changes: SplitChanges) -> BTreeMap<usize, Orders> {
        let mut orders = BTreeMap::<_, Orders>::new();
        for split in changes.retire {
            if let Some(owner) = self.owners.remove(&split) {
                self.workers[owner.worker].reading -= usize::from(owner.reading);
                orders.entry(owner.worker).or_default().0.push(split);
            }
        }
        for split in changes.assign {
            let loads = self.workers.iter_mut().enumerate();
            // The last of equals, since worker 0 has the leader's work as well.
            let least = loads.rev().min_by_key(|(_, load)| load.reading);
            let (worker, load) = least.expect("timely has at least one worker");
            load.reading += 1;
            let owner = Owner {
                worker,
                since: load.orders + 1,
                reading: true,
            };
            self.owners.insert(split.id().clone(), owner);
            orders.entry(worker).or_default().1.push(split);
        }
        for worker in orders.keys() {
            self.workers[*worker].orders += 1;
        }
        orders
    }

    /// Takes in that `worker` finished a split after its first `orders`. Gives `false` if that
    /// split has been retired since: its name may now be another's.
    pub(crate) fn finish(&mut self, split: &SplitId, worker: usize, orders: u64) -> bool {
        let owner = self.owners.get_mut(split);
        let Some(owner) = owner.filter(|it| it.worker == worker && it.since <= orders) else {
            return false;
        };
        self.workers[worker].reading -= usize::from(std::mem::take(&mut owner.reading));
        true
    }
}
