//! The file or stream that a sink writes, and what a checkpoint says about it.

use std::{
    borrow::Cow,
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use connector_base::{Error, ErrorKind, Result};
use flate2::{Compression, write::GzEncoder};
use serde::{Deserialize, Serialize};

use crate::{
    folder::{self, Identity},
    io_error,
};

const STATE_VERSION: u32 = 1;
/// How much of a file's end its checksum covers.
const TAIL: u64 = 4096;
/// How long a writer that has just been dropped or killed may take to let go of the file.
const LOCK_WAIT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct State {
    version: u32,
    /// Absent for a stream.
    file: Option<Mark>,
}

/// Enough about a file to know it again before anything is cut off it.
#[derive(Serialize, Deserialize)]
struct Mark {
    path: String,
    identity: Identity,
    length: u64,
    tail_crc32c: u32,
}

pub(crate) struct Output {
    path: PathBuf,
    target: Target,
}

enum Target {
    File(Disk),
    Stream(Box<dyn Write + Send>),
}

struct Disk {
    file: Arc<File>,
    canonical: Arc<Path>,
    /// The length that has been acknowledged.
    length: u64,
    /// The length after a write that hasn't been.
    pending: Option<u64>,
    /// It was made for a job that hasn't started yet.
    is_provisional: bool,
}

impl Output {
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        if path == Path::new(crate::STANDARD) {
            let target = Target::Stream(Box::new(io::stdout()));
            let path = "standard output".into();
            return Ok(Self { path, target });
        }
        let failed = |cause| io_error("write to", &path, cause);
        let target = match fs::metadata(&path) {
            Ok(metadata) if !metadata.is_file() => Target::Stream(Box::new(
                File::options().write(true).open(&path).map_err(failed)?,
            )),
            _ => Target::File(Disk::open(&path).map_err(failed)?),
        };
        Ok(Self { path, target })
    }

    /// Writes whole lines. A file that can't take them all gets none.
    pub(crate) fn append(&mut self, text: &[u8]) -> Result<()> {
        let is_gzip = self.path.extension().is_some_and(|end| end == "gz");
        let written = encode(text, is_gzip).and_then(|bytes| match &mut self.target {
            Target::Stream(stream) => stream.write_all(&bytes).and_then(|()| stream.flush()),
            Target::File(disk) => {
                disk.pending = Some(disk.length + bytes.len() as u64);
                let written = disk
                    .seek(disk.length)
                    .and_then(|mut file| file.write_all(&bytes));
                // If this fails too, it is tried again before the next write or snapshot.
                written.inspect_err(|_| _ = disk.roll_back())
            }
        });
        written.map_err(|cause| self.failed(cause))
    }

    pub(crate) fn acknowledge(&mut self) {
        if let Target::File(disk) = &mut self.target {
            disk.length = disk.pending.take().unwrap_or(disk.length);
        }
    }

    /// Removes a write that wasn't acknowledged.
    pub(crate) fn roll_back(&mut self) -> Result<()> {
        match &mut self.target {
            Target::File(disk) => disk.roll_back().map_err(|cause| self.failed(cause)),
            Target::Stream(_) => Ok(()),
        }
    }

    pub(crate) fn snapshot(&mut self) -> Result<Vec<u8>> {
        let file = match &self.target {
            Target::File(disk) => Some(disk.mark(disk.length).map_err(|cause| self.failed(cause))?),
            Target::Stream(_) => None,
        };
        let version = STATE_VERSION;
        Ok(serde_json::to_vec(&State { version, file })?)
    }

    pub(crate) fn restore(&mut self, state: Option<&[u8]>) -> Result<()> {
        self.cut_back(state)?;
        if let Target::File(disk) = &mut self.target {
            disk.is_provisional = false;
        }
        Ok(())
    }

    fn cut_back(&mut self, state: Option<&[u8]>) -> Result<()> {
        let stored = state.map(read_state).transpose()?.flatten();
        let Target::File(disk) = &mut self.target else {
            return Ok(());
        };
        let (path, length) = (self.path.display(), disk.length);
        let Some(stored) = stored else {
            let message = format!(
                "{path} already exists, and no checkpoint says where to go on in it; remove it, or write to another file"
            );
            return (length == 0)
                .then_some(())
                .ok_or_else(|| Error::new(ErrorKind::Config, message));
        };
        let failed = |cause| io_error("write to", &self.path, cause);
        let found = disk.mark(stored.length.min(length)).map_err(failed)?;
        // An empty file has no text to know it by.
        let same_file =
            found.path == stored.path && (stored.length > 0 || found.identity == stored.identity);
        let same_text = (found.length, found.tail_crc32c) == (stored.length, stored.tail_crc32c);
        if !same_text || (length > stored.length && !same_file) {
            let message = format!(
                "{path} is not the output that the checkpoint describes: that was {}, with {} bytes, and this has {length} bytes{}; put that file back, or start again with no checkpoint and a new file",
                stored.path,
                stored.length,
                if length < stored.length {
                    ""
                } else {
                    " of other text"
                },
            );
            return Err(Error::new(ErrorKind::DataLoss, message));
        }
        disk.file.set_len(stored.length).map_err(failed)?;
        disk.length = stored.length;
        Ok(())
    }

    /// A call that makes all that has been written durable.
    pub(crate) fn syncer(&self) -> impl FnOnce() -> Result<()> + use<> {
        let path = self.path.clone();
        let file = match &self.target {
            Target::File(disk) => Some(disk.file.clone()),
            Target::Stream(_) => None,
        };
        move || {
            let synced = file.map_or(Ok(()), |file| file.sync_data());
            synced.map_err(|cause| io_error("write to", &path, cause))
        }
    }

    fn failed(&self, cause: io::Error) -> Error {
        io_error("write to", &self.path, cause)
    }
}

impl Disk {
    fn open(path: &Path) -> io::Result<Self> {
        let is_provisional = fs::symlink_metadata(path).is_err();
        let mut options = File::options();
        let file = options.read(true).write(true).create(true).open(path)?;
        let deadline = Instant::now() + LOCK_WAIT;
        // Any other failure means a file system with no locks.
        while let Err(TryLockError::WouldBlock) = file.try_lock() {
            if Instant::now() > deadline {
                return Err(io::Error::other("another job is writing to it"));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        let canonical = folder::register_output(fs::canonicalize(path)?);
        // The file's name must outlive a power cut too. Not every system can open a folder.
        if let Some(Ok(folder)) = canonical.parent().map(File::open) {
            _ = folder.sync_all();
        }
        Ok(Self {
            length: file.metadata()?.len(),
            file: Arc::new(file),
            canonical,
            pending: None,
            is_provisional,
        })
    }

    fn seek(&self, offset: u64) -> io::Result<&File> {
        let mut file = &*self.file;
        file.seek(SeekFrom::Start(offset))?;
        Ok(file)
    }

    fn roll_back(&mut self) -> io::Result<()> {
        if self.pending.is_some() {
            self.file.set_len(self.length)?;
            self.pending = None;
        }
        Ok(())
    }

    fn mark(&self, length: u64) -> io::Result<Mark> {
        let mut tail = vec![0; length.min(TAIL) as usize];
        self.seek(length.saturating_sub(TAIL))?
            .read_exact(&mut tail)?;
        Ok(Mark {
            path: self.canonical.to_string_lossy().into_owned(),
            identity: Identity::of(&self.file.metadata()?),
            length,
            tail_crc32c: crc32c::crc32c(&tail),
        })
    }
}

/// A job that fails to start leaves no file behind.
impl Drop for Disk {
    fn drop(&mut self) {
        if self.is_provisional && self.file.metadata().is_ok_and(|now| now.len() == 0) {
            _ = fs::remove_file(&self.canonical);
        }
    }
}

/// Each write is a gzip member of its own, so the file is whole at any length that is stored.
fn encode(text: &[u8], is_gzip: bool) -> io::Result<Cow<'_, [u8]>> {
    if !is_gzip {
        return Ok(text.into());
    }
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(text)?;
    encoder.finish().map(Cow::Owned)
}

fn read_state(bytes: &[u8]) -> Result<Option<Mark>> {
    let corrupt = |message: &str| Error::new(ErrorKind::CorruptState, message);
    match serde_json::from_slice::<State>(bytes) {
        Ok(state) if state.version <= STATE_VERSION => Ok(state.file),
        Ok(_) => Err(corrupt(
            "a newer release wrote the file sink's state; upgrade",
        )),
        Err(cause) => Err(corrupt(
            "the checkpoint's sink state is not a file sink's; use another checkpoint location",
        )
        .with_source(cause)),
    }
}
