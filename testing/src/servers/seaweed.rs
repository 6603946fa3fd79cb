//! SeaweedFS, a real store with S3's API.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use super::{Node, Private, find_or_start, http};
use crate::machine::{Port, Scratch, cache};
use crate::{Proxy, unique_name};

const PACKAGE: &str = "seaweedfs=4.18";
/// Each flag that takes a port. The first is that of S3's API.
const PORT_FLAGS: [&str; 8] = [
    "s3.port",
    "s3.port.grpc",
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
];
const FLAGS: [&str; 11] = [
    "-dir=.",
    "-ip=127.0.0.1",
    "-ip.bind=127.0.0.1",
    "-master.peers=none",
    "-master.telemetry=false",
    // Each bucket takes volumes of its own, and each test a bucket.
    "-master.volumeSizeLimitMB=64",
    "-volume.max=2000",
    "-s3",
    "-s3.config=s3.json",
    "-s3.port.iceberg=0",
    "-volume.preStopSeconds=0",
];

/// The address of a running SeaweedFS. Unlike [`S3`](super::S3), it checks signatures, and has
/// multipart uploads that behave as S3's do.
///
/// It also takes requests with no signature, which is how a test looks at a bucket without the client
/// under test.
#[derive(Debug)]
pub struct SeaweedFs {
    endpoint: String,
}

impl SeaweedFs {
    /// The variable that gives [`shared`](Self::shared) a running server, as `http://host:port`.
    #[doc(hidden)]
    pub const VARIABLE: &str = "CONNECTOR_TEST_SEAWEEDFS";
    /// The credentials and region to give a client, as the options of an S3 location.
    pub const OPTIONS: [(&str, &str); 3] = [
        ("aws_access_key_id", "test"),
        ("aws_secret_access_key", "test"),
        ("aws_region", "us-east-1"),
    ];

    /// The server that all tests share. The first call starts it, unless `CONNECTOR_TEST_SEAWEEDFS`
    /// is set to `http://host:port`. It is the `weed` on the `PATH`, or else conda-forge's, which
    /// `micromamba` fetches.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<&SeaweedFs> = OnceLock::new();
        SHARED.get_or_init(|| find_or_start(Self::VARIABLE, Self::at, || None, process))
    }

    /// The endpoint, as `http://host:port`.
    pub fn endpoint(&self) -> &str {
        &self.endpoint
    }

    /// Starts a new proxy to the endpoint. Give a client `http://PROXY`.
    pub fn start_proxy(&self) -> Proxy {
        Proxy::start(&self.endpoint)
    }

    /// Creates a bucket with a new name, and returns the name.
    pub fn create_bucket(&self) -> String {
        let bucket = unique_name("bucket");
        self.request("PUT", &bucket, "");
        bucket
    }

    /// The key of each object in `bucket`, of which there must be at most 1,000.
    pub fn keys(&self, bucket: &str) -> Vec<String> {
        let reply = self.request("GET", &format!("{bucket}?list-type=2"), "");
        assert_eq!(elements(&reply, "IsTruncated"), ["false"]);
        elements(&reply, "Key")
    }

    /// The key and the id of each unfinished upload in `bucket`, up to 1,000.
    pub fn uploads(&self, bucket: &str) -> Vec<(String, String)> {
        let reply = self.request("GET", &format!("{bucket}?uploads"), "");
        let keys = elements(&reply, "Key").into_iter();
        keys.zip(elements(&reply, "UploadId")).collect()
    }

    /// Makes a request for `path`, which is `BUCKET/KEY`, and gives the text of the reply.
    pub fn request(&self, method: &str, path: &str, body: &str) -> String {
        let url = format!("{}/{path}", self.endpoint);
        http::call(method, &url, &[], body)
            .unwrap_or_else(|error| panic!("{method} {url}: {error}"))
    }

    fn at(endpoint: &str) -> Self {
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
        }
    }
}

/// The text of each element called `name`.
fn elements(xml: &str, name: &str) -> Vec<String> {
    let start = format!("<{name}>");
    let texts = xml
        .split(&start)
        .skip(1)
        .filter_map(|rest| rest.split_once('<'));
    texts.map(|(text, _)| text.to_owned()).collect()
}

pub(super) fn program() -> PathBuf {
    if Command::new("weed").arg("version").output().is_ok() {
        return "weed".into();
    }
    let folder = cache::entry("seaweedfs", PACKAGE, |folder| {
        let mut micromamba = Command::new("micromamba");
        micromamba
            .args(["create", "-y", "-q", "-c", "conda-forge", PACKAGE, "-p"])
            .arg(folder.join("env"));
        cache::run(&mut micromamba, "download SeaweedFS");
    });
    folder.join("env/bin/weed")
}

fn process() -> Private<SeaweedFs> {
    let folder = Scratch::new("seaweedfs");
    let actions = ["Admin", "Read", "Write", "List"];
    let credentials = [serde_json::json!({"accessKey": "test", "secretKey": "test"})];
    let identities = serde_json::json!({"identities": [
        {"name": "test", "credentials": credentials, "actions": actions},
        {"name": "anonymous", "actions": actions},
    ]});
    folder.write("s3.json", identities.to_string());

    let mut command = Command::new(program());
    command.arg("server").args(FLAGS).current_dir(folder.path());
    for part in ["filer", "s3"] {
        let socket = folder.path().join(format!("{part}.sock"));
        command.arg(format!("-{part}.localSocket={}", socket.display()));
    }
    let ports = Vec::from(PORT_FLAGS.map(|_| Port::reserve()));
    for (flag, port) in PORT_FLAGS.iter().zip(&ports) {
        command.arg(format!("-{flag}={}", port.number()));
    }
    let server = SeaweedFs::at(&format!("http://{}", ports[0].address()));
    // It answers before it has a volume to store anything in.
    let probe = format!("{}/ready", server.endpoint);
    let is_ready = move || {
        _ = http::call("PUT", &probe, &[], "");
        http::call("PUT", &format!("{probe}/probe"), &[], "probe").is_ok()
    };
    let node = Node::new("SeaweedFS", command, folder, ports, is_ready);
    Private::launch(server, vec![node])
}
