//! A compiled schema of any format.

use std::{any::Any, fmt, sync::Arc};

use connector_base::Result;

use crate::{Format, codec::Codec, datum::Datum, fault::unusable};

/// A schema that is ready to read and write values. Clones share it.
///
/// Its methods work on a *body*, which is a value without its [frame](crate::unframe). Their errors
/// are of a kind that [blames the record](connector_base::ErrorKind::is_record_fault).
#[derive(Clone)]
pub struct Schema(Arc<Compiled>);

struct Compiled {
    id: Option<u32>,
    format: Format,
    text: String,
    references: Vec<(String, Schema)>,
    codec: Arc<dyn Codec>,
}

impl Schema {
    /// An Avro schema from its text. No registry knows it, so it has no id.
    #[cfg(feature = "avro")]
    pub fn avro(text: &str) -> Result<Self> {
        Self::new(Format::Avro, text)
    }

    /// A schema from its text, which refers to no other. No registry knows it, so it has no id.
    pub fn new(format: Format, text: &str) -> Result<Self> {
        Self::compile(None, format, text, Vec::new())
    }

    /// `references` has all the schemas that this one refers to, also through others.
    pub(crate) fn compile(
        id: Option<u32>,
        format: Format,
        text: &str,
        references: Vec<(String, Self)>,
    ) -> Result<Self> {
        // An editor may have put a byte order mark before a file's text.
        let text = text.trim_start_matches('\u{feff}');
        let referred: Vec<_> = references
            .iter()
            .map(|(name, schema)| (name.as_str(), schema.text()))
            .collect();
        let (text, codec) = compile_text(format, text, &referred)
            .map_err(|error| error.context(format_args!("can't use the {format} schema")))?;
        Ok(Self(Arc::new(Compiled {
            id,
            format,
            text,
            references,
            codec,
        })))
    }

    /// A schema of Pulsar's, whose values are JSON and whose text is an Avro schema.
    #[cfg(feature = "pulsar")]
    pub(crate) fn of_pulsar_json(text: &str) -> Result<Self> {
        let layout = Self::avro(text)?.codec().clone();
        Ok(Self(Arc::new(Compiled {
            id: None,
            format: Format::Json,
            text: text.to_owned(),
            references: Vec::new(),
            codec: Arc::new(crate::json::Json::new(crate::json::Layout(layout))),
        })))
    }

    /// Its id in the registry that gave it.
    pub fn id(&self) -> Option<u32> {
        self.0.id
    }

    /// Its language.
    pub fn format(&self) -> Format {
        self.0.format
    }

    /// Its text. That of an Avro schema includes the types that it refers to. That of a Protobuf
    /// schema may be a descriptor in Base64.
    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// The schemas that it refers to, also through others, each with the name that is used for it.
    pub fn references(&self) -> &[(String, Self)] {
        &self.0.references
    }

    /// Refuses a body that is cut off, has bytes left over, claims a length that it doesn't have,
    /// or nests more than 100 deep. For Avro it allocates nothing.
    pub fn check(&self, body: &[u8]) -> Result<()> {
        self.0.codec.check(body)
    }

    /// [`check`](Self::check), and also refuses JSON that breaks a rule of its schema.
    pub fn validate(&self, body: &[u8]) -> Result<()> {
        self.0.codec.validate(body)
    }

    /// Appends a body to `out` as JSON. After an error, `out` is as it was.
    pub fn to_json(&self, body: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        let written = self.0.codec.write_json(body, out);
        written.inspect_err(|_| out.truncate(start))
    }

    /// Appends to `out` the body for a JSON value. It refuses a field that the schema lacks, and a
    /// number that its type can't hold. After an error, `out` is as it was.
    pub fn from_json(&self, json: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let start = out.len();
        let written = self.0.codec.write_body(&Datum::from_json(json)?, out);
        written.inspect_err(|_| out.truncate(start))
    }

    /// For a Protobuf schema: the type of message that a body says it is, and the message itself.
    #[cfg(feature = "protobuf")]
    pub fn message<'a>(
        &self,
        body: &'a [u8],
    ) -> Result<(prost_reflect::MessageDescriptor, &'a [u8])> {
        match self.codec_as::<crate::protobuf::ProtoFile>() {
            Some(file) => file.message_of(body),
            None => Err(self.is_not(Format::Protobuf)),
        }
    }

    pub(crate) fn codec(&self) -> &Arc<dyn Codec> {
        &self.0.codec
    }

    #[inline]
    pub(crate) fn codec_as<C: Codec>(&self) -> Option<&C> {
        let codec: &dyn Any = &*self.0.codec;
        codec.downcast_ref()
    }

    /// The error for a value of this schema where only the `wanted` format will do.
    #[cold]
    pub(crate) fn is_not(&self, wanted: Format) -> connector_base::Error {
        crate::fault::bad(format!("the value is {}, and not {wanted}", self.format()))
    }
}

/// Gives the text to keep, and the codec.
fn compile_text(
    format: Format,
    text: &str,
    references: &[(&str, &str)],
) -> Result<(String, Arc<dyn Codec>)> {
    match format {
        #[cfg(feature = "avro")]
        Format::Avro => {
            let text = crate::avro::inline_references(text, references)?;
            let codec = crate::avro::Avro::parse(&text)?;
            Ok((text, Arc::new(codec)))
        }
        #[cfg(feature = "protobuf")]
        Format::Protobuf => {
            let codec = crate::protobuf::ProtoFile::compile(text, references)?;
            Ok((text.to_owned(), Arc::new(codec)))
        }
        #[cfg(feature = "json-schema")]
        Format::Json => {
            let rules = crate::json::JsonSchema::compile(text, references)?;
            Ok((text.to_owned(), Arc::new(crate::json::Json::new(rules))))
        }
        #[allow(unreachable_patterns, reason = "each format is a feature")]
        _ => {
            let feature = match format {
                Format::Avro => "avro",
                Format::Protobuf => "protobuf",
                Format::Json => "json-schema",
            };
            Err(unusable(format!(
                "connector-schema was built without its cargo feature `{feature}`"
            )))
        }
    }
}

impl fmt::Debug for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Schema")
            .field("id", &self.0.id)
            .field("format", &self.0.format)
            .finish_non_exhaustive()
    }
}
