//! A query's result in the driver's own plans: submits the stages to Ballista, waits, and fetches the rows.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::datatypes::SchemaRef;
use ballista_core::client::BallistaClient;
use ballista_core::extension::BallistaConfigGrpcEndpoint;
use ballista_core::serde::protobuf::execute_query_params::Query as Submitted;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    ExecuteQueryParams, GetJobStatusParams, PartitionLocation, execute_query_result, job_status,
};
use culvert_connector::{BatchStream, Error, Result};
use datafusion::common::Statistics;
use datafusion::common::stats::Precision;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result as EngineResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext, async_try_stream};
use datafusion::physical_expr::EquivalenceProperties;
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::statistics::StatisticsArgs;
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{
    DisplayAs, DisplayFormatType, ExecutionPlan, Partitioning, PhysicalExpr, PlanProperties,
};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use futures::future::{BoxFuture, Shared};
use futures::{FutureExt, StreamExt, TryStreamExt};
use itertools::Itertools;
use tonic::transport::Channel;

use super::Load;
use super::query::Query;
use crate::cluster::ledger::{Origin, Tally};
use crate::cluster::messages::{CAPACITY, Capacity, TASK_FAILED, VERSION};
use crate::cluster::stage::{Codec, MAX_MESSAGE_BYTES, endpoint_hook, from_wire};

const PAUSES: std::ops::RangeInclusive<Duration> = Duration::from_millis(2)..=Duration::from_millis(500);
/// For a cluster that has lost all its workers, or a scheduler that does not know the query.
const PATIENCE: Duration = Duration::from_secs(30);

/// The rows of one task of the last stage.
struct Part {
    origin: Origin,
    rows: u64,
    location: PartitionLocation,
}

pub struct RemoteExec {
    pub query: Arc<Query>,
    load: Arc<Load>,
    /// Starts when it is first awaited.
    parts: Shared<BoxFuture<'static, Result<Arc<[Part]>>>>,
    properties: Arc<PlanProperties>,
}

impl RemoteExec {
    pub(super) fn new(load: &Arc<Load>, query: Arc<Query>) -> Self {
        let properties = Arc::new(PlanProperties::new(
            EquivalenceProperties::new(query.schema()),
            Partitioning::UnknownPartitioning(query.result().tasks.min(load.local_tasks)),
            EmissionType::Final,
            Boundedness::Bounded,
        ));
        let parts = run(Arc::clone(load), Arc::clone(&query)).boxed().shared();
        Self { query, load: Arc::clone(load), parts, properties }
    }
}

async fn run(load: Arc<Load>, query: Arc<Query>) -> Result<Arc<[Part]>> {
    let mut scheduler = SchedulerGrpcClient::new(load.scheduler.channel.clone())
        .max_decoding_message_size(MAX_MESSAGE_BYTES)
        .max_encoding_message_size(MAX_MESSAGE_BYTES);
    let job = submit(&mut scheduler, &load, &query).await?;
    tracing::info!(tasks = query.describe(), "submitted to the cluster as {job}");
    let locations = wait(&mut scheduler, &job, &load, &query).await?;
    choose(&query, locations).ok_or_else(|| load.spoil("tasks that ran again have left rows that do not fit together"))
}

async fn submit(scheduler: &mut SchedulerGrpcClient<Channel>, load: &Load, query: &Query) -> Result<String> {
    let plan = physical_plan_to_bytes_with_extension_codec(query.plan(query.last_stage(), load)?, &Codec::default())?;
    let id = uuid::Uuid::new_v4().to_string();
    let query = Some(Submitted::PhysicalPlan(plan.into()));
    let mut request = tonic::Request::new(ExecuteQueryParams {
        query,
        settings: Vec::new(),
        session_id: id.clone(),
        operation_id: id,
    });
    ballista_core::version::insert_version_header(request.metadata_mut());
    match scheduler.execute_query(request).await.map_err(|error| load.scheduler.lost(&error))?.into_inner().result {
        Some(execute_query_result::Result::Success(accepted)) => Ok(accepted.job_id),
        refusal => Err(Error::internal(format!("the scheduler refuses the plan: {refusal:?}"))),
    }
}

/// A query that nobody waits for any more fails by itself, since its tasks find no load.
async fn wait(
    scheduler: &mut SchedulerGrpcClient<Channel>,
    job: &str,
    load: &Load,
    query: &Query,
) -> Result<Vec<PartitionLocation>> {
    let (mut pause, mut last_hope) = (*PAUSES.start(), Instant::now());
    loop {
        let answer = scheduler.get_job_status(GetJobStatusParams { job_id: job.to_owned() }).await;
        query.state.lock().failure.clone().map_or(Ok(()), Err)?;
        let answer = answer.map_err(|error| load.scheduler.lost(&error))?.into_inner();
        let is_known = match answer.status.and_then(|status| status.status) {
            Some(job_status::Status::Successful(ended)) => return Ok(ended.partition_location),
            Some(job_status::Status::Failed(failed)) => {
                return Err(query.state.lock().setback.clone().unwrap_or_else(|| unreported(&failed.error, load)));
            }
            status => status.is_some(),
        };
        if is_known && pause == *PAUSES.end() && load.scheduler.call::<Capacity>(CAPACITY, &VERSION).await?.slots > 0 {
            last_hope = Instant::now();
        } else if last_hope.elapsed() > PATIENCE {
            let why =
                if is_known { "the cluster has lost all its workers" } else { "the scheduler has lost the query" };
            return Err(Error::transient(why));
        }
        match tokio::time::timeout(pause, query.changed.notified()).await {
            Ok(()) => (pause, last_hope) = (*PAUSES.start(), Instant::now()),
            Err(_) => pause = (pause * 3 / 2).min(*PAUSES.end()),
        }
    }
}

/// For a failure that no task has told the driver of.
fn unreported(ballistas: &str, load: &Load) -> Error {
    if !ballistas.contains(TASK_FAILED) {
        return Error::transient(format!("the cluster has given up: {}", ballistas.trim()));
    }
    Error::transient(format!("{TASK_FAILED}, and its log has the cause"))
        .with_help(format!("workers must reach each other, and this process at {}", load.url))
}

/// Ballista also lists the files of tries that it has rolled back. `None` unless those that count hold each row once.
fn choose(query: &Query, locations: Vec<PartitionLocation>) -> Option<Arc<[Part]>> {
    let (state, stage) = (query.state.lock(), query.last_stage());
    let by_task = locations.into_iter().into_group_map_by(|it| it.partition_id.as_ref().map(|id| id.partition_id));
    let (mut chosen, mut parts) = (Vec::new(), Vec::new());
    for partition in 0..query.result().tasks {
        let stored = |(origin, tally): (Origin, &Tally)| {
            let worker = &state.tries[origin as usize].worker;
            let is_there = |it: &&PartitionLocation| it.executor_meta.as_ref().is_some_and(|meta| meta.id == *worker);
            let location = by_task.get(&Some(partition as u32)).into_iter().flatten().rfind(is_there);
            (location.is_some() || tally.rows == 0).then(|| (origin, tally.rows, location.cloned()))
        };
        let (origin, rows, location) = state.ledger.finished(stage, partition).find_map(stored)?;
        chosen.push(origin);
        parts.extend(location.filter(|_| rows > 0).map(|location| Part { origin, rows, location }));
    }
    query.settle(&state, &chosen);
    state.ledger.is_whole(stage, &chosen).then(|| parts.into())
}

async fn fetch(load: &Load, location: &PartitionLocation) -> Result<BatchStream> {
    let (Some(worker), Some(id)) = (&location.executor_meta, location.partition_id.clone()) else {
        return Err(Error::internal("a result has no place"));
    };
    let hook = Some(Arc::new(BallistaConfigGrpcEndpoint::new(endpoint_hook(&load.trust))));
    let batches = async {
        let (host, port, has_tls) = (&worker.host, worker.port as u16, load.trust.has_tls());
        let mut client = BallistaClient::try_new(host, port, MAX_MESSAGE_BYTES, has_tls, hook, 2, 250, 0, 0).await?;
        client.fetch_partition(&worker.id, &id.into(), location.file_id, location.layout(), false).await
    };
    Ok(batches.await.map_err(|error| Error::transient(error.to_string()))?.err_into().boxed())
}

impl ExecutionPlan for RemoteExec {
    fn name(&self) -> &str {
        "Remote"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn with_new_children(self: Arc<Self>, _: Vec<Arc<dyn ExecutionPlan>>) -> EngineResult<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> EngineResult<TreeNodeRecursion>,
    ) -> EngineResult<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> EngineResult<SendableRecordBatchStream> {
        let (parts, load, schema): (_, _, SchemaRef) = (self.parts.clone(), Arc::clone(&self.load), self.schema());
        let partitions = self.properties.partitioning.partition_count();
        let batches = async_try_stream(move |mut emitter| async move {
            let lost = |error: Error| load.spoil(format!("a worker's result is lost: {error}"));
            for part in parts.await?.iter().skip(partition).step_by(partitions) {
                let (mut batches, mut rows, mut own) = (fetch(&load, &part.location).await.map_err(lost)?, 0, 0);
                while let Some(batch) = batches.try_next().await.map_err(lost)? {
                    let (batch, origins) = from_wire(&schema, &batch)?;
                    rows += batch.num_rows() as u64;
                    own += origins.iter().filter(|(origin, _)| *origin == part.origin).map(|it| it.1).sum::<u64>();
                    emitter.emit(batch).await;
                }
                if rows != part.rows || own != rows {
                    return Err(lost(Error::transient("its file holds other rows than its task has reported")));
                }
            }
            Ok::<_, Error>(())
        });
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches.err_into())))
    }

    fn statistics_from_inputs(&self, _: &[Arc<Statistics>], _: &StatisticsArgs) -> EngineResult<Arc<Statistics>> {
        let rows = Precision::Inexact(self.query.estimated_rows as usize);
        Ok(Arc::new(Statistics::new_unknown(&self.schema()).with_num_rows(rows)))
    }
}

impl DisplayAs for RemoteExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Remote: stages of {} tasks", self.query.describe())
    }
}

impl fmt::Debug for RemoteExec {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.fmt_as(DisplayFormatType::Default, f)
    }
}
