//! Works on a location's newest checkpoint, which a running job may discard at any time.

use crate::{
    ErrorKind, Result,
    checkpoint::{RestoredCheckpoint, recovery::Catalog},
    storage::Directory,
};

const TRIES: usize = 8;

/// Gives the newest checkpoint to `work`, and a newer one if that was discarded meanwhile.
pub(super) async fn with_newest<T, F>(
    directory: &Directory,
    work: impl Fn(RestoredCheckpoint) -> F,
) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut tries = 0;
    loop {
        tries += 1;
        let newest = Catalog::read(directory).await?.newest(directory);
        let outcome = match newest {
            Ok(newest) => work(newest).await,
            Err(error) => Err(error),
        };
        // A file that is gone looks like damage, or like no checkpoint at all.
        match outcome {
            Err(error)
                if tries < TRIES
                    && matches!(error.kind(), ErrorKind::CorruptState | ErrorKind::NotFound) =>
            {
                tracing::debug!("looking for a newer checkpoint: {error:#}");
            }
            outcome => return outcome,
        }
    }
}
