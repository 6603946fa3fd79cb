//! The spelling of each kind of value.

use std::{collections::BTreeSet, str::FromStr, time::Duration};

use bytesize::ByteSize;
use jiff::{Span, SpanRelativeTo};

use super::quoted;
use crate::{Error, ErrorKind, Result};

/// Reads any value. The error says that `text`, [`quoted`], is not what is `expected`.
pub fn parse<T: FromStr>(text: &str, expected: &str) -> Result<T> {
    text.trim().parse().map_err(|_| wrong(text, expected))
}

/// Reads `true` or `false`.
pub fn flag(text: &str) -> Result<bool> {
    parse(text, "true or false")
}

/// Reads a duration with its unit, like `500ms`, `1.5s`, `1h30m` or `2d`. Only `0` needs none.
pub fn duration(text: &str) -> Result<Duration> {
    const EXPECTED: &str = "a duration like 500ms, 30s, 1h or 2d";
    if text.trim() == "0" {
        return Ok(Duration::ZERO);
    }
    let signed = parse::<Span>(text, EXPECTED)?.to_duration(SpanRelativeTo::days_are_24_hours());
    let duration = signed.ok().and_then(|signed| signed.try_into().ok());
    duration.ok_or_else(|| wrong(text, EXPECTED))
}

/// Reads a number of bytes, with or without a unit, like `128KiB` or `1MB`.
pub fn size(text: &str) -> Result<ByteSize> {
    parse(text, "a size like 500kB or 128KiB")
}

/// Reads one of a few names, in any case. The error says that `text` is not `what`, such as
/// "a compression", and lists the names.
pub fn one_of<T: Copy>(text: &str, what: &str, choices: &[(&str, T)]) -> Result<T> {
    for (name, choice) in choices {
        if text.eq_ignore_ascii_case(name) {
            return Ok(*choice);
        }
    }
    let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
    let expected = format!("{what}: use {}", alternatives(&names));
    Err(wrong(text, &expected))
}

/// Reads `SPLIT=POSITION,...` into its pairs.
pub fn split_positions(text: &str) -> Result<Vec<(&str, &str)>> {
    let pairs = text.split(',').map(|pair| pair.trim().rsplit_once('='));
    let pairs: Option<_> = pairs.collect();
    pairs.ok_or_else(|| wrong(text, "like SPLIT=POSITION,..."))
}

/// Reads numbers and ranges of them, like `0,2,5-7`. Each is below a million.
pub fn numbers(text: &str) -> Result<BTreeSet<u32>> {
    const LIMIT: u32 = 1_000_000;
    let mut ranges = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (first.trim().parse::<u32>(), last.trim().parse::<u32>()) {
            (Ok(first), Ok(last)) if first <= last && last < LIMIT => ranges.push((first, last)),
            _ => {
                return Err(wrong(
                    text,
                    "a list of numbers below a million, like 0,2,5-7",
                ));
            }
        }
    }
    // In order, no number is added twice, however often the ranges repeat it.
    ranges.sort_unstable();
    let mut numbers = BTreeSet::<u32>::new();
    for (first, last) in ranges {
        let next = numbers.last().map_or(0, |highest| highest + 1);
        numbers.extend(first.max(next)..=last);
    }
    Ok(numbers)
}

/// Lists names as in `a, b or c`.
pub(super) fn alternatives(names: &[&str]) -> String {
    match names {
        [] => String::new(),
        [only] => (*only).to_owned(),
        [others @ .., last] => format!("{} or {last}", others.join(", ")),
    }
}

fn wrong(text: &str, expected: &str) -> Error {
    Error::new(
        ErrorKind::Config,
        format!("{} is not {expected}", quoted(text)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_needs_its_unit() {
        for (text, millis) in [
            ("0", 0),
            ("0s", 0),
            ("500ms", 500),
            ("1.5s", 1500),
            ("1m 30s", 90_000),
            ("1h30m", 5_400_000),
            ("2d", 172_800_000),
        ] {
            assert_eq!(duration(text).unwrap().as_millis(), millis, "{text}");
        }
        for text in ["5", "-1s", "1mo", "soon", "", "99999999999999999999h"] {
            assert_eq!(duration(text).unwrap_err().kind(), ErrorKind::Config);
        }
    }

    #[test]
    fn a_splits_name_may_hold_an_equals_sign() {
        let pairs = split_positions("a=b=1:2, c-0=7").unwrap();
        assert_eq!(pairs, [("a=b", "1:2"), ("c-0", "7")]);
        assert!(split_positions("a=1,b").is_err());
    }

    #[test]
    fn numbers_may_be_given_as_ranges_in_any_order() {
        let read = Vec::from_iter(numbers("9, 2-4,3,0").unwrap());
        assert_eq!(read, [0, 2, 3, 4, 9]);
        for text in ["", "1,", "-1", "4-2", "a", "0-1000000", "1-2-3"] {
            assert!(numbers(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_choice_is_read_in_any_case_and_a_wrong_one_lists_the_others() {
        let read = |text| one_of(text, "a codec", &[("none", 0), ("lz4", 1), ("zstd", 2)]);
        assert_eq!(read("LZ4").unwrap(), 1);
        let message = read("lzma").unwrap_err().to_string();
        assert_eq!(message, r#""lzma" is not a codec: use none, lz4 or zstd"#);
    }
}
