//! The source: a split per object, each read to its end.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use connector_base::{
    ByteSize, Error, ErrorKind, Identity, Result, S3Object, S3Prefix, Secret, Stop, async_trait,
    blocking::offload,
    source::{
        CursorReader, Discovery, SeekTarget, Source, SourceClient, SourceContext, Split,
        SplitReader,
    },
};
use serde::{Deserialize, Serialize};

use super::{cursor::Cursor, seek};
use crate::{
    FilePosition, FileSource, Format,
    source::{
        connector::DEFAULT_LINE_LIMIT,
        folder::{CLAIM_SIZE, is_hidden_name},
        loss,
    },
};

/// How many objects are fetched from at once. Each takes a thread meanwhile.
const CONCURRENCY: usize = 16;

/// Reads every object below a prefix in S3, as a [`FileSource`] reads a folder.
///
/// Each object is a split, named by its key within the prefix. A later run from the same checkpoint
/// reads the objects that were added. It needs the cargo feature `s3`.
///
/// A checkpoint knows an object by its size and ETag. A plain object resumes at its position, and a
/// compressed one is decoded again from its top. One that was removed after it had been read to its
/// end is forgotten.
///
/// Sixteen objects are fetched at once, in ranges of 8 KiB to 4 MiB. Each holds at most one range
/// beside the reader's budget.
///
/// A [seek](connector_base::checkpoint::Seek) downloads each object up to its new position, unless
/// that is its top, or its end which the job has reached already.
#[derive(Debug, Clone)]
pub struct S3Source {
    /// A wrong URL may hold a password.
    url: Secret,
    options: BTreeMap<String, Secret>,
    pub(super) format: Format,
    pub(super) line_limit: ByteSize,
    pub(super) keep_bad_lines: bool,
    pub(super) skip_lost_records: bool,
}

impl S3Source {
    /// Reads `s3://BUCKET/PREFIX[?region=R&endpoint=URL&profile=NAME]`, or the one object with that key.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: Secret::from(url.into()),
            options: BTreeMap::new(),
            format: Format::default(),
            line_limit: DEFAULT_LINE_LIMIT,
            keep_bad_lines: false,
            skip_lost_records: false,
        }
    }

    /// Sets what an `AWS_*` variable would, by its name in lower case: `aws_access_key_id`.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<Secret>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// What a line holds. Default: [`Format::Lines`].
    #[must_use]
    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// The longest line that is read. A longer one is an error. Default: 16 MiB.
    #[must_use]
    pub fn line_limit(mut self, limit: ByteSize) -> Self {
        self.line_limit = limit;
        self
    }

    /// As [`FileSource::keep_bad_lines`].
    /// [`FileSource::bad_line`] knows these too.
    #[must_use]
    pub fn keep_bad_lines(mut self, keep: bool) -> Self {
        self.keep_bad_lines = keep;
        self
    }

    /// Whether the read goes on, with a warning, past an object that was removed before its end or
    /// was replaced. The next start reads a replaced one from its top. Default: no, each is an error.
    #[must_use]
    pub fn skip_lost_records(mut self, skip: bool) -> Self {
        self.skip_lost_records = skip;
        self
    }
}

/// What a checkpoint keeps about an object beside its name and position: its size and its ETag.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ObjectDetails(u64, Option<String>);

impl ObjectDetails {
    pub(super) fn of(object: &S3Object) -> Self {
        // Some stores quote the tag in one kind of reply and not in another.
        let etag = object.etag.as_deref().map(|tag| tag.trim_matches('"'));
        Self(object.size, etag.map(str::to_owned))
    }
}

#[async_trait]
impl Source for S3Source {
    type Details = ObjectDetails;
    type Position = FilePosition;

    const POSITION_NAME: &'static str = "line";

    fn kind(&self) -> &'static str {
        "s3"
    }

    fn stop(&self) -> Option<Stop> {
        Some(Stop::Latest)
    }

    fn offset(position: &FilePosition) -> Option<i64> {
        FileSource::offset(position)
    }

    fn next_position(position: &FilePosition) -> String {
        FileSource::next_position(position)
    }

    async fn connect(
        self: Arc<Self>,
        context: SourceContext,
    ) -> Result<Box<dyn SourceClient<Self>>> {
        let prefix = S3Prefix::new(self.url.expose(), &self.options)?;
        let objects = list(&prefix, &context).await?;
        let connection = Connection {
            source: self,
            context,
            prefix,
            objects,
        };
        Ok(Box::new(Client {
            connection: Arc::new(connection),
            has_listed: AtomicBool::new(false),
        }))
    }
}

/// The objects that hold records, by the names of their splits.
async fn list(prefix: &S3Prefix, context: &SourceContext) -> Result<BTreeMap<String, S3Object>> {
    let location = prefix.location();
    let is_output = |location: &str| context.is_output(&Identity::new(location, location));
    if is_output(location) {
        let message = format!("{location} is both read and written; write to another prefix");
        return Err(Error::new(ErrorKind::Config, message));
    }
    let listed = prefix.list("").await?;
    let mut objects = BTreeMap::new();
    if listed.is_empty()
        && let Some(lone) = prefix.head("").await?
        && lone.size > 0
    {
        let name = location.rsplit('/').next().unwrap_or(location);
        objects.insert(name.to_owned(), lone);
    }

    let checkpoints: Vec<_> = listed.iter().filter_map(checkpoints_claimed_by).collect();
    if checkpoints.contains(&"") {
        let message = format!("{location} holds checkpoints; keep them in a prefix of their own");
        return Err(Error::new(ErrorKind::Config, message));
    }
    for object in &listed {
        let name = &object.name;
        let mut folders = name.match_indices('/').map(|(end, _)| &name[..end]);
        // An empty object has no lines, and may only stand for a folder.
        let is_left_out = object.size == 0
            || name.split('/').any(is_hidden_name)
            || checkpoints.iter().any(|folder| name.starts_with(folder))
            || folders.any(|folder| is_output(&format!("{location}/{folder}")));
        if !is_left_out {
            objects.insert(name.clone(), object.clone());
        }
    }
    if objects.is_empty() {
        tracing::warn!("{location} has no objects to read");
    }
    Ok(objects)
}

/// The folder of a job's checkpoints, empty or with its final `/`, if `object` is a run's claim on it.
fn checkpoints_claimed_by(object: &S3Object) -> Option<&str> {
    let (folder, number) = object.name.rsplit_once("owners/")?;
    let is_claim = object.size == CLAIM_SIZE
        && (folder.is_empty() || folder.ends_with('/'))
        && number.bytes().all(|byte| byte.is_ascii_digit());
    is_claim.then_some(folder)
}

/// What discovery and all cursors share.
pub(super) struct Connection {
    pub(super) source: Arc<S3Source>,
    pub(super) context: SourceContext,
    pub(super) prefix: S3Prefix,
    pub(super) objects: BTreeMap<String, S3Object>,
}

struct Client {
    connection: Arc<Connection>,
    has_listed: AtomicBool,
}

impl Client {
    /// Whether the object of `split` is as it was, or `None` if it is gone.
    fn is_unchanged(&self, split: &Split<S3Source>) -> Option<bool> {
        let object = self.connection.objects.get(split.name())?;
        Some(ObjectDetails::of(object) == *split.details())
    }
}

#[async_trait]
impl SourceClient<S3Source> for Client {
    async fn discover(&self, discovery: &mut Discovery<S3Source>) -> Result<()> {
        // A run reads the objects that there were at its start, so a later round finds nothing.
        if self.has_listed.load(Ordering::Relaxed) {
            return Ok(());
        }
        let connection = &self.connection;
        let mut stale = Vec::new();
        for split in discovery.known() {
            let position = *split.position();
            let loss = match self.is_unchanged(split) {
                Some(true) => continue,
                Some(false) if position.offset > 0 => Some(loss::changed(position)),
                None if !position.ended => Some(loss::gone(position)),
                _ => None,
            };
            if let Some(loss) = loss {
                let skips = connection.source.skip_lost_records;
                let skipped = loss.skip_or_fail(skips, &connection.context, split.name());
                skipped.map_err(|error| error.context(split.name()))?;
            }
            stale.push(split.name().to_owned());
        }
        for name in stale {
            discovery.retire(name);
        }
        for (name, object) in &connection.objects {
            let details = ObjectDetails::of(object);
            discovery.add(Split::new(name, details, FilePosition::default()));
        }
        self.has_listed.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// A prefix that was copied still has the same objects under the same names.
    async fn recognizes(&self, splits: &[Split<S3Source>]) -> Result<bool> {
        Ok(splits
            .iter()
            .any(|split| self.is_unchanged(split) == Some(true)))
    }

    async fn seek(
        &self,
        splits: &[Split<S3Source>],
        target: &SeekTarget,
    ) -> Result<Vec<Split<S3Source>>> {
        let connection = self.connection.clone();
        let splits = splits.to_vec();
        let target = target.clone();
        offload(move || seek::seek(&connection, &splits, &target)).await?
    }

    async fn reader(&self) -> Result<Box<dyn SplitReader<S3Source>>> {
        let connection = self.connection.clone();
        let open = move |split| Cursor::new(connection.clone(), &split);
        Ok(Box::new(CursorReader::new(open).concurrency(CONCURRENCY)))
    }
}
