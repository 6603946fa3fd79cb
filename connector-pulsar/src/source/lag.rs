//! Estimates how many messages follow a position.
//!
//! A broker counts entries, and only for a consumer. So the question goes through the consumer of the
//! partition's cursor, which takes no further place on a topic with a limit of consumers.
//!
//! It costs two requests for each partition. The count of entries is multiplied by the mean size of
//! recent batches.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    time::Duration,
};

use connector_base::{
    Result,
    source::{Lag, Split},
};

use super::{PulsarPosition, PulsarSource, consumers::Consumers, position::Next};
use crate::{
    id::EntryId,
    topic::Topic,
    wire::{Consumer, Ends},
};

/// How long a partition goes with no count before the broker is asked.
pub(super) const INTERVAL: Duration = Duration::from_secs(3);
/// About how many entries the mean size of a batch is taken over.
const RECENT_ENTRIES: u64 = 128;

/// The mean number of messages in a partition's recent entries.
#[derive(Clone, Copy, Default)]
pub(super) struct BatchSize {
    entries: u64,
    messages: u64,
}

impl BatchSize {
    #[inline]
    pub fn add_entry(&mut self, messages: u32) {
        if self.entries == RECENT_ENTRIES {
            self.entries /= 2;
            self.messages /= 2;
        }
        self.entries += 1;
        self.messages += u64::from(messages);
    }

    /// About how many messages that many `entries` hold.
    pub fn messages_in(self, entries: u64) -> u64 {
        let messages = entries.saturating_mul(self.messages.max(1));
        messages.div_ceil(self.entries.max(1))
    }
}

/// What each partition's cursor has last shared, by the name of its split.
#[derive(Default)]
pub(super) struct Backlogs(Mutex<HashMap<String, Shared>>);

#[derive(Clone, Default)]
struct Shared {
    consumer: Weak<Consumer>,
    batch_size: BatchSize,
}

impl Backlogs {
    fn partitions(&self) -> MutexGuard<'_, HashMap<String, Shared>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn share(&self, split: &str, consumer: &Arc<Consumer>, batch_size: BatchSize) {
        let shared = Shared {
            consumer: Arc::downgrade(consumer),
            batch_size,
        };
        let mut partitions = self.partitions();
        match partitions.get_mut(split) {
            Some(earlier) => *earlier = shared,
            None => _ = partitions.insert(split.to_owned(), shared),
        }
    }

    pub fn forget(&self, split: &str) {
        self.partitions().remove(split);
    }

    pub async fn lag(&self, consumers: &Consumers, split: &Split<PulsarSource>) -> Lag {
        let shared = self.partitions().get(split.name()).cloned();
        let shared = shared.unwrap_or_default();
        match entries_after(&shared.consumer, consumers, split).await {
            Ok(Some(entries)) => {
                Lag::Records(messages_left(entries, split.position(), shared.batch_size))
            }
            Ok(None) => Lag::Unknown,
            Err(error) => {
                tracing::debug!("{} didn't tell its lag: {error:#}", split.name());
                Lag::Unknown
            }
        }
    }
}

/// How many entries have a message after the split's position.
async fn entries_after(
    own: &Weak<Consumer>,
    consumers: &Consumers,
    split: &Split<PulsarSource>,
) -> Result<Option<u64>> {
    let emitted = split.position().emitted();
    if let Some(consumer) = own.upgrade()
        && let Ok((ends, backlog)) = tokio::try_join!(consumer.ends(), consumer.backlog())
    {
        return Ok(count(emitted, ends, backlog));
    }
    // The cursor has no consumer, or has lost it and won't notice before its next fetch.
    let partition = Topic::parse(split.name())?;
    let subscription = consumers.after(emitted);
    let consumer = consumers.open(&partition, &subscription).await?;
    let (ends, backlog) = tokio::try_join!(consumer.ends(), consumer.backlog())?;
    Ok(count(emitted, ends, backlog))
}

/// The entries after `emitted`, given the `backlog` that follows a consumer's mark.
fn count(emitted: EntryId, ends: Ends, backlog: Option<u64>) -> Option<u64> {
    if ends.last <= emitted {
        return Some(0);
    }
    if ends.last.ledger == emitted.ledger {
        return Some(ends.last.entry.abs_diff(emitted.entry));
    }
    // The mark is within a few fetches of the position. How far can't be told across ledgers.
    let mut to_mark = 0;
    if ends.mark.ledger == emitted.ledger {
        to_mark = ends.mark.entry.saturating_sub(emitted.entry);
    }
    Some(backlog?.saturating_add_signed(to_mark).max(1))
}

/// The first of the `entries` may be partly read. Each has at least one message left.
fn messages_left(entries: u64, position: &PulsarPosition, batch_size: BatchSize) -> u64 {
    let read = match (position.next, position.batch_index) {
        (Some(Next::InEntry), Some(index)) => u64::from(index) + 1,
        _ => 0,
    };
    let messages = batch_size.messages_in(entries);
    messages.saturating_sub(read).max(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn across_ledgers_the_backlog_is_corrected_by_the_way_from_the_position_to_the_mark() {
        let ends = |mark| Ends {
            last: EntryId::new(9, 5),
            mark: EntryId::new(7, mark),
        };
        let emitted = EntryId::new(7, 40);
        assert_eq!(count(emitted, ends(50), Some(100)), Some(110));
        assert_eq!(count(emitted, ends(30), Some(100)), Some(90));
        assert_eq!(count(emitted, ends(30), None), None);
        assert_eq!(count(EntryId::new(9, 2), ends(30), None), Some(3));
        assert_eq!(count(EntryId::new(9, 5), ends(30), Some(100)), Some(0));
    }
}
