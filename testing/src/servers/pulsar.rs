//! Apache Pulsar.

mod builder;
mod proxy;

use std::fmt;
use std::sync::OnceLock;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
pub use builder::PulsarBuilder;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use proxy::PulsarProxy;
use serde_json::{Value, json};

use super::container::Container;
use super::{find_or_start, http};
use crate::machine::Port;
use crate::{Certificates, Proxy};

const DEFAULTS: &str = include_str!("../../recipes/pulsar/server.conf");

/// The addresses of a running Pulsar broker, and its admin calls.
///
/// A `topic` is a short name in `public/default`, or a full one such as `persistent://a/b/c`.
///
/// It has its makers' defaults. So a topic with no subscription loses its messages once it is
/// unloaded, and is deleted after a minute with no client. To keep them, use
/// [`retaining_namespace`](Self::retaining_namespace).
///
/// A local process comes from Maven Central, and a container from the image `apachepulsar/pulsar`.
pub struct Pulsar {
    url: String,
    admin_url: String,
    secure: Option<Secure>,
}

struct Secure {
    certificates: Certificates,
    secret: [u8; 32],
    tls_url: String,
    admin_tls_url: String,
}

impl Pulsar {
    /// The variable that gives [`shared`](Self::shared) a running broker, as
    /// `pulsar://host:port,http://host:port`: its service URL and its admin URL.
    #[doc(hidden)]
    pub const VARIABLE: &str = "CONNECTOR_TEST_PULSAR";

    /// The broker that all tests share. The first call starts it, unless
    /// `CONNECTOR_TEST_PULSAR` is set to `pulsar://host:port,http://host:port`.
    pub fn shared() -> &'static Self {
        static SHARED: OnceLock<&Pulsar> = OnceLock::new();
        SHARED.get_or_init(|| {
            find_or_start(Self::VARIABLE, Self::at, container, || {
                Self::private().shared().start()
            })
        })
    }

    /// Sets up a broker for one test.
    #[doc(hidden)]
    pub fn private() -> PulsarBuilder {
        PulsarBuilder::new()
    }

    /// The service URL, as `pulsar://host:port`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The admin URL, as `http://host:port`.
    pub fn admin_url(&self) -> &str {
        &self.admin_url
    }

    /// The service URL with TLS, as `pulsar+ssl://host:port`.
    #[doc(hidden)]
    pub fn tls_url(&self) -> &str {
        &self.secure().tls_url
    }

    /// The admin URL with TLS, as `https://host:port`.
    #[doc(hidden)]
    pub fn admin_tls_url(&self) -> &str {
        &self.secure().admin_tls_url
    }

    /// The certificates that the broker presents and trusts.
    #[doc(hidden)]
    pub fn certificates(&self) -> &Certificates {
        &self.secure().certificates
    }

    /// A token for the superuser `admin`.
    #[doc(hidden)]
    pub fn token(&self) -> String {
        self.token_with(&json!({"sub": "admin"}))
    }

    /// A token with any claims, such as `{"sub": "reader", "exp": 1800000000}`.
    #[doc(hidden)]
    pub fn token_with(&self, claims: &Value) -> String {
        let encode = |bytes: &[u8]| BASE64_URL_SAFE_NO_PAD.encode(bytes);
        let signed = format!(
            "{}.{}",
            encode(br#"{"alg":"HS256"}"#),
            encode(claims.to_string().as_bytes())
        );
        let signature = PKey::hmac(&self.secure().secret).and_then(|key| {
            Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(signed.as_bytes())
        });
        format!("{signed}.{}", encode(&signature.expect("sign a token")))
    }

    /// Starts a new proxy to the service URL. A standalone broker tells clients to keep to the URL
    /// that they were given, so a client of `pulsar://PROXY` stays behind the proxy.
    pub fn start_proxy(&self) -> Proxy {
        Proxy::start(&self.url)
    }

    /// A namespace, as `tenant/name`, whose topics keep every message and are never deleted for
    /// being idle. Elsewhere Pulsar's defaults hold: a topic keeps only what a subscription needs.
    pub fn retaining_namespace(&self) -> &'static str {
        const NAME: &str = "public/retaining";
        const EXISTS: &str = "409";
        let policies = json!({
            "replication_clusters": ["standalone"],
            "retention_policies": {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1},
        });
        if let Err(error) = self.admin("PUT", &format!("namespaces/{NAME}"), Some(&policies)) {
            assert!(
                error.starts_with(EXISTS),
                "Pulsar refused to create {NAME}: {error}"
            );
        }
        NAME
    }

    /// Creates a topic with no partitions.
    pub fn create_topic(&self, topic: &str) {
        self.on_topic("PUT", topic, "", None);
    }

    /// Creates a partitioned topic.
    pub fn create_partitioned_topic(&self, topic: &str, partitions: usize) {
        self.on_topic("PUT", topic, "/partitions", Some(&json!(partitions)));
    }

    /// Raises a topic's number of partitions to `partitions`.
    #[doc(hidden)]
    pub fn grow_topic(&self, topic: &str, partitions: usize) {
        self.on_topic("POST", topic, "/partitions", Some(&json!(partitions)));
    }

    /// Unloads a topic, which disconnects its clients as a move to another broker does.
    #[doc(hidden)]
    pub fn unload(&self, topic: &str) {
        self.on_topic("PUT", topic, "/unload", None);
    }

    /// The statistics of one partition, or of a topic that has none.
    #[doc(hidden)]
    pub fn stats(&self, topic: &str) -> Value {
        self.on_topic("GET", topic, "/stats", None)
    }

    /// The statistics of a partitioned topic.
    #[doc(hidden)]
    pub fn partitioned_stats(&self, topic: &str) -> Value {
        self.on_topic("GET", topic, "/partitioned-stats", None)
    }

    /// Any admin call. `path` follows `/admin/v2/`, and an empty reply is `null`.
    ///
    /// # Errors
    ///
    /// The status and body of a refusal, or why the broker wasn't reached.
    #[doc(hidden)]
    pub fn admin(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value, String> {
        let bearer = self
            .secure
            .as_ref()
            .map(|_| format!("Bearer {}", self.token()));
        admin(&self.admin_url, bearer.as_deref(), method, path, body)
    }

    fn on_topic(&self, method: &str, topic: &str, action: &str, body: Option<&Value>) -> Value {
        const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.');
        let topic = match topic.split_once("://") {
            Some((domain, rest)) => format!("{domain}/{rest}"),
            None => format!("persistent/public/default/{topic}"),
        };
        let path = format!("{}{action}", utf8_percent_encode(&topic, ESCAPED));
        self.admin(method, &path, body)
            .unwrap_or_else(|error| panic!("Pulsar refused {method} {path}: {error}"))
    }

    fn at(urls: &str) -> Self {
        let (url, admin_url) = urls.split_once(',').unwrap_or_else(|| {
            panic!(
                "{} must be pulsar://host:port,http://host:port, not {urls:?}",
                Self::VARIABLE
            )
        });
        let admin_url = admin_url.trim().trim_end_matches('/').to_owned();
        Self {
            url: url.trim().to_owned(),
            admin_url,
            secure: None,
        }
    }

    fn secure(&self) -> &Secure {
        let secure = self.secure.as_ref();
        secure.expect("this Pulsar has no TLS or tokens: use Pulsar::private().secure()")
    }
}

impl fmt::Debug for Pulsar {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Pulsar")
            .field("url", &self.url)
            .field("admin_url", &self.admin_url)
            .finish_non_exhaustive()
    }
}

fn admin(
    admin_url: &str,
    bearer: Option<&str>,
    method: &str,
    path: &str,
    body: Option<&Value>,
) -> Result<Value, String> {
    let mut headers = vec![("content-type", "application/json")];
    headers.extend(bearer.map(|bearer| ("authorization", bearer)));
    let url = format!("{admin_url}/admin/v2/{}", path.trim_start_matches('/'));
    let body = body.map(Value::to_string).unwrap_or_default();
    let reply = http::call(method, &url, &headers, &body).map_err(|error| error.to_string())?;
    if reply.is_empty() {
        return Ok(Value::Null);
    }
    Ok(serde_json::from_str(&reply).unwrap_or(Value::String(reply)))
}

/// The default namespace is the last thing that a new broker creates.
fn is_ready(admin_url: &str, bearer: Option<&str>) -> bool {
    let namespaces = admin(admin_url, bearer, "GET", "namespaces/public", None);
    namespaces.is_ok_and(|list| {
        list.as_array()
            .is_some_and(|l| l.contains(&json!("public/default")))
    })
}

fn container() -> Option<String> {
    let (service, web) = (Port::reserve(), Port::reserve());
    let admin_url = format!("http://{}", web.address());
    let urls = format!("pulsar://{},{admin_url}", service.address());
    // The same ports inside and outside, so that the advertised address holds in both places.
    let (service_port, web_port) = (service.number(), web.number());
    let ports = [
        ("brokerServicePort", service_port),
        ("webServicePort", web_port),
    ];
    let environment = DEFAULTS
        .lines()
        .filter_map(|line| line.split_once('='))
        .filter(|(name, _)| *name != "bindAddress")
        .map(|(name, value)| (name, value.to_owned()))
        .chain(ports.map(|(name, port)| (name, port.to_string())))
        .map(|(name, value)| (format!("PULSAR_PREFIX_{name}"), value))
        .collect();
    let script = "bin/apply-config-from-env.py conf/standalone.conf \
        && exec bin/pulsar standalone --no-functions-worker --no-stream-storage";
    let container = Container {
        image: "apachepulsar/pulsar",
        tag: "4.0.7",
        command: ["sh", "-c", script].map(String::from).into(),
        environment,
        ports: vec![(service, service_port), (web, web_port)],
    };
    container
        .start(|| is_ready(&admin_url, None))
        .then_some(urls)
}
