//! The client of the schema registry, from `--schema-registry` and its options.

#[cfg(feature = "schema")]
pub use connector_schema::Registry;

use crate::{command_line::CopyArgs, failure::Failure};

/// A build with no schemas has no registry, and the rules refuse the options that name one.
#[cfg(not(feature = "schema"))]
pub enum Registry {}

#[cfg(not(feature = "schema"))]
pub fn open(_args: &CopyArgs) -> Result<Option<Registry>, Failure> {
    Ok(None)
}

/// Sends nothing yet. No message here quotes the URL or an option, since either may hold a secret.
#[cfg(feature = "schema")]
pub fn open(args: &CopyArgs) -> Result<Option<Registry>, Failure> {
    use crate::failure::usage;

    let schemas = &args.schemas;
    let Some(url) = &schemas.schema_registry else {
        return Ok(None);
    };
    let mut builder = Registry::builder(url).allow_unknown_ids(schemas.allow_unknown_ids);
    let mut certificate = None;
    let mut key = None;
    for option in &schemas.registry_option {
        match option.split_once('=') {
            Some(("ca_file", path)) => builder = builder.ca_file(path),
            Some(("certificate_file", path)) => certificate = Some(path),
            Some(("key_file", path)) => key = Some(path),
            Some(("token_file", path)) => {
                let token = connector_net::read_credentials("the registry's token_file", path)?;
                builder = builder.bearer_token(String::from_utf8_lossy(&token).into_owned());
            }
            _ => {
                return usage(
                    "--registry-option takes KEY=VALUE, where the key is ca_file, \
                     certificate_file, key_file or token_file",
                );
            }
        }
    }
    match (certificate, key) {
        (Some(certificate), Some(key)) => builder = builder.client_certificate(certificate, key),
        (None, None) => {}
        _ => {
            return usage("--registry-option needs both certificate_file and key_file, or neither");
        }
    }
    Ok(Some(builder.build()?))
}
