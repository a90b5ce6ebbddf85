//! Ballista's scheduler, and beside it the roll of workers. It has no status pages, and never sees a job's text.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::body::Body;
use ballista_core::config::TaskSchedulingPolicy;
use ballista_core::serde::protobuf::ExecutorStoppedParams;
use ballista_core::serde::protobuf::scheduler_grpc_server::{SchedulerGrpc, SchedulerGrpcServer};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::create_scheduler;
use ballista_scheduler::scheduler_server::SchedulerServer;
use culvert_connector::{Error, Result};
use datafusion::execution::SessionStateBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use parking_lot::Mutex;
use tonic::service::Routes;

use super::messages::{CAPACITY, Capacity, JOIN, Joining, VERSION};
use super::network::{Listener, Trust};
use super::rpc::{line, line_holding, route};
use super::stage::{Codec, MAX_MESSAGE_BYTES, ballista_config, endpoint_hook};

type Ballista = SchedulerServer<LogicalPlanNode, PhysicalPlanNode>;

pub struct Scheduler {
    listener: Listener,
    trust: Trust,
}

impl Scheduler {
    pub fn bind(address: SocketAddr, trust: Trust) -> Result<Self> {
        Ok(Self { listener: trust.listen(address)?, trust })
    }

    pub fn url(&self) -> String {
        self.trust.url(self.listener.address)
    }

    pub async fn serve(self) -> Result<()> {
        let config = SchedulerConfig {
            // Workers ask for their tasks, so each needs only the one port that serves its rows.
            scheduling_policy: TaskSchedulingPolicy::PullStaged,
            override_physical_codec: Some(Arc::new(Codec::default())),
            override_create_grpc_client_endpoint: Some(endpoint_hook(&self.trust)),
            // Workers remove a load's files when its driver has gone, which may be long after a query has ended.
            finished_job_data_clean_up_interval_seconds: 0,
            finished_job_state_clean_up_interval_seconds: 300,
            ..SchedulerConfig::default()
        };
        let session = Arc::new(|config| Ok(SessionStateBuilder::new().with_config(config).build()));
        let cluster =
            BallistaCluster::new_memory(&config.scheduler_id, session, Arc::new(move || ballista_config(&self.trust)));
        let ballista: Ballista = create_scheduler(cluster, Arc::new(config)).await.map_err(Error::internal)?;
        let service = SchedulerGrpcServer::new(ballista.clone())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let roll = Arc::new(Roll { ballista, workers: Mutex::default() });
        let counted = Arc::clone(&roll);
        let router = Routes::new(service)
            .into_axum_router()
            .route(JOIN, route(move |joining| std::future::ready(Arc::clone(&roll).join(joining))))
            .route(CAPACITY, route(move |version: String| std::future::ready(counted.capacity(&version))));
        self.listener.serve(router).await
    }
}

/// Ballista would notice a lost worker only after minutes without a call. Here its closed connection tells.
struct Roll {
    ballista: Ballista,
    workers: Mutex<HashMap<String, Capacity>>,
}

impl Roll {
    fn join(self: Arc<Self>, Joining { version, worker, capacity }: Joining) -> Result<Body> {
        check_version(&version)?;
        tracing::info!(worker, slots = capacity.slots, "a worker has joined");
        self.workers.lock().insert(worker.clone(), capacity);
        line_holding(&(), Member { roll: self, worker })
    }

    fn capacity(&self, version: &str) -> Result<Body> {
        check_version(version)?;
        Ok(line(&self.workers.lock().values().copied().reduce(Capacity::with).unwrap_or_default())?.into())
    }
}

fn check_version(version: &str) -> Result<()> {
    if version == VERSION {
        return Ok(());
    }
    Err(Error::job(format!("the scheduler is Culvert {VERSION}, and this is {version}"))
        .with_help("all of a cluster's processes must be the same program"))
}

struct Member {
    roll: Arc<Roll>,
    worker: String,
}

impl Drop for Member {
    fn drop(&mut self) {
        let (roll, executor_id) = (Arc::clone(&self.roll), std::mem::take(&mut self.worker));
        tracing::info!(worker = executor_id, "a worker has left");
        roll.workers.lock().remove(&executor_id);
        let stopped = tonic::Request::new(ExecutorStoppedParams { executor_id, reason: "it has left".to_owned() });
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { roll.ballista.executor_stopped(stopped).await });
        }
    }
}
