//! Compares the sources' partitions with those of the outputs that keep them.

use crate::{
    Error, ErrorKind, Identity, Result,
    config::Setting,
    host::Phase,
    source::{discover::SplitEnumerator, erased::NamedSource},
};

pub(super) fn is_any_mirror(outputs: &[Identity]) -> bool {
    outputs
        .iter()
        .any(|output| output.kept_partitions().is_some())
}

/// Refuses an output that has no partition for the records of some split.
pub(super) fn check_partitions(
    sources: &[NamedSource],
    enumerator: &SplitEnumerator,
    outputs: &[Identity],
) -> Result<()> {
    for output in outputs {
        let Some(count) = output.kept_partitions() else {
            continue;
        };
        let snapshot = enumerator.snapshot();
        let mut highest = None;
        for split in snapshot.splits() {
            let source = sources
                .iter()
                .find(|named| &*named.name == split.id.source());
            if let Some(named) = source
                && split.phase != Phase::Closed
                && let Some(number) = named.source.partition(split)?.number()
            {
                highest = highest.max(Some((number, &split.id)));
            }
        }
        if let Some((number, split)) = highest
            && number >= count
        {
            let message = format!(
                "{output} has too few partitions for {}: it has {count}, and {split} needs {}. Add \
                 partitions to it",
                Setting::option("keep_partitions"),
                u64::from(number) + 1
            );
            return Err(Error::new(ErrorKind::Config, message));
        }
    }
    Ok(())
}
