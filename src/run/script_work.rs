//! A script as the [`Work`] of the commit protocol.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use culvert_connector::{Attempt, Receipt, Result};
use culvert_exec::Resources;
use culvert_storage::Location;
use datafusion::physical_plan::ExecutionPlan;
use itertools::Itertools;

use super::execute::Executor;
use super::journal::{RunLog, SinkName};
use super::progress::Progress;
use super::rejects::{self, RejectFiles};
use super::resume;
use super::work::{Load, PlannedSink, Turn, Work};
use crate::digest::digest;
use crate::job::{Recipe, Wording};
use crate::plan::checkpoint::{Pace, Shelf};
use crate::plan::{Driver, Plan, Script, Write, WriteExec};

/// Other processes that run a job's queries.
#[async_trait]
pub trait Cluster: Send + Sync {
    /// For one load of the script that the recipe gives. Dropping it ends that load's tasks.
    async fn driver(&self, script: &Script, recipe: &Recipe, resources: &Arc<Resources>) -> Result<Arc<dyn Driver>>;
}

pub struct ScriptWork<'a> {
    pub script: &'a Script,
    /// The [`Job::fingerprint`](crate::job::Job::fingerprint).
    pub fingerprint: &'a str,
    pub resources: Arc<Resources>,
    pub progress: Arc<Progress>,
    /// Where a job with `checkpoint.interval` saves its rows, and what an edit must not change. Without it, every attempt starts over.
    pub resume: Option<(Location, &'a Wording)>,
    pub cluster: Option<(&'a dyn Cluster, &'a Recipe)>,
}

#[async_trait]
impl Work for ScriptWork<'_> {
    async fn plan<'s>(&'s self, turn: &Turn) -> Result<Box<dyn Load + 's>> {
        self.progress.follow(&turn.log);
        if let Some((cluster, recipe)) = self.cluster {
            if Pace::of_batch(self.script.settings())?.is_some() {
                tracing::warn!("on a cluster `checkpoint.interval` saves nothing, so a retry of this job starts over");
            }
            let driver = cluster.driver(self.script, recipe, &self.resources).await?;
            let plan = self.script.plan_on(driver.as_ref(), Arc::clone(&self.resources)).await?;
            let load = ScriptLoad::try_new(plan, self.fingerprint, &self.progress)?;
            return Ok(Box::new(ScriptLoad { driver: Some(driver), ..load }));
        }
        let Some(((folder, wording), interval)) = self.resume.clone().zip(Pace::of_batch(self.script.settings())?)
        else {
            let plan = self.script.plan(Arc::clone(&self.resources)).await?;
            return Ok(Box::new(ScriptLoad::try_new(plan, self.fingerprint, &self.progress)?));
        };
        let shelf = Shelf::new(folder, turn.log.name().generation);
        resume::plan(self, wording, shelf, interval, turn).await
    }

    async fn clear(&self, log: &RunLog) {
        // An attempt may have saved rows and died before it could say so.
        let may_have_saved =
            !log.state().steps.is_empty() || matches!(Pace::of_batch(self.script.settings()), Ok(Some(_)));
        if let Some(folder) = self.resume.as_ref().map(|(folder, _)| folder.clone()).filter(|_| may_have_saved)
            && let Err(error) = Shelf::new(folder, log.name().generation).keep_only([]).await
        {
            tracing::warn!("some saved rows are left behind: {error}");
        }
    }
}

/// What the job's own commit changes is left out.
fn inputs(plan: &Plan, fingerprint: &str) -> Option<String> {
    let scans = plan.sources.iter().flat_map(|read| read.scans.iter().map(move |scan| (read, scan)));
    let apart = scans.filter(|(read, scan)| !plan.writes.iter().any(|write| write.changes(read, scan)));
    Some(digest(&(fingerprint, apart.map(|(_, scan)| scan.version.as_ref()).sorted().collect::<Option<Vec<_>>>()?)))
}

pub(super) struct ScriptLoad {
    pub executor: Executor,
    pub sinks: Vec<PlannedSink>,
    pub reject_files: RejectFiles,
    pub progress: Arc<Progress>,
    inputs: Option<String>,
    driver: Option<Arc<dyn Driver>>,
}

impl ScriptLoad {
    pub fn try_new(plan: Plan, fingerprint: &str, progress: &Arc<Progress>) -> Result<Self> {
        progress.start(&plan);
        let planned = |write: &Write| PlannedSink {
            name: SinkName { id: write.sink_id.clone(), table: write.name.clone(), location: write.location.clone() },
            span: write.rows.span,
            sink: Arc::clone(&write.sink),
            is_repeatable: write.is_repeatable,
            is_read: plan.sources.iter().any(|read| read.scans.iter().any(|scan| write.changes(read, scan))),
            allows_empty: write.allows_empty,
            skips_empty: false,
        };
        Ok(Self {
            sinks: plan.writes.iter().map(planned).collect(),
            inputs: inputs(&plan, fingerprint),
            reject_files: RejectFiles::of(&plan)?,
            executor: Executor::new(plan),
            progress: Arc::clone(progress),
            driver: None,
        })
    }

    /// Gives a sink these rows, which have the columns of its own.
    pub async fn write_from(
        &self,
        rows: Arc<dyn ExecutionPlan>,
        sink: usize,
        attempt: &Attempt,
    ) -> Result<(u64, Vec<Receipt>)> {
        let Plan { writes, resources, .. } = &self.executor.plan;
        let write = &writes[sink];
        let elsewhere = self.driver.as_ref().and_then(|driver| driver.writers(&rows, sink, write, attempt));
        let plan =
            elsewhere.unwrap_or_else(|| Arc::new(WriteExec::new(write.intake(), rows, attempt.clone(), resources)));
        let receipts = self.executor.run(&write.name, &plan, |_, output| WriteExec::receipts(output)).await?.concat();
        Ok((write.taken.load(Ordering::Relaxed), receipts))
    }
}

#[async_trait]
impl Load for ScriptLoad {
    fn sinks(&self) -> &[PlannedSink] {
        &self.sinks
    }

    fn inputs(&self) -> Option<String> {
        self.inputs.clone()
    }

    async fn check(&self) -> Result<()> {
        self.executor.fill_interims().await?;
        self.executor.check().await
    }

    async fn write(&self, sink: usize, attempt: &Attempt) -> Result<(u64, Vec<Receipt>)> {
        self.write_from(Arc::clone(&self.executor.plan.writes[sink].rows.plan), sink, attempt).await
    }

    fn settle_bad_rows(&self) -> Result<()> {
        self.reject_files.write()?;
        rejects::judge(&self.executor.plan)
    }

    async fn stopped(&self) {
        self.executor.stopped().await;
        if let Some(driver) = &self.driver {
            driver.stop().await;
        }
    }

    fn is_spoilt(&self) -> bool {
        self.driver.as_ref().is_some_and(|driver| driver.is_spoilt())
    }
}
