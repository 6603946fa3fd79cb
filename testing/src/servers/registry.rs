//! A schema registry with Confluent's API: Apicurio.

use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use super::{Node, Private, find_or_start, http};
use crate::Proxy;
use crate::machine::java::{self, Tuning};
use crate::machine::{Port, Scratch, cache};

const VERSION: &str = "2.3.1.Final";
/// Where Apicurio serves Confluent's API.
const API_PATH: &str = "/apis/ccompat/v6";

/// The address of a running schema registry. It keeps its schemas in memory, checks no
/// compatibility, and takes a JSON Schema only if that has a `$schema`.
#[derive(Debug)]
pub struct SchemaRegistry {
    url: String,
}

impl SchemaRegistry {
    /// The variable that gives [`shared`](Self::shared) a running registry, as the URL of its API.
    #[doc(hidden)]
    pub const VARIABLE: &str = "CONNECTOR_TEST_REGISTRY";

    /// The registry that all tests share. The first call starts it, unless
    /// `CONNECTOR_TEST_REGISTRY` is set to `http://host:port/path`. It is always a local process.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<&SchemaRegistry> = OnceLock::new();
        SHARED.get_or_init(|| find_or_start(Self::VARIABLE, Self::at, || None, process))
    }

    /// The URL of its API, as `http://host:port/path`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Starts a new proxy to the registry. Give a client [`url_through`](Self::url_through) it.
    pub fn start_proxy(&self) -> Proxy {
        Proxy::start(self.address())
    }

    /// The URL of its API behind `proxy`.
    pub fn url_through(&self, proxy: &Proxy) -> String {
        self.url.replacen(self.address(), proxy.address(), 1)
    }

    fn address(&self) -> &str {
        let after_scheme = self.url.trim_start_matches("http://");
        after_scheme.split('/').next().unwrap_or(after_scheme)
    }

    fn at(url: &str) -> Self {
        Self {
            url: url.trim_end_matches('/').to_owned(),
        }
    }
}

/// Only the archive is fetched: its POM names a repository other than Maven Central.
pub(super) fn jar() -> PathBuf {
    let artifact = format!("io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all");
    let folder = cache::entry("apicurio", &artifact, |folder| {
        let mut maven = Command::new("mvn");
        maven
            .current_dir(folder)
            .args(["-q", "-B", "dependency:copy"])
            .arg(format!("-Dartifact={artifact}"))
            .arg(format!("-DoutputDirectory={}", folder.display()));
        cache::run(&mut maven, "download Apicurio");
        let archive = format!("apicurio-registry-app-{VERSION}-all.tar.gz");
        let mut tar = Command::new("tar");
        cache::run(
            tar.current_dir(folder).args(["xzf", &archive]),
            "unpack Apicurio",
        );
        let _ = std::fs::remove_file(folder.join(archive));
    });
    folder.join(format!("apicurio-registry-app-{VERSION}-runner.jar"))
}

fn process() -> Private<SchemaRegistry> {
    let folder = Scratch::new("registry");
    let port = Port::reserve();
    let origin = format!("http://{}", port.address());
    let mut command = Command::new("java");
    command
        .args(java::options(Tuning::QuickStart))
        .arg("-Dquarkus.http.host=127.0.0.1")
        .arg(format!("-Dquarkus.http.port={}", port.number()))
        .arg("-jar")
        .arg(jar())
        .current_dir(folder.path())
        // Logins are off, but it must be told where their server would be.
        .env("KEYCLOAK_URL", format!("{origin}/unused"));
    let registry = SchemaRegistry::at(&format!("{origin}{API_PATH}"));
    let subjects = format!("{}/subjects", registry.url);
    let is_ready = move || http::call("GET", &subjects, &[], "").is_ok();
    let node = Node::new("Apicurio", command, folder, vec![port], is_ready);
    Private::launch(registry, vec![node])
}
