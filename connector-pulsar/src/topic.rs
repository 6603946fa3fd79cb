//! Topic names and patterns.

use std::fmt;

use connector_base::{Error, ErrorKind, Identity, Result, TopicPartition, config};
use regex::Regex;

const SCHEME: &str = "persistent://";
const DEFAULT_NAMESPACE: &str = "public/default";
const PARTITION: &str = "-partition-";

/// A persistent topic, or one partition of one. `Display` gives the full name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Topic {
    namespace: String,
    local: String,
}

impl Topic {
    /// Reads `topic`, `tenant/namespace/topic` or `persistent://tenant/namespace/topic`.
    pub fn parse(name: &str) -> Result<Self> {
        let refuse = |why| {
            Error::new(
                ErrorKind::Config,
                format!("topic {} {why}", config::quoted(name)),
            )
        };
        if name.starts_with("non-persistent://") {
            return Err(refuse(
                "stores nothing, so it can't be resumed or acknowledged: use a persistent topic",
            ));
        }
        let path = name.strip_prefix(SCHEME);
        let parts: Vec<_> = path.unwrap_or(name).splitn(3, '/').collect();
        let (namespace, local) = match parts[..] {
            _ if parts.contains(&"") => None,
            [local] if path.is_none() => Some((DEFAULT_NAMESPACE.to_owned(), local)),
            [tenant, namespace, local] => Some((format!("{tenant}/{namespace}"), local)),
            _ => None,
        }
        .ok_or_else(|| refuse("is not a name: write TOPIC or TENANT/NAMESPACE/TOPIC"))?;
        let local = local.to_owned();
        Ok(Self { namespace, local })
    }

    /// Reads a name that the user gave. A broker would take one that a secret has run into.
    pub fn parse_given(name: &str) -> Result<Self> {
        config::check_no_secret(name).map_err(|error| error.context("a topic's name"))?;
        Self::parse(name)
    }

    /// The shortest name that [`parse`](Self::parse) reads back. Splits have this name.
    pub fn short_name(&self) -> String {
        if self.namespace == DEFAULT_NAMESPACE && !self.local.contains('/') {
            return self.local.clone();
        }
        format!("{}/{}", self.namespace, self.local)
    }

    /// This topic, on no cluster in particular.
    pub fn identity(&self) -> Identity {
        Identity::new(format!("pulsar:{self}"), format!("Pulsar topic {self}"))
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn partition(&self, index: u32) -> Self {
        Self {
            namespace: self.namespace.clone(),
            local: format!("{}{PARTITION}{index}", self.local),
        }
    }

    /// The partitioned topic that this is a partition of, and its index there.
    pub fn parent(&self) -> Option<(Self, u32)> {
        let (local, index) = self.local.rsplit_once(PARTITION)?;
        let parent = Self {
            namespace: self.namespace.clone(),
            local: local.to_owned(),
        };
        Some((parent, index.parse().ok()?))
    }

    /// Its index in its partitioned topic. A plain topic counts as its own partition 0.
    pub fn index(&self) -> u32 {
        self.parent().map_or(0, |(_, index)| index)
    }

    /// The same, in the terms that all systems share.
    pub fn as_partition(&self) -> TopicPartition {
        TopicPartition::new(self.whole().short_name(), Some(self.index()))
    }

    /// The name that users know: a partition's topic, or else this one.
    pub fn whole(&self) -> Self {
        self.parent()
            .map_or_else(|| self.clone(), |(parent, _)| parent)
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{SCHEME}{}/{}", self.namespace, self.local)
    }
}

/// The topics of one namespace whose whole name matches a regular expression.
#[derive(Debug, Clone)]
pub(crate) struct Pattern {
    /// As the user wrote it.
    text: String,
    namespace: String,
    local: Regex,
}

impl Pattern {
    pub fn parse(pattern: &str) -> Result<Self> {
        let Topic { namespace, local } = Topic::parse_given(pattern)?;
        let invalid = |cause| {
            let message = format!("the topic pattern {pattern:?} is not a regular expression");
            Error::new(ErrorKind::Config, message).with_source(cause)
        };
        // Alone first: the anchoring group could balance stray parentheses.
        Regex::new(&local).map_err(invalid)?;
        let local = Regex::new(&format!("^(?:{local})$")).map_err(invalid)?;
        Ok(Self {
            text: pattern.to_owned(),
            namespace,
            local,
        })
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Whether `topic`, or the topic that it is a partition of, matches. The broker's own never do.
    pub fn matches(&self, topic: &Topic) -> bool {
        let Topic { namespace, local } = topic.whole();
        let internal = local == "__change_events"
            || local.starts_with("__transaction_")
            || local.ends_with("__transaction_pending_ack");
        namespace == self.namespace && !internal && self.local.is_match(&local)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_names_the_same_topic() {
        for name in ["a", "public/default/a", "persistent://public/default/a"] {
            let topic = Topic::parse(name).unwrap();
            assert_eq!(topic.to_string(), "persistent://public/default/a");
            assert_eq!(topic.short_name(), "a");
        }
        assert_eq!(Topic::parse("t/n/a").unwrap().short_name(), "t/n/a");
    }

    #[test]
    fn malformed_names_are_refused() {
        for name in [
            "",
            "n/a",
            "t//a",
            "persistent://a",
            "non-persistent://t/n/a",
            "http://a",
        ] {
            assert_eq!(
                Topic::parse(name).unwrap_err().kind(),
                ErrorKind::Config,
                "{name}"
            );
        }
    }

    #[test]
    fn a_pattern_matches_whole_names_in_its_namespace() {
        let matches = |pattern, name| {
            Pattern::parse(pattern)
                .unwrap()
                .matches(&Topic::parse(name).unwrap())
        };
        assert!(matches("a|b", "b-partition-3"));
        assert!(!matches("a|b", "ab"));
        assert!(!matches("a", "t/n/a"));
        assert!(matches("persistent://t/n/.*", "t/n/a"));
        assert!(!matches(".*", "__change_events-partition-0"));
        assert!(Pattern::parse("a)(b").is_err());
    }
}
