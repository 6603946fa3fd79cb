//! What the broker's error codes mean for a caller.

use connector_base::{Error, ErrorKind};
use pulsar::proto::ServerError;

/// The error for a broker's `code` and its `text`.
pub(super) fn refusal(code: i32, text: &str) -> Error {
    use ServerError as Code;
    let code = Code::try_from(code).unwrap_or(Code::UnknownError);
    let says = |words: &str| text.to_ascii_lowercase().contains(words);
    let (kind, advice) = match code {
        Code::AuthenticationError => (
            ErrorKind::Authentication,
            ": check the token or other credentials",
        ),
        Code::AuthorizationError => (
            ErrorKind::Authentication,
            ": grant this role the permission",
        ),
        Code::TopicNotFound => (ErrorKind::NotFound, ": check the name, or create it"),
        // Some paths report a missing namespace under a general code.
        Code::MetadataError | Code::UnknownError
            if says("namespace not found") || says("namespace does not exist") =>
        {
            (ErrorKind::NotFound, ": check the tenant and namespace")
        }
        Code::NotAllowedError if says("maximum message size") => (
            ErrorKind::TooLarge,
            ": raise the topic's maxMessageSize policy",
        ),
        Code::TooManyRequests | Code::ProducerBlockedQuotaExceededError | Code::ConsumerBusy => {
            (ErrorKind::Throttled, "")
        }
        Code::ProducerBlockedQuotaExceededException => (
            ErrorKind::Throttled,
            ": consume the topic's backlog, or raise its quota",
        ),
        Code::ProducerFenced => (ErrorKind::Fenced, ": another producer has exclusive access"),
        Code::TopicTerminatedError => (ErrorKind::Closed, ": write to another topic"),
        Code::SubscriptionNotFound => (
            ErrorKind::Config,
            ": create the subscription, or allow its automatic creation",
        ),
        Code::InvalidTopicName
        | Code::IncompatibleSchema
        | Code::NotAllowedError
        | Code::UnsupportedVersionError => (ErrorKind::Config, ""),
        _ => (ErrorKind::Unavailable, ""),
    };
    Error::new(
        kind,
        format!(
            "the broker answered {} ({text}){advice}",
            code.as_str_name()
        ),
    )
}

pub(super) fn unexpected_reply() -> Error {
    Error::new(
        ErrorKind::InvalidData,
        "the broker's reply doesn't fit the request",
    )
}
