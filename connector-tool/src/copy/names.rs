//! Arguments that become names, and so must hold no secret.

use connector_base::config::{check_no_secret, secret_in};

use crate::{
    command_line::CopyArgs,
    endpoint::Endpoint,
    failure::{Failure, usage},
};

/// Refuses a secret in an argument that becomes a name: of a file, in a checkpoint or a metric, or
/// on a server.
pub fn check(args: &CopyArgs) -> Result<(), Failure> {
    for (argument, number) in args.endpoints.iter().zip(1..) {
        match Endpoint::parse(argument) {
            Ok(Endpoint::Path(path)) if secret_in(&path.to_string_lossy()).is_some() => {
                return usage(format!(
                    "endpoint {number} looks like a secret setting: give each setting its own \
                     --source-option or --sink-option, or write ./ before a file of that name"
                ));
            }
            Ok(Endpoint::Stream(stream)) => {
                let mut names = stream.topics.clone();
                names.push(Endpoint::Stream(stream).name());
                if names.iter().any(|name| secret_in(name).is_some()) {
                    return usage(format!(
                        "endpoint {number} seems to have a password or a token in a name: its \
                         settings start with ? and are joined by &"
                    ));
                }
            }
            Ok(Endpoint::S3(location)) => {
                let names = [location.prefix().to_owned(), Endpoint::S3(location).name()];
                if names.iter().any(|name| secret_in(name).is_some()) {
                    return usage(format!(
                        "endpoint {number} seems to have a secret in a name: set \
                         AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
                    ));
                }
            }
            // The plan reports a malformed endpoint, without quoting it.
            _ => {}
        }
    }
    let subject = args.schemas.encode.clone().flatten();
    for (flag, value) in [
        ("--group", &args.reading.group),
        ("--member", &args.reading.member),
        ("--exactly-once", &args.writing.exactly_once),
        ("--encode", &subject),
        ("--checkpoint-dir", &args.recovery.checkpoint_dir),
        ("--restore-from", &args.recovery.restore_from),
    ] {
        if let Some(Err(error)) = value.as_deref().map(check_no_secret) {
            return usage(format!("{flag}: {error}"));
        }
    }
    Ok(())
}
