//! What workers tell each other, on a timely channel outside the dataflow's progress tracking.
//!
//! Messages from one worker to another keep their order, which checkpoints rely on. None piles up:
//! each follows from a batch, and readers stop while any worker is behind.

use std::{
    collections::{BTreeSet, VecDeque},
    rc::Rc,
};

use connector_base::{
    Bytes, Error, ErrorKind, Identity, Result, SplitId, Timestamp,
    source::{Snapshot, SplitState},
    watermark::{AlignmentLimit, AlignmentReport},
};
use serde::{Deserialize, Serialize};
use timely::{
    Bincode,
    communication::{Pull, Push},
    worker::Worker,
};

use crate::state::States;

/// The worker that finds splits, aligns the readers and stores checkpoints.
pub(crate) const LEADER: usize = 0;

/// An address that no dataflow has. Activating it only keeps the worker from parking.
pub(crate) const NO_OPERATOR: [usize; 1] = [usize::MAX];

/// From any worker to the leader. `changes` counts the [`Down::Changes`] that it has had.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Up {
    /// It has done what a [`Down::Load`] asked.
    Loaded(Loaded),
    Report {
        report: AlignmentReport,
        changes: u64,
    },
    Finished {
        splits: Vec<SplitState>,
        changes: u64,
    },
    /// It has emitted enough in this round.
    EndRound(u64),
    EndOfInput,
    ShutDown,
    /// Its share of the checkpoint. Its operators' state comes with it.
    Share(Snapshot),
}

/// What a worker's dataflow has.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Loaded {
    /// The stored names of its hooks.
    pub(crate) hooks: BTreeSet<String>,
    /// All that its sinks write to.
    pub(crate) outputs: Vec<Identity>,
    /// One of its sinks publishes at a commit.
    pub(crate) publishes: bool,
}

/// A message that has reached the leader.
pub(crate) struct FromWorker {
    pub(crate) worker: usize,
    pub(crate) message: Up,
    pub(crate) states: States,
}

/// From the leader to a worker.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Down {
    /// Build the dataflow, or load it again, and change nothing. The restored state comes with it.
    Load(Load),
    /// The location is claimed, so the sinks may go back to what was loaded last.
    Open,
    /// The job is a standby that was shut down while it waited, so there is nothing to load.
    Stop,
    Changes {
        retire: Vec<SplitId>,
        assign: Vec<SplitState>,
    },
    NoMoreSplits,
    Limit(AlignmentLimit),
    NextRound,
    /// Ends the epoch. After the last one nothing more is read.
    Cut {
        is_last: bool,
        /// If all input has ended, the watermark that the furthest split has reached.
        last_watermark: Option<Timestamp>,
    },
    Settled(Settled),
}

/// What a worker starts from.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Load {
    /// It has the restored watermark and no split.
    pub(crate) snapshot: Snapshot,
    /// The job takes checkpoints.
    pub(crate) is_stored: bool,
    pub(crate) job_id: Option<String>,
}

/// A checkpoint is over, stored or not.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Settled {
    pub(crate) is_stored: bool,
    /// Set if it was the job's last.
    pub(crate) end: Option<End>,
    /// The job's end has discarded its checkpoints.
    pub(crate) are_checkpoints_gone: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum End {
    Finished,
    Suspended,
}

#[derive(Debug, Serialize, Deserialize)]
enum Message {
    Up(Up),
    Down(Down),
    Failed { kind: String, text: String },
}

/// Timely's codec isn't self-describing, as positions need, so the message inside is JSON.
#[derive(Serialize, Deserialize)]
struct Frame {
    from: usize,
    message: Bytes,
    states: States,
}

pub(crate) struct Link {
    index: usize,
    peers: Vec<Box<dyn Push<Bincode<Frame>>>>,
    inbox: Box<dyn Pull<Bincode<Frame>>>,
    ups: VecDeque<FromWorker>,
    downs: VecDeque<(Down, States)>,
    /// Another worker has failed, and has told everyone.
    has_peer_failed: bool,
}

impl Link {
    pub(crate) fn new(worker: &Worker) -> Self {
        let (peers, inbox) = worker.allocate(worker.new_identifier(), Rc::new(NO_OPERATOR));
        Self {
            index: worker.index(),
            peers,
            inbox,
            ups: VecDeque::new(),
            downs: VecDeque::new(),
            has_peer_failed: false,
        }
    }

    pub(crate) fn peers(&self) -> usize {
        self.peers.len()
    }

    pub(crate) fn tell_leader(&mut self, message: Up) {
        self.send_up(message, States::new());
    }

    pub(crate) fn send_up(&mut self, message: Up, states: States) {
        if self.index == LEADER {
            self.ups.push_back(FromWorker {
                worker: LEADER,
                message,
                states,
            });
        } else {
            self.send(LEADER, &Message::Up(message), states);
        }
    }

    pub(crate) fn tell(&mut self, worker: usize, message: Down) {
        self.send_down(worker, message, States::new());
    }

    pub(crate) fn tell_all(&mut self, message: impl Fn() -> Down) {
        for worker in 0..self.peers() {
            self.tell(worker, message());
        }
    }

    pub(crate) fn send_down(&mut self, worker: usize, message: Down, states: States) {
        if worker == self.index {
            self.downs.push_back((message, states));
        } else {
            self.send(worker, &Message::Down(message), states);
        }
    }

    /// Stops the other workers, which would otherwise wait for this one for ever.
    pub(crate) fn fail(&mut self, error: &Error) {
        if self.has_peer_failed {
            return;
        }
        let message = Message::Failed {
            kind: format!("{:?}", error.kind()),
            text: format!("{error:#}"),
        };
        for worker in 0..self.peers() {
            if worker != self.index {
                self.send(worker, &message, States::new());
            }
        }
    }

    fn send(&mut self, worker: usize, message: &Message, states: States) {
        let json = serde_json::to_vec(message).expect("messages have only string keys");
        let frame = Frame {
            from: self.index,
            message: json.into(),
            states,
        };
        self.peers[worker].send(frame.into());
        self.peers[worker].done();
    }

    /// Sorts what has arrived into `ups` and `downs`. Another worker's failure is an error here too.
    pub(crate) fn receive(&mut self) -> Result<()> {
        while let Some(Bincode { payload: frame }) = self.inbox.recv() {
            let from = frame.from;
            let message = serde_json::from_slice(&frame.message).map_err(|cause| {
                let message = format!("worker {from} can't be understood; run one build on all");
                Error::new(ErrorKind::InvalidData, message).with_source(cause)
            })?;
            match message {
                Message::Up(up) => self.ups.push_back(FromWorker {
                    worker: from,
                    message: up,
                    states: frame.states,
                }),
                Message::Down(down) => self.downs.push_back((down, frame.states)),
                Message::Failed { kind, text } => {
                    self.has_peer_failed = true;
                    let text = format!("worker {from} failed: {text}");
                    return Err(Error::new(kind_named(&kind), text));
                }
            }
        }
        Ok(())
    }

    /// The next message for the leader that has been received.
    pub(crate) fn next_up(&mut self) -> Option<FromWorker> {
        self.ups.pop_front()
    }

    /// The next message from the leader that has been received.
    pub(crate) fn next_down(&mut self) -> Option<(Down, States)> {
        self.downs.pop_front()
    }

    pub(crate) fn has_unread(&self) -> bool {
        !self.ups.is_empty() || !self.downs.is_empty()
    }
}

fn kind_named(name: &str) -> ErrorKind {
    use ErrorKind as K;
    let kinds = [
        K::Config,
        K::Authentication,
        K::NotFound,
        K::Throttled,
        K::Unavailable,
        K::DataLoss,
        K::Fenced,
        K::Locked,
        K::Aborted,
        K::CorruptState,
        K::TooLarge,
        K::InvalidData,
        K::Io,
        K::Closed,
    ];
    let named = kinds.into_iter().find(|kind| format!("{kind:?}") == name);
    named.unwrap_or(K::Other)
}
