//! The task that drives the base's `Checkpointer` for the whole job.
//!
//! The sinks are on the workers, so the checkpointer has no outputs of its own. The task tells the
//! leader what it needs through [`Event`]s, and the leader asks the workers.

use std::{
    collections::BTreeSet,
    sync::Arc,
    task::{Context, Poll},
};

use connector_base::{
    Error, ErrorKind, Result, SourceReader, async_trait,
    checkpoint::{Checkpointer, Checkpoints, JobEnd, Load, PendingCheckpoint, RestorePoint},
    sink::Destination,
    source::{ReaderBuilder, Snapshot, SplitEnumerator},
};
use tokio::{
    runtime::Handle,
    sync::{Notify, mpsc, oneshot},
    task::AbortHandle,
};

use crate::{
    link::{End, Loaded, Settled},
    state::{self, DESTINATION, States},
};

/// All that the workers gave for one checkpoint.
pub(super) struct Contents {
    pub(super) snapshot: Snapshot,
    pub(super) states: States,
    pub(super) end: Option<End>,
}

impl Contents {
    fn add_to(self, pending: Option<&mut PendingCheckpoint>) {
        let Some(pending) = pending else { return };
        pending.add_positions(self.snapshot);
        // These are stored even with no parts, so that the next start knows that the job has them.
        let own_operators = state::own_operators(self.states.keys().map(String::as_str));
        for (name, parts) in self.states {
            if !parts.is_empty() || own_operators.contains(&name) {
                pending.add(name, state::encode(&parts));
            }
        }
    }
}

/// A checkpoint, or none, for the workers to load.
pub(super) struct LoadRequest {
    /// Worker 0's reader.
    pub(super) reader: SourceReader,
    pub(super) states: States,
    pub(super) job_id: Option<String>,
    pub(super) is_stored: bool,
    /// Takes what each worker says once it has loaded.
    pub(super) reply: oneshot::Sender<Vec<Loaded>>,
}

/// They come in this order: `Load` once or twice, `Claimed`, and then `Due` and `Settled` in turns.
pub(super) enum Event {
    Load(Box<LoadRequest>),
    /// The location is ours, and what was loaded last is what the job goes on from.
    Claimed(Box<SplitEnumerator>),
    /// Cut a checkpoint, and send it here.
    Due(oneshot::Sender<Contents>),
    Settled(Settled),
}

/// Asks for the first checkpoint at once, and for the next when it is due. With nowhere to store
/// them there is only a first and a last, which flushes the sinks.
pub(super) struct CheckpointTask {
    events: mpsc::Receiver<Result<Event>>,
    hurry: Arc<Notify>,
    task: AbortHandle,
}

impl CheckpointTask {
    pub(super) fn spawn(
        sources: ReaderBuilder,
        settings: Option<Checkpoints>,
        runtime: &Handle,
    ) -> Self {
        let (sender, events) = mpsc::channel(1);
        let hurry = Arc::new(Notify::new());
        let mut host = Host {
            sources,
            events: sender,
            hurry: hurry.clone(),
            publishes: false,
        };
        let task = runtime.spawn(async move {
            let last = host.run(Checkpointer::new(settings)).await;
            // If the leader is gone, nobody is left to tell.
            let _ = host.events.send(last.map(Event::Settled)).await;
        });
        Self {
            events,
            hurry,
            task: task.abort_handle(),
        }
    }

    /// Makes the next checkpoint due as soon as the present one is over.
    pub(super) fn hurry(&self) {
        self.hurry.notify_one();
    }

    /// Not to be polled after the job's end.
    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event>> {
        let event = self.events.poll_recv(cx);
        event.map(|event| event.unwrap_or_else(|| Err(stopped())))
    }
}

impl Drop for CheckpointTask {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn stopped() -> Error {
    let message = "checkpoints have stopped: a hook panicked, or the runtime has shut down";
    Error::new(ErrorKind::Closed, message)
}

/// The job, as the checkpointer sees it.
struct Host {
    sources: ReaderBuilder,
    events: mpsc::Sender<Result<Event>>,
    hurry: Arc<Notify>,
    /// Some worker has a sink that publishes.
    publishes: bool,
}

impl Host {
    /// Takes checkpoints until the last, and gives the outcome of that one.
    async fn run(&mut self, mut checkpointer: Checkpointer) -> Result<Settled> {
        let (enumerator, mut first) = checkpointer.start(self).await?;
        self.tell(Event::Claimed(Box::new(enumerator))).await?;
        let contents = self.cut().await?;
        let mut end = contents.end;
        contents.add_to(first.pending());
        let (mut outputs, mut outcome) = first.store().await?;
        while end.is_none() {
            self.tell(Event::Settled(Settled {
                is_stored: outcome.completed().is_some(),
                end: None,
                are_checkpoints_gone: false,
            }))
            .await?;
            tokio::select! {
                () = outputs.due() => {}
                () = self.hurry.notified() => {}
            }
            let mut prepared = outputs.prepare().await?;
            let contents = self.cut().await?;
            end = contents.end;
            if end.is_some() {
                prepared.require();
            }
            contents.add_to(prepared.pending());
            outcome = prepared.store().await?.await?;
        }
        outputs.close().await?;
        let job_end = match end {
            Some(End::Finished) => JobEnd::Finished,
            _ => JobEnd::Suspended,
        };
        Ok(Settled {
            is_stored: outcome.completed().is_some(),
            end,
            are_checkpoints_gone: checkpointer.close(job_end).await?,
        })
    }

    async fn cut(&self) -> Result<Contents> {
        let (reply, contents) = oneshot::channel();
        self.tell(Event::Due(reply)).await?;
        contents.await.map_err(|_| stopped())
    }

    async fn tell(&self, event: Event) -> Result<()> {
        self.events.send(Ok(event)).await.map_err(|_| stopped())
    }
}

#[async_trait]
impl Load for Host {
    type Loaded = SplitEnumerator;

    async fn load(&mut self, from: &RestorePoint) -> Result<SplitEnumerator> {
        // The sources come first, since a mistake in them shows at once and large state loads slowly.
        let sources = from.reader(self.sources.clone()).await?;
        let enumerator = sources.clone().open_enumerator().await?;
        let reader = sources.clone().open_assigned().await?;
        let states = read_states(from).await?;
        let owners = owners_of_state(from, &states);
        let destinations = destinations_in(&states);
        let (reply, replies) = oneshot::channel();
        let request = LoadRequest {
            reader,
            states,
            job_id: from.job_id().map(str::to_owned),
            is_stored: from.settings().is_some(),
            reply,
        };
        self.tell(Event::Load(Box::new(request))).await?;
        let workers = replies.await.map_err(|_| stopped())?;

        check_dropped_sinks(&destinations, &workers).await?;
        from.drop_state(&unclaimed(&owners, &workers))?;
        self.publishes = workers.iter().any(|worker| worker.publishes);
        if self.publishes {
            check_kept_at_end(from)?;
        }
        let outputs: Vec<_> = workers
            .into_iter()
            .flat_map(|worker| worker.outputs)
            .collect();
        if outputs.is_empty() {
            return Ok(enumerator);
        }
        // Only now is it known what the job writes, so the splits are listed again without that.
        drop(enumerator);
        sources.outputs(outputs).open_enumerator().await
    }

    async fn rehearse(&mut self, from: &RestorePoint) -> Result<Option<SplitEnumerator>> {
        // A dataflow keeps its sinks connected, and a standby must hold no file's lock as it waits.
        let is_standby = from.settings().is_some_and(Checkpoints::is_standby);
        if !is_standby && !may_have_own_operators(from) {
            return self.load(from).await.map(Some);
        }
        tracing::debug!(
            is_standby,
            "the dataflow can be built only once, so the claim comes first"
        );
        let sources = from.reader(self.sources.clone()).await?;
        sources.open_enumerator().await?;
        Ok(None)
    }

    async fn check_sources(&mut self) -> Result<()> {
        self.sources.clone().open_assigned().await?;
        Ok(())
    }

    fn has_publishing_sinks(&self) -> bool {
        self.publishes
    }
}

/// The workers publish the last checkpoint after the leader has ended the job. A crash in between must
/// find that checkpoint, since only it names what is left to publish.
fn check_kept_at_end(from: &RestorePoint) -> Result<()> {
    let is_discarded = |settings: &Checkpoints| {
        settings.are_discarded_on(JobEnd::Finished) || settings.are_discarded_on(JobEnd::Suspended)
    };
    if from.settings().is_some_and(is_discarded) {
        let message = "a sink that publishes at checkpoints needs the last one after the job has \
                       ended: use the default properties";
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(())
}

/// Whether a running copy of the job may store state for an operator of the user's own. With no
/// checkpoint to tell, a copy that starts at the same moment may.
fn may_have_own_operators(from: &RestorePoint) -> bool {
    from.checkpoint().is_none() || !state::own_operators(from.state_names()).is_empty()
}

/// The parts of every hook in the checkpoint.
async fn read_states(from: &RestorePoint) -> Result<States> {
    let mut states = States::new();
    let Some(checkpoint) = from.checkpoint() else {
        return Ok(states);
    };
    let names: Vec<_> = from
        .state_names()
        .filter(|name| state::is_hook(name))
        .collect();
    for name in names {
        let stored = checkpoint.state(name).await?.unwrap_or_default();
        let parts = state::decode(stored);
        let parts = parts.map_err(|error| error.context(format_args!("the state of {name:?}")))?;
        states.insert(name.to_owned(), parts);
    }
    Ok(states)
}

/// The stored names under which there is something to lose.
fn owners_of_state(from: &RestorePoint, states: &States) -> BTreeSet<String> {
    let has_no_parts = |name: &str| states.get(name).is_some_and(Vec::is_empty);
    let owners = from.state_names().filter(|name| !has_no_parts(name));
    owners.map(str::to_owned).collect()
}

/// Those of `states` that say where a sink's workers wrote.
fn destinations_in(states: &States) -> States {
    let prefix = state::stored_name(DESTINATION, "");
    let mut destinations = States::new();
    for (name, parts) in states {
        if name.starts_with(&prefix) {
            destinations.insert(name.clone(), parts.clone());
        }
    }
    destinations
}

/// Refuses to go on without a sink that has records left to publish.
async fn check_dropped_sinks(destinations: &States, workers: &[Loaded]) -> Result<()> {
    for (name, parts) in destinations {
        if workers.iter().all(|worker| worker.hooks.contains(name)) {
            continue;
        }
        for part in parts {
            Destination::from_bytes(part.bytes())?
                .check_abandon()
                .await?;
        }
    }
    Ok(())
}

/// Those of the `owners` that some worker has no hook for.
fn unclaimed(owners: &BTreeSet<String>, workers: &[Loaded]) -> Vec<String> {
    let mut unclaimed = BTreeSet::new();
    for worker in workers {
        unclaimed.extend(owners.difference(&worker.hooks));
    }
    unclaimed.iter().map(|name| format!("{name:?}")).collect()
}
