//! Staging in a folder: a hidden file at its top, which a rename publishes.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, OnceLock, PoisonError},
};

use bytes::Bytes;
use connector_base::{Result, async_trait, blocking::offload};

use super::Store;
use crate::{
    filesystem::{io_error, parent, register_written},
    rolling::{
        names::{self, Run},
        state::StagedFile,
    },
};

pub(in crate::rolling) struct Folder {
    root: PathBuf,
    location: String,
    /// While this is held, no source of the process reads the folder.
    registration: Mutex<Option<Arc<Path>>>,
    /// The locked file of the writer's lease. The lock ends with the process, however that ends.
    lease: OnceLock<File>,
}

impl Folder {
    /// Makes the folder if there is none.
    pub(in crate::rolling) async fn open(path: PathBuf) -> Result<Self> {
        let root = offload(move || {
            let made = std::path::absolute(&path).and_then(|absolute| make_folder(&absolute));
            let root = made.and_then(|()| path.canonicalize());
            root.map_err(|cause| io_error("make the folder", &path, cause))
        });
        let root = root.await??;
        Ok(Self {
            location: root.display().to_string(),
            registration: Mutex::new(Some(register_written(root.clone()))),
            lease: OnceLock::new(),
            root,
        })
    }

    /// Runs `work` on the file at `path`, on a thread that may block.
    async fn with_file<T: Send + 'static>(
        &self,
        verb: &'static str,
        path: &str,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = self.root.join(path);
        offload(move || work(&path).map_err(|cause| io_error(verb, &path, cause))).await?
    }
}

#[async_trait]
impl Store for Folder {
    fn location(&self) -> &str {
        &self.location
    }

    fn part_size(&self) -> Option<usize> {
        None
    }

    async fn append(&self, file: &mut StagedFile, bytes: Bytes) -> Result<()> {
        let start = file.length;
        let end = start + bytes.len() as u64;
        // The file is open only during a call, so any number can be written side by side.
        let append = move |path: &Path| {
            let is_new = start == 0;
            let mut options = File::options();
            options.write(true).create(is_new).truncate(is_new);
            let mut staged = options.open(path)?;
            check_length(staged.metadata()?.len(), start)?;
            staged.seek(SeekFrom::Start(start))?;
            staged.write_all(&bytes)
        };
        let staged = names::unfinished(&file.path);
        self.with_file("write", &staged, append).await?;
        file.length = end;
        Ok(())
    }

    async fn sync(&self, files: Vec<StagedFile>) -> Result<()> {
        for file in &files {
            let length = file.length;
            if length == 0 {
                continue;
            }
            let published = self.root.join(&file.path);
            let sync = move |path: &Path| match File::options().write(true).open(path) {
                Ok(staged) => {
                    check_length(staged.metadata()?.len(), length)?;
                    staged.sync_all()
                }
                // An earlier checkpoint has published it meanwhile.
                Err(_) if published.exists() => Ok(()),
                Err(cause) => Err(cause),
            };
            let staged = names::unfinished(&file.path);
            self.with_file("sync", &staged, sync).await?;
        }
        if files.is_empty() {
            return Ok(());
        }
        self.with_file("sync", "", sync_folder).await
    }

    async fn publish(&self, file: &StagedFile) -> Result<()> {
        let length = file.length;
        let target = self.root.join(&file.path);
        let publish = move |path: &Path| {
            check_length(fs::metadata(path)?.len(), length)?;
            move_into_place(path, &target)
        };
        let staged = names::unfinished(&file.path);
        self.with_file("publish", &staged, publish).await
    }

    async fn publish_open(&self, file: &StagedFile, tail: Bytes, run: &Run) -> Result<()> {
        let length = file.length;
        let target = self.root.join(&file.path);
        let scratch = self.root.join(run.scratch());
        let publish = move |path: &Path| {
            let mut staged = File::open(path)?.take(length);
            let mut copy = File::create(&scratch)?;
            check_length(io::copy(&mut staged, &mut copy)?, length)?;
            copy.write_all(&tail)?;
            copy.sync_all()?;
            move_into_place(&scratch, &target)
        };
        let staged = names::unfinished(&file.path);
        self.with_file("publish", &staged, publish).await
    }

    async fn put(&self, path: &str, contents: Bytes, run: &Run) -> Result<()> {
        let scratch = self.root.join(run.scratch());
        let put = move |path: &Path| {
            let mut file = File::create(&scratch)?;
            file.write_all(&contents)?;
            file.sync_all()?;
            move_into_place(&scratch, path)
        };
        self.with_file("write", path, put).await
    }

    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        let read = |path: &Path| unless_missing(fs::read(path).map(Bytes::from));
        self.with_file("read", path, read).await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        let size = |path: &Path| unless_missing(fs::metadata(path).map(|file| file.len()));
        self.with_file("read", path, size).await
    }

    async fn has_files(&self, folder: &str) -> Result<bool> {
        let look = |path: &Path| {
            let entries = unless_missing(fs::read_dir(path))?;
            Ok(entries.is_some_and(|mut entries| entries.next().is_some()))
        };
        self.with_file("read", folder, look).await
    }

    async fn delete(&self, path: &str) -> Result<()> {
        let delete = |path: &Path| unless_missing(fs::remove_file(path)).map(drop);
        self.with_file("remove", path, delete).await
    }

    async fn clean(&self, run: &Run) -> Result<()> {
        let run = run.clone();
        let clean = move |root: &Path| {
            for entry in fs::read_dir(root)? {
                let entry = entry?;
                let name = entry.file_name();
                let name = name.to_string_lossy();
                if name.starts_with('.') && run.follows(&name) {
                    unless_missing(fs::remove_file(entry.path()))?;
                }
            }
            Ok(())
        };
        self.with_file("clean", "", clean).await
    }

    async fn hold_lease(&self, run: &Run) -> Result<()> {
        if self.lease.get().is_some() {
            return Ok(());
        }
        let scratch = self.root.join(run.scratch());
        // The file gets its name only once it is locked, or another writer could find it lapsed.
        let take = move |path: &Path| {
            let file = File::create(&scratch)?;
            match file.try_lock() {
                Ok(()) => move_into_place(&scratch, path)?,
                Err(cause) => {
                    tracing::warn!(
                        "files in {} can't be locked, so this job's unfinished ones would stay \
                         after a crash: {cause}",
                        parent(path).display()
                    );
                    fs::remove_file(&scratch)?;
                }
            }
            Ok(file)
        };
        let file = self.with_file("write", &run.lease(), take).await?;
        self.lease.get_or_init(|| file);
        Ok(())
    }

    async fn lapsed_leases(&self, own: &Run) -> Result<Vec<Run>> {
        let own = own.clone();
        let find = move |root: &Path| {
            let mut lapsed = Vec::new();
            for entry in fs::read_dir(root)? {
                let entry = entry?;
                if let Some(run) = Run::of_lease(&entry.file_name().to_string_lossy())
                    && run != own
                    && has_lapsed(&entry.path())
                {
                    lapsed.push(run);
                }
            }
            Ok(lapsed)
        };
        self.with_file("read", "", find).await
    }

    fn close(&self) {
        *self
            .registration
            .lock()
            .unwrap_or_else(PoisonError::into_inner) = None;
    }
}

/// Where that can't be told, the lease counts as held. One that isn't empty is of another kind, as
/// in a bucket that is mounted as a folder.
fn has_lapsed(lease: &Path) -> bool {
    let is_empty = fs::metadata(lease).is_ok_and(|metadata| metadata.len() == 0);
    is_empty && File::open(lease).is_ok_and(|file| file.try_lock_shared().is_ok())
}

/// A file that another program has cut short counts as gone.
fn check_length(found: u64, written: u64) -> io::Result<()> {
    if found >= written {
        return Ok(());
    }
    let message = format!("it has {found} bytes of the {written} that were written");
    Err(io::Error::new(io::ErrorKind::NotFound, message))
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

fn move_into_place(from: &Path, to: &Path) -> io::Result<()> {
    make_folder(parent(to))?;
    fs::rename(from, to)?;
    sync_folder(parent(to))
}

/// A new folder is durable only once its parent has been synced. `path` is absolute.
fn make_folder(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|each| !each.exists()).count();
    fs::create_dir_all(path)?;
    path.ancestors()
        .skip(1)
        .take(missing)
        .try_for_each(sync_folder)
}

fn sync_folder(path: &Path) -> io::Result<()> {
    if cfg!(unix) {
        File::open(path)?.sync_all()?;
    }
    Ok(())
}
