//! A producer on one partition.

use std::sync::Arc;

use connector_base::{Error, Result, Timestamp};
use pulsar::proto::{CommandSend, MessageMetadata, Schema, base_command::Type};

use super::{
    Cluster, command,
    connection::{Connection, Listener},
    encode_entry, frame,
    grace::Action,
    receipts::Receipts,
    refusal::{refusal, unexpected_reply},
};
use crate::{id::EntryId, topic::Topic};

/// How many schemas' versions a producer remembers. It asks again for any other.
const MOST_SCHEMAS: usize = 256;

/// Dropping it detaches it from the broker.
pub(crate) struct Producer {
    connection: Arc<Connection>,
    id: u64,
    partition: Topic,
    /// The broker makes up a new name for each producer. Sequence ids restart at 0, so under a
    /// fixed name its de-duplication would drop new messages and still send receipts.
    name: String,
    next_sequence: u64,
    receipts: Arc<Receipts>,
    /// The version that the topic has given each schema.
    versions: Vec<(Arc<Schema>, Vec<u8>)>,
}

/// Entries that go to the broker in one write.
#[derive(Default)]
pub(crate) struct Flight {
    frames: Vec<u8>,
    sequences: Vec<u64>,
}

/// What became of a flight.
pub(crate) struct Landing {
    /// The ids of the entries, from the first on, as far as they are stored.
    pub stored: Vec<EntryId>,
    /// Why the next one isn't, if there is one.
    pub error: Option<Error>,
}

/// A `BaseCommand` that can only be a `SEND`. That type takes far longer to build and encode, and
/// with many keys there is one command for each record.
#[derive(prost::Message)]
struct SendCommand {
    #[prost(int32, required, tag = "1")]
    kind: i32,
    #[prost(message, required, tag = "6")]
    send: CommandSend,
}

impl Producer {
    /// A missing topic is an error, and isn't created. The broker adds `schema` to the topic, and
    /// creates `initial_subscription`, unless it has them.
    pub async fn open(
        cluster: &Cluster,
        partition: &Topic,
        schema: Option<&Schema>,
        initial_subscription: Option<&str>,
    ) -> Result<Self> {
        cluster.check_exists(partition).await?;
        let open = async {
            let connection = cluster.owner(partition).await?;
            let receipts = Arc::<Receipts>::default();
            let id = connection.listen(Listener::Receipts(receipts.clone()))?;
            // Made before the request, so that a cancelled one is undone.
            let mut producer = Self {
                connection,
                id,
                partition: partition.clone(),
                name: String::new(),
                next_sequence: 0,
                receipts,
                versions: Vec::new(),
            };
            let reply = producer.connection.request(|request_id| {
                command!(Producer, producer: CommandProducer {
                    topic: partition.to_string(),
                    producer_id: id,
                    request_id,
                    user_provided_producer_name: Some(false),
                    schema: schema.cloned(),
                    initial_subscription_name: initial_subscription.map(str::to_owned),
                })
            });
            producer.name = reply
                .await?
                .producer_success
                .ok_or_else(unexpected_reply)?
                .producer_name;
            Ok(producer)
        };
        let opened = cluster.with_grace(Action::Produce, partition, open).await;
        opened.map_err(|error| error.context(format_args!("can't write to {partition}")))
    }

    /// The name of the broker's cluster, from the producer's name: `CLUSTER-NUMBER-NUMBER`.
    pub fn cluster_name(&self) -> Option<String> {
        self.name.rsplitn(3, '-').nth(2).map(str::to_owned)
    }

    pub fn is_open(&self) -> bool {
        self.connection.serves(self.id)
    }

    /// The most bytes that its broker takes in one entry. It drops the connection at a larger one.
    pub fn max_message_size(&self) -> usize {
        self.connection.max_message_size
    }

    /// The version of `schema` on this topic. The broker adds it if the topic's policies allow that.
    pub async fn schema_version(&mut self, schema: &Arc<Schema>) -> Result<Vec<u8>> {
        let mut versions = self.versions.iter();
        if let Some((_, version)) = versions.find(|(known, _)| Arc::ptr_eq(known, schema)) {
            return Ok(version.clone());
        }
        let reply = self.connection.request(|request_id| {
            command!(GetOrCreateSchema, get_or_create_schema: CommandGetOrCreateSchema {
                request_id,
                topic: self.partition.to_string(),
                schema: Schema::clone(schema),
            })
        });
        let reply = reply.await?.get_or_create_schema_response;
        let reply = reply.ok_or_else(unexpected_reply)?;
        if let Some(code) = reply.error_code {
            return Err(refusal(code, reply.error_message()));
        }
        let version = reply.schema_version.ok_or_else(unexpected_reply)?;
        if self.versions.len() == MOST_SCHEMAS {
            self.versions.clear();
        }
        self.versions.push((schema.clone(), version.clone()));
        Ok(version)
    }

    /// Adds an entry to `flight`. The broker stores a producer's entries in this order.
    pub fn add(&mut self, flight: &mut Flight, mut metadata: MessageMetadata, payload: &[u8]) {
        let count = metadata.num_messages_in_batch();
        let sequence_id = self.next_sequence;
        self.next_sequence += u64::from(count.unsigned_abs());
        let highest_sequence_id = (count > 1).then(|| self.next_sequence - 1);
        metadata.producer_name.clone_from(&self.name);
        metadata.sequence_id = sequence_id;
        metadata.highest_sequence_id = highest_sequence_id;
        metadata.publish_time = Timestamp::now().as_millis().cast_unsigned();
        let command = SendCommand {
            kind: Type::Send.into(),
            send: CommandSend {
                producer_id: self.id,
                sequence_id,
                num_messages: Some(count),
                highest_sequence_id,
                ..CommandSend::default()
            },
        };
        let entry = encode_entry(&metadata, payload);
        let head = frame::encode(&command, entry.len());
        flight.frames.extend_from_slice(&head);
        flight.frames.extend_from_slice(&entry);
        flight.sequences.push(sequence_id);
    }

    /// Sends a flight, and waits until it is stored or an entry fails. After a failure, the
    /// producer must not be used again.
    pub async fn send(&mut self, flight: Flight) -> Landing {
        self.receipts.expect(flight.sequences);
        // A broker drops the connection at an entry of a producer that it has closed.
        if self.is_open() {
            self.connection.send_frames(flight.frames.into());
        }
        let verdict = self.connection.in_time(self.receipts.verdict()).await;
        Landing {
            stored: self.receipts.stored(),
            error: verdict.err(),
        }
    }
}

impl Drop for Producer {
    fn drop(&mut self) {
        if self.is_open() {
            let request_id = self.connection.new_id();
            self.connection.send(&command!(CloseProducer, close_producer: CommandCloseProducer { producer_id: self.id, request_id }));
        }
        self.connection.forget(self.id);
    }
}
