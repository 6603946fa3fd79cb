//! Spreads partitions over the members of a classic group. It does no I/O.
//!
//! It keeps the promises of Java's `CooperativeStickyAssignor`, so either may lead the other's
//! members: the shares are even, few partitions move, and none goes to a member while another still
//! owns it. Racks are not considered.

use std::{
    cmp::{Ordering, Reverse},
    collections::{BTreeMap, BTreeSet},
};

use crate::{client::wire::subscription::Subscription, topic::PartitionName};

/// The name under which members agree on these rules.
pub(super) const NAME: &str = "cooperative-sticky";

/// What one member is to have once all moves are done.
struct Share<'a> {
    member: &'a str,
    subscription: &'a Subscription,
    /// For each topic, the partitions that the member owns come first.
    partitions: BTreeMap<&'a str, Vec<i32>>,
    size: usize,
}

impl<'a> Share<'a> {
    fn add(&mut self, topic: &'a str, number: i32) {
        self.partitions.entry(topic).or_default().push(number);
        self.size += 1;
    }

    fn take(&mut self, topic: &str) -> Option<i32> {
        let number = self.partitions.get_mut(topic)?.pop()?;
        self.size -= 1;
        Some(number)
    }
}

/// Who says that it owns a partition. The latest generation is believed.
struct Claim {
    generation: i32,
    /// The place of that member's share. There is none if several claim it in that generation.
    owner: Option<usize>,
}

/// Gives each member its partitions for this generation. `counts` has each topic's number of them.
pub(super) fn assign(
    members: &BTreeMap<String, Subscription>,
    counts: &BTreeMap<String, i32>,
) -> BTreeMap<String, BTreeSet<PartitionName>> {
    let mut shares = Vec::new();
    for (member, subscription) in members {
        shares.push(Share {
            member,
            subscription,
            partitions: BTreeMap::new(),
            size: 0,
        });
    }
    let claims = claims(&shares);

    let mut free = Vec::new();
    for (topic, count) in counts {
        for number in 0..*count {
            let owner = claims
                .get(&(topic.as_str(), number))
                .and_then(|claim| claim.owner);
            match owner.filter(|owner| shares[*owner].subscription.topics.contains(topic)) {
                Some(owner) => shares[owner].add(topic, number),
                None => free.push((topic.as_str(), number)),
            }
        }
    }
    for (topic, number) in free {
        if let Some(taker) = smallest(&shares, topic) {
            shares[taker].add(topic, number);
        }
    }
    while let Some((giver, taker, topic)) = next_move(&shares)
        && let Some(number) = shares[giver].take(topic)
    {
        shares[taker].add(topic, number);
    }

    let mut assignments = BTreeMap::new();
    for (place, share) in shares.iter().enumerate() {
        let mut assigned = BTreeSet::new();
        for (&topic, numbers) in &share.partitions {
            for &number in numbers {
                // A partition that is on its way here waits until its owner has given it up.
                let claim = claims.get(&(topic, number));
                if claim.is_none_or(|claim| claim.owner == Some(place)) {
                    assigned.insert((topic.to_owned(), number));
                }
            }
        }
        assignments.insert(share.member.to_owned(), assigned);
    }
    assignments
}

fn claims<'a>(shares: &[Share<'a>]) -> BTreeMap<(&'a str, i32), Claim> {
    let mut claims: BTreeMap<(&str, i32), Claim> = BTreeMap::new();
    for (place, share) in shares.iter().enumerate() {
        let subscription: &'a Subscription = share.subscription;
        let generation = subscription.generation;
        for (topic, number) in &subscription.owned {
            let key = (topic.as_str(), *number);
            let owner = match claims
                .get(&key)
                .map(|other| generation.cmp(&other.generation))
            {
                None | Some(Ordering::Greater) => Some(place),
                Some(Ordering::Equal) => None,
                Some(Ordering::Less) => continue,
            };
            claims.insert(key, Claim { generation, owner });
        }
    }
    claims
}

/// The place of the smallest share among those of the members that read `topic`.
fn smallest(shares: &[Share<'_>], topic: &str) -> Option<usize> {
    let readers =
        (0..shares.len()).filter(|place| shares[*place].subscription.topics.contains(topic));
    readers.min_by_key(|place| shares[*place].size)
}

/// A giver, a taker and a topic for a move that evens the shares out, from the largest that has one.
fn next_move<'a>(shares: &[Share<'a>]) -> Option<(usize, usize, &'a str)> {
    let mut givers = Vec::from_iter(0..shares.len());
    givers.sort_by_key(|place| Reverse(shares[*place].size));
    for giver in givers {
        for (&topic, numbers) in &shares[giver].partitions {
            if !numbers.is_empty()
                && let Some(taker) = smallest(shares, topic)
                && shares[taker].size + 1 < shares[giver].size
            {
                return Some((giver, taker, topic));
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    type Members = BTreeMap<String, Subscription>;

    fn member(topics: &[&str], owned: &[i32], generation: i32) -> Subscription {
        Subscription {
            topics: topics.iter().map(ToString::to_string).collect(),
            owned: owned
                .iter()
                .map(|number| ("a".to_owned(), *number))
                .collect(),
            generation,
        }
    }

    /// Runs one rebalance, and gives how many partitions were taken from their owners.
    fn rebalance(members: &mut Members, counts: &BTreeMap<String, i32>) -> usize {
        let assignments = assign(members, counts);
        let mut revoked = 0;
        for (name, assigned) in &assignments {
            for (other, subscription) in members.iter().filter(|(other, _)| *other != name) {
                assert!(
                    assigned.is_disjoint(&subscription.owned),
                    "{name} and {other}"
                );
                assert!(
                    assigned.is_disjoint(&assignments[other]),
                    "{name} and {other}"
                );
            }
            assert!(
                assigned
                    .iter()
                    .all(|(topic, _)| members[name].topics.contains(topic))
            );
            revoked += members[name].owned.difference(assigned).count();
        }
        for (name, assigned) in assignments {
            members.get_mut(&name).unwrap().owned = assigned;
        }
        revoked
    }

    #[test]
    fn two_rebalances_even_the_shares_out_and_move_only_what_a_joiner_gets() {
        for seed in 0..200 {
            let mut random = Rng::with_seed(seed);
            let counts = [
                ("a".to_owned(), random.i32(1..20)),
                ("b".to_owned(), random.i32(0..9)),
            ];
            let counts = BTreeMap::from(counts);
            let total = counts.values().sum::<i32>() as usize;
            let mut members = Members::new();
            for step in 0..12 {
                let name = format!("{}-{step}", random.u8(..));
                if members.len() > 1 && random.u8(..3) == 0 {
                    members.pop_first();
                } else {
                    members.insert(name.clone(), member(&["a", "b"], &[], 1));
                }
                let revoked = rebalance(&mut members, &counts);
                assert_eq!(rebalance(&mut members, &counts), 0, "seed {seed}");

                let sizes = Vec::from_iter(members.values().map(|member| member.owned.len()));
                let least = total / members.len();
                assert_eq!(sizes.iter().sum::<usize>(), total, "seed {seed}");
                assert!(sizes.iter().all(|size| (least..=least + 1).contains(size)));
                let has_joined_others = members.contains_key(&name) && members.len() > 1;
                assert_eq!(
                    revoked,
                    if has_joined_others { least } else { 0 },
                    "seed {seed}"
                );
            }
        }
    }

    #[test]
    fn members_that_read_different_topics_settle_with_every_partition_owned() {
        let counts = BTreeMap::from(["a", "b", "c"].map(|topic| (topic.to_owned(), 7)));
        let choices: [&[&str]; 4] = [&["a"], &["a", "b"], &["b", "c"], &["a", "b", "c"]];
        for seed in 0..200 {
            let mut random = Rng::with_seed(seed);
            let mut members = Members::from([("all".to_owned(), member(choices[3], &[], 1))]);
            for step in 0..6 {
                members.insert(step.to_string(), member(choices[random.usize(..4)], &[], 1));
                assert!(
                    (0..10).any(|_| rebalance(&mut members, &counts) == 0),
                    "seed {seed}"
                );
                let owned = members.values().map(|member| member.owned.len());
                assert_eq!(owned.sum::<usize>(), 21, "seed {seed}");
            }
        }
    }

    #[test]
    fn the_later_of_two_claims_wins_and_a_tie_takes_the_partition_from_both() {
        let counts = BTreeMap::from([("a".to_owned(), 2)]);
        for (generation, expected) in [(4, [0, 1]), (5, [0, 0]), (6, [1, 0])] {
            let members = Members::from([
                ("x".to_owned(), member(&["a"], &[0], generation)),
                ("y".to_owned(), member(&["a"], &[0], 5)),
            ]);
            let assignments = assign(&members, &counts);
            let has_it = |name: &str| usize::from(assignments[name].contains(&("a".to_owned(), 0)));
            assert_eq!([has_it("x"), has_it("y")], expected);
        }
    }
}
