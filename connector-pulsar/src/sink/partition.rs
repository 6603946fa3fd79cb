//! Sends one partition's records, in order for each key.

use std::sync::Arc;

use connector_base::{
    Error, ErrorKind, Record, Result,
    config::Setting,
    sink::{Outcome, Placement, Placements},
};
use prost::Message;
use pulsar::proto::Schema;
use tokio::time::Instant;

use super::{
    Batching, PulsarSink,
    batch::{check_size, pack},
    batching::{Capacity, Group},
    schemas::Schemas,
    window::Window,
};
use crate::{
    id::{EntryId, MessageId},
    topic::Topic,
    wire::{Cluster, Flight, Producer},
};

pub(super) struct Partition {
    pub topic: Topic,
    sink: Arc<PulsarSink>,
    producer: Option<Producer>,
    /// What the producer is opened with. A topic that enforces its schema takes none without one.
    schema: Option<Arc<Schema>>,
    window: Window,
    /// The most bytes in a batch. It shrinks to fit a topic's own limit, which the broker doesn't tell.
    max_size: usize,
    /// The largest entry that the broker has taken.
    proven: usize,
}

/// An entry of a flight.
struct Sent {
    members: Vec<usize>,
    /// The size of its payload before compression.
    size: usize,
    stored_size: usize,
}

impl Partition {
    pub fn new(topic: Topic, sink: Arc<PulsarSink>) -> Self {
        Self {
            topic,
            producer: None,
            schema: None,
            window: Window::new(sink.client.request_timeout),
            max_size: usize::try_from(sink.batch_bytes.as_u64()).unwrap_or(usize::MAX),
            proven: 0,
            sink,
        }
    }

    /// Opens a producer before it is known which schemas the records have.
    pub async fn open_first(&mut self, cluster: &Cluster, schemas: &Schemas) -> Result<()> {
        let own = schemas.own(cluster).await?;
        self.schema = own.map(|own| own.schema.clone());
        self.open(cluster).await
    }

    pub async fn open(&mut self, cluster: &Cluster) -> Result<()> {
        self.producer = Some(self.take_producer(cluster).await?);
        Ok(())
    }

    /// The name of the cluster, while a producer is open.
    pub fn cluster_name(&self) -> Option<String> {
        self.producer.as_ref()?.cluster_name()
    }

    async fn take_producer(&mut self, cluster: &Cluster) -> Result<Producer> {
        if let Some(producer) = self.producer.take().filter(Producer::is_open) {
            return Ok(producer);
        }
        let subscription = self.sink.initial_subscription.as_deref();
        match Producer::open(cluster, &self.topic, self.schema.as_deref(), subscription).await {
            Err(error) if error.kind() == ErrorKind::Authentication && subscription.is_some() => {
                let setting = Setting::option("initial_subscription");
                Err(error.context(format_args!(
                    "with {setting}, the role needs both produce and consume"
                )))
            }
            opened => opened,
        }
    }

    /// Takes a producer with which the broker judges whether records may have these schemas.
    async fn take_producer_for(
        &mut self,
        cluster: &Cluster,
        schemas: &[Option<Arc<Schema>>],
    ) -> Result<Producer> {
        if schemas.iter().any(Option::is_none) {
            // The broker checks only producers, so one with a schema would smuggle these in.
            if self.schema.take().is_some() {
                self.producer = None;
            }
        } else if !self.producer.as_ref().is_some_and(Producer::is_open) {
            self.schema = schemas.first().cloned().flatten();
        }
        self.take_producer(cluster).await
    }

    /// Sends as many of `records` as may go in one flight. The others are left unsent.
    pub async fn send(
        &mut self,
        cluster: &Cluster,
        schemas: &Schemas,
        records: &[Record],
        placements: &mut Placements,
    ) -> Result<Vec<Outcome>> {
        let admitted = &records[..self.window.admit(records)];
        let schemas = schemas.of(cluster, admitted).await?;
        // Held here, so that a failed or cancelled send leaves no producer in an unknown state.
        let mut producer = self.take_producer_for(cluster, &schemas).await?;
        let mut outcomes = vec![Outcome::Unsent; records.len()];

        // This partition's broker may have a lower limit than the one that was asked at the start.
        let limit = producer.max_message_size();
        let fits = |record: &&Record| check_size(record, limit).is_ok();
        let fitting = &admitted[..admitted.iter().take_while(fits).count()];
        if let Some(Err(error)) = admitted.first().map(|first| check_size(first, limit)) {
            outcomes[0] = Outcome::Failed(self.blame(error));
            self.producer = Some(producer);
            return Ok(outcomes);
        }

        let capacity = Capacity {
            records: self.sink.batch_records,
            bytes: self.max_size.min(limit),
        };
        let groups = self.sink.batching.group(fitting, &schemas, capacity);
        let loaded = self.load(&mut producer, fitting, groups).await;
        let (flight, entries) = loaded.map_err(|error| self.blame(error))?;
        let started = Instant::now();
        let landing = producer.send(flight).await;

        let mut stored = 0;
        for (entry, id) in entries.iter().zip(&landing.stored) {
            self.proven = self.proven.max(entry.stored_size);
            stored += entry.members.len();
            for &member in &entry.members {
                outcomes[member] = Outcome::Stored;
            }
            if !placements.is_empty() {
                self.place(entry, *id, placements);
            }
        }
        let was_full = stored == admitted.len() && stored < records.len();
        self.window.adjust(started.elapsed(), was_full);
        match (landing.error, entries.get(landing.stored.len())) {
            (None, _) => self.producer = Some(producer),
            (Some(error), Some(entry)) => self.note_failure(entry, error, &mut outcomes)?,
            // The last receipt came just after the timeout.
            (Some(_), None) => {}
        }
        Ok(outcomes)
    }

    /// Says where the records of `entry` are, which the broker has stored as `id`.
    fn place(&self, entry: &Sent, id: EntryId, placements: &mut Placements) {
        for (&member, batch_index) in entry.members.iter().zip(0..) {
            placements.set(member, || {
                let placement = Placement::new(self.topic.as_partition());
                if !id.is_entry() {
                    return placement;
                }
                let mut message =
                    MessageId::new(id.ledger.cast_unsigned(), id.entry.cast_unsigned());
                // A record that goes alone is sent as a plain message.
                if entry.members.len() > 1 {
                    message = message.with_batch_index(batch_index);
                }
                placement.with_position(message)
            });
        }
    }

    /// Packs `groups` into a flight, as far as their order is safe.
    ///
    /// Order holds because a broker that fails to store an entry fails the producer's later ones
    /// too. Only a refusal for size concerns one entry alone, so nothing follows an entry larger
    /// than any before it until its receipt has come.
    async fn load(
        &self,
        producer: &mut Producer,
        records: &[Record],
        groups: Vec<Group>,
    ) -> Result<(Flight, Vec<Sent>)> {
        let has_one_key = self.sink.batching != Batching::Mixed;
        let mut flight = Flight::default();
        let mut entries = Vec::with_capacity(groups.len());
        for group in groups {
            let mut batch = pack(records, &group.members, has_one_key, self.sink.compression)?;
            if let Some(schema) = &group.schema {
                batch.metadata.schema_version = Some(producer.schema_version(schema).await?);
            }
            let stored_size = batch.payload.len() + batch.metadata.encoded_len();
            producer.add(&mut flight, batch.metadata, &batch.payload);
            entries.push(Sent {
                members: group.members,
                size: batch.size,
                stored_size,
            });
            if stored_size > self.proven {
                break;
            }
        }
        Ok((flight, entries))
    }

    /// Deals with the first entry of a flight that wasn't stored.
    fn note_failure(&mut self, entry: &Sent, error: Error, outcomes: &mut [Outcome]) -> Result<()> {
        // A broken reply is no fault of the records, so it fails the request as a whole.
        if error.kind() == ErrorKind::InvalidData {
            return Err(self.blame(error));
        }
        if error.kind() == ErrorKind::TooLarge {
            self.proven = self.proven.min(entry.stored_size / 2);
            if entry.members.len() > 1 {
                self.max_size = entry.size / 2;
                return Ok(());
            }
        }
        let error = self.blame(error);
        for &member in &entry.members {
            outcomes[member] = Outcome::Failed(error.clone());
        }
        Ok(())
    }

    fn blame(&self, error: Error) -> Error {
        error.context(format_args!("can't write to {}", self.topic))
    }
}
