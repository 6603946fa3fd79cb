//! The spelling of sources and sinks.
//!
//! No message here quotes a URL, since a malformed one may have a password anywhere.

use std::{ffi::OsStr, fmt, path::PathBuf};

use connector_net::Address;
use percent_encoding::percent_decode_str;

/// The longest endpoint, in bytes.
const MAX_LEN: usize = 64 << 10;

const NO_CREDENTIALS: &str = "a URL can't hold a user name or password";

#[derive(Debug, PartialEq)]
pub enum Endpoint {
    /// A file, a folder, or `-`.
    Path(PathBuf),
    S3(S3Location),
    Stream(Stream),
}

/// The objects below a prefix in S3, or one object.
#[derive(Debug, PartialEq)]
pub struct S3Location {
    /// `s3://BUCKET/PREFIX` as it was typed, with its final `/` if it has one.
    place: String,
    /// The settings after the `?`, still encoded, for the connector to check.
    query: String,
    /// The name in checkpoints, if the user chose one.
    name: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum System {
    Kafka,
    Kinesis,
    Pulsar,
}

#[derive(Debug, PartialEq)]
pub struct Stream {
    pub system: System,
    /// As the connector takes it: Kafka's brokers, Pulsar's URL, or Kinesis's stream or ARN.
    pub address: String,
    pub topics: Vec<String>,
    pub pattern: Option<String>,
    /// The name in checkpoints, if the user chose one.
    name: Option<String>,
    pub options: Options,
}

/// Client settings, in order. They may be secret.
#[derive(Default, PartialEq)]
pub struct Options(pub Vec<(String, String)>);

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list()
            .entries(self.0.iter().map(|(key, _)| key))
            .finish()
    }
}

impl Options {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self.0.iter().rfind(|(each, _)| each == key);
        found.map(|(_, value)| value.as_str())
    }

    fn take(&mut self, key: &str) -> Option<String> {
        let value = self.get(key).map(str::to_owned);
        self.0.retain(|(each, _)| each != key);
        value
    }
}

impl System {
    /// The name of its URL scheme and of its Cargo feature.
    pub fn name(self) -> &'static str {
        match self {
            Self::Kafka => "kafka",
            Self::Kinesis => "kinesis",
            Self::Pulsar => "pulsar",
        }
    }

    fn spelling(self) -> &'static str {
        match self {
            Self::Kafka => "kafka://host:9092/topic",
            Self::Kinesis => "kinesis://stream?region=R",
            Self::Pulsar => "pulsar://host:6650/topic",
        }
    }
}

impl Endpoint {
    pub fn parse(argument: &OsStr) -> Result<Self, String> {
        if argument.is_empty() {
            return Err("it is empty".into());
        }
        if argument.len() > MAX_LEN {
            return Err(format!("it is longer than the limit of {MAX_LEN} bytes"));
        }
        let text = argument.to_string_lossy();
        let is_scheme = |scheme: &&str| {
            scheme
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'+')
        };
        let (scheme, rest) = match text.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) {
            Some((scheme, rest)) => (scheme.to_ascii_lowercase(), rest),
            None => return Ok(Self::Path(argument.into())),
        };
        let system = match (scheme.as_str(), rest.strip_prefix("//")) {
            ("arn", None) => return Stream::parse(System::Kinesis, "", &text).map(Self::Stream),
            ("kafka", _) => System::Kafka,
            ("kinesis", _) => System::Kinesis,
            ("pulsar" | "pulsar+ssl", _) => System::Pulsar,
            ("s3", Some(rest)) => return S3Location::parse(rest).map(Self::S3),
            ("file", Some(path)) => return Ok(Self::Path(decode(path)?.into())),
            (_, Some(_)) => {
                return Err(format!(
                    "the scheme {scheme:.20}:// is unknown; use kafka://, kinesis://, pulsar://, pulsar+ssl://, s3:// or a path"
                ));
            }
            (_, None) => return Ok(Self::Path(argument.into())),
        };
        let stream = rest
            .strip_prefix("//")
            .ok_or_else(|| "the scheme needs two slashes".to_owned());
        let stream = stream.and_then(|rest| Stream::parse(system, &scheme, rest));
        stream
            .map(Self::Stream)
            .map_err(|why| format!("{why}; the form is {}", system.spelling()))
    }

    pub fn system(&self) -> Option<System> {
        match self {
            Self::Path(_) | Self::S3(_) => None,
            Self::Stream(stream) => Some(stream.system),
        }
    }

    pub fn is_standard(&self) -> bool {
        matches!(self, Self::Path(path) if path.as_os_str() == "-")
    }

    /// Whether it ends in `/`, which makes a sink one of rolling files.
    pub fn is_folder(&self) -> bool {
        match self {
            Self::Path(path) => path.to_string_lossy().ends_with(std::path::is_separator),
            Self::S3(location) => location.place.ends_with('/'),
            Self::Stream(_) => false,
        }
    }

    /// The source's name in checkpoints, messages and metrics. It doesn't depend on the working
    /// directory or on the order of anything, and holds no secret.
    pub fn name(&self) -> String {
        match self {
            _ if self.is_standard() => "stdin".into(),
            Self::Path(path) => {
                // A pipe's canonical path has a number that changes with each run.
                let canonical = path
                    .canonicalize()
                    .ok()
                    .filter(|path| path.is_file() || path.is_dir());
                let absolute = canonical.or_else(|| std::path::absolute(path).ok());
                absolute.as_ref().unwrap_or(path).display().to_string()
            }
            Self::S3(location) => match &location.name {
                Some(name) => name.clone(),
                None => location.prefix().to_owned(),
            },
            Self::Stream(stream) => stream.name.clone().unwrap_or_else(|| stream.default_name()),
        }
    }
}

impl S3Location {
    fn parse(rest: &str) -> Result<Self, String> {
        check_location(&format!("s3://{rest}"))?;
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        if place.is_empty() || place.starts_with('/') {
            return Err("the bucket is missing; the form is s3://bucket/prefix/".into());
        }
        let name = parse_query(query)?.take("name");
        let pairs = query.split('&');
        let settings: Vec<_> = pairs.filter(|pair| !pair.starts_with("name=")).collect();
        Ok(Self {
            place: format!("s3://{place}"),
            query: settings.join("&"),
            name,
        })
    }

    /// `s3://BUCKET/PREFIX`, with no final `/`.
    pub fn prefix(&self) -> &str {
        self.place.trim_end_matches('/')
    }

    /// The location as the connector takes it.
    pub fn url(&self) -> String {
        if self.query.is_empty() {
            return self.place.clone();
        }
        format!("{}?{}", self.place, self.query)
    }
}

impl Stream {
    fn parse(system: System, scheme: &str, rest: &str) -> Result<Self, String> {
        let (place, query) = rest.split_once('?').unwrap_or((rest, ""));
        let mut options = parse_query(query)?;
        let has_user = |key: &str| options.get(key).is_some_and(|url| url.contains('@'));
        if place.contains('@') || has_user("endpoint") || has_user("lease_endpoint") {
            return Err(format!(
                "{NO_CREDENTIALS}: give them with --source-option or --sink-option"
            ));
        }
        let (address, topics, pattern) = if system == System::Kinesis {
            (kinesis_stream(place)?, Vec::new(), None)
        } else {
            let (hosts, topics) = place.split_once('/').unwrap_or((place, ""));
            let topics = topics
                .trim_end_matches('/')
                .split(',')
                .filter(|topic| !topic.is_empty());
            let topics: Vec<_> = topics.map(decode).collect::<Result<_, _>>()?;
            let pattern = options.take("pattern");
            let address = match system {
                System::Kafka => parse_hosts(hosts, 9092)?,
                _ if scheme == "pulsar" => format!("{scheme}://{}", parse_hosts(hosts, 6650)?),
                _ => format!("{scheme}://{}", parse_hosts(hosts, 6651)?),
            };
            match (topics.is_empty(), &pattern) {
                (true, None) => return Err("the topic is missing".into()),
                (false, Some(_)) => return Err("give topics or a pattern, not both".into()),
                _ => (address, topics, pattern),
            }
        };
        let name = options.take("name");
        Ok(Self {
            system,
            address,
            topics,
            pattern,
            name,
            options,
        })
    }

    /// Whether reading this stream would read what is written to `sink`, as far as spelling tells.
    pub fn includes(&self, sink: &Self) -> bool {
        let is_alike = |key| self.options.get(key) == sink.options.get(key);
        (self.system, &self.address) == (sink.system, &sink.address)
            && ["region", "endpoint", "profile"].into_iter().all(is_alike)
            && sink.topics.iter().all(|topic| self.topics.contains(topic))
    }

    fn default_name(&self) -> String {
        let mut topics = self.topics.clone();
        topics.sort();
        let topics = match &self.pattern {
            Some(pattern) => format!("?pattern={pattern}"),
            None => format!("/{}", topics.join(",")),
        };
        match (self.system, self.options.get("region")) {
            (System::Kafka, _) => format!("kafka://{}{topics}", self.address),
            (System::Pulsar, _) => format!("{}{topics}", self.address),
            (System::Kinesis, _) if self.address.starts_with("arn:") => self.address.clone(),
            (System::Kinesis, None) => format!("kinesis://{}", self.address),
            (System::Kinesis, Some(region)) => {
                format!("kinesis://{}?region={region}", self.address)
            }
        }
    }
}

/// Refuses a location of checkpoints or objects that would put a secret in messages and listings.
pub fn check_location(location: &str) -> Result<(), String> {
    let mut authorities = location
        .split("://")
        .skip(1)
        .flat_map(|rest| rest.split('/').next());
    // A secret key may have a slash in it, which leaves only the colon before it to go by.
    let bucket = location
        .strip_prefix("s3://")
        .and_then(|rest| rest.split(['/', '?']).next());
    if authorities.any(|authority| authority.contains('@'))
        || bucket.is_some_and(|bucket| bucket.contains(':'))
    {
        return Err(format!(
            "{NO_CREDENTIALS}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        ));
    }
    Ok(())
}

/// A `+` stays a `+`, since patterns and tokens are full of them.
fn parse_query(query: &str) -> Result<Options, String> {
    let pairs = query
        .split('&')
        .filter(|pair| !pair.is_empty())
        .map(|pair| {
            match pair.split_once('=') {
                // An @ before any = ends a password that has a ? in it.
                Some((key, value)) if !key.is_empty() && !key.contains('@') => {
                    Ok((decode(key)?, decode(value)?))
                }
                _ => Err("what follows the ? must be KEY=VALUE pairs, joined by &".to_owned()),
            }
        });
    pairs.collect::<Result<_, _>>().map(Options)
}

/// The hosts, each with its port, in lower case, sorted and joined by commas. Checkpoints are
/// matched by this spelling, so it must never change.
fn parse_hosts(hosts: &str, default_port: u16) -> Result<String, String> {
    let addresses = Address::parse_list(hosts, default_port).map_err(|why| why.to_string())?;
    let mut spelled = Vec::new();
    for address in addresses {
        spelled.push(address.to_string().to_ascii_lowercase());
    }
    spelled.sort();
    Ok(spelled.join(","))
}

fn kinesis_stream(place: &str) -> Result<String, String> {
    let place = place.trim_end_matches('/');
    let name = match place.split(':').collect::<Vec<_>>()[..] {
        ["arn", _, "kinesis", _, _, resource] => resource.strip_prefix("stream/"),
        ["arn", ..] => None,
        _ => Some(place),
    };
    match name {
        Some(name) if is_word(name) => Ok(place.to_owned()),
        Some(_) => Err("the stream's name is missing or malformed".into()),
        None => Err("a stream's ARN is like arn:aws:kinesis:REGION:ACCOUNT:stream/NAME".into()),
    }
}

fn is_word(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    !text.is_empty() && text.bytes().all(is_allowed)
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded
        .map(Into::into)
        .map_err(|_| "a %-escape in it is not UTF-8".into())
}

#[cfg(test)]
mod tests;
