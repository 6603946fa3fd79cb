use bytes::Bytes;
use connector_base::ErrorKind;
use md5::{Digest, Md5};
use serde_json::Value;

use super::{read::MAX_ITEMS, *};

const VECTORS: &str = include_str!("../../tests/data/kpl-vectors.jsonl");

fn hex(value: &Value) -> Bytes {
    let text = value.as_str().unwrap();
    let byte = |at| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

fn vectors() -> impl Iterator<Item = Value> {
    VECTORS
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
}

fn seal(body: &[u8]) -> Bytes {
    [&MAGIC, body, &Md5::digest(body)].concat().into()
}

fn unpack(whole: &Bytes) -> Option<Vec<(Bytes, Bytes)>> {
    let aggregate = Aggregate::parse(whole).unwrap()?;
    let records: Vec<_> = aggregate.records(0).collect();
    assert_eq!(records.len(), aggregate.len());
    Some(records)
}

#[test]
fn reads_the_vectors() {
    for vector in vectors() {
        let whole = hex(&vector["data_hex"]);
        let plain = || vec![(Bytes::from("outer"), whole.clone())];
        let expected = vector["records"].as_array().unwrap().iter().map(|record| {
            let key = record["partition_key"].as_str().unwrap().to_owned();
            (Bytes::from(key), hex(&record["data_hex"]))
        });
        let found = unpack(&whole).unwrap_or_else(plain);
        assert_eq!(found, expected.collect::<Vec<_>>(), "{}", vector["name"]);
    }
}

#[test]
fn writes_the_vectors_byte_for_byte() {
    for vector in vectors().filter(|vector| vector["name"] != "plain_bad_checksum") {
        let mut builder = AggregateBuilder::default();
        for record in vector["records"].as_array().unwrap() {
            let key = record["partition_key"].as_str().unwrap();
            let hash_key = record["explicit_hash_key"].as_str();
            let hash_key = hash_key.map(|text| text.parse().unwrap());
            assert!(builder.add(key, hash_key, &hex(&record["data_hex"]), usize::MAX));
        }
        let expected = hex(&vector["data_hex"]);
        assert_eq!(builder.finish(), expected, "{}", vector["name"]);
    }
}

#[test]
fn the_size_limit_is_exact_and_records_come_back() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut builder, mut twin) = (AggregateBuilder::default(), AggregateBuilder::default());
    let mut expected = Vec::new();
    for _ in 0..1000 {
        let key = format!("ключ-{}", random.u16(..300));
        let hash_key = random.bool().then(|| u128::MAX / random.u128(1..200));
        let data = vec![random.u8(..); random.usize(..300)];
        assert!(twin.add(&key, hash_key, &data, usize::MAX));
        assert!(!builder.add(&key, hash_key, &data, twin.size() - 1));
        assert!(builder.add(&key, hash_key, &data, twin.size()));
        expected.push((Bytes::from(key), Bytes::from(data)));
    }
    let whole = builder.finish();
    assert_eq!(whole.len(), twin.size());
    assert_eq!(unpack(&whole), Some(expected));
}

#[test]
fn tags_and_unknown_fields_are_passed_over() {
    let body = b"\x1a\x0c\x08\x00\x22\x03\x0a\x01t\x1a\x01v\x28\x07\x0a\x01k\x25abcd\x2912345678";
    assert_eq!(unpack(&seal(body)), Some(vec![("k".into(), "v".into())]));
}

#[test]
fn a_wrong_body_under_a_right_checksum_is_a_plain_record() {
    let bodies: [&[u8]; 7] = [
        b"",
        b"\x0a\x01k",                                    // no sub-record
        b"\x0a\x01k\x1a\x04\x08\x01\x1a\x00",            // no such key
        b"\x0a\x01k\x1a\x06\x08\x00\x10\x00\x1a\x00",    // no such hash key
        b"\x0a\x01k\x1a\x02\x1a\x00",                    // no key index
        b"\x0a\x01k\x1a\x04\x08\x00\x1a\x00\x1a\x7f",    // cut short
        b"\x0a\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", // a length of 2^64 - 1
    ];
    for body in bodies {
        assert_eq!(unpack(&seal(body)), None, "{body:?}");
    }
}

#[test]
fn an_aggregate_past_a_limit_is_refused() {
    let sub_record = b"\x1a\x04\x08\x00\x1a\x00";
    let many = [b"\x0a\x01k".to_vec(), sub_record.repeat(MAX_ITEMS + 1)].concat();
    let long_key = [b"\x0a\x80\x80\x04".to_vec(), vec![b'k'; 1 << 16]].concat();
    let at_limit = [long_key, sub_record.repeat(4096)].concat();
    assert_eq!(unpack(&seal(&at_limit)).unwrap().len(), 4096);
    for body in [many, [&at_limit[..], sub_record].concat()] {
        let error = Aggregate::parse(&seal(&body)).err().unwrap();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
    }
}

/// Each mutant gets a right checksum, or the parser would never look at it.
#[test]
fn mutated_aggregates_are_read_whole_or_left_plain() {
    let seeds: Vec<_> = vectors().map(|vector| hex(&vector["data_hex"])).collect();
    let (mut read, mut plain) = (0, 0);
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let original = &seeds[random.usize(..seeds.len())];
        let mut body = original[MAGIC.len()..original.len() - DIGEST_SIZE].to_vec();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..=body.len());
            match random.u8(..5) {
                0 if at < body.len() => body[at] ^= 1 << random.u8(..8),
                1 if at < body.len() => drop(body.remove(at)),
                2 => body.truncate(at),
                3 => body.extend_from_within(at..),
                _ => drop(body.splice(at..at, vec![random.u8(..); random.usize(1..12)])),
            }
        }
        let Some(records) = unpack(&seal(&body)) else {
            plain += 1;
            continue;
        };
        let data: usize = records.iter().map(|(_, data)| data.len()).sum();
        assert!(data < body.len(), "seed {seed}");
        read += 1;
    }
    assert!(read > 500 && plain > 500, "{read} read, {plain} plain");
}
