//! The endpoints of a copy, and what keeps it from reading its own output.

use std::{
    ffi::OsString,
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use connector_base::{Start, Stop};
use connector_file::{FileGroup, Format};

use crate::{
    command_line::{Beginning, Connecting, CopyArgs},
    endpoint::{Endpoint, System},
    failure::{Failure, usage},
};

/// How much of a file's first line is read to tell what the file is.
const LONGEST_LOOK: u64 = 1 << 20;

pub struct Plan {
    /// Each with its name, and in order of name, so that the order of arguments changes nothing.
    pub sources: Vec<(String, Endpoint)>,
    pub sink: Endpoint,
}

impl Plan {
    pub fn new(args: &CopyArgs) -> Result<Self, Failure> {
        let Some((sink, sources @ [_, ..])) = args.endpoints.split_last() else {
            return usage("give at least one source and then a sink; - is standard output");
        };
        let writing = &args.writing;
        let own = settings("sink", &writing.sink_option, &writing.sink_properties)?;
        Ok(Self {
            sources: parse_sources(sources, &args.reading.connecting)?,
            sink: parse("the sink", sink, &own)?,
        })
    }

    /// Refuses endpoints that can't go together.
    pub fn check(&self, args: &CopyArgs) -> Result<(), Failure> {
        self.check_places(args)?;
        self.check_folders(args)?;
        self.warn(args);
        Ok(())
    }

    /// Whether any source has this setting.
    pub fn has_source_option(&self, key: &str) -> bool {
        self.sources.iter().any(|(_, source)| match source {
            Endpoint::Stream(stream) => stream.options.get(key).is_some(),
            _ => false,
        })
    }

    /// Whether any source is of this system, or with none, is made of files.
    pub fn reads(&self, system: Option<System>) -> bool {
        self.sources
            .iter()
            .any(|(_, source)| source.system() == system)
    }

    /// Refuses to read anything twice, or to read what is written.
    fn check_places(&self, args: &CopyArgs) -> Result<(), Failure> {
        if let Some(pair) = self.sources.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return usage(format!("{} is given twice as a source", pair[0].0));
        }
        if let Endpoint::Stream(sink) = &self.sink
            && (sink.topics.len() > 1 || sink.pattern.is_some())
        {
            return usage("the sink must be one topic");
        }
        let sink = self.sink.name();
        let bad = args.recovery.bad_records.clone().map(Endpoint::Path);
        if bad.as_ref().is_some_and(|bad| {
            bad.is_standard()
                || bad.name() == sink
                || self.sources.iter().any(|(name, _)| *name == bad.name())
        }) {
            return usage("--bad-records needs a file of its own");
        }
        if self.sink.is_folder() && is_checkpoint_location(&self.sink, args) {
            return usage(
                "--checkpoint-dir needs a folder of its own, apart from the sink's files",
            );
        }
        for (name, source) in &self.sources {
            let is_same = match (source, &self.sink) {
                (Endpoint::Stream(source), Endpoint::Stream(sink)) => source.includes(sink),
                (Endpoint::Path(path), _) => {
                    let is_stored = path.is_file() || path.is_dir();
                    is_stored && *name == sink
                }
                _ => false,
            };
            // A bounded read of a stream ends before what is appended to it.
            if is_same && (source.system().is_none() || args.reading.until.is_none()) {
                return usage(format!("{name} is both a source and the sink"));
            }
        }
        Ok(())
    }

    /// A folder's listing leaves out what the copy writes, so that must not be any of its input.
    fn check_folders(&self, args: &CopyArgs) -> Result<(), Failure> {
        let checkpoints = checkpoint_folder(args).and_then(|path| path.canonicalize().ok());
        let bad = args.recovery.bad_records.as_deref();
        let bad = bad.and_then(|path| path.canonicalize().ok());
        for folder in self.paths().flat_map(Path::canonicalize) {
            let source = folder.display();
            if checkpoints.as_ref() == Some(&folder) {
                return usage(format!(
                    "--checkpoint-dir needs a folder of its own, and {source} is a source"
                ));
            }
            if let Some(bad) = &bad
                && bad.starts_with(&folder)
                && holds_other_lines(bad)
            {
                return usage(format!(
                    "--bad-records needs a file of its own, and {} is an input in {source}",
                    bad.display()
                ));
            }
        }
        Ok(())
    }

    /// The sources that are files, folders or pipes.
    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.sources.iter().filter_map(|(_, source)| match source {
            Endpoint::Path(path) if !source.is_standard() => Some(path.as_path()),
            _ => None,
        })
    }

    /// What keeps two sources from reading one file, if there are two.
    pub fn file_group(&self) -> Option<FileGroup> {
        (self.paths().count() > 1).then(|| FileGroup::new(self.paths()))
    }

    fn warn(&self, args: &CopyArgs) {
        let files = self.reads(None);
        let untimed = args.time.time_field.is_none() && args.files.of_sources() == Format::Lines;
        if files && untimed && args.time.max_drift.is_some() {
            tracing::warn!(
                "a line has no time of its own, so --max-drift can't align files without --time-field"
            );
        }
        let ranged = args.reading.from != Beginning::At(Start::Earliest)
            || matches!(args.reading.until, Some(Stop::At(_)));
        if files && ranged {
            tracing::warn!(
                "--from and --until apply to the streams only: a file is always read whole"
            );
        }
    }

    /// Every place that the copy writes to, which a source's folder may contain.
    pub fn outputs(&self, args: &CopyArgs) -> Vec<PathBuf> {
        let sink = match &self.sink {
            _ if self.sink.is_standard() => Some(Path::new("/dev/stdout")),
            Endpoint::Path(path) => Some(path.as_path()),
            Endpoint::S3(_) | Endpoint::Stream(_) => None,
        };
        let checkpoints = checkpoint_folder(args);
        let bad = args.recovery.bad_records.as_deref();
        let all = [sink, checkpoints, bad, Some(Path::new("/dev/stderr"))];
        all.into_iter().flatten().map(Path::to_owned).collect()
    }
}

/// The sources that `arguments` spell, each with its name, and in order of name.
pub fn parse_sources(
    arguments: &[OsString],
    connecting: &Connecting,
) -> Result<Vec<(String, Endpoint)>, Failure> {
    let shared = settings(
        "source",
        &connecting.source_option,
        &connecting.source_properties,
    )?;
    let mut sources = Vec::new();
    for (argument, number) in arguments.iter().zip(1..) {
        let source = parse(&format!("source {number}"), argument, &shared)?;
        sources.push((source.name(), source));
    }
    sources.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(sources)
}

fn checkpoint_folder(args: &CopyArgs) -> Option<&Path> {
    let location = args.recovery.checkpoint_dir.as_deref()?;
    Some(Path::new(
        location.strip_prefix("file://").unwrap_or(location),
    ))
}

fn is_checkpoint_location(folder: &Endpoint, args: &CopyArgs) -> bool {
    let Some(location) = &args.recovery.checkpoint_dir else {
        return false;
    };
    // Paths are equal with or without a final slash.
    Endpoint::parse(location.as_ref())
        .is_ok_and(|location| Path::new(&location.name()) == Path::new(&folder.name()))
}

/// Whether the file starts with anything but a record that was set aside, whole or cut off.
fn holds_other_lines(path: &Path) -> bool {
    const START: &[u8] = b"{\"split\":";
    let mut line = Vec::new();
    let read = |file| {
        BufReader::new(file)
            .take(LONGEST_LOOK)
            .read_until(b'\n', &mut line)
    };
    if !path.is_file() || File::open(path).and_then(read).is_err() {
        return false;
    }
    if line.ends_with(b"\n") {
        return !String::from_utf8_lossy(&line).contains(super::aside::ERROR_HEADER);
    }
    !line.starts_with(START) && !START.starts_with(&line)
}

/// The client settings from the options of one side, weakest first.
fn settings(
    side: &str,
    options: &[String],
    properties: &Option<PathBuf>,
) -> Result<Vec<(String, String)>, Failure> {
    let mut settings = Vec::new();
    if let Some(path) = properties {
        settings.push(("properties.file".to_owned(), path.display().to_string()));
    }
    // This isn't left to the argument parser, which would quote what may be a password.
    for option in options {
        match option.split_once('=') {
            Some((key, value)) if !key.is_empty() => settings.push((key.into(), value.into())),
            _ => return usage(format!("--{side}-option takes KEY=VALUE")),
        }
    }
    Ok(settings)
}

fn parse(
    role: &str,
    argument: &std::ffi::OsStr,
    settings: &[(String, String)],
) -> Result<Endpoint, Failure> {
    let mut endpoint = Endpoint::parse(argument).or_else(|why| usage(format!("{role}: {why}")))?;
    if let Endpoint::Stream(stream) = &mut endpoint {
        stream.options.0.splice(..0, settings.iter().cloned());
    }
    Ok(endpoint)
}
