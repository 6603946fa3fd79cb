//! Opens a pipeline's parts from its last checkpoint.

use std::{sync::Arc, time::Duration};

use tokio::sync::Mutex;

use super::{
    cut::{READER, SINK},
    keyed,
    output::Output,
    stage::{Restore, Step, state_name},
    stateful,
};
use crate::{
    Error, ErrorKind, Result, SourceReader,
    checkpoint::{Authority, CheckpointCoordinator, Checkpoints, RestoredCheckpoint},
    sink::ProducerBuilder,
    source::{ReaderBuilder, Snapshot},
};

pub(super) type SharedCoordinator = Arc<Mutex<CheckpointCoordinator>>;

/// All that it takes to open the parts, any number of times.
pub(super) struct Starter {
    pub(super) reader: ReaderBuilder,
    pub(super) producer: ProducerBuilder,
    pub(super) sink_kind: &'static str,
    pub(super) is_transactional: bool,
    pub(super) checkpoints: Option<Checkpoints>,
    /// There from the first start on, if there are checkpoints.
    pub(super) coordinator: Option<SharedCoordinator>,
}

impl Starter {
    pub(super) async fn start(
        &mut self,
        steps: Vec<&mut dyn Step>,
    ) -> Result<(SourceReader, Output)> {
        let Some(checkpoints) = &self.checkpoints else {
            let reader = self.load(steps, None).await?;
            return Ok((reader, Output::Plain(self.producer.clone().open().await?)));
        };
        let coordinator = if let Some(coordinator) = &self.coordinator {
            coordinator.lock().await.reclaim().await?;
            coordinator.clone()
        } else {
            let coordinator = CheckpointCoordinator::claim(checkpoints.clone()).await?;
            let coordinator = Arc::new(Mutex::new(coordinator));
            self.coordinator.insert(coordinator).clone()
        };
        let mut coordinator = coordinator.lock().await;
        let mut producer = self.producer.clone();

        if !self.is_transactional {
            let restored = coordinator.restore(Authority::Store).await?;
            let reader = self.load(steps, restored.as_ref()).await?;
            if let Some(state) = self.sink_state(restored.as_ref()).await? {
                producer = producer.restore(state);
            }
            return Ok((reader, Output::Plain(producer.open().await?)));
        }

        let recovered = producer.recover().await?;
        let marker = recovered.checkpoint().map(str::to_owned);
        let has_committed = marker.is_some();
        let authority = Authority::Sink(marker.as_deref());
        let restored = coordinator.restore(authority).await?;
        let reader = self.load(steps, restored.as_ref()).await?;
        // Under a new transactional id, a savepoint's sink state describes the old one.
        let own = restored.filter(|it| has_committed || !it.is_adopted());
        let state = self.sink_state(own.as_ref()).await?;
        let producer = recovered.restore(state.filter(|it| !it.is_empty())).await?;
        let output = Output::Transactional {
            producer,
            has_committed,
        };
        Ok((reader, output))
    }

    async fn sink_state(&self, restored: Option<&RestoredCheckpoint>) -> Result<Option<Vec<u8>>> {
        let Some(restored) = restored else {
            return Ok(None);
        };
        let state = restored.state(&state_name(SINK, self.sink_kind)).await?;
        Ok(state.map(Vec::from))
    }

    /// Does all that can refuse a checkpoint, before the sink is told to go back to it.
    async fn load(
        &self,
        mut steps: Vec<&mut dyn Step>,
        checkpoint: Option<&RestoredCheckpoint>,
    ) -> Result<SourceReader> {
        let mut reader = self.reader.clone();
        if let Some((checkpoint, settings)) = checkpoint.zip(self.checkpoints.as_ref()) {
            settings.drop_state(&self.unclaimed(&steps, checkpoint))?;
            if let Some(positions) = checkpoint.state(READER).await? {
                reader = reader.restore(Snapshot::from_bytes(&positions)?);
            }
            tracing::info!("resuming from checkpoint {}", checkpoint.checkpoint().id());
        }
        let backend = self.checkpoints.as_ref().map(|it| &it.backend);
        let restore = Restore {
            backend,
            checkpoint,
        };
        for step in &mut steps {
            if let Err(error) = step.start(restore).await {
                let (_, name) = step.state().unwrap_or_default();
                return Err(error.context(format!("step {name:?}")));
            }
        }
        reader.open().await
    }

    /// The owners of stored state that are no part of this pipeline.
    fn unclaimed(&self, steps: &[&mut dyn Step], restored: &RestoredCheckpoint) -> Vec<String> {
        let mut ours: Vec<_> = steps.iter().filter_map(|step| step.state()).collect();
        ours.push((SINK, self.sink_kind));
        let stored = restored.checkpoint().operator_states();
        let stored = stored.filter(|(name, size)| *name != READER && size.as_u64() > 0);
        let describe = |name: &str| match name.split_once(':') {
            Some(owner) if ours.contains(&owner) => None,
            Some((SINK, kind)) => Some(format!("a {kind} sink (this one is {})", self.sink_kind)),
            Some((keyed::KIND, name)) => Some(format!("the keyed step {name:?}")),
            Some((stateful::KIND, name)) => Some(format!("the stateful step {name:?}")),
            _ => Some(format!("{name:?}")),
        };
        stored.filter_map(|(name, _)| describe(name)).collect()
    }
}

pub(super) fn check_names(steps: Vec<&mut dyn Step>) -> Result<()> {
    let mut names: Vec<_> = steps.iter().filter_map(|it| Some(it.state()?.1)).collect();
    names.sort_unstable();
    let Some(pair) = names.windows(2).find(|pair| pair[0] == pair[1]) else {
        return Ok(());
    };
    let message = format!("two steps are named {:?}: give each its own name", pair[0]);
    Err(Error::new(ErrorKind::Config, message))
}

/// Refuses checkpoints with which a transactional sink couldn't write exactly once.
pub(super) fn check_exactly_once(
    checkpoints: Option<&Checkpoints>,
    transaction_timeout: Option<Duration>,
) -> Result<()> {
    let need = match (checkpoints, transaction_timeout) {
        (None, _) => "checkpoints: give them a location".to_owned(),
        (Some(it), _) if !it.backend.storage()?.is_durable() => {
            "checkpoints that outlive the process: keep them in a folder or in S3".to_owned()
        }
        (Some(it), _) if !it.properties.outlives_every_end() => {
            "its last checkpoint however the job ends: use the default properties".to_owned()
        }
        (Some(it), Some(timeout)) if it.interval > timeout / 2 => format!(
            "a checkpoint interval of at most half the transaction timeout, {timeout:?}, not {:?}: \
             lower the one or raise the other",
            it.interval
        ),
        _ => return Ok(()),
    };
    let message = format!("a sink that writes exactly once needs {need}");
    Err(Error::new(ErrorKind::Config, message))
}
