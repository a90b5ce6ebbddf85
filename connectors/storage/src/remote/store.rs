//! A [`Remote`] as an `ObjectStore`. It connects at its first use, and explains its errors.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use culvert_connector::retry::RetryPolicy;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, RenameOptions, Result,
};
use parking_lot::Mutex;

use super::errors::{convert, explained, wrapped};
use super::transport::may_repeat;
use super::{Client, Remote};

/// The most that S3 takes.
const DELETES_IN_A_REQUEST: usize = 1000;

type Listing = BoxStream<'static, Result<ObjectMeta>>;

#[derive(Clone)]
pub struct RemoteStore(pub(super) Arc<Remote>);

impl RemoteStore {
    async fn inner(&self) -> Result<&dyn ObjectStore> {
        Ok(match self.0.client().await.map_err(wrapped)? {
            Client::S3(bucket) => &bucket.store,
            Client::Hdfs(cluster) => &cluster.store,
            Client::Other(store) => store.as_ref(),
        })
    }

    /// Where a page is cut off, it goes on after the last file. The stores that have pages list in order.
    fn listing(&self, prefix: Option<Path>, after: Option<Path>) -> Listing {
        let remote = self.clone();
        let next = move |(open, after): (Option<Listing>, Option<Path>)| {
            let (remote, prefix) = (remote.clone(), prefix.clone());
            async move {
                let (store, open) = (remote.inner().await?, Mutex::new(open));
                let once = || async {
                    let open = open.lock().take();
                    let mut files = open.unwrap_or_else(|| match &after {
                        Some(after) => store.list_with_offset(prefix.as_ref(), after),
                        None => store.list(prefix.as_ref()),
                    });
                    Ok(files.try_next().await?.map(|file| (file.clone(), (Some(files), Some(file.location)))))
                };
                whole(once).await
            }
        };
        stream::try_unfold((None, after), next).boxed()
    }
}

/// `object_store` repeats a request until a reply begins. This repeats one whose reply was cut off after that.
pub async fn whole<T, F: Future<Output = Result<T>>>(request: impl Fn() -> F) -> Result<T> {
    let once = || async {
        match request().await {
            Err(error)
                if may_repeat() && error.to_string().contains("response body") && convert(&error).is_transient() =>
            {
                Err(convert(&error))
            }
            other => Ok(other),
        }
    };
    RetryPolicy::default().run("a request", once).await.map_err(wrapped)?.map_err(explained)
}

#[async_trait]
impl ObjectStore for RemoteStore {
    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if let Client::S3(bucket) = self.0.client().await.map_err(wrapped)?
            && let Some(creator) = bucket.creator.as_ref().filter(|_| options.mode == PutMode::Create)
        {
            let options = PutOptions { mode: PutMode::Overwrite, ..options };
            return whole(|| creator.put_opts(location, payload.clone(), options.clone())).await;
        }
        let store = self.inner().await?;
        whole(|| store.put_opts(location, payload.clone(), options.clone())).await
    }

    async fn put_multipart_opts(
        &self,
        location: &Path,
        options: PutMultipartOptions,
    ) -> Result<Box<dyn MultipartUpload>> {
        let store = self.inner().await?;
        whole(|| store.put_multipart_opts(location, options.clone())).await
    }

    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let store = self.inner().await?;
        let mut found = whole(|| store.get_opts(location, options.clone())).await?;
        if let GetResultPayload::Stream(body) = found.payload {
            found.payload = GetResultPayload::Stream(body.map_err(explained).boxed());
        }
        Ok(found)
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let remote = self.clone();
        let delete = move |paths: Vec<Result<Path>>| {
            let remote = remote.clone();
            async move {
                let (store, paths) = (remote.inner().await?, paths.into_iter().collect::<Result<Vec<_>>>()?);
                // A file that is gone already is the caller's to judge, and does not end the others' removal.
                let once = || async {
                    let outcomes: Vec<_> =
                        store.delete_stream(stream::iter(paths.clone()).map(Ok).boxed()).collect().await;
                    let is_failure = |outcome: &Result<Path>| !matches!(outcome, Ok(_) | Err(Error::NotFound { .. }));
                    let (failures, others): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(is_failure);
                    failures.into_iter().collect::<Result<Vec<_>>>().map(|_| others)
                };
                whole(once).await.map(stream::iter)
            }
        };
        locations.chunks(DELETES_IN_A_REQUEST).then(delete).try_flatten().boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix.cloned(), None)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, offset: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix.cloned(), Some(offset.clone()))
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        let store = self.inner().await?;
        whole(|| store.list_with_delimiter(prefix)).await
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        let store = self.inner().await?;
        whole(|| store.copy_opts(from, to, options.clone())).await
    }

    async fn rename_opts(&self, from: &Path, to: &Path, options: RenameOptions) -> Result<()> {
        self.inner().await?.rename_opts(from, to, options).await.map_err(explained)
    }
}

impl fmt::Display for RemoteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.root())
    }
}

impl fmt::Debug for RemoteStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
