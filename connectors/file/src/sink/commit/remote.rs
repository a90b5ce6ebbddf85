//! Publishes a manifest in a store, which has no lock and no exchange of folders.
//!
//! A [`CommitLog`] orders the table's commits. Each adds its files one by one, and then removes those that it replaces.

use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use culvert_connector::{
    CommitKey, CommitOutcome, Committed, Committer, Error, Readiness, Receipt, Result, fail_point,
};
use culvert_storage::{CommitLog, Location, Publisher};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::conflict;
use crate::sink::blocking;
use crate::sink::manifest::Manifest;
use crate::sink::scope::Sameness;
use crate::sink::site::table_of;
use crate::sink::staging::Staging;

/// A target may be one partition of the table whose log this is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    below: String,
    manifest: Manifest,
}

pub struct Files {
    table: Location,
}

impl Files {
    fn staging(&self, key: &CommitKey, Change { below, manifest }: &Change) -> Result<Staging> {
        let target = self.table.join(below)?;
        manifest.check(&target)?;
        Staging::try_new(&self.table, &target, key, manifest.token())
    }

    /// The replaced files that are still there as they were, and have not given their names to new ones.
    async fn left_to_remove(target: &Location, manifest: &Manifest) -> Result<Vec<String>> {
        if manifest.removed.is_empty() {
            return Ok(Vec::new());
        }
        let (target, scope) = (target.clone(), manifest.scope.clone());
        let listed = blocking(move || scope.list(&target, Sameness::Typed)).await?;
        let added: HashSet<_> = manifest.added.iter().map(|file| &file.path).collect();
        let removed: HashMap<_, _> = manifest.removed.iter().map(|file| (&file.path, file)).collect();
        let left =
            listed.into_iter().filter(|file| removed.get(&file.path) == Some(&file) && !added.contains(&file.path));
        Ok(left.map(|file| file.path).collect_vec())
    }
}

#[async_trait]
impl Publisher for Files {
    type Change = Change;

    const NAME: &str = "commits";

    async fn obstacle(&self, key: &CommitKey, change: &Change) -> Result<Option<CommitOutcome>> {
        let (staging, manifest) = (self.staging(key, change)?, change.manifest.clone());
        if staging.is_whole(&manifest.added).await? {
            return blocking(move || conflict::find(&staging.target, &manifest)).await;
        }
        // Files are there without a mark if somebody has deleted the log.
        Ok(Some(match staging.count_placed(&manifest.added, &manifest.removed).await? {
            0 => CommitOutcome::Lost(staging.gone()),
            all if all == manifest.added.len()
                && Self::left_to_remove(&staging.target, &manifest).await?.is_empty() =>
            {
                CommitOutcome::Done
            }
            _ => CommitOutcome::Unknown(format!("only a part of this run's change is in {}", staging.target)),
        }))
    }

    async fn has_begun(&self, key: &CommitKey, change: &Change) -> Result<bool> {
        let (staging, manifest) = (self.staging(key, change)?, &change.manifest);
        if manifest.added.is_empty() {
            return Ok(Self::left_to_remove(&staging.target, manifest).await?.len() < manifest.removed.len());
        }
        Ok(staging.count_placed(&manifest.added, &manifest.removed).await? > 0)
    }

    async fn apply(&self, key: &CommitKey, change: &Change) -> Result<bool> {
        let (staging, manifest) = (self.staging(key, change)?, &change.manifest);
        if !staging.place(&manifest.added, &manifest.removed).await? {
            return Ok(false);
        }
        if !manifest.removed.is_empty() {
            let old = || async {
                let old = Self::left_to_remove(&staging.target, manifest).await?;
                fail_point("folder.before_remove");
                Ok(old)
            };
            staging.target.remove_found(old).await?;
            fail_point("folder.after_remove");
        }
        Ok(true)
    }
}

#[derive(Debug, Clone)]
pub struct RemoteCommitter {
    table: Location,
    target: Location,
}

impl RemoteCommitter {
    pub fn new(target: &Location) -> Self {
        Self { table: table_of(target), target: target.clone() }
    }

    pub fn log(&self) -> Result<CommitLog<Files>> {
        CommitLog::try_new(&self.table, Files { table: self.table.clone() })
    }

    pub fn staging(&self, key: &CommitKey, token: &str) -> Result<Staging> {
        Staging::try_new(&self.table, &self.target, key, token)
    }

    fn change(&self, receipts: &[Receipt]) -> Result<Change> {
        let below =
            self.target.relative_to(&self.table).ok_or_else(|| Error::internal("a target outside its table"))?;
        Ok(Change { below: below.to_owned(), manifest: Manifest::from_receipts(&self.target, receipts)? })
    }
}

#[async_trait]
impl Committer for RemoteCommitter {
    async fn has_committed(&self, key: &CommitKey) -> Result<Committed> {
        self.log()?.has_committed(key).await
    }

    async fn readiness(&self, key: &CommitKey, receipts: &[Receipt]) -> Result<Readiness> {
        self.log()?.readiness(key, &self.change(receipts)?).await
    }

    async fn commit(&self, key: &CommitKey, receipts: &[Receipt]) -> Result<CommitOutcome> {
        self.log()?.commit(key, &self.change(receipts)?).await
    }

    async fn abort(&self, key: &CommitKey, receipts: &[Receipt]) -> Result<()> {
        self.log()?.settle().await?;
        self.log()?.forget_break(key).await?;
        self.staging(key, self.change(receipts)?.manifest.token())?.remove().await
    }

    async fn clear(&self, key: &CommitKey) -> Result<()> {
        self.log()?.settle().await?;
        Staging::remove_all(&self.table, key).await?;
        self.log()?.tidy(key).await
    }
}
