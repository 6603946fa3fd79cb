//! An output that is a file, and so can go back to a checkpoint.
//!
//! At a restore, what the file has past the checkpoint is of two kinds. The [`Note`] names what a
//! run left that didn't end well, and that is [cut](Offcut) off. All else stays where it is, and the
//! job must first give the same lines again, which are then not written twice.

use std::{
    fs::{self, File, TryLockError},
    io::{self, Read, Seek, SeekFrom, Write},
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use connector_base::{Error, ErrorKind, Result, config::Setting};

use super::{
    companion::sync_folder,
    compression::Compression,
    note::Note,
    offcut::Offcut,
    state::{FileState, Mark},
    tail::{Progress, Tail, lines},
};
use crate::filesystem::{FileIdentity, io_error, register_written};

/// How much of a file's end its checksum covers.
const CHECKED_BYTES: u64 = 4096;
/// How long a writer that has just been dropped or killed may take to let go of the file.
const LOCK_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Disk {
    /// As the user gave it, for messages.
    path: PathBuf,
    canonical: PathBuf,
    /// While this is held, no source of the process reads the file. A close gives it up, since the
    /// producer's task or a clone of its handle may keep this value for longer.
    registration: Option<Arc<Path>>,
    file: Arc<File>,
    compression: Compression,
    /// The length that has been acknowledged.
    length: u64,
    /// The length after a write that hasn't been.
    pending: Option<u64>,
    /// The length at the last snapshot or restore. A job with no checkpoints has none.
    checkpointed: Option<u64>,
    /// The name of the run, in its note and its checkpoints. It is that of the restored checkpoint
    /// unless the run takes one of its own before it writes.
    run: u64,
    is_run_fixed: bool,
    /// It was made for a job that hasn't started yet.
    is_provisional: bool,
    /// Made at the first write that a restore could have to undo.
    note: Option<Note>,
    /// The note couldn't be made, and isn't tried again.
    has_note_failed: bool,
    replay: Option<Replay>,
    offcuts: Vec<Offcut>,
}

/// Lines past the checkpoint that stay in the file, while the job goes over them again.
struct Replay {
    start: u64,
    tail: Tail,
    /// A checkpoint counts on some of these lines.
    is_relied_on: bool,
}

impl Disk {
    pub(super) fn open(path: &Path) -> io::Result<Self> {
        let deadline = Instant::now() + LOCK_WAIT;
        let (file, is_provisional) = loop {
            let is_new = fs::symlink_metadata(path).is_err();
            if let Some(file) = open_locked(path)? {
                break (file, is_new);
            }
            if Instant::now() > deadline {
                let message = "another job is writing to it";
                return Err(io::Error::new(io::ErrorKind::ResourceBusy, message));
            }
            std::thread::sleep(Duration::from_millis(20));
        };
        let canonical = fs::canonicalize(path)?;
        sync_folder(&canonical);
        Ok(Self {
            path: path.to_owned(),
            registration: Some(register_written(canonical.clone())),
            canonical,
            compression: Compression::of_name(path),
            length: file.metadata()?.len(),
            file: Arc::new(file),
            pending: None,
            checkpointed: None,
            run: 0,
            is_run_fixed: false,
            is_provisional,
            note: None,
            has_note_failed: false,
            replay: None,
            offcuts: Vec::new(),
        })
    }

    pub(super) fn start_afresh(&mut self) -> Result<()> {
        Compression::check_name(&self.path)?;
        if self.length > 0 {
            let message = format!(
                "{} already exists, and no checkpoint says where to go on in it; move it away, or \
                 write to another file",
                self.path.display()
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
        Note::remove(&self.canonical)
            .and_then(|()| Offcut::disown(&self.canonical))
            .map_err(|cause| self.failed(cause))?;
        self.is_provisional = false;
        Ok(())
    }

    /// Whether this is the file at `stored`'s path, or has its text.
    pub(super) fn recognizes(&self, stored: &FileState) -> Result<bool> {
        let mark = &stored.mark;
        let found = self.mark(mark.length.min(self.length))?;
        let lacks_replayed = stored.replay.is_some() && self.length == mark.length;
        Ok(found.path == mark.path || (found.has_same_text(mark) && !lacks_replayed))
    }

    pub(super) fn resume(&mut self, stored: FileState) -> Result<()> {
        self.check_described(&stored.mark)?;
        let start = stored.mark.length;
        let old_compression = Compression::of_version_1(&self.path);
        self.compression = stored.compression.unwrap_or(old_compression);

        let noted = Note::read(&self.canonical);
        let kept = match &noted {
            Some(noted) => noted.bytes.start.clamp(start, self.length),
            None if stored.compression.is_none() => start,
            None => self.length,
        };
        self.replay = self.replay_of(start..kept, stored.replay)?;
        // A checkpoint from before the crashed run doesn't know that run's inputs, so no source
        // would report one that is gone.
        let own = noted.filter(|noted| noted.run == stored.run);
        self.run = stored.run;
        self.cut_back(kept, own.map(|noted| noted.bytes), stored.lines_owed)
            .map_err(|cause| io_error("keep a copy of the end of", &self.path, cause))?;
        self.checkpointed = Some(self.length);
        self.is_provisional = false;
        Ok(())
    }

    /// Cuts back the file at `stored`'s path, whose later lines go to other files this time.
    pub(super) fn take_back(stored: FileState) -> Result<()> {
        let mark = &stored.mark;
        let path = Path::new(&mark.path);
        let failed = |cause| io_error("open", path, cause);
        let elsewhere = || {
            let message = format!("the file at {} is another one here", mark.path);
            Error::new(ErrorKind::NotFound, message)
        };
        let metadata = fs::metadata(path).map_err(failed)?;
        // The writer may have been on another machine, and an empty file has no text to know it by.
        if !metadata.is_file() || (mark.length == 0 && FileIdentity::of(&metadata) != mark.identity)
        {
            return Err(elsewhere());
        }
        let mut disk = Self::open(path).map_err(failed)?;
        disk.check_described(mark).map_err(|_| elsewhere())?;
        if disk.length == mark.length {
            return Ok(());
        }
        disk.resume(stored)?;
        let path = disk.path.display();
        for cut in disk.offcuts.drain(..) {
            let copy = cut.path().display();
            tracing::info!("cut {path} back; {copy} has the lines, which other writers give again");
        }
        if let Some(replay) = &disk.replay {
            let start = replay.start;
            let message = format!("{path} has lines after byte {start} that no crash left");
            return Err(Error::new(ErrorKind::DataLoss, message));
        }
        Ok(())
    }

    fn check_described(&self, stored: &Mark) -> Result<()> {
        let found = self.mark(stored.length.min(self.length))?;
        // An empty file has no text to know it by.
        let is_same_file =
            found.path == stored.path && (stored.length > 0 || found.identity == stored.identity);
        if found.has_same_text(stored) && (self.length == stored.length || is_same_file) {
            return Ok(());
        }
        let other = if self.length < stored.length {
            ""
        } else {
            " of other text"
        };
        Err(self.not_described(&format!(
            "that was {}, with {} bytes, and this has {} bytes{other}",
            stored.path, stored.length, self.length
        )))
    }

    fn not_described(&self, difference: &str) -> Error {
        let message = format!(
            "{} is not the output that the checkpoint describes: {difference}; put that file back, \
             or go on in a file with a new name and use {}",
            self.path.display(),
            changed_destination(),
        );
        Error::new(ErrorKind::DataLoss, message)
    }

    fn replay_of(&self, bytes: Range<u64>, progress: Option<Progress>) -> Result<Option<Replay>> {
        let failed = |cause| io_error("read", &self.path, cause);
        let start = bytes.start;
        let mut tail = Tail::open(&self.canonical, bytes, self.compression).map_err(failed)?;
        let is_relied_on = progress.is_some();
        if let Some(progress) = progress
            && !tail.resume(progress).map_err(failed)?
        {
            return Err(self.not_described(&format!("that had other lines after byte {start}")));
        }
        if tail.is_done() {
            return Ok(None);
        }
        let path = self.path.display();
        tracing::info!(
            "{path} goes on past the checkpoint; lines that it has aren't written again"
        );
        Ok(Some(Replay {
            start,
            tail,
            is_relied_on,
        }))
    }

    /// Moves all after the first `kept` bytes to a file beside this one.
    fn cut_back(
        &mut self,
        kept: u64,
        noted: Option<Range<u64>>,
        lines_owed: u64,
    ) -> io::Result<()> {
        let output = &*self.canonical;
        let mut own = kept..self.length;
        let noted_end = noted.as_ref().map_or(kept, |noted| noted.end);
        let unnoted = noted_end.clamp(kept, self.length)..self.length;
        let is_unknown = match noted {
            Some(_) => Tail::open(output, unnoted, Compression::None)?.has_lines(),
            None => !own.is_empty(),
        };
        if is_unknown {
            let cut = Offcut::of_unknown_lines(output, own, self.compression)?;
            self.offcuts.push(cut);
            own = kept..kept;
        }
        let cut = Offcut::of_own_lines(output, own, self.compression, lines_owed)?;
        self.offcuts.extend(cut);
        self.offcuts.retain_mut(|cut| cut.outlasts(b""));
        if kept < self.length {
            tracing::debug!("cutting {} back to {kept} bytes", self.path.display());
            self.file.set_len(kept)?;
            self.file.sync_data()?;
            self.length = kept;
        }
        Note::remove(output)
    }

    pub(super) fn append(&mut self, text: &[u8]) -> Result<()> {
        debug_assert!(
            self.pending.is_none(),
            "the last write is acknowledged or rolled back"
        );
        self.check_intact()?;
        let new = self.skip_replayed(text)?;
        if !new.is_empty() {
            if let Err(cause) = self.write(new) {
                // If this fails too, it is tried again before the next write or snapshot.
                _ = self.roll_back();
                return Err(self.failed(cause));
            }
            self.offcuts.retain_mut(|cut| cut.outlasts(new));
        }
        Ok(())
    }

    /// Gives the lines of `text` that the file doesn't have yet.
    fn skip_replayed<'a>(&mut self, mut text: &'a [u8]) -> Result<&'a [u8]> {
        let Some(replay) = &mut self.replay else {
            return Ok(text);
        };
        let failed = |cause| io_error("write to", &self.path, cause);
        for line in lines(text) {
            if !replay.tail.has_lines() {
                break;
            }
            if !replay.tail.tick_off(line).map_err(failed)? {
                return Err(replay.refusal(&self.path));
            }
            text = &text[line.len()..];
        }
        // A line that was torn can go, now that it is about to be written whole.
        if self.compression == Compression::None
            && let Some(torn) = lines(text).find_map(|line| replay.tail.tick_off_fragment(line))
        {
            self.file.set_len(self.length - torn).map_err(failed)?;
            self.length -= torn;
        }
        if replay.tail.is_done() {
            self.replay = None;
        } else if !text.is_empty() {
            return Err(replay.refusal(&self.path));
        }
        Ok(text)
    }

    fn write(&mut self, text: &[u8]) -> io::Result<()> {
        let bytes = self.compression.encode(text)?;
        let end = self.length + bytes.len() as u64;
        if self.note.is_none() && !self.has_note_failed && self.checkpointed.is_some() {
            self.is_run_fixed = true;
            match Note::create(&self.canonical, self.run, self.length) {
                Ok(note) => self.note = Some(note),
                Err(cause) => {
                    self.has_note_failed = true;
                    tracing::warn!(
                        "can't write a note beside {} ({cause}); after a crash, the job will resume \
                         unaided only if it gives the same lines again",
                        self.path.display()
                    );
                }
            }
        }
        if let Some(note) = &mut self.note {
            note.extend(end)?;
        }
        self.pending = Some(end);
        (&*self.file).write_all(&bytes)
    }

    pub(super) fn acknowledge(&mut self) {
        if let Some(length) = self.pending.take() {
            self.length = length;
        }
    }

    pub(super) fn roll_back(&mut self) -> Result<()> {
        if self.pending.is_some() {
            let failed = |cause| self.failed(cause);
            if self.file.metadata().map_err(failed)?.len() > self.length {
                self.file.set_len(self.length).map_err(failed)?;
            }
            self.pending = None;
        }
        Ok(())
    }

    /// Fails if another program has removed the file or changed its length.
    fn check_intact(&self) -> Result<()> {
        let metadata = self.file.metadata().map_err(|cause| self.failed(cause))?;
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::nlink(&metadata) == 0 {
            return Err(self.disturbed("removed or replaced"));
        }
        match metadata.len() {
            found if found < self.length => Err(self.disturbed("truncated")),
            found if found > self.length => Err(self.disturbed("appended to")),
            _ => Ok(()),
        }
    }

    fn disturbed(&self, how: &str) -> Error {
        let message = format!(
            "{} was {how} by another program while the job was writing it; stop the job before \
             rotating or editing its output",
            self.path.display()
        );
        Error::new(ErrorKind::DataLoss, message)
    }

    pub(super) fn snapshot(&mut self) -> Result<FileState> {
        self.check_intact()?;
        let length = self
            .replay
            .as_ref()
            .map_or(self.length, |replay| replay.start);
        let mark = self.mark(length)?;
        // A restore will look for the file at this path.
        let found = fs::metadata(&self.canonical).map(|metadata| FileIdentity::of(&metadata));
        if !found.is_ok_and(|identity| identity == mark.identity) {
            return Err(self.disturbed("moved"));
        }
        if !self.is_run_fixed {
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            self.run = now.as_nanos() as u64;
            self.is_run_fixed = true;
        }
        let mut progress = None;
        if let Some(replay) = &mut self.replay {
            progress = replay.tail.progress();
            replay.is_relied_on = progress.is_some();
        }
        self.checkpointed = Some(self.length);
        Ok(FileState {
            mark,
            compression: Some(self.compression),
            run: self.run,
            replay: progress,
            lines_owed: self.offcuts.iter().map(Offcut::lines_owed).sum(),
        })
    }

    fn mark(&self, length: u64) -> Result<Mark> {
        let read = || {
            let mut end = vec![0; length.min(CHECKED_BYTES) as usize];
            let mut file = &*self.file;
            file.seek(SeekFrom::Start(length.saturating_sub(CHECKED_BYTES)))?;
            file.read_exact(&mut end)?;
            Ok(Mark {
                path: self.canonical.to_string_lossy().into_owned(),
                identity: FileIdentity::of(&file.metadata()?),
                length,
                tail_crc32c: crc32c::crc32c(&end),
            })
        };
        read().map_err(|cause| self.failed(cause))
    }

    pub(super) fn syncer(&self) -> Result<impl FnOnce() -> Result<()> + use<>> {
        self.check_intact()?;
        let path = self.path.clone();
        let file = self.file.clone();
        Ok(move || {
            file.sync_data()
                .map_err(|cause| io_error("write to", &path, cause))
        })
    }

    pub(super) fn close(&mut self) {
        self.registration = None;
        if self.checkpointed == Some(self.length) && self.note.take().is_some() {
            // A note that stays does no harm: it names nothing past the checkpoint.
            _ = Note::remove(&self.canonical);
        }
        // A provisional file is removed at the drop, which is safe only under the lock.
        if !self.is_provisional {
            // If this fails, the lock ends at the drop.
            _ = self.file.unlock();
        }
        if let Some(replay) = &self.replay {
            tracing::warn!(
                "{} has lines after byte {} that this run didn't write; they are kept, and a run \
                 with other lines to add will be refused",
                self.path.display(),
                replay.start
            );
        }
    }

    fn failed(&self, cause: io::Error) -> Error {
        io_error("write to", &self.path, cause)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        for cut in &self.offcuts {
            tracing::warn!(
                "lines that the restore cut off {} haven't all been written again; they are kept in {}",
                self.path.display(),
                cut.path().display()
            );
        }
        // A job that fails to start leaves no file behind.
        if self.is_provisional && self.file.metadata().is_ok_and(|now| now.len() == 0) {
            _ = fs::remove_file(&self.canonical);
        }
    }
}

impl Replay {
    fn refusal(&self, path: &Path) -> Error {
        let start = self.start;
        let mut message = format!(
            "{} has lines after byte {start} that the job isn't writing again: another program \
             added them, or the checkpoint is older than the file and the input has changed. The \
             file is untouched. Go on in a file with a new name and use {}",
            path.display(),
            changed_destination(),
        );
        if !self.is_relied_on {
            message += &format!(", or keep a copy of this one and truncate it to {start} bytes");
        }
        Error::new(ErrorKind::DataLoss, message)
    }
}

/// Opens or makes the file, and takes its lock. It gives `None` if another writer is in the way.
fn open_locked(path: &Path) -> io::Result<Option<File>> {
    // Appending overwrites nothing and leaves no hole, whatever others do to the file.
    let mut options = File::options();
    let file = options.read(true).append(true).create(true).open(path)?;
    // Any other failure means a file system with no locks.
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Ok(None);
    }
    // A writer that made the file and never started removes it just before it lets go of the lock.
    #[cfg(unix)]
    if std::os::unix::fs::MetadataExt::nlink(&file.metadata()?) == 0 {
        return Ok(None);
    }
    Ok(Some(file))
}

fn changed_destination() -> Setting {
    Setting::new("allow_changed_destination")
}
