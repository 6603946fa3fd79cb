//! A schema as text, as a registry takes and gives it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The language of a schema.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum Format {
    /// Apache Avro.
    Avro,
    /// Protocol Buffers.
    Protobuf,
    /// JSON, under a JSON Schema or a schema of Pulsar's.
    Json,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON",
        })
    }
}

/// A schema to [register](crate::Registry::register).
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    // A registry leaves out the format of Avro, and an old one refuses to be told it.
    #[serde(rename = "schemaType", skip_serializing_if = "Option::is_none")]
    format: Option<Format>,
    #[serde(rename = "schema")]
    text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    references: Option<Vec<Reference>>,
}

/// Where a registry keeps a schema that another one refers to by `name`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub(crate) name: String,
    pub(crate) subject: String,
    pub(crate) version: i32,
}

impl Definition {
    /// A schema that refers to no other. For Protobuf, `text` is that of a `.proto` file.
    pub fn new(format: Format, text: impl Into<String>) -> Self {
        Self {
            format: (format != Format::Avro).then_some(format),
            text: text.into(),
            references: None,
        }
    }

    /// Says that `name` in the text stands for this `version` of `subject`, counted from 1.
    ///
    /// The name is a type's full name in Avro, an imported file in Protobuf, and the URL of a
    /// `$ref` in JSON Schema.
    #[must_use]
    pub fn reference(
        mut self,
        name: impl Into<String>,
        subject: impl Into<String>,
        version: i32,
    ) -> Self {
        self.references.get_or_insert_default().push(Reference {
            name: name.into(),
            subject: subject.into(),
            version,
        });
        self
    }

    pub(crate) fn format(&self) -> Format {
        self.format.unwrap_or(Format::Avro)
    }

    pub(crate) fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn references(&self) -> &[Reference] {
        self.references.as_deref().unwrap_or_default()
    }
}
