//! Progress on a terminal, and the closing summary.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use connector_base::{
    Timestamp,
    pipeline::{Progress, Summary},
    source::ReaderStatus,
};
use indicatif::{FormattedDuration, HumanCount};

use crate::{command_line::CopyArgs, terminal};

pub const INTERVAL: Duration = Duration::from_millis(200);
/// The rate is taken over this many intervals.
const SAMPLES: usize = 10;

pub struct Display {
    start: Instant,
    samples: VecDeque<(Instant, u64)>,
    is_aligned: bool,
    is_shared: bool,
    has_many_sources: bool,
}

impl Display {
    pub fn new(args: &CopyArgs, sources: usize) -> Self {
        let start = Instant::now();
        Self {
            start,
            samples: VecDeque::from([(start, 0)]),
            is_aligned: args.time.max_drift.is_some(),
            is_shared: args.reading.share,
            has_many_sources: sources > 1,
        }
    }

    pub fn show(&mut self, progress: &Progress) {
        let now = Instant::now();
        let records = progress.records_in();
        let reader = progress.reader();
        let (then, before) = self.samples[0];
        self.samples
            .pop_front_if(|_| now - then > INTERVAL * SAMPLES as u32);
        self.samples.push_back((now, records));

        let rate = per_second(records.saturating_sub(before), now - then);
        let mut counts = vec![count(records, "record"), format!("{rate}/s")];
        if let Some(pending) = reader.pending_records() {
            counts.push(format!("{} to go", HumanCount(pending)));
        }
        if reader.late_records() > 0 {
            counts.push(format!("{} late", HumanCount(reader.late_records())));
        }
        let elapsed = FormattedDuration(now - self.start);
        terminal::show_status(
            &format!("{elapsed}  {}", counts.join(", ")),
            &self.event_time(reader),
        );
    }

    fn event_time(&self, reader: &ReaderStatus) -> String {
        let has_others = self.is_shared || reader.splits() > 1;
        let slowest = reader.slowest().filter(|_| has_others);
        let slowest = slowest.map(|split| {
            if let Some(member) = reader.slowest_member() {
                format!("{} of member {member}", split.name())
            } else if self.has_many_sources {
                format!("{} of {}", split.name(), split.source())
            } else {
                split.name().to_owned()
            }
        });
        match (reader.watermark().map(describe_watermark), slowest) {
            (Some(watermark), Some(split)) => format!("{watermark}, held by {split}"),
            (Some(watermark), None) => watermark,
            (None, Some(split)) if self.is_aligned => format!("no watermark yet, held by {split}"),
            (None, _) => "no watermark yet".into(),
        }
    }
}

/// The seconds always have three decimals, so that the line doesn't jump about.
fn describe_watermark(time: Timestamp) -> String {
    match jiff::Timestamp::from_millisecond(time.as_millis()) {
        Ok(time) => format!("watermark {time:.3}"),
        Err(_) => format!("watermark {time}"),
    }
}

pub fn summary(summary: &Summary, elapsed: Duration, set_aside: u64, args: &CopyArgs) -> String {
    let copied = summary.records_in().saturating_sub(set_aside);
    let records = count(copied, "record");
    let seconds = elapsed.as_secs_f64();
    let mut parts = vec![format!(
        "copied {records} in {seconds:.1} s ({}/s)",
        per_second(copied, elapsed)
    )];
    if summary.late_records() > 0 {
        parts.push(format!(
            "{} of them late (behind the watermark; see --out-of-order)",
            HumanCount(summary.late_records())
        ));
    }
    if let Some(path) = args.recovery.bad_records.as_ref().filter(|_| set_aside > 0) {
        parts.push(format!(
            "{} set aside in {}",
            HumanCount(set_aside),
            path.display()
        ));
    }
    if !summary.is_finished() {
        parts.push("stopped".into());
        if args.recovery.checkpoint_dir.is_some() || args.reading.share {
            parts.push("the same command again resumes".into());
        }
    }
    parts.join("; ")
}

/// `1234567` as `1,234,567`, with `noun` in the right number.
fn count(number: u64, noun: &str) -> String {
    let plural = if number == 1 { "" } else { "s" };
    format!("{} {noun}{plural}", HumanCount(number))
}

fn per_second(records: u64, elapsed: Duration) -> HumanCount {
    HumanCount((records as f64 / elapsed.as_secs_f64().max(0.001)).round() as u64)
}
