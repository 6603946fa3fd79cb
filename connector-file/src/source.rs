//! The source: a split per file, each read to its end.

use std::{path::PathBuf, sync::Arc, time::Duration};

use connector_base::{
    ByteSize, Error, ErrorKind, Record, Result, Stop, async_trait,
    blocking::offload,
    source::{
        CursorReader, Discovery, Fetch, FetchStatus, Fetching, Source, SourceClient, SourceContext,
        Split, SplitCursor, SplitReader,
    },
};
use serde::{Deserialize, Serialize};

use crate::{
    FilePosition, Format,
    folder::{self, Listing},
    format,
    input::Input,
    lines::{Lines, Next},
};

/// Reads a file, every file under a folder, or standard input.
///
/// Each file is a split, named by its path within the folder. A later run from the same checkpoint
/// reads what was appended and the files that were added. Gzip, UTF-16 with a byte-order mark and
/// CRLF are decoded, and blank lines and hidden files are skipped.
///
/// Serde reads one from a map of `path` and the setters' names, with a list for `exclude`. Any
/// other key is an error.
#[derive(Debug, Clone, Deserialize)]
#[serde(from = "crate::config::SourceConfig")]
pub struct FileSource {
    path: PathBuf,
    format: Format,
    line_limit: ByteSize,
    excluded: Vec<PathBuf>,
    keep_bad_lines: bool,
}

impl FileSource {
    /// Reads the file, folder or named pipe at `path`. The path `-` is standard input.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            format: Format::default(),
            line_limit: ByteSize::mib(16),
            excluded: Vec::new(),
            keep_bad_lines: false,
        }
    }

    /// Reads standard input.
    pub fn stdin() -> Self {
        Self::new(crate::STANDARD)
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

    /// Leaves out a file or folder inside the folder that is read, such as that of the checkpoints.
    ///
    /// A file that a [`FileSink`](crate::FileSink) of this process has open is always left out.
    #[must_use]
    pub fn exclude(mut self, path: impl Into<PathBuf>) -> Self {
        self.excluded.push(path.into());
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
        is_bad.then(|| str::from_utf8(cause).ok())?
    }
}

/// What a checkpoint keeps about a file beside its name and position: so far, nothing.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FileDetails;

#[async_trait]
impl Source for FileSource {
    type Details = FileDetails;
    type Position = FilePosition;

    const POSITION_NAME: &'static str = "line";

    fn kind(&self) -> &'static str {
        "file"
    }

    fn stop(&self) -> Option<Stop> {
        Some(Stop::Latest)
    }

    fn covers(&self, split: &Split<Self>) -> bool {
        self.path.is_dir() || folder::name_of_lone_file(&self.path) == split.name()
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        let source = self.clone();
        let listing = offload(move || folder::list(&source.path, &source.excluded)).await??;
        Ok(Box::new(Client {
            source: self,
            listing: Arc::new(listing),
            max_wait: context.max_wait(),
        }))
    }
}

#[derive(Clone)]
struct Client {
    source: Arc<FileSource>,
    listing: Arc<Listing>,
    max_wait: Duration,
}

#[async_trait]
impl SourceClient<FileSource> for Client {
    async fn discover(&self, discovery: &mut Discovery<FileSource>) -> Result<()> {
        for name in self.listing.keys() {
            discovery.add(Split::new(name, FileDetails, FilePosition::default()));
        }
        Ok(())
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<FileSource>>> {
        let client = self.clone();
        Ok(Box::new(CursorReader::new(move |split| Cursor {
            client: client.clone(),
            split,
            lines: None,
        })))
    }

    /// Reading a file blocks. A connector with an async client leaves this out.
    fn fetching(&self) -> Fetching {
        Fetching::default().own_thread()
    }
}

struct Cursor {
    client: Client,
    split: Split<FileSource>,
    lines: Option<Lines>,
}

#[async_trait]
impl SplitCursor<FilePosition> for Cursor {
    async fn fetch(&mut self, fetch: &mut Fetch<FilePosition>) -> Result<()> {
        let Client {
            source,
            listing,
            max_wait,
        } = &self.client;
        let start = *self.split.position();
        let lines = match (&mut self.lines, listing.get(self.split.name())) {
            (Some(lines), _) => lines,
            (unopened, Some(path)) => {
                let input = Input::open(path, *max_wait)?;
                unopened.insert(Lines::new(input, start, source.line_limit))
            }
            (None, None) => {
                fetch.set_status(FetchStatus::Ended);
                return start.ended.then_some(()).ok_or_else(|| gone(start));
            }
        };
        // Going back means reading from the top again, and a pipe can't at all.
        fetch.keep();
        while !fetch.is_full() {
            match lines.next(fetch.room(), fetch.is_empty())? {
                Next::Line(text, mut line) => {
                    let parsed = source.format.parse(text).or_else(|bad| {
                        line.is_bad = true;
                        format::bad_line(bad, line, source.keep_bad_lines)
                    });
                    match parsed? {
                        Some(record) => fetch.push(record, line),
                        None => fetch.advance(line),
                    }
                }
                Next::Later(status) => {
                    fetch.set_status(status);
                    break;
                }
                Next::End(line) => {
                    fetch.advance(line);
                    fetch.set_status(FetchStatus::Ended);
                    break;
                }
            }
        }
        Ok(())
    }
}

fn gone(line: FilePosition) -> Error {
    let message = format!(
        "the file is gone, and was read only to line {line}; put it back, or start again with no checkpoint"
    );
    Error::new(ErrorKind::DataLoss, message)
}
