//! Keyed state, timers and operator state, on every backend.

mod backends;
mod cap;
mod changes;
mod everyday;
mod expiry;
mod fixtures;
mod host;
mod keyed;
mod kills;
mod models;
mod sharing;
mod tags;
mod timers;
mod version_2;

use connector_base::state::{AnyBackend, MemoryBackend};
use tempfile::TempDir;

/// One of each. The redb cache is so small that most state is in its file.
fn backends(folder: &TempDir) -> Vec<AnyBackend> {
    vec![
        MemoryBackend::new().into(),
        folder.path().join("file").into(),
        #[cfg(feature = "redb")]
        connector_base::state::RedbBackend::new(folder.path().join("redb"))
            .cache(connector_base::ByteSize::kib(256))
            .into(),
    ]
}
