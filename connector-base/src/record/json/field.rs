//! One field of a record's JSON value, read as a time or as a key.

use std::{borrow::Cow, ops::Range, sync::Arc};

use bytes::Bytes;

use super::scanner::{Fault, MAX_DEPTH, Scanner, unquote};
use crate::{Error, ErrorKind, Record, Result, Timestamp, config::Setting, time::TimeFormat};

/// A field of records whose values are JSON objects, to be read as a time or as a key.
///
/// One pass over the value finds the field, and allocates nothing unless its name or text has
/// escapes. That pass refuses a value that is cut off, is followed by more text, or nests more than
/// 1,000 deep. It doesn't check the spelling of other fields. If a name
/// repeats, the last one counts.
///
/// ```
/// use connector_base::{JsonField, Record, Timestamp};
///
/// let record = Record::new(r#"{"order": {"id": 7, "placed": "1970-01-01T00:00:01Z"}}"#);
/// let placed = JsonField::new("order.placed").time(&record)?;
/// assert_eq!(placed, Some(Timestamp::from_millis(1000)));
/// assert_eq!(JsonField::new("order.id").key(&record)?.unwrap(), "7");
/// # Ok::<(), connector_base::Error>(())
/// ```
#[derive(Debug, Clone)]
pub struct JsonField {
    path: Arc<str>,
    time_format: Option<TimeFormat>,
}

impl JsonField {
    /// The field at `path`. `a.b` is the field `b` of the object `a`, or a field named `a.b`.
    ///
    /// A number picks an element of an array, counting from 0, as in `logs.0.time`.
    pub fn new(path: impl AsRef<str>) -> Self {
        Self {
            path: path.as_ref().into(),
            time_format: None,
        }
    }

    /// Has [`time`](Self::time) read the field, a string or a number, by this pattern alone.
    #[must_use]
    pub fn time_format(mut self, format: TimeFormat) -> Self {
        self.time_format = Some(format);
        self
    }

    /// The field as a time, in any spelling that [`Timestamp`] parses.
    ///
    /// A record with a null value has no time. A field that is missing or null is an error.
    pub fn time(&self, record: &Record) -> Result<Option<Timestamp>> {
        let Some(value) = record.value() else {
            return Ok(None);
        };
        let field = &value[self.find(value)?];
        let time = match (field, &self.time_format) {
            ([b'"', ..], None) => String::from_utf8_lossy(&self.text(field)?).parse(),
            (_, None) => Timestamp::from_number(field),
            ([b'"', ..], Some(format)) => format.read(&String::from_utf8_lossy(&self.text(field)?)),
            (_, Some(format)) => format.read(&String::from_utf8_lossy(field)),
        };
        time.map(Some)
            .map_err(|error| self.unreadable_time(&error, field))
    }

    #[cold]
    fn unreadable_time(&self, error: &Error, field: &[u8]) -> Error {
        let mut message = format!("field {:?}: {error}", self.path);
        if self.time_format.is_none() && field.iter().any(u8::is_ascii_digit) {
            message += &format!(", or give its pattern with {}", Setting::new("time_format"));
        }
        Error::new(error.kind(), message)
    }

    /// The field as a key: a string's text, no key for `null`, and anything else as it is written.
    ///
    /// A record with a null value gives its own key, so that it still deletes what it did. A
    /// missing field is an error.
    pub fn key(&self, record: &Record) -> Result<Option<Bytes>> {
        let Some(value) = record.value() else {
            return Ok(record.key().cloned());
        };
        Ok(match &value[self.find(value)?] {
            b"null" => None,
            quoted @ [b'"', ..] => Some(match self.text(quoted)? {
                Cow::Borrowed(text) => value.slice_ref(text),
                Cow::Owned(text) => text.into(),
            }),
            other => Some(value.slice_ref(other)),
        })
    }

    #[inline]
    fn find(&self, json: &[u8]) -> Result<Range<usize>> {
        let mut scanner = Scanner::new(json);
        match scanner.document(self.path.as_bytes()) {
            Ok(Some(found)) => Ok(found),
            Ok(None) => Err(self.refusal(Fault::Missing, json, 0)),
            Err(fault) => Err(self.refusal(fault, json, scanner.offset())),
        }
    }

    fn text<'a>(&self, quoted: &'a [u8]) -> Result<Cow<'a, [u8]>> {
        unquote(quoted).ok_or_else(|| self.refusal(Fault::Escape, quoted, 0))
    }

    #[cold]
    fn refusal(&self, fault: Fault, json: &[u8], at: usize) -> Error {
        const SHOWN: usize = 60;
        let kind = match fault {
            Fault::TooDeep => ErrorKind::TooLarge,
            _ => ErrorKind::InvalidData,
        };
        let why = match fault {
            Fault::Missing => "the value has no such field".to_owned(),
            Fault::NoObject if json.get(at) == Some(&b'[') => {
                "the value is a JSON array, and each record must be one object".to_owned()
            }
            Fault::NoObject => "the value is not a JSON object".to_owned(),
            Fault::Escape => "it has an invalid escape".to_owned(),
            Fault::Syntax if at >= json.len() => "the JSON is cut off".to_owned(),
            Fault::Syntax => format!("the JSON is invalid at byte {}", at + 1),
            Fault::TooDeep => format!("the JSON nests more than {MAX_DEPTH} deep"),
        };
        let start = String::from_utf8_lossy(&json[..json.len().min(SHOWN)]);
        let start = start.replace(char::is_control, "\u{fffd}");
        let more = if json.len() > SHOWN { "..." } else { "" };
        let message = format!("can't read field {:?}: {why}: {start}{more}", self.path);
        Error::new(kind, message)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(path: &str, json: &str) -> Result<Option<Bytes>> {
        JsonField::new(path).key(&Record::new(json.to_owned()))
    }

    #[test]
    fn the_field_is_found_wherever_it_stands() {
        for (path, json, expected) in [
            ("k", r#"{"k":"v"}"#, "v"),
            ("k", "\u{feff} {\n\t\"k\" : 1.50 }\r\n", "1.50"),
            ("k", r#"{"a":{"k":1},"b":["}",{"k":2}],"kk":3,"k":4}"#, "4"),
            ("k", r#"{"a":"\\","b":"\"k\":1","k":true}"#, "true"),
            ("k", r#"{"k":1,"x":NaN,"k":2}"#, "2"),
            ("k", r#"{"k":[1, 2]}"#, "[1, 2]"),
            ("k", r#"{"k":""}"#, ""),
            ("é", r#"{"\u00e9":"\ud83d\ude00\n"}"#, "😀\n"),
            ("a.b.c", r#"{"b":{"c":0},"a":{"c":1,"b":{"c":2}}}"#, "2"),
            ("logs.0.t", r#"{"logs":[{"t":1},{"t":2}]}"#, "1"),
            ("a.1.2", r#"{"a":[ "]", [0, {}, "x" ] ]}"#, "x"),
            ("a.0", r#"{"a":{"0":5}}"#, "5"),
            ("a.b", r#"{"a.b":1,"a":{}}"#, "1"),
        ] {
            assert_eq!(key(path, json).unwrap().unwrap(), expected, "{json}");
        }
        assert_eq!(key("k", r#"{"k":null}"#).unwrap(), None);
    }

    #[test]
    fn a_time_is_a_number_or_a_string() {
        let time = |json: &'static str| JsonField::new("t").time(&Record::new(json));
        for json in [
            r#"{"t":1.5}"#,
            r#"{"t":"1.5"}"#,
            r#"{"t":"1970\/01\/01 00:00:01.5"}"#,
        ] {
            assert_eq!(time(json).unwrap(), Some(Timestamp::from_millis(1500)));
        }
        for json in [
            r#"{"t":null}"#,
            r#"{"t":true}"#,
            r#"{"t":{}}"#,
            r#"{"t":""}"#,
        ] {
            let message = time(json).unwrap_err().to_string();
            assert!(message.starts_with("field \"t\": can't read"), "{message}");
        }
    }

    #[test]
    fn a_pattern_reads_a_string_or_a_number() {
        let field = JsonField::new("t").time_format("%Y%m%d".parse().unwrap());
        for json in [r#"{"t":"20250131"}"#, r#"{"t":20250131}"#] {
            let time = field.time(&Record::new(json)).unwrap();
            assert_eq!(time, "2025-01-31".parse().ok());
        }
    }

    #[test]
    fn a_path_past_the_elements_of_an_array_finds_nothing() {
        for path in ["a.2", "a.t", "a.0x", "a.", "a.99999999999999999999", "b.0"] {
            let error = key(path, r#"{"a":[{"t":1},2],"b":[]}"#).unwrap_err();
            assert!(error.to_string().contains("no such field"), "{error}");
        }
    }

    #[test]
    fn a_tombstone_has_no_time_and_keeps_its_key() {
        let field = JsonField::new("k");
        let tombstone = Record::default().with_key("old");
        assert_eq!(field.time(&tombstone).unwrap(), None);
        assert_eq!(field.key(&tombstone).unwrap().unwrap(), "old");
    }

    #[test]
    fn a_broken_value_is_refused_with_the_cause() {
        for (json, why) in [
            (r#"{"a":{"k":1}}"#, "no such field"),
            ("k,v", "not a JSON object"),
            (r#"[{"k":1}]"#, "a JSON array"),
            (r#"{"k":17"#, "cut off"),
            (r#"{"k":1,"a":"b\"#, "cut off"),
            (r#"{"k":1}{"k":2}"#, "invalid at byte 8"),
            (r#"{"k":}"#, "invalid at byte 6"),
            (r#"{"k":"\x"}"#, "invalid escape"),
        ] {
            let message = key("k", json).unwrap_err().to_string();
            assert!(message.contains(why), "{message}");
        }
    }

    #[test]
    fn nesting_is_read_up_to_the_limit_and_refused_past_it() {
        let nested = |n| format!(r#"{{"a":{}{},"k":1}}"#, "[".repeat(n), "]".repeat(n));
        assert!(key("k", &nested(MAX_DEPTH - 1)).is_ok());
        let error = key("k", &nested(MAX_DEPTH)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::TooLarge);
    }

    #[test]
    fn mutated_values_agree_with_a_full_parser() {
        let seed = br#"{"x":[1,{"b":"]"}],"a":{"y":"\"\\","b":"v\u00e9"},"z":-1.5e3}"#;
        let mut random = fastrand::Rng::with_seed(3);
        let mut compared = 0;
        for _ in 0..30_000 {
            let mut json = seed.to_vec();
            for _ in 0..random.usize(1..3) {
                let at = random.usize(..json.len());
                let byte = *random.choice(b"{}[]\",:\\ 1u\xff").unwrap();
                match random.u8(..3) {
                    0 => json[at] = byte,
                    1 => json.insert(at, byte),
                    _ => drop(json.remove(at)),
                }
            }
            let (path, pointer) = random
                .choice([("a.b", "/a/b"), ("x.1.b", "/x/1/b")])
                .unwrap();
            let ours = JsonField::new(path).key(&Record::new(json.clone()));
            if let Ok(tree) = serde_json::from_slice::<serde_json::Value>(&json) {
                compared += 1;
                match tree.pointer(pointer) {
                    Some(serde_json::Value::String(text)) => {
                        assert_eq!(ours.unwrap().unwrap(), text)
                    }
                    other => assert_eq!(ours.is_ok(), other.is_some()),
                }
            }
        }
        assert!(compared > 1000);
    }
}
