//! Turns an `s3://` location, its options and the environment into a client.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_types::service_config::ServiceConfigKey;
use object_store::{
    CredentialProvider, Error as StoreError, RetryConfig,
    aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential},
    path::Path,
    prefix::PrefixStore,
};

use super::{classify, clock::SigningClock};
use crate::{
    Error, ErrorKind, Result, Secret,
    aws::{self, CredentialCache},
    config,
    storage::objects::Objects,
};

/// The region of a store that has none, such as an emulator.
const DEFAULT_REGION: &str = "us-east-1";
/// An option with one of these keys chooses the credentials, in place of the shared chain.
const CREDENTIAL_KEYS: [Key; 7] = [
    Key::AccessKeyId,
    Key::SecretAccessKey,
    Key::WebIdentityTokenFile,
    Key::RoleArn,
    Key::ContainerCredentialsRelativeUri,
    Key::ContainerCredentialsFullUri,
    Key::MetadataEndpoint,
];

pub(super) struct Settings {
    location: String,
    prefix: Path,
    builder: AmazonS3Builder,
    profile: Option<String>,
    /// The options give the credentials, or say that requests aren't signed.
    has_own_credentials: bool,
}

pub(super) struct Bucket {
    /// The objects below the prefix.
    pub(super) objects: Objects,
    /// The whole bucket.
    pub(super) store: AmazonS3,
    /// Set if the credentials come from the shared chain.
    pub(super) credentials: Option<Arc<CredentialCache>>,
    pub(super) clock: SigningClock,
}

fn wrong(message: String) -> Error {
    Error::new(ErrorKind::Config, message)
}

impl Settings {
    pub(super) fn parse(address: &str, options: &BTreeMap<String, Secret>) -> Result<Self> {
        let (path, query) = address.split_once('?').unwrap_or((address, ""));
        let path = path.trim_end_matches('/');
        let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
        let plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if bucket.is_empty() || !bucket.chars().all(plain) {
            let message = "an S3 location is s3://BUCKET/PREFIX, with no credentials in it";
            return Err(wrong(message.to_owned()));
        }
        config::check_no_secret(path).map_err(|error| error.context("the S3 location"))?;
        let location = format!("s3://{path}");
        let prefix = Path::parse(prefix)
            .map_err(|cause| wrong(format!("{location} is no S3 prefix")).with_source(cause))?;

        let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket);
        let mut profile = None;
        let mut has_own_credentials = false;
        for (key, value) in options {
            if key == "aws_profile" {
                profile = Some(value.expose().to_owned());
                continue;
            }
            let unknown = |_| wrong(format!("{} is not an S3 setting", config::quoted_key(key)));
            let key = key.parse().map_err(unknown)?;
            has_own_credentials |= CREDENTIAL_KEYS.contains(&key);
            builder = builder.with_config(key, value.expose());
        }
        for (key, value) in url::form_urlencoded::parse(query.as_bytes()) {
            match &*key {
                "region" => builder = builder.with_region(value),
                "endpoint" => builder = builder.with_config(Key::S3Endpoint, value),
                "profile" => profile = Some(value.into_owned()),
                _ => {
                    return Err(wrong(format!(
                        "{location} takes only `region`, `endpoint` and `profile`, not {}",
                        config::quoted_key(&key)
                    )));
                }
            }
        }
        check_text(&builder)?;
        if let Some(endpoint) = endpoint(&builder) {
            is_plain_http(&endpoint)?;
        }
        if has_own_credentials {
            require_credentials(&builder, &location)?;
        }
        let unsigned = builder.get_config_value(&Key::SkipSignature);
        has_own_credentials |= unsigned.is_some_and(|text| config::flag(&text).unwrap_or(false));
        Ok(Self {
            location,
            prefix,
            builder,
            profile,
            has_own_credentials,
        })
    }

    pub(super) fn location(&self) -> &str {
        &self.location
    }

    /// The path from the top of the bucket, with no `/` at either end.
    pub(super) fn prefix(&self) -> &str {
        self.prefix.as_ref()
    }

    /// Takes what the settings leave open from the chain that all of AWS's clients share.
    pub(super) async fn open(&self) -> Result<Bucket> {
        let mut builder = self.builder.clone();
        let region = builder.get_config_value(&Key::Region);
        let shared = aws::load(self.profile.as_deref(), region.as_deref()).await?;
        let region = shared.region().map_or(DEFAULT_REGION, AsRef::as_ref);
        builder = builder.with_region(region);
        check_text(&builder)?;
        if let Some(endpoint) = endpoint(&builder).or_else(|| shared_endpoint(&shared)) {
            builder = builder
                .with_allow_http(is_plain_http(&endpoint)?)
                .with_config(Key::S3Endpoint, endpoint);
        }
        let mut credentials = None;
        if !self.has_own_credentials {
            let cache = Arc::new(CredentialCache::new(&shared));
            builder = builder.with_credentials(Arc::new(SharedCredentials(cache.clone())));
            credentials = Some(cache);
        }
        // Few retries, so that a wrong address fails promptly. Storing retries on top of these.
        let retry = RetryConfig {
            max_retries: 3,
            retry_timeout: Duration::from_secs(20),
            ..RetryConfig::default()
        };
        let clock = SigningClock::new(region);
        let builder = builder.with_retry(retry).with_http_connector(clock.clone());
        let store = builder.build().map_err(|cause| {
            wrong(format!("the settings for {} are wrong", self.location)).with_source(cause)
        })?;
        clock.sign_with(store.credentials());
        let below_prefix = PrefixStore::new(store.clone(), self.prefix.clone());
        Ok(Bucket {
            objects: Objects::new(below_prefix, self.location.clone(), classify),
            store,
            credentials,
            clock,
        })
    }
}

fn endpoint(builder: &AmazonS3Builder) -> Option<String> {
    let own = builder.get_config_value(&Key::S3Endpoint);
    own.or_else(|| builder.get_config_value(&Key::Endpoint))
}

/// The endpoint that a profile gives for S3, or for all services.
fn shared_endpoint(shared: &SdkConfig) -> Option<String> {
    let key = ServiceConfigKey::builder()
        .service_id("S3")
        .env("AWS_ENDPOINT_URL")
        .profile("endpoint_url")
        .build()
        .ok()?;
    let own = shared.service_config()?.load_config(key);
    own.or_else(|| shared.endpoint_url().map(str::to_owned))
}

#[derive(Debug)]
struct SharedCredentials(Arc<CredentialCache>);

#[async_trait]
impl CredentialProvider for SharedCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let failed = |error: Error| StoreError::Unauthenticated {
            path: String::new(),
            source: Box::new(error),
        };
        let credentials = self.0.get().await.map_err(failed)?;
        let key_id = credentials.access_key_id();
        let token = credentials.session_token();
        check_header(Key::AccessKeyId, key_id).map_err(failed)?;
        check_header(Key::Token, token.unwrap_or_default()).map_err(failed)?;
        Ok(Arc::new(AwsCredential {
            key_id: key_id.to_owned(),
            secret_key: credentials.secret_access_key().to_owned(),
            token: token.map(str::to_owned),
        }))
    }
}

fn check_text(builder: &AmazonS3Builder) -> Result<()> {
    for key in [Key::Region, Key::AccessKeyId, Key::Token] {
        check_header(key, &builder.get_config_value(&key).unwrap_or_default())?;
    }
    Ok(())
}

/// The client panics on a setting that can't go into a header.
fn check_header(key: Key, value: &str) -> Result<()> {
    let graphic = value.chars().all(|c| c.is_ascii_graphic());
    let word = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    if !graphic || (key == Key::Region && !value.chars().all(word)) {
        let message = format!("{} has a character that it can't have", key.as_ref());
        return Err(wrong(message));
    }
    Ok(())
}

fn is_plain_http(endpoint: &str) -> Result<bool> {
    let graphic = endpoint.chars().all(|c| c.is_ascii_graphic());
    // The store's errors quote the whole URL of a request.
    let is_bare =
        graphic && !endpoint.contains(['@', '?', '=']) && config::secret_in(endpoint).is_none();
    match url::Url::parse(endpoint) {
        Ok(url) if is_bare && url.scheme() == "http" => Ok(true),
        Ok(url) if is_bare && url.scheme() == "https" => Ok(false),
        _ => Err(wrong(
            "the S3 endpoint must be an http:// or https:// URL with no password or query"
                .to_owned(),
        )),
    }
}

/// The client's last resort is the instance metadata service, and it ignores AWS's switch for that.
fn require_credentials(builder: &AmazonS3Builder, location: &str) -> Result<()> {
    let set = |key: Key| builder.get_config_value(&key).is_some();
    let found = set(Key::AccessKeyId)
        || (set(Key::WebIdentityTokenFile) && set(Key::RoleArn))
        || set(Key::ContainerCredentialsRelativeUri)
        || (set(Key::ContainerCredentialsFullUri) && set(Key::ContainerAuthorizationTokenFile));
    let disabled = std::env::var("AWS_EC2_METADATA_DISABLED");
    if !found && disabled.is_ok_and(|value| value.eq_ignore_ascii_case("true")) {
        let message = format!(
            "no credentials for {location}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        );
        return Err(Error::new(ErrorKind::Authentication, message));
    }
    Ok(())
}
