//! How a job that shares its source commits: to the group's rows, in place of a checkpoint.

use std::{any::Any, sync::Arc};

use super::{Settings, control::Control};
use crate::{
    Error, ErrorKind, Result, checkpoint::Outputs, config::Setting, pipeline::steps::Chain,
    sink::Output, source::foreign_transaction,
};

/// A run that has come through this many commits is sound, even if it has had no record to send.
const CUTS_OF_A_QUIET_RUN: u64 = 10;

/// Refuses what a job can't have if it is shared.
pub(super) fn check(settings: &Settings, chain: &mut dyn Chain) -> Result<()> {
    let Some(sharing) = &settings.sharing else {
        return Ok(());
    };
    sharing.check()?;
    let share = Setting::new("share");
    let standby = Setting::new("standby");
    let steps = chain.steps();
    if let Some((_, step)) = steps.iter().find_map(|step| step.state()) {
        let message = format!(
            "the step {step:?} has state, which wouldn't follow a split to another member: in \
             place of {share}, use checkpoints and {standby} to have one copy take over from \
             another, or run the job on timely to spread its state over machines"
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    if settings.checkpoints.is_some() {
        let message = format!(
            "a shared job keeps its positions in its group, and a checkpoint would have others: \
             leave out {}, or use {standby} in place of {share}",
            Setting::new("checkpoint")
        );
        return Err(Error::new(ErrorKind::Config, message));
    }
    Ok(())
}

/// The commits of one run of a shared job.
pub(super) struct GroupCommits {
    transaction: Option<Transaction>,
}

struct Transaction {
    /// One of the outputs that write in it.
    output: Output,
    /// What the source's connector adds the rows to.
    shared: Arc<dyn Any + Send + Sync>,
    /// How many records had been sent in transactions at the last cut.
    records: u64,
    cuts: u64,
}

impl GroupCommits {
    /// Checks that the group can commit in the outputs' transaction, if they have one, and joins it.
    pub(super) async fn open(control: &mut Control, outputs: &Outputs) -> Result<Self> {
        let mut transaction = None;
        if let Some(output) = transactional(outputs).first() {
            let transactions = output.transactions()?;
            let shared = transactions.shared().ok_or_else(foreign_transaction)?;
            let (member, _) = control.state().member();
            let interval = member.interval();
            if let Some(timeout) = transactions.timeout()
                && interval > timeout / 2
            {
                let message = format!(
                    "a shared job that writes exactly once needs an interval of at most half the \
                     transaction timeout, {timeout:?}, not {interval:?}: lower {} or raise the \
                     timeout",
                    Setting::new("interval")
                );
                return Err(Error::new(ErrorKind::Config, message));
            }
            let checking = member.check_transaction(shared.clone());
            control.wait_for(checking).await?;
            transaction = Some(Transaction {
                output: output.share(),
                shared,
                records: 0,
                cuts: 0,
            });
        }
        let (member, _) = control.state().member();
        member.join();
        Ok(Self { transaction })
    }

    /// Flushes the outputs, and has the rows written once those are synced. The steps must be
    /// drained. It returns when records may flow again.
    pub(super) async fn commit(
        &mut self,
        control: &mut Control,
        outputs: &mut Outputs,
    ) -> Result<()> {
        let records: u64 = transactional(outputs)
            .into_iter()
            .map(Output::accepted)
            .sum();
        let flushed = control.wait_for(outputs.prepare()).await?;
        let syncing = control.wait_for(flushed.store()).await?;
        let (member, reader) = control.state().member();
        let rows = member.cut(reader)?;
        let Some(transaction) = &mut self.transaction else {
            member.watch_commit(async move {
                syncing.await?;
                rows.write().await
            });
            return Ok(());
        };
        let is_empty = rows.is_empty() && records == transaction.records;
        transaction.records = records;
        transaction.cuts += 1;
        let output = transaction.output.share();
        let shared = transaction.shared.clone();
        member.watch_commit(async move {
            syncing.await?;
            if is_empty {
                return Ok(());
            }
            rows.write_in(&shared).await?;
            // There is no checkpoint for the commit to name.
            output.commit_transaction("").await
        });
        // A record that was sent before the commit would be in a transaction whose rows don't cover it.
        control.wait_for_commit().await
    }

    /// After a commit: whether this run has shown that its transactions can succeed.
    pub(super) fn has_progressed(&self) -> bool {
        self.transaction.as_ref().is_some_and(|transaction| {
            transaction.records > 0 || transaction.cuts >= CUTS_OF_A_QUIET_RUN
        })
    }
}

/// The outputs that write in the job's transaction.
fn transactional(outputs: &Outputs) -> Vec<&Output> {
    let is_inside = |output: &&Output| output.destination().is_transactional();
    outputs.iter().filter(is_inside).collect()
}
