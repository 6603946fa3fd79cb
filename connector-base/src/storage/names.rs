//! The names of the files in a location. `checkpoint/format/mod.rs` lists them.

use std::fmt;

use serde::{Deserialize, Serialize};

pub(crate) const OWNERS: &str = "owners";
pub(crate) const CHECKPOINTS: &str = "checkpoints";
pub(crate) const STATE: &str = "state";
pub(crate) const SAVEPOINTS: &str = "savepoints";
pub(crate) const HEARTBEATS: &str = "heartbeats";
pub(super) const FOLDERS: [&str; 5] = [OWNERS, HEARTBEATS, CHECKPOINTS, STATE, SAVEPOINTS];

/// Names one attempt at a checkpoint. A later generation outranks any id of an earlier one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub(crate) struct Name {
    pub(crate) generation: u64,
    pub(crate) id: u64,
    /// Random, so that a sink's marker never matches a checkpoint of another location.
    pub(crate) token: u64,
}

/// Parses a counter in a name. One that is too high to go on from without overflow is not ours.
fn counter(text: &str) -> Option<u64> {
    text.parse().ok().filter(|number| *number < 1 << 62)
}

impl Name {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let mut parts = text.splitn(3, '-');
        let name = Self {
            generation: counter(parts.next()?)?,
            id: counter(parts.next()?)?,
            token: u64::from_str_radix(parts.next()?, 16).ok()?,
        };
        (name.to_string() == text).then_some(name)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            generation,
            id,
            token,
        } = self;
        write!(f, "{generation:06}-{id:010}-{token:016x}")
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not the name of a checkpoint")
    }
}

/// A file that we write. Whatever doesn't parse as one is never touched.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum StoredFile {
    Owner(u64),
    /// The name has the generation of the run's first claim, and counts heartbeats in place of ids.
    Heartbeat(Name),
    Metadata(Name),
    /// Says that a transactional sink has committed the checkpoint.
    Committed(Name),
    /// Says that sinks may have published what the checkpoint covers.
    Published(Name),
    /// Moves the positions of every earlier checkpoint. The name has the seek's own claim.
    Seek(Name),
    State(Name, u32),
    Savepoint(Name, Box<StoredFile>),
}

impl StoredFile {
    pub(crate) fn parse(path: &str) -> Option<Self> {
        let file = match path.split_once('/')? {
            (OWNERS, generation) => Self::Owner(counter(generation)?),
            (HEARTBEATS, name) => Self::Heartbeat(Name::parse(name)?),
            (CHECKPOINTS, rest) => match rest.split_once('.')? {
                (name, "meta") => Self::Metadata(Name::parse(name)?),
                (name, "committed") => Self::Committed(Name::parse(name)?),
                (name, "published") => Self::Published(Name::parse(name)?),
                (name, "seek") => Self::Seek(Name::parse(name)?),
                _ => return None,
            },
            (STATE, rest) => {
                let (name, index) = rest.split_once('.')?;
                Self::State(Name::parse(name)?, index.parse().ok()?)
            }
            (SAVEPOINTS, rest) => {
                let (name, rest) = rest.split_once('/')?;
                Self::Savepoint(Name::parse(name)?, Box::new(Self::parse(rest)?))
            }
            _ => return None,
        };
        (file.to_string() == path).then_some(file)
    }

    /// The savepoint whose metadata this is, if any.
    pub(crate) fn finished_savepoint(&self) -> Option<Name> {
        match self {
            Self::Savepoint(name, file) if matches!(**file, Self::Metadata(_)) => Some(*name),
            _ => None,
        }
    }

    /// The generation of the run that it belongs to.
    pub(crate) fn generation(&self) -> u64 {
        match self {
            Self::Owner(generation) => *generation,
            Self::Heartbeat(name)
            | Self::Metadata(name)
            | Self::Committed(name)
            | Self::Published(name)
            | Self::Seek(name)
            | Self::State(name, _)
            | Self::Savepoint(name, _) => name.generation,
        }
    }
}

impl fmt::Display for StoredFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Owner(generation) => write!(f, "{OWNERS}/{generation:06}"),
            Self::Heartbeat(name) => write!(f, "{HEARTBEATS}/{name}"),
            Self::Metadata(name) => write!(f, "{CHECKPOINTS}/{name}.meta"),
            Self::Committed(name) => write!(f, "{CHECKPOINTS}/{name}.committed"),
            Self::Published(name) => write!(f, "{CHECKPOINTS}/{name}.published"),
            Self::Seek(name) => write!(f, "{CHECKPOINTS}/{name}.seek"),
            Self::State(name, index) => write!(f, "{STATE}/{name}.{index}"),
            Self::Savepoint(name, file) => write!(f, "{SAVEPOINTS}/{name}/{file}"),
        }
    }
}

/// A file of state, as the metadata refers to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileRef {
    /// The checkpoint that wrote it. Later ones may share it.
    pub(crate) checkpoint: Name,
    pub(crate) index: u32,
    pub(crate) size: u32,
    pub(crate) crc32c: u32,
}

impl FileRef {
    pub(crate) fn path(&self) -> StoredFile {
        StoredFile::State(self.checkpoint, self.index)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_our_own_spelling_of_a_name_is_ours() {
        let name = Name::parse("000003-0000000042-00000000000000ff").unwrap();
        let ours = format!("savepoints/{name}/state/{name}.3");
        assert_eq!(StoredFile::parse(&ours).unwrap().to_string(), ours);
        for foreign in [
            "owners/1".to_owned(),
            "owners/18446744073709551615".to_owned(),
            "state/notes.1".to_owned(),
            format!("state/../{name}.1"),
            format!("checkpoints/{name}.meta.bak"),
            format!("checkpoints/{name}.txt"),
        ] {
            assert_eq!(StoredFile::parse(&foreign), None, "{foreign}");
        }
    }
}
