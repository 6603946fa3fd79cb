//! The outcome of an id's last transaction, and carrying it to a partition that Kafka has skipped.

use std::ops::RangeInclusive;

use connector_base::{Error, ErrorKind, Result};

use super::leaders::{self, Open, Survey, name};
use crate::client::{
    Cluster,
    wire::{
        hanging::WriteTxnMarker,
        producer_id::ProducerId,
        transactions::{Partition, Phase, Transaction},
    },
};

/// What the coordinator knew of the id's last transaction.
pub(super) struct Past {
    pub(super) producer_id: i64,
    /// No earlier writer had a later epoch.
    epoch: i16,
    /// Whether it committed, and the epochs in which its records may have been written.
    outcome: Option<(bool, RangeInclusive<i16>)>,
}

impl Past {
    pub(super) fn new(last: &Transaction, survey: &Survey, progress: Option<&Partition>) -> Self {
        let epoch = last.producer.epoch;
        // A timeout, a fencing and the second protocol all raise the epoch as they end a
        // transaction. Each commit has a marker, so the progress topic shows whether this one did.
        let mut states = survey.states.iter();
        let has_kept_epoch = states.any(|(partition, state)| {
            Some(partition) == progress && state.epoch == epoch && state.has_written
        });
        let before = epoch.saturating_sub(1);
        let outcome = match last.phase {
            // A member of a group has no marker. Its id is one process's, which has seen every
            // earlier transaction end.
            Phase::Committed if progress.is_none() => Some((true, before..=epoch)),
            Phase::Committed if has_kept_epoch => Some((true, epoch..=epoch)),
            Phase::Committed => Some((true, before..=before)),
            Phase::Aborted => Some((false, before..=epoch)),
            Phase::Open | Phase::Ending | Phase::Empty => None,
        };
        Self {
            producer_id: last.producer.id,
            epoch,
            outcome,
        }
    }

    /// A transaction that `producer` has just committed.
    pub(super) fn committed_by(producer: ProducerId) -> Self {
        Self {
            producer_id: producer.id,
            epoch: producer.epoch,
            outcome: Some((true, producer.epoch..=producer.epoch)),
        }
    }

    /// Any transaction of the same producer, with no knowledge of its outcome.
    pub(super) fn undecided(&self) -> Self {
        Self {
            producer_id: self.producer_id,
            epoch: i16::MAX,
            outcome: None,
        }
    }

    /// Whether the transaction that last wrote in `epoch` committed, if that is known.
    fn has_committed(&self, epoch: i16) -> Option<bool> {
        let (committed, epochs) = self.outcome.as_ref()?;
        epochs.contains(&epoch).then_some(*committed)
    }
}

/// Ends each transaction of the `past` that `survey` shows to be open, the way it was decided.
pub(super) async fn finish(cluster: &Cluster, past: &Past, survey: &Survey) -> Result<()> {
    for open in survey.open(past.epoch) {
        let Some(commit) = past.has_committed(open.epoch) else {
            return Err(unknown_outcome(&open));
        };
        if cluster.version::<WriteTxnMarker<'_>>().is_none() {
            return Err(may_not_end(&open, commit));
        }
        let code = leaders::end(cluster, past.producer_id, &open, commit).await?;
        if code.kind() == ErrorKind::Authentication {
            return Err(may_not_end(&open, commit));
        }
        code.check(&format!("WriteTxnMarkers for {}", name(&open.partition)))?;
        let outcome = if commit { "committed" } else { "aborted" };
        tracing::warn!(
            "{}; it is now {outcome} there, as was decided",
            hanging(&open)
        );
    }
    Ok(())
}

fn hanging(open: &Open) -> String {
    format!(
        "Kafka has left a transaction of this job open in {} from offset {} (KAFKA-20734)",
        name(&open.partition),
        open.first_offset
    )
}

fn abort_command(open: &Open) -> String {
    let (topic, number) = &open.partition;
    format!(
        "`kafka-transactions.sh abort --topic {topic} --partition {number} --start-offset {}`",
        open.first_offset
    )
}

fn may_not_end(open: &Open, commit: bool) -> Error {
    let rerun = "start the job once as a user who may alter the cluster";
    let way_out = if commit {
        format!("It had committed, so don't abort it: {rerun}")
    } else {
        format!("It was aborted: run {}, or {rerun}", abort_command(open))
    };
    let message = format!("{}, and this user may not end it. {way_out}", hanging(open));
    Error::new(ErrorKind::Authentication, message)
}

fn unknown_outcome(open: &Open) -> Error {
    let message = format!(
        "{}, and no longer tells whether it committed; the topic __transaction_state shows that. \
         If it was aborted, run {}. If it committed, that command would drop its records, which \
         must then be written again from a savepoint under a new id",
        hanging(open),
        abort_command(open)
    );
    Error::new(ErrorKind::CorruptState, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::wire::hanging::ProducerState;

    /// The outcomes for records of the epochs 3, 4 and 5, when the coordinator is at epoch 5.
    fn outcomes(phase: Phase, progress_epoch: i16, has_written: bool) -> [Option<bool>; 3] {
        let progress: Partition = ("progress".into(), 0);
        let last = Transaction {
            phase,
            started_millis: 0,
            producer: ProducerId { id: 1, epoch: 5 },
            partitions: Vec::new(),
        };
        let state = ProducerState {
            epoch: progress_epoch,
            has_written,
            coordinator_epoch: 0,
            open_from: None,
        };
        let survey = Survey {
            states: vec![(progress.clone(), state)],
            hidden: Vec::new(),
        };
        let past = Past::new(&last, &survey, Some(&progress));
        [3, 4, 5].map(|epoch| past.has_committed(epoch))
    }

    #[test]
    fn a_commit_covers_only_the_epoch_of_its_marker() {
        let first_protocol = outcomes(Phase::Committed, 5, true);
        assert_eq!(first_protocol, [None, None, Some(true)]);
        let second_protocol = outcomes(Phase::Committed, 5, false);
        assert_eq!(second_protocol, [None, Some(true), None]);
        let with_the_progress_skipped = outcomes(Phase::Committed, 4, true);
        assert_eq!(with_the_progress_skipped, second_protocol);
    }

    #[test]
    fn nothing_older_than_the_last_transaction_is_aborted() {
        let aborted = outcomes(Phase::Aborted, 4, true);
        assert_eq!(aborted, [None, Some(false), Some(false)]);
        assert_eq!(outcomes(Phase::Empty, 4, true), [None; 3]);
    }
}
