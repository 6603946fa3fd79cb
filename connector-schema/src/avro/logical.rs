//! The logical types whose meaning is lost in a bare number or bare bytes: times and decimals.

use connector_base::{Error, ErrorKind, Result, Timestamp};
use jiff::{
    SignedDuration,
    civil::{DateTime, Time},
    fmt::temporal::Pieces,
};
use serde_json::{Map, Value};

use crate::datum::Digits;

const EPOCH: DateTime = jiff::civil::datetime(1970, 1, 1, 0, 0, 0, 0);
const MICROSECOND: i64 = 1000;
const MILLISECOND: i64 = 1000 * MICROSECOND;
const SECOND: i64 = 1000 * MILLISECOND;
const DAY: i64 = 24 * 3600 * SECOND;

/// A count of some unit of time.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Temporal {
    meaning: Meaning,
    /// In nanoseconds.
    unit: i64,
}

#[derive(Clone, Copy, PartialEq)]
enum Meaning {
    Date,
    TimeOfDay,
    Instant,
    /// A date and a time of day, in no zone.
    Local,
}

impl Temporal {
    pub(super) fn of_int(attributes: &Map<String, Value>) -> Option<Self> {
        match attributes.get("logicalType")?.as_str()? {
            "date" => Self::new(Meaning::Date, DAY),
            "time-millis" => Self::new(Meaning::TimeOfDay, MILLISECOND),
            _ => None,
        }
    }

    pub(super) fn of_long(attributes: &Map<String, Value>) -> Option<Self> {
        match attributes.get("logicalType")?.as_str()? {
            "time-micros" => Self::new(Meaning::TimeOfDay, MICROSECOND),
            "timestamp-millis" => Self::new(Meaning::Instant, MILLISECOND),
            "timestamp-micros" => Self::new(Meaning::Instant, MICROSECOND),
            "timestamp-nanos" => Self::new(Meaning::Instant, 1),
            "local-timestamp-millis" => Self::new(Meaning::Local, MILLISECOND),
            "local-timestamp-micros" => Self::new(Meaning::Local, MICROSECOND),
            "local-timestamp-nanos" => Self::new(Meaning::Local, 1),
            _ => None,
        }
    }

    fn new(meaning: Meaning, unit: i64) -> Option<Self> {
        Some(Self { meaning, unit })
    }

    /// The event time that `count` stands for. One with no zone is taken to be in UTC.
    #[inline]
    pub(super) fn timestamp(self, count: i64) -> Option<Timestamp> {
        let millis = match (self.meaning, self.unit) {
            (Meaning::TimeOfDay, _) => return None,
            (_, MILLISECOND) => count,
            (_, DAY) => count.checked_mul(DAY / MILLISECOND)?,
            (_, unit) => count.div_euclid(MILLISECOND / unit),
        };
        Some(Timestamp::from_millis(millis))
    }

    /// The count for a time in Unix milliseconds, unless that says more than this type can hold.
    pub(super) fn count_of_millis(self, millis: i64) -> Option<i64> {
        if self.meaning == Meaning::TimeOfDay {
            return None;
        }
        self.count_of_nanos(i128::from(millis) * i128::from(MILLISECOND))
    }

    /// `count` as RFC 3339 writes it, unless it is outside the calendar or the day.
    pub(super) fn to_text(self, count: i64) -> Option<String> {
        let nanos = i128::from(count) * i128::from(self.unit);
        let since_epoch = SignedDuration::try_from_nanos_i128(nanos)?;
        let time = EPOCH.checked_add(since_epoch).ok()?;
        match self.meaning {
            Meaning::Date => Some(time.date().to_string()),
            Meaning::TimeOfDay => (time.date() == EPOCH.date()).then(|| time.time().to_string()),
            Meaning::Instant => Some(format!("{time}Z")),
            Meaning::Local => Some(time.to_string()),
        }
    }

    /// The count for `text`, unless that says more than this type can hold.
    pub(super) fn parse(self, text: &str) -> Option<i64> {
        let nanos = if self.meaning == Meaning::TimeOfDay {
            let is_bare = text.bytes().all(|byte| matches!(byte, b'0'..=b':' | b'.'));
            let time: Time = text.parse().ok().filter(|_| is_bare)?;
            time.duration_since(Time::midnight()).as_nanos()
        } else {
            self.nanos_since_epoch(text)?
        };
        self.count_of_nanos(nanos)
    }

    fn count_of_nanos(self, nanos: i128) -> Option<i64> {
        let unit = i128::from(self.unit);
        if nanos % unit != 0 {
            return None;
        }
        i64::try_from(nanos / unit).ok()
    }

    fn nanos_since_epoch(self, text: &str) -> Option<i128> {
        let pieces = Pieces::parse(text).ok()?;
        let offset_seconds = match (pieces.to_numeric_offset(), self.meaning) {
            (Some(offset), Meaning::Instant) => offset.seconds(),
            (None, _) if pieces.time_zone_annotation().is_none() => 0,
            _ => return None,
        };
        let time = pieces.date().to_datetime(pieces.time().unwrap_or_default());
        let offset = i128::from(offset_seconds) * i128::from(SECOND);
        Some(time.duration_since(EPOCH).as_nanos() - offset)
    }
}

/// A whole number in two's complement, with its highest byte first, and a fixed place for its point.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Decimal {
    precision: usize,
    pub(super) scale: usize,
}

impl Decimal {
    /// A decimal of more digits is left as bytes.
    const MOST_DIGITS: u64 = 1000;
    /// This holds that many digits. Converting takes time that grows as the square of the length.
    const MOST_BYTES: usize = 512;

    pub(super) fn of(attributes: &Map<String, Value>) -> Option<Self> {
        if attributes.get("logicalType")?.as_str()? != "decimal" {
            return None;
        }
        let precision = attributes.get("precision")?.as_u64()?;
        let scale = attributes.get("scale").map_or(Some(0), Value::as_u64)?;
        let is_valid = (1..=Self::MOST_DIGITS).contains(&precision) && scale <= precision;
        is_valid.then_some(Self {
            precision: precision as usize,
            scale: scale as usize,
        })
    }

    /// All its digits, as in `-12.30`.
    pub(super) fn to_text(self, bytes: &[u8]) -> Result<String> {
        if bytes.len() > Self::MOST_BYTES {
            let message = format!("a decimal has more than {} bytes", Self::MOST_BYTES);
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let is_negative = bytes.first().is_some_and(|first| first & 0x80 != 0);
        let mut magnitude = bytes.to_vec();
        if is_negative {
            negate(&mut magnitude);
        }
        let mut reversed = String::new();
        let mut digits = 0;
        while digits <= self.scale || magnitude.iter().any(|byte| *byte != 0) {
            if digits == self.scale && digits > 0 {
                reversed.push('.');
            }
            reversed.push(char::from(b'0' + divide_by_ten(&mut magnitude)));
            digits += 1;
        }
        if is_negative {
            reversed.push('-');
        }
        Ok(reversed.chars().rev().collect())
    }

    /// The bytes for `text`, of the `size` given or else the fewest, unless a digit would be lost.
    pub(super) fn parse(self, text: &str, size: Option<usize>) -> Option<Vec<u8>> {
        let number = Digits::parse(text)?;
        let digits = number.scaled(self.scale)?;
        if digits.len() > self.precision || size > Some(Self::MOST_BYTES) {
            return None;
        }
        // Two digits fit in a byte, and one more byte leaves room for the sign.
        let room = (digits.len() / 2 + 2).max(size.unwrap_or(0));
        let mut bytes = vec![0_u8; room];
        for digit in digits.bytes() {
            let mut carry = u16::from(digit - b'0');
            for byte in bytes.iter_mut().rev() {
                carry += u16::from(*byte) * 10;
                *byte = carry as u8;
                carry >>= 8;
            }
        }
        if number.is_negative {
            negate(&mut bytes);
        }
        let only_repeats_sign = |pair: &&[u8]| matches!(pair, [0, 0..0x80] | [0xff, 0x80..=0xff]);
        let fewest = room - bytes.windows(2).take_while(only_repeats_sign).count();
        let size = size.unwrap_or(fewest);
        (size >= fewest).then(|| bytes.split_off(room - size))
    }
}

fn negate(number: &mut [u8]) {
    let mut carry = 1_u16;
    for byte in number.iter_mut().rev() {
        carry += u16::from(!*byte);
        *byte = carry as u8;
        carry >>= 8;
    }
}

/// Gives the remainder.
fn divide_by_ten(number: &mut [u8]) -> u8 {
    let mut remainder = 0_u16;
    for byte in number {
        let part = (remainder << 8) | u16::from(*byte);
        *byte = (part / 10) as u8;
        remainder = part % 10;
    }
    remainder as u8
}
