//! The requests by which a member joins its group, stays in it and leaves.
//!
//! The consumer protocol (KIP-848) has one for all three. The classic protocol has the other four.

use std::{collections::BTreeSet, ops::RangeInclusive, time::Duration};

use bytes::Bytes;

use super::{Decoder, Encoder, Malformed, Request, TopicId, code::Code, groups::Standing};

/// A topic's id and the number of one of its partitions.
pub(crate) type PartitionId = (TopicId, i32);

/// It always carries the member's whole state, and so is always answered with the whole assignment.
pub(crate) struct ConsumerGroupHeartbeat<'a> {
    pub(crate) group: &'a str,
    pub(crate) standing: &'a Standing,
    /// How long the member may take to give a partition up.
    pub(crate) rebalance_timeout: Duration,
    pub(crate) topics: &'a [String],
    pub(crate) assignor: Option<&'a str>,
    pub(crate) owned: &'a BTreeSet<PartitionId>,
}

impl ConsumerGroupHeartbeat<'_> {
    pub(crate) const JOINING: i32 = 0;
    pub(crate) const LEAVING: i32 = -1;
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Beat {
    pub(crate) code: Code,
    pub(crate) words: String,
    pub(crate) epoch: i32,
    pub(crate) interval: Duration,
    pub(crate) assignment: Option<BTreeSet<PartitionId>>,
}

impl Request for ConsumerGroupHeartbeat<'_> {
    type Reply = Beat;

    const NAME: &'static str = "ConsumerGroupHeartbeat";
    const KEY: i16 = 68;
    // Brokers that have only version 0 offered the protocol as a preview.
    const VERSIONS: RangeInclusive<i16> = 1..=1;
    const FLEXIBLE_FROM: i16 = 0;

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.string(self.group);
        out.string(&self.standing.member);
        out.i32(self.standing.epoch);
        out.nullable_string(None); // no instance
        out.nullable_string(None); // no rack
        out.amount(self.rebalance_timeout.as_millis());
        out.count(self.topics.len());
        for topic in self.topics {
            out.string(topic);
        }
        out.nullable_string(None); // no pattern
        out.nullable_string(self.assignor);
        let owned = Vec::from_iter(self.owned);
        let topics = owned.chunk_by(|a, b| a.0 == b.0);
        out.count(topics.clone().count());
        for partitions in topics {
            out.raw(&partitions[0].0);
            out.count(partitions.len());
            for (_, number) in partitions {
                out.i32(*number);
            }
            out.tags();
        }
        out.tags();
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Beat, Malformed> {
        input.i32()?; // throttle time
        let code = Code(input.i16()?);
        let words = input.string()?.to_owned();
        input.string()?; // the member's id, which we chose
        let epoch = input.i32()?;
        let interval = Duration::from_millis(input.i32()?.try_into().unwrap_or(0));
        let mut assignment = None;
        // A negative byte stands for a structure that is null.
        if input.i8()? >= 0 {
            let partitions = assignment.insert(BTreeSet::new());
            for _ in 0..input.count()? {
                let topic: TopicId = input.fixed()?;
                for _ in 0..input.count()? {
                    partitions.insert((topic, input.i32()?));
                }
                input.tags()?;
            }
            input.tags()?;
        }
        input.tags()?;
        Ok(Beat {
            code,
            words,
            epoch,
            interval,
            assignment,
        })
    }
}

/// It is answered once every member has sent one, or has been given up on.
pub(crate) struct JoinGroup<'a> {
    pub(crate) group: &'a str,
    /// It is empty until the coordinator has given one.
    pub(crate) member: &'a str,
    pub(crate) session_timeout: Duration,
    /// How long the coordinator waits for this member to join again.
    pub(crate) rebalance_timeout: Duration,
    pub(crate) assignor: &'a str,
    pub(crate) subscription: &'a [u8],
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Joined {
    pub(crate) code: Code,
    pub(crate) standing: Standing,
    pub(crate) leader: String,
    /// Each member's id and subscription. Only the leader is told.
    pub(crate) members: Vec<(String, Bytes)>,
}

impl Request for JoinGroup<'_> {
    type Reply = Joined;

    const NAME: &'static str = "JoinGroup";
    const KEY: i16 = 11;
    const VERSIONS: RangeInclusive<i16> = 2..=4;

    fn wait(&self) -> Duration {
        self.rebalance_timeout
    }

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.string(self.group);
        out.amount(self.session_timeout.as_millis());
        out.amount(self.rebalance_timeout.as_millis());
        out.string(self.member);
        out.string("consumer"); // the kind of group
        out.count(1);
        out.string(self.assignor);
        out.count(self.subscription.len());
        out.raw(self.subscription);
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Joined, Malformed> {
        input.i32()?; // throttle time
        let code = Code(input.i16()?);
        let epoch = input.i32()?;
        input.string()?; // the assignor, of which we offer one
        let leader = input.string()?.to_owned();
        let member = input.string()?.to_owned();
        let mut members = Vec::new();
        for _ in 0..input.count()? {
            members.push((input.string()?.to_owned(), input.bytes()?));
        }
        // A commit with such a standing would pass for one from outside the group.
        if code == Code::NONE && (epoch < 0 || member.is_empty()) {
            return Err(Malformed("it names no generation or no member"));
        }
        Ok(Joined {
            code,
            standing: Standing { member, epoch },
            leader,
            members,
        })
    }
}

/// It is answered with the member's assignment, once the leader has sent everyone's.
pub(crate) struct SyncGroup<'a> {
    pub(crate) group: &'a str,
    pub(crate) standing: &'a Standing,
    pub(crate) assignments: &'a [(String, Vec<u8>)],
    /// How long the leader may take.
    pub(crate) wait: Duration,
}

impl Request for SyncGroup<'_> {
    type Reply = (Code, Bytes);

    const NAME: &'static str = "SyncGroup";
    const KEY: i16 = 14;
    const VERSIONS: RangeInclusive<i16> = 1..=2;

    fn wait(&self) -> Duration {
        self.wait
    }

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.string(self.group);
        out.i32(self.standing.epoch);
        out.string(&self.standing.member);
        out.count(self.assignments.len());
        for (member, assignment) in self.assignments {
            out.string(member);
            out.count(assignment.len());
            out.raw(assignment);
        }
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Self::Reply, Malformed> {
        input.i32()?; // throttle time
        Ok((Code(input.i16()?), input.bytes()?))
    }
}

pub(crate) struct Heartbeat<'a> {
    pub(crate) group: &'a str,
    pub(crate) standing: &'a Standing,
}

impl Request for Heartbeat<'_> {
    type Reply = Code;

    const NAME: &'static str = "Heartbeat";
    const KEY: i16 = 12;
    const VERSIONS: RangeInclusive<i16> = 1..=2;

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.string(self.group);
        out.i32(self.standing.epoch);
        out.string(&self.standing.member);
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Code, Malformed> {
        input.i32()?; // throttle time
        input.i16().map(Code)
    }
}

pub(crate) struct LeaveGroup<'a> {
    pub(crate) group: &'a str,
    pub(crate) member: &'a str,
}

impl Request for LeaveGroup<'_> {
    type Reply = Code;

    const NAME: &'static str = "LeaveGroup";
    const KEY: i16 = 13;
    const VERSIONS: RangeInclusive<i16> = 1..=2;

    fn encode(&self, _: i16, out: &mut Encoder) {
        out.string(self.group);
        out.string(self.member);
    }

    fn decode(&self, _: i16, input: &mut Decoder<'_>) -> Result<Code, Malformed> {
        input.i32()?; // throttle time
        input.i16().map(Code)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::fuzz::survives, *};

    fn standing() -> Standing {
        Standing {
            member: "a".into(),
            epoch: 4,
        }
    }

    #[test]
    fn no_reply_to_a_consumers_heartbeat_makes_the_decoder_panic() {
        let request = ConsumerGroupHeartbeat {
            group: "billing",
            standing: &standing(),
            rebalance_timeout: Duration::ZERO,
            topics: &[],
            assignor: None,
            owned: &BTreeSet::new(),
        };
        let write = |_, out: &mut Encoder| {
            out.i32(0);
            out.i16(0);
            out.nullable_string(None);
            out.string("a");
            out.i32(5);
            out.i32(5000);
            out.i8(1);
            out.count(1);
            out.raw(&[7; 16]);
            out.count(1);
            out.i32(3);
            out.raw(&[0, 0, 0]);
        };
        survives(&request, write, |beat| {
            assert_eq!(beat.epoch, 5);
            assert_eq!(beat.interval, Duration::from_secs(5));
            assert_eq!(beat.assignment, Some([([7; 16], 3)].into()));
        });
    }

    #[test]
    fn no_reply_in_a_classic_rebalance_makes_a_decoder_panic() {
        let request = JoinGroup {
            group: "billing",
            member: "a",
            session_timeout: Duration::ZERO,
            rebalance_timeout: Duration::ZERO,
            assignor: "sticky",
            subscription: &[],
        };
        let write = |_, out: &mut Encoder| {
            out.i32(0);
            out.i16(0);
            out.i32(4);
            out.string("sticky");
            out.string("a");
            out.string("a");
            out.count(1);
            out.string("b");
            out.count(2);
            out.raw(&[8, 9]);
        };
        survives(&request, write, |joined| {
            assert_eq!(joined.standing, standing());
            assert_eq!(joined.members, [("b".to_owned(), Bytes::from(vec![8, 9]))]);
        });

        let request = SyncGroup {
            group: "billing",
            standing: &standing(),
            assignments: &[],
            wait: Duration::ZERO,
        };
        let write = |_, out: &mut Encoder| {
            out.i32(0);
            out.i16(27);
            out.count(0);
        };
        survives(&request, write, |(code, _)| {
            assert_eq!(code, Code::REBALANCE_IN_PROGRESS);
        });
    }
}
