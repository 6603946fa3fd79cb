//! The requests that find a coordinator, and that read and write a group's offsets.

use std::ops::RangeInclusive;

use super::{
    Decoder, Encoder, Malformed, Request, code::Code, epoch, metadata::decode_address, partitions,
    producer_id::ProducerId, transactions::Protocol,
};
use crate::topic::{KafkaPosition, PartitionName};

/// What a coordinator looks after.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Group = 0,
    Transaction = 1,
}

pub(crate) struct FindCoordinator<'a> {
    pub(crate) role: Role,
    /// The group's name, or the transactional id.
    pub(crate) key: &'a str,
}

impl Request for FindCoordinator<'_> {
    /// The coordinator's host and port.
    type Reply = Result<(String, u16), Code>;

    const NAME: &'static str = "FindCoordinator";
    const KEY: i16 = 10;
    const VERSIONS: RangeInclusive<i16> = 1..=2;

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.string(self.key);
        out.i8(self.role as i8);
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Self::Reply, Malformed> {
        input.i32()?; // throttle time
        let code = Code(input.i16()?);
        if code != Code::NONE {
            input.skip_rest();
            return Ok(Err(code));
        }
        input.string()?; // the error's text
        input.i32()?; // the broker's id
        decode_address(input).map(Ok)
    }
}

/// What a member shows to its coordinator, which fences it by these.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Standing {
    pub(crate) member: String,
    /// The member's epoch, or under the classic protocol the group's generation.
    pub(crate) epoch: i32,
}

/// What a group keeps for one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Committed {
    pub(crate) position: KafkaPosition,
    pub(crate) metadata: String,
}

/// Asks for a group's offsets in distinct partitions. From version 7, one that an open transaction
/// is about to replace is answered with `UNSTABLE_OFFSET_COMMIT`.
pub(crate) struct OffsetFetch<'a> {
    pub(crate) group: &'a str,
    pub(crate) partitions: &'a [PartitionName],
}

impl Request for OffsetFetch<'_> {
    /// In the request's order.
    type Reply = Result<Vec<(Code, Option<Committed>)>, Code>;

    const NAME: &'static str = "OffsetFetch";
    const KEY: i16 = 9;
    const VERSIONS: RangeInclusive<i16> = 3..=7;
    const FLEXIBLE_FROM: i16 = 6;

    fn encode(&self, version: i16, out: &mut Encoder) {
        out.string(self.group);
        let write = |out: &mut Encoder, (_, partition): &PartitionName| out.i32(*partition);
        partitions::encode(out, self.partitions, |(topic, _)| topic, write);
        if version >= 7 {
            out.bool(true); // only stable offsets
        }
        out.tags();
    }

    fn decode(&self, version: i16, input: &mut Decoder<'_>) -> Result<Self::Reply, Malformed> {
        input.i32()?; // throttle time
        let asked = (self.partitions.iter()).map(|(topic, partition)| (&**topic, *partition));
        let offsets = partitions::decode(input, asked, |input| decode_committed(version, input));
        // A reply with an error for the whole group has no partitions.
        if let Err(why) = offsets
            && why != partitions::LEFT_OUT
        {
            return Err(why);
        }
        let code = Code(input.i16()?);
        input.tags()?;
        match code {
            Code::NONE => offsets.map(Ok),
            code => Ok(Err(code)),
        }
    }
}

/// Asks for every offset that the group of this name has, whatever transactions are open.
pub(crate) struct AllOffsets<'a>(pub(crate) &'a str);

impl Request for AllOffsets<'_> {
    type Reply = Result<Vec<(PartitionName, Committed)>, Code>;

    const NAME: &'static str = OffsetFetch::NAME;
    const KEY: i16 = OffsetFetch::KEY;
    const VERSIONS: RangeInclusive<i16> = OffsetFetch::VERSIONS;
    const FLEXIBLE_FROM: i16 = OffsetFetch::FLEXIBLE_FROM;

    fn encode(&self, version: i16, out: &mut Encoder) {
        out.string(self.0);
        out.null_array();
        if version >= 7 {
            out.bool(false); // only stable offsets
        }
        out.tags();
    }

    fn decode(&self, version: i16, input: &mut Decoder<'_>) -> Result<Self::Reply, Malformed> {
        input.i32()?; // throttle time
        let mut offsets = Vec::new();
        let mut failure = None;
        for _ in 0..input.count()? {
            let topic = partitions::topic_name(input)?;
            for _ in 0..input.count()? {
                let name = (topic.to_owned(), input.i32()?);
                match decode_committed(version, input)? {
                    (Code::NONE, Some(committed)) => offsets.push((name, committed)),
                    (Code::NONE, None) => {}
                    (code, _) => failure = Some(code),
                }
                input.tags()?;
            }
            input.tags()?;
        }
        let code = Code(input.i16()?);
        input.tags()?;
        Ok(match (code, failure) {
            (Code::NONE, None) => Ok(offsets),
            (Code::NONE, Some(code)) | (code, _) => Err(code),
        })
    }
}

fn decode_committed(
    version: i16,
    input: &mut Decoder<'_>,
) -> Result<(Code, Option<Committed>), Malformed> {
    let mut position = KafkaPosition::before(input.i64()?);
    if version >= 5 {
        position.epoch = epoch(input.i32()?);
    }
    let metadata = input.string()?.to_owned();
    let committed = (position.next >= 0).then_some(Committed { position, metadata });
    Ok((Code(input.i16()?), committed))
}

/// Stores offsets of distinct partitions for a group.
pub(crate) struct OffsetCommit<'a> {
    pub(crate) group: &'a str,
    /// With none, the commit comes from outside the group, which must have no members.
    pub(crate) standing: Option<&'a Standing>,
    pub(crate) offsets: &'a [(PartitionName, Committed)],
}

impl Request for OffsetCommit<'_> {
    /// In the request's order.
    type Reply = Vec<Code>;

    const NAME: &'static str = "OffsetCommit";
    const KEY: i16 = 8;
    const VERSIONS: RangeInclusive<i16> = 3..=9;
    const FLEXIBLE_FROM: i16 = 8;

    fn newest(&self) -> i16 {
        // Only a member under the consumer protocol needs version 9.
        match self.standing {
            Some(_) => 9,
            None => 7,
        }
    }

    fn encode(&self, version: i16, out: &mut Encoder) {
        out.string(self.group);
        out.i32(self.standing.map_or(-1, |standing| standing.epoch));
        out.string(self.standing.map_or("", |standing| &standing.member));
        if version >= 7 {
            out.nullable_string(None); // no instance
        }
        if version <= 4 {
            out.i64(-1); // the broker's own retention
        }
        encode_offsets(out, self.offsets, version >= 6);
        out.tags();
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Self::Reply, Malformed> {
        decode_codes(input, self.offsets)
    }
}

/// Adds offsets of distinct partitions to a transaction, as a member of the group (KIP-447).
pub(crate) struct TxnOffsetCommit<'a> {
    pub(crate) id: &'a str,
    pub(crate) producer: ProducerId,
    pub(crate) protocol: Protocol,
    pub(crate) group: &'a str,
    /// It isn't optional, since Kafka takes a request that names no member with no fencing at all.
    pub(crate) standing: &'a Standing,
    pub(crate) offsets: &'a [(PartitionName, Committed)],
}

impl TxnOffsetCommit<'_> {
    /// The version that also adds the group to the transaction, under the second protocol.
    pub(crate) const SECOND_PROTOCOL: i16 = 5;
}

impl Request for TxnOffsetCommit<'_> {
    /// In the request's order.
    type Reply = Vec<Code>;

    const NAME: &'static str = "TxnOffsetCommit";
    const KEY: i16 = 28;
    // Version 3 is the first that names the member.
    const VERSIONS: RangeInclusive<i16> = 3..=Self::SECOND_PROTOCOL;
    const FLEXIBLE_FROM: i16 = 3;

    fn newest(&self) -> i16 {
        match self.protocol {
            Protocol::First => Self::SECOND_PROTOCOL - 1,
            Protocol::Second => Self::SECOND_PROTOCOL,
        }
    }

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.string(self.id);
        out.string(self.group);
        out.i64(self.producer.id);
        out.i16(self.producer.epoch);
        out.i32(self.standing.epoch);
        out.string(&self.standing.member);
        out.nullable_string(None); // no instance
        encode_offsets(out, self.offsets, true);
        out.tags();
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Self::Reply, Malformed> {
        decode_codes(input, self.offsets)
    }
}

fn encode_offsets(out: &mut Encoder, offsets: &[(PartitionName, Committed)], has_epochs: bool) {
    let write = |out: &mut Encoder, ((_, partition), committed): &(PartitionName, Committed)| {
        out.i32(*partition);
        out.i64(committed.position.next);
        if has_epochs {
            out.i32(committed.position.epoch.unwrap_or(-1));
        }
        out.string(&committed.metadata);
        out.tags();
    };
    partitions::encode(out, offsets, |((topic, _), _)| topic, write);
}

fn decode_codes(
    input: &mut Decoder<'_>,
    offsets: &[(PartitionName, Committed)],
) -> Result<Vec<Code>, Malformed> {
    input.i32()?; // throttle time
    let asked = offsets
        .iter()
        .map(|((topic, partition), _)| (&**topic, *partition));
    let codes = partitions::decode(input, asked, |input| input.i16().map(Code))?;
    input.tags()?;
    Ok(codes)
}
