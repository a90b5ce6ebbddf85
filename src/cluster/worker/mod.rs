//! Ballista's executor, with Culvert's engine behind each of its tasks.

mod link;
mod source;
mod task;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use arrow_flight::flight_service_server::FlightServiceServer;
use ballista_core::BALLISTA_PROTOCOL_VERSION;
use ballista_core::registry::BallistaFunctionRegistry;
use ballista_core::serde::protobuf::ExecutorRegistration;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::scheduler::{ExecutorOperatingSystemSpecification, ExecutorSpecification};
use ballista_executor::execution_loop::poll_loop;
use ballista_executor::executor::Executor;
use ballista_executor::flight_service::BallistaFlightService;
use ballista_executor::health::ExecutorHealth;
use ballista_executor::metrics::LoggingMetricsCollector;
use culvert_connector::{Error, Result};
use culvert_exec::Resources;
use culvert_log::Log;
use datafusion::execution::memory_pool::GreedyMemoryPool;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tonic::service::Routes;

pub use self::task::Tasks;
use super::messages::{Capacity, JOIN, Joining, VERSION};
use super::network::{SchedulerUrl, Trust};
use super::rpc::Peer;
use super::stage::{Codec, MAX_MESSAGE_BYTES, ballista_config};
use crate::Registry;
use crate::aside::Talking;

const RETRY_PAUSE: Duration = Duration::from_secs(1);
/// Between two requests for a task, while the worker knows a load whose next stage may be about to start, and otherwise.
const POLL_PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(20)];

pub struct WorkerOptions {
    pub scheduler: SchedulerUrl,
    pub trust: Trust,
    pub listen: Option<SocketAddr>,
    pub slots: usize,
    /// Has room for as many jobs as there are slots.
    pub resources: Arc<Resources>,
    pub registry: Registry,
    pub log: Log,
}

pub struct Worker {
    options: WorkerOptions,
    /// Holds the rows that wait for the next stage.
    folder: PathBuf,
    talking: Handle,
    working: Handle,
}

impl Worker {
    /// Runs until it is dropped, or the scheduler refuses it. `joined` is told the worker's URL each time.
    pub async fn run(options: WorkerOptions, joined: fn(&str)) -> Result<Infallible> {
        options.listen.map(|address| options.trust.check(address)).transpose()?;
        let (folder, talking) = (options.resources.scratch_folder()?, Talking::try_new()?);
        let worker =
            Self { options, folder: folder.path().into(), talking: talking.handle(), working: Handle::current() };
        talking.handle().spawn(Arc::new(worker).serve(joined)).await?
    }

    async fn serve(self: Arc<Self>, joined: fn(&str)) -> Result<Infallible> {
        let WorkerOptions { scheduler, trust, listen, .. } = &self.options;
        let own = patiently(|| scheduler.own_address()).await?;
        let listener = trust.listen(listen.unwrap_or(SocketAddr::new(own, 0)))?;
        let address = listener.advertised(own);
        let files = FlightServiceServer::new(BallistaFlightService::new(self.folder.display().to_string()))
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let work = async {
            loop {
                self.join(address, || joined(&trust.url(address))).await?;
            }
        };
        tokio::select! {
            ended = listener.serve(Routes::new(files)) => ended.and(Err(Error::internal("the worker has stopped listening"))),
            refused = work => refused,
        }
    }

    /// Takes tasks until the scheduler is lost. Each time it joins under a new id, since the old one's rows count as lost.
    async fn join(self: &Arc<Self>, address: SocketAddr, joined: impl Fn()) -> Result<()> {
        let WorkerOptions { scheduler, trust, slots, resources, .. } = &self.options;
        let id = format!("{address}/{:08x}", rand::random::<u32>());
        let capacity = Capacity { slots: *slots, slot_bytes: (resources.pool_bytes() / slots) as u64 };
        let joining = Joining { version: VERSION.to_owned(), worker: id.clone(), capacity };
        let (peer, mut membership) = patiently(|| async {
            let peer = Peer::connect(&scheduler.text, scheduler, trust).await?;
            let mut membership = peer.lines(JOIN, &joining).await?;
            membership.next().await.map(|()| (peer, membership))
        })
        .await?;
        joined();

        let (tasks, ask) = (Arc::new(Tasks::new(Arc::clone(self), id.clone())), Arc::new(Notify::new()));
        let client = SchedulerGrpcClient::new(peer.channel)
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .max_encoding_message_size(MAX_MESSAGE_BYTES);
        let executor = self.executor(id, address, &tasks);
        let poll =
            poll_loop(client, executor, Codec::for_ballista(), Some(Arc::clone(&ask)), None, ExecutorHealth::new());
        let pace = async {
            loop {
                tokio::time::sleep(POLL_PAUSES[usize::from(tasks.is_idle())]).await;
                ask.notify_one();
            }
        };
        let lost = tokio::select! {
            ended = membership.next::<()>() => ended,
            ended = poll => ended.map_err(Error::internal),
            ended = pace => ended,
        };
        lost.inspect_err(|error| tracing::warn!("{scheduler} is lost: {error}")).ok();
        Ok(())
    }

    fn executor(&self, id: String, address: SocketAddr, tasks: &Arc<Tasks>) -> Arc<Executor> {
        let WorkerOptions { trust, slots, resources, .. } = &self.options;
        let registration = ExecutorRegistration {
            id,
            host: Some(if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() }),
            port: address.port().into(),
            grpc_port: address.port().into(),
            specification: Some(ExecutorSpecification::default().with_vcores(*slots as u32).into()),
            os_info: Some(ExecutorOperatingSystemSpecification::default().into()),
            ballista_protocol_version: BALLISTA_PROTOCOL_VERSION,
        };
        let (config, shuffle_bytes) =
            (ballista_config(trust).with_extension(Arc::clone(tasks)), resources.writer_bytes());
        // A task writes either a shuffle or a target, so the shuffle's buffer has the writer's memory.
        let runtime = move |_: &_| {
            RuntimeEnvBuilder::new().with_memory_pool(Arc::new(GreedyMemoryPool::new(shuffle_bytes))).build_arc()
        };
        let no_functions = BallistaFunctionRegistry {
            scalar_functions: Default::default(),
            aggregate_functions: Default::default(),
            window_functions: Default::default(),
            higher_order_functions: Default::default(),
        };
        Arc::new(Executor::with_default_execution_engine(
            registration,
            &self.folder.display().to_string(),
            Arc::new(runtime),
            Arc::new(move || config.clone()),
            Arc::new(no_functions),
            Arc::new(LoggingMetricsCollector::default()),
            *slots,
        ))
    }
}

/// A cluster's processes start in any order.
async fn patiently<T, F: Future<Output = Result<T>>>(reach: impl Fn() -> F) -> Result<T> {
    let mut told = String::new();
    loop {
        match reach().await {
            Err(error) if error.is_transient() => {
                if std::mem::replace(&mut told, error.to_string()) != told {
                    tracing::warn!("waiting for the scheduler: {error}");
                }
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            reached => return reached,
        }
    }
}
