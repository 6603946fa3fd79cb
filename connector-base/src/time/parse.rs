//! Reading a time as people and programs write it.

use std::str::FromStr;

use jiff::{
    fmt::{rfc2822, temporal::Pieces},
    tz::Offset,
};

use super::{Timestamp, format::by_pattern};
use crate::{Error, ErrorKind, Result};

/// No spelling of a time is longer, so a message never has to quote more.
pub(super) const MAX_LEN: usize = 80;

const UNKNOWN: &str = "write it like 2025-01-31T12:00:00Z, or as a Unix time";
const OUT_OF_RANGE: &str = "it is too large for a Unix time, even in nanoseconds";
const UNCLEAR_UNIT: &str =
    "its unit is ambiguous, as it is before 1974 in one and after 2285 in the next; use RFC 3339";
const DATE_OR_NUMBER: &str =
    "it is ambiguous, as it could be a date or a Unix time; write a date like 2025-01-31";
const UNCLEAR_ORDER: &str =
    "the order of day, month and year is ambiguous; write the year first, like 2025-01-31";
const UNCLEAR_ZONE: &str = "a zone's name is ambiguous; write its offset, like +01:00";
const NO_SUCH_TIME: &str = "no such date or time of day exists, or it isn't written as RFC 3339";

/// How web servers write a time in their access logs.
const ACCESS_LOG: &str = "%d/%b/%Y:%H:%M:%S%.f %z";

/// How `date`, Java, Ruby, git, C and JavaScript write a time.
const WEEKDAY_FIRST: [&str; 6] = [
    "%a %b %e %H:%M:%S%.f UTC %Y",
    "%a %b %e %H:%M:%S%.f GMT %Y",
    "%a %b %e %H:%M:%S%.f %z %Y",
    "%a %b %e %H:%M:%S%.f %Y %z",
    "%a %b %e %H:%M:%S%.f %Y",
    "%a %b %e %Y %H:%M:%S GMT%z",
];

/// The milliseconds since the epoch, or the reason why there are none.
type Parsed = std::result::Result<i64, &'static str>;

/// Reads RFC 3339, its usual variants, or a Unix time. Anything below a millisecond is dropped.
///
/// - The `T` may be a space, the seconds or the whole time of day may be left out, and a date that
///   starts with its year may have slashes. No zone means UTC. RFC 2822 is read too, and so are
///   the times in access logs and those that `date`, Go, Java and JavaScript print.
/// - A number's size gives its unit: up to 10 digits are seconds, 12 or 13 milliseconds, 15 or 16
///   microseconds, and 18 or 19 nanoseconds. It may have a fraction and an exponent.
///
/// What could mean two times is refused: `01/02/2025`, `12:00 CST`, a number of 11, 14 or 17
/// digits, and digits that also spell a date, like `202501` or `2025013112`, unless as a Unix time
/// they are within a year of the clock. A [`TimeFormat`](crate::config::TimeFormat) reads such times.
///
/// A time may have at most 80 bytes. In a [`JsonField`](crate::JsonField), a JSON number of fewer
/// than ten digits is always a Unix time, even if it also spells a date.
///
/// ```
/// use connector_base::Timestamp;
///
/// assert_eq!("2025-01-01 00:00:00".parse::<Timestamp>()?, "1735689600".parse()?);
/// # Ok::<(), connector_base::Error>(())
/// ```
impl FromStr for Timestamp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let parsed = if text.len() > MAX_LEN {
            Err(UNKNOWN)
        } else {
            unix_unless_date(text.as_bytes(), Written::AsText, Self::now)
                .unwrap_or_else(|| calendar(text))
        };
        parsed.map(Self).map_err(|why| refusal(text, why))
    }
}

impl Timestamp {
    /// Reads a Unix time that was written as a number, and not as a string.
    #[inline]
    pub(crate) fn from_number(text: &[u8]) -> Result<Self> {
        // Nearly every time in JSON is whole milliseconds of these years, which no date starts like.
        if let Ok(digits @ [b'1', b'0'..=b'8', ..]) = <&[u8; 13]>::try_from(text)
            && digits.iter().all(u8::is_ascii_digit)
        {
            let push = |sum: i64, digit: &u8| sum * 10 + i64::from(digit - b'0');
            return Ok(Self(digits.iter().fold(0, push)));
        }
        let parsed = unix_unless_date(text, Written::AsNumber, Self::now).unwrap_or(Err(UNKNOWN));
        parsed
            .map(Self)
            .map_err(|why| refusal(&String::from_utf8_lossy(text), why))
    }
}

#[cold]
pub(super) fn refusal(text: &str, why: &str) -> Error {
    let shown = &text[..text.floor_char_boundary(MAX_LEN)];
    let more = if shown.len() < text.len() { "..." } else { "" };
    let message = format!("can't read {shown:?}{more} as a time: {why}");
    Error::new(ErrorKind::InvalidData, message)
}

#[derive(Clone, Copy, PartialEq)]
enum Written {
    AsText,
    AsNumber,
}

/// Reads a Unix time, unless its digits may as well be a date. `None` if `text` isn't a number.
#[inline]
fn unix_unless_date(text: &[u8], written: Written, now: fn() -> Timestamp) -> Option<Parsed> {
    const YEAR: u64 = 366 * 24 * 3600 * 1000;
    let parsed = unix(text)?;
    // Unix times start with these digits from 2001 to 2030, and no date does.
    if matches!(text, [b'1', b'0'..=b'8', ..]) {
        return Some(parsed);
    }
    if let Ok(millis) = parsed
        && is_compact_date(text, written)
        && millis.abs_diff(now().as_millis()) > YEAR
    {
        return Some(Err(DATE_OR_NUMBER));
    }
    Some(parsed)
}

/// Whether `text` could be `YYYYMMDDhhmmss` with a fraction, cut off after any part, or `YYYYDDD`.
fn is_compact_date(text: &[u8], written: Written) -> bool {
    let (whole, rest) = digits(text);
    // A column of floats gives `202501011200.0`.
    if !matches!(rest, [] | [b'.', b'0']) {
        return false;
    }
    let years = match (whole.len(), written) {
        (8 | 12, Written::AsText) if whole.starts_with(b"19") => 1900..=1999,
        (4 | 6..=8, Written::AsText) => 1970..=9999,
        // Later years would take in some real Unix times in milliseconds from before 2001.
        (10 | 12 | 14.., _) => 1970..=2099,
        _ => return false,
    };
    let part = |range: std::ops::Range<usize>| {
        let push = |sum: i16, digit: &u8| sum * 10 + i16::from(digit - b'0');
        Some(whole.get(range)?.iter().fold(0, push))
    };
    let Some(year) = part(0..4).filter(|year| years.contains(year)) else {
        return false;
    };
    if whole.len() == 7 {
        return matches!(part(4..7), Some(1..=366));
    }
    let pair = |at: usize, absent: i8| part(at..at + 2).map_or(absent, |value| value as i8);
    let is_date = jiff::civil::Date::new(year, pair(4, 1), pair(6, 1)).is_ok();
    is_date && jiff::civil::Time::new(pair(8, 0), pair(10, 0), pair(12, 0), 0).is_ok()
}

/// Reads a decimal number exactly, which a float can't. `None` if `text` isn't one.
#[inline]
fn unix(text: &[u8]) -> Option<Parsed> {
    let negative = text.first() == Some(&b'-');
    let (whole, rest) = digits(&text[usize::from(negative)..]);
    let (fraction, rest) = match rest.strip_prefix(b".") {
        Some(after_point) => digits(after_point),
        None => (&[][..], rest),
    };
    let exponent: i32 = match rest {
        [] => 0,
        [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse().ok()?,
        _ => return None,
    };
    if whole.is_empty() {
        return None;
    }

    let all = || whole.iter().chain(fraction);
    let zeros = all().take_while(|&&digit| digit == b'0').count();
    if zeros == whole.len() + fraction.len() {
        return Some(Ok(0));
    }
    let magnitude = whole.len() as i64 - zeros as i64 + i64::from(exponent);
    let digits_in_millis = match magnitude {
        ..=10 => magnitude + 3,
        12 | 13 => magnitude,
        15 | 16 => magnitude - 3,
        18 | 19 => magnitude - 6,
        11 | 14 | 17 => return Some(Err(UNCLEAR_UNIT)),
        _ => return Some(Err(OUT_OF_RANGE)),
    };
    let wanted = zeros + usize::try_from(digits_in_millis).unwrap_or(0);
    let whole = &whole[..wanted.min(whole.len())];
    let fraction = &fraction[..(wanted - whole.len()).min(fraction.len())];
    let push = |sum: i64, digit: &u8| sum * 10 + i64::from(digit - b'0');
    let millis = fraction.iter().fold(whole.iter().fold(0, push), push);
    let millis = millis * 10_i64.pow((wanted - whole.len() - fraction.len()) as u32);
    Some(Ok(if negative { -millis } else { millis }))
}

/// Splits `text` after its leading digits.
#[inline]
fn digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn calendar(text: &str) -> Parsed {
    let parsed = match digits(text.as_bytes()) {
        ([_, _], [b'/', ..]) => by_pattern(ACCESS_LOG, text).ok().map(Ok),
        ([_] | [_, _], _) | ([], [b'A'..=b'Z' | b'a'..=b'z', ..]) => in_words(text).map(Ok),
        _ => iso(text).or_else(|| iso(&respell(text))),
    };
    parsed.unwrap_or_else(|| Err(why_unreadable(text)))
}

/// Reads a time whose month is a name.
fn in_words(text: &str) -> Option<i64> {
    let bare = without_comment(text);
    // RFC 2822 takes any zone that it doesn't know for UTC.
    let zone = bare.split_whitespace().next_back()?;
    if (zone.starts_with(['+', '-']) || is_utc(zone))
        && let Ok(time) = rfc2822::DateTimeParser::new().parse_timestamp(text)
    {
        return Some(time.as_millisecond());
    }
    // With no offset beside it, a comment may be all that names the zone.
    let text = if zone.starts_with("GMT") { bare } else { text };
    WEEKDAY_FIRST
        .iter()
        .find_map(|pattern| by_pattern(pattern, text).ok())
}

/// `text` up to a remark in parentheses, such as `(Berlin)`.
fn without_comment(text: &str) -> &str {
    text.split('(').next().unwrap_or(text).trim_end()
}

pub(super) fn is_utc(zone: &str) -> bool {
    ["UTC", "GMT", "UT", "Z"]
        .iter()
        .any(|name| zone.eq_ignore_ascii_case(name))
}

fn is_zone_name(word: &str) -> bool {
    word.len() >= 3 && word.bytes().all(|byte| byte.is_ascii_alphabetic())
}

#[cold]
fn why_unreadable(text: &str) -> &'static str {
    let names_zone = without_comment(text)
        .split_whitespace()
        .skip_while(|word| !word.contains(':'))
        .any(|word| is_zone_name(word) && !is_utc(word));
    match digits(text.as_bytes()) {
        ([_] | [_, _], [b'/' | b'.' | b'-', b'0'..=b'9', ..]) => UNCLEAR_ORDER,
        _ if names_zone => UNCLEAR_ZONE,
        ([_, _, _, _], [b'-', ..]) => NO_SUCH_TIME,
        _ => UNKNOWN,
    }
}

fn iso(text: &str) -> Option<Parsed> {
    let pieces = Pieces::parse(text).ok()?;
    let offset = match pieces.to_numeric_offset() {
        Some(offset) => offset,
        None if pieces.time_zone_annotation().is_some() => return Some(Err(UNCLEAR_ZONE)),
        None => Offset::UTC,
    };
    let time = pieces.time().unwrap_or_default();
    let epoch = jiff::civil::date(1970, 1, 1);
    let seconds = pieces.date().duration_since(epoch).as_secs()
        + i64::from(time.hour()) * 3600
        + i64::from(time.minute()) * 60
        + i64::from(time.second())
        - i64::from(offset.seconds());
    Some(Ok(seconds * 1000 + i64::from(time.millisecond())))
}

/// Go writes a zone's name after its offset, as in `+0100 CET` or `+0400 +04`. This cuts it off.
fn without_name_after_offset(text: &str) -> &str {
    let Some((rest, name)) = text.rsplit_once(' ') else {
        return text;
    };
    let offset = rest.rsplit(' ').next().unwrap_or_default();
    let is_named = is_zone_name(name) || offset.starts_with(name);
    if offset.starts_with(['+', '-']) && is_named {
        return rest;
    }
    text
}

/// Rewrites slashes in the date, a space before the offset and a closing `UTC` as RFC 3339 has them.
fn respell(text: &str) -> String {
    let text = without_name_after_offset(text);
    let mut zones = ["UTC", "GMT", "utc"].into_iter();
    let without_zone = zones.find_map(|zone| text.strip_suffix(zone));
    let bare = without_zone.unwrap_or(text).trim_end();
    let joined = bare
        .replace(" +", "+")
        .replace(" -", "-")
        .replace(" Z", "Z");
    match joined.split_at_checked(10) {
        Some((date, time)) => date.replace('/', "-") + time,
        None => joined,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NEW_YEAR: i64 = 1_735_689_600_000;

    fn read(text: &str) -> i64 {
        text.parse::<Timestamp>().unwrap().as_millis()
    }

    #[test]
    fn the_usual_spellings_give_the_same_time() {
        for text in [
            "2025-01-01T00:00:00Z",
            "2025-01-01t00:00:00z",
            "2025-01-01 00:00:00",
            " 2025-01-01T00:00 ",
            "2025-01-01",
            "2025/01/01 00:00:00",
            "20250101T000000Z",
            "2025-01-01T01:00:00+01:00",
            "2025-01-01T05:30:00+0530",
            "2024-12-31 19:00:00-05",
            "2024-12-31 19:00:00 -0500",
            "2025-01-01 00:00:00 UTC",
            "2025-01-01 00:00:00 +0000 UTC",
            "2025-01-01T01:00:00+01:00[Europe/Paris]",
            "Wed, 01 Jan 2025 00:00:00 GMT",
            "Wed, 1 Jan 2025 01:00:00 +0100",
            "Wed, 1 Jan 2025 01:00:00 +0100 (CET)",
            "1 Jan 2025 00:00 GMT",
            "01/Jan/2025:01:00:00 +0100",
            "2025-01-01 01:00:00 +0100 CET",
            "2025-01-01 04:00:00 +0400 +04",
            "Wed Jan 01 00:00:00 UTC 2025",
            "Wed Jan  1 00:00:00 GMT 2025",
            "Wed Jan 01 01:00:00 +0100 2025",
            "Wed Jan 1 01:00:00 2025 +0100",
            "Wed Jan  1 00:00:00 2025",
            "Wed Jan 01 2025 01:00:00 GMT+0100 (Central European Standard Time)",
            "1735689600",
            "1735689600.0",
            "1.7356896e9",
            "1.7356896E+12",
            "1735689600000",
            "1735689600000000",
            "1735689600000000000",
        ] {
            assert_eq!(read(text), NEW_YEAR, "{text}");
        }
    }

    #[test]
    fn fractions_are_exact_to_the_millisecond() {
        for text in [
            "2025-01-01T00:00:00.123Z",
            "2025-01-01 00:00:00,123",
            "2025-01-01T00:00:00.123999999Z",
            "1735689600.123",
            "1735689600123.9",
            "1735689600123999999",
        ] {
            assert_eq!(read(text), NEW_YEAR + 123, "{text}");
        }
    }

    #[test]
    fn times_far_from_today_are_read() {
        assert_eq!(read("0"), 0);
        assert_eq!(read("0.05"), 50);
        assert_eq!(read("0.00001"), 0);
        assert_eq!(read("-1.5"), -1500);
        assert_eq!(read("1969-12-31T23:59:58.5Z"), -1500);
        assert_eq!(read("946684800000"), read("2000-01-01"));
        assert_eq!(read("9999-12-31T23:59:59Z"), 253_402_300_799_000);
    }

    #[test]
    fn what_is_ambiguous_or_wrong_is_refused_with_the_cause() {
        for (text, why) in [
            ("01/02/2025", UNCLEAR_ORDER),
            ("1.2.2025 12:00", UNCLEAR_ORDER),
            ("2025-01-01 12:00:00 CST", UNCLEAR_ZONE),
            ("Wed, 01 Jan 2025 00:00:00 CET", UNCLEAR_ZONE),
            ("2025-01-01T12:00[Europe/Paris]", UNCLEAR_ZONE),
            ("Wed, 01 Jan 2025 13:00:00 CET (Berlin)", UNCLEAR_ZONE),
            ("Wed, 01 Jan 2025 13:00:00 EST (+0100)", UNCLEAR_ZONE),
            ("Wed Jan 01 13:00:00 CET 2025", UNCLEAR_ZONE),
            ("Wed Jan 01 13:00:00 2025 (CET)", UNKNOWN),
            ("01/Jan/25:13:00:00 +0100", UNKNOWN),
            ("2025", DATE_OR_NUMBER),
            ("202501", DATE_OR_NUMBER),
            ("2025031", DATE_OR_NUMBER),
            ("19650131", DATE_OR_NUMBER),
            ("99991231", DATE_OR_NUMBER),
            ("20250131", DATE_OR_NUMBER),
            ("202501311200", DATE_OR_NUMBER),
            ("20250131120000", UNCLEAR_UNIT),
            ("50000000000", UNCLEAR_UNIT),
            ("1e400", OUT_OF_RANGE),
            ("2025-02-30T00:00:00Z", NO_SUCH_TIME),
            ("12:00", UNKNOWN),
            ("yesterday", UNKNOWN),
            ("", UNKNOWN),
        ] {
            let message = text.parse::<Timestamp>().unwrap_err().to_string();
            assert_eq!(message, format!("can't read {text:?} as a time: {why}"));
        }
    }

    #[test]
    fn digits_that_spell_a_date_are_a_unix_time_only_near_the_clock() {
        let in_2025 = || Timestamp(NEW_YEAR);
        let in_2034 = || Timestamp(2_020_000_000_000);
        for written in [Written::AsText, Written::AsNumber] {
            let read = |text: &str, now| unix_unless_date(text.as_bytes(), written, now).unwrap();
            for text in [
                "2025010112",
                "202501011200",
                "202501011200.0",
                "2025010112000000",
            ] {
                assert_eq!(read(text, in_2025), Err(DATE_OR_NUMBER), "{text}");
            }
            assert_eq!(read("2025010112", in_2034), Ok(2_025_010_112_000));
            assert_eq!(read("2025130112", in_2025), Ok(2_025_130_112_000));
            assert_eq!(read("978310120000", in_2025), Ok(978_310_120_000));
        }
        assert_eq!(Timestamp::from_number(b"2025").unwrap().0, 2_025_000);
        assert_eq!(read("1000"), 1_000_000);
    }

    #[test]
    fn any_time_reads_back_in_every_unit() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let millis = random.i64(300_000_000_000..9_000_000_000_000);
            let seconds = format!("{}.{:03}", millis / 1000, millis % 1000);
            let shown = Timestamp(millis).to_string();
            for text in [shown, seconds, format!("{millis}"), format!("{millis}000")] {
                if !is_compact_date(text.as_bytes(), Written::AsText) {
                    assert_eq!(read(&text), millis, "{text}");
                }
            }
        }
    }

    #[test]
    fn mutated_times_never_panic_and_give_short_messages() {
        let seeds = [
            "2025-01-01 00:00:00.5 +01:00",
            "-1.7356896e9",
            "202501011200",
            "01/Jan/2025:13:00:00 +0100",
            "Wed Jan 01 12:00:00 UTC 2025",
            "0.001e-2147483648",
        ];
        let alphabet: Vec<char> = "0019-+.:/eETZ []é\u{1b}".chars().collect();
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..20_000 {
            let mut text: Vec<char> = random.choice(seeds).unwrap().chars().collect();
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..=text.len());
                let end = (at + random.usize(..3)).min(text.len());
                let count = random.choice([0, 1, 1, 1, 30]).unwrap();
                let letter = *random.choice(&alphabet).unwrap();
                text.splice(at..end, std::iter::repeat_n(letter, count));
            }
            if let Err(error) = String::from_iter(text).parse::<Timestamp>() {
                let message = error.to_string();
                assert!(message.len() < 700 && !message.contains('\u{1b}'));
            }
        }
    }
}
