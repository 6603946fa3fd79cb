//! Signs requests by the server's clock when the local one is wrong, as AWS's SDKs do.
//!
//! The object store's client always signs by the local clock, so such a request is signed again on
//! its way out.

use std::{
    sync::{Arc, Mutex, OnceLock, Weak},
    time::{Instant, SystemTime},
};

use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_sigv4::{
    http_request::{
        PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
        UriPathNormalizationMode, sign,
    },
    sign::v4::SigningParams,
};
use object_store::{
    ClientOptions, CredentialProvider,
    aws::{AwsCredential, AwsCredentialProvider},
    client::{
        HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse,
        HttpService, ReqwestConnector,
    },
};

use crate::{Error, Result, aws::SKEW_LIMIT, lock};

const DIGEST_HEADER: &str = "x-amz-content-sha256";

#[derive(Debug, Clone)]
pub(super) struct SigningClock(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    region: String,
    /// Weak, since a source of credentials may itself hold a client that holds this clock.
    credentials: OnceLock<Weak<dyn CredentialProvider<Credential = AwsCredential>>>,
    /// The `Date` of the last reply and when it came, if it was far from the local clock.
    skewed: Mutex<Option<(SystemTime, Instant)>>,
    /// The options of the last client that was made. The store makes its own after those that fetch
    /// its credentials.
    options: Mutex<ClientOptions>,
}

impl SigningClock {
    pub(super) fn new(region: &str) -> Self {
        Self(Arc::new(Shared {
            region: region.to_owned(),
            credentials: OnceLock::new(),
            skewed: Mutex::default(),
            options: Mutex::default(),
        }))
    }

    pub(super) fn sign_with(&self, provider: &AwsCredentialProvider) {
        self.0.credentials.get_or_init(|| Arc::downgrade(provider));
    }

    pub(super) fn region(&self) -> &str {
        &self.0.region
    }

    /// A client like the store's own, for a request that the store has no call for.
    pub(super) fn client(&self) -> object_store::Result<HttpClient> {
        let options = lock(&self.0.options).clone();
        self.connect(&options)
    }

    pub(super) fn is_skewed(&self) -> bool {
        lock(&self.0.skewed).is_some()
    }

    fn observe(&self, response: &HttpResponse) {
        let date = response.headers().get("date");
        let Some(date) = date.and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok())
        else {
            return;
        };
        let skew = date.elapsed().unwrap_or_else(|ahead| ahead.duration());
        *lock(&self.0.skewed) = (skew > SKEW_LIMIT).then(|| (date, Instant::now()));
    }

    async fn correct(&self, request: &mut HttpRequest) -> Result<()> {
        let Some((date, received)) = *lock(&self.0.skewed) else {
            return Ok(());
        };
        let Some(provider) = self.0.credentials.get().and_then(Weak::upgrade) else {
            return Ok(());
        };
        let credential = provider.get_credential().await.map_err(Error::other)?;
        let now = date + received.elapsed();
        sign_again(request, &credential, &self.0.region, now)
    }
}

fn sign_again(
    request: &mut HttpRequest,
    credential: &AwsCredential,
    region: &str,
    time: SystemTime,
) -> Result<()> {
    for name in ["authorization", "x-amz-date", "x-amz-security-token"] {
        request.headers_mut().remove(name);
    }
    let token = credential.token.clone();
    let identity = Credentials::new(&credential.key_id, &credential.secret_key, token, None, "");
    let identity = identity.into();
    let mut settings = SigningSettings::default();
    settings.percent_encoding_mode = PercentEncodingMode::Single;
    settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
    let parameters = SigningParams::builder()
        .identity(&identity)
        .region(region)
        .name("s3")
        .time(time)
        .settings(settings)
        .build()
        .map_err(Error::other)?;

    let mut digest = String::new();
    let mut headers = Vec::new();
    for (name, value) in request.headers() {
        let value = value.to_str().map_err(Error::other)?;
        if name == DIGEST_HEADER {
            value.clone_into(&mut digest);
        }
        headers.push((name.as_str(), value));
    }
    let signable = SignableRequest::new(
        request.method().as_str(),
        request.uri().to_string(),
        headers.into_iter(),
        SignableBody::Precomputed(digest),
    );
    let signed = sign(signable.map_err(Error::other)?, &parameters.into());
    let (instructions, _) = signed.map_err(Error::other)?.into_parts();
    instructions.apply_to_request_http1x(request);
    Ok(())
}

impl HttpConnector for SigningClock {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        *lock(&self.0.options) = options.clone();
        Ok(HttpClient::new(Correcting {
            client: ReqwestConnector::default().connect(options)?,
            clock: self.clone(),
        }))
    }
}

#[derive(Debug)]
struct Correcting {
    client: HttpClient,
    clock: SigningClock,
}

#[async_trait]
impl HttpService for Correcting {
    async fn call(&self, mut request: HttpRequest) -> Result<HttpResponse, HttpError> {
        // Requests for credentials come this way too, and S3 Express signs with a key of its own.
        let headers = request.headers();
        let is_ours =
            headers.contains_key(DIGEST_HEADER) && !headers.contains_key("x-amz-s3session-token");
        if !is_ours {
            return self.client.execute(request).await;
        }
        let corrected = self.clock.correct(&mut request).await;
        corrected.map_err(|error| HttpError::new(HttpErrorKind::Unknown, error))?;
        let response = self.client.execute(request).await?;
        self.clock.observe(&response);
        Ok(response)
    }
}

#[cfg(test)]
mod tests {
    use object_store::{aws::AwsAuthorizer, client::HttpRequestBody};

    use super::*;

    #[test]
    fn a_request_that_is_signed_again_for_the_same_time_gets_the_same_signature() {
        let credential = AwsCredential {
            key_id: "key".to_owned(),
            secret_key: "secret".to_owned(),
            token: Some("token".to_owned()),
        };
        for url in [
            "http://127.0.0.1:1/bucket/jobs/%C3%A9%201/owners/1",
            "http://127.0.0.1:1/bucket?list-type=2&prefix=jobs%2F%C3%A9+1%2F",
        ] {
            let mut request = HttpRequest::new(HttpRequestBody::from("contents".to_owned()));
            *request.uri_mut() = url.parse().unwrap();
            let any = "*".parse().unwrap();
            request.headers_mut().insert("if-none-match", any);
            let authorizer = AwsAuthorizer::new(&credential, "s3", "eu-west-1");
            authorizer.try_authorize(&mut request, None).unwrap();
            let theirs = request.headers().clone();

            let date = theirs["x-amz-date"].to_str().unwrap();
            let time: jiff::Timestamp = date.parse().unwrap();
            let time = SystemTime::UNIX_EPOCH + time.as_duration().unsigned_abs();
            sign_again(&mut request, &credential, "eu-west-1", time).unwrap();
            assert_eq!(request.headers()["authorization"], theirs["authorization"]);
            assert_eq!(request.headers().len(), theirs.len());
        }
    }
}
