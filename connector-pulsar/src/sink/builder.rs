//! The settings of a sink.

use std::time::Duration;

use connector_base::{
    ByteSize, Error, Result, async_trait,
    sink::{Sink, SinkClient},
};
use serde::Deserialize;

use super::{Batching, Hashing, SchemaChoice, client::Client, options::KEYS};
use crate::{
    Compression,
    settings::{ClientSettings, client_setters},
};

/// Writes to a Pulsar topic, at least once and in order for each key.
///
/// A record's timestamp becomes the message's event time, and its headers become properties.
///
/// ```
/// use connector_pulsar::{Compression, PulsarSink};
///
/// let sink = PulsarSink::new("pulsar://localhost:6650", "orders").compression(Compression::Lz4);
/// ```
///
/// Serde reads one from a map of `address`, `topic` and the keys of
/// [`option`](Self::option). Any other key is an error.
///
/// ```
/// let sink: connector_pulsar::PulsarSink = serde_json::from_str(
///     r#"{"address": "pulsar://localhost:6650", "topic": "orders", "compression": "lz4"}"#,
/// )?;
/// # Ok::<(), serde_json::Error>(())
/// ```
///
/// # Records
///
/// A key that isn't UTF-8 travels in Base64, as in Java, and so does one that was read from Pulsar
/// in that form. Records with no key go to each partition in turn, a batch at a time. A record over
/// the broker's size limit, less 256 bytes, is refused before it is queued and before compression.
/// The sink writes no chunks and uses no transactions.
///
/// # When the broker pushes back
///
/// The sink waits, with warnings, for room under a backlog quota or a limit of producers. It fails
/// if the topic has `encryptionRequired`, or another producer has exclusive access.
///
/// A broker enforces a publish rate limit by reading nothing for a while. So each partition starts
/// with 100 records in flight, and sends more at once only while receipts come within a tenth of
/// [`request_timeout`](Self::request_timeout). A pause that outlasts that timeout stores the
/// records in flight twice. That can happen at the start under a limit below 7 records a second for
/// each partition, and when a limit is imposed on a running job.
///
/// # A deleted topic
///
/// Pulsar gives a topic no id, so the sink asks a broker to tell it of deletions. That takes
/// `produce` or `consume` on the whole namespace. A permission on the topic alone is deleted with
/// the topic, and the sink then fails as `Authentication`. The sink misses a topic that is made
/// again while it reaches no broker, or whose own permission is back before the job fails.
///
/// A missing topic is never created, though an old broker may create one when it is asked about it.
#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "super::options::SinkConfig")]
pub struct PulsarSink {
    pub(super) client: ClientSettings,
    pub(super) topic: String,
    pub(super) initial_subscription: Option<String>,
    pub(super) schema: SchemaChoice,
    pub(super) batching: Batching,
    pub(super) compression: Compression,
    pub(super) hashing: Hashing,
    pub(super) keep_partitions: bool,
    pub(super) linger: Duration,
    pub(super) batch_records: usize,
    pub(super) batch_bytes: ByteSize,
    /// The first wrong setting, reported at connect.
    mistake: Option<Error>,
}

impl PulsarSink {
    /// Writes to `topic`, which must exist, in the cluster at `address`, like `pulsar://host:6650`.
    ///
    /// A topic is `name`, `tenant/namespace/name` or `persistent://tenant/namespace/name`.
    pub fn new(address: impl Into<String>, topic: impl Into<String>) -> Self {
        let topic = topic.into();
        // A wrong name isn't kept, since a secret may have run into it.
        let (topic, mistake) = match crate::topic::Topic::parse_given(&topic) {
            Ok(_) => (topic, None),
            Err(error) => (String::new(), Some(error)),
        };
        Self {
            client: ClientSettings::new(address.into()),
            topic,
            initial_subscription: None,
            schema: SchemaChoice::default(),
            batching: Batching::default(),
            compression: Compression::default(),
            hashing: Hashing::default(),
            keep_partitions: false,
            linger: Duration::from_millis(5),
            batch_records: 1000,
            batch_bytes: ByteSize::kib(128),
            mistake,
        }
    }

    /// A subscription that the broker creates before it takes the first record, unless it exists.
    /// Default: none.
    ///
    /// By default a broker deletes the messages of a topic that has no subscription, though it has
    /// acknowledged them. Name the subscription that will consume them. The role then needs the
    /// permission to consume too.
    #[must_use]
    pub fn initial_subscription(mut self, name: impl Into<String>) -> Self {
        self.initial_subscription = Some(name.into());
        self
    }

    /// Which schema the messages name. Default: that of the Pulsar message that a value was read
    /// from, or else none.
    ///
    /// A record carries its schema, and the binary form of its key, in its position. So one that
    /// you build anew has neither, nor has one that has passed through a file or another system.
    ///
    /// By default such a value fails the job if the topic enforces its schema. It also fails if the
    /// topic has several Avro or key-value versions, unless the value is null or its record was an
    /// untyped Pulsar message. As text, the choice is `copied`, `latest`, a version's number or
    /// `none`.
    #[must_use]
    pub fn schema(mut self, schema: SchemaChoice) -> Self {
        self.schema = schema;
        self
    }

    /// Which records may share a batch. Default: those with one key, while timestamps keep their
    /// order.
    ///
    /// Records with no key are batched fully. For `Key_Shared` consumers and the exact order given,
    /// set [`batch_records`](Self::batch_records) to 1.
    #[must_use]
    pub fn batching(mut self, batching: Batching) -> Self {
        self.batching = batching;
        self
    }

    /// How batches are compressed. Default: not at all.
    #[must_use]
    pub fn compression(mut self, compression: Compression) -> Self {
        self.compression = compression;
        self
    }

    /// How a key chooses its partition. Default: as Java's client does.
    #[must_use]
    pub fn hashing(mut self, hashing: Hashing) -> Self {
        self.hashing = hashing;
        self
    }

    /// Writes each record to the partition of the number that it
    /// [came from](connector_base::Record::origin), whatever its key is. Default: `false`.
    ///
    /// A job is refused before it writes if the topic has too few partitions. A plain topic has one.
    #[must_use]
    pub fn keep_partitions(mut self, enabled: bool) -> Self {
        self.keep_partitions = enabled;
        self
    }

    /// How long a record may wait for its batch to fill. Default: 5 ms.
    #[must_use]
    pub fn linger(mut self, linger: Duration) -> Self {
        self.linger = linger;
        self
    }

    /// The most records in a batch. Default: 1,000.
    #[must_use]
    pub fn batch_records(mut self, records: usize) -> Self {
        self.batch_records = records;
        self
    }

    /// The most bytes in a batch, before compression. A larger record goes alone. Default: 128 KiB.
    #[must_use]
    pub fn batch_bytes(mut self, size: ByteSize) -> Self {
        self.batch_bytes = size;
        self
    }

    client_setters!();

    /// Gives a setting as text. An unknown key or a wrong value is an error at connect.
    ///
    /// A key is the name of a setter other than `oauth2`.
    ///
    /// OAuth 2.0's credentials have the keys `oauth2_issuer_url`, `oauth2_client_id`,
    /// `oauth2_client_secret`, `oauth2_audience` and `oauth2_scope`, or `oauth2_credentials_file`
    /// for a JSON key file.
    #[must_use]
    pub fn option(mut self, key: impl AsRef<str>, value: impl AsRef<str>) -> Self {
        if let Err(mistake) = KEYS.set(&mut self, key.as_ref(), value.as_ref()) {
            self.mistake.get_or_insert(mistake);
        }
        self
    }

    /// Reports the first setting that was wrong.
    pub(super) fn check(&self) -> Result<()> {
        match &self.mistake {
            Some(mistake) => Err(mistake.clone()),
            None => Ok(()),
        }
    }
}

#[async_trait]
impl Sink for PulsarSink {
    fn kind(&self) -> &'static str {
        "pulsar"
    }

    async fn connect(&self) -> Result<Box<dyn SinkClient>> {
        self.check()?;
        Ok(Box::new(Client::connect(self.clone()).await?))
    }
}
