//! Cutting text into lines, and finding the place that a checkpoint names.

use std::{fs::Metadata, io, path::PathBuf};

use bytes::{Buf, Bytes, BytesMut};
use connector_base::{ByteSize, Error, ErrorKind, Result, config::Setting, source::FetchStatus};

use super::{input::Input, pipe::Arrival};
use crate::{
    filesystem::io_error,
    source::{FilePosition, FileSource, folder::Entry, loss},
};

const MIN_READ: usize = 1 << 10;
const MAX_READ: usize = 128 << 10;
/// How many reads may give no line before a fetch answers, so that it can be cancelled.
const READS_PER_TURN: usize = 256;
/// This many NULs before a line are a hole, as truncation or a crash leaves. Fewer may be data.
const SHORTEST_HOLE: usize = 8;

pub(crate) enum Next {
    /// A line that isn't blank, without its ending.
    Line(Bytes, FilePosition),
    /// What is left of this file is a line with no newline. See [`Lines::take_last_line`].
    Unfinished(Box<Metadata>),
    /// No line for now.
    Later(FetchStatus),
    End(FilePosition),
}

/// The lines of one input.
///
/// It starts at the top and passes over what a checkpoint covers. That works alike for plain files,
/// compressed ones and pipes, and proves that the text is still the one that was read. Once that
/// is proven, a plain file is entered at the position.
pub(crate) struct Lines {
    input: Input,
    path: PathBuf,
    buffer: BytesMut,
    /// How much of the buffer is known to have no newline.
    searched: usize,
    exhausted: bool,
    /// Whether a last line with no newline is whole.
    takes_last_line: bool,
    at: FilePosition,
    /// The checkpoint's place, until it has been passed.
    resume: Option<FilePosition>,
    limit: ByteSize,
    allows_torn_record: bool,
}

impl Lines {
    pub(crate) fn new(
        input: Input,
        entry: &Entry,
        start: FilePosition,
        source: &FileSource,
    ) -> Result<Self> {
        let mut lines = Self::from_top(input, entry.path.clone(), start, source.line_limit);
        lines.allows_torn_record = source.skip_lost_records;
        if entry.is_checked()
            && let Some(file) = lines.input.as_file()
        {
            let skipped = file.skip_lines(start.offset);
            if skipped.map_err(|cause| io_error("read", &entry.path, cause))? {
                lines.enter_at(start);
            }
        }
        Ok(lines)
    }

    /// The lines after `start`, of an `input` that stands at its top. `path` is only for messages.
    pub(crate) fn from_top(
        input: Input,
        path: PathBuf,
        start: FilePosition,
        limit: ByteSize,
    ) -> Self {
        Self {
            input,
            path,
            buffer: BytesMut::new(),
            searched: 0,
            exhausted: false,
            takes_last_line: false,
            at: FilePosition::default(),
            resume: (start.offset > 0).then_some(start),
            limit,
            allows_torn_record: false,
        }
    }

    /// Says that the input has been moved to `start`, so that nothing is to be passed over.
    pub(crate) fn enter_at(&mut self, start: FilePosition) {
        self.at = start;
        self.resume = None;
    }

    /// Whether reading could start again at any line, at no cost.
    pub(crate) fn is_plain(&self) -> bool {
        matches!(&self.input, Input::File(file) if file.is_plain())
    }

    /// Whether the text that the checkpoint covers has been passed, and found unchanged.
    pub(crate) fn has_resumed(&self) -> bool {
        self.resume.is_none()
    }

    /// Has the line that was [`Next::Unfinished`] handed out as it is.
    pub(crate) fn take_last_line(&mut self) {
        self.takes_last_line = true;
    }

    /// Frees the memory that a long line took.
    pub(crate) fn shrink(&mut self) {
        self.buffer = BytesMut::from(&self.buffer[..]);
    }

    /// The next line. It reads ahead in proportion to `room`, and waits for a pipe only if `wait`.
    #[inline]
    pub(crate) fn next(&mut self, room: usize, wait: bool) -> Result<Next> {
        let mut reads = 0;
        loop {
            let newline = memchr::memchr(b'\n', &self.buffer[self.searched..]);
            if newline.is_none() && self.buffer.first() == Some(&0) {
                self.pass_hole();
            }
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
            if newline.is_none()
                && self.exhausted
                && let Some(metadata) = self.unfinished()?
            {
                return Ok(Next::Unfinished(Box::new(metadata)));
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
                let status = if wait && self.resume.is_none() {
                    FetchStatus::CaughtUp
                } else {
                    FetchStatus::Behind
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
        self.at = before.after(&text);
        self.searched = 0;
        if let Some(resume) = self.resume
            && !self.is_new(&text, before, resume)?
        {
            return Ok(None);
        }
        text.advance(hole(&text));
        let bare = text.strip_suffix(b"\n").unwrap_or(&text);
        let bare = bare.strip_suffix(b"\r").unwrap_or(bare);
        if bare.len() as u64 > self.limit.as_u64() {
            self.at = before;
            return Err(self.too_long());
        }
        text.truncate(bare.len());
        if is_blank(&text) {
            return Ok(None);
        }
        // The buffer grew by doubling, and the record would keep all of it alive.
        if text.len() > MAX_READ {
            return Ok(Some(Bytes::copy_from_slice(&text)));
        }
        Ok(Some(text.freeze()))
    }

    /// Drops most of a hole at the start of the buffer, so that it may be longer than a line.
    /// A pipe's stays, since it may be endless.
    #[cold]
    fn pass_hole(&mut self) {
        if self.input.as_file().is_none() {
            return;
        }
        let mut length = hole(&self.buffer).saturating_sub(SHORTEST_HOLE) as u64;
        if let Some(resume) = self.resume {
            length = length.min(resume.offset - self.at.offset);
        }
        let passed = self.buffer.split_to(length as usize);
        self.at = self.at.past(&passed);
        self.searched = 0;
    }

    /// The file as it is now, if the buffer holds a last line that may not be whole yet.
    #[cold]
    fn unfinished(&mut self) -> Result<Option<Metadata>> {
        let end = self.at.offset + self.buffer.len() as u64;
        let is_new = self.resume.is_none_or(|resume| end > resume.offset);
        if self.takes_last_line || !is_new || !has_text(&self.buffer) {
            return Ok(None);
        }
        let metadata = self.input.as_file().map(|file| file.metadata());
        metadata.transpose().map_err(|cause| self.unreadable(cause))
    }

    /// Whether the line `text`, which follows `before`, has anything past the checkpoint's place.
    fn is_new(&mut self, text: &[u8], before: FilePosition, resume: FilePosition) -> Result<bool> {
        if self.at.offset < resume.offset {
            return Ok(false);
        }
        self.resume = None;
        let (old, new) = text.split_at((resume.offset - before.offset) as usize);
        if before.after(old).crc32c != resume.crc32c {
            return Err(loss::other_text(resume));
        }
        if has_text(old) && has_text(new) {
            let torn = loss::torn(resume, &old[hole(old)..]);
            if !self.allows_torn_record {
                return Err(torn);
            }
            let path = self.path.display();
            tracing::warn!("{path}: line {resume} was torn, and is read again whole");
        }
        Ok(has_text(new))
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
        let count = match read {
            Ok(Arrival::Bytes(count)) => count,
            _ => 0,
        };
        self.buffer.truncate(filled + count);
        match read.map_err(|cause| self.unreadable(cause))? {
            Arrival::Bytes(_) => {}
            Arrival::End => self.exhausted = true,
            Arrival::NothingYet => return Ok(false),
            Arrival::Stopped => {
                if has_text(&self.buffer) {
                    tracing::warn!(
                        "{}: line {} was not finished at the stop, so its first {filled} bytes are dropped",
                        self.path.display(),
                        self.at.line() + 1
                    );
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn unreadable(&self, cause: io::Error) -> Error {
        let error = io_error("read", &self.path, cause);
        error.context(format_args!("line {}", self.at.line() + 1))
    }

    /// Whether a file with no LF has a CR between its texts. It would pass as one record.
    fn has_only_returns(&self) -> bool {
        self.at.line() == 0 && self.buffer.trim_ascii().contains(&b'\r')
    }

    fn end(&self) -> Result<Next> {
        match self.resume {
            Some(resume) => Err(loss::other_text(resume)),
            None => Ok(Next::End(self.at.at_end())),
        }
    }

    #[cold]
    fn too_long(&self) -> Error {
        let line = self.at.line() + 1;
        let limit = self.limit;
        let message = format!(
            "line {line}: it is longer than the limit of {limit}; check that this is a file of lines, or raise {}",
            Setting::new("line_limit")
        );
        Error::new(ErrorKind::TooLarge, message)
    }
}

#[inline]
fn is_blank(text: &[u8]) -> bool {
    text.iter().all(u8::is_ascii_whitespace)
}

/// The length of the hole that `text` starts with, or 0.
#[inline]
fn hole(text: &[u8]) -> usize {
    let nuls = text.iter().take_while(|byte| **byte == 0).count();
    if nuls >= SHORTEST_HOLE { nuls } else { 0 }
}

fn has_text(text: &[u8]) -> bool {
    !is_blank(&text[hole(text)..])
}
