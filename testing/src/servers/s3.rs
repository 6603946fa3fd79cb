//! An emulator of Amazon S3: `moto`.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use super::container::Container;
use super::{Node, Private, find_or_start, http};
use crate::machine::{Port, Scratch, cache};
use crate::{Proxy, unique_name};

/// The address of a running S3 emulator. It takes path-style requests, keeps objects in memory,
/// and honours `If-None-Match` on a put.
///
/// It checks no signature. A local process is `moto` from PyPI, and a container is
/// `motoserver/moto`.
#[derive(Debug)]
pub struct S3 {
    endpoint: String,
}

impl S3 {
    /// The variable that gives [`shared`](Self::shared) a running emulator, as `http://host:port`.
    /// It must accept unsigned requests.
    #[doc(hidden)]
    pub const VARIABLE: &str = "CONNECTOR_TEST_S3";
    /// The region to give a client.
    pub const REGION: &str = "us-east-1";
    /// An access key to give a client. The emulator checks no signature.
    pub const ACCESS_KEY: &str = "testing";
    /// A secret key to give a client.
    pub const SECRET_KEY: &str = "testing-secret";

    /// The emulator that all tests share. The first call starts it, unless
    /// `CONNECTOR_TEST_S3` is set to `http://host:port`.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<&S3> = OnceLock::new();
        SHARED.get_or_init(|| find_or_start(Self::VARIABLE, Self::at, container, process))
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
        if let Err(error) = http::call("PUT", &format!("{}/{bucket}", self.endpoint), &[], "") {
            panic!("can't create a bucket at {}: {error}", self.endpoint);
        }
        bucket
    }

    /// The `AWS_...` variables that point a child process at this emulator and nowhere else.
    pub fn environment(&self) -> Vec<(&'static str, &str)> {
        vec![
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_REGION", Self::REGION),
            ("AWS_ACCESS_KEY_ID", Self::ACCESS_KEY),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET_KEY),
            ("AWS_EC2_METADATA_DISABLED", "true"),
        ]
    }

    fn at(endpoint: &str) -> Self {
        Self {
            endpoint: endpoint.trim_end_matches('/').to_owned(),
        }
    }
}

pub(super) fn python() -> PathBuf {
    // `moto[server]` would bring the dependencies of every other AWS service.
    cache::python(&["moto[s3]==5.2.7", "flask>=3,<4", "flask-cors>=6,<7"])
}

fn is_ready(endpoint: &str) -> bool {
    http::call("GET", endpoint, &[], "").is_ok()
}

fn process() -> Private<S3> {
    let (folder, port) = (Scratch::new("s3"), Port::reserve());
    let endpoint = format!("http://{}", port.address());
    let mut command = Command::new(python());
    command
        .args([
            "-c",
            include_str!("../../recipes/s3/serve.py"),
            &port.number().to_string(),
        ])
        .current_dir(folder.path())
        .env("AWS_EC2_METADATA_DISABLED", "true");
    let s3 = S3::at(&endpoint);
    Private::launch(
        s3,
        vec![Node::new("S3", command, folder, vec![port], move || {
            is_ready(&endpoint)
        })],
    )
}

fn container() -> Option<String> {
    let port = Port::reserve();
    let endpoint = format!("http://{}", port.address());
    let container = Container {
        image: "motoserver/moto",
        tag: "5.2.7",
        command: Vec::new(),
        environment: Vec::new(),
        ports: vec![(port, 5000)],
    };
    container.start(|| is_ready(&endpoint)).then_some(endpoint)
}
