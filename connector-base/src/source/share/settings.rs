//! The settings of a shared job.

use std::{fmt, sync::Arc, time::Duration};

use crate::{
    Error, ErrorKind, Result, SplitId,
    config::{Setting, quoted},
};

const LONGEST_INTERVAL: Duration = Duration::from_secs(60 * 60);
const LONGEST_NAME: usize = 100;
/// How much of the host's name goes into a member's default name.
const LONGEST_HOST: usize = 63;

pub(super) type Hook = Box<dyn FnMut(&[SplitId]) + Send>;

/// How copies of a job [share](crate::Pipeline::share) its source. A group's name converts into one.
///
/// Each split that a member is assigned is later either revoked or lost. The hooks for those run on
/// the job's own task, between batches, so keep them short.
///
/// # Faults
///
/// A member that fails with an error leaves the group, so its splits move at once. One that was
/// frozen or cut off drops the splits that it has lost, stores nothing for them, and joins again.
/// It may first write some repeats. The membership is a task on the job's runtime, so a step that
/// blocks all of the runtime's threads is like a freeze.
///
/// A member can't hand a split over until it has flushed its outputs. Its other splits pause only
/// for that flush.
///
/// While the group's server is down, members read on and retry, up to the reader's
/// `retry_deadline`. An aligned group stops within one drift. A member that is shut down meanwhile
/// fails after 30 s. If its sink is down too, it first waits for that, up to the producer's
/// `retry_deadline`.
///
/// # Alignment
///
/// Each member takes the minimum over the stored watermarks of all the group's splits.
///
/// | A split that | Holds the group |
/// |---|---|
/// | Has no stored watermark yet | Until its member stores one |
/// | Is between members, or whose member has crashed or stalled | At its stored watermark |
/// | Is idle, or has reached the stop of a bounded read | Not while its member keeps saying so. Each such report lasts three [intervals](Self::interval) and 5 s, on each member's own clock |
/// | Is closed | Until its children are listed. A child that waits for a parent holds nothing |
/// | Is being read by a consumer of another library | Not once its position is seen to move. A warning says that the group isn't aligned with it |
///
/// A member's watermark starts afresh from the stored ones when it starts, and after an aborted
/// transaction. A member that has just started waits up to one interval for the others' idle
/// splits, since it can't tell how long ago they were stored as idle.
pub struct Sharing {
    pub(super) group: Arc<str>,
    pub(super) member: Arc<str>,
    pub(super) interval: Duration,
    pub(super) on_assigned: Option<Hook>,
    pub(super) on_revoked: Option<Hook>,
    pub(super) on_lost: Option<Hook>,
}

impl Sharing {
    /// Shares with every job that names this group: a Kafka consumer group, or a table of Kinesis
    /// leases.
    pub fn new(group: impl Into<String>) -> Self {
        Self {
            group: group.into().into(),
            member: default_name().into(),
            interval: Duration::from_secs(5),
            on_assigned: None,
            on_revoked: None,
            on_lost: None,
        }
    }

    /// How often the outputs are flushed and the positions stored, up to an hour. About this much is
    /// read again after a crash. An aligned member also does so whenever others may be waiting for
    /// it. Default: 5 s.
    #[must_use]
    pub fn interval(mut self, interval: Duration) -> Self {
        self.interval = interval;
        self
    }

    /// What this copy is called in statuses and in the server's own tools: up to 100 ASCII letters,
    /// digits, `.`, `_` and `-`. Give each copy its own. Default: `$HOSTNAME` and a random ending.
    #[must_use]
    pub fn member(mut self, name: impl Into<String>) -> Self {
        self.member = name.into().into();
        self
    }

    /// Calls `hook` with splits that have become this member's, before any of their records.
    #[must_use]
    pub fn on_assigned(mut self, hook: impl FnMut(&[SplitId]) + Send + 'static) -> Self {
        self.on_assigned = Some(Box::new(hook));
        self
    }

    /// Calls `hook` with splits that this member gives up in good order, as it does at its end.
    /// Their records are written and their positions stored, and no other member has them yet.
    #[must_use]
    pub fn on_revoked(mut self, hook: impl FnMut(&[SplitId]) + Send + 'static) -> Self {
        self.on_revoked = Some(Box::new(hook));
        self
    }

    /// Calls `hook` with splits that were taken from this member, or that it had when it failed or
    /// was cancelled. Another member may be reading them already, from their last stored positions.
    #[must_use]
    pub fn on_lost(mut self, hook: impl FnMut(&[SplitId]) + Send + 'static) -> Self {
        self.on_lost = Some(Box::new(hook));
        self
    }

    pub(crate) fn member_name(&self) -> &str {
        &self.member
    }

    pub(crate) fn check(&self) -> Result<()> {
        let is_valid_name = (1..=LONGEST_NAME).contains(&self.member.len())
            && self.member.chars().all(is_allowed_in_name);
        let message = if self.group.trim().is_empty() {
            format!("{} needs the name of a group", Setting::new("share"))
        } else if !is_valid_name {
            format!(
                "{} can't name a member: use 1 to {LONGEST_NAME} ASCII letters, digits, dots, \
                 underscores and hyphens",
                quoted(&self.member)
            )
        } else if self.interval < Duration::from_millis(1) || self.interval > LONGEST_INTERVAL {
            format!(
                "the {} of a shared job must be from a millisecond to an hour, not {:?}",
                Setting::new("interval"),
                self.interval
            )
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Config, message))
    }
}

fn is_allowed_in_name(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-')
}

fn default_name() -> String {
    let mut host = std::env::var("HOSTNAME").unwrap_or_default();
    host.retain(is_allowed_in_name);
    host.truncate(LONGEST_HOST);
    if host.is_empty() {
        host.push_str("member");
    }
    format!("{host}-{:012x}", fastrand::u64(..1 << 48))
}

impl From<&str> for Sharing {
    fn from(group: &str) -> Self {
        Self::new(group)
    }
}

impl From<String> for Sharing {
    fn from(group: String) -> Self {
        Self::new(group)
    }
}

impl fmt::Debug for Sharing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sharing")
            .field("group", &self.group)
            .field("member", &self.member)
            .field("interval", &self.interval)
            .finish_non_exhaustive()
    }
}
