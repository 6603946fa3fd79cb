//! A job's outputs between connecting and opening, and their comparison with a checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use super::RestorePoint;
use crate::{
    ErrorKind, Identity, Result,
    checkpoint::{
        RestoredCheckpoint,
        format::{destination_entry, main_kind_of_entry, output_of_entry, output_state_entry},
    },
    sink::{CheckedSink, Destination, InspectedSink, Output, ProducerBuilder},
};

/// An output as the user has set it up.
#[derive(Debug)]
pub(super) struct OutputSettings {
    pub(super) name: String,
    pub(super) producer: ProducerBuilder,
}

/// Which output has the job's transaction: the first that is transactional.
pub(super) fn transaction_owner(outputs: &[OutputSettings]) -> Option<usize> {
    outputs
        .iter()
        .position(|output| output.producer.is_transactional())
}

/// All of a job's outputs, connected. None has changed anything yet.
pub(super) struct InspectedOutputs {
    /// In the user's order.
    sinks: Vec<(String, InspectedSink)>,
    transaction_owner: Option<usize>,
    /// The names of the outputs that were left out, since another copy of the job has their locks.
    locked: Vec<String>,
}

impl InspectedOutputs {
    pub(super) async fn connect(outputs: &[OutputSettings]) -> Result<Self> {
        Self::connect_each(outputs, false).await
    }

    /// Leaves out those that are locked. The rest can be checked, and must not be opened.
    pub(super) async fn connect_unlocked(outputs: &[OutputSettings]) -> Result<Self> {
        Self::connect_each(outputs, true).await
    }

    /// Connects the output that has the transaction first, and offers that to all the others.
    async fn connect_each(outputs: &[OutputSettings], skips_locked: bool) -> Result<Self> {
        let transaction_owner = transaction_owner(outputs);
        let mut owner = None;
        if let Some(index) = transaction_owner {
            let OutputSettings { name, producer } = &outputs[index];
            let inspected = producer.clone().inspect().await;
            owner = Some(inspected.map_err(|error| Output::blame(name, error))?);
        }
        let mut connected = Self {
            sinks: Vec::new(),
            transaction_owner: None,
            locked: Vec::new(),
        };
        for (index, OutputSettings { name, producer }) in outputs.iter().enumerate() {
            let inspected = match &owner {
                Some(owner) if transaction_owner == Some(index) => Ok(owner.clone()),
                Some(owner) => producer.clone().inspect_beside(owner).await,
                None => producer.clone().inspect().await,
            };
            let sink = match inspected {
                Ok(sink) => sink,
                Err(error) if skips_locked && error.kind() == ErrorKind::Locked => {
                    connected.locked.push(name.clone());
                    continue;
                }
                Err(error) => return Err(Output::blame(name, error)),
            };
            tracing::debug!(
                output = name,
                destination = %sink.destination(),
                in_transaction = sink.destination().is_transactional(),
                "an output has connected"
            );
            if transaction_owner == Some(index) {
                connected.transaction_owner = Some(connected.sinks.len());
            }
            connected.sinks.push((name.clone(), sink));
        }
        Ok(connected)
    }

    /// The sink that has the job's transaction.
    pub(super) fn transaction(&self) -> Option<&InspectedSink> {
        let (_, sink) = &self.sinks[self.transaction_owner?];
        Some(sink)
    }

    pub(super) fn identities(&self) -> Vec<Identity> {
        let outputs = self.sinks.iter().flat_map(|(_, sink)| sink.outputs());
        outputs.cloned().collect()
    }

    pub(super) fn any_publishes(&self) -> bool {
        self.sinks.iter().any(|(_, sink)| sink.publishes())
    }

    /// Refuses to go on from `point` if that would lose or repeat records in any output.
    pub(super) async fn check(&self, point: &RestorePoint) -> Result<CheckedOutputs> {
        let stored = match point.checkpoint() {
            Some(checkpoint) => StoredOutput::read_all(checkpoint).await?,
            None => BTreeMap::new(),
        };
        let is_adopted = point
            .checkpoint()
            .is_some_and(RestoredCheckpoint::is_adopted);
        // A savepoint under a new transactional id starts a new job, which may write anywhere.
        let is_new_job = is_adopted
            && stored
                .values()
                .any(|output| self.has_another_id_than(output));
        let settings = point.settings();
        let allow_change =
            is_new_job || settings.is_some_and(|settings| settings.allows_changed_destination());

        let mut checked = CheckedOutputs {
            sinks: Vec::new(),
            transaction_owner: self.transaction_owner,
            is_adopted,
            has_new_transaction: false,
        };
        for (index, (name, sink)) in self.sinks.iter().enumerate() {
            let own = stored.get(name);
            let mut state = own.and_then(|own| own.state_for(sink));
            if self.transaction_owner == Some(index) && state.as_ref().is_none_or(Vec::is_empty) {
                state = self.transaction_state(&stored).or(state);
            }
            let destination = own.map(|own| &own.destination);
            let sink = sink.check_resume(destination, state, allow_change).await;
            let sink = sink.map_err(|error| Output::blame(name, error))?;
            checked.has_new_transaction |= sink.is_transactional() && sink.is_redirected();
            checked.sinks.push((name.clone(), sink));
        }
        point.drop_state(&self.lost_outputs(&stored).await?)?;
        // The output that had the transaction may be gone, or may no longer write exactly once.
        checked.has_new_transaction |= stored.values().any(|output| {
            output.destination.is_transactional() && !self.continues_transaction_of(output)
        });
        Ok(checked)
    }

    fn has_another_id_than(&self, stored: &StoredOutput) -> bool {
        let owner = self.transaction();
        owner.is_some_and(|owner| owner.destination().has_another_id_than(&stored.destination))
    }

    fn continues_transaction_of(&self, stored: &StoredOutput) -> bool {
        let owner = self.transaction();
        owner.is_some_and(|owner| {
            owner
                .destination()
                .shares_a_transaction_with(&stored.destination)
        })
    }

    /// The transaction's state, whichever output had it when the checkpoint was cut.
    fn transaction_state(&self, stored: &BTreeMap<String, StoredOutput>) -> Option<Vec<u8>> {
        let mut outputs = stored.values();
        let owner =
            outputs.find(|output| output.has_state() && self.continues_transaction_of(output))?;
        owner.state.clone()
    }

    /// The stored outputs that this job doesn't have, and whose state or transaction would be lost.
    /// It refuses if one of them has records left to publish.
    async fn lost_outputs(&self, stored: &BTreeMap<String, StoredOutput>) -> Result<Vec<String>> {
        let mut lost = Vec::new();
        for (name, output) in stored {
            if self.sinks.iter().any(|(own, _)| own == name) || self.locked.contains(name) {
                continue;
            }
            let abandoned = output.destination.check_abandon().await;
            abandoned.map_err(|error| Output::blame(name, error))?;
            let matters = output.has_state() || output.destination.is_transactional();
            if matters && !self.continues_transaction_of(output) {
                lost.push(format!("the output {name:?} to {}", output.destination));
            } else {
                tracing::debug!(
                    output = name,
                    "an output is gone, and nothing is lost with it"
                );
            }
        }
        Ok(lost)
    }
}

/// Where each output of `checkpoint` wrote, by the output's name.
pub(in crate::checkpoint) async fn stored_destinations(
    checkpoint: &RestoredCheckpoint,
) -> Result<Vec<(String, Destination)>> {
    let outputs = StoredOutput::read_all(checkpoint).await?.into_iter();
    let destinations = outputs.map(|(name, output)| (name, output.destination));
    Ok(destinations.collect())
}

/// What a checkpoint has for one output.
struct StoredOutput {
    destination: Destination,
    state: Option<Vec<u8>>,
}

impl StoredOutput {
    async fn read_all(checkpoint: &RestoredCheckpoint) -> Result<BTreeMap<String, Self>> {
        let names: BTreeSet<_> = checkpoint.names().filter_map(output_of_entry).collect();
        let mut outputs = BTreeMap::new();
        for name in names {
            let Some(destination) = Self::read_destination(checkpoint, name).await? else {
                continue;
            };
            let entry = output_state_entry(name, destination.kind());
            let state = checkpoint.state(&entry).await?.map(Vec::from);
            outputs.insert(name.to_owned(), Self { destination, state });
        }
        Ok(outputs)
    }

    async fn read_destination(
        checkpoint: &RestoredCheckpoint,
        output: &str,
    ) -> Result<Option<Destination>> {
        if let Some(bytes) = checkpoint.state(&destination_entry(output)).await? {
            return Destination::from_bytes(&bytes).map(Some);
        }
        if output != Output::MAIN {
            return Ok(None);
        }
        // A checkpoint with no destination still tells the sink's kind, and whether that had transactions.
        let kind = checkpoint.names().find_map(main_kind_of_entry);
        Ok(kind.map(|kind| Destination::new(kind, checkpoint.covers_a_transaction())))
    }

    fn has_state(&self) -> bool {
        self.state.as_ref().is_some_and(|state| !state.is_empty())
    }

    /// A sink of another kind couldn't read the state.
    fn state_for(&self, sink: &InspectedSink) -> Option<Vec<u8>> {
        if self.destination.kind() != sink.destination().kind() {
            return None;
        }
        self.state.clone()
    }
}

/// All of a job's outputs, known to fit one checkpoint.
pub(super) struct CheckedOutputs {
    sinks: Vec<(String, CheckedSink)>,
    transaction_owner: Option<usize>,
    /// The checkpoint was reached through `restore_from`.
    is_adopted: bool,
    has_new_transaction: bool,
}

impl CheckedOutputs {
    /// Whether the user has changed the transaction's id or destination on purpose, so that the sink
    /// may know nothing of the commits that the job has made.
    pub(super) fn has_new_transaction(&self) -> bool {
        self.has_new_transaction
    }

    /// Takes every output back to the checkpoint. `has_committed` says whether the transaction's id
    /// has ever committed.
    pub(super) async fn open(self, has_committed: bool) -> Result<Vec<Output>> {
        let mut sinks: Vec<_> = self.sinks.into_iter().enumerate().collect();
        // Those that have joined the transaction need it to be open.
        sinks.sort_by_key(|(index, _)| self.transaction_owner != Some(*index));
        let mut outputs = BTreeMap::new();
        for (index, (name, sink)) in sinks {
            let starts_afresh = if sink.is_transactional() {
                // Under a new id, the stored state describes the old one.
                !has_committed && (sink.is_redirected() || self.is_adopted)
            } else {
                sink.is_redirected()
            };
            let output = sink.open_output(&name, starts_afresh).await;
            outputs.insert(index, output.map_err(|error| Output::blame(&name, error))?);
        }
        Ok(outputs.into_values().collect())
    }
}
