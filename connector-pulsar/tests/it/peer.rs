//! Apache's Python client, in processes that are kept between calls.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, Stdio},
    sync::{LazyLock, Mutex},
};

use connector_testing::{Program, in_time};
use serde_json::Value;

static PROGRAM: LazyLock<Program> =
    LazyLock::new(|| Program::python(&["pulsar-client==3.13.0"], include_str!("programs/peer.py")));
/// Each ends when its input closes, with this process.
static IDLE: Mutex<Vec<Child>> = Mutex::new(Vec::new());

pub async fn call(request: Value) -> Value {
    let reply = tokio::task::spawn_blocking(move || {
        let idle = IDLE.lock().unwrap().pop();
        let mut child = idle.unwrap_or_else(|| {
            PROGRAM
                .command()
                .stdin(Stdio::piped())
                .stdout(Stdio::piped())
                .spawn()
                .unwrap()
        });
        child
            .stdin
            .as_mut()
            .unwrap()
            .write_all(format!("{request}\n").as_bytes())
            .unwrap();
        let mut reply = String::new();
        BufReader::new(child.stdout.as_mut().unwrap())
            .read_line(&mut reply)
            .unwrap();
        let reply =
            serde_json::from_str(&reply).expect("Python's client failed: see its error above");
        IDLE.lock().unwrap().push(child);
        reply
    });
    in_time("Python's client", reply).await.unwrap()
}
