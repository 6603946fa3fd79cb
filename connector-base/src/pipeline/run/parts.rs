//! The reader and the steps, as a checkpoint stores and restores them.

use async_trait::async_trait;

use crate::{
    Error, ErrorKind, Result, Sharing, SourceReader,
    checkpoint::{Checkpoints, Load, PendingCheckpoint, RestorePoint},
    pipeline::steps::{Chain, Restore, Step, keyed, stateful},
    source::{GroupMember, ReaderBuilder, Reopen},
};

pub(super) struct Parts {
    reader: ReaderBuilder,
    chain: Box<dyn Chain>,
    /// The settings of a shared job until its first start, and whether it has a transaction.
    sharing: Option<(Sharing, bool)>,
    /// What gives a shared job its later readers.
    reopen: Option<Reopen>,
}

impl Parts {
    /// Refuses steps whose state couldn't be told apart.
    pub(super) fn new(reader: ReaderBuilder, mut chain: Box<dyn Chain>) -> Result<Self> {
        let mut names = Vec::new();
        for step in chain.steps() {
            let Some((_, name)) = step.state() else {
                continue;
            };
            let name = name.to_owned();
            if names.contains(&name) {
                let message = format!("two steps are named {name:?}: give each its own name");
                return Err(Error::new(ErrorKind::Config, message));
            }
            names.push(name);
        }
        Ok(Self {
            reader,
            chain,
            sharing: None,
            reopen: None,
        })
    }

    /// Has a group decide which splits are read.
    pub(super) fn share(&mut self, sharing: Sharing, is_transactional: bool) -> Result<()> {
        self.reader.check_shared()?;
        self.sharing = Some((sharing, is_transactional));
        Ok(())
    }

    async fn open_reader(
        &mut self,
        from: &RestorePoint,
    ) -> Result<(SourceReader, Option<GroupMember>)> {
        if let Some(reopen) = &self.reopen {
            return Ok((reopen()?, None));
        }
        let builder = from.reader(self.reader.clone()).await?;
        let Some((sharing, is_transactional)) = self.sharing.take() else {
            return Ok((builder.open().await?, None));
        };
        let (reader, member, reopen) = builder.open_shared(sharing, is_transactional).await?;
        self.reopen = Some(reopen);
        Ok((reader, Some(member)))
    }

    pub(super) fn chain(&mut self) -> &mut dyn Chain {
        &mut *self.chain
    }

    /// Adds the positions of `reader` and the state of the steps, which must be drained.
    pub(super) fn snapshot(
        &mut self,
        reader: &mut SourceReader,
        pending: &mut PendingCheckpoint,
    ) -> Result<()> {
        pending.add_positions(reader.snapshot()?);
        for step in self.chain.steps() {
            if let Err(error) = step.snapshot(pending) {
                pending.fail(in_step(error, step));
            }
        }
        Ok(())
    }

    /// Describes the owners of stored state that are no part of this pipeline.
    fn missing_owners(&mut self, from: &RestorePoint) -> Vec<String> {
        let steps = self.chain.steps();
        let present: Vec<_> = steps.iter().filter_map(|step| step.state()).collect();
        let describe = |name: &str| match name.split_once(':') {
            Some(owner) if present.contains(&owner) => None,
            Some((keyed::KIND, name)) => Some(format!("the keyed step {name:?}")),
            Some((stateful::KIND, name)) => Some(format!("the stateful step {name:?}")),
            _ => Some(format!("{name:?}")),
        };
        from.state_names().filter_map(describe).collect()
    }
}

#[async_trait]
impl Load for Parts {
    /// The reader fetches nothing until it is polled. A shared job's first start also gives its member.
    type Loaded = (SourceReader, Option<GroupMember>);

    async fn load(&mut self, from: &RestorePoint) -> Result<Self::Loaded> {
        from.drop_state(&self.missing_owners(from))?;
        // The sources come first, since a mistake in them shows at once and large state loads slowly.
        let opened = self.open_reader(from).await?;
        let restore = Restore {
            backend: from.settings().map(Checkpoints::backend),
            checkpoint: from.checkpoint(),
        };
        for step in self.chain.steps() {
            if let Err(error) = step.start(restore).await {
                return Err(in_step(error, step));
            }
        }
        Ok(opened)
    }

    async fn check_sources(&mut self) -> Result<()> {
        self.reader.clone().open_assigned().await?;
        Ok(())
    }
}

fn in_step(error: Error, step: &dyn Step) -> Error {
    match step.state() {
        Some((_, name)) => error.context(format!("step {name:?}")),
        None => error,
    }
}
