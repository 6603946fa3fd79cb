//! Servers end with the process that started them.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Command, Stdio};

use connector_testing::{Kinesis, eventually_blocking};

fn with_servers() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_with-servers"));
    command
        .env_remove(Kinesis::VARIABLE)
        .env("CONNECTOR_TEST_NO_CONTAINERS", "1");
    command
}

#[test]
fn a_killed_process_leaves_no_server_and_no_data() {
    let temporary = tempfile::tempdir().unwrap();
    let leftovers = || temporary.path().read_dir().unwrap().count();
    let mut owner = with_servers()
        .args([
            "--only",
            "kinesis",
            "sh",
            "-c",
            "echo $CONNECTOR_TEST_KINESIS; read -r _",
        ])
        .env("TMPDIR", temporary.path())
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let endpoint = BufReader::new(owner.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    let address = endpoint.trim_start_matches("http://");
    assert!(TcpStream::connect(address).is_ok());
    assert!(leftovers() > 0);

    owner.kill().unwrap();
    owner.wait().unwrap();
    eventually_blocking("the server to end", || TcpStream::connect(address).is_err());
    eventually_blocking("its data to be removed", || leftovers() == 0);
}

#[test]
fn a_given_address_and_the_exit_code_are_passed_on() {
    let output = with_servers()
        .args([
            "--only",
            "kinesis",
            "sh",
            "-c",
            "echo $CONNECTOR_TEST_KINESIS; exit 7",
        ])
        .env(Kinesis::VARIABLE, Kinesis::shared().endpoint())
        .output()
        .unwrap();
    assert_eq!(
        String::from_utf8_lossy(&output.stdout).trim(),
        Kinesis::shared().endpoint()
    );
    assert_eq!(output.status.code(), Some(7));
}

#[test]
fn an_unknown_server_is_named() {
    let output = with_servers()
        .args(["--only", "redis", "true"])
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains(r#"unknown server "redis""#));
    assert_eq!(output.status.code(), Some(2));
}
