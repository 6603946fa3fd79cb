//! The checked settings of a read.

use std::{str::FromStr, sync::atomic::AtomicUsize};

use connector_base::{
    Error, Result, Stop, Timestamp,
    source::{SourceContext, Split},
};
use serde::Deserialize;

use super::KafkaSource;
use crate::{
    log::End,
    settings::{ClientPath, Settings},
};

/// Which client fetches records. Both give the same records, errors and checkpoints.
///
/// # The direct path
///
/// It needs a broker with one of the versions 4 to 13 of Fetch, and 4 to 12 of Metadata. Kafka has
/// had them since 0.11, and SASL needs 1.0. At records in message format 0 or 1,
/// [`Auto`](Self::Auto) switches in mid-read, and nothing is lost or repeated.
///
/// It takes the native settings for [logins and stores](KafkaSource::option), and these. Any other
/// selects librdkafka.
///
/// | Setting | Default | Effect |
/// |---|---|---|
/// | `ssl.endpoint.identification.algorithm`, `enable.ssl.certificate.verification` | On | Each broker's certificate must name its advertised host |
/// | `receive.message.max.bytes` | 100,000,000 | The limit on a reply, on a batch once expanded, and on one record's list of headers. More is an error of kind `TooLarge` |
/// | `fetch.max.bytes`, `max.partition.fetch.bytes`, `fetch.wait.max.ms` | From the reader's budget and idle timeout | They can only lower what is asked for. The wait applies to partitions that are caught up |
/// | `fetch.min.bytes` | 1 | Applies to partitions that are caught up |
/// | `client.rack` | None | Lets a leader name a nearer replica, if brokers have a `replica.selector.class` |
/// | `retry.backoff.ms`, `retry.backoff.max.ms` | 25 ms, 1 s | The first pause of a partition that has failed, and the longest |
/// | `socket.timeout.ms` | 30 s | For each request, beyond its wait |
/// | `socket.connection.setup.timeout.ms` | 10 s | For connecting, TLS and SASL together |
/// | `connections.max.idle.ms` | 3 min | A connection that is unused for longer is replaced before its next request |
/// | `metadata.max.age.ms`, `topic.metadata.refresh.interval.ms` | 5 min | How long what is known of a topic may go without a refresh |
/// | `socket.keepalive.enable`, `socket.nagle.disable` | On | As in librdkafka |
/// | `client.id`, `broker.address.family`, `socket.receive.buffer.bytes`, `socket.send.buffer.bytes`, `ssl.cipher.suites` | | As in librdkafka |
/// | `check.crcs=true`, `client.dns.lookup=use_all_dns_ips` | Always so | None |
/// | `reconnect.backoff.ms`, `reconnect.backoff.max.ms`, `client.software.*`, `api.version.*`, `metadata.recovery.*` | | Accepted, but they act on librdkafka alone |
///
/// With a reader's `buffer` of `B`, it holds this much, however many partitions there are:
///
/// | Part | Bound |
/// |---|---|
/// | Records that the reader has asked for | `B` |
/// | Records that came beyond that, such as the rest of a batch | `B`/2. What doesn't fit is dropped and fetched again |
/// | A reply from a near broker, or to a poll | `B`/8 divided by the number of brokers, between 64 KiB and 2 MiB; or one batch, if that is larger. Each connection holds one, and one more is being decoded |
/// | Backlog replies from distant brokers | 3`B`/4 together. A connection keeps the memory of its last reply if that was under 2.25 MiB |
/// | The batch being expanded | Its expanded size, up to twice over. At most 2 MiB is kept between replies |
///
/// Once about a quarter of the bytes are fetched again, a warning gives the buffer to use: one and
/// a half batches, expanded, for each partition. A record's bytes are a view into a piece of at
/// most 64 KiB, or of one record, and keeping the record keeps that piece.
///
/// # Through librdkafka
///
/// librdkafka's queues come on top of the reader's budget. Their settings are scaled to that budget
/// unless you set them, but there is no hard bound. For each partition it holds up to
/// `queued.min.messages` records and one more fetch, which is at least one of the producer's
/// batches, uncompressed. A queued record costs about 320 bytes beside its payload, and keeps alive
/// the reply that it came in. So with many partitions, large batches or strong compression, use the
/// direct path.
///
/// A header's key ends at its first NUL byte, and the lag includes open transactions until a
/// partition is caught up.
///
/// Without the cargo feature `librdkafka`, whatever would select it is an error of kind `Config`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ReadPath {
    /// The direct path, unless it doesn't support a setting, the broker or a message format.
    #[default]
    Auto,
    /// This crate's own fetcher: the faster one, with a hard bound on memory.
    Direct,
    /// librdkafka's consumer.
    Librdkafka,
}

impl ClientPath for ReadPath {
    const WHAT: &str = "a read path";
    const AUTO: Self = Self::Auto;
    const DIRECT: Self = Self::Direct;
    const LIBRDKAFKA: Self = Self::Librdkafka;
}

impl FromStr for ReadPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::from_name(text)
    }
}

/// All that a reader of either path is told.
#[derive(Debug)]
pub(super) struct ReadPlan {
    /// The user's native settings, without those that the fields below stand for.
    pub(super) settings: Settings,
    pub(super) path: ReadPath,
    pub(super) read_committed: bool,
    pub(super) skip_lost_records: bool,
    pub(super) stop: Option<Stop>,
    pub(super) context: SourceContext,
    /// How many partitions the last discovery listed.
    pub(super) partitions: AtomicUsize,
}

impl ReadPlan {
    /// The reader's budget, in bytes.
    pub(super) fn budget(&self) -> usize {
        usize::try_from(self.context.buffer().as_u64()).unwrap_or(usize::MAX)
    }

    pub(super) fn end(&self, split: &Split<KafkaSource>) -> End {
        match (split.bound(), self.stop) {
            (Some(bound), _) => End::Offset(bound.next),
            (None, Some(Stop::At(time))) => End::Time(self.settled_after(time)),
            (None, _) => End::Never,
        }
    }

    /// The time from which a record shows that none from before `stop` is still to come.
    pub(super) fn settled_after(&self, stop: Timestamp) -> Timestamp {
        stop + self.context.out_of_order().unwrap_or_default()
    }
}
