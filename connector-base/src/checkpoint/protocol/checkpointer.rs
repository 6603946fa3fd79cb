//! A job's checkpoint settings and outputs, from its first start to its end.

use std::{
    collections::BTreeSet,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{sync::Mutex, time::Instant};

use super::{
    FirstCheckpoint, Load, Outputs,
    inspected::{InspectedOutputs, OutputSettings, transaction_owner},
    job_state::JobState,
    restarts::Restarts,
    standby::stand_by,
    start::Start,
};
use crate::{
    Error, ErrorKind, Result,
    checkpoint::{CheckpointStatistics, Checkpoints, JobEnd},
    sink::{Output, ProducerBuilder},
};

/// The name of a job's main output, which is where [`Pipeline::run`](crate::Pipeline::run) writes.
pub const MAIN_OUTPUT: &str = Output::MAIN;

/// Keeps any number of outputs and a host's state under one series of checkpoints. It needs Tokio.
///
/// Each output has the best guarantee that its sink can give, with the same calls for all. A job has
/// at most one transaction, whose commit is the checkpoint's commit point. Other outputs may
/// [join](crate::sink::Sink::join) it, and those that [publish](crate::sink::Publisher) do so after it.
///
/// ```no_run
/// use connector_base::{
///     Producer, Result, SourceReader, async_trait,
///     checkpoint::{Checkpointer, Checkpoints, JobEnd, Load, RestorePoint},
///     sink::Sink,
///     source::ReaderBuilder,
/// };
///
/// struct Host(ReaderBuilder);
///
/// #[async_trait]
/// impl Load for Host {
///     type Loaded = SourceReader;
///
///     async fn load(&mut self, from: &RestorePoint) -> Result<SourceReader> {
///         from.reader(self.0.clone()).await?.open().await
///     }
/// }
///
/// /// Copies with a checkpoint after every batch.
/// async fn copy(mut host: Host, sink: impl Sink, settings: Checkpoints) -> Result<()> {
///     let mut checkpointer = Checkpointer::new(settings).output("out", Producer::builder(sink));
///     let (mut reader, mut first) = checkpointer.start(&mut host).await?;
///     if let Some(pending) = first.pending() {
///         pending.add_positions(reader.snapshot()?);
///     }
///     let (mut outputs, _) = first.store().await?;
///     while let Some(batch) = reader.next().await? {
///         outputs[0].feed(&mut batch.into_records().into()).await?;
///         let mut prepared = outputs.prepare().await?;
///         if let Some(pending) = prepared.pending() {
///             pending.add_positions(reader.snapshot()?);
///         }
///         let committing = prepared.store().await?;
///         committing.await?;
///     }
///     outputs.close().await?;
///     checkpointer.close(JobEnd::Finished).await?;
///     Ok(())
/// }
/// ```
///
/// # The calls
///
/// 1. [`start`](Self::start) gives what the host has loaded, and a first checkpoint. Storing that
///    gives the outputs.
/// 2. Feed the outputs until their `due` is ready. Watch their `fenced` too, to stop when another
///    copy takes over.
/// 3. Once all that the reader has handed out is sent, `prepare` the outputs, and `store` what that
///    gives. Records may then flow again.
/// 4. Await the rest of the checkpoint, and pass its `positions` to the reader's `commit`.
/// 5. At the end, `require` the last checkpoint, close the outputs, and call
///    [`close`](Self::close). After an error, `abandon` the outputs and ask
///    [`restart_delay`](Self::restart_delay).
///
/// Before each `store`, add the reader's snapshot and your own state to its `pending`.
///
/// Sinks in other processes take the same steps one by one: `inspect` and `check_resume` during the
/// load, `open` after the start, `prepare` and `sync` at each checkpoint, and `publish` once that
/// is stored. They can't be transactional.
pub struct Checkpointer {
    settings: Option<Checkpoints>,
    outputs: Vec<OutputSettings>,
    /// A checkpoint holds the lock from its cut until its outcome is known.
    state: Arc<Mutex<JobState>>,
    /// Set whenever a transaction other than a start's first commits.
    has_progressed: Arc<AtomicBool>,
    restarts: Restarts,
    /// The job's positions are in its group's rows, and the job commits its transaction itself.
    is_in_group: bool,
}

impl Checkpointer {
    /// A job with no outputs yet. With `None` the calls are the same, and only flush and sync.
    pub fn new(checkpoints: impl Into<Option<Checkpoints>>) -> Self {
        Self {
            settings: checkpoints.into(),
            outputs: Vec::new(),
            state: Arc::default(),
            has_progressed: Arc::default(),
            restarts: Restarts::default(),
            is_in_group: false,
        }
    }

    /// Adds an output. A restore looks for its destination and its state by `name`.
    ///
    /// A transactional output is refused at the start if the job has no checkpoints, keeps them in
    /// memory or discards them when it ends, or if their interval is over half the transaction's
    /// timeout.
    #[must_use]
    pub fn output(mut self, name: impl Into<String>, producer: ProducerBuilder) -> Self {
        let name = name.into();
        let producer = producer.name(name.as_str());
        self.outputs.push(OutputSettings { name, producer });
        self
    }

    /// Makes the outputs so far those of the named `member` of a shared job, which has no checkpoints.
    pub(crate) fn set_member(&mut self, member: &str) -> Result<()> {
        self.is_in_group = true;
        for OutputSettings { name, producer } in &mut self.outputs {
            let set = producer.set_member(member);
            set.map_err(|error| Output::blame(name, error))?;
        }
        Ok(())
    }

    pub(crate) fn has_transaction(&self) -> bool {
        transaction_owner(&self.outputs).is_some()
    }

    /// Takes in that a shared job has committed, so that its earlier aborts no longer count.
    pub(crate) fn note_progress(&mut self) {
        self.restarts.made_progress();
    }

    /// Takes the outputs and the `host` back to the job's last checkpoint.
    ///
    /// All that can be checked is checked before the location is claimed and older writers are fenced:
    /// the settings, each output's destination, and whatever the host [loads](Load::load).
    ///
    /// A [standby](Checkpoints::standby) waits here for as long as another copy is alive. To stop
    /// it, drop the future and call [`close`](Self::close).
    pub async fn start<L: Load>(&mut self, host: &mut L) -> Result<(L::Loaded, FirstCheckpoint)> {
        self.restarts.set_running(false);
        self.check_settings()?;
        let mut state = self.state.lock().await;
        let run = state.begin_run();
        let ownership = state.ownership();
        let started = if let Some(settings) = &self.settings
            && let Some(silence) = settings.standby_silence()
            && ownership.is_none()
        {
            stand_by(settings, silence, &self.outputs, host, ownership).await?
        } else {
            let start = Start::new(InspectedOutputs::connect(&self.outputs).await?, host);
            match &self.settings {
                Some(settings) => start.with_checkpoints(settings, ownership).await?,
                None if self.is_in_group => start.in_group().await?,
                None => start.without_checkpoints().await?,
            }
        };
        let pending = state.trigger().await;
        self.restarts.set_running(true);

        let mut outputs = Outputs::new(
            started.outputs,
            self.state.clone(),
            state.fence(),
            run,
            started.publishes,
        );
        if let Some(owner) = transaction_owner(&self.outputs)
            && !self.is_in_group
        {
            let has_progressed = self.has_progressed.clone();
            outputs = outputs.with_transaction(owner, started.has_committed, has_progressed);
        }
        Ok((started.loaded, FirstCheckpoint::new(outputs, pending)))
    }

    /// After an error in a start or a run: how long to wait before calling [`start`](Self::start)
    /// again, or the error that ends the job. [Abandon](Outputs::abandon) the outputs first.
    ///
    /// A job starts again after an aborted transaction, and through the outage that may follow, up to
    /// the [retry deadline](ProducerBuilder::retry_deadline) of the output that has the transaction.
    /// It ends after ten aborts with no progress.
    pub fn restart_delay(&mut self, error: Error) -> Result<Duration> {
        let Some(owner) = transaction_owner(&self.outputs) else {
            return Err(error);
        };
        if self.has_progressed.swap(false, Relaxed) {
            self.restarts.made_progress();
        }
        let retry_deadline = self.outputs[owner].producer.chosen_retry_deadline();
        self.restarts.delay(error, Instant::now(), retry_deadline)
    }

    /// The counts so far. It waits for a checkpoint that is under way.
    pub async fn statistics(&self) -> CheckpointStatistics {
        self.state.lock().await.statistics()
    }

    /// Discards the checkpoints whose [properties](Checkpoints::properties) say so for this end. A job
    /// that never got past its first checkpoint leaves what it found. Then a
    /// [standby](Checkpoints::standby) may take over at once.
    ///
    /// It gives `true` if the job's checkpoints are gone, so that the reader's
    /// [holdings](crate::SourceReader::holdings) should be released.
    pub async fn close(self, end: JobEnd) -> Result<bool> {
        let ownership = self.state.lock().await.end();
        let Some(ownership) = ownership else {
            return Ok(false);
        };
        let mut are_discarded = Ok(false);
        if ownership.coordinator.statistics().completed() > 0 {
            let discards = self
                .settings
                .is_some_and(|settings| settings.are_discarded_on(end));
            are_discarded = ownership.coordinator.close(end).await.map(|()| discards);
        }
        ownership.pulse.end().await;
        are_discarded
    }

    /// The checks that need no connection.
    fn check_settings(&self) -> Result<()> {
        crate::runtime::task::runtime(None)?;
        let mut names = BTreeSet::new();
        for OutputSettings { name, .. } in &self.outputs {
            if !names.insert(name) {
                let message = format!("two outputs are named {name:?}: give each its own name");
                return Err(Error::new(ErrorKind::Config, message));
            }
        }
        if let Some(settings) = &self.settings {
            settings.validate()?;
            settings.backend().storage()?;
        }
        if self.has_transaction() && !self.is_in_group {
            self.check_exactly_once()?;
        }
        Ok(())
    }

    fn check_exactly_once(&self) -> Result<()> {
        let Some(settings) = &self.settings else {
            let message = "a sink that writes exactly once needs checkpoints: give them a location";
            return Err(Error::new(ErrorKind::Config, message));
        };
        settings.check_exactly_once(None)
    }
}

impl fmt::Debug for Checkpointer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Checkpointer")
            .field("checkpoints", &self.settings)
            .field("outputs", &self.outputs)
            .finish_non_exhaustive()
    }
}
