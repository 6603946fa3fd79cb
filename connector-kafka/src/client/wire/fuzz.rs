//! Seeded mutations of good replies, thrown at the decoders.
//!
//! `FUZZ_ROUNDS` and `FUZZ_SEED` set the length and the seed of a run.

use bytes::Bytes;
use fastrand::Rng;

use super::{
    Encoder, Request,
    code::Code,
    groups::{AllOffsets, Committed, FindCoordinator, OffsetCommit, OffsetFetch, Role},
    handshake::FeatureLevel,
    list_offsets::{ListOffsets, Lookup},
    metadata::AllTopics,
    parse,
    topics::{CreateTopic, DescribeConfigs},
};
use crate::topic::KafkaPosition;

pub(crate) fn rounds() -> impl Iterator<Item = Rng> {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut seeds = Rng::with_seed(number("FUZZ_SEED", 1));
    (0..number("FUZZ_ROUNDS", 10_000)).map(move |_| seeds.fork())
}

/// Makes a few changes, with a liking for the numbers that break lengths and counts.
pub(crate) fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    const EDGES: [&[u8]; 7] = [
        &[0; 4],
        &[0xff; 4],
        &[0x7f, 0xff, 0xff, 0xff],
        &[0x80, 0, 0, 0],
        &[0x7f, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff],
        &[0xfe, 0xff, 0xff, 0xff, 0x0f],
        &[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x01],
    ];
    for _ in 0..random.usize(1..4) {
        if bytes.is_empty() {
            return;
        }
        let at = random.usize(..bytes.len());
        let edge = EDGES[random.usize(..7)];
        let end = bytes.len().min(at + edge.len());
        match random.u8(..8) {
            0 | 1 => bytes[at] ^= 1 << random.u8(..8),
            2 => bytes[at] = random.u8(..),
            3 | 4 => bytes[at..end].copy_from_slice(&edge[..end - at]),
            5 => drop(bytes.splice(at..=at, edge.iter().copied())),
            6 => drop(bytes.drain(at..end)),
            _ => bytes.truncate(at),
        }
    }
}

/// For each version, decodes the body that `write` gives, and has `check` look at the reply. Then
/// decodes mutations of it, of which none may panic and some must be refused.
pub(crate) fn survives<R: Request>(
    request: &R,
    write: impl Fn(i16, &mut Encoder),
    check: impl Fn(R::Reply),
) {
    let decode = |version, bytes: Vec<u8>| parse(request, version, 1, &Bytes::from(bytes));
    let mut good = Vec::new();
    for version in R::VERSIONS {
        let mut out = Encoder::default();
        out.set_flexible(version >= R::FLEXIBLE_FROM);
        out.i32(1);
        if R::KEY != FeatureLevel::KEY {
            out.tags();
        }
        write(version, &mut out);
        let bytes = out.finish().concat();
        match decode(version, bytes.clone()) {
            Ok(reply) => check(reply),
            Err(why) => panic!("{} {version}: {why:?}", R::NAME),
        }
        good.push((version, bytes));
    }
    let mut refused = 0;
    for mut random in rounds() {
        let (version, mut bytes) = good[random.usize(..good.len())].clone();
        mutate(&mut bytes, &mut random);
        refused += usize::from(decode(version, bytes).is_err());
    }
    assert!(refused > 0, "{}", R::NAME);
}

/// Begins a reply about partition 3 of the topic `orders`.
fn about_one_partition(out: &mut Encoder) {
    out.i32(0);
    out.count(1);
    out.string("orders");
    out.count(1);
    out.i32(3);
}

#[test]
fn no_reply_about_offsets_makes_a_decoder_panic() {
    let lookups = vec![Lookup {
        topic: "orders",
        partition: 3,
        leader_epoch: None,
    }];
    let request = ListOffsets {
        lookups,
        time: -1,
        read_committed: true,
    };
    let write = |version, out: &mut Encoder| {
        about_one_partition(out);
        out.i16(0);
        out.i64(-1);
        out.i64(42);
        if version >= 4 {
            out.i32(7);
        }
    };
    survives(&request, write, |found| {
        assert_eq!(found, [(Code::NONE, 42)]);
    });
}

#[test]
fn no_reply_about_a_group_makes_a_decoder_panic() {
    let request = FindCoordinator {
        role: Role::Group,
        key: "billing",
    };
    let write = |_, out: &mut Encoder| {
        out.i32(0);
        out.i16(0);
        out.nullable_string(None);
        out.i32(1);
        out.string("kafka");
        out.i32(9092);
    };
    survives(&request, write, |found| {
        assert_eq!(found.unwrap(), ("kafka".to_owned(), 9092));
    });

    let request = OffsetFetch {
        group: "billing",
        partitions: &[("orders".to_owned(), 3)],
    };
    let write = |version, out: &mut Encoder| {
        about_one_partition(out);
        out.i64(42);
        if version >= 5 {
            out.i32(-1);
        }
        out.string("note");
        out.i16(0);
        out.tags();
        out.tags();
        out.i16(0);
        out.tags();
    };
    let committed = Committed {
        position: KafkaPosition::before(42),
        metadata: "note".to_owned(),
    };
    survives(&request, write, |found| {
        assert_eq!(found.unwrap(), [(Code::NONE, Some(committed.clone()))]);
    });
    let offsets = [(("orders".to_owned(), 3), committed)];
    survives(&AllOffsets("billing"), write, |found| {
        assert_eq!(found.unwrap(), offsets);
    });

    let request = OffsetCommit {
        group: "billing",
        standing: None,
        offsets: &offsets,
    };
    let write = |_, out: &mut Encoder| {
        about_one_partition(out);
        out.i16(25);
        out.tags();
        out.tags();
        out.tags();
    };
    survives(&request, write, |codes| {
        assert_eq!(codes, [Code::UNKNOWN_MEMBER_ID]);
    });
}

#[test]
fn no_reply_about_topics_makes_a_decoder_panic() {
    let request = CreateTopic {
        name: "orders",
        replicas: 3,
        settings: &[],
    };
    let write = |_, out: &mut Encoder| {
        out.i32(0);
        out.count(1);
        out.string("orders");
        out.i16(44);
        out.string("too small");
    };
    survives(&request, write, |(code, words)| {
        assert_eq!((code, &*words), (Code::POLICY_VIOLATION, "too small"));
    });

    let write = |version, out: &mut Encoder| {
        out.i32(0);
        out.count(1);
        out.i16(0);
        out.nullable_string(None);
        out.i8(2);
        out.string("orders");
        out.count(1);
        out.string("cleanup.policy");
        out.string("compact");
        out.raw(&[0, 1, 0]);
        if version >= 1 {
            out.count(1);
            out.string("log.cleanup.policy");
            out.string("delete");
            out.i8(5);
        }
    };
    survives(&DescribeConfigs("orders"), write, |settings| {
        assert_eq!(settings.unwrap()["cleanup.policy"], "compact");
    });

    let write = |version, out: &mut Encoder| {
        out.i32(0);
        out.count(0);
        out.string("cluster");
        out.i32(-1);
        out.count(1);
        out.i16(0);
        out.string("orders");
        if version >= 10 {
            out.raw(&[7; 16]);
        }
        out.bool(true);
        out.count(0);
        if version >= 8 {
            out.i32(0);
        }
        out.tags();
        if (8..=10).contains(&version) {
            out.i32(0);
        }
        out.tags();
    };
    survives(&AllTopics, write, |layout| {
        assert_eq!(layout.id.as_deref(), Some("cluster"));
        assert!(layout.topics["orders"].internal);
    });
}

#[test]
fn no_list_of_features_makes_a_decoder_panic() {
    let write = |_, out: &mut Encoder| {
        out.i16(0);
        out.count(1);
        out.raw(&[0, 18, 0, 0, 0, 4, 0]);
        out.i32(0);
        // One tagged field, with the tag 2 and 12 bytes.
        out.raw(&[1, 2, 12]);
        out.count(1);
        out.string("speed");
        out.i16(2);
        out.i16(1);
        out.tags();
    };
    for (name, level) in [("speed", 2), ("colour", 0)] {
        survives(&FeatureLevel(name), write, |found| {
            assert_eq!(found, (Code::NONE, level));
        });
    }
}
