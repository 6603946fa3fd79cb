//! Protobuf. A body starts with the indexes that lead to its type of message within its file.
//!
//! `compile` turns a schema into descriptors, and `exactness` finds what the mapping to and from
//! JSON would silently change or drop.

mod compile;
mod exactness;

use connector_base::{Error, Result};
use prost_reflect::{
    DynamicMessage, FileDescriptor, Kind, MessageDescriptor, SerializeOptions,
    prost::{DecodeError, Message, decode_length_delimiter, encode_length_delimiter},
};

use crate::{
    codec::Codec,
    datum::{Datum, NonFinite},
    fault::{bad, shown, unusable},
};

/// Fields keep the names that the schema gives them, and a default is written like any other value.
const JSON: SerializeOptions = SerializeOptions::new()
    .use_proto_field_name(true)
    .skip_default_fields(false)
    .stringify_64_bit_integers(false);

pub(crate) struct ProtoFile {
    file: FileDescriptor,
    /// The type of message that is written. A file that others import may have none.
    written: Option<MessageDescriptor>,
}

impl ProtoFile {
    pub(crate) fn compile(text: &str, references: &[(&str, &str)]) -> Result<Self> {
        let file = compile::compile(text, references)?;
        let written = file.messages().next();
        Ok(Self { file, written })
    }

    /// The same schema, for writing the message of this full name in place of its first.
    pub(crate) fn writing(&self, name: &str) -> Result<Self> {
        let found = self.file.parent_pool().get_message_by_name(name);
        let Some(message) = found.filter(|message| message.parent_file() == self.file) else {
            let name = shown(name);
            return Err(unusable(format!(
                "the schema has no message {name}: give its name with its package"
            )));
        };
        Ok(Self {
            file: self.file.clone(),
            written: Some(message),
        })
    }

    /// The type of message that `body` says it is, and the bytes of the message.
    pub(crate) fn message_of<'a>(&self, body: &'a [u8]) -> Result<(MessageDescriptor, &'a [u8])> {
        let mut rest = body;
        let count = read_index(&mut rest)?;
        // No indexes stand for the file's first message.
        let first = if count == 0 {
            0
        } else {
            read_index(&mut rest)?
        };
        let unknown = || bad("the value's indexes lead to no message of its Protobuf schema");
        let mut message = self.file.messages().nth(first).ok_or_else(unknown)?;
        for _ in 1..count {
            let nested = message.child_messages().nth(read_index(&mut rest)?);
            message = nested.ok_or_else(unknown)?;
        }
        Ok((message, rest))
    }

    /// Appends the indexes of the message that is written, and gives its type.
    pub(crate) fn write_indexes(&self, out: &mut Vec<u8>) -> Result<&MessageDescriptor> {
        let Some(message) = &self.written else {
            return Err(unusable("the Protobuf schema has no message"));
        };
        // A path has a field's number in the descriptor before each index.
        let path = message.path();
        if matches!(path, [_, 0]) {
            out.push(0);
            return Ok(message);
        }
        write_index(path.len() / 2, out);
        for index in path.iter().skip(1).step_by(2) {
            write_index(*index as usize, out);
        }
        Ok(message)
    }

    fn read(&self, body: &[u8]) -> Result<DynamicMessage> {
        let (descriptor, bytes) = self.message_of(body)?;
        let message = DynamicMessage::decode(descriptor, bytes).map_err(undecodable)?;
        exactness::check_message(&message, 0)?;
        Ok(message)
    }
}

impl Codec for ProtoFile {
    fn check(&self, body: &[u8]) -> Result<()> {
        self.read(body).map(drop)
    }

    fn write_json(&self, body: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let mut serializer = serde_json::Serializer::new(out);
        let written = self
            .read(body)?
            .serialize_with_options(&mut serializer, &JSON);
        written.map_err(|cause| bad("the Protobuf message has no JSON form").with_source(cause))
    }

    fn write_body(&self, datum: &Datum<'_>, out: &mut Vec<u8>) -> Result<()> {
        let descriptor = self.write_indexes(out)?;
        exactness::check_numbers(datum, &Kind::Message(descriptor.clone()))?;
        let mut json = Vec::new();
        datum.write_json(NonFinite::AsText, &mut json)?;
        let mut deserializer = serde_json::Deserializer::from_slice(&json);
        let message = DynamicMessage::deserialize(descriptor.clone(), &mut deserializer);
        let message = message.map_err(|cause| {
            let name = descriptor.full_name();
            bad(format!("the value doesn't fit the Protobuf message {name}")).with_source(cause)
        })?;
        out.append(&mut message.encode_to_vec());
        Ok(())
    }
}

#[cold]
pub(crate) fn undecodable(cause: DecodeError) -> Error {
    // The cause names every field on the way to the fault, and says what that is last.
    const LONGEST: usize = 200;
    let cause = cause.to_string();
    let end = &cause[cause.ceil_char_boundary(cause.len().saturating_sub(LONGEST))..];
    bad(format!("the Protobuf value is cut off or damaged: {end}"))
}

/// Indexes and their count are in zigzag form, so none that is valid is odd.
fn read_index(input: &mut &[u8]) -> Result<usize> {
    match decode_length_delimiter(input) {
        Ok(zigzag) if zigzag & 1 == 0 => Ok(zigzag >> 1),
        _ => Err(bad(
            "the Protobuf value's message indexes are cut off or negative",
        )),
    }
}

fn write_index(index: usize, out: &mut Vec<u8>) {
    // It fails only for want of room, and a vector grows.
    let _ = encode_length_delimiter(index << 1, out);
}
