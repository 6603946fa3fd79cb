//! Finds the records that overtook others on their way to a partition.
//!
//! librdkafka keeps a batch ready behind the one in flight. If the broker refuses that one for a
//! passing reason, the waiting batch goes before the retry, even with one request in flight. Only
//! idempotence lets the broker notice.

use std::collections::HashMap;

use crate::librdkafka::PartitionKey;

/// The records of one request by partition, in the order of their reports.
#[derive(Default)]
pub(super) struct Arrivals(HashMap<PartitionKey, Vec<Arrival>>);

#[derive(Clone, Copy)]
pub(super) struct Arrival {
    /// The record's place in its request.
    pub(super) index: usize,
    pub(super) is_stored: bool,
}

impl Arrivals {
    pub(super) fn push(&mut self, partition: PartitionKey, arrival: Arrival) {
        self.0.entry(partition).or_default().push(arrival);
    }

    /// The indexes of the stored records that must be sent again for each partition to end in order.
    pub(super) fn out_of_order(&self) -> impl Iterator<Item = usize> {
        self.0.values().flat_map(|arrivals| to_repeat(arrivals))
    }
}

/// The first record that overtook another, and all that are meant to follow it, if they are stored.
fn to_repeat(arrivals: &[Arrival]) -> Vec<usize> {
    let mut lowest_later = usize::MAX;
    let mut first_early = usize::MAX;
    for arrival in arrivals.iter().rev() {
        if arrival.index > lowest_later {
            first_early = first_early.min(arrival.index);
        }
        lowest_later = lowest_later.min(arrival.index);
    }
    arrivals
        .iter()
        .filter(|arrival| arrival.is_stored && arrival.index >= first_early)
        .map(|arrival| arrival.index)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeated(order: &[usize], refused: &[usize]) -> Vec<usize> {
        let arrival = |&index: &usize| Arrival {
            index,
            is_stored: !refused.contains(&index),
        };
        let mut repeated = to_repeat(&Vec::from_iter(order.iter().map(arrival)));
        repeated.sort_unstable();
        repeated
    }

    #[test]
    fn records_in_order_are_not_repeated() {
        assert!(repeated(&[0, 2, 5], &[]).is_empty());
    }

    #[test]
    fn a_record_that_overtook_is_repeated_with_all_that_follow_it() {
        assert_eq!(repeated(&[0, 2, 1, 3], &[]), [2, 3]);
        assert_eq!(repeated(&[3, 1, 2, 0], &[]), [1, 2, 3]);
    }

    #[test]
    fn a_refused_record_can_be_overtaken_and_keeps_its_own_fate() {
        assert_eq!(repeated(&[1, 0, 2, 3], &[0, 2]), [1, 3]);
    }
}
