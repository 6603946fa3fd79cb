//! Multipart uploads, whose object appears only when they are completed.

use std::time::Duration;

use bytes::Bytes;
use object_store::{
    Error as StoreError,
    aws::AwsAuthorizer,
    client::{HttpRequest, HttpRequestBody},
    multipart::{MultipartStore, PartId},
    path::Path,
    signer::{Method, Signer},
};
use serde::Deserialize;

use super::{S3Prefix, settings::Bucket};
use crate::{ErrorKind, Result};

/// A multipart upload that has been begun, and neither completed nor aborted.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct S3Upload {
    /// The name of the object that it is to become.
    #[serde(rename = "Key")]
    pub name: String,
    /// The id that S3 gave it.
    #[serde(rename = "UploadId")]
    pub id: String,
}

impl S3Upload {
    /// The upload that [`S3Prefix::begin_upload`] gave this `name` and `id`.
    pub fn new(name: impl Into<String>, id: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            id: id.into(),
        }
    }
}

/// The reply to `ListMultipartUploads`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Page {
    upload: Vec<S3Upload>,
    is_truncated: bool,
    next_key_marker: String,
    next_upload_id_marker: String,
}

impl S3Prefix {
    /// Begins an upload. If the reply is lost, one may be left that only [`uploads`](Self::uploads) knows.
    pub async fn begin_upload(&self, name: &str) -> Result<S3Upload> {
        let path = &self.path(name)?;
        let id = self.0.call(|bucket| async move {
            let begun = bucket.store.create_multipart(path).await;
            begun.map_err(|cause| self.failed("begin to write", name, &cause))
        });
        Ok(S3Upload::new(name, id.await?))
    }

    /// Stores the part at `index`, counted from 0, in place of any that is there, and gives its tag.
    /// Each but the last must have at least 5 MiB. If the upload is gone, the error is `NotFound`.
    pub async fn upload_part(
        &self,
        upload: &S3Upload,
        index: usize,
        part: Bytes,
    ) -> Result<String> {
        let path = &self.path(&upload.name)?;
        let part = &part;
        let stored = self.0.call(|bucket| async move {
            let payload = part.clone().into();
            let stored = bucket
                .store
                .put_part(path, &upload.id, index, payload)
                .await;
            stored.map_err(|cause| self.failed("write a part of", &upload.name, &cause))
        });
        Ok(stored.await?.content_id)
    }

    /// Makes the object of the parts with these `tags`. If the upload is gone, the error is `NotFound`.
    pub async fn complete_upload(&self, upload: &S3Upload, tags: &[String]) -> Result<()> {
        let path = &self.path(&upload.name)?;
        let completed = self.0.call(|bucket| async move {
            let mut parts = Vec::new();
            for tag in tags {
                let content_id = tag.clone();
                parts.push(PartId { content_id });
            }
            let completed = bucket
                .store
                .complete_multipart(path, &upload.id, parts)
                .await;
            completed.map_err(|cause| self.failed("complete", &upload.name, &cause))
        });
        completed.await.map(drop)
    }

    /// Discards an upload and its parts. It is no error if it is gone.
    pub async fn abort_upload(&self, upload: &S3Upload) -> Result<()> {
        let path = &self.path(&upload.name)?;
        let aborted = self.0.call(|bucket| async move {
            let aborted = bucket.store.abort_multipart(path, &upload.id).await;
            aborted.map_err(|cause| self.failed("abort the upload of", &upload.name, &cause))
        });
        match aborted.await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => result,
        }
    }

    /// Every upload below the prefix, whoever began it.
    pub async fn uploads(&self) -> Result<Vec<S3Upload>> {
        let top = &self.top();
        let mut uploads = Vec::new();
        let mut last_page = Page::default();
        loop {
            let after = &last_page;
            let page = self.0.call(|bucket| async move {
                let page = list_uploads(bucket, top, after).await;
                page.map_err(|cause| self.failed("list the uploads in", "", &cause))
            });
            let page = page.await?;
            for upload in &page.upload {
                if let Some(name) = upload.name.strip_prefix(top) {
                    uploads.push(S3Upload::new(name, &upload.id));
                }
            }
            let has_moved = page.next_key_marker != last_page.next_key_marker
                || page.next_upload_id_marker != last_page.next_upload_id_marker;
            if !page.is_truncated || !has_moved {
                return Ok(uploads);
            }
            last_page = page;
        }
    }
}

/// The object store has no call for this, so the request is made with its address and signer.
async fn list_uploads(bucket: &Bucket, prefix: &str, after: &Page) -> Result<Page, StoreError> {
    // A presigned URL is the only way in which the store tells the bucket's address.
    let root = Path::default();
    let presigned = bucket
        .store
        .signed_url(Method::GET, &root, Duration::from_secs(1));
    let mut url = presigned.await?;
    url.set_query(None);
    url.query_pairs_mut().append_pair("uploads", "");
    for (name, value) in [
        ("prefix", prefix),
        ("key-marker", after.next_key_marker.as_str()),
        ("upload-id-marker", after.next_upload_id_marker.as_str()),
    ] {
        if !value.is_empty() {
            url.query_pairs_mut().append_pair(name, value);
        }
    }

    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.uri_mut() = url.as_str().parse().map_err(generic)?;
    let credential = bucket.store.credentials().get_credential().await?;
    AwsAuthorizer::new(&credential, "s3", bucket.clock.region())
        .try_authorize(&mut request, None)?;
    let client = bucket.clock.client()?;
    let response = client.execute(request).await.map_err(generic)?;
    let status = response.status();
    let body = response.into_body().bytes().await.map_err(generic)?;
    let text = String::from_utf8_lossy(&body);
    if status.is_redirection() {
        return Err(generic("redirect without LOCATION: is the region right?"));
    }
    if !status.is_success() {
        // Errors are classified by their text, so this follows the store's wording.
        return Err(generic(format!("status code: {status}: {text:.1000}")));
    }
    quick_xml::de::from_str(&text).map_err(generic)
}

fn generic(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> StoreError {
    StoreError::Generic {
        store: "S3",
        source: cause.into(),
    }
}
