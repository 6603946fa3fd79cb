//! Native client settings: as the user gave them, and as a client takes them.

mod address;
mod jks;
mod login;
mod names;
mod path;
mod rules;
mod secrecy;
pub(crate) mod stores;
pub(crate) mod table;

use std::{
    collections::BTreeMap,
    fmt,
    fs::File,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
};

use address::Bootstrap;
use connector_base::{Error, ErrorKind, Result, Secret, config::quoted};
use connector_net::{Address, TokenSource};
use java_properties::{LineContent, PropertiesIter};
pub(crate) use path::ClientPath;
use secrecy::check_value;

type Values = BTreeMap<String, String>;

/// What brokers know both of our clients by, and apply quotas to.
pub(crate) const DEFAULT_CLIENT_ID: &str = "connector";

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Whose settings they are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Role {
    Source,
    Sink,
}

/// What the user gave, unchecked. A later entry overrides an earlier one.
#[derive(Clone)]
pub(crate) struct Options {
    address: String,
    entries: Vec<Entry>,
    pub(crate) tokens: Option<TokenSource>,
}

#[derive(Clone)]
enum Entry {
    Pair(String, Secret),
    File(PathBuf),
    /// A mistake that a setter found, to be reported at connect.
    Wrong(Error),
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options")
            .field("address", &format_args!("{}", quoted(&self.address)))
            .field("entries", &self.entries)
            .field("tokens", &self.tokens)
            .finish()
    }
}

impl fmt::Debug for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pair(key, _) if secrecy::looks_like_a_key(key) => write!(f, "Pair({key:?}, ..)"),
            Self::Pair(..) => f.write_str("Pair(..)"),
            Self::File(path) => write!(f, "File({})", quoted(&path.to_string_lossy())),
            Self::Wrong(error) => write!(f, "Wrong({error:?})"),
        }
    }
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

    /// As [`set`](Self::set), but a value that a secret has run into is kept as a mistake.
    pub(crate) fn set_checked(&mut self, key: &str, value: &str) {
        match check_value(key, value) {
            Ok(()) => self.set(key, value),
            Err(mistake) => self.wrong(mistake),
        }
    }

    pub(crate) fn include(&mut self, file: PathBuf) {
        self.entries.push(Entry::File(file));
    }

    pub(crate) fn wrong(&mut self, mistake: Error) {
        self.entries.push(Entry::Wrong(mistake));
    }

    /// Reads the files, translates Java's names and checks every setting.
    pub(crate) fn resolve(&self, role: Role) -> Result<Settings> {
        let mut given = Given::default();
        let mut pairs = 0;
        for entry in &self.entries {
            match entry {
                Entry::Pair(key, value) => {
                    pairs += 1;
                    let key = given.set(key, value.expose());
                    if !secrecy::looks_like_a_key(key) {
                        let place = format!("the key of native option {pairs}");
                        given.doubtful.insert(key.to_owned(), place);
                    }
                }
                Entry::File(path) => given.read_properties(path)?,
                Entry::Wrong(error) => return Err(error.clone()),
            }
        }
        let mut values = given.values;
        let address = address::choose(&self.address, values.remove("bootstrap.servers"));
        let bootstrap = Bootstrap::parse(&address)?;
        let tokens = login::translate(&mut values, bootstrap.text(), self.tokens.clone())?;
        stores::translate(&mut values)?;
        names::choose_compression_level(&mut values);
        rules::apply(&mut values, role)?;
        for (key, place) in &given.doubtful {
            if values.contains_key(key) && !table::is_ours(key) && !table::librdkafka_knows(key) {
                return Err(secrecy::unknown_key(place));
            }
        }
        table::check(&mut values)?;
        rules::check_security(&mut values, tokens.is_some())?;
        let (membership, values): (Values, Values) = values
            .into_iter()
            .partition(|(key, _)| rules::OF_MEMBERSHIP.contains(&key.as_str()));
        Ok(Settings {
            bootstrap,
            values,
            membership,
            tokens,
        })
    }
}

/// The settings so far, while entries are being read.
#[derive(Default)]
struct Given {
    values: Values,
    /// Keys that no message may repeat unless they prove to be settings, and where each was given.
    doubtful: BTreeMap<String, String>,
}

impl Given {
    /// Sets a value, and gives the name that we use for its key.
    fn set<'a>(&mut self, key: &'a str, value: &str) -> &'a str {
        let (key, value) = names::translate(key.trim(), value);
        self.values.insert(key.to_owned(), value);
        key
    }

    fn read_properties(&mut self, path: &Path) -> Result<()> {
        let name = quoted(&path.to_string_lossy());
        let failed = || refuse(format!("cannot read the properties file {name}"));
        let file = File::open(path).map_err(|cause| failed().with_source(cause))?;
        let mut file = BufReader::new(file);
        let start = file.fill_buf();
        // Windows editors put a byte-order mark before the first line.
        if start.is_ok_and(|start| start.starts_with(BYTE_ORDER_MARK)) {
            file.consume(BYTE_ORDER_MARK.len());
        }
        for line in PropertiesIter::new(file) {
            let line = line.map_err(|cause| failed().with_source(cause))?;
            let place = format!("line {} of {name}", line.line_number());
            let LineContent::KVPair(key, value) = line.consume_content() else {
                continue;
            };
            check_value(&key, &value).map_err(|error| error.context(&place))?;
            let key = self.set(&key, &value);
            // The end of a password that was wrapped onto the next line is a key with no value.
            if value.is_empty() || !secrecy::looks_like_a_key(key) {
                self.doubtful.insert(key.to_owned(), place);
            }
        }
        Ok(())
    }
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
        "{} is not a topic name; use 1 to 249 letters, digits, dots, underscores or hyphens",
        quoted(name)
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
    bootstrap: Bootstrap,
    values: Values,
    /// These are kept from librdkafka, which is never the member of a group.
    membership: Values,
    tokens: Option<TokenSource>,
}

impl Settings {
    /// The bootstrap servers, separated by commas.
    pub(crate) fn address(&self) -> &str {
        self.bootstrap.text()
    }

    /// The bootstrap servers, of which there is at least one.
    pub(crate) fn servers(&self) -> &[Address] {
        self.bootstrap.servers()
    }

    /// A value, which may be a secret.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str)
    }

    /// One of the settings of a group's member, which the [`table`] has checked.
    pub(crate) fn of_membership(&self, key: &str) -> Option<&str> {
        let value = self.membership.get(key)?;
        (!value.is_empty()).then_some(value.as_str())
    }

    /// Gives a setting a value, unless the user has.
    pub(crate) fn set_default(&mut self, key: &str, value: &str) {
        self.values
            .entry(key.to_owned())
            .or_insert_with(|| value.to_owned());
    }

    /// Every key and value, in order of key. Values may be secrets.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.values.iter().map(|(key, value)| (&**key, &**value))
    }

    /// A message of librdkafka's, up to where it repeats a value that may be a secret.
    #[cfg(feature = "librdkafka")]
    pub(crate) fn without_secrets(&self, message: String) -> String {
        secrecy::cut_at_values(message, self.iter())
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
            Some(other) => Err(refuse(format!(
                "{key} is {}; use true or false",
                quoted(other)
            ))),
        }
    }

    /// A flag from the [`table`], which has checked it.
    pub(crate) fn flag(&self, key: &str) -> Option<bool> {
        table::flag(self.get(key)?)
    }

    /// A whole number from the [`table`], which has checked it. A negative one counts as absent.
    pub(crate) fn number(&self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }
}

// No value is shown: a list of the secret keys would miss the next one that librdkafka adds.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings")
            .field("address", &self.address())
            .field("keys", &self.values.keys())
            .finish()
    }
}

#[cfg(test)]
mod tests;
