//! The life of a job: restore, move records, take checkpoints, and end.

use std::{
    task::{Poll, ready},
    time::{Duration, Instant},
};

use tokio::time::MissedTickBehavior;

use super::{
    Refused, Settings, Summary,
    control::Control,
    delivery::Delivery,
    parts::Parts,
    progress::Counts,
    sharing::{self, GroupCommits},
    state::ControlState,
};
use crate::{
    ErrorKind, Producer, Result,
    checkpoint::{Checkpointer, Checkpoints, FirstCheckpoint, JobEnd, MAIN_OUTPUT},
    health::Phase,
    pipeline::steps::{Chain, Flow, Input, Outgoing, paced_batch_size},
    runtime::task,
    sink::Sink,
    source::Holdings,
};

/// How long the job keeps its thread when nothing makes it wait.
const TIME_SLICE: Duration = Duration::from_millis(2);
/// How often the outputs are asked for a failure while there is nothing to send.
const QUIET_CHECK: Duration = Duration::from_secs(1);

pub(in crate::pipeline) async fn run(
    settings: Settings,
    chain: Box<dyn Chain>,
    sink: Box<dyn Sink>,
) -> Result<Summary> {
    let mut job = Job::new(settings, chain, sink)?;
    let result = job.run().await;
    job.end(result).await
}

struct Job {
    control: Control,
    checkpointer: Checkpointer,
    parts: Parts,
    refused: Option<Refused>,
    rate: Option<u64>,
    /// What the servers keep for the last reader that was opened.
    holdings: Option<Holdings>,
    /// What a shared job has in place of checkpoints, while its outputs are open.
    group: Option<GroupCommits>,
}

impl Job {
    fn new(settings: Settings, mut chain: Box<dyn Chain>, sink: Box<dyn Sink>) -> Result<Self> {
        settings.check()?;
        sharing::check(&settings, &mut *chain)?;
        // The timers below would panic outside Tokio.
        task::runtime(None)?;

        let mut reader = settings.reader;
        for source in settings.sources {
            let watermarks = source
                .watermarks
                .with_value_decoder(settings.decoder.clone());
            reader = reader.source(source.name, source.source, watermarks);
        }
        if let Some(rate) = settings.rate {
            reader = reader.batch_size(paced_batch_size(rate));
        }
        let mut parts = Parts::new(reader, chain)?;

        let state = ControlState::new(
            Counts::new(settings.outputs.iter().map(|output| output.name.clone())),
            settings.checkpoints.is_some(),
            settings.shutdown,
            settings.on_progress,
            settings.observers,
        );
        let checkpoints = settings.checkpoints.as_ref();
        if checkpoints.is_some_and(Checkpoints::is_standby) {
            state.report(Phase::Standby);
        } else {
            state.report(Phase::Starting);
        }

        let mut producer = Producer::builder(sink);
        for change in settings.producer {
            producer = change(producer);
        }
        let mut checkpointer =
            Checkpointer::new(settings.checkpoints).output(MAIN_OUTPUT, producer);
        for output in settings.outputs {
            checkpointer = checkpointer.output(output.name, output.producer);
        }
        if let Some(sharing) = settings.sharing {
            checkpointer.set_member(sharing.member_name())?;
            parts.share(sharing, checkpointer.has_transaction())?;
        }
        Ok(Self {
            control: Control::new(state, settings.mailbox),
            checkpointer,
            parts,
            refused: settings.refused,
            rate: settings.rate,
            holdings: None,
            group: None,
        })
    }

    /// Runs from the last checkpoint, and does so again for as long as the checkpointer says that a
    /// restore can mend the failure, as it can an aborted transaction.
    async fn run(&mut self) -> Result<JobEnd> {
        loop {
            let error = match self.run_from_checkpoint().await {
                Ok(end) => return Ok(end),
                Err(error) => error,
            };
            let delay = self.checkpointer.restart_delay(error)?;
            self.control.state().report(Phase::Starting);
            let pause = async move {
                tokio::time::sleep(delay).await;
                Ok(())
            };
            self.control.wait_unless_stopped(pause).await?;
        }
    }

    async fn run_from_checkpoint(&mut self) -> Result<JobEnd> {
        let starting = self.checkpointer.start(&mut self.parts);
        let Some(((reader, member), first)) = self.control.wait_unless_stopped(starting).await?
        else {
            return Ok(JobEnd::Suspended);
        };
        if let Some(member) = member {
            self.control.state().set_member(member);
        }
        self.holdings = Some(reader.holdings());
        self.control.state().open(Input::new(reader, self.rate));

        let result = self.write(first).await;

        self.group = None;
        let state = self.control.state();
        // A shared job's next reader takes over the connection, so that must stay open.
        let is_aborted = matches!(&result, Err(error) if error.kind() == ErrorKind::Aborted);
        let keeps_connection = is_aborted && state.is_shared();
        if let Some(reader) = state.close() {
            if result.is_ok() {
                reader.close().await;
            } else if !state.is_cancelled() && !keeps_connection {
                reader.abandon().await;
            }
        }
        result
    }

    /// Opens the outputs, moves records to them, and closes them.
    async fn write(&mut self, mut first: FirstCheckpoint) -> Result<JobEnd> {
        // This fixes where "latest" is and where each output begins, before any record depends on it.
        if let Some(pending) = first.pending() {
            let reader = self.control.state().input().reader();
            self.parts.snapshot(reader, pending)?;
        }
        let (outputs, outcome) = self.control.wait_for(first.store()).await?;
        self.control.state().end_checkpoint(&outcome);
        self.control.state().watch_fence(Box::pin(outputs.fenced()));

        if self.control.state().is_shared() {
            self.group = Some(GroupCommits::open(&mut self.control, &outputs).await?);
        }

        let mut delivery = Delivery::new(outputs, self.refused.clone());
        let result = self.move_records(&mut delivery).await;
        let outputs = delivery.into_outputs();
        if result.is_ok() {
            self.control.wait_for(outputs.close()).await?;
            return result;
        }
        self.control.state().begin_to_end();
        // A checkpoint that was prepared before the failure is still good.
        if let Err(later) = self.control.wait_for_commit().await {
            tracing::debug!("after a failure: {later:#}");
        }
        if !self.control.state().is_cancelled() {
            outputs.abandon().await;
        }
        result
    }

    /// The loop. It ends once the last checkpoint has completed.
    async fn move_records(&mut self, delivery: &mut Delivery) -> Result<JobEnd> {
        let keep_watermarks = delivery.wants_watermarks();
        let mut quiet = tokio::time::interval(QUIET_CHECK);
        quiet.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut yielded_at = Instant::now();
        let mut step_watch = self.control.state().observers().step_watch();
        self.control.state().report(Phase::Running);
        let end = loop {
            let chain = self.parts.chain();
            let outbox = delivery.outbox();
            let next = self.control.until(|state, cx| {
                let polled = chain.poll(state.input(), outbox, keep_watermarks, cx);
                if polled.is_ready() {
                    return polled;
                }
                // The reader may have just found that other members hold it.
                state.poll_member(cx)?;
                ready!(quiet.poll_tick(cx));
                Poll::Ready(Ok(Flow::Chunk(Outgoing::default())))
            });
            let flow = next.await?;
            step_watch.check(self.parts.chain());
            match flow {
                Flow::Chunk(chunk) => {
                    let delivered = self.control.wait_for(delivery.deliver(chunk)).await?;
                    self.control.state().counts().add_delivered(delivered);
                }
                Flow::Drained if self.control.state().is_stopping() => break JobEnd::Suspended,
                Flow::Drained => self.checkpoint(delivery, Occasion::Routine).await?,
                Flow::End => break JobEnd::Finished,
            }
            if yielded_at.elapsed() >= TIME_SLICE {
                tokio::task::yield_now().await;
                yielded_at = Instant::now();
            }
        };
        tracing::debug!(?end, "the steps have drained, and the job ends");
        if end == JobEnd::Finished && keep_watermarks {
            self.deliver_last_watermark(delivery).await?;
        }
        self.checkpoint(delivery, Occasion::Last).await?;
        self.control.wait_for_commit().await?;
        Ok(end)
    }

    /// A split that ends with its last records gives no watermark for them. Steps act on the end of
    /// input itself, but outputs don't, so they are told how far the input got. A shared job's
    /// input ends only once all members have stored their last rows.
    async fn deliver_last_watermark(&mut self, delivery: &mut Delivery) -> Result<()> {
        let state = self.control.state();
        let Some(watermark) = state.input().reader().last_watermark() else {
            return Ok(());
        };
        let chunk = Outgoing {
            records: Vec::new(),
            watermarks: vec![(0, watermark)],
        };
        let delivered = self.control.wait_for(delivery.deliver(chunk)).await?;
        self.control.state().counts().add_delivered(delivered);
        Ok(())
    }

    /// Takes a checkpoint of steps that are drained, and returns when records may flow again.
    async fn checkpoint(&mut self, delivery: &mut Delivery, occasion: Occasion) -> Result<()> {
        self.control.wait_for_commit().await?;
        let savepoints = self.control.state().begin_checkpoint();
        let finishing = delivery.finish_for_checkpoint();
        let delivered = self.control.wait_for(finishing).await?;
        self.control.state().counts().add_delivered(delivered);

        if let Some(group) = &mut self.group {
            group.commit(&mut self.control, delivery.outputs()).await?;
            if group.has_progressed() {
                self.checkpointer.note_progress();
            }
            return Ok(());
        }

        let mut prepared = self.control.wait_for(delivery.outputs().prepare()).await?;
        if let Some(pending) = prepared.pending() {
            let reader = self.control.state().input().reader();
            self.parts.snapshot(reader, pending)?;
        }
        if occasion == Occasion::Last {
            prepared.require();
        }
        for reply in savepoints {
            // Whoever asked may have stopped waiting.
            prepared.savepoint(move |savepoint| drop(reply.send(savepoint)));
        }
        let committing = self.control.wait_for(prepared.store()).await?;
        self.control.state().watch_checkpoint(committing);
        Ok(())
    }

    /// Discards the checkpoints that this end calls for, and sums the run up.
    async fn end(self, result: Result<JobEnd>) -> Result<Summary> {
        let mut state = self.control.into_state();
        drop(self.parts);
        let mut counts = state.counts().clone();
        counts.set_checkpoints(self.checkpointer.statistics().await);
        let end = match &result {
            Ok(end) => *end,
            Err(error) if state.is_cancelled() && error.kind() == ErrorKind::Closed => {
                JobEnd::Cancelled
            }
            Err(_) => JobEnd::Failed,
        };
        if let Some(mut member) = state.take_member() {
            member.stop(matches!(end, JobEnd::Finished | JobEnd::Suspended));
            if end != JobEnd::Cancelled {
                member.leave().await;
            }
        }
        match self.checkpointer.close(end).await {
            Ok(are_discarded) => {
                if are_discarded && let Some(holdings) = self.holdings {
                    holdings.release().await;
                }
            }
            // The failure that ended the job is the one to report.
            Err(error) if end == JobEnd::Failed => tracing::warn!("{error:#}"),
            Err(error) => return Err(error),
        }
        match result {
            Err(error) if end == JobEnd::Failed => Err(error),
            _ => Ok(Summary::new(end, counts)),
        }
    }
}

/// Why a checkpoint is taken.
#[derive(PartialEq)]
enum Occasion {
    /// The interval has passed, or a savepoint is wanted.
    Routine,
    /// The job ends, so no failure of it is tolerated.
    Last,
}
