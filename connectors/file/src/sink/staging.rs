//! One attempt's files, where no reader sees them, on any file system.
//!
//! ```text
//! table/_culvert/staging/<key>/<token>/
//!   begun
//!   part-00000-00000           a file, to be renamed or copied into the table
//!   part-00000-00001.upload    names an object whose upload may be open
//! ```
//!
//! On S3 a large file is uploaded under its final name, and the commit only completes the upload.

use std::collections::HashMap;

use bytes::Bytes;
use culvert_connector::{Attempt, CommitKey, Error, Result, fail_point};
use culvert_storage::{CONCURRENT_REQUESTS, Location};
use futures::{StreamExt, TryStreamExt, stream};
use itertools::Itertools;

use super::manifest::{NewFile, OldFile};

const BEGUN: &str = "begun";
const NOTE: &str = "note";
const UPLOAD: &str = ".upload";

#[derive(Debug, Clone)]
pub struct Staging {
    pub(super) folder: Location,
    /// What the files' paths start from. It is in the staging's store.
    pub(super) target: Location,
}

impl Staging {
    /// It lies in `table`, which is `target` or a folder above it.
    pub fn try_new(table: &Location, target: &Location, key: &CommitKey, token: &str) -> Result<Self> {
        if token.is_empty() || !token.chars().all(|c| c.is_ascii_alphanumeric()) {
            return Err(Error::job(format!("the record of a commit to {target} is damaged")));
        }
        Ok(Self { folder: attempts(table, key)?.join(token)?, target: target.clone() })
    }

    /// Clears the attempts that this one supersedes. Refuses a store that could not arbitrate between attempts.
    pub async fn begin(&self, attempt: &Attempt) -> Result<()> {
        for (attempts, token) in self.folder.parent().iter().cartesian_product(&attempt.superseded) {
            remove(&attempts.join(token)?).await?;
        }
        fail_point("staging.before_begin");
        self.folder.join(BEGUN)?.check_create().await?;
        fail_point("staging.after_begin");
        Ok(())
    }

    /// Removes what is left of it. Files that have been placed stay.
    pub async fn remove(&self) -> Result<()> {
        remove(&self.folder).await
    }

    /// The same for every attempt under the key.
    pub async fn remove_all(table: &Location, key: &CommitKey) -> Result<()> {
        fail_point("staging.before_clear");
        remove(&attempts(table, key)?).await?;
        fail_point("staging.after_clear");
        Ok(())
    }

    /// Keeps a few bytes, durably, for as long as the staging lasts.
    pub async fn leave_note(&self, note: Vec<u8>) -> Result<()> {
        self.folder.join(NOTE)?.write(note).await
    }

    /// Those that the attempts under a key have left.
    pub async fn notes(table: &Location, key: &CommitKey) -> Result<Vec<Bytes>> {
        let (attempts, mut notes) = (attempts(table, key)?, Vec::new());
        for token in attempts.names().await? {
            notes.extend(attempts.join(&token)?.join(NOTE)?.read().await?);
        }
        Ok(notes)
    }

    /// Whether it holds every one of the files.
    pub async fn is_whole(&self, files: &[NewFile]) -> Result<bool> {
        let sizes: HashMap<_, _> = self.folder.walk().map_ok(|file| (file.path, file.size)).try_collect().await?;
        let is_staged = async |file: &NewFile| match &file.upload {
            Some(upload) => self.target.join(&file.path)?.is_open(upload).await,
            None => Ok(sizes.get(&file.staged) == Some(&file.bytes)),
        };
        Ok(sizes.contains_key(BEGUN) && each(files.iter().map(is_staged)).await?.into_iter().all(|is_staged| is_staged))
    }

    /// How many are in the target. `replaced` are the files that were there before, of which some may have their names.
    pub async fn count_placed(&self, files: &[NewFile], replaced: &[OldFile]) -> Result<usize> {
        let placed = each(files.iter().map(|file| self.is_placed(file, replaced))).await?;
        Ok(placed.into_iter().filter(|is_placed| *is_placed).count())
    }

    async fn is_placed(&self, file: &NewFile, replaced: &[OldFile]) -> Result<bool> {
        let Some(found) = self.target.join(&file.path)?.stat().await? else { return Ok(false) };
        Ok(found.size == file.bytes && !replaced.contains(&OldFile::listed(file.path.clone(), found)))
    }

    /// Puts the files into the target, one by one, and can be repeated. Answers false if one is in neither place.
    pub async fn place(&self, files: &[NewFile], replaced: &[OldFile]) -> Result<bool> {
        let place = async |file: &NewFile| {
            let to = self.target.join(&file.path)?;
            fail_point("staging.before_place");
            let is_moved = match &file.upload {
                Some(upload) => to.complete(upload).await?,
                None => self.folder.join(&file.staged)?.move_to(&to).await?,
            };
            fail_point("staging.after_place");
            // S3 can answer 200 and then fail, and may answer so for an upload that it completed long ago.
            self.is_placed(file, if is_moved { &[] } else { replaced }).await
        };
        if each(files.iter().map(place)).await?.contains(&false) {
            return Ok(false);
        }
        // At once, so that a process which is late cannot copy them in again.
        self.folder.remove_files(&files.iter().map(|file| file.staged.clone()).collect_vec()).await?;
        Ok(true)
    }

    /// Lets whoever clears the staging find the upload.
    pub(super) async fn note_upload(&self, file: &NewFile, to: &Location) -> Result<()> {
        self.folder.join(&format!("{}{UPLOAD}", file.staged))?.write(to.path().to_string()).await
    }

    /// Tells an error that came of its removal from any other.
    pub async fn is_gone(&self) -> bool {
        match self.folder.local_path() {
            Some(folder) => !folder.exists(),
            None => async { self.folder.join(BEGUN)?.stat().await }.await.is_ok_and(|begun| begun.is_none()),
        }
    }

    pub fn gone(&self) -> Error {
        Error::transient(format!("the rows staged in {} have been removed", self.folder))
            .with_help("another attempt at this run has probably taken over")
    }
}

fn attempts(table: &Location, key: &CommitKey) -> Result<Location> {
    table.join(&format!("_culvert/staging/{key}"))
}

async fn remove(folder: &Location) -> Result<()> {
    let paths: Vec<_> = folder.walk().map_ok(|file| file.path).try_collect().await?;
    let root = std::iter::successors(Some(folder.clone()), Location::parent).last();
    let abort = async |path: &String| match (folder.join(path)?.read().await?, &root) {
        (Some(key), Some(root)) => root.join(&String::from_utf8_lossy(&key))?.abort_uploads().await,
        _ => Ok(()),
    };
    each(paths.iter().filter(|path| path.ends_with(UPLOAD)).map(abort)).await?;
    folder.remove_files(&paths).await?;
    for emptied in std::iter::successors(Some(folder.clone()), Location::parent).take(2) {
        emptied.remove_if_empty().await;
    }
    Ok(())
}

/// Makes some requests side by side.
fn each<T, F>(requests: impl Iterator<Item = F>) -> impl Future<Output = Result<Vec<T>>>
where
    F: Future<Output = Result<T>>,
{
    stream::iter(requests.collect_vec()).buffered(CONCURRENT_REQUESTS).try_collect()
}
