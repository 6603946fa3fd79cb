//! Fetching the records of one file.

use std::{
    fs::Metadata,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use bytes::Bytes;
use connector_base::{
    Result, async_trait,
    source::{Fetch, FetchStatus, Split, SplitCursor},
};

use super::{
    FilePosition, FileSource,
    connector::Connection,
    folder::Entry,
    loss,
    text::{Input, Lines, Next},
};
use crate::Format;

/// The least that a fetch takes. With very many files, allowances are too small to be worth a read.
const SMALL_FETCH: usize = 4 << 10;
/// How long a file must be unchanged before a last line with no newline counts as whole.
pub(super) const STILL: Duration = Duration::from_secs(2);
/// How long a run waits for that. A busy writer's file may never end in a newline.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Cursor {
    connection: Arc<Connection>,
    name: String,
    /// Where the records that have been pushed end.
    position: FilePosition,
    /// `None` before the first fetch, and after any that let go of its place in the file.
    lines: Option<Lines>,
    watch: Watch,
    /// The file's length when its lag was first estimated.
    length: Option<u64>,
}

impl Cursor {
    pub(super) fn new(connection: Arc<Connection>, split: &Split<FileSource>) -> Self {
        Self {
            connection,
            name: split.name().to_owned(),
            position: *split.position(),
            lines: None,
            watch: Watch::default(),
            length: None,
        }
    }

    fn open(&self, entry: &Entry) -> Result<Lines> {
        let Connection {
            source, context, ..
        } = &*self.connection;
        let input = Input::open(entry, context)?;
        Lines::new(input, entry, self.position, source)
    }

    /// About how many lines of a plain file are left, if they are as long as those so far.
    fn lines_left(&mut self, entry: &Entry) -> Option<u64> {
        if self.length.is_none() {
            self.length = Some(entry.path.metadata().ok()?.len());
        }
        let bytes_left = self.length?.saturating_sub(self.position.offset);
        let scaled = u128::from(bytes_left) * u128::from(self.position.line());
        let lines = scaled.checked_div(self.position.offset.into())?;
        Some(u64::try_from(lines).ok()?.max(1))
    }

    /// Pushes records, and gives about what they cost in memory.
    fn fill(&mut self, lines: &mut Lines, fetch: &mut Fetch<FilePosition>) -> Result<usize> {
        let source = &self.connection.source;
        let mut bytes = 0;
        while !fetch.is_full() || bytes < SMALL_FETCH {
            let status = match lines.next(fetch.room(), fetch.is_empty())? {
                Next::Line(text, line) => {
                    self.position = line;
                    bytes += text.len() + Fetch::<FilePosition>::RECORD_OVERHEAD;
                    push_line(source.format, source.keep_bad_lines, text, line, fetch)?;
                    continue;
                }
                Next::Unfinished(metadata) => match self.watch.look(&metadata) {
                    Verdict::Still => {
                        lines.take_last_line();
                        continue;
                    }
                    Verdict::Wait => FetchStatus::Behind,
                    Verdict::Busy => {
                        let name = &self.name;
                        tracing::warn!(
                            "{name} is still being written, so its unfinished last line is left \
                             for the next run"
                        );
                        self.position.ended = false;
                        fetch.advance(self.position);
                        FetchStatus::Ended
                    }
                },
                Next::Later(status) => status,
                Next::End(line) => {
                    fetch.advance(line);
                    FetchStatus::Ended
                }
            };
            fetch.set_status(status);
            break;
        }
        Ok(bytes)
    }
}

#[async_trait]
impl SplitCursor<FilePosition> for Cursor {
    async fn fetch(&mut self, fetch: &mut Fetch<FilePosition>) -> Result<()> {
        if let Some(pause) = self.watch.pause.take() {
            tokio::time::sleep(pause).await;
        }
        let connection = self.connection.clone();
        let Some(entry) = connection.found.files.get(&self.name) else {
            fetch.set_status(FetchStatus::Ended);
            if self.position.ended {
                return Ok(());
            }
            return Err(loss::gone(self.position).into());
        };
        let mut lines = match self.lines.take() {
            Some(lines) => lines,
            None => self.open(entry)?,
        };
        // To go back, a decoder must start again from the top, and a pipe can't at all.
        let is_plain = lines.is_plain();
        if !is_plain {
            fetch.keep();
        }
        let allowance = fetch.room().max(SMALL_FETCH);
        let bytes = self.fill(&mut lines, fetch)?;
        if bytes <= 2 * SMALL_FETCH {
            fetch.keep();
        }
        if fetch.status() == FetchStatus::Ended {
            fetch.set_lag(0);
        } else if is_plain && let Some(left) = self.lines_left(entry) {
            fetch.set_lag(left);
        }
        if lines.has_resumed() {
            entry.mark_checked();
        }
        // After a long line the buffer is as large as the line, and it is outside the budget.
        let is_outsized = bytes > 2 * allowance;
        if self.watch.pause.is_some() || (is_outsized && is_plain) {
            return Ok(());
        }
        if is_outsized {
            lines.shrink();
        }
        self.lines = Some(lines);
        Ok(())
    }
}

/// Pushes the record in `text`, which is the line that ends at `line`.
#[inline]
pub(super) fn push_line(
    format: Format,
    keep_bad_lines: bool,
    text: Bytes,
    mut line: FilePosition,
    fetch: &mut Fetch<FilePosition>,
) -> Result<()> {
    match format.parse(text) {
        Ok(Some(record)) => fetch.push(record, line),
        Ok(None) => fetch.advance(line),
        Err(bad) if keep_bad_lines => {
            line.is_bad = true;
            fetch.push(bad.into_record(), line);
        }
        Err(bad) => return Err(bad.error().context(format_args!("line {line}"))),
    }
    Ok(())
}

/// Watches a file whose last line has no newline, since its writer may be in the middle of it.
#[derive(Default)]
struct Watch {
    since: Option<Instant>,
    /// The file's length and time of change at the last look.
    seen: Option<(u64, Option<SystemTime>)>,
    /// How long the next fetch waits before it reads the line afresh.
    pause: Option<Duration>,
}

enum Verdict {
    Still,
    Wait,
    Busy,
}

impl Watch {
    fn look(&mut self, metadata: &Metadata) -> Verdict {
        let modified = metadata.modified().ok();
        let age = modified.and_then(|time| time.elapsed().ok());
        let age = age.unwrap_or_default();
        // Comparing two looks also works where the file's clock is ahead of ours.
        let now = Some((metadata.len(), modified));
        if age >= STILL || self.seen == now {
            return Verdict::Still;
        }
        if self.since.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
            return Verdict::Busy;
        }
        self.seen = now;
        self.pause = Some(STILL - age);
        Verdict::Wait
    }
}
