//! Native client settings: as the user gave them, and as a client takes them.

mod java;
mod names;
mod oauth;
mod rules;

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::BufReader,
    num::NonZeroU16,
    path::{Path, PathBuf},
};

use connector_base::{Error, ErrorKind, Result, Secret};
pub use oauth::OAuthToken;
pub(crate) use oauth::TokenSource;

type Values = BTreeMap<String, String>;

/// Whose settings they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Source,
    Sink,
}

/// What the user gave, unchecked. A later entry overrides an earlier one.
#[derive(Debug, Clone)]
pub(crate) struct Options {
    address: String,
    entries: Vec<Entry>,
    pub(crate) tokens: Option<TokenSource>,
}

#[derive(Debug, Clone)]
enum Entry {
    Pair(String, Secret),
    File(PathBuf),
    /// A mistake that a setter found, to be reported at connect.
    Wrong(Error),
}

impl Options {
    pub(crate) fn new(address: String) -> Self {
        Self {
            address,
            entries: Vec::new(),
            tokens: None,
        }
    }

    pub(crate) fn set(&mut self, key: impl Into<String>, value: impl Into<String>) {
        self.entries
            .push(Entry::Pair(key.into(), value.into().into()));
    }

    pub(crate) fn include(&mut self, file: PathBuf) {
        self.entries.push(Entry::File(file));
    }

    pub(crate) fn wrong(&mut self, mistake: Error) {
        self.entries.push(Entry::Wrong(mistake));
    }

    /// Reads the files, translates Java's names and checks every setting.
    pub(crate) fn resolve(&self, role: Role) -> Result<Settings> {
        let mut values = Values::new();
        let mut set = |key: &str, value: &str| {
            let (key, value) = names::translate(key.trim(), value);
            values.insert(key.to_owned(), value);
        };
        for entry in &self.entries {
            match entry {
                Entry::Pair(key, value) => set(key, value.expose()),
                Entry::File(path) => read_properties(path, &mut set)?,
                Entry::Wrong(error) => return Err(error.clone()),
            }
        }
        let address = address(&self.address, values.remove("bootstrap.servers"))?;
        java::translate_login(&mut values, self.tokens.is_some())?;
        java::translate_tls(&mut values)?;
        rules::apply(&mut values, role, self.tokens.is_some())?;
        Ok(Settings {
            address,
            values,
            tokens: self.tokens.clone(),
        })
    }
}

fn read_properties(path: &Path, set: &mut impl FnMut(&str, &str)) -> Result<()> {
    let failed = || {
        refuse(format!(
            "cannot read the properties file {}",
            path.display()
        ))
    };
    let file = File::open(path).map_err(|cause| failed().with_source(cause))?;
    let mut entries = java_properties::PropertiesIter::new(BufReader::new(file));
    let read = entries.read_into(|key, value| set(&key, &value));
    read.map_err(|cause| failed().with_source(cause))
}

/// As in Kafka's own tools, an address given directly wins over one in the options.
fn address(given: &str, option: Option<String>) -> Result<String> {
    let address = match option {
        Some(option) if given.trim().is_empty() => option,
        Some(option) if option != given => {
            tracing::info!("connecting to {given}, not to the option bootstrap.servers");
            given.to_owned()
        }
        _ => given.to_owned(),
    };
    if address.contains('@') {
        return Err(refuse(
            "a Kafka address takes no credentials; set `sasl.username` and `sasl.password`",
        ));
    }
    // The tool's spelling of an endpoint.
    let servers = address.strip_prefix("kafka://").unwrap_or(&address);
    let servers: Vec<_> = servers.split(',').map(str::trim).collect();
    let is_server = |server: &&str| {
        let server = server.split_once("://").map_or(*server, |(_, rest)| rest);
        let (host, port) = match server.rsplit_once(':') {
            Some(parts) if !server.ends_with(']') => parts,
            _ => (server, "9092"),
        };
        let odd = |c: char| c.is_whitespace() || c.is_control() || c == '/';
        !host.is_empty() && !host.contains(odd) && port.parse::<NonZeroU16>().is_ok()
    };
    if !servers.iter().all(is_server) {
        return Err(refuse(format!(
            "{address:?} is not a Kafka address; write host:port, or several separated by commas"
        )));
    }
    Ok(servers.join(","))
}

/// A configuration error.
pub(crate) fn refuse(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

/// Refuses a name that Kafka would.
pub(crate) fn check_topic_name(name: &str) -> Result<()> {
    let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if (1..250).contains(&name.len()) && name.chars().all(legal) && !matches!(name, "." | "..") {
        return Ok(());
    }
    Err(refuse(format!(
        "{name:?} is not a topic name; use 1 to 249 letters, digits, dots, underscores or hyphens"
    )))
}

/// The error for a topic that doesn't exist.
pub(crate) fn missing_topic(topic: &str, address: &str) -> Error {
    let message =
        format!("topic {topic:?} doesn't exist at {address}; check the name, or create it");
    Error::new(ErrorKind::NotFound, message)
}

/// The user's settings, checked and under librdkafka's main names. It holds no defaults.
#[derive(Clone)]
pub(crate) struct Settings {
    address: String,
    values: Values,
    tokens: Option<TokenSource>,
}

impl Settings {
    /// The bootstrap servers, separated by commas.
    pub(crate) fn address(&self) -> &str {
        &self.address
    }

    /// A value, which may be a secret.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// Every key and value, in order of key. Values may be secrets.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, value)| (&**key, &**value))
    }

    pub(crate) fn tokens(&self) -> Option<&TokenSource> {
        self.tokens.as_ref()
    }

    /// Removes a setting that is ours and not librdkafka's.
    pub(crate) fn take(&mut self, key: &str) -> Option<String> {
        self.values.remove(key)
    }

    /// As [`take`](Self::take), for `true` or `false`.
    pub(crate) fn take_flag(&mut self, key: &str) -> Result<bool> {
        match self.take(key).as_deref() {
            None | Some("false") => Ok(false),
            Some("true") => Ok(true),
            Some(other) => Err(refuse(format!("{key} is {other:?}; use true or false"))),
        }
    }

    /// A whole number. One that librdkafka would refuse counts as absent.
    pub(crate) fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }
}

// No value is shown: a list of the secret keys would miss the next one that librdkafka adds.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("address", &self.address)
            .field("keys", &self.values.keys())
            .finish()
    }
}

#[cfg(test)]
mod tests;
