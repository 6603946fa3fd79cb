//! Reading from the replica that a partition's leader names, as it may for a client with a rack.
//!
//! A partition goes back to its leader after 30 s, or `metadata.max.age.ms` if that is less, to ask
//! again. So a follower that has fallen out of step delays records by that long at most, and its
//! partition may count as idle meanwhile.
//!
//! After any failure at a follower, the rack is withheld for 30 s, and leaders serve the partitions
//! that come back to them. Only a leader is believed about lost records, or that a stop time is
//! reached.

use std::time::Duration;

use connector_base::source::FetchStatus;
use tokio::time::Instant;

use super::partition::{Confirmed, Partition};
use crate::client::config::Config;

/// A follower that falls out of step gives no error, only no records. So the leader is asked again
/// after this long, which is how long Kafka lets a replica lag by default.
const LONGEST_STAY: Duration = Duration::from_secs(30);
/// How long leaders serve us themselves after a follower has failed. Otherwise they would go on
/// naming one that only we can't reach.
const AVOIDANCE: Duration = Duration::from_secs(30);

/// Decides whether leaders are told our rack, and when a partition leaves its follower.
pub(super) struct Followers {
    rack: String,
    stay: Duration,
    avoided_until: Option<Instant>,
}

impl Followers {
    pub(super) fn new(config: &Config) -> Self {
        Self {
            rack: config.rack.clone(),
            stay: config.metadata_max_age.min(LONGEST_STAY),
            avoided_until: None,
        }
    }

    /// The rack for the next request. With none, Kafka's selector chooses the leader.
    pub(super) fn rack(&self) -> String {
        match self.avoided_until {
            Some(until) if Instant::now() < until => String::new(),
            _ => self.rack.clone(),
        }
    }

    /// Sends `partition` to the follower `replica`.
    pub(super) fn redirect(&self, partition: &mut Partition, replica: i32) {
        tracing::debug!("{}: reading from replica {replica}", partition.split.name());
        partition.withdraw();
        partition.broker = Some(replica);
        partition.log_end = None;
        partition.on_follower_until = Some(Instant::now() + self.stay);
    }

    /// Sends `partition` back to its leader if it has failed at a follower, or has stayed there
    /// long enough. Gives `confirmed` back unless only the leader can say that.
    pub(super) fn review(
        &mut self,
        partition: &mut Partition,
        confirmed: Option<Confirmed>,
    ) -> Option<Confirmed> {
        let Some(until) = partition.on_follower_until else {
            return confirmed;
        };
        let now = Instant::now();
        let has_failed = partition.broker.is_none();
        // A follower lags, so it may lack the last records from before a stop time.
        let would_end = !partition.has_left_follower_to_end
            && partition.has_more_to_fetch()
            && confirmed.is_some_and(|word| {
                partition.end.status(partition.offset(), Some(word.asked)) == FetchStatus::Ended
            });
        if has_failed || would_end {
            self.avoided_until = Some(now + AVOIDANCE);
        } else if now < until || partition.engaged {
            return confirmed;
        }
        tracing::debug!("{}: going back to the leader", partition.split.name());
        partition.withdraw();
        partition.broker = None;
        partition.on_follower_until = None;
        partition.has_left_follower_to_end |= would_end;
        confirmed.filter(|_| !would_end)
    }
}
