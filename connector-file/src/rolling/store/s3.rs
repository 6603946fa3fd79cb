//! Staging in S3: a multipart upload, which its completion publishes.

use bytes::Bytes;
use connector_base::{ByteSize, Identity, Result, S3Prefix, S3Upload, async_trait};

use super::Store;
use crate::rolling::{names::Run, state::StagedFile};

/// The least that S3 allows. Some other stores also want all parts to be alike.
const PART_SIZE: usize = 5 << 20;
/// Far more than any tail or ledger has.
const LARGEST_SMALL_FILE: ByteSize = ByteSize::mib(256);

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
}
