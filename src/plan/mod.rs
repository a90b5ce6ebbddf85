//! From a [`Job`](crate::job::Job) to DataFusion plans, in three steps.
//!
//! 1. [`Script`] gives each statement the names and settings in force, offline. That fixes the targets.
//! 2. `graph` finds what each statement reads, and so which relations have several readers.
//! 3. `build` opens the tables and plans the queries, and `draft` makes them physical.
//!
//! [`checkpoint`] plans the same graph over a part of the input, and `distribute` for a cluster.

mod ask;
mod build;
mod changes;
pub mod checkpoint;
mod distribute;
mod draft;
mod edges;
mod edits;
mod explain;
mod graph;
mod insert;
mod merge;
mod overlay;
mod plugins;
mod scope;
mod script;
mod spool;
mod write;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use async_trait::async_trait;
use culvert_connector::{Column, Edit, PartitionValue, PlannedScan, Result, Sink, SourceProvider, Span, WriteSpec};
use culvert_exec::Resources;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;

pub use ask::{Listing, Reply};
pub use distribute::{Driver, OpenSource, Outline, StandIns, Unopened};
pub use edges::{Edge, Vertex, VertexKind};
pub use script::{Retries, Script, Target};
pub(crate) use spool::is_scan_of;
pub use write::{Intake, WriteExec};

/// Everything that one attempt runs: the interims, then the checks, then the writes. It runs once.
pub struct Plan {
    pub context: Arc<TaskContext>,
    pub resources: Arc<Resources>,
    pub sources: Vec<TableRead>,
    /// Each reads only earlier ones.
    pub interims: Vec<(Arc<dyn Interim>, Arc<dyn ExecutionPlan>)>,
    /// Those of the interims that a stream's next checkpoint goes on with.
    pub windows: Vec<Arc<checkpoint::Windows>>,
    pub checks: Vec<Check>,
    /// In a stream, the rows that come from tables alone, in words.
    pub written_once: BTreeSet<String>,
    pub writes: Vec<Write>,
    /// The query that the shell was asked.
    pub shown: Option<Output>,
    pub edges: Vec<Edge>,
    pub analyzed: Analyzed,
}

/// The logical plans as the job wrote them. The optimizer would lose which column comes from which, and why.
pub struct Analyzed {
    /// What the readers of each interim scan, and the plan whose first columns they get. Each reads only earlier ones.
    pub interims: Vec<(Arc<SourceProvider>, LogicalPlan)>,
    /// One for each of [`Plan::writes`].
    pub writes: Vec<LogicalPlan>,
}

impl Plan {
    /// Whether it reads any part of a table that it writes.
    pub fn reads_a_target(&self) -> bool {
        self.sources.iter().any(|read| self.writes.iter().any(|write| script::overlaps(&read.location, &write.storage)))
    }
}

/// An interim result: keeps the rows of one plan for the plans that come after it.
#[async_trait]
pub trait Interim: Send + Sync {
    fn name(&self) -> &str;

    fn span(&self) -> Option<Span>;

    /// Tells its readers, which are planned next, what they will find.
    fn expect(&self, _filler: &Arc<dyn ExecutionPlan>) -> Result<()> {
        Ok(())
    }

    /// Takes one partition, beside the others.
    async fn fill(&self, partition: usize, batches: SendableRecordBatchStream, resources: &Resources) -> Result<()>;

    /// Comes after all the partitions, and before any reader.
    async fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// Rows with the names and types that a user sees.
#[derive(Clone)]
pub struct Output {
    pub columns: Vec<Column>,
    pub span: Option<Span>,
    pub plan: Arc<dyn ExecutionPlan>,
    pub lineage: Arc<Lineage>,
}

/// A table, a view or a statement, with what it reads.
#[derive(Default)]
pub struct Lineage {
    /// Empty for a statement.
    pub name: String,
    pub is_view: bool,
    /// It is computed once for all its readers.
    pub is_spooled: bool,
    pub inputs: Vec<Arc<Lineage>>,
}

#[derive(Debug, Clone)]
pub struct TableRead {
    pub name: String,
    pub location: String,
    /// Its name in a catalog, or else its [`Table::location`](culvert_connector::Table::location).
    pub declared: String,
    /// As [`Table::identity`](culvert_connector::Table::identity).
    pub identity: String,
    pub provider: Arc<SourceProvider>,
    pub scans: Vec<PlannedScan>,
}

/// An ASSERT. Its plan gives one boolean.
pub struct Check {
    pub message: Option<String>,
    pub condition: Output,
}

impl Check {
    /// What the log calls the ASSERT of this number.
    pub fn pipeline(number: usize) -> String {
        format!("assert-{number}")
    }
}

/// One sink, which takes the rows of one or more INSERTs.
pub struct Write {
    pub name: String,
    pub location: String,
    /// As [`Table::storage`](culvert_connector::Table::storage).
    pub storage: String,
    /// Its one effect, if it only changes a catalog.
    pub edit: Option<Edit>,
    pub sink_id: String,
    /// The partition values that all of its rows have.
    pub fixed: Vec<PartitionValue>,
    pub sink: Arc<dyn Sink>,
    pub spec: WriteSpec,
    /// Writing the same rows a second time leaves the target as it was.
    pub is_repeatable: bool,
    pub allows_empty: bool,
    /// The plan is of a part of the input, and other parts have rows for it too.
    pub is_partial: bool,
    pub rows: Output,
    /// How many rows its writers have taken.
    pub taken: Arc<AtomicU64>,
}
