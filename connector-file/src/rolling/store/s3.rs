//! Staging in S3: a multipart upload, which its completion publishes.

use std::time::Duration;

use bytes::Bytes;
use connector_base::{
    ByteSize, Identity, Result, S3Object, S3Prefix, S3Upload, Timestamp, async_trait,
};

use super::Store;
use crate::rolling::{
    names::{self, Run},
    state::{self, LeaseTerm, StagedFile},
};

/// The least that S3 allows. Some other stores also want all parts to be alike.
const PART_SIZE: usize = 5 << 20;
/// Far more than any tail or ledger has.
const LARGEST_SMALL_FILE: ByteSize = ByteSize::mib(256);
/// It is long, so that a writer keeps its uploads through any outage that its job would wait out.
const LEASE_TERM: Duration = Duration::from_secs(24 * 60 * 60);

pub(in crate::rolling) struct S3(S3Prefix);

impl S3 {
    pub(in crate::rolling) async fn open(prefix: S3Prefix) -> Result<Self> {
        // This shows a wrong address, bucket or key at once, and also a policy that would keep the
        // job from cleaning up after its first crash.
        prefix.uploads().await?;
        Ok(Self(prefix))
    }

    async fn upload_of(&self, file: &mut StagedFile) -> Result<S3Upload> {
        let upload = match &file.upload {
            Some(id) => S3Upload::new(&file.path, id),
            None => self.0.begin_upload(&file.path).await?,
        };
        file.upload = Some(upload.id.clone());
        Ok(upload)
    }

    /// A lease that this release can't read is left to one that can.
    async fn has_lapsed(&self, lease: &S3Object, now: Timestamp) -> Result<bool> {
        let contents = self.get(&lease.name).await?.unwrap_or_default();
        let Ok(term) = state::decode::<LeaseTerm>(&contents, &lease.name) else {
            return Ok(false);
        };
        let age = now.as_millis().saturating_sub(lease.modified.as_millis());
        Ok(u64::try_from(age / 1000).is_ok_and(|seconds| seconds >= term.seconds))
    }
}

#[async_trait]
impl Store for S3 {
    fn location(&self) -> &str {
        self.0.location()
    }

    fn identities(&self) -> Vec<Identity> {
        vec![Identity::new(self.location(), self.location())]
    }

    fn part_size(&self) -> Option<usize> {
        Some(PART_SIZE)
    }

    async fn append(&self, file: &mut StagedFile, bytes: Bytes) -> Result<()> {
        let upload = self.upload_of(file).await?;
        let length = bytes.len() as u64;
        let tag = self.0.upload_part(&upload, file.parts.len(), bytes).await?;
        file.parts.push(tag);
        file.length += length;
        Ok(())
    }

    async fn sync(&self, _files: Vec<StagedFile>) -> Result<()> {
        Ok(())
    }

    async fn publish(&self, file: &StagedFile) -> Result<()> {
        let upload = self.upload_of(&mut file.clone()).await?;
        self.0.complete_upload(&upload, &file.parts).await
    }

    /// The tail replaces any part that was uploaded after the checkpoint, and the completion names
    /// each part by its tag.
    async fn publish_open(&self, file: &StagedFile, tail: Bytes, _run: &Run) -> Result<()> {
        if file.parts.is_empty() {
            return self.0.put(&file.path, tail).await;
        }
        let mut file = file.clone();
        if !tail.is_empty() {
            self.append(&mut file, tail).await?;
        }
        self.publish(&file).await
    }

    async fn put(&self, path: &str, contents: Bytes, _run: &Run) -> Result<()> {
        self.0.put(path, contents).await
    }

    async fn get(&self, path: &str) -> Result<Option<Bytes>> {
        self.0.get(path, LARGEST_SMALL_FILE).await
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(self.0.head(path).await?.map(|object| object.size))
    }

    async fn has_files(&self, folder: &str) -> Result<bool> {
        Ok(!self.0.list(folder).await?.is_empty())
    }

    async fn delete(&self, path: &str) -> Result<()> {
        self.0.delete(path).await
    }

    async fn clean(&self, run: &Run) -> Result<()> {
        for object in self.0.list(&run.hidden_prefix()).await? {
            if run.follows(&object.name) {
                self.0.delete(&object.name).await?;
            }
        }
        for upload in self.0.uploads().await? {
            if run.follows(&upload.name) {
                self.0.abort_upload(&upload).await?;
            }
        }
        Ok(())
    }

    async fn hold_lease(&self, run: &Run) -> Result<()> {
        let term = LeaseTerm {
            seconds: LEASE_TERM.as_secs(),
        };
        self.0.put(&run.lease(), state::encode(&term).into()).await
    }

    /// The time of our own lease stands for the present, so only the store's clock counts.
    async fn lapsed_leases(&self, own: &Run) -> Result<Vec<Run>> {
        let leases = self.0.list(names::LEASE).await?;
        let own_name = own.lease();
        let Some(own_lease) = leases.iter().find(|lease| lease.name == own_name) else {
            return Ok(Vec::new());
        };
        let mut lapsed = Vec::new();
        for lease in &leases {
            if lease.name != own_name
                && let Some(run) = Run::of_lease(&lease.name)
                && self.has_lapsed(lease, own_lease.modified).await?
            {
                lapsed.push(run);
            }
        }
        Ok(lapsed)
    }
}
