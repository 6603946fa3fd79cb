//! Event time: a [`Timestamp`], the ways in which people write one, and a [`Level`], which is a
//! watermark that may not be set yet.

mod format;
mod level;
mod parse;

use std::{
    fmt,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

pub use format::TimeFormat;
pub(crate) use level::Level;

/// A point in time, in milliseconds since the Unix epoch. Arithmetic on it saturates.
///
/// Serde writes it as that number. From a format such as JSON it also reads a string: a date and a
/// time in RFC 3339, or in another spelling that [`str::parse`] takes for a `Timestamp`. But serde
/// never guesses a unit, so a number must be whole milliseconds, in quotes or not.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The name of the newtype that serde is shown. By it, a format that counts time in other
    /// units knows to convert the number.
    pub const SERDE_NAME: &'static str = "ConnectorTimestamp";

    /// The time `millis` milliseconds after the Unix epoch.
    #[inline]
    pub const fn from_millis(millis: i64) -> Self {
        Self(millis)
    }

    /// Milliseconds since the Unix epoch.
    #[inline]
    pub const fn as_millis(self) -> i64 {
        self.0
    }

    /// The time on the system's clock.
    pub fn now() -> Self {
        SystemTime::now().into()
    }
}

impl Serialize for Timestamp {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_newtype_struct(Self::SERDE_NAME, &self.0)
    }
}

impl<'de> Deserialize<'de> for Timestamp {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_newtype_struct(Self::SERDE_NAME, TimestampVisitor)
    }
}

/// Takes the newtype, and then the number or the text in it. Some formats skip the newtype.
struct TimestampVisitor;

impl<'de> de::Visitor<'de> for TimestampVisitor {
    type Value = Timestamp;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("whole milliseconds since 1970, or a time like 2025-01-31T12:00:00Z")
    }

    #[inline]
    fn visit_newtype_struct<D: Deserializer<'de>>(self, inner: D) -> Result<Timestamp, D::Error> {
        if inner.is_human_readable() {
            return inner.deserialize_any(self);
        }
        // A compact format may be unable to say what comes next.
        i64::deserialize(inner).map(Timestamp)
    }

    #[inline]
    fn visit_i64<E: de::Error>(self, millis: i64) -> Result<Timestamp, E> {
        Ok(Timestamp(millis))
    }

    #[inline]
    fn visit_u64<E: de::Error>(self, millis: u64) -> Result<Timestamp, E> {
        i64::try_from(millis).map(Timestamp).map_err(E::custom)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Timestamp, E> {
        // JSON puts quotes around a number that is a map's key, or an `int64` of Protobuf.
        if let Ok(millis) = text.parse::<i64>() {
            return Ok(Timestamp(millis));
        }
        // Parsing would guess the unit of any other number from its size.
        if text.trim().parse::<f64>().is_ok() {
            let found = de::Unexpected::Other("a string with another number");
            return Err(E::invalid_value(found, &self));
        }
        text.parse().map_err(E::custom)
    }
}

/// Whole milliseconds in `duration`, saturating.
pub(crate) fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

impl std::ops::Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(millis(duration)))
    }
}

impl std::ops::Sub<Duration> for Timestamp {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(millis(duration)))
    }
}

impl From<SystemTime> for Timestamp {
    fn from(time: SystemTime) -> Self {
        match time.duration_since(UNIX_EPOCH) {
            Ok(after) => Self(0) + after,
            Err(before) => Self(0) - before.duration(),
        }
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match jiff::Timestamp::from_millisecond(self.0) {
            Ok(time) => write!(f, "{time}"),
            Err(_) => write!(f, "{} ms after 1970", self.0),
        }
    }
}
