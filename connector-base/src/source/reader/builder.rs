//! The settings of a reader, and opening one.

use std::{
    fmt,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use bytesize::ByteSize;
use tokio::runtime::Handle;

use super::{SourceReader, mirroring, source_reader::Parts};
use crate::{
    Error, ErrorKind, Identity, Result, Timestamp, Watermarks,
    config::Setting,
    host::{AlignmentGroup, Membership},
    runtime::task::{self, Task},
    source::{
        connector::{Outputs, SourceContext},
        discover::{Clients, Rounds, SplitEnumerator},
        erased::{AnyClient, AnySource, NamedSource},
        fetch::{Clock, FetchSettings, Fetchers},
        schedule::{Rules, Scheduler},
        share::{GroupMember, Joining, Reopen, Sharing},
        split::{self, MoveRequest, Moves, RestoredSource, RunState, Snapshot},
    },
    watermark::{Alignment, Gate},
};

/// A reader's place in an alignment group.
#[derive(Clone)]
struct Seat {
    /// `None` for a group elsewhere.
    group: Option<AlignmentGroup>,
    member: usize,
}

/// The sources and settings of a [`SourceReader`].
#[derive(Clone)]
pub struct ReaderBuilder {
    sources: Vec<NamedSource>,
    buffer: ByteSize,
    batch_size: usize,
    retry_deadline: Option<Duration>,
    clock: Clock,
    allow_unaligned: bool,
    seat: Option<Seat>,
    allow_dropped_state: bool,
    outputs: Vec<Identity>,
    allow_feedback: bool,
    job_id: Option<Arc<str>>,
    runtime: Option<Handle>,
    restored: Option<Arc<Snapshot>>,
}

impl ReaderBuilder {
    pub(super) fn new() -> Self {
        Self {
            sources: Vec::new(),
            buffer: ByteSize::mib(32),
            batch_size: 1024,
            retry_deadline: None,
            clock: Clock::System,
            allow_unaligned: false,
            seat: None,
            allow_dropped_state: false,
            outputs: Vec::new(),
            allow_feedback: false,
            job_id: None,
            runtime: None,
            restored: None,
        }
    }

    /// Adds a source. A restore finds its state by `name`, or failing that, if the source's server
    /// [recognizes](crate::source::SourceClient::recognizes) it.
    ///
    /// Kafka recognizes a source by a topic's id, and Kinesis by the time when the stream was made.
    /// If a renamed source isn't recognized, the restore is refused, and the error gives the old
    /// name.
    #[must_use]
    pub fn source(
        mut self,
        name: impl Into<String>,
        source: impl Into<AnySource>,
        watermarks: Watermarks,
    ) -> Self {
        self.sources.push(NamedSource {
            name: name.into().into(),
            source: source.into(),
            watermarks,
        });
        self
    }

    /// The memory budget that all splits' buffers share. Default: 32 MiB.
    ///
    /// A buffered record counts as its key, value and headers, plus about 130 bytes. One that waits
    /// encoded, as from Kafka's direct path, counts as little more than its uncompressed size on
    /// the wire. That doesn't apply with an `event_time` function or a watermark generator.
    ///
    /// Each split gets a share of the budget, by how much it has lately handed out. A record larger
    /// than the free budget is read when its turn comes, one at a time. Records that can't be
    /// fetched again, as from a pipe or a compressed file, are never dropped, and may add two
    /// records for each such split.
    ///
    /// Kafka's direct path keeps up to three quarters of the budget in flight, beside the budget
    /// itself. It warns when the server's batches don't fit a split's share, and gives the budget
    /// to use.
    #[must_use]
    pub fn buffer(mut self, budget: ByteSize) -> Self {
        self.buffer = budget;
        self
    }

    /// The most records in a batch. Default: 1,024.
    #[must_use]
    pub fn batch_size(mut self, records: usize) -> Self {
        self.batch_size = records;
        self
    }

    /// Fails once a passing fault has lasted this long. By default it is retried for ever.
    #[must_use]
    pub fn retry_deadline(mut self, deadline: Duration) -> Self {
        self.retry_deadline = Some(deadline);
        self
    }

    /// The runtime for fetching, with I/O and time enabled. Default: the one that opens the reader.
    #[must_use]
    pub fn runtime(mut self, runtime: Handle) -> Self {
        self.runtime = Some(runtime);
        self
    }

    /// The clock for idleness and the future-time limit. Default: the system's.
    #[must_use]
    pub fn clock(mut self, now: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        self.clock = Clock::Host(Arc::new(now));
        self
    }

    /// Aligns a source that can't pause single splits as a whole, in place of refusing it.
    /// The drift promise then doesn't cover its splits.
    ///
    /// Such a source is held while its slowest split is too far ahead. One paused split with
    /// records waiting also stops the whole source. Its records are never dropped, and may lie
    /// outside the budget.
    #[must_use]
    pub fn allow_unaligned_source_splits(mut self, allow: bool) -> Self {
        self.allow_unaligned = allow;
        self
    }

    /// Drops restored positions that belong to none of the sources, in place of refusing them.
    #[must_use]
    pub fn allow_dropped_state(mut self, allow: bool) -> Self {
        self.allow_dropped_state = allow;
        self
    }

    /// Adds what the job's own sinks [write to](crate::sink::InspectedSink::outputs). A pattern
    /// leaves those out, and a source that names one is refused. A `Pipeline` does this itself.
    #[must_use]
    pub fn outputs(mut self, outputs: impl IntoIterator<Item = Identity>) -> Self {
        self.outputs.extend(outputs);
        self
    }

    /// Lets the sources read the job's own [outputs](Self::outputs), for a job whose steps see to it
    /// that no record goes round for ever. Default: off.
    ///
    /// While it is off, a pattern leaves out the job's outputs and its progress topic, at the start
    /// or later. A source that names one fails the start, unless it stops at the latest record or a
    /// past time. It is then read once, up to there, and a rerun that would read further fails.
    ///
    /// Sources and sinks are compared by what their servers report, not by their addresses. That
    /// misses topics and streams that a sink's function chooses for each record, a Pulsar topic
    /// that is reached through two proxies, and two spellings of a Kafka cluster whose topics have
    /// no ids.
    #[must_use]
    pub fn allow_feedback(mut self, allow: bool) -> Self {
        self.allow_feedback = allow;
        self
    }

    /// Says that the reader will be resumed from snapshots, by a job that has this id in every run.
    /// A source may then keep its unread records at the server, until the reader's
    /// [holdings](SourceReader::holdings) are released. A `Pipeline` with checkpoints does this itself.
    #[must_use]
    pub fn job_id(mut self, id: impl Into<String>) -> Self {
        self.job_id = Some(id.into().into());
        self
    }

    /// Aligns the reader with others in this process, as the group's member number `member`.
    #[must_use]
    pub fn group(mut self, group: &AlignmentGroup, member: usize) -> Self {
        let group = Some(group.clone());
        self.seat = Some(Seat { group, member });
        self
    }

    /// Makes the reader a member of a group elsewhere. The host carries its
    /// [reports](SourceReader::alignment_report) and [limits](SourceReader::set_alignment_limit).
    #[must_use]
    pub fn remote_group(mut self, member: usize) -> Self {
        self.seat = Some(Seat {
            group: None,
            member,
        });
        self
    }

    /// Resumes from a snapshot. The start settings of the sources in it are then ignored.
    ///
    /// During a bounded read, the watermark moves on past the splits that end early, so their next
    /// records would be late. A run that follows one therefore works its watermark out again from
    /// the splits' own, and hands none out until it has reached the old one.
    #[must_use]
    pub fn restore(mut self, snapshot: Snapshot) -> Self {
        self.restored = Some(Arc::new(snapshot));
        self
    }

    /// Connects, lists the splits and resolves where each starts. The reader reads them all.
    ///
    /// Nothing is retried yet, so a wrong address or a missing topic fails promptly.
    pub async fn open(mut self) -> Result<SourceReader> {
        self.discard_future_watermarks();
        let clients = self.connect().await?;
        let enumerator = self.enumerate(&clients).await?;
        self.assemble(clients, Some(enumerator))
    }

    /// Opens a reader that reads only the splits that the host [assigns](SourceReader::assign).
    ///
    /// Of a restored snapshot it takes only the watermark. Readers that share a source's splits
    /// belong in one group, or a split that comes later may find the watermark past it.
    pub async fn open_assigned(mut self) -> Result<SourceReader> {
        self.discard_future_watermarks();
        let clients = self.connect().await?;
        self.assemble(clients, None)
    }

    /// Opens the one enumerator that finds splits for readers from [`open_assigned`](Self::open_assigned).
    pub async fn open_enumerator(mut self) -> Result<SplitEnumerator> {
        self.discard_future_watermarks();
        let clients = self.connect().await?;
        self.enumerate(&clients).await
    }

    /// Opens a reader whose splits a group decides, and the member that stands for it there.
    pub(crate) async fn open_shared(
        self,
        sharing: Sharing,
        is_transactional: bool,
    ) -> Result<(SourceReader, GroupMember, Reopen)> {
        self.check_shared()?;
        if mirroring::is_any_mirror(&self.outputs) {
            // Any split may come to this member, so all are compared with the outputs.
            self.clone().open_enumerator().await?;
        }
        let clients = self.connect().await?;
        let joining = Joining {
            sharing,
            source: self.sources[0].clone(),
            client: clients[0].clone(),
            runtime: self.handle()?,
            clock: self.clock.clone(),
            retry_deadline: self.retry_deadline,
            is_transactional,
        };
        let reopen: Reopen = Box::new(move || self.assemble(clients.clone(), None));
        let mut reader = reopen()?;
        let member = GroupMember::open(joining, &mut reader).await?;
        Ok((reader, member, reopen))
    }

    /// Refuses the settings that a reader can't have if a group decides its splits.
    pub(crate) fn check_shared(&self) -> Result<()> {
        let share = Setting::new("share");
        let message = if self.sources.len() > 1 {
            format!(
                "a group divides the splits of one source, and this job has {}: run a job for \
                 each, or use checkpoints and {} in place of {share}",
                self.sources.len(),
                Setting::new("standby")
            )
        } else if self.restored.is_some() || self.job_id.is_some() {
            format!(
                "with {share}, positions come from the group: give the reader no snapshot or job id"
            )
        } else if self.seat.is_some() {
            format!("with {share}, a job is aligned with its group: give the reader no other")
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, message))
    }

    /// Connects, and asks the servers where `request` moves the splits of `snapshot` to.
    pub(crate) async fn find_moves(
        &self,
        snapshot: &Snapshot,
        request: &MoveRequest,
    ) -> Result<Moves> {
        let clients = self.connect().await?;
        split::find_moves(&self.sources, &clients, snapshot, request).await
    }

    fn discard_future_watermarks(&mut self) {
        if let Some(snapshot) = &mut self.restored {
            let snapshot = Arc::make_mut(snapshot);
            split::discard_future_watermarks(snapshot, &self.sources, self.clock.now());
        }
    }

    fn check(&self) -> Result<()> {
        let refuse = |message: &str| Err(Error::new(ErrorKind::Config, message));
        let mut names: Vec<_> = self.sources.iter().map(|named| &named.name).collect();
        names.sort_unstable();
        if let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) {
            let name = pair[0];
            return refuse(&format!(
                "two sources are named {name:?}; give each its own name"
            ));
        }
        if names.is_empty() {
            return refuse("a reader needs at least one source");
        }
        for named in &self.sources {
            named.watermarks.check()?;
        }
        if self.batch_size == 0 {
            return refuse("the batch size must be at least 1");
        }
        if self.buffer.as_u64() == 0 {
            return refuse("the reader's buffer can't be empty; the default is 32 MiB");
        }
        Ok(())
    }

    /// Checks the settings, and connects all the sources side by side.
    async fn connect(&self) -> Result<Vec<AnyClient>> {
        self.check()?;
        let runtime = self.handle()?;
        let connections = self.sources.iter().map(|named| {
            let context = SourceContext::new(
                named.name.clone(),
                named.source.kind(),
                &named.watermarks,
                self.buffer,
                self.outputs_for(named),
                self.job_id.clone(),
            );
            Task::spawn(&runtime, named.source.clone().connect(context))
        });
        futures::future::try_join_all(connections).await
    }

    fn outputs_for(&self, named: &NamedSource) -> Outputs {
        let identities = if self.allow_feedback {
            Vec::new()
        } else {
            self.outputs.clone()
        };
        let stop = named.source.stop();
        let is_resolved_again = match &self.restored {
            Some(snapshot) => snapshot.resolves_bound_again(&named.name, stop),
            None => false,
        };
        Outputs::new(identities, stop, is_resolved_again, Timestamp::now())
    }

    /// Gives each source its restored splits, and runs the first round of discovery.
    async fn enumerate(&self, clients: &[AnyClient]) -> Result<SplitEnumerator> {
        let runtime = self.handle()?;
        let restored = self.restored_sources(clients).await?;
        let mut sources = Vec::new();
        for ((named, client), restored) in self.sources.iter().zip(clients).zip(restored) {
            sources.push(Rounds::new(
                named,
                client.clone(),
                restored,
                runtime.clone(),
                self.retry_deadline,
            ));
        }
        let enumerator = SplitEnumerator::open(sources, self.run()).await?;
        mirroring::check_partitions(&self.sources, &enumerator, &self.outputs)?;
        Ok(enumerator)
    }

    /// What the restored snapshot has for each source, under its present name or an earlier one.
    async fn restored_sources(&self, clients: &[AnyClient]) -> Result<Vec<Option<RestoredSource>>> {
        let Some(stored) = &self.restored else {
            return Ok(self.sources.iter().map(|_| None).collect());
        };
        let sources = self.sources.clone();
        let clients = clients.to_vec();
        let snapshot = stored.clone();
        let following = async move { split::follow_renames(&sources, &clients, &snapshot).await };
        let renamed = Task::spawn(&self.handle()?, following).await?;
        let snapshot = renamed.as_ref().unwrap_or(stored);
        split::match_sources(&self.sources, snapshot, self.allow_dropped_state)
    }

    /// Puts a reader together from its connected sources.
    fn assemble(
        &self,
        clients: Vec<AnyClient>,
        enumerator: Option<SplitEnumerator>,
    ) -> Result<SourceReader> {
        let runtime = self.handle()?;
        let mut rules = Vec::new();
        let mut fetched = Vec::new();
        for (index, (named, client)) in self.sources.iter().zip(&clients).enumerate() {
            let fetching = client.fetching();
            rules.push(Rules {
                alignment: self.alignment(index, fetching.can_pause())?,
                idle_after: named.watermarks.idle_timeout(),
                // The adapter for a source that can't pause does its own reading ahead.
                reads_ahead: fetching.can_pause(),
            });
            let settings = FetchSettings {
                fetching,
                intakes: client.intakes(),
                watermarks: named.watermarks.clone(),
                clock: self.clock.clone(),
                retry_deadline: self.retry_deadline,
            };
            fetched.push((client.run_fetcher(), settings));
        }
        let run = self.run();
        let gate = Gate::new(run.watermark, self.seat.is_some());
        let budget = crate::byte_count(self.buffer);
        SourceReader::new(Parts {
            sources: &self.sources,
            scheduler: Scheduler::new(rules, budget, gate, run.floor),
            fetchers: Fetchers::new(fetched, &runtime),
            enumerator,
            membership: self.join_group()?,
            clients: Clients::new(clients, runtime.clone()),
            runtime,
            batch_size: self.batch_size,
            run,
        })
    }

    /// How the gate holds back the splits of the source with this `index`.
    fn alignment(&self, index: usize, can_pause: bool) -> Result<Alignment> {
        let named = &self.sources[index];
        let Some(drift) = named.watermarks.drift() else {
            return Ok(Alignment::None);
        };
        if can_pause {
            return Ok(Alignment::Split(drift.into()));
        }
        if self.allow_unaligned {
            tracing::debug!(source = %named.name, "aligning a source as a whole");
            return Ok(Alignment::Source(drift.into(), index));
        }
        let message = format!(
            "the source {:?} can't pause single splits, so they can't be aligned; set \
             `allow_unaligned_source_splits` to align it as a whole",
            named.name
        );
        Err(Error::new(ErrorKind::Config, message))
    }

    fn join_group(&self) -> Result<Option<Membership>> {
        let Some(seat) = &self.seat else {
            return Ok(None);
        };
        let opened = UNIX_EPOCH.elapsed().unwrap_or_default();
        Membership::new(seat.group.clone(), seat.member, opened).map(Some)
    }

    fn handle(&self) -> Result<Handle> {
        task::runtime(self.runtime.as_ref())
    }

    /// The state in which this run starts.
    fn run(&self) -> RunState {
        match &self.restored {
            Some(snapshot) => snapshot.run().resumed(),
            None => RunState::default(),
        }
    }
}

impl fmt::Debug for ReaderBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReaderBuilder")
            .field("sources", &self.sources)
            .field("buffer", &self.buffer)
            .field("batch_size", &self.batch_size)
            .finish_non_exhaustive()
    }
}
