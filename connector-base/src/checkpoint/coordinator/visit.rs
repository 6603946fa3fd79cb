//! A short hold on a location whose job has stopped, to store a seek there.

use std::time::Duration;

use bytes::Bytes;

use super::{
    Pulse,
    claim::{Claim, Owner},
    vigil::{Vigil, still_running},
};
use crate::{
    Error, ErrorKind, Result,
    checkpoint::Checkpoints,
    storage::{Directory, StoredFile, with_retries},
};

/// The silence after which a job that didn't say that it has ended counts as stopped.
const SILENCE: Duration = Duration::from_secs(5);

/// A location at which no job was running a moment ago.
pub(in crate::checkpoint) struct StoppedJob<'a> {
    settings: &'a Checkpoints,
    directory: &'a Directory,
    owner: Option<Owner>,
}

impl<'a> StoppedJob<'a> {
    /// Fails if a job is running. One with no heartbeat is watched for the interval of `settings` too.
    pub(in crate::checkpoint) async fn confirm(
        settings: &'a Checkpoints,
        directory: &'a Directory,
    ) -> Result<Self> {
        let vigil = Vigil::new(settings, directory, SILENCE);
        Ok(Self {
            settings,
            directory,
            owner: vigil.confirm_stopped().await?,
        })
    }

    /// Stores a seek under a claim of its own, which fences a job that was only frozen. If another
    /// has started meanwhile, that one is left alone.
    pub(in crate::checkpoint) async fn store_seek(self, contents: Bytes) -> Result<()> {
        let claiming = Claim::take_after(self.directory, self.owner);
        let Some(claim) = self.settings.in_time(claiming).await? else {
            return Err(still_running(&self.directory.location()));
        };
        // The last heartbeat lets a standby or another seek go on at once.
        let pulse = Pulse::start(self.directory.clone(), claim.clone())?;
        let stored = self.settings.in_time(self.write(&claim, contents)).await;
        pulse.end().await;
        stored
    }

    async fn write(&self, claim: &Claim, contents: Bytes) -> Result<()> {
        let file = StoredFile::Seek(claim.name(0));
        self.directory.write(&file, contents).await?;
        // If we are still the owner now, any later owner's listing will have the file.
        match with_retries(|| claim.check()).await {
            Err(error) if error.kind() == ErrorKind::Fenced => {
                let message = format!(
                    "a job started at {} just as the seek was stored, and may not have seen it: stop \
                     the job, and inspect its positions",
                    self.directory.location()
                );
                Err(Error::new(ErrorKind::Fenced, message))
            }
            checked => checked,
        }
    }
}
