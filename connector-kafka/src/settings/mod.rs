//! Native client settings: as the user gave them, and as a client takes them.

mod oauth;

use std::{collections::BTreeMap, fmt, path::PathBuf};

use connector_base::{Result, Secret};
pub use oauth::OAuthToken;
pub(crate) use oauth::TokenSource;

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

    pub(crate) fn resolve(&self) -> Result<Settings> {
        let mut values = BTreeMap::new();
        for entry in &self.entries {
            if let Entry::Pair(key, value) = entry {
                values.insert(key.clone(), value.expose().to_owned());
            }
        }
        Ok(Settings {
            address: self.address.clone(),
            values,
            tokens: self.tokens.clone(),
        })
    }
}

/// The user's settings, checked and under librdkafka's main names. It holds no defaults.
#[derive(Clone)]
pub(crate) struct Settings {
    address: String,
    values: BTreeMap<String, String>,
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
