//! A place for rolling files, in a folder or in S3, seen without the sink's own client.

use std::{collections::BTreeMap, fs, path::PathBuf};

use connector_file::RollingSink;
use connector_testing::SeaweedFs;
use tempfile::TempDir;

pub(crate) enum Lake {
    Folder(TempDir),
    /// The name of a bucket, whose prefix `lake` is the place.
    S3(String),
}

impl Lake {
    pub(crate) fn folder() -> Self {
        Self::Folder(tempfile::tempdir().unwrap())
    }

    pub(crate) fn s3() -> Self {
        Self::S3(SeaweedFs::shared().create_bucket())
    }

    pub(crate) fn each() -> Vec<Self> {
        let mut lakes = vec![Self::folder()];
        if cfg!(feature = "s3") {
            lakes.push(Self::s3());
        }
        lakes
    }

    /// Its path, or its URL with `endpoint`.
    pub(crate) fn location_at(&self, endpoint: &str) -> String {
        match self {
            Self::Folder(folder) => format!("{}/lake/", folder.path().display()),
            Self::S3(bucket) => format!("s3://{bucket}/lake/?endpoint={endpoint}"),
        }
    }

    pub(crate) fn location(&self) -> String {
        match self {
            Self::Folder(_) => self.location_at(""),
            Self::S3(_) => self.location_at(SeaweedFs::shared().endpoint()),
        }
    }

    pub(crate) fn sink(&self) -> RollingSink {
        sink_at(self.location())
    }

    fn path(&self, name: &str) -> PathBuf {
        PathBuf::from(self.location()).join(name)
    }

    /// Every file, hidden or not.
    pub(crate) fn names(&self) -> Vec<String> {
        let mut names = Vec::new();
        if let Self::S3(bucket) = self {
            for key in SeaweedFs::shared().keys(bucket) {
                names.extend(key.strip_prefix("lake/").map(str::to_owned));
            }
            names.retain(|name| !name.is_empty() && !name.ends_with('/'));
        } else {
            for entry in walkdir::WalkDir::new(self.path("")).into_iter().flatten() {
                if entry.file_type().is_file() {
                    let name = entry.path().strip_prefix(self.path("")).unwrap();
                    names.push(name.display().to_string());
                }
            }
        }
        names.sort();
        names
    }

    pub(crate) fn read(&self, name: &str) -> String {
        match self {
            Self::Folder(_) => fs::read_to_string(self.path(name)).unwrap(),
            Self::S3(bucket) => {
                SeaweedFs::shared().request("GET", &format!("{bucket}/lake/{name}"), "")
            }
        }
    }

    pub(crate) fn remove(&self, name: &str) {
        match self {
            Self::Folder(_) => fs::remove_file(self.path(name)).unwrap(),
            Self::S3(bucket) => {
                SeaweedFs::shared().request("DELETE", &format!("{bucket}/lake/{name}"), "");
            }
        }
    }

    /// Puts a new file in the place of any called `name`.
    pub(crate) fn replace(&self, name: &str, contents: &str) {
        match self {
            Self::Folder(folder) => {
                let new = folder.path().join("new");
                fs::write(&new, contents).unwrap();
                fs::rename(new, self.path(name)).unwrap();
            }
            Self::S3(bucket) => {
                SeaweedFs::shared().request("PUT", &format!("{bucket}/lake/{name}"), contents);
            }
        }
    }

    /// The text of each file that a reader would take for data.
    pub(crate) fn published(&self) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        for name in self.names() {
            if !name.split('/').any(|part| part.starts_with(['.', '_'])) {
                let text = self.read(&name);
                files.insert(name, text);
            }
        }
        files
    }

    pub(crate) fn texts(&self) -> Vec<String> {
        self.published().into_values().collect()
    }

    /// The folders that have a `_SUCCESS`.
    pub(crate) fn complete(&self) -> Vec<String> {
        let names = self.names();
        let folders = names
            .iter()
            .filter_map(|name| name.strip_suffix("/_SUCCESS"));
        folders.map(str::to_owned).collect()
    }

    /// The hidden files but for the runs' flags, and the keys of the unfinished uploads.
    pub(crate) fn unfinished(&self) -> Vec<String> {
        let mut names = self.names();
        names.retain(|name| name.starts_with('.') && !name.ends_with("-unpublished"));
        if let Self::S3(bucket) = self {
            let uploads = SeaweedFs::shared().uploads(bucket);
            names.extend(uploads.into_iter().map(|(key, _)| key));
        }
        names
    }

    /// Does what a cleaning program or a lifecycle rule would.
    pub(crate) fn remove_unfinished(&self) {
        if let Self::S3(bucket) = self {
            for (key, id) in SeaweedFs::shared().uploads(bucket) {
                SeaweedFs::shared().request("DELETE", &format!("{bucket}/{key}?uploadId={id}"), "");
            }
        }
        for name in self.unfinished() {
            self.remove(&name);
        }
    }
}

pub(crate) fn sink_at(location: String) -> RollingSink {
    let mut sink = RollingSink::new(location);
    for (key, value) in SeaweedFs::OPTIONS {
        sink = sink.option(key, value);
    }
    sink
}
