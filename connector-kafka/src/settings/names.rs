//! One name and one spelling for each setting, whether it came from librdkafka's world or Java's.

/// Other names, and the name that we use.
const ALIASES: &[(&str, &str)] = &[
    ("auto.commit.enable", "enable.auto.commit"),
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("fetch.max.wait.ms", "fetch.wait.max.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.in.flight", "max.in.flight.requests.per.connection"),
    ("max.request.size", "message.max.bytes"),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("receive.buffer.bytes", "socket.receive.buffer.bytes"),
    ("request.required.acks", "acks"),
    ("sasl.mechanism", "sasl.mechanisms"),
    ("send.buffer.bytes", "socket.send.buffer.bytes"),
    // Our own, as Kafka would spell them and as the other connectors do.
    ("progress_topic", "progress.topic"),
    ("read_path", "read.path"),
    ("skip.lost.records", "skip_lost_records"),
    ("start.from.group", "start_from_group"),
];

const FLAGS: &[&str] = &[
    "allow.auto.create.topics",
    "check.crcs",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.idempotence",
    "enable.sasl.oauthbearer.unsecure.jwt",
    "enable.ssl.certificate.verification",
];

pub(super) fn translate<'a>(key: &'a str, value: &str) -> (&'a str, String) {
    // librdkafka also takes a topic's settings with this prefix, which would get past our rules.
    let bare = key.strip_prefix("topic.");
    let own = |rest: &&str| rest.starts_with("metadata.") || *rest == "blacklist";
    let key = bare.filter(|rest| !own(rest)).unwrap_or(key);
    let alias = ALIASES.iter().find(|(alias, _)| *alias == key);
    let key = alias.map_or(key, |(_, name)| name);
    let word = value.trim().to_ascii_lowercase();
    let value = match (key, word.as_str()) {
        ("buffer.memory", bytes) => {
            let kib = bytes
                .parse::<u64>()
                .map(|bytes| bytes.div_ceil(1024).to_string());
            return ("queue.buffering.max.kbytes", kib.unwrap_or(word));
        }
        ("socket.receive.buffer.bytes" | "socket.send.buffer.bytes", "-1") => "0".into(),
        ("ssl.endpoint.identification.algorithm", "") => "none".into(),
        (_, "true" | "t" | "1") if FLAGS.contains(&key) => "true".into(),
        (_, "false" | "f" | "0") if FLAGS.contains(&key) => "false".into(),
        ("sasl.mechanisms", _) => word.to_ascii_uppercase(),
        (
            "acks"
            | "auto.offset.reset"
            | "isolation.level"
            | "security.protocol"
            | "ssl.endpoint.identification.algorithm",
            _,
        ) => word,
        // Spaces may be part of these.
        _ if key.ends_with("password") || key.ends_with(".pem") => value.to_owned(),
        _ => value.trim().to_owned(),
    };
    (key, value)
}
