//! The native settings that our own client knows, and the values that each takes.
//!
//! They are checked here for both paths. Any other setting is left to librdkafka.

use connector_base::Result;

use super::{Values, refuse};

/// The most that the protocol's 32-bit fields hold.
const MAX: i64 = i32::MAX as i64;
/// The most bytes in one of the protocol's strings.
const MAX_NAME: usize = i16::MAX as usize;
const MAX_LINGER_MS: f64 = 900_000.0;

#[derive(Clone, Copy)]
enum Form {
    /// A whole number between these two, inclusive.
    Whole(i64, i64),
    /// Milliseconds, which may have a fraction.
    Linger,
    Flag,
    /// One of these words, in either case.
    Word(&'static [&'static str]),
    /// Text that is sent to brokers as one of the protocol's strings.
    Name,
    Text,
}

use Form::{Flag, Linger, Name, Text, Whole, Word};

const PARTITIONERS: &[&str] = &[
    "murmur2_random",
    "murmur2",
    "consistent_random",
    "consistent",
    "fnv1a_random",
    "fnv1a",
    "random",
];

const SETTINGS: &[(&str, Form)] = &[
    // Connections.
    ("broker.address.family", Word(&["any", "v4", "v6"])),
    (
        "client.dns.lookup",
        Word(&[
            "use_all_dns_ips",
            "resolve_canonical_bootstrap_servers_only",
        ]),
    ),
    ("client.id", Name),
    ("connections.max.idle.ms", Whole(0, MAX)),
    ("metadata.max.age.ms", Whole(1, MAX)),
    ("receive.message.max.bytes", Whole(1000, MAX)),
    ("retry.backoff.max.ms", Whole(0, 300_000)),
    ("retry.backoff.ms", Whole(0, 300_000)),
    ("socket.connection.setup.timeout.ms", Whole(1, MAX)),
    ("socket.keepalive.enable", Flag),
    ("socket.nagle.disable", Flag),
    ("socket.receive.buffer.bytes", Whole(0, 100_000_000)),
    ("socket.send.buffer.bytes", Whole(0, 100_000_000)),
    ("socket.timeout.ms", Whole(10, MAX)),
    ("topic.metadata.refresh.interval.ms", Whole(-1, MAX)),
    // Security.
    ("enable.ssl.certificate.verification", Flag),
    ("sasl.mechanisms", Text),
    ("sasl.password", Text),
    ("sasl.username", Text),
    (
        "security.protocol",
        Word(&["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]),
    ),
    ("ssl.ca.location", Text),
    ("ssl.ca.pem", Text),
    ("ssl.certificate.location", Text),
    ("ssl.certificate.pem", Text),
    ("ssl.cipher.suites", Text),
    (
        "ssl.endpoint.identification.algorithm",
        Word(&["https", "none"]),
    ),
    ("ssl.key.location", Text),
    ("ssl.key.password", Text),
    ("ssl.key.pem", Text),
    ("ssl.keystore.location", Text),
    ("ssl.keystore.password", Text),
    // Reading.
    ("check.crcs", Flag),
    ("client.rack", Name),
    ("fetch.max.bytes", Whole(1, MAX)),
    ("fetch.min.bytes", Whole(0, MAX)),
    ("fetch.wait.max.ms", Whole(0, 300_000)),
    ("group.id", Name),
    (
        "isolation.level",
        Word(&["read_committed", "read_uncommitted"]),
    ),
    ("max.partition.fetch.bytes", Whole(1, MAX)),
    // Membership of a group.
    ("group.protocol", Word(&["consumer", "classic"])),
    ("group.remote.assignor", Name),
    ("heartbeat.interval.ms", Whole(1, MAX)),
    ("session.timeout.ms", Whole(1, MAX)),
    // Writing.
    ("batch.num.messages", Whole(1, MAX)),
    ("batch.size", Whole(1, MAX)),
    ("compression.level", Whole(-1, 22)),
    (
        "compression.type",
        Word(&["none", "gzip", "snappy", "lz4", "zstd"]),
    ),
    ("enable.idempotence", Flag),
    ("linger.ms", Linger),
    ("max.in.flight.requests.per.connection", Whole(1, MAX)),
    ("message.max.bytes", Whole(1000, MAX)),
    ("message.timeout.ms", Whole(0, MAX)),
    ("partitioner", Word(PARTITIONERS)),
    ("queue.buffering.max.kbytes", Whole(1, MAX)),
    ("queue.buffering.max.messages", Whole(0, MAX)),
    ("request.timeout.ms", Whole(1, MAX)),
    ("retries", Whole(0, MAX)),
    ("transaction.timeout.ms", Whole(1000, MAX)),
    // These act on librdkafka alone, but our client needs nothing of the kind.
    ("api.version.fallback.ms", Whole(0, MAX)),
    ("api.version.request", Flag),
    ("broker.version.fallback", Text),
    ("client.software.name", Text),
    ("client.software.version", Text),
    ("enable.metrics.push", Flag),
    ("log.connection.close", Flag),
    ("metadata.recovery.rebootstrap.trigger.ms", Whole(0, MAX)),
    ("metadata.recovery.strategy", Word(&["rebootstrap", "none"])),
    ("reconnect.backoff.max.ms", Whole(0, 3_600_000)),
    ("reconnect.backoff.ms", Whole(0, 3_600_000)),
];

fn form_of(key: &str) -> Option<Form> {
    let entry = SETTINGS.iter().find(|(name, _)| *name == key);
    entry.map(|(_, form)| *form)
}

/// Whether our own client has a setting called `key`.
pub(crate) fn is_ours(key: &str) -> bool {
    form_of(key).is_some()
}

/// Whether librdkafka has a setting called `key`.
#[cfg(feature = "librdkafka")]
pub(crate) fn librdkafka_knows(key: &str) -> bool {
    use rdkafka::{ClientConfig, error::KafkaError, types::RDKafkaConfRes};

    match ClientConfig::new().set(key, "").create_native_config() {
        Ok(_) => true,
        Err(KafkaError::ClientConfig(result, ..)) => {
            result != RDKafkaConfRes::RD_KAFKA_CONF_UNKNOWN
        }
        Err(_) => false,
    }
}

#[cfg(not(feature = "librdkafka"))]
pub(crate) fn librdkafka_knows(_: &str) -> bool {
    false
}

/// Checks the value of each of our settings, and gives it its one spelling.
///
/// No error repeats a value, since a slip may have made a secret part of it.
pub(super) fn check(values: &mut Values) -> Result<()> {
    for (key, value) in values {
        let Some(form) = form_of(key) else {
            continue;
        };
        *value = form.read(value).ok_or_else(|| {
            let expected = form.describe();
            refuse(format!("Kafka option {key:?}: the value isn't {expected}"))
        })?;
    }
    Ok(())
}

/// Reads a flag in any of librdkafka's spellings.
pub(super) fn flag(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "true" | "t" | "1" => Some(true),
        "false" | "f" | "0" => Some(false),
        _ => None,
    }
}

impl Form {
    fn read(self, text: &str) -> Option<String> {
        match self {
            Whole(least, most) => {
                let number: i64 = text.parse().ok()?;
                (least..=most).contains(&number).then(|| number.to_string())
            }
            Linger => {
                let millis: f64 = text.parse().ok()?;
                let is_in_range = (0.0..=MAX_LINGER_MS).contains(&millis);
                is_in_range.then(|| millis.abs().to_string())
            }
            Flag => Some(flag(text)?.to_string()),
            Word(words) => {
                let word = text.to_ascii_lowercase();
                words.contains(&word.as_str()).then_some(word)
            }
            Name if text.len() > MAX_NAME => None,
            // OpenSSL and librdkafka end text at a NUL, and SASL separates its fields with one.
            Name | Text => (!text.contains('\0')).then(|| text.to_owned()),
        }
    }

    fn describe(self) -> String {
        match self {
            Whole(least, most) => format!("a whole number from {least} to {most}"),
            Linger => format!("a number from 0 to {MAX_LINGER_MS}"),
            Flag => "true or false".to_owned(),
            Word(words) => format!("one of {}", words.join(", ")),
            Name => format!("text of at most {MAX_NAME} bytes, with no NUL character"),
            Text => "text with no NUL character".to_owned(),
        }
    }
}
