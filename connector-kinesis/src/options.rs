//! Settings given as text.

use std::{str::FromStr, time::Duration};

use connector_base::{Error, ErrorKind, Result};

/// Reads the value of the option `key`. `expected` describes a right one.
pub(crate) fn parse<T: FromStr>(key: &str, value: &str, expected: &str) -> Result<T> {
    value.parse().map_err(|_| wrong(key, value, expected))
}

pub(crate) fn wrong(key: &str, value: &str, expected: &str) -> Error {
    let message = format!("the Kinesis option {key} must be {expected}, not {value:?}");
    Error::new(ErrorKind::Config, message)
}

pub(crate) fn flag(key: &str, value: &str) -> Result<bool> {
    parse(key, value, "true or false")
}

pub(crate) fn duration(key: &str, value: &str) -> Result<Duration> {
    let expected = "a duration like 500ms or 1m";
    let signed: jiff::SignedDuration = parse(key, value, expected)?;
    signed.try_into().map_err(|_| wrong(key, value, expected))
}

/// `fan-out`, `fan.out` and `fan_out` are one key.
pub(crate) fn normalize(key: &str) -> String {
    key.replace(['-', '.'], "_")
}

pub(crate) fn unknown(key: &str, known: &str) -> Error {
    let message = format!(
        "{key:?} is not a Kinesis option: use {known}, region, endpoint, profile or \
         request_timeout"
    );
    Error::new(ErrorKind::Config, message)
}
