//! `--bad-records`: a file for the records that can't be read or written.

use std::{
    fmt::Display,
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use connector_base::{
    Error, ErrorKind, Header, Record, Result, async_trait,
    sink::{Lane, Outcome, Sink, SinkClient, SinkLimits, Transactions},
};
use connector_file::Format;

const ERROR_HEADER: &str = "connector.error";
/// How many bad records are reported one by one.
const WARNINGS: u64 = 5;

/// It is only ever appended to, so after a crash it may have a record twice.
#[derive(Clone)]
pub struct Aside(Arc<Mutex<Inner>>);

struct Inner {
    path: PathBuf,
    file: File,
    count: u64,
    synced: u64,
}

impl Aside {
    pub fn open(path: &Path) -> Result<Self> {
        let file = File::options().append(true).create(true).open(path);
        Ok(Self(Arc::new(Mutex::new(Inner {
            file: file.map_err(|cause| failed(path, cause))?,
            path: path.to_owned(),
            count: 0,
            synced: 0,
        }))))
    }

    /// Appends `record` in the records format, with the cause in a header.
    pub fn put(&self, record: &Record, cause: impl Display) -> Result<()> {
        let cause = format!("{cause:#}");
        let others = record
            .headers()
            .iter()
            .filter(|header| header.key() != ERROR_HEADER);
        let header = Header::new(ERROR_HEADER, cause.clone());
        let mut line = Vec::new();
        Format::Records.write(
            &record.clone().with_headers(others.cloned().chain([header])),
            &mut line,
        )?;

        let mut inner = self.lock();
        inner
            .file
            .write_all(&line)
            .map_err(|cause| failed(&inner.path, cause))?;
        inner.count += 1;
        if inner.count <= WARNINGS {
            tracing::warn!("set aside: {}: {cause}", super::steps::place_of(record));
        } else if inner.count == WARNINGS + 1 {
            tracing::warn!("more records are set aside; see {}", inner.path.display());
        }
        Ok(())
    }

    pub fn count(&self) -> u64 {
        self.lock().count
    }

    fn sync(&self) -> Result<()> {
        let mut inner = self.lock();
        if inner.synced < inner.count && inner.path.is_file() {
            inner
                .file
                .sync_data()
                .map_err(|cause| failed(&inner.path, cause))?;
            inner.synced = inner.count;
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, Inner> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wraps `sink` so that a record which it refuses for what it holds is set aside, and so that
    /// no checkpoint passes a bad record before that is on disk. Any other failure stays one.
    pub fn guard(&self, sink: Box<dyn Sink>) -> Box<dyn Sink> {
        Box::new(Guarded {
            inner: sink,
            aside: self.clone(),
        })
    }
}

fn failed(path: &Path, cause: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("can't write to {}", path.display())).with_source(cause)
}

struct Guarded<T> {
    inner: T,
    aside: Aside,
}

#[async_trait]
impl Sink for Guarded<Box<dyn Sink>> {
    fn kind(&self) -> &'static str {
        self.inner.kind()
    }

    fn is_transactional(&self) -> bool {
        self.inner.is_transactional()
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        let (inner, aside) = (self.inner.connect().await?, self.aside.clone());
        Ok(Box::new(Guarded { inner, aside }))
    }
}

// `check` passes everything, so that a refusal comes up in `send`, where it can be settled.
#[async_trait]
impl SinkClient for Guarded<Box<dyn SinkClient>> {
    fn limits(&self) -> SinkLimits {
        self.inner.limits()
    }

    fn lane(&self, record: &Record) -> Lane {
        self.inner.lane(record)
    }

    fn routing_version(&self) -> u64 {
        self.inner.routing_version()
    }

    async fn send(&self, lane: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        let refusals: Vec<_> = records
            .iter()
            .map(|record| self.inner.check(record).err())
            .collect();
        let accepted = records
            .iter()
            .zip(&refusals)
            .filter(|(_, refusal)| refusal.is_none());
        let accepted: Vec<_> = accepted.map(|(record, _)| record.clone()).collect();
        let mut sent = match accepted.is_empty() {
            true => Vec::new().into_iter(),
            false => self.inner.send(lane, &accepted).await?.into_iter(),
        };
        let outcomes = refusals
            .into_iter()
            .map_while(|refusal| refusal.map(Outcome::Failed).or_else(|| sent.next()));
        let settle = |(outcome, record)| match outcome {
            Outcome::Failed(error)
                if matches!(error.kind(), ErrorKind::InvalidData | ErrorKind::TooLarge) =>
            {
                self.aside.put(record, error).map(|()| Outcome::Stored)
            }
            outcome => Ok(outcome),
        };
        outcomes.zip(records).map(settle).collect()
    }

    async fn restore(&self, state: Option<Vec<u8>>) -> Result<()> {
        self.inner.restore(state).await
    }

    async fn snapshot(&self) -> Result<Vec<u8>> {
        self.inner.snapshot().await
    }

    async fn sync(&self) -> Result<()> {
        self.aside.sync()?;
        self.inner.sync().await
    }

    fn transactions(&self) -> Option<&dyn Transactions> {
        self.inner.transactions()
    }
}
