//! The schema crate, through its public API.

mod avro;
mod confluent;
mod evolution;
mod json_schema;
mod manual;
mod peer;
mod protobuf;
mod pulsar;
mod registry;
mod stand_in;

use std::fmt::Debug;

use connector_base::{
    ErrorKind, Record, Result, Timestamp,
    decode::{Decoder, Fetched},
};
use connector_schema::{Registry, Schema};
use connector_testing::SchemaRegistry;

#[track_caller]
fn assert_error<T: Debug>(result: Result<T>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    let text = format!("{error:#}");
    assert_eq!(error.kind(), kind, "{text}");
    assert!(text.contains(words), "{words:?} is not in: {text}");
}

#[track_caller]
fn assert_bad<T: Debug>(result: Result<T>, words: &str) {
    assert_error(result, ErrorKind::InvalidData, words);
}

fn apicurio() -> Registry {
    Registry::new(SchemaRegistry::shared().url()).unwrap()
}

fn body_of(schema: &Schema, json: &str) -> Result<Vec<u8>> {
    let mut body = Vec::new();
    schema.from_json(json.as_bytes(), &mut body)?;
    Ok(body)
}

fn json_of(schema: &Schema, body: &[u8]) -> Result<String> {
    let mut json = Vec::new();
    schema.to_json(body, &mut json)?;
    Ok(String::from_utf8(json).unwrap())
}

fn framed(id: u32, body: &[u8]) -> Record {
    Record::new([&[0][..], &id.to_be_bytes(), body].concat())
}

fn text(record: &Record) -> String {
    String::from_utf8(record.value().unwrap().to_vec()).unwrap()
}

/// Runs `decoder` as a reader would over one fetch.
async fn decode_timed<D: Decoder>(
    decoder: &D,
    records: &[Record],
) -> Vec<Result<(D::Output, Option<Timestamp>)>> {
    let mut prepared = decoder.prepare(&Fetched::new(records)).await.unwrap();
    let outcomes = records
        .iter()
        .map(|record| decoder.decode(&mut prepared, record));
    outcomes.collect()
}

async fn decode<D: Decoder>(decoder: &D, records: &[Record]) -> Vec<D::Output> {
    let outcomes = decode_timed(decoder, records).await;
    outcomes
        .into_iter()
        .map(|outcome| outcome.unwrap().0)
        .collect()
}

async fn decode_one<D: Decoder>(decoder: &D, record: Record) -> Result<D::Output> {
    let (value, _) = decode_timed(decoder, &[record]).await.remove(0)?;
    Ok(value)
}
