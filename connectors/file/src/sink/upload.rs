//! The bytes of a file that is staged in a store. They are sent in parts, while the next rows are encoded.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use culvert_connector::tasks::{self, JoinSet};
use culvert_connector::{Error, Result, fail_point};
use culvert_storage::{OpenUpload, PART_BYTES};
use futures::{StreamExt, stream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;

use super::manifest::NewFile;
use super::staging::Staging;

/// What a smaller part counts for, which bounds the number of requests under way.
const LEAST_CHARGE: usize = 1 << 20;
/// S3 copies no larger object in one request.
const MAX_COPIED_BYTES: u64 = 5 << 30;

/// `None` ends the file. Without it, the upload is never completed.
type Message = Option<(Bytes, OwnedSemaphorePermit)>;

/// The uploads of one task. Dropping it cuts their parts short, and lets their other requests end.
pub struct Uploads {
    running: JoinSet<Result<(String, Option<OpenUpload>)>>,
    /// By the names of the staged files.
    open: HashMap<String, OpenUpload>,
    room: Arc<Semaphore>,
    stop: CancellationToken,
}

impl Drop for Uploads {
    fn drop(&mut self) {
        self.stop.cancel();
        if !self.running.is_empty() {
            let mut running = std::mem::take(&mut self.running);
            tasks::linger(async move { while running.join_next().await.is_some() {} });
        }
    }
}

impl Uploads {
    /// They hold about so many bytes.
    pub fn new(bytes: usize) -> Self {
        Self {
            running: JoinSet::default(),
            open: HashMap::new(),
            room: Arc::new(Semaphore::new(bytes.max(PART_BYTES))),
            stop: CancellationToken::new(),
        }
    }

    /// Waits for all, and tells each file of its upload if that is left open.
    pub async fn finish(&mut self, files: &mut [NewFile]) -> Result<()> {
        while let Some(ended) = self.running.join_next().await {
            self.take(ended?)?;
        }
        files.iter_mut().for_each(|file| file.upload = self.open.remove(&file.staged));
        Ok(())
    }

    fn take(&mut self, ended: Result<(String, Option<OpenUpload>)>) -> Result<()> {
        let (staged, upload) = ended?;
        self.open.extend(upload.map(|upload| (staged, upload)));
        Ok(())
    }

    async fn room_for(&mut self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let permit = Arc::clone(&self.room).acquire_many_owned(bytes.max(LEAST_CHARGE) as u32).await;
        while let Some(ended) = self.running.try_join_next() {
            self.take(ended?)?;
        }
        permit.map_err(Error::internal)
    }
}

pub struct Upload {
    staging: Staging,
    file: NewFile,
    /// Its final name is no other attempt's, so that it can be uploaded under that name.
    has_own_name: bool,
    /// All but the last are full.
    parts: Vec<Vec<u8>>,
    sender: Option<UnboundedSender<Message>>,
}

impl Upload {
    pub fn new(staging: Staging, file: NewFile, has_own_name: bool) -> Self {
        Self { staging, file, has_own_name, parts: vec![Vec::new()], sender: None }
    }

    pub fn memory(&self) -> usize {
        self.parts.iter().map(Vec::capacity).sum()
    }

    /// Takes as much as fits into one part.
    pub fn write(&mut self, bytes: &[u8]) -> usize {
        if self.parts.last().is_none_or(|part| part.len() == PART_BYTES) {
            self.parts.push(Vec::with_capacity(PART_BYTES));
        }
        let Some(part) = self.parts.last_mut() else { return 0 };
        let taken = bytes.len().min(PART_BYTES - part.len());
        part.reserve_exact((part.len() + taken).next_power_of_two() - part.len());
        part.extend_from_slice(&bytes[..taken]);
        self.file.bytes += taken as u64;
        taken
    }

    /// Sends the full parts, or at the end all. Waits while too many are under way.
    pub async fn send(&mut self, is_end: bool, uploads: &mut Uploads) -> Result<()> {
        if self.file.bytes > MAX_COPIED_BYTES && !self.has_own_name && self.staging.folder.has_open_uploads() {
            return Err(Error::unsupported("a file of a fixed name that is larger than 5 GiB, on S3,"));
        }
        let ready: Vec<_> = self.parts.drain(..self.parts.len().saturating_sub(usize::from(!is_end))).collect();
        if is_end && self.sender.is_none() && ready.len() == 1 {
            let (staged, to, bytes) =
                (self.file.staged.clone(), self.staging.folder.join(&self.file.staged)?, ready.concat());
            let permit = uploads.room_for(bytes.len()).await?;
            let put = async move { to.write(bytes).await.map(|()| drop(permit)).map(|()| (staged, None)) };
            uploads.running.spawn(put);
            return Ok(());
        }
        for part in ready {
            let permit = uploads.room_for(part.len()).await?;
            let sender = self.sender.get_or_insert_with(|| {
                let (sender, receiver) = unbounded_channel();
                let (staging, file, stop) = (self.staging.clone(), self.file.clone(), uploads.stop.clone());
                uploads.running.spawn(in_parts(staging, file, self.has_own_name, receiver, stop));
                sender
            });
            // An upload that has failed tells why when it is joined.
            sender.send(Some((part.into(), permit))).ok();
        }
        self.sender.iter().filter(|_| is_end).for_each(|sender| _ = sender.send(None));
        Ok(())
    }
}

async fn in_parts(
    staging: Staging,
    file: NewFile,
    has_own_name: bool,
    receiver: UnboundedReceiver<Message>,
    stop: CancellationToken,
) -> Result<(String, Option<OpenUpload>)> {
    let next = async |mut receiver: UnboundedReceiver<Message>| match receiver.recv().await {
        Some(part) => Some((part?, receiver)),
        None => std::future::pending().await,
    };
    let parts = stream::unfold(receiver, next).boxed();
    let can_stay_open = staging.folder.has_open_uploads();
    let stays_open = can_stay_open && has_own_name;
    let to = if stays_open { staging.target.join(&file.path)? } else { staging.folder.join(&file.staged)? };
    if can_stay_open {
        staging.note_upload(&file, &to).await?;
    }
    if stop.is_cancelled() {
        return Ok((file.staged, None));
    }
    fail_point("staging.before_upload");
    let upload = if stays_open {
        Some(to.open_upload(parts, &stop).await?)
    } else {
        to.upload(parts, &stop).await.map(|()| None)?
    };
    fail_point("staging.after_upload");
    if stays_open {
        // Another attempt may have cleared the first note away before the upload was open.
        staging.note_upload(&file, &to).await?;
    }
    Ok((file.staged, upload))
}
