//! Runs a [`Plan`], each partition on a task of its own.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use culvert_connector::{Error, Result, tasks};
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use datafusion::physical_plan::{ExecutionPlan, ExecutionPlanProperties};
use futures::{FutureExt, TryStreamExt};
use itertools::Itertools;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;
use tracing::{Instrument, error_span};

use crate::plan::{Check, Plan};

/// A task ends at its next await, which a long sort can put off. An abort must not wait for that.
const STOP_TIME: Duration = Duration::from_secs(3);

pub struct Executor {
    pub plan: Plan,
    tasks: TaskTracker,
}

impl Executor {
    pub fn new(plan: Plan) -> Self {
        Self { plan, tasks: TaskTracker::new() }
    }

    /// Comes before anything else of the plan is run.
    pub async fn fill_interims(&self) -> Result<()> {
        for (interim, filler) in &self.plan.interims {
            let fill = |partition, batches| {
                let (interim, resources) = (Arc::clone(interim), Arc::clone(&self.plan.resources));
                async move { interim.fill(partition, batches, &resources).await }
            };
            let filled = async {
                self.run(interim.name(), filler, fill).await.map(drop)?;
                interim.close().await
            }
            .await;
            filled.map_err(|error: Error| {
                error.context(format!("cannot compute `{}`", interim.name())).at(interim.span())
            })?;
        }
        Ok(())
    }

    /// Fails unless every ASSERT holds.
    pub async fn check(&self) -> Result<()> {
        for (index, check) in self.plan.checks.iter().enumerate() {
            self.assert(index + 1, check).await.map_err(|error| error.at(check.condition.span))?;
        }
        Ok(())
    }

    async fn assert(&self, number: usize, check: &Check) -> Result<()> {
        let collect = |_, batches: SendableRecordBatchStream| batches.err_into().try_collect::<Vec<_>>();
        let batches = self.run(&Check::pipeline(number), &check.condition.plan, collect).await?.concat();
        let values = batches.iter().filter_map(|batch| batch.column(0).as_boolean_opt()).flatten();
        let verdict = match values.collect_vec()[..] {
            [Some(true)] => return Ok(()),
            [Some(false)] => "ASSERT failed",
            [None] => "ASSERT failed, as its condition is NULL",
            _ => "ASSERT failed, as its condition does not give one value",
        };
        Err(Error::job([verdict].into_iter().chain(check.message.as_deref()).join(": ")))
    }

    /// Gives each partition of a plan to `consume`. The first error ends the others.
    pub async fn run<T, F>(
        &self,
        pipeline: &str,
        plan: &Arc<dyn ExecutionPlan>,
        consume: impl Fn(usize, SendableRecordBatchStream) -> F,
    ) -> Result<Vec<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let pipeline = error_span!("pipeline", pipeline);
        let mut running = JoinSet::new();
        for task in 0..plan.output_partitioning().partition_count() {
            let span = error_span!(parent: &pipeline, "task", task);
            let batches = span.in_scope(|| plan.execute(task, Arc::clone(&self.plan.context)))?;
            running.spawn(self.tasks.track_future(consume(task, batches).instrument(span)));
        }
        let mut results = Vec::new();
        let finished = async {
            while let Some(result) = running.join_next().await {
                results.push(result??);
            }
            Ok(())
        };
        self.plan.resources.watch(finished).await?;
        tracing::debug!(parent: &pipeline, "ran\n{}", DisplayableExecutionPlan::with_metrics(plan.as_ref()).indent(false));
        Ok(results)
    }

    /// Waits for the tasks of a dropped [`run`](Self::run) to end, and for their requests.
    pub async fn stopped(&self) {
        self.tasks.close();
        tokio::time::timeout(STOP_TIME, self.tasks.wait().then(|()| tasks::lingering_ended())).await.ok();
    }
}
