//! The process that runs a job with `--cluster`. It plans, deals out the splits, judges the result, and alone commits.

mod query;
mod remote;
mod service;
mod source;

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use culvert_connector::options::ByteSize;
use culvert_connector::{Attempt, Error, Reach, Result, Settings, Source, Table, Zone};
use culvert_exec::{Distribution, Resources};
use culvert_log::Log;
use datafusion::physical_plan::ExecutionPlan;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::Span;

use self::query::Query;
use self::remote::RemoteExec;
use self::service::Service;
use self::source::Listed;
use super::messages::{Briefing, CAPACITY, Capacity, Facts, VERSION};
use super::network::{SchedulerUrl, Trust};
use super::rpc::Peer;
use crate::job::Recipe;
use crate::plan::{Driver, OpenSource, Script, StandIns, Write};
use crate::run::Cluster;

const TASK_ROWS: (&str, usize) = ("cluster.task_rows", 65_536);
const BROADCAST_SIZE: (&str, u64) = ("cluster.broadcast_size", 1 << 30);
/// A broadcast is fetched whole before its table is built, and a task may have several.
const BROADCASTS_IN_A_SLOT: u64 = 3;
const STOP_TIME: Duration = Duration::from_secs(3);

/// What all the jobs of a process share.
pub struct Client {
    scheduler: SchedulerUrl,
    trust: Trust,
    listen: Option<SocketAddr>,
    log: Log,
    /// Where the service runs, which jobs that keep other threads busy must not hold up.
    runtime: Handle,
    service: OnceCell<Arc<Service>>,
}

impl Client {
    /// Reaches no server.
    pub fn try_new(scheduler: SchedulerUrl, trust: Trust, listen: Option<SocketAddr>, log: Log) -> Result<Self> {
        listen.map(|address| trust.check(address)).transpose()?;
        Ok(Self { scheduler, trust, listen, log, runtime: Handle::current(), service: OnceCell::new() })
    }

    async fn start_service(&self) -> Result<Arc<Service>> {
        let own = self.scheduler.own_address().await?;
        let _inside = self.runtime.enter();
        let listener = self.trust.listen(self.listen.unwrap_or(SocketAddr::new(own, 0)))?;
        Ok(Service::start(self.trust.url(listener.advertised(own)), listener, self.log.clone()))
    }
}

#[async_trait]
impl Cluster for Client {
    async fn driver(&self, script: &Script, recipe: &Recipe, resources: &Arc<Resources>) -> Result<Arc<dyn Driver>> {
        let settings = script.settings();
        let task_rows = settings.parse(TASK_ROWS.0)?.unwrap_or(TASK_ROWS.1).max(1);
        let broadcast_size = settings.parse(BROADCAST_SIZE.0)?.map(|ByteSize(bytes)| bytes);
        let service = self.service.get_or_try_init(|| self.start_service()).await?;
        let scheduler = Peer::connect(&self.scheduler.text, &self.scheduler, &self.trust).await?;
        let Capacity { slots, slot_bytes } = scheduler.call(CAPACITY, &VERSION).await?;
        if slots == 0 {
            return Err(Error::transient(format!("{} has no worker", self.scheduler)));
        }
        let broadcast_bytes = broadcast_size.unwrap_or(BROADCAST_SIZE.1.min(slot_bytes / BROADCASTS_IN_A_SLOT));
        tracing::debug!(slots, broadcast_bytes, "planning for the cluster");
        let of_process = [
            (Settings::FOLDER, std::env::current_dir()?.display().to_string()),
            (Settings::OUTBOX, settings.get(Settings::OUTBOX).unwrap_or_default().to_owned()),
        ];
        let load = Arc::new(Load {
            url: service.url.clone(),
            token: hex::encode(rand::random::<[u8; 16]>()),
            scheduler,
            trust: self.trust.clone(),
            local_tasks: resources.tasks(),
            span: Span::current(),
            job: culvert_log::current_job().unwrap_or_default(),
            recipe: recipe.clone(),
            settings: of_process.map(|(key, value)| (key.to_owned(), value)).into(),
            time_zone: Zone::of_process()?.to_string(),
            time: script.semantics().clock.time(),
            distribution: Distribution { slots, task_rows, broadcast_bytes },
            facts: Mutex::default(),
            sources: Mutex::default(),
            queries: Mutex::default(),
            is_spoilt: AtomicBool::new(false),
            ended: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        service.add(&load);
        Ok(Arc::new(Driving(load)))
    }
}

/// One load of one job.
struct Load {
    /// Of this process's service.
    url: String,
    token: String,
    scheduler: Peer,
    trust: Trust,
    local_tasks: usize,
    span: Span,
    job: (String, String),
    recipe: Recipe,
    settings: Vec<(String, String)>,
    time_zone: String,
    time: i64,
    /// With the slots that the cluster had when the load began.
    distribution: Distribution,
    /// Without the sources'.
    facts: Mutex<Facts>,
    sources: Mutex<Vec<Arc<Listed>>>,
    queries: Mutex<Vec<Arc<Query>>>,
    is_spoilt: AtomicBool,
    ended: CancellationToken,
    /// The workers' tasks that are running.
    tasks: TaskTracker,
}

impl Load {
    /// Workers ask once the job is planned.
    fn briefing(&self, level: Option<String>) -> Briefing {
        let sources = self.sources.lock().iter().map(|source| source.facts()).collect();
        Briefing {
            job: self.job.clone(),
            level,
            recipe: self.recipe.clone(),
            settings: self.settings.clone(),
            time_zone: self.time_zone.clone(),
            time: self.time,
            distribution: self.distribution,
            facts: Facts { sources, ..self.facts.lock().clone() },
        }
    }

    fn query(&self, number: usize) -> Result<Arc<Query>> {
        self.queries.lock().get(number).cloned().ok_or_else(|| Error::internal("a task names no query"))
    }

    /// Has the job loaded anew.
    fn spoil(&self, why: impl Into<String>) -> Error {
        self.is_spoilt.store(true, Ordering::Relaxed);
        Error::transient(why)
    }
}

/// Ends the load when it is dropped.
struct Driving(Arc<Load>);

impl Drop for Driving {
    fn drop(&mut self) {
        self.0.ended.cancel();
        // A call that is under way must not keep a source open, whose locks the commit may need.
        self.0.sources.lock().clear();
        self.0.queries.lock().clear();
    }
}

#[async_trait]
impl StandIns for Driving {
    fn distribution(&self) -> Distribution {
        self.0.distribution
    }

    fn agree_on(&self, views: &[String]) -> Result<()> {
        self.0.facts.lock().views = views.to_vec();
        Ok(())
    }

    async fn exists(&self, table: &dyn Table) -> Result<bool> {
        table.exists().await.inspect(|exists| self.0.facts.lock().exists.push(*exists))
    }

    async fn table(&self, open: OpenSource) -> Result<Arc<dyn Source>> {
        self.spool(open().await?)
    }

    fn spool(&self, source: Arc<dyn Source>) -> Result<Arc<dyn Source>> {
        let mut sources = self.0.sources.lock();
        let listed = Arc::new(Listed::new(sources.len(), source, self.0.distribution.slots));
        sources.push(Arc::clone(&listed));
        Ok(listed)
    }
}

#[async_trait]
impl Driver for Driving {
    fn place(&self, pipeline: &str, plan: Arc<dyn ExecutionPlan>) -> Result<Arc<dyn ExecutionPlan>> {
        let mut queries = self.0.queries.lock();
        let query = Arc::new(Query::try_new(queries.len(), pipeline, &plan, &self.0)?);
        queries.push(Arc::clone(&query));
        Ok(Arc::new(RemoteExec::new(&self.0, query)))
    }

    fn writers(
        &self,
        rows: &Arc<dyn ExecutionPlan>,
        sink: usize,
        write: &Write,
        attempt: &Attempt,
    ) -> Option<Arc<dyn ExecutionPlan>> {
        let query = Arc::clone(&rows.downcast_ref::<RemoteExec>()?.query);
        if write.sink.reach() == Reach::Driver || (write.sink.has_one_writer() && query.result().tasks > 1) {
            return None;
        }
        query.write_to(sink, write, attempt);
        Some(Arc::new(RemoteExec::new(&self.0, query)))
    }

    fn is_spoilt(&self) -> bool {
        self.0.is_spoilt.load(Ordering::Relaxed)
    }

    async fn stop(&self) {
        self.0.ended.cancel();
        self.0.tasks.close();
        tokio::time::timeout(STOP_TIME, self.0.tasks.wait()).await.ok();
    }
}
