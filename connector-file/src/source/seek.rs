//! Finds the positions that a seek moves files to.

use std::io::{self, BufRead, BufReader, Read};

use connector_base::{
    Error, ErrorKind, Result, Start, config,
    source::{SeekTarget, Split},
};

use super::{
    FileDetails, FilePosition, FileSource,
    cursor::STILL,
    folder::{Entry, FoundFiles},
    text::FileText,
};
use crate::filesystem::io_error;

/// Gives those of `splits` whose files are still there, at `target`. It blocks.
pub(super) fn seek(
    found: &FoundFiles,
    splits: &[Split<FileSource>],
    target: &SeekTarget,
) -> Result<Vec<Split<FileSource>>> {
    let passed = lines_to_pass(target)?;
    let mut moved = Vec::new();
    for split in splits {
        let Some((entry, details)) = find(found, split) else {
            tracing::warn!("{} is gone, so it isn't moved", split.name());
            continue;
        };
        let Some(identity) = &entry.identity else {
            return Err(refuse("a pipe can't be moved by a seek"));
        };
        let position = FileText::open(&entry.path, identity)
            .and_then(|text| after_lines(text, passed, is_being_written))
            .map_err(|cause| io_error("read", &entry.path, cause))?;
        check_reached(position, passed)?;
        moved.push(Split::new(split.name(), details, position));
    }
    Ok(moved)
}

/// How many lines `target` passes over. `None` is all.
pub(super) fn lines_to_pass(target: &SeekTarget) -> Result<Option<u64>> {
    let passed = match target {
        SeekTarget::Start(Start::Earliest) => Some(0),
        SeekTarget::Start(Start::Latest) => None,
        SeekTarget::Start(_) => {
            return Err(refuse(
                "a file has no times to seek by: give a line, earliest or latest",
            ));
        }
        SeekTarget::Position(text) => {
            let line: u64 = config::parse(text, "a line's number")?;
            let passed = line.checked_sub(1);
            Some(passed.ok_or_else(|| refuse("line 0 doesn't exist: lines count from 1"))?)
        }
    };
    Ok(passed)
}

/// Refuses a `position` that is short of the lines that were to be `passed`.
pub(super) fn check_reached(position: FilePosition, passed: Option<u64>) -> Result<()> {
    if let Some(passed) = passed.filter(|passed| position.line() < *passed) {
        let message = format!(
            "line {} doesn't exist: give one from 1 to {}, which is the end",
            passed + 1,
            position.line() + 1
        );
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    Ok(())
}

/// The split's own file under any name, or else the file that now has its name.
fn find<'a>(found: &'a FoundFiles, split: &Split<FileSource>) -> Option<(&'a Entry, FileDetails)> {
    let by_name = found.find(split.name()).map(|(_, entry)| entry);
    if let Some(identity) = split.details().identity() {
        let mut candidates = by_name.into_iter().chain(found.files.values());
        if let Some(entry) = candidates.find(|entry| entry.identity.as_ref() == Some(identity)) {
            return Some((entry, split.details().clone()));
        }
    }
    let entry = by_name?;
    let rotated_from = split.details().rotated_from().map(str::to_owned);
    Some((
        entry,
        FileDetails::new(entry.identity.clone(), rotated_from),
    ))
}

/// The position after the first `count` lines of `text`, or at its end if it has fewer.
///
/// With no `count` it passes all lines but one that is still being written, which would be torn.
pub(super) fn after_lines<T: Read>(
    text: T,
    count: Option<u64>,
    is_being_written: impl FnOnce(&mut T) -> io::Result<bool>,
) -> io::Result<FilePosition> {
    let mut text = BufReader::new(text);
    let mut position = FilePosition::default();
    let mut line_start = position;
    let mut is_within_line = false;
    loop {
        let buffer = text.fill_buf()?;
        if buffer.is_empty() {
            if is_within_line {
                if count.is_none() && is_being_written(text.get_mut())? {
                    return Ok(line_start);
                }
                position = position.after(&[]);
            }
            return Ok(position.at_end());
        }
        if Some(position.line()) == count {
            return Ok(position);
        }
        let newline = memchr::memchr(b'\n', buffer);
        let length = newline.map_or(buffer.len(), |at| at + 1);
        is_within_line = newline.is_none();
        if is_within_line {
            position = position.past(buffer);
        } else {
            position = position.after(&buffer[..length]);
            line_start = position;
        }
        text.consume(length);
    }
}

fn is_being_written(text: &mut FileText) -> io::Result<bool> {
    let modified = text.metadata()?.modified()?;
    Ok(modified.elapsed().unwrap_or_default() < STILL)
}

fn refuse(message: &str) -> Error {
    Error::new(ErrorKind::Config, message)
}
