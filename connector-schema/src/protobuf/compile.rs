//! Compiles a schema and those that it imports, with no `protoc` and no file of this machine's.

use std::collections::HashMap;

use base64::{Engine, prelude::BASE64_STANDARD};
use connector_base::{Error, Result};
use prost_reflect::{FileDescriptor, prost::Message, prost_types::FileDescriptorProto};
use protox::{
    Compiler,
    file::{File, FileResolver, GoogleFileResolver},
};

use crate::fault::unusable;

/// The name that the schema itself is compiled under.
const OWN_NAME: &str = "this-schema.proto";
/// The parser recurses into each pair of braces, and has no limit of its own.
const MAX_BRACES: usize = 64;

/// The files that a schema may import with no reference, beside Protobuf's own, because Confluent's
/// clients have them built in. These are the usual ones, each with its package and its content.
const BUILT_IN: [(&str, &str, &str); 7] = [
    (
        "confluent/meta.proto",
        "confluent",
        r#"import "google/protobuf/descriptor.proto";
        message Meta {
            string doc = 1;
            map<string, string> params = 2;
            repeated string tags = 3;
            repeated Rule rules = 4;
        }
        message Rule { string name = 1; string doc = 2; string expr = 3; string sql = 4; }
        extend google.protobuf.FileOptions { Meta file_meta = 1088; }
        extend google.protobuf.MessageOptions { Meta message_meta = 1088; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }
        extend google.protobuf.EnumOptions { Meta enum_meta = 1088; }
        extend google.protobuf.EnumValueOptions { Meta enum_value_meta = 1088; }"#,
    ),
    (
        "confluent/type/decimal.proto",
        "confluent.type",
        "message Decimal { bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    ),
    (
        "google/type/date.proto",
        "google.type",
        "message Date { int32 year = 1; int32 month = 2; int32 day = 3; }",
    ),
    (
        "google/type/decimal.proto",
        "google.type",
        "message Decimal { string value = 1; }",
    ),
    (
        "google/type/latlng.proto",
        "google.type",
        "message LatLng { double latitude = 1; double longitude = 2; }",
    ),
    (
        "google/type/money.proto",
        "google.type",
        "message Money { string currency_code = 1; int64 units = 2; int32 nanos = 3; }",
    ),
    (
        "google/type/timeofday.proto",
        "google.type",
        "message TimeOfDay { int32 hours = 1; int32 minutes = 2; int32 seconds = 3; int32 nanos = 4; }",
    ),
];

pub(super) fn compile(text: &str, references: &[(&str, &str)]) -> Result<FileDescriptor> {
    let mut files = HashMap::new();
    files.insert(OWN_NAME.to_owned(), parse(OWN_NAME, text)?);
    for (name, text) in references {
        files.insert((*name).to_owned(), parse(name, text)?);
    }
    let mut compiler = Compiler::with_file_resolver(Files(files));
    compiler.open_file(OWN_NAME).map_err(refusal)?;
    let file = compiler.descriptor_pool().get_file_by_name(OWN_NAME);
    file.ok_or_else(|| unusable("it compiles to no file"))
}

/// A registry gives a schema as it was registered: as text, or as a descriptor in Base64.
fn parse(name: &str, text: &str) -> Result<File> {
    let Ok(encoded) = BASE64_STANDARD.decode(text.trim()) else {
        check_nesting(text)?;
        return File::from_source(name, text).map_err(refusal);
    };
    let mut descriptor = FileDescriptorProto::decode(encoded.as_slice())
        .map_err(|cause| unusable("its descriptor is damaged").with_source(cause))?;
    descriptor.name = Some(name.to_owned());
    Ok(File::from_file_descriptor_proto(descriptor))
}

fn check_nesting(text: &str) -> Result<()> {
    let mut depth = 0_usize;
    for byte in text.bytes() {
        match byte {
            b'{' => depth += 1,
            b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        if depth > MAX_BRACES {
            return Err(unusable(format!("it nests more than {MAX_BRACES} deep")));
        }
    }
    Ok(())
}

fn refusal(cause: protox::Error) -> Error {
    unusable(cause.to_string())
}

struct Files(HashMap<String, File>);

impl FileResolver for Files {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if let Some(file) = self.0.get(name) {
            return Ok(file.clone());
        }
        match BUILT_IN.iter().find(|(file, _, _)| *file == name) {
            Some((_, package, content)) => {
                let text = format!(r#"syntax = "proto3"; package {package}; {content}"#);
                File::from_source(name, &text)
            }
            None => GoogleFileResolver::new().open_file(name),
        }
    }
}
