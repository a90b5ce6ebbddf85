//! Large files go to a store in parts.
//!
//! On S3 an upload can be left open, where no reader sees it, and be completed later by any process. That publishes a
//! file without copying it.

use bytes::Bytes;
use culvert_connector::{Error, Result};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt};
use object_store::ObjectStoreExt;
use object_store::multipart::{MultipartStore, PartId};
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::Location;
use crate::remote::errors::{explained, wrapped};
use crate::remote::s3::Bucket;
use crate::remote::store::whole;

/// Of every part but the last. S3 takes 10,000 of them.
pub const PART_BYTES: usize = 8 << 20;
const CONCURRENT_PARTS: usize = 8;

/// All of a file's parts are stored, and the file does not exist yet. Journals keep this.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct OpenUpload {
    id: String,
    parts: Vec<String>,
}

impl Location {
    /// Whether [`open_upload`](Self::open_upload) works here.
    pub fn has_open_uploads(&self) -> bool {
        self.remote().is_some_and(|remote| remote.is_s3())
    }

    async fn bucket(&self) -> Result<&Bucket> {
        self.remote().ok_or_else(|| Error::internal(format!("{self} is in no bucket")))?.bucket().await
    }

    fn failed_upload(&self, error: object_store::Error) -> Error {
        match error {
            object_store::Error::NotFound { .. } => Error::transient(format!("the upload of {self} has been aborted"))
                .with_help("another attempt at this run has probably taken over"),
            other => Error::from(explained(other)).context(self),
        }
    }

    /// Writes the file. Each part comes with something that is dropped once it has been sent.
    ///
    /// `stop` cuts the parts short, but no request that makes something: the store would finish that unseen.
    pub async fn upload<T: Send>(
        &self,
        parts: impl Stream<Item = (Bytes, T)> + Send,
        stop: &CancellationToken,
    ) -> Result<()> {
        let mut upload = self.store().put_multipart(self.path()).await.map_err(|error| self.failed_upload(error))?;
        let send = |(part, held): (Bytes, T)| upload.put_part(part.into()).map_ok(|()| drop(held));
        if let Err(error) = until(stop, parts.map(send).buffered(CONCURRENT_PARTS).try_collect::<()>()).await {
            upload.abort().await.ok();
            return Err(self.failed_upload(error));
        }
        upload.complete().await.map(drop).map_err(|error| self.failed_upload(error))
    }

    /// Like [`upload`](Self::upload), but leaves it open.
    pub async fn open_upload<T: Send>(
        &self,
        parts: impl Stream<Item = (Bytes, T)> + Send,
        stop: &CancellationToken,
    ) -> Result<OpenUpload> {
        let (store, path) = (&self.bucket().await?.store, self.path());
        let upload = async {
            let id = whole(|| store.create_multipart(path)).await?;
            let send = |(number, (part, held)): (usize, (Bytes, T))| {
                store.put_part(path, &id, number, part.into()).inspect_ok(|_| drop(held)).map_ok(|part| part.content_id)
            };
            let parts = until(stop, parts.enumerate().map(send).buffered(CONCURRENT_PARTS).try_collect()).await?;
            Ok(OpenUpload { id, parts })
        };
        let upload = upload.await.map_err(|error| self.failed_upload(error))?;
        // A request whose reply was lost has begun one too.
        self.abort_uploads_but(Some(&upload.id)).await?;
        Ok(upload)
    }

    pub async fn is_open(&self, upload: &OpenUpload) -> Result<bool> {
        self.bucket().await?.has_upload(self.path(), &upload.id).await.map_err(|error| error.context(self))
    }

    /// Answers false if it has been completed or aborted before.
    pub async fn complete(&self, upload: &OpenUpload) -> Result<bool> {
        let parts = || upload.parts.iter().map(|part| PartId { content_id: part.clone() }).collect();
        let store = &self.bucket().await?.store;
        match whole(|| store.complete_multipart(self.path(), &upload.id, parts())).await {
            Err(object_store::Error::NotFound { .. }) => Ok(false),
            other => other.map(|_| true).map_err(|error| self.failed_upload(error)),
        }
    }

    /// All that are open for this very file, whoever began them.
    pub async fn abort_uploads(&self) -> Result<()> {
        self.abort_uploads_but(None).await
    }

    async fn abort_uploads_but(&self, kept: Option<&str>) -> Result<()> {
        let bucket = self.bucket().await?;
        let ids = bucket.uploads(self.path()).await.map_err(|error| error.context(self))?;
        for id in ids.into_iter().filter(|id| Some(id.as_str()) != kept) {
            match bucket.store.abort_multipart(self.path(), &id).await {
                Ok(()) | Err(object_store::Error::NotFound { .. }) => {}
                Err(error) => return Err(self.failed_upload(error)),
            }
        }
        Ok(())
    }
}

async fn until<T>(
    stop: &CancellationToken,
    sending: impl Future<Output = object_store::Result<T>>,
) -> object_store::Result<T> {
    stop.run_until_cancelled(sending).await.unwrap_or_else(|| Err(wrapped(Error::transient("the upload was stopped"))))
}
