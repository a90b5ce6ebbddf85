//! What can be done at a location. Whatever these calls write is durable on return, and their errors name the place.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path as LocalPath;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use culvert_connector::retry::RetryPolicy;
use culvert_connector::{Error, Result, tasks};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::{ObjectMeta, ObjectStoreExt, PutMode};

use crate::Location;
use crate::remote::transport;

/// How many folders are listed, or small objects read or written, at once.
pub const CONCURRENT_REQUESTS: usize = 16;
/// One removal of a folder can spoil two tries at a write in it: once by its files, and once by the folder itself.
const WRITE_RETRIES: usize = 6;

/// A file in a listing.
#[derive(Debug, Clone)]
pub struct Entry {
    /// From the folder that was listed.
    pub path: String,
    pub size: u64,
    pub modified: DateTime<Utc>,
    pub e_tag: Option<String>,
}

/// What is at a location.
#[derive(Debug)]
pub enum Listed {
    Nothing,
    File(Entry),
    Folder { files: Vec<Entry>, folders: Vec<String> },
}

impl Location {
    fn failed(&self, error: impl Into<Error>) -> Error {
        error.into().context(self)
    }

    fn if_found<T>(&self, result: object_store::Result<T>) -> Result<Option<T>> {
        match result {
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            other => other.map(Some).map_err(|error| self.failed(error)),
        }
    }

    fn entry(&self, meta: ObjectMeta) -> Entry {
        let path = meta.location.as_ref().strip_prefix(self.path().as_ref()).unwrap_or_default();
        let path = path.trim_start_matches('/').to_owned();
        Entry { path, size: meta.size, modified: meta.last_modified, e_tag: meta.e_tag }
    }

    pub async fn read(&self) -> Result<Option<Bytes>> {
        self.if_found(async { self.store().get(self.path()).await?.bytes().await }.await)
    }

    /// `None` unless a file is there.
    pub async fn stat(&self) -> Result<Option<Entry>> {
        Ok(self.if_found(self.store().head(self.path()).await)?.map(|meta| self.entry(meta)))
    }

    /// One level. A bucket has a folder wherever it has a key below it, or a marker.
    pub async fn list(&self) -> Result<Listed> {
        let listed = self.store().list_with_delimiter(Some(self.path())).await.map_err(|error| self.failed(error))?;
        if listed.objects.is_empty() && listed.common_prefixes.is_empty() && !self.path().is_root() {
            match self.stat().await? {
                Some(file) => return Ok(Listed::File(file)),
                None if self.remote().is_some_and(|remote| !remote.has_folders()) || !self.is_folder().await? => {
                    return Ok(Listed::Nothing);
                }
                None => {}
            }
        }
        let files = listed.objects.into_iter().map(|meta| self.entry(meta)).filter(|file| !file.path.is_empty());
        let folders = listed.common_prefixes.iter().filter_map(|folder| folder.filename().map(str::to_owned));
        Ok(Listed::Folder { files: files.collect(), folders: folders.collect() })
    }

    pub async fn is_folder(&self) -> Result<bool> {
        match self.remote() {
            None => Ok(self.local_path().is_some_and(LocalPath::is_dir)),
            Some(remote) if remote.has_folders() => {
                remote.has_folder(self.path()).await.map_err(|error| self.failed(error))
            }
            Some(_) => Ok(self.if_found(self.store().list(Some(self.path())).try_next().await)?.flatten().is_some()),
        }
    }

    /// The names of the files and folders in it.
    pub async fn names(&self) -> Result<Vec<String>> {
        let listed = self.store().list_with_delimiter(Some(self.path())).await.map_err(|error| self.failed(error))?;
        let paths = listed.common_prefixes.iter().chain(listed.objects.iter().map(|file| &file.location));
        Ok(paths.filter(|path| *path != self.path()).filter_map(|path| path.filename().map(str::to_owned)).collect())
    }

    /// All files below it, page by page. A folder's marker shows as an empty file of its name.
    pub fn walk(&self) -> BoxStream<'static, Result<Entry>> {
        let folder = self.clone();
        let entry =
            move |meta: object_store::Result<_>| meta.map(|meta| folder.entry(meta)).map_err(|e| folder.failed(e));
        self.store()
            .list(Some(self.path()))
            .map(entry)
            .try_filter(|file| std::future::ready(!file.path.is_empty()))
            .boxed()
    }

    /// Replaces any file that is there, in one step.
    pub async fn write(&self, bytes: impl Into<Bytes>) -> Result<()> {
        self.put(bytes.into(), PutMode::Overwrite).await.map(drop)
    }

    /// Answers false, and changes nothing, if another file is there. One with these very bytes counts as ours, since a
    /// request whose reply was lost is sent again.
    pub async fn create(&self, bytes: impl Into<Bytes>) -> Result<bool> {
        let bytes = bytes.into();
        let once = || async {
            if self.put(bytes.clone(), PutMode::Create).await? {
                return Ok(Some(true));
            }
            Ok::<_, Error>(self.read().await?.map(|found| found == bytes))
        };
        // S3 also refuses a write while a rival's is under way, which may yet fail.
        let unsettled = || Error::transient(format!("another write to {self} is under way"));
        let settled = || async { once().await.transpose().ok_or_else(unsettled) };
        RetryPolicy::default().run("a write", settled).await?
    }

    /// Writes a file here, and fails if the store lets a second write replace it.
    pub async fn check_create(&self) -> Result<()> {
        let refusal = || {
            Error::job(format!("the store of {self} ignores put-if-absent, so two attempts could both publish"))
                .with_help("use a store that honours `If-None-Match: *`")
        };
        self.put(Bytes::new(), PutMode::Create).await?;
        if self.put(Bytes::new(), PutMode::Create).await? {
            // Another attempt may have cleared the first away in between, but hardly twice.
            if self.put(Bytes::new(), PutMode::Create).await? {
                return self.remove().await.and(Err(refusal()));
            }
        }
        Ok(())
    }

    async fn put(&self, bytes: Bytes, mode: PutMode) -> Result<bool> {
        if let Some(path) = self.local_path().map(LocalPath::to_owned) {
            let written = tasks::spawn_blocking(move || despite_removals(|| put_local(&path, &bytes, &mode))).await?;
            return written.map_err(|error| self.failed(error));
        }
        let send = || async {
            match self.store().put_opts(self.path(), bytes.clone().into(), mode.clone().into()).await {
                Err(object_store::Error::AlreadyExists { .. }) => Ok(false),
                other => other.map(|_| true).map_err(|error| self.failed(error)),
            }
        };
        // A commit rests on such a write, and HDFS's client would not send it again.
        let retries = usize::from(mode == PutMode::Create);
        RetryPolicy { retries, ..RetryPolicy::default() }.run("a write", send).await
    }

    /// Moves a file within its store, over any that is there. Answers false if it is gone. In a bucket this is a copy,
    /// and the file stays where it was too.
    pub async fn move_to(&self, to: &Self) -> Result<bool> {
        if let Some((from, to)) =
            self.local_path().map(LocalPath::to_owned).zip(to.local_path().map(LocalPath::to_owned))
        {
            return tasks::spawn_blocking(move || move_local(&from, &to)).await?.map_err(|error| self.failed(error));
        }
        let moved = match self.remote().is_some_and(|remote| remote.has_folders()) {
            true => self.store().rename(self.path(), to.path()).await,
            false => self.store().copy(self.path(), to.path()).await,
        };
        Ok(to.if_found(moved)?.is_some())
    }

    /// A file that is gone already is no error.
    pub async fn remove(&self) -> Result<()> {
        self.if_found(self.store().delete(self.path()).await).map(drop)
    }

    /// Removes files below it, and then those of their folders that are empty.
    pub async fn remove_files(&self, paths: &[String]) -> Result<()> {
        let files: Vec<_> = paths.iter().map(|path| self.join(path)).collect::<Result<_>>()?;
        let keys: Vec<_> = files.iter().map(|file| Ok(file.path().clone())).collect();
        let mut removals = self.store().delete_stream(stream::iter(keys).boxed());
        while let Some(removal) = removals.next().await {
            self.if_found(removal)?;
        }
        let folders = files
            .iter()
            .flat_map(|file| std::iter::successors(file.parent(), Self::parent).take_while(|up| up != self));
        for folder in folders.collect::<std::collections::BTreeSet<_>>().iter().rev() {
            folder.remove_if_empty().await;
        }
        Ok(())
    }

    /// Like [`remove_files`](Self::remove_files), for names that another writer may use again. A delete that was merely
    /// sent again could hit that writer's file, so each try removes what `find` gives just then.
    pub async fn remove_found<F>(&self, find: impl Fn() -> F) -> Result<()>
    where
        F: Future<Output = Result<Vec<String>>>,
    {
        let once = || async {
            match find().await {
                Ok(paths) => transport::unrepeated(self.remove_files(&paths)).await.map(Ok),
                // Its requests have had their retries.
                Err(error) => Ok(Err(error)),
            }
        };
        let retries = self.remote().map_or(0, |remote| remote.retries());
        RetryPolicy { retries, ..RetryPolicy::default() }.run("a removal", once).await?
    }

    /// An empty folder that stays does no harm, so nothing is reported.
    pub async fn remove_if_empty(&self) {
        match (self.local_path(), self.remote()) {
            (Some(folder), _) => _ = fs::remove_dir(folder),
            (_, Some(remote)) => remote.remove_empty_folder(self.path()).await,
            _ => {}
        }
    }
}

/// A bucket has no folders for another process to remove under a write, and callers expect the same of a disk.
fn despite_removals<T>(write: impl Fn() -> io::Result<T>) -> io::Result<T> {
    // `create_dir_all` gives `AlreadyExists` where a folder goes just after it was found.
    let is_removal = |error: &io::Error| matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists);
    (0..WRITE_RETRIES).map(|_| write()).find(|result| !result.as_ref().is_err_and(is_removal)).unwrap_or_else(write)
}

/// `object_store` never syncs a local file. This one gets its name only once its content is on the disk.
fn put_local(path: &LocalPath, bytes: &[u8], mode: &PutMode) -> io::Result<bool> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    // Left to the umask, because several users may share a journal or a table.
    let mut file = tempfile::Builder::new().permissions(Permissions::from_mode(0o666)).tempfile_in(folder)?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    match if *mode == PutMode::Create { file.persist_noclobber(path) } else { file.persist(path) } {
        Ok(_) => File::open(folder)?.sync_all().map(|()| true),
        Err(taken) if taken.error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        Err(failed) => Err(failed.error),
    }
}

fn move_local(from: &LocalPath, to: &LocalPath) -> io::Result<bool> {
    let folder = to.parent().unwrap_or(to);
    create_folder(folder)?;
    match fs::rename(from, to) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(false),
        moved => moved.and_then(|()| File::open(folder)?.sync_all()).map(|()| true),
    }
}

fn create_folder(folder: &LocalPath) -> io::Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|ancestor| !ancestor.exists()).collect();
    fs::create_dir_all(folder)?;
    missing.iter().filter_map(|created| created.parent()).try_for_each(|parent| File::open(parent)?.sync_all())
}
