//! For a table whose catalog gives each partition a folder and a format: where its files go, and how those of one
//! folder are replaced.

use std::collections::HashSet;
use std::fmt::Debug;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use culvert_connector::{Attempt, CommitKey, Error, Result};
use itertools::Itertools;
use parking_lot::Mutex;

use super::blocking;
use super::commit::{Change, Lock, can_swap};
use super::disk::{self, OnPath};
use super::manifest::{Manifest, NewFile, OldFile, Origin, split_path};
use super::scope::{Sameness, Scope, is_data};
use super::site::{Site, short_hash};
use super::staging::Staging;
use super::write::check_destination;
use super::writer::FileWrite;
use crate::Location;

#[async_trait]
pub trait Placer: Debug + Send + Sync {
    /// The folder of a partition's new files, in the staging's store, and the write that has their format.
    /// `partition` is its usual path, such as `dt=1/h=2`.
    async fn place(&self, partition: &str, attempt: &Attempt) -> Result<(Location, FileWrite)>;
}

/// Keeps other commits off a table on a disk. In a store it holds nothing.
#[derive(Clone)]
pub struct TableLock {
    table: Location,
    lock: Arc<Mutex<Lock>>,
}

impl TableLock {
    pub async fn wait_for(table: &Location) -> Result<Self> {
        let local = table.local_path().map(Path::to_owned);
        let lock = blocking(move || local.map_or(Ok(Lock::default()), |table| Lock::wait_for(&table))).await?;
        Ok(Self { table: table.clone(), lock: Arc::new(Mutex::new(lock)) })
    }
}

/// Whether [`Staging::exchange`] can expect to take one step for the table's folder, or for one of its partitions'.
pub fn can_exchange(table: &Location, folder: &Location) -> bool {
    let (Some(site), Some(table)) = (Site::of(folder), table.local_path()) else { return false };
    let place = if site.target() == table { disk::parent(table) } else { table };
    let above = disk::parent(site.target());
    can_swap(&site, place) && disk::is_writable(above) && disk::same_mount(above, site.target())
}

/// The data files in a folder, and the checksums that describe them.
pub async fn files_in(folder: &Location) -> Result<Vec<OldFile>> {
    let folder = folder.clone();
    blocking(move || Scope::Everything.list(&folder, Sameness::Typed)).await
}

/// Removes those of the files that are still as they were listed.
pub async fn remove_unchanged(folder: &Location, files: &[OldFile]) -> Result<()> {
    if files.is_empty() {
        return Ok(());
    }
    let listed: HashSet<_> = files.iter().collect();
    let left = || async {
        let unchanged = files_in(folder).await?.into_iter().filter(|file| listed.contains(file));
        Ok(unchanged.map(|file| file.path).collect_vec())
    };
    folder.remove_found(left).await
}

impl OldFile {
    pub fn may_hold_rows(&self) -> bool {
        self.bytes > 0 && is_data(&self.path)
    }

    /// Whether its name tells that Culvert appended it.
    pub fn is_appended(&self) -> bool {
        Origin::of(&self.path).is_some_and(|origin| origin.is_append)
    }
}

impl Staging {
    /// For files that a [`Placer`] places. Their paths start at the root of the table's store.
    pub fn for_placing(table: &Location, key: &CommitKey, token: &str) -> Result<Self> {
        let root = std::iter::successors(Some(table.clone()), Location::parent).last();
        Self::try_new(table, root.as_ref().unwrap_or(table), key, token)
    }

    /// Makes it durable, and finds before the decision what would keep its files from their places.
    pub async fn settle(&self, files: &[NewFile]) -> Result<()> {
        if !self.is_whole(files).await? {
            return Err(self.gone());
        }
        let Some(staging) = self.folder.local_path().map(Path::to_owned) else { return Ok(()) };
        let folders = files.iter().map(|file| Path::new("/").join(split_path(&file.path).0)).unique().collect_vec();
        blocking(move || {
            disk::sync(&staging)?;
            folders.iter().try_for_each(|folder| check_destination(disk::nearest_existing(folder), &staging))
        })
        .await
    }

    /// Puts files into a folder on a disk in place of others, in one step. It can be repeated, and answers false if a
    /// file is in neither place.
    pub async fn exchange(
        &self,
        lock: &TableLock,
        folder: &Location,
        added: &[NewFile],
        removed: &[OldFile],
    ) -> Result<bool> {
        let (Some(site), Some(staging)) = (Site::of(folder), self.folder.local_path()) else {
            return Err(Error::internal(format!("{folder} is on no disk")));
        };
        // The next state of a folder cannot be built inside it.
        let is_table = *folder == lock.table;
        let beside: PathBuf = if is_table { disk::parent(site.target()) } else { staging }.into();
        let in_folder = |file: &NewFile| NewFile {
            staged: staging.join(&file.staged).display().to_string(),
            path: split_path(&file.path).1.to_owned(),
            ..file.clone()
        };
        let manifest = Manifest {
            version: Manifest::VERSION,
            staging: beside.join(format!(".culvert-{}", short_hash(&folder.to_string()))),
            added: added.iter().map(in_folder).collect(),
            scope: Scope::Everything,
            removed: removed.to_vec(),
            witness: None,
            only_job: None,
            has_fixed_names: false,
            is_stepwise: false,
        };
        let lock = if is_table { Arc::clone(&lock.lock) } else { Arc::default() };
        blocking(move || {
            fs::create_dir_all(&manifest.staging).on(&manifest.staging)?;
            let change = Change::remaining(&site, &manifest)?;
            let is_staged = change.is_staged()?;
            if is_staged {
                change.apply(&mut lock.lock())?;
            }
            disk::remove_tree(&manifest.staging).map(|()| is_staged)
        })
        .await
    }
}
