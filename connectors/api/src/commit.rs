//! Publishing what a sink has staged, exactly once.

use std::fmt::{self, Debug};

use async_trait::async_trait;
use nix::sys::signal::{Signal, raise};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// What a target remembers. It publishes at most one attempt's rows under each key, even when the
/// attempts run on machines that share no journal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommitKey {
    /// The run hash: 24 hexadecimal digits.
    pub run: String,
    /// Which of the job's sinks: 8 hexadecimal digits.
    pub sink: String,
    /// A batch job has only checkpoint 0, and a stream counts from 1. A stream's checkpoint is staged only once all
    /// its earlier ones are committed, and one that has no rows for a sink may be left out.
    pub checkpoint: u64,
}

impl fmt::Display for CommitKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}_{}_{}", self.run, self.sink, self.checkpoint)
    }
}

/// Proof of staged rows. Journals store it, so its detail is a stored format, and holds no secret.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    /// The table's location.
    pub target: String,
    pub rows: u64,
    detail: serde_json::Value,
}

impl Receipt {
    pub fn try_new(target: impl Into<String>, rows: u64, detail: &impl Serialize) -> Result<Self> {
        Ok(Self { target: target.into(), rows, detail: serde_json::to_value(detail)? })
    }

    pub fn detail<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(&self.detail)
            .map_err(|error| Error::job(format!("cannot read a receipt for {}: {error}", self.target)))
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Committed {
    Yes,
    No,
    Unknown,
}

/// How a commit ended. One that is worth repeating ends in a transient error instead.
#[derive(Debug, Clone)]
pub enum CommitOutcome {
    /// The key's rows are visible, whichever attempt staged them.
    Done,
    /// Provably never applied, and it never can be. A transient cause, such as an expired
    /// transaction, has the rows loaded anew. Any other blames the data.
    Lost(Error),
    /// The target cannot tell, or an overwrite's target has been replaced since it was sealed.
    Unknown(String),
}

#[derive(Debug, Clone)]
pub enum Readiness {
    /// A commit should succeed, or is under way.
    Ready,
    /// A commit would change nothing and answer this.
    Settled(CommitOutcome),
}

/// Every method may be repeated, by another process, even at the same time. An error is never
/// taken to mean that nothing happened.
#[async_trait]
pub trait Committer: Debug + Send + Sync {
    /// Asked before loading. `Yes` is given only once the rows are visible. A target that does not
    /// exist, or has no memory of the key, answers `No`.
    async fn has_committed(&self, key: &CommitKey) -> Result<Committed>;

    /// Looks and changes nothing, so that no sink is committed when another's staging is lost.
    async fn readiness(&self, key: &CommitKey, receipts: &[Receipt]) -> Result<Readiness>;

    /// Publishes a decision's receipts, deletes only what they list, and waits until it is visible.
    async fn commit(&self, key: &CommitKey, receipts: &[Receipt]) -> Result<CommitOutcome>;

    /// Clears the staging of a decision that has been voided. Never undoes a commit.
    async fn abort(&self, key: &CommitKey, receipts: &[Receipt]) -> Result<()>;

    /// Clears all attempts' staging, once the key has been committed.
    async fn clear(&self, key: &CommitKey) -> Result<()>;
}

/// Marks one side of a durable step, so that tests can stop the process there.
///
/// In `FAILPOINTS`, `name=return` kills the process with SIGKILL, `name=return(stop)` stops it until it gets SIGCONT,
/// and `name=sleep(500)` holds it for that many milliseconds. At the trace level each point is logged as it is passed.
pub fn fail_point(name: &str) {
    tracing::trace!(target: "fail_point", "passing {name}");
    fail::eval(name, |how| raise(if how.as_deref() == Some("stop") { Signal::SIGSTOP } else { Signal::SIGKILL }));
}
