//! Files in an S3 bucket, and the retries that the object store's client doesn't make.
//!
//! A request is repeated for five seconds after an error that AWS's SDKs retry: a throttle, a
//! server's fault, a request timeout, a conflict between conditional writes, an expired token or a
//! wrong clock. An expired token is fetched again, and a wrong clock is replaced by the server's for
//! signing. Storing goes on retrying the first four until the checkpoint's timeout. A file whose name
//! is reported as taken counts as stored only once it has been read back.

mod clock;
mod prefix;
mod settings;
mod uploads;

use std::{collections::BTreeMap, time::Duration};

use async_trait::async_trait;
use bytes::Bytes;
use bytesize::ByteSize;
use object_store::Error as StoreError;
use tokio::{sync::OnceCell, time::Instant};

pub use self::{
    prefix::{S3Object, S3Prefix},
    uploads::S3Upload,
};

use self::settings::{Bucket, Settings};
use super::CheckpointStorage;
use crate::{Error, ErrorKind, Result, Secret, aws::PassingError, runtime::retry::Retry};

/// How long a request is repeated while S3 refuses it for a reason that passes. Opening a location
/// has no other retries.
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct S3Storage {
    settings: Settings,
    bucket: OnceCell<Bucket>,
}

impl S3Storage {
    /// `address` is what follows `s3://`.
    pub(super) fn new(address: &str, options: &BTreeMap<String, Secret>) -> Result<Self> {
        Ok(Self {
            settings: Settings::parse(address, options)?,
            bucket: OnceCell::new(),
        })
    }

    async fn call<'a, T, F>(&'a self, request: impl Fn(&'a Bucket) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let bucket = self.bucket.get_or_try_init(|| self.settings.open()).await?;
        let mut retry = Retry::default();
        loop {
            // The object store's client would report this as a fault of the request.
            if let Some(credentials) = &bucket.credentials {
                let fetched = credentials.get().await;
                fetched.map_err(|error| error.context(self.settings.location()))?;
            }
            let error = match request(bucket).await {
                Ok(done) => return Ok(done),
                Err(error) => error,
            };
            let Some(passing) = passing_error(&format!("{error:#}"), bucket.clock.is_skewed())
            else {
                return Err(error);
            };
            let (lasted, delay) = retry.back_off(Instant::now());
            if lasted >= PATIENCE {
                return Err(error);
            }
            if let (PassingError::ExpiredCredentials, Some(credentials)) =
                (passing, &bucket.credentials)
            {
                credentials.invalidate().await;
            }
            tracing::debug!("retrying a request to S3: {error:#}");
            tokio::time::sleep(delay).await;
        }
    }
}

/// The client keeps S3's error code, and the status of a failed listing, only in its text.
fn passing_error(text: &str, is_skewed: bool) -> Option<PassingError> {
    let code = text.split_once("<Code>");
    let code = code.and_then(|(_, rest)| rest.split_once("</Code>"));
    if let Some((code, _)) = code
        && let Some(passing) = PassingError::from_code(code, is_skewed)
    {
        return Some(passing);
    }
    match status(text)? {
        429 => Some(PassingError::Throttled),
        408 | 409 | 500 | 502..=504 => Some(PassingError::Transient),
        _ => None,
    }
}

fn status(text: &str) -> Option<u16> {
    let (_, rest) = text.split_once("status code: ")?;
    rest.get(..3)?.parse().ok()
}

fn classify(error: &StoreError) -> ErrorKind {
    if matches!(error, StoreError::Unauthenticated { .. }) {
        return ErrorKind::Authentication;
    }
    let text = error.to_string();
    match (passing_error(&text, false), status(&text)) {
        (Some(PassingError::Throttled), _) => ErrorKind::Throttled,
        (Some(PassingError::Transient), _) => ErrorKind::Unavailable,
        (Some(_), _) | (None, Some(401 | 403)) => ErrorKind::Authentication,
        (None, Some(404)) => ErrorKind::NotFound,
        (None, Some(400 | 501)) => ErrorKind::Config,
        // That is S3's answer for a bucket in another region.
        _ if text.contains("redirect without LOCATION") => ErrorKind::Config,
        _ => ErrorKind::Unavailable,
    }
}

/// The client reports a 409 as "exists". S3 means that another request for the name is under way,
/// which may yet fail, so the name counts as taken only if the file is there.
async fn create(bucket: &Bucket, name: &str, contents: Bytes) -> Result<bool> {
    let objects = &bucket.objects;
    let Some(refusal) = objects.try_create(name, contents).await? else {
        return Ok(true);
    };
    if status(&refusal.to_string()) != Some(409) || objects.exists(name).await? {
        return Ok(false);
    }
    let message = format!("can't write {}/{name}", objects.location());
    Err(Error::new(ErrorKind::Unavailable, message).with_source(refusal.to_string()))
}

#[async_trait]
impl CheckpointStorage for S3Storage {
    fn location(&self) -> String {
        self.settings.location().to_owned()
    }

    async fn create(&self, name: &str, contents: Bytes) -> Result<bool> {
        self.call(|bucket| create(bucket, name, contents.clone()))
            .await
    }

    async fn read(&self, name: &str, limit: ByteSize) -> Result<Option<Bytes>> {
        self.call(|bucket| bucket.objects.read(name, limit)).await
    }

    async fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.call(|bucket| bucket.objects.list(folder)).await
    }

    async fn delete(&self, name: &str) -> Result<()> {
        self.call(|bucket| bucket.objects.delete(name)).await
    }
}
