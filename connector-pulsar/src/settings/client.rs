//! How to reach a cluster, and the setters and keys by which a builder is told.

use std::{path::PathBuf, time::Duration};

use connector_base::Secret;

use super::{OAuth2, ServiceUrl};

/// How to reach a cluster.
#[derive(Debug, Clone)]
pub(crate) struct ClientSettings {
    pub url: ServiceUrl,
    pub credentials: Option<Credentials>,
    pub ca_file: Option<PathBuf>,
    pub certificate_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
    pub listener_name: Option<String>,
    pub request_timeout: Duration,
    pub discovery_interval: Duration,
}

#[derive(Debug, Clone)]
pub(crate) enum Credentials {
    Token(Secret),
    TokenFile(PathBuf),
    OAuth2(OAuth2),
}

impl ClientSettings {
    pub fn new(url: String) -> Self {
        Self {
            url: ServiceUrl::new(url),
            credentials: None,
            ca_file: None,
            certificate_file: None,
            key_file: None,
            listener_name: None,
            request_timeout: Duration::from_secs(30),
            discovery_interval: Duration::from_secs(30),
        }
    }

    /// The OAuth2 credentials that earlier keys have given, or else empty ones.
    pub fn oauth2_so_far(&self) -> OAuth2 {
        match &self.credentials {
            Some(Credentials::OAuth2(credentials)) => credentials.clone(),
            _ => OAuth2::new("", "", ""),
        }
    }
}

/// The setters of a builder that has its [`ClientSettings`] in `self.client`, and their keys.
macro_rules! client_setters {
    () => {
        pub(super) const CLIENT_KEYS: &[connector_base::config::Key<Self>] = {
            use connector_base::config::{Key, duration};
            &[
                Key::new("token", |builder, text| Ok(builder.token(text))),
                Key::new("token_file", |builder, text| Ok(builder.token_file(text))),
                Key::new("oauth2_issuer_url", |builder: Self, text| {
                    let credentials = builder.client.oauth2_so_far().with_issuer_url(text);
                    Ok(builder.oauth2(credentials))
                }),
                Key::new("oauth2_client_id", |builder: Self, text| {
                    let credentials = builder.client.oauth2_so_far().with_client_id(text);
                    Ok(builder.oauth2(credentials))
                }),
                Key::new("oauth2_client_secret", |builder: Self, text| {
                    let credentials = builder.client.oauth2_so_far().with_client_secret(text);
                    Ok(builder.oauth2(credentials))
                }),
                Key::new("oauth2_credentials_file", |builder: Self, text| {
                    let credentials = builder.client.oauth2_so_far().with_key_file(text)?;
                    Ok(builder.oauth2(credentials))
                }),
                Key::new("oauth2_audience", |builder: Self, text| {
                    let credentials = builder.client.oauth2_so_far().audience(text);
                    Ok(builder.oauth2(credentials))
                })
                .free_text(),
                Key::new("oauth2_scope", |builder: Self, text| {
                    let credentials = builder.client.oauth2_so_far().scope(text);
                    Ok(builder.oauth2(credentials))
                })
                .free_text(),
                Key::new("ca_file", |builder, text| Ok(builder.ca_file(text))),
                Key::new("certificate_file", |builder, text| {
                    Ok(builder.certificate_file(text))
                }),
                Key::new("key_file", |builder, text| Ok(builder.key_file(text))),
                Key::new("listener_name", |builder, text| {
                    Ok(builder.listener_name(text))
                }),
                Key::new("request_timeout", |builder, text| {
                    Ok(builder.request_timeout(duration(text)?))
                }),
                Key::new("discovery_interval", |builder, text| {
                    Ok(builder.discovery_interval(duration(text)?))
                }),
            ]
        };

        /// Authenticates with this token.
        #[must_use]
        pub fn token(mut self, token: impl Into<connector_base::Secret>) -> Self {
            self.client.credentials = Some($crate::settings::Credentials::Token(token.into()));
            self
        }

        /// Authenticates with the token in a file, which is read again whenever the broker asks.
        ///
        /// It is also read at each connection, and when its token has expired.
        #[must_use]
        pub fn token_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
            self.client.credentials = Some($crate::settings::Credentials::TokenFile(path.into()));
            self
        }

        /// Authenticates with tokens from an OAuth 2.0 issuer, and renews them.
        ///
        /// A token is renewed after three quarters of its life, without reconnecting, and serves
        /// for the rest while the issuer is out of reach. The key `oauth2_credentials_file` names a
        /// JSON file with `client_id`, `client_secret` and perhaps `issuer_url`.
        #[must_use]
        pub fn oauth2(mut self, credentials: $crate::settings::OAuth2) -> Self {
            self.client.credentials = Some($crate::settings::Credentials::OAuth2(credentials));
            self
        }

        /// Trusts the authorities in this PEM file for `pulsar+ssl://`, in place of the system's.
        ///
        /// They need not be roots, and an OAuth 2.0 issuer may use these or the system's. The
        /// broker's host name is always verified.
        #[must_use]
        pub fn ca_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
            self.client.ca_file = Some(path.into());
            self
        }

        /// Presents the certificate chain in this PEM file, with [`key_file`](Self::key_file). With
        /// no token, they are the credentials.
        #[must_use]
        pub fn certificate_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
            self.client.certificate_file = Some(path.into());
            self
        }

        /// The PEM file with the private key of [`certificate_file`](Self::certificate_file).
        #[must_use]
        pub fn key_file(mut self, path: impl Into<std::path::PathBuf>) -> Self {
            self.client.key_file = Some(path.into());
            self
        }

        /// Which of the brokers' advertised listeners to use.
        #[must_use]
        pub fn listener_name(mut self, name: impl Into<String>) -> Self {
            self.client.listener_name = Some(name.into());
            self
        }

        /// How long to wait for a connection or an answer. Default: 30 seconds.
        ///
        /// A broker also refuses a request when its own check of permissions fails. So if it
        /// refuses what it has allowed earlier in the run, that is retried for twice this long. Any
        /// other refusal fails the job at once.
        #[must_use]
        pub fn request_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.client.request_timeout = timeout;
            self
        }

        /// How often to look for new partitions, and for a pattern's new topics. Default: 30 seconds.
        #[must_use]
        pub fn discovery_interval(mut self, interval: std::time::Duration) -> Self {
            self.client.discovery_interval = interval;
            self
        }
    };
}
pub(crate) use client_setters;
