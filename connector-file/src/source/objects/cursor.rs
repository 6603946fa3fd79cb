//! Fetching the records of one object.

use std::{
    io,
    path::PathBuf,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use bytes::Bytes;
use connector_base::{
    Result, S3Object, async_trait,
    blocking::offload,
    source::{Fetch, FetchStatus, Split, SplitCursor},
};

use super::{
    S3Source,
    connector::Connection,
    download::{Download, Failure, Link},
};
use crate::{
    FilePosition,
    filesystem::io_error,
    source::{
        cursor::push_line,
        loss,
        text::{Content, Input, Lines, Next, Supply, Text, decode},
    },
};

pub(super) struct Cursor {
    connection: Arc<Connection>,
    name: String,
    /// Where the records that have been pushed end.
    position: FilePosition,
    link: Arc<Link>,
    /// `None` before the first fetch.
    lines: Option<Lines>,
}

/// What one turn on a blocking thread has read.
#[derive(Default)]
struct Portion {
    lines: Vec<(Bytes, FilePosition)>,
    /// Where the object ends, if these are its last lines.
    end: Option<FilePosition>,
}

impl Cursor {
    pub(super) fn new(connection: Arc<Connection>, split: &Split<S3Source>) -> Self {
        Self {
            connection,
            name: split.name().to_owned(),
            position: *split.position(),
            link: Arc::default(),
            lines: None,
        }
    }

    /// Pushes the records of `portion`.
    fn push(&mut self, portion: Portion, fetch: &mut Fetch<FilePosition>) -> Result<()> {
        // To go back would take new requests, and for a compressed object a start from its top.
        fetch.keep();
        for (text, line) in portion.lines {
            let source = &self.connection.source;
            push_line(source.format, source.keep_bad_lines, text, line, fetch)?;
            self.position = line;
        }
        if let Some(end) = portion.end {
            fetch.advance(end);
            fetch.set_status(FetchStatus::Ended);
        }
        Ok(())
    }

    fn lose(&self, fetch: &mut Fetch<FilePosition>) -> Result<()> {
        let skips = self.connection.source.skip_lost_records;
        loss::gone(self.position).skip_or_fail(skips, &self.connection.context, &self.name)?;
        fetch.set_status(FetchStatus::Ended);
        Ok(())
    }
}

#[async_trait]
impl SplitCursor<FilePosition> for Cursor {
    async fn fetch(&mut self, fetch: &mut Fetch<FilePosition>) -> Result<()> {
        if self.position.ended {
            fetch.set_status(FetchStatus::Ended);
            return Ok(());
        }
        let Some(object) = self.connection.objects.get(&self.name).cloned() else {
            return self.lose(fetch);
        };
        let room = fetch.room();
        self.link.room.store(room, Relaxed);
        let connection = self.connection.clone();
        let link = self.link.clone();
        let start = self.position;
        let opened = self.lines.take();
        let (portion, result) = offload(move || {
            let mut portion = Portion::default();
            let lines = opened.map_or_else(|| open(&connection, object, link, start), Ok);
            let result = lines.and_then(|lines| read(lines, room, &mut portion));
            (portion, result)
        })
        .await?;
        self.push(portion, fetch)?;
        match (result, self.link.failure.get()) {
            (_, Some(Failure::Gone)) => self.lose(fetch),
            (_, Some(Failure::Request(error))) => Err(error.clone()),
            (result, None) => {
                self.lines = result?;
                Ok(())
            }
        }
    }
}

/// Plain text is entered at `start`, since the object's tag proves that it hasn't changed.
fn open(
    connection: &Connection,
    object: S3Object,
    link: Arc<Link>,
    start: FilePosition,
) -> Result<Lines> {
    let path = PathBuf::from(format!("{}/{}", connection.prefix.location(), object.name));
    let failed = |cause: io::Error| io_error("read", &path, cause);
    let mut download = Download::new(connection.prefix.clone(), object, link);
    let content = download.peek().and_then(Content::of).map_err(failed)?;
    let is_plain = matches!(content, Content::Plain { .. });
    let text: Text = if let Content::Plain { mark } = content {
        download.skip(mark.saturating_add(start.offset));
        Box::new(download)
    } else {
        decode(Box::new(download), Supply::File).map_err(failed)?
    };
    let limit = connection.source.line_limit;
    let mut lines = Lines::from_top(Input::Object(text), path, start, limit);
    if is_plain {
        lines.enter_at(start);
    }
    Ok(lines)
}

/// Fills `portion` up to `room`, and gives `lines` back unless the object has ended.
fn read(mut lines: Lines, room: usize, portion: &mut Portion) -> Result<Option<Lines>> {
    let mut used = 0;
    while used < room {
        match lines.next(room - used, true)? {
            Next::Line(text, line) => {
                used += text.len() + Fetch::<FilePosition>::RECORD_OVERHEAD;
                portion.lines.push((text, line));
            }
            Next::End(end) => {
                portion.end = Some(end);
                return Ok(None);
            }
            Next::Later(_) | Next::Unfinished(_) => break,
        }
    }
    // After a long line the buffer is as large as the line, and it is outside the budget.
    if used / 2 > room {
        lines.shrink();
    }
    Ok(Some(lines))
}
