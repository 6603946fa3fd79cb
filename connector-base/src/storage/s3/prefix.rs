//! The objects below an `s3://` location, for connectors that read and write them.

use std::{collections::BTreeMap, fmt, ops::Range, sync::Arc};

use bytes::Bytes;
use bytesize::ByteSize;
use object_store::{
    Error as StoreError, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt,
    list::{PaginatedListOptions, PaginatedListStore},
    path::Path,
};

use super::{S3Storage, classify};
use crate::{Error, ErrorKind, Result, Secret, Timestamp, storage::Location};

/// The objects below `s3://BUCKET/PREFIX`, for those who write a connector.
///
/// It has the settings, credentials and signing of a checkpoint location. Names are relative to the
/// prefix. A call is repeated for a few seconds after a passing fault, and then gives a retryable error.
#[derive(Clone)]
pub struct S3Prefix(pub(super) Arc<S3Storage>);

/// One object, as it was listed.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct S3Object {
    /// Its name. That of the object whose key is the prefix itself is empty.
    pub name: String,
    /// Its length in bytes.
    pub size: u64,
    /// The tag that changes when the object is replaced, if the store gives one.
    pub etag: Option<String>,
    /// When it was stored, by the store's clock.
    pub modified: Timestamp,
}

impl S3Object {
    fn new(name: &str, metadata: &ObjectMeta) -> Self {
        Self {
            name: name.to_owned(),
            size: metadata.size,
            etag: metadata.e_tag.clone(),
            modified: Timestamp::from_millis(metadata.last_modified.timestamp_millis()),
        }
    }
}

impl S3Prefix {
    /// Checks `url`, which is `s3://BUCKET/PREFIX[?region=R&endpoint=URL&profile=NAME]`, and
    /// `options`, which are those of [`FileBackend::option`](crate::state::FileBackend::option). It
    /// does no I/O.
    pub fn new(url: &str, options: &BTreeMap<String, Secret>) -> Result<Self> {
        let Ok(Location::S3(address)) = Location::parse(url) else {
            let message = "an S3 location is s3://BUCKET/PREFIX";
            return Err(Error::new(ErrorKind::Config, message));
        };
        Ok(Self(Arc::new(S3Storage::new(address.expose(), options)?)))
    }

    /// `s3://BUCKET/PREFIX`, with no query and no final `/`.
    pub fn location(&self) -> &str {
        self.0.settings.location()
    }

    /// Stores an object, in place of any of that name.
    pub async fn put(&self, name: &str, contents: Bytes) -> Result<()> {
        let path = &self.path(name)?;
        let contents = &contents;
        let put = self.0.call(|bucket| async move {
            let stored = bucket.store.put(path, contents.clone().into()).await;
            stored.map_err(|cause| self.failed("write", name, &cause))
        });
        put.await.map(drop)
    }

    /// An object's contents, or `None` if there is none. One over `limit` is an error.
    pub async fn get(&self, name: &str, limit: ByteSize) -> Result<Option<Bytes>> {
        let Some(object) = self.head(name).await? else {
            return Ok(None);
        };
        if object.size > limit.as_u64() {
            return Err(crate::storage::too_large(name, object.size, limit));
        }
        self.read(name, &GetOptions::new()).await
    }

    /// Some bytes of `object`, or `None` if it has been removed or replaced since it was listed.
    pub async fn get_range(&self, object: &S3Object, range: Range<u64>) -> Result<Option<Bytes>> {
        let options = GetOptions::new()
            .with_if_match(object.etag.clone())
            .with_range(Some(range));
        self.read(&object.name, &options).await
    }

    async fn read(&self, name: &str, options: &GetOptions) -> Result<Option<Bytes>> {
        let path = &self.path(name)?;
        let read = self.0.call(|bucket| async move {
            let contents = match bucket.store.get_opts(path, options.clone()).await {
                Ok(reply) => reply.bytes().await,
                Err(cause) => Err(cause),
            };
            match contents {
                Ok(contents) => Ok(Some(contents)),
                Err(StoreError::NotFound { .. } | StoreError::Precondition { .. }) => Ok(None),
                Err(cause) => Err(self.failed("read", name, &cause)),
            }
        });
        read.await
    }

    /// The object of this name, if there is one.
    pub async fn head(&self, name: &str) -> Result<Option<S3Object>> {
        let path = &self.path(name)?;
        if path.as_ref().is_empty() {
            return Ok(None);
        }
        let head = self.0.call(|bucket| async move {
            match bucket.store.head(path).await {
                Ok(metadata) => Ok(Some(S3Object::new(name, &metadata))),
                Err(StoreError::NotFound { .. }) => Ok(None),
                Err(cause) => Err(self.failed("read", name, &cause)),
            }
        });
        head.await
    }

    /// Deletes an object. It is no error if there is none.
    pub async fn delete(&self, name: &str) -> Result<()> {
        let path = &self.path(name)?;
        let delete = self.0.call(|bucket| async move {
            match bucket.store.delete(path).await {
                Ok(()) | Err(StoreError::NotFound { .. }) => Ok(()),
                Err(cause) => Err(self.failed("delete", name, &cause)),
            }
        });
        delete.await
    }

    /// Every object whose name begins with `start`, at any depth.
    pub async fn list(&self, start: &str) -> Result<Vec<S3Object>> {
        let top = self.top();
        let wanted = &format!("{top}{start}");
        let mut objects = Vec::new();
        let mut page_token = None;
        loop {
            let options = &PaginatedListOptions {
                page_token,
                ..PaginatedListOptions::default()
            };
            let page = self.0.call(|bucket| async move {
                let page = bucket.store.list_paginated(Some(wanted), options.clone());
                page.await
                    .map_err(|cause| self.failed("list", start, &cause))
            });
            let page = page.await?;
            for metadata in &page.result.objects {
                if let Some(name) = metadata.location.as_ref().strip_prefix(&top) {
                    objects.push(S3Object::new(name, metadata));
                }
            }
            page_token = page.page_token;
            if page_token.is_none() {
                return Ok(objects);
            }
        }
    }

    /// What stands before a name in its key: the prefix and a `/`, or nothing.
    pub(super) fn top(&self) -> String {
        match self.0.settings.prefix() {
            "" => String::new(),
            prefix => format!("{prefix}/"),
        }
    }

    pub(super) fn path(&self, name: &str) -> Result<Path> {
        Path::parse(format!("{}{name}", self.top())).map_err(|cause| {
            let message = format!("{name:?} can't be the name of an object");
            Error::new(ErrorKind::Config, message).with_source(cause)
        })
    }

    pub(super) fn failed(&self, verb: &str, name: &str, cause: &StoreError) -> Error {
        let message = format!("can't {verb} {}/{name}", self.location());
        // The store's own message already holds all of its causes.
        Error::new(classify(cause), message).with_source(cause.to_string())
    }
}

impl fmt::Debug for S3Prefix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("S3Prefix").field(&self.location()).finish()
    }
}
