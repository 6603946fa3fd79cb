//! What the service's errors mean, and what to do about them.

use std::{
    error::Error as StdError,
    fmt::Debug,
    time::{Duration, Instant},
};

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_kinesis::{
    config::http::HttpResponse,
    error::{ProvideErrorMetadata, SdkError},
};
use connector_base::{Error, ErrorKind, aws::PassingError};

use super::clock::is_skewed;

/// How long calls are repeated while all are refused for their credentials or their time.
const SIGNATURE_PATIENCE: Duration = Duration::from_secs(60);

/// The errors that the connector handles itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Code {
    ExpiredIterator,
    InvalidArgument,
    NotFound,
    InUse,
    /// The condition of a write to DynamoDB didn't hold.
    ConditionFailed,
    /// The credentials have expired or the clock is wrong. The SDK mends either for the next call.
    StaleSignature,
    Other,
}

/// Where a failure comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Service,
    /// The connection couldn't be made, or broke. That leaves out timeouts.
    Connection,
    Other,
}

/// What the HTTP reply of a failed call says beside its body.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Head {
    pub(super) status: u16,
    pub(super) is_skewed: bool,
}

#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub(crate) code: Code,
    pub(crate) error: Error,
    pub(super) origin: Origin,
}

impl Failure {
    pub(crate) fn new(kind: ErrorKind, message: String) -> Self {
        Error::new(kind, message).into()
    }

    /// Whether the service has said that it didn't carry out the call.
    pub(crate) fn is_refusal(&self) -> bool {
        let is_unclear = self.code == Code::Other && self.error.kind() == ErrorKind::Unavailable;
        self.origin == Origin::Service && !is_unclear
    }

    /// An error that the service named. `call` says what was tried, and where.
    pub(crate) fn from_code(call: &str, name: &str, detail: &str, head: Option<Head>) -> Self {
        use ErrorKind::*;
        let passing = PassingError::from_code(name, head.is_some_and(|head| head.is_skewed));
        let (code, kind, advice) = match name.strip_suffix("Exception").unwrap_or(name) {
            _ if passing == Some(PassingError::Throttled) => (Code::Other, Throttled, ""),
            _ if passing == Some(PassingError::ExpiredCredentials) => {
                let advice = "; renew the AWS credentials";
                (Code::StaleSignature, Authentication, advice)
            }
            _ if passing == Some(PassingError::ClockSkew) => {
                let advice = "; check this machine's clock, the credentials and the IAM policy";
                (Code::StaleSignature, Authentication, advice)
            }
            _ if passing.is_some() => (Code::Other, Unavailable, ""),
            "ExpiredIterator" => (Code::ExpiredIterator, Unavailable, ""),
            "InvalidArgument" => (Code::InvalidArgument, Config, ""),
            "ResourceInUse" => (Code::InUse, Unavailable, ""),
            "ConditionalCheckFailed" => (Code::ConditionFailed, Unavailable, ""),
            "ResourceNotFound" => {
                let advice = "; check the name, the region and the account";
                (Code::NotFound, NotFound, advice)
            }
            "KMSThrottling" => (Code::Other, Throttled, ""),
            "ExpiredNextToken" => (Code::Other, Unavailable, ""),
            "AccessDenied" | "NotAuthorized" => {
                let advice = "; allow this action in the caller's IAM policy";
                (Code::Other, Authentication, advice)
            }
            "UnrecognizedClient"
            | "InvalidSignature"
            | "IncompleteSignature"
            | "InvalidClientTokenId"
            | "MissingAuthenticationToken" => {
                (Code::Other, Authentication, "; check the AWS credentials")
            }
            kms if kms.starts_with("KMS") => {
                let advice = "; check the stream's KMS key and the right to use it";
                (Code::Other, Authentication, advice)
            }
            "Validation" => (Code::Other, Config, ""),
            _ => match head.map(|head| head.status) {
                Some(429) => (Code::Other, Throttled, ""),
                Some(401 | 403) => (Code::Other, Authentication, "; check the AWS credentials"),
                Some(413) => (Code::Other, TooLarge, ""),
                Some(300..=407 | 409..=499) => (Code::Other, Config, "; check the endpoint"),
                _ => (Code::Other, Unavailable, ""),
            },
        };
        // After a wrong signature the service quotes the signed request, session token included.
        let detail = detail.lines().next().unwrap_or_default();
        let detail = detail.trim_end_matches('.');
        let colon = if detail.is_empty() { "" } else { ": " };
        let message = format!("{call} failed with {name}{colon}{detail:.500}{advice}");
        let mut error = Error::new(kind, message);
        if code == Code::StaleSignature {
            error = error.with_retryable(true);
        }
        let origin = Origin::Service;
        Self {
            code,
            error,
            origin,
        }
    }

    /// The failure of a call over HTTP, to Kinesis or to DynamoDB.
    pub(crate) fn from_http<E>(call: &str, error: SdkError<E, HttpResponse>) -> Self
    where
        E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
    {
        let head = error.raw_response().map(|raw| Head {
            status: raw.status().as_u16(),
            is_skewed: is_skewed(raw),
        });
        Self::from_sdk(call, error, head)
    }

    pub(super) fn from_sdk<E, R>(call: &str, error: SdkError<E, R>, head: Option<Head>) -> Self
    where
        E: ProvideErrorMetadata + StdError + Send + Sync + 'static,
        R: Debug + Send + Sync + 'static,
    {
        if let Some(name) = error.code() {
            return Self::from_code(call, name, error.message().unwrap_or_default(), head);
        }
        if let Some(Head {
            status: status @ 300..,
            ..
        }) = head
        {
            return Self::from_code(call, &format!("HTTP status {status}"), "", head);
        }
        let causes = || std::iter::successors(error.source(), |&cause| cause.source());
        let says = |text| causes().any(|cause| cause.to_string().contains(text));
        let mut origin = Origin::Other;
        let ours = if causes().any(|cause| cause.is::<CredentialsError>())
            || says("failed to select an auth scheme")
        {
            let message = format!(
                "{call} has no AWS credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or a profile, or run with a role"
            );
            // A provider that worked at the start may be out of reach for a moment.
            Error::new(ErrorKind::Authentication, message).with_retryable(true)
        } else if says("certificate") {
            let message = format!("{call} doesn't trust the server's TLS certificate");
            Error::new(ErrorKind::Authentication, message)
        } else if matches!(error, SdkError::ConstructionFailure(_)) {
            Error::new(ErrorKind::Config, format!("{call} can't be formed"))
        } else {
            let has_timed_out = match &error {
                SdkError::DispatchFailure(failure) => failure.is_timeout(),
                other => matches!(other, SdkError::TimeoutError(_)),
            };
            if !has_timed_out {
                origin = Origin::Connection;
            }
            let message = format!("{call} got no usable answer: check the network and endpoint");
            Error::new(ErrorKind::Unavailable, message)
        };
        // The SDK's own error is left behind: its `Debug` holds the whole exchange.
        let causes: Vec<_> = causes().map(ToString::to_string).collect();
        Self {
            code: Code::Other,
            error: ours.with_source(causes.join(": ")),
            origin,
        }
    }
}

/// Tells credentials that stay expired, such as a fixed session token, from ones being renewed.
#[derive(Default)]
pub(crate) struct StaleSignatures {
    /// The first refusal since a call last succeeded.
    since: Option<Instant>,
}

impl StaleSignatures {
    /// Notes a refusal, and says whether another try is still worth it.
    pub(crate) fn note(&mut self, now: Instant, last_success: Option<Instant>) -> bool {
        self.since.take_if(|since| Some(*since) < last_success);
        now < *self.since.get_or_insert(now) + SIGNATURE_PATIENCE
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self {
            code: Code::Other,
            error,
            origin: Origin::Other,
        }
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stale_signatures_are_retried_for_a_minute_after_each_success() {
        let start = Instant::now();
        let at = |seconds| start + Duration::from_secs(seconds);
        let mut refusals = StaleSignatures::default();
        assert!(refusals.note(at(0), None));
        assert!(refusals.note(at(59), None));
        assert!(!refusals.note(at(61), None));
        assert!(refusals.note(at(3600), Some(at(62))));
    }
}
