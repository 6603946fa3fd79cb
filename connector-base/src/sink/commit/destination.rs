//! What a checkpoint knows of where its records went, and how.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::UnpublishedFlag;
use crate::{Error, ErrorKind, Identity, Result};

const VERSION: u32 = 1;

/// Where a sink writes, and whether it does so in transactions.
///
/// A host stores it in each checkpoint, and gives it to
/// [`InspectedSink::check_resume`](super::InspectedSink::check_resume) at a restore.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Destination {
    version: u32,
    kind: String,
    identity: Option<Identity>,
    is_transactional: bool,
    transactional_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    unpublished_flag: Option<UnpublishedFlag>,
}

impl Destination {
    /// A destination of which nothing more is known.
    pub(crate) fn new(kind: &str, is_transactional: bool) -> Self {
        Self {
            version: VERSION,
            kind: kind.to_owned(),
            identity: None,
            is_transactional,
            transactional_id: None,
            unpublished_flag: None,
        }
    }

    pub(super) fn with_identity(mut self, identity: Option<Identity>) -> Self {
        self.identity = identity;
        self
    }

    pub(super) fn with_transactional_id(mut self, id: Option<String>) -> Self {
        self.transactional_id = id;
        self
    }

    pub(super) fn with_unpublished_flag(mut self, flag: Option<UnpublishedFlag>) -> Self {
        self.unpublished_flag = flag;
        self
    }

    /// Refuses to go on without this stored destination while its [`UnpublishedFlag`] exists. If
    /// that can't be looked for, it only warns, since the place may be gone for good.
    pub async fn check_abandon(&self) -> Result<()> {
        let Some(flag) = &self.unpublished_flag else {
            return Ok(());
        };
        match flag.exists().await {
            Ok(false) => Ok(()),
            Ok(true) => {
                let message = format!(
                    "the checkpoint covers records that may not be published yet in {self}, and \
                     this job would lose them: run the job with that output, under its old name, \
                     and stop it cleanly, and then drop or change the output. To go on without \
                     them, remove {flag} there"
                );
                Err(Error::new(ErrorKind::Config, message))
            }
            Err(error) => {
                tracing::warn!(
                    "can't tell whether the checkpoint's last records were published in {self}: \
                     {error:#}"
                );
                Ok(())
            }
        }
    }

    /// The sink's kind, such as `kafka`.
    pub fn kind(&self) -> &str {
        &self.kind
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.is_transactional
    }

    /// The id under which it writes exactly once, if it does.
    pub fn transactional_id(&self) -> Option<&str> {
        self.transactional_id.as_deref()
    }

    /// Whether both write in transactions, and are not known to have different ones.
    pub(crate) fn shares_a_transaction_with(&self, other: &Self) -> bool {
        self.is_transactional
            && other.is_transactional
            && self.kind == other.kind
            && !self.has_another_id_than(other)
    }

    /// Whether both have a transactional id, and not the same one.
    pub(crate) fn has_another_id_than(&self, other: &Self) -> bool {
        match (&self.transactional_id, &other.transactional_id) {
            (Some(one), Some(another)) => one != another,
            _ => false,
        }
    }

    /// Whether the two are known to be different places.
    pub(super) fn is_apart_from(&self, other: &Self) -> bool {
        let ids_differ = match (&self.identity, &other.identity) {
            (Some(one), Some(another)) => !one.matches(another),
            _ => false,
        };
        self.kind != other.kind || ids_differ
    }

    /// The stored form: JSON with a version. Every later release reads it.
    pub fn to_bytes(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a destination holds only text, numbers and flags")
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged = |cause| {
            let message = "the checkpoint's destination is damaged; restore an earlier one";
            Error::new(ErrorKind::CorruptState, message).with_source(cause)
        };
        let Versioned { version } = serde_json::from_slice(bytes).map_err(damaged)?;
        if version != VERSION {
            let message = format!(
                "the checkpoint's destination has format version {version}, and this release reads \
                 {VERSION}; use the release that wrote it, or a later one"
            );
            return Err(Error::new(ErrorKind::CorruptState, message));
        }
        serde_json::from_slice(bytes).map_err(damaged)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.identity {
            Some(identity) => identity.fmt(f),
            None => write!(f, "a {} sink", self.kind),
        }
    }
}
