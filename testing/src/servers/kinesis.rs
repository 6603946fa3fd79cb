//! An emulator of Amazon Kinesis: `kinesis-local`, the engine inside LocalStack.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use serde_json::Value;

use super::container::Container;
use super::node::AfterStop;
use super::{Node, Private, find_or_start, http};
use crate::machine::{Port, Scratch, cache};
use crate::{Proxy, eventually_blocking};

const PACKAGE: &str = "kinesis-local@0.6.2";

/// The address of a running Kinesis emulator.
///
/// It never throttles, and never fails part of a request. It creates streams at once, and has a
/// higher limit on shards than Kinesis.
///
/// A local process is `kinesis-local` from npm, and a container is `localstack/localstack`.
#[derive(Debug)]
pub struct Kinesis {
    endpoint: String,
}

/// Sets up a private Kinesis emulator: see [`Kinesis::private`].
#[derive(Clone, Debug)]
#[must_use]
pub struct KinesisBuilder {
    persistent: bool,
    settings: Vec<(String, String)>,
}

impl Kinesis {
    /// The variable that gives [`shared`](Self::shared) a running emulator, as `http://host:port`.
    #[doc(hidden)]
    pub const VARIABLE: &str = "CONNECTOR_TEST_KINESIS";
    /// The region to give a client.
    pub const REGION: &str = "us-east-1";
    /// An access key to give a client. The emulator checks no signature.
    pub const ACCESS_KEY: &str = "testing";
    /// A secret key to give a client.
    pub const SECRET_KEY: &str = "testing-secret";

    /// The emulator that all tests share. The first call starts it, unless
    /// `CONNECTOR_TEST_KINESIS` is set to `http://host:port`.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<&Kinesis> = OnceLock::new();
        SHARED.get_or_init(|| {
            find_or_start(Self::VARIABLE, Self::at, container, || {
                Self::private().start()
            })
        })
    }

    /// Sets up an emulator for one test.
    #[doc(hidden)]
    pub fn private() -> KinesisBuilder {
        KinesisBuilder {
            persistent: false,
            settings: Vec::new(),
        }
    }

    /// The endpoint, as `http://host:port`.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Starts a new proxy to the endpoint. Give a client `http://PROXY`.
    pub fn start_proxy(&self) -> Proxy {
        Proxy::start(&self.endpoint)
    }

    /// Calls an action of the Kinesis API, such as `ListShards`, with no SDK.
    ///
    /// # Errors
    ///
    /// The status and body of a refusal, or why the emulator wasn't reached.
    #[doc(hidden)]
    pub fn call(&self, action: &str, request: &Value) -> Result<Value, String> {
        let target = format!("Kinesis_20131202.{action}");
        let content_type = "application/x-amz-json-1.1";
        http::call_aws(&self.endpoint, "kinesis", content_type, &target, request)
    }

    /// Creates a stream, and waits until it is active.
    pub fn create_stream(&self, stream: &str, shards: usize) {
        let request = serde_json::json!({"StreamName": stream, "ShardCount": shards});
        if let Err(error) = self.call("CreateStream", &request) {
            panic!("can't create the stream {stream}: {error}");
        }
        self.wait_until_active(stream);
    }

    /// Waits until a stream that is being created or resharded is active.
    #[doc(hidden)]
    pub fn wait_until_active(&self, stream: &str) {
        let request = serde_json::json!({"StreamName": stream});
        eventually_blocking(&format!("the stream {stream} to be active"), || {
            self.call("DescribeStreamSummary", &request)
                .is_ok_and(|reply| reply["StreamDescriptionSummary"]["StreamStatus"] == "ACTIVE")
        });
    }

    fn at(endpoint: &str) -> Self {
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
        }
    }
}

impl KinesisBuilder {
    /// Keeps streams and records over a restart. By default a restart empties the emulator.
    ///
    /// It saves on a timer, so stopping or killing it first waits for a save. Records that it
    /// accepts during that wait may be lost: cut clients off before, with [`Proxy::refuse`].
    pub fn persistent(mut self) -> Self {
        self.persistent = true;
        self
    }

    /// Sets one of `kinesis-local`'s environment variables, such as `SPLIT_SHARD_DURATION`.
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Starts the emulator, and waits until it serves.
    pub fn start(self) -> Private<Kinesis> {
        let folder = Scratch::new("kinesis");
        let (plain, tls) = (Port::reserve(), Port::reserve());
        let kinesis = Kinesis::at(&format!("http://{}", plain.address()));
        let loopback = cache::file(
            "loopback.js",
            include_str!("../../recipes/kinesis/loopback.js"),
        );
        let mut command = Command::new("node");
        command
            .current_dir(package())
            .arg("--require")
            .arg(loopback)
            .arg("main.js")
            .env("KINESIS_MOCK_PLAIN_PORT", plain.number().to_string())
            .env("KINESIS_MOCK_TLS_PORT", tls.number().to_string())
            .envs([("LOG_LEVEL", "ERROR"), ("SHARD_LIMIT", "100000")])
            .env("CREATE_STREAM_DURATION", "10ms")
            .env("LOAD_DATA_IF_EXISTS", self.persistent.to_string())
            .env("SHOULD_PERSIST_DATA", self.persistent.to_string())
            .env("PERSIST_PATH", folder.path())
            .envs([
                ("PERSIST_FILE_NAME", "data.json"),
                ("PERSIST_INTERVAL", "500ms"),
            ])
            .envs(self.settings);

        let data = folder.path().join("data.json");
        let health = format!("{}/healthcheck", kinesis.endpoint);
        let ready = move || http::call("GET", &health, &[], "").is_ok();
        let mut node = Node::new("Kinesis", command, folder, vec![plain, tls], ready);
        if self.persistent {
            node = node.around_stop(move || keep_next_save(&data));
        }
        Private::launch(kinesis, vec![node])
    }
}

/// Waits for a save that began after now. The emulator rewrites its file in place, so ending it can
/// tear the file: the returned step puts the whole one back.
fn keep_next_save(data: &Path) -> AfterStop {
    let mut whole = Vec::new();
    for _ in 0..2 {
        let _ = fs::remove_file(data);
        eventually_blocking("Kinesis to save its data", || {
            whole = fs::read(data).unwrap_or_default();
            serde_json::from_slice::<serde::de::IgnoredAny>(&whole).is_ok()
        });
    }
    let data = data.to_owned();
    Box::new(move || cache::write(&data, whole))
}

pub(super) fn package() -> PathBuf {
    let folder = cache::entry("kinesis", PACKAGE, |folder| {
        let mut npm = Command::new("npm");
        npm.args(["install", "--no-audit", "--no-fund", "--prefix"])
            .arg(folder)
            .arg(PACKAGE);
        cache::run(&mut npm, "download the Kinesis emulator");
    });
    folder.join("node_modules/kinesis-local")
}

fn container() -> Option<String> {
    let port = Port::reserve();
    let kinesis = Kinesis::at(&format!("http://{}", port.address()));
    let environment = [("SERVICES", "kinesis"), ("KINESIS_SHARD_LIMIT", "100000")];
    let container = Container {
        image: "localstack/localstack",
        // Later tags need an account.
        tag: "4.14.0",
        command: Vec::new(),
        environment: environment
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
        ports: vec![(port, 4566)],
    };
    let ready = || kinesis.call("ListStreams", &serde_json::json!({})).is_ok();
    container.start(ready).then_some(kinesis.endpoint)
}
