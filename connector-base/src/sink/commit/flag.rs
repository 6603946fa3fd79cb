//! What tells a job that no longer has an output whether that has left records unpublished.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Result, runtime::offload, storage::Location};

/// A file that exists while a [`Publisher`](crate::sink::Publisher) may have records that a
/// checkpoint covers and readers can't see.
///
/// Only the sink can read its own state. A job that has dropped the sink can still look for this.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct UnpublishedFlag {
    location: String,
    name: String,
}

impl UnpublishedFlag {
    /// The file `name` in `location`, which is an absolute path or an `s3://` URL. Both are stored
    /// in checkpoints, so they must hold no secret.
    pub fn new(location: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            location: location.into(),
            name: name.into(),
        }
    }

    pub(super) async fn exists(&self) -> Result<bool> {
        if Location::scheme(&self.location).as_deref() == Some("s3") {
            return self.exists_in_s3().await;
        }
        let path = PathBuf::from(&self.location).join(&self.name);
        Ok(offload(move || path.try_exists()).await??)
    }

    /// The sink's own options are gone with it, so the credentials are the environment's.
    #[cfg(feature = "s3")]
    async fn exists_in_s3(&self) -> Result<bool> {
        let prefix = crate::S3Prefix::new(&self.location, &Default::default())?;
        Ok(prefix.head(&self.name).await?.is_some())
    }

    #[cfg(not(feature = "s3"))]
    async fn exists_in_s3(&self) -> Result<bool> {
        let message = "looking in S3 needs the cargo feature `s3`";
        Err(crate::Error::new(crate::ErrorKind::Config, message))
    }
}

/// Shows the file's name.
impl fmt::Display for UnpublishedFlag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
