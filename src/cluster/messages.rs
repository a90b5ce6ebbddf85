//! What the scheduler, the workers and a driver say to each other, apart from Ballista's own calls.

use std::collections::HashMap;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use base64::prelude::{BASE64_STANDARD, Engine};
use culvert_connector::{CommitKey, Error, Pushdown, ReadBasis, Result, ScanRequest, Split, WriteSpec};
use culvert_exec::Distribution;
use datafusion::physical_plan::{ExecutionPlan, displayable};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::ledger::{Origin, Tally};
use crate::batch::compact;
use crate::digest::digest;
use crate::job::Recipe;

pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// All that the scheduler is told of a task's error, which may quote the job's data.
pub const TASK_FAILED: &str = "a worker could not run a task";

/// A worker to the scheduler: [`Joining`]. It is in the cluster for as long as the call lasts.
pub const JOIN: &str = "/culvert/join";
/// A driver to the scheduler: its [`VERSION`], for the cluster's [`Capacity`].
pub const CAPACITY: &str = "/culvert/capacity";

/// A worker to a driver, in a [`Call`] like those below: nothing, for the [`Briefing`] and then each new log level. The
/// load lasts for as long as the call.
pub const FOLLOW: &str = "/culvert/follow";
/// A [`Task`] and the worker's id, for its [`Assignment`]. The task runs for as long as the call.
pub const START: &str = "/culvert/start";
/// A [`Task`] and the number of one of its scans, for the rows.
pub const READ: &str = "/culvert/read";
/// A [`Report`].
pub const END: &str = "/culvert/end";

#[derive(Serialize, Deserialize)]
pub struct Joining {
    pub version: String,
    pub worker: String,
    pub capacity: Capacity,
}

/// Of one worker, or of all.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Capacity {
    pub slots: usize,
    /// What the operators in the smallest slot may hold.
    pub slot_bytes: u64,
}

impl Capacity {
    pub fn with(self, other: Self) -> Self {
        Self { slots: self.slots + other.slots, slot_bytes: self.slot_bytes.min(other.slot_bytes) }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Call<T> {
    /// Names the load, and shows that the caller has had a task of it.
    pub token: String,
    pub message: T,
}

/// All that a worker needs to make the driver's plans. It holds the job's secrets, and never passes the scheduler.
#[derive(Serialize, Deserialize)]
pub struct Briefing {
    /// As in the log.
    pub job: (String, String),
    pub level: Option<String>,
    pub recipe: Recipe,
    /// What the job takes from the driver's process, to go before its statements.
    pub settings: Vec<(String, String)>,
    /// Of the driver's process.
    pub time_zone: String,
    /// Of the job's clock.
    pub time: i64,
    pub distribution: Distribution,
    pub facts: Facts,
}

/// What the driver's planning has learnt, in the order in which it asked.
#[derive(Default, Clone, Serialize, Deserialize)]
pub struct Facts {
    pub views: Vec<String>,
    pub exists: Vec<bool>,
    pub sources: Vec<SourceFacts>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct SourceFacts {
    pub schema: SchemaRef,
    pub partition_by: Vec<String>,
    pub primary_key: Vec<String>,
    /// Whether it is exact, for the text of each filter that the source takes.
    pub filters: HashMap<String, bool>,
    /// By [`scan_key`].
    pub scans: HashMap<String, ScanFacts>,
}

impl SourceFacts {
    pub fn pushdown(&self, filter: &str) -> Pushdown {
        match self.filters.get(filter) {
            Some(true) => Pushdown::Exact,
            Some(false) => Pushdown::Inexact,
            None => Pushdown::Unsupported,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ScanFacts {
    pub estimated_rows: Option<usize>,
    pub sample: Option<Sample>,
}

/// An Arrow stream in Base64.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Sample(String);

impl Sample {
    pub fn of(rows: &[RecordBatch]) -> Result<Self> {
        let Some(first) = rows.first() else { return Ok(Self::default()) };
        let mut writer = StreamWriter::try_new(Vec::new(), first.schema_ref())?;
        rows.iter().try_for_each(|batch| Ok::<_, Error>(writer.write(&compact(batch)?)?))?;
        Ok(Self(BASE64_STANDARD.encode(writer.into_inner()?)))
    }

    pub fn rows(&self) -> Vec<RecordBatch> {
        let bytes = BASE64_STANDARD.decode(&self.0).unwrap_or_default();
        StreamReader::try_new(&bytes[..], None).and_then(Iterator::collect).unwrap_or_default()
    }
}

pub fn scan_key(request: &ScanRequest<'_>) -> String {
    digest(&(request.projection, request.filters.iter().map(ToString::to_string).sorted().collect_vec(), request.limit))
}

/// The one split that each scan has in a plan, so that the plan is the same whichever real ones a task gets.
#[derive(Serialize, Deserialize)]
pub struct Placeholder {
    pub source: usize,
    pub key: String,
    /// Tells the source's scans apart within one process.
    pub scan: usize,
}

impl Placeholder {
    pub fn into_split(self, bytes: u64) -> Result<Split> {
        Split::try_new(format!("source-{}", self.source), bytes, &self)
    }

    pub fn among(splits: &[Split]) -> Result<Self> {
        splits.first().ok_or_else(|| Error::internal("a scan has no placeholder"))?.spec()
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Task {
    pub query: usize,
    pub stage: usize,
    pub partition: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub origin: Origin,
    pub pipeline: String,
    /// The [`plan_digest`] of the query.
    pub plan: String,
    /// For each scan of the stage. `None` where the driver reads for the task.
    pub scans: Vec<Option<(ReadBasis, Vec<Split>)>>,
    pub write: Option<WriteOrder>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WriteOrder {
    pub sink: usize,
    /// Its [`write_digest`].
    pub spec: String,
    pub key: CommitKey,
    pub token: String,
    pub task: usize,
}

#[derive(Serialize, Deserialize)]
pub struct Report {
    pub query: usize,
    pub origin: Origin,
    pub outcome: Result<(Tally, Counts)>,
}

/// For the summary.
#[derive(Default, Serialize, Deserialize)]
pub struct Counts {
    /// The rows and the unreadable values of each scan.
    pub read: Vec<(u64, u64)>,
    pub written: u64,
}

pub fn plan_digest(plan: &dyn ExecutionPlan) -> String {
    let text = displayable(plan).set_show_schema(true).indent(true).to_string();
    // Each process has come to another number in naming its columns.
    let mut numbers = HashMap::new();
    let renumbered = |piece: &str| match piece.split_at_checked(10) {
        Some((number, rest)) if number.bytes().all(|byte| byte.is_ascii_digit()) => {
            let next = numbers.len();
            format!("n{}{rest}", numbers.entry(number.to_owned()).or_insert(next))
        }
        _ => piece.to_owned(),
    };
    let text = text.split('#').map(renumbered).join("#");
    tracing::trace!("the plan that all must agree on\n{text}");
    digest(&text)
}

pub fn write_digest(spec: &WriteSpec) -> String {
    digest(&format!("{:?}", (&spec.columns, &spec.mode)))
}

/// For a worker that would not do what the driver has planned.
pub fn differs(what: &str) -> Error {
    Error::transient(format!("{what} is not as the driver found it"))
        .with_help("unless it was changed while the job ran, the two differ in their configuration or their program")
}
