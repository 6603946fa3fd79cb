//! What worker 0 does for all: it finds splits, aligns the readers, ends rounds and gathers checkpoints.
//!
//! No record passes here. `starting` has the workers load a checkpoint, `placement` gives each split to
//! a worker, `alignment` bounds their drift, and `checkpoints` stores what they give at each cut.
//!
//! # How a job works
//!
//! | Concern | Mechanism |
//! |---|---|
//! | Splits | Worker 0 runs the one enumerator, and gives each new split to the worker with the fewest. A child shard starts once its parents have closed, wherever they were |
//! | Time | A `Time` is an epoch, a round and a watermark, ordered as a product. A batch is one message, at the latest time that makes none of its records late. A record's own event time is in the record |
//! | Alignment | Readers report to worker 0, which sends the cluster's watermark back. So the drift promise holds across workers, and one with no split holds nothing. A lone worker sends no reports, and its batches may span several watermarks |
//! | Backpressure | A round ends for all when any worker has emitted a quarter of `in_flight` in it. Its bytes count until it has left every output |
//! | Start | Every worker builds its dataflow from the last checkpoint, and connects and checks its sinks. Only then does worker 0 claim the location, so a second copy with a mistake leaves the running job alone. `Job::checkpoints` lists the exceptions |
//! | Checkpoints | Worker 0 drives the base's `Checkpointer`. It ends the epoch. Each worker snapshots its reader and reads on. Operators and sinks save their state as the epoch passes them, and worker 0 stores it all. Nothing is read before the first checkpoint |
//! | Failure | An error or a panic on one worker is an error on all. When a process dies, timely panics in the others |

mod alignment;
mod checkpoints;
mod placement;
mod starting;

use std::task::{Context, Poll};

use connector_base::{
    Result, Timestamp,
    source::{Snapshot, SplitEnumerator},
};
use tokio::sync::oneshot;

use crate::{
    link::{Down, End, FromWorker, Link, Up},
    state::States,
};
use alignment::Alignment;
use checkpoints::{CheckpointTask, Contents, Event};
use placement::{Orders, Placement};
pub(crate) use starting::StartingLeader;

pub(crate) struct Leader {
    enumerator: SplitEnumerator,
    /// The enumerator may still find splits.
    is_listing: bool,
    placement: Placement,
    /// A lone worker's reader aligns itself.
    alignment: Option<Alignment>,
    round: u64,
    checkpoints: CheckpointTask,
    gathering: Option<Gathering>,
    /// How many workers have reached the end of their input.
    ended_workers: usize,
    /// The highest watermark of any split that has finished.
    furthest: Option<Timestamp>,
    is_shutting_down: bool,
    /// The last checkpoint has been settled.
    is_done: bool,
}

/// A checkpoint that has been cut, and waits for the workers' shares.
struct Gathering {
    enumerator: Snapshot,
    readers: Vec<Snapshot>,
    states: States,
    end: Option<End>,
    reply: oneshot::Sender<Contents>,
}

impl Leader {
    fn new(enumerator: SplitEnumerator, checkpoints: CheckpointTask, workers: usize) -> Self {
        Self {
            enumerator,
            is_listing: true,
            placement: Placement::new(workers),
            alignment: (workers > 1).then(|| Alignment::new(workers)),
            round: 0,
            checkpoints,
            gathering: None,
            ended_workers: 0,
            furthest: None,
            is_shutting_down: false,
            is_done: false,
        }
    }

    pub(crate) fn step(&mut self, cx: &mut Context<'_>, link: &mut Link) -> Result<()> {
        if self.is_done {
            while link.next_up().is_some() {}
            return Ok(());
        }
        // The first splits must hold the group before any report can move it.
        self.discover(cx, link)?;
        let mut has_heard = false;
        while let Some(received) = link.next_up() {
            self.hear(received, link)?;
            has_heard = true;
        }
        if has_heard {
            // A split that has finished may have children.
            self.discover(cx, link)?;
        }
        if let Some(alignment) = &mut self.alignment {
            alignment.announce(link)?;
        }
        while !self.is_done
            && let Poll::Ready(event) = self.checkpoints.poll(cx)?
        {
            match event {
                Event::Due(reply) => self.cut(reply, link),
                Event::Settled(settled) => {
                    self.is_done = settled.end.is_some();
                    link.tell_all(|| Down::Settled(settled));
                }
                Event::Load(_) | Event::Claimed(_) => unreachable!("a job starts only once"),
            }
        }
        Ok(())
    }

    fn shut_down(&mut self) {
        self.is_shutting_down = true;
        self.checkpoints.hurry();
    }

    fn discover(&mut self, cx: &mut Context<'_>, link: &mut Link) -> Result<()> {
        while self.is_listing
            && let Poll::Ready(changes) = self.enumerator.poll_next(cx)?
        {
            let Some(changes) = changes else {
                self.is_listing = false;
                link.tell_all(|| Down::NoMoreSplits);
                break;
            };
            if let Some(alignment) = &self.alignment {
                alignment.apply(&changes);
            }
            for (worker, Orders { retire, assign }) in self.placement.place(changes) {
                link.tell(worker, Down::Changes { retire, assign });
            }
        }
        Ok(())
    }

    fn hear(&mut self, received: FromWorker, link: &mut Link) -> Result<()> {
        let FromWorker {
            worker,
            message,
            states,
        } = received;
        match message {
            Up::Loaded(_) => unreachable!("all workers have loaded before the claim"),
            Up::Report { report, changes } => {
                if let Some(alignment) = &mut self.alignment {
                    alignment.report(worker, &report, changes)?;
                }
            }
            Up::Finished { splits, changes } => {
                for split in splits {
                    if self.placement.finish(split.id(), worker, changes) {
                        self.furthest = self.furthest.max(split.watermark());
                        self.enumerator.update(split);
                    }
                }
            }
            Up::EndRound(round) if round == self.round => {
                self.round += 1;
                link.tell_all(|| Down::NextRound);
            }
            // Another worker has already asked for that round to end.
            Up::EndRound(_) => {}
            Up::EndOfInput => {
                self.ended_workers += 1;
                if self.ended_workers == link.peers() {
                    self.checkpoints.hurry();
                }
            }
            Up::ShutDown => {
                tracing::debug!(worker, "a worker has asked the job to shut down");
                self.shut_down();
            }
            Up::Share(snapshot) => self.gather(snapshot, states, link.peers())?,
        }
        Ok(())
    }

    /// Every change sent before this reaches its reader before the cut does, and none sent after.
    /// So each split is in the enumerator's snapshot, and up to date there or in one reader's.
    fn cut(&mut self, reply: oneshot::Sender<Contents>, link: &mut Link) {
        debug_assert!(self.gathering.is_none(), "one checkpoint runs at a time");
        let end = if self.ended_workers == link.peers() {
            Some(End::Finished)
        } else if self.is_shutting_down {
            Some(End::Suspended)
        } else {
            None
        };
        tracing::debug!(?end, "cutting a checkpoint on every worker");
        let is_last = end.is_some();
        let last_watermark = self.furthest.filter(|_| end == Some(End::Finished));
        link.tell_all(|| Down::Cut {
            is_last,
            last_watermark,
        });
        self.gathering = Some(Gathering {
            enumerator: self.enumerator.snapshot(),
            readers: Vec::new(),
            states: States::new(),
            end,
            reply,
        });
    }

    fn gather(&mut self, reader: Snapshot, states: States, workers: usize) -> Result<()> {
        let mut gathering = self.gathering.take().expect("a share answers a cut");
        gathering.readers.push(reader);
        for (name, parts) in states {
            gathering.states.entry(name).or_default().extend(parts);
        }
        if gathering.readers.len() < workers {
            self.gathering = Some(gathering);
            return Ok(());
        }
        // If the task has stopped, its next poll says so.
        let _ = gathering.reply.send(Contents {
            snapshot: gathering.enumerator.merge(gathering.readers)?,
            states: gathering.states,
            end: gathering.end,
        });
        Ok(())
    }
}
