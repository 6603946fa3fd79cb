//! Finds the positions that a seek moves objects to.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use connector_base::{
    Error, ErrorKind, Result, S3Object,
    source::{SeekTarget, Split},
};

use super::{
    ObjectDetails, S3Source,
    connector::Connection,
    download::{Download, Failure, Link},
};
use crate::{
    FilePosition,
    filesystem::io_error,
    source::{
        seek::{after_lines, check_reached, lines_to_pass},
        text::{Supply, decode},
    },
};

/// Gives those of `splits` whose objects are still there, at `target`. It blocks.
pub(super) fn seek(
    connection: &Connection,
    splits: &[Split<S3Source>],
    target: &SeekTarget,
) -> Result<Vec<Split<S3Source>>> {
    let passed = lines_to_pass(target)?;
    let mut moved = Vec::new();
    for split in splits {
        let Some(object) = connection.objects.get(split.name()) else {
            tracing::warn!("{} is gone, so it isn't moved", split.name());
            continue;
        };
        let details = ObjectDetails::of(object);
        let is_read = split.position().ended && details == *split.details();
        // Only a download can count an object's lines, so it is spared where the answer is known.
        let position = match passed {
            Some(0) => FilePosition::default(),
            None if is_read => *split.position(),
            _ => download_lines(connection, object, passed)?,
        };
        check_reached(position, passed)?;
        moved.push(Split::new(split.name(), details, position));
    }
    Ok(moved)
}

/// The position after the first `count` lines of `object`, or after all.
fn download_lines(
    connection: &Connection,
    object: &S3Object,
    count: Option<u64>,
) -> Result<FilePosition> {
    let link = Arc::new(Link::default());
    link.room.store(usize::MAX, Relaxed);
    let download = Download::new(connection.prefix.clone(), object.clone(), link.clone());
    let text = decode(Box::new(download), Supply::File);
    let found = text.and_then(|text| after_lines(text, count, |_| Ok(false)));
    let path = format!("{}/{}", connection.prefix.location(), object.name);
    match link.failure.get() {
        Some(Failure::Gone) => {
            let message = format!("{path} was removed or replaced during the seek; try again");
            Err(Error::new(ErrorKind::NotFound, message))
        }
        Some(Failure::Request(error)) => Err(error.clone()),
        None => found.map_err(|cause| io_error("read", Path::new(&path), cause)),
    }
}
