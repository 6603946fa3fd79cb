//! Which files a path stands for.

use std::{
    collections::{BTreeMap, HashMap, HashSet, hash_map},
    fmt::Write,
    fs::{self, Metadata},
    io,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use connector_base::{Error, ErrorKind, Result};
use walkdir::WalkDir;

use super::FileSource;
use crate::{
    filesystem::{FileIdentity, FileKey, STANDARD, io_error, parent, written_paths},
    rolling::is_ledger,
};

/// What file managers and batch jobs leave beside the data, hidden by other means than a dot.
const CLUTTER: [&str; 5] = [
    "Thumbs.db",
    "desktop.ini",
    "__MACOSX",
    "_SUCCESS",
    "_temporary",
];

/// The length of the file by which a run claims a checkpoint location.
pub(super) const CLAIM_SIZE: u64 = 17;

/// The files that a source found when it connected.
#[derive(Default)]
pub(super) struct FoundFiles {
    /// Each file once, by the name of its split.
    pub(super) files: BTreeMap<String, Entry>,
    /// The further names that links give a file, each with the name of its split.
    aliases: HashMap<String, String>,
    /// The files that another source of the group reads, by their names here.
    pub(super) left_to_others: BTreeMap<String, Entry>,
}

impl FoundFiles {
    /// The file that `name` leads to, with the name of its split.
    pub(super) fn find(&self, name: &str) -> Option<(&str, &Entry)> {
        let name = self.aliases.get(name).map_or(name, String::as_str);
        let (name, entry) = self.files.get_key_value(name)?;
        Some((name, entry))
    }
}

pub(super) struct Entry {
    pub(super) path: PathBuf,
    /// `None` for a pipe or a device.
    pub(super) identity: Option<FileIdentity>,
    /// It lies beside the source's one file, and is read only if it is what rotation made of that.
    pub(super) is_neighbour: bool,
    is_checked: AtomicBool,
}

impl Entry {
    fn new(path: PathBuf, identity: Option<FileIdentity>) -> Self {
        Self {
            path,
            identity,
            is_neighbour: false,
            is_checked: AtomicBool::new(false),
        }
    }

    /// Whether this is the very file that had `identity`. An inode alone doesn't say so, since it
    /// is used again.
    pub(super) fn is_surely(&self, identity: &FileIdentity) -> bool {
        identity.created_nanos.is_some() && self.identity.as_ref() == Some(identity)
    }

    /// Whether this run has seen that the file starts with the text before its split's position.
    pub(super) fn is_checked(&self) -> bool {
        self.is_checked.load(Ordering::Relaxed)
    }

    pub(super) fn mark_checked(&self) {
        self.is_checked.store(true, Ordering::Relaxed);
    }
}

/// One name of a file.
struct Found {
    name: String,
    key: FileKey,
    is_link: bool,
    entry: Entry,
}

impl Found {
    fn new(name: String, path: PathBuf, metadata: &Metadata) -> Self {
        Self {
            name,
            key: FileKey::of(&path, metadata),
            is_link: false,
            entry: Entry::new(path, Some(FileIdentity::of(metadata))),
        }
    }
}

pub(super) fn list(source: &FileSource) -> Result<FoundFiles> {
    let root = &*source.path;
    let mut listing = FoundFiles::default();
    let Some(metadata) = metadata_unless_pipe(root)? else {
        let pipe = Entry::new(root.to_owned(), None);
        listing.files.insert(name_of_lone_file(root), pipe);
        return Ok(listing);
    };
    let excluded = excluded_keys(&source.excluded);
    if excluded.contains(&FileKey::of(root, &metadata)) || holds_checkpoints(root) {
        let advice = if metadata.is_dir() {
            "keep checkpoints in a folder of their own"
        } else {
            "write to another file"
        };
        let message = format!("{} is both read and written; {advice}", root.display());
        return Err(Error::new(ErrorKind::Config, message));
    }
    let mut found = if metadata.is_dir() {
        walk(root, &excluded, |warning| tracing::warn!("{warning}"))?
    } else {
        with_neighbours(root, &metadata, &excluded)
    };
    if found.is_empty() {
        tracing::warn!("{} has no files to read", root.display());
    }
    // Of a file's names, the first in this order is that of its split.
    let rank = |file: &Found| (file.entry.is_neighbour, file.is_link);
    found.sort_unstable_by(|a, b| (rank(a), &a.name).cmp(&(rank(b), &b.name)));
    let mut names = HashMap::<FileKey, String>::new();
    for file in found {
        let group = source.group.as_ref();
        if group.is_some_and(|group| group.is_for_another(&file.key, root)) {
            listing.left_to_others.insert(file.name, file.entry);
            continue;
        }
        match names.entry(file.key) {
            hash_map::Entry::Occupied(first) => {
                listing.aliases.insert(file.name, first.get().clone());
            }
            hash_map::Entry::Vacant(first) => {
                first.insert(file.name.clone());
                listing.files.insert(file.name, file.entry);
            }
        }
    }
    tracing::debug!(
        files = listing.files.len(),
        left_to_other_sources = listing.left_to_others.len(),
        "listed {}",
        root.display()
    );
    Ok(listing)
}

/// The files that `root` stands for. A failure gives none, and is reported by that path's source.
pub(super) fn keys(root: &Path) -> Vec<FileKey> {
    let Ok(Some(metadata)) = metadata_unless_pipe(root) else {
        return Vec::new();
    };
    if metadata.is_file() {
        return vec![FileKey::of(root, &metadata)];
    }
    let found = walk(root, &HashSet::new(), drop).unwrap_or_default();
    found.into_iter().map(|file| file.key).collect()
}

fn metadata_unless_pipe(path: &Path) -> Result<Option<Metadata>> {
    if path == Path::new(STANDARD) {
        return Ok(None);
    }
    let metadata = fs::metadata(path).map_err(|cause| io_error("read", path, cause))?;
    Ok((metadata.is_file() || metadata.is_dir()).then_some(metadata))
}

fn excluded_keys(excluded: &[PathBuf]) -> HashSet<FileKey> {
    let written = written_paths();
    let written = written.iter().map(Arc::as_ref);
    let mut keys = HashSet::new();
    for path in written.chain(excluded.iter().map(PathBuf::as_path)) {
        if let Ok(metadata) = fs::metadata(path) {
            keys.insert(FileKey::of(path, &metadata));
        }
    }
    keys
}

fn walk(root: &Path, excluded: &HashSet<FileKey>, warn: impl Fn(String)) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    let mut entries = WalkDir::new(root)
        .min_depth(1)
        .follow_links(true)
        .into_iter();
    while let Some(entry) = entries.next() {
        let (metadata, entry) = match entry.and_then(|entry| Ok((entry.metadata()?, entry))) {
            Ok(both) => both,
            Err(error) => {
                pass_over(error, root, &warn)?;
                continue;
            }
        };
        let path = entry.path();
        let is_left_out = is_hidden(path) || excluded.contains(&FileKey::of(path, &metadata));
        if metadata.is_dir() {
            if is_left_out || holds_checkpoints(path) {
                entries.skip_current_dir();
            }
        } else if metadata.is_file() && !is_left_out {
            let name = name(path.strip_prefix(root).unwrap_or(path));
            found.push(Found {
                is_link: entry.path_is_symlink(),
                ..Found::new(name, entry.into_path(), &metadata)
            });
        } else if !is_left_out {
            warn(format!("skipping {}, which is not a file", path.display()));
        }
    }
    Ok(found)
}

/// Fails, unless `error` hides no file from the walk.
fn pass_over(error: walkdir::Error, root: &Path, warn: impl Fn(String)) -> Result<()> {
    let path = error.path().unwrap_or(root).to_owned();
    let is_inside = error.depth() > 0;
    // What is left is a link to a parent, which adds no file.
    let Some(cause) = error.into_io_error() else {
        return Ok(());
    };
    // An editor's lock is a hidden link to nowhere.
    if is_inside && is_hidden(&path) {
        return Ok(());
    }
    if is_inside && path.is_symlink() && cause.kind() != io::ErrorKind::PermissionDenied {
        let path = path.display();
        warn(format!("skipping {path}, a link that leads nowhere"));
        return Ok(());
    }
    // It was removed a moment ago.
    if is_inside && cause.kind() == io::ErrorKind::NotFound {
        return Ok(());
    }
    Err(io_error("read", &path, cause))
}

/// The file at `path`, and those beside it whose names rotation may have made of its name.
fn with_neighbours(path: &Path, metadata: &Metadata, excluded: &HashSet<FileKey>) -> Vec<Found> {
    let own = name_of_lone_file(path);
    let mut found = Vec::new();
    for entry in fs::read_dir(parent(path)).into_iter().flatten().flatten() {
        let name = name(Path::new(&entry.file_name()));
        if name != own
            && is_variant(&name, stem(&own))
            && let Ok(metadata) = entry.metadata()
            && metadata.is_file()
        {
            let mut file = Found::new(name, entry.path(), &metadata);
            file.entry.is_neighbour = true;
            found.push(file);
        }
    }
    found.retain(|file| !excluded.contains(&file.key));
    found.push(Found::new(own, path.to_owned(), metadata));
    found
}

/// Whether `folder` is where some job keeps its checkpoints, as the claim of a run shows. That is
/// a numbered file in `owners` with a line of 16 hexadecimal digits.
fn holds_checkpoints(folder: &Path) -> bool {
    let is_token = |text: Vec<u8>| text.trim_ascii().iter().all(u8::is_ascii_hexdigit);
    let is_claim = |entry: fs::DirEntry| {
        let name = entry.file_name();
        name.as_encoded_bytes().iter().all(u8::is_ascii_digit)
            && entry.metadata().is_ok_and(|file| file.len() == CLAIM_SIZE)
            && fs::read(entry.path()).is_ok_and(is_token)
    };
    fs::read_dir(folder.join("owners")).is_ok_and(|entries| entries.flatten().any(is_claim))
}

/// A file's name up to its first dot, not counting one that hides it.
pub(super) fn stem(name: &str) -> &str {
    let dot = name.match_indices('.').find(|(index, _)| *index > 0);
    dot.map_or(name, |(index, _)| &name[..index])
}

/// Whether `name` is `start` with a suffix, as `app.log.1` and `app.log-old` are `app.log`.
pub(super) fn is_variant(name: &str, start: &str) -> bool {
    let suffix = name.strip_prefix(start);
    suffix.is_some_and(|suffix| suffix.starts_with(['.', '-', '_']))
}

fn is_hidden(path: &Path) -> bool {
    is_hidden_name(&path.file_name().unwrap_or_default().to_string_lossy())
}

pub(super) fn is_hidden_name(name: &str) -> bool {
    name.starts_with('.') || CLUTTER.contains(&name) || is_ledger(name)
}

pub(super) fn name_of_lone_file(path: &Path) -> String {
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
