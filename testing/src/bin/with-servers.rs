//! Starts the shared servers, runs a command with their addresses in its environment, and stops them.

use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitCode};

use connector_testing::{DynamoDb, Kafka, Kinesis, Pulsar, S3, SchemaRegistry, SeaweedFs};

const USAGE: &str = "usage: with-servers [--only kafka,pulsar,kinesis,dynamodb,s3,registry,seaweedfs] COMMAND [ARGUMENT...]";

/// Starts a server, and gives the variable and value that lead to it.
type Start = fn() -> (&'static str, String);

const SERVERS: [(&str, Start); 7] = [
    ("kafka", || {
        (Kafka::VARIABLE, Kafka::shared().address().to_owned())
    }),
    ("pulsar", || {
        let pulsar = Pulsar::shared();
        (
            Pulsar::VARIABLE,
            format!("{},{}", pulsar.url(), pulsar.admin_url()),
        )
    }),
    ("kinesis", || {
        (Kinesis::VARIABLE, Kinesis::shared().endpoint().to_owned())
    }),
    ("dynamodb", || {
        (DynamoDb::VARIABLE, DynamoDb::shared().endpoint().to_owned())
    }),
    ("s3", || (S3::VARIABLE, S3::shared().endpoint().to_owned())),
    ("registry", || {
        (
            SchemaRegistry::VARIABLE,
            SchemaRegistry::shared().url().to_owned(),
        )
    }),
    ("seaweedfs", || {
        (
            SeaweedFs::VARIABLE,
            SeaweedFs::shared().endpoint().to_owned(),
        )
    }),
];

fn main() -> ExitCode {
    run().unwrap_or_else(|message| {
        eprintln!("{message}");
        ExitCode::from(2)
    })
}

fn run() -> Result<ExitCode, String> {
    let mut arguments = std::env::args_os().skip(1).peekable();
    let wanted = match arguments.next_if(|argument| argument == "--only") {
        Some(_) => choose(&arguments.next().ok_or(USAGE)?.to_string_lossy())?,
        None => SERVERS.map(|(_, start)| start).into(),
    };
    let program = arguments
        .next()
        .filter(|name| !name.as_encoded_bytes().starts_with(b"-"));
    let program = program.ok_or(USAGE)?;

    let starting: Vec<_> = wanted.into_iter().map(std::thread::spawn).collect();
    let addresses: Result<Vec<_>, _> = starting.into_iter().map(|thread| thread.join()).collect();
    let status = Command::new(&program)
        .args(arguments)
        .envs(addresses.map_err(|_| "a server didn't start: see above")?)
        .env("AWS_EC2_METADATA_DISABLED", "true")
        .status()
        .map_err(|error| format!("can't run {}: {error}", program.display()))?;
    // The servers end with this process.
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(ExitCode::from(
        code.and_then(|code| u8::try_from(code).ok()).unwrap_or(1),
    ))
}

fn choose(names: &str) -> Result<Vec<Start>, String> {
    let find = |name| {
        let server = SERVERS.iter().find(|(known, _)| *known == name);
        server
            .map(|(_, start)| *start)
            .ok_or(format!("unknown server {name:?}\n{USAGE}"))
    };
    names.split(',').map(find).collect()
}
