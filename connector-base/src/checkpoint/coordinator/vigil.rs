//! A standby's watch over a location, until its owner has ended or fallen silent.
//!
//! Silence is the sum of the standby's own sleeps between looks that showed the same thing. So it
//! takes in no other machine's clock, no time for which the storage didn't answer, and no time for
//! which the standby itself was frozen.

use std::time::Duration;

use bytesize::ByteSize;
use tokio::time::Instant;

use super::claim::{Claim, Owner};
use crate::{
    Error, ErrorKind, Result,
    checkpoint::{Checkpoints, format::Heartbeat},
    config::Setting,
    runtime::retry::WarningRate,
    storage::{CHECKPOINTS, Directory, HEARTBEATS, StoredFile},
};

const MAX_HEARTBEAT: ByteSize = ByteSize::kib(64);

/// What one look at a location showed. Any difference between two is a sign of life.
#[derive(Debug, PartialEq, Eq)]
struct Sighting {
    owner: Owner,
    /// The owner's newest heartbeat, or the newest file of a checkpoint if it has none.
    newest: Option<StoredFile>,
    heartbeat: Option<Heartbeat>,
}

pub(super) struct Vigil<'a> {
    settings: &'a Checkpoints,
    directory: &'a Directory,
    /// The silence after which an owner with a heartbeat counts as dead.
    limit: Duration,
    last: Option<Sighting>,
    /// For how long every look has shown `last`.
    silence: Duration,
    has_waited: bool,
    /// The last owner for which it has warned that there is no heartbeat.
    warned_of: Option<Owner>,
}

impl<'a> Vigil<'a> {
    pub(super) fn new(
        settings: &'a Checkpoints,
        directory: &'a Directory,
        limit: Duration,
    ) -> Self {
        Self {
            settings,
            directory,
            limit,
            last: None,
            silence: Duration::ZERO,
            has_waited: false,
            warned_of: None,
        }
    }

    /// Waits until the location is this copy's.
    pub(super) async fn claim(mut self) -> Result<Claim> {
        let settings = self.settings;
        let mut warnings = WarningRate::default();
        loop {
            let failure = match settings.in_time(self.look()).await {
                Ok(sighting) => match settings.in_time(self.act_on(sighting)).await {
                    Ok(Some(claim)) => return Ok(claim),
                    Ok(None) => None,
                    Err(error) if error.is_retryable() => Some(error),
                    Err(error) => return Err(error),
                },
                Err(error) if error.kind() == ErrorKind::CorruptState => return Err(error),
                Err(error) => Some(error),
            };
            if let Some(error) = failure {
                // The owner may be cut off from the storage too, so it gets its whole time again.
                self.last = None;
                if warnings.allows(Instant::now()) {
                    tracing::warn!(
                        "can't tell whether another copy runs, so this waits: {error:#}"
                    );
                }
            }
            tokio::time::sleep(Heartbeat::INTERVAL).await;
            self.silence += Heartbeat::INTERVAL;
        }
    }

    /// Watches until the owner has ended or been silent for long enough, and gives it. It claims
    /// nothing, and fails at the first sign of life.
    pub(super) async fn confirm_stopped(mut self) -> Result<Option<Owner>> {
        let Some(first) = self.settings.in_time(self.look()).await? else {
            return Ok(None);
        };
        let limit = match first.heartbeat {
            Some(Heartbeat::Ended) => return Ok(Some(first.owner)),
            Some(Heartbeat::Running) => self.limit,
            None => self.limit.saturating_add(self.settings.interval()),
        };
        let location = self.directory.location();
        tracing::info!("watching for up to {limit:.0?} whether a job is running at {location}");
        while self.silence < limit {
            tokio::time::sleep(Heartbeat::INTERVAL).await;
            self.silence += Heartbeat::INTERVAL;
            match self.settings.in_time(self.look()).await? {
                Some(sighting) if sighting == first => {}
                Some(sighting) if sighting.heartbeat == Some(Heartbeat::Ended) => {
                    return Ok(Some(sighting.owner));
                }
                _ => return Err(still_running(&location)),
            }
        }
        Ok(Some(first.owner))
    }

    /// Gives `None` for a location that has never had an owner.
    async fn look(&self) -> Result<Option<Sighting>> {
        let owner = match Owner::of(self.directory).await {
            // The first claim makes the folder.
            Err(error) if error.kind() == ErrorKind::NotFound && !self.has_waited => None,
            owner => owner?,
        };
        let Some(owner) = owner else {
            if !self.has_waited {
                return Ok(None);
            }
            // Starting afresh would write every record again, and the disk may only be unmounted.
            let message = format!("the checkpoints at {} are gone", self.directory.location());
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        let mut heartbeats = self.directory.list(HEARTBEATS).await?;
        heartbeats.retain(|file| owner.wrote(file));
        let Some(newest) = heartbeats.pop() else {
            return Ok(Some(Sighting {
                owner,
                newest: self.directory.list(CHECKPOINTS).await?.pop(),
                heartbeat: None,
            }));
        };
        let heartbeat = match self.directory.read(&newest, MAX_HEARTBEAT).await? {
            Some(bytes) => Heartbeat::decode(&bytes)?,
            // The next one has replaced it since the listing.
            None => Heartbeat::Running,
        };
        Ok(Some(Sighting {
            owner,
            newest: Some(newest),
            heartbeat: Some(heartbeat),
        }))
    }

    /// Claims the location if it is free, unless another standby is quicker.
    async fn act_on(&mut self, sighting: Option<Sighting>) -> Result<Option<Claim>> {
        let Some(sighting) = sighting else {
            return Claim::take_after(self.directory, None).await;
        };
        if self.last.as_ref() != Some(&sighting) {
            self.silence = Duration::ZERO;
        }
        let owner = sighting.owner;
        let is_free = match sighting.heartbeat {
            Some(Heartbeat::Ended) => true,
            Some(Heartbeat::Running) => self.silence >= self.limit,
            None => self.has_missed_a_checkpoint(owner),
        };
        self.last = Some(sighting);
        let location = self.directory.location();
        if is_free && let Some(claim) = Claim::take_after(self.directory, Some(owner)).await? {
            if self.silence >= self.limit {
                let silence = self.silence;
                tracing::warn!("taking over {location}, whose owner was silent for {silence:?}");
            } else if self.has_waited {
                tracing::info!("taking over {location}, whose owner has ended");
            }
            return Ok(Some(claim));
        }
        if !self.has_waited {
            tracing::info!("standing by, since another copy has the checkpoints at {location}");
            self.has_waited = true;
        }
        Ok(None)
    }

    /// Judges an owner with no heartbeat, which is taken to have this copy's checkpoint interval.
    fn has_missed_a_checkpoint(&mut self, owner: Owner) -> bool {
        let limit = self.limit.saturating_add(self.settings.interval());
        if self.silence >= self.limit && self.warned_of != Some(owner) {
            self.warned_of = Some(owner);
            tracing::warn!(
                "the last owner of {} has no heartbeat, as with an older release, so it counts as \
                 alive until it has stored no checkpoint for {limit:?}; if it has stopped, a start \
                 without {} takes over at once",
                self.directory.location(),
                Setting::new("standby")
            );
        }
        self.silence >= limit
    }
}

pub(super) fn still_running(location: &str) -> Error {
    let message = format!("a job is running at {location}: stop it first, and any standby too");
    Error::new(ErrorKind::Locked, message)
}
