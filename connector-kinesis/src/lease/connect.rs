//! Where the lease table is, and a client that signs in there as the source does at Kinesis.

use std::{fmt, ops::RangeInclusive, time::Duration};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_dynamodb::{
    Client,
    config::{Builder, StalledStreamProtectionConfig, retry::RetryConfig},
};
use aws_types::service_config::ServiceConfigKey;
use connector_base::{Error, ErrorKind, Result, aws, config::Setting};

use crate::{
    api::Connections,
    connection::{Connection, Supplied, check_endpoint, without_secrets},
    stream::StreamId,
};

/// The range of a lease's duration.
pub(super) const DURATIONS: RangeInclusive<Duration> =
    Duration::from_secs(1)..=Duration::from_secs(3600);

#[derive(Clone)]
pub(crate) struct LeaseSettings {
    pub(crate) endpoint: Option<String>,
    pub(crate) duration: Duration,
}

impl Default for LeaseSettings {
    fn default() -> Self {
        Self {
            endpoint: None,
            duration: Duration::from_secs(10),
        }
    }
}

impl fmt::Debug for LeaseSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LeaseSettings")
            .field("endpoint", &without_secrets(self.endpoint.as_deref()))
            .field("duration", &self.duration)
            .finish()
    }
}

/// A client of DynamoDB.
pub(crate) struct Service {
    pub(super) client: Client,
    /// The endpoint or the region, for messages.
    pub(super) place: String,
}

impl LeaseSettings {
    /// Checks the settings and makes a client, with no call yet. `kinesis` has been opened.
    pub(crate) async fn service(&self, kinesis: &Connection, stream: &StreamId) -> Result<Service> {
        if !DURATIONS.contains(&self.duration) {
            let setting = Setting::option("lease_duration");
            let message = format!("{setting} must be from a second to an hour");
            return Err(Error::new(ErrorKind::Config, message));
        }
        let region = kinesis.region.as_deref().or(stream.region());
        let config = match &kinesis.supplied {
            Some(Supplied::Config(config)) => SdkConfig::clone(config),
            None => aws::load(kinesis.profile.as_deref(), region).await?,
            Some(Supplied::Client(_)) => {
                let message = format!(
                    "leases need a client of DynamoDB, which can't be made from {}: give {} instead",
                    Setting::new("sdk_client"),
                    Setting::new("sdk_config")
                );
                return Err(Error::new(ErrorKind::Config, message));
            }
        };
        let region = region.map(|region| Region::new(region.to_owned()));
        let region = region.or(config.region().cloned());
        let endpoint = self.find_endpoint(kinesis, &config)?;
        let place = match (&endpoint, &region) {
            (Some(endpoint), _) => format!("at {endpoint}"),
            (None, Some(region)) => format!("in {region}"),
            (None, None) => "at AWS".to_owned(),
        };

        let mut builder = Builder::from(&config)
            .region(region)
            .behavior_version(BehaviorVersion::latest())
            .retry_config(RetryConfig::disabled())
            .timeout_config(kinesis.timeouts())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled());
        builder.set_endpoint_url(endpoint);
        if kinesis.make_http_client.is_some() || config.http_client().is_none() {
            builder = builder.http_client(Connections::new(kinesis.make_http_client.clone()));
        }
        if let Some(credentials) = &kinesis.credentials {
            builder = builder.credentials_provider(credentials.clone());
        }
        let client = Client::from_conf(builder.build());
        Ok(Service { client, place })
    }

    /// DynamoDB's URL. `None` is AWS's own, which a job gets only if its stream is there too.
    fn find_endpoint(&self, kinesis: &Connection, config: &SdkConfig) -> Result<Option<String>> {
        let given = self.endpoint.clone();
        if let Some(endpoint) = given.or_else(|| configured_endpoint(config, "DynamoDB")) {
            check_endpoint("lease table's", &endpoint)?;
            return Ok(Some(endpoint));
        }
        if kinesis.endpoint.is_none() && configured_endpoint(config, "Kinesis").is_none() {
            return Ok(None);
        }
        let message = format!(
            "the Kinesis stream has an endpoint of its own, so the lease table needs one too: set \
             {} to DynamoDB's URL, which for LocalStack is the same",
            Setting::option("lease_endpoint")
        );
        Err(Error::new(ErrorKind::Config, message))
    }
}

/// The URL that the SDK takes for a service from the environment, the profile or the user's code.
fn configured_endpoint(config: &SdkConfig, service: &str) -> Option<String> {
    let for_all = config.endpoint_url().map(str::to_owned);
    if config.get_origin("endpoint_url").is_client_config() {
        return for_all;
    }
    let key = ServiceConfigKey::builder()
        .service_id(service)
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build()
        .expect("every part of the key is given");
    let services = config.service_config();
    let for_service = services.and_then(|services| services.load_config(key));
    for_service.or(for_all)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use aws_types::service_config::LoadServiceConfig;

    use super::*;

    const EMULATOR: &str = "http://127.0.0.1:1";

    /// An environment with `AWS_ENDPOINT_URL_...` for these services.
    #[derive(Debug)]
    struct Environment(&'static [&'static str]);

    impl LoadServiceConfig for Environment {
        fn load_config(&self, key: ServiceConfigKey<'_>) -> Option<String> {
            let is_set = key.env() == "AWS_ENDPOINT_URL" && self.0.contains(&key.service_id());
            is_set.then(|| EMULATOR.to_owned())
        }
    }

    /// Where the table would be. No call is made.
    async fn place(
        kinesis: Option<&str>,
        leases: Option<&str>,
        environment: &'static [&'static str],
    ) -> Result<String> {
        let config = SdkConfig::builder().service_config(Environment(environment));
        let connection = Connection {
            region: Some("eu-west-1".into()),
            endpoint: kinesis.map(str::to_owned),
            supplied: Some(Supplied::Config(Arc::new(config.build()))),
            ..Connection::default()
        };
        let settings = LeaseSettings {
            endpoint: leases.map(str::to_owned),
            ..LeaseSettings::default()
        };
        let stream = StreamId::parse("orders")?;
        Ok(settings.service(&connection, &stream).await?.place)
    }

    #[tokio::test]
    async fn a_stream_at_an_emulator_never_gets_a_table_at_aws() {
        for refused in [
            place(Some(EMULATOR), None, &[]).await,
            place(None, None, &["Kinesis"]).await,
        ] {
            let error = refused.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Config);
            assert!(error.to_string().contains("lease_endpoint"), "{error}");
        }
        for accepted in [
            place(Some(EMULATOR), Some(EMULATOR), &[]).await,
            place(Some(EMULATOR), None, &["DynamoDB"]).await,
            place(None, None, &["Kinesis", "DynamoDB"]).await,
        ] {
            assert_eq!(accepted.unwrap(), format!("at {EMULATOR}"));
        }
        assert_eq!(place(None, None, &[]).await.unwrap(), "in eu-west-1");
    }

    #[tokio::test]
    async fn an_endpoint_with_a_password_is_refused_and_not_shown() {
        let refused = place(None, Some("http://ada:secret@127.0.0.1:1"), &[]).await;
        assert!(!format!("{:#}", refused.unwrap_err()).contains("secret"));
    }
}
