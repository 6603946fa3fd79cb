//! The options for values that have schemas. The doc comments here are the text of `--help`.

use clap::Args;

#[derive(Args)]
pub struct Schemas {
    /// A registry with Confluent's API, for Avro, Protobuf and JSON Schema. user:password@ in the URL logs in
    ///
    /// Keys stay as they are. With --time-field, and neither --decode nor --encode, values are
    /// checked and aligned by that field, and copied unchanged.
    #[arg(long, value_name = "URL")]
    pub schema_registry: Option<String>,

    /// Turn values into JSON by their schemas, before --time-field and --key-field are read. With no registry, by Pulsar's own
    #[arg(long)]
    pub decode: bool,

    /// Write JSON values in the latest schema of this subject. With no subject, in that of the Pulsar topic that is the sink
    ///
    /// That is the subject's latest schema at the start. Nothing is registered.
    #[arg(long, value_name = "SUBJECT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub encode: Option<Option<String>>,

    /// The Protobuf message that --encode writes, like shop.Order [default: the schema's first]
    #[arg(long, value_name = "NAME", requires = "encode")]
    pub encode_message: Option<String>,

    /// A file for the registry's client: ca_file, certificate_file, key_file or token_file; may repeat
    ///
    /// The last holds a bearer token, which is read once.
    #[arg(long, value_name = "KEY=VALUE", requires = "schema_registry")]
    pub registry_option: Vec<String>,

    /// Take an id that the registry lacks for a bad record, even if it has known none so far
    ///
    /// Without this the copy fails there, since it may have been given the wrong registry.
    #[arg(long, requires = "schema_registry")]
    pub allow_unknown_ids: bool,
}
