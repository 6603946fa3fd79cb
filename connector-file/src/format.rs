//! What a line holds: a record's value, or all of the record as JSON.

use std::{borrow::Cow, io::Write};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use connector_base::{Error, ErrorKind, Header, Record, Result, Timestamp};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;

const WATERMARK_HEADER: &str = "connector.watermark";
const ERROR_HEADER: &str = "connector.error";

/// What a line of a file holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Format {
    /// A line is a record's value, and nothing else of the record is kept.
    ///
    /// A null value, or one with a newline before its end, is refused, since it would be read back
    /// as other records.
    ///
    /// A value that ends in a newline is written as that one line. An empty value is an empty line,
    /// which the source skips.
    #[default]
    Lines,
    /// A line is a JSON object with all of a record. What is written is read back unchanged.
    ///
    /// ```json
    /// {"split":"orders-3","position":"42","timestamp":1735689600000,"key":"k","value":null,"headers":[{"key":"a","value":"b"}]}
    /// ```
    ///
    /// Bytes that aren't UTF-8 go in `key_base64` or `value_base64`. On input only the value is required.
    ///
    /// On input, a `value` that is JSON other than a string or null is taken as it is written. A
    /// `timestamp` is a whole number of milliseconds, or a string with a time. Each header has a
    /// key and a value, spelled as a record's are. `split`, `position` and any other field are
    /// ignored.
    Records,
}

/// A record that [`Format::Records`] writes as `{"watermark":MILLIS}`, and skips when it reads.
///
/// It lets a step choose which watermarks are written. To write them all, use
/// [`FileSink::watermarks`](crate::FileSink::watermarks).
pub fn watermark_record(time: Timestamp) -> Record {
    let header = Header::from_parts(WATERMARK_HEADER, None);
    Record::from_parts(None, None, Some(time)).with_headers([header])
}

fn as_watermark(record: &Record) -> Option<Timestamp> {
    let marked = matches!(record.headers(), [only] if only.key() == WATERMARK_HEADER);
    // A record that was read is data, whatever its headers say.
    record
        .timestamp()
        .filter(|_| marked && record.split().is_none())
}

impl Format {
    /// Appends `record` to `output` as one line, or refuses it and appends nothing.
    pub fn write(self, record: &Record, output: &mut Vec<u8>) -> Result<()> {
        self.check(record)?;
        self.write_checked(record, output);
        Ok(())
    }

    #[inline]
    pub(crate) fn check(self, record: &Record) -> Result<()> {
        let problem = match (self, record.value()) {
            (Self::Records, _) => return Ok(()),
            (Self::Lines, None) => "a null value",
            (Self::Lines, Some(value)) => match memchr::memchr(b'\n', value) {
                Some(at) if at + 1 < value.len() => "a value with a newline in it",
                _ => return Ok(()),
            },
        };
        let message = format!("the lines format can't hold {problem}; use the records format");
        Err(Error::new(ErrorKind::InvalidData, message))
    }

    #[inline]
    pub(crate) fn write_checked(self, record: &Record, output: &mut Vec<u8>) {
        match (self, record.value()) {
            (Self::Lines, Some(value)) => {
                output.extend_from_slice(value.strip_suffix(b"\n").unwrap_or(value));
            }
            (Self::Lines, None) => {}
            // Writing text and numbers to memory can't fail.
            (Self::Records, _) => _ = write_object(record, output),
        }
        output.push(b'\n');
    }

    /// The record in a line, or none for a watermark.
    #[inline]
    pub(crate) fn parse(self, text: Bytes) -> Result<Option<Record>, BadLine> {
        match self {
            Self::Lines => Ok(Some(Record::new(text))),
            Self::Records => read_object(&text).map_err(|cause| BadLine { text, cause }),
        }
    }
}

/// A line that isn't in the records format.
pub(crate) struct BadLine {
    text: Bytes,
    cause: String,
}

impl BadLine {
    pub(crate) fn error(&self) -> Error {
        Error::new(ErrorKind::InvalidData, self.message())
    }

    /// The record that stands for the line where bad lines are kept.
    pub(crate) fn into_record(self) -> Record {
        let header = Header::new(ERROR_HEADER, self.message());
        Record::new(self.text).with_headers([header])
    }

    fn message(&self) -> String {
        format!("it is not in the records format: {}", self.cause)
    }
}

/// Appends the line for a watermark, without its newline.
pub(crate) fn write_watermark(time: Timestamp, out: &mut Vec<u8>) {
    // Writing to memory can't fail.
    _ = write!(out, "{{\"watermark\":{}}}", time.as_millis());
}

fn write_object(record: &Record, out: &mut Vec<u8>) -> std::io::Result<()> {
    if let Some(time) = as_watermark(record) {
        write_watermark(time, out);
        return Ok(());
    }
    out.extend(b"{\"split\":");
    serde_json::to_writer(&mut *out, &record.split().map(|split| split.name()))?;
    out.extend(b",\"position\":");
    match record.position() {
        Some(position) => serde_json::to_writer(&mut *out, &format_args!("{position}"))?,
        None => out.extend(b"null"),
    }
    out.extend(b",\"timestamp\":");
    serde_json::to_writer(&mut *out, &record.timestamp())?;
    out.push(b',');
    write_pair(record.key(), record.value(), out)?;
    out.extend(b",\"headers\":[");
    for (index, header) in record.headers().iter().enumerate() {
        out.extend(if index == 0 { &b"{"[..] } else { b",{" });
        write_pair(Some(header.key()), header.value(), out)?;
        out.push(b'}');
    }
    out.write_all(b"]}")
}

fn write_pair(
    key: Option<&Bytes>,
    value: Option<&Bytes>,
    out: &mut Vec<u8>,
) -> std::io::Result<()> {
    for (name, bytes) in [(&b"\"key"[..], key), (b",\"value", value)] {
        out.extend(name);
        let Some(bytes) = bytes else {
            out.extend(b"\":null");
            continue;
        };
        if let Ok(text) = str::from_utf8(bytes) {
            out.extend(b"\":");
            serde_json::to_writer(&mut *out, text)?;
        } else {
            write!(out, "_base64\":\"{}\"", BASE64_STANDARD.encode(bytes))?;
        }
    }
    Ok(())
}

/// A record, a header or a watermark. Raw values tell null from absent, and need no recursion.
#[derive(Default, Deserialize)]
#[serde(default, expecting = "a JSON object")]
struct Object<'a> {
    #[serde(borrow, deserialize_with = "present")]
    key: Option<&'a RawValue>,
    #[serde(borrow, deserialize_with = "present")]
    value: Option<&'a RawValue>,
    key_base64: Option<Cow<'a, str>>,
    value_base64: Option<Cow<'a, str>>,
    #[serde(borrow)]
    timestamp: Option<&'a RawValue>,
    #[serde(borrow)]
    headers: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    watermark: Option<&'a RawValue>,
}

fn present<'de, D: Deserializer<'de>>(input: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(input).map(Some)
}

impl<'a> Object<'a> {
    fn parse(json: &'a [u8]) -> Result<Self, String> {
        // Serde would also take an array, as the fields in order.
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err("expected a JSON object".into());
        }
        serde_json::from_slice(json).map_err(describe)
    }

    fn pair(&self, line: &Bytes) -> Result<(Option<Bytes>, Option<Bytes>), String> {
        let key = read_bytes("key", self.key, self.key_base64.as_deref(), line)?;
        let value = read_bytes("value", self.value, self.value_base64.as_deref(), line)?;
        Ok((key, value))
    }
}

fn read_object(line: &Bytes) -> Result<Option<Record>, String> {
    let object = Object::parse(line)?;
    if object.value.is_none() && object.value_base64.is_none() {
        if object.watermark.is_some() {
            return Ok(None);
        }
        let message =
            "it has no \"value\"; to take the whole line as the value, use the lines format";
        return Err(message.into());
    }
    let (key, value) = object.pair(line)?;
    let timestamp = object.timestamp.map(read_time).transpose()?;
    let mut headers = Vec::new();
    for header in object.headers.iter().flatten() {
        let (key, value) = Object::parse(header.get().as_bytes())?.pair(line)?;
        let key = key.ok_or("a header has no \"key\"")?;
        headers.push(Header::from_parts(key, value));
    }
    let record = Record::from_parts(key, value, timestamp);
    Ok(Some(record.with_headers(headers)))
}

/// A string's text, nothing for null, and any other JSON as it is written.
fn read_bytes(
    name: &str,
    raw: Option<&RawValue>,
    base64: Option<&str>,
    line: &Bytes,
) -> Result<Option<Bytes>, String> {
    let json = raw.map(RawValue::get).filter(|json| *json != "null");
    let bytes = match (json, base64) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => return Err(format!("it has both \"{name}\" and \"{name}_base64\"")),
        (None, Some(text)) => {
            let decoded = BASE64_STANDARD.decode(text);
            decoded
                .map_err(|cause| format!("\"{name}_base64\" is not base64: {cause}"))?
                .into()
        }
        (Some(json), None) if !json.starts_with('"') => line.slice_ref(json.as_bytes()),
        (Some(json), None) => serde_json::from_str::<String>(json)
            .map_err(describe)?
            .into(),
    };
    Ok(Some(bytes))
}

/// A whole number is milliseconds, as it was written. Anything else is read as any time is.
fn read_time(raw: &RawValue) -> Result<Timestamp, String> {
    let json = raw.get();
    let time = json.parse().map(Timestamp::from_millis);
    time.or_else(|_| json.trim_matches('"').parse())
        .map_err(|error: Error| error.to_string())
}

/// Serde's message, kept short, and without its own line number, which is always 1.
fn describe(error: serde_json::Error) -> String {
    let message = error.to_string();
    let cause = message
        .rsplit_once(" at line ")
        .map_or(&*message, |(cause, _)| cause);
    format!("{cause:.200} at column {}", error.column())
}
