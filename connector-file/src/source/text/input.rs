//! The text of one file or pipe.

use std::{
    fs::{self, File, Metadata},
    io::{self, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use connector_base::{Result, source::SourceContext};

use super::{
    decode::{Content, SAMPLE, Supply, Text, decode},
    pipe::{Arrival, Pipe},
};
use crate::{
    filesystem::{FileIdentity, io_error, parent},
    source::folder::Entry,
};

/// How many bytes before its place a read looks at again, to notice a file that was written over.
const TAIL: usize = 32;

/// The decoded text of one split.
pub(crate) enum Input {
    File(FileText),
    Pipe(Pipe),
    /// An object in S3, which never grows.
    #[cfg(feature = "s3")]
    Object(Text),
}

impl Input {
    pub(crate) fn open(entry: &Entry, context: &SourceContext) -> Result<Self> {
        let input = match &entry.identity {
            Some(identity) => FileText::open(&entry.path, identity).map(Self::File),
            None => Pipe::open(&entry.path, context).map(Self::Pipe),
        };
        input.map_err(|cause| io_error("read", &entry.path, cause))
    }

    /// Fills what it can of `buffer`. It waits for a pipe only if `wait` is set.
    pub(crate) fn read(&mut self, buffer: &mut [u8], wait: bool) -> io::Result<Arrival> {
        let count = match self {
            Self::File(text) => text.read(buffer)?,
            Self::Pipe(pipe) => return pipe.read(buffer, wait),
            #[cfg(feature = "s3")]
            Self::Object(text) => text.read(buffer)?,
        };
        match count {
            0 => Ok(Arrival::End),
            count => Ok(Arrival::Bytes(count)),
        }
    }

    pub(crate) fn as_file(&mut self) -> Option<&mut FileText> {
        match self {
            Self::File(text) => Some(text),
            Self::Pipe(_) => None,
            #[cfg(feature = "s3")]
            Self::Object(_) => None,
        }
    }
}

/// The decoded text of a file.
pub(crate) struct FileText {
    file: Reopened,
    /// Reads a clone of `file`, unless that is plain text.
    decoder: Option<Text>,
}

impl FileText {
    pub(crate) fn open(path: &Path, identity: &FileIdentity) -> io::Result<Self> {
        let mut file = Reopened {
            path: path.to_owned(),
            identity: identity.clone(),
            offset: 0,
            tail: Vec::new(),
        };
        let mut start = [0; SAMPLE];
        let count = file.clone().read(&mut start)?;
        let decoder = match Content::of(&start[..count])? {
            Content::Plain { mark } => {
                file.offset = mark;
                None
            }
            _ => Some(decode(Box::new(file.clone()), Supply::File)?),
        };
        Ok(Self { file, decoder })
    }

    /// Whether any place in the text can be reached without reading up to it.
    pub(crate) fn is_plain(&self) -> bool {
        self.decoder.is_none()
    }

    /// Passes over `length` bytes without reading them, if it can and a newline is their last.
    pub(crate) fn skip_lines(&mut self, length: u64) -> io::Result<bool> {
        if !self.is_plain() || length == 0 {
            return Ok(false);
        }
        let mut ahead = self.file.clone();
        ahead.offset += length - 1;
        ahead.tail.clear();
        let mut last = [0];
        let is_line_end = ahead.read(&mut last)? == 1 && last == *b"\n";
        if is_line_end {
            self.file = ahead;
        }
        Ok(is_line_end)
    }

    pub(crate) fn metadata(&mut self) -> io::Result<Metadata> {
        Ok(self.file.open()?.1)
    }
}

impl Read for FileText {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(decoder) = &mut self.decoder else {
            return self.file.read(buffer);
        };
        // A decoder gives a little at a time.
        let mut filled = 0;
        while filled < buffer.len() {
            match decoder.read(&mut buffer[filled..])? {
                0 => break,
                count => filled += count,
            }
        }
        Ok(filled)
    }
}

/// A file that is open only during a read, so that any number can be read side by side.
#[derive(Clone)]
struct Reopened {
    path: PathBuf,
    identity: FileIdentity,
    offset: u64,
    /// The last bytes that were read.
    tail: Vec<u8>,
}

impl Reopened {
    /// Opens the file, under its new name if it has been renamed within its folder.
    fn open(&mut self) -> io::Result<(File, Metadata)> {
        let failure = match self.open_at(&self.path) {
            Ok(opened) => return Ok(opened),
            Err(failure) => failure,
        };
        self.path = self.new_path().ok_or(failure)?;
        self.open_at(&self.path)
    }

    fn open_at(&self, path: &Path) -> io::Result<(File, Metadata)> {
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if FileIdentity::of(&metadata) != self.identity {
            return Err(replaced());
        }
        Ok((file, metadata))
    }

    fn new_path(&self) -> Option<PathBuf> {
        let neighbours = fs::read_dir(parent(&self.path)).ok()?;
        let mut paths = neighbours.flatten().map(|entry| entry.path());
        paths.find(|path| {
            fs::metadata(path).is_ok_and(|data| FileIdentity::of(&data) == self.identity)
        })
    }
}

impl Read for Reopened {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (mut file, metadata) = self.open()?;
        if metadata.len() < self.offset {
            return Err(replaced());
        }
        let tail = &mut [0; TAIL][..self.tail.len()];
        file.seek(SeekFrom::Start(self.offset - tail.len() as u64))?;
        file.read_exact(tail)?;
        if *tail != *self.tail {
            return Err(replaced());
        }
        let count = file.read(buffer)?;
        if count > 0 {
            self.offset += count as u64;
            self.tail.clear();
            self.tail.extend(&buffer[count.saturating_sub(TAIL)..count]);
        }
        Ok(count)
    }
}

fn replaced() -> io::Error {
    io::Error::other("it shrank or was replaced during the read")
}
