//! The requests to a transaction's coordinator, but for InitProducerId.

use std::{ops::RangeInclusive, sync::Arc};

use super::{
    Decoder, Encoder, Malformed, Request, code::Code, partitions, producer_id::ProducerId,
};

/// A topic's name and a partition's number.
pub(crate) type Partition = (Arc<str>, i32);

/// Adds partitions to a transaction, which the first protocol demands before they are written to.
pub(crate) struct AddPartitions<'a> {
    pub(crate) id: &'a str,
    pub(crate) producer: ProducerId,
    /// Distinct partitions.
    pub(crate) partitions: &'a [Partition],
}

impl Request for AddPartitions<'_> {
    /// In the request's order.
    type Reply = Vec<Code>;

    const NAME: &'static str = "AddPartitionsToTxn";
    const KEY: i16 = 24;
    // Later versions are for brokers alone.
    const VERSIONS: RangeInclusive<i16> = 0..=3;
    const FLEXIBLE_FROM: i16 = 3;

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.string(self.id);
        out.i64(self.producer.id);
        out.i16(self.producer.epoch);
        encode_numbers(out, self.partitions);
        out.tags();
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Self::Reply, Malformed> {
        input.i32()?; // throttle time
        let codes =
            partitions::decode(input, names(self.partitions), |input| input.i16().map(Code))?;
        input.tags()?;
        Ok(codes)
    }
}

/// Adds a group to a transaction, which the first protocol demands before offsets are sent to it.
pub(crate) struct AddOffsets<'a> {
    pub(crate) id: &'a str,
    pub(crate) producer: ProducerId,
    pub(crate) group: &'a str,
}

impl Request for AddOffsets<'_> {
    type Reply = Code;

    const NAME: &'static str = "AddOffsetsToTxn";
    const KEY: i16 = 25;
    const VERSIONS: RangeInclusive<i16> = 0..=3;
    const FLEXIBLE_FROM: i16 = 3;

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.string(self.id);
        out.i64(self.producer.id);
        out.i16(self.producer.epoch);
        out.string(self.group);
        out.tags();
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Code, Malformed> {
        input.i32()?; // throttle time
        let code = Code(input.i16()?);
        input.tags()?;
        Ok(code)
    }
}

/// Writes the numbers of `list` under their topics.
pub(super) fn encode_numbers(out: &mut Encoder, list: &[Partition]) {
    partitions::encode(
        out,
        list,
        |(topic, _)| topic,
        |out, (_, number)| out.i32(*number),
    );
}

pub(super) fn names(list: &[Partition]) -> impl Iterator<Item = (&str, i32)> {
    list.iter().map(|(topic, number)| (&**topic, *number))
}

/// Which of Kafka's two transaction protocols a producer follows (KIP-890).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Protocol {
    /// The producer adds partitions itself, and keeps its epoch from one transaction to the next.
    First,
    /// A write adds its partition, and each transaction has an epoch of its own.
    Second,
}

/// Commits or aborts the open transaction.
pub(crate) struct EndTxn<'a> {
    pub(crate) id: &'a str,
    pub(crate) producer: ProducerId,
    pub(crate) commit: bool,
    pub(crate) protocol: Protocol,
}

impl EndTxn<'_> {
    /// The version by which a coordinator knows the second protocol.
    pub(crate) const SECOND_PROTOCOL: i16 = 5;
}

impl Request for EndTxn<'_> {
    /// With no error, it also gives the producer's id and epoch for the next transaction.
    type Reply = (Code, ProducerId);

    const NAME: &'static str = "EndTxn";
    const KEY: i16 = 26;
    const VERSIONS: RangeInclusive<i16> = 0..=Self::SECOND_PROTOCOL;
    const FLEXIBLE_FROM: i16 = 3;

    fn newest(&self) -> i16 {
        match self.protocol {
            Protocol::First => Self::SECOND_PROTOCOL - 1,
            Protocol::Second => Self::SECOND_PROTOCOL,
        }
    }

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.string(self.id);
        out.i64(self.producer.id);
        out.i16(self.producer.epoch);
        out.bool(self.commit);
        out.tags();
    }

    fn decode(&self, version: i16, input: &mut Decoder<'_>) -> Result<Self::Reply, Malformed> {
        input.i32()?; // throttle time
        let code = Code(input.i16()?);
        let mut next = self.producer;
        if version >= Self::SECOND_PROTOCOL {
            next.id = input.i64()?;
            next.epoch = input.i16()?;
            if code == Code::NONE && (next.id < 0 || next.epoch < 0) {
                return Err(Malformed("a producer's id or epoch is negative"));
            }
        }
        input.tags()?;
        Ok((code, next))
    }
}

/// Asks what the coordinator knows of a transactional id.
pub(crate) struct DescribeTransaction<'a>(pub(crate) &'a str);

/// An id's open transaction, or else its last one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Transaction {
    pub(crate) phase: Phase,
    pub(crate) started_millis: i64,
    pub(crate) producer: ProducerId,
    /// It is empty once the transaction is complete.
    pub(crate) partitions: Vec<Partition>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Open,
    /// The outcome is decided, and the coordinator is writing it to the partitions.
    Ending,
    Committed,
    Aborted,
    /// The id has had no transaction since it was last taken, and the outcome before is forgotten.
    Empty,
}

impl Request for DescribeTransaction<'_> {
    type Reply = (Code, Transaction);

    const NAME: &'static str = "DescribeTransactions";
    const KEY: i16 = 65;
    const VERSIONS: RangeInclusive<i16> = 0..=0;
    const FLEXIBLE_FROM: i16 = 0;

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.count(1);
        out.string(self.0);
        out.tags();
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Self::Reply, Malformed> {
        const ANOTHER: Malformed = Malformed("it isn't about the transactional id asked for");
        input.i32()?; // throttle time
        if input.count()? != 1 {
            return Err(ANOTHER);
        }
        let code = Code(input.i16()?);
        if input.string()? != self.0 {
            return Err(ANOTHER);
        }
        let phase = match input.string()? {
            "Ongoing" => Phase::Open,
            "PrepareCommit" | "PrepareAbort" | "PrepareEpochFence" => Phase::Ending,
            "CompleteCommit" => Phase::Committed,
            "CompleteAbort" => Phase::Aborted,
            _ => Phase::Empty,
        };
        input.i32()?; // timeout
        let started_millis = input.i64()?;
        let producer = ProducerId {
            id: input.i64()?,
            epoch: input.i16()?,
        };
        let mut partitions = Vec::new();
        for _ in 0..input.count()? {
            let topic: Arc<str> = input.string()?.into();
            for _ in 0..input.count()? {
                partitions.push((topic.clone(), input.i32()?));
            }
            input.tags()?;
        }
        input.tags()?;
        input.tags()?;
        let transaction = Transaction {
            phase,
            started_millis,
            producer,
            partitions,
        };
        Ok((code, transaction))
    }
}

#[cfg(test)]
mod tests {
    use super::{super::fuzz::survives, *};

    const PRODUCER: ProducerId = ProducerId { id: 7, epoch: 2 };

    #[test]
    fn no_reply_from_a_coordinator_makes_a_decoder_panic() {
        let add = AddPartitions {
            id: "job",
            producer: PRODUCER,
            partitions: &[("orders".into(), 3)],
        };
        let write = |_, out: &mut Encoder| {
            out.i32(0);
            out.count(1);
            out.string("orders");
            out.count(1);
            out.i32(3);
            out.i16(51);
            out.tags();
            out.tags();
            out.tags();
        };
        survives(&add, write, |codes| {
            assert_eq!(codes, [Code::CONCURRENT_TRANSACTIONS]);
        });

        let end = EndTxn {
            id: "job",
            producer: PRODUCER,
            commit: true,
            protocol: Protocol::Second,
        };
        let write = |version, out: &mut Encoder| {
            out.i32(0);
            out.i16(0);
            if version >= 5 {
                out.i64(7);
                out.i16(2);
            }
            out.tags();
        };
        survives(&end, write, |reply| {
            assert_eq!(reply, (Code::NONE, PRODUCER));
        });

        let write = |_, out: &mut Encoder| {
            out.i32(0);
            out.count(1);
            out.i16(0);
            out.string("job");
            out.string("Ongoing");
            out.i32(60_000);
            out.i64(1234);
            out.i64(7);
            out.i16(2);
            out.count(1);
            out.string("orders");
            out.count(1);
            out.i32(3);
            out.raw(&[0, 0, 0]);
        };
        let open = Transaction {
            phase: Phase::Open,
            started_millis: 1234,
            producer: PRODUCER,
            partitions: vec![("orders".into(), 3)],
        };
        survives(&DescribeTransaction("job"), write, |(_, found)| {
            assert_eq!(found, open);
        });
    }
}
