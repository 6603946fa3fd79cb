//! The source: a split per file, each read to its end.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use connector_base::{
    ByteSize, Record, Result, Stop, async_trait,
    blocking::offload,
    source::{
        CursorReader, Discovery, Fetching, SeekTarget, Source, SourceClient, SourceContext, Split,
        SplitReader,
    },
};
use serde::Deserialize;

use super::{
    FileDetails, FileGroup, FilePosition,
    cursor::Cursor,
    folder::{self, FoundFiles},
    resume, seek,
};
use crate::{Format, filesystem::STANDARD};

pub(super) const DEFAULT_LINE_LIMIT: ByteSize = ByteSize::mib(16);

/// Reads a file, every file under a folder, or standard input.
///
/// Each file is a split, named by its path within the folder. A later run from the same checkpoint
/// reads what was appended and the files that were added, and knows a file that was renamed or
/// rotated. Gzip, zstd, xz, bzip2, UTF-16 with a byte-order mark and CRLF are decoded, blank lines
/// and hidden files are skipped, and a binary file is refused.
///
/// Serde reads one from a map of `path` and the setters' names, with a list for `exclude`. Any
/// other key is an error.
///
/// # Input
///
/// What a file holds is told from its first 4 KiB.
///
/// | Input | Result |
/// |---|---|
/// | Zip, tar, Parquet, Avro or another binary format | An error that names the format |
/// | Binary data of no known format, UTF-32, UTF-16 with no byte-order mark | An error. They are told by their NULs, so keep binary values in [`Format::Records`] |
/// | Lines that end in CR alone | An error |
/// | A UTF-8 byte-order mark | Removed |
/// | Eight or more NULs before a line, as truncation or a crash leaves; NULs after a gzip member | Removed |
/// | Lines that are empty or only white space | Skipped, and counted in line numbers |
/// | Names that start with a dot; `Thumbs.db`, `desktop.ini`, `__MACOSX`, `_SUCCESS`, `_temporary`; a rolling sink's `_published-ID` | Skipped |
/// | Links | Followed. A file with several names is read once, and a link that leads nowhere is a warning |
/// | A last line with no newline | Read once the file has been unchanged for 2 s. If the file is still changing after 5 s, the line is left for the next run, with a warning |
///
/// At a clean stop, the rest of a pipe's current line is taken, and no more. All that was taken is
/// written without regard to the rate or the drift. A line whose writer keeps the stop waiting for
/// 2 s is dropped with a warning. A loop of your own gets the same from `SourceReader::drain`.
///
/// # Resuming
///
/// A checkpoint holds each file's inode and time of creation, and a checksum of the text before its
/// position. A restore compares that text when the reader opens, for up to two minutes, and for any
/// files that are left as it reads them.
///
/// | Since the checkpoint, the file | Result |
/// |---|---|
/// | Grew, changed after the position, or was replaced by a copy that starts with the same text | The read goes on |
/// | Was renamed | The read goes on under the new name, and a new file of the old name is read from its top |
/// | Was copied or compressed by log rotation, and then truncated or removed | The read goes on in the copy |
/// | Was removed after it had been read to its end | It is forgotten. A file that comes under its name, then or later, is read from its top |
/// | Was removed sooner, changed before the position with no copy, or added to a last line that had been read with no newline | An error of kind `DataLoss`, unless [`skip_lost_records`](Self::skip_lost_records) is on |
///
/// A rotated copy starts with the same text, and its name adds a suffix to the old name:
/// `app.log.1.gz` for `app.log`. Where the old name is in use again, the names need only agree up
/// to the first dot. Any other file is a new one, even if its text is the same. So is a finished
/// file that an editor has replaced with other text, or that was changed where the file system
/// keeps no time of creation.
///
/// A source of one file looks for its rotated copy in the same folder. A resume that names a
/// rotated file as a further source, as `app.log*` does, is refused.
///
/// # Memory
///
/// A source reads and decodes on one thread of its own, with one file open at a time. Beside the
/// reader's budget, a plain file that is being read takes about 10 KiB. A compressed or UTF-16 file
/// and a pipe can't go back, so each also holds up to one line.
///
/// A compressed file with over 64 KiB of text holds its decoder until its end. That is 64 KiB for
/// gzip, and at the makers' default levels about 2 MiB for zstd, 4 MiB for bzip2 and 8 MiB for xz.
/// A file that asks for more than 128 MiB is refused.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "Config")]
pub struct FileSource {
    pub(super) path: PathBuf,
    pub(super) format: Format,
    pub(super) line_limit: ByteSize,
    pub(super) excluded: Vec<PathBuf>,
    pub(super) group: Option<FileGroup>,
    pub(super) keep_bad_lines: bool,
    pub(super) skip_lost_records: bool,
}

impl FileSource {
    /// Reads the file, folder or named pipe at `path`. The path `-` is standard input.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            format: Format::default(),
            line_limit: DEFAULT_LINE_LIMIT,
            excluded: Vec::new(),
            group: None,
            keep_bad_lines: false,
            skip_lost_records: false,
        }
    }

    /// Reads standard input.
    pub fn stdin() -> Self {
        Self::new(STANDARD)
    }

    /// What a line holds. Default: [`Format::Lines`].
    #[must_use]
    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// The longest line that is read. A longer one is an error. Default: 16 MiB.
    #[must_use]
    pub fn line_limit(mut self, limit: ByteSize) -> Self {
        self.line_limit = limit;
        self
    }

    /// Leaves out a file or folder inside the folder that is read.
    ///
    /// A folder of checkpoints, and a file that a [`FileSink`](crate::FileSink) of this process has
    /// open, are always left out.
    #[must_use]
    pub fn exclude(mut self, path: impl Into<PathBuf>) -> Self {
        self.excluded.push(path.into());
        self
    }

    /// Shares files with the other sources of `group`, so that none is read by two of them.
    #[must_use]
    pub fn group(mut self, group: FileGroup) -> Self {
        self.group = Some(group);
        self
    }

    /// Whether a restore goes on, with a warning, where a file no longer holds what was read of it.
    ///
    /// A file that is gone is then forgotten, one that was changed is read from the top, and a last
    /// line that has grown is read again whole. Default: no, each is an error.
    #[must_use]
    pub fn skip_lost_records(mut self, skip: bool) -> Self {
        self.skip_lost_records = skip;
        self
    }

    /// Whether a line that isn't in the format becomes a record, with the line as its value, in
    /// place of an error. Tell those from the others with [`bad_line`](Self::bad_line). Default: no.
    #[must_use]
    pub fn keep_bad_lines(mut self, keep: bool) -> Self {
        self.keep_bad_lines = keep;
        self
    }

    /// What is wrong with `record`, if it is a [bad line that was kept](Self::keep_bad_lines).
    pub fn bad_line(record: &Record) -> Option<&str> {
        let cause = record.headers().first()?.value()?;
        let is_bad = record.position_as::<FilePosition>()?.is_bad;
        if !is_bad {
            return None;
        }
        str::from_utf8(cause).ok()
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "the settings of a file source")]
struct Config {
    path: PathBuf,
    #[serde(default)]
    format: Format,
    line_limit: Option<ByteSize>,
    #[serde(default)]
    exclude: Vec<PathBuf>,
    #[serde(default)]
    keep_bad_lines: bool,
    #[serde(default)]
    skip_lost_records: bool,
}

impl From<Config> for FileSource {
    fn from(config: Config) -> Self {
        Self {
            path: config.path,
            format: config.format,
            line_limit: config.line_limit.unwrap_or(DEFAULT_LINE_LIMIT),
            excluded: config.exclude,
            group: None,
            keep_bad_lines: config.keep_bad_lines,
            skip_lost_records: config.skip_lost_records,
        }
    }
}

#[async_trait]
impl Source for FileSource {
    type Details = FileDetails;
    type Position = FilePosition;

    const POSITION_NAME: &'static str = "line";
    const FORMAT_VERSION: u32 = 2;

    fn kind(&self) -> &'static str {
        "file"
    }

    fn stop(&self) -> Option<Stop> {
        Some(Stop::Latest)
    }

    fn covers(&self, split: &Split<Self>) -> bool {
        let name = split.details().rotated_from().unwrap_or(split.name());
        self.path.is_dir() || folder::name_of_lone_file(&self.path) == name
    }

    fn offset(position: &FilePosition) -> Option<i64> {
        position.line().try_into().ok()
    }

    fn next_position(position: &FilePosition) -> String {
        position.line().saturating_add(1).to_string()
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        let source = self.clone();
        let found = offload(move || folder::list(&source)).await??;
        let connection = Connection {
            source: self,
            context,
            found,
        };
        Ok(Box::new(Client {
            connection: Arc::new(connection),
            has_listed: AtomicBool::new(false),
        }))
    }
}

/// What discovery and all cursors share.
pub(super) struct Connection {
    pub(super) source: Arc<FileSource>,
    pub(super) context: SourceContext,
    pub(super) found: FoundFiles,
}

struct Client {
    connection: Arc<Connection>,
    has_listed: AtomicBool,
}

#[async_trait]
impl SourceClient<FileSource> for Client {
    async fn discover(&self, discovery: &mut Discovery<FileSource>) -> Result<()> {
        // A run reads the files that there were at its start, so a later round finds nothing.
        if self.has_listed.load(Ordering::Relaxed) {
            return Ok(());
        }
        let connection = self.connection.clone();
        let stored = discovery.known().cloned().collect();
        let changes = offload(move || resume::changes(&connection, stored)).await??;
        changes.apply(discovery);
        self.has_listed.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// A folder that was moved still has the same files under the same names.
    async fn recognizes(&self, splits: &[Split<FileSource>]) -> Result<bool> {
        let is_here = |split: &Split<FileSource>| {
            let entry = self.connection.found.files.get(split.name());
            let both = split.details().identity().zip(entry);
            both.is_some_and(|(identity, entry)| entry.is_surely(identity))
        };
        Ok(splits.iter().any(is_here))
    }

    async fn seek(
        &self,
        splits: &[Split<FileSource>],
        target: &SeekTarget,
    ) -> Result<Vec<Split<FileSource>>> {
        let connection = self.connection.clone();
        let splits = splits.to_vec();
        let target = target.clone();
        offload(move || seek::seek(&connection.found, &splits, &target)).await?
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<FileSource>>> {
        let connection = self.connection.clone();
        let open = move |split| Cursor::new(connection.clone(), &split);
        Ok(Box::new(CursorReader::new(open)))
    }

    /// Reading a file blocks. A connector with an async client leaves this out.
    fn fetching(&self) -> Fetching {
        Fetching::default().own_thread()
    }
}
