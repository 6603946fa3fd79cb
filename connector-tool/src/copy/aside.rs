//! `--bad-records`: a file for the records that can't be read or written.

use std::{
    fmt::Display,
    fs::{self, File},
    io::{self, BufRead, BufReader, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use connector_base::{Error, ErrorKind, Header, Record, Result, sink::ProducerBuilder};
use connector_file::Format;
use serde_json::Value;

pub const ERROR_HEADER: &str = "connector.error";
/// How many bad records are reported one by one.
const WARNINGS: u64 = 5;

/// It is only ever appended to, so after a crash it may have a record twice.
#[derive(Clone)]
pub struct Aside(Arc<Mutex<Inner>>);

struct Inner {
    path: PathBuf,
    file: File,
    /// The file is known to end with a whole line.
    is_whole: bool,
    count: u64,
    synced: u64,
}

impl Aside {
    /// A standby or a group's member leaves the file's end alone until its own first record, since
    /// another copy may be writing there, and may yet crash within a line.
    pub fn open(path: &Path, has_other_copies: bool) -> Result<Self> {
        let file = if has_other_copies {
            File::options().append(true).create(true).open(path)
        } else {
            open_whole(path)
        };
        Ok(Self(Arc::new(Mutex::new(Inner {
            file: file.map_err(|cause| failed(path, cause))?,
            is_whole: !has_other_copies,
            path: path.to_owned(),
            count: 0,
            synced: 0,
        }))))
    }

    /// Appends `record` in the records format, with the cause in a header.
    pub fn put(&self, record: &Record, cause: impl Display) -> Result<()> {
        let cause = format!("{cause:#}");
        let others = record
            .headers()
            .iter()
            .filter(|header| header.key() != ERROR_HEADER);
        let header = Header::new(ERROR_HEADER, cause.clone());
        let mut line = Vec::new();
        Format::Records.write(
            &record.clone().with_headers(others.cloned().chain([header])),
            &mut line,
        )?;
        // The file may be a terminal, or be shown on one.
        let line = crate::terminal::escape_json(&String::from_utf8_lossy(&line)).into_bytes();

        let mut inner = self.lock();
        if !inner.is_whole {
            inner.file = open_whole(&inner.path).map_err(|cause| failed(&inner.path, cause))?;
            inner.is_whole = true;
        }
        append_whole(&inner.file, &line).map_err(|cause| failed(&inner.path, cause))?;
        inner.count += 1;
        if inner.count <= WARNINGS {
            tracing::warn!("set aside: {}: {cause}", super::steps::place_of(record));
        } else if inner.count == WARNINGS + 1 {
            tracing::warn!("more records are set aside; see {}", inner.path.display());
        }
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.lock().count
    }

    /// Has `producer` set its bad records aside here, and sync them before each checkpoint.
    pub fn attach(self, producer: ProducerBuilder) -> ProducerBuilder {
        let aside = self.clone();
        producer
            .on_error(move |record, error| aside.put(&record, error))
            .on_sync(move || self.sync())
    }

    fn sync(&self) -> Result<()> {
        let mut inner = self.lock();
        if inner.synced < inner.count {
            sync(&inner.file).map_err(|cause| failed(&inner.path, cause))?;
            inner.synced = inner.count;
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Opens the file so that the next record starts a line.
fn open_whole(path: &Path) -> io::Result<File> {
    let mut file = File::options().append(true).create(true).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(file);
    }
    // The file's name must outlive a power cut too. Not every system can open a folder.
    if let Some(Ok(folder)) = fs::canonicalize(path)?.parent().map(File::open) {
        _ = folder.sync_all();
    }
    let last = unfinished_line(path, metadata.len())?;
    let parsed = serde_json::from_slice::<Value>(&last);
    if last.starts_with(b"{") && parsed.is_err_and(|error| error.is_eof()) {
        // No checkpoint has passed a record that was written in part, so it comes again.
        file.set_len(metadata.len() - last.len() as u64)?;
    } else if !last.is_empty() {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

/// What follows the last newline in the file's first `length` bytes.
fn unfinished_line(path: &Path, length: u64) -> io::Result<Vec<u8>> {
    let mut file = File::open(path)?;
    let mut last = Vec::new();
    file.seek(SeekFrom::Start(length.saturating_sub(1)))?;
    (&file).take(1).read_to_end(&mut last)?;
    if last != b"\n" {
        file.rewind()?;
        for line in BufReader::new(file.take(length)).split(b'\n') {
            last = line?;
        }
        return Ok(last);
    }
    Ok(Vec::new())
}

/// A file that can't take the whole line gets none of it.
fn append_whole(mut file: &File, line: &[u8]) -> io::Result<()> {
    let length = file.metadata()?.len();
    // If the cut fails too, the next run makes it.
    file.write_all(line)
        .inspect_err(|_| _ = file.set_len(length))
}

fn sync(file: &File) -> io::Result<()> {
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Ok(());
    }
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::nlink(&metadata) == 0 {
        return Err(io::Error::other("it was removed while the copy ran"));
    }
    file.sync_data()
}

fn failed(path: &Path, cause: io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("can't write to {}", path.display())).with_source(cause)
}
