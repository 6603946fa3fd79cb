//! The settings of the source and the sink, as a configuration file gives them.

use std::path::PathBuf;

use connector_base::ByteSize;
use serde::Deserialize;

use crate::{FileSink, FileSource, Format};

/// The settings of a [`FileSource`], whose setters describe them. Only `path` is required.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileSourceConfig {
    /// A file, a folder, or `-` for standard input.
    pub path: PathBuf,
    /// What a line holds.
    #[serde(default)]
    pub format: Format,
    /// The longest line that is read.
    pub line_limit: Option<ByteSize>,
    /// Files and folders to leave out.
    #[serde(default)]
    pub exclude: Vec<PathBuf>,
    /// Whether a line that isn't in the format becomes a record.
    #[serde(default)]
    pub keep_bad_lines: bool,
}

impl From<FileSourceConfig> for FileSource {
    fn from(config: FileSourceConfig) -> Self {
        let source = Self::new(config.path).format(config.format);
        let source = config.line_limit.into_iter().fold(source, Self::line_limit);
        let source = config.exclude.into_iter().fold(source, Self::exclude);
        source.keep_bad_lines(config.keep_bad_lines)
    }
}

/// The settings of a [`FileSink`]. Only `path` is required.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FileSinkConfig {
    /// A file, or `-` for standard output.
    pub path: PathBuf,
    /// What a line holds.
    #[serde(default)]
    pub format: Format,
}

impl From<FileSinkConfig> for FileSink {
    fn from(config: FileSinkConfig) -> Self {
        Self::new(config.path).format(config.format)
    }
}
