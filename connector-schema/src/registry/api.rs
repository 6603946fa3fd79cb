//! The registry's calls over HTTP, and what each of its failures means.
//!
//! No error from here blames a record, whatever the registry answers.

use std::fmt;

use connector_base::{Error, ErrorKind, Result, Secret};
use connector_net::TokenCache;
use reqwest::{
    Client, StatusCode, Url,
    header::{ACCEPT, CONTENT_TYPE},
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Definition,
    fault::{shown, unusable},
};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const ACCEPTED: &str = "application/vnd.schemaregistry.v1+json, application/json";
const MAX_REPLY_MIB: usize = 8;
/// How much of the registry's own message an error repeats.
const LONGEST_MESSAGE: usize = 500;
/// The registry's codes for a missing subject and a missing version.
const NO_SUBJECT_OR_VERSION: [u32; 2] = [40401, 40402];
const NO_SCHEMA: u32 = 40403;

#[derive(Debug)]
pub(super) enum Credentials {
    None,
    Basic(String, Secret),
    Token(Secret),
    Tokens(TokenCache),
}

pub(super) struct Api {
    client: Client,
    /// It has no user, password or query, so it may be shown.
    url: Url,
    credentials: Credentials,
}

struct Reply {
    status: StatusCode,
    body: Vec<u8>,
}

/// The body of a failure.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Failure {
    error_code: u32,
    message: String,
}

#[derive(Deserialize)]
struct Id {
    id: u32,
}

impl Reply {
    fn failure(&self) -> Failure {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}

impl Api {
    pub(super) fn new(client: Client, url: Url, credentials: Credentials) -> Self {
        Self {
            client,
            url,
            credentials,
        }
    }

    pub(super) fn url(&self) -> &Url {
        &self.url
    }

    /// `None` only if the registry itself says so. A bare 404 may come from any server or proxy.
    pub(super) async fn schema(&self, id: u32) -> Result<Option<Definition>> {
        let url = self.url_of(&["schemas", "ids", &id.to_string()])?;
        let reply = self.call(url, None).await?;
        if reply.status == StatusCode::NOT_FOUND && reply.failure().error_code == NO_SCHEMA {
            return Ok(None);
        }
        self.parse(&reply).map(Some)
    }

    /// The id and the text of a version, of which -1 is the latest. A schema can still refer to a
    /// version that is marked as deleted.
    pub(super) async fn version(
        &self,
        subject: &str,
        version: i32,
        is_reference: bool,
    ) -> Result<(u32, Definition)> {
        let name = match version {
            -1 => "latest".to_owned(),
            number => number.to_string(),
        };
        let mut url = self.url_of(&["subjects", subject, "versions", &name])?;
        if is_reference && version != -1 {
            url.set_query(Some("deleted=true"));
        }
        let reply = self.call(url, None).await?;
        let in_subject = |error: Error| error.context(format_args!("subject {}", shown(subject)));
        let Id { id } = self.parse(&reply).map_err(in_subject)?;
        Ok((id, self.parse(&reply).map_err(in_subject)?))
    }

    pub(super) async fn register(&self, subject: &str, definition: &Definition) -> Result<u32> {
        let url = self.url_of(&["subjects", subject, "versions"])?;
        let reply = self.call(url, Some(definition)).await?;
        let in_subject = |error: Error| error.context(format_args!("subject {}", shown(subject)));
        let Id { id } = self.parse(&reply).map_err(in_subject)?;
        Ok(id)
    }

    /// Each part is escaped, so that a subject can't steer the path.
    fn url_of(&self, parts: &[&str]) -> Result<Url> {
        // A URL drops tabs and line breaks, and takes dots for steps.
        let is_unsafe =
            |part: &str| matches!(part, "" | "." | "..") || part.contains(char::is_control);
        if let Some(part) = parts.iter().find(|part| is_unsafe(part)) {
            return Err(unusable(format!("{part:?} can't be the name of a subject")));
        }
        let mut url = self.url.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.pop_if_empty().extend(parts);
        }
        Ok(url)
    }

    async fn call(&self, url: Url, posted: Option<&Definition>) -> Result<Reply> {
        let reply = self.send(url.clone(), posted).await?;
        // A token may be revoked, or expire early by the registry's clock.
        if reply.status == StatusCode::UNAUTHORIZED
            && let Credentials::Tokens(tokens) = &self.credentials
        {
            tokens.invalidate().await;
            return self.send(url, posted).await;
        }
        Ok(reply)
    }

    async fn send(&self, url: Url, posted: Option<&Definition>) -> Result<Reply> {
        let request = match posted {
            Some(body) => self
                .client
                .post(url)
                .header(CONTENT_TYPE, MEDIA_TYPE)
                .json(body),
            None => self.client.get(url),
        };
        let request = match &self.credentials {
            Credentials::None => request,
            Credentials::Basic(user, password) => request.basic_auth(user, Some(password.expose())),
            Credentials::Token(token) => request.bearer_auth(token.expose()),
            Credentials::Tokens(tokens) => {
                request.bearer_auth(tokens.get().await?.value().expose())
            }
        };
        let sent = request.header(ACCEPT, ACCEPTED).send().await;
        let mut response = sent.map_err(|cause| self.unreachable(cause))?;
        let status = response.status();
        let mut body = Vec::new();
        while let Some(chunk) = response
            .chunk()
            .await
            .map_err(|cause| self.unreachable(cause))?
        {
            if body.len() + chunk.len() > MAX_REPLY_MIB << 20 {
                return Err(unusable(format!(
                    "{self} sent a reply of over {MAX_REPLY_MIB} MiB"
                )));
            }
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { status, body })
    }

    fn parse<T: DeserializeOwned>(&self, reply: &Reply) -> Result<T> {
        if !reply.status.is_success() {
            return Err(self.refusal(reply));
        }
        serde_json::from_slice(&reply.body).map_err(|cause| {
            let message =
                format!("{self} doesn't answer as Confluent's API does: check its address");
            unusable(message).with_source(cause)
        })
    }

    fn refusal(&self, reply: &Reply) -> Error {
        let status = reply.status;
        let failure = reply.failure();
        let said = &failure.message[..failure.message.floor_char_boundary(LONGEST_MESSAGE)];
        let said = said.replace(char::is_control, " ");
        let (kind, advice) = match status.as_u16() {
            // The reply isn't repeated, since it may echo the credentials.
            401 | 403 | 407 => (ErrorKind::Authentication, "check the credentials"),
            404 if NO_SUBJECT_OR_VERSION.contains(&failure.error_code) => {
                (ErrorKind::NotFound, said.as_str())
            }
            300..=399 => (ErrorKind::Config, "give the address that it redirects to"),
            404 | 405 => (
                ErrorKind::Config,
                "Confluent's API isn't there: check the address, which for Apicurio ends like \
                 /apis/ccompat/v6",
            ),
            429 => (ErrorKind::Throttled, said.as_str()),
            408 | 500.. => (ErrorKind::Unavailable, said.as_str()),
            _ => (ErrorKind::Config, said.as_str()),
        };
        let colon = if advice.is_empty() { "" } else { ": " };
        Error::new(kind, format!("{self} answered {status}{colon}{advice}"))
    }

    /// TLS that fails over a certificate or a protocol won't mend with time. The client has no type
    /// for such a failure, so it is known by its words.
    fn unreachable(&self, cause: reqwest::Error) -> Error {
        const TLS_REFUSALS: [&str; 4] = [
            "certificate",
            "unknown ca",
            "handshake failure",
            "wrong version number",
        ];
        let cause = cause.without_url();
        if cause.is_builder() {
            let message =
                format!("can't make a request to {self}: check the credentials' spelling");
            return unusable(message).with_source(cause);
        }
        let outage = Error::new(ErrorKind::Unavailable, "can't connect").with_source(cause);
        let words = format!("{outage:#}").to_lowercase();
        if TLS_REFUSALS.iter().any(|refusal| words.contains(refusal)) {
            let message = format!("TLS with {self} failed: check the certificates and the scheme");
            return Error::new(ErrorKind::Authentication, message).with_source(outage);
        }
        outage.context(self)
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let url = self.url.as_str().trim_end_matches('/');
        write!(f, "the schema registry at {url}")
    }
}
