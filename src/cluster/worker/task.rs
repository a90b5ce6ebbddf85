//! One try at one task: asks the driver what to do, plans the query anew, runs its fragment, and reports.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use ballista_core::error::BallistaError;
use ballista_core::serde::protobuf::FailedTask;
use ballista_core::serde::protobuf::failed_task::FailedReason;
use culvert_connector::{Attempt, BatchStream, Error, Fence, Result, fail_point, tasks};
use culvert_exec::{Fragment, Route};
use datafusion::error::{DataFusionError, Result as EngineResult};
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::display::DisplayableExecutionPlan;
use futures::channel::mpsc;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, SinkExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tracing::{Instrument, error_span};

use super::Worker;
use super::link::Link;
use super::source::Supply;
use crate::cluster::ledger::{RowsByOrigin, Tally};
use crate::cluster::messages::{Assignment, Counts, END, Report, START, TASK_FAILED, Task, differs, plan_digest};
use crate::cluster::rpc::Lines;
use crate::cluster::stage::{StageSpec, from_wire, to_wire};
use crate::plan::WriteExec;

type Shuffled = BoxStream<'static, EngineResult<RecordBatch>>;

/// Those of one membership of the cluster.
pub struct Tasks {
    worker: Arc<Worker>,
    id: String,
    /// By their tokens.
    links: Mutex<HashMap<String, Arc<OnceCell<Arc<Link>>>>>,
}

impl Tasks {
    pub(super) fn new(worker: Arc<Worker>, id: String) -> Self {
        Self { worker, id, links: Mutex::default() }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.links.lock().is_empty()
    }

    /// The driver has the report before Ballista sees the rows end.
    pub fn run(
        self: Arc<Self>,
        spec: Arc<StageSpec>,
        partition: usize,
        inputs: Vec<Shuffled>,
        context: &TaskContext,
    ) -> Shuffled {
        // Ballista names a task "TID job/stage/task", and keeps its files in a folder that has the job's name.
        let folder = context.task_id().and_then(|id| Some(id.strip_prefix("TID ")?.split('/').next()?.to_owned()));
        let ((output, rows), unfetched) = (mpsc::channel(1), Arc::<Mutex<Option<DataFusionError>>>::default());
        let task = Task { query: spec.query, stage: spec.stage, partition };
        let work = Try { tasks: Arc::clone(&self), spec, task, unfetched: Arc::clone(&unfetched) };
        let ended =
            crate::aside::run_on(self.worker.working.clone(), async move || work.run(folder, inputs, output).await);
        // The scheduler is told only what it must do about an error.
        let verdict = move |error: Error| match unfetched.lock().take() {
            Some(unfetched) => unfetched,
            None if error.is_transient() => DataFusionError::IoError(std::io::Error::other(TASK_FAILED)),
            None => DataFusionError::Execution(TASK_FAILED.to_owned()),
        };
        let failure = ended.map(move |ended| stream::iter(ended.err().map(verdict).map(Err))).flatten_stream();
        stream::select(rows.map(Ok), failure).boxed()
    }

    async fn link(self: &Arc<Self>, spec: &Arc<StageSpec>) -> Result<Arc<Link>> {
        let forget = || {
            let (tasks, token) = (Arc::clone(self), spec.token.clone());
            move || drop(tasks.links.lock().remove(&token))
        };
        let open = || async {
            self.worker.talking.spawn(Link::open(Arc::clone(&self.worker), Arc::clone(spec), forget())).await?
        };
        let link = Arc::clone(self.links.lock().entry(spec.token.clone()).or_default());
        link.get_or_try_init(open).await.cloned().inspect_err(|error| {
            tracing::warn!("a task is not run: {error}");
            forget()();
        })
    }
}

/// The call by which the driver knows that a task runs. It outlasts the requests of a dropped writer, since the driver's
/// abort waits for it.
struct Running(Option<Lines>);

impl Drop for Running {
    fn drop(&mut self) {
        if let (Some(call), Ok(runtime)) = (self.0.take(), Handle::try_current()) {
            runtime.spawn(tasks::lingering_ended().map(|()| drop(call)));
        }
    }
}

struct Try {
    tasks: Arc<Tasks>,
    spec: Arc<StageSpec>,
    task: Task,
    /// Ballista runs an earlier stage again only if it gets its own error back.
    unfetched: Arc<Mutex<Option<DataFusionError>>>,
}

impl Try {
    async fn run(self, folder: Option<String>, inputs: Vec<Shuffled>, output: mpsc::Sender<RecordBatch>) -> Result<()> {
        let (link, Task { query, stage, partition }) = (self.tasks.link(&self.spec).await?, self.task);
        link.folders.lock().extend(folder);
        let work = async {
            let driver = &link.driver;
            let mut running = driver.peer.lines(START, &driver.call((self.task, &self.tasks.id))).await?;
            let assignment: Assignment = running.next().await?;
            let _running = Running(Some(running));
            let (origin, pipeline) = (assignment.origin, &assignment.pipeline);
            let pipeline = error_span!(parent: &link.span, "pipeline", pipeline);
            let span = error_span!(parent: &pipeline, "task", task = partition);
            let outcome = self.compute(&link, assignment, inputs, output).instrument(span.clone()).await;
            span.in_scope(|| match &outcome {
                Ok((tally, _)) => tracing::info!(stage, rows = tally.rows, "a task has ended"),
                Err(error) => tracing::warn!(stage, "a task has failed: {error}"),
            });
            let ended = outcome.as_ref().map(drop).map_err(Error::clone);
            if self.unfetched.lock().is_none() {
                let outcome = outcome.map_err(|error| if error.is_transient() { self.placed(error) } else { error });
                driver.peer.call::<()>(END, &driver.call(Report { query, origin, outcome })).await?;
                fail_point("worker.after_report");
            }
            ended
        };
        link.ended.run_until_cancelled(work).await.ok_or_else(|| Error::job("the load has ended"))?
    }

    /// For an error that may have to do with this machine.
    fn placed(&self, error: Error) -> Error {
        error.context(format!("on the worker {}", self.tasks.id.split('/').next().unwrap_or_default()))
    }

    async fn compute(
        &self,
        link: &Link,
        Assignment { origin, plan: digest, scans, write, .. }: Assignment,
        inputs: Vec<Shuffled>,
        mut output: mpsc::Sender<RecordBatch>,
    ) -> Result<(Tally, Counts)> {
        let (worker, Task { query, stage, .. }) = (&self.tasks.worker, self.task);
        let resources = worker.options.resources.for_task();
        let planned = link.planned(worker, &resources).await;
        let planned = planned.map_err(|error| if error.is_transient() { error } else { self.placed(error) })?;
        let state = culvert_exec::session(&planned.semantics, &resources, Some(planned.distribution))?;
        let logical = planned.outline.queries.get(query).ok_or_else(|| differs("the plan"))?;
        let whole = state.query_planner().create_physical_plan(logical, &state).await?;
        if plan_digest(whole.as_ref()) != digest {
            return Err(differs("the plan"));
        }
        let fragments = Fragment::all(&whole)?;
        let fragment = fragments.get(stage).ok_or_else(|| Error::internal("a task names no stage"))?;

        let assign = |(number, (scan, own)): (usize, (_, Option<_>))| {
            let from_driver = || Supply::Driver(link.driver.clone(), self.task, number);
            planned.sources.assign(scan, own.map_or_else(from_driver, |(basis, splits)| Supply::Splits(basis, splits)))
        };
        let shares: Vec<_> = fragment.scans.iter().zip(scans).enumerate().map(assign).try_collect()?;
        let mut intakes = Vec::new();
        for (inlet, rows) in fragment.inlets.iter().zip(inputs) {
            let input = Input::new(rows, fragments[inlet.producer].plan.schema(), &self.unfetched);
            inlet.feed(input.clone().into_stream());
            intakes.push(input);
        }
        let (mut plan, mut taken) = (Arc::clone(&fragment.plan), Arc::default());
        if let Some(order) = write {
            let intake = planned.intake(&order, &resources).await?;
            let attempt =
                Attempt { key: order.key, token: order.token, superseded: Vec::new(), fence: Arc::new(NoFence) };
            taken = Arc::clone(&intake.taken);
            plan = Arc::new(WriteExec::new(intake, plan, attempt, &resources)) as Arc<dyn ExecutionPlan>;
        }

        let mut tally = Tally::default();
        let send = async {
            let mut batches = plan.execute(0, state.task_ctx())?;
            while let Some(batch) = batches.try_next().await? {
                let (batch, routes) = fragment.route.pack(&batch, tally.rows)?;
                tally.rows += batch.num_rows() as u64;
                let sent = output.send(to_wire(&self.spec.schema, &batch, origin, routes)?).await;
                sent.map_err(|_| Error::transient("its rows cannot be stored"))?;
                fail_point("worker.output");
            }
            Ok::<_, Error>(())
        };
        let holds_copies = fragment.inlets.iter().any(|inlet| fragments[inlet.producer].route == Route::Broadcast);
        resources.watch(send.map(Ok)).await.map_err(|outgrown| match holds_copies {
            true => outgrown.with_help("raise the workers' --memory-limit, or lower `cluster.broadcast_size`"),
            false => outgrown,
        })??;
        for input in intakes {
            tally.inputs.push(input.drain().await?);
        }
        tracing::debug!("ran\n{}", DisplayableExecutionPlan::with_metrics(plan.as_ref()).indent(false));
        let read = shares.iter().map(|share| share.counts()).collect();
        Ok((tally, Counts { read, written: taken.load(Ordering::Relaxed) }))
    }
}

/// The rows of an earlier stage, counted by their origin.
#[derive(Clone)]
struct Input {
    rows: Arc<tokio::sync::Mutex<(stream::Fuse<Shuffled>, RowsByOrigin)>>,
    schema: SchemaRef,
    unfetched: Arc<Mutex<Option<DataFusionError>>>,
}

impl Input {
    fn new(rows: Shuffled, schema: SchemaRef, unfetched: &Arc<Mutex<Option<DataFusionError>>>) -> Self {
        let rows = Arc::new(tokio::sync::Mutex::new((rows.fuse(), RowsByOrigin::new())));
        Self { rows, schema, unfetched: Arc::clone(unfetched) }
    }

    async fn next(&self) -> Result<Option<RecordBatch>> {
        let (rows, counts) = &mut *self.rows.lock().await;
        let unfetched = |error: DataFusionError| {
            let told = Error::transient(format!("the rows of an earlier stage are lost: {error}"));
            let error = Arc::new(error);
            if names_its_producer(DataFusionError::Shared(Arc::clone(&error))) {
                self.unfetched.lock().get_or_insert(DataFusionError::Shared(error));
            }
            told
        };
        let Some(batch) = rows.try_next().await.map_err(unfetched)? else { return Ok(None) };
        let (batch, origins) = from_wire(&self.schema, &batch)?;
        origins.into_iter().for_each(|(origin, rows)| *counts.entry(origin).or_default() += rows);
        fail_point("worker.shuffle");
        Ok(Some(batch))
    }

    fn into_stream(self) -> BatchStream {
        stream::try_unfold(self, async |input| Ok(input.next().await?.map(|batch| (batch, input)))).boxed()
    }

    /// A limit or a join may not have needed all the rows, and the ledger does.
    async fn drain(self) -> Result<RowsByOrigin> {
        while self.next().await?.is_some() {}
        Ok(std::mem::take(&mut self.rows.lock().await.1))
    }
}

/// The error of a fetch that breaks off midway names none, and Ballista would end the query for it. It is left a transient
/// error, so that the task runs again and then finds the producer gone.
fn names_its_producer(error: DataFusionError) -> bool {
    matches!(FailedTask::from(BallistaError::from(error)).failed_reason, Some(FailedReason::FetchPartitionError(_)))
}

#[derive(Debug)]
struct NoFence;

#[async_trait]
impl Fence for NoFence {
    async fn confirm(&self) -> Result<()> {
        Err(Error::internal("only the driver has the journal"))
    }
}
