//! The subfolder for an event time.

use std::ops::Range;

use connector_base::{Error, ErrorKind, Result, Timestamp, config::Setting};
use jiff::tz::Offset;

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// The years 1 to 9998 in milliseconds, so that a year has four digits and its end is a date.
const TIMES: Range<i64> = -62_135_596_800_000..253_370_764_800_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Unit {
    Year,
    Month,
    Day,
    Hour,
    Minute,
    Second,
}

/// Names a subfolder after a time. Only digits come from the time, and nothing from the record.
#[derive(Debug)]
pub(super) struct BucketPattern {
    pattern: String,
    /// The shortest unit that it shows, if it shows any.
    unit: Option<Unit>,
    /// It leaves out a longer unit, as `%H` alone does, so that a name comes round again.
    repeats: bool,
}

/// One stretch of event time, and its subfolder.
#[derive(Debug, Clone)]
pub(super) struct Bucket {
    /// Empty, or ends in `/`.
    pub(super) folder: String,
    /// `None` if it takes every record.
    span: Option<Range<i64>>,
    repeats: bool,
}

impl Bucket {
    #[inline]
    pub(super) fn takes(&self, time: Option<Timestamp>) -> bool {
        match &self.span {
            Some(span) => time.is_some_and(|time| span.contains(&time.as_millis())),
            None => true,
        }
    }

    /// The watermark from which its folder is complete, if it ever is.
    pub(super) fn last_time(&self) -> Option<Timestamp> {
        let span = self.span.as_ref().filter(|_| !self.repeats)?;
        Some(Timestamp::from_millis(span.end - 1))
    }

    /// The last time of the bucket before it.
    pub(super) fn time_before(&self) -> Option<Timestamp> {
        Some(Timestamp::from_millis(self.span.as_ref()?.start - 1))
    }

    pub(super) fn is_passed_by(&self, watermark: Option<Timestamp>) -> bool {
        self.last_time().is_some_and(|last| Some(last) <= watermark)
    }
}

impl BucketPattern {
    pub(super) fn parse(text: &str) -> Result<Self> {
        let wrong = |why: &str| {
            let setting = Setting::new("bucket");
            let message = format!("{setting} is {text:?}, but {why}; an example is dt=%F/hour=%H");
            Error::new(ErrorKind::Config, message)
        };
        let pattern = text.strip_suffix('/').unwrap_or(text);
        if !text.is_empty() {
            for folder in pattern.split('/') {
                if folder.is_empty() || folder.starts_with(['.', '_']) {
                    return Err(wrong(
                        "each folder needs a name, and readers skip one that starts with . or _",
                    ));
                }
                if folder.contains(|c: char| c.is_control() || c == '\\') {
                    return Err(wrong(
                        "a name can't have a backslash or a control character",
                    ));
                }
            }
        }

        let mut units = Vec::<Unit>::new();
        for specifier in pattern.split('%').skip(1) {
            let shown: &[Unit] = match specifier.chars().next() {
                Some('Y') => &[Unit::Year],
                Some('m') => &[Unit::Month],
                Some('d') => &[Unit::Day],
                Some('j') => &[Unit::Month, Unit::Day],
                Some('F') => &[Unit::Year, Unit::Month, Unit::Day],
                Some('H') => &[Unit::Hour],
                Some('M') => &[Unit::Minute],
                Some('S') => &[Unit::Second],
                _ => return Err(wrong("it may use only %Y, %m, %d, %j, %F, %H, %M and %S")),
            };
            units.extend(shown);
        }
        units.sort_unstable();
        units.dedup();
        let unit = units.last().copied();
        Ok(Self {
            pattern: pattern.to_owned(),
            unit,
            repeats: unit.is_some_and(|shortest| units.len() <= shortest as usize),
        })
    }

    /// Refuses a time that has no bucket.
    #[inline]
    pub(super) fn check(&self, time: Option<Timestamp>) -> Result<()> {
        if self.unit.is_none() || time.is_some_and(|time| TIMES.contains(&time.as_millis())) {
            return Ok(());
        }
        let setting = Setting::new("bucket");
        let message = match time {
            Some(time) => format!("its event time, {time}, is outside the years 1 to 9998"),
            None => format!(
                "it has no event time, which {setting} needs: take one from the value, as with {}",
                Setting::new("time_field")
            ),
        };
        Err(Error::new(ErrorKind::InvalidData, message))
    }

    pub(super) fn bucket(&self, time: Option<Timestamp>) -> Result<Bucket> {
        self.check(time)?;
        let mut folder = self.pattern.clone();
        let mut span = None;
        if let (Some(unit), Some(time)) = (self.unit, time) {
            let millis = time.as_millis();
            let moment = jiff::Timestamp::from_millisecond(millis).map_err(Error::other)?;
            let civil = Offset::UTC.to_datetime(moment);
            folder = jiff::fmt::strtime::format(&self.pattern, civil).map_err(Error::other)?;
            span = Some(span_of(unit, millis, civil.date()));
        }
        if !folder.is_empty() {
            folder.push('/');
        }
        Ok(Bucket {
            folder,
            span,
            repeats: self.repeats,
        })
    }
}

/// The `unit` in which `millis` lies, which is a time on `date`.
fn span_of(unit: Unit, millis: i64, date: jiff::civil::Date) -> Range<i64> {
    let fixed = |length: i64| {
        let start = millis - millis.rem_euclid(length);
        start..start + length
    };
    let of_days = |day_number: i64, days: i64| {
        let start = fixed(DAY).start - (day_number - 1) * DAY;
        start..start + days * DAY
    };
    match unit {
        Unit::Year => of_days(date.day_of_year().into(), date.days_in_year().into()),
        Unit::Month => of_days(date.day().into(), date.days_in_month().into()),
        Unit::Day => fixed(DAY),
        Unit::Hour => fixed(HOUR),
        Unit::Minute => fixed(MINUTE),
        Unit::Second => fixed(SECOND),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn time(text: &str) -> Option<Timestamp> {
        let time: jiff::Timestamp = text.parse().unwrap();
        Some(Timestamp::from_millis(time.as_millisecond()))
    }

    #[test]
    fn a_bucket_spans_the_shortest_unit_of_its_pattern() {
        for (pattern, folder, first, last) in [
            ("%Y", "2024/", "01-01T00:00:00", "12-31T23:59:59"),
            ("%Y/%m/", "2024/02/", "02-01T00:00:00", "02-29T23:59:59"),
            ("%Y-%j", "2024-041/", "02-10T00:00:00", "02-10T23:59:59"),
            (
                "d=%F/%H",
                "d=2024-02-10/07/",
                "02-10T07:00:00",
                "02-10T07:59:59",
            ),
            (
                "%F/%H%M",
                "2024-02-10/0708/",
                "02-10T07:08:00",
                "02-10T07:08:59",
            ),
        ] {
            let pattern = BucketPattern::parse(pattern).unwrap();
            let bucket = pattern.bucket(time("2024-02-10T07:08:09Z")).unwrap();
            assert_eq!(bucket.folder, folder);
            let first = time(&format!("2024-{first}Z")).unwrap();
            assert_eq!(bucket.span.as_ref().unwrap().start, first.as_millis());
            assert_eq!(bucket.last_time(), time(&format!("2024-{last}.999Z")));
        }
    }

    #[test]
    fn times_before_1970_and_at_the_limits_have_their_buckets() {
        let pattern = BucketPattern::parse("%F/%H").unwrap();
        for (millis, folder) in [
            (-1, Some("1969-12-31/23/")),
            (TIMES.start, Some("0001-01-01/00/")),
            (TIMES.end - 1, Some("9998-12-31/23/")),
            (TIMES.start - 1, None),
            (i64::MAX, None),
        ] {
            let bucket = pattern.bucket(Some(Timestamp::from_millis(millis)));
            assert_eq!(bucket.ok().map(|bucket| bucket.folder).as_deref(), folder);
        }
    }

    #[test]
    fn a_folder_whose_name_comes_round_again_is_never_complete() {
        for pattern in ["", "all", "%H", "%Y/%d", "%F/%M"] {
            let pattern = BucketPattern::parse(pattern).unwrap();
            let bucket = pattern.bucket(time("2024-02-10T07:08:09Z")).unwrap();
            assert_eq!(bucket.last_time(), None, "{pattern:?}");
        }
    }

    #[test]
    fn a_pattern_that_leaves_the_folder_or_hides_its_files_is_refused() {
        for pattern in ["/%F", "/", "../%F", "a//%F", "_%F", "a\\b", "%Z", "%", "%%"] {
            let error = BucketPattern::parse(pattern).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Config, "{pattern}");
        }
    }
}
