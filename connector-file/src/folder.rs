//! Which files a path stands for.

use std::{
    collections::BTreeMap,
    fmt::Write,
    fs::{self, Metadata},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::SystemTime,
};

use connector_base::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};
use walkdir::{DirEntry, WalkDir};

use crate::io_error;

/// What file managers and batch jobs leave beside the data, hidden by other means than a dot.
const CLUTTER: [&str; 5] = [
    "Thumbs.db",
    "desktop.ini",
    "__MACOSX",
    "_SUCCESS",
    "_temporary",
];

/// The files that this process is writing. A job that read its own output would never end.
static OUTPUTS: Mutex<Vec<Weak<Path>>> = Mutex::new(Vec::new());

/// Each split's name, and its file.
pub(crate) type Listing = BTreeMap<String, PathBuf>;

/// Keeps the file at the canonical `path` out of every listing while the result lives.
pub(crate) fn register_output(path: PathBuf) -> Arc<Path> {
    let path = Arc::from(path);
    let mut outputs = OUTPUTS.lock().unwrap_or_else(PoisonError::into_inner);
    outputs.retain(|output| output.strong_count() > 0);
    outputs.push(Arc::downgrade(&path));
    path
}

pub(crate) fn list(root: &Path, excluded: &[PathBuf]) -> Result<Listing> {
    let lone = || Listing::from([(name_of_lone_file(root), root.to_owned())]);
    if root == Path::new(crate::STANDARD) {
        return Ok(lone());
    }
    let metadata = fs::metadata(root).map_err(|cause| io_error("read", root, cause))?;
    let mut excluded: Vec<_> = excluded.iter().flat_map(fs::canonicalize).collect();
    let outputs = OUTPUTS
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .clone();
    excluded.extend(
        outputs
            .iter()
            .flat_map(Weak::upgrade)
            .map(|path| path.to_path_buf()),
    );
    let is_excluded =
        |path: &Path| fs::canonicalize(path).is_ok_and(|path| excluded.contains(&path));

    if metadata.is_file() && is_excluded(root) {
        let message = format!(
            "{} is both read and written; write to another file",
            root.display()
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    if !metadata.is_dir() {
        return Ok(lone());
    }
    let wanted = |entry: &DirEntry| {
        entry.depth() == 0 || !(is_hidden(entry.path()) || is_excluded(entry.path()))
    };
    let mut listing = Listing::new();
    for entry in WalkDir::new(root)
        .follow_links(true)
        .into_iter()
        .filter_entry(wanted)
    {
        match entry {
            Ok(entry) if entry.file_type().is_file() => {
                let relative = entry.path().strip_prefix(root).unwrap_or(entry.path());
                listing.insert(name(relative), entry.into_path());
            }
            Ok(entry) if entry.file_type().is_dir() => {}
            Ok(entry) => tracing::warn!("skipping {}, which is not a file", entry.path().display()),
            // An editor's lock is a hidden link to nowhere, and a link to a parent adds no file.
            Err(error) if error.loop_ancestor().is_some() => {}
            Err(error) if error.depth() > 0 && error.path().is_some_and(is_hidden) => {}
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                let cause = error
                    .into_io_error()
                    .unwrap_or(std::io::ErrorKind::Other.into());
                return Err(io_error("read", &path, cause));
            }
        }
    }
    if listing.is_empty() {
        tracing::warn!("{} has no files to read", root.display());
    }
    Ok(listing)
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    name.as_encoded_bytes().starts_with(b".") || CLUTTER.iter().any(|each| name == *each)
}

pub(crate) fn name_of_lone_file(path: &Path) -> String {
    name(path.file_name().map_or(path, Path::new))
}

/// A relative path as text that is the same on every system, and that no other path has.
fn name(relative: &Path) -> String {
    let mut name = String::new();
    for part in relative {
        if !name.is_empty() {
            name.push('/');
        }
        for chunk in part.as_encoded_bytes().utf8_chunks() {
            name += &chunk.valid().replace('\\', "\\\\");
            for byte in chunk.invalid() {
                _ = write!(name, "\\x{byte:02x}");
            }
        }
    }
    name
}

/// Tells a file from another that has taken its path, as far as the file system allows.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    inode: u64,
    created_nanos: Option<u64>,
}

impl Identity {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(metadata);
        #[cfg(not(unix))]
        let inode = 0;
        let since_epoch = |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).ok();
        let created = metadata.created().ok().and_then(since_epoch);
        let created_nanos = created.map(|created| created.as_nanos() as u64);
        Self {
            inode,
            created_nanos,
        }
    }
}
