//! Moves where a stopped job's next run starts.

use std::{collections::BTreeSet, fmt, time::Duration};

use super::{InspectedSplit, saving::keep};
use crate::{
    Error, ErrorKind, Result, SourceReader, Start, Timestamp, Watermarks,
    checkpoint::{
        Checkpoints, CompletedCheckpoint, coordinator::StoppedJob, format::POSITIONS,
        recovery::Catalog,
    },
    config::Setting,
    source::{AnySource, MoveRequest, ReaderBuilder, SeekTarget, Snapshot},
    state::AnyBackend,
    storage::Directory,
};

/// Moves where a stopped job's next run starts, and keeps its state and its exactly-once id.
///
/// The move is stored beside the checkpoint. The next run applies it once, whatever crashes, on top
/// of the checkpoint that it restores. Only the splits that the checkpoint has are moved.
///
/// ```no_run
/// # async fn replay(orders: connector_base::source::AnySource) -> connector_base::Result<()> {
/// use connector_base::{Start, checkpoint::Seek};
///
/// Seek::new("s3://acme/orders")
///     .source("orders", orders)
///     .to(Start::At("2025-01-01".parse()?))
///     .reset_watermarks(true)
///     .run()
///     .await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
#[must_use = "nothing moves until `run` is called"]
pub struct Seek {
    backend: AnyBackend,
    sources: ReaderBuilder,
    request: MoveRequest,
}

impl Seek {
    /// A seek in the job whose checkpoints are at `location`.
    pub fn new(location: impl Into<AnyBackend>) -> Self {
        Self {
            backend: location.into(),
            sources: SourceReader::builder(),
            request: MoveRequest::default(),
        }
    }

    /// Adds a source whose splits may be moved, since a checkpoint holds no address or credentials.
    /// It is found by its `name` in the job, or failing that, if its server recognizes it. The
    /// job's other sources stay as they are.
    ///
    /// | Source | A split's position is | Limits |
    /// |---|---|---|
    /// | Kafka | The offset | A topic that has another id than the checkpoint's is taken as the job's from then on, with a warning |
    /// | Kinesis | A sequence number, with `:N` in an aggregate | A shard that was read to its end is opened again, and its children wait for it |
    /// | Pulsar | A message id | The job's subscription isn't moved back, so only the topic's retention keeps what is read again |
    /// | Files | The line, from 1 | No times, pipes or objects in S3 |
    /// | A hybrid | That of the source that it is in | After the switch, only the second source moves |
    ///
    /// A position names the next record to read. Kinesis and Pulsar can't name a record that isn't
    /// written yet, so they also take `after:` followed by the last one read. That is how an
    /// inspection shows their positions.
    pub fn source(mut self, name: impl Into<String>, source: impl Into<AnySource>) -> Self {
        self.sources = self.sources.source(name, source, Watermarks::monotonic());
        self
    }

    /// Moves every split of the sources that isn't given [a position of its own](Self::split).
    pub fn to(mut self, start: Start) -> Self {
        self.request.start = Some(start);
        self
    }

    /// Moves the split called `name`, such as `orders-3`.
    pub fn split(mut self, name: impl Into<String>, target: impl Into<SeekTarget>) -> Self {
        self.request.splits.push((name.into(), target.into()));
        self
    }

    /// Has the watermarks of the moved splits and of the job worked out again from the records. If
    /// nothing is moved, it applies to all splits of the sources.
    ///
    /// By default they are kept, so records that are read again are late.
    pub fn reset_watermarks(mut self, reset: bool) -> Self {
        self.request.resets_watermarks = reset;
        self
    }

    /// Finds the new positions, copies the newest checkpoint to a savepoint, and stores the move.
    ///
    /// It refuses a split that the checkpoint doesn't have, a position that doesn't exist, and,
    /// as [`Locked`](ErrorKind::Locked), a job that is running. After a crash of the job, it
    /// takes five seconds to be sure of that.
    ///
    /// A job that was only frozen is fenced.
    ///
    /// The next run, in a pipeline or on timely, reads a partition or shard that is newer than the
    /// checkpoint from its beginning. A bounded read finds its end anew.
    pub async fn run(self) -> Result<SeekOutcome> {
        let request = &self.request;
        if request.start.is_none() && request.splits.is_empty() && !request.resets_watermarks {
            let message = "a seek needs a place to go to, a split to move, or watermarks to reset";
            return Err(Error::new(ErrorKind::Config, message));
        }
        let directory = Directory::new(self.backend.storage()?);
        let catalog = Catalog::read(&directory).await?;
        let settings = Checkpoints::new(self.backend.clone(), time_until_next(&catalog));
        let stopped = StoppedJob::confirm(&settings, &directory).await?;

        // The job may have stored its last checkpoint while it was watched.
        let newest = Catalog::read(&directory).await?.newest(&directory)?;
        let Some(positions) = newest.state(POSITIONS).await? else {
            let message = "the checkpoint has no positions of a reader, so nothing can be moved";
            return Err(Error::new(ErrorKind::Config, message));
        };
        let before = Snapshot::from_bytes(&positions)?;
        let moves = self.sources.find_moves(&before, request).await?;
        let mut after = before.clone();
        moves.apply(&mut after)?;

        let savepoint = keep(&settings, &directory, newest.checkpoint()).await?;
        stopped.store_seek(moves.to_bytes().into()).await?;
        self.warn_of_late_records(&after);

        let changed: BTreeSet<_> = moves.changed_splits().collect();
        let mut splits: Vec<_> = InspectedSplit::all_of(&before)
            .into_iter()
            .zip(InspectedSplit::all_of(&after))
            .collect();
        splits.retain(|(split, _)| changed.contains(split.id()));
        Ok(SeekOutcome { savepoint, splits })
    }

    fn warn_of_late_records(&self, after: &Snapshot) {
        let goes_to_end = self.request.start == Some(Start::Latest);
        if let Some(watermark) = after.watermark().filter(|_| !goes_to_end) {
            tracing::warn!(
                "the watermark stays at {watermark}, so any records that are read again are late; \
                 {} would work it out again",
                Setting::new("reset_watermarks")
            );
        }
    }
}

/// When the next checkpoint would come if the job were running, going by its last two. A job with
/// no heartbeat has no other sign of life.
fn time_until_next(catalog: &Catalog) -> Duration {
    let mut completed = catalog.completed().rev();
    let (Some(last), Some(earlier)) = (completed.next(), completed.next()) else {
        return Duration::ZERO;
    };
    if last.name().generation != earlier.name().generation {
        return Duration::ZERO;
    }
    let last_time = last.timestamp().as_millis();
    let interval = last_time.saturating_sub(earlier.timestamp().as_millis());
    let age = Timestamp::now()
        .as_millis()
        .saturating_sub(last_time)
        .max(0);
    Duration::from_millis(interval.saturating_sub(age).try_into().unwrap_or(0))
}

impl fmt::Debug for Seek {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Seek")
            .field("sources", &self.sources)
            .field("request", &self.request)
            .finish_non_exhaustive()
    }
}

/// What a [`Seek`] has done.
#[derive(Debug, Clone)]
pub struct SeekOutcome {
    savepoint: CompletedCheckpoint,
    splits: Vec<(InspectedSplit, InspectedSplit)>,
}

impl SeekOutcome {
    /// The copy of the checkpoint before the seek. Only you delete it.
    pub fn savepoint(&self) -> &CompletedCheckpoint {
        &self.savepoint
    }

    /// Each split that was changed: as it was, and as the next run will find it.
    pub fn splits(&self) -> &[(InspectedSplit, InspectedSplit)] {
        &self.splits
    }
}
