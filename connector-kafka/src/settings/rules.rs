//! Settings that would break a guarantee, and settings that have nothing to act on.

use connector_base::{
    Result,
    config::{Setting, quoted},
};

use super::{Role, Values, refuse};

/// A setting that we fix: the values that agree with ours, and why no other will do.
struct Fixed(&'static str, &'static [&'static str], &'static str);

const EVENTS: &str = "the connector needs librdkafka's events as it sets them";

const FIXED: &[Fixed] = &[
    Fixed(
        "allow.auto.create.topics",
        &["false"],
        "a misspelt name would make a topic; create the topic first",
    ),
    Fixed("enabled_events", &[], EVENTS),
    Fixed(
        "interceptor.classes",
        &[""],
        "interceptors run only in Java, and may change records",
    ),
    Fixed("log.queue", &["true"], EVENTS),
];

const FIXED_IN_SOURCE: &[Fixed] = &[
    Fixed(
        "auto.offset.reset",
        &["error", "none"],
        "it would skip lost records without a word",
    ),
    Fixed(
        "enable.auto.commit",
        &["false"],
        "it would commit records that aren't processed yet",
    ),
    Fixed("enable.partition.eof", &["true"], EVENTS),
];

const FIXED_IN_SINK: &[Fixed] = &[
    Fixed(
        "acks",
        &["all", "-1"],
        "a checkpoint could cover records that a broker then loses; use acks=all",
    ),
    Fixed("delivery.report.only.error", &["false"], EVENTS),
    Fixed(
        "partitioner.class",
        &[
            "",
            "org.apache.kafka.clients.producer.internals.DefaultPartitioner",
        ],
        "that class runs only in Java, so keys would go to other partitions",
    ),
    Fixed(
        "partitioner.ignore.keys",
        &["false"],
        "a key's records would be out of order",
    ),
    Fixed(
        "queuing.strategy",
        &["fifo"],
        "records would be written out of order",
    ),
    Fixed(
        "transactional.id",
        &[],
        "transactions must follow checkpoints",
    ),
];

/// The settings that only a member of a group has use for.
pub(super) const OF_MEMBERSHIP: &[&str] = &[
    "group.protocol",
    "group.remote.assignor",
    "heartbeat.interval.ms",
    "session.timeout.ms",
];

/// A member isn't static and never polls, records are bytes, and there is no Java client to tune.
const WITHOUT_EFFECT: &[&str] = &[
    "auto.commit.interval.ms",
    "auto.include.jmx.reporter",
    "auto.register.schemas",
    "default.api.timeout.ms",
    "enable.auto.offset.store",
    "exclude.internal.topics",
    "group.instance.id",
    "key.deserializer",
    "key.serializer",
    "key.subject.name.strategy",
    "max.block.ms",
    "max.poll.interval.ms",
    "max.poll.records",
    "metadata.max.idle.ms",
    "metric.reporters",
    "partition.assignment.strategy",
    "partitioner.adaptive.partitioning.enable",
    "partitioner.availability.timeout.ms",
    "sasl.login.connect.timeout.ms",
    "sasl.login.read.timeout.ms",
    "sasl.oauthbearer.scope.claim.name",
    "socket.connection.setup.timeout.max.ms",
    "specific.avro.reader",
    "ssl.keymanager.algorithm",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
    "statistics.interval.ms",
    "use.latest.version",
    "value.deserializer",
    "value.serializer",
    "value.subject.name.strategy",
];

/// The same for every key that begins so. A hosted service's file also sets up its schema registry.
const FAMILIES_WITHOUT_EFFECT: &[&str] = &[
    "basic.auth.",
    "bearer.auth.",
    "metrics.",
    "sasl.login.refresh.",
    "sasl.login.retry.",
    "schema.registry.",
];

// One properties file often serves both a source and a sink.
const FOR_PRODUCERS: &[&str] = &[
    "acks",
    "batch.num.messages",
    "batch.size",
    "compression.level",
    "compression.type",
    "enable.idempotence",
    "linger.ms",
    "message.max.bytes",
    "message.timeout.ms",
    "partitioner",
    "partitioner.class",
    "partitioner.ignore.keys",
    "queue.buffering.backpressure.threshold",
    "queue.buffering.max.kbytes",
    "queue.buffering.max.messages",
    "request.timeout.ms",
    "retries",
    "sticky.partitioning.linger.ms",
    "transaction.timeout.ms",
    "transactional.id",
    "write.path",
];

const FOR_CONSUMERS: &[&str] = &[
    "auto.offset.reset",
    "check.crcs",
    "enable.auto.commit",
    "fetch.error.backoff.ms",
    "fetch.max.bytes",
    "fetch.min.bytes",
    "fetch.queue.backoff.ms",
    "fetch.wait.max.ms",
    "group.id",
    "isolation.level",
    "max.partition.fetch.bytes",
    "queued.max.messages.kbytes",
    "queued.min.messages",
    "read.path",
];

pub(super) fn apply(values: &mut Values, role: Role) -> Result<()> {
    let (fixed, foreign, name) = match role {
        Role::Source => (FIXED_IN_SOURCE, FOR_PRODUCERS, "source"),
        Role::Sink => (FIXED_IN_SINK, FOR_CONSUMERS, "sink"),
    };
    for Fixed(key, allowed, why) in FIXED.iter().chain(fixed) {
        if let Some(value) = values.remove(*key)
            && !allowed.contains(&value.as_str())
        {
            return Err(refuse(format!(
                "Kafka option {key}={} is refused: {why}{}",
                quoted(&value),
                alternative(key)
            )));
        }
    }
    let of_membership = OF_MEMBERSHIP.iter().filter(|_| role == Role::Sink);
    let mut unused: Vec<_> = (WITHOUT_EFFECT.iter().chain(foreign).chain(of_membership))
        .filter(|key| values.remove(**key).is_some())
        .map(|key| key.to_string())
        .collect();
    for family in FAMILIES_WITHOUT_EFFECT {
        let before = values.len();
        values.retain(|key, _| !key.starts_with(family));
        // The rest of such a key is unchecked, and a slip may have made a secret part of it.
        if values.len() < before {
            unused.push(format!("{family}*"));
        }
    }
    if !unused.is_empty() {
        tracing::info!(
            "these options have no effect on a Kafka {name}: {}",
            unused.join(", ")
        );
    }
    Ok(())
}

/// Names our own settings that do what the refused `key` was meant to.
fn alternative(key: &str) -> String {
    match key {
        "auto.offset.reset" => format!(
            "; choose where to begin with {}, and allow losses with {}",
            Setting::new("start"),
            Setting::option("skip_lost_records").value(true)
        ),
        "enable.auto.commit" => format!(
            "; with {}, offsets are committed after each checkpoint",
            Setting::option("group")
        ),
        "transactional.id" => format!("; use {}", Setting::option("exactly_once")),
        _ => String::new(),
    }
}

/// librdkafka would connect in the clear, or with no credentials, and only log it.
pub(super) fn check_security(values: &mut Values, has_tokens: bool) -> Result<()> {
    if has_tokens {
        let mechanism = values.entry("sasl.mechanisms".into());
        let mechanism = mechanism.or_insert_with(|| "OAUTHBEARER".into());
        if mechanism != "OAUTHBEARER" {
            return Err(refuse(
                "the login is by OAuth tokens, but sasl.mechanism is another; set it to \
                 OAUTHBEARER or leave it out",
            ));
        }
    }
    let get = |key| values.get(key).map(String::as_str);
    let first = |prefix| values.keys().find(|key| key.starts_with(prefix));
    let protocol = get("security.protocol");
    let sasl = protocol.is_some_and(|protocol| protocol.starts_with("sasl"));
    if let (None, Some(key)) = (protocol, first("sasl.").or(first("ssl."))) {
        return Err(refuse(format!(
            "{key} is set but security.protocol isn't, so it would go unused; set \
             security.protocol to SSL, SASL_SSL or SASL_PLAINTEXT"
        )));
    }
    if !sasl && (has_tokens || get("sasl.username").is_some()) {
        return Err(refuse(
            "SASL credentials are set but would go unused; set security.protocol to SASL_SSL or \
             SASL_PLAINTEXT",
        ));
    }
    let own_tokens = get("sasl.oauthbearer.method").is_some_and(|method| method != "default")
        || get("enable.sasl.oauthbearer.unsecure.jwt") == Some("true");
    match get("sasl.mechanisms") {
        None if sasl && get("sasl.username").is_some() => Err(refuse(
            "sasl.mechanism isn't set; use PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512",
        )),
        Some("OAUTHBEARER") if sasl && !has_tokens && !own_tokens => Err(refuse(
            "sasl.mechanism is OAUTHBEARER, but nothing supplies tokens; set \
             sasl.oauthbearer.token.endpoint.url with a client's id and secret, or give \
             `oauth_tokens` a callback",
        )),
        _ => Ok(()),
    }
}
