//! The settings of a rolling sink, and connecting one.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use connector_base::{
    ByteSize, Error, ErrorKind, Result, Secret, async_trait,
    config::Setting,
    sink::{Sink, SinkClient},
};

use super::{
    RollingFormat,
    bucket::BucketPattern,
    client::Client,
    peers::Peers,
    store::{Folder, Store},
    writer::Setup,
};
use crate::Format;

/// S3 takes 10,000 parts, and this leaves room for a file's last record and its trailer.
const LARGEST_FILE: ByteSize = ByteSize::gib(32);

/// Writes records to many files in a folder or in S3, and shows each file to readers only when it is whole.
///
/// With checkpoints, each record is published exactly once: a finished file appears at the next
/// checkpoint, and every file at a clean end. With none, a file appears as soon as it is finished.
///
/// ```no_run
/// # async fn archive(source: connector_file::FileSource) -> connector_file::base::Result<()> {
/// use connector_file::{Format, RollingSink, base::Pipeline};
/// use std::time::Duration;
///
/// let sink = RollingSink::new("archive/").format(Format::Records).bucket("dt=%F/hour=%H");
/// let pipeline = Pipeline::new(source).checkpoint("checkpoints", Duration::from_secs(10));
/// pipeline.run(sink).await?;
/// # Ok(()) }
/// ```
///
/// # What is in the folder
///
/// A *writer* is one job's sink through all its runs, and has a random id. Names hold that id, the
/// run's number and the file's, so any number of jobs can share a folder.
///
/// | Name | What it is |
/// |---|---|
/// | `BUCKET/part-ID-RUN-NUMBER.EXTENSION` | A published file, which may be moved or deleted at any time |
/// | `_published-ID` | The writer's *ledger*, which says how far it has published |
/// | `.part-ID-RUN-unpublished` | A flag that stays until the run has stopped cleanly. Meanwhile, the job can't drop this output |
/// | Other names that start with `.part-` | Unfinished files, and the bytes that would end them at the last checkpoint |
/// | `.lease-ID` | Shows that a writer with no checkpoints is alive, so that others leave its files alone |
///
/// In a folder, a lease is a locked file, so a network file system must share its locks between
/// machines. In S3 it is renewed every ten minutes, and lasts a day. A writer that is taken for dead
/// by mistake fails before its job stores any position for the files that it has lost.
///
/// In S3 an unfinished file is a multipart upload. Its parts are uploaded one at a time, and each
/// checkpoint stores what doesn't fill a part yet as a hidden object. An outage is retried.
///
/// # Restoring
///
/// A restore ends each open file where its checkpoint was cut, and publishes it.
///
/// - A folder that was moved with its ledger and hidden files resumes.
/// - A folder with no ledger is another destination. That is refused, whatever the settings, while
///   the old one can be seen to have unpublished files.
/// - A checkpoint is refused if a later one has counted more records, as with an old savepoint. To
///   go back to it, write to another folder, with `allow_changed_destination`.
/// - If a file was removed before it was published, the others are published, and then the start
///   fails as [`DataLoss`](ErrorKind::DataLoss).
#[derive(Debug, Clone)]
pub struct RollingSink {
    place: Place,
    options: BTreeMap<String, Secret>,
    bucket: String,
    pub(super) format: Arc<dyn RollingFormat>,
    pub(super) roll_size: ByteSize,
    pub(super) roll_age: Duration,
    pub(super) open_files: usize,
    pub(super) memory: ByteSize,
    /// It is one member's sink in a shared job, which has no checkpoints and only syncs.
    pub(super) is_member: bool,
}

#[derive(Debug, Clone)]
enum Place {
    Folder(PathBuf),
    /// A wrong URL may hold a password.
    Url(Secret),
}

impl Place {
    fn of(location: PathBuf) -> Self {
        match location.to_str() {
            Some(url) if url.contains("://") => Self::Url(url.into()),
            _ => Self::Folder(location),
        }
    }
}

impl RollingSink {
    /// Writes below `location`: a folder, which is made if there is none, or with the cargo feature
    /// `s3`, `s3://BUCKET/PREFIX[?region=R&endpoint=URL&profile=NAME]`.
    pub fn new(location: impl Into<PathBuf>) -> Self {
        Self {
            place: Place::of(location.into()),
            options: BTreeMap::new(),
            bucket: String::new(),
            format: Arc::new(Format::default()),
            roll_size: ByteSize::mib(128),
            roll_age: Duration::from_secs(60),
            open_files: 64,
            memory: ByteSize::mib(32),
            is_member: false,
        }
    }

    /// What the files hold. Default: [`Format::Lines`].
    #[must_use]
    pub fn format(mut self, format: impl RollingFormat) -> Self {
        self.format = Arc::new(format);
        self
    }

    /// Puts each record in the subfolder that `pattern` gives for its event time in UTC, such as
    /// `dt=%F/hour=%H`. It may use `%Y`, `%m`, `%d`, `%j`, `%F`, `%H`, `%M` and `%S`. Default: none.
    ///
    /// Nothing else of a record reaches a path, and one with no event time is a bad record.
    ///
    /// A subfolder gets an empty `_SUCCESS` once the watermark has passed it, unless its name comes
    /// round again, as with `%H` alone.
    ///
    /// Copies that share a source also mark the buckets of those that have stopped. They find these
    /// as their watermark passes them, among the first 32 of any one leap. Several timely workers
    /// with no checkpoints mark buckets only at the end of the input.
    #[must_use]
    pub fn bucket(mut self, pattern: impl Into<String>) -> Self {
        self.bucket = pattern.into();
        self
    }

    /// Finishes a file once it has about this size, which is at most 32 GiB. Default: 128 MiB.
    #[must_use]
    pub fn roll_size(mut self, size: ByteSize) -> Self {
        self.roll_size = size;
        self
    }

    /// Finishes a file at the first checkpoint that comes this long after its first record. Zero
    /// finishes every file at every checkpoint. Default: one minute.
    ///
    /// Until then a file stays open across checkpoints, so their interval doesn't decide its size.
    #[must_use]
    pub fn roll_age(mut self, age: Duration) -> Self {
        self.roll_age = age;
        self
    }

    /// The most files that take records at once. One more finishes the one that has been idle the
    /// longest. Default: 64.
    #[must_use]
    pub fn open_files(mut self, files: usize) -> Self {
        self.open_files = files;
        self
    }

    /// What the open files may hold in memory together. Past it, the largest is written out, and is
    /// finished if that frees too little. In S3 each holds up to 5 MiB. Default: 32 MiB.
    #[must_use]
    pub fn memory(mut self, budget: ByteSize) -> Self {
        self.memory = budget;
        self
    }

    /// For S3, sets what an `AWS_*` variable would, by its name in lower case: `aws_access_key_id`.
    #[must_use]
    pub fn option(mut self, key: impl Into<String>, value: impl Into<Secret>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    fn check(&self) -> Result<()> {
        let extension = self.format.extension();
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.';
        let problem = if self.roll_size.as_u64() == 0 || self.roll_size > LARGEST_FILE {
            let setting = Setting::new("roll_size");
            format!("{setting} must be from 1 byte to {LARGEST_FILE}")
        } else if self.open_files == 0 {
            format!("{} must be at least 1", Setting::new("open_files"))
        } else if extension.is_empty() || !extension.chars().all(is_plain) {
            format!("a format's extension must be letters, digits and dots, not {extension:?}")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, problem))
    }

    /// What opens `store` again from any working directory. A URL that has been opened holds no secret.
    pub(super) fn address(&self, store: &dyn Store) -> String {
        match &self.place {
            Place::Folder(_) => store.location().to_owned(),
            Place::Url(url) => url.expose().to_owned(),
        }
    }

    /// The store at an earlier run's [`address`](Self::address), unless that is a folder that is gone.
    pub(super) async fn open_earlier(&self, address: &str) -> Result<Option<Box<dyn Store>>> {
        let earlier = Self {
            place: Place::of(address.into()),
            ..self.clone()
        };
        if matches!(&earlier.place, Place::Folder(path) if !path.is_dir()) {
            return Ok(None);
        }
        earlier.open_store().await.map(Some)
    }

    async fn open_store(&self) -> Result<Box<dyn Store>> {
        let url = match &self.place {
            Place::Folder(path) => return Ok(Box::new(Folder::open(path.clone()).await?)),
            Place::Url(url) => url.expose(),
        };
        let scheme = url.get(..5);
        if !scheme.is_some_and(|scheme| scheme.eq_ignore_ascii_case("s3://")) {
            let message = "rolling files go to the path of a folder, or to an s3:// URL";
            return Err(Error::new(ErrorKind::Config, message));
        }
        open_s3(url, &self.options).await
    }
}

#[cfg(feature = "s3")]
async fn open_s3(url: &str, options: &BTreeMap<String, Secret>) -> Result<Box<dyn Store>> {
    let prefix = connector_base::S3Prefix::new(url, options)?;
    Ok(Box::new(super::store::S3::open(prefix).await?))
}

#[cfg(not(feature = "s3"))]
async fn open_s3(_url: &str, _options: &BTreeMap<String, Secret>) -> Result<Box<dyn Store>> {
    let message = "rolling files at s3:// need the cargo feature `s3`";
    Err(Error::new(ErrorKind::Config, message))
}

#[async_trait]
impl Sink for RollingSink {
    fn kind(&self) -> &'static str {
        "rolling"
    }

    /// Each run with no checkpoints is a writer of its own, so the member's name isn't needed.
    ///
    /// A member marks buckets by its own watermark. That is at most what the other members have
    /// stored in their rows, and they store a row only after a sync has published its records.
    fn for_member(&self, _member: &str) -> Result<Option<Box<dyn Sink>>> {
        Ok(Some(Box::new(Self {
            is_member: true,
            ..self.clone()
        })))
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        self.check()?;
        let pattern = BucketPattern::parse(&self.bucket)?;
        let store = self.open_store().await?;
        Ok(Box::new(Client::new(Setup {
            settings: self.clone(),
            pattern,
            store,
            peers: Peers::default(),
        })))
    }
}
