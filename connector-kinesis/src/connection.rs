//! Where the service is and how to sign in: the settings that the source and the sink share.

use std::{fmt, sync::Arc, time::Duration};

use aws_config::{BehaviorVersion, SdkConfig};
use aws_sdk_kinesis::{
    Client, Config,
    config::{
        Builder, Credentials, Region, StalledStreamProtectionConfig, retry::RetryConfig,
        timeout::TimeoutConfig,
    },
};
use connector_base::{
    Error, ErrorKind, Result, aws,
    config::{self, Setting},
};

use crate::{
    api::{Api, Connections, MakeHttpClient, Sdk},
    stream::StreamId,
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) region: Option<String>,
    pub(crate) endpoint: Option<String>,
    pub(crate) profile: Option<String>,
    pub(crate) credentials: Option<Credentials>,
    pub(crate) request_timeout: Duration,
    pub(crate) supplied: Option<Supplied>,
    pub(crate) make_http_client: Option<MakeHttpClient>,
}

/// The user's own SDK settings, in place of those from the environment.
#[derive(Clone)]
pub(crate) enum Supplied {
    Config(Arc<SdkConfig>),
    Client(Client),
}

impl Default for Connection {
    fn default() -> Self {
        Self {
            region: None,
            endpoint: None,
            profile: None,
            credentials: None,
            request_timeout: Duration::from_secs(30),
            supplied: None,
            make_http_client: None,
        }
    }
}

impl Connection {
    pub(crate) async fn open(&self, stream: &StreamId) -> Result<Arc<dyn Api>> {
        self.check(stream)?;
        let region = self.region.as_deref().or(stream.region());
        let config = match &self.supplied {
            Some(Supplied::Client(client)) => client.config().clone(),
            Some(Supplied::Config(config)) => Config::from(&**config),
            None => Config::from(&aws::load(self.profile.as_deref(), region).await?),
        };
        let region = region.map(|region| Region::new(region.to_owned()));
        let Some(region) = region.or(config.region().cloned()) else {
            let message = format!(
                "no AWS region is set for the Kinesis stream {stream}: use {}, name the stream \
                 by its ARN, or set AWS_REGION",
                Setting::option("region")
            );
            return Err(Error::new(ErrorKind::Config, message));
        };
        let mut builder = config.to_builder();
        if self.make_http_client.is_some() || config.http_client().is_none() {
            builder = builder.http_client(Connections::new(self.make_http_client.clone()));
        }
        if let Some(endpoint) = &self.endpoint {
            builder = builder.endpoint_url(endpoint);
        }
        if let Some(credentials) = &self.credentials {
            builder = builder.credentials_provider(credentials.clone());
        }
        let place = match &self.endpoint {
            Some(endpoint) => format!("at {endpoint}"),
            None => format!("in {region}"),
        };
        Ok(Arc::new(Sdk::new(self.tune(builder.region(region)), place)))
    }

    /// The SDK's retries would hide throttling and repeat writes out of order, and its stall
    /// detector would take a paused subscription for a broken one.
    fn tune(&self, builder: Builder) -> Config {
        builder
            .behavior_version(BehaviorVersion::latest())
            .retry_config(RetryConfig::disabled())
            .timeout_config(self.timeouts())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build()
    }

    pub(crate) fn timeouts(&self) -> TimeoutConfig {
        TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT.min(self.request_timeout))
            .read_timeout(self.request_timeout)
            .operation_timeout(self.request_timeout)
            .build()
    }

    fn check(&self, stream: &StreamId) -> Result<()> {
        let refuse = |message: String| Err(Error::new(ErrorKind::Config, message));
        if let Some(endpoint) = &self.endpoint {
            check_endpoint("Kinesis", endpoint)?;
        }
        if let (Some(given), Some(own)) = (self.region.as_deref(), stream.region())
            && given != own
        {
            return refuse(format!(
                "the region is set to {given:?}, but {stream} is in {own}: leave the region out"
            ));
        }
        if self.profile.is_some() && self.supplied.is_some() {
            return refuse("give a profile or your own SDK settings, not both".into());
        }
        if self.request_timeout.is_zero() || self.request_timeout > Duration::from_secs(3600) {
            return refuse("the request timeout must be above zero and at most an hour".into());
        }
        Ok(())
    }
}

/// Refuses a URL that can't be a service's. `whose` names the service in the message.
pub(crate) fn check_endpoint(whose: &str, endpoint: &str) -> Result<()> {
    let refuse = |message: String| Err(Error::new(ErrorKind::Config, message));
    if endpoint.contains('@') {
        return refuse(format!(
            "the {whose} endpoint must not hold a user or password"
        ));
    }
    let host = endpoint.strip_prefix("http://");
    let host = host.or(endpoint.strip_prefix("https://"));
    if host.is_none_or(|host| host.is_empty() || host.contains([' ', '?', '#', '='])) {
        return refuse(format!(
            "the {whose} endpoint {} must be a URL like http://localhost:4566",
            config::quoted(endpoint)
        ));
    }
    Ok(())
}

/// An endpoint that hasn't been checked, unless it may hold a password or a token.
pub(crate) fn without_secrets(endpoint: Option<&str>) -> Option<&str> {
    endpoint.filter(|url| !url.contains(['@', '?', '=']))
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection")
            .field("region", &self.region)
            .field("endpoint", &without_secrets(self.endpoint.as_deref()))
            .field("profile", &self.profile)
            .field("request_timeout", &self.request_timeout)
            .finish_non_exhaustive()
    }
}

/// The setters for a `connection` field and their keys, so that the source and the sink can't come
/// to differ.
macro_rules! connection_setters {
    () => {
        pub(super) const CONNECTION_KEYS: &[connector_base::config::Key<Self>] = {
            use connector_base::config::{Key, duration};
            &[
                Key::new("region", |builder, text| Ok(builder.region(text))),
                Key::new("endpoint", |builder, text| Ok(builder.endpoint(text))),
                Key::new("profile", |builder, text| Ok(builder.profile(text))),
                Key::new("request_timeout", |builder, text| {
                    Ok(builder.request_timeout(duration(text)?))
                }),
            ]
        };

        /// The AWS region. Default: the one in the stream's ARN, or else the SDK's usual chain.
        #[must_use]
        pub fn region(mut self, region: impl Into<String>) -> Self {
            self.connection.region = Some(region.into());
            self
        }

        /// The service's URL, for an emulator or a private endpoint.
        #[must_use]
        pub fn endpoint(mut self, url: impl Into<String>) -> Self {
            self.connection.endpoint = Some(url.into());
            self
        }

        /// The profile to take from AWS's shared configuration files. Its credentials win over
        /// those in the environment.
        ///
        /// The profile must exist. If it has no credentials, such as one that only sets a region,
        /// the SDK's usual chain supplies them.
        #[must_use]
        pub fn profile(mut self, name: impl Into<String>) -> Self {
            self.connection.profile = Some(name.into());
            self
        }

        /// A fixed access key. Default: the SDK's usual credential chain.
        #[must_use]
        pub fn credentials(
            mut self,
            access_key_id: impl Into<String>,
            secret_access_key: impl Into<connector_base::Secret>,
        ) -> Self {
            self.connection.credentials = Some(aws_sdk_kinesis::config::Credentials::new(
                access_key_id,
                secret_access_key.into().expose(),
                None,
                None,
                "connector-kinesis",
            ));
            self
        }

        /// How long one call to the service may take. Default: 30 seconds.
        ///
        /// When a call times out or its connection breaks, that connection and the idle ones are
        /// replaced.
        #[must_use]
        pub fn request_timeout(mut self, timeout: std::time::Duration) -> Self {
            self.connection.request_timeout = timeout;
            self
        }

        /// Escape hatch: your own SDK settings, in place of those from the environment.
        ///
        /// Their retries and timeouts are replaced, and the other setters here take precedence.
        #[must_use]
        pub fn sdk_config(mut self, config: &aws_config::SdkConfig) -> Self {
            let config = std::sync::Arc::new(config.clone());
            self.connection.supplied = Some($crate::connection::Supplied::Config(config));
            self
        }

        /// Escape hatch: makes the HTTP client for each connection, as for TLS settings of your own.
        ///
        /// Each call in flight gets a client to itself, so `make` must give a new one each time.
        /// An HTTP client within [`sdk_config`](Self::sdk_config) or
        /// [`sdk_client`](Self::sdk_client) is shared by all calls instead, and over HTTP/2 it may
        /// carry only a few at once.
        #[must_use]
        pub fn http_clients(
            mut self,
            make: impl Fn() -> aws_sdk_kinesis::config::SharedHttpClient + Send + Sync + 'static,
        ) -> Self {
            self.connection.make_http_client = Some(std::sync::Arc::new(make));
            self
        }

        /// Escape hatch: the settings and credentials of your own SDK client.
        ///
        /// Its retries and timeouts are replaced in a copy, and the other setters here take
        /// precedence.
        #[must_use]
        pub fn sdk_client(mut self, client: aws_sdk_kinesis::Client) -> Self {
            self.connection.supplied = Some($crate::connection::Supplied::Client(client));
            self
        }
    };
}

pub(crate) use connection_setters;
