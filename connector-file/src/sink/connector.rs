//! The sink: one file, cut back at a restore to its length at the checkpoint.

use std::{path::PathBuf, sync::Arc, time::Duration};

use connector_base::{
    Identity, Record, Result, async_trait,
    blocking::offload,
    sink::{Element, Lane, Outcome, Sink, SinkClient, SinkLimits, WatermarkWriter},
};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::output::Output;
use crate::{Format, filesystem::STANDARD, format::write_watermark};

const QUEUE_LIMIT: usize = 8192;

/// Writes records to a file, or to standard output, a line each.
///
/// With checkpoints, a file gets each record exactly once: a restore first cuts off what a crashed
/// run wrote after the checkpoint. Nothing else is ever overwritten, so at a fresh start the file
/// must be new or empty. A name that ends in `.gz` or `.zst` is compressed.
///
/// Standard output, pipes and devices can't be cut back, and get each record at least once.
///
/// Serde reads one from a map of `path`, `format` and `watermarks`. Any other key is an error.
///
/// # Limits
///
/// A name that ends in `.bz2`, `.lz4`, `.xz` or `.zip` is refused. A standby waits for the file's
/// lock. With checkpoints, moving the file fails the next write or checkpoint. The producer's queue
/// holds 8,192 records unless you set its limit.
///
/// # Restoring
///
/// A checkpoint stores the file's length. The last 4 KiB before that length must match the
/// checkpoint, and so must the path if the file is longer. A run keeps a note of its own bytes in
/// `.NAME.writing`, beside the file, and removes the note when it ends well.
///
/// | Past the checkpoint, the file has | Result |
/// |---|---|
/// | What a crashed or failed run wrote | It is cut off and written again. A copy stays in `.NAME.cut` until as many lines have been written |
/// | The same, with another program's lines after it or under a checkpoint of an earlier run; or anything, under state of version 1 | It is cut off, and a copy stays in `.NAME.cut-1` or the next free number. That is removed only if this run writes the very same lines |
/// | Anything else, as when the checkpoint is from a backup, a later one was damaged, another program appended, or the note was lost | It stays. The job must first give those lines again, in any order up to about a million lines apart, and they aren't written twice. Any other line is an error of kind `DataLoss`, with the file untouched |
///
/// Copies are compressed as the file is. A job that ends while one is still kept names it in a
/// warning.
#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields, expecting = "the settings of a file sink")]
pub struct FileSink {
    path: PathBuf,
    #[serde(default)]
    format: Format,
    #[serde(default)]
    watermarks: bool,
}

impl FileSink {
    /// Writes to the file at `path`, whose folder must exist. The path `-` is standard output.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            format: Format::default(),
            watermarks: false,
        }
    }

    /// Writes to standard output. If its reader goes away, the error is of kind `Closed`.
    pub fn stdout() -> Self {
        Self::new(STANDARD)
    }

    /// What a line holds. Default: [`Format::Lines`].
    #[must_use]
    pub fn format(mut self, format: Format) -> Self {
        self.format = format;
        self
    }

    /// Whether each watermark is written too, as the line `{"watermark":MILLIS}`. Default: no.
    ///
    /// Only [`Format::Records`] tells such a line from a record when it reads.
    #[must_use]
    pub fn watermarks(mut self, enabled: bool) -> Self {
        self.watermarks = enabled;
        self
    }

    fn name(&self) -> String {
        if self.path.as_os_str() == STANDARD {
            return "standard output".to_owned();
        }
        let absolute = std::path::absolute(&self.path);
        absolute
            .as_ref()
            .unwrap_or(&self.path)
            .display()
            .to_string()
    }
}

#[async_trait]
impl Sink for FileSink {
    fn kind(&self) -> &'static str {
        "file"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        let path = self.path.clone();
        let output = offload(move || Output::open(path)).await??;
        Ok(Box::new(Client {
            format: self.format,
            watermarks: self.watermarks,
            // A path may change while the file stays the same, so only the state tells files apart.
            identity: Identity::new("file", self.name()),
            output: Arc::new(Mutex::new(output)),
        }))
    }
}

struct Client {
    format: Format,
    watermarks: bool,
    identity: Identity,
    output: Arc<Mutex<Output>>,
}

impl Client {
    /// Runs `work` on a thread that may block.
    ///
    /// The thread holds the lock, since it runs on if this future is dropped. What it wrote counts
    /// only once the caller is there to hear of it: otherwise the next write replaces it.
    async fn with_output<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Output) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut output = self.output.clone().lock_owned().await;
        let (result, mut output) = offload(move || {
            let result = output.roll_back().and_then(|()| work(&mut output));
            (result, output)
        })
        .await?;
        result.inspect(|_| output.acknowledge())
    }
}

#[async_trait]
impl SinkClient for Client {
    fn limits(&self) -> SinkLimits {
        let limits = SinkLimits::default().records(QUEUE_LIMIT);
        // One request is written while the next fills, and a longer queue only takes memory.
        let limits = limits.queue_limit(QUEUE_LIMIT);
        // A pipe's reader may pause for any time, as a pager does, and a retry would repeat lines.
        limits.timeout(Duration::MAX)
    }

    fn check(&self, record: &Record) -> Result<()> {
        self.format.check(record)
    }

    async fn send(&self, _lane: Lane, records: &[Record]) -> Result<Vec<Outcome>> {
        let mut text = Vec::with_capacity(records.iter().map(|record| record.size() + 1).sum());
        for record in records {
            self.format.write_checked(record, &mut text);
        }
        self.with_output(move |output| output.append(&text)).await?;
        Ok(vec![Outcome::Stored; records.len()])
    }

    fn watermark_writer(&self) -> Option<&dyn WatermarkWriter> {
        self.watermarks.then_some(self)
    }

    fn destination(&self) -> Option<Identity> {
        Some(self.identity.clone())
    }

    async fn recognizes(&self, state: &[u8]) -> Result<bool> {
        let state = state.to_vec();
        self.with_output(move |output| output.recognizes(&state))
            .await
    }

    async fn restore(&self, state: Option<Vec<u8>>) -> Result<()> {
        self.with_output(move |output| output.restore(state.as_deref()))
            .await
    }

    async fn take_back(&self, state: Vec<u8>) -> Result<()> {
        offload(move || Output::take_back(&state)).await?
    }

    async fn snapshot(&self) -> Result<Vec<u8>> {
        self.with_output(Output::snapshot).await
    }

    async fn sync(&self) -> Result<()> {
        // Outside the lock, so that records flow while the disk catches up.
        match self.with_output(Output::syncer).await? {
            Some(sync) => offload(sync).await?,
            None => Ok(()),
        }
    }

    async fn close(&self) -> Result<()> {
        self.with_output(Output::close).await
    }
}

#[async_trait]
impl WatermarkWriter for Client {
    async fn write(&self, elements: &[Element<'_>]) -> Result<Vec<Outcome>> {
        let mut text = Vec::new();
        for element in elements {
            match element {
                Element::Record(record) => self.format.write_checked(record, &mut text),
                Element::Watermark(time) => {
                    write_watermark(*time, &mut text);
                    text.push(b'\n');
                }
            }
        }
        self.with_output(move |output| output.append(&text)).await?;
        Ok(vec![Outcome::Stored; elements.len()])
    }
}
