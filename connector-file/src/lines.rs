//! Cutting text into lines, and finding the place that a checkpoint names.

use std::{fmt, io};

use bytes::{Bytes, BytesMut};
use connector_base::{ByteSize, Error, ErrorKind, Result, source::FetchStatus};
use serde::{Deserialize, Serialize};

use crate::input::Input;

const MIN_READ: usize = 1 << 10;
const MAX_READ: usize = 128 << 10;
/// How many reads may give no line before a fetch answers, so that it can be cancelled.
const READS_PER_TURN: usize = 256;

/// A place in a file: just after a line.
/// [`Record::position_as`](connector_base::Record::position_as) gives a record's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePosition {
    #[serde(rename = "line")]
    number: u64,
    /// The bytes of decoded text up to here, and their checksum.
    offset: u64,
    crc32c: u32,
    /// Whether the file ended here, so that its removal loses nothing.
    pub(crate) ended: bool,
    #[serde(skip)]
    pub(crate) is_bad: bool,
}

impl FilePosition {
    /// The line's number, from 1. Blank lines count.
    pub fn line(&self) -> u64 {
        self.number
    }

    fn after(self, text: &[u8]) -> Self {
        Self {
            number: self.number + 1,
            offset: self.offset + text.len() as u64,
            crc32c: crc32c::crc32c_append(self.crc32c, text),
            ..Self::default()
        }
    }
}

impl fmt::Display for FilePosition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number.fmt(f)
    }
}

pub(crate) enum Next {
    /// A line that isn't blank, without its ending.
    Line(Bytes, FilePosition),
    /// No line for now.
    Later(FetchStatus),
    End(FilePosition),
}

/// The lines of one input.
///
/// It always starts at the top and passes over what a checkpoint covers. That works alike for
/// plain files, gzip and pipes, and proves that the text is still the one that was read.
pub(crate) struct Lines {
    input: Input,
    buffer: BytesMut,
    /// How much of the buffer is known to have no newline.
    searched: usize,
    exhausted: bool,
    at: FilePosition,
    /// The checkpoint's place, until it has been passed.
    resume: Option<FilePosition>,
    limit: ByteSize,
}

impl Lines {
    pub(crate) fn new(input: Input, start: FilePosition, limit: ByteSize) -> Self {
        Self {
            input,
            buffer: BytesMut::new(),
            searched: 0,
            exhausted: false,
            at: FilePosition::default(),
            resume: (start.offset > 0).then_some(start),
            limit,
        }
    }

    /// The next line. It reads ahead in proportion to `room`, and waits for a pipe only if `wait`.
    #[inline]
    pub(crate) fn next(&mut self, room: usize, wait: bool) -> Result<Next> {
        let mut reads = 0;
        loop {
            let newline = memchr::memchr(b'\n', &self.buffer[self.searched..]);
            let length = newline.map_or(self.buffer.len(), |at| self.searched + at + 1);
            // A line that is at the limit may still have its CRLF.
            if length as u64 > self.limit.as_u64().saturating_add(2) {
                return Err(self.too_long());
            }
            if newline.is_none() && self.exhausted && self.has_only_returns() {
                let message =
                    "line 1: its lines seem to end in CR alone; convert them to LF or CRLF";
                return Err(Error::new(ErrorKind::InvalidData, message));
            }
            if newline.is_some() || (self.exhausted && length > 0) {
                match self.cut(length)? {
                    Some(text) => return Ok(Next::Line(text, self.at)),
                    None => continue,
                }
            }
            if self.exhausted {
                return self.end();
            }
            self.searched = length;
            reads += 1;
            if reads > READS_PER_TURN {
                return Ok(Next::Later(FetchStatus::Behind));
            }
            if !self.read(room, wait)? {
                let status = match wait && self.resume.is_none() {
                    true => FetchStatus::CaughtUp,
                    false => FetchStatus::Behind,
                };
                return Ok(Next::Later(status));
            }
        }
    }

    /// Takes a line off the buffer, and gives it unless it is blank or has been read before.
    #[inline]
    fn cut(&mut self, length: usize) -> Result<Option<Bytes>> {
        let mut text = self.buffer.split_to(length);
        let before = self.at;
        (self.at, self.searched) = (before.after(&text), 0);
        if let Some(resume) = self.resume
            && !self.is_new(&text, before, resume)?
        {
            return Ok(None);
        }
        let bare = text.strip_suffix(b"\n").unwrap_or(&text);
        let bare = bare.strip_suffix(b"\r").unwrap_or(bare);
        if bare.len() as u64 > self.limit.as_u64() {
            self.at = before;
            return Err(self.too_long());
        }
        text.truncate(bare.len());
        Ok((!is_blank(&text)).then(|| text.freeze()))
    }

    /// Whether the line `text`, which follows `before`, has anything past the checkpoint's place.
    fn is_new(&mut self, text: &[u8], before: FilePosition, resume: FilePosition) -> Result<bool> {
        if self.at.offset < resume.offset {
            return Ok(false);
        }
        self.resume = None;
        let (old, new) = text.split_at((resume.offset - before.offset) as usize);
        if before.after(old).crc32c != resume.crc32c {
            return Err(changed("was changed or replaced", resume));
        }
        if !is_blank(old) && !is_blank(new) {
            tracing::warn!(
                "{}: line {resume} had no newline when it was read, and has grown since; it is read again, whole",
                self.input.path().display()
            );
        }
        Ok(!is_blank(new))
    }

    /// Adds to the buffer, unless a pipe has nothing yet.
    fn read(&mut self, room: usize, wait: bool) -> Result<bool> {
        let filled = self.buffer.len();
        // Buffered records cost more than their text, and what they leave over is outside the budget.
        let size = (room / 4).max(filled).clamp(MIN_READ, MAX_READ);
        // Records keep their whole allocation alive, so one that a short read left unused is used up.
        let spare = self.buffer.capacity() - filled;
        let size = if spare >= MIN_READ {
            size.min(spare)
        } else {
            size
        };
        self.buffer.resize(filled + size, 0);
        let read = self.input.read(&mut self.buffer[filled..], wait);
        self.buffer.truncate(filled + read.as_ref().unwrap_or(&0));
        match read {
            Ok(count) => self.exhausted = count == 0,
            Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => return Ok(false),
            Err(cause) => {
                let error = crate::io_error("read", self.input.path(), cause);
                return Err(error.context(format_args!("line {}", self.at.number + 1)));
            }
        }
        Ok(true)
    }

    /// Whether a file with no LF has a CR between its texts. It would pass as one record.
    fn has_only_returns(&self) -> bool {
        self.at.number == 0 && self.buffer.trim_ascii().contains(&b'\r')
    }

    fn end(&self) -> Result<Next> {
        let ended = true;
        match self.resume {
            Some(resume) => Err(changed("has shrunk or was replaced", resume)),
            None => Ok(Next::End(FilePosition { ended, ..self.at })),
        }
    }

    #[cold]
    fn too_long(&self) -> Error {
        let (line, limit) = (self.at.number + 1, self.limit);
        let message = format!(
            "line {line}: it is longer than the limit of {limit}; check that this is a file of lines, or raise the line limit"
        );
        Error::new(ErrorKind::TooLarge, message)
    }
}

#[inline]
fn is_blank(text: &[u8]) -> bool {
    text.iter().all(u8::is_ascii_whitespace)
}

fn changed(how: &str, resume: FilePosition) -> Error {
    let message = format!(
        "the file {how} since the checkpoint at line {resume}; put the old one back, or start again with no checkpoint"
    );
    Error::new(ErrorKind::DataLoss, message)
}
