//! What the members of a classic group and their leader tell each other, by way of the coordinator.
//!
//! A later version of either message only adds fields at its end, which are ignored.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::{Decoder, Encoder, Malformed, partitions};
use crate::topic::PartitionName;

/// The first version whose subscription has the generation.
const VERSION: i16 = 2;

/// What a member asks for, and what it has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Subscription {
    pub(crate) topics: BTreeSet<String>,
    pub(crate) owned: BTreeSet<PartitionName>,
    /// The last generation that the member was part of. It is negative if there is none.
    pub(crate) generation: i32,
}

impl Subscription {
    pub(crate) fn encode(&self) -> Vec<u8> {
        let mut out = Encoder::default();
        out.i16(VERSION);
        out.count(self.topics.len());
        for topic in &self.topics {
            out.string(topic);
        }
        // A Java leader from before version 2 looks for the generation in the assignor's own data.
        out.count(size_of::<i32>());
        out.i32(self.generation);
        encode_partitions(&mut out, &self.owned);
        out.i32(self.generation);
        out.finish().concat()
    }

    pub(crate) fn decode(bytes: &Bytes) -> Result<Self, Malformed> {
        let mut input = Decoder::new(bytes, false);
        let version = input.i16()?;
        let mut subscription = Self::default();
        for _ in 0..input.count()? {
            subscription.topics.insert(input.string()?.to_owned());
        }
        let own_data = input.bytes()?;
        if version >= 1 {
            subscription.owned = decode_partitions(&mut input)?;
        }
        subscription.generation = if version >= 2 {
            input.i32()?
        } else {
            <[u8; 4]>::try_from(&own_data[..]).map_or(-1, i32::from_be_bytes)
        };
        Ok(subscription)
    }
}

pub(crate) fn encode_assignment(partitions: &BTreeSet<PartitionName>) -> Vec<u8> {
    let mut out = Encoder::default();
    out.i16(VERSION);
    encode_partitions(&mut out, partitions);
    out.null_array(); // the assignor's own data
    out.finish().concat()
}

/// A member that the leader has left out gets no bytes, which stand for no partitions.
pub(crate) fn decode_assignment(bytes: &Bytes) -> Result<BTreeSet<PartitionName>, Malformed> {
    if bytes.is_empty() {
        return Ok(BTreeSet::new());
    }
    let mut input = Decoder::new(bytes, false);
    input.i16()?; // the version
    decode_partitions(&mut input)
}

fn encode_partitions(out: &mut Encoder, set: &BTreeSet<PartitionName>) {
    let list = Vec::from_iter(set.iter().cloned());
    let write = |out: &mut Encoder, (_, number): &PartitionName| out.i32(*number);
    partitions::encode(out, &list, |(topic, _)| topic, write);
}

fn decode_partitions(input: &mut Decoder<'_>) -> Result<BTreeSet<PartitionName>, Malformed> {
    let mut set = BTreeSet::new();
    for _ in 0..input.count()? {
        let topic = partitions::topic_name(input)?;
        for _ in 0..input.count()? {
            set.insert((topic.to_owned(), input.i32()?));
        }
    }
    Ok(set)
}

#[cfg(test)]
mod tests {
    use super::{
        super::fuzz::{mutate, rounds},
        *,
    };

    fn subscription() -> Subscription {
        Subscription {
            topics: ["orders".to_owned(), "refunds".to_owned()].into(),
            owned: [("orders".to_owned(), 3), ("refunds".to_owned(), 0)].into(),
            generation: 7,
        }
    }

    #[test]
    fn an_older_subscription_has_its_generation_elsewhere_and_a_newer_one_has_more_fields() {
        let mut older = subscription().encode();
        older[1] = 1;
        older.truncate(older.len() - 4);
        let mut newer = subscription().encode();
        newer[1] = 9;
        newer.extend(b"\0\x04rack");
        for bytes in [older, newer] {
            assert_eq!(Subscription::decode(&bytes.into()), Ok(subscription()));
        }
    }

    #[test]
    fn nothing_that_another_member_sends_makes_a_decoder_panic() {
        let assignment = encode_assignment(&subscription().owned);
        let decoded = decode_assignment(&assignment.clone().into());
        assert_eq!(decoded, Ok(subscription().owned));
        let mut refused = 0;
        for mut random in rounds() {
            let mut bytes = subscription().encode();
            mutate(&mut bytes, &mut random);
            refused += usize::from(Subscription::decode(&bytes.into()).is_err());
            let mut bytes = assignment.clone();
            mutate(&mut bytes, &mut random);
            refused += usize::from(decode_assignment(&bytes.into()).is_err());
        }
        assert!(refused > 0);
    }
}
