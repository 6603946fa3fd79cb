//! Confluent's serializers and Pulsar's client, in Python.

use std::sync::LazyLock;

use connector_base::{Bytes, Record};
use connector_testing::Program;
use serde_json::Value;

const PACKAGES: [&str; 2] = [
    "confluent-kafka[avro,json,protobuf]==2.16.2",
    "pulsar-client[avro]==3.13.0",
];

static PROGRAM: LazyLock<Program> =
    LazyLock::new(|| Program::python(&PACKAGES, include_str!("programs/peer.py")));

/// Gives the reply to each request. They share one start of Python, which is slow.
pub fn call<const N: usize>(requests: [Value; N]) -> [Value; N] {
    let input = serde_json::to_vec(&requests[..]).unwrap();
    let output = PROGRAM.run_with_input([""; 0], &input);
    let replies = output.lines().rfind(|line| line.starts_with('['));
    let replies: Vec<Value> = serde_json::from_str(replies.unwrap()).unwrap();
    replies.try_into().unwrap()
}

pub fn hex(value: &Bytes) -> String {
    value.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn from_hex(value: &Value) -> Vec<u8> {
    let digits = value.as_str().unwrap();
    let byte = |at: usize| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

/// A record for each encoded value in `replies`.
pub fn records(replies: &[&Value]) -> Vec<Record> {
    let values = replies.iter().flat_map(|reply| reply.as_array().unwrap());
    values.map(|value| Record::new(from_hex(value))).collect()
}
