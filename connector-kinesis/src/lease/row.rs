//! A shard's row in the lease table, and the changes that a member can make to it.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

/// What tells our members' ids from those of KCL's workers.
const MEMBER_PREFIX: &str = "connector:";

/// One run of a member, as it signs the leases that it takes.
#[derive(Debug, Clone)]
pub(crate) struct Holder {
    pub(super) id: String,
    /// How long its leases last with no write.
    pub(super) duration: Duration,
}

impl Holder {
    /// `nonce` tells this run from every other of the same name.
    pub(crate) fn new(name: &str, nonce: u64, duration: Duration) -> Self {
        let id = format!("{MEMBER_PREFIX}{name}:{nonce:016x}");
        Self { id, duration }
    }
}

/// The name in the id of one of our members, or `None` for an owner of another kind.
pub(crate) fn member_name(owner: &str) -> Option<&str> {
    let (name, _nonce) = owner.strip_prefix(MEMBER_PREFIX)?.rsplit_once(':')?;
    Some(name)
}

/// How far a shard has been processed, in KCL's terms.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Checkpoint {
    TrimHorizon,
    /// The row doesn't say when that was.
    Latest,
    /// The row doesn't hold the time.
    AtTimestamp,
    /// The last record processed. A `sub_record` of 0 also stands for a plain record.
    After {
        sequence: Arc<str>,
        sub_record: u32,
    },
    ShardEnd,
}

/// A checkpoint, with what one of our members stored together with that very checkpoint.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Progress {
    pub(crate) checkpoint: Checkpoint,
    /// The source's own form of the position. There is none if KCL wrote the checkpoint.
    pub(crate) position: Option<String>,
    /// The base's note, which holds the watermark at the position.
    pub(crate) note: Option<String>,
}

impl Progress {
    /// A checkpoint alone, as KCL writes it.
    pub(crate) fn bare(checkpoint: Checkpoint) -> Self {
        Self {
            checkpoint,
            position: None,
            note: None,
        }
    }

    /// Whether this says where in the shard reading goes on.
    pub(super) fn has_place(&self) -> bool {
        let is_vague = matches!(
            self.checkpoint,
            Checkpoint::Latest | Checkpoint::AtTimestamp
        );
        self.position.is_some() || !is_vague
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Lease {
    pub(crate) shard: String,
    pub(crate) parents: Vec<String>,
    pub(crate) progress: Progress,
    pub(crate) owner: Option<String>,
    pub(super) counter: u64,
    /// The duration of the last member that took it. Members may differ in that setting.
    pub(super) duration: Option<Duration>,
    /// The member that has asked to be handed this lease.
    pub(super) wanted_by: Option<String>,
}

impl Lease {
    /// A lease that nobody has held yet.
    pub(crate) fn new(shard: String, parents: Vec<String>, progress: Progress) -> Self {
        Self {
            shard,
            parents,
            progress,
            owner: None,
            counter: 0,
            duration: None,
            wanted_by: None,
        }
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.progress.checkpoint == Checkpoint::ShardEnd
    }

    pub(super) fn is_owned_by(&self, id: &str) -> bool {
        self.owner.as_deref() == Some(id)
    }

    pub(super) fn is_wanted_by(&self, id: &str) -> bool {
        self.wanted_by.as_deref() == Some(id)
    }

    /// The owner, if that is one of KCL's workers.
    pub(super) fn kcl_worker(&self) -> Option<&str> {
        let owner = self.owner.as_deref();
        owner.filter(|owner| member_name(owner).is_none())
    }
}

/// What a scan of the table has found.
#[derive(Debug, Clone, Default)]
pub(super) struct Scan {
    pub(super) leases: Vec<Lease>,
    pub(super) leader: Option<Leader>,
}

/// The lock of a KCL 3 application's leader.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) struct Leader {
    pub(super) worker: String,
    /// It changes with each of the leader's heartbeats.
    pub(super) version: String,
    /// How long the lock lasts with no heartbeat. It is zero once the lock is released.
    pub(super) duration: Duration,
}

/// One conditional write to a row.
#[derive(Debug, Clone)]
pub(super) struct Write {
    pub(super) shard: String,
    pub(super) change: Change,
    /// When it was decided on, which is before the table can have it.
    pub(super) sent: Instant,
}

#[derive(Debug, Clone)]
pub(super) enum Change {
    /// Becomes the owner and clears any request, if the counter is still `seen`.
    Take {
        seen: u64,
        counter: u64,
        progress: Option<Progress>,
    },
    /// Sets the counter, if the writer is the owner and the counter is lower.
    Renew {
        counter: u64,
        progress: Option<Progress>,
    },
    /// Leaves the lease with no owner, on the same condition. A request stays.
    Release { counter: u64 },
    /// Asks for the lease, if `owner` still has it and nobody else has asked.
    Ask { owner: String },
    /// Takes back the writer's own request.
    Withdraw,
}

/// What the table says to a write. One that fails or times out has no answer, and may yet land.
#[derive(Debug, Clone)]
pub(super) enum Answer {
    /// The row as the write left it.
    Done(Lease),
    /// The condition didn't hold.
    Refused,
}
