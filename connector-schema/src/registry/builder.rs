//! The settings of a registry's client.

use std::{
    fmt,
    path::PathBuf,
    sync::{Arc, OnceLock, atomic::AtomicBool},
    time::Duration,
};

use connector_base::{ByteSize, Result, Secret};
use connector_net::{OAuthToken, TokenCache, TokenSource, read_credentials};
use percent_encoding::percent_decode_str;
use reqwest::{Certificate, Client, Identity, Url, redirect};

use super::{
    Registry, Shared,
    api::{Api, Credentials},
    unknown::UnknownIds,
};
use crate::{
    cache::{self, Cache},
    fault::unusable,
};

/// The settings of a [`Registry`]. Of the ways to authenticate, the last one given counts.
#[must_use]
pub struct RegistryBuilder {
    /// It may have a password in it.
    url: Secret,
    credentials: Credentials,
    ca_file: Option<PathBuf>,
    /// The files of the client's certificate and of its key.
    identity: Option<(PathBuf, PathBuf)>,
    timeout: Duration,
    cache_size: ByteSize,
    allow_unknown_ids: bool,
}

impl RegistryBuilder {
    pub(super) fn new(url: &str) -> Self {
        Self {
            url: url.into(),
            credentials: Credentials::None,
            ca_file: None,
            identity: None,
            timeout: Duration::from_secs(30),
            cache_size: cache::DEFAULT_SIZE,
            allow_unknown_ids: false,
        }
    }

    /// Logs in by basic authentication, as with a key and a secret of Confluent Cloud.
    pub fn basic_auth(mut self, user: impl Into<String>, password: impl Into<Secret>) -> Self {
        self.credentials = Credentials::Basic(user.into(), password.into());
        self
    }

    /// Logs in with a bearer token that doesn't change.
    pub fn bearer_token(mut self, token: impl Into<Secret>) -> Self {
        let token: Secret = token.into();
        self.credentials = Credentials::Token(token.expose().trim().into());
        self
    }

    /// Logs in with bearer tokens from `callback`, which is called again before each expires, and
    /// when the registry refuses one.
    pub fn oauth_tokens<F>(mut self, callback: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<OAuthToken>> + Send + 'static,
    {
        self.credentials = Credentials::Tokens(TokenCache::new(TokenSource::new(callback)));
        self
    }

    /// Trusts the authorities in this PEM file, in place of the system's.
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.ca_file = Some(path.into());
        self
    }

    /// Shows the registry the certificate in one PEM file, whose PKCS #8 key is in another.
    pub fn client_certificate(
        mut self,
        certificate_file: impl Into<PathBuf>,
        key_file: impl Into<PathBuf>,
    ) -> Self {
        self.identity = Some((certificate_file.into(), key_file.into()));
        self
    }

    /// How long one request may take. Default: 30 seconds.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// How much text the cached schemas may have, with 1 KiB more counted for each. Those that were
    /// used longest ago make room. Default: 4 MiB.
    pub fn cache_size(mut self, size: ByteSize) -> Self {
        self.cache_size = size;
        self
    }

    /// Takes a record with an unknown id for a bad one, even before the registry has known any id.
    /// Default: off, so that the wrong registry fails a job and doesn't set all its records aside.
    ///
    /// With it off, a decoder that meets only unknown ids holds those records back, and looks for a
    /// known id in the fetches of all splits for 5 to 10 seconds before the job fails.
    pub fn allow_unknown_ids(mut self, allow: bool) -> Self {
        self.allow_unknown_ids = allow;
        self
    }

    /// Checks the settings and reads the files that they name. Nothing is sent yet.
    pub fn build(self) -> Result<Registry> {
        let mut url = parse_url(self.url.expose())?;
        if self.timeout.is_zero() {
            return Err(unusable(
                "the schema registry's `request_timeout` can't be zero",
            ));
        }
        if url.scheme() == "http" && (self.ca_file.is_some() || self.identity.is_some()) {
            return Err(unusable(
                "certificates are given, so the schema registry needs https://",
            ));
        }
        let client = self.client()?;
        let in_url = take_credentials(&mut url);
        let credentials = match self.credentials {
            Credentials::None => in_url,
            given => given,
        };
        Ok(Registry(Arc::new(Shared {
            api: Api::new(client, url, credentials),
            cache: Cache::new(self.cache_size),
            unknown: UnknownIds::default(),
            is_trusted: AtomicBool::new(self.allow_unknown_ids),
            doubted_since: OnceLock::new(),
        })))
    }

    fn client(&self) -> Result<Client> {
        // A redirect would take the credentials to a host that nobody configured.
        let mut client = Client::builder()
            .timeout(self.timeout)
            .redirect(redirect::Policy::none());
        if let Some(path) = &self.ca_file {
            let pem = read_credentials("the schema registry's `ca_file`", path)?;
            let authorities = Certificate::from_pem_bundle(&pem).unwrap_or_default();
            if authorities.is_empty() {
                return Err(unusable(
                    "the schema registry's `ca_file` has no PEM certificate",
                ));
            }
            client = client.tls_certs_only(authorities);
        }
        if let Some((certificate, key)) = &self.identity {
            let certificate =
                read_credentials("the certificate for the schema registry", certificate)?;
            let key = read_credentials("the key for the schema registry", key)?;
            let identity = Identity::from_pkcs8_pem(&certificate, &key).map_err(|cause| {
                let message = "the schema registry needs a PEM certificate and its PKCS #8 key";
                unusable(message).with_source(cause)
            })?;
            client = client.identity(identity);
        }
        client.build().map_err(|cause| {
            unusable("can't set up the client of the schema registry").with_source(cause)
        })
    }
}

/// An error doesn't repeat the text, in which a password that wasn't escaped can't be told apart.
fn parse_url(text: &str) -> Result<Url> {
    let is_usable = |url: &Url| {
        let is_http = matches!(url.scheme(), "http" | "https");
        let has_extras = url.query().is_some() || url.fragment().is_some();
        is_http && !has_extras && !url.path().contains(['@', ','])
    };
    Url::parse(text.trim())
        .ok()
        .filter(is_usable)
        .ok_or_else(|| {
            unusable(
                "the schema registry's address must be one URL like http://localhost:8081, with no \
             query; in a user or a password, write / as %2F, ? as %3F and # as %23",
            )
        })
}

fn take_credentials(url: &mut Url) -> Credentials {
    if url.username().is_empty() && url.password().is_none() {
        return Credentials::None;
    }
    let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let user = decode(url.username());
    let password = decode(url.password().unwrap_or_default());
    // These fail only for a URL with no host, which has no user either.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    Credentials::Basic(user, password.into())
}

impl fmt::Debug for RegistryBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryBuilder").finish_non_exhaustive()
    }
}
